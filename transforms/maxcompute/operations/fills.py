"""Sets columns in a table's old rows, with one statement for all shards that need the same."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.placement import Placement
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.model.events import Reply


@dataclass
class _Fill:
    values: Mapping[str, pa.Scalar]
    placements: list[Placement] = field(default_factory=list)


class PendingFills:
    """Gathers the fills of consecutive `AlterTable` events, which are all for different sources."""

    def __init__(self, sql: Statements) -> None:
        self._sql = sql
        self._fills: list[_Fill] = []

    def add(self, placement: Placement, values: Mapping[str, pa.Scalar]) -> None:
        """Notes that all rows of a placement get these values, by sink column."""
        for fill in self._fills:
            if (fill.placements[0].table, fill.values) == (placement.table, values):
                fill.placements.append(placement)
                return
        self._fills.append(_Fill(values, [placement]))

    def run(self) -> list[Reply]:
        """Runs the statements. Returns the replies for the sources whose statement was refused."""
        replies = []
        while self._fills:
            fill = self._fills.pop()
            try:
                self._sql.update(fill.placements[0].table, fill.values, rows_of(*fill.placements))
            except (TableError, Refused) as error:
                replies += [Reply(each.source, "park", str(error)) for each in fill.placements]
        return replies
