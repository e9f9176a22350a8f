"""Separates the binlog's rows that the sink can take from the signs of dirty rows among them."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.row_pairs import Mask
from beam_cdc.transforms.mysql.binlog.images import Images
from beam_cdc.transforms.mysql.binlog.reader import LoggedRows
from beam_cdc.transforms.mysql.model.definition import ForeignKey
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state import rejected_rows
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.highest_keys import without_new_keys
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import DirtyRows
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker


class RowSifter:
    """Looks at all the rows of one binlog unit, and tells the unit's tracker of the dirty ones."""

    def __init__(
        self,
        context: ReaderContext,
        progress: Progress,
        history: SchemaHistory,
        dirty: DirtyRowTracker,
    ) -> None:
        self._context = context
        self._progress = progress
        self._history = history
        self._dirty = dirty

    def sift(self, chunk: Sequence[LoggedRows]) -> tuple[Changes, ...]:
        """Returns the changes that the sink can take as they are, and notes the dirty rows."""
        batches = {logged.changes.table.id: Images(logged) for logged in chunk}
        for table, images in batches.items():
            for child, key in self._dirty.children(table):
                self._cascade(images, child, key)
                self._note_parent_images(images, child, key)
        for table, images in batches.items():
            if self._dirty.graph.is_intermediate(table):
                self._note_reused_keys(table, images)
            for parent in dict.fromkeys(self._dirty.graph.parents.get(table, ())):
                self._note_writes_below_repair(parent, table, images)
        whole = (
            self._whole_rows(table, images)
            for table, images in batches.items()
            if self._dirty.takes_rows(table)
        )
        return tuple(changes for changes in whole if changes.rows.num_rows)

    def _cascade(self, images: Images, child: TableId, key: ForeignKey) -> None:
        """Makes the child's rows dirty that these changes of its parent cascade into."""
        columns = self._dirty.parent_columns(key)
        is_ignored = key.on_delete == "cascade" and self._dirty.is_append_only(child)
        acting: Mask = (images.ops == Op.DELETE) & (key.on_delete != "restrict" and not is_ignored)
        if key.on_update != "restrict":
            acting |= images.updates_of(columns)
        if not acting.any():
            return
        self._note_time(images, acting)
        self._note_untraceable(child)
        if (acting & (images.ops != Op.AFTER) & ~images.have(columns)).any():
            self._dirty.give_up(
                child, f"the binlog leaves out the columns of {key.parent} that it refers to"
            )
        else:
            self._dirty.add_children(child, key, images.values(columns).filter(pa.array(acting)), 0)

    def _note_time(self, images: Images, acting: Mask) -> None:
        if (times := images.changes.commit_times()) is not None:
            self._dirty.time = pc.max(times.filter(pa.array(acting))).value / 1e6

    def _note_parent_images(self, images: Images, child: TableId, key: ForeignKey) -> None:
        """Tells the child's repair which parent rows come and go, if history depends on that."""
        record = self._progress[child]
        if (record.repair or record.deferred) and self._dirty.has_history(child):
            columns = self._dirty.parent_columns(key)
            moving = (
                (images.ops == Op.DELETE) | (images.ops == Op.INSERT) | images.updates_of(columns)
            )
            values = images.values(columns).filter(pa.array(moving))
            self._dirty.note_parents(child, key, values, images.ops[moving])

    def _note_untraceable(self, reached: TableId) -> None:
        """Handles a cascade that may pass through rows which the sink never had.

        A cascade is traced from table to table through the sink's rows. A snapshot that was read
        after the cascade lacks those, and so does a table in which they were rejected.
        """
        progress = self._progress
        for table in self._dirty.graph.descendants(reached).union([reached]):
            record = progress[table]
            if record.snapshot or record.rejected or progress.is_before(record.snapshot_until):
                for child, key in self._dirty.children(table):
                    if self._dirty.can_find_orphans(child, key):
                        progress.update(table, has_lost_parents=True)
                    else:
                        self._dirty.give_up(
                            child, f"a cascade ran through {table} while that was being read"
                        )

    def _note_writes_below_repair(self, parent: TableId, child: TableId, images: Images) -> None:
        """Makes rows dirty whose parent a repair has removed, as no cascade would find them."""
        record = self._progress[parent]
        if not (record.removed and self._progress.is_before(record.read_until)):
            return
        hiding = Hiding(self._context.config, self._history.definitions[parent])
        for key in (key for each, key in self._dirty.children(parent) if each == child):
            if self._dirty.is_append_only(child) and not self._dirty.may_update(key):
                continue
            columns, written = (
                self._dirty.parent_columns(key),
                images.values(key.columns[:1]).column(0),
            )
            for rows in record.removed:
                if not set(columns).issubset(rows.schema.names):
                    self._dirty.give_up(
                        child, f"it came to refer to {parent} while that was being repaired"
                    )
                    return
                parents = hiding.opened_rows(rows.select(columns))
                if pa.types.is_integer(written.type) and written.type == parents.column(0).type:
                    parents = parents.filter(pc.is_in(parents.column(0), written))
                self._dirty.add_children(child, key, parents, 0)

    def _note_reused_keys(self, table: TableId, images: Images) -> None:
        """Makes the children of new rows dirty while a cascade through the table is unrepaired.

        A new row may replace one with the same key that the cascade removed. The sink's answer
        would then no longer lead to the old row's children.
        """
        progress = self._progress
        line = [progress[each] for each in self._dirty.graph.ancestors(table).union([table])]
        is_deferred = any(record.deferred for record in line)
        is_watched = is_deferred or table in progress.highest_keys
        if hides := is_watched and self._dirty.hides_references(table):
            progress.highest_keys.pop(table, None)
        if is_deferred and hides:
            # Any write may replace the values by which the old row's children could be found.
            self._dirty.give_up_children(
                table, f"{table} was written before a cascade could be traced"
            )
            return
        waiting = (progress[child].deferred for child, _ in self._dirty.graph.children[table])
        dirty = (rows for repair in waiting if repair for rows in repair.dirty)
        is_deferred |= any(table in rows.orphans_of for rows in dirty)
        is_unrepaired = is_deferred or any(r.repair or r.has_lost_parents for r in line)
        if not (is_unrepaired or table in progress.highest_keys):
            return
        key = self._history.definitions[table].key
        if (
            columns := list(key)
            if table in progress.highest_keys
            else self._dirty.referenced(table)
        ):
            fresh = (images.ops == Op.INSERT) | images.updates_of(columns)
            keys = without_new_keys(progress, table, images.values(columns).filter(pa.array(fresh)))
            if is_unrepaired:
                self._dirty.pass_on(table, keys, 0)

    def _whole_rows(self, table: TableId, images: Images) -> Changes:
        """Returns the changes with whole images, and makes the rows of the others dirty."""
        record = self._progress[table]
        changes = images.without(None if images.are_whole else self._note_partial(table, images))
        if record.rejected and rejected_rows.may_include(record.rejected, images.changes.rows):
            self._progress.update(table, recheck=True)
        return replace(changes, staged=True) if record.is_staged else changes

    def _note_partial(self, table: TableId, images: Images) -> Mask:
        """Makes the rows dirty whose images lack values, and returns a mask of those images."""
        key, partial = images.changes.table.key, images.partial()
        nameless = (images.ops != Op.AFTER) & ~images.have(key)
        if nameless.any() or (partial.any() and not key):
            self._dirty.give_up(table, "the binlog holds only part of its rows, and not their keys")
            partial |= nameless
        elif partial.any():
            self._note_time(images, partial)
            keys = images.values(key).filter(pa.array(partial))
            if any(column.null_count for column in keys):
                self._dirty.give_up(
                    table, "the binlog holds only part of a row whose key cannot be read"
                )
            else:
                self._dirty.add(table, DirtyRows(keys, exact=True))
        return partial
