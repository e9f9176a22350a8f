"""Reads and writes the marks on sink tables, which keep a job from undoing what another wrote.

A table is *foreign* if its mark names only other jobs. It is *ahead* if the mark names this job at
a unit that the state directory knows nothing of, because the directory was restored or copied.

Replaying rows, added columns and truncations on a table gives the same table again. So a mark is
renewed only before a change that a replay would get wrong, such as a dropped or renamed column.
A table without a key cannot take its rows twice, so its mark is also renewed by each run, and
`cdc/sizes.py` covers the time within a run.
"""

import hashlib
import logging
from collections.abc import Collection
from dataclasses import replace

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.evolution.policy import ExistingRows
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.tables.conditions import rows_not_of, rows_of
from beam_cdc.transforms.maxcompute.tables.decisions import written_by_another
from beam_cdc.transforms.maxcompute.tables.literals import text
from beam_cdc.transforms.maxcompute.tables.marks import Mark, Writer
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.checkpoint import Checkpoint

_log = logging.getLogger(__name__)


def writer_of(checkpoint: Checkpoint) -> Writer:
    """Returns the entry for the changes of a checkpoint's live unit."""
    return Writer(_short(checkpoint.job), _short(checkpoint.run), checkpoint.unit)


def _short(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:10]


def knows(checkpoint: Checkpoint, writer: Writer) -> bool:
    """Returns whether the job's entry in a mark agrees with the runs that the checkpoint lists."""
    run = checkpoint.run_of(writer.unit)
    return run is None or _short(run) == writer.run


def is_in_order(checkpoint: Checkpoint, comment: str) -> bool:
    """Returns whether a table with this comment is the job's, as the job left it."""
    writer = Mark.parse(comment).of(_short(checkpoint.job))
    return writer is not None and knows(checkpoint, writer)


def taken_over(table: TableId, sql_name: str, mark: Mark) -> str:
    """Returns the message for a table whose mark names only other jobs."""
    return (
        f"Another job has taken over the MaxCompute table {table.name}, so this job leaves it "
        f"alone. {_cure(sql_name, mark)}"
    )


def _cure(sql_name: str, mark: Mark) -> str:
    return (
        "Give each job a table of its own with a `route`. If the other job is gone for good, "
        f"run ALTER TABLE {sql_name} SET COMMENT {text(mark.text)} "
        "in MaxCompute, and this job will read the table again and replace all of its rows."
    )


class Ownership:
    """One operation's view of who writes each sink table."""

    def __init__(self, catalog: SinkCatalog, sql: Statements, checkpoint: Checkpoint) -> None:
        self._catalog = catalog
        self._sql = sql
        self._checkpoint = checkpoint
        self._writer = writer_of(checkpoint)
        self._job = self._writer.job

    def is_in_order(self, table: TableId) -> bool:
        """Whether a table exists, and is this job's as the job left it. This takes one request."""
        return is_in_order(self._checkpoint, self._catalog.client.comment(table) or "")

    def is_unmarked(self, table: TableId) -> bool:
        return not self._mark(table).writers

    def is_foreign(self, table: TableId) -> bool:
        mark = self._mark(table)
        return bool(mark.writers) and mark.of(self._job) is None

    def is_ahead(self, table: TableId) -> bool:
        writer = self._mark(table).of(self._job)
        return writer is not None and not knows(self._checkpoint, writer)

    def is_alone(self, table: TableId) -> bool:
        return not self._mark(table).others(self._job)

    def is_intact(self, stage: TableId) -> bool:
        """Whether a staging table is the one that this job was filling."""
        return bool(self._catalog.schema(stage)) and not (
            self.is_foreign(stage) or self.is_ahead(stage)
        )

    def has_others(self, placement: Placement) -> bool:
        """Whether another job may have rows among those of a placement."""
        mark = self._mark(placement.table)
        return bool(mark.others(self._job)) and (placement.tag is None or mark.mixed)

    def require_own(self, table: TableId) -> None:
        """Raises TableError if another job has taken the table over."""
        if self.is_foreign(table):
            raise TableError(taken_over(table, self._sql.name(table), self._mark(table)))

    def require_alone(self, placement: Placement, purpose: str) -> None:
        """Raises TableError if removing a placement's rows could remove those of another job."""
        if self.has_others(placement):
            cure = _cure(self._sql.name(placement.table), self._mark(placement.table))
            raise TableError(
                f"Another job also writes the MaxCompute table {placement.table.name}, and "
                f"{purpose} would remove its rows. {cure}"
            )

    def admit(
        self, placement: Placement, existing_rows: ExistingRows, sources: Collection[TableId]
    ) -> None:
        """Follows `--existing-rows` for a foreign table that is new to the job.

        Jobs whose rows have different tags can share a merged table without being asked.

        Args:
          sources: All source tables that the job sends there.
        """
        table, is_tagged = placement.table, placement.tag is not None
        if existing_rows == "replace":
            mark = self._mark(table)
            if not (is_tagged and self._sql.has_rows(table, rows_not_of(sources))):
                _log.info("Taking the MaxCompute table %s over from another job", table.name)
                mark = Mark(mark.text)
            self._write(table, mark.with_writer(self._writer))
        elif existing_rows == "stop":
            has_rows = self._sql.has_rows(table, rows_of(placement))
            if has_rows or not is_tagged:
                raise TableError(written_by_another(placement, has_rows=has_rows))

    def join(self, placement: Placement, *, on_top: bool) -> None:
        """Adds the job to the mark of a table that exists.

        Args:
          on_top: The job is going to write on top of any rows that the placement has.
        """
        table = placement.table
        if self._catalog.schema(table) is None:
            return
        mark = self._mark(table)
        if on_top and placement.tag is not None and mark.others(self._job) and not mark.mixed:
            mark = replace(mark, mixed=self._sql.has_rows(table, rows_of(placement)))
        if mark.of(self._job) is None:
            mark = mark.with_writer(self._writer._replace(unit=0))
        self._write(table, mark)

    def renew(self, table: TableId) -> None:
        """Notes that a table gets a change which a replay of older changes would undo."""
        if self._catalog.schema(table):
            self._write(table, self._mark(table).with_writer(self._writer))

    def mark_as_ahead(self, table: TableId) -> None:
        """Notes that a table has rows of which the state directory knows nothing."""
        self._write(table, self._mark(table).with_writer(self._writer._replace(run="unknown")))

    def _mark(self, table: TableId) -> Mark:
        live = self._catalog.schema(table)
        return Mark.parse(live.comment if live else "")

    def _write(self, table: TableId, mark: Mark) -> None:
        if mark == self._mark(table):
            return
        try:
            self._sql.set_comment(table, mark.comment)
        except Refused as error:
            if not self.is_unmarked(table):
                raise
            # An account that may only write rows can still run a job that needs no DDL.
            _log.warning("%s Without that comment, another job on it goes unnoticed.", error)
