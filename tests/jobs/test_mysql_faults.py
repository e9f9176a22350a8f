"""Whatever happens to MySQL or the way to it, the tables end equal or the job says what to do."""

import itertools
import signal
import sys
import uuid
from contextlib import closing, suppress
from dataclasses import replace

import pymysql
import pytest

from beam_cdc.pipelines.local.mysql import DURABLE, LocalMySQL
from beam_cdc.transforms.errors import CdcError, TransientError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import connect, mysql_errors, query
from beam_cdc.transforms.mysql.client.server import current_position
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.continuity import note_file_identity, require_same_binlog
from beam_cdc.transforms.mysql.seek.failover import fail_over
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import TableRecord
from beam_cdc.transforms.routing.patterns import TableFilter
from tests.jobs.binlog import GTID_OPTIONS, purge, replicate, reset
from tests.jobs.harness import Rig
from tests.jobs.judge import fetch
from tests.jobs.proxy import Proxy

pytestmark = pytest.mark.xdist_group("mysql_faults")
RECOVERY = "beam-cdc resync JOB.yaml --all"
_numbers = itertools.count(1000)
DYING = """
import os, sys
from beam_cdc.pipelines.cli import main
from beam_cdc.transforms.maxcompute.tunnel import session as tunnel
step = tunnel.{0}
tunnel.{0} = lambda *args, **named: (step(*args, **named), os.kill(os.getpid(), 9))
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def servers():
    options = [*GTID_OPTIONS, *DURABLE, "--skip-slave-start", "--binlog-ignore-db=unlogged"]
    with LocalMySQL(options) as first, LocalMySQL([*options, "--server-id=2"]) as second:
        yield first, second


class Site(Rig):
    """A job that reaches its server through a proxy, and a table of 600 rows."""

    def __init__(self, mysql, emulator, folder, proxy):
        self.proxy = proxy
        db = f"site{next(_numbers)}"
        with mysql.connect() as root:
            fetch(root, f"CREATE DATABASE {db}")
        super().__init__(mysql, emulator, folder, db)
        rows = ", ".join(f"({n}, 0)" for n in range(600))
        self.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", f"INSERT INTO t VALUES {rows}")

    def configure(self, source=(), **rest):
        super().configure({"port": self.proxy.port, **dict(source)}, **rest)

    def start_slowly(self, **source):
        """Returns in the middle of the snapshot."""
        limits = {"scan.snapshot.max-rows-per-second": 200, **source}
        self.configure(limits, pipeline={"snapshot.commit-size": "400b"})
        self.start()
        self.await_commit()

    def await_commit(self):
        commits = self.stats.commits
        self.until(lambda: self.stats.commits > commits, "a commit")

    def write(self):
        number = next(_numbers)
        self.sql(
            f"INSERT INTO t VALUES ({number}, 0)",
            f"UPDATE t SET v = v + 1 WHERE id % 7 = {number % 7}",
            f"DELETE FROM t WHERE id = {number * 37 % 600}",
        )

    def turn_to(self, server):
        """The address, and the test's own connection, lead to that server from now on."""
        self.mysql, self.proxy.target = server, server.port
        self.root.close()
        self.root = server.connect(database=self.db)

    def restart(self, kill):
        self.mysql.stop(kill=kill)
        self.mysql.start()
        self.turn_to(self.mysql)

    def kill_connections(self):
        sql = "SELECT id FROM information_schema.processlist WHERE user = 'cdc'"
        for (thread,) in self.sql(sql):
            with suppress(pymysql.MySQLError):  # It has just ended.
                self.sql(f"KILL {thread}")

    def recover(self):
        self.command("resync", "--all")
        self.run()
        self.assert_equal()


@pytest.fixture
def site(servers, emulator, tmp_path):
    for server in servers:
        reset(server)
    with Proxy(servers[0].port) as proxy, Site(servers[0], emulator, tmp_path, proxy) as made:
        yield made


