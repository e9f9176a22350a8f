"""Reconciles a changelog: adds the changes by which its replay differs from the sink table.

That is how it gets all that does not come row by row: the first snapshot, a resnapshot, TRUNCATE
and DROP TABLE. It takes one statement, which finds nothing to add when it is repeated.
"""

from collections.abc import Collection

from beam_cdc.transforms.maxcompute.operations.masking import masks
from beam_cdc.transforms.maxcompute.tables.companion_layout import (
    CHANGED_AT,
    CHANGELOG,
    DELETE,
    INSERT,
    OP,
    SEQUENCE,
    UPDATE,
)
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of, where
from beam_cdc.transforms.maxcompute.tables.literals import (
    cast_expression,
    comparable,
    instant,
    text,
)
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.events import UpdateChangelog
from beam_cdc.transforms.model.periods import period_of

_BINLOG_SEQUENCE_LENGTH = 40
_ALWAYS_VOLATILE = ("cdc_synced_at",)


def reconcile(
    catalog: SinkCatalog, sql: Statements, placement: Placement, event: UpdateChangelog
) -> None:
    """Adds to a changelog that fits its sink table. A missing sink table has no rows."""
    table = CHANGELOG.table(placement.table)
    log = catalog.schema(table)
    if log is None:
        return
    sink = catalog.schema(placement.table) if sql.exists(placement.table) else None
    logged = {column.name: column for column in log.columns}
    own = rows_of(placement) if TAG in logged else ""
    if sink:
        masked = masks(event, sink.selected)
        values = {
            logged[name]: cast_expression(
                masked.get(column.name, quote(column.name)), column.type, logged[name].type
            )
            for name, column in CHANGELOG.columns(sink).items()
        }
        key = sink.key and (*sink.key, *(level.name for level in sink.partition))
        rows = f"{sql.name(placement.table)}{where(own)}"
    else:
        schema = event.table
        names = (CHANGELOG.column(column_name(name)) for name in schema.columns.names)
        values = {logged[name]: quote(name) for name in names if name and name in logged}
        key = schema.key and tuple(map(column_name, (*schema.key, *schema.partition)))
        if own:
            values[logged[TAG]], key = quote(TAG), key and (*key, TAG)
        rows = f"{sql.name(table)} WHERE FALSE"
    listed = ", ".join(f"{value} AS {quote(column.name)}" for column, value in values.items())
    ignored = {CHANGELOG.column(column_name(n)) for n in (*event.volatile, *_ALWAYS_VOLATILE)}
    columns, entries = list(values), f"{sql.name(table)}{where(own)}"
    compared = [column for column in columns if column.name not in ignored]
    current = f"SELECT {listed}, 1 AS cdc_current FROM {rows}"
    key_columns = [c for c in columns if c.name in set(map(CHANGELOG.column, key))]
    if old := masks(event, columns):
        listed = ", ".join(f"{old.get(c.name, quote(c.name))} AS {quote(c.name)}" for c in columns)
        entries = f"(SELECT {listed}, {OP}, {SEQUENCE} FROM {entries}) e"
        # A row whose key is not hashed cannot be named, so it gets no entry.
        if named := " AND ".join(
            f"{quote(c.name)} IS NOT NULL" for c in key_columns if c.name in old
        ):
            current = f"SELECT * FROM ({current}) k WHERE {named}"
    if key_columns:
        differences = _by_key(current, entries, columns, key_columns, compared)
    else:
        differences = _by_count(current, entries, columns, compared)
    moment = event.moment
    given = {column.name: quote(column.name) for column in columns} | {
        OP: OP,
        SEQUENCE: f"CONCAT({text(moment.prefix)}, UUID())",
        CHANGED_AT: instant(moment.time),
    }
    if TAG in logged and TAG not in given:
        given[TAG] = text(str(placement.source))
    listed = ", ".join(
        f"{given.get(c.name, f'CAST(NULL AS {c.type})')} AS {quote(c.name)}" for c in log.columns
    )
    (day,) = period_of(moment.time, "daily", moment.time_zone)
    query = f"SELECT {listed} FROM ({differences}) d WHERE {OP} IS NOT NULL"
    sql.insert(table, {CHANGELOG.levels[0]: day}, query)


