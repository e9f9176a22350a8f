"""Records that are deflated while they wait, and the buckets of new tables."""

import zlib
from types import SimpleNamespace

import pytest

from beam_cdc.transforms.maxcompute.cdc.packing import packed
from beam_cdc.transforms.maxcompute.cdc.splitter import Part
from beam_cdc.transforms.maxcompute.tables.buckets import bucket_count
from beam_cdc.transforms.maxcompute.tunnel.compression import compress, deflate
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema


def uploads(parts):
    found = {}
    for session, buckets in parts:
        for bucket, records in buckets.items():
            found.setdefault((session.id, bucket), []).append(records)
    return {
        place: (
            zlib.decompress(compress([each.data for each in waiting], "zlib")[0]),
            b"".join(each.checksums for each in waiting),
        )
        for place, waiting in found.items()
    }


def test_packing_changes_no_upload():
    sessions, parts, everything = [SimpleNamespace(id=name) for name in "ab"], [], []
    for n in range(60):
        data = b"%d," % n * 200
        records = Records(deflate(data) if n % 11 == 0 else data, b"%04d" % n)
        everything.append(Part(sessions[n % 2], {n % 3: records, 3: records}))
        parts.append(everything[-1])
        if n % 20 == 19:
            parts = [part for group in packed(parts) for part in group]
    assert uploads(parts) == uploads(everything)
    held = [sum(r.held for p in each for r in p.buckets.values()) for each in (parts, everything)]
    assert held[0] < held[1] / 5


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
