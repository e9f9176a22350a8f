"""Applies one event to one MaxCompute table. Applying it again after a crash is harmless."""

import logging

import pyarrow as pa

from beam_cdc.transforms.maxcompute.operations import old_values
from beam_cdc.transforms.maxcompute.operations.fills import PendingFills
from beam_cdc.transforms.maxcompute.operations.lookup import find_rows
from beam_cdc.transforms.maxcompute.operations.resnapshot import ResnapshotApplier
from beam_cdc.transforms.maxcompute.operations.sink_table import AHEAD, MISSING, SinkTable
from beam_cdc.transforms.maxcompute.tables.placement import Placement
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model import events
from beam_cdc.transforms.model.events import Reply

_log = logging.getLogger(__name__)


class EventApplier:
    """Checks who owns the table, and then does what the event's kind calls for."""

    def __init__(self, sink: SinkTable, fills: PendingFills, event: events.Event) -> None:
        self._sink = sink
        self._catalog = sink.catalog
        self._sql = sink.sql
        self._owners = sink.owners
        self._scope = sink.scope
        self._policy = sink.scope.policy
        self._placement = sink.placement
        self._fills = fills
        self._event = event
        self._schema = event.table

    def apply(self) -> list[Reply]:
        """Applies the event, and returns what the source has to do about it."""
        event, placement = self._event, self._placement
        if isinstance(event, events.CreateTable) and event.deferred and self._sink.live is None:
            return []
        if isinstance(event, events.CheckTable) and self._is_in_order(event):
            return []
        self._sql.finish_rebuild(placement)
        is_new = event.introduces_table or isinstance(event, events.PrepareTable)
        if is_new and self._owners.is_foreign(placement.table):
            sources = self._scope.sources(placement.table) or [placement.source]
            self._owners.admit(placement, self._policy.existing_rows, sources)
        elif not (isinstance(event, events.CheckTable) and event.adopting):
            self._owners.require_own(placement.table)
        notice = old_values.notice(self._catalog, self._sql, placement, event, self._policy)
        self._dispatch()
        if notice and all(reply.kind != "reread" for reply in self._sink.replies):
            _log.warning("%s", notice)
        if isinstance(event, events.CheckTable) and not (
            self._schema.key or self._sink.replies or self._sink.is_ahead
        ):
            self._owners.renew(placement.table)  # A replay would append this run's rows again.
        if is_new or isinstance(event, events.CheckTable | events.StartResnapshot):
            self._owners.join(placement, on_top=is_new and self._policy.existing_rows == "keep")
        return self._sink.replies

    def _dispatch(self) -> None:
        event, placement = self._event, self._placement
        match event:
            case events.CheckTable():
                self._check(event)
            case events.PrepareTable() | events.CreateTable() | events.AlterTable() if (
                self._sink.is_ahead
            ):
                self._sink.read_again(self._scope.sources(placement.table), AHEAD)
            case events.PrepareTable():
                self._sink.ensure()
            case events.CreateTable():
                self._sink.take_source(event)
            case events.AlterTable():
                self._alter(event)
            case events.CommentTable():
                self._sink.copy_comments(event.former)
            case events.RenameTable():
                self._rename(event)
            case events.FindRows():
                sources = self._scope.sources(placement.table)
                self._sink.replies.append(find_rows(self._catalog, placement, event, sources))
            case events.TruncateTable() if self._sink.applies("truncate.table"):
                self._sink.clear(placement, "it was truncated")
            case events.DropTable():
                self._drop(placement)
            case events.StartResnapshot():
                ResnapshotApplier(self._sink, self._schema).start(event)
            case events.FinishResnapshot():
                ResnapshotApplier(self._sink, self._schema).finish(event)

    def _is_in_order(self, event: events.CheckTable) -> bool:
        return (
            bool(self._schema.key)
            and not event.staged
            and self._owners.is_in_order(self._placement.table)
        )

    def _check(self, event: events.CheckTable) -> None:
        """Has a table read again unless the sink still has what the job wrote."""
        placement = self._placement
        if event.staged and self._catalog.stages(placement):
            if not self._owners.is_intact(placement.stage):
                self._sink.read_again(
                    [placement.source], "its staging table is missing or was replaced"
                )
        elif self._sink.live is None:
            self._sink.read_again([placement.source], MISSING)
        elif self._sink.is_ahead:
            self._sink.read_again([placement.source], AHEAD)
        elif not event.adopting and self._was_replaced():
            self._sink.read_again(
                self._scope.sources(placement.table), "its sink table was replaced"
            )

    def _was_replaced(self) -> bool:
        """Whether the table has lost its mark and its rows. Else only its comment was replaced."""
        table = self._placement.table
        return self._owners.is_unmarked(table) and not self._sql.has_rows(table)

    def _alter(self, event: events.AlterTable) -> None:
        placement = self._placement
        if self._sink.live is None:
            return self._sink.read_again([placement.source], MISSING)
        old = set(map(column_name, event.before.columns.names))
        new = set(map(column_name, event.table.columns.names))
        origins = {column_name(now): column_name(was) for now, was in event.origins.items()}
        renames = {was: now for now, was in origins.items() if was != now}
        dropped = old - set(origins.values())
        if (new - origins.keys() | set(renames.values())) & old:
            return self._sink.ask_for_rows("a column's name now stands for another column")
        is_renaming = bool(renames) and self._sink.applies("rename.column")
        if self._owners.has_others(placement):
            return self._alter_beside_others(bool(renames or dropped or event.fills))
        if renames or dropped:
            self._owners.renew(placement.table)
        if is_renaming and not placement.shared and not self._rename_columns(renames):
            return self._sink.ask_for_rows("MaxCompute would not rename a column")
        if not self._sink.fit(dropped):
            return self._sink.ask_for_rows("MaxCompute would not alter its table")
        values = {column_name(name): value for name, value in event.fills.items()}
        if placement.shared and dropped and self._sink.applies("drop.column"):
            self._sink.back_up(placement)
            values |= dict.fromkeys(dropped, pa.scalar(None))
        if placement.shared and (is_renaming or (placement.is_untagged_merge and values)):
            return self._sink.ask_for_rows("its old rows in a merged table changed")
        return self._fills.add(placement, values)

    def _alter_beside_others(self, changes_rows: bool) -> None:
        """Only adds and widens columns, since another job's rows keep their values."""
        if not self._sink.fit():
            self._sink.ask_for_rows("MaxCompute would not alter its table")
        elif changes_rows and self._schema.key:
            self._sink.replies.append(Reply(self._schema.id, "refresh", "its old rows changed"))

    def _rename_columns(self, renames: dict[str, str]) -> bool:
        live = self._sink.live
        have = {column.name for column in live.columns} if live else set()
        due = {old: new for old, new in renames.items() if old in have}
        return self._sql.rename_columns(self._placement.table, due)

    def _rename(self, event: events.RenameTable) -> None:
        old, new = self._catalog.of(event.before.id, event.old_target), self._placement
        if (old.table, old.tag) == (new.table, new.tag):
            return None
        self._owners.require_own(old.table)
        if self._sink.is_ahead or self._owners.is_ahead(old.table):
            self._drop(old)
            return self._sink.read_again([new.source], AHEAD)
        follows = self._sink.applies("drop.table")
        keeping = self._policy.existing_rows == "keep" and not self._sink.finds_own_rows
        is_on_top = new.is_untagged_merge or (keeping and self._sink.live is not None)
        if self._catalog.schema(old.table) is None and not is_on_top:
            return self._sink.ask_for_rows("its sink table may have been renamed already")
        is_movable = not (old.shared or new.shared) and old.table.database == new.table.database
        if follows and is_movable and self._sink.live is None:
            self._owners.require_alone(old, "renaming it")
            self._owners.renew(old.table)
            return self._sql.rename(old.table, new.table)
        if is_on_top:
            self._sink.ensure()
        replaces = not is_on_top and self._sink.must_replace()
        self._drop(old)
        reason = f"{old.source} was renamed to it"
        reply = Reply(new.source, "refresh" if is_on_top else "reread", reason, replaces=replaces)
        return self._sink.replies.append(reply)

    def _drop(self, placement: Placement) -> None:
        self._sql.drop(placement.stage)
        if not self._sink.applies("drop.table"):
            return
        if placement.shared:
            self._sink.clear(placement, "it was dropped or renamed")
        else:
            self._owners.require_alone(placement, "dropping it")
            self._sink.back_up(placement)
            self._sql.drop(placement.table)
