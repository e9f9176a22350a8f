# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Hands built columns to Arrow without a copy, through its C data interface."""

import cython
import pyarrow as pa
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    ArrowArray,
    Buffer,
    Column,
    Kind,
    Table,
    allocate,
    extend,
    fail,
    room,
)
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memset

Array = cython.typedef(pointer[ArrowArray])

# glibc keeps free memory up to twice the largest block that has been freed. Below the size of a
# batch, it gives each one back to the system, and the next costs a page fault for every 4 KB.
bytes(8 << 20)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def release(array: Array) -> cython.void:
    for i in range(array.n_children):
        if array.children[i].release:
            array.children[i].release(array.children[i])
    if array.dictionary and array.dictionary.release:
        array.dictionary.release(array.dictionary)
    for i in range(array.n_buffers):
        free(cast(cython.p_void, array.buffers[i]))
    free(array.private_data)
    array.release = cython.NULL


@cython.cfunc
@cython.exceptval(-1, check=False)
def open_array(array: Array, children: Py_ssize_t) -> cython.int:
    """Sets up an array, with one allocation for its children and its child and buffer pointers."""
    size: Py_ssize_t = children * (sizeof(ArrowArray) + sizeof(Array)) + 3 * sizeof(Array)
    array.private_data = allocate(1, size)
    first: Array = cast(Array, array.private_data)
    array.children = cast(pointer[Array], first + children)
    array.buffers = cast(pointer[cython.p_const_void], array.children + children)
    for i in range(children):
        array.children[i] = first + i
    array.n_children = children
    array.n_buffers = 1
    array.release = release
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def hand_over(array: Array, index: cython.int, buffer: pointer[Buffer]) -> cython.int:
    """Gives the buffer's memory to the array, and leaves the buffer empty."""
    room(buffer, 0)
    data: cython.p_void = cython.NULL
    if buffer.capacity - buffer.size > 256:
        data = realloc(buffer.data, buffer.size + 1)
    array.buffers[index] = data if data else cast(cython.p_void, buffer.data)
    array.n_buffers = index + 1
    memset(buffer, 0, sizeof(Buffer))
    return 0


@cython.cfunc
@cython.exceptval(check=False)
def pack_bits(values: pointer[Buffer]) -> cython.void:
    """Turns one byte for each boolean into one bit, in place."""
    for i in range(values.size):
        bit: cython.uchar = values.data[i] << (i & 7)
        values.data[i >> 3] = values.data[i >> 3] | bit if i & 7 else bit
    values.size = values.size + 7 >> 3


@cython.cfunc
@cython.exceptval(-1, check=False)
def export_column(array: Array, column: pointer[Column]) -> cython.int:
    open_array(array, 1 if column.child else 0)
    array.length, array.null_count = column.length, column.nulls
    if column.nulls:
        extend(address(column.validity), column.length + 7 >> 3, 0xFF)
        hand_over(array, 0, address(column.validity))
    column.length = column.nulls = 0
    if column.kind == Kind.BOOLEAN:
        pack_bits(address(column.values))
    if not column.width:
        extend(address(column.values), 4, 0)
    hand_over(array, 1, address(column.values))
    if column.child:
        export_column(array.children[0], column.child)
    elif not column.width:
        hand_over(array, 2, address(column.data))
    if column.kind == Kind.DICTIONARY:
        array.dictionary = array.children[0]
        array.n_children = 0
    return 0


@cython.cfunc
def export_table(table: pointer[Table], schema: object) -> object:
    """Returns the rows as a record batch, and leaves the columns empty."""
    array = cython.declare(ArrowArray)
    memset(address(array), 0, sizeof(ArrowArray))
    try:
        open_array(address(array), table.count)
        array.length = table.columns[0].length
        for i in range(table.count):
            if table.columns[i].length != array.length:
                fail(b"a row is incomplete")
            export_column(array.children[i], address(table.columns[i]))
        return pa.RecordBatch._import_from_c(cast(cython.size_t, address(array)), schema)
    finally:
        if array.release:
            release(address(array))
