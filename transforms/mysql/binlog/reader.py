"""Reads the binlog in chunks, which hold the followed tables' rows as Arrow batches."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_cdc.transforms.errors import CdcError, TableError, TransientError
from beam_cdc.transforms.model.changes import Changes
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.stream import BinlogGone, BinlogStream
from beam_cdc.transforms.mysql.binlog.table_decoder import TableDecoder, share_bytes
from beam_cdc.transforms.mysql.binlog.table_map import Mismatch, fit_map, mapped_table
from beam_cdc.transforms.mysql.binlog.transaction_buffer import TransactionBuffer
from beam_cdc.transforms.mysql.binlog.transactions import (
    Notice,
    TransactionParser,
    Unlogged,
    first_offset,
)
from beam_cdc.transforms.mysql.binlog.versioning import as_logged, current_rows
from beam_cdc.transforms.mysql.client.connection import connect, mysql_errors, query
from beam_cdc.transforms.mysql.client.dialect import Lender, dialect_of
from beam_cdc.transforms.mysql.client.server import lower_case_names
from beam_cdc.transforms.mysql.config.settings import MySQLServer, ValueOptions
from beam_cdc.transforms.mysql.kernels.decoding import EventDecoder, TableImages
from beam_cdc.transforms.mysql.model.column_formats import Undecodable, UnknownLabel
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.arrow_types import column_formats, table_schema

__all__ = ["BinlogChunk", "BinlogReader", "LoggedRows", "Mismatch", "Notice", "Unlogged"]

_NEVER = 2**62
_LARGEST_CHUNK = 1 << 29
_RESYNC = "Run `beam-cdc resync JOB.yaml --all` to read the tables again."
_TABLE_CURE = (
    "This happens when a table is altered with `sql_log_bin = 0`, and ends once the job has read "
    "the table again. If it keeps happening, leave the table out with `tables.exclude`."
)


class LoggedRows(NamedTuple):
    """One table's row images in binlog order. A BEFORE image is never the last.

    Attributes:
      changes: The rows. In their `origin`, `file` and `gtid` are dictionary arrays. Rows that were
        held until a commit have the position of that commit, so `file`, `pos` and `row` always
        rise.
      present: None if every image is whole. Otherwise a boolean for each cell, false where the
        image lacks the value, or has only a JSON difference, and the row holds a null instead.
    """

    changes: Changes
    present: pa.RecordBatch | None


@dataclass(frozen=True)
class BinlogChunk:
    """The result of one read: rows, the position reached, and at most one notice after the rows.

    Attributes:
      position: The last boundary between transactions.
      at_boundary: Whether no row beyond `position` has been delivered or skipped.
      before: If the notice is a statement that is a transaction of its own, the boundary before it.
        Otherwise it equals `position`.
      timestamp: The time of the last transaction or statement read so far. It is 0 if there is
        none, or if the server has since begun a new file with nothing in it.
      zero_dates: How many zero or impossible dates outside keys became NULL.
      notice: A statement or a problem that came after the rows, for the caller to handle.
      is_at_stop_time: The next transaction was committed within the read's `stop_times`.
    """

    rows: list[LoggedRows]
    position: BinlogPosition
    at_boundary: bool
    before: BinlogPosition
    timestamp: int = 0
    zero_dates: int = 0
    notice: Notice | None = None
    is_at_stop_time: bool = False


@dataclass
class _Table:
    """A followed table that has had rows, and the last table map that was found to fit it."""

    definition: Definition
    decoder: TableDecoder
    fitted: tuple[bytes, int]


class BinlogReader:
    """Streams a server's binlog from a boundary between transactions.

    After an error, make a new one.
    """

    def __init__(
        self,
        server: MySQLServer,
        start: BinlogPosition,
        options: ValueOptions,
        lend: Lender | None = None,
    ) -> None:
        self._server = server
        self._lend = lend or partial(connect, server)
        self._options = options
        self._followed: dict[TableId, Definition] = {}
        self._merges: dict[TableId, frozenset[TableId]] = {}
        self._hidden: dict[TableId, int] = {}
        self._tables: dict[TableId, _Table] = {}
        self._deadline = 0.0
        self._is_file_empty = False
        with mysql_errors(server), ExitStack() as stack:
            connection = stack.enter_context(self._lend())
            self._dialect = dialect_of(connection)
            self._folds_names = lower_case_names(connection)
            dump = BinlogStream(connection, server, start.file, first_offset(start), live=True)
            stack.pop_all()
        self._dump = dump
        self._walk = TransactionParser(
            start,
            self._dialect,
            self._lend,
            lower_case_names=self._folds_names,
            bind=self._bind,
            find=self._find,
        )
        self._walk.decoder.share = share_bytes() or _NEVER
        self._steps = self._walk.steps(dump.runs(self._time_left))

    def follow(
        self,
        tables: Mapping[TableId, Definition],
        hidden: Mapping[TableId, int],
        merges: Mapping[TableId, frozenset[TableId]] = {},
    ) -> None:
        """Replaces the tables whose rows are decoded.

        Args:
          hidden: For each table, how many columns its row events have beyond its definition's. Rows
            without those fit too, because MySQL 8 does not log the hidden columns of functional
            indexes.
          merges: The members of MERGE tables. The first write to such a table gives a notice.
        """
        self._followed = {self._fold(table): as_logged(each) for table, each in tables.items()}
        self._merges = {self._fold(table): members for table, members in merges.items()}
        self._hidden = {self._fold(table): count for table, count in hidden.items()}
        self._tables = {
            name: table
            for name, table in self._tables.items()
            if self._followed.get(name) == table.definition
        }
        self._walk.decoder.unbind()

    def read(
        self,
        max_bytes: int,
        timeout: float,
        stop_at: BinlogPosition | None = None,
        stop_times: tuple[float, float] | None = None,
    ) -> BinlogChunk:
        """Reads until it has about `max_bytes` of rows or a notice, or `timeout` seconds are over.

        It also stops at the first boundary at or after `stop_at`, and before a transaction that was
        committed between the two `stop_times`.

        Raises:
          TransientError: The connection is lost or silent.
          TableError: The rows of one followed table cannot be decoded. The rows of other tables
            since the last chunk are lost too, so go on from that chunk with a new reader.
          CdcError: The binlog is purged, damaged or not understood.
        """
        decoder = self._walk.decoder
        decoder.budget = min(max(max_bytes, 1), _LARGEST_CHUNK)
        decoder.stop_from, decoder.stop_through = (int(t * 1e6) for t in stop_times or (0, 0))
        decoder.is_at_stop_time = False
        self._deadline = time.monotonic() + timeout
        notice, file, timestamp = None, self._walk.file, decoder.timestamp
        with self._explained():
            while True:
                decoder.stop_offset = self._stop_offset(stop_at)
                if decoder.boundary >= decoder.stop_offset and not decoder.entered:
                    break
                notice = next(self._steps)
                if decoder.deferred >= decoder.share:
                    for images in decoder.take_deferring():
                        self._table_of(images).decoder.start_share()
                is_full = decoder.size >= decoder.budget
                if notice or is_full or decoder.is_at_stop_time or not self._time_left():
                    break
            taken = [self._take(images) for images in decoder.take()]
        if taken or decoder.timestamp != timestamp:
            self._is_file_empty = False
        elif self._walk.file != file:
            self._is_file_empty = True
        position, at_boundary = self._walk.position, not decoder.entered
        return BinlogChunk(
            [rows for rows, _ in taken if len(rows.changes.ops)],
            position,
            at_boundary,
            self._walk.before if at_boundary and isinstance(notice, Statement) else position,
            0 if self._is_file_empty else decoder.timestamp,
            sum(zero_dates for _, zero_dates in taken),
            notice,
            decoder.is_at_stop_time,
        )

    def close(self) -> None:
        self._steps.close()
        self._walk.close()
        self._dump.close()

    def _time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _stop_offset(self, stop_at: BinlogPosition | None) -> int:
        """Returns `stop_at` as an offset in the current file."""
        if stop_at is None or stop_at.file == self._walk.file:
            return _NEVER if stop_at is None else stop_at.offset
        return 0 if stop_at < BinlogPosition(self._walk.file, 0) else _NEVER

    def _fold(self, table: TableId) -> TableId:
        return TableId(table.database.lower(), table.name.lower()) if self._folds_names else table

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with mysql_errors(self._server):
                yield
        except StopIteration:
            raise TransientError(
                "The connection for the binlog has failed or been closed."
            ) from None
        except BinlogGone as error:
            raise CdcError(
                f"MySQL at {self._server} cannot send its binlog from {self._walk.position}, "
                f"which is purged or is not a valid position. It says {error}. {_RESYNC}"
            ) from error
        except (Undecodable, UnknownLabel) as error:
            if images := self._walk.decoder.failed_table():
                raise self._undecodable(images, error) from error
            raise CdcError(
                f"The binlog of MySQL at {self._server} cannot be read after "
                f"{self._walk.position}: {error}. {_RESYNC}"
            ) from error

    def _undecodable(self, images: TableImages, error: Exception) -> TableError:
        return TableError(
            f"The row events of {str(images.table.id)!r} near {self._walk.position} cannot be "
            f"decoded: {error}. {_TABLE_CURE}",
            images.table.id,
        )

    def _table_of(self, images: TableImages) -> _Table:
        return self._tables[self._fold(images.table.id)]

    def _bind(self, decoder: EventDecoder) -> Notice | None:
        """Tells the kernel how to decode a new table map's rows, or returns why they do not fit."""
        body = decoder.unbound_map()
        name = self._fold(mapped_table(body))
        definition = self._followed.get(name)
        if definition is None:
            decoder.bind(None, ())
            members = self._merges.get(name)
            return Unlogged(members, f"it was written through {name}") if members else None
        table, fitted = self._tables.get(name), (body, self._hidden.get(name, 0))
        if table is None or table.fitted != fitted:
            schema = table_schema(definition, self._options)
            cells = fit_map(body, definition, fitted[1], self._dialect)
            if isinstance(cells, Mismatch):
                return cells
            if table is None:
                formats = column_formats(definition, self._options, self._dialect, self._lend)
                table = self._tables[name] = _Table(
                    definition, TableDecoder(schema, formats), fitted
                )
            table.decoder.start_share()  # Those events are framed as the earlier map says.
            table.fitted, table.decoder.cells = fitted, cells
        decoder.bind(table.decoder.images, table.decoder.cells)
        return None

    def _find(
        self, xid: str, start: BinlogPosition | None, end: BinlogPosition
    ) -> Generator[None, None, TransactionBuffer | None]:
        """Fetches the events of a prepared XA transaction. See `Finder`.

        It reads the one transaction at `start` if that is known, and otherwise whole files, the
        newest first.
        """
        if start:
            spans = [(start, start.offset + 1)]
        else:
            with self._lend() as connection:
                files = query(connection, "SHOW BINARY LOGS")
            spans = [
                (BinlogPosition(file, 4), end.offset if file == end.file else _NEVER)
                for file, *_ in reversed(files)
                if BinlogPosition(file, 4) < end
            ]
        try:
            for first, stop_offset in spans:
                if held := (yield from self._scan(xid, first, stop_offset)):
                    return held
        except BinlogGone:
            pass
        return None

    def _scan(
        self, xid: str, start: BinlogPosition, stop_offset: int
    ) -> Generator[None, None, TransactionBuffer | None]:
        """Returns the XA transaction's events if it is open at `stop_offset` or the file's end."""
        with (
            self._lend() as connection,
            closing(TransactionParser(start, self._dialect, self._lend)) as walk,
        ):
            walk.decoder.stop_offset = stop_offset
            dump = BinlogStream(
                connection, self._server, start.file, first_offset(start), live=False
            )
            for _ in walk.steps(dump.runs(self._time_left)):
                if walk.file != start.file or walk.decoder.boundary >= stop_offset:
                    break
                yield
            return walk.prepared.pop(xid, None)

    def _take(self, images: TableImages) -> tuple[LoggedRows, int]:
        """Returns the rows that were decoded for one table, and their number of zero dates."""
        table = self._table_of(images)
        try:
            rows, ops, origin, lacking, zero_dates = table.decoder.take()
        except (Undecodable, UnknownLabel) as error:
            raise self._undecodable(images, error) from error
        changes, present = Changes(images.table, rows, ops, origin), None
        if lacking:
            cells = np.frombuffer(lacking, np.uint8).reshape(len(rows), -1).T == 0
            present = pa.record_batch(list(cells), names=rows.schema.names)
        if table.definition.versioned:
            changes, present = current_rows(changes, present)
        return LoggedRows(changes, present), zero_dates
