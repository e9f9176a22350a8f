"""Repairs dirty rows by reading them from MySQL again, once `searches.py` has found their keys.

Rejected rows that may have been corrected are read again in the same unit.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.schema.catalog import read_definition
from beam_cdc.transforms.mysql.schema.foreign_keys import ForeignKeyGraph
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.snapshot.literals import values_clause
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged, Selected
from beam_cdc.transforms.mysql.state.context import ReaderContext, Step
from beam_cdc.transforms.mysql.state.end_marker import ReaderEnd, Undo
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.key_identities import key_identities
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.sent_marks import note_reads
from beam_cdc.transforms.mysql.state.table_record import DirtyRows, Repair, Stream
from beam_cdc.transforms.mysql.tasks.dated_repair import DatedRepair
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.mysql.tasks.key_reads import in_parts
from beam_cdc.transforms.mysql.tasks.moved_keys import DeletedKeys
from beam_cdc.transforms.mysql.tasks.snapshot import (
    announcement,
    read_rows,
    unchanged,
    uniform,
    with_readable_keys,
)


def due_tables(
    progress: Progress, graph: ForeignKeyGraph, waiting: Collection[TableId]
) -> list[TableId]:
    """Returns the dirty tables to which no other repair can still add, so each is searched once."""
    dirty = [t for t, record in progress.tables.items() if record.repair and t not in waiting]
    return [table for table in dirty if graph.strict_ancestors(table).isdisjoint(dirty)]


def tables_to_recheck(progress: Progress) -> list[TableId]:
    """Returns the live tables whose rejected rows may have changed."""
    return [t for t, r in progress.tables.items() if r.recheck and r.stream is Stream.LIVE]


@dataclass(frozen=True)
class RepairTask:
    """A unit that reads dirty and rejected rows again, and deletes the dirty ones that are gone."""

    progress: Progress
    dirty: tuple[TableId, ...]
    rejected: tuple[TableId, ...]

    def run(self, context: ReaderContext) -> Iterator[Step]:
        before, progress = self.progress, self.progress.fork()
        context.expect(progress.server)
        context.binlog_end(progress, visible=True)  # A repair must see the change that caused it.
        history = context.load_history(progress)
        reader = _RowReader(context, progress, history)
        for table in self.dirty:  # In a cycle, the repairs make each other's tables dirty again.
            progress.update(table, repair=None, recheck=bool(progress[table].rejected))
        tables, rechecked, deleted = (*self.dirty, *self.rejected), [], DeletedKeys()
        if len(self.dirty) > 1:
            definitions = (history.definitions[table] for table in self.dirty)
            yield Step(self, repeats=True, changes=announcement(context, progress, definitions))
        for table in tables:
            progress.update(table, just_read=True)
            repair = before[table].repair if table in self.dirty else None
            try:
                with unchanged(context, history.definitions[table]):
                    for changes in (
                        reader.repair(table, repair) if repair else reader.recheck(table)
                    ):
                        deleted = deleted.after(progress, [changes])
                        step = Step(self, repeats=True, changes=(changes,))
                        yield with_readable_keys(step, history.definitions)
                rechecked += [] if repair else [table]
            except DefinitionChanged:
                progress.mark_stale(table, "its definition changed before its rows were repaired")
            except TableError as error:
                progress.park(table, str(error), time.time())
        note_reads(context, progress, 0, set(tables))
        undo = Undo.of(before, ([table] for table in tables))
        end = ReaderEnd(progress, undo, rechecked=tuple(rechecked))
        yield Step(
            replies=deleted.look_up(context, progress, history)[1], end_marker=end.end_marker()
        )


class _RowReader:
    """Reads chosen rows of a table as changes."""

    def __init__(self, context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
        self._context = context
        self._progress = progress
        self._history = history
        self._tracker = DirtyRowTracker(context, progress, history)

    def recheck(self, table: TableId) -> Iterator[Changes]:
        """Yields the rejected rows that MySQL still has. Later steps reject the bad ones again."""
        definition, record = self._history.definitions[table], self._progress[table]
        schema = self._context.schema(definition)
        self._progress.update(table, recheck=False)
        for rows in record.rejected:
            opened = Hiding(self._context.config, definition).opened_rows(rows.readable_keys)
            for keys in in_parts(opened):
                for selected in self._read(definition, keys):
                    yield uniform(schema, selected.rows, Op.READ, record.is_staged)

    def repair(self, table: TableId, repair: Repair) -> Iterator[Changes]:
        """Yields the dirty rows as MySQL has them now, and deletes for those that it has not."""
        tracker = self._tracker
        if repair.asked and not repair.found:
            tracker.give_up(table, "a cascade changed rows that only a sink could name")
            return
        if not all(self._are_alike(table, other) for other in repair.merged_with):
            tracker.give_up(
                table, "a cascade changed rows, and it is merged with a table unlike it"
            )
            return
        depth = min(rows.depth for rows in repair.dirty) + 1
        tracker.time = repair.time
        for found in repair.found:
            tracker.pass_on(table, found, depth)
        opened = Hiding(self._context.config, self._history.definitions[table]).opened_rows
        keys = [opened(rows.values) for rows in repair.dirty if rows.exact]
        if tracker.graph.is_intermediate(table):
            for values in keys:
                tracker.pass_on(table, values, depth)
        keys += repair.found
        references = [opened(rows.values) for rows in repair.dirty if not rows.exact]
        dated = None
        if tracker.has_history(table):
            dated = DatedRepair(self._context, self._progress, self._history, table, repair)
        with closing(dated) if dated else nullcontext():
            for batches, are_keys in ((keys, True), (references, False)):
                for values in (part for batch in batches for part in in_parts(batch)):
                    for changes in self._repair_part(table, repair, values, are_keys, depth, dated):
                        parts = dated.with_moment(changes) if dated else [changes]
                        yield from (replace(part, loose=True) for part in parts)

    def _repair_part(
        self,
        table: TableId,
        repair: Repair,
        values: pa.RecordBatch,
        are_keys: bool,
        depth: int,
        dated: DatedRepair | None,
    ) -> Iterator[Changes]:
        definition, tracker = self._history.definitions[table], self._tracker
        schema, staged = self._context.schema(definition), self._progress[table].is_staged
        wanted = values.select(schema.key) if are_keys else values
        missing = {key: at for at, key in enumerate(key_identities(wanted))} if are_keys else {}
        batches = (selected.rows for selected in self._read(definition, wanted))
        for rows in dated.backdated(batches, wanted, are_keys) if dated else batches:
            for key in key_identities(rows.select(schema.key)) if are_keys else ():
                missing.pop(key, None)
            if tracker.graph.is_intermediate(table):
                tracker.pass_on(table, rows, depth)
            yield uniform(schema, rows, Op.READ, staged)
        for other in dict.fromkeys(repair.merged_with):
            if missing:
                for keys in self._keys_in(other, wanted.take(list(missing.values()))):
                    self._rewrite(other, keys, depth)
                    for key in key_identities(keys):
                        missing.pop(key, None)
        if missing:
            gone = values.take(list(missing.values()))
            tracker.remember_removed(table, gone)
            if dated:
                dated.note_gone(gone)
            for other in dict.fromkeys(repair.merged_with):
                tracker.note_removed_elsewhere(other, gone)
            yield uniform(schema, _with_nulls(schema, gone), Op.DELETE, staged)

    def _are_alike(self, one: TableId, other: TableId) -> bool:
        """Whether a key in the sink means the same for both of two merged tables."""
        history = self._history

        def traits(table: TableId) -> object:
            schema = self._context.schema(history.definitions[table])
            kinds = {name: schema.columns.field(name).type for name in schema.key}
            key = {name: pa.types.is_integer(kind) or kind for name, kind in kinds.items()}
            return history.captured[table].destination, key

        return other in history.captured and traits(one) == traits(other)

    def _keys_in(self, table: TableId, keys: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yields those of the keys that the table has now, whatever DDL the binlog still holds."""
        definition = read_definition(self._context.connection, table)
        if definition is None or set(definition.key) != set(keys.schema.names):
            raise DefinitionChanged(table)
        with unchanged(self._context, definition):
            for selected in self._read(definition, keys):
                yield selected.rows.select(keys.schema.names)

    def _rewrite(self, table: TableId, keys: pa.RecordBatch, depth: int) -> None:
        """Has a source write rows again, as the sink may have them from where their keys were."""
        record = self._progress[table]
        if not (record.parking or record.is_stale or record.is_unstarted):
            self._tracker.add(table, DirtyRows(keys, exact=True, depth=depth))

    def _read(self, definition: Definition, values: pa.RecordBatch) -> Iterator[Selected]:
        return read_rows(self._context, definition, f"WHERE {values_clause(definition, values)}")


def _with_nulls(schema: TableSchema, keys: pa.RecordBatch) -> pa.RecordBatch:
    """Returns whole rows that have these keys, and NULL in all other columns."""
    arrays = [
        keys[field.name] if field.name in schema.key else pa.nulls(keys.num_rows, field.type)
        for field in schema.columns
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema.columns)
