"""What `beam-cdc run` hands to a cluster, and what it refuses to."""

import io
import json
import os
import subprocess
import sys
import uuid
from dataclasses import replace
from importlib.util import find_spec

import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from odps import ODPS

from beam_cdc.pipelines import cli
from beam_cdc.pipelines.jobfile import load_job
from beam_cdc.pipelines.launch import cluster
from beam_cdc.pipelines.local.mysql import free_port
from beam_cdc.pipelines.sync import source_config_of
from beam_cdc.transforms.beam_compat.runners import mark_mount
from beam_cdc.transforms.errors import CdcError, ConfigError
from beam_cdc.transforms.mysql.sdf.begin_run import BeginRun
from beam_cdc.transforms.state.state_dir import StateDir
from tests.jobs.clusters import confined, extras_python
from tests.jobs.harness import ACCESS_KEY
from tests.jobs.object_stores import object_store

pytestmark = pytest.mark.xdist_group("cluster")

# With these, Beam neither asks gcloud for a region nor looks at a bucket.
DATAFLOW = [
    "--runner=DataflowRunner",
    "--dry_run=true",
    "--no_auth",
    "--project=some-project",
    "--region=europe-west1",
    "--temp_location=gs://some-bucket/temp",
]
RECORDING = """
import json, os, sys
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

def run_pipeline(self, pipeline, options, run=DataflowRunner.run_pipeline):
    result = run(self, pipeline, options)
    graph = result.job.proto_pipeline
    parts = graph.components
    stateful = [t for t in parts.transforms.values() if b"beam:user_state" in t.spec.payload]
    coders = [parts.pcollections[each].coder_id for t in stateful for each in t.inputs.values()]
    json.dump({
        "name": result.job.proto.name,
        "type": result.job.proto.type_.name,
        "options": options.get_all_options(drop_default=True),
        "graph": str(graph),
        "stateful inputs": [parts.coders[each].spec.urn for each in coders],
    }, open("submitted.json", "w"), default=str)
    return result

DataflowRunner.run_pipeline = run_pipeline
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("s3")) as endpoint:
        yield f"--s3_endpoint_url={endpoint}"


def with_extras(rig, script, *arguments, status=0):
    done = subprocess.run(
        [extras_python(), "-c", script, *map(str, arguments)],
        cwd=rig.folder,
        env=confined(rig.folder),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def test_dataflow_takes_the_graph_from_the_flex_template_in_a_dry_run(rig, s3):
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    rig.configure(pipeline={"name": "Sync MySQL Database to MaxCompute"})
    script = f"""{RECORDING}
