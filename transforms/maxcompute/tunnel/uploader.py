"""Uploads that run in the background, a few at a time."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from threading import Semaphore
from typing import NamedTuple

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records
from beam_cdc.transforms.maxcompute.tunnel.session import TunnelSession, upload
from beam_cdc.transforms.model.names import TableId

_IN_FLIGHT = 8 << 20
"""Small uploads mostly wait for their answers, so more go at once, up to about so many bytes.
A thread keeps the memory of its largest upload."""


class Upload(NamedTuple):
    """One request. `number` is its bucket, or its block in a table without a key."""

    session: TunnelSession
    number: int
    parts: list[Records]


@lru_cache(maxsize=16)
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "beam-cdc-upload")


@lru_cache(maxsize=4096)
def _turns(session_id: str, threads: int) -> Semaphore:
    """Returns the limit on a session's concurrent uploads, which this process's writers share."""
    return Semaphore(threads)


class Flush:
    """A set of uploads that starts at once. After a failure, no more is sent to that table.

    Its threads share a queue, because a future for each small upload would cost as much as the
    upload itself.
    """

    def __init__(self, client: Client, uploads: Iterable[Upload]) -> None:
        self._client = client
        self._errors: dict[TableId, CdcError] = {}
        self._left = deque(sorted(uploads, key=lambda due: due.number))  # Tables take turns.
        settings = client.settings
        size = sum(len(part.data) for due in self._left for part in due.parts)
        threads = settings.upload_threads
        while threads > settings.flush_threads and threads * size > _IN_FLIGHT * len(self._left):
            threads = max(threads // 2, settings.flush_threads)
        busy = min(threads, len(self._left))
        self._futures = [_pool(threads).submit(self._work) for _ in range(busy)]

    def finish(self) -> None:
        """Waits until no upload is under way, and raises the error of one that failed."""
        for error in self.finish_each_table().values():
            raise error

    def finish_each_table(self) -> dict[TableId, CdcError]:
        """Waits until no upload is under way, and returns the error of each table that failed."""
        wait(self._futures)
        for future in self._futures:
            future.result()
        return self._errors

    def abandon(self) -> None:
        """Sends no more, and waits until no upload is under way."""
        self._left.clear()
        wait(self._futures)

    def _work(self) -> None:
        while True:
            try:
                due = self._left.popleft()
            except IndexError:
                return
            try:
                with _turns(due.session.id, self._client.settings.flush_threads):
                    self._send(due)
            except BaseException:
                self._left.clear()
                raise

    def _send(self, due: Upload) -> None:
        if due.session.table not in self._errors:
            try:
                upload(self._client, *due)
            except CdcError as error:
                self._errors.setdefault(due.session.table, error)
