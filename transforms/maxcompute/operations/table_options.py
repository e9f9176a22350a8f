"""Applies `table-options` to the sink tables that exist, so that an edit of them takes effect."""

import logging
from collections.abc import Iterable

from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.tables.options import merged_options, option_changes
from beam_cdc.transforms.maxcompute.tables.placement import SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.model.events import (
    CheckTable,
    CreateTable,
    Event,
    FinishResnapshot,
    PrepareTable,
    RenameTable,
)
from beam_cdc.transforms.model.names import TableId

_log = logging.getLogger(__name__)
_OCCASIONS = (CheckTable, CreateTable, PrepareTable, FinishResnapshot, RenameTable)


def apply_options(
    catalog: SinkCatalog, sql: Statements, scope: OperationScope, applied: Iterable[Event]
) -> None:
    """Applies the options of the tables that these events have checked, found or filled.

    One source of a merged table does not decide alone, except in the check at the start of a run.
    A refusal is only logged, as the table's rows can be written all the same.
    """
    by_table: dict[TableId, list[Event]] = {}
    for event in applied:
        if isinstance(event, _OCCASIONS):
            by_table.setdefault(scope.targets(event)[0], []).append(event)
    for table, events in by_table.items():
        options = merged_options(event.table for event in events)
        has_all = {event.table.id for event in events}.issuperset(scope.sources(table))
        decides = has_all or any(isinstance(event, CheckTable) for event in events)
        if options and decides and not sql.has_created(table):
            set_options(catalog, sql, table, options)


def set_options(
    catalog: SinkCatalog, sql: Statements, table: TableId, options: dict[str, str]
) -> None:
    """Gives a table the options that it lacks, and logs a refusal."""
    try:
        live = catalog.schema(table)
        clauses, warnings = (
            option_changes(catalog.client, table, live, options) if live else ([], [])
        )
    except (Refused, ConfigError) as error:
        clauses, warnings = [], [f"{error} The options of {table.name} stay as they are."]
    for clause in clauses:
        try:
            sql.set_option(table, clause)
        except Refused as error:
            warnings.append(f"{error} That option of {table.name} stays as it is.")
    for warning in warnings:
        _log.warning("%s", warning)
