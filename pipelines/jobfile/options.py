"""Every option of a job file. docs/options.md says what each means."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator

from beam_cdc.pipelines.jobfile.scalars import (
    AsTyped,
    BucketCount,
    Count,
    Flag,
    Hostname,
    Items,
    Name,
    Patterns,
    Positive,
    Seconds,
    SecondsOrZero,
    ServerId,
    Size,
    SizeOrZero,
    Text,
    TimeZone,
    Title,
    Url,
    one_of,
    whole,
)
from beam_cdc.pipelines.jobfile.section import Section, option
from beam_cdc.transforms.evolution.policy import Behavior, EvolutionPolicy, expand_tags
from beam_cdc.transforms.maxcompute.settings import Compression, MaxComputeProject
from beam_cdc.transforms.mysql.config.chunk_keys import chunk_key_rules
from beam_cdc.transforms.mysql.config.settings import MySQLServer, SslMode, ValueOptions
from beam_cdc.transforms.mysql.config.startup import StartupMode
from beam_cdc.transforms.routing.patterns import TableFilter, route_regex

T = TypeVar("T")

NO_SAVEPOINTS = (
    "Flink's savepoints cannot be read. A job goes on from its state directory, or from Flink "
    "CDC's position with scan.startup.mode: specific-offset (see docs/flink-cdc.md)"
)
_METADATA = ("op_ts", "table_name", "database_name", "row_kind")
_RouteMode = Literal["ALL_MATCH", "FIRST_MATCH"]
_RuntimeMode = Literal["STREAMING", "BATCH"]
_PrecisionMode = Literal["UP_TO_19", "UP_TO_38"]


def _passes(check: Callable[[T], object]) -> AfterValidator:
    def validate(value: T) -> T:
        check(value)
        return value

    return AfterValidator(validate)


def _check_metadata(items: tuple[str, ...]) -> None:
    if not set(items).issubset(_METADATA):
        raise ValueError(f"may list only {', '.join(_METADATA)}")


def _check_columns(items: tuple[str, ...]) -> None:
    if any(item.count(".") < 2 or "" in item.split(".") or "*" in item for item in items):
        raise ValueError("must list columns as database.table.column, with no patterns")


_Tables = Annotated[Patterns, _passes(TableFilter.parse)]
_Tags = Annotated[Items, _passes(expand_tags)]
_Position = Annotated[int, whole(0, 2**63 - 1)]


class SourceOptions(Section):
    """The `source` section, except for the keys that say where to start."""

    type: Annotated[str, one_of(Literal["mysql"])]
    name: Text = ""
    hostname: Hostname
    port: Annotated[int, whole(1, 65535)] = MySQLServer.port
    username: Name
    password: AsTyped
    tables: _Tables
    exclude: Annotated[Patterns, _passes(lambda text: TableFilter.parse("*.*", text))] = option(
        "tables.exclude", default=""
    )
    server_id: ServerId | None = option("server-id", default=None)
    server_time_zone: Text | None = option("server-time-zone", default=None)
    schema_changes: Flag = option("schema-change.enabled", default=True)
    tinyint1_as_boolean: Flag = option(
        "treat-tinyint1-as-boolean.enabled", default=ValueOptions.tinyint1_as_boolean
    )
    dates_as_text: Annotated[Items, _passes(_check_columns)] = option("dates-as-text", default=())
    metadata: Annotated[Items, _passes(_check_metadata)] = option("metadata.list", default=())
    chunk_rows: Positive | None = option("scan.incremental.snapshot.chunk.size", default=None)
    chunk_key_column: Annotated[Text, _passes(chunk_key_rules)] = option(
        "scan.incremental.snapshot.chunk.key-column", default=""
    )
    max_rows_per_second: Positive | None = option("scan.snapshot.max-rows-per-second", default=None)
    connect_timeout: Seconds = option("connect.timeout", default=MySQLServer.connect_timeout)
    connect_retries: Count = option("connect.max-retries", default=MySQLServer.connect_retries)
    heartbeat_interval: Seconds = option(
        "heartbeat.interval", default=MySQLServer.heartbeat_interval
    )
    ssl_mode: Annotated[SslMode, one_of(SslMode)] | None = option("ssl-mode", default=None)
    ssl_ca: Name | None = option("ssl-ca", default=None)
    ssl_cert: Name | None = option("ssl-cert", default=None)
    ssl_key: Name | None = option("ssl-key", default=None)
    snapshot_new_tables: Flag = option("scan.newly-added-table.enabled", default=True)
    follow_new_tables: Flag = option("scan.binlog.newly-added-table.enabled", default=True)
    online_changes: Flag = option("scan.parse.online.schema.changes.enabled", default=True)
    legacy_json: Flag = option("use.legacy.json.format", default=False)
    comments: Flag = option("include-comments.enabled", default=ValueOptions.comments)

    unused = (
        "scan.snapshot.fetch.size",
        "connection.pool.size",
        "chunk-key.even-distribution.factor.upper-bound",
        "chunk-key.even-distribution.factor.lower-bound",
        "split-key.even-distribution.factor.upper-bound",
        "split-key.even-distribution.factor.lower-bound",
        "chunk-meta.group.size",
        "scan.incremental.close-idle-reader.enabled",
        "scan.incremental.snapshot.unbounded-chunk-first.enabled",
        "scan.incremental.snapshot.backfill.skip",
        # Alibaba's managed Flink has these to save time.
        "scan.only.deserialize.captured.tables.changelog.enabled",
        "scan.parallel-deserialize-changelog.enabled",
    )


class StartupOptions(Section):
    """The keys of `source` that make a `Startup`, under that class's field names."""

    mode: Annotated[StartupMode, one_of(StartupMode)] = option(
        "scan.startup.mode", default="initial"
    )
    file: Name | None = option("scan.startup.specific-offset.file", default=None)
    offset: _Position | None = option("scan.startup.specific-offset.pos", default=None)
    gtids: Name | None = option("scan.startup.specific-offset.gtid-set", default=None)
    skip_events: Count = option("scan.startup.specific-offset.skip-events", default=0)
    skip_rows: Count = option("scan.startup.specific-offset.skip-rows", default=0)
    timestamp_ms: _Position | None = option("scan.startup.timestamp-millis", default=None)


