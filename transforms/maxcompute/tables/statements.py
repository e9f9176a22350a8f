"""Runs the statements that make, change and fill MaxCompute tables."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.evolution.background import StatementLog
from beam_cdc.transforms.maxcompute.client.client import Client, Refused
from beam_cdc.transforms.maxcompute.client.download import query, result_of
from beam_cdc.transforms.maxcompute.client.endpoint import pauses
from beam_cdc.transforms.maxcompute.tables import ddl
from beam_cdc.transforms.maxcompute.tables.buckets import bucket_count
from beam_cdc.transforms.maxcompute.tables.conditions import both, in_partitions, where
from beam_cdc.transforms.maxcompute.tables.literals import (
    cast_expression,
    comment_literal,
    literals_for,
)
from beam_cdc.transforms.maxcompute.tables.marks import Mark, Writer
from beam_cdc.transforms.maxcompute.tables.partition_ranges import partition_ranges
from beam_cdc.transforms.maxcompute.tables.partitions import parse_spec
from beam_cdc.transforms.maxcompute.tables.placement import (
    TAG,
    Placement,
    SinkCatalog,
    is_work_table,
)
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema
from beam_cdc.transforms.maxcompute.types.names import quote
from beam_cdc.transforms.model.names import TableId

_log = logging.getLogger(__name__)
MOST_ADDED_PARTITIONS = 1000
"""How many partitions one statement adds."""
_METADATA_TIMEOUT = 300
_COMMENT_TIMEOUT = 30
_MOST_PARTITIONS = 500  # One of MaxCompute's workers may write 512 dynamic partitions.
_creating_schemas: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

_Shows = Callable[[SinkSchema | None], bool]
"""Tells whether the result of a table's lookup shows a change."""


