"""Reads a table without a key, or a range of it, as of an exact binlog position and without locks.

A consistent snapshot holds all that was visible before it began, and nothing that was logged after.
So if the binlog has no row of the table between those two positions, either of them is exact. The
read begins again until that is so. Only if the table is too busy does it count equal rows instead,
in further SELECTs too where one leaves several answers.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.row_pairs import Mask
from beam_cdc.transforms.mysql.binlog.images import Images
from beam_cdc.transforms.mysql.binlog.reader import BinlogReader, Mismatch
from beam_cdc.transforms.mysql.binlog.stream import BinlogGone
from beam_cdc.transforms.mysql.client.connection import query
from beam_cdc.transforms.mysql.client.server import current_position, is_mariadb
from beam_cdc.transforms.mysql.client.visibility import visible_position
from beam_cdc.transforms.mysql.config.chunk_keys import chunk_key_of
from beam_cdc.transforms.mysql.keyless.chunk_column import ChunkColumn
from beam_cdc.transforms.mysql.keyless.overlap import Overlap
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.spool import Coverage
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged, select_rows
from beam_cdc.transforms.mysql.state.context import SLICE_BYTES, ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress

_log = logging.getLogger(__name__)
QUIET_SECONDS = 5.0
"""How long a read looks for an instant in which nothing is written to its table."""
_RANGE_BYTES = 1 << 30
_MOST_OVERLAP_BYTES = 64 << 20
_RECOUNTS = 2
"""How often equal rows are counted again. A small table is counted for `QUIET_SECONDS` at least."""


class Rows(NamedTuple):
    """A batch of a read, and how many zero or impossible dates in it became NULL."""

    changes: Changes
    zero_dates: int = 0


class ExactRead:
    """Reads the next range of a table, together with the changes to its earlier ranges.

    Args:
      earlier: What the earlier ranges cover, if there are any.
    """

    def __init__(
        self,
        context: ReaderContext,
        progress: Progress,
        definition: Definition,
        earlier: Coverage | None,
    ) -> None:
        self._context = context
        self._progress = progress
        self._definition = definition
        self._binlog = _TableBinlog(context, definition, earlier.position if earlier else None)
        self._after = earlier.through if earlier else None
        self._through: str | None = None
        setting = context.config.chunk_key_column
        name = earlier.column if earlier else chunk_key_of(setting, definition.id)
        self._column = ChunkColumn.find(context.connection, definition, name)

    @property
    def coverage(self) -> Coverage:
        """What all ranges so far cover, once `batches` has ended."""
        position, column = self._binlog.position or self._progress.position, self._column
        return Coverage(
            position, column.name if column else "", self._through, self._binlog.has_gaps
        )

    def batches(self) -> Iterator[Rows]:
        """Yields the rows. Raises what `select_rows` raises."""
        context, snapshot = self._context, self._progress[self._definition.id].snapshot
        if self._column:
            size = context.config.commit_size or _RANGE_BYTES
            rows = size // max(snapshot.row_bytes if snapshot else 0, 64)
            self._through = self._column.bound(self._after, rows)
        try:
            if not self._progress.has_binlog:
                yield from self._select()
            elif self._has_transactions():
                yield from self._read_in_transaction()
            else:
                yield from self._read_without_transaction()
        finally:
            self._binlog.close()

    def _read_in_transaction(self) -> Iterator[Rows]:
        connection, deadline = self._context.connection, time.monotonic() + QUIET_SECONDS
        query(connection, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        while True:
            certain, possible = self._begin()
            yield from self._for_earlier_ranges(self._binlog.until(certain))
            window, size = [], 0
            for changes in self._binlog.until(possible):
                window.append(changes)
                if (size := size + changes.rows.nbytes) > _MOST_OVERLAP_BYTES:
                    break
            else:
                is_quiet = not any(self._in_range(changes).any() for changes in window)
                if is_quiet or time.monotonic() > deadline:
                    break
            yield from self._for_earlier_ranges(iter(window))
        yield from self._with_overlap(self._select(), window)
        query(connection, "COMMIT")

    def _begin(self) -> tuple[BinlogPosition, BinlogPosition]:
        """Begins a consistent snapshot. Returns the earliest and latest position it may be at."""
        connection = self._context.connection
        query(connection, "ROLLBACK")
        visible = visible_position(connection)
        query(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        if not is_mariadb(connection):
            return visible, current_position(connection)
        status = query(connection, "SHOW SESSION STATUS LIKE 'binlog_snapshot_%'")
        file, offset = (value for _, value in sorted(status))
        exact = BinlogPosition(file, int(offset))
        self._binlog.position = self._binlog.position or visible  # Only that has the GTIDs.
        return exact, exact

    def _read_without_transaction(self) -> Iterator[Rows]:
        """An engine such as MyISAM shows a SELECT the table as it is when the SELECT starts."""
        yield from self._for_earlier_ranges(
            self._binlog.until(visible_position(self._context.connection))
        )
        selected, possible = self._start_select()
        yield from self._with_overlap(selected, list(self._binlog.until(possible)))

    def _start_select(self) -> tuple[Iterator[Rows], BinlogPosition]:
        """Returns the rows of a SELECT that has begun, and the latest position it may be at."""
        selected = self._select()
        first = list(islice(selected, 1))
        with self._context.connect() as other:
            return chain(first, selected), current_position(other)

    def _with_overlap(self, selected: Iterator[Rows], window: list[Changes]) -> Iterator[Rows]:
        """Yields the selected rows, and then those changes of the window that they lack."""
        if not window:
            yield from selected
            return
        changes = _joined(window)
        in_range = self._in_range(changes)
        overlap = Overlap(changes, in_range)
        for rows in selected:
            overlap.count(rows.changes.rows)
            yield rows
        if overlap.seen().is_ambiguous:
            self._recount(overlap)
        seen = overlap.seen()
        if seen.is_ambiguous:
            _log.warning(
                "%s has no key, and gets equal rows without a pause. So up to %d "
                "rows that were written as its read began may be missing or repeated. Give it a "
                "key, or run `beam-cdc resync` on it while it is quiet.",
                self._definition.id,
                int(in_range.sum()),
            )
        is_unseen = np.arange(len(in_range)) >= seen.images
        yield from _some(changes, self._in_earlier_range(changes) | (in_range & is_unseen))

    def _recount(self, overlap: Overlap) -> None:
        """Counts the overlap's rows at later instants, until only one answer fits all counts."""
        binlog = _TableBinlog(self._context, self._definition, self._binlog.position)
        deadline, gained = time.monotonic() + QUIET_SECONDS, 0
        has_transactions = self._has_transactions()
        self._binlog.close()
        with closing(binlog):
            for number in count(1):
                if has_transactions:
                    selected, (certain, possible) = self._select(), self._begin()
                else:
                    certain = visible_position(self._context.connection)
                    selected, possible = self._start_select()
                weight = 0
                for rows in selected:
                    weight += overlap.weigh(rows.changes.rows)
                    _require_running(self._context)
                gained += deque(overlap.gains(binlog.until(certain)), maxlen=1).pop()
                gains = list(overlap.gains(binlog.until(possible)))
                overlap.narrow({weight - gained - gain for gain in gains})
                gained += gains[-1]
                is_late = number >= _RECOUNTS and time.monotonic() > deadline
                if is_late or len(gains) == 1 or not overlap.seen().is_ambiguous:
                    return

    def _select(self) -> Iterator[Rows]:
        context, definition = self._context, self._definition
        where = self._column.where(self._after, self._through) if self._column else ""
        schema, values = context.schema(definition), context.config.values
        for each in select_rows(context.connection, definition, values, where, SLICE_BYTES):
            ops = pa.array(np.full(each.rows.num_rows, Op.READ, np.int8))
            yield Rows(Changes(schema, each.rows, ops), each.zero_dates)

    def _for_earlier_ranges(self, logged: Iterator[Changes]) -> Iterator[Rows]:
        for changes in logged:
            yield from _some(changes, self._in_earlier_range(changes))

    def _in_earlier_range(self, changes: Changes) -> Mask:
        if self._column is None or self._after is None:
            return np.zeros(len(changes.ops), np.bool_)
        return self._column.up_to(self._after, changes.rows)

    def _in_range(self, changes: Changes) -> Mask:
        later = ~self._in_earlier_range(changes)
        if self._column is None or self._through is None:
            return later
        return later & self._column.up_to(self._through, changes.rows)

    def _has_transactions(self) -> bool:
        sql = (
            "SELECT e.transactions FROM information_schema.tables t "
            "JOIN information_schema.engines e USING (engine) "
            "WHERE table_schema = %s AND table_name = %s"
        )
        return ("NO",) not in query(self._context.connection, sql, tuple(self._definition.id))


