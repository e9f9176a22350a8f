"""Finds the events of a large operation that leave nothing to do, with a few requests for all.

At the start of a run most events only have a table looked up. As parts of the operation, each
would make its own requests, and its table would wait for it.
"""

from collections.abc import Sequence

from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.client.statuses import TableStatus
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.operations.ownership import is_in_order
from beam_cdc.transforms.model.events import CheckTable, CreateTable, Event
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.checkpoint import Checkpoint, JobState
from beam_cdc.transforms.state.operations import reports

_MANY_TABLES = 20
"""Fewer tables than this are left to their parts, which do not hold up the pipeline."""


def busy_parts(
    client: Client, scope: OperationScope, state: JobState, checkpoint: Checkpoint
) -> list[list[Event]]:
    """Returns the operation's independent parts, without those that would have no effect."""
    parts = scope.independent_parts()
    alone = {scope.targets(part[0])[0]: part[0] for part in parts if _is_plain(part)}
    if len(alone) < _MANY_TABLES:
        return parts
    for table in {event.table.id.server: table for table, event in alone.items()}.values():
        del alone[table]  # Each server learns the sink's terms from the replies of some part.
    for _, report in reports(state, checkpoint.unit):  # An earlier statement may yet take effect.
        for table in (t for part in report.parts if part.replies is None for t in part.targets):
            alone.pop(table, None)
    deferred = [table for table, event in alone.items() if isinstance(event, CreateTable)]
    checked = [table for table, event in alone.items() if isinstance(event, CheckTable)]
    idle: set[TableId] = client.statuses.absent(deferred)
    for table, status in client.statuses.of(checked).items():
        if isinstance(status, TableStatus) and is_in_order(checkpoint, status.comment):
            idle.add(table)
    return [part for part in parts if scope.targets(part[0])[0] not in idle]


def _is_plain(part: Sequence[Event]) -> bool:
    """Returns whether the part is one event, for which a lookup may be all that it takes."""
    event = part[0]
    if len(part) > 1 or (event.target and event.target.shared):
        return False
    if isinstance(event, CheckTable):
        has_more = event.staged or event.companions or event.table.options
        return bool(event.table.key) and not has_more
    return isinstance(event, CreateTable) and event.deferred
