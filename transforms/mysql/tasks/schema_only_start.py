"""Starts a job at a position in the binlog, without a snapshot."""

import logging

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.events import CreateTable, Event
from beam_cdc.transforms.mysql.schema.catalog import database_charsets
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.seek.ddl_scan import scan_for_ddl
from beam_cdc.transforms.mysql.seek.start_position import start_position
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.definitions import settled_definitions
from beam_cdc.transforms.mysql.tasks.discovery import matching_tables

_log = logging.getLogger(__name__)


def start_without_snapshot(
    context: ReaderContext, history: SchemaHistory
) -> tuple[Progress, list[Event]]:
    """Returns the progress at the startup mode's position, and the events for its tables.

    MySQL tells only today's definitions. One of them held at the start too if no DDL lies in
    between. Any other table comes from the binlog if that creates it, and else gets a snapshot.
    """
    connection, is_captured = context.connection, context.config.tables.matches
    search = BinlogSearch(context)
    start = start_position(context, search)
    progress = Progress(context.identity, start.position, skip=start.skip, is_starting=True)
    history.charsets = database_charsets(connection)
    names = matching_tables(connection, context.config.tables)
    end = start.position
    for table, found, end in list(settled_definitions(context, progress, names, history)):  # noqa: B007
        if isinstance(found, TableError):
            raise found
        if found:
            history.definitions[table] = found
    scan = scan_for_ddl(search, start.position, end, history, is_captured)
    history.charsets |= dict.fromkeys(scan.recoded, "")
    for table, position in scan.changed.items():
        if table in history.definitions and table not in scan.created:
            reason = f"a statement at {position} changed it, so its earlier rows cannot be decoded"
            progress.mark_stale(table, reason)
            continue
        history.remove(table)
        if table not in scan.created:
            progress.update(table, position=end)
        if table in scan.written and is_captured(table):
            _log.warning(
                "The changes to %s before %s are left out: that table is gone, and so is its "
                "definition.",
                table,
                position,
            )
    events: list[Event] = []
    for table, definition in history.definitions.items():
        if is_captured(table):
            history.captured[table] = context.fingerprint(definition)
            stamp = f"{progress.server} {progress.position}"
            events.append(CreateTable(table=context.schema(definition), stamp=stamp, resumed=True))
            if definition.comments:  # The sink may have the table already, without them.
                history.unsent_comments[table] = dict.fromkeys(definition.comments, "")
    return progress, events
