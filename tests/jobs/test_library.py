"""`ReadFromMySQL` with `ToDebeziumJson` and `ToRows`, in pipelines of a user's own."""

import json
import re
import sys
from contextlib import ExitStack
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.timestamp import DateTime, Timestamp

from beam_cdc.transforms import ReadFromMySQL, ReadSnapshot, ToDebeziumJson, ToRows
from beam_cdc.transforms.errors import CdcError, ConfigError
from beam_cdc.transforms.mysql.client.connection import query
from tests.formats.consumer import held, selected
from tests.jobs.harness import CASES, case_parts
from tests.jobs.lacking import adapted, lacks

VECTORS = Path(__file__).parents[1] / "data" / "vectors"
FN_API = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"]
EXAMPLE = """
import sys
import apache_beam as beam
from beam_cdc.transforms import ReadFromMySQL, ToDebeziumJson

with beam.Pipeline(argv=sys.argv[2:]) as p:
    (p | ReadFromMySQL(hostname="127.0.0.1", port={0.port}, username={0.username!r},
                       password={0.password!r}, database_list=["db.*"], table_list=["{1}.orders"],
                       state_dir={2!r})
       | ToDebeziumJson() | beam.Map(print))
"""


def source(mysql, databases, read=ReadFromMySQL, **settings):
    account = mysql.settings
    return read(
        hostname=account.hostname,
        port=account.port,
        username=account.username,
        password=account.password,
        database_list=[databases],
        **{"until_caught_up": True, **settings},
    )


def pipeline(options=FN_API):
    return beam.Pipeline(options=PipelineOptions(options))


class Collect:
    """A function for `beam.Map` whose list outlives pickling, on a runner in this process."""

    items = []  # noqa: RUF012

    def __call__(self, item):
        self.items.append(item)


def output(graph, options=FN_API):
    Collect.items.clear()
    with pipeline(options) as p:
        p | graph | beam.Map(Collect())
    return list(Collect.items)


@pytest.fixture
def catch_up(mysql, db, tmp_path):
    """Runs one job on from where it last ended."""
    return lambda step: output(source(mysql, db, state_dir=tmp_path / "state") | step)


@pytest.mark.parametrize("runner", ["FnApiRunner", "DirectRunner", "Prism"])
def test_the_example_streams_the_snapshot_and_then_the_log(request, rig, runner):
    options = FN_API
    if runner == "DirectRunner":
        options = ["--runner=DirectRunner", f"--prism_location={rig.folder / 'absent'}"]
    elif runner == "Prism":
        options = request.getfixturevalue("prism")

    def printed():
        lines = re.findall(r'{"before".*?"transaction":null}', rig.log)
        return [(r["op"], r["after"] or r["before"]) for r in map(json.loads, lines)]

    rig.sql("CREATE TABLE orders (id INT PRIMARY KEY, n INT)", "CREATE TABLE other (id INT)")
    rig.sql("INSERT INTO orders VALUES (1, 1)", "INSERT INTO other VALUES (1)")
    code = EXAMPLE.format(rig.mysql.settings, rig.db, rig.state.path)
    rig.start(*options, program=(sys.executable, "-uc", code))
    rig.until(printed, "the snapshot")
    rig.sql("INSERT INTO orders VALUES (2, 2)", "UPDATE orders SET n = 5 WHERE id = 1")
    rig.sql("DELETE FROM orders WHERE id = 2", "TRUNCATE orders")
    rig.until(lambda: len(printed()) >= 5, "the log")
    assert printed() == [
        ("r", {"id": 1, "n": 1}),
        ("c", {"id": 2, "n": 2}),
        ("u", {"id": 1, "n": 5}),
        ("d", {"id": 2, "n": 2}),
        ("t", None),
    ]
    rig.state.request_stop(rig.state.checkpoint().run)
    assert rig.ended() == 0


# Where Flink CDC gives one value from the table and another from the log: MySQL's own, by row.
MYSQL_SAYS = {
    1: {"c_float": 1.2345678, "c_json": '{"b": [1, 2.5, "é", null, true], "aa": {"x": 1}}'},
    3: {
        "c_time6": -1,
        "c_ts": None,
        "c_year": 0,
        "c_json": '{"d": 1.50, "t": "2024-01-02 03:04:05.500000", "x": "base64:type15:yv4="}',
    },
}


