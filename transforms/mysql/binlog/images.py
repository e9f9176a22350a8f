"""Inspects a batch of row images by column, to find what changed and what the binlog left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.row_pairs import Mask, same_as_next
from beam_cdc.transforms.mysql.binlog.reader import LoggedRows


class Images:
    """One table's row images from the binlog. The masks that it returns have a flag for each."""

    def __init__(self, logged: LoggedRows) -> None:
        self.changes = logged.changes
        self.ops: NDArray[np.int8] = logged.changes.ops.to_numpy()
        self._present = logged.present

    @property
    def are_whole(self) -> bool:
        """Whether every image holds all of the table's columns."""
        return self._present is None

    def have(self, columns: Sequence[str]) -> Mask:
        """Returns a mask of the images that hold all of these columns."""
        mask = np.ones(len(self.ops), np.bool_)
        if self._present is not None:
            for name in columns:
                mask &= self._present[name].to_numpy(zero_copy_only=False)
        return mask

    def values(self, columns: Sequence[str]) -> pa.RecordBatch:
        """Returns these columns.

        A value that an AFTER image lacks is taken from its BEFORE image.
        """
        batch = self.changes.rows.select(columns)
        if self._present is None:
            return batch
        index = np.arange(len(self.ops))
        kept = [(self.ops == Op.AFTER) & ~self.have([name]) for name in columns]
        arrays = [column.take(index - back) for column, back in zip(batch, kept, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, names=list(columns))

    def updates_of(self, columns: Sequence[str]) -> Mask:
        """Returns a mask of both images of each update that changes one of these columns.

        A change counts even if the column's collation takes the two values for equal.
        """
        mask: Mask = self.ops == Op.BEFORE
        if not mask.any():
            return mask
        same = np.ones(len(mask) - 1, np.bool_)
        for column in self.values(columns):
            same &= same_as_next(column)
        mask[:-1] &= ~same
        return mask | np.roll(mask, 1)

    def partial(self) -> Mask:
        """Returns a mask of the inserts and updates (both images) that lack part of the new row."""
        if self._present is None:
            return np.zeros(len(self.ops), np.bool_)
        lacking = ~self.have(self.changes.rows.schema.names)
        after = lacking & (self.ops == Op.AFTER)
        mask: Mask = (lacking & (self.ops == Op.INSERT)) | after | np.roll(after, -1)
        return mask

    def without(self, dropped: Mask | None) -> Changes:
        """Returns the changes not dropped, with each change of key as a delete and an insert."""
        changes = self.changes if self._present is None else replace(self.changes, loose=True)
        may_move = changes.table.key and changes.count(Op.BEFORE)
        if may_move and (moved := self.updates_of(changes.table.key)).any():
            ops = self.ops.copy()
            ops[moved] = np.where(ops[moved] == Op.BEFORE, Op.DELETE, Op.INSERT)
            changes = replace(changes, ops=pa.array(ops))
        if dropped is None or not dropped.any():
            return changes
        kept = pa.array(~dropped)
        origin = changes.origin.filter(kept) if changes.origin else None
        return replace(
            changes, rows=changes.rows.filter(kept), ops=changes.ops.filter(kept), origin=origin
        )
