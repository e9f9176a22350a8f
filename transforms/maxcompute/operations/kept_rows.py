"""Keeps the old rows of a table without a key through a resnapshot."""

from collections.abc import Collection

from beam_cdc.transforms.maxcompute.client.download import query
from beam_cdc.transforms.maxcompute.operations import old_values
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of, where
from beam_cdc.transforms.maxcompute.tables.literals import comparable, has_loose_text, is_nested
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.events import FinishResnapshot


def select_kept_rows(
    catalog: SinkCatalog,
    sql: Statements,
    placement: Placement,
    wanted: SinkSchema,
    event: FinishResnapshot,
) -> str:
    """Returns a query for the old rows that have no counterpart among the staged ones.

    Each staged row stands in for one equal old row. So the staged rows and these together have each
    row as often as the side that has more of it, and doing this twice changes nothing.
    """
    blanks = old_values.blanks(wanted, event)
    ignored = {*map(column_name, event.volatile), *blanks}
    compared = _stable_columns(catalog, placement, wanted, ignored)
    if not event.routine:
        compared = _filled(catalog, placement, compared)
    values = map(comparable, compared)
    equal = f"PARTITION BY {', '.join(values)}" if compared else ""
    staged = sql.select(placement.stage, wanted)
    old = sql.select(placement.table, wanted, rows_of(placement), blanks)
    names = ", ".join(quote(column.name) for column in wanted.selected)
    both = (
        f"SELECT {names}, 1 AS cdc_staged FROM ({staged}) s "
        f"UNION ALL SELECT {names}, 0 AS cdc_staged FROM ({old}) o"
    )
    numbered = (
        f"SELECT {names}, ROW_NUMBER() OVER ({equal} ORDER BY cdc_staged DESC) AS cdc_place, "
        f"SUM(cdc_staged) OVER ({equal}) AS cdc_count FROM ({both}) b"
    )
    return f"SELECT {names} FROM ({numbered}) n WHERE cdc_place > 2 * cdc_count"


def _stable_columns(
    catalog: SinkCatalog, placement: Placement, wanted: SinkSchema, ignored: Collection[str]
) -> list[SinkColumn]:
    """Returns the columns in which the same source row has the same value on both sides."""
    live, stage = catalog.schema(placement.table), catalog.schema(placement.stage)
    assert live is not None and stage is not None
    types = {column.name: column.type for column in live.selected}
    staged = {column.name for column in stage.selected}
    return [
        column
        for column in wanted.selected
        if column.name in staged and column.name in types and column.name not in ignored
        if not (column.type in ("STRING", "BINARY") and has_loose_text(types[column.name]))
    ]


def _filled(
    catalog: SinkCatalog, placement: Placement, columns: list[SinkColumn]
) -> list[SinkColumn]:
    """Leaves out the columns that are NULL in all old rows, as those that were just added are.

    In a merge without tags, other sources may have filled such a column already. There only those
    old rows count that equal a staged one in all the columns that have no NULL.
    """
    if not columns:
        return []
    total, *counts = _counts(catalog, placement, columns, rows_of(placement))
    full = [c for c, count in zip(columns, counts, strict=True) if count == total]
    names = ", ".join(quote(column.name) for column in full if not is_nested(column.type))
    if placement.is_untagged_merge and names and len(full) < len(columns):
        staged = f"SELECT {names} FROM {catalog.client.sql_name(placement.stage)}"
        _, *counts = _counts(catalog, placement, columns, f"({names}) IN ({staged})")
    return [c for c, count in zip(columns, counts, strict=True) if count or (total and c in full)]


def _counts(
    catalog: SinkCatalog, placement: Placement, columns: list[SinkColumn], condition: str
) -> list[int]:
    """Returns how many old rows meet a condition, and how many of them have each column filled."""
    counted = ["*", *(quote(column.name) for column in columns)]
    counts = ", ".join(f"COUNT({each}) AS c{at}" for at, each in enumerate(counted))
    rows = f"{catalog.client.sql_name(placement.table)}{where(condition)}"
    batches = query(catalog.client, f"SELECT {counts} FROM {rows}")
    [found] = [row for batch in batches for row in batch.to_pylist()]
    return list(found.values())
