"""Builds small tables, changes and slices for the tests."""

import pyarrow as pa

from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.slices import SequenceId, Slice
from beam_cdc.transforms.mysql.kernels.decoding import COMMITTED
from beam_cdc.transforms.mysql.model.column_formats import ORIGIN

ORDERS = TableId("shop", "orders")


def column(name, kind, source=""):
    return pa.field(name, kind, metadata={"source_type": source} if source else None)


def table(*columns, key=("id",), name=ORDERS):
    """Returns a table with `id` before the other columns."""
    return TableSchema(name, pa.schema([column("id", pa.int32(), "int"), *columns]), key)


def changes(schema, rows, ops=None):
    """Returns rows from the binlog if they have `ops`, and else rows of a snapshot."""
    arrays = [[row[at] for row in rows] for at in range(len(schema.columns))]
    batch = pa.record_batch(arrays, schema=schema.columns)
    if ops is None:
        return Changes(schema, batch, pa.array([Op.READ] * len(rows), pa.int8()))
    place = {"file": "log.000007", "pos": 400, "ts": 1_700_000_000, "server_id": 9, "gtid": None}
    place["committed"] = 1_700_000_000_000_007
    origin = pa.RecordBatch.from_pylist(
        [{**place, "row": at} for at in range(len(ops))], ORIGIN.append(COMMITTED)
    )
    return Changes(schema, batch, pa.array(ops, pa.int8()), origin)


def slice_of(*batches, events=(), unit=1, number=0):
    return Slice(SequenceId("", "run", unit, 0, 1, number, "", ""), batches, tuple(events))
