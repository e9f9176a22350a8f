"""The changes to a sink table that several kinds of event share. Each can be repeated safely."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.maxcompute.operations import old_values
from beam_cdc.transforms.maxcompute.operations.comments import copy_comments
from beam_cdc.transforms.maxcompute.operations.masking import masks
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership
from beam_cdc.transforms.maxcompute.tables import decisions
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.desired_schema import (
    evolved_schema,
    fresh_schema,
)
from beam_cdc.transforms.maxcompute.tables.literals import has_loose_text
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.maxcompute.types.names import quote
from beam_cdc.transforms.model import events
from beam_cdc.transforms.model.events import Reply
from beam_cdc.transforms.model.names import TableId

# These are reasons for a resnapshot, in words for the user.
MISSING = "its sink table is missing"
AHEAD = "its sink table is newer than the state directory, which was restored or copied"


class SinkTable:
    """The sink table of one event's source table.

    Where a change cannot be made in place, or is half made, it asks the source for a resnapshot.

    Attributes:
      replies: What the source has to do, as far as the event has been applied.
    """

    def __init__(
        self,
        catalog: SinkCatalog,
        sql: Statements,
        owners: Ownership,
        scope: OperationScope,
        event: events.Event,
    ) -> None:
        self.catalog = catalog
        self.sql = sql
        self.owners = owners
        self.scope = scope
        self.placement = catalog.of(event.table.id, event.target)
        self.replies: list[Reply] = []
        self._policy = scope.policy
        self._event = event
        self._schema = event.table

    @property
    def live(self) -> SinkSchema | None:
        """The sink table as it is now, or None if it does not exist."""
        return self.catalog.schema(self.placement.table)

    @property
    def is_ahead(self) -> bool:
        """Whether the table has had changes that the state directory knows nothing of."""
        return self.owners.is_ahead(self.placement.table)

    @property
    def finds_own_rows(self) -> bool:
        """Whether the rows that a new table finds are the job's own, as it skipped a DROP TABLE.

        So are those that it wrote before its state directory was restored.
        """
        return self.is_ahead or (self._event.returning and not self._policy.allows("drop.table"))

    def applies(self, tag: str) -> bool:
        """Whether the policy has this kind of change applied to the table."""
        return self._policy.applies(tag, self._schema.id)

    def read_again(self, sources: Iterable[TableId], reason: str) -> None:
        """Asks for a resnapshot of each of these source tables."""
        self.replies += (Reply(source, "reread", reason) for source in sources)

    def ask_for_rows(self, reason: str, *, replaces: bool = False) -> None:
        """Asks for a resnapshot. In a merge without tags, keyed rows come on top of the old."""
        is_on_top = self.placement.is_untagged_merge and bool(self._schema.key)
        reply = Reply(self._schema.id, "refresh" if is_on_top else "reread", reason)
        self.replies.append(replace(reply, replaces=replaces))

    def take_source(self, event: events.CreateTable) -> None:
        """Creates the table, or fits the one that exists and follows `--existing-rows`."""
        placement = self.placement
        if self.live is None:
            return self.make()
        skips_drops = not self._policy.allows("drop.table")
        own_rows = event.logged and skips_drops and (event.returning or placement.is_untagged_merge)
        if not (event.resumed or own_rows) and self.must_replace():
            if not placement.is_untagged_merge:
                return self.ask_for_rows("it replaces the rows that were there", replaces=True)
            self.clear(placement, "it replaces the rows that were there")
        if self.fit():
            return None if event.resumed else self.copy_comments()
        fallback = decisions.alter_fallback(
            self._policy, placement, resumed=event.resumed, own_rows=own_rows
        )
        live = self.live
        assert live is not None
        misfit = decisions.describe_misfit(live, self.wanted_schema(live), self._schema, placement)
        if fallback == "stop":
            raise decisions.cannot_alter(placement.table.name, placement, misfit)
        return self.ask_for_rows(f"the table that was there does not fit: {misfit}")

    def ensure(self) -> None:
        """Makes the sink table fit the source, and keeps any rows that it has."""
        self.take_source(events.CreateTable(table=self._schema, resumed=True))

    def make(self) -> None:
        """Creates the table. Raises TableError if the policy forbids that."""
        table = self.placement.table
        if not self.applies("create.table"):
            raise decisions.cannot_create(self.placement)
        self.sql.create(table, fresh_schema(self._schema, self.placement), self.scope.size(table))

    def must_replace(self) -> bool:
        """Whether a table that is new to the job finds rows in its placement that have to go."""
        placement = self.placement
        alone = self.scope.starts_over(placement.table)
        action = decisions.existing_rows_action(
            self._policy, placement, alone=alone, own_rows=self.finds_own_rows
        )
        if action == "keep" or self.live is None:
            return False
        if not self.sql.has_rows(placement.table, rows_of(placement)):
            return False
        if action == "stop":
            raise TableError(
                f"The MaxCompute table {placement.table.name} has rows already, and "
                f"{placement.source} is to be copied into it. Run with `--existing-rows replace` "
                "to replace them, or `--existing-rows keep` to write on top of them, or route to "
                "another table."
            )
        return True

    def fit(self, dropping: Collection[str] = ()) -> bool:
        """Has the table take the source's rows and keep its own. Returns whether it could."""
        live, placement = self.live, self.placement
        assert live is not None
        wanted = self.wanted_schema(live, dropping)
        if {column.name for column in live.columns} - {column.name for column in wanted.columns}:
            self.owners.renew(placement.table)
            self.back_up(placement)
        if self.sql.reshape(placement.table, wanted):
            return True
        if placement.shared:  # It holds other sources' rows, so it is rebuilt from its own rows.
            self.rebuild(wanted, [self.sql.select(placement.table, wanted)])
        return placement.shared

    def wanted_schema(
        self, live: SinkSchema, dropping: Collection[str] = (), exact: bool = False
    ) -> SinkSchema:
        """Returns the `evolved_schema`. Raises TableError if a merged table cannot have it."""
        placement = self.placement
        wanted = evolved_schema(
            live, self._schema, placement, self._policy, dropping=dropping, exact=exact
        )
        decisions.require_mergeable(live, wanted, placement)
        return wanted

    def rebuild(self, wanted: SinkSchema, selects: list[str]) -> None:
        """Replaces the table by a new one with the selected rows. Its grants are lost."""
        table = self.placement.table
        self.owners.require_alone(self.placement._replace(tag=None), "rebuilding it")
        self._ask_for_reformatted(wanted)
        with self.sql.rebuilding(self.placement, wanted, self.scope.size(table)) as successor:
            self.sql.overwrite(successor, selects, table, self.placement.stage)

    def _ask_for_reformatted(self, wanted: SinkSchema) -> None:
        """Has those sources read again whose values SQL turns into other text than uploads do."""
        live, placement = self.live, self.placement
        if live is None or not placement.shared:
            return
        types = {column.name: column.type for column in wanted.columns}
        texts = ", ".join(
            f"CAST({quote(column.name)} AS STRING)"
            for column in live.columns
            if types.get(column.name) in ("STRING", "BINARY") and has_loose_text(column.type)
        )
        if texts:
            sources = self.scope.sources(placement.table)
            if placement.tag is not None:
                tags = self.sql.tags(placement.table, f"COALESCE({texts}, NULL) IS NOT NULL")
                sources = [source for source in sources if str(source) in tags]
            reason = "a column of its merged table became text"
            self.replies += (Reply(source, "later", reason) for source in sources)

    def clear(self, placement: Placement, why: str) -> None:
        """Removes a source's rows, after a backup.

        A merge without tags cannot tell them from the others, so then all its sources are asked to
        start over, and the table is cleared when they do.
        """
        table, own = placement.table, rows_of(placement)
        self.owners.require_alone(placement, f"emptying it for {placement.source} ({why})")
        if placement.is_untagged_merge and not self.scope.starts_over(table):
            reason = (
                f"the rows of {placement.source} have to be replaced ({why}), and {table.name} "
                f"has no {TAG} column to tell them from those of other tables"
            )
            sources, replaces = self.scope.sources(table), not self._schema.key
            self.replies += (Reply(each, "reread", reason, replaces=replaces) for each in sources)
        elif self.catalog.schema(table) and self.sql.has_rows(table, own):
            self.back_up(placement)
            self.sql.delete(table, own)

    def back_up(self, placement: Placement) -> None:
        """Copies a placement's rows to a table that expires, without any hidden values."""
        copy = placement.beside("backup", f"{placement.source!r} {self._event.stamp}")
        outdated = old_values.columns_among(self.catalog, placement, self._event.outdated)
        days, live = self._policy.backup_days, self.catalog.schema(placement.table)
        masked = masks(self._event, live.selected if live else ())
        self.sql.back_up(placement.table, copy, rows_of(placement), days, outdated, masked)
        if not self._event.introduces_table:  # Another job may have taken over in the meantime.
            self.catalog.forget(placement.table)
            self.owners.require_own(placement.table)

    def copy_comments(self, former: Mapping[str, str] | None = None) -> None:
        """Follows a change of comments, or by default adds those that the sink table lacks."""
        schema, table = self._schema, self.placement.table
        former = {name: "" for name, _ in schema.comments} if former is None else former
        copy_comments(self.catalog, self.sql, self._policy, table, schema, former)
