"""The buckets of new tables."""

import pytest

from beam_cdc.transforms.maxcompute.tables.buckets import bucket_count
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema


@pytest.mark.parametrize(
    ("setting", "size", "count"),
    [
        (8, 1 << 40, 8),
        ("auto", None, 16),
        ("auto", 0, 1),
        ("auto", 1 << 30, 5),
        ("auto", 1 << 50, 4096),
    ],
)
def test_the_buckets_of_a_new_table(setting, size, count):
    assert bucket_count(setting, SinkSchema((), ("id",)), size) == count
