"""What the events of one operation mean together, for the sink tables that they concern."""

from collections.abc import Sequence

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.tables.placement import claims_by_table, name_clash
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model.events import (
    CreateTable,
    Event,
    FinishResnapshot,
    RenameTable,
    Reply,
    StartResnapshot,
    TruncateTable,
)
from beam_cdc.transforms.model.names import TableId, Target
from beam_cdc.transforms.model.slices import Slice


class OperationScope:
    """Knows each sink table's source tables, and which of those start over in this operation.

    Attributes:
      events: The operation's events, without those of the tables that are parked.
      parked: The replies that park the tables whose sink table's name is taken.
    """

    def __init__(self, client: Client, slice_: Slice, policy: EvolutionPolicy) -> None:
        self.policy = policy
        self._client = client
        left_out = {reply.table for reply in slice_.outcome.replies if reply.kind == "park"}
        claims = claims_by_table(client, [c for c in slice_.claims if c[0] not in left_out])
        self.parked = _clashes(claims, slice_.events)
        left_out = {reply.table for reply in self.parked}
        self.events = [event for event in slice_.events if event.table.id not in left_out]
        self._sources = {
            table: [source for source, _ in group if source not in left_out]
            for table, group in claims.items()
        }
        self._events: dict[TableId, list[Event]] = {}
        for event in self.events:
            self._events.setdefault(self.targets(event)[0], []).append(event)

    def targets(self, event: Event) -> list[TableId]:
        """Returns the sink table of an event, and after it the one that a rename leaves."""
        routed = [event.target or Target.of(event.table.id)]
        if isinstance(event, RenameTable):
            routed.append(event.old_target or Target.of(event.before.id))
        return [self._client.locate(target.id) for target in routed]

    def sources(self, table: TableId) -> list[TableId]:
        """Returns the source tables that the job sends to a sink table."""
        return self._sources.get(table, [])

    def size(self, table: TableId) -> int | None:
        """Returns a sink table's approximate bytes, if they are known and decide its buckets.

        The sources that have no event here count as much as the others do on average. If no event
        has a size, the table's present size in MaxCompute counts.
        """
        if self._client.settings.buckets != "auto":
            return None
        sizes = {e.table.id: e.size for e in self._events.get(table, ()) if e.size is not None}
        if sizes:
            return sum(sizes.values()) * max(len(self.sources(table)), len(sizes)) // len(sizes)
        status = self._client.statuses.of([table])[table]
        if isinstance(status, TransientError):
            raise status
        return None if isinstance(status, CdcError) else status.size or None

    def starts_over(self, table: TableId) -> bool:
        """Whether every source of a sink table starts over, so that none of its rows are needed."""
        emptied = {e.table.id for e in self._events.get(table, ()) if self._empties_source(e)}
        return emptied.issuperset(self.sources(table))

    def bystanders(self, table: TableId) -> list[TableId]:
        """Returns the sources of a sink table whose resnapshot neither starts nor ends here."""
        events = self._events.get(table, ())
        busy = {e.table.id for e in events if isinstance(e, StartResnapshot | FinishResnapshot)}
        return [source for source in self.sources(table) if source not in busy]

    def is_read_again(self, table: TableId) -> bool:
        """Whether all sources of a sink table get a resnapshot, and agree on key and partitions."""
        events = self._events.get(table, ())
        schemas = [e.table for e in events if isinstance(e, StartResnapshot) and not e.first]
        layouts = {(frozenset(map(column_name, s.key)), s.partition) for s in schemas}
        return len(layouts) == 1 and {s.id for s in schemas}.issuperset(self.sources(table))

    def independent_parts(self) -> list[list[Event]]:
        """Splits the events into parts that have no sink table and no source table in common."""
        parts: dict[tuple[str, TableId], _Part] = {}
        for index, event in enumerate(self.events):
            targets = self.targets(event)
            names = {("sink", table) for table in targets}
            names.update(("source", table) for table in event.source_tables)
            for table in targets:
                if ("sink", table) not in parts:
                    names.update(("source", source) for source in self.sources(table))
            part, *others = {parts[name] for name in names if name in parts} or [_Part()]
            part.indexes.append(index)
            for other in others:
                part.indexes += other.indexes
                names |= other.names
            part.names |= names
            parts.update(dict.fromkeys(names, part))
        distinct = dict.fromkeys(parts.values())
        return [[self.events[index] for index in sorted(part.indexes)] for part in distinct]

    def _empties_source(self, event: Event) -> bool:
        if isinstance(event, TruncateTable):
            return self.policy.allows("truncate.table")
        is_new = isinstance(event, CreateTable) and not event.resumed
        return is_new or isinstance(event, StartResnapshot)


class _Part:
    def __init__(self) -> None:
        self.indexes: list[int] = []
        self.names: set[tuple[str, TableId]] = set()


def _clashes(
    claims: dict[TableId, list[tuple[TableId, Target]]], events: Sequence[Event]
) -> list[Reply]:
    """Parks the newcomers among the source tables that would share a sink table by accident."""
    new = {event.table.id for event in events if event.introduces_table}
    restarted = {event.table.id for event in events if isinstance(event, StartResnapshot)}
    replies = []
    for table, group in claims.items():
        if problem := name_clash(table, group):
            sources = {source for source, _ in group}
            replies += [Reply(t, "park", problem) for t in (sources & new) or (sources & restarted)]
    return replies
