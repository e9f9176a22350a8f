"""How far the source has come: the job's binlog position, and a record for each table."""

import time
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from beam_cdc.transforms.model.events import Reply
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.rejections import MOST_REJECTED_ROWS
from beam_cdc.transforms.model.serialization import TableKey
from beam_cdc.transforms.mysql.binlog.skipping import Skip
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange
from beam_cdc.transforms.mysql.state import rejected_rows
from beam_cdc.transforms.mysql.state.cut import Cut
from beam_cdc.transforms.mysql.state.rejected_rows import RejectedRows
from beam_cdc.transforms.mysql.state.server_view import ServerView
from beam_cdc.transforms.mysql.state.spending import Grant, Spending
from beam_cdc.transforms.mysql.state.table_record import (
    Cause,
    DirtyRows,
    Parking,
    Repair,
    Snapshot,
    Stream,
    TableRecord,
)
from beam_cdc.transforms.mysql.state.time_marks import TimeMarks

NO_BINLOG = "snapshot.0"
"""The position's file in a job that takes only a snapshot. The offset then counts the runs."""

Turn = Literal["binlog", "repair", "catch-up", "wave"]
"""The kinds of unit that send rows, and so have to take turns."""

_FOLLOWING = TableRecord()
_SHORTEST_TURN = 5.0


def shortest_turn(commit_interval: float) -> float:
    """Returns for how many seconds a unit may go on reading although other work waits."""
    return min(commit_interval, _SHORTEST_TURN)


