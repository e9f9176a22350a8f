"""Makes a repair show its rows as they were at the table's position, for the table's history.

For the sink table alone it does no harm that a repair reads rows as they are later, as the binlog
is replayed on top of them. A changelog or a periodic snapshot would keep those values.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import ForeignKey
from beam_cdc.transforms.mysql.schema.foreign_keys import cascading
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import SLICE_BYTES, ReaderContext
from beam_cdc.transforms.mysql.state.deleted_parents import parent_digests
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.key_identities import key_identities
from beam_cdc.transforms.mysql.state.moments import moment_at_position
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Repair
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.mysql.tasks.lookahead import Lookahead


class DatedRepair:
    """Serves one repair of a table whose cascade group has history. Close it afterwards.

    The binlog tells what a row was before a logged change, but not before a later cascade. Where
    one may have reached a row, the table's record says that it `shows_later_rows`.
    """

    def __init__(
        self,
        context: ReaderContext,
        progress: Progress,
        history: SchemaHistory,
        table: TableId,
        repair: Repair,
    ) -> None:
        self._progress = progress
        self._table = table
        self._tracker = DirtyRowTracker(context, progress, history)
        definition, plan = history.definitions[table], context.config.history
        self._columns = context.schema(definition).columns
        self._key = key = definition.key
        opened = Hiding(context.config, definition).opened_rows
        dirty = [(opened(rows.values), rows.exact) for rows in repair.dirty]
        wanted = [*(values for values, _ in dirty), *(found.select(key) for found in repair.found)]
        self._ahead = Lookahead(context, progress, history, table, wanted)
        moment = moment_at_position(plan, progress, table, repair.unit, repair.time)
        self._moment = moment if plan.of(table).changelog else None
        self._partial = {
            each for values, exact in dirty if exact for each in key_identities(values)
        }
        # For each foreign key whose values the sink has named, those of each row there.
        self._references: dict[ForeignKey, dict[str, str]] = {}
        for found in repair.found:
            for own in cascading(definition):
                if set(own.columns) <= set(found.schema.names):
                    digests = parent_digests(own, found.select(own.columns))
                    pairs = zip(key_identities(found.select(key)), digests, strict=True)
                    self._references.setdefault(own, {}).update(pairs)
        self._lost = {digest for digest, is_lost in repair.parents.items() if is_lost}

    def backdated(
        self, read: Iterable[pa.RecordBatch], values: pa.RecordBatch, are_keys: bool
    ) -> list[pa.RecordBatch]:
        """Returns the rows that had some values, given those that MySQL has with them now."""
        rows = pa.concat_batches([pa.RecordBatch.from_pylist([], self._columns), *read])
        if not rows.num_rows and self._are_gone(values, are_keys):
            return []
        rows = self._ahead.backdated(rows, values)
        is_exact, keys = self._ahead.is_complete, key_identities(rows.select(self._key))
        for own in (own for own, updates in self._ahead.cascades.items() if updates):
            now, before = rows.select(own.columns), self._references.get(own, {})
            is_null = now.column(0).is_null().to_pylist()
            for key, digest, null in zip(keys, parent_digests(own, now), is_null, strict=True):
                is_exact &= before.get(key) == digest or (null and before.get(key) in self._lost)
        if are_keys and self._ahead.cascades:
            is_exact &= all(map(self._is_removed, set(key_identities(values)).difference(keys)))
        if not is_exact:
            self._progress.update(self._table, shows_later_rows=True)
        places = np.arange(len(rows))
        step = max(rows.num_rows * SLICE_BYTES // max(rows.nbytes, 1), 1)
        return [rows.take(places[at : at + step]) for at in range(0, len(rows), step)]

    def note_gone(self, rows: pa.RecordBatch) -> None:
        """Tells the repairs of the table's children which of their parents are certainly gone."""
        keys = key_identities(rows.select(self._key))
        rows = rows.filter(pa.array(map(self._is_removed, keys), pa.bool_()))
        for child, key in self._tracker.graph.children.get(self._table, ()):
            if set(columns := self._tracker.parent_columns(key)) <= set(rows.schema.names):
                ops = [Op.DELETE] * rows.num_rows
                self._tracker.note_parents(child, key, rows.select(columns), ops)

    def with_moment(self, changes: Changes) -> Iterator[Changes]:
        """Yields the changes, with a moment for the rows that differ from those in the sink.

        A cascade changes nothing in a row but the columns of a foreign key.
        """
        if self._moment is None:
            yield changes
            return
        keys = key_identities(changes.rows.select(self._key))
        is_known = bool(self._references)
        same = np.array([is_known and key not in self._partial for key in keys], np.bool_)
        same &= changes.ops.to_numpy() == Op.READ
        for own, before in self._references.items():
            now = parent_digests(own, changes.rows.select(own.columns))
            same &= np.array([before.get(k) == d for k, d in zip(keys, now, strict=True)], np.bool_)
        if same.any():
            yield changes.filter(same)
        if not same.all():
            yield replace(changes.filter(~same), moment=self._moment)

    def close(self) -> None:
        self._ahead.close()

    def _is_removed(self, key: str) -> bool:
        """Returns whether a cascade had certainly deleted a row of the sink."""
        removing = (rows for own, rows in self._references.items() if own.on_delete == "cascade")
        return any(rows.get(key) in self._lost for rows in removing)

    def _are_gone(self, values: pa.RecordBatch, are_keys: bool) -> bool:
        """Returns whether it is certain, without the binlog, that no row had these values."""
        if are_keys:
            return all(map(self._is_removed, key_identities(values)))
        keys = (own for own in self._references if list(own.columns) == values.schema.names)
        return any(self._lost.issuperset(parent_digests(own, values)) for own in keys)
