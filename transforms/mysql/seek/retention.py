"""Finds out how long the server keeps its binlog, which limits how long a job can be stopped."""

from typing import NamedTuple

import pymysql
from pymysql.constants import ER

from beam_cdc.transforms.mysql.client.connection import Connection, query
from beam_cdc.transforms.mysql.client.errors import error_code
from beam_cdc.transforms.mysql.client.server import global_variables, server_problems
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch
from beam_cdc.transforms.mysql.state.context import ReaderContext

_HOUR, _DAY = 3600.0, 86400.0
_AZURE_HOSTS = (".database.azure.com", ".database.chinacloudapi.cn", ".database.usgovcloudapi.net")
_AZURE_VARIABLE = "aad_auth_only"
_ALIBABA_VARIABLES = ("rds_release_date", "polar_log_bin")


class Retention(NamedTuple):
    """For how many seconds the binlog is kept.

    Attributes:
      cure: How to keep it for longer, with a field for the `hours` or the `seconds`.
    """

    seconds: float
    cure: str


def retention_warning(context: ReaderContext, needed: float = _DAY) -> str | None:
    """Returns a warning if the binlog is kept for less than `needed` seconds, or may be."""
    connection, wanted = context.connection, round(2 * max(needed, _DAY))
    host = context.config.server.hostname.lower()
    if host.endswith(".aliyuncs.com") or global_variables(connection, *_ALIBABA_VARIABLES):
        age = _age_of_binlog(context)
        if age is None or age >= needed:
            return None
        problem = (
            "Alibaba Cloud purges the binlog by a policy that the job cannot see, and it goes back "
            f"only {age / _HOUR:.2g} hours"
        )
        cure = "In the console, set the retention of local binlogs to {hours} hours or more."
    else:
        kept = _on_amazon(connection) or _by_variables(connection, host)
        if kept is None or kept.seconds >= needed:
            return None
        problem, cure = "MySQL purges its binlog as soon as it can", kept.cure
        if kept.seconds:
            problem = f"MySQL keeps its binlog for only {kept.seconds / _HOUR:.2g} hours"
    return (
        f"{problem}. If a part is purged before the job has read it, all tables have to be read "
        f"again. {cure.format(hours=round(wanted / _HOUR), seconds=wanted)}"
    )


def _age_of_binlog(context: ReaderContext) -> float | None:
    """Returns the age of the oldest binlog file, or None if the binlog cannot be read."""
    if server_problems(context.connection, needs_binlog=True):
        return None
    search = BinlogSearch(context)
    [(now,)] = query(context.connection, "SELECT UNIX_TIMESTAMP()")
    return float(now - search.head(next(iter(search.sizes))).created)


def _on_amazon(connection: Connection) -> Retention | None:
    """Returns the setting of Amazon RDS and Aurora, which ignore MySQL's variables."""
    sql = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"
    try:
        rows = query(connection, sql)
    except pymysql.MySQLError as error:
        if error_code(error) not in (ER.NO_SUCH_TABLE, ER.TABLEACCESS_DENIED_ERROR):
            raise
        return None
    cure = "Run CALL mysql.rds_set_configuration('binlog retention hours', {hours})."
    return Retention(float(rows[0][0] or 0) * _HOUR, cure) if rows else None


def _by_variables(connection: Connection, host: str) -> Retention | None:
    """Returns None if the binlog is never purged. That is what 0 means, except on Azure."""
    names = ("binlog_expire_logs_seconds", "expire_logs_days", "binlog_expire_logs_auto_purge")
    settings = global_variables(connection, *names, _AZURE_VARIABLE)
    seconds, days = (float(settings.get(name, 0)) for name in names[:2])
    if host.endswith(_AZURE_HOSTS) or _AZURE_VARIABLE in settings:
        return Retention(seconds, "Set the parameter binlog_expire_logs_seconds to {seconds}.")
    if settings.get("binlog_expire_logs_auto_purge") == "OFF" or not (seconds or days):
        return None
    cure = "Raise binlog_expire_logs_seconds (expire_logs_days on 5.7) to {hours} hours or more."
    return Retention(seconds or days * _DAY, cure)
