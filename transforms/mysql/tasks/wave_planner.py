"""Plans a wave: it shares about one commit's worth of key ranges among the readers."""

import logging
import math
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.events import Event, PrepareTable
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.model.spool import SpoolCursor
from beam_cdc.transforms.mysql.schema.foreign_keys import ForeignKeyGraph
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.snapshot.estimates import estimates
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, cut, rows_in
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged
from beam_cdc.transforms.mysql.state.context import SLICE_BYTES, ReaderContext
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Snapshot
from beam_cdc.transforms.mysql.tasks.snapshot import SnapshotTask, unchanged
from beam_cdc.transforms.mysql.tasks.wave_size import wave_bytes

_log = logging.getLogger(__name__)

MOST_TABLES = 200
"""The most tables in one wave. Each of them has a sink session open until the commit."""
_LONGEST_WAVE_SECONDS = 60.0
"""Bounds the work that a kill can undo, where neither live tables nor a size end a wave."""


def ready_tables(
    progress: Progress, graph: ForeignKeyGraph, waiting: Collection[TableId]
) -> list[TableId]:
    """Returns the tables that the next wave may read.

    Args:
      waiting: The tables of the groups that wait for the sink.
    """
    return [
        table
        for table, snapshot in _next_in_line(progress, graph).items()
        if not (snapshot.deferred or table in waiting)
    ][:MOST_TABLES]


def prepare_tables(
    context: ReaderContext, progress: Progress, history: SchemaHistory
) -> list[Event]:
    """Returns the events that create the next deferred sink tables, once few others are left."""
    if progress.is_starting or not any(each.deferred for each in progress.snapshots.values()):
        return []
    in_line = _next_in_line(progress, history.graph())
    deferred = [table for table, snapshot in in_line.items() if snapshot.deferred]
    if len(in_line) - len(deferred) > MOST_TABLES // 2:
        return []
    due = deferred[:MOST_TABLES]
    for table in due:
        progress.update(table, snapshot=replace(in_line[table], deferred=False))
    return [PrepareTable(table=context.schema(history.definitions[table])) for table in due]


def plan_wave(
    context: ReaderContext, progress: Progress, history: SchemaHistory, tables: list[TableId]
) -> None:
    """Moves key ranges of these tables from their snapshots to `progress.wave`."""
    config = context.config
    snapshots = _measured(context, progress, tables)
    most = wave_bytes(config, snapshots, history.definitions)
    sized = _next_ranges(context, history, snapshots, 2 * most)
    share = min(sum(size for _, size in sized), most) / config.parallelism
    readers: list[list[KeyRange]] = [[]]
    room = share
    left: dict[TableId, list[KeyRange]] = {part.table: [] for part, _ in sized}
    while sized:
        part, size = sized.pop(0)
        definition, row_bytes = history.definitions[part.table], snapshots[part.table].row_bytes
        least = config.chunk_rows * row_bytes if config.chunk_rows else SLICE_BYTES
        if room <= 0 and len(readers) < config.parallelism:
            readers.append([])
            room = share
        is_last = len(readers) == config.parallelism
        if is_last and room < -share:  # The last reader stops by its byte budget, not the estimate.
            left[part.table].append(part)
            continue
        if not is_last and definition.key and size > room + least:
            # If the table has changed, its reader will notice that too, and report it.
            with suppress(DefinitionChanged, TableError), unchanged(context, definition):
                hiding, rows = Hiding(config, definition), math.ceil(room / row_bytes)
                front, rest = cut(context.connection, definition, hiding.opened_range(part), rows)
                part = hiding.stored_range(front)
                if rest:
                    sized.insert(0, (hiding.stored_range(rest), size - room))
        if not (definition.key or part.cursor):
            if snapshots[part.table].started and not snapshots[part.table].staged:
                _log.warning("%s has no key, and all of its rows are sent once more.", part.table)
            part = replace(part, cursor=SpoolCursor(uuid.uuid4().hex[:16]))
        readers[-1].append(part)
        room -= size
    for table, snapshot in snapshots.items():
        ranges = tuple(left.get(table, snapshot.ranges))
        progress.update(table, snapshot=replace(snapshot, ranges=ranges))
    progress.wave = tuple(map(tuple, readers))
    _start_snapshots(context, progress, history)


