"""A wheel built from the sdist works far from the checkout, beside a user's own `transforms`."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.build, pytest.mark.xdist_group("packaging")]

ROOT = Path(__file__).parents[1]
FOLDERS = ("pipelines", "templates", "transforms")
EXAMPLE = """
import apache_beam as beam
import transforms
from beam_cdc.transforms import ReadFromMySQL, ToDebeziumJson

with beam.Pipeline("FnApiRunner") as p:
    (p | ReadFromMySQL(hostname="127.0.0.1", port={0.port}, username={0.username!r},
                       password={0.password!r}, table_list=["{1}.orders"], until_caught_up=True)
       | ToDebeziumJson() | beam.Map(transforms.show))
"""


def run(*line, cwd, **environment):
    done = subprocess.run(
        line, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-c", "import setuptools.build_meta as b; b.build_sdist('.')", cwd=source)
    (sdist,) = source.glob("*.tar.gz")
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"
    run(sys.executable, "-m", "pip", "wheel", *offline, sdist, cwd=source, CFLAGS="-O0")
    (built,) = source.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def home(wheel, tmp_path_factory):
    """A user's folder. Its venv borrows the dependencies, but cannot see the checkout."""
    folder = tmp_path_factory.mktemp("home")
    venv.create(folder / "venv")
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    offline = "--no-deps", "--no-index", "--no-compile", "--ignore-installed"
    run(folder / "venv/bin/python", "-m", "pip", "install", *offline, wheel, cwd=folder)
    (folder / "transforms.py").write_text("def show(text):\n    print('mine', text)\n")
    return folder


def test_the_wheel_has_every_kernel_and_template_and_no_other_top_level_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"beam_cdc"}
    compiled = {name.partition(".")[0] for name in names if name.endswith(".so")}
    for package in (path for folder in FOLDERS for path in (ROOT / folder).glob("*/kernels")):
        for source in list(package.glob("*.pyx")) or package.glob("[!_]*.py"):
            assert f"beam_cdc/{source.relative_to(ROOT).with_suffix('')}" in compiled
    templates = {
        f"beam_cdc/{path.relative_to(ROOT)}"
        for path in (ROOT / "templates").rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert templates | {f"beam_cdc/{folder}/py.typed" for folder in FOLDERS} <= set(names)
    assert not any(name.endswith((".pyc", ".c")) for name in names)


def test_the_demo_runs(home):
    output = run(home / "venv/bin/beam-cdc", "demo", cwd=home, PYTHONPATH=str(home))
    last = output.rpartition("beam-cdc read")[2]
    assert [line.split()[1] for line in last.splitlines() if "| 100 " in line] == ["1", "3"]


def test_the_library_example_runs(home, mysql, root, db):
    root.query("CREATE TABLE orders (id INT PRIMARY KEY)")
    root.query("INSERT INTO orders VALUES (7)")
    (home / "job.py").write_text(EXAMPLE.format(mysql.settings, db))
    whose, record = run(home / "venv/bin/python", "job.py", cwd=home).split(maxsplit=1)
    assert (whose, json.loads(record)["after"]) == ("mine", {"id": 7})
