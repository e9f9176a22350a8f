"""Reads the binlog beyond a table's position, to tell what some of its rows were at that position.

A repair reads rows as they are now. If the binlog has changed one since, the old image of the first
such change is what the row was, and a first insert shows that there was no such row.
"""

import re
import time
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import Op
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.images import Images
from beam_cdc.transforms.mysql.binlog.reader import BinlogChunk, BinlogReader
from beam_cdc.transforms.mysql.model.definition import ForeignKey
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.foreign_keys import cascading
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.state.context import SLICE_BYTES, ReaderContext
from beam_cdc.transforms.mysql.state.key_identities import key_identities
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker

# The other tables wait meanwhile, and a job that is far behind would read the same events often.
_MOST_SECONDS = 30.0
_MOST_BYTES = 2 << 30


class Lookahead:
    """Serves one repair of one table. Close it afterwards.

    Args:
      wanted: Batches of values in some of the table's columns. Rows with those values are watched.

    Attributes:
      is_complete: It has seen every change up to the last call of `backdated`.
      cascades: The table's foreign keys through which a later cascade may have come, each with
        whether that can have left an updated row behind.
    """

    def __init__(
        self,
        context: ReaderContext,
        progress: Progress,
        history: SchemaHistory,
        table: TableId,
        wanted: Iterable[pa.RecordBatch],
    ) -> None:
        self.is_complete = True
        self.cascades: dict[ForeignKey, bool] = {}
        self._context = context
        self._progress = progress
        self._history = history
        self._definition = history.definitions[table]
        self._tracker = DirtyRowTracker(context, progress, history)
        line = self._tracker.graph.ancestors(table).union([table])
        self._followed = {t: history.definitions[t] for t in line if t in history.definitions}
        self._position = progress.position_of(table)
        self._seconds = _MOST_SECONDS
        self._reader: BinlogReader | None = None
        self._first: dict[str, pa.RecordBatch | None] = {}
        self._wanted: dict[tuple[str, ...], set[str]] = {}
        for values in wanted:
            known = self._wanted.setdefault(tuple(values.schema.names), set())
            known.update(key_identities(values))

    def backdated(self, rows: pa.RecordBatch, values: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows that had some wanted values, given those that have just been read."""
        self._advance(self._context.binlog_end(self._progress))
        if not self._first:
            return rows
        keys = key_identities(rows.select(self._definition.key))
        parts = [rows.filter(pa.array([key not in self._first for key in keys], pa.bool_()))]
        if images := [image for image in self._first.values() if image is not None]:
            old, asked = pa.concat_batches(images), set(key_identities(values))
            had = [each in asked for each in key_identities(old.select(values.schema.names))]
            parts.append(pa.record_batch(old.filter(had).columns, schema=rows.schema))
        return pa.concat_batches(parts)

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _advance(self, end: BinlogPosition) -> None:
        began = time.monotonic()
        while self.is_complete and self._position < end:
            if time.monotonic() - began > self._seconds or not (reader := self._open()):
                self.is_complete = False
                break
            try:
                self._take(reader.read(SLICE_BYTES, 1.0, end))
            except TableError:
                self.is_complete = False
        self._seconds -= time.monotonic() - began

    def _open(self) -> BinlogReader | None:
        """Returns the reader, or None if the binlog is purged or too long."""
        if self._reader is None:
            context, start = self._context, self._position
            sizes = BinlogSearch(context).sizes
            between = (n for file, n in sizes.items() if start <= BinlogPosition(file, n))
            if start.file not in sizes or sum(between) - start.offset > _MOST_BYTES:
                return None
            # MySQL would end the job's own stream if this one had the same id.
            server = replace(context.config.server, server_id=None)
            self._reader = BinlogReader(server, start, context.config.values, context.connect)
            self._follow()
        return self._reader

    def _take(self, chunk: BinlogChunk) -> None:
        for logged in chunk.rows:
            images = Images(logged)
            self._note_cascades(images)
            if logged.changes.table.id == self._definition.id:
                self.is_complete &= logged.present is None
                if self.is_complete:
                    self._note_first_images(images)
        if isinstance(chunk.notice, Statement) and chunk.at_boundary:
            self._note_ddl(chunk.notice)
        elif chunk.notice:
            self.is_complete = False
        self._position = chunk.position

    def _note_ddl(self, statement: Statement) -> None:
        """After DDL that may name an ancestor, its rows are not decoded, and may have cascaded."""
        for table in list(self._followed):
            if re.search(rf"(?<!\w){re.escape(table.name)}(?!\w)", statement.sql, re.IGNORECASE):
                self.is_complete &= table != self._definition.id
                del self._followed[table]
                for child, key in self._tracker.graph.children.get(table, ()):
                    self._note_cascade(child, key, updates=key.on_update != "restrict")
                self._follow()

    def _follow(self) -> None:
        assert self._reader is not None
        self._reader.follow(
            self._followed, self._history.hidden_columns, self._history.merge_tables
        )

    def _note_first_images(self, images: Images) -> None:
        rows = images.changes.rows
        watched = {
            at
            for columns, wanted in self._wanted.items()
            for at, values in enumerate(key_identities(rows.select(columns)))
            if values in wanted
        }
        places = sorted(watched)
        keys = key_identities(rows.select(self._definition.key).take(pa.array(places, pa.int64())))
        for at, key in zip(places, keys, strict=True):
            if key not in self._first:
                is_old = images.ops[at] in (Op.BEFORE, Op.DELETE)
                self._first[key] = rows.take([at]) if is_old else None

    def _note_cascades(self, images: Images) -> None:
        for child, key in self._tracker.graph.children.get(images.changes.table.id, ()):
            deletes = key.on_delete != "restrict" and (images.ops == Op.DELETE).any()
            columns = self._tracker.parent_columns(key)
            updates = key.on_update != "restrict" and bool(images.updates_of(columns).any())
            if deletes or updates:
                self._note_cascade(child, key, updates=updates)

    def _note_cascade(self, child: TableId, key: ForeignKey, *, updates: bool) -> None:
        reached = self._tracker.graph.descendants(child).union([child])
        for own in cascading(self._definition):
            if own.parent in reached or (child, key) == (self._definition.id, own):
                leaves_rows = own.on_delete == "set null" or updates
                self.cascades[own] = self.cascades.get(own, False) or leaves_rows
