"""What the splitter sends to the writers."""

from typing import NamedTuple

from apache_beam.coders import registry

from beam_cdc.transforms.maxcompute.tunnel.encoding import Records
from beam_cdc.transforms.maxcompute.tunnel.session import TunnelSession
from beam_cdc.transforms.model.coders import PackedCoder
from beam_cdc.transforms.model.slices import Outcome, SequenceId


class Part(NamedTuple):
    """The records for one session, by bucket."""

    session: TunnelSession
    buckets: dict[int, Records]


class Piece(NamedTuple):
    """A writer's share of a slice. Each writer gets one, even if empty, so that it sees no gap.

    Attributes:
      is_handed_over: Its parts have gone straight to the writer, which is in the same process.
    """

    sequence: SequenceId
    outcome: Outcome
    parts: tuple[Part, ...] = ()
    is_handed_over: bool = False

    @property
    def nbytes(self) -> int:
        """The approximate size of its records."""
        return sum(len(some.data) for part in self.parts for some in part.buckets.values())


registry.register_coder(Piece, PackedCoder)
