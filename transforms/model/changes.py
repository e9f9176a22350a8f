"""Rows as they flow between transforms: Arrow batches, each of one table."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.companions import Moment
from beam_cdc.transforms.model.concealment import NOTHING_HIDDEN, Concealment
from beam_cdc.transforms.model.names import TableId, Target
from beam_cdc.transforms.model.serialization import StoredSchema

TABLE_COMMENT = ""
"""Stands for the table itself, where comments are listed by their columns' names."""


class Op(IntEnum):
    """What a row of a batch stands for. An update is a BEFORE row and then its AFTER row."""

    READ = 0
    INSERT = 1
    BEFORE = 2
    AFTER = 3
    DELETE = 4


@dataclass(frozen=True)
class TableSchema:
    """A table's columns, as Arrow fields, and its primary key (empty if it has none).

    Attributes:
      partition: The columns by which the sink should partition it.
      options: Properties for the sink's table, as names and values.
      comments: The comments that are not empty, each after its column's name or `TABLE_COMMENT`.
    """

    id: TableId
    columns: StoredSchema
    key: tuple[str, ...]
    partition: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    comments: tuple[tuple[str, str], ...] = field(default=(), compare=False)


class SourceKeys(NamedTuple):
    """Identifies each row of a batch in its source table, so that a rejected row can be named.

    Attributes:
      rows: The source table's key columns, or all of its columns if it has no key.
      are_whole_rows: Whether the source table has no key.
      concealment: Which of these columns may not be stored or shown.
      unused: The columns that are NULL in the rows of a snapshot, if the table has no key.
    """

    rows: pa.RecordBatch
    are_whole_rows: bool
    concealment: Concealment = NOTHING_HIDDEN
    unused: frozenset[str] = frozenset()

    @staticmethod
    def of(changes: "Changes") -> "SourceKeys":
        """Returns the keys that the batch carries, or else those in its own columns."""
        if changes.source_keys and len(changes.source_keys.rows) == len(changes.ops):
            return changes.source_keys
        key = changes.table.key
        return SourceKeys(changes.rows.select(key) if key else changes.rows, not key)

    def filter(self, kept: Any) -> "SourceKeys":
        """Returns the keys of the rows for which `kept` is true."""
        return self._replace(rows=self.rows.filter(kept))


@dataclass(frozen=True)
class Changes:
    """Changes to one table, in the order in which they happened.

    Attributes:
      table: The source table.
      rows: One row for each image, with the columns of `table`.
      ops: An int8 `Op` for each row.
      origin: For each row from the binlog, where it stands there: `file`, `pos`, `row`, `ts` (the
        second in which its statement began), `server_id`, `gtid` and `committed` (see
        `commit_times`). None for rows that were read from the table.
      staged: Whether the rows belong to a resnapshot, which will replace the sink's rows.
      loose: What the rows replace is not fully known: a DELETE or BEFORE row may hold its key
        alone, and a READ row may stand in for one that the sink already has.
      target: Set by `Route`. None means a sink table named like the source.
      source_keys: Set by a step that gives the rows other columns or another key.
      moment: Set if the changes belong in the table's changelog.
    """

    table: TableSchema
    rows: pa.RecordBatch
    ops: pa.Array
    origin: pa.RecordBatch | None = None
    staged: bool = False
    loose: bool = False
    target: Target | None = None
    source_keys: SourceKeys | None = None
    moment: Moment | None = None

    def count(self, op: Op) -> int:
        """Returns how many rows stand for this operation."""
        codes: bytes = self.ops.to_numpy().tobytes()
        return codes.count(op)

    def commit_times(self) -> pa.Array | None:
        """Returns when each row's transaction was committed, or None for rows of a table's read.

        The times are instants by the clock of the server that first ran the transaction. MySQL 8
        logs microseconds. Other servers log the second in which the committing statement began.
        """
        if self.origin is None:
            return None
        if "committed" in self.origin.schema.names:
            micros = self.origin["committed"]
        else:  # A spool that an earlier release filled has no commit times.
            micros = pc.multiply(self.origin["ts"].cast(pa.int64()), 1_000_000)
        return micros.cast(pa.timestamp("us", "UTC"))

    def filter(self, condition: Any) -> "Changes":
        """Returns the changes to the rows that meet a condition. NULL does not meet it.

        An update that takes a row out of them becomes a delete, and one that brings it in an
        insert. Where the changes are `loose`, any row that the sink may hold is deleted.

        Args:
          condition: A `pyarrow.compute` expression, or a boolean for each row.
        """
        kept, ops = self._meeting(condition), self.ops.to_numpy().copy()
        if self.loose and self.table.key:
            ops[(ops == Op.READ) & ~kept] = Op.DELETE
            kept |= (ops == Op.BEFORE) | (ops == Op.DELETE)
        ops[(ops == Op.BEFORE) & ~np.roll(kept, -1)] = Op.DELETE
        ops[(ops == Op.AFTER) & ~np.roll(kept, 1)] = Op.INSERT
        origin = None if self.origin is None else self.origin.filter(kept)
        keys = self.source_keys and SourceKeys.of(self).filter(kept)
        rows = self.rows.filter(kept)
        return replace(self, rows=rows, ops=pa.array(ops[kept]), origin=origin, source_keys=keys)

    def with_column(self, name: str, values: pa.Array) -> "Changes":
        """Returns the changes with other values, of the same type, in a column outside the key."""
        at = self.rows.schema.get_field_index(name)
        if at < 0 or name in self.table.key:
            raise CdcError(f"{self.table.id} has no column {name!r} outside its key.")
        field = self.rows.schema.field(at)
        if getattr(values, "type", None) != field.type or len(values) != len(self.rows):
            raise CdcError(
                f"Column {name!r} of {self.table.id} needs an Arrow array of {field.type} with a "
                "value for each row."
            )
        return replace(self, rows=self.rows.set_column(at, field, values))

    def _meeting(self, condition: Any) -> Any:
        count = len(self.rows)
        if isinstance(condition, pc.Expression):
            numbered = pa.table(self.rows).append_column("", pa.array(np.arange(count)))
            return np.isin(np.arange(count), numbered.filter(condition)[""].to_numpy())
        mask = pa.array(condition)
        if len(mask) != count or (count and mask.type not in (pa.bool_(), pa.null())):
            raise CdcError(f"A filter on {self.table.id} needs a boolean for each row.")
        return np.array(mask.cast(pa.bool_()).fill_null(False), np.bool_)
