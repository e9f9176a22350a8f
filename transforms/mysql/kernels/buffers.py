# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Output buffers that grow, and input cursors that check their bounds."""

import cython
from cython import Py_ssize_t, address, cast, pointer
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import Buffer, Bytes, Cursor
from cython.cimports.cpython.buffer import (
    Py_buffer,
    PyBUF_SIMPLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdlib import calloc, free, realloc
from cython.cimports.libc.string import memcpy, memset, strlen

from beam_cdc.transforms.mysql.model.column_formats import Undecodable


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def fail(problem: cython.p_const_char) -> cython.int:
    with cython.gil:
        raise Undecodable(problem.decode())


@cython.cfunc
@cython.nogil
def allocate(count: Py_ssize_t, size: Py_ssize_t) -> cython.p_void:
    """Returns zeroed memory."""
    memory: cython.p_void = calloc(max(count, 1), size)
    if not memory:
        raise MemoryError
    return memory


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def grow(buffer: pointer[Buffer], size: Py_ssize_t) -> cython.int:
    capacity: Py_ssize_t = max(buffer.size + size + 64, 2 * buffer.capacity)
    data: cython.p_void = realloc(buffer.data, capacity)
    if not data:
        raise MemoryError
    buffer.data = cast(cython.p_uchar, data)
    buffer.capacity = capacity
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
def room(buffer: pointer[Buffer], size: Py_ssize_t) -> cython.p_uchar:
    """Makes room for `size` more bytes, and returns a pointer to the buffer's end."""
    if buffer.capacity - buffer.size <= size:
        grow(buffer, size)
    return buffer.data + buffer.size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def append(buffer: pointer[Buffer], data: cython.p_const_void, size: Py_ssize_t) -> cython.int:
    if size > 0:
        memcpy(room(buffer, size), data, size)
        buffer.size += size
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def write(buffer: pointer[Buffer], text: cython.p_const_char) -> cython.int:
    return append(buffer, text, strlen(text))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def extend(buffer: pointer[Buffer], size: Py_ssize_t, byte: cython.int) -> cython.int:
    """Repeats the byte until the buffer has at least that size."""
    if size > buffer.size:
        memset(room(buffer, size - buffer.size), byte, size - buffer.size)
        buffer.size = size
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def clear(buffer: pointer[Buffer]) -> cython.void:
    free(buffer.data)
    memset(buffer, 0, cython.sizeof(Buffer))


@cython.cfunc
def drain(buffer: pointer[Buffer]) -> bytes:
    """Returns the buffer's bytes, and leaves it empty."""
    content: bytes = buffer.data[: buffer.size] if buffer.size else b""
    clear(buffer)
    return content


@cython.cfunc
@cython.inline
@cython.nogil
def take(cursor: pointer[Cursor], size: Py_ssize_t) -> Bytes:
    """Steps over `size` bytes, and returns a pointer to the first. It fails if there are fewer."""
    if size < 0 or size > cursor.end - cursor.at:
        fail(b"data is cut short")
    cursor.at += size
    return cursor.at - size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def little(data: Bytes, size: Py_ssize_t) -> uint64_t:
    """Returns a little-endian number. Like the Arrow buffers here, it assumes such a processor."""
    value: uint64_t = 0
    if size >= 8:
        memcpy(address(value), data, 8)
    elif size == 4:
        memcpy(address(value), data, 4)
    else:
        while size > 0:
            size -= 1
            value = value << 8 | data[size]
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def signed_little(data: Bytes, size: Py_ssize_t) -> int64_t:
    unused: Py_ssize_t = 64 - 8 * size if 0 < size < 8 else 0
    return cast(int64_t, little(data, size) << unused) >> unused


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def big(data: Bytes, size: Py_ssize_t) -> uint64_t:
    value: uint64_t = 0
    for i in range(size):
        value = value << 8 | data[i]
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def take_length(cursor: pointer[Cursor]) -> int64_t:
    """Reads a length-encoded integer of the client protocol."""
    first: cython.int = take(cursor, 1)[0]
    if first < 251:
        return first
    size: cython.int = 8 if first == 254 else first - 250
    value: int64_t = signed_little(take(cursor, 8), 8) if size == 8 else 0
    if first == 251 or first == 255 or value < 0:
        fail(b"a length is malformed")
    return value if size == 8 else cast(int64_t, little(take(cursor, size), size))


@cython.final
@cython.cclass
class View:
    """Pins the bytes of a Python object."""

    buffer: Py_buffer

    def __cinit__(self, data: object) -> None:
        PyObject_GetBuffer(data, address(self.buffer), PyBUF_SIMPLE)

    def __dealloc__(self) -> None:
        PyBuffer_Release(address(self.buffer))

    @cython.cfunc
    def cursor(self, start: Py_ssize_t) -> Cursor:
        cursor = cython.declare(Cursor)
        cursor.at = cast(Bytes, self.buffer.buf)
        cursor.end = cursor.at + self.buffer.len
        take(address(cursor), start)
        return cursor
