"""Starts each unit of a job with several servers, and does the work that concerns all of them."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from beam_cdc.transforms.mysql.servers import operations
from beam_cdc.transforms.mysql.servers.fleet import Fleet
from beam_cdc.transforms.mysql.servers.naming import logging_as
from beam_cdc.transforms.mysql.servers.operations import ServerState
from beam_cdc.transforms.mysql.servers.server_reader import Share
from beam_cdc.transforms.mysql.servers.unit import ServersTask
from beam_cdc.transforms.mysql.state.context import ReaderContext, Step
from beam_cdc.transforms.mysql.state.end_marker import ReaderEnd, ServersEnd, progresses_of
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.server_edits import removal_note
from beam_cdc.transforms.mysql.tasks.discovery import apply_edits
from beam_cdc.transforms.mysql.tasks.waiting import await_operations
from beam_cdc.transforms.state.checkpoint import Checkpoint

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServersCoordinator:
    """Sends a sink operation if one is due, and otherwise lets each server choose its task.

    Attributes:
      last: The last unit's end marker, without the markers of the servers.
      early_binlog: The binlog is read during the first snapshot too.
    """

    progresses: Mapping[str, Progress]
    last: ServersEnd
    early_binlog: bool

    @staticmethod
    def of(checkpoint: Checkpoint, early_binlog: bool) -> "ServersCoordinator":
        last = replace(ServersEnd.of(checkpoint) or ServersEnd({}, "", ""), servers={})
        return ServersCoordinator(progresses_of(checkpoint), last, early_binlog)

    def run(self, context: ReaderContext) -> Iterator[Step]:
        fleet, servers = Fleet.of(context), {}
        for reader in fleet.readers:
            reader.offline.unit = context.unit
            if progress := self.progresses.get(reader.name):
                servers[reader.name] = ServerState(reader.offline, progress.fork())
        if self.last.run != context.config.run:
            yield self._begin_run(context, servers)
            return
        if context.stopping.is_set():
            with ThreadPoolExecutor(len(fleet.readers)) as pool:
                list(pool.map(lambda server: await_operations(*server), servers.values()))
            yield replace(_end(context, servers, self.last), final=True, planning=False)
            return
        if not fleet.is_tidy:
            operations.remove_other_servers(context.state, context.config.source_names)
            fleet.is_tidy = True
        operations.remove_ended(context, self.progresses.values())
        if operation := operations.next_operation(context, servers):
            step = _end(context, servers, self.last, operation.name)
            yield replace(step, events=operation.events, captured=operation.captured)
            return
        down = {reader.name for reader in fleet.readers if fleet.is_down(reader)}
        operations.collect_results(context, {name: servers[name] for name in down & servers.keys()})
        operations.retry_together([servers[name] for name in servers if name not in down])
        progresses = {name: server.progress for name, server in servers.items()}
        shares = {
            name: Share(progresses.get(name), lag=self.last.lags.get(name))
            for name in context.config.source_names
        }
        yield from ServersTask(shares, self.last.first_run, self.early_binlog).run(context)

    def _begin_run(self, context: ReaderContext, servers: Mapping[str, ServerState]) -> Step:
        """Carries out the edits of the job, so that no server's old events follow a new route."""
        for name in sorted(self.progresses.keys() - servers.keys()):
            _log.warning("%s", removal_note(name))
        for name, (own, progress) in servers.items():
            history = own.load_history(progress)
            with logging_as(name):
                apply_edits(own, progress, history)
            own.save_history(history, progress)
        operations.collect_results(context, servers)
        run = context.config.run
        return _end(context, servers, ServersEnd({}, run, self.last.first_run if servers else run))


def _end(
    context: ReaderContext,
    servers: Mapping[str, ServerState],
    last: ServersEnd,
    operation: str = "",
) -> Step:
    """Returns the step that ends a unit in which no server was read."""
    ends = {
        name: ReaderEnd(server.progress, operation=operation) for name, server in servers.items()
    }
    markers = {
        name: ends.get(name, ReaderEnd()).end_marker() for name in context.config.source_names
    }
    return Step(end_marker=replace(last, servers=markers).end_marker(), planning=True)
