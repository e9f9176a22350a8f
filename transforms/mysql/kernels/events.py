# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Parses binlog events.

It handles those of ordinary transactions, and leaves the rest to Python.
"""

from collections.abc import Sequence

import cython
from cython import Py_ssize_t, address, cast, pointer, sizeof
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Cursor,
    GtidLog,
    Images,
    Origin,
    TableImages,
    TableMap,
    TableMaps,
    View,
    append,
    clear,
    commit_time,
    defer_rows,
    drain,
    fail,
    little,
    pack_framings,
    put_rows,
    take,
)
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.libc.string import memcmp, memcpy

from beam_cdc.transforms.mysql.model.column_formats import Cell, Stop

GO_ON = cython.declare(cython.int, Stop.END)
PAUSE = cython.declare(cython.int, Stop.PAUSE)
FULL = cython.declare(cython.int, Stop.FULL)
UNBOUND = cython.declare(cython.int, Stop.UNBOUND)
RARE = cython.declare(cython.int, Stop.RARE)

# After an event and its checksum, CRC32's register holds a constant. These five bytes take it
# from there to its initial value.
RESET = cython.declare(cython.p_const_char, b"\x00\x80\xfd\xfb\xab")


def chain(packets: memoryview) -> int:
    """Prepares the leading packets that hold one whole event each, and returns their total size.

    Each packet's five-byte head is overwritten, so that a single CRC32 from the first event to
    the end of the last checks them all. It stops at a format description, which can switch
    checksums on or off.
    """
    if packets.readonly:
        raise ValueError("The packets must be writable")
    view: View = View(packets)
    rest: Cursor = view.cursor(0)
    start: Bytes = rest.at
    with cython.nogil:
        while rest.end - rest.at >= 24 and rest.at[4] == 0 and rest.at[9] != 15:
            size: Py_ssize_t = little(rest.at, 4) & 0xFFFFFF
            if size == 0xFFFFFF or size > rest.end - rest.at - 4:
                break
            if size < 20 or size != cast(Py_ssize_t, little(rest.at + 14, 4)) + 1:
                fail(b"an event's length differs from its packet's")
            memcpy(cast(cython.p_uchar, rest.at), RESET, 5)
            rest.at += 4 + size
    return rest.at - start


@cython.final
@cython.cclass
class EventDecoder:
    """Decodes one server's binlog, and tracks the position and the current transaction.

    Attributes:
      offset: Where the last event ended, in the current file.
      boundary: Where the last transaction ended. Events up to there are skipped.
      stop_offset: `feed` pauses at a boundary here or later.
      stop_from, stop_through: `feed` does not begin a transaction whose commit time, in
        microseconds, lies in this range. It sets `is_at_stop_time` instead.
      budget: `feed` decodes no further rows event once `size` has reached this.
      share: Once this many bytes of a table's events are decoded, its later ones are set aside.
      deferred: The bytes that have been set aside since `take_deferring`.
      size: Roughly the bytes that `take` would return.
      timestamp: The time of the last event of a transaction.
      started: Whether a transaction or a lone statement has begun.
      explicit: Whether the current transaction lasts until a commit.
      entered: Whether rows of the current transaction were decoded or skipped.
      holding: Whether table maps and rows are set aside for `take_held` instead of being decoded.
    """

    offset = cython.declare(int64_t, visibility="readonly")
    boundary = cython.declare(int64_t, visibility="readonly")
    stop_offset = cython.declare(int64_t, visibility="public")
    stop_from = cython.declare(int64_t, visibility="public")
    stop_through = cython.declare(int64_t, visibility="public")
    is_at_stop_time = cython.declare(cython.bint, visibility="public")
    budget = cython.declare(int64_t, visibility="public")
    share = cython.declare(int64_t, visibility="public")
    deferred = cython.declare(int64_t, visibility="readonly")
    size = cython.declare(int64_t, visibility="readonly")
    timestamp = cython.declare(int64_t, visibility="readonly")
    started = cython.declare(cython.bint, visibility="readonly")
    explicit = cython.declare(cython.bint, visibility="public")
    entered = cython.declare(cython.bint, visibility="public")
    holding = cython.declare(cython.bint, visibility="public")
    gtids = cython.declare(GtidLog, visibility="readonly")
    maps: TableMaps
    origin: Origin
    held: Buffer
    touched: Buffer
    bound: set[TableImages]
    unbound: pointer[TableMap]
    decoding: pointer[Images]
    nested: cython.bint
    generation: int64_t
    transaction: int64_t

    def __cinit__(self) -> None:
        self.gtids = GtidLog()
        self.maps = TableMaps()
        self.bound = set()
        self.generation = self.transaction = 1
        self.stop_offset = self.budget = self.share = 1 << 62

    def __dealloc__(self) -> None:
        clear(address(self.origin.file))
        clear(address(self.origin.gtid))
        clear(address(self.held))
        clear(address(self.touched))

    def enter_file(self, name: str, offset: int, boundary: int) -> None:
        """Notes that the next event is at `offset` of that file.

        Events up to `boundary` are skipped.
        """
        text: bytes = name.encode()
        self.origin.file.size = 0
        append(address(self.origin.file), cast(cython.p_const_char, text), len(text))
        self.origin.file_serial += 1
        self.offset, self.boundary = offset, boundary

    def feed(
        self,
        events: memoryview,
        start: Py_ssize_t,
        gap: Py_ssize_t,
        trailer: Py_ssize_t,
        nested: cython.bint,
    ) -> tuple[int, int, int]:
        """Processes the events from `start` on, up to the first `Stop`.

        Args:
          gap: The number of bytes before each event that are not part of it.
          trailer: The size of each event's checksum.
          nested: Whether the events were unpacked or held, and so have no position of their own.

        Returns:
          The stop, where the last event looked at begins, and where to go on.
        """
        if gap < 0 or trailer < 0:
            raise ValueError("Sizes cannot be negative")
        view: View = View(events)
        rest: Cursor = view.cursor(start)
        base: Bytes = rest.at - start
        event: Cursor = rest
        stop: cython.int = GO_ON
        self.unbound = cython.NULL
        self.decoding = cython.NULL
        self.nested = nested
        with cython.nogil:
            while stop == GO_ON and rest.end - rest.at >= gap + 19:
                event.at = rest.at + gap
                size: Py_ssize_t = little(event.at + 9, 4)
                if size < 19 + trailer:
                    fail(b"an event is shorter than its header")
                if size > rest.end - event.at:
                    break
                event.end = event.at + size - trailer
                if nested and event.at[4] == 40:
                    fail(b"a compressed transaction holds another")
                offset: int64_t = self.offset
                if nested or self.advance(event.at):
                    stop = self.handle(event)
                if stop in (FULL, UNBOUND):
                    self.offset = offset
                else:
                    rest.at = event.at + size
        return stop, event.at - base, rest.at - base

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def advance(self, header: Bytes) -> cython.bint:
        """Moves the position to the event's end, and returns whether the event is to be handled."""
        if header[4] in (27, 41):  # Heartbeats.
            return False
        self.origin.pos, self.origin.row = self.offset, 0
        end: uint32_t = little(header + 13, 4)
        if header[17] & 0x20 or (not end and header[4] in (4, 15, 164)):
            return True  # The server made the event up, or repeats it, for this connection.
        if not end:  # Since 11.4, MariaDB records no end in the events inside a transaction.
            end = cast(uint32_t, self.offset + little(header + 9, 4))
        # A file can outgrow the header's 32 bits.
        self.offset += cast(uint32_t, end - cast(uint32_t, self.offset))
        return self.offset > self.boundary

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def handle(self, event: Cursor) -> cython.int:
        code: cython.int = event.at[4]
        body: Cursor = event
        body.at += 19
        if code in (19, 23, 24, 25, 30, 31, 32, 39):
            if not self.explicit:
                fail(b"rows come outside a transaction")
            if self.holding:
                return self.hold(event)
            if code == 19:
                self.maps.add(body)
                return GO_ON
            return self.rows(event.at, body)
        if code in (33, 34, 42, 162):
            return self.begin(event.at, body)
        if code == 2:
            return self.query(event.at, body)
        if code == 16:  # XID
            self.timestamp = little(event.at, 4)
            return RARE if self.holding else self.finish()
        if code in (29, 160):  # The text of the statement behind the rows.
            return GO_ON
        return RARE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def begin(self, header: Bytes, body: Cursor) -> cython.int:
        if self.explicit:
            fail(b"a transaction begins inside another")
        committed: int64_t = commit_time(header, body)
        if self.stop_from and self.stop_from <= committed <= self.stop_through:
            self.is_at_stop_time = True
            return FULL
        self.started = True
        self.timestamp = little(header, 4)
        self.origin.gtid.size = 0
        self.origin.gtid_serial += 1
        self.origin.committed = committed
        self.gtids.read(header[4], body, little(header + 5, 4), address(self.origin.gtid))
        if header[4] == 162:  # MariaDB's GTID stands for BEGIN and for XA START too.
            flags: cython.int = take(address(body), 13)[12]
            self.explicit = not flags & 1
            self.holding = flags & 64 != 0
        return GO_ON

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def query(self, header: Bytes, body: Cursor) -> cython.int:
        self.timestamp = little(header, 4)
        fixed: Bytes = take(address(body), 13)
        take(address(body), little(fixed + 11, 2) + fixed[8] + 1)
        if body.end - body.at == 5 and not memcmp(body.at, b"BEGIN", 5):
            self.started = self.explicit = True
            return GO_ON
        if body.end - body.at == 6 and not memcmp(body.at, b"COMMIT", 6) and not self.holding:
            return self.finish()
        return RARE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def hold(self, event: Cursor) -> cython.int:
        size: uint32_t = event.end - event.at
        append(address(self.held), event.at, size)
        memcpy(self.held.data + self.held.size - size + 9, address(size), 4)
        return GO_ON

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def rows(self, header: Bytes, body: Cursor) -> cython.int:
        fixed: Bytes = take(address(body), 8)
        if header[4] >= 30:
            take(address(body), cast(Py_ssize_t, little(take(address(body), 2), 2)) - 2)
        if body.end - body.at != 1:  # An event without columns only ends the statement.
            mapped: pointer[TableMap] = self.maps.find(little(fixed, 6))
            if not mapped:
                fail(b"rows come without their table map")
            if mapped.generation != self.generation:
                self.unbound = mapped
                return UNBOUND
            images: pointer[Images] = mapped.images
            if images:
                # Nested events number their rows on from one another, so they cannot wait.
                if self.nested and images.defers:
                    self.size = max(self.size, self.budget)
                if self.size >= self.budget:
                    return FULL
                fresh: cython.bint = not images.ops.size
                self.origin.ts, self.origin.server_id = little(header, 4), little(header + 5, 4)
                if images.fed >= self.share and not (self.nested or fresh):
                    self.size += defer_rows(images, header[4], body, address(self.origin))
                    self.deferred += body.end - body.at
                else:
                    self.decoding = images
                    self.size += put_rows(mapped, header[4], body, address(self.origin))
                    self.decoding = cython.NULL
                images.transaction = self.transaction
                if fresh and images.ops.size:
                    append(address(self.touched), address(images.owner), sizeof(cython.p_void))
            self.entered = True
        if fixed[6] & 1:
            self.maps.end_statement()
        return GO_ON

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def finish(self) -> cython.int:
        self.gtids.commit()
        self.maps.end_statement()
        self.origin.gtid.size = self.origin.committed = 0
        self.boundary = max(self.boundary, self.offset)
        self.started = self.explicit = self.entered = self.holding = False
        self.transaction += 1
        return PAUSE if self.boundary >= self.stop_offset else GO_ON

    def commit(self) -> None:
        """Marks a boundary after the last event."""
        self.finish()

    def failed_table(self) -> TableImages | None:
        """Returns the table in whose rows `feed` has just raised an error, if there is one."""
        return cast(TableImages, self.decoding.owner) if self.decoding else None

    def unbound_map(self) -> bytes:
        """Returns the table map that caused `Stop.UNBOUND`, from its database's name on."""
        if not self.unbound:
            raise ValueError("No table map is waiting")
        return self.unbound.body.data[: self.unbound.body.size]

    def bind(self, target: TableImages | None, cells: Sequence[Cell]) -> None:
        """Sets where the rows of that map go (None skips them), and how their values are framed."""
        if not self.unbound:
            raise ValueError("No table map is waiting")
        self.unbound.images = cython.NULL
        if target is not None:
            if len(cells) < target.images.rows.count:
                raise ValueError("Each column needs a cell")
            pack_framings(address(self.unbound.framings), cells)
            self.bound.add(target)
            self.unbound.images = address(target.images)
        self.unbound.generation = self.generation

    def unbind(self) -> None:
        """Makes every table map need `bind` again. Rows that were not taken are lost."""
        self.generation += 1
        self.decoding = cython.NULL
        self.touched.size = 0
        self.bound = set(self.delivered())

    def take(self) -> list[TableImages]:
        """Returns the tables that were given rows since the last call.

        Each must then be emptied.
        """
        tables = self.take_deferring()
        self.touched.size = self.size = 0
        return tables

    def take_deferring(self) -> list[TableImages]:
        """Returns the tables that may have events set aside, and resets `deferred`."""
        owners: pointer[cython.p_void] = cast(pointer[cython.p_void], self.touched.data)
        count: Py_ssize_t = self.touched.size // sizeof(cython.p_void)
        self.deferred = 0
        return [cast(object, owners[i]) for i in range(count)]

    def take_held(self) -> bytes:
        """Returns the events that were set aside since the last call, without checksums."""
        return drain(address(self.held))

    def delivered(self) -> list[TableImages]:
        """Returns the tables that were given rows in the current transaction."""
        return [
            target
            for target in self.bound
            if cast(TableImages, target).images.transaction == self.transaction
        ]
