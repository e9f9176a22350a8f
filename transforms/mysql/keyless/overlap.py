"""Works out, by counting equal rows, which of a few logged changes a SELECT has seen."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.model.changes import Changes, Op
from beam_cdc.transforms.model.row_pairs import Mask
from beam_cdc.transforms.mysql.state.key_identities import key_identities

_REMOVING = (Op.BEFORE, Op.DELETE)


class Seen(NamedTuple):
    """How many of the row images the SELECT has seen, and whether other answers fit as well."""

    images: int
    is_ambiguous: bool


class _Answer(NamedTuple):
    """A number of images that the SELECT may have seen. The most likely answer sorts first.

    Each answer implies how many equal rows the table had before, beyond those that the changes go
    on to remove.

    Attributes:
      impossible: For how many rows that number is negative.
      unlikely: For how many it is above zero.
      weight: That of the table's rows after all of the changes.
    """

    impossible: int
    unlikely: int
    images: int
    weight: int


class Overlap:
    """The changes that were logged while a SELECT began. It has seen the first few of them.

    One SELECT cannot tell a new row from an equal old one, but a later one can. To compare the two,
    each distinct row of the changes gets a random weight, and all other rows weigh nothing. Two
    states of the table then weigh the same only if they have each of these rows equally often.

    Args:
      in_range: The images that meet the SELECT's condition.
    """

    def __init__(self, changes: Changes, in_range: Mask) -> None:
        self._changes = changes
        self._in_range = in_range
        self._images = key_identities(changes.rows)
        self._weights = {
            row: random.getrandbits(128) for row in key_identities(changes.rows.filter(in_range))
        }
        self._selected = Counter[str]()
        self._answers: list[_Answer] = []

    def count(self, rows: pa.RecordBatch) -> None:
        """Counts those of the SELECT's rows that equal one of the images."""
        self._selected.update(row for _, row in self._matching(rows))

    def weigh(self, rows: pa.RecordBatch) -> int:
        """Returns the weight of rows that a later SELECT has found."""
        return sum(self._weights[row] for _, row in self._matching(rows))

    def gains(self, logged: Iterable[Changes]) -> Iterator[int]:
        """Yields the weight that later changes have added, at first and after each that counts."""

        def steps() -> Iterator[int]:
            for changes in logged:
                signs = _signs(changes)
                yield from (
                    int(signs[at]) * self._weights[r] for at, r in self._matching(changes.rows)
                )

        return accumulate(steps(), initial=0)

    def narrow(self, weights: set[int]) -> None:
        """Keeps the answers by which the table had one of these weights after the changes."""
        fitting = [answer for answer in self._ranked() if answer.weight in weights]
        self._answers = fitting or self._answers

    def seen(self) -> Seen:
        """Returns the shortest run of images that explains the counts best."""
        best, *others = self._ranked()
        is_open = any(other.weight != best.weight and not other.impossible for other in others)
        return Seen(best.images, bool(best.impossible) or is_open)

    def _matching(self, rows: pa.RecordBatch) -> Iterator[tuple[int, str]]:
        """Yields the index and the identity of each row that has a weight."""
        places = np.arange(rows.num_rows)
        for name, values in zip(rows.schema.names, self._changes.rows.columns, strict=True):
            if not (pa.types.is_nested(values.type) or pa.types.is_floating(values.type)):
                kept = pc.is_in(rows[name], values)
                rows, places = rows.filter(kept), places[np.array(kept, np.bool_)]
        pairs = zip(places.tolist(), key_identities(rows), strict=True)
        return (pair for pair in pairs if pair[1] in self._weights)

    def _ranked(self) -> list[_Answer]:
        self._answers = self._answers or sorted(self._all_answers())
        return self._answers

    def _all_answers(self) -> Iterator[_Answer]:
        ops, in_range = self._changes.ops.to_numpy(), self._in_range
        steps = (_signs(self._changes) * in_range).tolist()
        spare = {row: self._selected[row] for row in self._weights}
        level = Counter[str]()
        for row, step in zip(self._images, steps, strict=True):
            if step:
                level[row] += step
                spare[row] = min(spare[row], self._selected[row] + level[row])
        impossible = sum(count < 0 for count in spare.values())
        unlikely = sum(count > 0 for count in spare.values())
        weight = sum((self._selected[row] + level[row]) * w for row, w in self._weights.items())
        yield _Answer(impossible, unlikely, 0, weight)
        for number, (row, step) in enumerate(zip(self._images, steps, strict=True), 1):
            if step:
                old, spare[row] = spare[row], spare[row] - step
                impossible += (spare[row] < 0) - (old < 0)
                unlikely += (spare[row] > 0) - (old > 0)
                weight -= step * self._weights[row]
                is_before = bool(ops[number - 1] == Op.BEFORE)
                if not is_before or not in_range[number]:
                    yield _Answer(impossible, unlikely, number + is_before, weight)


def _signs(changes: Changes) -> np.typing.NDArray[np.int_]:
    """Returns -1 for each image that removes a row, and 1 for each that adds one."""
    return np.where(np.isin(changes.ops.to_numpy(), _REMOVING), -1, 1)
