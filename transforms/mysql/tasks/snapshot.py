"""Reads one reader's key ranges in a wave."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pymysql

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.events import Reply
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.errors import DDL_IN_THE_WAY, error_code
from beam_cdc.transforms.mysql.keyless.exact_read import ExactRead, Rows
from beam_cdc.transforms.mysql.keyless.spool_store import SpoolStore
from beam_cdc.transforms.mysql.keyless.spooler import await_spool
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.spool import Coverage, SpoolCursor
from beam_cdc.transforms.mysql.schema.catalog import read_definition
from beam_cdc.transforms.mysql.schema.unreadable_keys import reject_unreadable_keys
from beam_cdc.transforms.mysql.snapshot.literals import key_literals
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, range_clause, whole_range
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged, Selected, select_rows
from beam_cdc.transforms.mysql.state.context import SLICE_BYTES, TICK_SECONDS, ReaderContext, Step
from beam_cdc.transforms.mysql.state.end_marker import ReaderEnd, Undo, return_ranges
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.sent_marks import note_reads
from beam_cdc.transforms.mysql.tasks.wave_size import wave_bytes

QUERY_BYTES = 32 << 20
"""About what one SELECT returns. DDL on the table waits for it, and writers wait for the DDL."""

_SHORT_WAIT = 0.5


def uniform(table: TableSchema, rows: pa.RecordBatch, op: Op, staged: bool) -> Changes:
    """Returns changes whose rows all stand for the same operation."""
    return Changes(table, rows, pa.array(np.full(rows.num_rows, op, np.int8)), staged=staged)


def announcement(
    context: ReaderContext, progress: Progress, tables: Iterable[Definition]
) -> tuple[Changes, ...]:
    """Returns an empty batch of each table, for the first slice of a unit that will read them.

    The sink then opens all their sessions side by side, and on one worker.
    """
    return tuple(
        uniform(s, pa.RecordBatch.from_pylist([], s.columns), Op.READ, progress[s.id].is_staged)
        for s in map(context.schema, tables)
    )


def read_rows(context: ReaderContext, definition: Definition, tail: str) -> Iterator[Selected]:
    """Yields the rows of one SELECT, in batches of the size of a slice."""
    return select_rows(context.connection, definition, context.config.values, tail, SLICE_BYTES)


def with_readable_keys(step: Step, definitions: Mapping[TableId, Definition]) -> Step:
    """Returns the step without the rows whose keys cannot be read, and with replies about them."""
    judged = [reject_unreadable_keys(each, definitions[each.table.id]) for each in step.changes]
    replies = tuple(reply for _, some in judged for reply in some)
    return replace(step, changes=tuple(changes for changes, _ in judged), replies=replies)


@contextmanager
def unchanged(context: ReaderContext, definition: Definition) -> Iterator[None]:
    """Guards queries of a table, and raises DefinitionChanged if it has another definition."""

    def check() -> None:
        if read_definition(context.connection, definition.id) != definition:
            raise DefinitionChanged(definition.id)

    check()
    try:
        yield
    except pymysql.MySQLError as error:
        check()
        if error_code(error) in DDL_IN_THE_WAY:  # DDL must have changed it and changed it back.
            raise DefinitionChanged(definition.id) from None
        raise


@dataclass(frozen=True)
class SnapshotTask:
    """Reads ranges in key order until they, the reader's share of bytes or its time run out.

    Attributes:
      announce: The tables for the `announcement`, after which the other readers start.
      deadline: When the wave is over in any case, as the live tables need their turn.
      budget: How many more bytes the reader may read. It is set when the reader starts.
      rows: How many rows it has read from each table.
      read_at: The position of each table without a key that it has read to the end.
    """

    progress: Progress
    reader: int
    readers: int
    ranges: tuple[KeyRange, ...]
    announce: tuple[TableId, ...]
    deadline: float
    budget: float = math.inf
    rows: dict[TableId, int] = field(default_factory=dict)
    read_at: dict[TableId, BinlogPosition] = field(default_factory=dict)

    def run(self, context: ReaderContext) -> Iterator[Step]:
        context.expect(self.progress.server)
        definitions = context.load_history(self.progress).definitions
        task = replace(
            self, announce=(), budget=min(self.budget, self._share(context, definitions))
        )
        if self.announce and not context.stopping.is_set():
            tables = (definitions[table] for table in self.announce)
            yield Step(task, changes=announcement(context, self.progress, tables))
        while task.ranges and not task._is_over(context):
            table = task.ranges[0].table
            try:
                read = task._query if definitions[table].key else task._send_spool
                for step in read(context, definitions[table]):
                    assert isinstance(step.rest, SnapshotTask)
                    task = step.rest
                    if step.changes:
                        yield with_readable_keys(step, definitions)
                    elif step.replies or step.repeats:
                        yield step
            except (DefinitionChanged, TableError) as error:
                others = tuple(part for part in task.ranges if part.table != table)
                task = replace(task, ranges=others)
                changed = Reply(table, "reread", "its definition changed while it was being read")
                is_broken = isinstance(error, TableError)
                yield Step(
                    task, replies=(Reply(table, "park", str(error)) if is_broken else changed,)
                )
        note_reads(context, self.progress, self.reader, set(task.rows))
        if self.reader:  # If connections are limited, another reader may be waiting for this one.
            context.close()
        yield Step(end_marker=task.cut_short(context).end_marker())

    def cut_short(self, _context: ReaderContext) -> ReaderEnd:
        """Returns the end marker that leaves the remaining ranges to a later wave."""
        end = ReaderEnd(left=self.ranges, rows=self.rows, read_at=self.read_at)
        if self.reader:
            return end
        return replace(end, progress=replace(self.progress, wave=()), undo=self._undo())

    def _share(self, context: ReaderContext, definitions: Mapping[TableId, Definition]) -> float:
        """Returns each reader's share of the wave's bytes."""
        snapshots = self.progress.snapshots
        tables = (part.table for ranges in self.progress.wave for part in ranges)
        planned = {table: snapshots[table] for table in tables if table in snapshots}
        return wave_bytes(context.config, planned, definitions) / self.readers

    def _undo(self) -> Undo:
        before = self.progress.fork()
        planned = [part for ranges in before.wave for part in ranges]
        return_ranges(before, planned)
        return Undo.of(before, ([table] for table in {part.table for part in planned}))

    def _is_over(self, context: ReaderContext) -> bool:
        late = bool(self.rows) and time.time() > min(self.deadline, context.end_by)
        return self.budget <= 0 or late or context.stopping.is_set()

    def _changes(self, schema: TableSchema, rows: pa.RecordBatch) -> Changes:
        return uniform(schema, rows, Op.READ, self.progress[schema.id].is_staged)

    def _query(self, context: ReaderContext, definition: Definition) -> Iterator[Step]:
        """Reads from the front of the first range, in a table with a key."""
        hiding = Hiding(context.config, definition)
        part, task, count = hiding.opened_range(self.ranges[0]), self, 0
        with unchanged(context, definition):
            if part == KeyRange(part.table):
                part = whole_range(context.connection, definition)
            limit = None if part.needs_sort else self._limit(context)
            tail = range_clause(definition, part) + (f" LIMIT {limit}" if limit else "")
            started = time.monotonic()
            for selected in read_rows(context, definition, tail):
                if part.needs_sort and task._is_over(context):
                    return
                count += selected.rows.num_rows
                part = replace(part, after=key_literals(definition, selected.last_key))
                task = task._after(hiding.stored_range(part), selected.rows)
                changes = self._changes(context.schema(definition), selected.rows)
                yield Step(task, changes=(changes,), zero_dates=selected.zero_dates)
                self._throttle(context, started, count)
        if count != limit:
            yield Step(task._without_first())

    def _send_spool(self, context: ReaderContext, definition: Definition) -> Iterator[Step]:
        """Sends the next rows of a table without a key, once they have been read to a spool."""
        part, table, task = self.ranges[0], definition.id, self
        assert part.cursor is not None
        hiding = Hiding(context.config, definition)
        cursor, store = part.cursor, SpoolStore(context.state, part.cursor, hiding)
        read = partial(self._read_exactly, definition, cursor)
        spool = cursor.spool or await_spool(context, store, read, time.time() + _SHORT_WAIT)
        if spool is None and not context.stopping.is_set():
            yield Step(self, repeats=True)  # The read would be lost if this process ended.
            until = min(self.deadline, time.time() + TICK_SECONDS)
            spool = await_spool(context, store, read, until)
        if spool is None:
            yield Step(replace(self, budget=0))
            return
        started, count = time.monotonic(), 0
        for number in range(cursor.sent, spool.parts):
            if task._is_over(context) and number > cursor.sent:
                return
            rows = store.read_part(spool.attempt, number, context.schema(definition))
            if rows is None:
                lost = Reply(table, "reread", f"some of its rows are gone from {store.state.path}")
                yield Step(task._without_first(), replies=(lost,))
                return
            part = replace(part, cursor=replace(cursor, spool=spool, sent=number + 1))
            task, count = task._after(part, rows.changes.rows), count + len(rows.changes.ops)
            changes = replace(rows.changes, staged=self.progress[table].is_staged)
            yield Step(task, changes=(changes,), zero_dates=rows.zero_dates)
            self._throttle(context, started, count)
        task, coverage = task._without_first(), spool.coverage
        if coverage.through is not None:
            following = KeyRange(table, cursor=SpoolCursor(cursor.name, cursor.done + 1, coverage))
            task = replace(task, ranges=(following, *task.ranges))
        elif self.progress.has_binlog:
            task = replace(task, read_at={**task.read_at, table: coverage.position})
        gaps = Reply(table, "later", "the binlog holds only part of its rows, and not their keys")
        yield Step(task, replies=(gaps,) if coverage.has_gaps else ())

    def _read_exactly(
        self,
        definition: Definition,
        cursor: SpoolCursor,
        context: ReaderContext,
        store: Callable[[Rows], None],
    ) -> Coverage:
        context.expect(self.progress.server)
        with unchanged(context, definition):
            hiding = Hiding(context.config, definition)
            earlier = hiding.opened_coverage(cursor.earlier)
            read = ExactRead(context, self.progress, definition, earlier)
            for rows in read.batches():
                store(rows)
        return hiding.stored_coverage(read.coverage)

    def _after(self, part: KeyRange, rows: pa.RecordBatch) -> "SnapshotTask":
        """Returns the task after a batch of the first range, of which `part` is left."""
        counts = {**self.rows, part.table: self.rows.get(part.table, 0) + rows.num_rows}
        ranges = (part, *self.ranges[1:])
        return replace(self, ranges=ranges, budget=self.budget - rows.nbytes, rows=counts)

    def _without_first(self) -> "SnapshotTask":
        return replace(self, ranges=self.ranges[1:], rows={self.ranges[0].table: 0, **self.rows})

    def _throttle(self, context: ReaderContext, started: float, rows: int) -> None:
        if rate := context.config.max_rows_per_second:
            context.stopping.wait(started + rows * self.readers / rate - time.monotonic())

    def _limit(self, context: ReaderContext) -> int:
        config = context.config
        snapshot = self.progress[self.ranges[0].table].snapshot
        row_bytes = max(snapshot.row_bytes if snapshot else 0, 64)
        rows = config.chunk_rows or int(min(QUERY_BYTES, self.budget) // row_bytes)
        return max(
            1, min(rows, (config.max_rows_per_second or rows * self.readers) // self.readers)
        )
