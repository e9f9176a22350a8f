"""The things that a trial tries. Each probe raises CdcError if the service does otherwise."""

import time
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from beam_cdc.pipelines.trial.scratch import WRITER, Scratch, expect
from beam_cdc.pipelines.trial.values import SAMPLES, try_type
from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.client.download import query
from beam_cdc.transforms.maxcompute.client.endpoint import pauses
from beam_cdc.transforms.maxcompute.client.metering import Meter, metered
from beam_cdc.transforms.maxcompute.history.reconciliation import reconcile
from beam_cdc.transforms.maxcompute.operations.billing import compaction_of
from beam_cdc.transforms.maxcompute.operations.kept_rows import select_kept_rows
from beam_cdc.transforms.maxcompute.operations.lookup import find_rows
from beam_cdc.transforms.maxcompute.tables.companion_layout import CHANGELOG, companion_schema
from beam_cdc.transforms.maxcompute.tables.ddl import alterations
from beam_cdc.transforms.maxcompute.tables.marks import Mark
from beam_cdc.transforms.maxcompute.tables.placement import Placement
from beam_cdc.transforms.maxcompute.tunnel import session as tunnel
from beam_cdc.transforms.maxcompute.tunnel.encoding import encode
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema, sink_type
from beam_cdc.transforms.model.changes import Changes, Op, TableSchema
from beam_cdc.transforms.model.companions import Moment
from beam_cdc.transforms.model.events import FindRows, FinishResnapshot, Reference, UpdateChangelog

_ROWS = {"id": [1, 2], "v": [10, 20]}
_ID = SinkColumn("id", "BIGINT", nullable=False)
_SIZE_TIMEOUT = 60
_NO_CHANGELOG = "Such tables cannot have `changelog: true`."
_REBUILDS = "The job reads the table again instead, and replaces it."


class Probe(NamedTuple):
    """One thing to try.

    Attributes:
      fallback: What the job does if this fails. Without one, it cannot do without.
    """

    name: str
    run: Callable[[Scratch], None]
    fallback: str = ""


