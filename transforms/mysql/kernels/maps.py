# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Remembers table maps, so that Python sees each one once and not once for each statement."""

import cython
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Cursor,
    TableMap,
    TableNumber,
    allocate,
    append,
    clear,
    little,
    take,
)
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memcmp

BUCKETS = cython.declare(cython.uint, 1 << 14)


@cython.final
@cython.cclass
class TableMaps:
    """Keeps table maps by table name, because a busy server keeps giving its tables new numbers."""

    buckets: pointer[pointer[TableMap]]
    count: Py_ssize_t
    numbers: Buffer

    def __cinit__(self) -> None:
        self.buckets = cast(pointer[pointer[TableMap]], allocate(BUCKETS, sizeof(cython.p_void)))

    def __dealloc__(self) -> None:
        if self.buckets:
            self.forget()
        free(self.buckets)
        clear(address(self.numbers))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add(self, body: Cursor) -> cython.int:
        """Stores a table map event, whose number is valid for the rest of the statement."""
        numbered = cython.declare(TableNumber)
        numbered.number = little(take(address(body), 8), 6)
        name: Bytes = body.at
        size: Py_ssize_t = body.end - name
        for _ in range(2):
            take(address(body), take(address(body), 1)[0] + 1)
        name_size: Py_ssize_t = body.at - name
        code: cython.uint = 0
        for i in range(name_size):
            code = code * 31 + name[i]
        bucket: pointer[pointer[TableMap]] = self.buckets + (code & BUCKETS - 1)
        mapped: pointer[TableMap] = bucket[0]
        while mapped:
            if mapped.name_size == name_size and memcmp(mapped.body.data, name, name_size) == 0:
                break
            mapped = mapped.next
        if not mapped:
            mapped = cast(pointer[TableMap], allocate(1, sizeof(TableMap)))
            mapped.next = bucket[0]
            bucket[0] = mapped
            self.count += 1
        if mapped.body.size != size or memcmp(mapped.body.data, name, size):
            mapped.body.size = mapped.generation = 0
            append(address(mapped.body), name, size)
            mapped.name_size = name_size
        numbered.map = mapped
        return append(address(self.numbers), address(numbered), sizeof(TableNumber))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def find(self, number: int64_t) -> pointer[TableMap]:
        """Returns the current statement's map with that number, or NULL."""
        numbers: pointer[TableNumber] = cast(pointer[TableNumber], self.numbers.data)
        i: Py_ssize_t = self.numbers.size // sizeof(TableNumber)
        while i > 0:
            i -= 1
            if numbers[i].number == number:
                return numbers[i].map
        return cython.NULL

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def end_statement(self) -> cython.void:
        self.numbers.size = 0
        if self.count > 8 * BUCKETS:  # Most of so many tables will have been dropped.
            self.forget()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def forget(self) -> cython.void:
        for i in range(BUCKETS):
            while self.buckets[i]:
                mapped: pointer[TableMap] = self.buckets[i]
                self.buckets[i] = mapped.next
                clear(address(mapped.body))
                clear(address(mapped.framings))
                free(mapped)
        self.count = 0
