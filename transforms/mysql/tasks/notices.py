"""Acts on what a binlog unit meets besides rows: DDL, other statements, and rows that don't fit."""

from dataclasses import replace
from enum import Enum, auto

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.events import Event
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog.reader import Mismatch, Notice, Unlogged
from beam_cdc.transforms.mysql.ddl import effects as ddl
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.catalog import read_definition
from beam_cdc.transforms.mysql.schema.engines import UNION, outside_innodb
from beam_cdc.transforms.mysql.schema.foreign_keys import ForeignKeyGraph, cascading
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Cause
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.mysql.tasks.groups import spread_staleness
from beam_cdc.transforms.mysql.tasks.parking import park_unreadable
from beam_cdc.transforms.mysql.tasks.schema_log import log_effects
from beam_cdc.transforms.mysql.tasks.schema_tracker import SchemaTracker
from beam_cdc.transforms.mysql.tasks.statement_writes import StatementWrites


class Impact(Enum):
    """What a notice means for the unit that met it."""

    NONE = auto()
    CHANGED = auto()
    """The schema history, or which tables are followed, may have changed."""
    URGENT = auto()
    """The same, and a table waits for the unit to end."""


class NoticeHandler:
    """Changes the progress and the schema history of one unit.

    A table never has both rows and DDL in one unit, so that a failed commit can take it back
    without touching the schema history.

    Attributes:
      sent: The tables that have had rows in the unit.
      events: The events for the sink that DDL has given.
    """

    def __init__(
        self,
        context: ReaderContext,
        progress: Progress,
        history: SchemaHistory,
        sent: frozenset[TableId],
    ) -> None:
        self.dirty = DirtyRowTracker(context, progress, history)
        self.sent = set(sent)
        self.events: list[Event] = []
        self._impact = Impact.NONE
        self._context = context
        self._progress = progress
        self._history = history
        self._writes = StatementWrites(context)

    def statement(self, statement: Statement, after: BinlogPosition) -> Impact:
        """Handles a statement that is a transaction of its own, and that ends at `after`."""
        self._impact = Impact.NONE
        tracker = SchemaTracker(self._context, self._progress, self._history)
        if effects := tracker.interpret(statement):
            self._apply(tracker, effects, after)
        self._note_merge_members(statement)
        self._writes = StatementWrites(self._context)
        self._note_unnamed_writes(statement)
        return self._impact

    def within_transaction(self, notice: Notice) -> Impact:
        """Handles any other notice."""
        progress, self._impact = self._progress, Impact.NONE
        if isinstance(notice, Unlogged):
            for table in filter(progress.follows, notice.tables or self._history.definitions):
                self.dirty.give_up(table, Cause(notice.reason))
        elif isinstance(notice, Mismatch):
            self._mismatch(notice)
        else:
            self._statement_in_transaction(notice)
        return self._impact

    def _apply(
        self, tracker: SchemaTracker, effects: list[ddl.Effect], after: BinlogPosition
    ) -> None:
        """Applies DDL and pauses its tables after it, or pauses them before it if it must wait."""
        progress, graph = self._progress, self.dirty.graph
        exact = list(filter(self._can_be_replayed, effects))
        named = {table for effect in exact for table in ddl.named_by(effect)}
        tied = {table for effect in exact for table in _tied_by(effect)}
        involved = set().union(*map(graph.group, filter(progress.follows, named)))
        if involved:
            involved = involved.union(*map(graph.group, filter(progress.follows, tied)))
        involved = set(filter(progress.follows, involved))
        behind = frozenset(filter(progress.will_replay, tied))
        owing = [table for table in involved if progress[table].deferred]
        if all(_keeps_cascades(effect, graph) for effect in exact):
            owing = []
        is_busy = any(table in self.sent or progress[table].repair for table in involved)
        if involved and (behind or owing or is_busy):
            progress.demand(owing)  # Their cascades could not be traced after the DDL.
            for table in involved:
                progress[table] = replace(progress[table], waits_for=behind)
                progress.pause(table)
            involved = set()
        for table in filter(progress.follows, named):
            self._history.audited.pop(table, None)
            progress.update(table, needs_audit=True)
        log_effects(effects, progress, self._history, self._context.config.tables.matches)
        self.events += tracker.apply(effects)
        for table in involved:
            progress[table] = progress[table].paused(after)
        self.dirty.graph = self._history.graph()
        self._changed(is_urgent=any(map(ddl.named_by, effects)))

    def _can_be_replayed(self, effect: ddl.Effect) -> bool:
        """Whether the effect is exact, or will be once the model of its LIKE has caught up."""
        if not isinstance(effect, ddl.Disturbed):
            return True
        return effect.model is not None and self._progress.will_replay(effect.model)

    def _changed(self, *, is_urgent: bool) -> None:
        spread_staleness(self._progress, self.dirty.graph)
        self._impact = Impact.URGENT if is_urgent else Impact.CHANGED

    def _statement_in_transaction(self, statement: Statement) -> None:
        """Handles a write that is logged as SQL, or a table that is created with its rows."""
        progress = self._progress
        for effect in SchemaTracker(self._context, progress, self._history).interpret(statement):
            for table in filter(progress.follows, ddl.named_by(effect)):
                if isinstance(effect, ddl.Disturbed) and table in self._history.definitions:
                    self.dirty.give_up(table, effect.reason)
                else:
                    progress.mark_stale(table, "DDL ran on it inside a transaction")
                    self._changed(is_urgent=True)
        self._note_unnamed_writes(statement)

    def _note_unnamed_writes(self, statement: Statement) -> None:
        """A trigger, view or function can write to tables that the statement does not name."""
        tables = self._history.definitions
        reached = self._writes.databases(statement, {table.database for table in tables})
        for table in tables if reached else ():
            if table.database in reached and self._progress.follows(table):
                self.dirty.give_up(table, "a write logged as a statement may have reached it")

    def _note_merge_members(self, statement: Statement) -> None:
        """A MERGE table may be defined, written and dropped again before the audit sees it."""
        if listed := UNION.search(statement.sql):
            self._progress.audit_due = 0.0
            named = [table for table in self._history.definitions if table.name in listed[1]]
            for table in outside_innodb(self._context.connection, named):
                if self._progress.follows(table):
                    self.dirty.give_up(table, "it became a member of a MERGE table")

    def _mismatch(self, mismatch: Mismatch) -> None:
        table, history = mismatch.table, self._history
        self._impact = Impact.CHANGED
        if not mismatch.extra_columns and history.hidden_columns.pop(table, 0):
            return
        try:
            if read_definition(self._context.connection, table) == history.definitions[table]:
                if mismatch.extra_columns:
                    history.hidden_columns[table] = mismatch.extra_columns
                    return
                if table in history.mismatched:
                    raise TableError(
                        f"The row events of {table} do not fit its definition: {mismatch.reason}. "
                        "Rebuild it with ALTER TABLE ... FORCE, or leave it out with "
                        "`tables.exclude`."
                    )
                history.mismatched.add(table)
            self._progress.mark_wrong(table, f"it changed outside the binlog: {mismatch.reason}")
        except TableError as error:
            park_unreadable(self._progress, self.dirty.graph, table, str(error))
        self._changed(is_urgent=True)


def _keeps_cascades(effect: ddl.Effect, graph: ForeignKeyGraph) -> bool:
    """Whether a cascade from before an effect can be traced just as well after it."""
    if isinstance(effect, ddl.Truncated):
        return effect.table not in graph.children
    if not isinstance(effect, ddl.Altered):
        return isinstance(effect, ddl.Created) or not ddl.named_by(effect)
    before, after = effect.before, effect.after
    if (before.key, cascading(before)) != (after.key, cascading(after)):
        return False
    names = [*before.key, *(name for key in cascading(before) for name in key.columns)]
    names += (name for _, key in graph.children.get(before.id, ()) for name in key.parent_columns)
    used = set(map(str.lower, names))
    return all(
        column in after.columns and effect.origins.get(column.name) == column.name
        for column in before.columns
        if column.name.lower() in used
    )


def _tied_by(effect: ddl.Effect) -> list[TableId]:
    """Returns the tables that must be at the same position for the effect to be replayed."""
    match effect:
        case ddl.Renamed():
            return ddl.named_by(effect)
        case ddl.Created(definition) | ddl.Altered(_, definition):
            return [key.parent for key in cascading(definition)]
        case ddl.Disturbed(model=model) if model:
            return [model]
    return []
