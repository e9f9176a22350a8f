"""Has the sink check its tables at the start of a run, before any rows are sent to them."""

from beam_cdc.transforms.model.events import CheckTable
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.operations import record_operation

_CHECK_SECONDS = 2.0


def check_sink(context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
    """Records a `CheckTable` for each table whose sink table the job is going to rely on."""
    events = []
    for table in () if progress.is_starting else history.captured:
        record = progress[table]
        if not (record.parking or (record.snapshot and record.snapshot.deferred)):
            schema = context.schema(history.definitions[table])
            adopting = not progress.has_checked_sink
            events.append(CheckTable(table=schema, staged=record.is_staged, adopting=adopting))
    events.sort(key=lambda event: not event.table.key)  # A table without a key takes longer.
    record_operation(context, progress, events)
    progress.has_checked_sink = True
    progress.merges = {}  # The sink names them again in its replies.


def check_deadline(progress: Progress, commit_interval: float) -> float:
    """Returns until when the run's first live unit waits for the check, or 0 if it need not.

    A backlog would otherwise be read once without the tables that are still being checked, and
    then again for them.
    """
    is_first = not progress.binlog_due  # `start_run` clears it, and each live unit sets it.
    is_checking = is_first and progress.operations
    return progress.checked_at + min(_CHECK_SECONDS, commit_interval) if is_checking else 0.0
