"""The names and columns of a sink table's companions: its changelog and its periodic snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema
from beam_cdc.transforms.maxcompute.types.names import table_name
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.periods import LEVELS, Period

OP, SEQUENCE, CHANGED_AT, AS_OF = "cdc_op", "cdc_sequence", "cdc_changed_at", "cdc_as_of"
"""The names of the companions' own columns."""
INSERT, UPDATE, DELETE = "insert", "update", "delete"
"""The values of a changelog's `cdc_op`."""


@dataclass(frozen=True)
class Layout:
    """What one kind of companion has besides the sink table's columns.

    Attributes:
      suffix: What its name has after the sink table's.
      own: Its own columns, which take the place of the sink table's `cdc_changed_at`.
      levels: Its partition columns.
      key: Its primary key, to which a merged table adds `cdc_source`.
    """

    suffix: str
    own: tuple[SinkColumn, ...]
    levels: tuple[str, ...]
    key: tuple[str, ...] = ()

    @staticmethod
    def of(period: Period) -> "Layout":
        """Returns the layout of a table of periodic snapshots."""
        return Layout(f"_{period}", (SinkColumn(AS_OF, "TIMESTAMP"),), tuple(LEVELS[period]))

    def table(self, sink_table: TableId) -> TableId:
        """Returns the companion's name."""
        return TableId(sink_table.database, table_name(table_name(sink_table.name) + self.suffix))

    def require_free_name(
        self, placement: Placement, live: SinkSchema | None, sources: Sequence[TableId]
    ) -> None:
        """Raises TableError if the name of a placement's companion is taken.

        Args:
          live: The table of that name, if there is one.
          sources: The source tables that the job sends to a table of that name.
        """
        name = self.table(placement.table).name
        if sources:
            raise TableError(
                f"The MaxCompute table {name} would hold both {sources[0]} and the history of "
                f"{placement.source}. Give one of them another name with a `route`."
            )
        if live and (
            tuple(level.name for level in live.partition) != self.levels
            or not {c.name for c in self.own} <= {c.name for c in live.columns}
        ):
            raise TableError(
                f"The history of {placement.source} belongs in the MaxCompute table {name}, but a "
                "table of another kind has that name. Rename that table, or give "
                f"{placement.source} another sink table with a `route`."
            )

    def column(self, name: str) -> str | None:
        """Returns the companion's name for a column of the sink table, if it has that column."""
        if name not in self.levels and all(name != column.name for column in self.own):
            return name
        return None if name == CHANGED_AT else f"source_{name}"

    def options(self, options: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        """Returns those of the sink table's options that suit the companion's kind of table."""
        return tuple(pair for pair in options if self.key or pair[0] in ("lifecycle", "comment"))

    def columns(self, sink: SinkSchema) -> dict[str, SinkColumn]:
        """Returns the sink table's columns by their names in the companion."""
        return {name: column for column in sink.selected if (name := self.column(column.name))}


CHANGELOG = Layout(
    "_changelog",
    (
        SinkColumn(OP, "STRING"),
        SinkColumn(SEQUENCE, "STRING", nullable=False),
        SinkColumn(CHANGED_AT, "TIMESTAMP"),
    ),
    tuple(LEVELS["daily"]),
    (SEQUENCE,),
)


def companion_schema(
    layout: Layout, placement: Placement, sink: SinkSchema, options: tuple[tuple[str, str], ...]
) -> SinkSchema:
    """Returns the schema with which a missing companion is created."""
    columns = {name: SinkColumn(name, c.type) for name, c in layout.columns(sink).items()}
    key = layout.key
    if placement.tag is not None:
        columns[TAG] = SinkColumn(TAG, "STRING", nullable=not key)
        key = key and (*key, TAG)
    levels = tuple(SinkColumn(name, "STRING") for name in layout.levels)
    return SinkSchema((*columns.values(), *layout.own), key, levels, layout.options(options))
