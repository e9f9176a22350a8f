"""A job with spread readers, which prints each reader's rows and what a runner would shuffle.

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
from beam_cdc.transforms.commit.committer import commit_units
from beam_cdc.transforms.maxcompute import sink as writing
from beam_cdc.transforms.maxcompute.cdc.pieces import Piece
from beam_cdc.transforms.maxcompute.cdc.splitter import SplitByBucket


def weigh(element, kind):
    coder = beam.coders.registry.get_coder(kind)
    os.write(1, f"SHUFFLED {len(coder.encode(element))}\n".encode())
    return element


def note_reader(element):
    os.write(
        1,
        f"READER {element.sequence.reader} {sum(element.outcome.report.rows.values())}\n".encode(),
    )
    return element


class WeighedSplit(SplitByBucket):
    def process(self, element):
        return (weigh(keyed, beam.typehints.KV[int, Piece]) for keyed in super().process(element))


def commit_weighed(acks, *arguments):
    kind = acks.element_type
    weighing = beam.Map(weigh, kind).with_output_types(kind)
    return commit_units(acks | weighing, *arguments)


@beam.ptransform_fn
def spread_job(begin, job, config):
    sink = WriteToMaxCompute(job.sink, writers=job.parallelism)
    slices = begin | ReadFromMySQL(config, spread=True) | beam.Map(note_reader)
    return (slices | EvolveSchema(sink) | sink).commits


if __name__ == "__main__":
    path, state, *beam_options = sys.argv[1:]
    writing.SplitByBucket, writing.commit_units = WeighedSplit, commit_weighed
    job = load_job(path)
    config = source_config_of(job, state, until_caught_up=True)
    with Launch(job.name, config, beam_options) as launch:
        launch.run(spread_job(job, config), threading.Event())
