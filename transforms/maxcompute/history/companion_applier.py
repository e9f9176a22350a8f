"""Applies an operation's events to the companion tables, once the sink tables have had them."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from beam_cdc.transforms.errors import ConfigError, TableError
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.history.companions import CompanionTables
from beam_cdc.transforms.maxcompute.history.periodic_snapshots import PeriodicSnapshots
from beam_cdc.transforms.maxcompute.history.reconciliation import reconcile
from beam_cdc.transforms.maxcompute.operations.fills import PendingFills
from beam_cdc.transforms.maxcompute.operations.masking import masks
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership
from beam_cdc.transforms.maxcompute.operations.table_options import set_options
from beam_cdc.transforms.maxcompute.tables.companion_layout import CHANGELOG, Layout
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model import events
from beam_cdc.transforms.model.events import Event, Reply
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.periods import LEVELS

ONLY_COMPANIONS = events.UpdateChangelog | events.TakePeriodicSnapshot
"""The events that leave the sink table as it is."""
_ERRORS = (TableError, Refused, ConfigError)
_KEEP_COLUMNS = (
    events.TakePeriodicSnapshot
    | events.FindRows
    | events.TruncateTable
    | events.DropTable
    | events.CommentTable
)


class CompanionApplier:
    """Applies the events of one part of an operation. Doing so again after a crash is harmless."""

    def __init__(
        self, catalog: SinkCatalog, sql: Statements, owners: Ownership, scope: OperationScope
    ) -> None:
        self._catalog = catalog
        self._sql = sql
        self._owners = owners
        self._scope = scope
        self._tables = CompanionTables(catalog, sql, owners, scope)
        self._fills = PendingFills(sql)
        self._behind: set[TableId] = set()

    def apply(self, all_events: Sequence[Event], earlier: Collection[Reply]) -> list[Reply]:
        """Returns what the source has to do.

        Args:
          earlier: The replies that the sink tables have given to these events.
        """
        parked = {reply.table for reply in earlier if reply.kind == "park"}
        wrong = {reply.table for reply in earlier if reply.kind in ("reread", "refresh")}
        replies: list[Reply] = []
        chosen = [event for event in all_events if event.companions]
        for event in sorted(chosen, key=lambda event: isinstance(event, events.UpdateChangelog)):
            if event.table.id in parked or isinstance(event, _KEEP_COLUMNS):
                continue
            try:
                if isinstance(event, events.UpdateChangelog):
                    replies += self._fills.run()
                self._apply(event, is_right=event.table.id not in wrong)
            except _ERRORS as error:
                replies.append(Reply(event.table.id, "park", str(error)))
                parked.add(event.table.id)
        replies += self._fills.run()
        return replies + self._take_periodic_snapshots(
            [event for event in chosen if event.table.id not in parked | wrong]
        )

    def _take_periodic_snapshots(self, chosen: Sequence[Event]) -> list[Reply]:
        """Copies the sources of a sink table together, so that a merge needs one statement."""
        groups: dict[object, list[events.TakePeriodicSnapshot]] = defaultdict(list)
        for event in chosen:
            period = event.companions.period
            if not (isinstance(event, events.TakePeriodicSnapshot) and period):
                continue
            # The job may have got another kind of period since the event was stored.
            if len(event.periods[0].partition) == len(LEVELS[period]):
                groups[self._scope.targets(event)[0], period].append(event)
        replies = []
        for group in groups.values():
            try:
                self._owners.require_own(self._scope.targets(group[0])[0])
                PeriodicSnapshots(self._catalog, self._sql, self._tables, self._scope, group).take()
            except _ERRORS as error:
                replies += [Reply(event.table.id, "park", str(error)) for event in group]
        return replies

    def _apply(self, event: Event, *, is_right: bool) -> None:
        """If the sink table's rows are not right, it is read again, and its companions follow."""
        placement = self._catalog.of(event.table.id, event.target)
        if isinstance(event, events.UpdateChangelog):
            is_needed = not event.optional or placement.table in self._behind
            if is_right and is_needed and event.companions.changelog and not event.outdated:
                self._owners.require_own(placement.table)
                self._fit(CHANGELOG, placement, event)
                reconcile(self._catalog, self._sql, placement, event)
            return
        if period := event.companions.period:
            self._fit(Layout.of(period), placement, event)
        if event.companions.changelog:
            before = self._catalog.schema(CHANGELOG.table(placement.table))
            if self._fit(CHANGELOG, placement, event):
                self._behind.add(placement.table)
            elif isinstance(event, events.AlterTable) and is_right and before:
                self._fill(placement, event, before)

    def _fit(self, layout: Layout, placement: Placement, event: Event) -> bool:
        """Fits a companion to the table that takes the rows. Returns whether it was created."""
        is_staged = isinstance(event, events.StartResnapshot) or (
            isinstance(event, events.CheckTable) and event.staged
        )
        sink = self._catalog.schema(self._catalog.written(placement, is_staged))
        # The columns that have become hidden must not be copied. A new table has no earlier ones.
        if sink is None or (
            event.outdated and not (is_staged or isinstance(event, events.CreateTable))
        ):
            return False
        origins = event.origins if isinstance(event, events.AlterTable) else {}
        renames = {column_name(old): column_name(new) for new, old in origins.items()}
        outdated = self._outdated(placement, event) if layout is CHANGELOG else []
        is_new = self._tables.fit(layout, placement, sink, event.table.options, renames, outdated)
        options, table = dict(layout.options(event.table.options)), layout.table(placement.table)
        if isinstance(event, events.CheckTable) and options and not is_new:
            set_options(self._catalog, self._sql, table, options)
        return is_new

    def _outdated(self, placement: Placement, event: Event) -> list[str]:
        """Returns the changelog's columns that hold values from before they were hashed.

        Left in place, they would stand for rows that no later entry can name. Several servers
        read a table again one by one, so there the first sets the clear values of all aside.
        """
        table = CHANGELOG.table(placement.table)
        starts_over = not placement.shared or self._scope.starts_over(placement.table)
        is_one_table = len({source.local for source in self._scope.sources(placement.table)}) == 1
        if not (isinstance(event, events.StartResnapshot) and event.outdated):
            return []
        live = self._catalog.schema(table)
        names = {CHANGELOG.column(column_name(name)) for name in event.outdated}
        present = [column for column in live.columns if column.name in names] if live else []
        found = {column.name: f"{quote(column.name)} IS NOT NULL" for column in present}
        if not starts_over:
            masked = masks(event, present) if is_one_table else {}
            found = {name: f"{found[name]} AND {mask} IS NULL" for name, mask in masked.items()}
        return [name for name, condition in found.items() if self._sql.has_rows(table, condition)]

    def _fill(self, placement: Placement, event: events.AlterTable, before: SinkSchema) -> None:
        """Gives a changelog's entries the values that the old rows take in the new columns.

        A column that was dropped and has come back keeps the values of its entries. The rows that
        differ from those get new entries.
        """
        changelog = placement._replace(table=CHANGELOG.table(placement.table))
        live = self._catalog.schema(changelog.table)
        have = {column.name for column in live.columns} if live else set()
        added = {
            name: logged
            for name in event.table.columns.names
            if name not in event.origins
            if (logged := CHANGELOG.column(column_name(name))) and logged in have
        }
        known = [column.name for column in before.columns if column.name in added.values()]
        has_value = " OR ".join(f"{quote(name)} IS NOT NULL" for name in known)
        condition = " AND ".join(filter(None, [rows_of(placement), f"({has_value})"]))
        if known and self._sql.has_rows(changelog.table, condition):
            self._behind.add(placement.table)
        else:
            self._fills.add(changelog, {added[n]: v for n, v in event.fills.items() if n in added})
