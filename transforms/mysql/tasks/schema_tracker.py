"""Applies a logged statement to the schema history, and turns it into events for the sink."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.events import (
    AlterTable,
    CreateTable,
    DropTable,
    Event,
    RenameTable,
    TruncateTable,
)
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.source_types import SourceType
from beam_cdc.transforms.mysql.ddl import effects as ddl
from beam_cdc.transforms.mysql.ddl import interpret
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.engines import outside_innodb
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.hiding import Hiding
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Cause
from beam_cdc.transforms.mysql.tasks import hidden_columns

_MOST_CREATIONS = 16


class SchemaTracker:
    """Follows one statement. `progress.reading_at` must be the boundary before it.

    A change that cannot be replayed on what the sink holds makes the table stale instead.
    """

    def __init__(self, context: ReaderContext, progress: Progress, history: SchemaHistory) -> None:
        self._context = context
        self._progress = progress
        self._history = history
        self._graph = history.graph()

    def interpret(self, statement: Statement) -> list[ddl.Effect]:
        """Returns the statement's effects on the tables that matter to the job."""
        progress, history = self._progress, self._history
        known = {t: d for t, d in history.definitions.items() if progress.follows(t)}
        if statement.time_zone == "shifting" and not statement.mariadb:
            # Other engines copy the rows for nearly any ALTER, which can shift their TIMESTAMPs.
            # DDL on a table that is not known makes that table stale.
            timed = [t for t, d in known.items() if any(c.type == "timestamp" for c in d.columns)]
            for table in outside_innodb(self._context.connection, timed):
                del known[table]
        # The history has the databases' defaults only as they are at the job's position.
        charsets = {} if progress.cursor else history.charsets
        found: list[ddl.Effect] = []
        for effect in interpret(statement, known, charsets, self._is_wanted):
            if isinstance(effect, ddl.DatabaseDropped):
                names = dict.fromkeys([*history.definitions, *progress.tables])
                found += [ddl.Dropped(table) for table in names if table.database == effect.name]
            found.append(self._as_first_seen(effect))
        return found

    def apply(self, effects: list[ddl.Effect]) -> list[Event]:
        """Changes the definitions of the tables that are followed, and returns the events."""
        events: list[Event] = []
        for effect in effects:
            try:
                events += self._apply(effect)
            except TableError as error:  # The resnapshot will park the table if that still holds.
                for table in ddl.named_by(effect):
                    self._disturb(table, str(error))
        self._watch_parents()
        match events:
            case [AlterTable() as alter, RenameTable() as rename]:
                # The sink's reply to the change of columns has to bear the new name.
                moved = replace(alter.before, id=rename.table.id)
                events = [
                    replace(rename, before=alter.before, table=moved),
                    replace(alter, before=moved, table=rename.table),
                ]
        stamp = f"{self._progress.server} {self._progress.reading_at}"
        return [replace(event, stamp=stamp) for event in events]

    def _as_first_seen(self, effect: ddl.Effect) -> ddl.Effect:
        """Returns the result of a CREATE TABLE as an earlier unit, which knew more, noted it."""
        if isinstance(effect, ddl.Disturbed):
            for position, definition in self._progress[effect.table].creations:
                if position == self._progress.reading_at:
                    return ddl.Created(definition)
        return effect

    def _note_creation(self, created: ddl.Created) -> None:
        """Keeps the result of a CREATE TABLE for the unit that will replay it."""
        progress, table = self._progress, created.definition.id
        is_idle = created.optional and table in self._history.definitions
        if not is_idle and len(known := progress[table].creations) < _MOST_CREATIONS:
            progress.update(table, creations=(*known, (progress.reading_at, created.definition)))

    def _apply(self, effect: ddl.Effect) -> Iterator[Event]:
        progress = self._progress
        match effect:
            case ddl.DatabaseCharset(name, charset):
                self._set_charset(name, charset)
            case ddl.DatabaseDropped(name):
                self._set_charset(name, "")
            case ddl.Disturbed(table, reason) if effect.rows_only and self._is_being_read(table):
                progress[table] = progress[table].owing(Cause(reason))
            case ddl.Disturbed(table, reason):
                self._disturb(table, reason)
            case ddl.Created(definition) if progress.will_replay(definition.id):
                self._note_creation(effect)
            case ddl.Created(definition, True) if progress[definition.id].difference:
                self._disturb(definition.id, "it may be older than its CREATE IF NOT EXISTS")
            case ddl.Created(definition) if self._can_replay(definition.id):
                if schema := self._define(definition):
                    returning = self._history.is_returning(schema.id)
                    yield CreateTable(table=schema, logged=True, returning=returning)
            case ddl.Truncated(table) if self._can_replay(table):
                progress.update(table, rejected=(), recheck=False)
                if schema := self._captured(table):
                    yield TruncateTable(table=schema)
            case ddl.Dropped(table) if self._can_replay(table):
                yield from self._drop(table)
            case ddl.Altered(before) if progress.follows(before.id) and self._renames_hidden(
                effect
            ):
                self._disturb(before.id, "`table-settings` hides only one name of a renamed column")
            case ddl.Altered(before) if self._can_replay(before.id):
                yield from self._alter(effect)
            case ddl.Renamed(moves):
                yield from self._rename(moves)

    def _renames_hidden(self, change: ddl.Altered) -> bool:
        return hidden_columns.note_rename(
            self._context.config, self._history, change.before, change.after, change.origins
        )

    def _set_charset(self, database: str, charset: str) -> None:
        if self._progress.cursor:
            return  # The live unit has applied it already.
        self._history.charsets.pop(database, None)
        if charset:
            self._history.charsets[database] = charset

    def _watch_parents(self) -> None:
        """Takes up the tables that have just begun to cascade into a followed one.

        If the events of such a table are being skipped, the child misses their cascades.
        """
        progress, graph = self._progress, self._history.graph()
        for parent, keys in graph.children.items():
            known = self._graph.children.get(parent, [])
            if keys == known:
                continue
            if not known and parent not in self._history.definitions:
                progress.mark_stale(parent, "another table refers to it")
            elif not all(map(self._is_decoded, [parent, *graph.ancestors(parent)])):
                for child, _ in set(keys).difference(known):
                    progress.mark_stale(child, f"changes of {parent} cascade into it")

    def _is_decoded(self, table: TableId) -> bool:
        parking = self._progress[table].parking
        return self._progress.follows(table) and not (parking and parking.unreadable)

    def _is_wanted(self, table: TableId) -> bool:
        return self._context.config.tables.matches(table) or table in self._graph.children

    def _is_being_read(self, table: TableId) -> bool:
        return self._progress.follows(table) and self._progress[table].snapshot is not None

    def _disturb(self, table: TableId, reason: str) -> None:
        if self._is_wanted(table) and self._progress.follows(table):
            self._progress.mark_stale(table, reason)

    def _can_replay(self, table: TableId) -> bool:
        """Whether the sink holds the table as it was just before the statement.

        If the table is followed and the sink does not, the table is made stale.
        """
        progress, record = self._progress, self._progress[table]
        line = (progress[each] for each in self._graph.ancestors(table).union([table]))
        is_owed = any(each.resnapshot or each.has_lost_parents for each in line)
        if record.parking:
            self._disturb(table, "DDL ran on it while it was parked")
        elif is_owed or record.snapshot or progress.is_before(record.read_until):
            self._disturb(table, "DDL ran on it while it was being read")
        return self._is_wanted(table) and progress.follows(table)

    def _captured(self, table: TableId) -> TableSchema | None:
        is_captured = table in self._history.captured
        return self._context.schema(self._history.definitions[table]) if is_captured else None

    def _define(
        self, definition: Definition, origins: Mapping[str, str] | None = None
    ) -> TableSchema | None:
        table, fingerprint = definition.id, self._context.fingerprint(definition)
        self._history.define(definition, origins)
        self._history.mismatched.discard(table)
        if self._context.config.tables.matches(table):
            self._history.captured[table] = fingerprint
        return self._captured(table)

    def _drop(self, table: TableId) -> Iterator[Event]:
        if schema := self._captured(table):
            yield DropTable(table=schema)
        self._history.remove(table)
        self._progress.update(table, rejected=(), recheck=False)

    def _alter(self, change: ddl.Altered) -> Iterator[Event]:
        table = change.before.id
        before = self._captured(table)
        if not before and self._context.config.tables.matches(table):
            self._disturb(table, "it is new to the job")
            return
        after = self._context.schema(change.after)
        fills = _fills(change, after)
        if before and (
            change.rewritten or fills is None or _reads_otherwise(change, before, after)
        ):
            self._disturb(table, change.rewritten or "its old rows have new values")
            return
        if before and self._progress[table].rejected:
            if not before.key or _key_fields(before) != _key_fields(after):
                self._disturb(table, "DDL changed the key of its rejected rows")
                return
            self._progress.update(table, recheck=True)
        self._define(change.after, change.origins)
        moved = any(new != old for new, old in change.origins.items())
        if before and (before != after or moved or len(change.origins) < len(after.columns)):
            fills = Hiding(self._context.config, change.after).stored_fills(fills or {})
            yield AlterTable(table=after, before=before, origins=change.origins, fills=fills)

    def _rename(self, moves: tuple[ddl.Move, ...]) -> Iterator[Event]:
        history = self._history
        reused = {move.source for move in moves} & {move.target for move in moves}
        for move in moves:
            source, target = move.source, move.target
            before = self._captured(source)
            known, free = self._can_replay(source), self._can_replay(target)
            simple = reused.isdisjoint([source, target]) and target not in history.definitions
            simple &= not self._progress[source].rejected
            if old := history.definitions.get(source):
                moved = replace(old, id=target)
                simple &= not hidden_columns.note_rename(self._context.config, history, old, moved)
            if before and known and free and simple and move.definition:
                hidden = history.hidden_columns.get(source)
                if unsent := history.unsent_comments.get(source):
                    history.unsent_comments[target] = unsent
                history.remove(source)
                if hidden:
                    history.hidden_columns[target] = hidden
                if after := self._define(move.definition):
                    returning = history.is_returning(target)
                    yield RenameTable(table=after, before=before, returning=returning)
                else:
                    yield DropTable(table=before)
                continue
            self._disturb(target, f"{source} was renamed to it")
            if known and source not in reused:
                yield from self._drop(source)


def _key_fields(table: TableSchema) -> list[pa.Field]:
    return [table.columns.field(name) for name in table.key]


def _reads_otherwise(change: ddl.Altered, before: TableSchema, after: TableSchema) -> bool:
    """Whether a wider type changes values all the same, as they are read as booleans or text."""
    for new, old in change.origins.items():
        was, now = before.columns.field(old), after.columns.field(new)
        is_date = SourceType.of(was).name in ("date", "datetime", "timestamp")
        if pa.bool_() in (was.type, now.type) and was.type != now.type:
            return True
        if is_date and pa.string() in (was.type, now.type) and was.metadata != now.metadata:
            return True
    return False


def _fills(change: ddl.Altered, after: TableSchema) -> dict[str, pa.Scalar] | None:
    """Returns the new columns' constants as Arrow values, or None if one has no such form."""
    fills = {}
    for name, value in change.fills.items():
        kind = after.columns.field(name).type
        if pa.types.is_temporal(kind) and isinstance(value, str):
            continue  # It is a zero date, which becomes NULL.
        try:
            fills[name] = pa.scalar(bool(value) if kind == pa.bool_() else value, kind)
        except (pa.ArrowException, TypeError):
            return None
    return fills
