"""Turns the keywords of `ReadFromMySQL`, including those of Flink CDC's builder, into a config."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.mysql.config.chunk_keys import chunk_key_rules
from beam_cdc.transforms.mysql.config.named_source import NamedSource, conflicts
from beam_cdc.transforms.mysql.config.settings import MySQLServer, ValueOptions
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.config.startup import Startup
from beam_cdc.transforms.routing.patterns import TableFilter

_log = logging.getLogger(__name__)

_RENAMED = {"split_size": "chunk_rows", "connect_max_retries": "connect_retries"}
_UNUSED = {
    "assign_unbounded_chunk_first",
    "close_idle_readers",
    "connection_pool_size",
    "distribution_factor_lower",
    "distribution_factor_upper",
    "fetch_size",
    "parse_on_line_schema_changes",
    "scan_newly_added_table_enabled",
    "server_time_zone",
    "skip_snapshot_backfill",
    "split_meta_group_size",
}
_UNSUPPORTED = {
    "debezium_properties": "Give its effect with the other keywords",
    "deserializer": "Follow the source with ToDebeziumJson or ToRows",
    "include_schema_changes": "Follow the source with Deliver, and read each slice's events",
    "include_transaction_metadata_events": "Each change has its GTID and position",
    "jdbc_properties": "For TLS, give ssl_mode, ssl_ca, ssl_cert and ssl_key",
    "use_legacy_json_format": "JSON is formatted as MySQL prints it",
}


_OWN_FIELDS = [field.name for field in fields(NamedSource)]
_SET_ELSEWHERE = (
    "server",
    "values",
    "fused",
    "early_binlog",
    "sources",
    "source_name",
    "tick_seconds",
    "column_policy",
    "history",
    "sends_sizes",
)


def config_from(keywords: dict[str, Any], state_dir: str) -> SourceConfig:
    """Returns the config that the keywords describe. Each of `sources` has them as defaults."""
    shared = dict(keywords)
    if (entries := shared.pop("sources", None)) is None:
        return _one_server(shared, state_dir)
    is_list = isinstance(entries, list | tuple) and len(entries) > 0
    if not (is_list and all(isinstance(entry, Mapping) and "name" in entry for entry in entries)):
        raise ConfigError(
            'Give ReadFromMySQL its sources as a list such as [{"name": "east", "hostname": ...}].'
        )
    configs = [_entry(shared, dict(entry), state_dir) for entry in entries]
    sources = [NamedSource(**{name: getattr(c, name) for name in _OWN_FIELDS}) for c in configs]
    for index, problem in conflicts(sources):
        raise ConfigError(f"Source {index + 1} of ReadFromMySQL is wrong: {problem}.")
    return replace(configs[0], sources=tuple(sources), source_name="")


def _entry(shared: dict[str, Any], entry: dict[str, Any], state_dir: str) -> SourceConfig:
    name = str(entry.pop("name"))
    if common := sorted(entry.keys() & {f.name for f in fields(SourceConfig)} - {*_OWN_FIELDS}):
        raise ConfigError(f"{common[0]} applies to all sources. Give it to ReadFromMySQL itself.")
    return replace(_one_server(shared | entry, state_dir), source_name=name)


def _one_server(keywords: dict[str, Any], state_dir: str) -> SourceConfig:
    settings = _with_own_names(keywords)
    lists = (settings.pop(name, None) for name in ("database_list", "table_list"))
    startup = settings.pop("startup_options")
    given: dict[str, Any] = {
        "tables": TableFilter.from_lists(*((".*",) if each is None else each for each in lists)),
        "startup": startup if isinstance(startup, Startup) else Startup(startup),
        "state_dir": state_dir,
        "from_keywords": True,
    }
    if missing := {"hostname", "username", "password"} - settings.keys():
        raise ConfigError(f"ReadFromMySQL needs {', '.join(sorted(missing))}.")
    password = settings.pop("password")
    if not (isinstance(password, str) or hasattr(password, "get_secret_bytes")):
        raise ConfigError("The password of ReadFromMySQL must be text or a Beam Secret.")
    if settings.get("ssl_ca"):  # As with the mysql client. The mode `preferred` would ignore it.
        settings.setdefault("ssl_mode", "verify_ca")
    server, values = _take(MySQLServer, settings), _take(ValueOptions, settings)
    rest = _take(SourceConfig, settings, *_SET_ELSEWHERE, *given)
    if settings:
        raise ConfigError(f"ReadFromMySQL has no setting {', '.join(settings)}.")
    chunk_key_rules(rest.get("chunk_key_column"))
    values["dates_as_text"] = frozenset(map(str.lower, values.get("dates_as_text", ())))
    return SourceConfig(
        server=MySQLServer(password=password, **server),
        values=ValueOptions(**values),
        **given,
        **rest,
    )


def _with_own_names(keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords with those of Flink CDC translated, and without the unused ones."""
    if unused := sorted(keywords.keys() & _UNUSED):
        _log.info("These settings of ReadFromMySQL have no effect: %s.", ", ".join(unused))
    settings = {}
    for name, value in keywords.items():
        if name in _UNSUPPORTED and value:
            raise ConfigError(f"ReadFromMySQL does not support {name}. {_UNSUPPORTED[name]}.")
        if name not in _UNUSED and name not in _UNSUPPORTED:
            seconds = isinstance(value, timedelta)
            settings[_RENAMED.get(name, name)] = value.total_seconds() if seconds else value
    if isinstance(ids := settings.get("server_id"), str):
        settings["server_id"] = ids.partition("-")[0]  # The job needs only one id of a range.
    return settings


def _take(kind: type, settings: dict[str, Any], *others: str) -> dict[str, Any]:
    """Removes a class's fields from the settings, and returns them as values of their types."""
    hints = get_type_hints(kind)
    names = [name for name in settings if name in hints and name not in others]
    return {name: _checked(name, hints[name], settings.pop(name)) for name in names}


def _checked(name: str, hint: Any, given: Any) -> Any:
    try:
        value = TypeAdapter(hint).validate_python(given)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise ConfigError(f"The {name} of ReadFromMySQL is wrong. {reason}.") from None
    if type(value) in (int, float) and not (value > 0 or (name, value) == ("connect_retries", 0)):
        raise ConfigError(f"The {name} of ReadFromMySQL must be above 0.")
    return value
