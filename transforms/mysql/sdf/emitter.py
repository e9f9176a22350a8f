"""One call of a splittable DoFn: turns the readers' steps into slices, at the committer's pace."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

from beam_cdc.transforms.commit.rewinding import is_confirmed, may_rewind
from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.changes import Op
from beam_cdc.transforms.model.names import Target
from beam_cdc.transforms.model.slices import Outcome, Report, SequenceId, Slice
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.sdf import reader_thread
from beam_cdc.transforms.mysql.sdf.restriction import ReaderCursor, Readers
from beam_cdc.transforms.mysql.sdf.watermark import progresses_in
from beam_cdc.transforms.mysql.servers.coordinator import ServersCoordinator
from beam_cdc.transforms.mysql.state.context import Step
from beam_cdc.transforms.mysql.state.end_marker import progress_of, progresses_of
from beam_cdc.transforms.mysql.state.outages import Outages, not_read
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.binlog import BinlogTask
from beam_cdc.transforms.mysql.tasks.coordinator import Coordinator
from beam_cdc.transforms.mysql.tasks.parking import problems
from beam_cdc.transforms.mysql.tasks.wave_planner import wave_task
from beam_cdc.transforms.state import polling
from beam_cdc.transforms.state.checkpoint import Checkpoint, Heartbeat, JobState, back_off

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.25
_CALL_SECONDS = 1.0  # Calls are short, since later steps' timers and buffers wait for their end.
_BUSY_CALL_SECONDS = 30.0  # The end of a call stalls the uploads, so a backlog prolongs it.
_UNDELIVERED_SECONDS = 0.2


def source_name(snapshot_only: bool) -> str:
    """Returns the name that tells the two sources of one run apart."""
    return "snapshot" if snapshot_only else "binlog"


def is_snapshot_done(config: SourceConfig, checkpoint: Checkpoint) -> bool:
    """Returns whether the first snapshot of each of the job's servers is committed."""
    found = progresses_of(checkpoint)
    return all(name in found and found[name].snapshot_done for name in config.source_names)


class ClaimTracker(Protocol):
    """Beam's view of a `ReadersTracker`."""

    def current_restriction(self) -> Readers: ...

    def try_claim(self, position: ReaderCursor | None) -> bool: ...


