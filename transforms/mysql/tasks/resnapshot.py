"""Starts and finishes snapshots: of new tables, and of those that the binlog cannot keep equal."""

import logging
import time
from datetime import timedelta

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.events import (
    CreateTable,
    DropTable,
    Event,
    FinishResnapshot,
    StartResnapshot,
)
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Cause, Snapshot, TableRecord
from beam_cdc.transforms.mysql.tasks import hidden_columns
from beam_cdc.transforms.mysql.tasks.budget import Budget
from beam_cdc.transforms.mysql.tasks.definitions import Lookup, look_up, settled_definitions
from beam_cdc.transforms.mysql.tasks.groups import spread_staleness
from beam_cdc.transforms.mysql.tasks.parking import park_descendants
from beam_cdc.transforms.mysql.tasks.schema_log import differences
from beam_cdc.transforms.mysql.tasks.wave_planner import MOST_TABLES

_log = logging.getLogger(__name__)
_MOST_RESNAPSHOTS = 3
_WAS_PARKED = "it was parked"


def excused(progress: Progress) -> set[TableId]:
    """Returns the tables that a run which ends when it has caught up does not read yet again.

    What calls for one more resnapshot was logged after the run began, and may never stop coming.
    """
    return {table for table, count in progress.resnapshots.items() if count >= _MOST_RESNAPSHOTS}


def start_resnapshots(
    context: ReaderContext, progress: Progress, history: SchemaHistory, budget: Budget
) -> list[Event]:
    """Gives each stale table today's definition, and starts its snapshot if it is captured."""
    _end_rests(context, progress)
    owing = [table for table, record in progress.tables.items() if record.resnapshot]
    if not owing:
        return []
    graph, snapshots = history.graph(), progress.snapshots
    for table in budget.oldest_first(set(owing) - excused(progress)):
        record, descendants = progress[table], graph.descendants(table)
        is_free = descendants.union([table]).isdisjoint(snapshots) and not record.rests_until
        if record.resnapshot and is_free and budget.allows_resnapshot(table, descendants):
            progress[table] = record.stale(record.resnapshot)
    spread_staleness(progress, graph)
    busy = {graph.group(table) for table, record in progress.tables.items() if record.operations}
    stale = [t for t, r in progress.tables.items() if r.is_stale and graph.group(t) not in busy]
    found = list(settled_definitions(context, progress, budget.affordable(stale), history))
    for at, (table, lookup, position) in enumerate(found):
        if isinstance(lookup, Definition):
            lookup = hidden_columns.refuse_uncovered(context, history, progress[table], lookup)
            found[at] = table, lookup, position
    return _restart(context, progress, history, found)


def _end_rests(context: ReaderContext, progress: Progress) -> None:
    """A rest ends with a live unit, which leaves the sink table as fresh as it gets."""
    last_live_unit = progress.binlog_due - context.config.commit_interval
    for table, record in list(progress.tables.items()):
        if 0 < record.rests_until <= last_live_unit and not record.operations:
            progress.update(table, rests_until=0.0)


def retry_parked(
    context: ReaderContext, progress: Progress, history: SchemaHistory, tables: list[TableId]
) -> list[Event]:
    """Has parked tables read again, to see whether their cause has gone.

    A parent that is defined as before stays in the stream, so that its children need no resnapshot.
    """
    events: list[Event] = []
    parents = history.graph().children if tables else {}
    for table in tables:
        record, definition = progress[table], history.definitions.get(table)
        is_readable = record.parking and not record.parking.unreadable
        is_parent = table in parents and table in history.captured
        if definition and is_readable and is_parent and look_up(context, table) == definition:
            _log.info("Reading %s again: %s", table, _WAS_PARKED)
            snapshot = Snapshot((KeyRange(table),), staged=True, started=True)
            progress.update(table, parking=None, snapshot=snapshot)
            stamp = f"{progress.server} {progress.position}"
            schema = context.schema(definition)
            events.append(StartResnapshot(table=schema, stamp=stamp, reason=_WAS_PARKED))
        else:
            progress.mark_stale(table, _WAS_PARKED)
    return events


def finish_snapshots(
    context: ReaderContext, progress: Progress, history: SchemaHistory
) -> list[Event]:
    """Ends the snapshots that have no keys left, and returns the events that publish them."""
    events: list[Event] = []
    for table, snapshot in progress.snapshots.items():
        record = progress[table]
        if snapshot.ranges or record.operations or record.is_stale:
            continue
        progress.update(table, snapshot=None, times_parked=record.times_parked * snapshot.staged)
        if progress.snapshot_done:
            rows = f"{snapshot.rows:,} row{'s' * (snapshot.rows != 1)}"
            _log.info("The read of %s has ended after %s", table, rows)
        else:
            progress.snapshot_tables += 1
            progress.snapshot_rows += snapshot.rows
        if snapshot.routine and progress.snapshot_done and not context.config.ends_by_itself:
            progress.update(table, rests_until=time.time() + context.config.commit_interval)
        if snapshot.staged:
            events.append(
                FinishResnapshot(
                    table=context.schema(history.definitions[table]),
                    stamp=f"{progress.server} {record.snapshot_until or progress.position}",
                    first=snapshot.first,
                    routine=snapshot.routine,
                    replaces=snapshot.replaces,
                )
            )
    return events


