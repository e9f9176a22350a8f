# cython: cdivision=True, auto_pickle=False
# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""The tunnel's record format: its checksum, and the layout of a record's columns.

A record is a protobuf tag and a value for each cell that is not NULL, and then a CRC-32C of the
field numbers and values in their fixed-width forms. Those are staged in a buffer and summed in
one pass. Values are copied in the machine's byte order, which must be little-endian.
"""

import ctypes

import cython
import pyarrow as pa
from cython.cimports.beam_cdc.transforms.maxcompute.kernels.buffers import allocate, load32
from cython.cimports.beam_cdc.transforms.maxcompute.kernels.structs import (
    BOOLEAN,
    BYTES,
    DATE,
    DATETIME,
    DECIMAL,
    INTEGER,
    LISTS,
    REAL,
    STRUCT,
    TIMESTAMP,
    Crc32c,
    Node,
)
from cython.cimports.libc.stdint import int64_t, uint32_t, uintptr_t
from cython.cimports.libc.stdlib import free
from isal import isal_zlib

TABLES = cython.declare(uint32_t[4096])  # 16 tables of 256, to sum 16 bytes a step.


@cython.cfunc
def fill_tables() -> cython.void:
    crc: uint32_t
    polynomial: uint32_t = 0x82F63B78
    for byte in range(256):
        crc = byte
        for table in range(16):
            for _ in range(8):
                crc = (crc >> 1) ^ (polynomial if crc & 1 else 0)
            TABLES[256 * table + byte] = crc


fill_tables()

# ISA-L has the processor's instructions for this sum. Its Python package offers only CRC-32, but
# most builds export the C function.
_exported = getattr(ctypes.CDLL(isal_zlib.__file__), "crc32_iscsi", 0)
_address = ctypes.cast(_exported, ctypes.c_void_p).value or 0
ISAL_CRC32C = cython.declare(Crc32c, cython.cast(Crc32c, cython.cast(uintptr_t, _address)))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def crc_word(word: uint32_t, table: cython.int) -> uint32_t:
    sums: cython.pointer[uint32_t] = cython.address(TABLES[256 * table])
    low: uint32_t = (sums + 768)[word & 255] ^ (sums + 512)[(word >> 8) & 255]
    return low ^ (sums + 256)[(word >> 16) & 255] ^ sums[word >> 24]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def crc32c(at: cython.p_uchar, size: int64_t, before: uint32_t) -> uint32_t:
    crc: uint32_t = ~before
    if ISAL_CRC32C != cython.NULL and 32 <= size <= 0x7FFFFFFF:
        return ~ISAL_CRC32C(at, size, crc)
    while size >= 16:
        ahead: uint32_t = crc_word(load32(at + 4), 8) ^ crc_word(load32(at + 8), 4)
        crc = ahead ^ crc_word(load32(at + 12), 0) ^ crc_word(load32(at) ^ crc, 12)
        at += 16
        size -= 16
    while size >= 4:
        crc = crc_word(load32(at) ^ crc, 0)
        at += 4
        size -= 4
    for i in range(size):
        crc = (crc >> 8) ^ TABLES[(crc ^ at[i]) & 255]
    return ~crc


def _classify(kind: pa.DataType) -> tuple[int, int, int, list[pa.DataType]]:
    """Returns a type's node kind, width, scale and members."""
    if kind in (pa.string(), pa.binary()):
        return BYTES, 0, 0, []
    if pa.types.is_map(kind):
        return LISTS, 0, 0, [kind.key_type, kind.item_type]
    if pa.types.is_list(kind) or (pa.types.is_struct(kind) and kind.num_fields):
        members = [kind.field(i).type for i in range(kind.num_fields)]
        return (LISTS if pa.types.is_list(kind) else STRUCT), 0, 0, members
    if pa.types.is_decimal128(kind) and 0 <= kind.scale <= 38:
        return DECIMAL, kind.precision, kind.scale, []
    if pa.types.is_timestamp(kind) and kind.unit != "s":
        return (DATETIME if kind.unit == "ms" else TIMESTAMP), 8, 6 if kind.unit == "us" else 9, []
    if pa.types.is_signed_integer(kind):
        return INTEGER, kind.byte_width, 0, []
    if kind in (pa.float32(), pa.float64()):
        return REAL, kind.byte_width, 0, []
    if kind in (pa.bool_(), pa.date32()):
        return (BOOLEAN, 0, 0, []) if kind == pa.bool_() else (DATE, 4, 0, [])
    raise TypeError(f"{kind} is not how a MaxCompute column is held")


@cython.cclass
class Layout:
    """The nodes for some Arrow types: one for each, in order, and then those of their members."""

    def __init__(self, types: list[pa.DataType]) -> None:
        if self.nodes != cython.NULL:  # type: ignore[has-type]
            raise TypeError("a layout is made once")
        self.columns = len(types)
        found = [_classify(kind) for kind in types]
        for entry in found:  # The list grows as members are found.
            found.extend([_classify(member) for member in entry[3]])
        self.nodes = cython.cast(cython.pointer[Node], allocate(len(found), cython.sizeof(Node)))
        first: cython.int = self.columns
        for kind, width, scale, members in found:
            node: cython.pointer[Node] = self.nodes + self.size
            node.kind, node.width, node.scale = kind, width, scale
            node.first, node.count = first, len(members)
            node.wire = 0 if kind in (INTEGER, BOOLEAN, DATE, DATETIME) else 2
            if kind == REAL:
                node.wire = 5 if width == 4 else 1
            first += node.count
            self.size += 1

    def __dealloc__(self) -> None:
        free(self.nodes)
