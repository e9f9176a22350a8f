"""Places changes in the order of a changelog.

A `cdc_sequence` starts with the *era*, which rises whenever the job takes up a binlog whose
positions cannot be compared with the earlier ones. The position follows. Changes that are not row
events stand at a boundary between transactions, where the number of a unit orders them.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from beam_cdc.transforms.history_plan import HistoryPlan
from beam_cdc.transforms.model.changes import Changes
from beam_cdc.transforms.model.companions import Moment
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.state.progress import Progress


def with_moments(
    plan: HistoryPlan, progress: Progress, batches: Iterable[Changes]
) -> tuple[Changes, ...]:
    """Returns batches of binlog rows, with a moment for those of the tables with a changelog."""
    if not plan.has_changelogs:
        return tuple(batches)
    moment = Moment(_era(progress), plan.time_zone)
    return tuple(replace(c, moment=moment) if plan.of(c.table.id).changelog else c for c in batches)


def moment_at_position(
    plan: HistoryPlan, progress: Progress, table: TableId, unit: int, happened: float = 0.0
) -> Moment:
    """Returns the moment for changes that belong where a table stands in the binlog.

    Args:
      unit: The unit in which the need for them arose.
      happened: When they happened. By default that is the time of the table's position.
    """
    position = progress.position_of(table)
    file = int(position.file.rpartition(".")[2])
    prefix = f"{_era(progress)}{file:08x}{position.offset:012x}{unit:010x}"
    return Moment(prefix, plan.time_zone, happened or time_shown(progress, position))


def time_shown(progress: Progress, position: BinlogPosition) -> float:
    """Returns about when the binlog ended at a position, by the server's clock."""
    return server_time(progress, position.time)


def server_time(progress: Progress, own: float = 0.0) -> float:
    """Returns what the server's clock shows at a time of the job's clock, by default now."""
    return (own or time.time()) + progress.clock_offset


def _era(progress: Progress) -> str:
    return f"{int(progress.began * 1000) + progress.failovers:012x}"
