"""Uploads and commits checked batches, in one tunnel session for each partition."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa
import tenacity
from apache_beam.metrics import Metrics

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.maxcompute.client.client import Client, client_for
from beam_cdc.transforms.maxcompute.rows.partitions import split_by_partition
from beam_cdc.transforms.maxcompute.rows.plan import OP, PARTITION, SEQUENCE, Packed, table_id
from beam_cdc.transforms.maxcompute.rows.versions import Choice, Versions, newest
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject
from beam_cdc.transforms.maxcompute.tables.statements import add_missing_partitions
from beam_cdc.transforms.maxcompute.tunnel import session as tunnel
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records, encode
from beam_cdc.transforms.maxcompute.tunnel.uploader import Flush, Upload
from beam_cdc.transforms.model.changes import Changes, TableSchema
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.checkpoint import GIVE_UP_SECONDS

T = TypeVar("T")

_log = logging.getLogger(__name__)
_RETRIES = Metrics.counter("beam_cdc", "write_retries")
_PARTITIONS_AT_ONCE = 8


def with_retries(attempt: Callable[[], T]) -> T:
    """Calls `attempt` again after each `TransientError`, with growing pauses, until a timeout."""

    def report(state: tenacity.RetryCallState) -> None:
        _RETRIES.inc()
        _log.warning("Trying again: %s", state.outcome and state.outcome.exception())

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        wait=tenacity.wait_exponential(0.1, max=30),
        stop=tenacity.stop_after_delay(GIVE_UP_SECONDS),
        before_sleep=report,
        reraise=True,
    )(attempt)


def write_newest(
    settings: MaxComputeProject, name: str, batches: list[Packed], before: Versions | None
) -> tuple[int, Choice | None]:
    """Commits the batches. If they have a sequence, only the newest row of each key is written.

    Returns the number of rows written, and which rows were chosen.
    """
    client, table, choice = client_for(settings), table_id(name), None
    columns = batches[0].open().schema.names
    if SEQUENCE in columns:
        key = with_retries(lambda: client.key(table))
        choice = newest(batches, (*key, PARTITION) if PARTITION in columns else key, before)
        if not choice.keep.any():
            return 0, choice

    def chosen() -> Iterator[pa.RecordBatch]:
        at = 0
        for rows in (rows for batch in batches for rows in batch.open()):
            yield rows.filter(choice.keep[at : at + len(rows)]) if choice else rows
            at += len(rows)

    if PARTITION in columns:
        return _write_partitions(client, table, split_by_partition(chosen())), choice
    return _write(client, table, "", chosen), choice


def _write_partitions(client: Client, table: TableId, partitions: dict[str, list[Packed]]) -> int:
    """Commits the rows of several partitions side by side, and returns their number."""

    def write(spec: str) -> int:
        batches = partitions[spec]
        return _write(client, table, spec, lambda: (r for batch in batches for r in batch.open()))

    with_retries(lambda: add_missing_partitions(client, table, partitions))
    with ThreadPoolExecutor(min(_PARTITIONS_AT_ONCE, client.settings.commit_threads)) as pool:
        return sum(pool.map(write, partitions))


def _write(
    client: Client, table: TableId, partition: str, batches: Callable[[], Iterable[pa.RecordBatch]]
) -> int:
    """Commits the batches, and returns their number of rows.

    It calls `batches` for each attempt.

    A session that fails is aborted before the next one opens.
    """
    unfinished: list[tunnel.TunnelSession] = []

    def attempt() -> int:
        if unfinished:
            tunnel.abort(client, unfinished[0])
            if partition:  # Someone may have dropped it.
                add_missing_partitions(client, table, [partition])
        unfinished[:] = [session := tunnel.open_session(client, table, partition)]
        count = _upload(client, session, batches())
        tunnel.commit(client, session)
        unfinished.clear()
        return count

    try:
        return with_retries(attempt)
    finally:
        for session in unfinished:
            try:
                tunnel.abort(client, session)
            except CdcError as error:
                _log.warning("A session is left to expire: %s", error)


def _upload(
    client: Client, session: tunnel.TunnelSession, batches: Iterable[pa.RecordBatch]
) -> int:
    settings = client.settings
    waiting: dict[int, list[Records]] = {}
    sizes: Counter[int] = Counter()
    running = Flush(client, ())
    count = flushes = 0

    def flush() -> Flush:
        running.finish()  # A bucket's uploads must not overtake one another.
        uploads = [
            Upload(session, bucket if session.keyed else flushes, parts)
            for bucket, parts in waiting.items()
        ]
        waiting.clear()
        sizes.clear()
        return Flush(client, uploads)

    try:
        for batch in batches:
            rows = batch.select([n for n in batch.schema.names if n not in (OP, SEQUENCE)])
            source = TableSchema(session.table, rows.schema, session.shape.key)
            for bucket, records in encode(Changes(source, rows, batch[OP]), session).items():
                waiting.setdefault(bucket, []).append(records)
                sizes[bucket] += len(records.data)
            count += len(rows)
            full = session.keyed and max(sizes.values(), default=0) >= settings.bucket_buffer_size
            if full or sizes.total() >= settings.total_buffer_size // 2:
                running = flush()
                flushes += 1
        running = flush()
        running.finish()
    finally:
        running.abandon()  # No upload may be under way when a failed session is aborted.
    return count
