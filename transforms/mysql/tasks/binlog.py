"""Reads one unit of the binlog: for the live tables, or for those that are catching up."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.events import Event
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.reader import BinlogChunk, BinlogReader
from beam_cdc.transforms.mysql.keyless.appended import not_yet_appended
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.continuity import note_file_identity
from beam_cdc.transforms.mysql.state.completeness import note_event_time
from beam_cdc.transforms.mysql.state.context import (
    SLICE_BYTES,
    TICK_SECONDS,
    OpenBinlog,
    ReaderContext,
    Step,
)
from beam_cdc.transforms.mysql.state.end_marker import ReaderEnd, Undo
from beam_cdc.transforms.mysql.state.lag import event_age, timed
from beam_cdc.transforms.mysql.state.moments import with_moments
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.sent_marks import note_binlog
from beam_cdc.transforms.mysql.state.table_record import Stream
from beam_cdc.transforms.mysql.tasks.cuts import has_period_ended, note_cut, stop_times
from beam_cdc.transforms.mysql.tasks.gaps import needs_coordinator, require_no_gap
from beam_cdc.transforms.mysql.tasks.moved_keys import DeletedKeys
from beam_cdc.transforms.mysql.tasks.notices import Impact, NoticeHandler
from beam_cdc.transforms.mysql.tasks.operations import record_operation
from beam_cdc.transforms.mysql.tasks.parking import park_unreadable
from beam_cdc.transforms.mysql.tasks.sifting import RowSifter
from beam_cdc.transforms.mysql.tasks.snapshot import with_readable_keys
from beam_cdc.transforms.mysql.tasks.virtual_columns import VirtualColumns

_CHUNK_BYTES = 2 * SLICE_BYTES
"""Much of a chunk is old images and positions, and a server has only one reader of the binlog."""
_LINGER_SECONDS = 0.2
"""How long rows wait for more rows before they are sent."""
_DDL_LINGER_SECONDS = 1.0
"""How long DDL waits for more DDL, so that the sink gets a migration's statements together."""
_RESUME_SECONDS = 5.0


@dataclass(frozen=True)
class BinlogTask:
    """Follows the binlog up to the first boundary between transactions at which the unit is over.

    It is a catch-up unit if `progress.cursor` is set.

    Attributes:
      start: The progress before the unit, to which a table goes back if the sink fails it.
      deadline: When the unit is over in any case.
      due: When it is over if it has reached the end of the binlog.
      urgent_due: An earlier time for the same, once a table waits for the unit to end.
      until: A position at which it is over.
      sent: The tables that have had rows in this unit.
      events: The events that DDL in this unit has given, which become an operation at its end.
      deleted: The keys that may have moved to other sources of a merged table.
    """

    progress: Progress
    start: Progress
    deadline: float
    due: float
    until: BinlogPosition | None = None
    sent: frozenset[TableId] = frozenset()
    events: tuple[Event, ...] = ()
    urgent_due: float = math.inf
    deleted: DeletedKeys = field(default_factory=DeletedKeys)

    def run(self, context: ReaderContext) -> Iterator[Step]:
        return _Unit(context, self).steps()

    def through_transaction(self) -> "BinlogTask":
        """Returns a task that reads on to the end of a transaction that was only partly sent.

        Another process sent that part. If the deadline ended the unit before the transaction, the
        next unit would have to start it over, and could be cut short in the same way.
        """
        if min(self.due, self.urgent_due) > time.time() + _RESUME_SECONDS:
            return self
        start = self.progress.reading_at
        until = replace(start, offset=start.offset + 1)
        return replace(self, deadline=math.inf, due=math.inf, urgent_due=math.inf, until=until)

    def cut_short(self, context: ReaderContext) -> ReaderEnd:
        """Returns the end marker for a unit that ends before this task. It does not ask MySQL."""
        return self.ended_at(context, self.progress.fork(), context.load_history(self.progress))

    def ended_at(
        self, context: ReaderContext, progress: Progress, history: SchemaHistory
    ) -> ReaderEnd:
        """Returns the end marker for the rows and events so far, and completes the progress."""
        if progress.cursor:
            progress.end_catch_up()
        record_operation(context, progress, self.events)
        if self.sent or self.events:
            note_binlog(context, progress)
        graph = history.graph()
        keyless = tuple(table for table in self.sent if not history.definitions[table].key)
        # A table without a key would get its rows twice, so it goes back only if it fails itself.
        appended = {table for table in keyless if table not in graph.children}
        groups = {graph.group(table) - appended for table in self.sent - appended}
        undo = Undo.of(self.start, [*groups, *([table] for table in appended)])
        return ReaderEnd(progress, replace(undo, keyless=keyless), from_binlog=True)


