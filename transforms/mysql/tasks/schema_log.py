"""Logs schema changes. A statement's text is never shown, as it may hold secrets."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.ddl import effects as ddl
from beam_cdc.transforms.mysql.model.definition import Column, Definition
from beam_cdc.transforms.mysql.schema.arrow_types import source_type
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.progress import Progress

_log = logging.getLogger(__name__)


def log_effects(
    effects: Iterable[ddl.Effect],
    progress: Progress,
    history: SchemaHistory,
    is_chosen: Callable[[TableId], bool],
) -> None:
    """Logs the effects that are about to be applied to the job's tables.

    A table that has left the stream is logged when it meets the statement again.
    """
    for effect in effects:
        for tables, text in _described(effect, history):
            if any(is_chosen(table) and progress.follows(table) for table in tables):
                _log.info("Schema change at %s: %s", progress.reading_at, text)


def _described(effect: ddl.Effect, history: SchemaHistory) -> Iterator[tuple[list[TableId], str]]:
    known = history.definitions
    match effect:
        case ddl.Created(definition, optional) if not (optional and definition.id in known):
            yield [definition.id], f"{definition.id} was created"
        case ddl.Dropped(table) if table in known:
            yield [table], f"{table} was dropped"
        case ddl.Truncated(table):
            yield [table], f"{table} was truncated"
        case ddl.Renamed(moves):
            for move in moves:
                yield [move.source, move.target], f"{move.source} was renamed to {move.target}"
        case ddl.Altered(before, after, origins):
            changes = differences(before, after, origins) or "its columns and key are as before"
            yield [before.id], f"{before.id} was altered: {changes}"
        case ddl.Disturbed(table, reason, rows_only=False):
            yield [table], f"{table} is looked up anew: {reason}"


def differences(
    before: Definition, after: Definition, origins: Mapping[str, str] | None = None
) -> str:
    """Lists how two definitions differ, or returns an empty text.

    Args:
      origins: The former name of each column that was kept. By default no column is renamed.
    """
    old = {column.name: column for column in before.columns}
    if origins is None:
        origins = {name: name for name in old}
    found, order = [], []
    for column in after.columns:
        if (was := old.pop(origins.get(column.name, ""), None)) is None:
            found.append(f"added column {column.name} {_type(column)}")
            continue
        order.append(was.name)
        if was.name != column.name:
            found.append(f"renamed column {was.name} to {column.name}")
        if change := _column_change(was, column):
            found.append(f"changed column {column.name} {change}")
    found += (f"dropped column {name}" for name in old)
    if order != [column.name for column in before.columns if column.name not in old]:
        found.append("reordered the columns")
    if tuple(map(origins.get, after.key)) != before.key:
        found.append(f"made ({', '.join(after.key)}) the key" if after.key else "dropped the key")
    if before.foreign_keys != after.foreign_keys:
        found.append("changed the foreign keys")
    if before.comment != after.comment:
        found.append("changed the comment")
    return ", ".join(found)


def _column_change(was: Column, now: Column) -> str:
    if _type(was) != _type(now):
        return f"from {_type(was)} to {_type(now)}"
    if was.charset != now.charset:
        return f"from {was.charset} to {now.charset}"
    if was.labels != now.labels:
        return "in its labels"
    return "in its comment" if was.comment != now.comment else ""


def _type(column: Column) -> str:
    sized = source_type(column).sized_name
    return sized + " unsigned" * column.unsigned + " not null" * (not column.nullable)