class Statements:
    """Runs statements. Each method leaves the same result if it is called again after a crash.

    MaxCompute's metadata can lag behind DDL, so the methods return once a lookup shows the change.

    Args:
      log: Records each change before it is submitted, and may forbid it.
      writer: The job with whose mark tables are created.
    """

    def __init__(
        self, catalog: SinkCatalog, log: StatementLog | None = None, writer: Writer | None = None
    ) -> None:
        self.name = catalog.client.sql_name
        self._catalog = catalog
        self._client = catalog.client
        self._log = log
        self._writers = (writer,) if writer else ()
        self._empty: set[TableId] = set()

    def create(self, table: TableId, schema: SinkSchema, size: int | None = None) -> None:
        """Creates a Delta table if the schema has a key, and otherwise a standard table.

        Args:
          size: About how many bytes it is going to take, if that is known.
        """
        with _creating_schemas[table.database]:
            if table.database and not self._client.has_schema(table.database):
                project = quote(self._client.settings.project)
                self._execute(f"CREATE SCHEMA IF NOT EXISTS {project}.{quote(table.database)}")
        try:
            self._change(table, self.creation(table, schema, size), lambda live: live is not None)
        except Refused as error:
            if error.is_denied or not (schema.comment or schema.column_comments):
                raise
            bare = replace(schema, comment="", column_comments=())
            self._change(table, self.creation(table, bare, size), lambda live: live is not None)
            _log.warning("%s The table was created without its comments.", error)
        live = self._catalog.schema(table)
        if self._writers and live and Mark.parse(live.comment).others(self._writers[0].job):
            raise TransientError(f"Another job has just created the table {self.name(table)}.")
        self._empty.add(table)

    def creation(self, table: TableId, schema: SinkSchema, size: int | None = None) -> str:
        """Returns the statement that `create` runs."""
        buckets = bucket_count(self._client.settings.buckets, schema, size)
        return ddl.create_table(self.name(table), schema, buckets, self._writers)

    def has_created(self, table: TableId) -> bool:
        """Whether `create` has made a table, and it has got no rows since."""
        return table in self._empty

    def exists(self, table: TableId) -> bool:
        """Whether a table exists. SQL has to confirm that it does not, since a lookup can lag."""
        if self._catalog.schema(table):
            return True
        try:
            self._client.run(f"SELECT 1 FROM {self.name(table)} LIMIT 1", repeatable=True)
        except Refused as error:
            if error.code != "ODPS-0130131":
                raise
            return False
        self._await_lookup(table, lambda live: live is not None)
        return True

    def drop(self, table: TableId) -> None:
        if self._catalog.schema(table):
            self._change(
                table, f"DROP TABLE IF EXISTS {self.name(table)}", lambda live: live is None
            )

    def set_comment(self, table: TableId, comment: str) -> None:
        self.alter(table, f"SET COMMENT {comment_literal(comment)}")

    def set_option(self, table: TableId, clause: str) -> None:
        """Runs ALTER TABLE with a clause whose effect a lookup need not show."""
        self._change(table, f"ALTER TABLE {self.name(table)} {clause}", lambda _: True)

    def set_column_comments(self, table: TableId, comments: Mapping[str, str]) -> None:
        """Sets each with a statement. If some are refused, it raises that after trying the rest."""
        refusal, done = None, {}
        for name, comment in sorted(comments.items()):
            clause = f"CHANGE COLUMN {quote(name)} COMMENT {comment_literal(comment)}"
            self._catalog.forget(table)
            try:
                self._execute(f"ALTER TABLE {self.name(table)} {clause}")
                done[name] = comment
            except Refused as error:
                refusal = error

        def shows(live: SinkSchema | None) -> bool:
            present = dict(live.column_comments) if live else {}
            return all(present.get(name, "") == comment for name, comment in done.items())

        with suppress(TransientError):  # The service may print a comment in another form.
            self._await_lookup(table, shows, _COMMENT_TIMEOUT)
        if refusal:
            raise refusal

    def rename(self, table: TableId, to: TableId) -> None:
        """Renames a table within its schema."""
        self._catalog.forget(to)
        self._empty.discard(to)
        self.alter(table, f"RENAME TO {quote(to.name)}")
        self._await_lookup(to, lambda live: live is not None)

    def rename_column(self, table: TableId, old: str, new: str) -> None:
        self.alter(table, f"CHANGE COLUMN {quote(old)} RENAME TO {quote(new)}")

    def rename_columns(self, table: TableId, renames: Mapping[str, str]) -> bool:
        """Gives columns their new names, in order. Returns False if MaxCompute refuses one."""
        try:
            for old, new in renames.items():
                self.rename_column(table, old, new)
        except Refused as error:
            if error.is_denied:
                raise
            return False
        return True

    def allow_null(self, table: TableId, column: str) -> None:
        self.alter(table, f"CHANGE COLUMN {quote(column)} NULL")

    def reshape(self, table: TableId, wanted: SinkSchema) -> bool:
        """Alters a table in place. Returns False if MaxCompute refuses, or would change values."""
        live = self._catalog.schema(table)
        assert live is not None
        clauses = ddl.alterations(live, wanted)
        try:
            for clause in clauses or ():
                self.alter(table, clause)
        except Refused as error:
            if error.is_denied:
                raise
            _log.info("%s", error)
            has_comments = bool(wanted.column_comments)  # They alone must not cost a rebuild.
            return has_comments and self.reshape(table, replace(wanted, column_comments=()))
        return clauses is not None

    @contextmanager
    def rebuilding(
        self, placement: Placement, wanted: SinkSchema, size: int | None
    ) -> Iterator[TableId]:
        """Yields an empty table for the block to fill, which then replaces the placement's table.

        Grants on the old table are lost. After a crash, call `finish_rebuild` before anything else.
        """
        table, successor = placement.table, placement.successor
        self._discard_successor(placement)
        self.create(successor, wanted, size)
        try:
            yield successor
            self.drop(table)
        except Refused:
            # If the successor stayed and someone dropped the table, `finish_rebuild` would put it
            # in the table's place, and the job would not notice that rows are missing.
            with suppress(Refused):
                self._discard_successor(placement)
            raise
        self.rename(successor, table)

    def _discard_successor(self, placement: Placement) -> None:
        if self._catalog.schema(placement.successor):
            # An earlier try may have dropped the table, although a lookup still shows it. This
            # query then fails, and the rows in the successor are kept.
            self.has_rows(placement.table)
            self.drop(placement.successor)

    def finish_rebuild(self, placement: Placement) -> None:
        """Completes a rebuild that a crash cut off after the old table was dropped."""
        table, successor = placement.table, placement.successor
        if self._catalog.schema(table) is None and self._catalog.schema(successor):
            self.rename(successor, table)

    def back_up(
        self,
        table: TableId,
        copy: TableId,
        condition: str,
        days: int,
        without: Sequence[str] = (),
        given: Mapping[str, str] = {},
    ) -> None:
        """Copies rows to a table that expires, unless that copy was made before.

        Each further range of a table's partitions gets a copy whose name ends in a number.

        Args:
          without: The columns to leave out.
          given: The SQL that replaces some of the others.
        """
        live = self._catalog.schema(table) if days else None
        kept = [c.name for c in live.selected if c.name not in without] if live else []
        listed = (f"{given[n]} AS {quote(n)}" if n in given else quote(n) for n in kept)
        columns = ", ".join(listed) if without or given else "*"
        conditions = self._split(table, condition) if kept else []
        for number, some in enumerate(conditions, 1):
            part = copy if number == 1 else TableId(copy.database, f"{copy.name}_{number}")
            self._execute(
                f"CREATE TABLE IF NOT EXISTS {self.name(part)} LIFECYCLE {days} "
                f"AS SELECT {columns} FROM {self.name(table)}{where(some)}"
            )
            _log.info("Kept the old rows of %s in %s for %d days", table.name, part.name, days)

    def has_rows(self, table: TableId, condition: str = "") -> bool:
        """Whether the table has a row that meets the condition. One just created is not asked."""
        if table in self._empty:
            return False
        return any(self._has_row(table, some) for some in self._split(table, condition))

    def _has_row(self, table: TableId, condition: str) -> bool:
        sql = f"SELECT 'cdc_row' AS cdc_found FROM {self.name(table)}{where(condition)} LIMIT 1"
        instance = self._client.run(sql, repeatable=True)
        # Downloads have a quota, and a first start asks this of every table that exists.
        if "cdc_found" in (printed := self._client.printed_result(instance)):
            return "cdc_row" in printed
        return sum(batch.num_rows for batch in result_of(self._client, instance)) > 0

    def tags(self, table: TableId, condition: str) -> set[str]:
        """Returns the tags of a merged table's rows that meet the condition."""
        sql = f"SELECT DISTINCT {quote(TAG)} FROM {self.name(table)}"
        results = (query(self._client, sql + where(some)) for some in self._split(table, condition))
        return {tag for result in results for batch in result for tag in batch[0].to_pylist()}

    def _split(self, table: TableId, condition: str = "", *others: TableId) -> list[str]:
        """Returns a condition for each of the statements that it takes to read a table.

        Args:
          others: Tables that the statements read too. Only those partitioned alike count.
        """

        def levels(of: TableId) -> tuple[SinkColumn, ...]:
            return schema.partition if (schema := self._catalog.schema(of)) else ()

        alike = (other for other in others if levels(other) == levels(table))
        ranges = partition_ranges(self._client, levels(table), table, *alike)
        return [both(condition, some) for some in ranges]

    def delete(self, table: TableId, condition: str) -> None:
        schema = self._catalog.schema(table)
        if schema and schema.partition and not condition:
            self.drop_partitions(table, self._partitions(table, self.select(table, schema)))
        elif schema and not condition:
            self._execute(f"TRUNCATE TABLE {self.name(table)}")
        elif schema and schema.key:
            for some in self._split(table, condition):
                self._execute(f"DELETE FROM {self.name(table)} WHERE {some}")
        elif schema:
            self.overwrite(table, [self.select(table, schema, f"NOT ({condition})")])

    def update(self, table: TableId, values: Mapping[str, pa.Scalar], condition: str) -> None:
        """Sets columns in the rows that meet the condition. Unknown columns are left out."""
        schema = self._catalog.schema(table)
        assert schema is not None
        sets = literals_for(schema, values)
        if sets and schema.key:
            listed = ", ".join(f"{quote(name)} = {value}" for name, value in sets.items())
            for some in self._split(table, condition):
                self._execute(f"UPDATE {self.name(table)} SET {listed}{where(some)}")
        elif sets:  # A standard table does not support UPDATE.
            others = [self.select(table, schema, f"NOT ({condition})")] if condition else []
            self.overwrite(table, [self.select(table, schema, condition, sets), *others])

    def select(
        self, table: TableId, schema: SinkSchema, condition: str = "", given: Mapping[str, str] = {}
    ) -> str:
        """Returns a query for the table's rows in another schema. `given` replaces columns."""
        live = self._catalog.schema(table)
        assert live is not None
        types = {column.name: column.type for column in live.selected}

        def expression(column: SinkColumn) -> str:
            if column.name in given:
                return given[column.name]
            if column.name not in types:
                return f"CAST(NULL AS {column.type})"
            return cast_expression(quote(column.name), types[column.name], column.type)

        listed = ", ".join(f"{expression(c)} AS {quote(c.name)}" for c in schema.selected)
        return f"SELECT {listed} FROM {self.name(table)}{where(condition)}"

    def overwrite(self, table: TableId, selects: list[str], *sources: TableId) -> None:
        """Replaces all rows at once, or those of 500 partitions at a time.

        Partitions that get none are dropped afterwards.

        Args:
          sources: The other tables that the queries read.
        """
        self._empty.discard(table)
        schema, rows = self._catalog.schema(table), " UNION ALL ".join(selects)
        assert schema is not None
        if not schema.partition:
            self._execute(f"INSERT OVERWRITE TABLE {self.name(table)} {rows}")
            return
        kept = self._partitions(table, rows, *sources)
        filled = {tuple(partition.values()) for partition in kept}
        present = self._partitions(table, self.select(table, schema))
        emptied = [each for each in present if tuple(each.values()) not in filled]
        levels = ", ".join(quote(column.name) for column in schema.partition)
        insert = f"INSERT OVERWRITE TABLE {self.name(table)} PARTITION ({levels})"
        if len(kept) <= _MOST_PARTITIONS:
            self._execute(f"{insert} {rows}")
        else:
            kept.sort(key=lambda partition: tuple(partition.values()))
            for start in range(0, len(kept), _MOST_PARTITIONS):
                some = in_partitions(schema, kept[start : start + _MOST_PARTITIONS])
                self._execute(f"{insert} SELECT * FROM ({rows}) t WHERE {some}")
        self.drop_partitions(table, emptied)

    def insert(
        self,
        table: TableId,
        partition: Mapping[str, str | None],
        rows: str,
        *,
        overwrite: bool = False,
    ) -> None:
        """Writes a query's rows to one partition, which appears together with them if it is new.

        A level whose value is None takes it from the query's last column.
        """
        self._empty.discard(table)
        verb = "OVERWRITE" if overwrite else "INTO"
        self._execute(
            f"INSERT {verb} TABLE {self.name(table)} {ddl.partition_clause(partition)} {rows}"
        )

    def add_partitions(self, table: TableId, partitions: list[dict[str, str]]) -> None:
        for start in range(0, len(partitions), MOST_ADDED_PARTITIONS):
            some = partitions[start : start + MOST_ADDED_PARTITIONS]
            listed = " ".join(map(ddl.partition_clause, some))
            self._execute(f"ALTER TABLE {self.name(table)} ADD IF NOT EXISTS {listed}")

    def drop_partitions(self, table: TableId, partitions: list[dict[str, str]]) -> None:
        for start in range(0, len(partitions), _MOST_PARTITIONS):
            some = partitions[start : start + _MOST_PARTITIONS]
            listed = ", ".join(map(ddl.partition_clause, some))
            self._execute(f"ALTER TABLE {self.name(table)} DROP IF EXISTS {listed}")

    def _partitions(self, table: TableId, rows: str, *sources: TableId) -> list[dict[str, str]]:
        """Returns the partitions of a table to which a query's rows belong."""
        schema = self._catalog.schema(table)
        assert schema is not None
        levels = ", ".join(quote(column.name) for column in schema.partition)
        sql = f"SELECT DISTINCT {levels} FROM ({rows}) t"
        results = (query(self._client, sql + where(c)) for c in self._split(table, "", *sources))
        return [row for result in results for batch in result for row in batch.to_pylist()]

    def alter(self, table: TableId, clause: str) -> None:
        """Runs ALTER TABLE with a clause that changes the table's description."""

        def described(live: SinkSchema | None) -> object:
            return live and (live, live.comment)

        before = described(self._catalog.schema(table))
        sql = f"ALTER TABLE {self.name(table)} {clause}"
        self._change(table, sql, lambda live: described(live) != before)

    def _execute(self, sql: str) -> None:
        self._client.execute(sql, note=self._log.note if self._log else None)

    def _change(self, table: TableId, sql: str, shows: _Shows) -> None:
        try:
            self._execute(sql)
        finally:
            self._catalog.forget(table)
        is_internal = is_work_table(table) and " RENAME TO " not in sql
        if not (is_internal or " SET COMMENT " in sql):  # A comment holds the job's mark.
            shown = sql.partition(" (")[0] if sql.startswith("CREATE") else sql
            _log.info("Ran in MaxCompute: %s", shown)
        self._await_lookup(table, shows)

    def _await_lookup(self, table: TableId, shows: _Shows, timeout: float = 0) -> None:
        timeout = timeout or _METADATA_TIMEOUT
        for pause in pauses(0.05, 2, timeout):
            if shows(self._catalog.schema(table)):
                return
            time.sleep(pause)
            self._catalog.forget(table)
        raise TransientError(
            f"MaxCompute has changed {self.name(table)}, but its description of the table has not "
            f"followed in {timeout} s."
        )


def add_missing_partitions(client: Client, table: TableId, specs: Iterable[str]) -> None:
    """Adds the partitions that the table lacks. It runs no SQL if the table has them all."""
    missing = [each for each in map(parse_spec, specs) if not client.has_partition(table, each)]
    Statements(SinkCatalog(client)).add_partitions(table, missing)