@dataclass
class Progress:
    """The source's state, which is stored in the checkpoint.

    Its containers hold only immutable values, so `fork` is cheap.

    Attributes:
      server: The identity of the server whose binlog the positions are in.
      position: The job's position, which is that of every table that has none of its own.
      tables: The records of the tables that are doing anything but following the binlog.
      history: The `StoredHistory.name` of the schema history.
      operations: The names of the sink operations that tables wait for, oldest first. Each has
        the unit in which this run sent it, or None until then.
      run: The last run that compared the job with the server's tables.
      is_starting: The sink has yet to accept the job's first tables, so nothing is written.
      has_checked_sink: The sink has been asked to check its tables, and so has marked them.
      snapshot_done: The first snapshot is complete.
      goal: A run that ends when it has caught up must reach this position.
      cursor: During a catch-up unit, the position that it has reached.
      wave: The key ranges that each reader reads in the next unit.
      turns: The kinds of unit, from the one that has waited longest to the one that came last.
      binlog_due: When the next commit of the live tables is due.
      is_lagging: The last live unit ended before the end of the binlog.
      resnapshots: In a run that ends when it has caught up, how many each table has had.
      audit_due: When the schema history is next held against the server.
      checked_at: When the server's settings were last checked, as they are when a run starts.
      resyncs: The names of the operator's requests that have been taken up.
      file_identity: A binlog file, as a rule that of `position`, and when it was created.
      by_gtid: The server gives every transaction a GTID, so the job can fail over to another.
      skip: The part of its first transaction that the job was told to leave out.
      began: When the job took its first position.
      snapshot_tables: How many tables the first snapshot has finished, with `snapshot_rows` rows.
      failovers: How often it has gone on at another server since then.
      server_view: What the last check for gaps saw of the server.
      behind: For each table that is behind the job, since when, and when its resnapshot began.
      unit_time: The time of the job's position when `behind` was noted.
      merges: For each source of merged tables without `cdc_source`, each such table's name, and
        the source's columns from which its key follows.
      times: Up to when the tables are complete.
      period_began: A time in the day or hour that ends next, if tables have periodic snapshots.
      time_zone: The zone of those days and hours.
      cuts: The ends of the periods for which some table has yet to be copied, oldest first.
      spending: The account of the sink's SQL.
      highest_keys: For some tables, the highest key that each has had since some time.
    """

    server: str
    position: BinlogPosition
    tables: dict[TableKey, TableRecord] = field(default_factory=dict)
    history: str = ""
    operations: dict[str, int | None] = field(default_factory=dict)
    run: str = ""
    is_starting: bool = False
    has_checked_sink: bool = False
    snapshot_done: bool = False
    goal: BinlogPosition | None = None
    cursor: BinlogPosition | None = None
    wave: tuple[tuple[KeyRange, ...], ...] = ()
    turns: tuple[Turn, ...] = ("binlog", "repair", "catch-up", "wave")
    binlog_due: float = 0.0
    is_lagging: bool = False
    resnapshots: dict[TableKey, int] = field(default_factory=dict)
    audit_due: float = 0.0
    checked_at: float = 0.0
    resyncs: tuple[str, ...] = ()
    file_identity: tuple[str, int] | None = None
    by_gtid: bool = False
    skip: Skip | None = None
    began: float = field(default_factory=time.time)
    snapshot_tables: int = 0
    snapshot_rows: int = 0
    failovers: int = 0
    server_view: ServerView | None = None
    behind: dict[TableKey, tuple[float, float]] = field(default_factory=dict)
    unit_time: float = 0.0
    merges: dict[TableKey, tuple[tuple[str, tuple[str, ...]], ...]] = field(default_factory=dict)
    times: TimeMarks = field(default_factory=TimeMarks)
    period_began: int = 0
    time_zone: str = "UTC"
    cuts: tuple[Cut, ...] = ()
    spending: Spending = field(default_factory=Spending)
    highest_keys: dict[TableKey, tuple[int, float]] = field(default_factory=dict)

    def __getitem__(self, table: TableId) -> TableRecord:
        return self.tables.get(table, _FOLLOWING)

    def __setitem__(self, table: TableId, record: TableRecord) -> None:
        if record == _FOLLOWING:
            self.tables.pop(table, None)
        else:
            self.tables[table] = record

    def update(self, table: TableId, **changes: Any) -> None:
        """Sets fields of a table's record that do not concern its place in the stream."""
        self[table] = replace(self[table], **changes)

    def fork(self) -> "Progress":
        """Returns a copy that later changes to this one leave alone."""
        return Progress(**{part.name: copy(getattr(self, part.name)) for part in fields(self)})

    @property
    def has_binlog(self) -> bool:
        """Whether `position` is in a binlog. A job that takes only a snapshot needs none."""
        return self.position.file != NO_BINLOG

    @property
    def reading_at(self) -> BinlogPosition:
        """The position that the live unit, or the catch-up unit, has reached."""
        return self.cursor or self.position

    @property
    def clock_offset(self) -> float:
        """By how many seconds the server's clock is ahead of the job's, or 0 if that is unknown."""
        return self.server_view.clock_offset if self.server_view else 0.0

    @property
    def snapshots(self) -> dict[TableId, Snapshot]:
        """The snapshots that are under way."""
        return {table: record.snapshot for table, record in self.tables.items() if record.snapshot}

    def follows(self, table: TableId) -> bool:
        """Whether the table's events at `reading_at` are to be applied."""
        record = self[table]
        stream = Stream.BEHIND if self.cursor else Stream.LIVE
        return record.stream is stream and (record.position or self.position) <= self.reading_at

    def position_of(self, table: TableId) -> BinlogPosition:
        """Returns the position from which the table's events are still to be applied."""
        return self.reading_at if self.follows(table) else self[table].position or self.position

    def will_replay(self, table: TableId) -> bool:
        """Whether a table that is not followed here will meet this position in a later unit."""
        is_left_out = not (self.follows(table) or self[table].is_stale)
        return is_left_out and self.position_of(table) <= self.reading_at

    def is_before(self, mark: BinlogPosition | None) -> bool:
        """Whether there is such a mark, and the binlog has not been read up to it."""
        return mark is not None and self.reading_at < mark

    def end_of_turn(self, commit_interval: float) -> float:
        """Returns when a wave or a catch-up unit that starts now must let the live tables in."""
        return max(self.binlog_due, time.time() + shortest_turn(commit_interval))

    def is_level_with(self, position: BinlogPosition, excused: Iterable[TableId] = ()) -> bool:
        """Whether the sink has all that was logged before a position, with nothing left to repair.

        Parked tables and rejected rows do not count.

        Args:
          excused: The tables whose owed resnapshot does not count either.
        """
        owing = {table for table, record in self.tables.items() if record.resnapshot}
        if owing.difference(excused) or self.operations or self.position < position:
            return False
        return self.snapshot_done and not any(
            record.snapshot
            or record.repair
            or record.deferred
            or record.owes_descendants
            or record.has_lost_parents
            or record.needs_audit
            or record.difference
            or record.recheck
            or record.is_stale
            or self.position_of(table) < position
            for table, record in self.tables.items()
        )

    def pause(self, table: TableId) -> None:
        """Takes a table out of the stream where it is."""
        self[table] = self[table].paused(self.position_of(table))

    def await_operation(self, table: TableId, operation: str) -> None:
        """Takes a table out of the stream until a sink operation has ended."""
        self[table] = self[table].awaiting(operation, self.position_of(table))

    def release(self, operation: str, tables: Iterable[TableId]) -> None:
        """Notes that a sink operation has ended for these tables."""
        for table in tables:
            if operation in self[table].operations:
                self[table] = self[table].released(operation)
        if not any(operation in record.operations for record in self.tables.values()):
            self.operations.pop(operation, None)

    def mark_stale(self, table: TableId, reason: str, *, replaces: bool = False) -> None:
        """Stops following a table until its resnapshot starts."""
        self[table] = self[table].stale(Cause(reason, replaces=replaces))

    def mark_wrong(self, table: TableId, reason: str, *, replaces: bool = False) -> None:
        """Marks a table as stale whose sink table may have been wrong since an unknown time."""
        self.mark_stale(table, reason, replaces=replaces)
        self.times = self.times.withdrawn(table)

    def demand(self, tables: Iterable[TableId]) -> None:
        """Has what these tables owe now done without delay. It counts against the budget."""
        self.spending = replace(self.spending, demanded=self.spending.demanded.union(tables))

    def grant_resnapshots(self, tables: Iterable[TableId]) -> None:
        """Notes that a user has asked for these tables' resnapshots, which have no budget."""
        asked = dict.fromkeys(tables, Grant(is_asked=True))
        self.spending = replace(self.spending, reading={**self.spending.reading, **asked})

    def park(self, table: TableId, reason: str, now: float, *, unreadable: bool = False) -> None:
        """Stops sending a table's rows until it is tried again."""
        self[table] = self[table].parked(Parking(reason, now, unreadable))

    def move_to(self, position: BinlogPosition) -> None:
        """Advances the live unit, or the catch-up unit, in the binlog."""
        if self.cursor:
            self.cursor = position
        else:
            self.position = position

    def end_catch_up(self) -> None:
        """Gives the tables that a catch-up unit followed the position that it reached."""
        for table in [table for table in self.tables if self.follows(table)]:
            self.update(table, position=self.cursor)
        self.cursor = None

    def forget_passed_marks(self) -> None:
        """Forgets the positions that have been passed, which keeps most tables without a record."""
        for table, record in list(self.tables.items()):
            if record.position and record.stream is Stream.LIVE and self.follows(table):
                record = replace(record, position=None)
            if record.read_until or record.snapshot_until or record.creations or record.appended:
                record = record.past(self.position_of(table))
            if record is not self.tables[table]:
                self[table] = record
        if self.skip and self.skip.until < min(
            [self.position, *map(self.position_of, self.tables)]
        ):
            self.skip = None

    def take_turn(self, turn: Turn) -> None:
        """Sends a kind of unit to the back of the queue."""
        self.turns = (*(other for other in self.turns if other != turn), turn)

    def hear(self, reply: Reply, now: float) -> None:
        """Acts on a reply that needs no knowledge of the unit in which it was given."""
        table, record = reply.table, self[reply.table]
        if reply.cost:
            self.spending = self.spending.charged(table, reply.cost, now)
        elif reply.kind == "park":
            self.park(table, reply.reason, now)
        elif reply.kind == "merged":
            merges = dict(self.merges.get(table, ())) | {reply.reason: reply.columns}
            self.merges[table] = tuple(merges.items())
        elif record.parking:
            return
        elif reply.rows is not None:
            self._hear_of_rows(reply, now)
        elif reply.kind == "refresh" and not (record.snapshot or record.is_stale):
            self.update(table, snapshot=Snapshot((KeyRange(table),), started=True))
        elif reply.kind == "later":
            repair = None if record.repair and record.repair.asked else record.repair
            self[table] = replace(record.owing(Cause(reply.reason, routine=True)), repair=repair)
        else:
            self.mark_wrong(table, reply.reason, replaces=reply.replaces)

    def _hear_of_rows(self, reply: Reply, now: float) -> None:
        table, record = reply.table, self[reply.table]
        if reply.kind == "withdrawn":
            self.update(table, rejected=rejected_rows.remove(record.rejected, reply.rows))
        elif reply.kind == "rejected":
            new = RejectedRows(reply.rows, reply.reason, reply.position)
            self.update(table, rejected=rejected_rows.add(record.rejected, new))
            if rejected_rows.count(self[table].rejected) > MOST_REJECTED_ROWS:
                reason = f"Over {MOST_REJECTED_ROWS:,} of its rows are rejected. {reply.reason}"
                self.park(table, reason, now)
        elif reply.kind == "dirty":
            known = record.repair.dirty if record.repair else ()
            if not record.is_stale:
                self.update(table, repair=Repair((*known, DirtyRows(reply.rows, exact=True))))
        elif (repair := record.repair) and repair.asked:
            found, others = (*repair.found, reply.rows), repair.merged_with + reply.merged_with
            self.update(table, repair=replace(repair, found=found, merged_with=others))
