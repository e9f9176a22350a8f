"""MaxCompute's side of schema evolution: it turns a slice's events into an operation's parts."""

import threading
from dataclasses import replace
from functools import partial

from beam_cdc.transforms.errors import ConfigError, TableError
from beam_cdc.transforms.evolution.background import Part, StatementLog
from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.cdc.sessions import end_leftover_sessions
from beam_cdc.transforms.maxcompute.cdc.sizes import TableSizes
from beam_cdc.transforms.maxcompute.client.client import Refused, client_for
from beam_cdc.transforms.maxcompute.history.companion_applier import (
    ONLY_COMPANIONS,
    CompanionApplier,
)
from beam_cdc.transforms.maxcompute.operations.applier import EventApplier
from beam_cdc.transforms.maxcompute.operations.billing import Bill
from beam_cdc.transforms.maxcompute.operations.fills import PendingFills
from beam_cdc.transforms.maxcompute.operations.flink_takeover import take_over
from beam_cdc.transforms.maxcompute.operations.idle_events import busy_parts
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership, writer_of
from beam_cdc.transforms.maxcompute.operations.sink_table import SinkTable
from beam_cdc.transforms.maxcompute.operations.table_options import apply_options
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject
from beam_cdc.transforms.maxcompute.tables.companion_layout import CHANGELOG
from beam_cdc.transforms.maxcompute.tables.placement import SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model.changes import Changes
from beam_cdc.transforms.model.events import (
    AlterTable,
    CheckTable,
    CompactTable,
    CreateTable,
    DropTable,
    Event,
    FinishResnapshot,
    MeasureTable,
    Reply,
    StartResnapshot,
)
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.slices import Slice
from beam_cdc.transforms.state.checkpoint import JobState

# These errors concern the table at hand. Any other, such as a wrong access key, stops the job.
_TABLE_ERRORS = (TableError, Refused, ConfigError)


class MaxComputeTables:
    """The `SinkTables` of one project."""

    def __init__(self, settings: MaxComputeProject) -> None:
        self._settings = settings
        self._seen: tuple[int, SinkCatalog] | None = None

    def plan(self, slice_: Slice, policy: EvolutionPolicy) -> tuple[list[Part], list[Reply]]:
        operation = _Operation(self._settings, slice_, policy)
        return operation.parts(), operation.scope.parked

    def trim(self, changes: Changes, unit: int) -> Changes:
        if self._seen is None or self._seen[0] != unit:
            self._seen = unit, SinkCatalog(client_for(self._settings))
        catalog = self._seen[1]
        placement = catalog.of(changes.table.id, changes.target)
        live = catalog.schema(catalog.written(placement, changes.staged))
        if live is None:
            return changes
        have = {column.name for column in live.selected}
        rows = changes.rows.select([n for n in changes.rows.schema.names if column_name(n) in have])
        return replace(changes, rows=rows, table=replace(changes.table, columns=rows.schema))


