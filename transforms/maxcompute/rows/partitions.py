"""Sorts a user's rows into the partitions that their fields name."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.maxcompute.rows.plan import PARTITION, Packed


def partition_specs(levels: Mapping[str, pa.Array]) -> pa.Array:
    """Returns each row's partition, such as `day=20240229,region=east`."""
    parts = [
        pc.binary_join_element_wise(name, values.cast(pa.string()), "=")
        for name, values in levels.items()
    ]
    return reduce(lambda outer, inner: pc.binary_join_element_wise(outer, inner, ","), parts)


def split_by_partition(batches: Iterable[pa.RecordBatch]) -> dict[str, list[Packed]]:
    """Returns the rows of each partition, in their order."""
    found: dict[str, list[Packed]] = {}
    for rows in batches:
        numbered = pa.table({"spec": rows[PARTITION], "row": np.arange(len(rows))})
        groups = numbered.group_by("spec", use_threads=False).aggregate([("row", "list")])
        rows = rows.drop_columns([PARTITION])
        for spec, chosen in zip(groups["spec"].to_pylist(), groups["row_list"], strict=True):
            found.setdefault(spec, []).append(Packed.of(rows.take(chosen.values)))
    return found
