"""The coordinator, which brings every table's state up to date and chooses the next unit."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.model.events import Event
from beam_cdc.transforms.mysql.client.connection import mysql_errors
from beam_cdc.transforms.mysql.client.origin_time import origin_time
from beam_cdc.transforms.mysql.keyless.spool_store import remove_sent_parts
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.schema.stored_history import remove_older
from beam_cdc.transforms.mysql.seek.continuity import note_file_identity
from beam_cdc.transforms.mysql.seek.failover import ReplicaBehind, fail_over
from beam_cdc.transforms.mysql.state.completeness import note_completeness
from beam_cdc.transforms.mysql.state.context import ReaderContext, Step, Task
from beam_cdc.transforms.mysql.state.end_marker import ReaderEnd
from beam_cdc.transforms.mysql.state.lag import note_tables_behind
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import DirtyRows
from beam_cdc.transforms.mysql.tasks import (
    discovery,
    gaps,
    hidden_columns,
    operations,
    parking,
    resnapshot,
    scheduling,
)
from beam_cdc.transforms.mysql.tasks.audit import audit
from beam_cdc.transforms.mysql.tasks.budget import Budget
from beam_cdc.transforms.mysql.tasks.changelogs import due_reconciliations
from beam_cdc.transforms.mysql.tasks.comments import comment_events
from beam_cdc.transforms.mysql.tasks.compaction import compaction_events
from beam_cdc.transforms.mysql.tasks.cuts import due_periodic_snapshots, prepare_cuts
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.mysql.tasks.groups import align_groups
from beam_cdc.transforms.mysql.tasks.key_bounds import renew_highest_keys
from beam_cdc.transforms.mysql.tasks.schema_only_start import start_without_snapshot
from beam_cdc.transforms.mysql.tasks.searches import due_searches
from beam_cdc.transforms.mysql.tasks.sink_check import check_sink
from beam_cdc.transforms.mysql.tasks.table_sizes import with_sizes
from beam_cdc.transforms.mysql.tasks.waiting import await_operations
from beam_cdc.transforms.mysql.tasks.wave_planner import prepare_tables
from beam_cdc.transforms.state.checkpoint import GIVE_UP_SECONDS, Resync

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Coordinator:
    """Every unit but a wave starts here, from the checkpoint's progress.

    Attributes:
      early_binlog: The binlog is read during the first snapshot too.
    """

    progress: Progress | None
    early_binlog: bool = True

    def run(self, context: ReaderContext) -> Iterator[Step]:
        choice = self.choose(context)
        yield from [choice] if isinstance(choice, Step) else choice.run(context)

    def choose(self, context: ReaderContext) -> Step | Task:
        """Returns the unit's task, or its only step if it reads no rows."""
        has_begun = self.progress and self.progress.run == context.config.run
        if context.stopping.is_set():
            progress = self.progress.fork() if self.progress else None
            if progress and has_begun:
                await_operations(context, progress)
            return Step(end_marker=ReaderEnd(progress).end_marker(), final=True)
        try:
            with mysql_errors(context.config.server):
                return self._choose(context)
        except TransientError as error:
            if has_begun or context.stopping.is_set() or isinstance(error, ReplicaBehind):
                raise
            raise CdcError(str(error)) from None  # A server that was never reached is an error.

    def _choose(self, context: ReaderContext) -> Step | Task:
        progress, history, events = self._resume(context)
        is_new_run = _phase(progress)[:2] != _phase(self.progress)[:2]
        if not is_new_run and (step := operations.send_operation(context, progress, history)):
            context.save_history(history, progress)
            return step
        operations.collect_results(context, progress)
        _require_working_sink(context, progress)
        if self.progress is None or self.progress.run != progress.run:
            if not progress.has_binlog and _is_done(context, progress):
                _log.info(
                    "The snapshot was taken before. `beam-cdc resync JOB.yaml --all` repeats it."
                )
            check_sink(context, progress, history)
        events += _update_tables(context, progress, history, is_new_run)
        operations.record_operation(context, progress, with_sizes(context, history, events))
        align_groups(progress, history.graph(), time.time())
        progress.forget_passed_marks()
        note_tables_behind(progress)
        note_completeness(progress, history)
        context.save_history(history, progress)
        _update_phase(progress, self.early_binlog)
        if _is_done(context, progress):
            return Step(end_marker=ReaderEnd(progress).end_marker(), final=True)
        must_commit = None in progress.operations.values()  # An operation is recorded, then sent.
        if not (must_commit or _phase(progress) != _phase(self.progress)):
            has_news = self.progress is None or progress.tables != self.progress.tables
            task = scheduling.next_task(context, progress, history, self.early_binlog, has_news)
            if task:
                return task
        return Step(end_marker=ReaderEnd(progress).end_marker(), planning=True)

    def _resume(self, context: ReaderContext) -> tuple[Progress, SchemaHistory, list[Event]]:
        """Returns the progress after a failover, edits of the job and the operator's requests."""
        state = context.state.within(1.0)  # One listing of an object store serves all of this.
        progress = self.progress.fork() if self.progress else None
        history = context.load_history(progress) if progress else SchemaHistory()
        context.expect("")
        context.expect(context.identity)
        if progress:
            remove_older(state, progress.history)
            operations.remove_ended(context, progress)
            state.delete(list(progress.resyncs))
            remove_sent_parts(state, progress)
            parking.forget_refused_tables(progress, history)
            note_completeness(progress, history)
        if progress is None or progress.server != context.identity:
            context.close_binlog()
            discovery.require_fit_source(context, first=not progress)
        taken = progress.resyncs if progress else ()
        requests = {name: r for name, r in state.resync_requests().items() if name not in taken}
        everything = any(not request.tables for request in requests.values())
        progress, events = position_in_binlog(context, progress, history, everything)
        gaps.start_watching(context, progress)
        note_file_identity(context, progress)
        if progress.run != context.config.run:
            discovery.start_run(context, progress, history)
            where = f" from {progress.position}" if progress.has_binlog else ""
            _log.info("Reading %s%s", context.config.server, where)
        progress.resyncs = tuple(requests)
        for request in requests.values():
            _take_up(context, progress, history, request)
        return progress, history, events