def log_snapshot_summary(progress: Progress) -> None:
    """Logs what the first snapshot has read, in this run and in earlier ones."""
    tables, rows = progress.snapshot_tables, progress.snapshot_rows
    if not tables:
        return
    seconds = max(time.time() - progress.began, 1.0)
    parked = sum(record.parking is not None for record in progress.tables.values())
    _log.info(
        "The snapshot is complete: %s of %s in %s, at %s rows/s.%s",
        f"{rows:,} row{'s' * (rows != 1)}",
        f"{tables:,} table{'s' * (tables != 1)}",
        timedelta(seconds=round(seconds)),
        f"{rows / seconds:,.0f}",
        f" Parked tables: {parked:,}." if parked else "",
    )


def _restart(
    context: ReaderContext,
    progress: Progress,
    history: SchemaHistory,
    found: list[tuple[TableId, Lookup, BinlogPosition]],
) -> list[Event]:
    """Restarts tables from the definitions that were just read. The sink's drops come first."""
    events: list[Event] = []
    records = {table: progress[table] for table, _, _ in found}
    formers = {table: history.definitions.get(table) for table in records}
    for table, lookup, position in found:
        progress[table] = records[table].restarted(position, exists=lookup is not None)
        if isinstance(lookup, Definition):
            history.define(lookup)
            if lookup != formers[table]:
                history.mismatched.discard(table)
        elif lookup is None:
            if table in history.captured:
                schema = context.schema(history.definitions[table])
                events.append(DropTable(table=schema, stamp=f"{progress.server} {position}"))
            history.remove(table)
    graph = history.graph()
    for table, lookup, _ in found:
        if isinstance(lookup, TableError):
            progress.park(table, str(lookup), time.time(), unreadable=True)
    for table, record in list(progress.tables.items()):
        if record.parking and record.parking.unreadable and not record.is_stale:
            park_descendants(progress, graph, table, record.parking.reason)
    waiting = len(progress.snapshots)
    for table, lookup, _ in found:
        is_wanted = context.config.tables.matches(table) and not progress[table].parking
        if isinstance(lookup, Definition) and is_wanted:
            start = _SnapshotStart(context, progress, history, lookup, records[table])
            events.append(start.event(formers[table], deferred=waiting >= MOST_TABLES))
            waiting += 1
    return events


class _SnapshotStart:
    """Gives a restarted table its snapshot, and makes the event that tells the sink of it."""

    def __init__(
        self,
        context: ReaderContext,
        progress: Progress,
        history: SchemaHistory,
        definition: Definition,
        before: TableRecord,
    ) -> None:
        self._context = context
        self._progress = progress
        self._history = history
        self._definition = definition
        self._before = before

    def event(self, former: Definition | None, *, deferred: bool) -> Event:
        progress, table, before = self._progress, self._definition.id, self._before
        first = table not in self._history.captured
        self._history.captured[table] = self._context.fingerprint(self._definition)
        schema, whole = self._context.schema(self._definition), (KeyRange(table),)
        stamp = f"{progress.server} {progress[table].position}"
        if first and not progress.snapshot_done:
            progress.update(table, snapshot=Snapshot(whole, deferred=deferred))
            return CreateTable(table=schema, stamp=stamp, deferred=deferred)
        cause = before.resnapshot or Cause("another table refers to it")
        interrupted = before.snapshot
        routine = (
            cause.routine
            and self._definition == former
            and not before.parking
            and (interrupted is None or interrupted.routine)
        )
        changes = former and differences(former, self._definition)
        why = f"{cause.reason} ({changes})" if changes else cause.reason
        _log.info("Reading %s%s: %s", table, "" if first else " again", why)
        unpublished = first or bool(interrupted and interrupted.first)
        replaces = cause.replaces or bool(interrupted and interrupted.replaces)
        snapshot = Snapshot(
            whole, staged=True, first=unpublished, routine=routine, replaces=replaces
        )
        progress.update(table, snapshot=snapshot)
        if first or (replaces and not progress.snapshot_done):
            hidden_columns.note_foreign_rows(self._history, table)
        if not (schema.key or first or replaces):
            _log.info("%s has no key, so it gets only those missing rows that MySQL has now", table)
        if self._context.config.until_caught_up:
            progress.resnapshots[table] = progress.resnapshots.get(table, 0) + 1
        return StartResnapshot(
            table=schema,
            stamp=stamp,
            reason=cause.reason,
            first=first,
            routine=routine,
            replaces=replaces,
            returning=self._history.is_returning(table),
        )
