"""Decides how many bytes a wave reads.

Reading pauses while the sink commits, so a wave should last for a whole commit interval. But its
ranges have to be cut for the readers first, and for most keys that means stepping over their rows.
"""

from collections.abc import Mapping

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.snapshot.ranges import is_cut_by_arithmetic
from beam_cdc.transforms.mysql.state.table_record import Snapshot

_MOST_FOR_A_READER = 4 << 30
_FIRST_SCAN = 1 << 30


def wave_bytes(
    config: SourceConfig,
    snapshots: Mapping[TableId, Snapshot],
    definitions: Mapping[TableId, Definition],
) -> float:
    """Returns the most bytes for a wave that takes these snapshots in order.

    A table whose rows are stepped over starts with small waves, which grow with what it has read.
    """
    if config.commit_size:
        return config.commit_size
    size, before = _MOST_FOR_A_READER * config.parallelism, 0
    for table, snapshot in snapshots.items():
        left = max(snapshot.estimate - snapshot.rows, 0) * snapshot.row_bytes
        affordable = _FIRST_SCAN + 2 * snapshot.rows * snapshot.row_bytes
        is_scanned = config.parallelism > 1 and not is_cut_by_arithmetic(definitions[table])
        if is_scanned and left > affordable:
            size = min(size, before + affordable)
        before += left
    return size
