"""Copies a sink table into a partition of its table of daily or hourly snapshots.

One statement writes the partition, so it appears only when it is whole, and it is never written
again. The sources of a merged table may reach the end of a period at different times. Their rows
then gather in a work table, where each server adds a mark once all of its sources are there.
"""

import hashlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from beam_cdc.transforms.errors import TableError, TransientError
from beam_cdc.transforms.maxcompute.history.companions import CompanionTables
from beam_cdc.transforms.maxcompute.operations.masking import masks
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.tables.companion_layout import AS_OF, Layout
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.literals import cast_expression, instant, text
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.events import TakePeriodicSnapshot
from beam_cdc.transforms.model.names import TableId, Target

_log = logging.getLogger(__name__)
_PART = "cdc_part"
_MOST_PARTS = 500  # One of MaxCompute's workers may write 512 dynamic partitions.

_Values = tuple[str, ...]
"""The values of a period's partition."""


class _Arrival(NamedTuple):
    """A source at the end of a period. It `is_last` if its server has no other to wait for."""

    placement: Placement
    as_of: float
    is_last: bool


class PeriodicSnapshots:
    """Applies an operation's events for one sink table. Doing that again is harmless."""

    def __init__(
        self,
        catalog: SinkCatalog,
        sql: Statements,
        companions: CompanionTables,
        scope: OperationScope,
        events: Sequence[TakePeriodicSnapshot],
    ) -> None:
        first = events[0]
        assert first.companions.period is not None
        self._catalog = catalog
        self._sql = sql
        self._companions = companions
        self._events = events
        self._placement = catalog.of(first.table.id, first.target)
        self._layout = layout = Layout.of(first.companions.period)
        self._table = layout.table(self._placement.table)
        suffix = f"__cdc_parts_{_digest(layout.suffix)}"
        self._work = replace(layout, suffix=suffix, levels=(*layout.levels, _PART))
        self._parts = self._work.table(self._placement.table)
        self._marks: list[_Values] = []
        self._sources = set(scope.sources(self._placement.table))
        merge = (first.target or Target.of(first.table.id)).id
        self._servers = {server for target, server in first.servers if target == merge}
        self._servers.add(first.table.id.server)

    def take(self) -> None:
        """Copies the rows of the events' sources, and publishes the partitions that are whole."""
        placement = self._placement
        self._fit(self._layout)
        is_gathering = placement.tag is not None and self._sql.exists(self._parts)
        has_servers = len(self._servers) > 1
        for values, arrivals in sorted(self._arrivals().items()):
            is_last = all(arrival.is_last for arrival in arrivals)
            if self._catalog.client.has_partition(self._table, self._partition(values)):
                if placement.tag is not None and placement.source.server:
                    self._add_late(values, arrivals)
                continue
            if placement.tag is not None and (is_gathering or has_servers or not is_last):
                self._gather(values, arrivals)
                is_gathering = True
            elif is_last:
                self._publish(values, self._select(self._table, arrivals))
        if is_gathering:
            self._publish_gathered()

    def _arrivals(self) -> dict[_Values, list[_Arrival]]:
        arrivals = defaultdict(list)
        for event in self._events:
            placement = self._catalog.of(event.table.id, event.target)
            target = event.target or Target.of(event.table.id)
            for period in event.periods:
                is_last = target.id not in period.incomplete
                arrivals[period.partition].append(_Arrival(placement, period.as_of, is_last))
        return arrivals

    def _partition(self, values: _Values) -> dict[str, str]:
        return dict(zip(self._layout.levels, values, strict=True))

    def _schema(self, table: TableId) -> SinkSchema:
        if (schema := self._catalog.schema(table)) is None:
            raise TableError(
                f"The MaxCompute table {table.name} does not exist. The job makes it again when it "
                "next tries the table."
            )
        return schema

    def _fit(self, layout: Layout) -> None:
        sink, options = self._schema(self._placement.table), self._events[0].table.options
        self._companions.fit(layout, self._placement, sink, options)

    def _select(self, into: TableId, arrivals: Sequence[_Arrival]) -> str:
        """Returns a query for these sources' rows, with the columns of a table."""
        table, schema = self._placement.table, replace(self._schema(into), partition=())
        types = {column.name: column.type for column in schema.columns}
        hidden = {column_name(name) for event in self._events for name in event.outdated}
        masked = self._masks(self._schema(table).selected)
        given = {
            name: f"CAST(NULL AS {types[name]})"
            if column.name in hidden
            else cast_expression(
                masked.get(column.name, quote(column.name)), column.type, types[name]
            )
            for name, column in self._layout.columns(self._schema(table)).items()
        }
        given[AS_OF] = self._as_of(arrivals)
        return self._sql.select(table, schema, rows_of(*(a.placement for a in arrivals)), given)

    def _masks(self, columns: Sequence[SinkColumn]) -> dict[str, str]:
        """Returns the `masks` of the events' tables, and of their namesakes on other servers."""
        tables: dict[str, dict[str, set[TableId]]] = defaultdict(lambda: defaultdict(set))
        for event in self._events:
            for name, mask in masks(event, columns).items():
                tables[name][mask].add(event.table.id.local)
        sources = sorted(self._sources.union(event.table.id for event in self._events))
        found = {}
        for name, by_mask in tables.items():
            found[name] = quote(name)
            for mask, own in by_mask.items():
                tags = [text(str(source)) for source in sources if source.local in own]
                is_for_all = self._placement.tag is None or len(tags) == len(sources)
                some = f"IF({quote(TAG)} IN ({', '.join(tags)}), {mask}, {found[name]})"
                found[name] = mask if is_for_all else some
        return found

    def _condition(self, values: _Values) -> str:
        """Returns a condition for the rows of a period."""
        levels = self._partition(values).items()
        return " AND ".join(f"{quote(level)} = {text(value)}" for level, value in levels)

    def _add_late(self, values: _Values, arrivals: Sequence[_Arrival]) -> None:
        """Adds the sources that the job had yet to find on their server when it wrote a period."""
        period, sql = self._condition(values), self._sql
        own = rows_of(*(arrival.placement for arrival in arrivals))
        missing = sql.tags(self._placement.table, own) - sql.tags(
            self._table, f"{period} AND {own}"
        )
        if late := [arrival for arrival in arrivals if arrival.placement.tag in missing]:
            sql.insert(self._table, self._partition(values), self._select(self._table, late))
            _log.warning(
                "Added the rows of %s to the partition %s of %s. The job wrote that partition "
                "before it had read that this server has the table too.",
                ", ".join(sorted(missing)),
                " ".join(values),
                self._table.name,
            )

    def _as_of(self, arrivals: Sequence[_Arrival]) -> str:
        by_time = defaultdict(list)
        for arrival in arrivals:
            by_time[arrival.as_of].append(arrival.placement)
        if self._placement.tag is None:
            # Without tags, the rows of sources that came earlier are copied as they are now.
            has_all = self._sources <= {arrival.placement.source for arrival in arrivals}
            return instant(max(by_time) if has_all else max(time.time(), *by_time))
        usual, *later = sorted(by_time)
        cases = "".join(f" WHEN {rows_of(*by_time[each])} THEN {instant(each)}" for each in later)
        return f"CASE{cases} ELSE {instant(usual)} END" if later else instant(usual)

    def _publish(self, values: _Values, rows: str) -> None:
        partition = self._partition(values)
        self._sql.insert(self._table, partition, rows, overwrite=True)
        shown = ", ".join(f"{level}={value}" for level, value in partition.items())
        _log.info("Wrote the partition %s of %s", shown, self._table.name)

    def _gather(self, values: _Values, arrivals: Sequence[_Arrival]) -> None:
        """Puts each source's rows into a partition of the work table."""
        self._fit(self._work)
        partition = self._partition(values)
        for start in range(0, len(arrivals), _MOST_PARTS):
            rows = self._select(self._parts, arrivals[start : start + _MOST_PARTS])
            parted = f"SELECT r.*, MD5({quote(TAG)}) AS {_PART} FROM ({rows}) r"
            self._sql.insert(self._parts, {**partition, _PART: None}, parted, overwrite=True)
        if done := {_mark(a.placement.source.server) for a in arrivals if a.is_last}:
            self._marks += [(*values, mark) for mark in done]
            self._sql.add_partitions(self._parts, [partition | {_PART: mark} for mark in done])

    def _publish_gathered(self) -> None:
        """Publishes the periods that every server has passed.

        A mark for a later period counts too, as a server that was added since has none for this.
        """
        client = self._catalog.client
        parts: dict[_Values, list[dict[str, str]]] = defaultdict(list)
        listed = client.partitions(self._parts)
        if not set(self._marks).issubset(listed):
            raise TransientError(
                f"MaxCompute does not list the new partitions of {self._parts.name}. If that "
                "lasts, allow the account to describe that table."
            )
        for part in listed:
            parts[part[:-1]].append(dict(zip(self._work.levels, part, strict=True)))
        reached = {part[_PART]: values for values in sorted(parts) for part in parts[values]}
        marks = set(map(_mark, self._servers))
        whole = [v for v in sorted(parts) if all(v <= reached.get(mark, ()) for mark in marks)]
        for values in whole:
            partition = self._partition(values)
            if not client.has_partition(self._table, partition):
                # A column may have become hidden since some of the rows were gathered.
                gathered = [c for c in self._schema(self._parts).columns if c.name != AS_OF]
                masked, own = self._masks(gathered), self._condition(values)
                schema = replace(self._schema(self._table), partition=())
                have = {column.name: column.type for column in gathered}
                given = {
                    c.name: cast_expression(masked[c.name], have[c.name], c.type)
                    for c in schema.columns
                    if c.name in masked
                }
                self._publish(values, self._sql.select(self._parts, schema, own, given))
        if whole and len(whole) == len(parts):
            self._sql.drop(self._parts)
        else:
            self._sql.drop_partitions(self._parts, [p for values in whole for p in parts[values]])


def _mark(server: str) -> str:
    return f"done_{_digest(server)}"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]
