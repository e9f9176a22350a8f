"""Gives virtual columns the values that a reader sees, where the binlog has those of the writer.

MySQL computes a virtual column for each session, so `DATE(created_at)` is logged in the writer's
time zone, and a CONCAT of a CHAR under the writer's `sql_mode`. The changed rows of such a table
are read by key. An image whose inputs equal those of a row that was read gets that row's results.
Any other image is not its row's last, so a later one corrects it.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.schema.session_values import (
    NoLongerThere,
    SessionValues,
    session_values,
)
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.key_identities import key_identities
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.mysql.tasks.key_reads import conditions_for, read_columns

_log = logging.getLogger(__name__)


class VirtualColumns:
    """Corrects the binlog rows of one unit."""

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
        self._known: dict[TableId, tuple[Definition, SessionValues | None]] = {}

    def as_read(self, changes: Changes) -> Changes:
        """Returns the changes with the values that the job's own SELECT gives."""
        table = changes.table.id
        definition = self._history.definitions[table]
        try:
            if (values := self._values_of(definition)) is None:
                return changes
            if definition.key:
                return self._corrected(changes, definition, values)
        except (DefinitionChanged, NoLongerThere, TableError):
            if definition.key:
                self._dirty.give_up(table, "its virtual columns could not be read for its changes")
            return changes
        _warn_once(self._context.config.run, table)
        return changes

    def _values_of(self, definition: Definition) -> SessionValues | None:
        known = self._known.get(definition.id)
        if known is None or known[0] is not definition:
            known = definition, session_values(self._context.connection, definition)
            self._known[definition.id] = known
        return known[1]

    def _corrected(
        self, changes: Changes, definition: Definition, values: SessionValues
    ) -> Changes:
        rows, ops = changes.rows, changes.ops.to_numpy()
        is_old = (ops == Op.BEFORE) | (ops == Op.DELETE)
        inputs = key_identities(rows.select(values.inputs))
        keys = rows.select(definition.key).filter(~is_old)
        places: dict[str, int] = {}
        if batches := list(self._read(definition, values, keys)):
            read = pa.concat_batches(batches)
            places = {row: at for at, row in enumerate(key_identities(read.select(values.inputs)))}
            taken = [len(rows) + places[r] if r in places else at for at, r in enumerate(inputs)]
            for name in values.results:
                at = rows.schema.get_field_index(name)
                column = pa.concat_arrays([rows[name], read[name]]).take(taken)
                rows = rows.set_column(at, rows.field(at), column)
        # An old image that could not be corrected may not show where the sink has its row.
        is_unsure = (is_old & np.array([row not in places for row in inputs], np.bool_)).any()
        return replace(changes, rows=rows, loose=changes.loose or bool(is_unsure))

    def _read(
        self, definition: Definition, values: SessionValues, keys: pa.RecordBatch
    ) -> Iterator[pa.RecordBatch]:
        if keys.num_rows:
            self._context.binlog_end(self._progress, visible=True)
        for condition in conditions_for(definition, keys):
            yield from read_columns(
                self._context, definition, values.inputs + values.results, condition
            )


@lru_cache(maxsize=4096)
def _warn_once(_run: str, table: TableId) -> None:
    _log.warning(
        "%s has no key, so its new rows get the values of its virtual columns as their writer "
        "computed them, which depends on that session's time zone or sql_mode. Give the table a "
        "key, or make the columns STORED.",
        table,
    )
