"""Queries a server's binlog position and identity, and checks that it can serve as a source."""

import re
from collections.abc import Iterable
from typing import Any

import pymysql
from pymysql.constants import ER

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import Connection, query
from beam_cdc.transforms.mysql.client.errors import error_code
from beam_cdc.transforms.mysql.model.position import BinlogPosition

_LOG_OFF = (
    "log_bin is OFF. Start the server with --log-bin and a --server-id above 0. On PolarDB, set "
    "loose_polar_log_bin. On Amazon RDS, turn on backups, and on Aurora, name the writer."
)
_ROUTING_PROBES = 4
_AFTER_A_GAP = "A job that ran meanwhile then needs `beam-cdc resync JOB.yaml --all`."


def is_mariadb(connection: Connection) -> bool:
    return "mariadb" in _version_text(connection).lower()


def omits_event_ends(connection: Connection) -> bool:
    """Returns whether the binlog's events inside a transaction may lack their end offsets."""
    return is_mariadb(connection) and _version(connection) >= (11, 4)


def current_position(connection: Connection) -> BinlogPosition:
    """Returns the position at the end of the binlog.

    Its `gtids` may lack transactions that are committing at this instant, and tables may not show
    those yet. To start reading from a position, take `visible_position`.
    """
    if is_mariadb(connection):
        [(gtids,)] = query(connection, "SELECT @@global.gtid_binlog_pos")
        file, offset, *_ = _binlog_status(connection)
    else:
        file, offset, _, _, gtids = _binlog_status(connection)
    return BinlogPosition(file, int(offset), gtids.replace("\n", ""))


def server_identity(connection: Connection) -> str:
    """Returns the server's identity. Positions can be compared only while it stays the same.

    MariaDB has no server_uuid, and its server_uid changes with the network card. There this is the
    server_id, which sets apart only servers that replicate from one another.
    """
    name = "CONCAT('mariadb-', @@server_id)" if is_mariadb(connection) else "@@server_uuid"
    return str(query(connection, f"SELECT {name}")[0][0])


def logs_gtids(connection: Connection) -> bool:
    """Returns whether every transaction gets a GTID."""
    return is_mariadb(connection) or query(connection, "SELECT @@global.gtid_mode") == [("ON",)]


def lower_case_names(connection: Connection) -> bool:
    """Returns whether the server ignores case in the names of databases and tables."""
    return bool(query(connection, "SELECT @@lower_case_table_names")[0][0])


def sees_all_tables(connection: Connection) -> bool:
    """Returns whether the account has SELECT on all databases, so that it sees every table."""
    return _granted(connection, "SELECT", on=r"\*\.\*")


def global_status(connection: Connection, pattern: str) -> dict[str, str]:
    """Returns the status variables whose names are LIKE the pattern, by lower-case name."""
    rows = query(connection, "SHOW GLOBAL STATUS LIKE %s", (pattern,))
    return {name.lower(): value for name, value in rows}


def global_variables(connection: Connection, *names: str) -> dict[str, str]:
    """Returns those of these system variables that the server has."""
    return dict(query(connection, "SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", (names,)))


def server_problems(connection: Connection, *, needs_binlog: bool) -> list[str]:
    """Returns all that keeps this server and account from being a source, each with its cure."""
    if re.search("-(PXC|TDDL)-", _version_text(connection)):
        return ["The server is PolarDB-X, which is not supported. Name a MySQL or MariaDB server."]
    if _version(connection) < (5, 7):
        return [f"The server's version is {_version_text(connection)}. Upgrade to 5.7 or later."]
    missing = [] if _granted(connection, "SELECT", on=".+") else ["SELECT"]
    problems = []
    if needs_binlog:
        problems = _binlog_problems(connection) + logging_problems(connection)
        problems += _routing_problems(connection)
        if _denied(connection, _status_statement(connection)):
            missing.append("REPLICATION CLIENT")
        if not _may_read_binlog(connection):
            missing.append("REPLICATION SLAVE")
    if missing:
        [(account,)] = query(connection, "SELECT CURRENT_USER()")
        user, _, host = account.rpartition("@")
        grants = ", ".join(missing)
        problems.append(
            f"The account lacks {grants}. Run GRANT {grants} ON *.* TO {user!r}@{host!r}."
        )
    return problems


def unlogged_databases(connection: Connection, databases: Iterable[str]) -> list[str]:
    """Returns the databases that binlog-do-db or binlog-ignore-db keeps out of the binlog."""
    _, _, only, ignored, *_ = _binlog_status(connection)
    fold = str.lower if lower_case_names(connection) else str

    def listed(database: str, names: str) -> bool:
        return fold(f",{database},") in fold(f",{names},")

    return [
        each for each in databases if (not listed(each, only) if only else listed(each, ignored))
    ]


def filter_problems(connection: Connection, tables: Iterable[TableId]) -> list[str]:
    """Returns a problem for each of these tables' databases that is kept out of the binlog."""
    return [
        f"The server keeps database {name} out of its binlog. Change binlog-do-db or "
        f"binlog-ignore-db, or leave its tables and their children out with "
        f"`tables.exclude`. {_AFTER_A_GAP}"
        for name in unlogged_databases(connection, sorted({table.database for table in tables}))
    ]


