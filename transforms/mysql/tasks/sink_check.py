"""Has the sink check its tables at the start of a run, before any rows are sent to them."""

from beam_cdc.transforms.model.events import CheckTable
from beam_cdc.transforms.model.names import TableId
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


def check_deadline(
    progress: Progress, history: SchemaHistory, waiting: set[TableId], commit_interval: float
) -> float:
    """Returns until when the binlog is left unread for the check, or 0 if some table can go on.

    All tables wait for the check when a run starts. A backlog that was read meanwhile would be read
    once without them, and then again for them.
    """
    deadline = progress.checked_at + min(_CHECK_SECONDS, commit_interval)
    all_wait = all(table in waiting or progress[table].parking for table in history.captured)
    return deadline if waiting and all_wait else 0.0
