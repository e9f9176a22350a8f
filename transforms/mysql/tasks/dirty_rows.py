"""Keeps track of the rows that MySQL changed without logging the whole change.

A cascade leaves no event for the child rows, and a partial row image lacks some values. Such rows
are noted as dirty, and `repair.py` reads them again. They are found in the binlog (`sifting.py`),
and among the children of the rows that a repair meets.
"""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.model.concealment import Concealment
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import ForeignKey
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.deleted_parents import note_parents
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.repairs import combined, distinct, joined, weight_of
from beam_cdc.transforms.mysql.state.table_record import Cause, DirtyRows, Repair

_MANY = 0.25
_TOO_MANY = "too many of its rows changed without being logged"
_DEEPEST = 15  # MySQL refuses a cascade of more levels.


class DirtyRowTracker:
    """Adds dirty rows to the tables' records, or owes a resnapshot where it cannot name the rows.

    Attributes:
      are_many: A table has so many dirty rows that the unit should end before it gets too many.
      time: When the changes were committed that it is dealing with, if that is known.
    """

    def __init__(self, context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
        self.graph = history.graph()
        self.are_many = False
        self.time = 0.0
        self._context = context
        self._progress = progress
        self._history = history

    def has_history(self, table: TableId) -> bool:
        """Whether a table of this one's cascade group has a changelog or periodic snapshots."""
        plan = self._context.config.history
        return bool(plan) and any(map(plan.of, self.graph.group(table)))

    def note_parents(
        self, child: TableId, key: ForeignKey, values: pa.RecordBatch, ops: Iterable[int]
    ) -> None:
        """Notes changes of a child's parent rows, unless that would store hidden values."""
        sides = ((child, key.columns), (key.parent, self.parent_columns(key)))
        if not any(self._concealment(t).hides_any(c) for t, c in sides):
            note_parents(self._progress, child, key, values, ops)

    def referenced(self, table: TableId) -> list[str]:
        """Returns the table's columns that cascading foreign keys refer to."""
        keys = self.children(table)
        return list(dict.fromkeys(name for _, k in keys for name in self.parent_columns(k)))

    def can_find_orphans(self, child: TableId, key: ForeignKey) -> bool:
        """Whether the sink can tell which rows of the child have lost their parent by this key."""
        definitions = self._history.definitions
        if not {child, key.parent} <= self._history.captured.keys():
            return False
        ours, theirs = (self._context.schema(definitions[t]) for t in (child, key.parent))
        referred = self.parent_columns(key)
        same_types = all(
            ours.columns.field(one).type == theirs.columns.field(other).type
            for one, other in zip(key.columns, referred, strict=True)
        )
        is_primary = set(referred) == set(theirs.key)
        return bool(ours.key) and is_primary and same_types and self._read_alike(child, key)

    def seek_orphans(self, parent: TableId) -> None:
        """Makes the rows dirty whose parent in this table the sink does not have."""
        self._progress.update(parent, has_lost_parents=False)
        for child, key in self.children(parent):
            if not self.takes_rows(child):
                self.give_up(child, f"a cascade ran through {parent} while that was being read")
            elif self.can_find_orphans(child, key):
                schema = self._context.schema(self._history.definitions[child])
                nothing = pa.RecordBatch.from_pylist([], schema.columns).select(schema.key)
                self.add(child, DirtyRows(nothing, exact=True, orphans_of=(parent,)))

    def pass_on(self, table: TableId, rows: pa.RecordBatch, depth: int) -> None:
        """Makes the children of these rows dirty, as the rows may have changed.

        The rows lack the columns for a child that was to be read again when they were searched for.
        """
        if depth <= _DEEPEST:
            for child, key in self.children(table):
                columns = self.parent_columns(key)
                is_reached = not self.is_append_only(child) or self.may_update(key)
                if is_reached and set(columns) <= set(rows.schema.names):
                    self.add_children(child, key, rows.select(columns), depth)

    def remember_removed(self, table: TableId, rows: pa.RecordBatch) -> None:
        """Keeps the rows that a repair removes, since the binlog may yet write their children."""
        columns = self.referenced(table)
        has_columns = columns and set(columns) <= set(rows.schema.names)
        if not (self.graph.is_intermediate(table) and has_columns):
            return
        stored = self._concealment(table).encrypt(rows.select(columns))
        removed = (*self._progress[table].removed, stored)
        if weight_of(removed) > 1:
            removed = ()
            self.give_up_children(table, f"cascades ran through too many rows of {table}")
        self._progress.update(table, removed=removed)

    def note_removed_elsewhere(self, table: TableId, rows: pa.RecordBatch) -> None:
        """Notes that the repair of a table that is merged with this one may remove its rows."""
        if not self.graph.is_intermediate(table):
            return
        columns = self._context.schema(self._history.definitions[table]).columns
        wanted = pa.schema(map(columns.field, self.referenced(table)))
        try:
            rows = rows.select(wanted.names).cast(wanted)
        except (KeyError, pa.ArrowException):
            self.give_up_children(table, f"a cascade may have run through {table}, which is merged")
        else:
            self._progress.update(table, just_read=True)
            self.pass_on(table, rows, 0)
            self.remember_removed(table, rows)

    def give_up(self, table: TableId, cause: Cause | str) -> None:
        """Has the whole table read again, and with it all that it cascades into.

        A parked table is read again in any case, so then only its descendants are.
        """
        progress = self._progress
        cause = Cause(cause, routine=True) if isinstance(cause, str) else cause
        for each in self.graph.descendants(table) if progress[table].parking else [table]:
            if not progress[each].parking:
                progress[each] = progress[each].owing(cause)

    def add(self, table: TableId, new: DirtyRows) -> None:
        """Notes dirty rows. An answer that the sink has given no longer covers all of them."""
        concealment = self._concealment(table)
        if concealment.hides_any(new.values.schema.names) and not concealment.cipher:
            self.give_up(table, "only an excluded column tells which of its rows changed")
            return
        new = replace(new, values=concealment.encrypt(new.values))
        repair = self._progress[table].repair or Repair(())
        dirty = joined(repair.dirty, new)
        weight = weight_of([rows.values for rows in dirty])
        if weight > 1:
            self.give_up(table, _TOO_MANY)
        else:
            self.are_many |= weight > _MANY
            time = max(repair.time, self.time)
            repair = Repair(dirty, unit=self._context.unit, time=time, parents=repair.parents)
            self._progress.update(table, repair=repair)

    def has_many(self, table: TableId) -> bool:
        """Whether a table has so many dirty rows that their repair should not wait for more."""
        record = self._progress[table]
        repairs = filter(None, [record.deferred, record.repair])
        return weight_of([rows.values for repair in repairs for rows in repair.dirty]) > _MANY

    def hides_references(self, table: TableId) -> bool:
        """Whether cascades pass through a table by columns that its key does not give."""
        key = self._history.definitions[table].key
        return self.graph.is_intermediate(table) and not set(self.referenced(table)) <= set(key)

    def defer(self, table: TableId) -> None:
        """Puts off the part of a table's repair that needs a search of the sink."""
        record, hides = self._progress[table], self.hides_references(table)
        repair, earlier = record.repair or Repair(()), record.deferred or Repair(())
        dirty, left = earlier.dirty, []
        for rows in repair.dirty:
            if rows.exact and not hides:
                left += [replace(rows, orphans_of=())] if rows.values.num_rows else []
                rows = replace(rows, values=rows.values.slice(0, 0))
            if rows.values.num_rows or rows.orphans_of:
                dirty = joined(dirty, rows)
        dirty = tuple(replace(rows, values=distinct(rows.values)) for rows in dirty)
        if weight_of([rows.values for rows in dirty]) > 1:
            self.give_up(table, _TOO_MANY)
        self._progress.update(
            table,
            repair=replace(repair, dirty=tuple(left)) if left else None,
            # A resnapshot of a table covers its descendants too.
            deferred=None if self._progress[table].resnapshot else combined(earlier, repair, dirty),
        )

    def recall(self, table: TableId) -> None:
        """Makes a table's deferred rows part of its repair."""
        if (deferred := self._progress[table].deferred) is None:
            return
        self._progress.update(table, deferred=None)
        for rows in deferred.dirty:
            self.add(table, rows)
        if repair := self._progress[table].repair:
            repair = replace(combined(deferred, repair, repair.dirty), unit=self._context.unit)
            self._progress.update(table, repair=repair)

    def parent_columns(self, key: ForeignKey) -> list[str]:
        """Returns the key's parent columns in the parent's case, which the child may not use."""
        columns = self._history.definitions[key.parent].columns
        names = {column.name.lower(): column.name for column in columns}
        return [names[name.lower()] for name in key.parent_columns]

    def is_append_only(self, table: TableId) -> bool:
        """Whether deletes in a table concern neither its sink table nor any other table."""
        return not (self._history.definitions[table].key or table in self.graph.children)

    def may_update(self, key: ForeignKey) -> bool:
        """Whether a cascade that reaches the key's parent can update the rows that refer to it."""
        above = self._history.definitions[key.parent].foreign_keys
        reached = {name.lower() for each in above for name in each.columns}
        is_reached = any(name.lower() in reached for name in key.parent_columns)
        return key.on_delete == "set null" or (key.on_update != "restrict" and is_reached)

    def takes_rows(self, table: TableId) -> bool:
        """Whether the table's changes are sent to the sink at present."""
        record = self._progress[table]
        return table in self._history.captured and not (record.parking or record.is_unstarted)

    def children(self, table: TableId) -> list[tuple[TableId, ForeignKey]]:
        """Returns the children on which a change at the table's position still has an effect.

        The others get that effect from a snapshot, and their keys may name columns yet to come.
        """
        progress = self._progress
        return [
            (child, key)
            for child, key in self.graph.children.get(table, ())
            if not (progress[child].is_stale or progress[child].is_unstarted)
            and progress.position_of(child) <= progress.position_of(table)
        ]

    def give_up_children(self, table: TableId, reason: str) -> None:
        """Has each of the table's `children` read again."""
        for child, _ in self.children(table):
            self.give_up(child, reason)

    def add_children(
        self, child: TableId, key: ForeignKey, parents: pa.RecordBatch, depth: int
    ) -> None:
        """Makes the rows of the child dirty that refer to these parent keys."""
        primary = self._history.definitions[key.parent].key
        if any(
            column.null_count and (pa.types.is_temporal(column.type) or name in primary)
            for name, column in zip(parents.schema.names, parents.columns, strict=True)
        ):
            self.give_up(child, f"a cascade came from {key.parent}, perhaps by a zero date")
        parents = parents.drop_null()
        if not parents.num_rows:
            return
        schema = self._context.schema(self._history.definitions[child])
        if not (self.takes_rows(child) and schema.key):
            self.give_up(child, f"a cascade went through {child}, whose rows the sink cannot tell")
            return
        ours, theirs = (self._concealment(table).hidden for table in (child, key.parent))
        pairs = zip(key.columns, parents.schema.names, strict=True)
        if any(other in theirs and one not in ours for one, other in pairs):
            self.give_up(child, f"a cascade came from a hidden column of {key.parent}")
            return
        columns = pa.schema([schema.columns.field(name) for name in key.columns])
        if parents.schema.types == columns.types and self._read_alike(child, key):
            self.add(
                child, DirtyRows(pa.record_batch(parents.columns, schema=columns), depth=depth)
            )
        else:
            self.give_up(child, f"a cascade came from {key.parent}, whose key is of another type")

    def _concealment(self, table: TableId) -> Concealment:
        return Hiding(self._context.config, self._history.definitions[table]).concealment

    def _read_alike(self, child: TableId, key: ForeignKey) -> bool:
        """Whether equal stored values, which InnoDB matches, read the same on both sides."""
        ours, theirs = (
            {column.name.lower(): column for column in self._history.definitions[table].columns}
            for table in (child, key.parent)
        )
        names = zip(key.columns, key.parent_columns, strict=True)
        pairs = ((ours[one.lower()], theirs[other.lower()]) for one, other in names)
        return all((a.labels, a.scale) == (b.labels, b.scale) for a, b in pairs)
