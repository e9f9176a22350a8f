"""Finds gaps: changes to the tables that the binlog lacks, or that the tables have lost.

The job checks whenever it opens the binlog, and every few seconds while it reads. A check is a
handful of queries for status and variables. It reads binlog files only after a restart of the
server, or when the job's position has stood still behind the binlog's end.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import pymysql

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.gtids import GtidSet
from beam_cdc.transforms.mysql.client.connection import Connection, query
from beam_cdc.transforms.mysql.client.origin_time import origin_time
from beam_cdc.transforms.mysql.client.replication import replica_delay
from beam_cdc.transforms.mysql.client.server import (
    current_position,
    filter_problems,
    global_status,
    is_mariadb,
    logging_problems,
    unsafe_settings,
)
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.seek.continuity import (
    has_crashed_since,
    require_not_reset,
    require_same_binlog,
)
from beam_cdc.transforms.mysql.state.completeness import note_view
from beam_cdc.transforms.mysql.state.context import OtherServer, ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.sent_marks import logging_was_off, note_logging_off
from beam_cdc.transforms.mysql.state.server_view import STOPPED_REPLICA, ServerView
from beam_cdc.transforms.mysql.tasks.discovery import require_fit_source, start_afresh

_log = logging.getLogger(__name__)
_LEAST_SECONDS, _MOST_SECONDS = 1.0, 10.0
"""The time between two checks is the commit interval, within these limits."""
_UPTIME_SLACK = 2.0  # The server counts its uptime in whole seconds.
_UNLOGGED_GTIDS = "MySQL has executed transactions that it never logged, as a restored dump does"
_RESTORE_ENDED = "a session that was restoring a dump without logging it has ended"


def without_gaps(context: ReaderContext, progress: Progress, history: SchemaHistory) -> Progress:
    """Returns the progress, or after a gap a new one in which every table is read again."""
    is_opening = context.binlog is None
    if not (is_opening or _is_due(context, progress)):
        return progress
    if (reason := find_gap(context, progress, is_opening=is_opening)) is None:
        return progress
    _log.warning("Reading all tables again, because %s.", reason)
    context.close_binlog()
    fresh = start_afresh(context, progress, history, everything=False, reason=reason)
    fresh.is_starting, fresh.server_view = progress.is_starting, progress.server_view
    fresh.position = replace(fresh.position, time=progress.position.time)
    restoring: frozenset[int] = frozenset()
    if reason in (_UNLOGGED_GTIDS, _RESTORE_ENDED):
        # mysqldump sets gtid_purged before it writes any row.
        restoring = _unlogged_sessions(context.connection)
        if not restoring:
            _log.warning(
                "If a restore is still running, run `beam-cdc resync JOB.yaml --all` after it."
            )
    note_view(fresh, replace(_look(context, fresh), restoring=restoring))
    return fresh


def start_watching(context: ReaderContext, progress: Progress) -> None:
    """Takes the first view of the server for a job that has just chosen its position."""
    if progress.has_binlog and progress.server_view is None:
        note_view(progress, _look(context, progress))


def require_no_gap(context: ReaderContext, progress: Progress) -> None:
    """Abandons a unit that is about to open the binlog, if the coordinator has a gap to close."""
    if reason := find_gap(context, progress, is_opening=True):
        raise OtherServer(reason)


def needs_coordinator(context: ReaderContext, progress: Progress) -> bool:
    """Returns whether a unit should end: there is a gap, or replication has stopped or resumed."""
    if not _is_due(context, progress):
        return False
    was_stopped = _is_stopped(progress)
    has_gap = find_gap(context, progress, is_opening=False) is not None
    return has_gap or _is_stopped(progress) != was_stopped


def find_gap(context: ReaderContext, progress: Progress, *, is_opening: bool) -> str | None:
    """Returns why all tables have to be read again, or else renews the progress's server view.

    Args:
      is_opening: No stream is open, so anything may have happened since the last check.

    Raises:
      CdcError: The server has purged or reset its binlog, or does not log all changes.
    """
    connection = context.connection
    before = progress.server_view or ServerView(BinlogPosition(progress.position.file, 4))
    tables = context.load_history(progress).definitions if is_opening else ()
    if problems := note_logging_problems(context, progress, tables):
        raise CdcError("\n".join(problems))
    view = _look(context, progress)
    if view.end.file != before.end.file and _may_have_restarted(connection, before):
        require_fit_source(context)
        unsafe = before.unsafe or view.unsafe
        if unsafe and has_crashed_since(context, progress, before.end):
            return f"MySQL crashed with {unsafe}, so its tables and its binlog may disagree"
    if is_opening:
        if logging_was_off(context, progress):
            return "MySQL ran for a time without logging all changes"
        require_same_binlog(context, progress)
    elif view.end < progress.position or before.position == progress.position != view.end:
        require_not_reset(context, progress)  # The server goes on sending from the deleted file.
    if _has_unlogged_gtids(context, progress):
        return _UNLOGGED_GTIDS
    if before.restoring and not before.restoring <= _unlogged_sessions(connection):
        return _RESTORE_ENDED
    if view.is_stopped and not before.is_stopped:
        _log.warning("%s", STOPPED_REPLICA)
    note_view(progress, replace(view, restoring=before.restoring))
    return None


def note_logging_problems(
    context: ReaderContext, progress: Progress, tables: Iterable[TableId]
) -> list[str]:
    """Returns why the job's server does not log all changes to these tables.

    If it does not, a note makes the job read them again once that is corrected.
    """
    connection = context.connection
    problems = logging_problems(connection)
    if tables and not problems:
        problems = filter_problems(connection, tables)
    if problems and progress.server == context.identity:
        note_logging_off(context, progress)
    return problems


def crash_warning(connection: Connection) -> str | None:
    """Returns a warning if a crash of the server would make the job read all tables again."""
    if unsafe := unsafe_settings(connection):
        return (
            f"MySQL has {unsafe}, so a crash can lose changes from its tables or its binlog. The "
            "job reads all tables again after such a crash. To avoid that, set sync_binlog and "
            "innodb_flush_log_at_trx_commit to 1."
        )
    return None


def _is_due(context: ReaderContext, progress: Progress) -> bool:
    period = min(max(context.config.commit_interval, _LEAST_SECONDS), _MOST_SECONDS)
    view = progress.server_view
    return view is None or not 0 <= time.time() - view.checked_at < period


def _is_stopped(progress: Progress) -> bool:
    return progress.server_view is not None and progress.server_view.is_stopped


def _look(context: ReaderContext, progress: Progress) -> ServerView:
    connection = context.connection
    [(clock,)] = query(connection, "SELECT UNIX_TIMESTAMP(NOW(6))")
    now, delay = time.time(), replica_delay(connection)
    source_time = now - delay.seconds
    if delay.is_stopped and progress.server_view:
        known = progress.server_view.source_time
        source_time = max(known, source_time) if delay.seconds else known
    origin = origin_time(connection, was_stopped=_is_stopped(progress))  # It must precede `end`.
    return ServerView(
        end=replace(current_position(connection), gtids=""),
        position=replace(progress.position, gtids=""),
        checked_at=now,
        clock_offset=float(clock) - now,
        unsafe=unsafe_settings(connection),
        source_time=source_time,
        origin_time=origin,
        is_stopped=delay.is_stopped,
    )


def _may_have_restarted(connection: Connection, before: ServerView) -> bool:
    uptime = float(global_status(connection, "uptime")["uptime"])
    return uptime < time.time() - before.checked_at + _UPTIME_SLACK


def _has_unlogged_gtids(context: ReaderContext, progress: Progress) -> bool:
    """Whether the server counts GTIDs as purged that were in no file up to the job's position."""
    if is_mariadb(context.connection):
        return False
    [(purged,)] = query(context.connection, "SELECT @@global.gtid_purged")
    if GtidSet(progress.position.gtids).covers(GtidSet(purged)):
        return False
    # A file can be purged while the job still has its events to read from the connection.
    return progress.position.file in BinlogSearch(context).sizes


def _unlogged_sessions(connection: Connection) -> frozenset[int]:
    """Returns the sessions that have turned off logging, as far as performance_schema shows."""
    sql = (
        "SELECT thread_id FROM performance_schema.variables_by_thread"
        " WHERE variable_name = 'sql_log_bin' AND variable_value = 'OFF'"
    )
    with suppress(pymysql.ProgrammingError, pymysql.OperationalError):
        return frozenset(thread for (thread,) in query(connection, sql))
    return frozenset()