def position_in_binlog(
    context: ReaderContext, progress: Progress | None, history: SchemaHistory, everything: bool
) -> tuple[Progress, list[Event]]:
    """Returns progress whose position is in this server's binlog. A saved position always wins."""
    mode = context.config.startup.mode
    if progress is None and not everything and mode not in ("initial", "snapshot"):
        return start_without_snapshot(context, history)
    if progress is None or everything or not (progress.has_binlog or mode == "snapshot"):
        context.close_binlog()
        progress = discovery.start_afresh(context, progress, history, everything)
        if not progress.has_binlog:
            began = origin_time(context.connection) or 0.0
            progress.times = progress.times.marked(progress.position, began)
        return progress, []
    if progress.server != context.identity:
        fail_over(context, progress, history)
    if progress.has_binlog and mode != "snapshot":
        progress = gaps.without_gaps(context, progress, history)
    return progress, []


def _take_up(
    context: ReaderContext, progress: Progress, history: SchemaHistory, request: Resync
) -> None:
    for table in request.tables:
        history.mismatched.discard(table)
        record = progress[table]
        is_current = not (record.is_stale or record.parking)
        is_current &= progress.position_of(table) <= progress.position
        if request.keys and table in history.captured and is_current:
            tracker = DirtyRowTracker(context, progress, history)
            tracker.add(table, DirtyRows(request.keys, exact=True))
            progress.times = progress.times.withdrawn(table)
            progress.demand([table])
        else:
            progress.mark_wrong(table, "it was asked for", replaces=not request.only_adds)
            progress.grant_resnapshots({table, *history.graph().descendants(table)})


