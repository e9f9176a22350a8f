"""The stateful writer: puts its buckets' records in order, gathers them, and uploads them."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.coders import PickleCoder
from apache_beam.metrics import Metrics
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec

from beam_cdc.transforms.commit.ordering import Ack
from beam_cdc.transforms.maxcompute.cdc.backlog import Backlog
from beam_cdc.transforms.maxcompute.cdc.flush_claims import claim_flush
from beam_cdc.transforms.maxcompute.cdc.held_records import HeldRecords, held_records
from beam_cdc.transforms.maxcompute.cdc.notes import Failure, Note, UnitNotes
from beam_cdc.transforms.maxcompute.cdc.pieces import Piece
from beam_cdc.transforms.maxcompute.cdc.waiting_records import RecordsInState, WaitingRecords
from beam_cdc.transforms.maxcompute.client.client import client_for
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject
from beam_cdc.transforms.maxcompute.tunnel.uploader import Flush
from beam_cdc.transforms.model.coders import PackedCoder
from beam_cdc.transforms.model.slices import SequenceId
from beam_cdc.transforms.state.checkpoint import JobState

_RECORDS = Metrics.counter("beam_cdc", "records_uploaded")
_UPLOAD_BYTES = Metrics.distribution("beam_cdc", "upload_bytes")
_WORTH_A_REQUEST = 1 << 20
"""The bytes of a bucket that take about as long to send as a request takes to be answered."""
_SPILLED_ALLOWANCES = 16
"""How large a writer's file of spilled records may get, in multiples of its allowance."""
_MOVED = "the runner has moved a writer, or restored its state"


