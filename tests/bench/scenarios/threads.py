"""What would bound a larger machine: the CPU time that holds the GIL, or lies on one thread."""

import signal
import subprocess
from statistics import median

import psutil

from tests.bench.job import job_command, scratch_sink
from tests.bench.process import installed, program, running
from tests.bench.report import heading, row
from tests.bench.workload import SHAPES

_CORES = 8
_SAMPLES_A_SECOND = 200


def measure(plan):
    title = f"Shares of the CPU time of `run`, with the threads for {_CORES} cores"
    heading(title, "work", "holds the GIL", "on the busiest thread", "goal")
    spy = installed("py-spy") / "bin" / "py-spy"
    for shape in plan.shapes:
        with plan.shape(shape) as source:
            runs = [_shares(source, spy) for _ in range(plan.repeats)]
        shares = (f"{median(each):.0%}" for each in zip(*runs, strict=True))
        row(SHAPES[shape], *shares, "under 15%")


def _shares(source, spy):
    """Watches a run from its "Reading" line to its commit. Returns the two shares."""
    with scratch_sink(source, resume=bool(source.start)) as (folder, sink):
        arguments = [*job_command("run", source, folder)[1:], "--until-caught-up"]
        with running(program("with_cores", _CORES, *arguments)) as job:
            process, stacks = psutil.Process(job.pid), folder / "stacks"
            job.until(lambda: any(" Reading " in line for _, line in job.lines))
            before, threads, began = _threads(process), {}, sum(process.cpu_times()[:2])
            options = ["--gil", "--nonblocking", "--format=raw", f"--rate={_SAMPLES_A_SECOND}"]
            command = [spy, "record", f"--pid={job.pid}", f"--output={stacks}", *options]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sampler:

                def is_committed():
                    threads.update(_threads(process))  # A reader's thread ends with its unit.
                    return sink.committed() >= source.work.rows

                job.until(is_committed)
                seconds = sum(process.cpu_times()[:2]) - began
                sampler.send_signal(signal.SIGINT)
            job.wait()
        samples = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    busiest = max(used - before.get(thread, 0) for thread, used in threads.items())
    return samples / _SAMPLES_A_SECOND / seconds, busiest / seconds


def _threads(process):
    return {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
