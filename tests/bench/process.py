"""Runs a contender, and records its output and its peak memory."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path

import click
import platformdirs

COMMAND = Path(sys.executable).with_name("beam-cdc")
_TIMEOUT = 1800  # Seconds.

Run = namedtuple("Run", "rows_per_second peak_mb commits_in_flight", defaults=[0])


def program(name, *arguments):
    """Returns the command for a module of tests.bench.programs."""
    return [sys.executable, "-m", f"tests.bench.programs.{name}", *arguments]


def installed(requirement):
    """Returns a folder with a package, which is kept out of the environment."""
    folder = platformdirs.user_cache_path("beam-cdc") / re.sub(r"\W+", "-", requirement)
    if not folder.exists():
        watch([sys.executable, "-m", "pip", "install", "--no-deps", "-t", folder, requirement])
    return folder


def with_package(requirement, command):
    """Returns the command with such a package on its path."""
    folders = [str(installed(requirement)), *filter(None, [os.environ.get("PYTHONPATH")])]
    return ["env", f"PYTHONPATH={os.pathsep.join(folders)}", *command]


class Child:
    """A running command. `lines` has each line of its output with its time."""

    def __init__(self, process):
        self.pid = process.pid
        self.started = time.monotonic()
        self.lines = []
        self.peak_mb = None  # This is known once the command has ended.
        self._process = process
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout or self._process.stderr:
            self.lines.append((time.monotonic(), line.rstrip()))

    def ended(self):
        """Returns whether the command has ended, and raises if it has failed."""
        if self.peak_mb is None:
            ended, status, usage = os.wait4(self.pid, os.WNOHANG)
            if ended:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
                self._reader.join()
                if status:
                    raise self.failure("failed")
        return self.peak_mb is not None

    def until(self, condition, timeout=_TIMEOUT):
        """Tests the condition every 25 ms, and returns the time at which it first held."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.ended()
            if condition():
                return time.monotonic()
            if ended or time.monotonic() > deadline:
                raise self.failure("ended too soon" if ended else f"took over {timeout} s")
            time.sleep(0.025)

    def wait(self, poll=lambda: None):
        """Calls `poll` every 25 ms, and once more after the end."""

        def over():
            poll()
            return self.peak_mb is not None

        self.until(over)

    def stop(self):
        """Asks the command to end, and waits for that."""
        if not self.ended():
            os.kill(self.pid, signal.SIGTERM)
        self.wait()

    def kill(self):
        self._process.kill()
        self._reader.join()

    def failure(self, outcome):
        tail = [line for _, line in self.lines[-30:]]
        return click.ClickException("\n".join([f"{self._process.args[0]} {outcome}:", *tail]))


@contextmanager
def running(command, discard_output=False):
    """Yields a `Child`, which is killed if it outlasts the block."""
    with subprocess.Popen(
        [str(part) for part in command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL if discard_output else subprocess.PIPE,
        stderr=subprocess.PIPE if discard_output else subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        child = Child(process)
        try:
            yield child
        finally:
            child.kill()


def watch(command, discard_output=False):
    """Runs a command to its end. Returns each line with its time, and the peak RSS in MB."""
    with running(command, discard_output) as child:
        child.wait()
    return child.lines, child.peak_mb


def began_reading(lines):
    """Returns the time at which beam-cdc's start-up was over."""
    for moment, line in lines:
        if re.search(r"(^|\s)Reading\b", line):
            return moment
    raise click.ClickException('beam-cdc logged no line that starts with "Reading"')


def reported(lines, word):
    """Returns the time and the numbers of each line that starts with this word."""
    found = ((moment, line.split()) for moment, line in lines)
    return [(moment, *map(float, parts[1:])) for moment, parts in found if parts[:1] == [word]]


def check_count(who, counted, rows):
    if counted != rows:
        raise click.ClickException(f"{who} counted {counted:,.0f} rows of {rows:,}")
