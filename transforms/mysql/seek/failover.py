"""Carries a job's positions over to another server that has the same transactions."""

import logging
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.server import is_replica, logs_gtids
from beam_cdc.transforms.mysql.client.visibility import visible_position
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.seek.continuity import cannot_resume
from beam_cdc.transforms.mysql.seek.ddl_scan import DdlScan, scan_for_ddl
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.sent_marks import binlog_sent, reads_sent
from beam_cdc.transforms.mysql.state.table_record import TableRecord

_log = logging.getLogger(__name__)
_MOST_ERRANT = 100


class ReplicaBehind(TransientError):
    """The new server is a replica that has yet to apply transactions which the job has read."""


class _Counterpart(NamedTuple):
    """Where the first transaction beyond a GTID set starts.

    Attributes:
      unsure: The tables on which DDL ran between `position` and the last transaction of the set,
        if the new server logged them in another order. Rows can be replayed, but DDL cannot.
    """

    position: BinlogPosition
    unsure: frozenset[TableId] = frozenset()


def fail_over(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Moves `progress` to the server that the address now leads to, or says why it cannot."""
    connection, old = context.connection, progress.position
    moved = (
        f"The job read server {progress.server}, and {context.config.server} now leads to "
        f"{context.identity}"
    )
    if not progress.has_binlog:
        raise cannot_resume(moved)
    if not (progress.by_gtid and old.gtids and logs_gtids(connection)):
        raise cannot_resume(f"{moved}. Without GTIDs on both, the job cannot find its place there")
    binlog = _NewBinlog(context, history)
    sent = binlog_sent(context, progress)
    for gtids in [old.gtids, sent.position.gtids] if sent else [old.gtids]:
        if not binlog.has(gtids):
            error = cannot_resume(
                f"{moved}, which lacks transactions that the job has delivered: it has "
                f"{binlog.end.gtids!r}, and the job {gtids!r}"
            )
            if is_replica(connection):
                raise ReplicaBehind(f"Waiting for a replica that is behind. {error}")
            raise error
    if (here := binlog.counterpart(old.gtids)) is None:
        raise cannot_resume(
            f"{moved}, whose binlog does not go on from {old.gtids}: it is purged, or has "
            "another history"
        )
    unsure = set(here.unsure)
    for table, record in list(progress.tables.items()):
        progress[table], is_sure = _carried_over(binlog, table, record)
        unsure.update([] if is_sure else [table])
    for read in reads_sent(context, progress):
        if read.server == progress.server and not binlog.has(read.position.gtids):
            unsure.update(read.tables)
    for table in sorted(unsure):
        progress.mark_wrong(table, "the new server's history of it may differ")
    progress.server, progress.position = context.identity, replace(here.position, time=old.time)
    progress.failovers += 1
    progress.cuts = tuple(
        cut.moved(here.position, is_exact=cut.position == old) for cut in progress.cuts
    )
    progress.goal, progress.audit_due = binlog.end, 0.0
    progress.times = replace(progress.times, marks=())
    progress.file_identity = progress.skip = progress.server_view = None
    _log.warning("%s. Going on there by GTID, from %s.", moved, here.position)


def _carried_over(
    binlog: "_NewBinlog", table: TableId, record: TableRecord
) -> tuple[TableRecord, bool]:
    """Returns a record with the new server's positions, and whether the table is right there."""
    marks = filter(None, [record.read_until, record.snapshot_until])
    is_sure = not record.just_read and all(binlog.has(mark.gtids) for mark in marks)
    is_sure &= not record.has_appended_marks
    if own := record.position:
        there = binlog.counterpart(own.gtids) if binlog.has(own.gtids) else None
        is_sure &= there is not None and table not in there.unsure
        own = replace(there.position if there else binlog.end, time=own.time)
    read_until = record.read_until and binlog.end
    snapshot_until = record.snapshot_until and binlog.end
    record = replace(record, read_until=read_until, snapshot_until=snapshot_until)
    return replace(record, position=own, difference=None, creations=()), is_sure


class _NewBinlog:
    def __init__(self, context: ReaderContext, history: SchemaHistory) -> None:
        self.end = visible_position(context.connection)
        self.counterpart = cache(self._counterpart)
        self._search = BinlogSearch(context)
        self._history = history
        self._captured = context.config.tables.matches

    def has(self, gtids: str) -> bool:
        return bool(gtids) and self._covers(self.end.gtids, gtids)

    def _covers(self, gtids: str, part: str) -> bool:
        return bool(self._search.gtids(gtids).covers(self._search.gtids(part)))

    def _scan(self, start: BinlogPosition, last: BinlogPosition) -> DdlScan:
        """Scans for DDL up to the end of the transaction that starts at `last`."""
        end = BinlogPosition(last.file, last.offset + 1)
        return scan_for_ddl(self._search, start, end, self._history, self._captured)

    def _counterpart(self, gtids: str) -> _Counterpart | None:
        search, start = self._search, self._search.first_beyond(gtids)
        if start is None:
            return None
        if self._covers(start.gtids, gtids):
            return _Counterpart(start)
        if search.mariadb:  # Its GTIDs cannot tell another order from another history.
            return None
        start = self._past_errant_transactions(start, gtids)
        unsure: frozenset[TableId] = frozenset()
        if not self._covers(start.gtids, gtids):
            last = search.last(start, lambda position: not self._covers(position.gtids, gtids))
            unsure = frozenset(self._scan(start, last).changed)
            # A table without a key would get the replayed rows twice.
            unsure |= {t for t in self._history.captured if not self._history.definitions[t].key}
        return _Counterpart(
            replace(start, gtids=str(search.gtids(f"{gtids},{start.gtids}"))), unsure
        )

    def _past_errant_transactions(self, start: BinlogPosition, gtids: str) -> BinlogPosition:
        """Skips the replica's own transactions that touched none of the job's tables."""
        for _ in range(_MOST_ERRANT):
            errant = self._scan(start, start)
            if self._covers(start.gtids, gtids) or not errant.quiet:
                break
            start = self._search.within(errant.end, f"{gtids},{errant.end.gtids}")
        return start
