"""Chooses the number of buckets of a new Delta table."""

import math

from beam_cdc.transforms.maxcompute.settings import DEFAULT_BUCKETS, Buckets
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema

# Buckets that are too small make many small files, and too few limit how many workers can write.
_BUCKET_BYTES = 500 << 20
_GROWTH = 2  # MaxCompute compresses the rows, which leaves still more room.
_MOST_BUCKETS = 4096


def bucket_count(setting: Buckets, schema: SinkSchema, size: int | None) -> int:
    """Returns the buckets for a table that is going to take about `size` bytes, if that is known.

    Each partition has that many buckets, and how the rows spread over partitions is not known. So
    a partitioned table gets no more than the default.
    """
    if setting != "auto":
        return setting
    if size is None:
        return DEFAULT_BUCKETS
    most = DEFAULT_BUCKETS if schema.partition else _MOST_BUCKETS
    return min(max(math.ceil(_GROWTH * size / _BUCKET_BYTES), 1), most)
