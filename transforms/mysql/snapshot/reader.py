"""Reads a table's rows into Arrow, as the result of a prepared statement."""

import struct
from collections.abc import Collection, Generator, Iterator
from contextlib import nullcontext
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND, FIELD_TYPE, FLAG

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.mysql.client.connection import Connection, quote, quote_table
from beam_cdc.transforms.mysql.client.dialect import Dialect, dialect_of
from beam_cdc.transforms.mysql.client.errors import table_errors
from beam_cdc.transforms.mysql.client.packets import PacketStream
from beam_cdc.transforms.mysql.client.zones import in_utc, needs_server_zone
from beam_cdc.transforms.mysql.config.settings import ValueOptions
from beam_cdc.transforms.mysql.kernels.decoding import Builder, ResultDecoder
from beam_cdc.transforms.mysql.model.column_formats import Cell, Format, Undecodable, UnknownLabel
from beam_cdc.transforms.mysql.model.column_types import storage_of
from beam_cdc.transforms.mysql.model.definition import Column, Definition
from beam_cdc.transforms.mysql.schema.arrow_types import column_formats, table_schema

# One more row of MySQL's largest size still leaves a batch within Arrow's 32-bit offsets.
_LARGEST_BATCH = 1 << 29
_LABELLED = ("enum", "set")
_PRINTED = ("json", "inet4", "inet6", "uuid")
_SIZES = {
    FIELD_TYPE.TINY: 1,
    **dict.fromkeys((FIELD_TYPE.SHORT, FIELD_TYPE.YEAR), 2),
    **dict.fromkeys((FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.FLOAT), 4),
    **dict.fromkeys((FIELD_TYPE.LONGLONG, FIELD_TYPE.DOUBLE), 8),
}


class DefinitionChanged(Exception):
    """The table's columns differ from those of the definition by which it is being read."""


class Selected(NamedTuple):
    """A batch of rows.

    Attributes:
      last_key: The last row's key as MySQL stores it, so that a read can go on after it. It holds
        an int for integers, YEAR, BIT, ENUM and SET; a float; a Decimal; the column's own bytes for
        text and binary; and MySQL's text for dates, times, INET and UUID. It is exact even where
        `rows` has a NULL for an unreadable key.
      zero_dates: How many zero or impossible dates outside the key became NULL.
    """

    rows: pa.RecordBatch
    last_key: tuple[object, ...]
    zero_dates: int


class _Field(NamedTuple):
    """The description of a column in a query result."""

    collation: int
    length: int
    type: int
    flags: int
    decimals: int


def select_rows(
    connection: Connection,
    definition: Definition,
    options: ValueOptions,
    tail: str,
    batch_bytes: int,
) -> Generator[Selected, None, None]:
    """Streams `SELECT <all columns> FROM <table> <tail>` in batches of about `batch_bytes`.

    The connection is closed if the caller or an error leaves rows unread. Otherwise it is free
    again by the time of the last batch.

    Raises:
      DefinitionChanged: A column's type is not the definition's.
      TableError: MySQL cannot read the table, or one of its values cannot be decoded.
      pymysql.MySQLError: As from any query, also for a table or a column that is gone.
    """
    dialect = dialect_of(connection)
    formats = [
        form._replace(kind="text") if form.kind in _PRINTED else form
        for form in column_formats(definition, options, dialect, lambda: nullcontext(connection))
    ]
    builder = Builder(formats, table_schema(definition, options).columns)
    limit = min(max(batch_bytes, 1), _LARGEST_BATCH)
    with table_errors(definition.id), _Query(connection, definition, dialect) as query:
        cells = query.execute(tail)
        decoder, keys = ResultDecoder(builder, cells), _Keys(definition, formats, cells)

        def take() -> Selected:
            rows, zero_dates = builder.take()
            return Selected(rows, keys.of(decoder.last_row), zero_dates)

        try:
            for _ in query.batches(decoder, limit):
                yield take()
        except UnknownLabel as error:
            raise DefinitionChanged(str(error)) from None
        except Undecodable as error:
            raise TableError(
                f"A row of {str(definition.id)!r} cannot be decoded: {error}. Correct the row, or "
                "leave the table out with `tables.exclude`.",
                definition.id,
            ) from error
    if decoder.size:
        yield take()


