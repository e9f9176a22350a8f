"""A writer's account of a unit, which Beam keeps as its state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from beam_cdc.transforms.commit.ordering import Inbox
from beam_cdc.transforms.maxcompute.cdc.pieces import Part, Piece
from beam_cdc.transforms.maxcompute.tunnel.uploader import Upload


@dataclass
class Backlog:
    """What a writer has gathered in a unit.

    Attributes:
      sizes: The bytes that wait for upload, by session id and bucket.
      held: The bytes that each session's records take in memory, where some are deflated.
        Spilled records do not count.
      uploads: The requests made, by session id. The count numbers a standard table's blocks.
      flushes: How many flushes it has begun.
      token: That of the last piece.
    """

    inbox: Inbox[Piece] = field(default_factory=Inbox)
    sizes: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    held: Counter[str] = field(default_factory=Counter)
    uploads: Counter[str] = field(default_factory=Counter)
    flushes: int = 0
    token: str = ""

    def count(self, parts: Iterable[Part]) -> None:
        """Counts records that begin to wait."""
        for session, buckets in parts:
            sizes, held = self.sizes[session.id], 0
            for bucket, records in buckets.items():
                sizes[bucket] += len(records.data)
                held += records.held
            self.held[session.id] += held

    def largest(self, size: int) -> set[str]:
        """Returns the fewest sessions that together hold so many bytes."""
        chosen = set()
        for name, held in self.held.most_common():
            if size > 0:
                chosen.add(name)
                size -= held
        return chosen

    def in_groups(self, sessions: Iterable[list[Part]], size: int) -> Iterator[list[list[Part]]]:
        """Gathers sessions' records up to a size, so that no more are read back at once."""
        group, gathered = [], 0
        for parts in sessions:
            group.append(parts)
            gathered += self.sizes[parts[0].session.id].total()
            if gathered >= size:
                yield group
                group, gathered = [], 0
        if group:
            yield group

    def uploads_of(self, parts: list[Part]) -> list[Upload]:
        """Returns the requests for all of one session's records, and counts them."""
        session = parts[0].session
        by_bucket = defaultdict(list)
        for part in parts:
            for bucket, records in part.buckets.items():
                by_bucket[bucket].append(records)
        block = self.uploads[session.id]
        self.uploads[session.id] += len(by_bucket)
        return [Upload(session, at if session.keyed else block, by_bucket[at]) for at in by_bucket]
