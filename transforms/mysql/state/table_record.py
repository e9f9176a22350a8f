"""What the source keeps about one table, and the transitions between a table's states.

    snapshotting --> following <--> waiting --> catching up --> following
                         `--------> parked ---> snapshotting

A record is immutable, and each transition returns a new one. Records are stored in the checkpoint.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.serialization import StoredBatch
from beam_cdc.transforms.mysql.binlog.skipping import Skip
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange
from beam_cdc.transforms.mysql.state.rejected_rows import RejectedRows
from beam_cdc.transforms.state.checkpoint import back_off


class TableState(StrEnum):
    """A table's state, as `beam-cdc status` shows it."""

    SNAPSHOTTING = "snapshotting"
    FOLLOWING = "following"
    WAITING = "waiting"
    CATCHING_UP = "catching up"
    PARKED = "parked"


class Stream(StrEnum):
    """Which units read a table's binlog events."""

    LIVE = "live"
    """The units that move the job's position."""
    PAUSED = "paused"
    """None for now. The table will go on from its own position."""
    BEHIND = "behind"
    """The catch-up units, which read from the table's own position up to the job's."""
    STALE = "stale"
    """None, because the table's definition or rows are unknown until it gets a resnapshot."""


@dataclass(frozen=True)
class Cause:
    """Why a table needs a resnapshot.

    Attributes:
      routine: The cause is a missed write, and never DDL.
      replaces: The user wants the sink's rows replaced, even in a table without a key.
    """

    reason: str
    routine: bool = False
    replaces: bool = False


@dataclass(frozen=True)
class Snapshot:
    """A snapshot that is under way.

    Attributes:
      ranges: The keys that are left to read, apart from those in the planned wave.
      staged: The rows go to a staging table, which replaces the sink table at the end.
      first: The sink table has never held the job's rows of this table.
      deferred: The sink has yet to be sent a `PrepareTable`.
      routine: Its cause is routine.
      replaces: Its cause `replaces` the old rows.
      started: The sink may have some of the rows. Until then, no binlog rows are sent either.
      rows: How many rows are committed, of about `estimate`.
      row_bytes: The estimated size of a row, or 0 until the table has been measured.
    """

    ranges: tuple[KeyRange, ...]
    staged: bool = False
    first: bool = False
    deferred: bool = False
    routine: bool = False
    replaces: bool = False
    started: bool = False
    rows: int = 0
    estimate: int = 0
    row_bytes: int = 0


@dataclass(frozen=True)
class DirtyRows:
    """The rows with these values in these columns may differ between source and sink.

    Attributes:
      exact: The values are primary keys, exactly as MySQL stores them.
      depth: How many foreign keys lie between these rows and a change in the binlog.
      orphans_of: Rows are dirty too if their parent row in one of these tables is not in the sink.
    """

    values: StoredBatch
    exact: bool = False
    depth: int = 0
    orphans_of: tuple[TableId, ...] = ()


@dataclass(frozen=True)
class Repair:
    """A table's dirty rows, and how far the search for their keys has come.

    Attributes:
      asked: The sink has been sent a `FindRows` for all of `dirty`.
      found: The sink's answers.
      merged_with: The other source tables to which some of the found rows may belong.
      unit: The last unit that added to `dirty`.
      time: When the last change was committed that made rows dirty, if that is known.
      parents: Digests of the parent rows that cascaded, and whether each is certainly deleted.
    """

    dirty: tuple[DirtyRows, ...]
    asked: bool = False
    found: tuple[StoredBatch, ...] = ()
    merged_with: tuple[TableId, ...] = ()
    unit: int = 0
    time: float = 0.0
    parents: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Postponement:
    """Since when the budget has put off a table's repair or resnapshot.

    Attributes:
      price: About how many bytes it would scan in `sink`, which is a name as in `Cost`.
    """

    since: float
    price: int = 0
    sink: str = ""


@dataclass(frozen=True)
class Difference:
    """The server defined a table otherwise than the schema history does.

    Attributes:
      position: The end of the binlog at that time. Any DDL that explains it lies before this.
      seen: A digest of the server's definition.
    """

    position: BinlogPosition
    seen: str


@dataclass(frozen=True)
class Failure:
    """Why the sink keeps failing for a table, since when, and how many times in a row.

    Attributes:
      retry_at: When its rows are sent again. It is 0 for an operation, which the sink retries.
    """

    reason: str
    since: float
    count: int = 1
    retry_at: float = 0.0


