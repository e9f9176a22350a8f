"""The size of a wave, which depends on how dear it is to cut its tables."""

from types import SimpleNamespace

import pytest

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import Column, Definition
from beam_cdc.transforms.mysql.state.table_record import Snapshot
from beam_cdc.transforms.mysql.tasks.wave_size import wave_bytes

GB = 1 << 30


@pytest.mark.parametrize(
    ("tables", "readers", "setting", "expected"),
    [
        ([("bigint", 100, 0)], 2, None, 8),
        ([("bigint", 100, 0)], 2, 3 * GB, 3),
        ([("varchar", 100, 0)], 2, None, 1),
        ([("varchar", 100, 1)], 2, None, 3),
        ([("varchar", 100, 50)], 2, None, 8),
        ([("varchar", 100, 0)], 1, None, 4),
        ([("varchar", 1, 0), ("bigint", 100, 0)], 2, None, 8),
        ([("bigint", 2, 0), ("varchar", 100, 0)], 2, None, 3),
    ],
)
def test_a_table_that_is_scanned_for_its_cuts_starts_small(tables, readers, setting, expected):
    snapshots, definitions = {}, {}
    for number, (key_type, size, read) in enumerate(tables):
        table = TableId("db", f"t{number}")
        snapshots[table] = Snapshot((), rows=read << 20, estimate=size << 20, row_bytes=1024)
        definitions[table] = Definition(table, (Column("id", key_type),), ("id",))
    config = SimpleNamespace(commit_size=setting, parallelism=readers)
    assert wave_bytes(config, snapshots, definitions) == expected * GB
