"""Makes sure that a start without a snapshot can go on in tables that Flink CDC has filled."""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.tables.placement import SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.events import CreateTable
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.source_types import SourceType

_log = logging.getLogger(__name__)
_MOST_SHOWN = 10
_SNAPSHOT = (
    "Copy the table anew: leave it out with `tables.exclude` for the first run, then add it "
    "again and run with `--existing-rows replace`"
)


def take_over(catalog: SinkCatalog, sql: Statements, events: list[CreateTable]) -> None:
    """Prepares the sink tables that exist already. If any has a problem, none is changed."""
    tables = [FlinkTable(catalog, sql, event) for event in events]
    with ThreadPoolExecutor(catalog.client.settings.commit_threads) as pool:
        problems = [text for texts in pool.map(FlinkTable.problems, tables) for text in texts]
        if len(problems) > _MOST_SHOWN:
            problems[_MOST_SHOWN:] = [f"There are {len(problems) - _MOST_SHOWN} more problems."]
        if problems:
            raise CdcError("\n".join(problems))
        list(pool.map(FlinkTable.allow_nulls, {each.table: each for each in tables}.values()))


class FlinkTable:
    """The sink table of a source table whose old rows the job is not going to send."""

    def __init__(self, catalog: SinkCatalog, sql: Statements, event: CreateTable) -> None:
        self._catalog = catalog
        self._sql = sql
        self._schema = event.table
        self._target = event.target.id if event.target else event.table.id
        self.table = catalog.client.locate(self._target)

    def problems(self) -> list[str]:
        """Returns the reasons why changes would miss the old rows, each with its cure."""
        if self._catalog.schema(self.table) is None:
            return list(self._misnamed())
        return [*self._split_columns(), *self._missed_keys()]

    def allow_nulls(self) -> None:
        """Drops NOT NULL outside the key, since deletes and zero dates are written with NULL."""
        live = self._catalog.schema(self.table)
        for column in live.columns if live else ():
            if live and not column.nullable and column.name not in live.key:
                try:
                    self._sql.allow_null(self.table, column.name)
                except Refused as error:
                    _log.warning("%s A row with NULL there will be rejected.", error)

    def _misnamed(self) -> Iterator[str]:
        """Finds Flink CDC's table under another name: it uses `default`, and changes no name."""
        table, source = self.table, self._schema.id
        plain = self._target.name.lower()
        # No other name can be in MaxCompute, or safely in a request's path.
        names = [table.name, plain] if re.fullmatch(r"\w{1,128}", plain, re.ASCII) else [table.name]
        schemas = [table.database, "default"] if table.database else [""]
        twins = (TableId(schema, name) for schema in schemas for name in names)
        if (twin := next(filter(self._exists, twins), None)) is None:
            return
        cures = []
        if twin.name != table.name:
            cures.append(f"run ALTER TABLE {self._sql.name(twin)} RENAME TO {quote(table.name)}")
        if twin.database != table.database and self._target != source:
            cures.append("make `default` the schema in its route's `sink-table`")
        elif twin.database != table.database:
            cures.append(
                f"add the route {{source-table: '{source.database}.\\.*', "
                "sink-table: 'default.<>', replace-symbol: '<>'}"
            )
        yield (
            f"The job starts without a snapshot, and would make an empty table for {source} beside "
            f"{str(twin).lstrip('.')}, where Flink CDC writes. To go on in that one, "
            f"{' and '.join(cures)}. To have a new one, create it first or start with a snapshot."
        )

    def _exists(self, table: TableId) -> bool:
        with suppress(Refused):  # MaxCompute may not allow the name.
            return self._catalog.schema(table) is not None
        return False

    def _split_columns(self) -> Iterator[str]:
        live = self._catalog.schema(self.table)
        have = {column.name for column in live.columns} if live else set()
        names = {name.lower(): column_name(name) for name in self._schema.columns.names}
        for plain, ours in names.items():
            if plain in have and ours not in have:
                yield (
                    f"Column {plain!r} of {self._schema.id} is named {ours} here, and its old "
                    f"values would stay behind. Run ALTER TABLE {self._sql.name(self.table)} "
                    f"CHANGE COLUMN {quote(plain)} RENAME TO {quote(ours)}."
                )

    def _missed_keys(self) -> Iterator[str]:
        live = self._catalog.schema(self.table)
        types = {column.name: column.type for column in live.columns} if live else {}
        for name in self._schema.key:
            field, kind = self._schema.columns.field(name), types.get(column_name(name), "")
            cure = _SNAPSHOT
            if kind == "BINARY":
                problem = "is BINARY there, and is written as hex text here"
            elif kind == "DOUBLE" and field.type == pa.float32():
                problem = "is DOUBLE there, which may hold another value than MySQL's FLOAT"
            elif kind == "BOOLEAN" and pa.types.is_integer(field.type):
                problem = "is BOOLEAN there, so that the keys 1 and 2 would share a row"
                cure += ". If it is only 0 or 1, set `treat-tinyint1-as-boolean.enabled: true`"
            elif kind == "STRING" and self._has_other_times(field):
                problem = "has times that are not formatted as MySQL prints them, such as 18:00"
            else:
                continue
            yield (
                f"Changes to {self._schema.id} would miss their rows in the MaxCompute table "
                f"{self.table.name}: the key column {name!r} {problem}. {cure}."
            )

    def _has_other_times(self, field: pa.Field) -> bool:
        source = SourceType.of(field)
        if source.name != "time":
            return False
        pattern = "%:__:__" + ("." + "_" * source.sizes[0] if source.sizes else "")
        condition = f"{quote(column_name(field.name))} NOT LIKE '{pattern}'"
        return self._sql.has_rows(self.table, condition)
