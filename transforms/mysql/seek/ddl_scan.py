"""Finds what a part of the binlog did to a job's tables, without knowing their definitions then."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.table_map import mapped_table
from beam_cdc.transforms.mysql.ddl import effects as ddl
from beam_cdc.transforms.mysql.ddl import interpret
from beam_cdc.transforms.mysql.ddl.scope import IDLE, NEW_UNIQUE_KEY
from beam_cdc.transforms.mysql.kernels.decoding import EventDecoder
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek.binlog_search import BinlogSearch

_OPTIONAL = re.compile(r"\bIF\b.*?\bNOT\b.*?\bEXISTS\b", re.IGNORECASE | re.DOTALL)


@dataclass
class DdlScan:
    """What a scan found. A changed table is listed with the position of its first change.

    Attributes:
      end: The boundary at which the scan ended.
      changed: Tables whose definition may have changed, or that were written by a logged statement.
      created: Those of them that were made anew before anything else changed them.
      written: Tables that had rows logged before any such change.
      recoded: Databases whose default character set may have changed.
      quiet: Whether the scanned part certainly left all these tables alone.
      has_ddl: Whether any statement may concern one of them, even if it changes no column.
    """

    end: BinlogPosition
    changed: dict[TableId, BinlogPosition] = field(default_factory=dict)
    created: set[TableId] = field(default_factory=set)
    written: set[TableId] = field(default_factory=set)
    recoded: set[str] = field(default_factory=set)
    quiet: bool = True
    has_ddl: bool = False


def scan_for_ddl(
    history: BinlogSearch,
    start: BinlogPosition,
    end: BinlogPosition,
    tables: SchemaHistory,
    captured: Callable[[TableId], bool],
) -> DdlScan:
    """Reads from `start` to the first boundary at or after `end`, as fast as the server sends.

    Args:
      tables: The schema history at any one time in the scanned part, or after it.
    """
    search = _Search(DdlScan(start), tables, captured)
    if start < end:
        with history.walk(start, bind=search.bind, find=search.find) as (walk, steps):
            for notice in steps:
                if isinstance(notice, Statement):
                    search.read(notice, walk.position if walk.decoder.started else walk.before)
                elif notice:
                    search.traces.quiet = False
                if end <= BinlogPosition(walk.file, walk.decoder.boundary):
                    break
                walk.decoder.stop_offset = end.offset if walk.file == end.file else 2**62
            search.traces.end = walk.position
    return search.traces


class _Search:
    def __init__(
        self, traces: DdlScan, tables: SchemaHistory, captured: Callable[[TableId], bool]
    ) -> None:
        self.traces = traces
        self._tables = tables
        self._captured = captured
        self._dropped: set[TableId] = set()
        self._emptied: set[str] = set()

    def bind(self, decoder: EventDecoder) -> None:
        table = mapped_table(decoder.unbound_map())
        decoder.bind(None, ())
        if self._is_wanted(table):
            self.traces.quiet = False
            if table not in self.traces.changed:
                self.traces.written.add(table)

    def find(self, *_: object) -> Generator[None]:
        """Does not look for an XA transaction that was prepared before the scan's start."""
        yield

    def read(self, statement: Statement, position: BinlogPosition) -> None:
        tables, traces = self._tables, self.traces
        today = interpret(statement, tables.definitions, tables.charsets, self._is_wanted)
        effects = interpret(statement, {}, tables.charsets, self._is_wanted)
        traces.has_ddl |= bool(today or effects)
        traces.quiet &= not traces.has_ddl
        if today and isinstance(today[0], ddl.Truncated):
            return
        if not effects:  # A statement that could not be read may concern any table.
            effects = [effect for effect in today if isinstance(effect, ddl.Disturbed)]
        creating = statement.sql.lstrip()[:6].upper() == "CREATE"
        for effect in effects:
            if isinstance(effect, ddl.Disturbed) and self._is_idle(effect):
                continue
            if isinstance(effect, ddl.DatabaseCharset):
                traces.recoded.add(effect.name)
                if creating and not _OPTIONAL.search(statement.sql):
                    self._emptied.add(effect.name)
            elif isinstance(effect, ddl.DatabaseDropped):
                traces.recoded.add(effect.name)
                self._emptied.add(effect.name)
                self._drop([t for t in tables.definitions if t.database == effect.name], position)
            elif isinstance(effect, ddl.Dropped):
                self._drop([effect.table], position)
            elif isinstance(effect, ddl.Created):
                self._create(effect, bool(_OPTIONAL.search(statement.sql)), position)
            else:
                for table in ddl.named_by(effect):
                    self._change(table, position, anew=self._is_absent(table))

    def _is_idle(self, effect: ddl.Disturbed) -> bool:
        """Before a unique key that is the table's key today, rows may have shared its values."""
        today = self._tables.definitions.get(effect.table)
        is_other_key = effect.reason == NEW_UNIQUE_KEY and not (today and today.key_index)
        return effect.reason == IDLE or is_other_key

    def _create(self, effect: ddl.Created, optional: bool, position: BinlogPosition) -> None:
        """MySQL logs CREATE TABLE IF NOT EXISTS whether or not the table exists."""
        table = effect.definition.id
        if not optional or self._is_absent(table):
            self._change(table, position, anew=True)
        elif table not in self._tables.definitions:
            self._change(table, position, anew=False)

    def _drop(self, tables: list[TableId], position: BinlogPosition) -> None:
        for table in tables:
            if table not in self.traces.changed:
                self._dropped.add(table)
                self.traces.changed[table] = position

    def _change(self, table: TableId, position: BinlogPosition, anew: bool) -> None:
        first = table in self._dropped or table not in self.traces.changed
        self._dropped.discard(table)
        if self._is_wanted(table):
            self.traces.changed.setdefault(table, position)
            if first and anew:
                self.traces.created.add(table)

    def _is_absent(self, table: TableId) -> bool:
        unseen = table not in self.traces.changed and table.database in self._emptied
        return unseen or table in self._dropped

    def _is_wanted(self, table: TableId) -> bool:
        return table in self._tables.definitions or self._captured(table)
