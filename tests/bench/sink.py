"""The emulator in a process of its own, and its counters."""

import http.client
import json
from contextlib import closing, contextmanager

from tests.bench.process import COMMAND, program, running


class Sink:
    def __init__(self, port):
        self.port = port

    def stats(self, name):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", f"/stats/{name}")
            return json.load(connection.getresponse())

    def committed(self):
        """Returns the records committed since the emulator started."""
        return sum(self.stats("committed").values())


@contextmanager
def emulator(port, folder, latency=0, store=False, time_scale=0):
    """Yields a `Sink`. It keeps rows only with `store`, and delays requests by `latency` s.

    With a `time_scale` it is realistic, and its delays are multiplied by that.
    """
    folder.mkdir(exist_ok=True)
    data = folder / "sink"
    if latency:
        command = program("distant_sink", port, data, latency)
    else:
        command = [COMMAND, "emulator", "--port", port, "--data-dir", data]
        command += [] if store else ["--discard"]
        command += ["--realistic", "--time-scale", time_scale] if time_scale else []
    with running(command) as child:
        child.until(lambda: any("listening" in line for _, line in child.lines))
        yield Sink(port)
        child.stop()