def _update_tables(
    context: ReaderContext, progress: Progress, history: SchemaHistory, is_new_run: bool
) -> list[Event]:
    """Moves each table on as far as it can go without reading rows. Returns the sink's events."""
    prepare_cuts(context, progress, history)
    budget = Budget(context, progress, history)
    budget.begin(is_new_run=is_new_run)
    renew_highest_keys(context, progress, history)
    _mark_reads(context, progress)
    progress.forget_passed_marks()
    parking.forget_refused_tables(progress, history)
    if progress.is_starting and not progress.operations:
        parking.require_clean_start(progress)
    hidden_columns.forget_settled(progress, history)
    discovery.recheck_source(context, progress)
    audit(context, progress, history)
    events: list[Event] = []
    if not (progress.is_starting and progress.operations):
        due = parking.due_for_retry(context, progress, history, at_once=is_new_run)
        events += resnapshot.retry_parked(context, progress, history, budget.affordable(due))
        events += resnapshot.start_resnapshots(context, progress, history, budget)
    if progress.is_starting and not progress.operations:
        parking.require_clean_start(progress)
    events += resnapshot.finish_snapshots(context, progress, history)
    events += prepare_tables(context, progress, history)
    busy = [event.table.id for event in (*events, *budget.events)]
    events += due_searches(context, progress, history, busy, budget)
    events += budget.events
    events += due_reconciliations(context, progress, history, events)
    events += due_periodic_snapshots(context, progress, history, events)
    if not events:
        events += comment_events(context, progress, history)
    if not events:
        events += compaction_events(context, progress, history)
    if not progress.is_starting:
        parking.log_new_problems(progress)
    return events


def _mark_reads(context: ReaderContext, progress: Progress) -> None:
    """Notes how late the rows may be that the last unit read from the tables."""
    if tables := [table for table, record in progress.tables.items() if record.just_read]:
        end = context.binlog_end(progress)
        for table in tables:
            progress.update(table, just_read=False, read_until=end)
            if progress[table].snapshot:
                progress.update(table, snapshot_until=end)
                progress.goal = end


def _update_phase(progress: Progress, early_binlog: bool) -> None:
    progress.is_starting &= bool(progress.operations)
    if not (progress.snapshot_done or progress.is_starting):
        # The binlog can call for resnapshots without end, so routine ones do not count then.
        progress.snapshot_done = not any(
            (record.snapshot and not (early_binlog and record.snapshot.routine))
            or record.is_stale
            or (record.operations and not early_binlog)
            for record in progress.tables.values()
        )
        if progress.snapshot_done:
            resnapshot.log_snapshot_summary(progress)


def _phase(progress: Progress | None) -> tuple[object, ...]:
    """Returns what has to be committed as soon as it changes."""
    if progress is None:
        return ()
    return progress.run, progress.server, progress.is_starting, progress.snapshot_done


def _require_working_sink(context: ReaderContext, progress: Progress) -> None:
    """Stops a run that should end by itself once the sink has failed a table for too long."""
    if not (context.config.ends_by_itself or progress.is_starting):
        return
    for table, record in progress.tables.items():
        if record.failure and time.time() - record.failure.since > GIVE_UP_SECONDS:
            raise CdcError(
                f"Nothing could be committed to {table} for {GIVE_UP_SECONDS / 60:.0f} minutes: "
                f"{record.failure.reason.rstrip('.')}. Nothing is lost. Once that is corrected, "
                "run the job again."
            )


def _is_done(context: ReaderContext, progress: Progress) -> bool:
    """Whether a run that ends by itself has done all that it has to."""
    config = context.config
    if config.startup.mode == "snapshot":
        records = progress.tables.values()
        is_busy = any(r.snapshot or r.repair or r.deferred or r.is_stale for r in records)
        return progress.snapshot_done and not (is_busy or progress.operations)
    goal = progress.goal or progress.position
    return config.until_caught_up and progress.is_level_with(goal, resnapshot.excused(progress))
