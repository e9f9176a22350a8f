"""The source's watermark, the timestamps of its slices, and what keeps a runner acting on them."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from beam_cdc.transforms.model.slices import SequenceId, Slice
from beam_cdc.transforms.mysql.servers.unit import ServersTask
from beam_cdc.transforms.mysql.state.context import Task
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.binlog import BinlogTask

_MILLI = 1000
_SLACK_SECONDS = 3.0
"""A position's time is rounded up by a second, slices take a second, and clocks are not exact."""
WINDOW_TICK_SECONDS = 1.0
"""How often a quiet binlog moves the watermark, if windows wait for it."""
_NUDGE_SECONDS = 0.2
"""How often a watermark is nudged. One that is held uses up its slack in 10 minutes."""
_EMPTY_SLICE_SECONDS = 0.5


def progresses_in(task: Task | None) -> list[Progress | None]:
    """Returns how far each server has come, if this is the rest of a task that reads binlogs."""
    if isinstance(task, ServersTask):
        shares = task.shares.values()
        return [next(iter(progresses_in(share.rest)), share.progress) for share in shares]
    return [task.progress] if isinstance(task, BinlogTask) else []


def _sent_until(progress: Progress) -> float:
    """Returns the server's time before which every change has been sent, or 0 if that is unknown.

    A table that has to be read again holds nothing back, as it goes on from the binlog's end.
    """
    behind = [
        record.position.time
        for record in progress.tables.values()
        if record.position and record.position < progress.position and not record.parking
    ]
    earliest = min([progress.position.time, *behind])
    return earliest and earliest + progress.clock_offset


class Watermark:
    """The watermark during one call. It is the time of reading, which needs no care.

    Args:
      estimator: The call's `ManualWatermarkEstimator`.
    """

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._micros: int = max((estimator.current_watermark() or Timestamp(0)).micros, 0)

    def stamp(self, slice_: Slice) -> Any:
        """Returns the slice with its timestamp.

        Runners that sort by time keep slices with rising timestamps in order, so the consumer has
        fewer to hold back.
        """
        micros = self._timestamp(slice_)
        return TimestampedValue(replace(slice_, timestamp=micros), Timestamp(micros=micros))

    def publish(self) -> None:
        """Tells the runner, at the end of the call."""
        self._estimator.set_watermark(Timestamp(micros=self._now()))

    def nudge(self) -> None:
        """Moves the watermark by the least that a runner notices."""
        self._micros += _MILLI

    def _timestamp(self, slice_: Slice) -> int:
        return self._now()

    def _now(self) -> int:
        self._micros = max(self._micros, time.time_ns() // 1000)
        return self._micros


class CommitWatermark(Watermark):
    """A watermark that stays below the commit times of the changes that are still to come."""

    def follow(self, progresses: Iterable[Progress | None]) -> None:
        """Takes note that each server's changes have been sent up to its progress."""
        sent = min((_sent_until(each) if each else 0.0 for each in progresses), default=0.0)
        self._micros = max(self._micros, int((sent - _SLACK_SECONDS) * 1000) * _MILLI)

    def publish(self) -> None:
        self._estimator.set_watermark(Timestamp(micros=self._micros))

    def _timestamp(self, slice_: Slice) -> int:
        return self._micros + min(slice_.sequence.number, 999) * _MILLI


class Prompts:
    """Keeps a runner at work on the later steps while the source waits for them.

    Unlike a `Watermark`, it lasts from one call of the DoFn to the next.
    """

    def __init__(self, state_dir: str, run: str) -> None:
        self._outdated = SequenceId(state_dir, run, -2, 0, 0, 0, "", "")  # No unit has that number.
        self._sent_at = self._nudged_at = 0.0

    def empty_slices(self, has_sent: bool) -> list[Slice]:
        """Returns an empty slice now and then while nothing else is sent. The consumer drops it.

        Flink keeps back the output that coincides with its checkpoint until the step gets another
        element or watermark. That output may be the ack that the source is waiting for.
        """
        now = time.monotonic()
        is_due = not has_sent and now > self._sent_at + _EMPTY_SLICE_SECONDS
        if has_sent or is_due:
            self._sent_at = now
        return [Slice(self._outdated)] if is_due else []

    def nudge(self, watermark: Watermark) -> None:
        """Moves the watermark now and then, as Prism runs a step with a side input only then."""
        if (now := time.monotonic()) > self._nudged_at + _NUDGE_SECONDS:
            self._nudged_at = now
            watermark.nudge()
