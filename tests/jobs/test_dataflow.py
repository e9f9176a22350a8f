"""The job on a model of Dataflow, and the options that it asks of the real one.

BEAM_CDC_STEPS and BEAM_CDC_SEED make a longer or another random run. BEAM_CDC_IN_STEP has the job
catch up after each statement of the SQL cases. `dataflow_model` lists the variables of the model.
"""

import itertools
import os
import random
import sys
from contextlib import ExitStack, closing

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_cdc.pipelines.launch.dataflow import set_dataflow_defaults
from beam_cdc.transforms.commit.committer import AckCounter, Sink, SinkResult
from beam_cdc.transforms.commit.ordering import Ack
from beam_cdc.transforms.model.slices import Outcome, SequenceId
from beam_cdc.transforms.state.checkpoint import JobState
from tests.jobs.harness import CASES, case_parts
from tests.jobs.lacking import adapted, lacks
from tests.jobs.workload import Workload

STEPS = int(os.environ.get("BEAM_CDC_STEPS", "20"))
SEED = int(os.environ.get("BEAM_CDC_SEED", "1"))
MODEL = (sys.executable, "-m", "tests.jobs.dataflow_model")
_CHANCES = ("CUT", "MOVE", "TEARDOWN", "TWICE", "LATE")


def start(rig, *arguments):
    rig.start(f"--state-dir={rig.state.path}", *arguments, program=MODEL)


def run(rig, monkeypatch, **chances):
    """Runs the job until it has caught up, on a model that does only the things named."""
    for name in _CHANCES:
        monkeypatch.setenv(f"MODEL_{name}", str(chances.get(name.lower(), 0)))
    start(rig, "--until-caught-up")
    assert rig.ended() == 0


@pytest.mark.timeout(900)
def test_the_sql_cases_end_equal(schema_rig):
    rig, databases, later = schema_rig, [], []
    with ExitStack() as stack:
        for number, path in enumerate(CASES):
            if not lacks(rig.mysql, path.stem):
                databases.append(db := f"{rig.db}_{number}")
                rig.sql(f"CREATE DATABASE {db} CHARSET utf8mb4")
                before, after = ([adapted(rig.mysql, s) for s in p] for p in case_parts(path, db))
                with rig.mysql.connect(database=db) as connection:
                    for statement in filter(None, before):
                        connection.query(statement)
                connection = stack.enter_context(rig.mysql.connect(database=db))
                later.append([(connection, statement) for statement in after if statement])
        rig.configure({"tables": rf"{rig.db}_\d+.\.*", "scan.incremental.snapshot.chunk.size": 70})
        start(rig)
        rig.settle()
        for statements in itertools.zip_longest(*later):
            for connection, statement in filter(None, statements):
                connection.query(statement)
            if "BEAM_CDC_IN_STEP" in os.environ:
                rig.settle()
    rig.settle()
    rig.stop()
    for db in databases:
        rig.assert_equal(db)


@pytest.mark.timeout(300 + 5 * STEPS)
def test_a_random_workload_ends_equal(rig, monkeypatch):
    monkeypatch.setenv("MODEL_SEED", str(SEED))
    pace = random.Random(SEED)
    with closing(Workload(rig.mysql, rig.db, SEED)) as workload:
        rig.configure(
            {"scan.incremental.snapshot.chunk.size": 7},
            {"backup.days": 0},
            {"execution.checkpointing.interval": "50ms"},
        )
        start(rig)
        rig.until(lambda: rig.progress, "the plan")
        for _ in range(STEPS):
            workload.step()
            if pace.random() < 0.08:
                rig.settle()
                rig.assert_equal()
    rig.settle()
    rig.stop()
    rig.assert_equal()
    assert "The model did" in rig.log


