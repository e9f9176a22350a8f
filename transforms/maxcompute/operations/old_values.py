"""Deals with the old values of columns that have become excluded or hashed, or got another key."""

from collections.abc import Iterable

from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.tables.companion_layout import CHANGELOG, Layout
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.literals import text
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model.events import CreateTable, Event, FinishResnapshot
from beam_cdc.transforms.model.periods import LEVELS

_COMPANIONS = (CHANGELOG, *map(Layout.of, LEVELS))


def columns_among(catalog: SinkCatalog, placement: Placement, names: Iterable[str]) -> list[str]:
    """Returns the sink table's names for those of the columns that it has."""
    wanted = set(map(column_name, names))
    live = catalog.schema(placement.table) if wanted else None
    return [column.name for column in live.selected if column.name in wanted] if live else []


def blanks(wanted: SinkSchema, event: FinishResnapshot) -> dict[str, str]:
    """Returns the SQL that replaces each outdated value in the old rows that a resnapshot keeps.

    Rows that a new table finds and is told to keep stay as they are.
    """
    outdated = set() if event.first else set(map(column_name, event.outdated))
    nulls = {c.name: f"CAST(NULL AS {c.type})" for c in wanted.columns if c.name in outdated}
    levels = (level for level in wanted.partition if level.name in outdated)
    return nulls | {level.name: f"CAST({text('0')} AS {level.type})" for level in levels}


def notice(
    catalog: SinkCatalog,
    sql: Statements,
    placement: Placement,
    event: Event,
    policy: EvolutionPolicy,
) -> str:
    """Returns where old values may still lie once the event has been applied, if any may."""
    is_found = isinstance(event, CreateTable)
    if not (is_found or isinstance(event, FinishResnapshot)):
        return ""
    table, columns = placement.table, columns_among(catalog, placement, event.outdated)
    if not columns or (is_found and not sql.has_rows(table, rows_of(placement))):
        return ""
    is_first = isinstance(event, FinishResnapshot) and event.first
    rows_stay = is_found or (is_first and policy.existing_rows == "keep")
    places = [f"the rows that {table.name} had already"] if rows_stay else []
    places.append(f"any earlier backups {table.name[:100]}__cdc_backup_*")
    companions = (layout.table(table) for layout in _COMPANIONS)
    places += (
        f"the partitions of {each.name} so far" for each in companions if catalog.schema(each)
    )
    return (
        f"`table-settings` hides {', '.join(columns)} of {placement.source}. Old values may still "
        f"lie in {', in '.join(places)}, and in the old versions of {table.name} that MaxCompute "
        "keeps for time travel and recovery. What the job copies from there has NULL in their "
        "place. docs/table-settings.md tells how to remove them."
    )