def test_records_are_those_of_flink_cdc(mysql, tmp_path):
    if mysql.mariadb or mysql.version < (8,):
        pytest.skip("the records were made on MySQL 8")
    found = []
    for part in (VECTORS / "debezium-json.sql").read_text("utf-8").split("-- AFTER SNAPSHOT"):
        with mysql.connect() as connection:
            for statement in re.sub(r"(?m)^--.*\n", "", part).split(";")[:-1]:
                query(connection, statement)
        found += output(source(mysql, "sample", state_dir=tmp_path) | ToDebeziumJson())
    lines = (VECTORS / "debezium-json.jsonl").read_text("utf-8").splitlines()
    lines[:3] = lines[2], lines[0], lines[1]  # Flink CDC's snapshot is not in the key's order.
    assert len(found) == len(lines)
    for ours, line in zip(found, lines, strict=True):
        record, expected = json.loads(ours), json.loads(line)
        for image in filter(None, (expected["before"], expected["after"])):
            image.update(MYSQL_SAYS.get(image["id"] % 10, {}))
        expected["ts_ms"] = record["ts_ms"]
        if record["op"] != "r":
            of_the_run = {k: record["source"][k] for k in ("ts_ms", "server_id", "file", "pos")}
            assert all(of_the_run.values())
            expected["source"].update(of_the_run, gtid=record["source"]["gtid"], thread=None)
        text = json.dumps(expected, separators=(",", ":"), ensure_ascii=False)
        assert ours == text.replace("😀", r"\uD83D\uDE00")


@pytest.fixture(scope="module", params=["in_step", "while_stopped"])
def case_records(request, mysql, tmp_path_factory):
    """What one job gave for all cases, each in a database of its own, over several runs."""
    state = tmp_path_factory.mktemp("json")
    prefix = state.name  # A new one each time, as tests in another order set this up again.
    paths = {f"{prefix}_{n}": path for n, path in enumerate(CASES) if not lacks(mysql, path.stem)}
    later, lines = [], []

    def execute(connection, statements):
        for statement in filter(None, (adapted(mysql, text) for text in statements)):
            query(connection, statement)

    def run():
        settings = {"state_dir": state, "parallelism": 2, "chunk_rows": 700}
        lines.extend(output(source(mysql, rf"{prefix}_\d+", **settings) | ToDebeziumJson()))

    with ExitStack() as stack:
        for db, path in paths.items():
            before, after = case_parts(path, db)
            with mysql.connect() as connection:
                execute(connection, [f"CREATE DATABASE {db} CHARSET utf8mb4", f"USE {db}", *before])
            later.append((stack.enter_context(mysql.connect(database=db)), after))
        longest = max(len(after) for _, after in later)
        stride = 3 if request.param == "in_step" else longest
        run()
        for at in range(0, longest, stride):
            for connection, after in later:
                execute(connection, after[at : at + stride])
            run()
    records = {db: [] for db in paths}
    for record in map(json.loads, lines):
        records[record["source"]["db"]].append(record)
    return {path.stem: (db, records[db]) for db, path in paths.items()}


@pytest.mark.xdist_group("library cases")
@pytest.mark.parametrize("case", [path.stem for path in CASES])
def test_applied_by_key_the_records_end_equal_to_mysql(mysql, case_records, case):
    if case not in case_records:
        pytest.skip("the server lacks this")
    db, records = case_records[case]
    assert held(mysql, records, db) == selected(mysql, db) != {}


