"""Applies one event to one MaxCompute table. Applying it again after a crash is harmless."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.maxcompute.cdc import old_values
from beam_cdc.transforms.maxcompute.cdc.comments import copy_comments
from beam_cdc.transforms.maxcompute.cdc.fills import PendingFills
from beam_cdc.transforms.maxcompute.cdc.kept_rows import select_kept_rows
from beam_cdc.transforms.maxcompute.cdc.lookup import find_rows
from beam_cdc.transforms.maxcompute.cdc.masking import masks
from beam_cdc.transforms.maxcompute.cdc.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.cdc.ownership import Ownership
from beam_cdc.transforms.maxcompute.tables import decisions
from beam_cdc.transforms.maxcompute.tables.conditions import rows_not_of, rows_of
from beam_cdc.transforms.maxcompute.tables.desired_schema import (
    evolved_schema,
    fresh_schema,
    stage_schema,
)
from beam_cdc.transforms.maxcompute.tables.literals import has_loose_text, literals_for, text
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model import events
from beam_cdc.transforms.model.events import Reply
from beam_cdc.transforms.model.names import TableId

_log = logging.getLogger(__name__)
_MISSING = "its sink table is missing"
_AHEAD = "its sink table is newer than the state directory, which was restored or copied"


class EventApplier:
    """Asks the source for a resnapshot where a change cannot be made in place, or is half made."""

    def __init__(
        self,
        catalog: SinkCatalog,
        sql: Statements,
        fills: PendingFills,
        owners: Ownership,
        scope: OperationScope,
        event: events.Event,
    ) -> None:
        self._catalog = catalog
        self._sql = sql
        self._fills = fills
        self._owners = owners
        self._scope = scope
        self._policy = scope.policy
        self._event = event
        self._schema = event.table
        self._placement = catalog.of(event.table.id, event.target)
        self._replies: list[Reply] = []

    def apply(self) -> list[Reply]:
        """Applies the event, and returns what the source has to do about it."""
        event, placement = self._event, self._placement
        if isinstance(event, events.CreateTable) and event.deferred and self._live is None:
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
        if notice and all(reply.kind != "reread" for reply in self._replies):
            _log.warning("%s", notice)
        if isinstance(event, events.CheckTable) and not (
            self._schema.key or self._replies or self._is_ahead
        ):
            self._owners.renew(placement.table)  # A replay would append this run's rows again.
        if is_new or isinstance(event, events.CheckTable | events.StartResnapshot):
            self._owners.join(placement, on_top=is_new and self._policy.existing_rows == "keep")
        return self._replies

    def _dispatch(self) -> None:
        event, placement = self._event, self._placement
        match event:
            case events.CheckTable():
                self._check(event)
            case events.PrepareTable() | events.CreateTable() | events.AlterTable() if (
                self._is_ahead
            ):
                self._read_again(self._scope.sources(placement.table), _AHEAD)
            case events.PrepareTable():
                self._ensure_table()
            case events.CreateTable():
                self._create(event)
            case events.AlterTable():
                self._alter(event)
            case events.CommentTable():
                self._copy_comments(event.former)
            case events.RenameTable():
                self._rename(event)
            case events.FindRows():
                sources = self._scope.sources(placement.table)
                self._replies.append(find_rows(self._catalog, placement, event, sources))
            case events.TruncateTable() if self._applies("truncate.table"):
                self._clear(placement, "it was truncated")
            case events.DropTable():
                self._drop(placement)
            case events.StartResnapshot():
                self._start_resnapshot(event)
            case events.FinishResnapshot():
                self._finish_resnapshot(event)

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
                self._read_again([placement.source], "its staging table is missing or was replaced")
        elif self._live is None:
            self._read_again([placement.source], _MISSING)
        elif self._is_ahead:
            self._read_again([placement.source], _AHEAD)
        elif not event.adopting and self._was_replaced():
            self._read_again(self._scope.sources(placement.table), "its sink table was replaced")

    def _was_replaced(self) -> bool:
        """Whether the table has lost its mark and its rows. Else only its comment was replaced."""
        table = self._placement.table
        return self._owners.is_unmarked(table) and not self._sql.has_rows(table)

    @property
    def _is_ahead(self) -> bool:
        return self._owners.is_ahead(self._placement.table)

    def _read_again(self, sources: Iterable[TableId], reason: str) -> None:
        self._replies += (Reply(source, "reread", reason) for source in sources)

    @property
    def _live(self) -> SinkSchema | None:
        """The sink table as it is now, or None if it does not exist."""
        return self._catalog.schema(self._placement.table)

    def _applies(self, tag: str) -> bool:
        return self._policy.applies(tag, self._schema.id)

    def _ask_for_rows(self, reason: str, *, replaces: bool = False) -> None:
        """Asks for a resnapshot. In a merge without tags, keyed rows come on top of the old."""
        is_on_top = self._placement.is_untagged_merge and bool(self._schema.key)
        reply = Reply(self._schema.id, "refresh" if is_on_top else "reread", reason)
        self._replies.append(replace(reply, replaces=replaces))

    def _make_table(self) -> None:
        table = self._placement.table
        if not self._applies("create.table"):
            raise decisions.cannot_create(self._placement)
        self._sql.create(
            table, fresh_schema(self._schema, self._placement), self._scope.size(table)
        )

    def _copy_comments(self, former: Mapping[str, str] | None = None) -> None:
        """Follows a change of comments, or by default adds those that the sink table lacks."""
        schema, table = self._schema, self._placement.table
        former = {name: "" for name, _ in schema.comments} if former is None else former
        copy_comments(self._catalog, self._sql, self._policy, table, schema, former)

    def _ensure_table(self) -> None:
        """Makes the sink table fit the source, and keeps any rows that it has."""
        self._create(events.CreateTable(table=self._schema, resumed=True))

    @property
    def _finds_own_rows(self) -> bool:
        """Whether the rows that a new table finds are the job's own, as it skipped a DROP TABLE.

        So are those that it wrote before its state directory was restored.
        """
        return self._is_ahead or (self._event.returning and not self._policy.allows("drop.table"))

    def _must_replace(self) -> bool:
        """Whether a table that is new to the job finds rows in its placement that have to go."""
        placement = self._placement
        alone = self._scope.starts_over(placement.table)
        action = decisions.existing_rows_action(
            self._policy, placement, alone=alone, own_rows=self._finds_own_rows
        )
        if action == "keep" or self._live is None:
            return False
        if not self._sql.has_rows(placement.table, rows_of(placement)):
            return False
        if action == "stop":
            raise TableError(
                f"The MaxCompute table {placement.table.name} has rows already, and "
                f"{placement.source} is to be copied into it. Run with `--existing-rows replace` "
                "to replace them, or `--existing-rows keep` to write on top of them, or route to "
                "another table."
            )
        return True

    def _create(self, event: events.CreateTable) -> None:
        placement = self._placement
        if self._live is None:
            return self._make_table()
        skips_drops = not self._policy.allows("drop.table")
        own_rows = event.logged and skips_drops and (event.returning or placement.is_untagged_merge)
        if not (event.resumed or own_rows) and self._must_replace():
            if not placement.is_untagged_merge:
                return self._ask_for_rows("it replaces the rows that were there", replaces=True)
            self._clear(placement, "it replaces the rows that were there")
        if self._fit():
            return None if event.resumed else self._copy_comments()
        fallback = decisions.alter_fallback(
            self._policy, placement, resumed=event.resumed, own_rows=own_rows
        )
        live = self._live
        assert live is not None
        misfit = decisions.describe_misfit(live, self._wanted(live), self._schema, placement)
        if fallback == "stop":
            raise decisions.cannot_alter(placement.table.name, placement, misfit)
        return self._ask_for_rows(f"the table that was there does not fit: {misfit}")

    def _fit(self, dropping: Collection[str] = ()) -> bool:
        """Has the table take the source's rows and keep its own. Returns whether it could."""
        live, placement = self._live, self._placement
        assert live is not None
        wanted = self._wanted(live, dropping)
        if {column.name for column in live.columns} - {column.name for column in wanted.columns}:
            self._owners.renew(placement.table)
            self._back_up(placement)
        if self._sql.reshape(placement.table, wanted):
            return True
        if placement.shared:  # It holds other sources' rows, so it is rebuilt from its own rows.
            self._rebuild(wanted, [self._sql.select(placement.table, wanted)])
        return placement.shared

    def _wanted(
        self, live: SinkSchema, dropping: Collection[str] = (), exact: bool = False
    ) -> SinkSchema:
        placement = self._placement
        wanted = evolved_schema(
            live, self._schema, placement, self._policy, dropping=dropping, exact=exact
        )
        decisions.require_mergeable(live, wanted, placement)
        return wanted

    def _alter(self, event: events.AlterTable) -> None:
        placement = self._placement
        if self._live is None:
            return self._read_again([placement.source], _MISSING)
        old = set(map(column_name, event.before.columns.names))
        new = set(map(column_name, event.table.columns.names))
        origins = {column_name(now): column_name(was) for now, was in event.origins.items()}
        renames = {was: now for now, was in origins.items() if was != now}
        dropped = old - set(origins.values())
        if (new - origins.keys() | set(renames.values())) & old:
            return self._ask_for_rows("a column's name now stands for another column")
        is_renaming = bool(renames) and self._applies("rename.column")
        if self._owners.has_others(placement):
            return self._alter_beside_others(bool(renames or dropped or event.fills))
        if renames or dropped:
            self._owners.renew(placement.table)
        if is_renaming and not placement.shared and not self._rename_columns(renames):
            return self._ask_for_rows("MaxCompute would not rename a column")
        if not self._fit(dropped):
            return self._ask_for_rows("MaxCompute would not alter its table")
        values = {column_name(name): value for name, value in event.fills.items()}
        if placement.shared and dropped and self._applies("drop.column"):
            self._back_up(placement)
            values |= dict.fromkeys(dropped, pa.scalar(None))
        if placement.shared and (is_renaming or (placement.is_untagged_merge and values)):
            return self._ask_for_rows("its old rows in a merged table changed")
        return self._fills.add(placement, values)

    def _alter_beside_others(self, changes_rows: bool) -> None:
        """Only adds and widens columns, since another job's rows keep their values."""
        if not self._fit():
            self._ask_for_rows("MaxCompute would not alter its table")
        elif changes_rows and self._schema.key:
            self._replies.append(Reply(self._schema.id, "refresh", "its old rows changed"))

    def _rename_columns(self, renames: dict[str, str]) -> bool:
        live = self._live
        have = {column.name for column in live.columns} if live else set()
        due = {old: new for old, new in renames.items() if old in have}
        return self._sql.rename_columns(self._placement.table, due)

    def _rename(self, event: events.RenameTable) -> None:
        old, new = self._catalog.of(event.before.id, event.old_target), self._placement
        if (old.table, old.tag) == (new.table, new.tag):
            return None
        self._owners.require_own(old.table)
        if self._is_ahead or self._owners.is_ahead(old.table):
            self._drop(old)
            return self._read_again([new.source], _AHEAD)
        follows = self._applies("drop.table")
        keeping = self._policy.existing_rows == "keep" and not self._finds_own_rows
        is_on_top = new.is_untagged_merge or (keeping and self._live is not None)
        if self._catalog.schema(old.table) is None and not is_on_top:
            return self._ask_for_rows("its sink table may have been renamed already")
        is_movable = not (old.shared or new.shared) and old.table.database == new.table.database
        if follows and is_movable and self._live is None:
            self._owners.require_alone(old, "renaming it")
            self._owners.renew(old.table)
            return self._sql.rename(old.table, new.table)
        if is_on_top:
            self._ensure_table()
        replaces = not is_on_top and self._must_replace()
        self._drop(old)
        reason = f"{old.source} was renamed to it"
        reply = Reply(new.source, "refresh" if is_on_top else "reread", reason, replaces=replaces)
        return self._replies.append(reply)

    def _back_up(self, placement: Placement) -> None:
        copy = placement.beside("backup", f"{placement.source!r} {self._event.stamp}")
        outdated = old_values.columns_among(self._catalog, placement, self._event.outdated)
        days, live = self._policy.backup_days, self._catalog.schema(placement.table)
        masked = masks(self._event, live.selected if live else ())
        self._sql.back_up(placement.table, copy, rows_of(placement), days, outdated, masked)
        if not self._event.introduces_table:  # Another job may have taken over in the meantime.
            self._catalog.forget(placement.table)
            self._owners.require_own(placement.table)

    def _clear(self, placement: Placement, why: str) -> None:
        """Removes a source's rows, after a backup.

        A merge without tags cannot tell them from the others, so then all its sources are asked to
        start over, and the table is cleared when they do.
        """
        table, own = placement.table, rows_of(placement)
        self._owners.require_alone(placement, f"emptying it for {placement.source} ({why})")
        if placement.is_untagged_merge and not self._scope.starts_over(table):
            reason = (
                f"the rows of {placement.source} have to be replaced ({why}), and {table.name} "
                f"has no {TAG} column to tell them from those of other tables"
            )
            sources, replaces = self._scope.sources(table), not self._schema.key
            self._replies += (Reply(each, "reread", reason, replaces=replaces) for each in sources)
        elif self._catalog.schema(table) and self._sql.has_rows(table, own):
            self._back_up(placement)
            self._sql.delete(table, own)

    def _drop(self, placement: Placement) -> None:
        self._sql.drop(placement.stage)
        if not self._applies("drop.table"):
            return
        if placement.shared:
            self._clear(placement, "it was dropped or renamed")
        else:
            self._owners.require_alone(placement, "dropping it")
            self._back_up(placement)
            self._sql.drop(placement.table)

    def _keeps_old_rows(self, event: events.StartResnapshot | events.FinishResnapshot) -> bool:
        """Whether a resnapshot only adds rows, as it does unasked in a table without a key."""
        is_replaced = event.replaces or (event.first and self._policy.existing_rows != "keep")
        return self._live is not None and not (self._live.key or self._schema.key or is_replaced)

    def _schema_after_resnapshot(
        self, event: events.StartResnapshot | events.FinishResnapshot
    ) -> SinkSchema:
        """Unless the resnapshot is routine, the table gets exactly the source's columns.

        Their types stay wide enough for any old rows that are kept.
        """
        live = self._live
        if live is None:
            return fresh_schema(self._schema, self._placement)
        dropping = () if event.routine else [column.name for column in live.columns]
        return self._wanted(
            live, dropping, exact=not (event.routine or self._keeps_old_rows(event))
        )

    def _start_resnapshot(self, event: events.StartResnapshot) -> None:
        placement = self._placement
        if not (event.first and self._policy.existing_rows == "keep"):
            self._owners.require_alone(placement, f"reading {placement.source} again")
        if placement.shared and self._live is None and not event.first:
            self._read_again(self._scope.bystanders(placement.table), _MISSING)
        if placement.shared and self._scope.is_read_again(placement.table):
            self._rekey()
        replacing = self._must_replace() if event.first else True
        if placement.is_untagged_merge and not event.first and self._keeps_old_rows(event):
            _log.warning(
                "%s has no key, and %s has no %s column. So a row that the job has missed is not "
                "added if another source has an equal one.",
                placement.source,
                placement.table.name,
                TAG,
            )
        elif placement.is_untagged_merge:
            if self._catalog.stages(placement):
                self._sql.drop(placement.stage)
            if replacing:
                self._clear(placement, event.reason)
            if not self._replies:
                if not event.routine or self._is_ahead:
                    self._owners.renew(placement.table)
                self._ensure_table()
            return
        if self._live is None and (placement.shared or not self._applies("create.table")):
            self._make_table()
        wanted = self._schema_after_resnapshot(event)
        self._sql.drop(placement.stage)
        self._sql.create(placement.stage, stage_schema(wanted, self._schema), event.size)

    def _rekey(self) -> None:
        """Makes a merged table anew if its sources have a new key, and it has no other rows."""
        live, placement = self._live, self._placement
        if live is None:
            return
        wanted = evolved_schema(live, self._schema, placement, self._policy)
        others = rows_not_of(self._scope.sources(placement.table))
        if decisions.same_layout(live, wanted) or (
            placement.tag and self._sql.has_rows(placement.table, others)
        ):
            return
        self._owners.require_alone(placement._replace(tag=None), "giving it a new key")
        self._back_up(placement._replace(tag=None))
        self._sql.drop(placement.table)
        self._sql.create(placement.table, wanted, self._scope.size(placement.table))

    def _finish_resnapshot(self, event: events.FinishResnapshot) -> None:
        placement, sql = self._placement, self._sql
        if not (self._catalog.stages(placement) and self._sql.exists(placement.stage)):
            return
        if not self._owners.is_intact(placement.stage):
            self._read_again([placement.source], "its staging table was replaced")
            return
        if not (event.first and self._policy.existing_rows == "keep"):
            self._owners.require_alone(placement, f"reading {placement.source} again")
        if self._live is None and not placement.shared:
            sql.rename(placement.stage, placement.table)
            return
        if self._live is None:
            self._make_table()
        if self._is_ahead:  # The new mark would hide that from the other sources of a merge.
            others = (placement._replace(source=s) for s in self._scope.bystanders(placement.table))
            self._read_again(
                (o.source for o in others if not self._catalog.schema(o.stage)), _AHEAD
            )
        if not event.routine or self._is_ahead:
            self._owners.renew(placement.table)
            self._back_up(placement)
        wanted = self._schema_after_resnapshot(event)
        in_place = sql.reshape(placement.table, wanted)
        tag = {TAG: text(placement.tag)} if placement.tag is not None else {}
        selects = [sql.select(placement.stage, wanted, given=tag)]
        if own := rows_of(placement):
            selects.append(sql.select(placement.table, wanted, f"NOT ({own})"))
        keeping = event.keep_missing or (event.first and self._policy.existing_rows == "keep")
        blanks = old_values.blanks(wanted, event)
        if self._keeps_old_rows(event):
            selects.append(select_kept_rows(self._catalog, sql, placement, wanted, event))
        elif keeping and self._live and set(self._live.key) == set(wanted.key) - blanks.keys():
            values = {column_name(name): value for name, value in event.marks.items()}
            marks = blanks | literals_for(wanted, values)
            selects.append(sql.select(placement.table, wanted, self._not_staged(wanted), marks))
        if in_place:
            sql.overwrite(placement.table, selects, placement.stage)
        else:
            self._rebuild(wanted, selects)
        sql.drop(placement.stage)
        if not event.routine:
            self._copy_comments()

    def _not_staged(self, wanted: SinkSchema) -> str:
        """Returns a condition for the source's old rows whose keys the staging table lacks."""
        levels = [column.name for column in wanted.partition] if wanted.key else []
        key = ", ".join(quote(name) for name in (*wanted.key, *levels) if name != TAG)
        staged = f"SELECT {key} FROM {self._sql.name(self._placement.stage)}"
        return " AND ".join(
            filter(None, [rows_of(self._placement), key and f"({key}) NOT IN ({staged})"])
        )

    def _rebuild(self, wanted: SinkSchema, selects: list[str]) -> None:
        """Replaces the table by a new one with the selected rows. Its grants are lost."""
        table = self._placement.table
        self._owners.require_alone(self._placement._replace(tag=None), "rebuilding it")
        self._ask_for_reformatted(wanted)
        with self._sql.rebuilding(self._placement, wanted, self._scope.size(table)) as successor:
            self._sql.overwrite(successor, selects, table, self._placement.stage)

    def _ask_for_reformatted(self, wanted: SinkSchema) -> None:
        """Has those sources read again whose values SQL turns into other text than uploads do."""
        live, placement = self._live, self._placement
        if live is None or not placement.shared:
            return
        types = {column.name: column.type for column in wanted.columns}
        texts = ", ".join(
            f"CAST({quote(column.name)} AS STRING)"
            for column in live.columns
            if types.get(column.name) in ("STRING", "BINARY") and has_loose_text(column.type)
        )
        if texts:
            sources = self._scope.sources(placement.table)
            if placement.tag is not None:
                tags = self._sql.tags(placement.table, f"COALESCE({texts}, NULL) IS NOT NULL")
                sources = [source for source in sources if str(source) in tags]
            reason = "a column of its merged table became text"
            self._replies += (Reply(source, "later", reason) for source in sources)
