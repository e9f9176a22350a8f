"""`python -m tests.jobs.apart run ...`: the command, with its work torn apart as on a cluster.

Prism gives each environment one worker process. So writers and committer get environments of their
own, and the source moves each lane to the other of two processes after every slice. Both note in
$APART_LOG what they have sent.
"""

import multiprocessing
import os
import threading
from functools import cache
from pathlib import Path

import apache_beam as beam
from apache_beam.runners.worker import sdk_worker
from apache_beam.transforms.resources import parse_resource_hints

from beam_cdc.transforms.mysql import source
from beam_cdc.transforms.mysql.sdf import dofns, reader_thread
from beam_cdc.transforms.mysql.sdf.emitter import Emitter

_STAGES = {"/Write": "1GB", "/Commit": "2GB"}
_turn = threading.Lock()

# Prism keeps one table of metric ids for all of a job's workers, and panics when two use the same.
sdk_worker.SHORT_ID_CACHE._last_short_id = os.getpid() << 16


def note(*words):
    with Path(os.environ["APART_LOG"]).open("a") as log:
        print(os.getpid(), *words, file=log)


class NotingPump(Emitter):
    def __init__(self, config, tracker, **options):
        super().__init__(config, tracker, **options)
        note("lanes", len(self._cursors))

    def _send(self, cursor, step, taken=True):
        note("slice", cursor.unit, cursor.reader, cursor.number, type(cursor.rest).__name__)
        self._deadline = 0.0
        return super()._send(cursor, step, taken)


class FarTracker:
    def __init__(self, pipe):
        self._pipe = pipe

    def current_restriction(self):
        return self._ask("current_restriction")

    def try_claim(self, position):
        return self._ask("try_claim", position)

    def _ask(self, *call):
        self._pipe.send(call)
        return self._pipe.recv()


def serve(pipe):
    while True:
        try:
            config, options = pipe.recv()
        except EOFError:
            return reader_thread.release()
        pump = NotingPump(config, FarTracker(pipe), **options)
        for piece in pump.slices():
            pipe.send(("slice", piece))
        pipe.send(("end", pump.resume_in))


@cache
def other_process():
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    context.Process(target=serve, args=(far,), daemon=True).start()
    far.close()
    return near


class HoppingPump:
    def __init__(self, config, tracker, **options):
        self._config, self._tracker, self._options = config, tracker, options
        self.resume_in = None

    def slices(self):
        (cursor, *_) = self._tracker.current_restriction()
        if (cursor.reader + cursor.number) % 2:
            with _turn:
                yield from self._afar(other_process())
        else:
            pump = NotingPump(self._config, self._tracker, **self._options)
            yield from pump.slices()
            self.resume_in = pump.resume_in

    def _afar(self, pipe):
        pipe.send((self._config, self._options))
        while True:
            kind, *values = pipe.recv()
            if kind == "end":
                (self.resume_in,) = values
                return
            if kind == "slice":
                yield values[0]
            else:
                pipe.send(getattr(self._tracker, kind)(*values))


class Hopping:
    def setup(self):
        dofns.Emitter = HoppingPump


class BoundedRead(Hopping, dofns.BoundedRead):
    pass


class UnboundedRead(Hopping, dofns.UnboundedRead):
    pass


class Placing(beam.pipeline.PipelineVisitor):
    def visit_transform(self, node):
        for ending, memory in _STAGES.items():
            if node.full_label.endswith(ending):
                node.resource_hints |= parse_resource_hints({"min_ram": memory})


def main():
    from beam_cdc.pipelines import cli

    run = beam.Pipeline.run

    def placed(pipeline, *arguments):
        pipeline.visit(Placing())
        return run(pipeline, *arguments)

    beam.Pipeline.run = placed
    source.ReadSnapshot._reader, source.ReadBinlog._reader = BoundedRead, UnboundedRead
    cli.main()


if __name__ == "__main__":
    from tests.jobs import apart

    apart.main()