class Emitter:
    """Sends slices until it must wait for the committer, or has run for long enough.

    Some runners deliver nothing before the call returns, so it ends the call instead of waiting.

    Args:
      on_sent: Is given each server's progress whenever the changes up to it have been sent.

    Attributes:
      resume_in: After `slices`, the seconds until the next call, or None if no work is left.
    """

    def __init__(
        self,
        config: SourceConfig,
        tracker: ClaimTracker,
        *,
        snapshot_only: bool,
        on_sent: Callable[[list[Progress | None]], None] | None = None,
    ) -> None:
        self._on_sent = on_sent
        self.resume_in: float | None = None
        self._config = config
        self._tracker = tracker
        self._snapshot_only = snapshot_only
        self._early_binlog = config.early_binlog or not snapshot_only
        self._deadline = time.monotonic() + _CALL_SECONDS
        self._latest = time.monotonic() + _BUSY_CALL_SECONDS
        self._state = JobState(config.state_dir)
        self._cursors = {cursor.reader: cursor for cursor in tracker.current_restriction()}
        self._threads: dict[int, reader_thread.ReaderThread] = {}
        self._wake = threading.Event()
        self._heartbeat = Heartbeat(config.run, -1)
        self._next_look = 0.0
        self._mid_transaction: set[int] = set()

    def slices(self) -> Iterator[Slice]:
        """Yields the slices of this call."""
        self._threads = {index: reader_thread.fetch(self._config, index) for index in self._cursors}
        try:
            with self._state.reporting(self._config.run):
                yield from self._emit()
        except BaseException:
            self._close()
            raise
        finally:
            for index, thread in self._threads.items():
                reader_thread.keep(self._config.run, index, thread)

    def _emit(self) -> Iterator[Slice]:
        while self._cursors:
            if not self._movable() or time.monotonic() > self._next_look:
                yield from self._look()
                self._next_look = time.monotonic() + _LOOK_SECONDS
            self._wake.clear()
            movable = self._movable()
            if not movable:
                yield from self._wait_for_committer()
                return
            ready = [
                (c, step) for c in movable if (step := self._threads[c.reader].peek(self._wake))
            ]
            for cursor, step in ready:
                yield from self._send(cursor, step)
            if time.monotonic() > self._deadline and not self._mid_transaction and self._cursors:
                self.resume_in = 0.0
                return
            if not ready:
                held_back = any(c.rest and c not in movable for c in self._cursors.values())
                self._wake.wait(0.01 if held_back else _LOOK_SECONDS)
                if held_back:
                    self._read_heartbeat()
            elif any(self._is_ahead(cursor) for cursor in self._cursors.values()):
                self._read_heartbeat()

    def _look(self) -> Iterator[Slice]:
        """Brings the readers in line with the checkpoint, and starts their tasks."""
        config = self._config
        cursors = self._cursors.values()
        waits = [c.time for c in cursors if not c.rest and (c.reader < c.readers or c.on_call)]
        is_reading = any(cursor.rest for cursor in cursors)
        view = polling.polled(self._state, None if is_reading else max(waits, default=None))
        checkpoint = polling.checkpoint_since(view, config.run, max(c.unit for c in cursors))
        behind = [c for c in cursors if c.unit != checkpoint.unit or not c.readers]
        is_done = behind and self._snapshot_only and is_snapshot_done(config, checkpoint)
        if checkpoint.ended or is_done:
            yield from self._end(checkpoint)
            return
        progress = progress_of(checkpoint) if behind else None
        for old in behind:
            self._mid_transaction.discard(old.reader)
            has_jumped = old.rest is not None or old.unit + 1 != checkpoint.unit
            first = self._first_cursor(checkpoint, progress, old.reader)
            is_ours = self._claim(replace(first, has_jumped=has_jumped))
            if self._on_sent and is_ours and not (old.reader or has_jumped):
                committed = progresses_of(checkpoint)
                self._on_sent([committed.get(name) for name in config.source_names])
        stopping = view.stop_requested(config.run)
        self._read_heartbeat()
        for index, cursor in self._cursors.items():
            thread = self._threads[index]
            if stopping:
                thread.stop()
            if cursor.rest and thread.at != (cursor.unit, cursor.token):
                delay = 0.0 if cursor.number else back_off(checkpoint.failures)
                task = cursor.rest
                if cursor.repeats and isinstance(task, BinlogTask):
                    task = task.through_transaction()
                thread.start(task, (cursor.unit, cursor.token), delay, self._wake)
                # The call must outlast the rows that it repeats. If every call ran in a new
                # process, the reader would otherwise never get past them.
                if cursor.repeats:
                    self._mid_transaction.add(index)

    def _end(self, checkpoint: Checkpoint) -> Iterator[Slice]:
        """Ends the readers, once it is certain that the committer will not take the end back."""
        state, name = self._state, source_name(self._snapshot_only)
        if may_rewind(state, checkpoint.run, name):
            for old in [c for c in self._cursors.values() if c.unit != checkpoint.unit]:
                probing = ReaderCursor(old.reader, checkpoint.unit, on_call=True)
                yield from self._send(probing, Step(), taken=False)
            if not all(is_confirmed(state, name, c.token) for c in self._cursors.values()):
                return
        self._require_complete(checkpoint)
        self._tracker.try_claim(None)
        self._cursors = {}
        self._close()

    def _first_cursor(
        self, checkpoint: Checkpoint, progress: Progress | None, reader: int
    ) -> ReaderCursor:
        """Returns a reader's cursor at the start of a unit, with its task if it has one."""
        unit = checkpoint.unit
        if self._config.sources:
            rest = None if reader else ServersCoordinator.of(checkpoint, self._early_binlog)
            cursor = ReaderCursor(reader, unit, readers=1, time=time.time(), rest=rest)
            return replace(cursor, on_call=self._snapshot_only)  # The binlog waits for its end.
        on_call = not (progress and progress.snapshot_done) or bool(progress and progress.snapshots)
        cursor = ReaderCursor(reader, unit, readers=1, time=time.time(), on_call=on_call)
        if not (progress and progress.wave):
            coordinator = Coordinator(progress, self._early_binlog)
            return replace(cursor, rest=coordinator if reader == 0 else None)
        cursor = replace(cursor, readers=len(progress.wave))
        if reader >= cursor.readers:
            return cursor
        task = wave_task(self._config, progress, reader, self._early_binlog)
        return replace(cursor, rest=task, gated=reader > 0)

    def _require_complete(self, checkpoint: Checkpoint) -> None:
        """Fails a read that has ended by itself without some servers, tables or rows."""
        if self._early_binlog and not checkpoint.ended:
            return
        run = self._config.run
        outages = Outages.of(self._state, run).servers if self._config.sources else {}
        found = [not_read(name, outage.reason) for name, outage in outages.items()]
        for name, progress in progresses_of(checkpoint).items():
            found += problems(progress, name) if progress.run == run else []
        if found and not self._state.stop_requested(run):
            raise CdcError("\n".join([*found, "Everything else is committed."]))

    def _read_heartbeat(self) -> None:
        run = self._config.run
        self._heartbeat = polling.polled(self._state).heartbeat(run) or self._heartbeat
        waits = [c.time for c in self._cursors.values() if c.rest and self._is_ahead(c)]
        if waits and not self._state.is_prompt:
            view = polling.polled(self._state, max(waits))
            self._heartbeat = view.heartbeat(run) or self._heartbeat

    def _is_ahead(self, cursor: ReaderCursor) -> bool:
        taken = self._heartbeat.taken if self._heartbeat.unit == cursor.unit else {}
        if cursor.gated and not cursor.number:
            return not taken.get(0)
        window = polling.window(self._state, self._config.fused)
        return cursor.number - taken.get(cursor.reader, 0) >= window

    def _movable(self) -> list[ReaderCursor]:
        return [
            cursor
            for cursor in self._cursors.values()
            if cursor.rest
            and (cursor.reader in self._mid_transaction or not self._is_ahead(cursor))
        ]

    def _wait_for_committer(self) -> Iterator[Slice]:
        involved = [cursor for cursor in self._cursors.values() if cursor.reader < cursor.readers]
        heard = max([self._heartbeat.time, *(cursor.time for cursor in involved)])
        if involved and time.time() - heard > self._config.stall_limit:
            limit = self._config.stall_limit
            trouble = f"the workers that write to the sink have not answered for {limit:.0f} s"
            _log.error("The job is stalled: %s. Look for a failing worker.", trouble)
            yield from self._send(involved[0], Step(trouble=trouble), taken=False)
        if self._cursors:
            self.resume_in = 0.02 if involved and self._state.is_prompt else 0.5

    def _claim(self, cursor: ReaderCursor) -> bool:
        if self._tracker.try_claim(cursor):
            self._cursors[cursor.reader] = cursor
            return True
        del self._cursors[cursor.reader]  # The runner has split it off.
        self._mid_transaction.discard(cursor.reader)
        reader_thread.keep(self._config.run, cursor.reader, self._threads.pop(cursor.reader))
        return False

    def _send(self, cursor: ReaderCursor, step: Step, taken: bool = True) -> Iterator[Slice]:
        token = os.urandom(8).hex()
        after = replace(
            cursor,
            number=cursor.number + 1,
            token=token,
            time=time.time(),
            rest=step.rest,
            repeats=step.repeats,
        )
        if not self._claim(after):
            return
        if taken:
            self._threads[cursor.reader].take((cursor.unit, token))
        if not step.repeats:
            self._mid_transaction.discard(cursor.reader)
        config = self._config
        sequence = SequenceId(
            config.state_dir,
            config.run,
            cursor.unit,
            cursor.reader,
            cursor.readers,
            cursor.number,
            cursor.token,
            token,
        )
        yield _slice(sequence, step)
        if self._on_sent and not cursor.has_jumped:
            self._on_sent(progresses_in(step.rest))
        if not self._config.fused:
            self._deadline = min(self._deadline, time.monotonic() + _UNDELIVERED_SECONDS)
        elif step.changes and (step.lag is None or step.lag > 0):
            self._deadline = min(self._latest, time.monotonic() + _CALL_SECONDS)
        self._claim(replace(after, time=time.time()))  # A fused step may have taken long.

    def _close(self) -> None:
        while self._threads:
            self._threads.popitem()[1].close()


def _slice(sequence: SequenceId, step: Step) -> Slice:
    rows = dict.fromkeys((changes.table.id for changes in step.changes), 0)
    for changes in step.changes:
        rows[changes.table.id] += len(changes.ops) - changes.count(Op.BEFORE)
    report = Report(rows, step.zero_dates, step.position, step.lag, step.waiting)
    return Slice(
        sequence,
        step.changes,
        step.events,
        tuple((table, Target.of(table)) for table in step.captured),
        Outcome(step.end_marker, step.replies, step.trouble, step.final, step.planning, report),
    )