@pytest.mark.parametrize(
    ("statement", "ops"),
    [
        ("DO 1", ""),
        ("ALTER TABLE t ADD more INT", ""),
        ("ALTER TABLE t ADD more INT DEFAULT 7", "rr"),
        ("ALTER TABLE t CHANGE price cost DECIMAL(5,2)", "rr"),
        ("ALTER TABLE t DROP price", "rr"),
        ("ALTER TABLE t MODIFY price DECIMAL(9,4)", "rr"),
        ("ALTER TABLE t CHANGE id number INT", "trr"),
        ("RENAME TABLE t TO u", "ttrr"),
        ("DROP TABLE t", "t"),
    ],
)
def test_a_resumed_job_sends_only_what_changed(rig, catch_up, statement, ops):
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(5,2))")
    rig.sql("INSERT INTO t VALUES (1, 1.5), (2, NULL)")
    first = list(map(json.loads, catch_up(ToDebeziumJson())))
    rig.sql(statement)
    second = list(map(json.loads, catch_up(ToDebeziumJson())))
    assert "".join(record["op"] for record in first + second) == "rr" + ops
    assert held(rig.mysql, first + second, rig.db) == selected(rig.mysql, rig.db)


def test_envelopes_of_many_tables_converge_in_the_order_of_their_sequence(rig, catch_up):
    rig.sql("CREATE TABLE a (id INT PRIMARY KEY, n INT)", "CREATE TABLE b (word TEXT)")
    rig.sql("INSERT INTO a VALUES (1, 1)", "INSERT INTO b VALUES ('x')")
    rows = catch_up(ToRows())
    rig.sql("UPDATE a SET n = 2", "TRUNCATE b")
    rows += catch_up(ToRows())
    assert [(r.op, r.table, r.key, r.before, r.after) for r in rows] == [
        ("r", "a", '{"id":1}', None, '{"id":1,"n":1}'),
        ("r", "b", None, None, '{"word":"x"}'),
        ("u", "a", '{"id":1}', '{"id":1,"n":1}', '{"id":1,"n":2}'),
        ("t", "b", None, None, None),
    ]
    assert [row.sequence for row in rows] == sorted({row.sequence for row in rows})
    assert rows[2].file and rows[2].pos and rows[2].time


@pytest.mark.parametrize("runner", ["FnApiRunner", "Prism"])
def test_typed_rows_can_be_selected_grouped_and_shuffled(request, rig, runner):
    rig.sql(
        "SET time_zone = '+00:00'",
        "CREATE TABLE orders (id INT PRIMARY KEY, `shop no` TINYINT, price DECIMAL(8,2), day DATE,"
        " made DATETIME(6), seen TIMESTAMP NULL)",
        "INSERT INTO orders VALUES (1, -1, 1.25, '1970-01-03', '1970-01-02 00:00:00.000007',"
        " '1970-01-01 00:01:00'), (2, -1, 2.50, NULL, NULL, NULL), (3, 4, 9, NULL, NULL, NULL)",
    )
    with pipeline(request.getfixturevalue("prism") if runner == "Prism" else FN_API) as p:
        rows = p | source(rig.mysql, rig.db, ReadSnapshot) | ToRows(f"{rig.db}.orders")
        totals = rows | beam.GroupBy("shop_no").aggregate_field("price", sum, "total")
        expected = [(-1, Decimal("3.75")), (4, Decimal(9))]
        assert_that(totals | "Totals" >> beam.Map(tuple), equal_to(expected), label="totals")
        times = rows | beam.Select("cdc_op", "day", "made", "seen") | beam.Reshuffle()
        expected = [("r", date(1970, 1, 3), DateTime(1, 7), Timestamp(60))]
        assert_that(times | beam.Map(tuple), equal_to(expected + [("r", None, None, None)] * 2))


def test_typed_rows_go_on_without_a_new_column_and_stop_for_a_lost_one(rig, catch_up):
    def built():
        Collect.items.clear()
        p = pipeline()
        read = source(rig.mysql, rig.db, state_dir=rig.folder / "state")
        p | read | ToRows(f"{rig.db}.t") | beam.Map(Collect())
        return p

    rig.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    assert [row[:2] for row in catch_up(ToRows(f"{rig.db}.t"))] == [(1, "r")]
    p = built()
    rig.sql("ALTER TABLE t ADD n INT DEFAULT 5", "INSERT INTO t VALUES (2, 6)")
    p.run()
    assert [row[:2] for row in Collect.items] == [(2, "c")]
    rows = catch_up(ToRows(f"{rig.db}.t"))
    assert [row[:3] for row in rows] == [(None, None, "t"), (1, 5, "r"), (2, 6, "r")]
    p = built()
    rig.sql("ALTER TABLE t DROP n")
    with pytest.raises(CdcError, match=r"have changed \('n'\)"):
        p.run()
    assert [row[:2] for row in catch_up(ToRows(f"{rig.db}.t"))] == [(None, "t"), (1, "r"), (2, "r")]


