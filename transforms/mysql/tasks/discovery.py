"""Compares the job with the server: when a run starts, when the operator asks, and now and then."""

import logging
import time
from dataclasses import replace

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import Connection
from beam_cdc.transforms.mysql.client.server import filter_problems, logs_gtids, server_problems
from beam_cdc.transforms.mysql.client.visibility import visible_position
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.catalog import database_charsets, list_tables
from beam_cdc.transforms.mysql.schema.fingerprint import digest
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import NO_BINLOG, Progress
from beam_cdc.transforms.mysql.state.table_record import TableRecord
from beam_cdc.transforms.mysql.tasks import hidden_columns
from beam_cdc.transforms.mysql.tasks.cuts import carry_over
from beam_cdc.transforms.routing.patterns import TableFilter

_log = logging.getLogger(__name__)
_RECHECK_SECONDS = 600.0


def matching_tables(connection: Connection, patterns: TableFilter) -> list[TableId]:
    """Returns the tables that the patterns choose today."""
    return sorted(filter(patterns.matches, list_tables(connection)))


def source_problems(connection: Connection, config: SourceConfig, *, first: bool) -> list[str]:
    """Returns all that keeps the job from reading this server, each with its cure."""
    needs_binlog = config.startup.mode != "snapshot"
    problems = server_problems(connection, needs_binlog=needs_binlog)
    chosen = matching_tables(connection, config.tables)
    if first and not chosen:
        problems.append(
            f"No table on {config.server} matches {config.tables}. Check the pattern (all of "
            f"a database is `app_db.\\.*`), and that {config.server.username} may SELECT there."
        )
    if needs_binlog and not problems:
        problems += filter_problems(connection, chosen)
    return problems


def require_fit_source(context: ReaderContext, *, first: bool = False) -> None:
    """Stops the job if there are any `source_problems`."""
    if problems := source_problems(context.connection, context.config, first=first):
        raise CdcError("\n".join(problems))


def start_afresh(
    context: ReaderContext,
    earlier: Progress | None,
    history: SchemaHistory,
    everything: bool,
    reason: str = "all tables were asked for",
) -> Progress:
    """Returns progress at the end of the binlog, in which every table is still to be read."""
    connection = context.connection
    if context.config.startup.mode == "snapshot":
        position = BinlogPosition(NO_BINLOG, earlier.position.offset if earlier else 0)
    else:
        position = visible_position(connection)
    progress = Progress(context.identity, position, is_starting=earlier is None)
    progress.binlog_due = time.time() + context.config.commit_interval
    if earlier:
        progress.history, progress.snapshot_done = earlier.history, earlier.snapshot_done
        progress.has_checked_sink, progress.spending = earlier.has_checked_sink, earlier.spending
        for table, record in earlier.tables.items():
            if record.is_new:
                history.captured.pop(table, None)
            elif table not in history.definitions:  # No resnapshot would drop its sink table.
                for operation in sorted(record.operations):
                    progress.operations[operation] = None
                    progress.await_operation(table, operation)
    history.charsets = database_charsets(connection)
    history.mismatched.clear()
    for table in [*matching_tables(connection, context.config.tables), *history.definitions]:
        progress.mark_stale(table, reason, replaces=everything)
    if earlier:
        carry_over(context.config.history, earlier, progress, history)
    if everything:
        progress.grant_resnapshots(progress.tables)
    return progress


