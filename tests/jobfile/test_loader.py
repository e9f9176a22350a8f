import pickle
import subprocess
import sys
from operator import attrgetter

import pytest

from beam_cdc.pipelines.jobfile import load_job, parse_job
from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject
from beam_cdc.transforms.model.names import TableId, Target
from beam_cdc.transforms.mysql.config.settings import MySQLServer
from beam_cdc.transforms.mysql.config.startup import Startup
from beam_cdc.transforms.reshaping.rules import Function, TransformRule
from beam_cdc.transforms.routing.patterns import TableFilter
from tests.jobfile.jobs import TUTORIAL, job_with, problems, text_with


def test_the_tutorial():
    job = parse_job(TUTORIAL)
    assert job.name == "Sync MySQL Database to MaxCompute"
    assert job.server == MySQLServer(
        hostname="localhost", username="root", password="123456", server_id=5400
    )
    assert job.sink == MaxComputeProject(
        endpoint="http://127.0.0.1:1/api",
        project="a_project",
        access_id="an-id",
        access_key="a-key",
        buckets=8,
    )
    assert job.tables.matches(TableId("app_db", "orders"))
    assert not job.tables.matches(TableId("app_db2", "orders"))
    assert (job.startup, job.policy) == (Startup(), EvolutionPolicy())
    assert (job.commit_interval, job.snapshot_commit_size, job.chunk_rows) == (30, None, None)
    assert job.notes[0] == "These options have no effect here: server-time-zone."
    assert "so it is evolve" in job.notes[1]
    assert pickle.loads(pickle.dumps(job)) == job
    assert "123456" not in repr(job)
    assert "a-key" not in repr(job)


@pytest.mark.parametrize(
    ("source", "sink", "target", "shared"),
    [
        ("app_db.orders", "ods_db.ods_orders", "ods_orders", False),
        (r"app_db.order\.*", "ods_db.ods_orders", "ods_orders", True),
        (r"app_db\.*", "ods_db.x_<>\n    replace-symbol: <>", "x_orders", False),
        (r"app\.*", "ods_db.x_<>\n    replace-symbol: <>", "x_orders", True),
    ],
)
def test_routes(source, sink, target, shared):
    job = parse_job(f"{TUTORIAL}route:\n  - source-table: {source}\n    sink-table: {sink}\n")
    expected = Target(TableId("ods_db", target), shared)
    assert job.router.targets(TableId("app_db", "orders")) == (expected,)


