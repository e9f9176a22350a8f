# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Builds Arrow columns, with the conversions that query results and row events have in common."""

from collections.abc import Sequence

import cython
import pyarrow as pa
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Column,
    Cursor,
    Framing,
    Kind,
    Moment,
    Table,
    Unscaled,
    allocate,
    append,
    charset_of,
    clear,
    export_table,
    extend,
    fail,
    little,
    print_date,
    print_geometry,
    print_time,
    room,
    signed_little,
    transcode,
    with_digits,
    write,
)
from cython.cimports.libc.stdint import int32_t, int64_t, uint64_t
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memcpy

from beam_cdc.transforms.mysql.model.column_formats import Format, UnknownLabel

KINDS = {
    "skipped": Kind.SKIPPED,
    "integer": Kind.INTEGER,
    "boolean": Kind.BOOLEAN,
    "year": Kind.YEAR,
    "float": Kind.FLOAT,
    "decimal": Kind.DECIMAL,
    "text": Kind.TEXT,
    "char": Kind.CHAR,
    "binary": Kind.BINARY,
    "json": Kind.JSON,
    "geometry": Kind.GEOMETRY,
    "enum": Kind.ENUM,
    "set": Kind.SET,
    "date": Kind.DATE,
    "datetime": Kind.DATETIME,
    "timestamp": Kind.TIMESTAMP,
    "time": Kind.TIME,
    "inet4": Kind.INET4,
    "inet6": Kind.INET6,
    "uuid": Kind.UUID,
    "dictionary": Kind.DICTIONARY,
}
# This is the number of days in a common year before each month, and before the next year.
DAYS_BEFORE = cython.declare(
    cython.int[13], [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_fixed(column: pointer[Column], low: uint64_t, high: uint64_t) -> cython.int:
    """Appends as many of these 16 bytes as the column is wide."""
    at: cython.p_uchar = room(address(column.values), 16)
    column.values.size += column.width
    column.length += 1
    memcpy(at, address(low), 8)
    memcpy(at + 8, address(high), 8)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def end_value(column: pointer[Column]) -> cython.int:
    """Appends what was written to the column's `data`, or `child`, since the last value."""
    end: int64_t = column.child.length if column.child else column.data.size
    if end > 0x7FFFFFFF:
        fail(b"the values of one column exceed 2 GB")
    values: pointer[Buffer] = address(column.values)
    if values.capacity - values.size < 8:
        extend(values, 4, 0)
        room(values, 8)
    cast(pointer[int32_t], values.data + values.size)[0] = end
    values.size += 4
    column.length += 1
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_null(column: pointer[Column]) -> cython.int:
    row: int64_t = column.length
    if column.validity.size <= row >> 3:
        extend(address(column.validity), (row >> 3) + 1, 0xFF)
    column.validity.data[row >> 3] &= ~(1 << (row & 7))
    column.nulls += 1
    return put_fixed(column, 0, 0) if column.width else end_value(column)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def refuse_label(column: pointer[Column]) -> cython.int:
    with cython.gil:
        raise UnknownLabel(column.unlabelled.decode())


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_moment(column: pointer[Column], moment: pointer[Moment]) -> cython.int:
    if not column.width:
        if column.kind != Kind.TIME:
            print_date(address(column.data), moment)
        if column.kind in (Kind.DATETIME, Kind.TIMESTAMP):
            write(address(column.data), b" ")
        if column.kind != Kind.DATE:
            print_time(address(column.data), moment, column.scale)
        return end_value(column)
    year: cython.uint = moment.year
    month: int64_t = moment.month
    if 1 <= year <= 9999 and 1 <= month <= 12 and moment.day >= 1:
        leap: cython.int = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        days: int64_t = DAYS_BEFORE[month - 1] + (leap if month > 2 else 0) + moment.day
        if days <= DAYS_BEFORE[month] + (leap if month > 1 else 0):
            year -= 1
            days += cast(int64_t, year * 365 + year // 4 - year // 100 + year // 400) - 719163
            if column.kind == Kind.DATE:
                return put_fixed(column, days, 0)
            seconds: int64_t = ((days * 24 + moment.hour) * 60 + moment.minute) * 60 + moment.second
            return put_fixed(column, seconds * 1000000 + moment.micro, 0)
    column.zero_dates += not column.exact
    return put_null(column)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_unscaled(column: pointer[Column], number: Unscaled, negative: cython.bint) -> cython.int:
    if negative:
        return put_fixed(column, 0 - number.low, ~number.high + (number.low == 0))
    return put_fixed(column, number.low, number.high)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_decimal(column: pointer[Column], at: Bytes, end: Bytes) -> cython.int:
    """Appends a DECIMAL from text that has all its decimals, and drops ZEROFILL's padding."""
    negative: cython.bint = at < end and at[0] == ord("-")
    at += negative
    point: Py_ssize_t = column.scale + 1 if column.scale else 0
    while end - at > point + 1 and at[0] == ord("0"):
        at += 1
    whole: Py_ssize_t = end - at - point
    if whole < 1 or (point and at[whole] != ord(".")):
        fail(b"a DECIMAL is malformed")
    if whole - (at[0] == ord("0")) > column.size - column.scale:
        fail(b"a DECIMAL has too many digits")
    number: Unscaled = Unscaled(0, 0)
    for i in range(end - at):
        if i != whole:
            digit: uint64_t = at[i] - 48
            if digit > 9:
                fail(b"a DECIMAL is malformed")
            number = with_digits(number, 10, digit)
    if column.width:
        return put_unscaled(column, number, negative)
    append(address(column.data), at - negative, negative)
    append(address(column.data), at, end - at)
    return end_value(column)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_label(column: pointer[Column], into: pointer[Column], index: uint64_t) -> cython.int:
    if index >= cast(uint64_t, column.labels.length):
        refuse_label(column)
    bounds: pointer[int32_t] = cast(pointer[int32_t], column.labels.values.data) + index
    if bounds[1] > bounds[0]:
        append(address(into.data), column.labels.data.data + bounds[0], bounds[1] - bounds[0])
    elif not index and column.exact:
        return put_null(column)
    return end_value(into)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_set(column: pointer[Column], members: uint64_t) -> cython.int:
    index: uint64_t = 1
    while members:
        if members & 1:
            put_label(column, column.child, index)
        members >>= 1
        index += 1
    return end_value(column)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_string(column: pointer[Column], at: Bytes, size: Py_ssize_t) -> cython.int:
    data: pointer[Buffer] = address(column.data)
    start: Py_ssize_t = data.size
    if column.kind == Kind.BINARY:
        append(data, at, size)
        extend(data, start + column.size, 0)
    elif column.kind == Kind.GEOMETRY:
        stored = cython.declare(Cursor)
        stored.at, stored.end = at, at + size
        print_geometry(data, stored)
    else:
        if transcode(data, address(column.charset), at, size) and column.exact:
            data.size = start
            return put_null(column)
        # A session with PAD_CHAR_TO_FULL_LENGTH logs the padding.
        while column.kind == Kind.CHAR and data.size > start and data.data[data.size - 1] == 32:
            data.size -= 1
    return end_value(column)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_value(column: pointer[Column], at: Bytes, size: Py_ssize_t) -> cython.int:
    """Appends a value that is encoded as in a query result. It does not take dates and times."""
    kind: Kind = column.kind
    if kind == Kind.INTEGER and not column.is_unsigned:
        return put_fixed(column, signed_little(at, size), 0)
    if kind in (Kind.INTEGER, Kind.YEAR, Kind.FLOAT):
        return put_fixed(column, little(at, size), 0)
    if kind == Kind.BOOLEAN:
        if column.exact and little(at, size) > 1:
            return put_null(column)
        return put_fixed(column, little(at, size) != 0, 0)
    if kind == Kind.DECIMAL:
        return put_decimal(column, at, at + size)
    if kind == Kind.ENUM:
        return put_label(column, column, little(at, size))
    if kind == Kind.SET:
        return put_set(column, little(at, size))
    if kind == Kind.SKIPPED:
        return put_null(column)
    return put_string(column, at, size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def table_size(table: pointer[Table]) -> Py_ssize_t:
    size: Py_ssize_t = 0
    for i in range(table.count):
        column: pointer[Column] = address(table.columns[i])
        size += column.values.size + column.data.size
        if column.child:
            size += column.child.values.size + column.child.data.size
    return size


@cython.cfunc
@cython.exceptval(-1, check=False)
def pack_framings(out: pointer[Buffer], cells: object) -> cython.int:
    framing = cython.declare(Framing)
    out.size = 0
    for cell in cells:
        framing.size, framing.prefix, framing.legacy, framing.json, framing.compressed = cell
        append(out, address(framing), sizeof(Framing))
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def set_up(column: pointer[Column], form: object) -> cython.int:
    column.kind = KINDS[form.kind]
    column.width = form.width
    column.is_unsigned = form.unsigned
    column.size = form.size
    column.scale = form.scale
    column.json_style = form.json_style._asdict()
    column.exact = form.exact
    unlabelled: bytes = form.unlabelled
    column.unlabelled = unlabelled
    column.charset = charset_of(form.conversion)
    if column.kind in (Kind.SET, Kind.DICTIONARY):
        column.child = cast(pointer[Column], allocate(1, sizeof(Column)))
    if column.kind in (Kind.ENUM, Kind.SET):
        column.labels = cast(pointer[Column], allocate(1, sizeof(Column)))
        for label in ("", *form.labels):
            text: bytes = label.encode(errors="replace")
            append(address(column.labels.data), cast(cython.p_const_char, text), len(text))
            end_value(column.labels)
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def tear_down(columns: pointer[Column], count: cython.int) -> cython.void:
    for i in range(count if columns else 0):
        clear(address(columns[i].validity))
        clear(address(columns[i].values))
        clear(address(columns[i].data))
        tear_down(columns[i].child, 1)
        tear_down(columns[i].labels, 1)
    free(columns)


@cython.final
@cython.cclass
class Builder:
    """Collects rows of one schema, with a `Format` for each field."""

    table: Table
    formats: tuple[Format, ...]
    schema: pa.Schema

    def __init__(self, formats: Sequence[Format], schema: pa.Schema) -> None:
        if not formats:
            raise ValueError("A table needs a column")
        self.formats = tuple(formats)
        self.schema = schema
        self.table.columns = cast(pointer[Column], allocate(len(formats), sizeof(Column)))
        self.table.count = len(formats)
        for i in range(self.table.count):
            set_up(address(self.table.columns[i]), self.formats[i])

    def __dealloc__(self) -> None:
        tear_down(self.table.columns, self.table.count)

    def take(self) -> tuple[pa.RecordBatch, int]:
        """Returns the rows so far, and how many zero dates outside keys became null in them."""
        zero_dates: int64_t = 0
        for i in range(self.table.count):
            zero_dates += self.table.columns[i].zero_dates
            self.table.columns[i].zero_dates = 0
        return export_table(address(self.table), self.schema), zero_dates
