"""A thread pool for requests whose caller may stop waiting for them."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 0.2


class BackgroundPool:
    """Runs up to `size` tasks at once.

    Unlike those of a `ThreadPoolExecutor`, its threads end soon after they are idle and never keep
    the process from exiting. So a task must be safe to cut off at any point.
    """

    def __init__(self, size: int) -> None:
        self._spare_threads = size
        self._idle_threads = 0
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._has_tasks = threading.Condition(threading.Lock())

    def submit(self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        """Queues a call, and returns the future of its result."""
        future: Future[T] = Future()
        with self._has_tasks:
            self._queue.append((future, partial(task, *arguments)))
            self._has_tasks.notify()
            if len(self._queue) <= self._idle_threads or not self._spare_threads:
                return future
            self._spare_threads -= 1
        threading.Thread(target=self._work, name="beam-cdc-background", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            with self._has_tasks:
                self._idle_threads += 1
                self._has_tasks.wait_for(lambda: self._queue, _IDLE_SECONDS)
                self._idle_threads -= 1
                if not self._queue:
                    self._spare_threads += 1
                    return
                future, task = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)
