"""Works out how far the job, and each table that does not simply follow the binlog, is behind."""

import time
from dataclasses import replace

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.reader import BinlogChunk
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import TableRecord, TableState


def event_age(progress: Progress, chunk: BinlogChunk) -> float | None:
    """Returns the age of the chunk's last transaction, or None if the chunk has none."""
    has_moved = chunk.rows or chunk.position != progress.reading_at or not chunk.at_boundary
    if not (has_moved and chunk.timestamp):
        return None
    now = time.time() + progress.clock_offset
    return max(0.0, now - chunk.timestamp - 1)  # Events have whole seconds.


def timed(progress: Progress, chunk: BinlogChunk, age: float | None) -> tuple[BinlogChunk, float]:
    """Returns the chunk with the time in its positions, and by how many seconds that is behind.

    Args:
      age: The chunk's `event_age`.
    """
    now, reached, view = time.time(), progress.reading_at.time, progress.server_view
    lag = max(age or 0.0, view.replica_lag(now) if view else 0.0)
    end = progress.position if progress.cursor else view and view.end
    if age is None and end and chunk.position < end:  # The server has more, which is yet to come.
        lag = max(lag, now - (reached or now))
    else:
        reached = max(reached, now - lag)
    position, before = (replace(each, time=reached) for each in (chunk.position, chunk.before))
    return replace(chunk, position=position, before=before), lag


def note_tables_behind(progress: Progress) -> None:
    """Notes since when each table is behind, which its position does not tell if it is read again.

    Call it before each unit.
    """
    now, behind = progress.position.time or time.time(), {}
    for table, record in progress.tables.items():
        if since := behind_since(progress, table):
            read_from = progress.behind.get(table, (0.0, 0.0))[1]
            if record.is_staged:
                read_from = read_from or now
            elif read_from and record.resnapshot and record.operations:
                since, read_from = read_from, 0.0  # One resnapshot has ended, and another is owed.
            behind[table] = since, read_from
    progress.behind, progress.unit_time = behind, now


def behind_since(progress: Progress, table: TableId) -> float | None:
    """Returns the time up to which the sink has a table's changes, if the table is behind the job.

    A table that is being read for the first time has no such time.
    """
    record = progress[table]
    if record.state is TableState.FOLLOWING or _is_first_read(progress, record):
        return None
    noted = progress.behind.get(table, (0.0, 0.0))[0]
    own = record.position.time if record.position else 0.0
    unit = progress.unit_time or progress.position.time
    if record.resnapshot or record.snapshot or record.repair or record.parking:
        # The sink has lacked something since the unit in which this began.
        return noted or min(filter(None, (own, unit)), default=None)
    return (noted or own if record.operations else own or noted) or unit or None


def _is_first_read(progress: Progress, record: TableRecord) -> bool:
    if record.snapshot:
        return record.snapshot.first or not (record.snapshot.staged or progress.snapshot_done)
    return record.is_stale and not progress.snapshot_done
