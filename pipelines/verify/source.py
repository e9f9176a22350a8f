"""Reads a source table as the sink should hold it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pymysql

from beam_cdc.pipelines.jobfile import Job
from beam_cdc.pipelines.verify.row_encoding import encode_rows
from beam_cdc.pipelines.verify.table_pairs import Feed
from beam_cdc.transforms.maxcompute.tables.placement import TAG
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.mysql.client.connection import Connection, connect
from beam_cdc.transforms.mysql.client.errors import explain
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.schema.arrow_types import table_schema
from beam_cdc.transforms.mysql.schema.unreadable_keys import require_readable_keys
from beam_cdc.transforms.mysql.snapshot.literals import key_literals, values_clause
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, cut, range_clause
from beam_cdc.transforms.mysql.snapshot.reader import Selected, select_rows
from beam_cdc.transforms.mysql.state.context import SLICE_BYTES
from beam_cdc.transforms.mysql.tasks.snapshot import QUERY_BYTES, uniform

_FIRST_ROWS = 100
_MOST_ROWS = 100_000
_KEYS_IN_A_QUERY = 1_000


class Sources:
    """Reads each table from its server.

    Attributes:
      unreached: Why each of a job's several servers that could not be read is left out.
    """

    def __init__(self, job: Job, reshape: Callable[[Changes], Changes]) -> None:
        self.unreached: dict[str, str] = {}
        self._all = {each.source_name: Source(each, reshape) for each in job.per_source()}
        self._last = next(iter(self._all.values()))

    def __getitem__(self, server: str) -> "Source":
        self._last = self._all[server]
        return self._last

    @property
    def in_use(self) -> list["Source"]:
        """The sources that have been connected to, and are not left out."""
        return [s for name, s in self._all.items() if s.is_used and name not in self.unreached]

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Is like `mysql_errors`, for the server that was last used."""
        try:
            yield
        except (pymysql.MySQLError, OSError) as error:
            raise explain(error, self._last.job.server) from error

    def rows(self, feed: Feed, keys: pa.RecordBatch | None) -> Iterator[pa.RecordBatch]:
        """Is like `Source.rows`."""
        return self[feed.placement.source.server].rows(feed, keys)

    def close(self) -> None:
        for source in self._all.values():
            source.close()


class Source:
    """Reads one server over one connection, in short SELECTs and within the rate limit."""

    def __init__(self, job: Job, reshape: Callable[[Changes], Changes]) -> None:
        self.job = job
        self._reshape = reshape
        self._connection: Connection | None = None
        self._free_at = 0.0

    @property
    def is_used(self) -> bool:
        return self._connection is not None

    @property
    def connection(self) -> Connection:
        if self._connection is None or not self._connection.open:
            self._connection = connect(self.job.server)
        return self._connection

    def close(self) -> None:
        if self._connection and self._connection.open:
            self._connection.close()

    def rows(self, feed: Feed, keys: pa.RecordBatch | None) -> Iterator[pa.RecordBatch]:
        """Yields all rows, or those with these source keys, as the sink should hold them."""
        definition = feed.definition
        schema = replace(table_schema(definition, self.job.values), id=feed.placement.source)
        for read in self._scan(definition) if keys is None else self._look_up(definition, keys):
            changes = self._reshape(uniform(schema, read, Op.READ, staged=False))
            rows = changes.rows.rename_columns(list(map(column_name, changes.rows.schema.names)))
            if feed.placement.tag is not None:
                rows = rows.append_column(TAG, pa.repeat(feed.placement.tag, rows.num_rows))
            yield rows

    def _scan(self, definition: Definition) -> Iterator[pa.RecordBatch]:
        if not definition.key:
            yield from (selected.rows for selected in self._select(definition, ""))
            return
        job = self.job
        first, _ = cut(self.connection, definition, KeyRange(definition.id), 1)
        rest, limit = replace(first, through=None), _FIRST_ROWS
        while True:
            limit = min(job.chunk_rows or limit, job.max_snapshot_rows_per_second or _MOST_ROWS)
            count = size = 0
            for selected in self._select(
                definition, f"{range_clause(definition, rest)} LIMIT {limit}"
            ):
                count, size = count + selected.rows.num_rows, size + selected.rows.nbytes
                rest = replace(rest, after=key_literals(definition, selected.last_key))
                yield selected.rows
            if count < limit:
                return
            limit = max(1, min(QUERY_BYTES * count // size, 30 * limit, _MOST_ROWS))

    def _look_up(self, definition: Definition, keys: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        step = min(self.job.max_snapshot_rows_per_second or _KEYS_IN_A_QUERY, _KEYS_IN_A_QUERY)
        for start in range(0, keys.num_rows, step):
            some = keys.slice(start, step)
            wanted = encode_rows(some.columns)
            for selected in self._select(definition, f"WHERE {values_clause(definition, some)}"):
                # MySQL may take `a` for `A`, and would then return that row for both.
                found = encode_rows(selected.rows.select(some.schema.names).columns)
                yield selected.rows.filter(pc.is_in(found, wanted))

    def _select(self, definition: Definition, tail: str) -> Iterator[Selected]:
        """Runs one SELECT within the rate limit.

        It pauses only between queries, where it cannot block DDL.
        """
        rate = self.job.max_snapshot_rows_per_second
        self._pause()
        for selected in select_rows(
            self.connection, definition, self.job.values, tail, SLICE_BYTES
        ):
            require_readable_keys(selected.rows, definition)
            if rate:
                self._free_at += selected.rows.num_rows / rate
            yield selected

    def _pause(self) -> None:
        now = time.monotonic()
        time.sleep(max(self._free_at - now, 0))
        self._free_at = max(self._free_at, now)
