"""The sink's side of a resnapshot: it makes the staging table, and then replaces the old rows."""

import logging

from beam_cdc.transforms.maxcompute.operations import old_values
from beam_cdc.transforms.maxcompute.operations.kept_rows import select_kept_rows
from beam_cdc.transforms.maxcompute.operations.sink_table import AHEAD, MISSING, SinkTable
from beam_cdc.transforms.maxcompute.tables import decisions
from beam_cdc.transforms.maxcompute.tables.conditions import rows_not_of, rows_of
from beam_cdc.transforms.maxcompute.tables.desired_schema import (
    evolved_schema,
    fresh_schema,
    stage_schema,
)
from beam_cdc.transforms.maxcompute.tables.literals import literals_for, text
from beam_cdc.transforms.maxcompute.tables.placement import TAG
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model import events
from beam_cdc.transforms.model.changes import TableSchema

_log = logging.getLogger(__name__)


class ResnapshotApplier:
    """Applies the two events of one source table's resnapshot. Repeating either is harmless."""

    def __init__(self, sink: SinkTable, source: TableSchema) -> None:
        self._sink = sink
        self._catalog = sink.catalog
        self._sql = sink.sql
        self._owners = sink.owners
        self._scope = sink.scope
        self._policy = sink.scope.policy
        self._placement = sink.placement
        self._schema = source

    def start(self, event: events.StartResnapshot) -> None:
        """Creates the staging table. A merge without tags usually takes the rows directly."""
        placement = self._placement
        if not (event.first and self._policy.existing_rows == "keep"):
            self._owners.require_alone(placement, f"reading {placement.source} again")
        if placement.shared and self._sink.live is None and not event.first:
            self._sink.read_again(self._scope.bystanders(placement.table), MISSING)
        if placement.shared and self._scope.is_read_again(placement.table):
            self._rekey()
        replacing = self._sink.must_replace() if event.first else True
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
                self._sink.clear(placement, event.reason)
            if not self._sink.replies:
                if not event.routine or self._sink.is_ahead:
                    self._owners.renew(placement.table)
                self._sink.ensure()
            return
        if self._sink.live is None and (placement.shared or not self._sink.applies("create.table")):
            self._sink.make()
        wanted = self._final_schema(event)
        self._sql.drop(placement.stage)
        self._sql.create(placement.stage, stage_schema(wanted, self._schema), event.size)

    def finish(self, event: events.FinishResnapshot) -> None:
        """Puts the staged rows in the place of the source's old ones, and drops their table."""
        placement, sql = self._placement, self._sql
        if not (self._catalog.stages(placement) and self._sql.exists(placement.stage)):
            return
        if not self._owners.is_intact(placement.stage):
            self._sink.read_again([placement.source], "its staging table was replaced")
            return
        if not (event.first and self._policy.existing_rows == "keep"):
            self._owners.require_alone(placement, f"reading {placement.source} again")
        if self._sink.live is None and not placement.shared:
            sql.rename(placement.stage, placement.table)
            return
        if self._sink.live is None:
            self._sink.make()
        if self._sink.is_ahead:  # The new mark would hide that from the other sources of a merge.
            others = (placement._replace(source=s) for s in self._scope.bystanders(placement.table))
            self._sink.read_again(
                (o.source for o in others if not self._catalog.schema(o.stage)), AHEAD
            )
        if not event.routine or self._sink.is_ahead:
            self._owners.renew(placement.table)
            self._sink.back_up(placement)
        wanted = self._final_schema(event)
        in_place = sql.reshape(placement.table, wanted)
        tag = {TAG: text(placement.tag)} if placement.tag is not None else {}
        selects = [sql.select(placement.stage, wanted, given=tag)]
        if own := rows_of(placement):
            selects.append(sql.select(placement.table, wanted, f"NOT ({own})"))
        keeping = event.keep_missing or (event.first and self._policy.existing_rows == "keep")
        blanks = old_values.blanks(wanted, event)
        if self._keeps_old_rows(event):
            selects.append(select_kept_rows(self._catalog, sql, placement, wanted, event))
        elif (
            keeping
            and self._sink.live
            and set(self._sink.live.key) == set(wanted.key) - blanks.keys()
        ):
            values = {column_name(name): value for name, value in event.marks.items()}
            marks = blanks | literals_for(wanted, values)
            selects.append(sql.select(placement.table, wanted, self._not_staged(wanted), marks))
        if in_place:
            sql.overwrite(placement.table, selects, placement.stage)
        else:
            self._sink.rebuild(wanted, selects)
        sql.drop(placement.stage)
        if not event.routine:
            self._sink.copy_comments()

    def _keeps_old_rows(self, event: events.StartResnapshot | events.FinishResnapshot) -> bool:
        """Whether a resnapshot only adds rows, as it does unasked in a table without a key."""
        is_replaced = event.replaces or (event.first and self._policy.existing_rows != "keep")
        return self._sink.live is not None and not (
            self._sink.live.key or self._schema.key or is_replaced
        )

    def _final_schema(self, event: events.StartResnapshot | events.FinishResnapshot) -> SinkSchema:
        """Unless the resnapshot is routine, the table gets exactly the source's columns.

        Their types stay wide enough for any old rows that are kept.
        """
        live = self._sink.live
        if live is None:
            return fresh_schema(self._schema, self._placement)
        dropping = () if event.routine else [column.name for column in live.columns]
        return self._sink.wanted_schema(
            live, dropping, exact=not (event.routine or self._keeps_old_rows(event))
        )

    def _rekey(self) -> None:
        """Makes a merged table anew if its sources have a new key, and it has no other rows."""
        live, placement = self._sink.live, self._placement
        if live is None:
            return
        wanted = evolved_schema(live, self._schema, placement, self._policy)
        others = rows_not_of(self._scope.sources(placement.table))
        if decisions.same_layout(live, wanted) or (
            placement.tag and self._sql.has_rows(placement.table, others)
        ):
            return
        self._owners.require_alone(placement._replace(tag=None), "giving it a new key")
        self._sink.back_up(placement._replace(tag=None))
        self._sql.drop(placement.table)
        self._sql.create(placement.table, wanted, self._scope.size(placement.table))

    def _not_staged(self, wanted: SinkSchema) -> str:
        """Returns a condition for the source's old rows whose keys the staging table lacks."""
        levels = [column.name for column in wanted.partition] if wanted.key else []
        key = ", ".join(quote(name) for name in (*wanted.key, *levels) if name != TAG)
        staged = f"SELECT {key} FROM {self._sql.name(self._placement.stage)}"
        return " AND ".join(
            filter(None, [rows_of(self._placement), key and f"({key}) NOT IN ({staged})"])
        )