class _Unit:
    def __init__(self, context: ReaderContext, task: BinlogTask) -> None:
        context.expect(task.progress.server)
        self._context = context
        self._task = task
        self._progress = task.progress.fork()
        self._history = context.load_history(self._progress)
        self._notices = NoticeHandler(context, self._progress, self._history, task.sent)
        self._sifter = RowSifter(context, self._progress, self._history, self._notices.dirty)
        self._virtual = VirtualColumns(context, self._progress, self._history, self._notices.dirty)
        self._deleted = task.deleted
        self._is_live = task.progress.cursor is None
        self._due = min(task.due, task.urgent_due)
        self._is_at_end = False
        self._is_at_cut = False
        self._has_ended = False
        self._is_history_saved = True
        self._joins: list[BinlogPosition] = []
        self._binlog = self._open()

    def steps(self) -> Iterator[Step]:
        progress, ticked = self._progress, time.monotonic()
        tick = self._context.config.tick_seconds or TICK_SECONDS
        self._follow()
        while True:
            chunk = self._read()
            step = self._take(chunk)
            turned = chunk.at_boundary and self._binlog.at_end != self._is_at_end
            if self._is_live and (turned or step.changes):
                self._binlog.at_end = self._is_at_end
            is_over = chunk.at_boundary and self._is_over()
            if is_over or self._deleted.are_many:
                self._deleted, moved = self._deleted.look_up(self._context, progress, self._history)
                step = replace(step, replies=(*step.replies, *moved))
            if is_over:
                break
            has_news = step.changes or step.replies or (turned and self._is_live)
            if has_news or time.monotonic() - ticked > tick:
                yield replace(step, rest=self._rest(), repeats=not chunk.at_boundary)
                ticked = time.monotonic()
        self._binlog.at = progress.reading_at
        yield replace(step, end_marker=self._end().end_marker())

    def _take(self, chunk: BinlogChunk) -> Step:
        """Returns the chunk's rows as a step, and moves past the chunk."""
        progress, notices = self._progress, self._notices
        rows = list(map(progress.skip.rest, chunk.rows)) if progress.skip else chunk.rows
        changes = self._sifter.sift([each for each in rows if each.changes.rows.num_rows])
        changes = tuple(map(self._virtual.as_read, changes))
        changes = not_yet_appended(progress, changes, at_boundary=chunk.at_boundary)
        changes = with_moments(self._context.config.history, progress, changes)
        notices.sent.update(each.table.id for each in changes)
        step = with_readable_keys(Step(changes=changes), self._history.definitions)
        self._deleted = self._deleted.after(progress, step.changes)
        age = event_age(progress, chunk)
        chunk, lag = timed(progress, chunk, age)
        if chunk.notice:
            self._handle_notice(chunk)
        self._move_to(chunk.position)
        note_event_time(progress, chunk)
        if chunk.is_at_stop_time:
            note_cut(self._context.config.history, progress, self._history)
            self._is_at_cut = self._has_ended = True
        self._is_at_end = not age
        step = replace(step, zero_dates=chunk.zero_dates)
        return replace(step, position=str(progress.position), lag=lag) if self._is_live else step

    def _handle_notice(self, chunk: BinlogChunk) -> None:
        notice, notices = chunk.notice, self._notices
        assert notice is not None
        if isinstance(notice, Statement) and chunk.at_boundary:
            self._move_to(chunk.before)
            impact = notices.statement(notice, chunk.position)
        else:
            self._move_to(chunk.position)
            impact = notices.within_transaction(notice)
        if impact is not Impact.NONE:
            self._is_history_saved = False
            self._follow()
        if impact is Impact.URGENT:
            linger = min(_DDL_LINGER_SECONDS, self._context.config.commit_interval)
            self._due = min(self._task.due, time.time() + linger)

    def _rest(self) -> BinlogTask:
        notices = self._notices
        if not self._is_history_saved:
            self._context.save_history(self._history, self._progress)
            self._is_history_saved = True
        return replace(
            self._task,
            progress=self._progress.fork(),
            urgent_due=self._due,
            deleted=self._deleted,
            sent=frozenset(notices.sent),
            events=(*self._task.events, *notices.events),
        )

    def _end(self) -> ReaderEnd:
        context, progress, rest = self._context, self._progress, self._rest()
        if self._is_live:
            progress.binlog_due = time.time() + context.config.commit_interval
            progress.is_lagging = time.time() >= self._deadline and not self._is_at_end
            progress.is_lagging |= self._is_at_cut
            note_file_identity(context, progress)
        return rest.ended_at(context, progress, self._history)

    @property
    def _deadline(self) -> float:
        return min(self._task.deadline, self._context.end_by)

    def _is_keyless(self, table: TableId) -> bool:
        return not self._history.definitions[table].key

    def _open(self) -> OpenBinlog:
        context, position = self._context, self._progress.reading_at
        if context.binlog is None or context.binlog.at != position:
            context.close_binlog()
            require_no_gap(context, self._progress)
            config = context.config
            reader = BinlogReader(config.server, position, config.values, context.connect)
            context.binlog = OpenBinlog(reader)
        context.binlog.at = None
        return context.binlog

    def _follow(self) -> None:
        """Tells the reader which tables to decode, and notes where more tables will join."""
        progress = self._progress
        decoded = {t: d for t, d in self._history.definitions.items() if self._needs_rows(t)}
        self._binlog.reader.follow(
            decoded, self._history.hidden_columns, self._history.merge_tables
        )
        stream = Stream.LIVE if self._is_live else Stream.BEHIND
        own = {r.position for r in progress.tables.values() if r.stream is stream and r.position}
        self._joins = sorted(position for position in own if progress.reading_at < position)
        if not self._is_live:
            self._has_ended |= not any(position < progress.position for position in own)

    def _needs_rows(self, table: TableId) -> bool:
        record = self._progress[table]
        if not self._progress.follows(table) or (record.parking and record.parking.unreadable):
            return False
        if table in self._notices.dirty.graph.children:
            return True
        # A table without a key that is still to be read would get these rows twice.
        is_early = record.is_unstarted or (record.snapshot and self._is_keyless(table))
        return not (record.parking or is_early)

    def _move_to(self, position: BinlogPosition) -> None:
        self._progress.move_to(position)
        if self._joins and self._joins[0] <= position:
            self._follow()

    def _is_over(self) -> bool:
        until, now = self._task.until, time.time()
        # Opening the binlog can take all of a catch-up unit's time, and it must still advance.
        has_had_turn = self._is_live or self._progress.cursor != self._task.progress.cursor
        is_awaited = self._context.end_by < math.inf
        self._has_ended = (
            self._has_ended
            or (has_had_turn and now >= self._deadline)
            or (self._is_live and self._is_at_end and (now >= self._due or is_awaited))
            or (until is not None and until <= self._progress.reading_at)
            or self._context.stopping.is_set()
            or self._notices.dirty.are_many
            or needs_coordinator(self._context, self._progress)
            or (self._is_live and has_period_ended(self._context.config.history, self._progress))
        )
        return self._has_ended

    def _read(self) -> BinlogChunk:
        progress = self._progress
        left = self._due - time.time()
        timeout = left if 0 < left < _LINGER_SECONDS else _LINGER_SECONDS
        times = stop_times(self._context.config.history, progress) if self._is_live else None
        while True:
            stops = [*self._joins[:1], *filter(None, [self._task.until])]
            stop_at = progress.reading_at if self._is_over() else min(stops, default=None)
            try:
                return self._binlog.reader.read(_CHUNK_BYTES, timeout, stop_at, times)
            except TableError as error:
                if error.table is None:
                    raise
                park_unreadable(progress, self._notices.dirty.graph, error.table, str(error))
                self._binlog = self._open()  # A reader is of no use after an error.
                self._follow()
