"""A snapshot and a backlog, into the emulator with the service's delays and without them."""

from tests.bench.job import run_job
from tests.bench.report import heading, rate, row, times
from tests.bench.workload import SHAPES


def measure(plan):
    """A time scale of 0.1 shows a run of ten times the rows, which spans several commits."""
    heading("Into a slow sink", "work", "with `--realistic`", "without", "ratio", "goal")
    sections = {"pipeline": {"execution.checkpointing.interval": f"{30 * plan.time_scale:g}s"}}
    for shape in (each for each in plan.shapes if each != "single"):
        with plan.shape(shape) as source:
            slow, instant = (
                plan.typical(
                    run_job, source, plan.rows, sections=sections, time_scale=scale
                ).rows_per_second
                for scale in (plan.time_scale, 0)
            )
        row(SHAPES[shape], rate(slow), rate(instant), times(slow, instant), "0.7x")
