"""Chooses among the kinds of work that are ready, so that none of them starves.

The live tables get a commit in every interval. Between those, repairs, catch-up units and waves
take turns.
"""

import logging
import time

from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.seek.retention import retention_warning
from beam_cdc.transforms.mysql.state.context import ReaderContext, Task
from beam_cdc.transforms.mysql.state.progress import Progress, Turn
from beam_cdc.transforms.mysql.state.table_record import Stream
from beam_cdc.transforms.mysql.tasks.binlog import BinlogTask
from beam_cdc.transforms.mysql.tasks.cuts import next_stop
from beam_cdc.transforms.mysql.tasks.groups import waiting_for_sink
from beam_cdc.transforms.mysql.tasks.repair import RepairTask, due_tables, tables_to_recheck
from beam_cdc.transforms.mysql.tasks.sink_check import check_deadline
from beam_cdc.transforms.mysql.tasks.waiting import WaitTask
from beam_cdc.transforms.mysql.tasks.wave_planner import plan_wave, ready_tables

_log = logging.getLogger(__name__)


def next_task(
    context: ReaderContext,
    progress: Progress,
    history: SchemaHistory,
    early_binlog: bool,
    has_news: bool,
) -> Task | None:
    """Returns the task for this unit, or None if the unit should only commit the progress.

    Args:
      early_binlog: The binlog is read during the first snapshot too.
      has_news: The tables' records have changed. A task that may take long must not hide that.
    """
    now, graph = time.time(), history.graph()
    config = context.config
    if progress.is_starting:
        return None if has_news else WaitTask(progress, now + config.commit_interval)
    waiting = waiting_for_sink(progress, graph, now)
    uses_binlog = progress.has_binlog and config.startup.mode != "snapshot"
    uses_binlog &= progress.snapshot_done or early_binlog
    behind = [t for t, record in progress.tables.items() if record.stream is Stream.BEHIND]
    repairs, rechecks = due_tables(progress, graph, waiting), tables_to_recheck(progress)
    is_ready: dict[Turn, object] = {
        "repair": repairs or rechecks,
        "catch-up": uses_binlog and behind,
        "wave": ready_tables(progress, graph, waiting),
    }
    turn = next((turn for turn in progress.turns if is_ready.get(turn)), None)
    is_due = uses_binlog and now >= progress.binlog_due
    if turn is None or (is_due and progress.turns[-1] != "binlog"):
        has_other_work = turn is not None or bool(waiting)
        if turn is None and now < (deadline := check_deadline(progress, config.commit_interval)):
            return None if has_news else WaitTask(progress, deadline)
        if uses_binlog and (is_due or not has_other_work or _has_backlog(context, progress)):
            if has_news and not has_other_work:
                return None
            return _live_unit(context, progress, has_other_work)
        return None if has_news else WaitTask(progress, _end_of_wait(progress, uses_binlog))
    progress.take_turn(turn)
    if turn == "repair":
        return RepairTask(progress, tuple(repairs), tuple(rechecks))
    if turn == "catch-up":
        return _catch_up_unit(context, progress)
    plan_wave(context, progress, history, ready_tables(progress, graph, waiting))
    if progress.has_binlog and not (progress.snapshot_done or early_binlog):
        _warn_of_retention(context, time.time() - progress.began)
    return None


def _warn_of_retention(context: ReaderContext, seconds: float) -> None:
    """A snapshot during which the binlog is not read must end before its start is purged."""
    if warning := retention_warning(context, needed=2 * seconds):
        _log.warning("The snapshot has run for %.2g hours. %s", seconds / 3600, warning)


def _has_backlog(context: ReaderContext, progress: Progress) -> bool:
    goal = progress.goal if context.config.until_caught_up else None
    return progress.position < goal if goal else progress.is_lagging


def _end_of_wait(progress: Progress, uses_binlog: bool) -> float:
    now = time.time()
    failures = (record.failure for record in progress.tables.values())
    retries = [failure.retry_at for failure in failures if failure and failure.retry_at > now]
    return min([progress.binlog_due if uses_binlog else now + 1.0, *retries])


def _live_unit(context: ReaderContext, progress: Progress, has_other_work: bool) -> BinlogTask:
    """While other work waits, the binlog is read only as far as it goes now."""
    config, now = context.config, time.time()
    progress.take_turn("binlog")
    deadline = now + config.commit_interval
    until = progress.goal if config.until_caught_up else None
    if has_other_work or any(record.difference for record in progress.tables.values()):
        until = context.binlog_end(progress)
    due = progress.binlog_due if progress.binlog_due > now else deadline
    return BinlogTask(progress, progress, deadline, due, until)


def _catch_up_unit(context: ReaderContext, progress: Progress) -> BinlogTask | None:
    """Returns None if a table's position has been purged. That table gets a resnapshot."""
    behind = {
        table: progress.position_of(table)
        for table, record in progress.tables.items()
        if record.stream is Stream.BEHIND
    }
    oldest = BinlogPosition(next(iter(BinlogSearch(context).sizes)), 0)
    if purged := [table for table, position in behind.items() if position < oldest]:
        for table in purged:
            progress.mark_stale(table, "MySQL has purged the binlog that it was to catch up from")
        return None
    start, deadline = progress.fork(), progress.end_of_turn(context.config.commit_interval)
    progress.cursor = min(behind.values())
    return BinlogTask(progress, start, deadline, deadline, next_stop(progress))
