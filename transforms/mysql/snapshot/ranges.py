"""Splits a table into ranges of its key. Only MySQL compares keys, never Python."""

from dataclasses import dataclass, replace

import pymysql

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import Connection, query, quote, quote_table
from beam_cdc.transforms.mysql.client.errors import table_errors
from beam_cdc.transforms.mysql.model.definition import Column, Definition
from beam_cdc.transforms.mysql.model.spool import SpoolCursor
from beam_cdc.transforms.mysql.snapshot.literals import (
    INTEGERS,
    NUMBERED,
    PRINTED,
    Key,
    key_columns,
    key_literals,
    operand,
)

# Up to this many rows, stepping over them is as quick as estimating, and exact.
_FEW_ROWS = 2000
_LISTED_SET_LABELS = 10


@dataclass(frozen=True)
class KeyRange:
    """The rows after one key, up to and including another. It is stored in the checkpoint.

    A bound of None is open. A bound that is a prefix of a key stands for all keys with that prefix.

    Attributes:
      descending: The positions in the key of the columns that the index sorts in descending order.
        The bounds have no meaning without it, so derive one range from another with
        `dataclasses.replace`.
      needs_sort: The index cannot give the rows in order, so each SELECT sorts the whole range.
      cursor: In a table without a key, this takes the place of the bounds.
    """

    table: TableId
    after: Key | None = None
    through: Key | None = None
    descending: tuple[int, ...] = ()
    needs_sort: bool = False
    cursor: SpoolCursor | None = None


def whole_range(connection: Connection, definition: Definition) -> KeyRange:
    """Returns the range of all rows, to be read in the order of the index of the table's key."""
    with table_errors(definition.id):
        indexes = query(connection, f"SHOW INDEX FROM {quote_table(definition.id)}")
    parts = [part for part in indexes if part[2] == (definition.key_index or "PRIMARY")]
    down = {part[4].lower() for part in parts if part[5] == "D"}
    return KeyRange(
        definition.id,
        descending=tuple(at for at, name in enumerate(definition.key) if name.lower() in down),
        needs_sort=any(part[7] is not None or part[10] == "HASH" for part in parts),
    )


def range_clause(definition: Definition, key_range: KeyRange) -> str:
    """Returns the SQL that follows `SELECT ... FROM db.table` to read the range in key order.

    It is empty for a table without a key.

    MySQL has to sort only where the key holds a prefix of a column or a very wide SET, or is
    not a B-tree.
    """
    if not definition.key:
        return ""
    return f"{_where(definition, key_range)} {_order(definition, key_range)}"


def rows_in(connection: Connection, definition: Definition, key_range: KeyRange) -> int:
    """Returns the optimizer's estimate of the rows in the range.

    For InnoDB it is within a factor of about two.
    """
    # Under FORCE INDEX, MySQL 8 does not look into the index to estimate.
    where = _where(definition, key_range, hint="USE") if definition.key else ""
    with table_errors(definition.id), connection.cursor(pymysql.cursors.DictCursor) as cursor:
        table = quote_table(definition.id)
        cursor.execute(f"EXPLAIN FORMAT=TRADITIONAL SELECT 1 FROM {table} {where}")
        return int(cursor.fetchall()[0]["rows"] or 0)


def cut(
    connection: Connection, definition: Definition, key_range: KeyRange, rows: int
) -> tuple[KeyRange, KeyRange | None]:
    """Splits about `rows` rows off the front of the range, and returns those and the rest, if any.

    The two cover the range whatever is written meanwhile. A table without a key stays whole.
    """
    if not definition.key:
        return key_range, None
    if key_range.after is None and key_range.through is None:
        key_range = whole_range(connection, definition)
    rest, rows = key_range, max(rows, 1)
    if rows > _FEW_ROWS and key_columns(definition)[0].type in INTEGERS:
        rest, rows = _skip_by_arithmetic(connection, definition, rest, rows)
    if rows:
        keys = _keys(connection, definition, rest, f"LIMIT {rows - 1}, 2")
        if len(keys) < 2:
            return key_range, None
        rest = replace(rest, after=keys[0])
    return replace(key_range, through=rest.after), rest


def is_cut_by_arithmetic(definition: Definition) -> bool:
    """Returns whether `cut` can split the table anywhere without stepping over many rows."""
    return len(definition.key) == 1 and key_columns(definition)[0].type in INTEGERS


