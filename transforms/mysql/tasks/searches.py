"""Asks the sink for the keys of dirty rows, since MySQL may no longer have those rows."""

import time
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.model.concealment import ENCRYPTED
from beam_cdc.transforms.model.events import Event, FindRows, Reference
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.schema.collations import equates_plain_letters
from beam_cdc.transforms.mysql.schema.foreign_keys import cascading
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.context import ReaderContext
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.repairs import MOST_DIRTY_ROWS
from beam_cdc.transforms.mysql.state.table_record import Repair
from beam_cdc.transforms.mysql.tasks.budget import Budget
from beam_cdc.transforms.mysql.tasks.dirty_rows import DirtyRowTracker
from beam_cdc.transforms.mysql.tasks.groups import waiting_for_sink
from beam_cdc.transforms.mysql.tasks.repair import due_tables


def due_searches(
    context: ReaderContext,
    progress: Progress,
    history: SchemaHistory,
    busy: Collection[TableId],
    budget: Budget,
) -> list[Event]:
    """Returns the searches that the sink must run for the due repairs, and notes them as asked.

    Args:
      busy: The tables that have other events in this operation.
    """
    if not any(r.repair or r.deferred or r.has_lost_parents for r in progress.tables.values()):
        return []
    tracker = DirtyRowTracker(context, progress, history)
    waiting = waiting_for_sink(progress, tracker.graph, time.time())
    waiting = waiting.union(*map(tracker.graph.group, busy))
    for table, record in list(progress.tables.items()):
        is_being_read = record.snapshot or record.snapshot_until
        if record.has_lost_parents and not (is_being_read or table in waiting):
            tracker.seek_orphans(table)
    budget.recall(waiting)
    events: list[Event] = []
    seen: set[TableId] = set()
    # Once a table's search is put off, those of its descendants need not wait for it.
    while due := set(due_tables(progress, tracker.graph, waiting)) - seen:
        seen |= due
        for table in budget.oldest_first(sorted(due)):
            events += _search(context, progress, history, tracker, budget, table)
    return events


def _search(
    context: ReaderContext,
    progress: Progress,
    history: SchemaHistory,
    tracker: DirtyRowTracker,
    budget: Budget,
    table: TableId,
) -> list[Event]:
    """Returns the search for a table's repair, if that needs one and the budget allows it."""
    repair, definition = progress[table].repair, history.definitions[table]
    if repair is None or repair.asked:
        return []
    if _only_mysql_can_match(context, definition, repair):
        progress.update(table, repair=None)
        tracker.give_up(table, "a cascade changed rows under a collation of some language")
        return []
    if not (
        _search_event(context, tracker, history, definition, repair) and budget.allows_search(table)
    ):
        return []
    repair = progress[table].repair or repair  # It has been joined by the deferred rows.
    event = _search_event(context, tracker, history, definition, repair)
    assert event is not None
    progress.update(table, repair=replace(repair, asked=True))
    return [replace(event, staged=progress[table].is_staged)]


def _only_mysql_can_match(context: ReaderContext, definition: Definition, repair: Repair) -> bool:
    """Whether the sink's search could miss a row whose reference equals a dirty value in MySQL."""
    fields = (field for rows in repair.dirty if not rows.exact for field in rows.values.schema)
    texts = {field.name for field in fields if pa.types.is_string(field.type)}
    return bool(definition.key) and any(
        equates_plain_letters(context.connection, definition.id, name) for name in texts
    )


def _search_event(
    context: ReaderContext,
    tracker: DirtyRowTracker,
    history: SchemaHistory,
    definition: Definition,
    repair: Repair,
) -> FindRows | None:
    """Returns the event that finds the repair's rows, or None if the sink has none to name."""
    table, schema = definition.id, context.schema(definition)
    needs_old_rows = tracker.hides_references(table)
    searched = (rows.values for rows in repair.dirty if needs_old_rows or not rows.exact)
    matches = tuple(values for values in searched if values.num_rows)
    parents = {parent for rows in repair.dirty for parent in rows.orphans_of}
    keys = [key for key in cascading(definition) if key.parent in parents]
    keys = [key for key in keys if tracker.can_find_orphans(table, key)]
    if not ((matches or keys) and schema.key):
        return None
    referring = [name for key in keys for name in key.columns]
    if tracker.has_history(table):  # They tell which of the found rows a cascade has changed.
        fields = (field for values in matches for field in values.schema)
        referring += [field.name for field in fields if field.type != ENCRYPTED]
    columns = tuple(dict.fromkeys([*schema.key, *tracker.referenced(table), *referring]))
    orphans = tuple(
        Reference(
            tuple(map(columns.index, key.columns)),
            context.schema(history.definitions[key.parent]),
            tuple(tracker.parent_columns(key)),
        )
        for key in keys
    )
    return FindRows(
        table=schema, matches=matches, columns=columns, limit=MOST_DIRTY_ROWS, orphans=orphans
    )
