"""A job with spread readers, which prints each reader's rows.

Arguments: JOB.yaml STATE [BEAM OPTIONS].
"""

import os
import sys
import threading

import apache_beam as beam

from beam_cdc.pipelines.jobfile import load_job
from beam_cdc.pipelines.launch.launcher import Launch
from beam_cdc.pipelines.sync import source_config_of
from beam_cdc.transforms import EvolveSchema, ReadFromMySQL, WriteToMaxCompute


def note_reader(element):
    os.write(
        1,
        f"READER {element.sequence.reader} {sum(element.outcome.report.rows.values())}\n".encode(),
    )
    return element


@beam.ptransform_fn
def spread_job(begin, job, config):
    sink = WriteToMaxCompute(job.sink, writers=job.parallelism)
    slices = begin | ReadFromMySQL(config, spread=True) | beam.Map(note_reader)
    return (slices | EvolveSchema(sink) | sink).commits


if __name__ == "__main__":
    path, state, *beam_options = sys.argv[1:]
    job = load_job(path)
    config = source_config_of(job, state, until_caught_up=True)
    with Launch(job.name, config, beam_options) as launch:
        launch.run(spread_job(job, config), threading.Event())