@pytest.mark.parametrize(
    ("section", "line", "field", "value"),
    [
        ("source", "password: 0123", "server.password", "0123"),
        ("source", "password: no", "server.password", "no"),
        ("source", "password: null", "server.password", "null"),
        ("source", "password: 1_0.50", "server.password", "1_0.50"),
        ("source", "password: ' a '", "server.password", " a "),
        ("source", "password: ''", "server.password", ""),
        ("source", "password: a$b$$c$${d}", "server.password", "a$b$$c${d}"),
        ("source", "hostname: '[::1]'", "server.hostname", "::1"),
        ("source", "port: '03307'", "server.port", 3307),
        ("source", "server-id: 7", "server.server_id", 7),
        ("source", "connect.timeout: 1 min", "server.connect_timeout", 60),
        ("source", "connect.max-retries: 0", "server.connect_retries", 0),
        ("source", "heartbeat.interval: 500 ms", "server.heartbeat_interval", 0.5),
        ("source", "ssl-mode: VERIFY_IDENTITY", "server.ssl_mode", "verify_identity"),
        ("source", "ssl-ca: /ca.pem", "server.ssl_mode", "verify_ca"),
        ("source", "jdbc.properties.useSSL: false", "server.ssl_mode", "disabled"),
        ("source", "jdbc.properties.useSSL: true", "server.ssl_mode", "preferred"),
        ("source", "jdbc.properties.requireSSL: true", "server.ssl_mode", "required"),
        ("source", "jdbc.properties.verifyServerCertificate: true", "server.ssl_mode", "verify_ca"),
        ("source", "jdbc.properties.sslMode: REQUIRED", "server.ssl_mode", "required"),
        ("source", "debezium.database.ssl.mode: required", "server.ssl_mode", "required"),
        ("source", "tables.exclude: a.b", "tables", TableFilter.parse(r"app_db\.*", "a.b")),
        ("source", "schema-change.enabled: False", "schema_changes", False),
        ("source", "treat-tinyint1-as-boolean.enabled: true", "values.tinyint1_as_boolean", True),
        ("source", "dates-as-text: A.b.C, d.e.f", "values.dates_as_text", {"a.b.c", "d.e.f"}),
        ("source", "metadata.list: op_ts,row_kind", "metadata", ("op_ts", "row_kind")),
        ("source", "scan.incremental.snapshot.chunk.size: 8096", "chunk_rows", 8096),
        ("source", "scan.snapshot.max-rows-per-second: 9", "max_snapshot_rows_per_second", 9),
        ("source", "scan.startup.mode: Latest-Offset", "startup.mode", "latest-offset"),
        ("sink", "retryTimes: 0", "sink.retry_times", 0),
        ("sink", "sleepMillis: 250", "sink.retry_sleep", 0.25),
        ("sink", "backup.days: 0", "policy.backup_days", 0),
        ("sink", "include.schema.changes: [add, drop]", "policy.include", ("add", "drop")),
        ("sink", "exclude.schema.changes: []", "policy.exclude", ()),
        ("source", "tables: [a.b, 'c.d{1,2}']", "tables._text", "a.b, c.d{1,2}"),
        ("pipeline", "name:", "name", "job"),
        ("pipeline", "name: Cafe\u0301\u00a0\u3000sales", "name", "Caf\u00e9 sales"),
        ("pipeline", "parallelism: 4", "parallelism", 4),
        ("pipeline", "schema.change.behavior: TRY_EVOLVE", "policy.behavior", "try_evolve"),
        ("pipeline", "route-mode: first_match", "router.mode", "FIRST_MATCH"),
        ("pipeline", "execution.checkpointing.interval: 3000", "commit_interval", 3),
        ("pipeline", "snapshot.commit-size: 1.5 gb", "snapshot_commit_size", 3 << 29),
        ("pipeline", "local-time-zone: +08:00", "local_time_zone", "+08:00"),
        ("pipeline", "local-time-zone: GMT-5", "local_time_zone", "-05:00"),
        ("pipeline", "local-time-zone: Asia/Shanghai", "local_time_zone", "Asia/Shanghai"),
        ("pipeline", "transform.decimal.precision.mode: UP_TO_38", "decimal_precision", 38),
    ],
)
def test_options(section, line, field, value):
    assert attrgetter(field)(job_with(section, line)) == value


@pytest.mark.parametrize(
    ("old", "new", "text", "field", "value"),
    [
        ("accessId", "access-id", "i", "access_id", "i"),
        ("accessKey", "access-key", "k", "access_key", "k"),
        ("stsToken", "sts-token", "t", "sts_token", "t"),
        ("tunnelEndpoint", "tunnel.endpoint", "http://t", "tunnel_endpoint", "http://t"),
        ("quotaName", "quota.name", "q", "quota_name", "q"),
        ("bucketsNum", "buckets-num", "3", "buckets", 3),
        ("compressAlgorithm", "compress.algorithm", "LZ4", "compression", "lz4"),
        ("totalBatchSize", "total.buffer-size", "8MB", "total_buffer_size", 8 << 20),
        ("bucketBatchSize", "bucket.buffer-size", "512k", "bucket_buffer_size", 512 << 10),
        ("numCommitThreads", "commit.thread-num", "2", "commit_threads", 2),
        ("numFlushConcurrent", "flush.concurrent-num", "2", "flush_threads", 2),
    ],
)
def test_both_spellings(old, new, text, field, value):
    job = job_with("sink", f"{old}: {text}")
    assert getattr(job.sink, field) == value
    assert parse_job(text_with("sink", f"{old}: {text}").replace(old, new)) == job
    assert job_with("sink", f"{old}: {text}", f"{new}: {text}") == job
    assert problems(text_with("sink", f"{old}: {text}", f"{new}: other")) == [
        f"job.yaml:12: {new} and {old} are one option, with two values; keep one"
    ]


def test_a_limit_on_uploads_that_is_set_holds_for_all_tables_together():
    unset, given = (job_with("sink", *lines).sink for lines in ([], ["numFlushConcurrent: 4"]))
    assert (unset.flush_threads, unset.upload_threads) == (4, 32)
    assert (given.flush_threads, given.upload_threads) == (4, 4)


def test_a_specific_offset():
    keys = ("file: binlog.000003", "pos: 157", "gtid-set: 0-1-5", "skip-events: 1", "skip-rows: 2")
    lines = [f"scan.startup.specific-offset.{key}" for key in keys]
    job = job_with("source", "scan.startup.mode: specific-offset", *lines)
    assert job.startup == Startup("specific-offset", "binlog.000003", 157, "0-1-5", None, 1, 2)