def test_restarts_and_killed_connections(site):
    faults = [site.kill_connections, lambda: site.restart(False), lambda: site.restart(True)]
    site.start_slowly()
    for fault in faults:
        site.write()
        fault()
        assert not site.progress.snapshot_done
        site.await_commit()
    for fault in [*faults, lambda: site.sql("FLUSH BINARY LOGS")]:
        site.settle()
        site.write()
        fault()
        site.write()
    site.settle()
    site.assert_equal()
    assert "again:" not in site.log


def test_connections_that_go_silent(site):
    site.start_slowly(**{"heartbeat.interval": "100ms", "ssl-mode": "disabled"})
    for words in (b"SHOW CREATE TABLE", b"ORDER BY"):
        site.proxy.fatal = words
        site.until(lambda: not site.proxy.fatal, "the query")
        site.write()
    site.settle()
    site.write()  # The connections of the first snapshot have been closed by now.
    site.settle()
    site.proxy.silence()
    site.write()
    site.settle()
    site.assert_equal()
    assert site.log.count("has been silent") >= 3


def test_a_slow_query_is_not_taken_for_a_dead_one(site):
    server = replace(site.mysql.settings, port=site.proxy.port, heartbeat_interval=0.01)
    with connect(server) as connection:
        assert query(connection, "SELECT SLEEP(2.3)") == [(0,)]
        site.proxy.silence()
        with pytest.raises(TransientError, match="silent"), mysql_errors(server):
            query(connection, "SELECT 1")


def test_failover_in_the_snapshot_and_back_in_the_log(site, servers):
    first, second = servers
    with second.connect() as root:
        fetch(root, "CREATE USER stray" if not second.mariadb else "DO 0")
    site.start_slowly()
    if not first.mariadb and first.version >= (8, 3):
        site.sql("SET gtid_next = 'AUTOMATIC:tagged'")
    site.write()
    replicate(second, first)
    site.turn_to(second)
    site.proxy.cut()
    site.until(lambda: "by GTID" in site.log, "the failover")
    assert not site.progress.snapshot_done
    site.write()
    site.sql("CREATE TABLE x (id INT PRIMARY KEY)")
    with second.connect(database=site.db) as other:
        for sql in ("XA START 'x'", "INSERT INTO x VALUES (1)", "XA END 'x'", "XA PREPARE 'x'"):
            fetch(other, sql)
    site.settle()
    site.assert_equal()
    site.write()
    replicate(first, second)
    site.turn_to(first)
    site.proxy.cut()
    site.sql("XA COMMIT 'x'", "ALTER TABLE t ADD w INT")
    site.sql("INSERT INTO t VALUES (-2, 0, 0)")
    site.settle()
    site.assert_equal()
    assert site.log.count("by GTID") == 2
    with second.connect() as root:
        fetch(root, "XA ROLLBACK 'x'")


def test_failover_to_a_log_in_another_order(site, servers):
    """The job has the swap of two columns, and lacks a row that the new server logged before it."""
    first, second = servers
    if first.mariadb:
        pytest.skip("MariaDB keeps the order within a domain")
    site.sql("CREATE TABLE s (id INT PRIMARY KEY, a INT, b INT)", "CREATE TABLE bare (v INT)")
    with second.connect() as root:
        fetch(root, "CREATE USER early")
    site.run()
    site.sql("INSERT INTO bare VALUES (1)")
    replicate(second, first)
    source = uuid.uuid4()
    steps = {
        1: "INSERT INTO s VALUES (1, 10, 100)",
        2: "ALTER TABLE s MODIFY a INT AFTER b",
        3: "UPDATE t SET v = 5 WHERE id = 5",
        4: "UPDATE t SET v = 6 WHERE id = 6",
    }

    def apply(*numbers):
        for n in numbers:
            site.sql(f"SET gtid_next = '{source}:{n}'", steps[n], "SET gtid_next = AUTOMATIC")

    apply(1, 2, 4)
    site.run()
    site.turn_to(second)
    apply(3, 1, 2, 4)
    output = site.run()
    site.assert_equal()
    assert f"{site.db}.s again" in output
    assert f"{site.db}.t again" not in output
    assert site.rows("bare") == [(1,)]


