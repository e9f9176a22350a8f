"""Work that is too large for one statement, or too slow for one download, is split."""

import threading

import pyarrow as pa
import pytest

from beam_cdc.pipelines.local.emulator import Emulator, pruning
from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.maxcompute.client import download
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.operations.lookup import find_rows
from beam_cdc.transforms.maxcompute.tables import partition_ranges
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.events import FindRows
from beam_cdc.transforms.model.names import TableId
from tests.jobs.harness import eventually
from tests.maxcompute.project import client_of, select, write
from tests.maxcompute.write_path import rows

T, STAGE = TableId("", "t"), TableId("", "stage")
ID, V = SinkColumn("id", "BIGINT", False), SinkColumn("v", "BIGINT")


def search(client, columns, **match):
    table = TableSchema(T, pa.schema(columns), ("id",))
    event = FindRows(table=table, matches=(pa.record_batch(match),), columns=("id",), limit=99)
    reply = find_rows(SinkCatalog(client), Placement(T, T), event, [T])
    assert reply.kind == "found", reply.reason
    return sorted(reply.rows["id"].to_pylist())


@pytest.mark.parametrize(("count", "width"), [(9000, 8), (600, 2000)])
def test_a_search_for_many_or_long_values_stays_within_the_size_of_a_plan(count, width):
    values = [str(n).zfill(width) for n in range(count)]
    with Emulator(realistic=True, time_scale=0.001) as emulator:
        client = client_of(emulator.endpoint)
        Statements(SinkCatalog(client)).create(T, SinkSchema((ID, SinkColumn("p", "STRING")), ()))
        listed = f"(1L, '{values[0]}'), (2L, '{values[-1]}'), (3L, 'other'), (4L, 'é')"
        client.execute(f"INSERT INTO t VALUES {listed}")
        assert search(client, {"id": pa.int64(), "p": pa.string()}, p=values) == [1, 2, 4]
        assert 1 < emulator.stats().statement_counts["SELECT"] <= 4


@pytest.mark.parametrize("key", [("id",), ()])
def test_a_table_with_more_partitions_than_a_statement_may_read(emulator, monkeypatch, key):
    monkeypatch.setattr(pruning, "MOST_READ_PARTITIONS", 10)
    monkeypatch.setattr(partition_ranges, "_MOST_PARTITIONS", 7)
    monkeypatch.setattr("beam_cdc.transforms.maxcompute.tables.statements._MOST_PARTITIONS", 7)
    client = client_of(emulator.endpoint)
    sql = Statements(SinkCatalog(client))
    schema = SinkSchema((ID, V), key, (SinkColumn("a", "BIGINT"), SinkColumn("b", "STRING")))
    for table, numbers in ((T, range(12)), (STAGE, range(2, 16))):
        sql.create(table, schema)
        values = ", ".join(f"({n}L, 0L, {n // 3 * 5 - 5}L, 'p{n}')" for n in numbers)
        sql.overwrite(table, [f"SELECT * FROM (VALUES {values}) v (id, v, a, b)"])

    def found(*tables):
        return sorted(
            (row["id"], row["v"])
            for table in tables
            for half in ("a < 5", "a >= 5")
            for row in select(client, f"SELECT id, v FROM {table} WHERE {half}").to_pylist()
        )

    with pytest.raises(Refused, match="at most 10 partitions"):
        select(client, "SELECT * FROM t")
    assert (sql.has_rows(T, "id = 11"), sql.has_rows(T, "id = 12")) == (True, False)
    assert search(client, {"id": pa.int64(), "v": pa.int64()}, v=[0]) == list(range(12))
    sql.back_up(T, TableId("", "old"), "", 1)
    assert found("old", "old_2") == [(n, 0) for n in range(12)]
    sql.overwrite(T, [sql.select(STAGE, schema)], STAGE)
    sql.update(T, {"v": pa.scalar(1)}, "id > 2")
    sql.delete(T, "id = 15")
    assert found("t") == [(2, 0), *((n, 1) for n in range(3, 15))]
    sql.delete(T, "")
    assert found("t") == []


def test_a_large_result_comes_in_several_requests_and_in_order(emulator, monkeypatch):
    client = client_of(emulator.endpoint)
    Statements(SinkCatalog(client)).create(T, SinkSchema((ID, V), ("id",)))
    write(client, T, rows("t", list(range(1000))))
    monkeypatch.setattr(download, "_FIRST_ROWS", 100)
    monkeypatch.setattr(download, "_RANGE_BYTES", 1600)
    read, together, failing = download._read, threading.Barrier(2, timeout=60), []

    def observed(client, path, params, schema):
        start = int(params["rowrange"][1:].partition(",")[0])
        if 0 < start <= 200 and not failing:
            together.wait()
        if start > 500 and failing:
            raise TransientError("it is away")
        return read(client, path, params, schema)

    monkeypatch.setattr(download, "_read", observed)
    sql = "SELECT id, v FROM t ORDER BY id"
    assert select(client, sql)["id"].to_pylist() == list(range(1000))
    failing.append(True)
    with pytest.raises(TransientError, match="it is away"):
        select(client, sql)
    eventually(lambda: all(thread.name != "download" for thread in threading.enumerate()))
