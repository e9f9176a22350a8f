"""Notes which parent rows are certainly deleted at a table's position.

A repair that finds a child row gone cannot see when it went. If its parent was deleted by then, it
was no later cascade, and so the repair shows nothing of the future.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from beam_cdc.transforms.model.changes import Op
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.definition import ForeignKey
from beam_cdc.transforms.mysql.state.key_identities import key_identities
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.state.table_record import Repair


def parent_digests(key: ForeignKey, values: pa.RecordBatch) -> list[str]:
    """Returns the name in `Repair.parents` of each parent row, given the key's values."""
    texts = (f"{key.parent} {key.columns} {identity}" for identity in key_identities(values))
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]


def note_parents(
    progress: Progress, child: TableId, key: ForeignKey, values: pa.RecordBatch, ops: Iterable[int]
) -> None:
    """Notes deletes, inserts and changes of the referred values, in their order."""
    record = progress[child]
    if not (record.repair or record.deferred) or not values.num_rows:
        return
    changes = list(zip(parent_digests(key, values), ops, strict=True))
    repair, deferred = (
        each and _noting(each, changes) for each in (record.repair, record.deferred)
    )
    progress.update(child, repair=repair, deferred=deferred)


def _noting(repair: Repair, changes: list[tuple[str, int]]) -> Repair:
    parents = dict(repair.parents)
    for digest, op in changes:
        if op == Op.DELETE:
            parents.setdefault(digest, True)
        elif op == Op.BEFORE or digest in parents:
            parents[digest] = False
    return replace(repair, parents=parents)