class _Query:
    """Runs one SELECT without converting character sets, and then restores the session."""

    def __init__(self, connection: Connection, definition: Definition, dialect: Dialect) -> None:
        self._connection = connection
        self._definition = definition
        self._dialect = dialect
        self._wire = PacketStream(connection)
        self._statements: list[bytes] = []
        self._in_reply = False
        self._zoned = needs_server_zone(connection, definition)

    def __enter__(self) -> "_Query":
        zone = ", time_zone = DEFAULT" if self._zoned else ""
        self._connection.query(f"SET character_set_results = NULL{zone}")
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_reply:
            self._wire.close()
        elif self._connection.open:
            for statement in self._statements:
                self._wire.send(COMMAND.COM_STMT_CLOSE, statement)
            zone = ", time_zone = '+00:00'" if self._zoned else ""
            self._connection.query(f"SET character_set_results = utf8mb4{zone}")

    def execute(self, tail: str) -> list[Cell]:
        """Runs the SELECT, reads up to its first row, and returns how each value is framed."""
        columns = self._definition.columns
        table = quote_table(self._definition.id)
        names = [quote(column.name) for column in columns]
        values = list(map(self._value, columns))
        cast = {c.type for c, name, sql in zip(columns, names, values, strict=True) if sql != name}
        if cast:  # A cast hides a column's type, so the plain columns are checked first.
            self._check(self._prepare(f"SELECT {', '.join(names)} FROM {table}"))
        self._check(self._prepare(f"SELECT {', '.join(values)} FROM {table} {tail}"), cast)
        self._ask(COMMAND.COM_STMT_EXECUTE, self._statements[-1] + struct.pack("<BI", 0, 1))
        fields = self._fields()
        self._check(fields, cast)
        return [Cell(_SIZES.get(field.type, 0)) for field in fields]

    def batches(self, decoder: ResultDecoder, limit: int) -> Iterator[None]:
        """Decodes all rows, and yields whenever `limit` bytes have been decoded and more follow."""
        wire = self._wire
        while True:
            wire.skip(decoder.feed(wire.unread, limit))
            if wire.needs_more():
                wire.fill()
            elif decoder.size >= limit and wire.peek(1) == b"\0":
                yield
            elif (packet := self._packet())[:1] == b"\xfe":
                self._in_reply = False
                return
            else:
                decoder.add(packet)

    def _value(self, column: Column) -> str:
        if column.type in _LABELLED:  # These are read as numbers, as in the binlog.
            return f"CAST({quote(column.name)} AS UNSIGNED)"
        return in_utc(column) if self._zoned and column.type == "timestamp" else quote(column.name)

    def _prepare(self, sql: str) -> list[_Field]:
        self._statements.append(bytes(self._ask(COMMAND.COM_STMT_PREPARE, sql.encode())[1:5]))
        fields = self._fields()
        self._in_reply = False
        return fields

    def _ask(self, command: int, payload: bytes) -> bytearray:
        self._in_reply = True
        self._wire.send(command, payload)
        return self._packet()

    def _packet(self) -> bytearray:
        try:
            return self._wire.packet()
        except pymysql.MySQLError:
            self._in_reply = False  # An error ends the reply.
            raise

    def _fields(self) -> list[_Field]:
        fields = []
        while (packet := self._packet())[:1] != b"\xfe":
            if len(packet) < 12:
                raise Undecodable("a column's description is cut short")
            fields.append(_Field(*struct.unpack("<HIBHBxx", packet[-12:])))
        if len(fields) != len(self._definition.columns):
            raise Undecodable("a result has other columns than were asked for")
        return fields

    def _check(self, fields: list[_Field], unchecked: Collection[str] = ()) -> None:
        for column, field in zip(self._definition.columns, fields, strict=True):
            if column.type not in unchecked and not _fits(column, field, self._dialect):
                raise DefinitionChanged(
                    f"column {column.name!r} of {str(self._definition.id)!r} has another type"
                )


def _fits(column: Column, field: _Field, dialect: Dialect) -> bool:
    """Returns whether a column of the result has the type that the definition gives it."""
    storage = storage_of(column)
    unsigned = bool(field.flags & FLAG.UNSIGNED)
    label = "enum" if field.flags & FLAG.ENUM else "set" if field.flags & FLAG.SET else None
    if field.type != storage.sent or label != (column.type if column.type in _LABELLED else None):
        return False
    if storage.kind == "integer":
        return unsigned == column.unsigned
    if storage.kind == "decimal":
        digits = field.length - (field.decimals > 0) - (not unsigned)
        return (digits, field.decimals) == (column.length, column.scale)
    if storage.kind in ("datetime", "timestamp", "time"):
        return field.decimals == column.scale
    if column.type == "bit":
        return field.length == column.length
    if storage.kind in ("text", "char", "binary"):
        charset = dialect.charsets.get(field.collation)
        if charset != (column.charset or "binary"):
            return False
        # The length of a COMPRESSED column includes the byte that says how it is compressed.
        header = dialect.mariadb and storage.sent == FIELD_TYPE.VAR_STRING
        excess = field.length - column.length * dialect.widths[charset]
        return storage.size > 0 or 0 <= excess <= header
    return True


class _Keys:
    """Decodes a row a second time, to get its key in the form of `Selected.last_key`."""

    def __init__(self, definition: Definition, formats: list[Format], cells: list[Cell]) -> None:
        places = {column.name: i for i, column in enumerate(definition.columns)}
        self._key = [(places[name], definition.columns[places[name]]) for name in definition.key]
        forms = [(Format("skipped"), pa.binary())] * len(formats)
        for i, column in self._key:
            forms[i] = _key_format(column, formats[i])
        schema = pa.schema([("", arrow_type) for _, arrow_type in forms])
        self._builder = Builder([form for form, _ in forms], schema)
        self._decoder = ResultDecoder(self._builder, cells)

    def of(self, row: Any) -> tuple[object, ...]:
        self._decoder.add(row)
        rows, _ = self._builder.take()
        key = []
        for i, column in self._key:
            value = rows[i][0].as_py()
            if column.type == "bit":
                value = int.from_bytes(value)
            key.append(Decimal(value) if column.type == "decimal" else value)
        return tuple(key)


def _key_format(column: Column, form: Format) -> tuple[Format, pa.DataType]:
    kind = storage_of(column).kind
    if kind in ("integer", "year", *_LABELLED):
        unsigned = column.unsigned or kind != "integer"
        return Format("integer", 8, unsigned), pa.uint64() if unsigned else pa.int64()
    if kind == "float":
        return form, pa.float32() if form.width == 4 else pa.float64()
    if kind in ("text", "char", "binary", "geometry"):
        return Format("binary"), pa.binary()
    return form._replace(width=0), pa.string()
