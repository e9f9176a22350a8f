"""Encodes a slice's rows, and splits the slice into one piece for each writer."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain

import apache_beam as beam
import pyarrow as pa
from apache_beam.metrics.metric import Lineage

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.maxcompute.cdc.changelog_rows import changelog_rows
from beam_cdc.transforms.maxcompute.cdc.held_records import hand_over
from beam_cdc.transforms.maxcompute.cdc.notes import Address, Failure
from beam_cdc.transforms.maxcompute.cdc.opener import UnitSessions
from beam_cdc.transforms.maxcompute.cdc.pieces import Part, Piece
from beam_cdc.transforms.maxcompute.cdc.session_columns import SessionColumns
from beam_cdc.transforms.maxcompute.cdc.unwritable import (
    hides_old_images,
    reject_bad_cells,
    reject_bad_partitions,
)
from beam_cdc.transforms.maxcompute.client.client import client_for
from beam_cdc.transforms.maxcompute.settings import Compression, MaxComputeProject
from beam_cdc.transforms.maxcompute.tables.partitions import by_partition
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records, UnwritableRow
from beam_cdc.transforms.maxcompute.tunnel.parallel_encoding import encode_in_parallel
from beam_cdc.transforms.maxcompute.tunnel.session import TunnelSession
from beam_cdc.transforms.model.changes import Changes
from beam_cdc.transforms.model.events import Reply
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.rejections import MOST_REJECTED_ROWS, too_many_rejected
from beam_cdc.transforms.model.slices import Outcome, SequenceId, Slice
from beam_cdc.transforms.state.checkpoint import JobState


def _shares(part: Part, writers: int) -> Iterator[tuple[int, Part]]:
    """Gives each bucket to a fixed writer. An extra writer takes the tables without a key."""
    session, first = part.session, zlib.crc32(part.session.table.name.encode())
    shares: dict[int, dict[int, Records]] = defaultdict(dict)
    for bucket, records in part.buckets.items():
        shares[(first + bucket) % writers if session.keyed else writers][bucket] = records
    return ((writer, Part(session, share)) for writer, share in shares.items())


class SplitByBucket(beam.DoFn):  # type: ignore[misc]
    """Turns slices into pieces, keyed by writer."""

    def __init__(self, settings: MaxComputeProject, writers: int) -> None:
        self._settings = settings
        self._writers = writers
        self._encoder: _UnitEncoder | None = None

    def process(self, slice_: Slice) -> Iterator[tuple[int, Piece]]:
        sequence, outcome = slice_.sequence, slice_.outcome
        if self._encoder is None or self._encoder.unit < sequence.unit:
            self._encoder = _UnitEncoder(self._settings, sequence)
        if self._encoder.unit > sequence.unit:
            return
        try:
            with JobState(sequence.state_dir).reporting(sequence.run):
                parts, replies = self._encoder.encode(slice_)
        except TransientError as error:
            parts, replies, outcome = [], [], replace(outcome, trouble=str(error))
        if replies:
            outcome = replace(outcome, replies=(*outcome.replies, *replies))
        shares: list[list[Part]] = [[] for _ in range(self._writers + 1)]
        for part in parts:
            for writer, share in _shares(part, self._writers):
                shares[writer].append(share)
        brief = Outcome(None if outcome.end_marker is None else {}, trouble=outcome.trouble)
        for writer, own in enumerate(shares):
            piece = Piece(sequence, brief if writer else outcome, tuple(own))
            if own and hand_over(sequence, writer, piece.parts):
                piece = piece._replace(parts=(), is_handed_over=True)
            yield writer, piece


@dataclass
class _TableRows:
    """One sink table's rows in a slice.

    Attributes:
      batches: The rows as they came, each with the value for its `TAG` column, if any.
      partitions: The same rows as they are written, by partition.
    """

    batches: list[tuple[Changes, str | None]] = field(default_factory=list)
    partitions: dict[str, list[Changes]] = field(default_factory=dict)

    def add(self, changes: Changes, tag: str | None) -> None:
        """Adds a batch. Raises `UnwritableRow`, and adds nothing, for a bad partition value."""
        tagged = changes
        if tag is not None:
            tags = pa.repeat(_scalar(tag), changes.rows.num_rows)
            tagged = replace(changes, rows=changes.rows.append_column(TAG, tags))
        for partition, rows in list(by_partition(tagged)):
            self.partitions.setdefault(partition, []).append(rows)
        self.batches.append((changes, tag))

    def addresses(self, table: TableId) -> dict[Address, bool]:
        """Returns the argument for `UnitSessions.open`."""
        return {(table, name): bool(rows[0].table.key) for name, rows in self.partitions.items()}


class _UnitEncoder:
    """Encodes the slices of one unit. It drops the rows of the sink tables that have failed."""

    def __init__(self, settings: MaxComputeProject, sequence: SequenceId) -> None:
        self.unit = sequence.unit
        self._project = settings.project
        self._compression = settings.compression
        self._sessions = UnitSessions(settings, sequence)
        self._catalog = SinkCatalog(client_for(settings))
        self._rejected: Counter[tuple[TableId, TableId]] = Counter()
        self._lookup_errors: dict[TableId, CdcError] = {}
        self._changelogs: set[TableId] = set()

    def encode(self, slice_: Slice) -> tuple[list[Part], list[Reply]]:
        """Returns a slice's records, and the replies about its rejected rows."""
        sessions = self._sessions
        tables: dict[TableId, _TableRows] = defaultdict(_TableRows)
        replies: dict[TableId, list[Reply]] = defaultdict(list)
        for changes in slice_.changes:
            self._sort(changes, tables, replies)
            if changes.moment and len(changes.ops):
                self._changelogs.add(self._sort(changelog_rows(changes), tables, replies))
        sessions.open({at: key for t in tables for at, key in tables[t].addresses(t).items()})
        pairings = {table: self._pairings(table, rows) for table, rows in tables.items()}
        columns = SessionColumns(self._catalog.client, chain.from_iterable(pairings.values()))
        parts: list[Part] = []
        for table, rows in tables.items():
            if slice_.sequence.number == 0:
                Lineage.sinks().add("maxcompute", self._project, *filter(None, table))
            try:
                for session, schema in pairings[table]:
                    columns.require_current(session, schema)
                parts += self._encode_table(table, rows, replies[table])
            except CdcError as error:
                sessions.fail(Failure.of(table, error))
            if table in self._changelogs:  # The sink table rejects the same rows, by their keys.
                replies[table].clear()
            self._count_rejected(table, replies[table])
        sessions.publish()
        return (
            [part for part in parts if not sessions.failure(part.session.table)],
            [reply for table in replies if not sessions.failure(table) for reply in replies[table]],
        )

    def _sort(
        self,
        changes: Changes,
        tables: dict[TableId, _TableRows],
        replies: dict[TableId, list[Reply]],
    ) -> TableId:
        """Files a batch under its sink table and partitions, and returns that table."""
        placement, error = self._place(changes)
        table = self._catalog.written(placement, changes.staged)
        self._sessions.feed(table, placement.source, placement.table)
        if error:
            # Without the lookup, it is not known whether staged rows go to the table itself.
            self._sessions.feed(placement.table, placement.source, placement.table)
            self._sessions.fail(Failure.of(placement.table, error))
            self._sessions.fail(Failure.of(table, error))
        # A table that waits for a partition still has its other partitions collected.
        if (failure := self._sessions.failure(table)) and not failure.is_routine:
            return table
        tag = placement.tag if table == placement.table else None
        if not (changes.table.partition and hides_old_images(changes)):
            with suppress(UnwritableRow):
                tables[table].add(changes, tag)
                return table
        tables[table].add(reject_bad_partitions(changes, replies[table]), tag)
        return table

    def _place(self, changes: Changes) -> tuple[Placement, CdcError | None]:
        """Returns the batch's placement, or else a guess at it and the error of the lookup."""
        source, target = changes.table.id, changes.target
        if target is None or not target.shared:  # Only a merged table has to be looked up.
            return self._catalog.of(source, target), None
        guess = Placement(source, self._catalog.client.locate(target.id))
        if guess.table not in self._lookup_errors:
            try:
                return self._catalog.of(source, target), None
            except CdcError as error:
                self._lookup_errors[guess.table] = error
        return guess, self._lookup_errors[guess.table]

    def _pairings(self, table: TableId, rows: _TableRows) -> list[tuple[TunnelSession, pa.Schema]]:
        """Returns the session and the columns of each batch, unless the table has failed."""
        return [
            (self._sessions[table, partition], changes.rows.schema)
            for partition, batches in rows.partitions.items()
            for changes in batches
            if not self._sessions.failure(table)
        ]

    def _encode_table(self, table: TableId, rows: _TableRows, replies: list[Reply]) -> list[Part]:
        if self._sessions.failure(table):
            return []
        if not any(hides_old_images(changes) for changes, _ in rows.batches):
            with suppress(UnwritableRow):
                return self._encode_partitions(table, rows)
        schemas = (self._sessions[table, partition].shape for partition in rows.partitions)
        schema = next(schemas, None) or self._catalog.schema(table)
        if schema is None:  # The table is missing, and has no rows to write either.
            return []
        writable = _TableRows()
        for changes, tag in rows.batches:
            writable.add(reject_bad_cells(changes, schema, replies), tag)
        self._sessions.open(writable.addresses(table))  # An update may have become a delete.
        return [] if self._sessions.failure(table) else self._encode_partitions(table, writable)

    def _encode_partitions(self, table: TableId, rows: _TableRows) -> list[Part]:
        parts = []
        for partition, batches in rows.partitions.items():
            session = self._sessions[table, partition]
            shares = _encode_together(batches, session, self._compression)
            parts += [Part(session, buckets) for buckets in shares]
        return parts

    def _count_rejected(self, table: TableId, replies: list[Reply]) -> None:
        """Fails the sink table once one of its source tables has too many rejected rows."""
        for reply in replies:
            if reply.kind == "rejected" and reply.rows is not None:
                self._rejected[table, reply.table] += len(reply.rows)
                if self._rejected[table, reply.table] > MOST_REJECTED_ROWS:
                    reason = too_many_rejected(reply).reason
                    self._sessions.fail(Failure(table, "park", reason, reply.table))


def _encode_together(
    batches: list[Changes], session: TunnelSession, compression: Compression
) -> list[dict[int, Records]]:
    """Encodes batches as one where their columns agree, as merged shards give many small ones."""
    if len(batches) > 1:
        # If the columns differ, or an error has to name its source table, each is encoded alone.
        with suppress(pa.ArrowInvalid, CdcError):
            rows = pa.concat_batches([changes.rows for changes in batches])
            ops = pa.concat_arrays([changes.ops for changes in batches])
            return encode_in_parallel(replace(batches[0], rows=rows, ops=ops), session, compression)
    return [share for each in batches for share in encode_in_parallel(each, session, compression)]


@lru_cache(maxsize=4096)
def _scalar(tag: str) -> pa.Scalar:
    return pa.scalar(tag, pa.string())
