"""Finds the keys that have moved between the sources of a merged table without `cdc_source`.

There a delete removes the row with its key, whichever source wrote it. The tables go through the
binlog at their own pace, so a delete can land after another source's insert, even one that MySQL
logged later. Each deleted key is therefore looked up in the other sources once the delete has been
sent. A source that has it writes it again in a repair, and one that gets it later logs that.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.events import Reply
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.images import Images
from beam_cdc.transforms.mysql.binlog.reader import LoggedRows
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.repairs import MOST_DIRTY_ROWS
from beam_cdc.transforms.mysql.tasks import key_reads


@dataclass(frozen=True)
class DeletedKeys:
    """The keys that a unit has deleted from merged tables, and has yet to look up.

    Attributes:
      batches: The keys, each batch with its merged table and its source.
      moved: How many keys the unit has found in other sources.
      unsearched: The sources that have been told to send all of their rows again instead.
    """

    batches: tuple[tuple[str, TableId, pa.RecordBatch], ...] = ()
    moved: int = 0
    unsearched: frozenset[TableId] = frozenset()

    @property
    def are_many(self) -> bool:
        """Whether they should be looked up before the unit ends."""
        return sum(keys.num_rows for *_, keys in self.batches) >= key_reads.VALUES_IN_A_QUERY

    def after(self, progress: Progress, sent: Iterable[Changes]) -> Self:
        """Adds the keys that these changes remove."""
        new = [
            (merged, changes.table.id, keys)
            for changes in sent
            for merged, columns in progress.merges.get(changes.table.id, ())
            if (keys := _removed(changes, columns)).num_rows
        ]
        return replace(self, batches=(*self.batches, *new)) if new else self

    def look_up(
        self, context: ReaderContext, progress: Progress, history: SchemaHistory
    ) -> tuple[Self, tuple[Reply, ...]]:
        """Returns what is left, and the replies that have other sources write these keys again."""
        if not self.batches:
            return self, ()
        context.binlog_end(progress, visible=True)
        search, replies = _Search(context, self.batches), list[Reply]()
        moved, unsearched = self.moved, set(self.unsearched)
        for table, merges in progress.merges.items():
            record = progress[table]
            is_to_be_read = record.parking or record.is_stale or record.is_unstarted
            if is_to_be_read or table in unsearched or table not in history.captured:
                continue
            definition = history.definitions[table]
            try:
                found = [keys for merge in merges for keys in search.keys_in(definition, *merge)]
            except (DefinitionChanged, TableError):
                reason = "keys may have moved to it, and their rows cannot be singled out"
                replies.append(Reply(table, "reread", reason))
                unsearched.add(table)
                continue
            moved += sum(keys.num_rows for keys in found)
            if found and moved > MOST_DIRTY_ROWS:
                replies.append(Reply(table, "refresh", "many keys have moved to it"))
                unsearched.add(table)
            else:
                replies += (Reply(table, "dirty", rows=keys) for keys in found)
        left = replace(self, batches=(), moved=moved, unsearched=frozenset(unsearched))
        return left, tuple(replies)


def _removed(changes: Changes, columns: tuple[str, ...]) -> pa.RecordBatch:
    """Returns these columns of the rows that are deleted, or get other values in them."""
    if not set(columns) <= set(changes.rows.schema.names):
        return pa.record_batch({})
    images = Images(LoggedRows(changes, None))
    is_gone = (images.ops == Op.DELETE) | ((images.ops == Op.BEFORE) & images.updates_of(columns))
    return changes.rows.select(columns).filter(is_gone).drop_null()


class _Search:
    """Searches sources for the keys that other sources have deleted from their merged tables."""

    def __init__(
        self, context: ReaderContext, deleted: Iterable[tuple[str, TableId, pa.RecordBatch]]
    ) -> None:
        self._context = context
        self._keys: dict[str, list[pa.RecordBatch]] = {}
        self._deleters: dict[str, set[TableId]] = {}
        self._conditions: dict[object, list[str]] = {}
        for merged, source, keys in deleted:
            self._keys.setdefault(merged, []).append(keys)
            self._deleters.setdefault(merged, set()).add(source)

    def keys_in(
        self, definition: Definition, merged: str, names: tuple[str, ...]
    ) -> Iterator[pa.RecordBatch]:
        """Yields a source's own keys of the rows that it has now with one of the deleted keys."""
        context, columns = self._context, {column.name: column for column in definition.columns}
        has_others = bool(self._deleters.get(merged, set()) - {definition.id})
        if not (has_others and columns.keys() >= set(names)):
            return
        kind = merged, *map(columns.get, names)  # Shards are alike, so one text serves them all.
        if kind not in self._conditions:
            wanted = pa.schema(map(context.schema(definition).columns.field, names))
            keys = [each for batch in self._keys[merged] for each in _converted(batch, wanted)]
            joined = pa.concat_batches([pa.RecordBatch.from_pylist([], wanted), *keys])
            self._conditions[kind] = key_reads.conditions_for(definition, joined)
        for condition in self._conditions[kind]:
            if key_reads.has_rows(context, definition.id, condition):
                if not definition.key:  # Only a transform gives it one, so it cannot be repaired.
                    raise DefinitionChanged(definition.id)
                found = key_reads.read_columns(context, definition, (), condition)
                yield from (rows.select(definition.key).drop_null() for rows in found)


def _converted(keys: pa.RecordBatch, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yields the keys in another source's columns, without those that these cannot hold."""
    if keys.num_columns != len(wanted):
        return
    keys = keys.rename_columns(wanted.names)
    try:
        yield keys.cast(wanted)
    except pa.ArrowException:
        for at in range(keys.num_rows):
            with suppress(pa.ArrowException):
                yield keys.slice(at, 1).cast(wanted)