def test_marks_are_carried_over_unless_the_new_server_lacks_what_was_read(site, servers):
    first, second = servers
    position = current_position(site.root)
    site.write()
    mark = current_position(site.root)
    replicate(second, first)
    with second.connect() as root:
        counterpart = current_position(root)
        fetch(root, f"CREATE TABLE {site.db}.later (v INT)")
        end = current_position(root)
    site.write()
    lost = current_position(site.root)
    kept, defined, read, unmarked = (TableId(site.db, name) for name in "abcd")
    records = {
        kept: TableRecord(position=mark, read_until=mark),
        defined: TableRecord(position=lost),
        read: TableRecord(read_until=lost),
        unmarked: TableRecord(just_read=True),
    }
    progress = Progress("first", position, records, by_gtid=True)
    tables = TableFilter.from_lists([site.db], [".*"])
    with closing(
        ReaderContext(
            SourceConfig(server=second.settings, tables=tables, state_dir=site.state.path)
        )
    ) as session:
        fail_over(session, progress, SchemaHistory())
    assert {table for table in records if progress[table].is_stale} == {defined, read, unmarked}
    assert (progress[kept].position, progress[kept].read_until) == (counterpart, end)
    assert progress.position.gtids == position.gtids


def test_a_replica_that_is_behind_is_waited_for(site, servers):
    first, second = servers
    replicate(second, first)
    site.write()
    site.start()
    site.settle()
    site.turn_to(second)
    site.proxy.cut()
    site.until(lambda: "Waiting for a replica that is behind" in site.command("status"))
    replicate(second, first)
    site.write()
    site.settle()
    site.assert_equal()
    assert "again:" not in site.log


def test_a_server_that_lacks_transactions_or_has_purged_them_stops_the_job(site, servers):
    first, second = servers
    replicate(second, first)
    with second.connect() as root:
        fetch(root, f"RESET {'REPLICA' if second.version >= (8, 0, 22) else 'SLAVE'} ALL")
        if second.mariadb:
            fetch(root, "SET GLOBAL gtid_slave_pos = ''")
    site.write()
    site.run()
    site.proxy.target = second.port
    assert "lacks transactions that the job has delivered" in site.run(status=1)
    site.write()
    replicate(second, first)
    site.turn_to(second)
    site.write()
    site.sql("FLUSH BINARY LOGS")
    purge(site.root, current_position(site.root).file)
    output = site.run(status=1)
    assert "binlog does not go on from" in output
    assert RECOVERY in output


def test_another_server_without_gtids_stops_the_snapshot(site, mysql):
    with mysql.connect() as root:
        fetch(root, f"CREATE DATABASE {site.db}")
        fetch(root, f"CREATE TABLE {site.db}.t (id INT PRIMARY KEY, v INT)")
        fetch(root, f"INSERT INTO {site.db}.t VALUES (299, -1), (599, -1)")
    site.start_slowly()
    site.turn_to(mysql)
    site.proxy.cut()
    assert site.ended() == 1
    assert RECOVERY in site.log
    if not mysql.mariadb:  # There the two have one server_id, and only their logs differ.
        assert all(v == 0 for _, v in site.rows("t"))
    site.recover()


def test_a_log_that_was_reset_and_has_grown_again(site):
    site.start()
    site.settle()
    reached = site.progress.position
    reset(site.mysql)
    site.write()
    assert site.ended() == 1
    assert RECOVERY in site.log
    while current_position(site.root) < reached:
        site.write()
    output = site.run(status=1)
    assert "is not the file of that name" in output
    assert RECOVERY in output
    site.recover()


