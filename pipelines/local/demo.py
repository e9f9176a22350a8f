"""Runs the tutorial, in which three tables are synced and then one of them changes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from beam_cdc.pipelines.console import say
from beam_cdc.pipelines.jobfile import Job, load_job
from beam_cdc.pipelines.local.emulator import Emulator
from beam_cdc.pipelines.local.mysql import DURABLE, LocalMySQL
from beam_cdc.pipelines.read_table import table_lines
from beam_cdc.pipelines.status.job_status import committed
from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.mysql.client.connection import Connection
from beam_cdc.transforms.mysql.client.server import current_position
from beam_cdc.transforms.secrets import reveal
from beam_cdc.transforms.state.checkpoint import JobState

SETUP = (
    "CREATE DATABASE app_db",
    "USE app_db",
    "CREATE TABLE orders (id INT NOT NULL, price DECIMAL(10,2) NOT NULL, PRIMARY KEY (id))",
    "INSERT INTO orders VALUES (1, 4.00), (2, 100.00)",
    "CREATE TABLE shipments (id INT NOT NULL, city VARCHAR(255) NOT NULL, PRIMARY KEY (id))",
    "INSERT INTO shipments VALUES (1, 'beijing'), (2, 'xian')",
    "CREATE TABLE products (id INT NOT NULL, product VARCHAR(255) NOT NULL, PRIMARY KEY (id))",
    "INSERT INTO products VALUES (1, 'Beer'), (2, 'Cap'), (3, 'Peanut')",
)
CHANGES = (
    "INSERT INTO app_db.orders (id, price) VALUES (3, 100.00)",
    "ALTER TABLE app_db.orders ADD amount varchar(100) NULL",
    "UPDATE app_db.orders SET price=100.00, amount=100.00 WHERE id=1",
    "DELETE FROM app_db.orders WHERE id=2",
)
_TIMEOUT = 120.0


def run_demo() -> None:
    """Prints each step and the sink after it, and leaves nothing behind."""
    say("Starting MySQL, which is downloaded the first time, and the MaxCompute emulator.\n")
    with (
        tempfile.TemporaryDirectory(prefix="beam-cdc-demo-") as folder,
        LocalMySQL(DURABLE) as mysql,
        Emulator() as emulator,
        mysql.connect() as connection,
    ):
        for statement in SETUP:
            _execute(connection, statement)
        path = _job_file(Path(folder), mysql, emulator)
        job, state = load_job(str(path)), JobState(str(Path(folder, "state")))
        say(f"\n$ cat {path.name}\n{path.read_text()}")
        with _running(path) as process:
            _await_commit(connection, state, process)
            for table in ("orders", "shipments", "products"):
                _show(job, path, state, table)
            for statement in CHANGES:
                say()
                _execute(connection, statement)
                _await_commit(connection, state, process)
                _show(job, path, state, "orders")
            say()
    say("Done. The job, MySQL and the emulator have ended.")


def _execute(connection: Connection, statement: str) -> None:
    say(f"mysql> {statement};")
    connection.query(statement)


def _job_file(folder: Path, mysql: LocalMySQL, emulator: Emulator) -> Path:
    account = mysql.settings
    os.environ |= {
        "MYSQL_HOST": account.hostname,
        "MYSQL_USER": account.username,
        "MYSQL_PASSWORD": reveal(account.password),
        "MAXCOMPUTE_ENDPOINT": emulator.endpoint,
        "MAXCOMPUTE_PROJECT": "demo",
        "ALIBABA_CLOUD_ACCESS_KEY_ID": "demo",
        "ALIBABA_CLOUD_ACCESS_KEY_SECRET": "any-key-will-do",
    }
    path = folder / "mysql-to-maxcompute.yaml"
    template = files("beam_cdc.templates").joinpath(path.name).read_text()
    path.write_text(template.replace("3306", str(account.port)))
    return path


@contextmanager
def _running(path: Path) -> Iterator["subprocess.Popen[bytes]"]:
    arguments = [
        "run",
        path.name,
        "--state-dir",
        "state",
        "-D",
        "execution.checkpointing.interval=1s",
    ]
    say(f"$ beam-cdc {' '.join(arguments)}")
    log = path.with_name("job.log")
    with log.open("wb") as errors:
        command = [sys.executable, "-m", "beam_cdc.pipelines", *arguments]
        # A job that is killed leaves temporary files, so they go in the demo's own folder.
        environment = os.environ | {"TMPDIR": str(path.parent)}
        process = subprocess.Popen(command, cwd=path.parent, env=environment, stderr=errors)
    try:
        yield process
    except CdcError as error:
        raise CdcError(f"{error} Its log:\n{log.read_text()}") from None
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        process.wait()


def _await_commit(
    connection: Connection, state: JobState, process: "subprocess.Popen[bytes]"
) -> None:
    """Waits until the job's checkpoint has reached the end of the binlog."""
    end, deadline = current_position(connection), time.monotonic() + _TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        if (progress := committed(state)) and progress.is_level_with(end):
            return
        time.sleep(0.05)
    raise CdcError("The job did not catch up.")


def _show(job: Job, path: Path, state: JobState, table: str) -> None:
    say(f"\n$ beam-cdc read {path.name} {table}")
    say("\n".join(table_lines(job, state, table)))
