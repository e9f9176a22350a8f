"""Decides which searches and resnapshots begin now, and puts off those that the budget forbids.

A table whose repair is put off goes on following the binlog. That is right for the same reason that
a long unit is: dirty rows are named by values, and the repair reads them as they are by then.
"""

import logging
import math
import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

import pyarrow as pa

from beam_cdc.transforms.model.costs import size_text
from beam_cdc.transforms.model.events import Event, MeasureTable
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.schema.foreign_keys import ForeignKeyGraph, cascading
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.snapshot.estimates import estimates
from beam_cdc.transforms.mysql.state.completeness import complete_until, job_complete_until
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.spending import Grant, SinkSize
from beam_cdc.transforms.mysql.state.table_record import Postponement, TableRecord
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.state.waiters import waiters

_log = logging.getLogger(__name__)
_FRESH_SECONDS = 60.0
"""Work begins only on a size that is no older than this."""
_REMEASURE_SECONDS = 3600.0
"""Work that is put off has its table measured this often."""
_SEARCH_MARGIN = 4
"""Keys compress less than other columns. This allows for that until a search has been billed."""
_TEXT_BYTES = 16
_COMPRESSION = 5  # Alibaba names this as typical.


class _Verdict(Enum):
    BEGIN = auto()
    MEASURE = auto()
    WAIT = auto()