def wave_task(
    config: SourceConfig, progress: Progress, reader: int, early_binlog: bool
) -> SnapshotTask:
    """Returns one reader's part of the planned wave."""
    readers = len(progress.wave)
    tables = dict.fromkeys(part.table for parts in progress.wave for part in parts)
    shares_time = progress.has_binlog and (progress.snapshot_done or early_binlog)
    alone = math.inf if config.commit_size else max(config.commit_interval, _LONGEST_WAVE_SECONDS)
    return SnapshotTask(
        progress,
        reader,
        readers,
        ranges=progress.wave[reader],
        announce=tuple(tables) if reader == 0 else (),
        deadline=progress.end_of_turn(config.commit_interval)
        if shares_time
        else time.time() + alone,
    )


def _next_in_line(progress: Progress, graph: ForeignKeyGraph) -> dict[TableId, Snapshot]:
    """Returns the snapshots that have keys left, and need not wait for another.

    A table waits for those through which cascades reach it. If it were read first, a row that such
    a table lost in between could not be traced to the rows that went with it.
    """
    snapshots = progress.snapshots
    return {
        table: snapshot
        for table, snapshot in snapshots.items()
        if snapshot.ranges
        and not progress[table].is_stale
        and not any(
            graph.is_intermediate(other) and other in snapshots
            for other in graph.strict_ancestors(table)
        )
    }


def _measured(
    context: ReaderContext, progress: Progress, tables: list[TableId]
) -> dict[TableId, Snapshot]:
    """Returns the tables' snapshots with their estimates, the large ones last."""
    known = progress.snapshots
    snapshots = {table: known[table] for table in tables}
    unmeasured = [table for table in tables if not snapshots[table].row_bytes]
    found = estimates(context.connection, unmeasured)
    for table in unmeasured:
        rows, row_bytes = (found[table].rows, found[table].row_bytes) if table in found else (0, 0)
        snapshots[table] = replace(snapshots[table], estimate=rows, row_bytes=max(row_bytes, 1))

    def slices_left(table: TableId) -> int:
        snapshot = snapshots[table]
        return max(snapshot.estimate - snapshot.rows, 0) * snapshot.row_bytes // SLICE_BYTES

    return {table: snapshots[table] for table in sorted(tables, key=slices_left)}


def _next_ranges(
    context: ReaderContext,
    history: SchemaHistory,
    snapshots: dict[TableId, Snapshot],
    enough: float,
) -> list[tuple[KeyRange, float]]:
    """Returns the ranges that come next, each with its estimated size in bytes."""
    sized: list[tuple[KeyRange, float]] = []
    total = 0.0
    for table, snapshot in snapshots.items():
        for part in snapshot.ranges:
            rows, definition = snapshot.estimate, history.definitions[table]
            if not definition.key:
                rows = max(rows - snapshot.rows, 0)
            elif part != KeyRange(table):
                with suppress(DefinitionChanged, TableError), unchanged(context, definition):
                    opened = Hiding(context.config, definition).opened_range(part)
                    rows = rows_in(context.connection, definition, opened)
            sized.append((part, (rows + 1.0) * snapshot.row_bytes))
            total += sized[-1][1]
        if total > enough:
            break
    return sized


def _start_snapshots(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Lets the wave's tables skip the binlog up to now, where their snapshots make up for that.

    This also waits until all that the sink has of the binlog is visible to queries, because a read
    could otherwise undo some of it.
    """
    now, graph = context.binlog_end(progress, visible=True), history.graph()
    planned = {part.table for ranges in progress.wave for part in ranges}
    cycles = (graph.ancestors(table) & graph.descendants(table) for table in planned)
    starting = {table for table in planned.union(*cycles) if progress[table].is_unstarted}
    # The descendants would miss the cascades that are skipped, unless they are read later too.
    skipping = {
        table
        for table in starting
        if all(
            progress[child].is_unstarted or child not in history.captured
            for child in graph.descendants(table)
        )
    }
    for table in skipping:
        progress.update(table, position=now)
    for table in starting:
        if snapshot := progress[table].snapshot:
            progress.update(table, snapshot=replace(snapshot, started=True))
