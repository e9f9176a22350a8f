# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Decodes the row images of a rows event."""

import zlib
from collections.abc import Sequence

import cython
import pyarrow as pa
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Builder,
    Bytes,
    Column,
    Cursor,
    Deferred,
    DigitGroups,
    Framing,
    Images,
    Kind,
    Moment,
    Origin,
    TableMap,
    Unscaled,
    append,
    big,
    clear,
    drain,
    end_value,
    extend,
    fail,
    little,
    open_groups,
    pack_framings,
    print_decimal,
    print_inet4,
    print_inet6,
    print_json,
    print_uuid,
    put_fixed,
    put_moment,
    put_null,
    put_unscaled,
    put_value,
    sanitize_utf8,
    signed_little,
    table_size,
    take,
    take_group,
    take_length,
    unpack_datetime,
    unpack_time,
    with_digits,
)
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdlib import llabs
from cython.cimports.libc.string import memcpy, memset

from beam_cdc.transforms.model.changes import Op, TableSchema
from beam_cdc.transforms.mysql.model.column_formats import ORIGIN, ORIGIN_FORMATS, Cell, Format

INSERT = cython.declare(cython.uchar, Op.INSERT)
BEFORE = cython.declare(cython.uchar, Op.BEFORE)
AFTER = cython.declare(cython.uchar, Op.AFTER)
DELETE = cython.declare(cython.uchar, Op.DELETE)
INT8 = pa.int8()
COMMITTED = pa.field("committed", pa.int64())
# An event of many rows may decode to at most this many bytes. A large row has an event to itself,
# but with a damaged bitmap of columns it can look like millions of rows that each lack most values.
MANY_ROWS_LIMIT = cython.declare(Py_ssize_t, 1 << 29)
# A bit for each kind that a row image stores differently from a query result.
CONVERTED = cython.declare(
    cython.uint,
    sum(
        1 << kind for kind in (Kind.YEAR, Kind.DECIMAL, Kind.JSON, *range(Kind.DATE, Kind.UUID + 1))
    ),
)

