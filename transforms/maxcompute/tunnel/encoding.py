"""Encodes changes as the records of an upload, by bucket."""

from bisect import bisect_left
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.errors import CdcError, TableError
from beam_cdc.transforms.maxcompute.cache import FifoCache
from beam_cdc.transforms.maxcompute.kernels.encoder import BadCell, Encoder
from beam_cdc.transforms.maxcompute.tunnel.compression import Segment
from beam_cdc.transforms.maxcompute.types.mapping import (
    DoesNotFit,
    SinkColumn,
    conform,
    is_ready,
    sink_names,
)
from beam_cdc.transforms.maxcompute.types.text import to_text
from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.names import TableId

if TYPE_CHECKING:
    from beam_cdc.transforms.maxcompute.tunnel.session import TunnelSession


class UnwritableRow(CdcError):
    """A row has a value that its sink table cannot take."""


class Records(NamedTuple):
    """Encoded records, and 4 bytes of checksum for each. Several can make up one request."""

    data: bytes | Segment
    checksums: bytes

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.checksums) // 4

    @property
    def held(self) -> int:
        """The bytes that the records take in memory."""
        return len(self.data if isinstance(self.data, bytes) else self.data.deflated)


Store = Callable[[memoryview], bytes | Segment]


def encode(changes: Changes, session: "TunnelSession", store: Store = bytes) -> dict[int, Records]:
    """Returns the records of each bucket that has any, in the order of the rows.

    A table without a key has the one bucket 0, and takes no deletes.

    Args:
      store: Copies or compresses a bucket's records, whose view is valid only for that call.

    Raises:
      UnwritableRow: A value cannot be stored.
      TableError: The columns of the rows do not match those of the table.
    """
    if not changes.rows.num_rows:
        return {}
    plan = _plans.get((changes.table.id, session.table))
    if plan is None or not plan.serves(changes, session):
        plan = _plans[changes.table.id, session.table] = _Plan(changes, session)
    return plan.encode(changes, store)


