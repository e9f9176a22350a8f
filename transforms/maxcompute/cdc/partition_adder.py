"""Adds missing partitions in the background, since a statement can take many seconds."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from functools import lru_cache
from itertools import islice

from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.maxcompute.background import BackgroundPool
from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.tables.statements import (
    MOST_ADDED_PARTITIONS,
    add_missing_partitions,
)
from beam_cdc.transforms.model.names import TableId


class PartitionAdder:
    """Runs one statement at a time on each table, for all the partitions that are due by then."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pool = BackgroundPool(client.settings.commit_threads)
        self._lock = threading.Lock()
        self._due: dict[TableId, dict[str, Future[None]]] = {}
        self._errors: dict[TableId, Exception] = {}

    def ensure(self, table: TableId, partitions: Iterable[str]) -> list[Future[None]]:
        """Starts to add those partitions that the table lacks, and returns a future for each."""
        with self._lock:
            if table not in self._due:
                self._pool.submit(self._work, table)
            due = self._due.setdefault(table, {})
            return [due.setdefault(partition, Future()) for partition in partitions]

    def take_error(self, table: TableId) -> Exception | None:
        """Returns, once, the lasting error of the table's last statement.

        The caller that asked for the statement has usually stopped waiting by the time it fails.
        """
        return self._errors.pop(table, None)

    def _work(self, table: TableId) -> None:
        while True:
            with self._lock:
                partitions = list(islice(self._due[table], MOST_ADDED_PARTITIONS))
                if not partitions:
                    del self._due[table]
                    return
            failure = None
            self._errors.pop(table, None)
            try:
                add_missing_partitions(self._client, table, partitions)
            except Exception as error:
                failure = error
                if not isinstance(error, TransientError):
                    self._errors[table] = error
            with self._lock:
                futures = [self._due[table].pop(partition) for partition in partitions]
            for future in futures:
                if failure:
                    future.set_exception(failure)
                else:
                    future.set_result(None)


adder_for = lru_cache(maxsize=64)(PartitionAdder)
"""Returns this process's adder for a client."""
