# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Reads GTID events, and records committed GTIDs as runs of consecutive numbers."""

import cython
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Cursor,
    GtidRun,
    append,
    clear,
    extend,
    fail,
    little,
    print_digits,
    print_uuid,
    take,
    write,
)
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcmp, memcpy


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=True)
def take_varint(body: pointer[Cursor]) -> uint64_t:
    """Reads an integer of MySQL's serialization library, whose low one bits count further bytes."""
    at: Bytes = take(body, 1)
    more: cython.int = 0
    while more < 8 and at[0] >> more & 1:
        more += 1
    take(body, more)
    return little(at + 1, 8) if more == 8 else little(at, more + 1) >> more + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def take_tagged(body: Cursor, key: cython.p_uchar, number: pointer[uint64_t]) -> Py_ssize_t:
    """Puts the UUID and tag of a tagged GTID event in `key`, and returns their size."""
    for _ in range(6):  # The version, size and last needed field; field 0, the flags; field 1.
        take_varint(address(body))
    for i in range(16):
        key[i] = take_varint(address(body))
    second: uint64_t = take_varint(address(body))
    number[0] = take_varint(address(body)) >> 1
    third: uint64_t = take_varint(address(body))
    size: uint64_t = take_varint(address(body))
    if second != 2 or third != 3 or size > 32:
        fail(b"a tagged GTID is malformed")
    for i in range(16, 16 + cast(cython.int, size)):
        key[i] = take(address(body), 1)[0]
        if not 48 <= key[i] <= 122:
            fail(b"a tagged GTID is malformed")
    return 16 + size


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def commit_time(header: Bytes, body: Cursor) -> int64_t:
    """Returns when a GTID event's transaction was committed on its first server, in microseconds.

    MySQL 8 logs that time. Otherwise it is the second in which the committing statement began.
    """
    micros: uint64_t = 0
    if header[4] == 42:
        for _ in range(25):  # Up to the tag's size, which `take_tagged` has checked.
            take_varint(address(body))
        take(address(body), take_varint(address(body)) & 63)
        while body.at < body.end:
            field: uint64_t = take_varint(address(body))
            if field > 7:
                break
            value: uint64_t = take_varint(address(body))
            if field >= 6:  # The time on this server, and then on the first if that differs.
                micros = value
    elif header[4] != 162 and body.end - body.at >= 49:
        take(address(body), 42)
        micros = little(take(address(body), 7), 7)
        if micros >> 55:
            micros = little(take(address(body), 7), 7)
    return micros if micros and not micros >> 55 else little(header, 4) * 1000000


@cython.final
@cython.cclass
class GtidLog:
    """Tracks the current transaction's GTID and the committed ones.

    A GTID's text is its `source`, which ends in a separator, followed by its `number`.
    """

    key: Buffer
    source: Buffer
    number: uint64_t
    runs: Buffer

    def __dealloc__(self) -> None:
        clear(address(self.key))
        clear(address(self.source))
        clear(address(self.runs))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def read(
        self, code: cython.int, body: Cursor, server_id: uint64_t, text: pointer[Buffer]
    ) -> cython.int:
        """Reads an event of that type code, and appends its GTID, if any, to `text`."""
        key = cython.declare(cython.uchar[48])
        size: Py_ssize_t = 16
        self.number = 0
        if code == 34:  # Anonymous.
            return 0
        if code == 33:
            memcpy(key, take(address(body), 17) + 1, 16)
            self.number = little(take(address(body), 8), 8)
        elif code == 42:
            size = take_tagged(body, key, address(self.number))
        else:  # The source of a MariaDB GTID is a domain and a server.
            self.number = little(take(address(body), 8), 8)
            memcpy(key, take(address(body), 4), 4)
            memcpy(key + 4, address(server_id), 4)
            size = 8
        if size != self.key.size or memcmp(key, self.key.data, size):
            self.key.size = self.source.size = 0
            append(address(self.key), key, size)
            if size == 8:
                for i in range(2):
                    print_digits(address(self.source), little(key + 4 * i, 4), 1)
                    write(address(self.source), b"-")
            else:
                print_uuid(address(self.source), key)
                write(address(self.source), b":")
                if size > 16:
                    append(address(self.source), key + 16, size - 16)
                    write(address(self.source), b":")
        append(text, self.source.data, self.source.size)
        return print_digits(text, self.number, 1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def commit(self) -> cython.int:
        if not self.number:
            return 0
        run: pointer[GtidRun] = cython.NULL
        if self.runs.size:
            run = cast(pointer[GtidRun], self.runs.data + self.runs.size) - 1
        if (
            not run
            or run.last + 1 != self.number
            or run.source[self.source.size]
            or memcmp(run.source, self.source.data, self.source.size)
        ):
            extend(address(self.runs), self.runs.size + sizeof(GtidRun), 0)
            run = cast(pointer[GtidRun], self.runs.data + self.runs.size) - 1
            memcpy(run.source, self.source.data, self.source.size)
            run.first = self.number
        run.last = self.number
        self.number = 0
        return 0

    def forget(self) -> None:
        """Keeps the last GTID read from being committed."""
        self.number = 0

    def take(self) -> list[tuple[str, int, int]]:
        """Returns the source, first and last number of each run committed since the last call."""
        runs: pointer[GtidRun] = cast(pointer[GtidRun], self.runs.data)
        count: Py_ssize_t = self.runs.size // sizeof(GtidRun)
        self.runs.size = 0
        return [(runs[i].source.decode(), runs[i].first, runs[i].last) for i in range(count)]
