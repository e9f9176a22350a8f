"""Reads tables' definitions from the server, and finds a binlog position at which they held."""

from collections.abc import Iterable, Iterator

from beam_cdc.transforms.errors import CdcError, TableError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.server import filter_problems
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.catalog import read_definition
from beam_cdc.transforms.mysql.schema.foreign_keys import cascading
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.seek import recent_definitions
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress

Lookup = Definition | TableError | None
"""A table's definition, why it cannot be read, or None if there is no such table."""


def settled_definitions(
    context: ReaderContext, progress: Progress, names: Iterable[TableId], history: SchemaHistory
) -> Iterator[tuple[TableId, Lookup, BinlogPosition]]:
    """Yields each table with its definition and a position at which that held.

    The parents that cascade into these tables come too, unless the history has them.
    """
    recent = recent_definitions.take(context)
    kept = recent.definitions if recent else {}
    seen = {table: kept.get(table) or look_up(context, table) for table in names}
    taken = set(seen) | set(history.definitions)
    while seen:
        position = context.binlog_end(progress, visible=True)
        present = [table for table, found in seen.items() if isinstance(found, Definition)]
        if progress.has_binlog and (problems := filter_problems(context.connection, present)):
            raise CdcError("\n".join(problems))
        earlier, seen = seen, {}
        holds = kept and recent and recent.hold_at(context, position, history.charsets)
        unconfirmed, kept = kept, {}
        for table, before in earlier.items():
            is_settled = isinstance(before, TableError) or (holds and table in unconfirmed)
            found = before if is_settled else look_up(context, table)
            if found != before or (table in unconfirmed and not holds):
                seen[table] = found
                continue
            yield table, found, position
            for key in cascading(found) if isinstance(found, Definition) else ():
                if key.parent not in taken:
                    taken.add(key.parent)
                    seen[key.parent] = look_up(context, key.parent)


def look_up(context: ReaderContext, table: TableId) -> Lookup:
    """Returns a table's definition on the server, or the error that keeps it from being read."""
    try:
        if definition := read_definition(context.connection, table):
            context.schema(definition)
    except TableError as error:
        return error
    return definition