@pytest.mark.parametrize("runner", ["FnApiRunner", "Prism"])
def test_a_source_that_ends_can_be_written_to_a_file(request, rig, runner):
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    with pipeline(request.getfixturevalue("prism") if runner == "Prism" else FN_API) as p:
        lines = p | source(rig.mysql, rig.db) | ToDebeziumJson()
        lines | beam.io.WriteToText(str(rig.folder / "out"), shard_name_template="")
    assert (rig.folder / "out").read_text().count('"op":"r"') == 2


def test_the_settings_of_flink_cdcs_builder(mysql, db):
    builder = {"split_size": 7, "connect_max_retries": 0, "server_id": "5400-5404"}
    builder |= {"server_time_zone": "UTC", "fetch_size": 9, "include_schema_changes": False}
    builder |= {"connect_timeout": timedelta(minutes=1), "parallelism": "2", "state_dir": None}
    config = source(mysql, db, **builder).config
    assert (config.chunk_rows, config.parallelism, config.state_dir) == (7, 2, "")
    server = config.server
    assert (server.connect_retries, server.server_id, server.connect_timeout) == (0, 5400, 60)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"password": None}, "text or a Beam Secret"),
        ({"port": "db"}, "port .* integer"),
        ({"parallelism": 0}, "parallelism .* above 0"),
        ({"commit_interval": float("nan")}, "above 0"),
        ({"ssl_mode": "off"}, "'disabled'"),
        ({"dates_as_text": "d.t.c"}, "dates_as_text"),
        ({"jdbc_properties": {"requireSSL": "true"}}, "give ssl_mode"),
        ({"include_schema_changes": True}, "does not support"),
        ({"tables": "d.t"}, "has no setting tables"),
        ({"history": True}, "has no setting history"),
    ],
)
def test_a_wrong_setting_is_refused_when_the_source_is_made(wrong, message):
    with pytest.raises(ConfigError, match=message):
        ReadFromMySQL(**{"hostname": "127.0.0.1", "username": "u", "password": "p"} | wrong)


def test_a_certificate_authority_is_used_unless_the_mode_says_otherwise():
    def mode(**tls):
        source = ReadFromMySQL(hostname="127.0.0.1", username="u", password="p", **tls)
        return source.config.server.ssl_mode

    assert (mode(), mode(ssl_ca="ca.pem")) == ("preferred", "verify_ca")
    assert mode(ssl_ca="ca.pem", ssl_mode="verify_identity") == "verify_identity"


def test_typed_rows_need_a_table_of_the_source(rig):
    with pytest.raises(ConfigError, match="not among the source's tables"):
        pipeline() | source(rig.mysql, rig.db) | ToRows(f"{rig.db}.absent")


def test_the_examples_of_the_manual_on_outputs(rig, monkeypatch, capsys):
    rig.sql(
        "CREATE TABLE orders (id BIGINT UNSIGNED PRIMARY KEY, status VARCHAR(9))",
        "CREATE TABLE items_1 (id INT PRIMARY KEY, order_id BIGINT)",
        "CREATE TABLE items_2 (id INT PRIMARY KEY, order_id INT, note TEXT)",
        "INSERT INTO orders VALUES (7, 'paid')",
        "INSERT INTO items_2 VALUES (1, 7, '')",
    )
    monkeypatch.chdir(rig.folder)
    names = {"read": lambda: source(rig.mysql, rig.db)}
    manual = (Path(__file__).parents[2] / "docs" / "outputs.md").read_text("utf-8")
    for example in re.findall(r"```python\n(.*?)```", manual, re.S):
        exec(example.replace("shop.", f"{rig.db}."), names)
    printed = capsys.readouterr().out
    assert f"(7, (['paid'], ['{rig.db}.items_2']))" in printed
    assert printed.count('"op":"r"') == 2 and f"('{rig.db}.orders', 1)" in printed
    (written,) = rig.folder.glob("orders-*")
    assert pq.read_table(written)["id"].to_pylist() == [7]
