"""Receives the binlog from a server, as runs of events whose checksums have been verified."""

import random
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import pymysql
from isal.isal_zlib import crc32

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.mysql.binlog.events import HEADER, EventType, resized
from beam_cdc.transforms.mysql.client.connection import Connection, query
from beam_cdc.transforms.mysql.client.errors import error_code
from beam_cdc.transforms.mysql.client.packets import PacketStream, request_binlog
from beam_cdc.transforms.mysql.config.settings import MySQLServer
from beam_cdc.transforms.mysql.kernels.decoding import chain
from beam_cdc.transforms.mysql.model.column_formats import Undecodable
from beam_cdc.transforms.temp_files import SpillFile

_RESIDUE = 0x2144DF1C  # The CRC32 of any bytes followed by their CRC32.
_CANNOT_SEND, _SAME_ID = 1236, 4052
_LONGEST_EVENT = (1 << 30) + (1 << 20)  # The most that MySQL sends to a replica, and a margin.
_BLOCK = 1 << 18


class BinlogGone(CdcError):
    """The server cannot send its binlog from the requested position."""


class Run(NamedTuple):
    """Consecutive whole events. Their memory is valid only until the next run is requested.

    Attributes:
      gap: The number of bytes before each event that are not part of it.
      trailer: The size of each event's checksum.
      payload: The body of the run's only event, if that is too large to be kept in memory.
    """

    events: memoryview
    gap: int = 0
    trailer: int = 0
    payload: IO[bytes] | None = None


def stored_runs(read: Callable[[int], bytes]) -> Iterator[Run]:
    """Yields the events of a byte stream that has no packet headers and no checksums."""
    pending = bytearray()
    while block := read(_BLOCK):
        pending += block
        end = 0
        while len(pending) - end >= HEADER:
            size = int.from_bytes(pending[end + 9 : end + 13], "little")
            if not HEADER <= size <= _LONGEST_EVENT:
                raise Undecodable("an event has an impossible length")
            if end + size > len(pending):
                break
            end += size
        if end:
            whole, pending = pending, pending[end:]
            yield Run(memoryview(whole)[:end])
    if pending:
        raise Undecodable("an event is cut short")


class BinlogStream:
    """Turns a connection into a stream of the binlog.

    Unless `live`, it ends where the binlog does.
    """

    def __init__(
        self, connection: Connection, server: MySQLServer, file: str, offset: int, *, live: bool
    ) -> None:
        self._server = server
        self._live = live
        self._wire = PacketStream(connection, server.silence_timeout)
        # This tells the server that checksums are understood, and sets that of the first event.
        query(connection, "SET @master_binlog_checksum = @@global.binlog_checksum")
        [(checksum,)] = query(connection, "SELECT @master_binlog_checksum = 'CRC32'")
        self._trailer = 4 if checksum else 0
        # A stream with the id 0 disconnects no other replica, but cannot wait for new events.
        server_id = (server.server_id or random.SystemRandom().randrange(2**16, 2**31)) * live
        heartbeat = server.heartbeat_interval
        request_binlog(
            connection, file, offset, server_id=server_id, heartbeat=heartbeat, wait=live
        )

    def close(self) -> None:
        self._wire.close()

    def runs(self, timeout: Callable[[], float]) -> Iterator[Run]:
        """Yields runs as they arrive, and an empty run after `timeout()` seconds of silence."""
        wire = self._wire
        while True:
            if size := chain(wire.unread):
                events = wire.unread[:size]
                wire.skip(size)
                self._check(crc32(events[5:]))
                yield Run(events, 5, self._trailer)
            elif wire.needs_more():
                before = len(wire.unread)
                wire.fill(timeout())
                if wire.needs_more() and len(wire.unread) == before:
                    yield Run(memoryview(b""))
            elif wire.peek(6)[::5] == bytes([0, EventType.PAYLOAD]):  # The status and the type.
                yield from self._spool()
            elif (packet := self._packet())[:1] == b"\0":
                yield self._single(memoryview(packet)[1:])
            elif self._live:
                raise TransientError(f"MySQL at {self._server} stopped sending its binlog.")
            else:
                return

    def _single(self, event: memoryview) -> Run:
        if len(event) < HEADER + 5 or len(event) != int.from_bytes(event[9:13], "little"):
            raise Undecodable("an event's length differs from its packet's")
        if event[4] == EventType.FORMAT_DESCRIPTION:
            if event[-5] > 1:
                raise Undecodable("it has an unknown kind of checksum")
            self._trailer = 4 * event[-5]
        self._check(crc32(event))
        return Run(event, 0, self._trailer)

    def _spool(self) -> Iterator[Run]:
        """Yields a large compressed transaction, which waits on disk for its checksum."""
        with SpillFile(1 << 23, "a large transaction") as file:
            checksum, skip = 0, 1
            for block in self._wire.parts():
                checksum = crc32(block[skip:], checksum)
                file.write(block[skip:])
                skip = 0
            self._check(checksum)
            file.truncate(file.tell() - self._trailer)
            file.seek(0)
            yield Run(resized(file.read(HEADER)), payload=file)

    def _check(self, checksum: int) -> None:
        if self._trailer and checksum != _RESIDUE:
            raise Undecodable("an event fails its checksum")

    def _packet(self) -> bytearray:
        try:
            return self._wire.packet()
        except pymysql.MySQLError as error:
            code, text = error_code(error), str(error.args[-1])
            if code == _SAME_ID or (code == _CANNOT_SEND and "same server_uuid" in text):
                raise CdcError(
                    f"Another replica with the same id connected to MySQL at {self._server}, "
                    "which ended this job's stream. Give the option `server-id` a value that "
                    "no other replica or job uses, or leave it out."
                ) from error
            if code == _CANNOT_SEND:
                raise BinlogGone(repr(text)) from error
            raise