@pytest.mark.parametrize(
    ("section", "line", "cure"),
    [
        ("source", "type: postgres", "type must be mysql"),
        ("source", "hostname: db:3306", "the port has its own option"),
        ("source", "port: 65536", "from 1 to 65535"),
        ("source", "port: 33.06", "whole number"),
        ("source", "server-id: 9-1", "range such as"),
        ("source", "tables: orders", "database.table"),
        ("source", "username: [a]", "single value"),
        ("source", "tables.exclude:", "has no value"),
        ("source", "connect.timeout: 3 weeks", "duration"),
        ("source", "schema-change.enabled: maybe", "true or false"),
        ("source", "dates-as-text: t.c", "database.table.column"),
        ("source", "metadata.list: ts", "op_ts"),
        ("source", "scan.startup.timestamp-millis: 5", "set the mode to timestamp"),
        ("source", "debezium.decimal.handling.mode: double", "it is not ignored"),
        ("source", "debezium.snapshot.mode: never", "use scan.startup.mode"),
        ("source", "jdbc.properties.tinyInt1isBit: true", "treat-tinyint1-as-boolean"),
        ("source", "jdbc.properties.trustCertificateKeyStoreUrl: f", "ssl-ca"),
        ("source", "jdbc.properties.requiressl: true", "use ssl-mode"),
        ("source", "table.exclude: a.b", "did you mean tables.exclude?"),
        ("source", "parallelism: 2", "belongs under pipeline"),
        ("sink", "bucketNum: 2", "did you mean bucketsNum?"),
        ("sink", "endpoint: service.example/api", "https://"),
        ("sink", "totalBatchSize: 64 MiBs", "size above 0"),
        ("sink", "compressAlgorithm: gzip", "raw, zlib, snappy, lz4"),
        ("sink", "exclude.schema.changes: [drop.columns]", "no kind of schema change"),
        ("pipeline", "execution.checkpointing.interval: 0", "duration"),
        ("pipeline", "execution.runtime-mode: BATCH", "scan.startup.mode: snapshot"),
        ("pipeline", "local-time-zone: ../x", "time zone"),
        ("pipeline", "model: [{model-name: m}]", "model is not supported"),
        ("pipeline", "user-defined-function: {name: f}", "must be a list"),
        ("pipeline", "flink-conf: fast", "must be a map"),
        ("pipeline", "flink-conf: {name: another}", "another value under pipeline"),
        ("pipeline", "flink-conf: {execution.savepoint.path: /x}", "savepoints cannot be read"),
        ("pipeline", "user-defined-function: [{name: f}]", "python-code or classpath"),
        ("pipeline", "user-defined-function: [{name: f, classpath: c, options: x}]", "a map"),
    ],
)
def test_one_problem_with_its_line_and_cure(section, line, cure):
    text = text_with(section, line)
    (problem,) = problems(text)
    assert problem.startswith(f"job.yaml:{text.splitlines().index('  ' + line) + 1}: ")
    assert cure in problem


def test_all_problems_come_at_once():
    text = (
        TUTORIAL.replace("hostname", "hostnme").replace("3306", "x").replace("bucketsNum", "type")
    )
    text = text.replace("  project: a_project\n", "").replace("an-id", "${BEAM_CDC_UNSET}")
    text += (
        "route:\n  - source-table: a.b\n    sink-table: c$1\n  - sink-table: c\ntransforms: []\n"
    )
    found = problems(text, "paralelism=2", "3s")
    expected = [
        "-D: write key=value",
        "-D: 'paralelism' is unknown in pipeline; did you mean parallelism?",
        "job.yaml:3: 'hostnme' is unknown in source; did you mean hostname?",
        "job.yaml:4: port must be a whole number",
        "job.yaml:10: sink lacks project",
        "job.yaml:13: the environment variable BEAM_CDC_UNSET is not set",
        "job.yaml:16: this key is already given on line 11",
        "job.yaml:22: sink-table 'c$1' uses $1",
        "job.yaml:23: this route entry lacks source-table",
        "job.yaml:24: 'transforms' is unknown in the job file; did you mean transform?",
    ]
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


