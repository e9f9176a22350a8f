"""A rebuild that fails leaves no table that could later pass for the sink table."""

import pytest

from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema
from beam_cdc.transforms.model.names import TableId
from tests.maxcompute.project import client_of, select

T = TableId("", "t")
PLACEMENT = Placement(T, T)
SCHEMA = SinkSchema((SinkColumn("id", "BIGINT", False),), ("id",))


@pytest.fixture
def client(emulator):
    client = client_of(emulator.endpoint)
    Statements(SinkCatalog(client)).create(T, SCHEMA)
    client.execute("INSERT INTO t VALUES (1L)")
    return client


def test_a_table_that_is_dropped_after_a_refused_rebuild_stays_missing(client):
    sql = Statements(SinkCatalog(client))
    with pytest.raises(Refused), sql.rebuilding(PLACEMENT, SCHEMA, None) as successor:
        sql.overwrite(successor, ["SELECT absent FROM t"])
    assert select(client, "SELECT id FROM t").to_pylist() == [{"id": 1}]
    client.execute("DROP TABLE t")
    Statements(SinkCatalog(client)).finish_rebuild(PLACEMENT)
    assert client.describe(T) is None


def test_a_refused_rebuild_keeps_the_only_copy_of_the_rows(client):
    sql = Statements(SinkCatalog(client))
    with pytest.raises(Refused), sql.rebuilding(PLACEMENT, SCHEMA, None) as successor:
        sql.overwrite(successor, [sql.select(T, SCHEMA)])
        client.execute("DROP TABLE t")  # The catalog still shows it, as a lagging lookup does.
        sql.overwrite(successor, [sql.select(T, SCHEMA)])
    Statements(SinkCatalog(client)).finish_rebuild(PLACEMENT)
    assert select(client, "SELECT id FROM t").to_pylist() == [{"id": 1}]