@dataclass(frozen=True)
class Parking:
    """Why a table is parked, and since when.

    Attributes:
      unreadable: Not even its binlog rows can be decoded, so its cascades are lost too.
    """

    reason: str
    since: float
    unreadable: bool = False
    is_logged: bool = False


@dataclass(frozen=True)
class TableRecord:
    """The default record is that of a table that simply follows the binlog.

    Attributes:
      position: The table's own binlog position, where that is not the job's. Earlier events are
        skipped: the sink has them already, or gets their effect from a snapshot.
      operations: The sink operations that must finish before any more rows are sent.
      waits_for: The tables that must reach `position` first, as the next statement names them too.
      creations: The CREATE TABLE statements for this name that lie ahead of `position`, each with
        its position and result. They depend on other tables and on defaults that have moved on.
      parking: Set while the table is parked. The job still tracks its DDL, but sends no rows.
      times_parked: How often it has been parked without recovering, which spaces out the retries.
      is_new: The sink has not yet accepted the event that introduces the table.
      resnapshot: Why a resnapshot is owed. It starts once no snapshot of the table is under way,
        or at once if the table is stale.
      rests_until: After a routine resnapshot, no other starts before this time. The sink table
        gets no changes during one, so a cause that keeps coming would leave it ever behind.
      just_read: The last unit read rows from the table, and `read_until` has yet to be set.
      read_until: The sink may hold rows from as late as this, so earlier DDL cannot be replayed.
      snapshot_until: The same, but only for the rows of a snapshot.
      appended: The binlog rows of a table without a key that the sink has beyond `position`.
      deferred: Dirty rows whose search is put off. Unlike with a `repair`, the table goes on.
      owes_descendants: It was parked while it owed a repair, which cannot reach its descendants.
      has_lost_parents: A cascade passed through rows that the sink never had, so the tables that
        refer to this one must be searched for orphans.
      removed: The rows that repairs removed, as long as the binlog may still write their children.
      needs_audit: DDL has named the table, and the server has yet to confirm the result.
      recheck: The rejected rows may have changed, and should be read again.
      changelog_lacks_rows: The sink table has had rows that its changelog did not get.
      shows_later_rows: Up to `read_until`, a repair has left rows in the sink as they were later.
    """

    stream: Stream = Stream.LIVE
    position: BinlogPosition | None = None
    operations: frozenset[str] = frozenset()
    waits_for: frozenset[TableId] = frozenset()
    creations: tuple[tuple[BinlogPosition, Definition], ...] = ()
    failure: Failure | None = None
    parking: Parking | None = None
    times_parked: int = 0
    is_new: bool = False
    snapshot: Snapshot | None = None
    resnapshot: Cause | None = None
    rests_until: float = 0.0
    just_read: bool = False
    read_until: BinlogPosition | None = None
    snapshot_until: BinlogPosition | None = None
    appended: Skip | None = None
    repair: Repair | None = None
    deferred: Repair | None = None
    postponement: Postponement | None = None
    owes_descendants: bool = False
    has_lost_parents: bool = False
    removed: tuple[StoredBatch, ...] = ()
    needs_audit: bool = False
    difference: Difference | None = None
    rejected: tuple[RejectedRows, ...] = ()
    recheck: bool = False
    changelog_lacks_rows: bool = False
    shows_later_rows: bool = False

    @property
    def state(self) -> TableState:
        if self.parking:
            return TableState.PARKED
        if self.operations or self.failure or self.repair or self.stream is Stream.PAUSED:
            return TableState.WAITING
        if self.postponement and self.is_stale:
            return TableState.WAITING
        if self.snapshot or (self.resnapshot and not self.postponement):
            return TableState.SNAPSHOTTING
        return TableState.CATCHING_UP if self.stream is Stream.BEHIND else TableState.FOLLOWING

    @property
    def is_stale(self) -> bool:
        return self.stream is Stream.STALE

    @property
    def is_staged(self) -> bool:
        """Whether the table's rows go to a staging table."""
        return self.snapshot is not None and self.snapshot.staged

    @property
    def is_unstarted(self) -> bool:
        """Whether the table waits for a snapshot of which the sink has no row yet."""
        return self.snapshot is not None and not self.snapshot.started

    @property
    def has_appended_marks(self) -> bool:
        """Whether the rows of a table without a key are tied to offsets in this server's binlog."""
        ranges = self.snapshot.ranges if self.snapshot else ()
        return self.appended is not None or any(part.cursor for part in ranges)

    def waits_for_sink(self, now: float) -> bool:
        """Whether the sink is busy with the table, or failed and must be given time."""
        return bool(self.operations or (self.failure and self.failure.retry_at > now))

    def paused(self, position: BinlogPosition) -> Self:
        """Takes the table out of the stream at a position, from which it will go on later."""
        return self if self.is_stale else replace(self, stream=Stream.PAUSED, position=position)

    def resumed(self, stream: Stream, position: BinlogPosition) -> Self:
        """Puts the table back into the live stream, or into that of the catch-up units."""
        if self.is_stale:
            return self
        return replace(self, stream=stream, position=position, waits_for=frozenset())

    def awaiting(self, operation: str, position: BinlogPosition) -> Self:
        """Makes the table wait for a sink operation."""
        return replace(self.paused(position), operations=self.operations | {operation})

    def released(self, operation: str) -> Self:
        """Notes that a sink operation has ended. Apply the operation's replies first."""
        failure = self.failure if self.failure and self.failure.retry_at else None
        record = replace(self, operations=self.operations - {operation}, failure=failure)
        if record.parking or record.operations:
            return record
        recovered = not (record.snapshot or record.resnapshot)
        times_parked = 0 if recovered else record.times_parked
        return replace(record, is_new=False, times_parked=times_parked)

    def failed(self, reason: str, now: float) -> Self:
        """Notes one more failure of the sink, and makes the pause before the next try longer."""
        since, count = (self.failure.since, self.failure.count + 1) if self.failure else (now, 1)
        return replace(self, failure=Failure(reason, since, count, now + back_off(count)))

    def rolled_back(self, before: "TableRecord", position: BinlogPosition) -> "TableRecord":
        """Returns to the record from before a unit whose rows may not have been committed."""
        if self.is_stale or self.parking:
            return self
        kept = replace(before, resnapshot=self.resnapshot, just_read=self.just_read)
        return kept.paused(position)

    def owing(self, cause: Cause) -> Self:
        """Notes that the table needs a resnapshot, while its binlog rows go on flowing."""
        known = self.resnapshot or cause
        routine, replaces = known.routine and cause.routine, known.replaces or cause.replaces
        return replace(self, resnapshot=Cause(known.reason, routine, replaces))

    def stale(self, cause: Cause) -> Self:
        """Stops reading the table's binlog events until its resnapshot starts."""
        record = self.owing(cause)
        if not self.is_stale and record.resnapshot:
            record = replace(record, resnapshot=replace(record.resnapshot, reason=cause.reason))
        if not self.is_stale:
            record = replace(record, deferred=None, postponement=None)
        return replace(record, stream=Stream.STALE, position=None, repair=None, recheck=False)

    def parked(self, parking: Parking) -> "TableRecord":
        """Drops all work on the table's rows. It will need a resnapshot to leave this state."""
        if self.parking and not parking.unreadable:
            return self
        owes = self.deferred or self.repair or (self.resnapshot and not self.is_stale)
        return TableRecord(
            owes_descendants=self.owes_descendants or bool(owes),
            stream=self.stream,
            position=self.position,
            operations=self.operations,
            waits_for=self.waits_for,
            creations=self.creations,
            parking=parking,
            times_parked=self.times_parked + (self.parking is None),
            is_new=self.is_new,
            resnapshot=self.resnapshot if self.is_stale else None,
        )

    def restarted(self, position: BinlogPosition, *, exists: bool) -> "TableRecord":
        """Starts over with a definition that was read from MySQL at a position."""
        return TableRecord(position=position, times_parked=self.times_parked if exists else 0)

    def with_ranges(self, ranges: tuple[KeyRange, ...], rows: int = 0) -> Self:
        """Puts unread key ranges back at the front of the snapshot, and counts committed rows."""
        if (snapshot := self.snapshot) is None:
            return self
        left = (*ranges, *snapshot.ranges)
        return replace(self, snapshot=replace(snapshot, ranges=left, rows=snapshot.rows + rows))

    def past(self, position: BinlogPosition) -> Self:
        """Forgets the marks that no longer matter once the table has reached a position."""
        record = replace(self, creations=tuple(c for c in self.creations if position <= c[0]))
        if record.appended and record.appended.until <= position:
            record = replace(record, appended=None)
        if record.snapshot_until and record.snapshot_until <= position:
            record = replace(record, snapshot_until=None)
        if record.read_until and record.read_until <= position and not record.just_read:
            record = replace(record, read_until=None, removed=(), shows_later_rows=False)
        return record