# This is the bitmap and the count of the columns that an event's old or new images hold.
ColumnSet = cython.struct(bits=Bytes, count=Py_ssize_t)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def bit(bits: Bytes, index: Py_ssize_t) -> cython.bint:
    return bits[index >> 3] >> (index & 7) & 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def micros(fraction: int64_t, size: Py_ssize_t) -> int64_t:
    """Returns a stored fraction of a second in microseconds. Each of its bytes holds two digits."""
    return fraction * (10000 if size == 1 else 100 if size == 2 else 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def split_digits(moment: pointer[Moment], number: uint64_t, dated: cython.bint) -> cython.void:
    """Splits the number YYYYMMDDhhmmss or hhhmmss, which tables from before MySQL 5.6.4 store."""
    moment.second, moment.minute, moment.hour = number % 100, number // 100 % 100, number // 10000
    if dated:
        moment.year, moment.month = moment.hour // 1000000, moment.hour // 10000 % 100
        moment.day, moment.hour = moment.hour // 100 % 100, moment.hour % 100


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def split_seconds(moment: pointer[Moment], seconds: int64_t) -> cython.void:
    """Splits 32 bits of seconds since 1970. In that span only 2100 breaks the leap year rule."""
    moment.hour, moment.minute = seconds // 3600 % 24, seconds // 60 % 60
    moment.second = seconds % 60
    days: int64_t = seconds // 86400 + 671  # Since March 1968, so that leap days come last.
    days += days >= 48212
    years: int64_t = (4 * days + 3) // 1461
    days -= 1461 * years // 4
    months: int64_t = (5 * days + 2) // 153
    moment.day = days - (153 * months + 2) // 5 + 1
    moment.month = (months + 2) % 12 + 1
    moment.year = 1968 + years + (months >= 10)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_packed_temporal(column: pointer[Column], value: Cursor) -> cython.int:
    """Appends a time with fractional seconds in the format of MariaDB 5.3.

    That is one big-endian count of the column's smallest fraction, in a calendar of 13 months of
    32 days. A TIME counts from -839 hours, and a TIMESTAMP has its seconds apart.
    """
    moment = cython.declare(Moment)
    memset(address(moment), 0, sizeof(Moment))
    ticks: int64_t = 1  # In a second.
    for _ in range(min(column.scale, 6)):
        ticks *= 10
    seconds: uint64_t = big(take(address(value), 4), 4) if column.kind == Kind.TIMESTAMP else 0
    number: int64_t = big(value.at, min(value.end - value.at, 8)) << 2 >> 2
    if column.kind == Kind.TIME:
        number -= 839 * 3600 * ticks
        moment.negative, number = number < 0, llabs(number)
    moment.micro = number % ticks * (1000000 // ticks)
    if column.kind == Kind.TIMESTAMP:
        if seconds or moment.micro:
            split_seconds(address(moment), seconds)
        return put_moment(column, address(moment))
    seconds = number // ticks
    moment.second, moment.minute, moment.hour = seconds % 60, seconds // 60 % 60, seconds // 3600
    if column.kind != Kind.TIME:
        days: int64_t = moment.hour // 24
        moment.year, moment.month, moment.day = days // (32 * 13), days // 32 % 13, days % 32
        moment.hour %= 24
    return put_moment(column, address(moment))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_temporal(column: pointer[Column], legacy: cython.bint, value: Cursor) -> cython.int:
    if legacy and column.scale:
        return put_packed_temporal(column, value)
    moment = cython.declare(Moment)
    memset(address(moment), 0, sizeof(Moment))
    kind: Kind = column.kind
    whole: Py_ssize_t = 4 if kind == Kind.TIMESTAMP else 3
    if kind == Kind.DATETIME:
        whole = 8 if legacy else 5
    at: Bytes = take(address(value), whole)
    size: Py_ssize_t = min(value.end - value.at, 3)
    number: int64_t
    if kind == Kind.DATE:
        number = little(at, 3)
        moment.year, moment.month, moment.day = number >> 9, number >> 5 & 15, number & 31
    elif kind == Kind.TIMESTAMP:
        number = little(at, 4) if legacy else big(at, 4)
        moment.micro = micros(big(value.at, size), size)
        if number or moment.micro:
            if column.width:
                return put_fixed(column, number * 1000000 + moment.micro, 0)
            split_seconds(address(moment), number)
    elif legacy:
        number = signed_little(at, whole)
        moment.negative = kind == Kind.TIME and number < 0
        split_digits(address(moment), -number if moment.negative else number, kind != Kind.TIME)
    elif kind == Kind.TIME:  # The whole value, fraction and all, is one number with an offset.
        number = cast(int64_t, big(at, 3 + size)) - (cast(int64_t, 0x800000) << 8 * size)
        unpack_time(address(moment), llabs(number) >> 8 * size << 24)
        moment.negative = number < 0
        moment.micro = micros(llabs(number) & (1 << 8 * size) - 1, size)
    else:
        unpack_datetime(address(moment), big(at, 5) << 25 >> 1)
        moment.micro = micros(big(value.at, size), size)
    return put_moment(column, address(moment))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_address(column: pointer[Column], value: Cursor) -> cython.int:
    """Appends an INET4, INET6 or UUID. MariaDB logs those without their trailing zero bytes."""
    padded = cython.declare(cython.uchar[16])
    memset(padded, 0, 16)
    memcpy(padded, value.at, min(value.end - value.at, 16))
    if column.kind == Kind.INET4:
        print_inet4(address(column.data), padded)
    elif column.kind == Kind.INET6:
        print_inet6(address(column.data), padded)
    else:
        print_uuid(address(column.data), padded)
    return end_value(column)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_stored_decimal(column: pointer[Column], value: Cursor) -> cython.int:
    if not column.width:
        print_decimal(address(column.data), value, column.size, column.scale)
        return end_value(column)
    groups = cython.declare(DigitGroups)
    open_groups(address(groups), value, column.size, column.scale)
    number: Unscaled = Unscaled(0, 0)
    while groups.whole or groups.decimals:
        digits: uint64_t = take_group(address(groups))
        number = with_digits(number, groups.power, digits)
    return put_unscaled(column, number, groups.negative)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_converted(column: pointer[Column], legacy: cython.bint, value: Cursor) -> cython.int:
    """Appends a value of a kind in `CONVERTED`."""
    kind: Kind = column.kind
    if Kind.DATE <= kind <= Kind.TIME:
        return put_temporal(column, legacy, value)
    if kind == Kind.DECIMAL:
        return put_stored_decimal(column, value)
    if kind == Kind.JSON:
        start: Py_ssize_t = column.data.size
        print_json(address(column.data), value, column.json_style)
        sanitize_utf8(address(column.data), start)
        return end_value(column)
    if kind == Kind.YEAR:
        year: cython.int = take(address(value), 1)[0]
        return put_fixed(column, 1900 + year if year else 0, 0)
    return put_address(column, value)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_compressed(column: pointer[Column], value: Cursor) -> cython.int:
    """Appends a value of one of MariaDB's COMPRESSED columns.

    Unless the value is empty, its first byte is 0 for plain bytes. Otherwise that byte names the
    method, says whether zlib's header is left out, and gives the size of the plain length.
    """
    header: cython.int = take(address(value), 1)[0] if value.at < value.end else 0
    if not header:
        return put_value(column, value.at, value.end - value.at)
    if header >> 4 != 8:
        fail(b"a value is compressed in an unknown way")
    size: uint64_t = big(take(address(value), header & 7), header & 7)
    with cython.gil:
        return put_inflated(column, value.at[: value.end - value.at], header & 8, size)


@cython.cfunc
@cython.exceptval(-1, check=False)
def put_inflated(
    column: pointer[Column], packed: bytes, is_raw: cython.bint, size: uint64_t
) -> cython.int:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS if is_raw else zlib.MAX_WBITS)
    plain: bytes = b""
    try:
        plain = inflater.decompress(packed, min(cast(int64_t, size), 1 << 30) + 1)
    except zlib.error:
        fail(b"a compressed value cannot be unpacked")
    if cast(uint64_t, len(plain)) != size:
        fail(b"a compressed value has the wrong size")
    return put_value(column, cast(Bytes, cast(cython.p_const_char, plain)), len(plain))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_lacking(images: pointer[Images], index: Py_ssize_t) -> cython.int:
    cell: Py_ssize_t = images.ops.size * images.rows.count + index
    extend(address(images.lacking), cell + 1, 0)
    images.lacking.data[cell] = 1
    return put_null(address(images.rows.columns[index]))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_image(
    mapped: pointer[TableMap], present: ColumnSet, body: pointer[Cursor], diffs: Bytes
) -> cython.int:
    """Appends one row image.

    Unless `diffs` is NULL, it has a bit for each JSON column that holds only a difference.
    """
    framings: pointer[Framing] = cast(pointer[Framing], mapped.framings.data)
    images: pointer[Images] = mapped.images
    columns: pointer[Column] = images.rows.columns
    wanted: Py_ssize_t = images.rows.count
    rest: Cursor = body[0]  # A local copy stays in registers.
    nulls: Bytes = take(address(rest), present.count + 7 >> 3)
    held: Py_ssize_t = 0
    documents: Py_ssize_t = 0
    value = cython.declare(Cursor)
    for i in range(cast(Py_ssize_t, mapped.framings.size // sizeof(Framing))):
        documents += framings[i].json
        if not bit(present.bits, i):
            if i < wanted:
                put_lacking(images, i)
            continue
        held += 1
        if bit(nulls, held - 1):
            if i < wanted:
                put_null(columns + i)
            continue
        size: Py_ssize_t = framings[i].size
        if framings[i].prefix:
            size = little(take(address(rest), framings[i].prefix), framings[i].prefix)
        if not 0 <= size <= rest.end - rest.at:
            fail(b"a row is cut short")
        value.at = rest.at
        value.end = rest.at = rest.at + size
        if i >= wanted:
            continue
        column: pointer[Column] = columns + i
        if diffs and framings[i].json and bit(diffs, documents - 1):
            put_lacking(images, i)
        elif framings[i].compressed:
            put_compressed(column, value)
        elif CONVERTED >> column.kind & 1:
            put_converted(column, framings[i].legacy, value)
        else:
            put_value(column, value.at, size)
    body.at = rest.at
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_entry(column: pointer[Column], text: pointer[Buffer], same: cython.bint) -> cython.int:
    if not text.size:
        return put_null(column)
    if not same or not column.child.length:
        append(address(column.child.data), text.data, text.size)
        end_value(column.child)
    return put_fixed(column, column.child.length - 1, 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def end_image(images: pointer[Images], op: cython.uchar, origin: pointer[Origin]) -> cython.int:
    columns: pointer[Column] = images.origin.columns
    put_entry(columns, address(origin.file), images.file_serial == origin.file_serial)
    put_fixed(columns + 1, origin.pos, 0)
    put_fixed(columns + 2, origin.row, 0)
    put_fixed(columns + 3, origin.ts, 0)
    put_fixed(columns + 4, origin.server_id, 0)
    put_entry(columns + 5, address(origin.gtid), images.gtid_serial == origin.gtid_serial)
    put_fixed(columns + 6, origin.committed or origin.ts * 1000000, 0)
    images.file_serial, images.gtid_serial = origin.file_serial, origin.gtid_serial
    return append(address(images.ops), address(op), 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def take_column_set(
    present: pointer[ColumnSet], body: pointer[Cursor], columns: Py_ssize_t
) -> cython.int:
    present.bits = take(body, columns + 7 >> 3)
    present.count = 0
    for i in range(columns):
        present.count += bit(present.bits, i)
    return 0


@cython.cfunc
@cython.nogil
def take_diffs(mapped: pointer[TableMap], body: pointer[Cursor]) -> Bytes:
    documents: Py_ssize_t = 0
    for i in range(mapped.framings.size // sizeof(Framing)):
        documents += cast(pointer[Framing], mapped.framings.data)[i].json
    return take(body, documents + 7 >> 3)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def images_size(images: pointer[Images]) -> Py_ssize_t:
    return table_size(images.rows) + images.lacking.size + 32 * images.ops.size


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_rows(
    mapped: pointer[TableMap], code: cython.int, body: Cursor, origin: pointer[Origin]
) -> Py_ssize_t:
    """Decodes an event of that type code from its column count on. Returns the bytes added."""
    images: pointer[Images] = mapped.images
    size: Py_ssize_t = images_size(images)
    images.fed += body.end - body.at
    count: Py_ssize_t = 0
    columns: Py_ssize_t = take_length(address(body))
    if columns != cast(Py_ssize_t, mapped.framings.size // sizeof(Framing)):
        fail(b"a rows event does not fit its table map")
    op: cython.uchar = INSERT if code in (23, 30) else DELETE if code in (25, 32) else BEFORE
    first = cython.declare(ColumnSet)
    second = cython.declare(ColumnSet)
    take_column_set(address(first), address(body), columns)
    if op == BEFORE:
        take_column_set(address(second), address(body), columns)
    while body.at < body.end:
        start: Bytes = body.at
        put_image(mapped, first, address(body), cython.NULL)
        end_image(images, op, origin)
        if op == BEFORE:
            diffs: Bytes = cython.NULL
            if code == 39 and take_length(address(body)) & 1:
                diffs = take_diffs(mapped, address(body))
            put_image(mapped, second, address(body), diffs)
            end_image(images, AFTER, origin)
        if body.at == start:
            fail(b"a rows event has data but no columns")
        origin.row += 1
        count += 1
        if count & 1023 == 0 and images_size(images) - size > MANY_ROWS_LIMIT:
            fail(b"a rows event is damaged, or binlog_row_event_max_size is far too large")
    return images_size(images) - size


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def defer_rows(
    images: pointer[Images], code: cython.int, body: Cursor, origin: pointer[Origin]
) -> Py_ssize_t:
    """Sets an event aside. Returns the bytes that it would add, judging by the table's rows."""
    head = cython.declare(Deferred)
    head.code, head.size, head.origin = code, body.end - body.at, origin[0]
    append(address(images.deferred), address(head), sizeof(Deferred))
    append(address(images.deferred), origin.file.data, origin.file.size)
    append(address(images.deferred), origin.gtid.data, origin.gtid.size)
    append(address(images.deferred), body.at, head.size)
    images.defers = True
    return max(head.size, head.size * images_size(images) // images.fed)


@cython.final
@cython.cclass
class TableImages:
    """Collects the row images of one table."""

    table = cython.declare(object, visibility="readonly")
    images: Images
    rows: Builder
    origin: Builder

    def __init__(self, table: TableSchema, formats: Sequence[Format]) -> None:
        self.table = table
        self.rows = Builder(formats, table.columns)
        self.origin = Builder((*ORIGIN_FORMATS, Format("integer", 8)), ORIGIN.append(COMMITTED))
        self.images.owner = cast(cython.p_void, self)
        self.images.rows = address(self.rows.table)
        self.images.origin = address(self.origin.table)

    def __dealloc__(self) -> None:
        clear(address(self.images.ops))
        clear(address(self.images.lacking))
        clear(address(self.images.deferred))

    def split_off(self) -> "TableImages | None":
        """Returns a new collector with the events that have been set aside, if there are any."""
        if not self.images.deferred.size:
            return None
        share: TableImages = TableImages(self.table, self.rows.formats)
        share.images.deferred = self.images.deferred
        memset(address(self.images.deferred), 0, sizeof(Buffer))
        return share

    def decode_deferred(self, cells: Sequence[Cell]) -> None:
        """Decodes the events of a collector from `split_off`."""
        rest = cython.declare(Cursor)
        rest.at = self.images.deferred.data
        rest.end = rest.at + self.images.deferred.size
        body: Cursor = rest
        head = cython.declare(Deferred)
        mapped = cython.declare(TableMap)
        memset(address(mapped), 0, sizeof(TableMap))
        mapped.images = address(self.images)
        try:
            pack_framings(address(mapped.framings), cells)
            with cython.nogil:
                while rest.at < rest.end:
                    memcpy(address(head), take(address(rest), sizeof(Deferred)), sizeof(Deferred))
                    origin: pointer[Origin] = address(head.origin)
                    origin.file.data = cast(cython.p_uchar, take(address(rest), origin.file.size))
                    origin.gtid.data = cast(cython.p_uchar, take(address(rest), origin.gtid.size))
                    body.at = take(address(rest), head.size)
                    body.end = rest.at
                    put_rows(address(mapped), head.code, body, origin)
        finally:
            clear(address(mapped.framings))
            clear(address(self.images.deferred))

    def take(self) -> tuple[pa.RecordBatch, pa.Array, pa.RecordBatch, bytes, int]:
        """Returns the rows so far, their ops and origin, the lacking cells and the zero date count.

        The lacking cells are empty if all images are whole, or else a byte for each cell, by row.
        """
        count: Py_ssize_t = self.images.ops.size
        self.images.fed, self.images.defers = 0, False
        if self.images.lacking.size:
            extend(address(self.images.lacking), count * self.images.rows.count, 0)
        rows, zero_dates = self.rows.take()
        codes = pa.py_buffer(drain(address(self.images.ops)))
        ops = pa.Array.from_buffers(INT8, count, [None, codes])
        return rows, ops, self.origin.take()[0], drain(address(self.images.lacking)), zero_dates
