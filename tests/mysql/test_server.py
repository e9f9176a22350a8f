"""What a real server says about itself, to accounts with and without the grants."""

from dataclasses import replace

import pytest

from beam_cdc.pipelines.local.mysql import LocalMySQL
from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.mysql.client.connection import connect, query
from beam_cdc.transforms.mysql.client.server import (
    current_position,
    lower_case_names,
    server_identity,
    server_problems,
    unlogged_databases,
)


def test_a_default_server_is_fit(root, reader):
    assert server_problems(reader, needs_binlog=True) == []
    assert server_problems(root, needs_binlog=True) == []
    assert unlogged_databases(reader, ["a"]) == []
    assert not lower_case_names(reader)


def test_the_position_follows_the_log(root, reader):
    before = current_position(reader)
    query(root, "CREATE TABLE t (k INT)")
    after = current_position(reader)
    assert before < after
    assert query(root, "SHOW BINARY LOGS")[-1][:2] == (after.file, after.offset)


@pytest.mark.parametrize(
    ("grant", "missing"),
    [
        ("USAGE ON *.*", "SELECT, REPLICATION CLIENT, REPLICATION SLAVE"),
        ("SELECT ON {db}.*", "REPLICATION CLIENT, REPLICATION SLAVE"),
        ("SELECT, REPLICATION SLAVE ON *.*", "REPLICATION CLIENT"),
        ("INSERT, REPLICATION CLIENT ON *.*", "SELECT, REPLICATION SLAVE"),
    ],
)
def test_missing_grants_are_named(mysql, root, db, grant, missing):
    query(root, "SET sql_log_bin = 0")
    query(root, f"CREATE USER {db}")
    query(root, f"GRANT {grant.format(db=db)} TO {db}")
    with connect(replace(mysql.settings, username=db, password="")) as connection:
        [problem] = server_problems(connection, needs_binlog=True)
        assert f"GRANT {missing} ON *.* TO '{db}'@'%'" in problem
        assert bool(server_problems(connection, needs_binlog=False)) == ("SELECT" in missing)


def test_unfit_settings_are_all_named():
    unfit = ["--binlog-format=MIXED", "--log-slave-updates=OFF", "--skip-slave-start"]
    filters = ["--lower-case-table-names=1", "--binlog-ignore-db=a", "--binlog-ignore-db=bc"]
    with LocalMySQL(unfit + filters) as server:
        with server.connect() as root:
            if server.mariadb:
                query(root, "SET GLOBAL gtid_slave_pos = '0-2-1'")
            elif server.version < (8,):
                query(root, "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'")
            else:
                query(root, "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'")
        with connect(server.settings) as reader:
            identity = server_identity(reader)
            binlog_format, replica = server_problems(reader, needs_binlog=True)
            assert "binlog_format is MIXED" in binlog_format
            assert "_updates is OFF" in replica
            assert unlogged_databases(reader, ["A", "b", "bc"]) == ["A", "bc"]

        server.stop()
        server.options.append("--binlog-do-db=bc")
        server.start()
        with connect(server.settings) as reader:
            assert server_identity(reader) == identity
            assert unlogged_databases(reader, ["A", "b", "bc"]) == ["A", "b"]

        server.stop(kill=True)
        server.options.append("--skip-log-bin")
        server.start()
        with connect(server.settings) as reader:
            assert any(
                "log_bin is OFF" in each for each in server_problems(reader, needs_binlog=True)
            )
            assert server_problems(reader, needs_binlog=False) == []
            with pytest.raises(CdcError, match="log_bin is OFF"):
                current_position(reader)
