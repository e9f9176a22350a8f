"""The source's two splittable DoFns, which run its readers."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.coders import PickleCoder
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.metrics import Metrics
from apache_beam.metrics.metric import Lineage
from apache_beam.transforms.core import RestrictionProvider
from apache_beam.utils.timestamp import Duration

from beam_cdc.transforms.graph.source_link import Needs
from beam_cdc.transforms.model.slices import Slice
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.sdf.emitter import Emitter
from beam_cdc.transforms.mysql.sdf.reader_thread import release
from beam_cdc.transforms.mysql.sdf.restriction import ReaderCursor, Readers, ReadersTracker
from beam_cdc.transforms.mysql.sdf.watermark import (
    WINDOW_TICK_SECONDS,
    CommitWatermark,
    Prompts,
    Watermark,
)
from beam_cdc.transforms.wording import library_errors

_ROWS = Metrics.counter("beam_cdc", "rows_read")
_ZERO_DATES = Metrics.counter("beam_cdc", "zero_dates")
_LAG = Metrics.gauge("beam_cdc", "lag_ms")

_NO_NEEDS = Needs()
_TRACKER = beam.DoFn.RestrictionParam()
_WATERMARK = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class _SplittableReader(beam.DoFn, RestrictionProvider):  # type: ignore[misc]
    """A splittable DoFn whose restriction is a set of readers, each with its cursor.

    Args:
      spread: Each element is one reader, which a runner can place on any worker. Flink keeps all
        restrictions of one element in one subtask.
        Otherwise all start in one restriction and run as threads, because local runners process
        restrictions one after another.
      paces_itself: The runner resumes a call at once, whatever delay was asked for. Flink does when
        it has no checkpoints.
    """

    bounded: bool

    def __init__(self, config: SourceConfig, spread: bool, paces_itself: bool = False) -> None:
        if spread:
            # A reader that moves to another worker leaves its old binlog stream open for a while.
            # MySQL ends a stream when another has the same replica id, so each takes a random one.
            own = (replace(s, server=replace(s.server, server_id=None)) for s in config.sources)
            server = replace(config.server, server_id=None)
            config = replace(config, server=server, sources=tuple(own))
        self._config = config
        self._spread = spread
        self._paces_itself = paces_itself
        self._pauses: list[float] = []
        self._prompts = Prompts(config.state_dir, config.run)
        self._addresses = {each.source_name: str(each.server) for each in config.per_source()}

    def initial_restriction(self, index: int) -> Readers:
        indexes = [index] if self._spread else range(self._config.parallelism)
        return tuple(map(ReaderCursor, indexes))

    def create_tracker(self, restriction: Readers) -> ReadersTracker:
        return ReadersTracker(restriction, self.bounded)

    def restriction_size(self, _index: int, restriction: Readers) -> int:
        return len(restriction)

    def restriction_coder(self) -> PickleCoder:
        return PickleCoder()

    def finish_bundle(self) -> None:
        """Pauses if every call in the bundle asked for that. In a call, it would hold up others."""
        pauses, self._pauses = self._pauses, []
        time.sleep(min(pauses, default=0.0))

    def teardown(self) -> None:
        release(self._config.run)

    def _read(self, needs: Needs, tracker: Any, estimator: Any) -> Iterator[Any]:
        config = _config_for(self._config, needs)
        watermark, on_sent = Watermark(estimator), None
        if needs.commit_times and any(not c.reader for c in tracker.current_restriction()):
            watermark = following = CommitWatermark(estimator)  # Only reader 0 reads the binlog.
            # A run that ends by itself can hold its watermark until then, so that nothing is late.
            on_sent = None if self.bounded or config.ends_by_itself else following.follow
        emitter = Emitter(config, tracker, snapshot_only=self.bounded, on_sent=on_sent)
        has_sent = False
        with library_errors(config.from_keywords):
            for slice_ in emitter.slices():
                has_sent = True
                self._measure(slice_)
                yield watermark.stamp(slice_)
        if isinstance(watermark, CommitWatermark) and self._paces_itself:
            yield from map(watermark.stamp, self._prompts.empty_slices(has_sent))
        elif needs.side_inputs:
            self._prompts.nudge(watermark)
        watermark.publish()
        if emitter.resume_in is None:
            return
        if self._paces_itself:
            self._pauses.append(0.0 if has_sent else emitter.resume_in)  # Output waits for it.
        else:
            time.sleep(min(emitter.resume_in, 0.01))  # Local runners ignore the delay below.
        tracker.defer_remainder(Duration(0.0 if self._paces_itself else emitter.resume_in))

    def _measure(self, slice_: Slice) -> None:
        report = slice_.outcome.report
        _ROWS.inc(sum(report.rows.values()))
        _ZERO_DATES.inc(report.zero_dates)
        if report.lag is not None:
            _LAG.set(int(report.lag * 1000))
        for table in (event.table.id for event in slice_.events):
            Lineage.sources().add("mysql", self._addresses[table.server], *table.local)


class BoundedRead(_SplittableReader):
    """The DoFn of `ReadSnapshot`, which ends when the first snapshot is committed."""

    bounded = True

    def process(
        self,
        _index: int,
        needs: Needs = _NO_NEEDS,
        tracker: Any = _TRACKER,
        watermark: Any = _WATERMARK,
    ) -> Iterator[Slice]:
        yield from self._read(needs, tracker, watermark)


class UnboundedRead(_SplittableReader):
    """The DoFn of the other sources. It reads any key ranges that are left, and the binlog."""

    bounded = False

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        _index: int,
        needs: Needs = _NO_NEEDS,
        tracker: Any = _TRACKER,
        watermark: Any = _WATERMARK,
    ) -> Iterator[Slice]:
        yield from self._read(needs, tracker, watermark)


def _config_for(config: SourceConfig, needs: Needs) -> SourceConfig:
    """Returns the source's settings, completed by what the later steps ask of it."""
    return replace(
        config,
        column_policy=needs.column_policy,
        sends_sizes=needs.sizes,
        history=needs.history or config.history,
        tick_seconds=WINDOW_TICK_SECONDS if needs.windows else config.tick_seconds,
    )
