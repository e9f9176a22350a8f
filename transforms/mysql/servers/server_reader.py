"""Runs one server's coordinator and tasks in a thread, which can outlast a unit."""

import math
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import cast

from beam_cdc.transforms.mysql.client.connection import Connection, mysql_errors
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.servers.naming import logging_as
from beam_cdc.transforms.mysql.state.context import ReaderContext, Step, Task
from beam_cdc.transforms.mysql.state.progress import Progress, shortest_turn
from beam_cdc.transforms.mysql.tasks.binlog import BinlogTask
from beam_cdc.transforms.mysql.tasks.coordinator import Coordinator
from beam_cdc.transforms.mysql.tasks.snapshot import SnapshotTask
from beam_cdc.transforms.mysql.tasks.waiting import WaitTask
from beam_cdc.transforms.mysql.tasks.wave_planner import wave_task


@dataclass(frozen=True)
class Share:
    """How far one server has come in a unit. It is pickled into the DoFn's restriction.

    Attributes:
      progress: The server's progress before the unit.
      rest: What remains of its task, once that has started. It `repeats` as in `Step`.
      has_sent: The unit has rows or replies of this server, and so needs its end marker.
      boundary: The last `rest` that stands for exactly the rows that were sent, if there is one.
      end: Its last step, without the rows.
    """

    progress: Progress | None
    rest: Task | None = None
    repeats: bool = False
    has_sent: bool = False
    boundary: BinlogTask | SnapshotTask | None = None
    end: Step | None = None
    lag: float | None = None

    def after(self, step: Step) -> "Share":
        """Returns the share once this step has been sent."""
        sends = bool(step.replies) or any(changes.rows.num_rows for changes in step.changes)
        boundary = None if sends else self.boundary
        if not step.repeats and isinstance(step.rest, BinlogTask | SnapshotTask):
            boundary = step.rest
        return Share(
            self.progress,
            step.rest,
            step.repeats,
            self.has_sent or sends,
            boundary,
            None if step.end_marker is None else replace(step, changes=(), replies=()),
            self.lag if step.lag is None else step.lag,
        )


class _WatchedContext(ReaderContext):
    """Notes when it last handed out its connection, which shows that a slow task is at work."""

    used_at = 0.0

    @property
    def connection(self) -> Connection:
        connection, self.used_at = super().connection, time.time()
        return connection


class _Work(threading.Thread):
    """Makes items, one ahead of their taker. Once cancelled, it closes its context as it ends."""

    def __init__(
        self,
        context: ReaderContext,
        items: Callable[[], Iterable[Step | Task]],
        wake: threading.Event,
    ) -> None:
        super().__init__(name=f"beam-cdc-server-{context.config.source_name}", daemon=True)
        self.items: queue.Queue[Step | Task | Exception] = queue.Queue(maxsize=1)
        self._context = context
        self._make = items
        self._wake = wake
        self._lock = threading.Lock()
        self._is_cancelled = self._has_ended = False

    def run(self) -> None:
        config = self._context.config
        try:
            with logging_as(config.source_name), mysql_errors(config.server):
                for item in self._make():
                    if not self._offer(item):
                        break
        except Exception as error:  # It is raised again in the taker's thread.
            self._offer(error)
        with self._lock:
            self._has_ended = True
        if self._is_cancelled:
            self._context.close()

    def cancel(self) -> None:
        """Returns at once, since the thread may be blocked for minutes."""
        with self._lock:
            self._is_cancelled = True
            if self._has_ended:
                self._context.close()
        self._context.stopping.set()

    def _offer(self, item: Step | Task | Exception) -> bool:
        while not self._is_cancelled:
            with suppress(queue.Full):
                self.items.put(item, timeout=0.2)
                self._wake.set()
                return True
        return False