def _names(columns: Collection[SinkColumn]) -> str:
    return ", ".join(quote(column.name) for column in columns)


def _by_key(
    current: str,
    entries: str,
    columns: list[SinkColumn],
    key: list[SinkColumn],
    compared: list[SinkColumn],
) -> str:
    """Returns a query for each key's row, with its `cdc_op` if it differs from its last entry.

    A delete has only the key, as the last entry may hold values that have been hidden since.
    """
    numbered = (
        f"SELECT {_names(columns)}, {OP}, ROW_NUMBER() OVER (PARTITION BY {_names(key)} "
        f"ORDER BY {SEQUENCE} DESC) AS cdc_place FROM {entries}"
    )
    replayed = f"SELECT * FROM ({numbered}) n WHERE cdc_place = 1 AND {OP} <> {text(DELETE)}"
    update = "".join(
        f"IF({comparable(c, 'c')} <=> {comparable(c, 'r')}, NULL, {text(UPDATE)}), "
        for c in compared
        if c not in key
    )
    op = (
        f"CASE WHEN c.cdc_current IS NULL THEN {text(DELETE)} WHEN r.cdc_place IS NULL THEN "
        f"{text(INSERT)} ELSE COALESCE({update}CAST(NULL AS STRING), NULL) END"
    )
    listed = ", ".join(
        f"COALESCE(c.{name}, r.{name}) AS {name}" if column in key else f"c.{name}"
        for column, name in ((column, quote(column.name)) for column in columns)
    )
    same = " AND ".join(f"c.{quote(column.name)} = r.{quote(column.name)}" for column in key)
    return f"SELECT {listed}, {op} AS {OP} FROM ({current}) c FULL JOIN ({replayed}) r ON {same}"


def _by_count(
    current: str, entries: str, columns: list[SinkColumn], compared: list[SinkColumn]
) -> str:
    """Returns the same query for a table without a key, which compares how often each row occurs.

    Such a sink table keeps the rows that the binlog deletes. So it is compared with all the inserts
    since the row last left it, and a row is deleted only if the sink table has no copy of it.
    """
    names = _names(columns)
    kind = (
        f"CASE WHEN {OP} <> {text(DELETE)} THEN 'added' WHEN LENGTH({SEQUENCE}) = "
        f"{_BINLOG_SEQUENCE_LENGTH} THEN 'deleted' ELSE 'cleared' END"
    )
    both = (
        f"SELECT {names}, 'current' AS cdc_kind FROM ({current}) c "
        f"UNION ALL SELECT {names}, {kind} AS cdc_kind FROM {entries}"
    )
    equal = [comparable(column) for column in compared]
    window = f"PARTITION BY {', '.join(equal)}" if equal else ""
    counts = ", ".join(
        f"SUM(IF(cdc_kind = '{kind}', 1, 0)) OVER ({window}) AS cdc_{kind}"
        for kind in ("current", "added", "deleted", "cleared")
    )
    counted = (
        f"SELECT {names}, cdc_kind, {counts}, ROW_NUMBER() OVER (PARTITION BY "
        f"{', '.join([*equal, 'cdc_kind'])} ORDER BY cdc_kind) AS cdc_place FROM ({both}) b"
    )
    op = (
        "CASE WHEN cdc_kind = 'current' AND cdc_place > cdc_added - cdc_cleared "
        f"THEN {text(INSERT)} WHEN cdc_kind = 'added' AND cdc_current = 0 AND "
        f"cdc_place <= cdc_added - cdc_cleared - cdc_deleted THEN {text(DELETE)} END"
    )
    return f"SELECT {names}, {op} AS {OP} FROM ({counted}) n"