class _TableBinlog:
    """Reads one table's binlog rows. The live units deal with all else that the binlog says.

    Attributes:
      position: How far it has read. The first call of `until` sets it, if it is None.
      has_gaps: It has left out rows that the binlog holds only in part.
    """

    def __init__(
        self,
        context: ReaderContext,
        definition: Definition,
        position: BinlogPosition | None,
    ) -> None:
        self.position = position
        self.has_gaps = False
        self._context = context
        self._followed = {definition.id: definition}
        self._reader: BinlogReader | None = None

    def until(self, end: BinlogPosition) -> Iterator[Changes]:
        """Yields the rows up to a position."""
        self.position = self.position or end
        try:
            while self.position < end:
                chunk = self._open(self.position).read(SLICE_BYTES, 1.0, end)
                self.position = chunk.position
                if isinstance(chunk.notice, Mismatch):
                    self._fit(chunk.notice)
                for images in map(Images, chunk.rows):
                    partial = images.partial()
                    self.has_gaps |= bool(partial.any())
                    yield images.without(partial)
                _require_running(self._context)
        except CdcError as error:
            if isinstance(error.__cause__, BinlogGone):
                raise DefinitionChanged(str(error)) from None
            raise

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _open(self, position: BinlogPosition) -> BinlogReader:
        if self._reader is None:
            config = self._context.config
            # MySQL would end the job's own stream if this one had the same replica id.
            server = replace(config.server, server_id=None)
            self._reader = BinlogReader(server, position, config.values, self._context.connect)
            self._reader.follow(self._followed, {})
        return self._reader

    def _fit(self, mismatch: Mismatch) -> None:
        """Takes extra columns for hidden ones. If DDL added them, the table is read again."""
        if not mismatch.extra_columns or self._reader is None:
            raise DefinitionChanged(mismatch.reason)
        self._reader.follow(self._followed, {mismatch.table: mismatch.extra_columns})


def _require_running(context: ReaderContext) -> None:
    if context.stopping.is_set():
        raise TransientError("The read was stopped.")


def _some(changes: Changes, kept: Mask) -> Iterator[Rows]:
    if kept.any():
        yield Rows(changes.filter(kept))


def _joined(batches: list[Changes]) -> Changes:
    return replace(
        batches[0],
        rows=pa.concat_batches([changes.rows for changes in batches]),
        ops=pa.concat_arrays([changes.ops for changes in batches]),
        origin=pa.concat_batches([changes.origin for changes in batches]),
        loose=any(changes.loose for changes in batches),
    )