def test_quiet_tables_keep_up_with_retention_and_a_pause_may_not(site):
    site.start()
    site.settle()
    for statement in ("DO 0", f"CREATE DATABASE {site.db}_other"):
        site.sql("FLUSH BINARY LOGS", statement)
        site.settle()
        purge(site.root, current_position(site.root).file)
    site.kill_connections()
    site.write()
    site.settle()
    site.stop()
    site.assert_equal()
    site.write()
    site.sql("FLUSH BINARY LOGS")
    purge(site.root, current_position(site.root).file)
    output = site.run(status=1)
    assert "has purged its binlog" in output
    assert RECOVERY in output
    site.recover()


def test_tls(site):
    authority = site.mysql.data / "ca.pem"
    if not authority.exists():
        site.configure({"ssl-mode": "required"})
        assert "SSL is required" in site.run(status=1)
        return
    site.sql("SET sql_log_bin = 0", "ALTER USER cdc REQUIRE SSL", "SET sql_log_bin = 1")
    try:
        for source in ({}, {"ssl-mode": "required"}, {"ssl-ca": str(authority)}):
            site.configure(source)
            site.write()
            site.run()
            site.assert_equal()
        for source, problem in (
            ({"ssl-mode": "disabled"}, "Access denied"),
            ({"ssl-mode": "verify_ca"}, "certificate verify failed"),
            ({"ssl-mode": "verify_identity", "ssl-ca": str(authority)}, "mismatch"),
        ):
            site.configure(source)
            assert problem in site.run(status=1)
    finally:
        site.sql("SET sql_log_bin = 0", "ALTER USER cdc REQUIRE NONE")


def crash_after(site, step):
    """Runs the job, and kills it when it has taken that step in the sink."""
    site.start(program=(sys.executable, "-c", DYING.format(step), "run"))
    assert site.ended() == -signal.SIGKILL, site.log


def test_a_failover_to_a_replica_that_lacks_an_interrupted_commit(site, servers):
    first, second = servers
    site.run()
    replicate(second, first)
    site.sql("INSERT INTO t VALUES (-1, 0)")
    crash_after(site, "commit")
    site.turn_to(second)
    site.start()
    site.until(lambda: "lacks transactions" in site.log)
    replicate(second, first)
    site.settle()
    site.assert_equal()


def test_a_failover_to_a_replica_that_lacks_the_rows_of_an_interrupted_read(site, servers):
    first, second = servers
    replicate(second, first)
    limit = {"scan.snapshot.max-rows-per-second": 200}
    site.configure(limit, pipeline={"execution.checkpointing.interval": "1h", "parallelism": 1})
    site.start(program=(sys.executable, "-c", DYING.format("commit"), "run"))
    site.until(lambda: site.stats.open_sessions, "the first rows")
    site.sql("UPDATE t SET v = -1 WHERE id = 599")
    assert site.ended() == -signal.SIGKILL
    site.configure()
    site.turn_to(second)
    site.run()
    site.assert_equal()


def test_a_log_that_is_reset_as_soon_as_the_job_knows_it(site):
    progress = Progress("", None)
    tables = TableFilter.from_lists([site.db], [".*"])
    config = SourceConfig(server=site.mysql.settings, tables=tables, state_dir=site.state.path)
    with closing(ReaderContext(config)) as session:
        reset(site.mysql)
        progress.position = current_position(site.root)
        note_file_identity(session, progress)
        reset(site.mysql)
        site.write()
        with pytest.raises(CdcError, match="is not the file of that name"):
            require_same_binlog(session, progress)


def test_a_parent_whose_database_is_kept_out_of_the_log(site):
    site.run()
    site.sql("CREATE DATABASE unlogged", "CREATE TABLE unlogged.p (id INT PRIMARY KEY)")
    reference = "FOREIGN KEY (p) REFERENCES unlogged.p (id) ON DELETE CASCADE"
    site.sql(f"CREATE TABLE c (id INT PRIMARY KEY, p INT, {reference})")
    assert "keeps database unlogged out of its binlog" in site.run(status=1)
