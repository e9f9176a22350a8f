"""Sends the sink operations of several servers, and keeps the state that concerns all of them.

A statement on a merged table must wait for the rows of every server, and be made again after a
crash, even if some servers are down. So nothing here asks MySQL. A server's coordinator records an
operation as it always does. The operations that are due then become one *shared* operation, for
which the tables of any server can wait.
"""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from beam_cdc.transforms.model.events import Event, TakePeriodicSnapshot
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.servers.naming import named_event
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.hidden_columns import with_outdated_columns
from beam_cdc.transforms.mysql.tasks.operations import read_report, take_results, unsent_events
from beam_cdc.transforms.mysql.tasks.parking import due_for_retry
from beam_cdc.transforms.state import operations
from beam_cdc.transforms.state.checkpoint import JobState
from beam_cdc.transforms.state.state_dir import OWN_PREFIXES

_SHARED = "shared-"
_ALL = "_all"  # No server has this name. The events of shared operations are stored under it.


class ServerState(NamedTuple):
    """A server's progress, which may be changed, and a context that must not connect to it."""

    context: ReaderContext
    progress: Progress


class SharedOperation(NamedTuple):
    """An operation to send, and the tables that all servers send to the sink."""

    name: str
    events: tuple[Event, ...]
    captured: tuple[TableId, ...]


def collect_results(context: ReaderContext, servers: Mapping[str, ServerState]) -> None:
    """Acts on the sink's reports. All servers see the same version of each."""
    read = cache(partial(read_report, context.state))
    for server in servers.values():
        take_results(server.context.config, server.progress, read)


def next_operation(
    context: ReaderContext, servers: Mapping[str, ServerState]
) -> SharedOperation | None:
    """Returns the operation that this unit has to send, if any, and notes it as sent."""
    if not any(_unsent(server.progress) for server in servers.values()):
        return None
    # What has ended is not sent again, so its replies would be lost for a server that lacks them.
    collect_results(context, servers)
    unsent = [name for server in servers.values() for name in _unsent(server.progress)]
    if not unsent:
        return None
    if name := min((name for name in unsent if name.startswith(_SHARED)), default=""):
        events = _still_awaited(context.state, servers, name)
    else:
        name, events = _share_oldest(context, servers)
    captured: list[TableId] = []
    for source, (own, progress) in servers.items():
        progress.operations[name] = context.unit
        tables = own.load_history(progress).captured
        captured += (table.on(source) for table in tables if not progress[table].parking)
    return SharedOperation(name, _with_servers(events, servers), tuple(captured))


def _with_servers(events: list[Event], servers: Mapping[str, ServerState]) -> tuple[Event, ...]:
    """Tells the periodic snapshots which servers they wait for. A parked source counts too.

    A server that is past a period and owes nothing is not waited for. It has either added its rows,
    or got the table only later.
    """
    if not any(isinstance(event, TakePeriodicSnapshot) for event in events):
        return tuple(events)
    found: dict[object, dict[str, float]] = {}  # Up to when each server has done its part.
    for source, (context, progress) in servers.items():
        plan = context.config.history
        owing = {table for cut in progress.cuts for table in cut.owing | cut.sent}
        for table in context.load_history(progress).captured:
            done = 0 if table in owing else progress.period_began
            for target in plan.merges(table) if plan.of(table).period else ():
                times = found.setdefault((target.id, plan.of(table).period), {})
                times[source] = min(times.get(source, done), done)

    def told(event: TakePeriodicSnapshot) -> Event:
        context, progress = servers[event.table.id.server]
        plan, table = context.config.history, event.table.id.local
        end = max((cut.time for cut in progress.cuts if table in cut.sent), default=math.inf)
        merges = ((target.id, plan.of(table).period) for target in plan.merges(table))
        pairs = (
            (merge[0], source)
            for merge in merges
            for source, done in sorted(found.get(merge, {}).items())
            if done < end
        )
        return replace(event, servers=tuple(pairs))

    return tuple(told(e) if isinstance(e, TakePeriodicSnapshot) else e for e in events)


def _unsent(progress: Progress) -> list[str]:
    return [name for name, unit in progress.operations.items() if unit is None]


def _still_awaited(state: JobState, servers: Mapping[str, ServerState], name: str) -> list[Event]:
    """Returns the events of a shared operation that have to be sent again."""
    stored = operations.load_events(state.of_server(_ALL), name.removeprefix(_SHARED))
    events: list[Event] = []
    for source, (context, progress) in servers.items():
        own = [named_event(event, "") for event in stored if event.table.id.server == source]
        awaited = [event for event in own if name in progress[event.table.id].operations]
        marked = with_outdated_columns(context.load_history(progress), awaited)
        events += (named_event(event, source) for event in marked)
    return events


def _share_oldest(
    context: ReaderContext, servers: Mapping[str, ServerState]
) -> tuple[str, list[Event]]:
    """Makes one operation of each server's oldest, so that the sink sees their events together."""
    oldest = {
        source: names[0] for source in servers if (names := _unsent(servers[source].progress))
    }
    events = [
        named_event(event, source)
        for source, own in oldest.items()
        for event in unsent_events(*servers[source], own)
    ]
    name = _SHARED + operations.store_events(context.state.of_server(_ALL), context.unit, events)
    for source, own in oldest.items():
        progress = servers[source].progress
        del progress.operations[own]
        for table, record in list(progress.tables.items()):
            if own in record.operations:
                progress.update(table, operations=record.operations - {own} | {name})
    return name, events


def remove_ended(context: ReaderContext, committed: Collection[Progress]) -> None:
    """Deletes the documents of the shared operations that no server needs."""
    state = context.state.within(1.0).of_server(_ALL)
    pending = [operation for progress in committed for operation in progress.operations.items()]
    operations.remove_events(
        state, context.unit, {name.removeprefix(_SHARED) for name, _ in pending}
    )
    # A server that has yet to begin this run still has to send the check of its sink tables.
    is_settled = not pending and all(progress.run == context.config.run for progress in committed)
    awaited = (unit for _, unit in pending)
    operations.remove_reports(state, context.unit, awaited, unfinished_too=is_settled)


def remove_other_servers(state: JobState, names: Collection[str]) -> None:
    """Deletes the documents of the servers that have been removed from the job."""
    kept = {*names, _ALL}
    found = (name for prefix in OWN_PREFIXES for name in state.within(1.0).names(prefix))
    state.delete([name for name in found if name.rpartition("@")[2] not in kept])


def retry_together(servers: Collection[ServerState]) -> None:
    """Makes the parked sources of a merged table due whenever another is about to be read again.

    That table can be rebuilt only if all of its sources start over in one operation.
    """
    if not any(record.parking for _, progress in servers for record in progress.tables.values()):
        return
    histories = [context.load_history(progress) for context, progress in servers]
    merged: set[str] = set()
    for (context, progress), history in zip(servers, histories, strict=True):
        due = due_for_retry(context, progress, history, at_once=False)
        # One that was made due here may still be waiting for the budget, and must not call again.
        due = [table for table in due if (parking := progress[table].parking) and parking.since]
        due += (table for table, record in progress.tables.items() if record.is_stale)
        merged.update(history.captured[t].destination for t in due if t in history.captured)
    for (context, progress), history in zip(servers, histories, strict=True):
        rested = time.time() - context.config.commit_interval
        for table, record in list(progress.tables.items()):
            fingerprint = history.captured.get(table)
            is_wanted = fingerprint and fingerprint.destination in merged
            if is_wanted and record.parking and record.parking.since < rested:
                progress.update(table, parking=replace(record.parking, since=0.0))
