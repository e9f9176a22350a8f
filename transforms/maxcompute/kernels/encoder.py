# cython: cdivision=True, auto_pickle=False
# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Encodes Arrow batches as tunnel records, and hashes each record's key to find its bucket."""

from collections.abc import Callable
from typing import Any

import cython
import pyarrow as pa
from cython.cimports.beam_cdc.transforms.maxcompute.kernels.buffers import (
    allocate,
    contents,
    load32,
    load64,
    put,
    put_fixed,
    reserve,
)
from cython.cimports.beam_cdc.transforms.maxcompute.kernels.records import Layout, crc32c
from cython.cimports.beam_cdc.transforms.maxcompute.kernels.structs import (
    BOOLEAN,
    BYTES,
    CHECKSUM,
    DAMAGED,
    DATE,
    DECIMAL,
    END_OF_RECORD,
    INTEGER,
    IS_NULL,
    LISTS,
    NO_MEMORY,
    OUT_OF_TIME,
    REAL,
    RECORD_COUNT,
    STRUCT,
    TIMESTAMP,
    TOO_LONG,
    TOO_WIDE,
    Buffer,
    Node,
)
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.cpython.pycapsule import PyCapsule_GetPointer
from cython.cimports.libc.stdint import int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memcpy

from beam_cdc.transforms.model.changes import Op

# The leading fields of the Arrow C data interface's array.
Exported = cython.struct(
    length=int64_t,
    null_count=int64_t,
    offset=int64_t,
    n_buffers=int64_t,
    n_children=int64_t,
    buffers=cython.pp_void,
    children=cython.pp_void,
)

_REASONS = {
    DAMAGED: "is damaged in memory",
    IS_NULL: "is NULL, which the sink's column does not allow",
    TOO_LONG: "is over 8 MB, the most that MaxCompute stores in a cell",
    OUT_OF_TIME: "is outside the years 1 to 9999",
    TOO_WIDE: "has more digits than its type allows",
}

BEFORE = cython.declare(cython.int, Op.BEFORE)
DELETE = cython.declare(cython.int, Op.DELETE)
MAX_CELL = cython.declare(int64_t, 8 << 20)