def test_tls_keys_must_agree():
    text = text_with("source", "ssl-mode: required", "jdbc.properties.useSSL: false", "ssl-ca: c")
    first, second = problems(text)
    assert "asks for TLS mode disabled, but ssl-mode for required" in first
    assert "ssl-ca is not used" in second


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("server-time-zone: +08:00", "server-time-zone is not needed"),
        ("scan.newly-added-table.enabled: false", "always followed"),
        ("scan.binlog.newly-added-table.enabled: false", "always followed"),
        ("scan.parse.online.schema.changes.enabled: false", "gh-ost"),
        ("use.legacy.json.format: true", "as MySQL prints it"),
        ("connection.pool.size: 5", "no effect here: server-time-zone, connection.pool.size."),
        ("debezium.snapshot.locking.mode: none", "debezium.snapshot.locking.mode"),
    ],
)
def test_notes(line, note):
    assert sum(note in each for each in job_with("source", line).notes) == 1


def test_a_java_function_is_noted():
    job = job_with("pipeline", "user-defined-function: [{name: shout, classpath: a.Shout}]")
    assert "no rule can call them: shout." in job.notes[-1]


def test_a_file_that_asks_for_what_happens_has_no_notes():
    text = text_with(
        "source", "use.legacy.json.format: false", "scan.newly-added-table.enabled: true"
    ).replace("  server-time-zone: UTC\n", "")
    assert parse_job(text, ["schema.change.behavior=evolve"]).notes == ()


def test_overrides_win():
    job = parse_job(TUTORIAL, ["parallelism=2", "name=a=b", "execution.checkpointing.interval=3s"])
    assert (job.parallelism, job.name, job.commit_interval) == (2, "a=b", 3)
    assert problems(TUTORIAL, "parallelism=x")[0].startswith("-D: parallelism must be")


def test_flinks_own_settings_on_the_command_line():
    idle = ["state.backend", "execution.checkpointing.mode", "taskmanager.memory.process.size"]
    assert ", ".join(idle) in parse_job(TUTORIAL, [f"{key}=x" for key in idle]).notes[0]
    misspelled, savepoint = problems(
        TUTORIAL, "execution.checkpointing.intervall=3s", "execution.savepoint.path=/x"
    )
    assert "did you mean execution.checkpointing.interval?" in misspelled
    assert "savepoints cannot be read" in savepoint


def test_flink_conf_holds_what_the_command_line_could():
    conf = "flink-conf: {execution.checkpointing.interval: 7s, state.backend: rocksdb}"
    job = job_with("pipeline", conf)
    assert job.commit_interval == 7 and "state.backend" in job.notes[0]
    overridden = parse_job(text_with("pipeline", conf), ["execution.checkpointing.interval=2s"])
    assert overridden.commit_interval == 2


def test_the_sink_is_not_read_where_none_is_needed():
    source = TUTORIAL.partition("sink:")[0]
    assert parse_job(source, needs_sink=False).sink is None
    assert parse_job(TUTORIAL.replace("a-key", "${BEAM_CDC_UNSET}"), needs_sink=False).sink is None
    assert problems(source) == [
        "job.yaml:1: the job file needs a sink section with its options indented"
    ]


def test_transforms_and_functions():
    job = parse_job(
        TUTORIAL
        + r"""  user-defined-function:
    - name: twice
      python-code: |
        def eval(x) -> int:
            return 2 * x
transform:
  - source-table: app_db.orders
    projection: \*, twice(id) AS d
    filter: id > 1
    primary-keys: id, d
    table-options: a=1,2;b=x=y
    table-options.delimiter: ;
    converter-after-transform: SOFT_DELETE
"""
    )
    assert job.functions == (
        Function(name="twice", python_code="def eval(x) -> int:\n    return 2 * x\n"),
    )
    assert job.transforms == (
        TransformRule(
            source_table=TableFilter.parse("app_db.orders"),
            projection=r"\*, twice(id) AS d",
            filter="id > 1",
            primary_keys=("id", "d"),
            table_options=(("a", "1,2"), ("b", "x=y")),
            soft_delete=True,
        ),
    )


def test_a_file_gives_its_name_and_folder(tmp_path):
    path = tmp_path / "orders.yaml"
    path.write_text(text_with("source", "ssl-ca: ca.pem").partition("pipeline:")[0])
    job = load_job(str(path))
    assert (job.name, job.server.ssl_ca) == ("orders", str(tmp_path / "ca.pem"))
    for wrong in (tmp_path, tmp_path / "absent.yaml"):
        with pytest.raises(ConfigError, match="give the path of a job file"):
            load_job(str(wrong))


def test_nothing_heavy_is_imported():
    code = "import sys, beam_cdc.pipelines.jobfile; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not modules & {"apache_beam", "pyarrow", "odps", "pymysql", "numpy"}
