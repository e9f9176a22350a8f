"""Measures beam-cdc, Flink CDC and Debezium side by side: `python -m tests.bench --help`."""

import tempfile
import time
from importlib import import_module
from pathlib import Path

import click

from beam_cdc.transforms.errors import CdcError
from tests.bench import peers
from tests.bench.disturbances import DISTURBANCES
from tests.bench.plan import OURS, Plan
from tests.bench.report import say
from tests.bench.side_by_side import CONTENDERS, compare
from tests.bench.workload import BLOCK, SHAPES

ALL = [
    "memory",
    "library",
    "tables",
    "many",
    "catalog",
    "latency",
    "verify",
    "prism",
    "native",
    "threads",
    "settings",
    "realistic",
    "flink",
    "slow-sink",
    "parked",
    "object-store",
    "servers",
]


@click.command(context_settings={"show_default": True})
@click.option(
    "--rows", type=click.IntRange(2 * BLOCK), default=3_000_000, help="The rows in each shape."
)
@click.option("--repeats", type=click.IntRange(1), default=3)
@click.option("--shape", "shapes", type=click.Choice(SHAPES), multiple=True, default=list(SHAPES))
@click.option(
    "--contender", "names", type=click.Choice(CONTENDERS), multiple=True, default=list(CONTENDERS)
)
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the loaded servers in this folder, and reuse those that it holds.",
)
@click.option(
    "--chart",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the side-by-side run into this SVG file.",
)
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice([*ALL, "all", "soak"]),
    multiple=True,
    help="Run this in place of the side-by-side run. `all` leaves out soak.",
)
@click.option(
    "--minutes", type=click.FloatRange(0, min_open=True), default=30, help="The length of soak."
)
@click.option(
    "--meanwhile",
    "disturbances",
    type=click.Choice(DISTURBANCES),
    multiple=True,
    default=list(DISTURBANCES),
    show_default="all",
    help="The rows of slow-sink to run.",
)
@click.option(
    "--time-scale",
    type=click.FloatRange(0, min_open=True),
    default=1,
    help="Multiplies the delays, commit interval and writers' pace of slow-sink and realistic.",
)
@click.option(
    "--at-once", type=click.IntRange(1), default=7, help="How many rows of slow-sink run together."
)
def main(
    rows, repeats, shapes, names, keep, chart, scenarios, minutes, disturbances, time_scale, at_once
):
    """Prints Markdown tables. --shape, --contender, --scenario and --meanwhile may be repeated."""
    if rows % BLOCK:
        raise click.BadParameter(f"must be a multiple of {BLOCK:,}", param_hint="--rows")
    if chart and not chart.parent.is_dir():
        raise click.BadParameter(f"{chart.parent} is not a folder", param_hint="--chart")
    if set(names) - {OURS} and (missing := peers.missing_tools()):
        say(f"Skipping Flink CDC and Debezium: {', '.join(missing)} not found on PATH.")
        names = [name for name in names if name == OURS]
        if not names:
            raise click.ClickException("No contender is left to run.")
    chosen = dict.fromkeys(
        each for name in scenarios for each in (ALL if name == "all" else [name])
    )
    with tempfile.TemporaryDirectory() as scratch:
        plan = Plan(
            rows,
            repeats,
            list(shapes),
            list(names),
            keep or Path(scratch),
            minutes,
            list(disturbances),
            time_scale,
            at_once,
        )
        if chart or not chosen:
            compare(plan, chart)
        failed = [name for name in chosen if not _run(name, plan)]
    if failed:
        raise click.ClickException(f"These scenarios failed: {', '.join(failed)}.")


def _run(name, plan):
    """Returns whether the scenario ran to its end. One that fails does not stop the others."""
    began = time.monotonic()
    try:
        import_module(f"tests.bench.scenarios.{name.replace('-', '_')}").measure(plan)
    except (click.ClickException, CdcError) as error:
        say(f"{name} failed: {error}")
        return False
    say(f"{name} took {time.monotonic() - began:.0f} s")
    return True


if __name__ == "__main__":
    try:
        main()
    except CdcError as error:
        raise SystemExit(f"Error: {error}") from error