class BadCell(Exception):
    """A value cannot be encoded. The arguments are its row, its column and the cause."""


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_varint(buffer: cython.pointer[Buffer], value: uint64_t) -> cython.void:
    data: cython.p_uchar = buffer.data
    at: int64_t = buffer.size
    while value > 127:
        data[at] = cython.cast(cython.uchar, value | 128)
        value >>= 7
        at += 1
    data[at] = cython.cast(cython.uchar, value)
    buffer.size = at + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_signed(buffer: cython.pointer[Buffer], value: int64_t) -> cython.void:
    put_varint(buffer, (cython.cast(uint64_t, value) << 1) ^ cython.cast(uint64_t, value >> 63))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_valid(node: cython.pointer[Node], row: int64_t) -> cython.bint:
    row += node.offset
    return node.valid == cython.NULL or (node.valid[row >> 3] >> (row & 7)) & 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def number_at(node: cython.pointer[Node], at: int64_t) -> int64_t:
    """Returns a fixed-width value, or its bits, with the sign extended."""
    if node.width == 8:
        return load64(node.values + 8 * at)
    if node.width == 4:
        return load32(node.values + 4 * at)
    if node.width == 2:
        high: int16_t = cython.cast(int8_t, node.values[2 * at + 1])
        return high * 256 + node.values[2 * at]
    if node.width == 1:
        return cython.cast(int8_t, node.values[at])
    return (node.values[at >> 3] >> (at & 7)) & 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def span_at(node: cython.pointer[Node], at: int64_t, start: cython.pointer[int64_t]) -> int64_t:
    """Returns the length of a text or list, which is negative if its offsets are out of bounds."""
    first: int64_t = load32(node.values + 4 * at)
    end: int64_t = load32(node.values + 4 * at + 4)
    start[0] = first
    return end - first if first >= 0 and end <= node.limit else -1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def split_time(node: cython.pointer[Node], at: int64_t, nanos: cython.pointer[int64_t]) -> int64_t:
    """Returns a timestamp's seconds, rounded down."""
    value: int64_t = load64(node.values + 8 * at)
    seconds: int64_t = value // 1000000 if node.scale == 6 else value // 1000000000
    rest: int64_t = value % 1000000 * 1000 if node.scale == 6 else value % 1000000000
    nanos[0] = rest + 1000000000 if rest < 0 else rest
    return seconds - 1 if rest < 0 else seconds


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def in_years(value: int64_t, per_day: int64_t) -> cython.bint:
    return -719162 * per_day <= value < 2932897 * per_day


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def format_decimal(node: cython.pointer[Node], at: int64_t, end: cython.p_uchar) -> cython.int:
    """Writes up to 42 characters that stop at `end`. Returns how many, or 0 if it is too wide."""
    low: uint64_t = load64(node.values + 16 * at)
    high: uint64_t = load64(node.values + 16 * at + 8)
    negative: cython.bint = high >> 63
    if negative:
        low = ~low + 1
        high = ~high + (low == 0)
    text: cython.p_uchar = end
    scale: cython.int = node.scale
    digits: cython.int = 0
    digit: uint64_t
    while high or low or digits <= scale:
        if high:  # Long division by 10, 32 bits at a time.
            upper: uint64_t = ((high % 10) << 32) | (low >> 32)
            lower: uint64_t = ((upper % 10) << 32) | cython.cast(uint32_t, low)
            digit = lower % 10
            low = ((upper // 10) << 32) | (lower // 10)
            high //= 10
        else:
            digit = low % 10
            low //= 10
        if digit and digits >= node.width:
            return 0
        if scale and digits == scale:
            text -= 1
            text[0] = ord(".")
        text -= 1
        text[0] = ord("0") + digit
        digits += 1
    if negative:
        text -= 1
        text[0] = ord("-")
    return end - text


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_bytes(
    out: cython.pointer[Buffer], staged: cython.pointer[Buffer], text: cython.p_uchar, size: int64_t
) -> cython.int:
    if size < 0 or size > MAX_CELL:
        return DAMAGED if size < 0 else TOO_LONG
    if not (reserve(out, size) and reserve(staged, size)):
        return NO_MEMORY
    put_varint(out, size)
    if size:
        put(out, text, size)
        put(staged, text, size)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_value(
    nodes: cython.pointer[Node],
    node: cython.pointer[Node],
    row: int64_t,
    out: cython.pointer[Buffer],
    staged: cython.pointer[Buffer],
) -> cython.int:
    """Appends a value that is not NULL, to buffers that were reserved. Returns 0 or a fault."""
    at: int64_t = node.offset + row
    kind: cython.int = node.kind
    value: int64_t
    extra: int64_t = 0
    text = cython.declare(cython.uchar[48])
    if kind == BYTES:
        value = span_at(node, at, cython.address(extra))
        return put_bytes(out, staged, node.data + extra, value)
    if kind == DECIMAL:
        value = format_decimal(node, at, cython.address(text[0]) + 48)
        return (
            put_bytes(out, staged, cython.address(text[48 - value]), value) if value else TOO_WIDE
        )
    if kind == TIMESTAMP:
        value = split_time(node, at, cython.address(extra))
        put_signed(out, value)
        put_signed(out, extra)
        put_fixed(staged, value, 8)
        put_fixed(staged, extra, 4)
        return 0 if in_years(value, 86400) else OUT_OF_TIME
    if kind >= LISTS:
        return put_nested(nodes, node, at, out, staged)
    value = number_at(node, at)
    if kind in (REAL, BOOLEAN):
        put_fixed(out, value, max(node.width, 1))
        put_fixed(staged, value, max(node.width, 1))
        return 0
    put_signed(out, value)
    put_fixed(staged, value, 8)
    if kind == INTEGER or in_years(value, 1 if kind == DATE else 86400000):
        return 0
    return OUT_OF_TIME


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def put_nested(
    nodes: cython.pointer[Node],
    node: cython.pointer[Node],
    at: int64_t,
    out: cython.pointer[Buffer],
    staged: cython.pointer[Buffer],
) -> cython.int:
    start: int64_t = at
    size: int64_t = 1 if node.kind == STRUCT else span_at(node, at, cython.address(start))
    if size < 0:
        return DAMAGED
    index: cython.int
    row: int64_t
    for index in range(node.first, node.first + node.count):
        member: cython.pointer[Node] = nodes + index
        if not reserve(out, 0):
            return NO_MEMORY
        if node.kind == LISTS:
            put_varint(out, size)
        for row in range(start, start + size):
            if not (reserve(out, 0) and reserve(staged, 0)):
                return NO_MEMORY
            present: cython.bint = is_valid(member, row)
            put_fixed(out, not present, 1)
            fault: cython.int = put_value(nodes, member, row, out, staged) if present else 0
            if fault:
                return fault
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def shift64(value: uint64_t, bits: cython.int) -> uint64_t:
    """Shifts right as Java's `>>` does."""
    return cython.cast(uint64_t, cython.cast(int64_t, value) >> bits)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def shift32(value: uint32_t, bits: cython.int) -> uint32_t:
    return cython.cast(uint32_t, cython.cast(int32_t, value) >> bits)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def hash_number(value: uint64_t, legacy: cython.bint) -> uint32_t:
    if legacy:
        return cython.cast(uint32_t, value ^ (value >> 32))
    value = ~value + (value << 18)
    value = (value ^ shift64(value, 31)) * 21
    value = (value ^ shift64(value, 11)) * 65
    return cython.cast(uint32_t, value ^ shift64(value, 22))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def hash_text(text: cython.p_uchar, size: int64_t, legacy: cython.bint) -> uint32_t:
    value: uint32_t = 0
    for i in range(size):
        byte: uint32_t = cython.cast(uint32_t, cython.cast(int8_t, text[i]))
        if legacy:
            value = value * 31 + byte
        else:
            value = (value + byte) * 1025
            value ^= shift32(value, 6)
    if not legacy:
        value *= 9
        value = (value ^ shift32(value, 11)) * 32769
    return value


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def hash_value(node: cython.pointer[Node], row: int64_t, legacy: cython.bint) -> uint32_t:
    """Returns the hash of a flat value. A damaged value is refused later, when it is written."""
    at: int64_t = node.offset + row
    extra: int64_t = 0
    value: uint64_t
    if node.kind == BYTES:
        size: int64_t = span_at(node, at, cython.address(extra))
        return hash_text(node.data + extra, size, legacy)
    if node.kind == DECIMAL:
        low: uint32_t = hash_number(load64(node.values + 16 * at), legacy)
        high: uint32_t = hash_number(load64(node.values + 16 * at + 8), legacy)
        return low + high if node.width > 18 else low
    if node.kind == TIMESTAMP:
        value = split_time(node, at, cython.address(extra))
        return hash_number((value << 30) | cython.cast(uint64_t, extra), legacy)
    value = number_at(node, at)
    if node.kind == BOOLEAN:
        return cython.cast(uint32_t, 0x172BA9C7 if value else -0x3A59CB12)
    return hash_number(value * 86400 if node.kind == DATE else value, legacy)


@cython.cfunc
def bind(
    nodes: cython.pointer[Node], index: cython.int, exported: cython.p_void, shift: int64_t
) -> cython.void:
    """Points a node and its members at the buffers of a validated array of their type."""
    array: cython.pointer[Exported] = cython.cast(cython.pointer[Exported], exported)
    node: cython.pointer[Node] = nodes + index
    node.offset = array.offset + shift
    node.valid = cython.cast(cython.p_uchar, array.buffers[0] if array.null_count else cython.NULL)
    if node.kind != STRUCT:
        node.values = cython.cast(cython.p_uchar, array.buffers[1])
    if node.kind in (BYTES, LISTS) and array.length:
        node.limit = load32(node.values + 4 * (array.offset + array.length))
    if node.kind == BYTES:
        node.data = cython.cast(cython.p_uchar, array.buffers[2])
    shift = 0
    if node.kind == LISTS and node.count == 2:  # A map's one child is a struct.
        array = cython.cast(cython.pointer[Exported], array.children[0])
        shift = array.offset
    member: cython.int
    for member in range(node.count):
        bind(nodes, node.first + member, array.children[member], shift)


@cython.cfunc
def open_capsule(capsule: object) -> cython.pointer[Exported]:
    return cython.cast(cython.pointer[Exported], PyCapsule_GetPointer(capsule, "arrow_array"))


@cython.final
@cython.cclass
class Workspace:
    """Buffers that are used again, since fresh memory costs about as much as encoding does."""

    buffers: cython.pointer[Buffer]
    count: cython.int

    def __dealloc__(self) -> None:
        for index in range(self.count):
            free(self.buffers[index].data)
        free(self.buffers)


_idle: list[Workspace] = []


@cython.cfunc
def borrow(count: cython.int) -> Workspace:
    space: Workspace = _idle.pop() if _idle else Workspace()
    if space.count < count:
        space = Workspace()
        space.buffers = cython.cast(cython.pointer[Buffer], allocate(count, cython.sizeof(Buffer)))
        space.count = count
    return space


@cython.cfunc
def give_back(space: Workspace) -> cython.void:
    room: int64_t = 0
    for index in range(space.count):
        space.buffers[index].size = 0
        room += space.buffers[index].room
    if room <= 16 << 20 and len(_idle) < 4:
        _idle.append(space)


@cython.cfunc
def stored(buffer: cython.pointer[Buffer], store: object) -> object:
    data: cython.p_char = cython.cast(cython.p_char, buffer.data)
    with PyMemoryView_FromMemory(data, buffer.size, PyBUF_READ) as view:
        return store(view)  # type: ignore[operator]


@cython.final
@cython.cclass
class Encoder:
    """Encodes batches of one schema for one table. Threads may share it."""

    schema = cython.declare(object, visibility="readonly")
    layout: Layout
    sources: list[int]
    keys: bytes
    width: cython.int
    buckets: cython.int
    legacy: cython.bint

    def __init__(
        self,
        schema: pa.Schema,
        columns: list[tuple[int, int, bool, bool]],
        width: int,
        buckets: int,
        legacy: bool,
    ) -> None:
        """Prepares to encode the batches of one schema.

        Args:
          columns: For each one to write: its place in the schema and in the table, whether it is
            NOT NULL, and whether it is hashed. Without a hashed one, records are plain.
          width: The table's number of columns.
        """
        self.schema, self.width, self.buckets, self.legacy = schema, width, buckets, legacy
        self.sources = [range(len(schema))[column[0]] for column in columns]
        self.layout = Layout([schema.field(source).type for source in self.sources])
        keys = []
        for index, (_, place, required, hashed) in enumerate(columns):
            node: cython.pointer[Node] = self.layout.nodes + cython.cast(cython.int, index)
            node.field, node.required = place + 1, required or hashed
            if hashed and node.kind >= LISTS:
                raise TypeError("a nested value has no hash")
            if hashed:
                keys.append(index.to_bytes(4, "little"))
        self.keys = b"".join(keys)
        if buckets < 1:
            raise ValueError("a table has at least one bucket")

    def encode(
        self, rows: pa.RecordBatch, ops: pa.Array, store: Callable[[memoryview], Any] = bytes
    ) -> list[tuple[int, Any, bytes]]:
        """Returns the records and their checksums for each bucket with rows. Raises `BadCell`.

        Args:
          store: Copies or compresses a bucket's records, whose view is valid only for that call.
        """
        if self.layout is None or not rows.schema.equals(self.schema):
            raise TypeError("the rows have another schema")
        if ops.type != pa.int8() or ops.null_count or len(ops) != len(rows):
            raise TypeError("each row needs an int8 operation")
        rows.validate()
        capsules = rows.__arrow_c_array__()[1], ops.__arrow_c_array__()[1]
        batch: cython.pointer[Exported] = open_capsule(capsules[0])
        codes: cython.pointer[Exported] = open_capsule(capsules[1])
        first_op: cython.p_uchar = cython.cast(cython.p_uchar, codes.buffers[1]) + codes.offset
        # Each bucket has a buffer for records and one for checksums. The last is for staging.
        space: Workspace = borrow(2 * self.buckets + 1)
        buffers: cython.pointer[Buffer] = space.buffers
        size: cython.size_t = self.layout.size * cython.sizeof(Node)
        nodes: cython.pointer[Node] = cython.cast(cython.pointer[Node], allocate(size, 1))
        index: cython.int
        try:
            memcpy(nodes, self.layout.nodes, size)
            for index in range(self.layout.columns):
                bind(nodes, index, batch.children[self.sources[index]], batch.offset)
            self.write_all(nodes, first_op, batch.length, buffers)
            return [
                (index, stored(buffers + 2 * index, store), contents(buffers + 2 * index + 1))
                for index in range(self.buckets)
                if buffers[2 * index].size
            ]
        finally:
            free(nodes)
            give_back(space)

    @cython.cfunc
    def write_all(
        self,
        nodes: cython.pointer[Node],
        ops: cython.p_uchar,
        rows: int64_t,
        buffers: cython.pointer[Buffer],
    ) -> cython.void:
        keys: cython.p_uchar = self.keys
        count: cython.int = len(self.keys) // 4
        place = cython.declare(int64_t[2], [0, 0])
        fault: cython.int
        if rows < 64:  # Getting the GIL back can take far longer than a few rows do.
            fault = self.write_rows(nodes, keys, count, ops, rows, buffers, place)
        else:
            with cython.nogil:
                fault = self.write_rows(nodes, keys, count, ops, rows, buffers, place)
        if fault == NO_MEMORY:
            raise MemoryError
        if fault:
            raise BadCell(place[0], self.sources[place[1]], _REASONS[fault])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_rows(
        self,
        nodes: cython.pointer[Node],
        keys: cython.p_uchar,
        key_count: cython.int,
        ops: cython.p_uchar,
        rows: int64_t,
        buffers: cython.pointer[Buffer],
        place: cython.pointer[int64_t],
    ) -> cython.int:
        """Returns 0, or a fault whose row and column are then in `place`."""
        staged: cython.pointer[Buffer] = buffers + 2 * self.buckets
        row: int64_t
        key: cython.int
        for row in range(rows):
            deletes: cython.bint = ops[row] == DELETE
            if ops[row] == BEFORE or (deletes and not key_count):
                continue
            total: uint32_t = 0
            for key in range(key_count):
                node: cython.pointer[Node] = nodes + load32(keys + 4 * key)
                if not is_valid(node, row):
                    place[0], place[1] = row, node - nodes
                    return IS_NULL
                total += hash_value(node, row, self.legacy)
            bucket: uint32_t = (total ^ shift32(total, 8)) % cython.cast(uint32_t, self.buckets)
            out: cython.pointer[Buffer] = buffers + 2 * bucket
            staged.size = 0
            fault: cython.int = put_cells(
                nodes, self.layout.columns, row, deletes, out, staged, place
            )
            if fault:
                return fault
            if not (reserve(out, 0) and reserve(staged, 0) and reserve(out + 1, 0)):
                return NO_MEMORY
            if key_count:
                put_operation(self.width, deletes, out, staged)
            crc: uint32_t = crc32c(staged.data, staged.size, 0)
            put_varint(out, END_OF_RECORD << 3)
            put_varint(out, crc)
            put_fixed(out + 1, crc, 4)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_cells(
    nodes: cython.pointer[Node],
    columns: cython.int,
    row: int64_t,
    deletes: cython.bint,
    out: cython.pointer[Buffer],
    staged: cython.pointer[Buffer],
    place: cython.pointer[int64_t],
) -> cython.int:
    column: cython.int
    for column in range(columns):
        node: cython.pointer[Node] = nodes + column
        fault: cython.int = 0
        if not is_valid(node, row):
            fault = IS_NULL if node.required and not deletes else 0
        elif node.required or not deletes:
            if not (reserve(out, 0) and reserve(staged, 0)):
                return NO_MEMORY
            put_varint(out, node.field << 3 | node.wire)
            put_fixed(staged, node.field, 4)
            fault = put_value(nodes, node, row, out, staged)
        if fault:
            place[0], place[1] = row, column
            return fault
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_operation(
    width: cython.int,
    deletes: cython.bint,
    out: cython.pointer[Buffer],
    staged: cython.pointer[Buffer],
) -> cython.void:
    """Appends the meta fields `__operation` and `__value_cols`, which is empty for a whole row."""
    operation: int64_t = ord("D") if deletes else ord("U")
    put_varint(out, (width + 3) << 3)
    put_signed(out, operation)
    put_varint(out, (width + 5) << 3 | 2)
    put_varint(out, 0)
    put_fixed(staged, width + 3, 4)
    put_fixed(staged, operation, 8)
    put_fixed(staged, width + 5, 4)


def trailer(checksums: bytes) -> bytes:
    """Returns the bytes that end a stream of the records that have these checksums."""
    space = cython.declare(cython.uchar[48])
    out: Buffer = Buffer(cython.address(space[0]), 0, 48)
    put_varint(cython.address(out), RECORD_COUNT << 3)
    put_signed(cython.address(out), len(checksums) // 4)
    put_varint(cython.address(out), CHECKSUM << 3)
    put_varint(cython.address(out), crc32c(checksums, len(checksums), 0))
    return contents(cython.address(out))
