"""Holds a writer's records in its process, on runners that keep each key in one process.

Beam state would send every record to the runner and back, and so does a shuffle between two steps
of one process. Neither makes the records safer, because a unit that loses a worker is done again.
"""

from collections import defaultdict
from collections.abc import Iterator, Set

from beam_cdc.transforms.maxcompute.cdc.pieces import Part
from beam_cdc.transforms.maxcompute.cdc.spill import Spill
from beam_cdc.transforms.model.slices import SequenceId


class HeldRecords:
    """Is a writer's `WaitingRecords`, and takes records from the splitters beside it.

    Attributes:
      last: The last piece that reached the writer in this process.
      handed: The records of the pieces that are on their way through the runner without them.
    """

    def __init__(self) -> None:
        self.last: SequenceId | None = None
        self.handed: dict[SequenceId, tuple[Part, ...]] = {}
        self._parts: dict[str, list[Part]] = defaultdict(list)
        self._spill = Spill()

    def add(self, parts: tuple[Part, ...]) -> None:
        for part in parts:
            self._parts[part.session.id].append(part)

    def take(self, sessions: Set[str]) -> Iterator[list[Part]]:
        return (self._spill.take(name) + self._parts.pop(name, []) for name in sessions)

    def spill(self, room: int) -> bool:
        """Moves the records to a file of about `room` bytes at most. Returns whether it could."""
        if has_spilled := self._spill.write(self._parts, room):
            self._parts.clear()
        return has_spilled

    def clear(self) -> None:
        self._parts.clear()
        self._spill.clear()

    def advance(self, token: str, sequence: SequenceId) -> bool:
        """Notes a piece that has reached the writer, and drops what earlier units have left.

        Args:
          token: That of the piece before, by the writer's Beam state.

        Returns:
          Whether that was the last piece here too. It was not if the runner has moved the writer
          or restored its state.
        """
        agrees = token == (self.last.token if self.last else "")
        self.last = sequence
        for left in [each for each in list(self.handed) if each.unit < sequence.unit]:
            del self.handed[left]
        return agrees


_held: dict[tuple[str, int], HeldRecords] = {}


def held_records(state_dir: str, writer: int) -> HeldRecords:
    """Returns a writer's records. A runner may give its bundles to any instance of the DoFn."""
    return _held.setdefault((state_dir, writer), HeldRecords())


def hand_over(sequence: SequenceId, writer: int, parts: tuple[Part, ...]) -> bool:
    """Leaves a piece's records with its writer, if that is in this process. Returns whether it is.

    A writer that has moved since the last unit misses the records, and has the unit abandoned.
    """
    held = _held.get((sequence.state_dir, writer))
    last = held.last if held else None
    if not (held and last and last.run == sequence.run and last.unit >= sequence.unit - 1):
        return False
    held.handed[sequence] = parts
    return True