import boto3, runpy
store = boto3.client("s3", endpoint_url={s3.partition("=")[2]!r})
store.upload_file("job.yaml", "jobs", "flex.yaml")
runpy.run_module("beam_cdc.templates.dataflow.launcher", run_name="__main__")
"""
    parameters = "--job_file=s3://jobs/flex.yaml", "--state_dir=s3://jobs/flex"
    output = with_extras(rig, script, *parameters, *DATAFLOW, s3)
    assert "Nothing was submitted" in output
    text = (rig.folder / "submitted.json").read_text()
    job = json.loads(text)
    assert (job["name"], job["type"]) == ("sync-mysql-database-to-maxcompute", "JOB_TYPE_STREAMING")
    assert set(job["stateful inputs"]) == {"beam:coder:kv:v1"}
    assert "beam_cdc-" in job["graph"]
    assert "requirements.txt" in job["graph"]
    assert ACCESS_KEY not in text
    assert rig.mysql.settings.password not in text


def test_the_staged_wheel_installs_and_has_the_kernels(tmp_path):
    options = PipelineOptions([])
    cluster.stage_package(options, "PortableRunner", tmp_path)
    setup = options.view_as(SetupOptions)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--disable-pip-version-check"]
    target = ["--no-deps", "--no-compile", f"--target={tmp_path / 'site'}"]
    subprocess.run([*pip, *target, *setup.extra_packages], check=True)
    subprocess.run([*pip, "--dry-run", "--requirement", setup.requirements_file], check=True)
    script = "from beam_cdc.transforms.mysql.kernels import decoding; print(decoding.__file__)"
    places = os.pathsep.join([str(tmp_path / "site"), *(p for p in sys.path if "-packages" in p)])
    found = subprocess.check_output(
        [sys.executable, "-S", "-c", script], cwd=tmp_path, env={"PYTHONPATH": places}, text=True
    )
    assert found.startswith(str(tmp_path))
    assert found.strip().endswith(".so")
    pinned = (tmp_path / "requirements.txt").read_text()
    assert "pyodps==" in pinned
    assert "apache-beam" not in pinned


@pytest.mark.parametrize(
    ("runner", "flags", "staged"),
    [
        ("DataflowRunner", "--extra_package=udfs.tar.gz", True),
        ("DataflowRunner", "--extra_package=dist/beam_cdc-0.1.0-cp311-cp311-linux.whl", False),
        ("DataflowRunner", "--sdk_container_image=mine", False),
        ("FlinkRunner", "", False),
        ("FlinkRunner", "--flink_master=host:8081", True),
        ("FlinkRunner", "--environment_type=DOCKER --environment_config=mine", False),
        ("PortableRunner", "--environment_type=EXTERNAL --environment_config=pool:1", True),
        ("PortableRunner", "--environment_type=EXTERNAL --sdk_location=container", False),
        ("PortableRunner", "--environment_type=LOOPBACK", False),
    ],
)
def test_it_stages_unless_workers_have_the_package(runner, flags, staged, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "wheel_tag", lambda: "cp311-cp311-linux_x86_64")
    monkeypatch.setattr(cluster, "write_wheel", lambda folder: folder / "ours.whl")
    options = PipelineOptions(flags.split())
    before = list(options.view_as(SetupOptions).extra_packages or ())
    cluster.stage_package(options, runner, tmp_path)
    after = options.view_as(SetupOptions).extra_packages or []
    assert after == [str(tmp_path / "ours.whl")] * staged + before


@pytest.mark.parametrize(
    ("runner", "flags", "platform"),
    [
        ("DataflowRunner", [], "linux_aarch64"),
        ("DataflowRunner", ["--machine_type=t2a-standard-2"], "linux_x86_64"),
        ("FlinkRunner", ["--flink_master=host:8081"], "macosx_14_0_arm64"),
    ],
)
def test_kernels_for_another_platform_are_refused(runner, flags, platform, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "wheel_tag", lambda: f"cp311-cp311-{platform}")
    with pytest.raises(ConfigError, match=f"compiled for {platform}.*--extra_package"):
        cluster.stage_package(PipelineOptions(flags), runner, tmp_path)


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=20) | st.text("aZ9 -_", max_size=90))
def test_any_name_becomes_one_that_dataflow_takes(name):
    cleaned = cluster.job_name(name)
    validator = PipelineOptionsValidator(None, None)
    assert validator.is_full_string_match(validator.JOB_PATTERN, cleaned)
    assert len(cleaned) <= 63


@pytest.fixture
def refusal(rig, monkeypatch):
    """Runs the command in this process, which has to end before it talks to any runner."""
    monkeypatch.setattr("beam_cdc.pipelines.commands.run.start_logging", lambda *_: None)
    monkeypatch.setattr("apache_beam.Pipeline", lambda **_: pytest.fail("It was not refused"))

    def run(*arguments, status=2):
        result = CliRunner().invoke(cli.main, ["run", str(rig.path), *arguments])
        assert result.exit_code == status, result.output
        (line,) = result.stderr.splitlines()
        return line

    return run


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--runner=FlinkRunner", "Name one with --state-dir"),
        ("--runner=PortableRunner", "Name one with --state-dir"),
        ("--runner=DataflowRunner", "Name one with --state-dir"),
        ("--runner=Dataflow --state-dir=/mnt/state", "cannot share the local folder"),
        (
            "--runner=DataflowRunner --state-dir=gs://b/state"
            " --dataflow_service_options=streaming_mode_at_least_once",
            "Remove streaming_mode_at_least_once",
        ),
        ("--runner=FlinkRunner --state-dir=ftp://b/state", "Cannot open the state directory"),
        ("--runner=FlinkRunner --state-dir=/mnt/state --until-cought-up", "neither"),
        ("--runner=BundleBasedDirectRunner", "Use DirectRunner"),
        ("--runner=Flnk", "Unexpected pipeline runner: Flnk"),
    ],
)
def test_refusals(refusal, flags, message, monkeypatch):
    monkeypatch.setattr(cluster, "has_dataflow_client", lambda: True)
    assert message in refusal(*flags.split())


@pytest.mark.parametrize(
    ("module", "flags", "status", "extra"),
    [
        ("google.auth", ["--state-dir=gs://b/state", *DATAFLOW], 1, "gcp"),
        ("google.auth", ["--state-dir=gs://b/state"], 2, "gcp"),
        ("boto3", ["--state-dir=s3://b/state"], 2, "aws"),
    ],
)
def test_a_missing_extra_is_named(refusal, module, flags, status, extra):
    if find_spec(module):
        pytest.skip("It is installed")
    assert f"apache-beam[{extra}]" in refusal(*flags, status=status)


def test_a_worker_without_the_mount_does_not_start_afresh(rig):
    config = source_config_of(load_job(str(rig.path)), rig.state.path)
    mark = mark_mount(rig.state.path)
    assert mark_mount(rig.state.path) == mark
    elsewhere = replace(config, state_dir=str(rig.folder / "in-the-container"))
    begin = BeginRun(elsewhere, mark)
    with pytest.raises(CdcError, match="Mount it at that path on all workers"):
        list(begin.process(b"", ()))
    assert not (rig.folder / "in-the-container").exists()


def test_a_document_that_is_replaced_while_a_store_serves_it_is_read_again(tmp_path, monkeypatch):
    state = StateDir(str(tmp_path))
    state.write("note", "whole")
    state.local = False
    whole = (tmp_path / "note").read_bytes()
    answers = iter([whole[:-1], whole])
    monkeypatch.setattr(FileSystems, "open", lambda *_, **__: io.BytesIO(next(answers)))
    assert state.read("note", str) == "whole"


def test_a_job_server_that_does_not_answer_is_named(rig):
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    endpoint = f"localhost:{free_port()}"
    flags = f"--job_endpoint={endpoint}", "--job_server_timeout=1", "--sdk_location=container"
    output = rig.run(f"--state-dir={rig.state.path}", "--runner=PortableRunner", *flags, status=1)
    assert f"No job server answers at {endpoint}" in output


def test_a_job_manager_that_does_not_answer_is_named(rig):
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    flags = f"--flink_master=127.0.0.1:{free_port()}", "--sdk_location=container"
    output = rig.run(f"--state-dir={rig.state.path}", "--runner=FlinkRunner", *flags, status=1)
    assert "No Flink job manager answers" in output


def test_on_a_real_maxcompute_project(rig):
    """It creates one table, and drops it again."""
    names = {
        "endpoint": "BEAM_CDC_MAXCOMPUTE_ENDPOINT",
        "project": "BEAM_CDC_MAXCOMPUTE_PROJECT",
        "accessId": "ALIBABA_CLOUD_ACCESS_KEY_ID",
        "accessKey": "ALIBABA_CLOUD_ACCESS_KEY_SECRET",
    }
    if not all(map(os.environ.get, names.values())):
        pytest.skip(f"Needs {', '.join(names.values())}")
    table = f"beam_cdc_test_{uuid.uuid4().hex[:8]}"
    rig.configure(sink={key: f"${{{name}}}" for key, name in names.items()})
    rig.sql(
        f"CREATE TABLE {table} (id INT PRIMARY KEY, s VARCHAR(9), d DECIMAL(10,2), t DATETIME)",
        f"INSERT INTO {table} VALUES (1, 'é', 4, NOW()), (2, '', 0.5, NULL), (3, NULL, 1, NULL)",
    )
    try:
        rig.run()
        rig.assert_equal(tables=[table])
        rig.sql(
            f"ALTER TABLE {table} ADD amount INT DEFAULT 7",
            f"UPDATE {table} SET id = 4, amount = 1 WHERE id = 1",
            f"DELETE FROM {table} WHERE id = 2",
        )
        rig.run()
        rig.assert_equal(tables=[table])
        rig.command("verify")
    finally:
        sink = load_job(str(rig.path)).sink
        odps = ODPS(
            sink.access_id, sink.access_key, sink.project, sink.endpoint, overwrite_global=False
        )
        odps.delete_table(table, schema=rig.locate(table).database or None, if_exists=True)