class ServerReader:
    """One server's connections, and its work in the live unit.

    A server that has sent no rows can be left out of a unit. Its work then goes on in the next,
    provided that it still starts from the same progress. So a slow server loses nothing.

    Attributes:
      offline: A context for the work on the server's state that must not wait for MySQL.
      choice: The task that the coordinator has chosen, until it is started.
      passes: In how many units that task has not been started.
      heard: When the server last answered, or was given work.
      is_late: It was left out for being silent, and is not waited for until it has answered.
      failures: How many of its tries in a row have failed. The next is at `retry_at`.
    """

    def __init__(self, config: SourceConfig, wake: threading.Event) -> None:
        self.config = config
        self.name = config.source_name
        self.offline = ReaderContext(config)
        self.share = Share(None)
        self.choice: Task | None = None
        self.passes = self.failures = 0
        self.heard = self.retry_at = 0.0
        self.is_late = False
        self._context = _WatchedContext(config)
        self._work: _Work | None = None
        self._wake = wake
        self._started = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self._work or self.choice or self.share.end)

    @property
    def is_choosing(self) -> bool:
        return self._work is not None and self.share.rest is None

    @property
    def is_reading(self) -> bool:
        """Whether it runs a task that may send rows."""
        return self.share.rest is not None and not isinstance(self.share.rest, WaitTask)

    @property
    def has_news(self) -> bool:
        """Whether `take` has something."""
        return self._work is not None and not self._work.items.empty()

    @property
    def silence(self) -> float:
        """For how many seconds it has not answered, apart from any time left in its turn."""
        end_by = self._context.end_by
        return time.time() - max(self.heard, end_by if end_by < math.inf else 0.0)

    @property
    def stillness(self) -> float:
        """Like `silence`, but the start of another query counts as an answer too."""
        return min(self.silence, time.time() - self._context.used_at)

    def enter(self, share: Share, unit: int) -> None:
        """Begins a unit, or goes on in one that another thread or process has begun."""
        self.offline.unit, known = unit, self.share
        is_untouched = not (known.has_sent or known.end or share.rest or share.end)
        if is_untouched and known.progress == share.progress:
            self.passes += 1
            return
        self.drop()
        self.share = share
        if task := share.rest:
            if share.repeats and isinstance(task, BinlogTask):
                task = task.through_transaction()
            self._context.unit = unit
            self._run(task)

    def choose(self, early_binlog: bool) -> None:
        """Has the coordinator find the server's next task."""
        context, progress = self._context, self.share.progress
        context.unit, context.end_by = self.offline.unit, math.inf
        self.passes = 0
        if progress and progress.wave:
            self.choice = wave_task(self.config, progress, 0, early_binlog)
        else:
            self._begin(lambda: [Coordinator(progress, early_binlog).choose(context)])

    def start(self) -> None:
        """Starts the task that was chosen. It gets a whole turn, however long it has waited."""
        task, self.choice = self.choice, None
        assert task is not None
        if isinstance(task, BinlogTask | SnapshotTask):
            least = time.time() + shortest_turn(self.config.commit_interval)
            task = replace(task, deadline=max(task.deadline, least))
        self._run(task)

    def hurry(self, *, stopping: bool) -> None:
        """Asks the task to end once it has had its turn, or at once if the job is stopping."""
        if stopping:
            self._context.stopping.set()
        turn = 0.0 if stopping else shortest_turn(self.config.commit_interval)
        self._context.end_by = min(self._context.end_by, max(time.time(), self._started + turn))

    def take(self) -> Step | None:
        """Returns the next step if it is ready. Raises what the coordinator or the task raised."""
        if self._work is None or not self.has_news:
            return None
        item = self._work.items.get_nowait()
        self.heard, self.is_late = time.time(), False
        if isinstance(item, Exception):
            raise item
        if not (isinstance(item, Step) and item.rest):
            self._work.join()
            self._work = None
        if not isinstance(item, Step):
            self.choice = item
            return None
        self.share = self.share.after(item)
        return item

    def withdraw(self) -> bool:
        """Ends the server's work without asking it. Returns False if the unit is unsound then."""
        share = self.share
        self.close()
        if not share.has_sent:
            self.share = Share(share.progress)
        elif share.boundary:
            end = share.boundary.cut_short(self.offline)
            self.share = share.after(Step(end_marker=end.end_marker()))
        return not share.has_sent or share.boundary is not None

    def drop(self) -> None:
        """Forgets its work. The connections stay open, unless a thread is using them."""
        self.choice = None
        if self._work:
            self.close()

    def close(self) -> None:
        """Drops the work and the connections, without waiting for a thread that is blocked."""
        old, self._context = self._context, _WatchedContext(self.config)
        work, self._work, self.choice = self._work, None, None
        if work:
            work.cancel()
        else:
            old.close()

    def _run(self, task: Task) -> None:
        context = self._context
        context.end_by, self._started = math.inf, time.time()
        self.share = replace(self.share, rest=task)

        def steps() -> Generator[Step]:
            with closing(cast(Generator[Step], task.run(context))) as running:
                yield from running

        self._begin(steps)

    def _begin(self, items: Callable[[], Iterable[Step | Task]]) -> None:
        self.heard = self.heard if self.is_late else time.time()
        self._work = _Work(self._context, items, self._wake)
        self._work.start()