def _commits(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    scratch.write({"id": [1, 1, 3], "v": [11, 12, 30]})
    scratch.expect_rows([(1, 12), (2, 20), (3, 30)])


def _abort(scratch: Scratch) -> None:
    scratch.create(_ROWS)
    rows, session = pa.record_batch(_ROWS), tunnel.open_session(scratch.client, scratch.table)
    ops = pa.array([Op.INSERT] * len(rows), pa.int8())
    changes = Changes(TableSchema(scratch.table, rows.schema, ("id",)), rows, ops)
    for bucket, records in encode(changes, session).items():
        tunnel.upload(scratch.client, session, bucket, [records])
    tunnel.keep_alive(scratch.client, session)
    tunnel.abort(scratch.client, session)
    scratch.expect_rows([])


def _keyless(scratch: Scratch) -> None:
    placement, schema = Placement(scratch.table, scratch.table), scratch.fill({"v": [1, 1, 2]}, ())
    scratch.create({"v": [1]}, (), table=placement.stage)
    scratch.write({"v": [1, 3]}, table=placement.stage)
    source = TableSchema(scratch.table, pa.schema({"v": pa.int64()}), ())
    event = FinishResnapshot(table=source)
    kept = select_kept_rows(scratch.catalog, scratch.sql, placement, schema, event)
    scratch.sql.overwrite(scratch.table, [scratch.sql.select(placement.stage, schema), kept])
    scratch.expect_rows([(1,), (1,), (2,), (3,)])


def _partitions(scratch: Scratch) -> None:
    schema = scratch.create({"id": [1], "day": ["a"]}, ("id", "day"), partition=("day",))
    scratch.sql.add_partitions(scratch.table, [{"day": "a"}, {"day": "b"}])
    for number, day in enumerate("ab"):
        scratch.write({"id": [number]}, partition=f"day={day}")
    scratch.sql.overwrite(scratch.table, [scratch.sql.select(scratch.table, schema, "id = 1")])
    scratch.expect_rows([(1, "b")])


def _alter(scratch: Scratch, *columns: SinkColumn) -> None:
    live, wanted = scratch.catalog.schema(scratch.table), SinkSchema((_ID, *columns), ("id",))
    assert live is not None
    for clause in alterations(live, wanted) or ():
        scratch.sql.alter(scratch.table, clause)
    expect("the table is described as", scratch.catalog.schema(scratch.table), wanted)


def _add_column(scratch: Scratch) -> None:
    scratch.fill({"id": [1]})
    _alter(scratch, SinkColumn("v", "BIGINT"))
    scratch.sql.update(scratch.table, {"v": pa.scalar(5)}, "")
    scratch.write({"id": [2], "v": [6]})
    scratch.expect_rows([(1, 5), (2, 6)])


def _rename_column(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    scratch.sql.rename_column(scratch.table, "v", "w")
    scratch.write({"id": [2], "w": [21]})
    scratch.expect_rows([(1, 10), (2, 21)])


def _drop_column(scratch: Scratch) -> None:
    scratch.fill({**_ROWS, "w": [5, 6]})
    _alter(scratch, SinkColumn("w", "BIGINT"))
    scratch.write({"id": [2], "w": [7]})
    scratch.expect_rows([(1, 5), (2, 7)])


def _widen_column(scratch: Scratch) -> None:
    scratch.fill({"id": [1], "v": pa.array([10], pa.int32())})
    _alter(scratch, SinkColumn("v", "BIGINT"))
    scratch.write({"id": [2], "v": [1 << 40]})
    scratch.expect_rows([(1, 10), (2, 1 << 40)])


def _remove_rows(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    scratch.sql.delete(scratch.table, "v = 10")
    scratch.expect_rows([(2, 20)])
    scratch.sql.delete(scratch.table, "")
    scratch.write({"id": [3], "v": [30]})
    scratch.expect_rows([(3, 30)])


def _back_up(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    copy = scratch.own(Placement(scratch.table, scratch.table).beside("backup"))
    scratch.sql.back_up(scratch.table, copy, "v = 10", 1)
    scratch.expect_rows([(1, 10)], copy)


def _rename_table(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    moved = scratch.own(Placement(scratch.table, scratch.table).beside("next"))
    scratch.sql.rename(scratch.table, moved)
    scratch.write({"id": [2], "v": [21]}, table=moved)
    scratch.expect_rows([(1, 10), (2, 21)], moved)
    expect("a query finds the old name:", scratch.sql.exists(scratch.table), False)


def _marks(scratch: Scratch) -> None:
    scratch.create(_ROWS)
    mark = Mark("", (WRITER,))
    expect("the new table's comment is", scratch.client.comment(scratch.table), mark.comment)
    mark = replace(mark, text="订单's")
    scratch.sql.set_comment(scratch.table, mark.comment)
    expect("the comment is", scratch.client.comment(scratch.table), mark.comment)


def _sizes(scratch: Scratch) -> None:
    scratch.create({"v": [1]}, ())
    other = Placement(scratch.table, scratch.table).stage
    scratch.create({"v": [1]}, (), table=other)

    def size() -> int:
        status = scratch.client.statuses.of([scratch.table, other])[scratch.table]
        if isinstance(status, CdcError):
            raise status
        return status.size or 0

    before = size()
    scratch.write({"v": [1]})
    for pause in pauses(0.1, 5, _SIZE_TIMEOUT):
        if size() > before:
            return
        time.sleep(pause)
    raise Refused(f"A table's size has not grown {_SIZE_TIMEOUT} s after a commit.")


def _column_comments(scratch: Scratch) -> None:
    scratch.create(_ROWS)
    for comments in ({"id": "键", "v": "It's; a \\"}, {"id": "键", "v": ""}):
        scratch.sql.set_column_comments(scratch.table, comments)
        live = scratch.client.describe(scratch.table)
        wanted = {name: comment for name, comment in comments.items() if comment}
        expect("the comments are", live and dict(live.column_comments), wanted)


def _conversions(scratch: Scratch) -> None:
    scratch.fill({"id": [1], "b": [b"\x00\xff"], "d": [Decimal("0.50")], "t": [True]})
    texts = SinkSchema((_ID, *(SinkColumn(name, "STRING") for name in "bdt")), ("id",))
    copy = scratch.own(Placement(scratch.table, scratch.table).beside("next"))
    scratch.sql.create(copy, replace(texts, options=(("lifecycle", "1"),)))
    scratch.sql.overwrite(copy, [scratch.sql.select(scratch.table, texts)])
    scratch.expect_rows([(1, "00ff", "0.50", "true")], copy)


def _cascade_search(scratch: Scratch) -> None:
    rows = {"id": [1, 2, 3], "parent": [1, 1, 9], "name": ["x", "Ab ", "y"]}
    scratch.fill(rows)
    table = TableSchema(scratch.table, pa.record_batch(rows).schema, ("id",))
    event = FindRows(
        table=table,
        matches=(pa.record_batch({"name": ["ab"]}),),
        columns=("id", "parent"),
        limit=10,
        orphans=(Reference((1,), table, ("id",)),),
    )
    reply = find_rows(scratch.catalog, Placement(table.id, table.id), event, [table.id])
    if reply.rows is None:
        raise Refused(reply.reason.removeprefix("a cascade changed rows, and "))
    expect("the search finds the keys", sorted(reply.rows["id"].to_pylist()), [2, 3])


def _changelog(key: tuple[str, ...], scratch: Scratch) -> None:
    placement, sink = Placement(scratch.table, scratch.table), scratch.fill(_ROWS, key)
    log, sql = scratch.own(CHANGELOG.table(scratch.table)), scratch.sql
    sql.create(log, companion_schema(CHANGELOG, placement, sink, (("lifecycle", "1"),)))
    source = TableSchema(scratch.table, pa.record_batch(_ROWS).schema, key)
    event = UpdateChangelog(table=source, moment=Moment("0", "UTC"))
    reconcile(scratch.catalog, sql, placement, event)
    sql.overwrite(scratch.table, ["SELECT 1L AS id, 10L AS v"])
    reconcile(scratch.catalog, sql, placement, replace(event, moment=Moment("1", "UTC")))
    batches = query(scratch.client, f"SELECT cdc_op, id FROM {sql.name(log)}")
    found = sorted(tuple(row.values()) for batch in batches for row in batch.to_pylist())
    expect("the changelog has", found, [("delete", 2), ("insert", 1), ("insert", 2)])
    expect("its partitions are", scratch.client.partitions(log), [("19700101",)])


def _periodic_snapshot(scratch: Scratch) -> None:
    scratch.create({"v": [1], "ds": ["1"]}, (), partition=("ds",))
    rows = f"SELECT v FROM {scratch.sql.name(scratch.table)}"
    scratch.sql.insert(scratch.table, {"ds": "1"}, rows, overwrite=True)
    is_there = scratch.client.has_partition(scratch.table, {"ds": "1"})
    expect("a partition that gets no rows appears:", is_there, True)


def _has_rows(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    scratch.sql.overwrite(scratch.table, ["SELECT 1L AS id, 10L AS v"])
    found = [scratch.sql.has_rows(scratch.table, f"id = {id}") for id in (1, 2)]
    expect("asking for a row that is there and for one that is not gives", found, [True, False])


def _costs(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    with metered(meter := Meter()):
        scratch.expect_rows([(1, 10), (2, 20)])
    status = scratch.client.statuses.of([scratch.table])[scratch.table]
    if meter.untold or not meter.scanned:
        raise Refused("A query's summary does not tell the bytes that it scanned.")
    if isinstance(status, CdcError) or not status.size:
        raise Refused("A Delta table's description does not tell its size.")


def _compaction(scratch: Scratch) -> None:
    scratch.fill(_ROWS)
    scratch.write({"id": [1], "v": [11]})
    scratch.client.execute(compaction_of(scratch.client, scratch.table), note=scratch.note)
    scratch.write({"id": [2], "v": [21]})
    scratch.expect_rows([(1, 11), (2, 21)])


def _unique_ids(scratch: Scratch) -> None:
    if not scratch.client.honors_unique_ids():
        raise Refused("Two submissions with one unique id got two instances.")


PROBES = [
    *(
        Probe(f"{sink_type(some.type)} values and keys", partial(try_type, some))
        for some in SAMPLES
    ),
    Probe("Two commits in a row", _commits),
    Probe("An aborted session", _abort),
    Probe("A table without a key", _keyless),
    Probe("Partitions", _partitions),
    Probe("ADD COLUMNS and UPDATE", _add_column),
    Probe("Renaming a column", _rename_column, _REBUILDS),
    Probe("Dropping a column", _drop_column, _REBUILDS),
    Probe("Widening a column", _widen_column, _REBUILDS),
    Probe("DELETE and TRUNCATE", _remove_rows),
    Probe("A changelog", partial(_changelog, ("id",)), _NO_CHANGELOG),
    Probe("The changelog of a table without a key", partial(_changelog, ()), _NO_CHANGELOG),
    Probe("An empty daily snapshot", _periodic_snapshot, "An empty table gets no partition."),
    Probe("A backup", _back_up),
    Probe("Renaming a table", _rename_table),
    Probe("The mark in a table's comment", _marks),
    Probe("The size of a table", _sizes, "Run `resync` after restoring a state directory."),
    Probe("Comments on columns", _column_comments, "Changed comments are not copied."),
    Probe("Converting values to text", _conversions),
    Probe("The search after a cascade", _cascade_search, "The job reads the table again instead."),
    Probe("INSERT OVERWRITE, and asking for rows", _has_rows),
    Probe("Sizes and scanned bytes", _costs, "The job keeps its budget by estimates."),
    Probe("A major compaction", _compaction, "Old versions of rows stay in the tables."),
    Probe("Unique ids of statements", _unique_ids, "After a kill, a table may wait for 3 minutes."),
]
