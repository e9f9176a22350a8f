"""The documents of sink operations: table events that a sink applies in the background.

The source stores an operation's events before it sends them, so that a later run can send them
again. The worker that applies them keeps a report up to date, which the source reads.
"""

import time
import uuid
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from beam_cdc.transforms.model import events as event_types
from beam_cdc.transforms.model.events import Event, Reply
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.state_dir import StateDir, codec

EVENTS, REPORT = "events-", "operation-"

LEASE_SECONDS = 60.0
"""A worker whose report is older than this is taken for dead, and its events are sent again."""


@dataclass(frozen=True)
class _StoredEvents:
    events: tuple[tuple[str, dict[str, Any]], ...]


def store_events(state: StateDir, unit: int, events: Iterable[Event]) -> str:
    """Writes the events of a new operation, and returns the operation's name."""
    name = f"{EVENTS}{unit:012}-{uuid.uuid4().hex[:8]}"
    stored = ((type(e).__name__, codec(type(e)).dump_python(e, mode="json")) for e in events)
    state.write(name, _StoredEvents(tuple(stored)))
    return name


def load_events(state: StateDir, name: str) -> list[Event]:
    """Returns the events that `store_events` wrote."""
    if (stored := state.among_workers().read(name, _StoredEvents)) is None:
        raise state.damaged(name)
    return [codec(getattr(event_types, kind)).validate_python(e) for kind, e in stored.events]


def remove_events(state: StateDir, before: int, needed: Container[str]) -> None:
    """Deletes the events that were stored before a unit, except those of the needed operations."""
    earlier = (name for name in state.names(EVENTS) if name < f"{EVENTS}{before:012}")
    state.delete([name for name in earlier if name not in needed])


@dataclass
class PartReport:
    """How far one part of an operation has come. The parts run side by side.

    Attributes:
      sources: The source tables that wait for this part.
      targets: The sink tables that it changes. No other part may touch them meanwhile.
      statements: The sink's names for the statements that may be running, or on their way.
      replies: None until the part has ended.
      trouble: Why the part is being tried again, which it has been since `failing_since`.
    """

    sources: tuple[TableId, ...]
    targets: tuple[TableId, ...]
    statements: tuple[str, ...] = ()
    replies: tuple[Reply, ...] | None = None
    trouble: str = ""
    failing_since: float = 0.0

    def of_server(self, server: str) -> "PartReport":
        """Returns what concerns the tables of one server, under the names that they have there."""
        sources = tuple(table.local for table in self.sources if table.server == server)
        replies = None if self.replies is None else replies_to(server, self.replies)
        return replace(self, sources=sources, replies=replies)


@dataclass
class OperationReport:
    """What the worker that applies an operation last said about it.

    Attributes:
      run: The run that sent the operation.
      time: When the report was written.
      failure: Why the whole job must stop, if it must.
    """

    run: str
    parts: list[PartReport] = field(default_factory=list)
    time: float = 0.0
    failure: str = ""

    @property
    def has_ended(self) -> bool:
        return all(part.replies is not None for part in self.parts)

    def is_alive(self, run: str) -> bool:
        """Whether its worker belongs to this run, and is still at work."""
        return self.run == run and not self.failure and time.time() - self.time < LEASE_SECONDS


def replies_to(server: str, replies: Iterable[Reply]) -> tuple[Reply, ...]:
    """Returns the replies about the tables of one server, under the names that they have there."""
    return tuple(replace(r, table=r.table.local) for r in replies if r.table.server == server)


def report_name(unit: int) -> str:
    """Returns the name of the report on the operation that was sent in a unit."""
    return f"{REPORT}{unit:012}"


def reports(state: StateDir, before: int) -> Iterator[tuple[str, OperationReport]]:
    """Yields the names and reports of the operations that were sent before a unit."""
    for name in state.names(REPORT):
        if name < report_name(before) and (
            report := state.read(name, OperationReport, shared=True)
        ):
            yield name, report


def remove_reports(
    state: StateDir, before: int, awaited: Iterable[int | None], *, unfinished_too: bool
) -> None:
    """Deletes the reports from before a unit, except those of the units that are awaited.

    Args:
      unfinished_too: No operation is pending or still to come. One would have to wait for the
        statements that an unfinished report lists.
    """
    kept = {report_name(unit) for unit in awaited if unit is not None}
    for name, report in reports(state, before):
        if name not in kept and (report.has_ended or unfinished_too):
            state.delete([name])