def test_a_late_upload_does_not_replace_newer_rows(rig, monkeypatch):
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, pad LONGTEXT)")
    rig.configure(
        sink={"bucket.buffer-size": "1kb", "bucketsNum": 1},
        pipeline={"parallelism": 1, "execution.checkpointing.interval": "1h"},
    )
    rig.run()
    rig.sql("INSERT INTO t VALUES (0, 0, REPEAT('x', 2200000))")  # An update fills a slice.
    for n in range(1, 6):
        rig.sql(f"INSERT INTO t VALUES ({n}, 0, '')", "UPDATE t SET n = n + 1")
    run(rig, monkeypatch, late=1)
    assert sorted(row[:2] for row in rig.rows("t")) == sorted(rig.sql("SELECT id, n FROM t"))


def test_a_table_without_a_key_gets_no_row_twice_when_its_reader_moves(rig, monkeypatch):
    def insert(first):
        rows = ", ".join(f"({n}, REPEAT('x', 100000))" for n in range(first, first + 100))
        rig.sql(f"INSERT INTO t VALUES {rows}")

    monkeypatch.setenv("MODEL_MOVES_WITHIN", "1")
    rig.sql("CREATE TABLE t (n INT, pad MEDIUMTEXT)")
    for first in 0, 100:  # The snapshot has the first rows, and one transaction the others.
        insert(first)
        run(rig, monkeypatch, cut=1)
        assert sorted(row[0] for row in rig.rows("t")) == list(range(first + 100))
    assert "'move within': 1" in rig.log


def test_what_a_writer_keeps_is_stored_in_small_values(rig, monkeypatch):
    monkeypatch.setenv("MODEL_VALUE_LIMIT", str(12 << 20))  # One slice fits, and two do not.
    rig.sql(*(f"CREATE TABLE t{n} (id INT PRIMARY KEY, pad MEDIUMBLOB)" for n in range(6)))
    rig.configure(
        sink={"bucketsNum": 1},
        pipeline={"parallelism": 1, "execution.checkpointing.interval": "1h"},
    )
    rig.run()
    for table, size in *((n, 3) for n in range(5)), (5, 5):  # Only the last one is due for upload.
        rig.sql(f"INSERT INTO t{table} VALUES (1, x'{os.urandom(size << 20).hex()}')")
    rig.sql("INSERT INTO t0 VALUES (2, REPEAT('x', 100))")
    run(rig, monkeypatch)
    assert "A bundle failed" not in rig.log
    assert [len(rig.rows(f"t{n}")) for n in range(6)] == [2, 1, 1, 1, 1, 1]


def test_a_committer_that_is_overtaken_does_not_move_the_position_back(tmp_path):
    state = JobState(str(tmp_path))
    state.begin("run")

    def commit(unit, sink):
        sequence = SequenceId(state.path, "run", unit, 0, 1, 0, "", "token")
        ack = Ack(sequence, 0, (Outcome({"after": unit}),), ("token",), frozenset({"session"}))
        return AckCounter(1).add(ack, sink)

    class Slow(Sink):
        def commit(self, *_, **__):
            assert commit(1, Sink()) and commit(2, Sink())
            return SinkResult()

    assert commit(1, Slow()) is None
    assert (state.checkpoint().unit, state.checkpoint().end_markers) == (3, ({"after": 2},))


def defaults(flags):
    options = PipelineOptions(flags.split())
    set_dataflow_defaults(options)
    return options.get_all_options(drop_default=True)


def test_by_default_dataflow_gets_one_process_and_cuts_calls_seldom(caplog):
    assert defaults("") == {
        "num_workers": 1,
        "autoscaling_algorithm": "NONE",
        "experiments": ["no_use_multiple_sdk_containers"],
        "dataflow_service_options": [
            "sdf_checkpoint_after_duration=30s",
            "sdf_checkpoint_after_output_bytes=536870912",
        ],
    }
    assert not caplog.text


def test_the_users_options_win_over_the_defaults(caplog):
    found = defaults(
        "--max_num_workers=4 --experiments=use_multiple_sdk_containers "
        "--dataflow_service_options=sdf_checkpoint_after_duration=9s"
    )
    assert "autoscaling_algorithm" not in found
    assert found["experiments"] == ["use_multiple_sdk_containers"]
    assert found["dataflow_service_options"] == [
        "sdf_checkpoint_after_duration=9s",
        "sdf_checkpoint_after_output_bytes=536870912",
    ]
    assert "One larger machine" in caplog.text
