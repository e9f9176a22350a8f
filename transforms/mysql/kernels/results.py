# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Decodes the rows of a prepared statement's result."""

from collections.abc import Sequence

import cython
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Builder,
    Bytes,
    Column,
    Cursor,
    Framing,
    Kind,
    Moment,
    Table,
    View,
    clear,
    fail,
    little,
    pack_framings,
    put_moment,
    put_null,
    put_value,
    table_size,
    take,
    take_length,
)
from cython.cimports.libc.string import memset

from beam_cdc.transforms.mysql.model.column_formats import Cell


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def put_sent_temporal(column: pointer[Column], at: Bytes, size: Py_ssize_t) -> cython.int:
    """Appends a date or a time, from which the protocol leaves out trailing parts that are zero."""
    moment = cython.declare(Moment)
    memset(address(moment), 0, sizeof(Moment))
    clock: Py_ssize_t = 5 if column.kind == Kind.TIME else 4
    if size >= clock:
        if column.kind == Kind.TIME:
            moment.negative, moment.hour = at[0], 24 * little(at + 1, 4)
        else:
            moment.year, moment.month, moment.day = at[0] | at[1] << 8, at[2], at[3]
    if size >= clock + 3:
        moment.hour += at[clock]
        moment.minute, moment.second = at[clock + 1], at[clock + 2]
    if size >= clock + 7:
        moment.micro = little(at + clock + 3, 4)
    return put_moment(column, address(moment))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def put_row(table: pointer[Table], framings: pointer[Framing], row: Cursor) -> cython.int:
    nulls: Bytes = take(address(row), 1 + (table.count + 9 >> 3)) + 1
    for i in range(table.count):
        column: pointer[Column] = address(table.columns[i])
        if nulls[i + 2 >> 3] >> (i + 2 & 7) & 1:
            put_null(column)
            continue
        size: Py_ssize_t = framings[i].size
        if not size:
            size = take_length(address(row))
        if not 0 <= size <= row.end - row.at:
            fail(b"a row is cut short")
        if Kind.DATE <= column.kind <= Kind.TIME:
            put_sent_temporal(column, row.at, size)
        else:
            put_value(column, row.at, size)
        row.at += size
    if row.at != row.end:
        fail(b"a row is longer than its columns")
    return 0


@cython.final
@cython.cclass
class ResultDecoder:
    """Appends result rows to a builder.

    Attributes:
      last_row: The last row appended, as the server sent it.
    """

    builder: Builder
    framings: Buffer
    last_row = cython.declare(object, visibility="readonly")

    def __init__(self, builder: Builder, cells: Sequence[Cell]) -> None:
        if len(cells) != builder.table.count:
            raise ValueError("Each column needs a cell")
        self.builder = builder
        pack_framings(address(self.framings), cells)

    def __dealloc__(self) -> None:
        clear(address(self.framings))

    @property
    def size(self) -> int:
        """The number of bytes in the builder."""
        return table_size(address(self.builder.table))

    def add(self, row: bytes | bytearray) -> None:
        """Appends one row, given without packet headers."""
        view: View = View(row)
        cursor: Cursor = view.cursor(0)
        table: pointer[Table] = address(self.builder.table)
        with cython.nogil:
            put_row(table, cast(pointer[Framing], self.framings.data), cursor)
        self.last_row = row

    def feed(self, packets: memoryview, limit: Py_ssize_t) -> int:
        """Appends rows while the builder has less than about `limit` bytes. Returns the bytes used.

        It stops at a packet that is incomplete, is continued in the next one, or is not a row.
        """
        view: View = View(packets)
        rest: Cursor = view.cursor(0)
        start: Bytes = rest.at
        row: Cursor = rest
        table: pointer[Table] = address(self.builder.table)
        measured: Bytes = cython.NULL
        with cython.nogil:
            while rest.end - rest.at > 4 and rest.at[4] == 0:
                # Measuring visits every column, so it is done after each 1/1024 of the limit.
                if not measured or rest.at - measured >= limit >> 10:
                    if table_size(table) >= limit:
                        break
                    measured = rest.at
                size: Py_ssize_t = little(rest.at, 4) & 0xFFFFFF
                if size == 0xFFFFFF or size > rest.end - rest.at - 4:
                    break
                row.at = rest.at + 4
                row.end = rest.at = row.at + size
                put_row(table, cast(pointer[Framing], self.framings.data), row)
        if rest.at > start:
            self.last_row = row.at[: row.end - row.at]
        return rest.at - start
