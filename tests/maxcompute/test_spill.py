"""Records of many tables that do not fit in a writer's memory."""

import random
import tempfile

import pytest

from beam_cdc.transforms.maxcompute.cdc import writer
from beam_cdc.transforms.model.changes import Op
from tests.maxcompute.write_path import WRITERS, WritePath, kinds, rows

TABLES = [f"spilled{n}" for n in range(4)]
BUCKETS = 4


def random_slices(seed, tables):
    """Returns slices that change a few keys many times, and the rows that each table ends with."""
    chance, slices = random.Random(seed), []
    expected = {table: {} for table in tables}
    for _ in range(12):
        slices.append([])
        for table in tables:
            ids = [chance.randrange(40) for _ in range(10)]
            values = [chance.randrange(1 << 40) for _ in ids]
            ops = chance.choices([Op.INSERT, Op.DELETE], [4, 1], k=len(ids))
            slices[-1].append(rows(table, ids, values, ops))
            for key, value, op in zip(ids, values, ops, strict=True):
                expected[table][key] = value
                if op == Op.DELETE:
                    del expected[table][key]
    return slices, expected


@pytest.mark.parametrize("place", ["a file", "a file that fills up", "no file", "Beam's state"])
def test_they_keep_their_order_and_a_file_saves_requests(emulator, tmp_path, monkeypatch, place):
    size = 1000 if place == "Beam's state" else 8000
    path = WritePath(emulator, tmp_path, total_buffer_size=size)
    if place == "a file that fills up":
        monkeypatch.setattr(writer, "_SPILLED_ALLOWANCES", 0.1)
    if place == "no file":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    if place == "Beam's state":
        path.write = writer.WriteBuckets(path.settings, WRITERS)
    for table in TABLES:
        path.create(table)
    for seed in range(2):
        before = len(emulator.stats(path.settings.project).uploads)
        slices, changed = random_slices(seed, TABLES)
        path.unit([rows(table, list(range(40)), ops=[Op.DELETE] * 40) for table in TABLES], *slices)
        requests = len(emulator.stats(path.settings.project).uploads) - before
        assert (requests == len(TABLES) * BUCKETS) == (place == "a file")
        for table in TABLES:
            assert sorted(path.read(table)) == sorted(changed[table].items())


def test_a_failed_upload_of_spilled_records_sends_only_its_table_back(emulator, tmp_path):
    path = WritePath(emulator, tmp_path, total_buffer_size=8000)
    for table in TABLES:
        path.create(table)
    slices, expected = random_slices(2, TABLES)
    emulator.faults.add(500, "upload", table=TABLES[1])
    try:
        assert kinds(path.unit(*slices)) == [(TABLES[1], "retry")]
    finally:
        emulator.faults.clear()
    for table in TABLES:
        assert dict(path.read(table)) == ({} if table == TABLES[1] else expected[table])
