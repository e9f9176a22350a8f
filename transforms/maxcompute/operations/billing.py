"""Works out what one part of an operation has cost, and measures and compacts its tables."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.evolution.background import StatementLog
from beam_cdc.transforms.maxcompute.client.client import Client, Refused
from beam_cdc.transforms.maxcompute.client.metering import Meter, metered, switch_meter
from beam_cdc.transforms.maxcompute.client.statuses import TableStatus
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership
from beam_cdc.transforms.maxcompute.tables.placement import SinkCatalog
from beam_cdc.transforms.model import events
from beam_cdc.transforms.model.costs import Cost, Work, size_text
from beam_cdc.transforms.model.events import Event, Reply
from beam_cdc.transforms.model.names import TableId

_log = logging.getLogger(__name__)
_WORK: dict[type[Event], Work] = {
    events.FindRows: "search",
    events.StartResnapshot: "resnapshot",
    events.FinishResnapshot: "resnapshot",
    events.CompactTable: "compaction",
    events.AlterTable: "ddl",
    events.RenameTable: "ddl",
    events.TruncateTable: "ddl",
    events.DropTable: "ddl",
    events.CheckTable: "ddl",
    events.UpdateChangelog: "ddl",
}
_MEASURED = (events.FindRows, events.MeasureTable, events.CompactTable)
_PROMPT_TRIES = 3
_LONGEST_PAUSE = 4 * 3600.0
_NOTHING_TO_DO = re.compile("Nothing found to merge|No DeltaFile found")


def compaction_of(client: Client, table: TableId) -> str:
    """Returns the statement that drops the old versions of a Delta table's rows."""
    name = ".".join(filter(None, [client.settings.project, table.database, table.name]))
    return f"ALTER TABLE {name} COMPACT MAJOR"


class Bill:
    """The meters of one part's events. They run on through all tries of the part.

    Args:
      servers: How many servers share the job's budget.
    """

    def __init__(
        self, client: Client, scope: OperationScope, part: Sequence[Event], servers: int
    ) -> None:
        self._client = client
        self._scope = scope
        self._events = part
        self._meters = {id(event): Meter() for event in part}
        self._compacted: set[TableId] = set()
        self._billed_failures, self._next_try, self._trouble = 0, 0.0, ""
        settings = client.settings
        self._terms = Cost(settings.scan_budget // servers, settings.compaction_interval)

    def attempt(
        self, apply: Callable[[StatementLog], list[Reply]], log: StatementLog
    ) -> list[Reply]:
        """Tries the part. If it keeps failing after billed scans, the tries keep to the budget."""
        if time.time() < self._next_try:
            raise TransientError(self._trouble)
        before = self._scanned
        try:
            return apply(log)
        except TransientError as error:
            wasted = self._scanned - before
            self._billed_failures += wasted > 0
            if wasted and self._billed_failures >= _PROMPT_TRIES:
                pause = min(wasted * 86400 / max(self._terms.budget, 1), _LONGEST_PAUSE)
                self._next_try = time.time() + pause
                self._trouble = (
                    f"{error} Each try scans {size_text(wasted)}, so to keep within "
                    f"`sql.scan-budget` MaxCompute is asked only every {pause:,.0f} s, and at a "
                    "restart."
                )
            raise

    @property
    def _scanned(self) -> int:
        return sum(meter.scanned for meter in self._meters.values())

    def running(self) -> AbstractContextManager[None]:
        """Counts this thread's statements in the block, each for the event whose turn it is."""
        return metered(self._meters[id(self._events[0])])

    def turn_to(self, event: Event | None) -> None:
        """Counts the further statements for an event, if one is given. Call it in `running`."""
        if event:
            switch_meter(self._meters[id(event)])

    def compact(
        self, event: Event, catalog: SinkCatalog, owners: Ownership, log: StatementLog
    ) -> None:
        """Tries once to compact an event's table. The table is as right without that."""
        [table] = self._scope.targets(event)
        live = catalog.schema(table)
        if table in self._compacted or not (live and live.key) or owners.is_foreign(table):
            return
        if owners.has_others(catalog.of(event.table.id, event.target)):
            return  # Another job's commit would fail.
        _log.info("Compacting %s", table.name)
        self._compacted.add(table)
        try:
            with metered(self._meters[id(event)]):
                self._client.execute(compaction_of(self._client, table), note=log.note)
        except Refused as error:
            if not _NOTHING_TO_DO.search(str(error)):
                _log.warning("%s The table goes on without a compaction.", error)

    def replies(self) -> list[Reply]:
        """Returns the cost of each source table and kind of work, or at least the sink's terms."""
        sinks: dict[TableId, set[str]] = {}
        for event in self._events:
            name = str(self._scope.targets(event)[0]).lstrip(".")
            sinks.setdefault(event.table.id, set()).add(name)
        costs: dict[tuple[TableId, Work], Cost] = {}
        for event in self._events:
            meter, source, work = self._meters[id(event)], event.table.id, _WORK.get(type(event))
            if not (meter.statements or isinstance(event, _MEASURED)):
                continue
            size = self._size(event) if meter.untold or isinstance(event, _MEASURED) else None
            blank = replace(
                self._terms, work=work or "other", sink=", ".join(sorted(sinks[source]))
            )
            cost = costs.get((source, blank.work), blank)
            costs[source, blank.work] = replace(
                cost,
                statements=cost.statements + meter.statements,
                scanned=cost.scanned + meter.scanned,
                untold=cost.untold + meter.untold,
                size=cost.size if size is None else (cost.size or 0) + size,
            )
        replies = [Reply(source, "cost", cost=cost) for (source, _), cost in costs.items()]
        told = {reply.table.server for reply in replies}
        untold = {source.server: source for source in sinks if source.server not in told}
        return replies + [Reply(source, "cost", cost=self._terms) for source in untold.values()]

    def _size(self, event: Event) -> int | None:
        """Returns the bytes of the event's sink table, or of its staging table if that is used."""
        tables = self._scope.targets(event)[:1]
        if isinstance(event, events.FindRows | events.MeasureTable) and event.staged:
            tables.append(SinkCatalog(self._client).staging_table(event.table.id, event.target))
        found = self._client.statuses.of(tables).values()
        sizes = (status.size for status in found if isinstance(status, TableStatus))
        return max((size for size in sizes if size is not None), default=None)
