"""Jobs with `bucketsNum: auto`, and with so many tables that they are handled in bulk."""

import re
from contextlib import closing

import pytest

from beam_cdc.pipelines.jobfile import load_job
from beam_cdc.pipelines.planning.checks import examine
from beam_cdc.pipelines.sync import source_config_of
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.tasks import definitions
from beam_cdc.transforms.mysql.tasks.discovery import start_afresh
from tests.jobs.harness import fill


def claim_rows(rig, table, rows):
    """Makes a table of 200 rows of about 110 bytes, whose statistics claim another number."""
    rig.sql(
        f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT, pad TEXT) STATS_AUTO_RECALC = 0",
        f"INSERT INTO {table} VALUES "
        + ", ".join(f"({n}, {n * 7}, REPEAT('p', 100))" for n in range(1, 201)),
        f"ANALYZE TABLE {table}",
        f"UPDATE mysql.innodb_table_stats SET n_rows = {rows}"
        f" WHERE database_name = '{rig.db}' AND table_name = '{table}'",
        f"FLUSH TABLE {table}",
    )


def buckets_in(statements):
    pattern = r"CREATE TABLE IF NOT EXISTS \S*?`(\w+)` \(.*write\.bucket\.num'='(\d+)'"
    return {name.partition("__cdc_")[0]: int(n) for name, n in re.findall(pattern, statements)}


def create_tables(rig, count):
    rig.sql(*(f"CREATE TABLE t{n:03} (id INT PRIMARY KEY, v TEXT)" for n in range(count)))


def test_buckets_follow_from_the_size_of_the_sources(rig):
    fill(rig, "small", 3)
    for table, rows in {"large": 99e6, "days": 99e6, "shard_0": 3e6, "shard_1": 9e6}.items():
        claim_rows(rig, table, int(rows))
    rig.configure(
        sink={"bucketsNum": "auto"},
        route=[{"source-table": rf"{rig.db}.shard_\.*", "sink-table": f"{rig.db}.shards"}],
        transform=[
            {
                "source-table": f"{rig.db}.days",
                "projection": "*, 'a' AS part",
                "partition-keys": "part",
            }
        ],
    )
    expected = {"small": 1, "large": 41, "days": 16, "shards": 5}
    assert buckets_in(rig.command("check")) == expected
    rig.start()
    rig.settle()
    assert buckets_in("\n".join(rig.stats.statements)) == expected
    seen = len(rig.stats.statements)
    fill(rig, "fresh", 1)
    rig.command("resync", "large", "shard_0")
    rig.settle()
    staged = buckets_in("\n".join(rig.stats.statements[seen:]))
    assert staged == {"fresh": 16, "large": 41, "shards": 3}
    rig.assert_equal(tables=["small", "large", "fresh"])


def test_a_run_starts_from_the_definitions_of_its_checks_unless_ddl_came_between(rig, monkeypatch):
    create_tables(rig, 100)
    job, table = load_job(str(rig.path)), TableId(rig.db, "t007")
    looked_up, look_up = [], definitions.look_up
    monkeypatch.setattr(definitions, "look_up", lambda c, t: looked_up.append(t) or look_up(c, t))

    def key_after(statement):
        config, history = source_config_of(job, rig.state.path), SchemaHistory()
        assert not examine(job, config, to_run=True, watched=True).problems
        rig.sql(statement)
        with closing(ReaderContext(config)) as context:
            progress = start_afresh(context, None, history, False)
            settled = definitions.settled_definitions(context, progress, progress.tables, history)
            found = {name: definition for name, definition, _ in settled}
        assert len(found) == 100 and all(name == found[name].id for name in found)
        return found[table].key

    assert key_after("INSERT INTO t007 VALUES (1, 'a')") == ("id",) and not looked_up
    assert key_after("ALTER TABLE t007 DROP PRIMARY KEY") == ()
    assert key_after("ALTER TABLE t007 ADD UNIQUE (id)") == ("id",)


@pytest.mark.long
def test_tables_that_are_checked_in_bulk_are_checked_as_well(rig):
    create_tables(rig, 230)
    names = [f"t{n:03}" for n in range(230)]
    last = rig.client.sql_name(rig.locate("t225"))
    rig.client.execute(f"CREATE TABLE {last} (id INT, v STRING)")
    rig.client.execute(f"INSERT INTO {last} VALUES (1, 'theirs')")
    rig.configure(sink={"bucketsNum": 2, "totalBatchSize": "200KB"})
    assert "t225 has rows already" in rig.run(status=1)
    rig.client.execute(f"DROP TABLE {last}")
    rig.run()
    rig.client.execute(f"DROP TABLE {rig.client.sql_name(rig.locate('t100'))}")
    for round_ in range(3):  # The records wait in a file, and keep their order.
        rig.sql(*(f"REPLACE INTO {name} VALUES (1, REPEAT('{round_}', 20000))" for name in names))
    assert re.findall(r"Reading \S+\.(\w+) again", rig.run()) == ["t100"]
    rig.assert_equal(tables=names[::10])
