"""What a writer needs of the place where its records wait, and that place in Beam's state."""

from collections import defaultdict
from collections.abc import Iterator, Set
from typing import Protocol

from beam_cdc.transforms.commit.ordering import Bag
from beam_cdc.transforms.maxcompute.cdc.pieces import Part


class WaitingRecords(Protocol):
    """One writer's records that have yet to be uploaded."""

    def add(self, parts: tuple[Part, ...]) -> None: ...

    def take(self, sessions: Set[str]) -> Iterator[list[Part]]:
        """Removes the records of the sessions with these ids, and yields each one's in order."""

    def clear(self) -> None: ...


class RecordsInState:
    """Keeps the records in Beam's state, which follows a writer to another process."""

    def __init__(self, bag: Bag[tuple[Part, ...]]) -> None:
        self._bag = bag

    def add(self, parts: tuple[Part, ...]) -> None:
        self._bag.add(parts)

    def take(self, sessions: Set[str]) -> Iterator[list[Part]]:
        stored, taken = list(self._bag.read()), defaultdict(list)
        self._bag.clear()
        for parts in stored:  # They are not joined, since Dataflow limits the size of one value.
            for part in parts:
                if part.session.id in sessions:
                    taken[part.session.id].append(part)
            if kept := tuple(part for part in parts if part.session.id not in sessions):
                self._bag.add(kept)
        return iter(taken.values())

    def clear(self) -> None:
        self._bag.clear()