class _Plan:
    """How rows of one schema go into one table. It is kept, because batches can be tiny."""

    def __init__(self, changes: Changes, session: "TunnelSession") -> None:
        self._schema = changes.rows.schema
        self._session = session
        self._encoder: Encoder | None = None
        table = TableSchema(changes.table.id, self._schema, changes.table.key)
        sources = {name: index for index, name in enumerate(sink_names(table))}
        self._columns: list[tuple[int, int, bool, bool]] = []
        self._to_conform: dict[int, SinkColumn] = {}
        self._lacking: list[str] = []
        self._required: list[int] = []
        for place, column in enumerate(session.shape.columns):
            hashed = column.name in session.shape.key
            source = sources.pop(column.name, None)
            if source is not None:
                self._columns.append((source, place, not column.nullable, hashed))
                if session.keyed and not (column.nullable or hashed):
                    self._required.append(source)
                if not self._is_ready(source, column):
                    self._to_conform[source] = column
            elif hashed or not column.nullable:
                self._lacking.append(column.name)
        if sources:
            raise TableError(
                f"{table.id} has the column {next(iter(sources))!r}, which MaxCompute table "
                f"{session.name} lacks. Add it there, or leave it out with a transform."
            )

    def _is_ready(self, source: int, column: SinkColumn) -> bool:
        try:
            return is_ready(self._schema.field(source).type, column.type)
        except DoesNotFit as error:
            raise TableError(
                f"Column {column.name!r} of {self._session.name} cannot be written: {error}. "
                "Change its type, or leave it out with a transform."
            ) from None

    def serves(self, changes: Changes, session: "TunnelSession") -> bool:
        known = self._session
        return bool(changes.rows.schema.equals(self._schema)) and (
            (known.shape, known.hasher, known.buckets)
            == (session.shape, session.hasher, session.buckets)
        )

    def encode(self, changes: Changes, store: Store) -> dict[int, Records]:
        if self._lacking:
            self._check_lacking(changes)
        rows = changes.rows
        if self._to_conform:
            arrays = rows.columns
            for source, column in self._to_conform.items():
                arrays[source] = self._conform(changes, source, column)
            rows = pa.RecordBatch.from_arrays(arrays, self._schema.names)
        for source in self._required:
            if rows.column(source).null_count:
                filled = _fill_deletes(rows.column(source), changes.ops)
                rows = rows.set_column(source, rows.field(source), filled)
        encoder, session = self._encoder, self._session
        if encoder is None or (self._to_conform and not rows.schema.equals(encoder.schema)):
            width, legacy = len(session.shape.columns), session.hasher == "legacy"
            encoder = Encoder(rows.schema, self._columns, width, session.buckets, legacy)
            self._encoder = encoder
        try:
            encoded = encoder.encode(rows, changes.ops, store)
        except BadCell as error:
            raise self._refuse(changes, *error.args) from None
        return {bucket: Records(data, checksums) for bucket, data, checksums in encoded}

    def _check_lacking(self, changes: Changes) -> None:
        keys = [name for name in self._lacking if name in self._session.shape.key]
        if keys or _written(changes, with_deletes=False).true_count:
            raise TableError(
                f"MaxCompute table {self._session.name} needs a value for its column "
                f"{(keys or self._lacking)[0]!r}, which {changes.table.id} lacks. Supply it with "
                "a transform, or drop that table and resync it."
            )

    def _conform(self, changes: Changes, source: int, column: SinkColumn) -> pa.Array:
        array = changes.rows.column(source)
        try:
            return conform(array, column.type)
        except DoesNotFit:
            pass
        # Only the values that are sent have to fit.
        key = self._session.shape.key
        sent = _written(changes, bool(key) and (column.name in key or not column.nullable))
        array = array.take(pc.if_else(sent, pa.array(range(len(array))), None))
        try:
            return conform(array, column.type)
        except DoesNotFit:
            row = bisect_left(
                range(len(array)), True, key=lambda last: not _fits(array[: last + 1], column.type)
            )
        raise self._refuse(changes, row, source, f"does not fit the sink's {column.type}")

    def _refuse(self, changes: Changes, row: int, source: int, reason: str) -> UnwritableRow:
        key = ", ".join(
            f"{name} = {_show(changes.rows.column(name)[row : row + 1])}"
            for name in changes.table.key
        )
        where = f"the row with {key}" if key else "a row"
        return UnwritableRow(
            f"Column {self._schema.names[source]!r} of {where} in {changes.table.id} {reason}, "
            f"so it cannot be written to {self._session.name}. To go on, convert the column or "
            "leave it out with a transform, or correct the row or the sink's column and resync "
            "the table."
        )


_plans: FifoCache[tuple[TableId, TableId], _Plan] = FifoCache(8192)


def _written(changes: Changes, with_deletes: bool) -> pa.Array:
    skipped = [Op.BEFORE] if with_deletes else [Op.BEFORE, Op.DELETE]
    return pc.invert(pc.is_in(changes.ops, pa.array(skipped, pa.int8())))


def _fill_deletes(values: pa.Array, ops: pa.Array) -> pa.Array:
    """Gives each delete some value, as MaxCompute refuses NULL in a NOT NULL column even there."""
    lacking = pc.and_(values.is_null(), pc.equal(ops, pa.scalar(Op.DELETE, pa.int8())))
    return pc.if_else(lacking, _any_value(values.type), values)


def _any_value(kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_nested(kind):
        return pa.scalar({} if pa.types.is_struct(kind) else [], kind)
    if pa.types.is_temporal(kind):
        return pa.scalar(0, kind)
    return pa.scalar("0").cast(kind)


def _fits(array: pa.Array, sink_type: str) -> bool:
    try:
        conform(array, sink_type)
    except DoesNotFit:
        return False
    return True


def _show(cell: pa.Array) -> str:
    text = to_text(cell)[0].as_py()
    if text is None:
        return "NULL"
    return str(text) if text.isalnum() and len(text) <= 100 else repr(text[:100])