class _Operation:
    def __init__(self, settings: MaxComputeProject, slice_: Slice, policy: EvolutionPolicy) -> None:
        self._client = client_for(settings)
        self._sequence = sequence = slice_.sequence
        checkpoint = JobState(sequence.state_dir).checkpoint_of(sequence.run)
        self._checkpoint = replace(checkpoint, unit=sequence.unit)
        self.scope = OperationScope(self._client, slice_, policy)
        self._resumed = [e for e in self.scope.events if isinstance(e, CreateTable) and e.resumed]
        self._servers = len({source.server for source, _ in slice_.claims}) or 1
        self._taking_over = threading.Lock()

    def parts(self) -> list[Part]:
        """Returns the parts that have something to do."""
        state = JobState(self._sequence.state_dir)
        return list(map(self._part, busy_parts(self._client, self.scope, state, self._checkpoint)))

    def _part(self, events: list[Event]) -> Part:
        """Returns the part for some events. All sources of their sink tables must wait for it."""
        targets = tuple({table for event in events for table in self.scope.targets(event)})
        sources = {table for event in events for table in event.source_tables}
        sources = sources.union(*map(self.scope.sources, targets))
        bill = Bill(self._client, self.scope, events, self._servers)
        apply = partial(bill.attempt, partial(self._apply, events, targets, bill))
        return Part(tuple(sources), targets, apply, self._client.outwait)

    def _apply(
        self, events: list[Event], targets: tuple[TableId, ...], bill: Bill, log: StatementLog
    ) -> list[Reply]:
        self._take_over(log)
        catalog = SinkCatalog(self._client)
        sql = Statements(catalog, log, writer_of(self._checkpoint))
        owners = Ownership(catalog, sql, self._checkpoint)
        stages = (catalog.staging_table(e.table.id, e.target) for e in events)
        changelogs = map(CHANGELOG.table, targets)
        state, unit = JobState(self._sequence.state_dir), self._sequence.unit
        end_leftover_sessions(self._client.settings, state, unit, {*targets, *stages, *changelogs})
        for event in events:
            if isinstance(event, CompactTable):
                bill.compact(event, catalog, owners, log)
        events = [event for event in events if not isinstance(event, MeasureTable | CompactTable)]
        keyless = [event for event in events if not event.table.key]
        appended = {table for event in keyless for table in self.scope.targets(event)}
        appended.update(catalog.staging_table(e.table.id, e.target) for e in keyless if _stages(e))
        with (
            bill.running(),
            TableSizes(self._client, state, self._checkpoint).changing(appended, owners),
        ):
            replies = self._apply_events(events, catalog, sql, owners, bill)
        return bill.replies() + replies

    def _apply_events(
        self,
        events: list[Event],
        catalog: SinkCatalog,
        sql: Statements,
        owners: Ownership,
        bill: Bill,
    ) -> list[Reply]:
        fills = PendingFills(sql)
        replies: list[Reply] = []
        for event in (event for event in events if not isinstance(event, ONLY_COMPANIONS)):
            if not isinstance(event, AlterTable):
                replies += fills.run()
            if any(reply.kind == "park" and reply.table == event.table.id for reply in replies):
                continue
            bill.turn_to(event)
            try:
                sink = SinkTable(catalog, sql, owners, self.scope, event)
                replies += EventApplier(sink, fills, event).apply()
                replies += _merge_replies(catalog, event)
            except _TABLE_ERRORS as error:
                replies.append(Reply(event.table.id, "park", str(error)))
        replies += fills.run()
        bill.turn_to(next((e for e in events if isinstance(e, ONLY_COMPANIONS)), None))
        replies += CompanionApplier(catalog, sql, owners, self.scope).apply(events, replies)
        parked = {reply.table for reply in replies if reply.kind == "park"}
        apply_options(catalog, sql, self.scope, (e for e in events if e.table.id not in parked))
        return replies

    def _take_over(self, log: StatementLog) -> None:
        """Checks all tables that Flink CDC may have filled, before any part changes one of them."""
        with self._taking_over:
            if self._resumed:
                catalog = SinkCatalog(self._client)
                take_over(catalog, Statements(catalog, log), self._resumed)
                self._resumed = []


def _merge_replies(catalog: SinkCatalog, event: Event) -> list[Reply]:
    """Tells a source if its deletes can remove the rows of other sources."""
    columns = event.key_sources
    if columns is None:
        columns = tuple(sorted(event.table.key, key=str.lower))
    if not columns or isinstance(event, DropTable):
        return []
    placement = catalog.of(event.table.id, event.target)
    reply = Reply(placement.source, "merged", str(placement.table), columns=columns)
    return [reply] if placement.is_untagged_merge else []


def _stages(event: Event) -> bool:
    """Whether an event concerns its table's staging table."""
    is_staged = isinstance(event, CheckTable) and event.staged
    return is_staged or isinstance(event, StartResnapshot | FinishResnapshot)
