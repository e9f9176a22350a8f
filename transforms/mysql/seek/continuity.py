"""Makes sure that a position is used only in the binlog that it came from."""

import time
from contextlib import closing
from itertools import pairwise

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.mysql.binlog.events import EventType
from beam_cdc.transforms.mysql.client.connection import query
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.sent_marks import binlog_sent

_SECOND = 1.05


def cannot_resume(problem: str) -> CdcError:
    """Returns the error for a saved position from which the job cannot go on."""
    return CdcError(
        f"{problem}. To read every table again from this server, "
        "run `beam-cdc resync JOB.yaml --all` and start the job."
    )


def require_same_binlog(context: ReaderContext, progress: Progress) -> None:
    """Stops the job if its server has purged, reset or truncated the binlog."""
    search, position = BinlogSearch(context), progress.position
    if position < BinlogPosition(oldest := next(iter(search.sizes)), 0):
        raise cannot_resume(
            f"MySQL at {context.config.server} has purged its binlog up to {oldest}, and the job "
            f"is at {position}"
        )
    require_not_reset(context, progress, search)


def require_not_reset(
    context: ReaderContext, progress: Progress, search: BinlogSearch | None = None
) -> None:
    """Stops the job if its server has reset or truncated the binlog. It may have purged it."""
    search, position = search or BinlogSearch(context), progress.position
    if (sent := binlog_sent(context, progress)) and sent.server == progress.server:
        position = max(position, sent.position)
    if position < BinlogPosition(next(iter(search.sizes)), 0):
        return
    if search.sizes.get(position.file, -1) < position.offset:
        problem = f"it does not reach {position}, where the job is"
    elif file := _replaced_file(search, progress):
        problem = f"{file} is not the file of that name that the job read"
    else:
        return
    raise cannot_resume(
        f"The binlog of MySQL at {context.config.server} was reset or replaced: {problem}"
    )


def has_crashed_since(context: ReaderContext, progress: Progress, start: BinlogPosition) -> bool:
    """Returns whether the server has crashed since its binlog ended at `start`.

    A server begins a new file whenever it starts. After a clean shutdown, the file before that one
    ends with a stop event.
    """
    search = BinlogSearch(context)
    if _replaced_file(search, progress):
        return False
    for file, following in pairwise(search.sizes):
        first = start if file == start.file else BinlogPosition(file, 4)
        if start <= first and search.head(following).is_startup and not _stops(search, first):
            return True
    return False


def _stops(search: BinlogSearch, start: BinlogPosition) -> bool:
    """Whether the file has a stop event after that position."""
    end = BinlogPosition(start.file, search.sizes[start.file])
    if end <= start:
        return False
    try:
        # The kernel gets to the last transaction many times faster than `events` would.
        near_end = search.last(start, lambda position: position < end)
        with closing(search.events(near_end)) as events:
            return any(event.code == EventType.STOP for event in events)
    except TransientError:
        raise
    except CdcError:  # The file ends in the middle of an event.
        return False


def _replaced_file(search: BinlogSearch, progress: Progress) -> str | None:
    file, created = progress.file_identity or ("", 0)
    return file if file in search.sizes and search.head(file).created != created else None


def note_file_identity(context: ReaderContext, progress: Progress) -> None:
    """Notes when the position's file was created, since a reset binlog reuses its file names."""
    file = progress.position.file
    if progress.has_binlog and (
        progress.file_identity is None or progress.file_identity[0] != file
    ):
        search = BinlogSearch(context)
        if file not in search.sizes:
            return
        created = search.head(file).created
        # The time is in whole seconds, so it identifies the file only once that second is over.
        [(now,)] = query(context.connection, "SELECT UNIX_TIMESTAMP(NOW(6))")
        time.sleep(min(max(created + _SECOND - float(now), 0), _SECOND))
        if progress.file_identity:
            require_same_binlog(context, progress)
        progress.file_identity = file, created