def _skip_by_arithmetic(
    connection: Connection, definition: Definition, rest: KeyRange, rows: int
) -> tuple[KeyRange, int]:
    """Skips up to `rows` rows by estimates alone. Returns the rest, and the rows still to skip.

    It cannot skip the range's last rows, or split rows that share a value of the first column.
    """
    whole = KeyRange(rest.table, descending=rest.descending)
    total = rows_in(connection, definition, whole)
    span, limits = _ends(connection, definition, whole), _ends(connection, definition, rest)
    # InnoDB never estimates a range at over half the table, so a longer stride cannot be checked.
    strides = -(-rows // max(total // 8, 1))
    stride = rows // strides
    if not span or not limits or stride < _FEW_ROWS // 8:
        return rest, rows
    sign = -1 if 0 in rest.descending else 1
    start, last = limits[0] - sign, limits[1]
    width = max(1, (abs(span[1] - span[0]) + 1) * stride // total)
    for done in range(strides):
        room = sign * (last - start) - 1
        short, long = 0, room + 1
        while short + 1 < long:
            width = min(width, room) if short < min(width, room) < long else (short + long) // 2
            front = replace(rest, through=(str(start + sign * width),))
            found = rows_in(connection, definition, front)
            if found < 0.8 * stride:
                short = width
            elif found > 2.5 * stride:
                long = width
            else:
                break
        else:
            return rest, rows - done * stride
        start += sign * width
        rest = replace(rest, after=front.through)
    return rest, 0


def _ends(connection: Connection, definition: Definition, key_range: KeyRange) -> list[int]:
    """Returns the first and last value of the key's first column, or nothing for an empty range."""
    name = quote(definition.key[0])
    select = f"SELECT {name} FROM {quote_table(definition.id)} {_where(definition, key_range)}"
    ways = ("DESC", "ASC") if 0 in key_range.descending else ("ASC", "DESC")
    with table_errors(definition.id):
        ends = [query(connection, f"{select} ORDER BY {name} {way} LIMIT 1") for way in ways]
    return [rows[0][0] for rows in ends] if all(ends) else []


def _keys(
    connection: Connection, definition: Definition, key_range: KeyRange, limit: str
) -> list[Key]:
    stored = ", ".join(_stored(column) for column in key_columns(definition))
    clause = range_clause(definition, key_range)
    table = quote_table(definition.id)
    with table_errors(definition.id):
        rows = query(connection, f"SELECT {stored} FROM {table} {clause} {limit}")
    return [key_literals(definition, row) for row in rows]


def _stored(column: Column) -> str:
    """Returns an expression that selects the column in the form that `key_literals` takes."""
    name = quote(column.name)
    if column.type in NUMBERED:
        return f"CAST({name} AS UNSIGNED)"
    if column.type in PRINTED:
        return f"CAST({name} AS CHAR)"
    if column.type in ("float", "double"):
        return f"{name} + 0e0"  # A FLOAT alone is printed to six digits.
    return name if column.type in INTEGERS | {"decimal"} else f"CAST({name} AS BINARY)"


def _order(definition: Definition, key_range: KeyRange) -> str:
    table = f"{quote_table(definition.id)}."  # Otherwise an alias in the select list would win.
    return "ORDER BY " + ", ".join(
        f"{operand(column, table)}{' DESC' if place in key_range.descending else ''}"
        for place, column in enumerate(key_columns(definition))
    )


def _where(definition: Definition, key_range: KeyRange, hint: str = "FORCE") -> str:
    """Returns the index hint and the WHERE clause for the range.

    It compares column by column, because MySQL scans the whole index for `(a, b) > (1, 2)`.
    """
    columns = key_columns(definition)
    conditions = []
    for bound, is_end in ((key_range.after, False), (key_range.through, True)):
        if not bound:
            continue
        options: list[str] = []
        equal: list[str] = []
        for place, (column, literal) in enumerate(zip(columns, bound, strict=False)):
            operator = "<" if is_end != (place in key_range.descending) else ">"
            options.append(" AND ".join([*equal, _compare(column, operator, literal)]))
            equal.append(_compare(column, "=", literal))
        if is_end:
            options.append(" AND ".join(equal))
        conditions.append(f"({' OR '.join(options)})")
    index = quote(definition.key_index) if definition.key_index else "PRIMARY"
    return f"{hint} INDEX ({index})" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")


def _compare(column: Column, operator: str, literal: str) -> str:
    name = operand(column)
    listed = column.type == "set" and len(column.labels) <= _LISTED_SET_LABELS
    if not (listed or column.type == "enum"):
        return f"{name} {operator} {literal}"
    # An index on an ENUM or a SET serves only equality, so the values are listed. A list of one
    # value would make MySQL sort, so each list repeats its first number. MariaDB removes that
    # duplicate, so it also gets a number that no row has.
    count = 2 ** len(column.labels) if listed else len(column.labels) + 1
    at = int(literal)
    numbers = {"<": range(at), "=": [at], ">": range(at + 1, count)}[operator]
    if not numbers:
        return "FALSE"
    return f"{name} IN ({numbers[0]},{','.join(map(str, numbers))} /*M! ,{count} */)"
