"""Turns a batch of changes into the rows of its table's changelog.

Each row's key, `cdc_sequence`, follows from where the change stands in the binlog. So a change that
is sent again only replaces itself.
"""

import hashlib
from binascii import hexlify
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_cdc.transforms.maxcompute.tables.companion_layout import (
    CHANGED_AT,
    CHANGELOG,
    DELETE,
    INSERT,
    OP,
    SEQUENCE,
    UPDATE,
)
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.companions import Moment
from beam_cdc.transforms.model.names import Target
from beam_cdc.transforms.model.periods import period_of

# The names by `Op`. Rows without a key cannot be matched, so there an update is a delete and an
# insert.
_KEYED_NAMES = pa.array([UPDATE, INSERT, "", UPDATE, DELETE])
_KEYLESS_NAMES = pa.array([INSERT, INSERT, DELETE, INSERT, DELETE])
_PLACE = np.dtype([("era", "V6"), ("file", ">u4"), ("high", ">u2"), ("low", ">u4"), ("row", ">u4")])
_INSTANT = pa.timestamp("us", "UTC")
_MINUTE = 60_000_000


def changelog_rows(changes: Changes) -> Changes:
    """Returns the upserts for the changelog. The batch must have a `moment` and some rows."""
    moment, ops, has_key = changes.moment, changes.ops.to_numpy(), bool(changes.table.key)
    assert moment is not None
    columns = {}
    for name, values in zip(changes.rows.schema.names, changes.rows.columns, strict=True):
        if own := CHANGELOG.column(sink_name := column_name(name)):
            columns[name if own == sink_name else own] = values
    times = changes.commit_times()
    columns[OP] = (_KEYED_NAMES if has_key else _KEYLESS_NAMES).take(changes.ops)
    if times is None:
        columns[SEQUENCE] = _sequences_by_key(changes, moment)
        times = pa.repeat(pa.scalar(int(moment.time * 1e6), _INSTANT), len(ops))
    else:
        columns[SEQUENCE] = _sequences_in_binlog(changes, moment)
    columns[CHANGED_AT] = times
    columns[CHANGELOG.levels[0]] = _days(times, moment.time_zone)
    rows = pa.record_batch(columns)
    # The old image of an update stays in the batch, and is not written. That saves a copy.
    upserts = np.where((ops == Op.DELETE) | (not has_key), np.int8(Op.INSERT), ops)
    target = changes.target or Target.of(changes.table.id)
    return Changes(
        TableSchema(changes.table.id, rows.schema, CHANGELOG.key, CHANGELOG.levels),
        rows,
        pa.array(upserts),
        target=replace(target, id=CHANGELOG.table(target.id)),
    )


def _sequences_in_binlog(changes: Changes, moment: Moment) -> pa.Array:
    """Returns the prefix, the file's number, the event's offset and the row's number, in hex."""
    origin, ops = changes.origin, changes.ops.to_numpy()
    assert origin is not None
    files, offsets = origin["file"], origin["pos"].to_numpy()
    if not pa.types.is_dictionary(files.type):
        files = files.dictionary_encode()
    numbers = np.array([int(name.rpartition(".")[2]) for name in files.dictionary.to_pylist()])
    places = np.empty(len(ops), _PLACE)
    places["era"] = np.void(bytes.fromhex(moment.prefix))
    places["file"] = numbers[files.indices.to_numpy()]
    places["high"], places["low"] = offsets >> 32, offsets & 0xFFFFFFFF
    # The two images of an update have one number, and a change of key logs both.
    places["row"] = origin["row"].to_numpy() * 2 + ((ops != Op.BEFORE) & (ops != Op.DELETE))
    ends = np.arange(len(ops) + 1, dtype=np.int32) * np.int32(2 * _PLACE.itemsize)
    digits = hexlify(places.tobytes())
    return pa.StringArray.from_buffers(len(ops), pa.py_buffer(ends), pa.py_buffer(digits))


def _sequences_by_key(changes: Changes, moment: Moment) -> pa.Array:
    """Returns the prefix and a digest of the key, as a repair changes each row at most once."""
    key = changes.rows.select(changes.table.key) if changes.table.key else changes.rows
    keys = zip(*(column.to_pylist() for column in key), strict=True)
    digests = (hashlib.sha256(repr(each).encode()).hexdigest()[:24] for each in keys)
    return pa.array([moment.prefix + digest for digest in digests], pa.string())


def _days(times: pa.Array, zone: str) -> pa.Array:
    """Returns the day of each time, as `yyyyMMdd`."""

    def day(minute: int) -> str:
        return period_of(int(minute) * 60, "daily", zone)[0]

    minutes = times.cast(pa.int64()).to_numpy() // _MINUTE
    if (first := day(minutes.min())) == day(minutes.max()):
        return pa.repeat(pa.scalar(first, pa.string()), len(times))
    distinct, indexes = np.unique(minutes, return_inverse=True)
    return pa.array(map(day, distinct), pa.string()).take(indexes)
