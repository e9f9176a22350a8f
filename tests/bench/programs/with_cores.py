"""`beam-cdc` with the threads that it would have on a larger machine. Arguments: CORES ARGS..."""

import os
import sys

from beam_cdc.pipelines.__main__ import start

if __name__ == "__main__":
    cores = int(sys.argv.pop(1))
    os.cpu_count = lambda: cores
    start()