def logging_problems(connection: Connection) -> list[str]:
    """Returns the settings because of which the server changes rows without logging that."""
    settings = global_variables(connection, "log_bin", "log_slave_updates", "log_replica_updates")
    problems = [] if settings["log_bin"] == "ON" else [f"{_LOG_OFF} {_AFTER_A_GAP}"]
    name = "log_replica_updates" if "log_replica_updates" in settings else "log_slave_updates"
    if settings[name] != "ON" and is_replica(connection):
        problems.append(
            f"The server is a replica and {name} is OFF, so its binlog lacks what it replicates. "
            f"Start it with {name}=ON, or read from its source. {_AFTER_A_GAP}"
        )
    return problems


def unsafe_settings(connection: Connection) -> str:
    """Returns the settings with which a crash can set the tables and the binlog apart, if any."""
    # MariaDB's 3 flushes the engine's log at the prepare and again at the commit.
    safe = {"sync_binlog": ("1",), "innodb_flush_log_at_trx_commit": ("1", "3")}
    found = sorted(global_variables(connection, *safe).items())
    return " and ".join(f"{name}={value}" for name, value in found if value not in safe[name])


def _binlog_problems(connection: Connection) -> list[str]:
    settings = global_variables(
        connection, "log_bin", "binlog_format", "server_id", "binlog_storage_engine"
    )
    problems = []
    if settings["log_bin"] == "ON" and settings["server_id"] == "0":
        problems.append("server_id is 0, so the server will not send its binlog. Set it above 0.")
    if (found := settings.get("binlog_format", "ROW")) != "ROW":
        problems.append(
            f"binlog_format is {found}. Set it to ROW, in the server's configuration too, "
            "and reconnect the sessions that write."
        )
    if settings.get("binlog_storage_engine"):
        problems.append(
            "The binlog is kept in a storage engine, which is not supported. "
            "Start the server without binlog_storage_engine."
        )
    return problems


def _routing_problems(connection: Connection) -> list[str]:
    """Finds a proxy that sends SELECTs to other nodes in spite of the hint on each statement."""
    # A proxy may answer a SELECT without a table itself, and may take its nodes in turn.
    sql = "SELECT @@server_id FROM information_schema.engines LIMIT 1"
    ids = {str(query(connection, sql)[0][0]) for _ in range(_ROUTING_PROBES)}
    if ids == {global_variables(connection, "server_id")["server_id"]}:
        return []
    return [
        "The address is a proxy that sends reads to another server than the one whose binlog it "
        "serves, so changes could be lost. Name the primary's own endpoint."
    ]


def is_replica(connection: Connection) -> bool:
    if (channels := replica_channels(connection)) is not None:
        return bool(channels)
    if not is_mariadb(connection):
        return False
    running = global_status(connection, "Slaves_running").get("slaves_running", "0") != "0"
    return running or bool(query(connection, "SELECT @@gtid_slave_pos")[0][0])


def replica_channels(connection: Connection) -> list[dict[str, Any]] | None:
    """Returns the status of each replication channel, or None if the account may not see that.

    MariaDB shows it only with a fifth grant, SLAVE MONITOR. The columns have MySQL 8's names.
    """
    role = "REPLICA" if _version(connection) >= (8, 0, 22) else "SLAVE"
    statement = f"SHOW {'ALL SLAVES' if is_mariadb(connection) else role} STATUS"
    try:
        with connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(statement)
            rows = cursor.fetchall()
    except pymysql.MySQLError as error:
        if error_code(error) != ER.SPECIFIC_ACCESS_DENIED_ERROR:
            raise
        return None
    return [
        {k.replace("Slave", "Replica").replace("Master", "Source"): v for k, v in row.items()}
        for row in rows
    ]


def _may_read_binlog(connection: Connection) -> bool:
    if is_mariadb(connection):  # MariaDB has no statement that needs just this grant.
        return _granted(connection, "REPLICATION (SLAVE|REPLICA)", on=r"\*\.\*")
    replicas = "REPLICAS" if _version(connection) >= (8, 0, 22) else "SLAVE HOSTS"
    return not _denied(connection, f"SHOW {replicas}")


def _granted(connection: Connection, privilege: str, on: str) -> bool:
    pattern = rf"GRANT (.*, )?(ALL PRIVILEGES|{privilege})( \(.*\))?(, .*)? ON {on} TO "
    return any(re.match(pattern, line) for (line,) in query(connection, "SHOW GRANTS"))


def _denied(connection: Connection, statement: str) -> bool:
    try:
        query(connection, statement)
    except pymysql.MySQLError as error:
        if error_code(error) != ER.SPECIFIC_ACCESS_DENIED_ERROR:
            raise
        return True
    return False


def _binlog_status(connection: Connection) -> tuple[Any, ...]:
    rows = query(connection, _status_statement(connection))
    if not rows:
        raise CdcError(_LOG_OFF)
    return rows[0]


def _status_statement(connection: Connection) -> str:
    renamed = not is_mariadb(connection) and _version(connection) >= (8, 2)
    return "SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS"


def _version(connection: Connection) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", _version_text(connection))[:3])


def _version_text(connection: Connection) -> str:
    text: str = connection.get_server_info()
    return text.removeprefix("5.5.5-")  # MariaDB 10 adds this to its greeting, for old clients.
