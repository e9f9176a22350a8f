"""Holds the schema history against the server, which is the judge of every definition.

A tracked definition can be wrong: the parser may have slipped, a statement may have half failed,
or DDL may have been kept out of the binlog. A table can be missing from the history for the same
reasons, or because it was added to the job.

The server shows only today's definitions, so a difference may just be DDL that is still ahead in
the binlog. It counts once the table has read the binlog up to where the difference was seen.
"""

import logging
import time

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.schema.catalog import definition_digests
from beam_cdc.transforms.mysql.schema.engines import merge_tables
from beam_cdc.transforms.mysql.schema.fingerprint import digest
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Cause, Difference, Stream
from beam_cdc.transforms.mysql.tasks.definitions import look_up
from beam_cdc.transforms.mysql.tasks.discovery import matching_tables

_log = logging.getLogger(__name__)
_LONGEST_PAUSE = 60.0
_PAUSE_PER_SECOND_OF_WORK = 100


def audit(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Compares the tables that are due, and makes those stale that differ for no logged reason."""
    digests: dict[TableId, str] = {}
    due = [table for table in progress.tables if _is_due(progress, table)]
    began = time.time()
    # Until the first wave no rows depend on a definition, and the wave checks those that it uses.
    is_early = bool(history.captured) and all(progress[t].is_unstarted for t in history.captured)
    if is_periodic := began >= progress.audit_due and not progress.is_starting:
        digests = _changed_tables(context, progress, history, is_early)
        _audit_merge_tables(context, progress, history)
        due += (table for table in digests if _may_differ(progress, table))
    differing = {}
    for table in dict.fromkeys(due):
        found = look_up(context, table)
        if found == history.definitions.get(table):
            progress.update(table, needs_audit=False, difference=None)
            if found and found.comments != history.definitions[table].comments:
                history.define(history.definitions[table].with_comments_of(found))
            if found and table in digests:
                history.audited[table] = digests[table]
        else:
            differing[table] = digest(repr(found))
    end = context.binlog_end(progress) if differing else progress.position
    for table, seen in differing.items():
        known = progress[table].difference
        if end <= progress.position_of(table) or (known and known.seen == seen):
            is_tracked = table in history.captured
            reason = (
                "its definition changed outside the binlog"
                if is_tracked
                else "it is new to the job"
            )
            progress.mark_wrong(table, reason)
            if is_tracked and not history.definitions[table].key:
                _log.warning(
                    "%s has no key, and its definition changed outside the binlog. Rows that it "
                    "got since then may have wrong values, and stay until `beam-cdc resync`.",
                    table,
                )
        else:
            progress.update(table, needs_audit=False, difference=Difference(end, seen))
    if is_periodic and not is_early:
        frugal = _PAUSE_PER_SECOND_OF_WORK * (time.time() - began)
        pause = min(max(2 * context.config.commit_interval, frugal), _LONGEST_PAUSE)
        progress.audit_due = time.time() + pause


def _audit_merge_tables(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Notes the MERGE tables. A new member of one may have been written through it."""
    found = merge_tables(context.connection, history.definitions) if progress.has_binlog else {}
    for merge, members in found.items():
        for table in members - history.merge_tables.get(merge, frozenset()):
            if not (progress[table].is_unstarted or progress[table].parking):
                cause = Cause(f"it is a member of the MERGE table {merge}", routine=True)
                progress[table] = progress[table].owing(cause)
    history.merge_tables = found


def _is_due(progress: Progress, table: TableId) -> bool:
    """Whether a live table has had DDL, or has reached the position of a difference."""
    record = progress[table]
    if record.stream is not Stream.LIVE or record.parking:
        return False
    if record.difference:
        return record.difference.position <= progress.position_of(table)
    return record.needs_audit


def _may_differ(progress: Progress, table: TableId) -> bool:
    """Whether a difference would be news. Stale and parked tables are looked up in any case."""
    record = progress[table]
    return not (record.is_stale or record.parking or record.difference)


def _changed_tables(
    context: ReaderContext, progress: Progress, history: SchemaHistory, only_new: bool
) -> dict[TableId, str]:
    """Returns the tables that the server may define otherwise, each with its present digest."""
    config = context.config
    chosen = matching_tables(context.connection, config.tables)
    changed = {table: "" for table in chosen if table not in history.definitions}
    if progress.has_binlog and config.startup.mode != "snapshot" and not only_new:
        databases = sorted({table.database for table in history.definitions})
        digests = definition_digests(context.connection, databases)
        for table in history.definitions:
            if (now := digests.get(table, "")) != history.audited.get(table):
                changed[table] = now
    return changed