class Budget:
    """The decisions at the start of one unit.

    Attributes:
      events: Those that measure the tables whose price has to be known first.
    """

    def __init__(self, context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
        self.events: list[Event] = []
        self._context = context
        self._progress = progress
        self._history = history
        self._now = time.time()
        self._measuring: set[TableId] = set()
        self._asked = self._waited_for()

    def begin(self, *, is_new_run: bool) -> None:
        """Ends the grants of finished work, and passes on what parked tables owed."""
        progress = self._progress
        if is_new_run:
            self._book_interrupted_work()
        spending = progress.spending.paid_off(self._now)
        progress.spending = replace(
            spending,
            searching={t: g for t, g in spending.searching.items() if progress[t].repair},
            reading={t: g for t, g in spending.reading.items() if _is_read(progress[t])},
            demanded=frozenset(t for t in spending.demanded if _is_owing(progress[t])),
            sizes={t: size for t, size in spending.sizes.items() if self._is_needed(t, size)},
        )
        for table, record in list(progress.tables.items()):
            if record.postponement and not _is_owing(record):
                progress.update(table, postponement=None)
            if record.owes_descendants:
                progress.update(table, owes_descendants=False)
                if table in self._history.definitions:
                    tracker = DirtyRowTracker(self._context, progress, self._history)
                    tracker.give_up(table, f"a cascade may have run through {table}")

    def recall(self, waiting: Collection[TableId]) -> None:
        """Turns deferred dirty rows into repairs where those need wait no longer.

        Args:
          waiting: The tables of the groups that wait for the sink.
        """
        progress = self._progress
        owing = [t for t, record in progress.tables.items() if record.deferred and t not in waiting]
        for table in self.oldest_first(owing):
            repair = progress[table].repair
            if not (repair and repair.asked) and self._search_verdict(table) is not _Verdict.WAIT:
                self._tracker.recall(table)

    def oldest_first(self, tables: Iterable[TableId]) -> list[TableId]:
        """Sorts tables by how long their work has been put off."""
        return sorted(tables, key=self._owed_since)

    def allows_search(self, table: TableId) -> bool:
        """Grants a table's search. Otherwise it has the table measured, or defers its rows."""
        progress, verdict = self._progress, self._search_verdict(table)
        price, sink = self._search_price(table), self._size(table).sink
        if verdict is _Verdict.MEASURE:
            self._measure([table])
        elif verdict is _Verdict.WAIT:
            self._tracker.defer(table)
            if progress[table].deferred:
                self._postpone(table, "repair", price)
        else:
            grant = Grant(is_asked=True) if self._is_asked(table) else Grant(price, sink)
            searching = {**progress.spending.searching, table: grant}
            progress.spending = replace(progress.spending, searching=searching)
            self._tracker.recall(table)
            if not progress[table].resnapshot:
                progress.update(table, postponement=None)
        return verdict is _Verdict.BEGIN

    def allows_resnapshot(self, table: TableId, descendants: Collection[TableId]) -> bool:
        """Grants an owed resnapshot of a table that is still following, and of its descendants."""
        progress, tables = self._progress, {table, *descendants}
        if progress[table].is_stale:
            return True
        if self._is_asked(table) or progress.spending.budget is None:
            progress.grant_resnapshots(tables)
            return True
        tables = {t for t in tables if t in self._history.captured and not progress[t].parking}
        if any(progress[each].operations for each in tables):  # They may be being measured.
            return False
        if table in progress.spending.reading:  # An ancestor's grant includes it.
            return True
        prices = {each: self._resnapshot_price(table, each) for each in tables}
        verdict = self._verdict(table, tables, sum(prices.values()))
        if verdict is _Verdict.MEASURE:
            self._measure(tables)
        elif verdict is _Verdict.WAIT:
            self._postpone(table, "re-read", sum(prices.values()))
        else:
            grants = {each: Grant(price, self._size(each).sink) for each, price in prices.items()}
            reading = {**progress.spending.reading, **grants}
            progress.spending = replace(progress.spending, reading=reading)
        return verdict is _Verdict.BEGIN

    def affordable(self, tables: Collection[TableId]) -> list[TableId]:
        """Returns those of some stale or parked tables whose resnapshot may begin.

        The tables of a cascade group, and the sources of a merged table, begin together.
        """
        progress, captured = self._progress, self._history.captured
        spending = progress.spending
        progress.grant_resnapshots(t for t in tables if t in captured and self._is_asked(t))
        late = [t for t in tables if t in captured and spending.stale_delay(t, self._now)]
        held: set[TableId] = set()
        graph = self._history.graph() if late else ForeignKeyGraph(())
        for table in late if progress.snapshot_done else ():
            merged = (t for t in tables if t in captured and _merges(self._history, t, table))
            tied = set().union(*map(graph.group, merged))
            if not (tied & {*progress.spending.reading, *spending.demanded}):
                held |= tied
        for table in held.intersection(tables):
            if progress[table].is_stale:
                self._postpone(table, "re-read", 0)
        return [table for table in tables if table not in held]

    @cached_property
    def _tracker(self) -> DirtyRowTracker:
        """Only searches may use it, as they come after all changes of the schema history."""
        return DirtyRowTracker(self._context, self._progress, self._history)

    def _is_asked(self, table: TableId) -> bool:
        grant = self._progress.spending.searching.get(table)
        is_chain = grant is not None and grant.is_asked
        return self._context.config.ends_by_itself or is_chain or table in self._asked

    def _waited_for(self) -> set[TableId]:
        """Returns the tables that keep a `wait` from ending, and removes the waits that are over.

        A table counts only once it has read the binlog far enough for one repair to suffice.
        """
        progress, state = self._progress, self._context.state.within(1.0)
        asked: set[TableId] = set()
        for name, waiter in waiters(state).items():
            late = [
                table
                for table in waiter.tables or self._times
                if self._times.get(table, math.inf) < waiter.until
                and not (progress[table].parking or progress[table].rejected)
            ]
            time_at = progress.times.time_at
            asked.update(t for t in late if time_at(progress.position_of(t)) >= waiter.until)
            if not late and job_complete_until(progress) >= waiter.until:
                state.delete([name])
        return asked.union(*map(self._history.graph().ancestors, asked)) if asked else asked

    @cached_property
    def _times(self) -> dict[TableId, float]:
        return complete_until(self._progress, self._history)

    def _search_verdict(self, table: TableId) -> _Verdict:
        if self._is_asked(table) or self._progress.spending.budget is None:
            return _Verdict.BEGIN
        # A cascade within one table takes a search for each level. And many more dirty rows would
        # take a resnapshot. Neither is helped by a pause.
        is_urgent = table in self._progress.spending.searching or self._tracker.has_many(table)
        return self._verdict(table, [table], self._search_price(table), paced=not is_urgent)

    def _verdict(
        self, table: TableId, measured: Iterable[TableId], price: int, *, paced: bool = True
    ) -> _Verdict:
        spending, now = self._progress.spending, self._now
        if table in spending.demanded:
            return _Verdict.BEGIN
        sink, since = self._size(table).sink, self._owed_since(table)
        waits = spending.delay(price, sink, since, now, paced=paced) > 0
        limit = _REMEASURE_SECONDS if waits else _FRESH_SECONDS
        if any(t in self._measuring or now - self._size(t).measured_at > limit for t in measured):
            return _Verdict.MEASURE
        return _Verdict.WAIT if waits else _Verdict.BEGIN

    def _measure(self, tables: Iterable[TableId]) -> None:
        progress = self._progress
        tables = set(tables) - self._measuring
        guesses = estimates(self._context.connection, sorted(tables)) if tables else {}
        for table in tables:
            self._measuring.add(table)
            schema = self._context.schema(self._history.definitions[table])
            self.events.append(MeasureTable(table=schema, staged=progress[table].is_staged))
            # MySQL's figure stands in if the sink does not tell the size.
            guess = guesses[table].rows * guesses[table].row_bytes if table in guesses else 0
            stored = max(self._size(table).size, guess // _COMPRESSION)
            size = replace(self._size(table), size=stored, measured_at=self._now)
            sizes = {**progress.spending.sizes, table: size}
            progress.spending = replace(progress.spending, sizes=sizes)

    def _postpone(self, table: TableId, work: str, price: int) -> None:
        known = self._progress[table].postponement
        postponement = Postponement(self._owed_since(table), price, self._size(table).sink)
        self._progress.update(table, postponement=postponement)
        if known is None:
            _log.info(
                "The %s of %s is put off to keep within `sql.scan-budget`, %s a day. "
                "`beam-cdc wait` has it done at once.",
                work,
                table,
                size_text(self._progress.spending.budget or 0),
            )

    def _owed_since(self, table: TableId) -> float:
        postponement = self._progress[table].postponement
        return postponement.since if postponement else self._now

    def _size(self, table: TableId) -> SinkSize:
        return self._progress.spending.sizes.get(table, SinkSize())

    def _search_price(self, table: TableId) -> int:
        """Returns the bytes of a search, which scans the key and the foreign keys."""
        size = self._size(table)
        if (share := size.searched) is None:
            definition = self._history.definitions[table]
            names = [*definition.key, *(n for key in cascading(definition) for n in key.columns)]
            names += self._tracker.referenced(table)
            widths = {
                f.name.lower(): _width(f.type) for f in self._context.schema(definition).columns
            }
            searched = sum(widths.get(name, 0) for name in set(map(str.lower, names)))
            share = min(_SEARCH_MARGIN * searched / sum(widths.values()), 1.0)
        return math.ceil(size.size * share)

    def _resnapshot_price(self, origin: TableId, table: TableId) -> int:
        """Returns the bytes of the overwrite, and of the backup or the old rows that it reads."""
        cause = self._progress[origin].resnapshot
        has_backup = table == origin and not (cause and cause.routine)
        return self._size(table).size * (
            1 + has_backup + (not self._history.definitions[table].key)
        )

    def _is_needed(self, table: TableId, size: SinkSize) -> bool:
        if table not in self._history.captured:
            return False
        if self._progress.spending.is_measuring or size.searched is not None:
            return True
        return self._now - size.measured_at < 2 * _REMEASURE_SECONDS

    def _book_interrupted_work(self) -> None:
        """Counts the statements that an earlier run may have run without living to report them."""
        progress = self._progress
        searching, reading = progress.spending.searching, progress.spending.reading
        lost = [g for t, g in searching.items() if (r := progress[t].repair) and not r.found]
        lost += (
            g for t, g in reading.items() if not (progress[t].snapshot or progress[t].is_stale)
        )
        for grant in lost:
            if grant.price:
                progress.spending = progress.spending.booked(grant.price, self._now, grant.sink)


def _is_read(record: TableRecord) -> bool:
    return bool(record.is_stale or record.snapshot or record.operations)


def _is_owing(record: TableRecord) -> bool:
    return bool(record.deferred or record.repair or record.resnapshot)


def _merges(history: SchemaHistory, one: TableId, other: TableId) -> bool:
    return history.captured[one].destination == history.captured[other].destination


def _width(kind: pa.DataType) -> int:
    is_fixed = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
    return max(int(kind.bit_width) // 8, 1) if is_fixed else _TEXT_BYTES
