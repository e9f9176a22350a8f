"""Creates a sink table's companion tables, and has them follow its columns.

A companion takes its columns from the sink table, so transforms, hidden columns and the policy for
schema changes hold for it too. Unlike the sink table it never loses a value: it is not emptied,
dropped or renamed, and it keeps the columns that the sink table loses.
"""

import itertools
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

from beam_cdc.transforms.maxcompute.operations.operation_scope import OperationScope
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership
from beam_cdc.transforms.maxcompute.tables.companion_layout import Layout, companion_schema
from beam_cdc.transforms.maxcompute.tables.literals import cast_expression, text
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema, common_type, parse
from beam_cdc.transforms.maxcompute.types.names import quote
from beam_cdc.transforms.model.names import TableId

_log = logging.getLogger(__name__)

_TEXTS = ("STRING", "VARCHAR", "CHAR", "JSON")


class CompanionTables:
    """Changes companions for one part of an operation. Each call can be repeated after a crash."""

    def __init__(
        self, catalog: SinkCatalog, sql: Statements, owners: Ownership, scope: OperationScope
    ) -> None:
        self._catalog = catalog
        self._sql = sql
        self._owners = owners
        self._scope = scope

    def fit(
        self,
        layout: Layout,
        placement: Placement,
        sink: SinkSchema,
        options: tuple[tuple[str, str], ...],
        renames: Mapping[str, str] = {},
        outdated: Collection[str] = (),
    ) -> bool:
        """Makes a companion take rows of a schema. Returns whether it had to be created.

        Args:
          options: The sink table's options.
          renames: The new names of the sink table's columns that have just been renamed.
          outdated: The columns whose old values must not be mixed with the new ones.
        """
        companion = placement._replace(table=layout.table(placement.table))
        table = companion.table
        fresh = companion_schema(layout, placement, sink, options)
        self._sql.finish_rebuild(companion)
        live = self._catalog.schema(table)
        layout.require_free_name(placement, live, self._scope.sources(table))
        if live is None:
            self._sql.create(table, fresh, self._scope.size(placement.table))
            return True
        self._admit(placement, companion)
        moves = _moves(layout, live, fresh, renames, outdated)
        wanted = _evolved(live, fresh, moves)
        if not (self._sql.rename_columns(table, moves) and self._sql.reshape(table, wanted)):
            moves = _moves(layout, self._live(table), fresh, renames, outdated)
            self._rebuild(companion, fresh, moves)
        return False

    def _live(self, table: TableId) -> SinkSchema:
        live = self._catalog.schema(table)
        assert live is not None
        return live

    def _admit(self, placement: Placement, companion: Placement) -> None:
        """Adds the job to a companion's mark. Raises TableError if it is another job's."""
        table = companion.table
        is_shared_by_jobs = self._owners.has_others(placement._replace(tag=None))
        if not is_shared_by_jobs and self._scope.policy.existing_rows == "stop":
            self._owners.require_own(table)
        self._owners.join(companion, on_top=False)
        if self._owners.is_ahead(table):  # Or its commits would be taken for those of a twin job.
            self._owners.renew(table)

    def _rebuild(self, companion: Placement, fresh: SinkSchema, moves: Mapping[str, str]) -> None:
        """Replaces the table by one of another schema, with all of its rows and partitions."""
        sql, table = self._sql, companion.table
        live = self._live(table)
        wanted = _evolved(live, fresh, moves)
        have, types = ({c.name: c.type for c in schema.columns} for schema in (live, wanted))
        given = {old: f"CAST(NULL AS {types[old]})" for old in moves if old in types}
        for old, new in moves.items():
            given[new] = cast_expression(quote(old), have[old], types[new])
        if companion.tag is not None and TAG not in have:
            given[TAG] = text(companion.tag)
        _log.info("Rebuilding %s, as MaxCompute would not alter it", table.name)
        levels = [level.name for level in live.partition]
        listed = self._catalog.client.partitions(table)
        partitions = [dict(zip(levels, values, strict=True)) for values in listed]
        with sql.rebuilding(companion, wanted, self._scope.size(table)) as successor:
            sql.overwrite(successor, [sql.select(table, wanted, given=given)])
            sql.add_partitions(successor, partitions)  # The empty ones count too.


def _moves(
    layout: Layout,
    live: SinkSchema,
    fresh: SinkSchema,
    renames: Mapping[str, str],
    outdated: Collection[str],
) -> dict[str, str]:
    """Returns the columns to rename, in order.

    A column follows the sink table's. It is set aside under a name of its own if it is outdated, if
    new values would otherwise have to become text, or if another column takes its name.
    """
    have = {column.name: column.type for column in live.columns}
    wanted = {column.name: column.type for column in fresh.columns}
    named = ((layout.column(old), layout.column(new)) for old, new in renames.items())
    following = {
        old: new
        for old, new in named
        if old and new and old in have and old not in wanted and new in wanted
        if _type_for_both(have[old], wanted[new])
    }
    moves: dict[str, str] = {}
    for name, kind in have.items():
        is_displaced = name in following.values() or (name in outdated and name in wanted)
        if is_displaced or not _type_for_both(kind, wanted.get(name, kind)):
            names = (f"{name[:38]}_old{number}" for number in itertools.count(1))
            moves[name] = next(n for n in names if n not in {*have, *wanted, *moves.values()})
    return moves | following


def _type_for_both(old: str, new: str) -> str | None:
    """Returns a type for the old values in which the new ones do not become text, if any."""
    kind = common_type(old, new)
    is_text = kind == "STRING" and parse(new)[0] in _TEXTS
    return kind if kind == new or is_text or kind not in ("STRING", "BINARY") else None


def _evolved(live: SinkSchema, fresh: SinkSchema, moves: Mapping[str, str]) -> SinkSchema:
    """Returns a schema with all the columns of both, and the key of `fresh`."""
    new = {column.name: column for column in fresh.columns}
    columns = []
    for old in live.columns:
        name = moves.get(old.name, old.name)
        column = new.pop(name, SinkColumn(name, old.type))
        columns.append(column._replace(type=common_type(old.type, column.type)))
    return replace(fresh, columns=(*columns, *new.values()), partition=live.partition)