def start_run(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Carries out what was edited in the job since the last run, and retries what had failed."""
    config = context.config
    require_fit_source(context, first=not progress.history)
    apply_edits(context, progress, history)
    if not config.source_name:  # Several servers share their operations, and send them together.
        progress.operations = dict.fromkeys(progress.operations)
    for table, record in list(progress.tables.items()):
        rejected = tuple(replace(rows, is_logged=False) for rows in record.rejected)
        progress.update(
            table, failure=None, rejected=rejected, recheck=bool(rejected), rests_until=0.0
        )
    if progress.run:
        progress.binlog_due = 0.0
    progress.run, progress.resnapshots = config.run, {}
    progress.times = replace(progress.times, patterns=config.tables.outline)
    progress.audit_due, progress.checked_at = 0.0, time.time()
    if progress.has_binlog:
        progress.by_gtid = logs_gtids(context.connection)
    else:  # Events are told apart by their position, so each run needs its own.
        progress.position = BinlogPosition(NO_BINLOG, progress.position.offset + 1)
        for table, record in list(progress.tables.items()):
            progress.update(table, position=record.position and progress.position)
    progress.goal = context.binlog_end(progress)


def recheck_source(context: ReaderContext, progress: Progress) -> None:
    """Checks the server now and then, as it may have been given another role or other options."""
    if time.time() - progress.checked_at > _RECHECK_SECONDS:
        require_fit_source(context)
        progress.checked_at = time.time()


def tables_with_new_destination(config: SourceConfig, history: SchemaHistory) -> set[TableId]:
    """Returns the captured tables that an edit of the job sends elsewhere, or transforms anew."""
    captured = history.captured.items()
    return {t for t, stored in captured if not _is_destination(config, t, stored.destination)}


def _is_destination(config: SourceConfig, table: TableId, stored: str) -> bool:
    """Whether a stored digest, perhaps of an earlier release, is that of this run's destination."""
    ways = (config.destination, *config.former_destinations)
    return any(stored == digest(describe(table)) for describe in ways)


def _upgrade_fingerprints(config: SourceConfig, history: SchemaHistory) -> None:
    """Replaces the digests of earlier releases that stand for this run's destinations."""

    def upgraded(table: TableId, stored: str) -> str:
        is_same = _is_destination(config, table, stored)
        return digest(config.destination(table)) if is_same else stored

    for table, fingerprint in history.captured.items():
        destination = upgraded(table, fingerprint.destination)
        history.captured[table] = replace(fingerprint, destination=destination)
    for table, destination in history.departed.items():
        history.departed[table] = upgraded(table, destination)


def apply_edits(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Makes the tables stale that an edit of the job concerns, and forgets those that have left.

    It changes only its arguments, so `beam-cdc check` calls it to see what a run would do.
    """
    config = context.config
    _upgrade_fingerprints(config, history)
    for table, stored in list(history.captured.items()):
        now = context.fingerprint(history.definitions[table])
        hidden_columns.note_edit(history, table, stored.treatments, now.treatments)
        if not config.tables.matches(table):
            _log.info("%s is no longer captured. Its sink table stays as it is.", table)
            del history.captured[table]
            _forget_sink(progress, table)
        elif now.destination != stored.destination:
            del history.captured[table]
            _forget_sink(progress, table)
            progress.mark_stale(table, "its route, its transform or the project has changed")
        elif now.treatments != stored.treatments:
            progress.mark_stale(table, "its `table-settings` or the hash key have changed")
        elif now.values != stored.values:
            progress.mark_stale(table, "its values are read in a new way")
    for table in history.definitions.keys() - history.captured.keys():
        if config.tables.matches(table) and not progress[table].parking:
            progress.mark_stale(table, "it is new to the job")
    graph = history.graph()
    needed = set(filter(config.tables.matches, history.definitions))
    needed = needed.union(*map(graph.ancestors, needed))
    for table in history.definitions.keys() - needed:
        history.remove(table)
    for table, record in list(progress.tables.items()):
        if table not in needed and not config.tables.matches(table):
            _forget_sink(progress, table)
            progress[table] = TableRecord()
        elif (
            record.operations
            and table not in history.captured
            and history.departed.get(table) != digest(config.destination(table))
        ):
            _forget_sink(progress, table)  # Its pending drop was meant for another sink table.


def _forget_sink(progress: Progress, table: TableId) -> None:
    """Drops all work for the sink table that a table had. Only its place in the stream stays."""
    for operation in progress[table].operations:
        progress.release(operation, [table])
    record = progress[table]
    progress[table] = TableRecord(record.stream, record.position, resnapshot=record.resnapshot)
    if record.deferred or record.repair:  # Its descendants get a resnapshot in place of the repair.
        progress.update(table, owes_descendants=True)
