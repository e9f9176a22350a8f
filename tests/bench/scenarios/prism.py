"""The job on Prism, and how its readers share the rows."""

import os
import shutil
from collections import Counter
from contextlib import suppress

import click
import psutil

from tests.bench.job import job_command, scratch_sink, time_job, write_job
from tests.bench.process import check_count, program, reported, watch
from tests.bench.report import heading, rate, row
from tests.bench.workload import SHAPES

_READERS = 4


def measure(plan):
    prism = os.environ.get("BEAM_CDC_PRISM") or shutil.which("prism")
    if not prism:
        raise click.ClickException("Put prism on PATH, or name it in BEAM_CDC_PRISM.")
    flags = ["--runner=PrismRunner", f"--prism_location={prism}"]
    columns = ["rate", "the command's RSS", "Prism's RSS", "rows by reader"]
    heading("On Prism", "work", *columns, "goal")
    for shape in plan.shapes:
        peaks = Counter()
        with plan.shape(shape) as source:
            run = plan.typical(_run, source, flags, peaks)
            readers = _rows_by_reader(source, flags)
        row(
            SHAPES[shape],
            rate(run.rows_per_second),
            *(f"{peaks[part] / 1e6:,.0f} MB" for part in ("command", "prism")),
            ", ".join(f"{readers[reader]:,.0f}" for reader in sorted(readers)),
            "the tuned peer's rate" + ("" if source.start else "; readers share the rows"),
        )


def _run(source, flags, peaks):
    def sample(job):
        with suppress(psutil.NoSuchProcess):
            command = psutil.Process(job.pid)
            below = sum(child.memory_info().rss for child in command.children())
            peaks["command"] = max(peaks["command"], command.memory_info().rss)
            peaks["prism"] = max(peaks["prism"], below)

    with scratch_sink(source, resume=bool(source.start)) as (folder, sink):
        command = [*job_command("run", source, folder), *flags]
        return time_job(command, sink, source.work.rows, sample)


def _rows_by_reader(source, flags):
    sections = {} if source.start else {"pipeline": {"parallelism": _READERS}}
    with scratch_sink(source, resume=bool(source.start)) as (folder, sink):
        path = write_job(source, folder, sections)
        lines, _ = watch(program("spread_readers", path, folder / "state", *flags))
        check_count("The sink", sink.committed(), source.work.rows)
    readers = Counter()
    for _, reader, rows in reported(lines, "READER"):
        readers[reader] += rows
    return readers