class SinkOptions(Section):
    """The `sink` section. Where an option has two names, the one in the tutorial comes first."""

    type: Annotated[str, one_of(Literal["maxcompute"])]
    name: Text = ""
    access_id: Name = option("accessId", "access-id")
    access_key: Name = option("accessKey", "access-key")
    sts_token: Text = option("stsToken", "sts-token", default="")
    credentials: Annotated[Literal["default"] | None, one_of(Literal["default"])] = None
    endpoint: Url
    project: Name
    tunnel_endpoint: Url | None = option("tunnelEndpoint", "tunnel.endpoint", default=None)
    quota_name: Name | None = option("quotaName", "quota.name", default=None)
    buckets: BucketCount = option("bucketsNum", "buckets-num", default=MaxComputeProject.buckets)
    compression: Annotated[Compression, one_of(Compression)] = option(
        "compressAlgorithm", "compress.algorithm", default=MaxComputeProject.compression
    )
    total_buffer_size: Size = option(
        "totalBatchSize", "total.buffer-size", default=MaxComputeProject.total_buffer_size
    )
    bucket_buffer_size: Size = option(
        "bucketBatchSize", "bucket.buffer-size", default=MaxComputeProject.bucket_buffer_size
    )
    commit_threads: Positive = option(
        "numCommitThreads", "commit.thread-num", default=MaxComputeProject.commit_threads
    )
    flush_threads: Positive = option(
        "numFlushConcurrent", "flush.concurrent-num", default=MaxComputeProject.flush_threads
    )
    retry_times: Count = option("retryTimes", default=MaxComputeProject.retry_times)
    sleep_millis: Count | None = option("sleepMillis", default=None)
    include: _Tags = option("include.schema.changes", default=())
    exclude: _Tags | None = option("exclude.schema.changes", default=None)
    scan_budget: SizeOrZero = option("sql.scan-budget", default=MaxComputeProject.scan_budget)
    compaction_interval: SecondsOrZero = option(
        "compaction.interval", default=MaxComputeProject.compaction_interval
    )
    backup_days: Count = option("backup.days", default=EvolutionPolicy.backup_days)


class ProvidedSinkOptions(SinkOptions):
    """The `sink` section when it has `credentials` in place of an access key."""

    refused = dict.fromkeys(
        ("accessId", "access-id", "accessKey", "access-key", "stsToken", "sts-token"),
        "give either it or credentials",
    )

    access_id: Name = ""
    access_key: Name = ""


class PipelineOptions(Section):
    """The `pipeline` section, and the options that `-D` sets."""

    name: Title | None = None
    parallelism: Annotated[int, whole(1, 32768)] = 1
    commit_interval: Seconds = option("execution.checkpointing.interval", default=30.0)
    snapshot_commit_size: Size | None = option("snapshot.commit-size", default=None)
    behavior: Annotated[Behavior, one_of(Behavior)] = option(
        "schema.change.behavior", default=EvolutionPolicy.behavior
    )
    route_mode: Annotated[_RouteMode, one_of(_RouteMode)] = option(
        "route-mode", default="ALL_MATCH"
    )
    runtime_mode: Annotated[_RuntimeMode, one_of(_RuntimeMode)] = option(
        "execution.runtime-mode", default="STREAMING"
    )
    local_time_zone: TimeZone | None = option("local-time-zone", default=None)
    precision_mode: Annotated[_PrecisionMode, one_of(_PrecisionMode)] = option(
        "transform.decimal.precision.mode", default="UP_TO_19"
    )
    hash_key: Name | None = option("hash-key", default=None)
    functions: Any = option("user-defined-function", default=None)  # The loader reads each entry.

    unused = (
        "operator.uid.prefix",
        "schema.operator.uid",
        "schema-operator.rpc-timeout",
        "sink.partitioning.strategy",
    )
    refused: ClassVar = {
        "model": "remove it, and the transforms that call AI functions",
        "execution.savepoint.path": NO_SAVEPOINTS,
        "execution.state-recovery.path": NO_SAVEPOINTS,
    }


class RouteOptions(Section):
    """An entry of `route`."""

    source_table: Annotated[Patterns, _passes(route_regex)] = option("source-table")
    sink_table: Name = option("sink-table")
    replace_symbol: Name | None = option("replace-symbol", default=None)
    unique_keys: Flag = option("unique-keys", default=False)
    description: Text = ""


class TransformOptions(Section):
    """An entry of `transform`."""

    source_table: _Tables = option("source-table")
    projection: Text = ""
    filter: Text = ""
    primary_keys: Items = option("primary-keys", default=())
    partition_keys: Items = option("partition-keys", default=())
    table_options: Text = option("table-options", default="")
    delimiter: AsTyped = option("table-options.delimiter", default=",")
    converter: Annotated[str, one_of(Literal["SOFT_DELETE"])] | None = option(
        "converter-after-transform", default=None
    )
    description: Text = ""


class FunctionOptions(Section):
    """An entry of `user-defined-function`, under the field names of `Function`."""

    name: Name
    python_code: AsTyped | None = option("python-code", default=None)
    python_files: Items = option("python-files", default=())
    python_executable: Name | None = option("python-executable", default=None)
    classpath: Name | None = None
    options: dict[str, str] | None = None
