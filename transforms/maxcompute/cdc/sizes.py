"""Notices that a table without a key has rows of which the state directory knows nothing.

A state directory that was copied during a run looks like that of a run that was killed, and its
tables have the marks that it expects. Renewing a mark with each commit would take a statement. So
the job notes each such table's size whenever it has written it, and the run after an unfinished one
looks whether the table has grown since.
"""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.maxcompute.background import BackgroundPool
from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.client.statuses import TableStatus
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.checkpoint import Checkpoint, JobState

_log = logging.getLogger(__name__)
_LONGEST_COMMIT = 600.0

Growth = Literal["none", "certain", "possible"]


@dataclass(frozen=True)
class SizeNote:
    """What a run knew of one table.

    Attributes:
      size: The table's size after the run's last write, or None while a write was under way.
      until: Changes after this time, on the service's clock, are not those of the run. None if
        statements were under way, which can take any time.
    """

    run: str
    size: int | None = None
    until: float | None = None

    def growth(self, status: TableStatus) -> Growth:
        """Returns whether the table has got rows since this was noted."""
        if status.size is None:
            return "possible"
        is_later = self.until is not None and status.modified > self.until
        if self.size is None:
            return "certain" if is_later else "possible"
        if not is_later or status.size == self.size:
            return "none"
        return "certain" if status.size > self.size else "possible"


class TableSizes:
    """Keeps a `SizeNote` in the state directory for each sink table without a key."""

    def __init__(self, client: Client, state: JobState, checkpoint: Checkpoint) -> None:
        self._client = client
        self._state = state.among_workers()
        self._checkpoint = checkpoint
        self._run = checkpoint.run

    @contextmanager
    def committing(self, before: Mapping[TableId, TableStatus]) -> Iterator[None]:
        """Keeps the notes through a commit to tables, which have these statuses now."""
        run = self._run
        self._store({t: SizeNote(run, None, s.seen + _LONGEST_COMMIT) for t, s in before.items()})
        yield
        # A size that has not changed may lag behind the commit, so then only the time can tell.
        self._store(
            {
                table: SizeNote(run, now.size, now.seen if now.size == before[table].size else -1)
                for table, now in self._client.statuses.of(before).items()
                if isinstance(now, TableStatus)
            }
        )

    @contextmanager
    def changing(self, tables: Collection[TableId], owners: Ownership) -> Iterator[None]:
        """Keeps the notes through statements. A table that has grown is first marked as ahead."""
        notes = {table: self._state.read(_name(table), SizeNote) for table in tables}
        unfinished = set(self._checkpoint.unfinished_runs)
        # The last run may have been cut off, or copied, before it had made notes of its own.
        was_cut_off = not unfinished.isdisjoint(self._checkpoint.replaced_runs[-1:])
        for table, note in notes.items():
            if note and note.run != self._run and (was_cut_off or note.run in unfinished):
                self._compare(table, note, owners)
        self._store({table: SizeNote(self._run) for table, note in notes.items() if note})
        yield
        statuses = self._statuses(tables)
        self._store({t: SizeNote(self._run, s.size, s.seen - 1) for t, s in statuses.items()})
        self._state.delete([_name(t) for t, note in notes.items() if note and t not in statuses])

    def _compare(self, table: TableId, note: SizeNote, owners: Ownership) -> None:
        status = self._statuses([table]).get(table)
        growth = note.growth(status) if status else "none"
        if growth == "none" or owners.is_ahead(table) or owners.is_foreign(table):
            return
        if growth == "certain" and owners.is_alone(table):
            owners.mark_as_ahead(table)
        else:
            _log.warning(
                "The MaxCompute table %s has no key, and may have been written after the last run "
                "was cut off. If the state directory is the job's own, all is well. If it was "
                "restored from a copy, the table gets some rows twice, until `beam-cdc resync`.",
                table.name,
            )

    def _statuses(self, tables: Collection[TableId]) -> dict[TableId, TableStatus]:
        """Returns the statuses of those of the tables that exist."""
        found = self._client.statuses.of(tables)
        for status in found.values():
            if isinstance(status, TransientError):
                raise status
        return {t: status for t, status in found.items() if not isinstance(status, CdcError)}

    def _store(self, notes: Mapping[TableId, SizeNote]) -> None:
        pool = BackgroundPool(self._client.settings.commit_threads)
        for future in [pool.submit(self._state.write, _name(t), n) for t, n in notes.items()]:
            future.result()


def _name(table: TableId) -> str:
    return f"size-{hashlib.sha256(str(table).encode()).hexdigest()[:16]}"
