"""A source that plays changes from a test's own script, and needs no MySQL."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, Self, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.timestamp import Timestamp

from beam_cdc.transforms.beam_compat.root_transform import RootTransform
from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.graph.source_link import SourceStep, StartSource, StartupAction
from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.events import TruncateTable
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.slices import Outcome, SequenceId, Slice
from beam_cdc.transforms.mysql.config.runs import temporary_state_dir
from beam_cdc.transforms.mysql.config.settings import ValueOptions
from beam_cdc.transforms.mysql.ddl.create import read_table
from beam_cdc.transforms.mysql.ddl.tokens import Cursor, NotUnderstood
from beam_cdc.transforms.mysql.kernels.decoding import COMMITTED
from beam_cdc.transforms.mysql.model.column_formats import ORIGIN
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.arrow_types import table_schema
from beam_cdc.transforms.state.checkpoint import JobState

Row = Mapping[str, Any]
Moment: TypeAlias = datetime | Timestamp | float


class _Scene(NamedTuple):
    """One call of the script: its changes, or else a truncate of its table."""

    table: TableSchema
    changes: Changes | None


class TestSource(RootTransform):
    """Stands in for `ReadFromMySQL` in a test. Its output is bounded.

    Example::

        source = TestSource("CREATE TABLE shop.orders (id INT PRIMARY KEY, price DECIMAL(8,2))")
        source.read("shop.orders", {"id": 1, "price": "4.50"})
        source.update("shop.orders", {"id": 1, "price": 5}, at=datetime(2025, 1, 1))
        p | source | ToRows("shop.orders")

    A row is a dict, in which a missing column is NULL. A value has the column's Python type, or is
    its text. `at` is the commit time, in UTC unless it has a zone, and by default the one before.
    Each method returns the source.

    Args:
      tables: A CREATE TABLE statement for each table, which names it as `db.table`.
    """

    __test__ = False  # Otherwise pytest takes the class for a test.

    def __init__(self, *tables: str) -> None:
        super().__init__()
        self._tables = {str(table.id): table for table in map(_parse, tables)}
        self._rows: dict[TableId, dict[str, Row]] = {t.id: {} for t in self._tables.values()}
        self._scenes: list[_Scene] = []
        self._micros = time.time_ns() // 1000

    def read(self, table: str, *rows: Row) -> Self:
        """Adds rows as the snapshot finds them."""
        return self._add(table, rows, Op.READ, None)

    def insert(self, table: str, *rows: Row, at: Moment | None = None) -> Self:
        """Adds an insert of each row."""
        return self._add(table, rows, Op.INSERT, at)

    def update(self, table: str, *rows: Row, at: Moment | None = None) -> Self:
        """Adds an update of each row, which holds its key and the columns that change."""
        return self._add(table, rows, Op.AFTER, at)

    def delete(self, table: str, *keys: Row, at: Moment | None = None) -> Self:
        """Adds a delete of the row with each key."""
        return self._add(table, keys, Op.DELETE, at)

    def truncate(self, table: str) -> Self:
        """Adds a TRUNCATE of the table."""
        schema = self._table(table)
        self._rows[schema.id].clear()
        self._scenes.append(_Scene(schema, None))
        return self

    def expand(self, begin: Any) -> Any:
        play = _Play(list(self._tables.values()), tuple(self._scenes))
        return begin | beam.Impulse() | "Play" >> StartSource(play).with_output_types(Slice)

    def _table(self, name: str) -> TableSchema:
        if name not in self._tables:
            raise ConfigError(f"TestSource has no table {name!r}. Give it a CREATE TABLE for that.")
        return self._tables[name]

    def _add(self, name: str, rows: Sequence[Row], op: Op, at: Moment | None) -> Self:
        table, images = self._table(name), []
        for row in rows:
            images += self._apply(table, _typed(table, row), op)
        if isinstance(at, datetime):
            at = Timestamp.from_utc_datetime(
                at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
            )
        self._micros = self._micros if at is None else Timestamp.of(at).micros
        batch = pa.RecordBatch.from_pylist([image for _, image in images], table.columns)
        ops = pa.array([kind for kind, _ in images], pa.int8())
        origin = None if op is Op.READ else self._origin(len(ops), 2 if op is Op.AFTER else 1)
        self._scenes += [_Scene(table, Changes(table, batch, ops, origin))] if images else []
        return self

    def _apply(self, table: TableSchema, row: Row, op: Op) -> list[tuple[Op, Row]]:
        """Changes the table's rows as MySQL would, and returns the images that it would log."""
        rows, key = self._rows[table.id], {name: row.get(name) for name in table.key}
        if None in key.values():
            raise ConfigError(f"A row of {table.id} needs a value for each of {list(key)}.")
        if op in (Op.READ, Op.INSERT):
            rows[repr(key)] = row
            return [(op, row)]
        if not key or repr(key) not in rows:
            found = f"has no row with {key}" if key else "has no key by which to find a row"
            raise ConfigError(f"{table.id} {found}. Only a row that is there can change.")
        old = rows.pop(repr(key))
        if op is Op.DELETE:
            return [(op, old)]
        new = rows[repr(key)] = {**old, **row}
        return [(Op.BEFORE, old), (Op.AFTER, new)]

    def _origin(self, images: int, per_row: int) -> pa.RecordBatch:
        place = {"file": "test.000001", "pos": 4 + len(self._scenes), "server_id": 1}
        place |= {"ts": self._micros // 10**6, "committed": self._micros}
        rows = [place | {"row": number // per_row} for number in range(images)]
        return pa.RecordBatch.from_pylist(rows, ORIGIN.append(COMMITTED))


class _Play(SourceStep):
    """Sends the whole script as one unit, which the consumer commits in a temporary folder."""

    name = "script"
    resumes_alone = False
    is_scripted = True

    def __init__(self, tables: list[TableSchema], scenes: tuple[_Scene, ...]) -> None:
        self.state_dir = temporary_state_dir()
        self._tables = {table.id: table for table in tables}
        self._scenes = scenes
        self._run = uuid.uuid4().hex

    def has_ended(self) -> bool:
        return JobState(self.state_dir).checkpoint_of(self._run).ended

    def tables(self) -> list[TableId]:
        return list(self._tables)

    def schemas(self, tables: Sequence[TableId]) -> list[TableSchema]:
        return [self._tables[table] for table in tables]

    def process(
        self, _impulse: bytes, actions: Sequence[StartupAction] | None = None
    ) -> Iterator[Slice]:
        state = JobState(self.state_dir)
        state.begin(self._run)
        for action in actions or ():
            action.call()
        unit = state.checkpoint_of(self._run).unit
        contents = [*_contents(self._scenes), {"outcome": Outcome(end_marker={}, final=True)}]
        for number, content in enumerate(contents):
            tokens = str(number or ""), str(number + 1)
            yield Slice(
                SequenceId(self.state_dir, self._run, unit, 0, 1, number, *tokens), **content
            )


def _contents(scenes: Sequence[_Scene]) -> Iterator[dict[str, Any]]:
    for table, changes in scenes:
        yield {"changes": (changes,)} if changes else {"events": (TruncateTable(table=table),)}


def _parse(statement: str) -> TableSchema:
    try:
        cursor = Cursor(Statement(statement))
        cursor.expect("CREATE", "TABLE")
        cursor.accept("IF", "NOT", "EXISTS")
        if not (table := cursor.table()).database:
            raise NotUnderstood("no database")
        return table_schema(read_table(cursor, table, {}, "utf8mb4"), ValueOptions())
    except NotUnderstood as error:
        raise ConfigError(
            f"TestSource cannot read {statement!r:.200}, as it has {error}. "
            "Write it as CREATE TABLE db.table (...)."
        ) from None


def _typed(table: TableSchema, row: Row) -> Row:
    """Returns the row with the values that Arrow holds for it."""
    if unknown := row.keys() - set(table.columns.names):
        raise ConfigError(f"{table.id} has no column {min(unknown)!r}.")
    return {name: _value(table, table.columns.field(name), given) for name, given in row.items()}


def _value(table: TableSchema, column: pa.Field, given: Any) -> Any:
    kind, value = column.type, given
    if isinstance(given, int | float | Decimal) and pa.types.is_decimal(kind):
        value = str(given)
    try:
        if isinstance(value, str) and pa.types.is_timestamp(kind):
            value = datetime.fromisoformat(value)
        return pa.scalar(value).cast(kind).as_py()
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        raise ConfigError(
            f"Column {column.name!r} of {table.id} cannot hold {given!r:.100}."
        ) from None
