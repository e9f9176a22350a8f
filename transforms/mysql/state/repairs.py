"""Combines the dirty rows that a table's record holds, and limits their size."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from beam_cdc.transforms.mysql.state.table_record import DirtyRows, Repair

MOST_DIRTY_ROWS = 100_000
"""A table with more dirty rows than this gets a resnapshot instead of a repair."""
_MOST_BYTES = 8 << 20


def joined(dirty: Sequence[DirtyRows], new: DirtyRows) -> tuple[DirtyRows, ...]:
    """Adds to dirty rows. Those that are named by the same columns share a batch."""
    others = []
    for known in dirty:
        if (known.exact, known.values.schema) == (new.exact, new.values.schema):
            values = pa.concat_batches([known.values, new.values])
            orphans_of = tuple(dict.fromkeys(known.orphans_of + new.orphans_of))
            new = DirtyRows(values, new.exact, min(known.depth, new.depth), orphans_of)
        else:
            others.append(known)
    return (*others, new)


def combined(earlier: Repair, later: Repair, dirty: tuple[DirtyRows, ...]) -> Repair:
    """Returns one repair for two. The earlier has seen more of the parents that both know."""
    parents = {**later.parents, **earlier.parents}
    return Repair(dirty, time=max(earlier.time, later.time), parents=parents)


def distinct(values: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows without repeats. Arrow cannot group nested values, so those keep theirs."""
    if any(pa.types.is_nested(kind) for kind in values.schema.types):
        return values
    names = [str(at) for at in range(values.num_columns)]
    numbered = pa.table([*values.columns, np.arange(values.num_rows)], [*names, "row"])
    firsts = numbered.group_by(names, use_threads=False).aggregate([("row", "min")])
    return values.take(firsts["row_min"].combine_chunks())


def weight_of(batches: Sequence[pa.RecordBatch]) -> float:
    """Returns the batches' size as a share of the most that one table may have."""
    rows: int = sum(batch.num_rows for batch in batches)
    size: int = sum(batch.nbytes for batch in batches)
    return max(rows / MOST_DIRTY_ROWS, size / _MOST_BYTES)