class WriteBuckets(beam.DoFn):  # type: ignore[misc]
    """Uploads records. Each key is one writer, and only that writer sends its buckets' records.

    A flush runs in the background while records gather for the next, and ends within its bundle.
    A table whose upload fails is noted for the committer, and no more of its records are sent.

    Args:
      claims_flushes: The runner may have two workers carry out one bundle.
      stays_put: The runner keeps each key in one process, so records can wait there.
    """

    BACKLOG = ReadModifyWriteStateSpec("backlog", PickleCoder())
    EARLY = BagStateSpec("early", PackedCoder())
    WAITING = BagStateSpec("waiting", PackedCoder())

    def __init__(
        self,
        settings: MaxComputeProject,
        writers: int,
        claims_flushes: bool = False,
        stays_put: bool = False,
    ) -> None:
        self._settings = settings
        self._writers = writers
        self._claims_flushes = claims_flushes
        self._stays_put = stays_put
        self._flushes: dict[int, tuple[SequenceId, Flush]] = {}
        self._notes: UnitNotes | None = None

    def process(
        self,
        element: tuple[int, Piece],
        stored: Any = beam.DoFn.StateParam(BACKLOG),  # noqa: B008
        early: Any = beam.DoFn.StateParam(EARLY),  # noqa: B008
        bag: Any = beam.DoFn.StateParam(WAITING),  # noqa: B008
    ) -> Iterator[tuple[int, Ack]]:
        writer, piece = element
        backlog: Backlog = stored.read() or Backlog()
        waiting: WaitingRecords = RecordsInState(bag)
        if self._stays_put:
            waiting = held = held_records(piece.sequence.state_dir, writer)
            if not held.advance(backlog.token, piece.sequence):
                backlog.inbox.trouble = _MOVED
        if piece.sequence.unit > backlog.inbox.unit:
            backlog = Backlog(backlog.inbox)
            waiting.clear()
        backlog.token = piece.sequence.token
        inbox = backlog.inbox
        acks = [self._take(writer, due, backlog, waiting) for due in inbox.admit(piece, early)]
        stored.write(backlog)
        if inbox.trouble and inbox.unit == piece.sequence.unit:
            acks = [Ack(piece.sequence, writer, trouble=inbox.trouble)]
        yield from ((0, ack) for ack in acks)

    def finish_bundle(self) -> None:
        for writer, (sequence, _) in list(self._flushes.items()):
            self._await_flush(writer, sequence.unit)

    def teardown(self) -> None:
        """Keeps the uploads of a failed bundle from landing after those of its retry."""
        for _, flush in self._flushes.values():
            flush.abandon()

    def _take(self, writer: int, piece: Piece, backlog: Backlog, waiting: WaitingRecords) -> Ack:
        if piece.is_handed_over:
            handed = held_records(piece.sequence.state_dir, writer).handed
            piece = piece._replace(parts=handed.pop(piece.sequence, ()))
            if not piece.parts:
                backlog.inbox.trouble = _MOVED
        if piece.parts:
            waiting.add(piece.parts)
        backlog.count(piece.parts)
        ack = backlog.inbox.ack(piece, writer)
        if ack.complete:
            self._flush(writer, piece.sequence, set(backlog.sizes), backlog, waiting)
            self._await_flush(writer, piece.sequence.unit)
            return ack._replace(written=frozenset(backlog.uploads))
        self._flush(writer, piece.sequence, self._full(writer, piece, backlog), backlog, waiting)
        self._make_room(writer, piece.sequence, backlog, waiting)
        return ack

    def _allowance(self, writer: int) -> int:
        """Returns the bytes of one table that may wait in a writer."""
        return self._settings.total_buffer_size // (self._writers if writer < self._writers else 1)

    def _full(self, writer: int, piece: Piece, backlog: Backlog) -> set[str]:
        """Returns the ids of the sessions that have all the records that one may gather."""
        keyed, allowance = writer < self._writers, self._allowance(writer)
        grown = {part.session.id: backlog.sizes[part.session.id] for part in piece.parts}
        return {
            name
            for name, sizes in grown.items()
            if sizes.total() >= allowance
            or (keyed and max(sizes.values()) >= self._settings.bucket_buffer_size)
        }

    def _make_room(
        self, writer: int, sequence: SequenceId, backlog: Backlog, waiting: WaitingRecords
    ) -> None:
        """Keeps the memory of all tables bounded, with as few small requests as it can."""
        allowance, sizes = self._allowance(writer), backlog.sizes
        limit = allowance // 2 if self._stays_put else allowance * 2
        if backlog.held.total() < limit or len(sizes) == 1:  # `_full` bounds a single table.
            return
        worthy = {at for at in sizes if sizes[at].total() >= len(sizes[at]) * _WORTH_A_REQUEST}
        self._flush(writer, sequence, worthy, backlog, waiting)
        if (excess := backlog.held.total() - limit * 3 // 4) <= 0:
            return
        if not isinstance(waiting, HeldRecords):
            self._flush(writer, sequence, backlog.largest(excess), backlog, waiting)
        elif waiting.spill(allowance * _SPILLED_ALLOWANCES):
            backlog.held.clear()
        else:  # The file is freed only as a whole.
            self._flush(writer, sequence, set(sizes), backlog, waiting)

    def _flush(
        self,
        writer: int,
        sequence: SequenceId,
        due: set[str],
        backlog: Backlog,
        waiting: WaitingRecords,
    ) -> None:
        """Starts to upload the records of the sessions with these ids."""
        if not due:
            return
        backlog.flushes += 1
        if self._claims_flushes and not claim_flush(sequence, writer, backlog.flushes):
            backlog.inbox.trouble = "the runner had two workers upload the same rows"
        if backlog.inbox.trouble:
            return
        for group in backlog.in_groups(waiting.take(due), self._allowance(writer) // 4):
            # A bucket's uploads must not overtake one another.
            self._await_flush(writer, sequence.unit)
            notes = self._notes_of(sequence)
            notes.refresh()
            sound = [parts for parts in group if parts[0].session.table not in notes.failures]
            uploads = [upload for parts in sound for upload in backlog.uploads_of(parts)]
            for upload in uploads:
                _UPLOAD_BYTES.update(sum(len(some.data) for some in upload.parts))
            _RECORDS.inc(sum(some.count for upload in uploads for some in upload.parts))
            self._flushes[writer] = sequence, Flush(client_for(self._settings), uploads)
        for name in due:
            del backlog.sizes[name], backlog.held[name]

    def _await_flush(self, writer: int, unit: int) -> None:
        """Waits for the writer's last flush, and notes its failures if its unit is still live."""
        if writer not in self._flushes:
            return
        sequence, flush = self._flushes.pop(writer)
        try:
            if sequence.unit == unit:
                with JobState(sequence.state_dir).reporting(sequence.run):
                    errors = flush.finish_each_table()
                    failures = tuple(Failure.of(table, errors[table]) for table in errors)
                    self._notes_of(sequence).add(Note(failures=failures))
        finally:
            flush.abandon()

    def _notes_of(self, sequence: SequenceId) -> UnitNotes:
        if self._notes is None or self._notes.unit != sequence.unit:
            self._notes = UnitNotes(JobState(sequence.state_dir), sequence.unit)
        return self._notes
