"""The source's side of sink operations: it records them, sends them, and collects their results."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.events import Event
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext, Step
from beam_cdc.transforms.mysql.state.end_marker import ReaderEnd
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Failure
from beam_cdc.transforms.mysql.tasks import hidden_columns
from beam_cdc.transforms.mysql.tasks.changelogs import with_reconciliations
from beam_cdc.transforms.state import operations
from beam_cdc.transforms.state.checkpoint import JobState
from beam_cdc.transforms.state.operations import OperationReport, PartReport, report_name


class OperationFailed(CdcError):
    """An operation has met something that stops the whole job."""


def record_operation(context: ReaderContext, progress: Progress, events: Sequence[Event]) -> None:
    """Stores events as a new operation, for which their tables wait. A later unit sends it."""
    if not events:
        return
    events = list(with_reconciliations(context, progress, events))
    name = operations.store_events(context.state, context.unit, events)
    progress.operations[name] = None
    for event in events:
        for table in event.source_tables:
            progress.await_operation(table, name)
        if event.introduces_table:
            progress.update(event.table.id, is_new=True)


def send_operation(
    context: ReaderContext, progress: Progress, history: SchemaHistory
) -> Step | None:
    """Returns a whole unit that carries the oldest unsent operation, if there is one."""
    name = next((name for name, unit in progress.operations.items() if unit is None), None)
    if name is None or context.config.source_name:  # Several servers send theirs together.
        return None
    events = unsent_events(context, progress, name)
    progress.operations[name] = context.unit
    captured = tuple(table for table in history.captured if not progress[table].parking)
    end = ReaderEnd(progress, operation=name)
    return Step(events=events, captured=captured, end_marker=end.end_marker(), planning=True)


def unsent_events(context: ReaderContext, progress: Progress, name: str) -> tuple[Event, ...]:
    """Returns the events of a recorded operation for which their tables still wait."""
    events = operations.load_events(context.state, name)
    awaited = (event for event in events if name in progress[event.table.id].operations)
    return hidden_columns.with_outdated_columns(context.load_history(progress), awaited)


def read_report(state: JobState, unit: int) -> OperationReport | None:
    """Returns the report on the operation that was sent in a unit."""
    return state.among_workers().read(report_name(unit), OperationReport, shared=True)


def collect_results(context: ReaderContext, progress: Progress) -> bool:
    """Acts on what the sink has reported of the operations, and returns whether that is news.

    Raises:
      OperationFailed: An operation met something that stops the whole job.
    """
    return take_results(context.config, progress, partial(read_report, context.state))


def take_results(
    config: SourceConfig, progress: Progress, read: Callable[[int], OperationReport | None]
) -> bool:
    """Is like `collect_results`, with a function that returns the report of a unit."""
    has_news = False
    for name, unit in list(progress.operations.items()):
        if unit is None:
            continue
        report = read(unit)
        if report and report.failure and report.run == config.run:
            raise OperationFailed(report.failure)
        for part in report.parts if report else ():
            has_news |= _collect_part(progress, name, part.of_server(config.source_name))
        if name in progress.operations and not (report and report.is_alive(config.run)):
            progress.operations[name], has_news = None, True
    return has_news


def remove_ended(context: ReaderContext, committed: Progress) -> None:
    """Deletes the documents of the operations that the checkpoint no longer needs."""
    state, pending = context.state.within(1.0), committed.operations
    operations.remove_events(state, context.unit, pending)
    if not context.config.source_name:  # Otherwise other servers may wait for the reports.
        operations.remove_reports(state, context.unit, pending.values(), unfinished_too=not pending)


def _collect_part(progress: Progress, operation: str, part: PartReport) -> bool:
    waiting = [t for t in part.sources if operation in progress[t].operations]
    if not waiting:
        return False
    if part.replies is None:
        failure = Failure(part.trouble, part.failing_since)
        unaware = [
            table for table in waiting if part.trouble and progress[table].failure != failure
        ]
        for table in unaware:
            progress.update(table, failure=failure)
        return bool(unaware)
    for reply in part.replies:
        progress.hear(reply, time.time())
    progress.release(operation, waiting)
    return True
