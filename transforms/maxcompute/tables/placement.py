"""Tells which MaxCompute table holds a source table's rows, and how they are marked there."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.model.names import TableId, Target

TAG = "cdc_source"
"""The last key column of a merged table, which holds each row's `[server.]db.table`."""


class Placement(NamedTuple):
    """The sink table of one source table.

    Attributes:
      table: The sink table's name, as `Client.locate` gives it.
      shared: Other source tables may have rows there.
      tag: The value of the `TAG` column in its rows, if the table has that column.
    """

    source: TableId
    table: TableId
    shared: bool = False
    tag: str | None = None

    @property
    def is_untagged_merge(self) -> bool:
        """Whether its rows cannot be told from those of other sources."""
        return self.shared and self.tag is None

    @property
    def stage(self) -> TableId:
        """The staging table, in which a resnapshot gathers before it replaces the rows."""
        return self.beside("stage", repr(self.source))

    @property
    def successor(self) -> TableId:
        """The table that a rebuild fills, and then renames to the sink table's name."""
        return self.beside("next")

    def beside(self, kind: str, seed: str = "") -> TableId:
        """Returns the name of a work table in the same schema, such as a backup."""
        digest = hashlib.sha256(f"{self.table.name} {seed}".encode()).hexdigest()[:8]
        return TableId(self.table.database, f"{self.table.name[:100]}__cdc_{kind}_{digest}")


def is_work_table(table: TableId) -> bool:
    """Returns whether a name is one that `Placement.beside` gives."""
    return bool(re.search(r"__cdc_[a-z]+_[0-9a-f]{8}(_\d+)?$", table.name))


class SinkCatalog:
    """Looks up sink tables, and remembers each until `forget` is called for it."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._schemas: dict[TableId, SinkSchema | None] = {}

    def schema(self, table: TableId) -> SinkSchema | None:
        """Returns a sink table's schema, or None if the table does not exist."""
        if table not in self._schemas:
            self._schemas[table] = self.client.describe(table)
        return self._schemas[table]

    def forget(self, table: TableId) -> None:
        """Drops what is known of a table. Call it after the table was changed."""
        self._schemas.pop(table, None)

    def of(self, source: TableId, target: Target | None) -> Placement:
        """Returns the placement of a source table that was routed to a target."""
        target = target or Target.of(source)
        table = self.client.locate(target.id)
        if not target.shared:
            return Placement(source, table)
        live = self.schema(table)
        tagged = any(c.name == TAG for c in live.columns) if live else not target.unique_keys
        if source.server and not tagged:
            raise TableError(
                f"The MaxCompute table {table.name} has no {TAG} column, which tells the rows of "
                f"{source} from those of other servers. Drop or rename that table, or route to "
                "another."
            )
        return Placement(source, table, True, str(source) if tagged else None)

    def staging_table(self, source: TableId, target: Target | None) -> TableId:
        """Returns the name of a source table's staging table, without looking anything up."""
        return Placement(source, self.client.locate((target or Target.of(source)).id)).stage

    def written(self, placement: Placement, staged: bool) -> TableId:
        """Returns the table that takes the rows."""
        return placement.stage if staged and self.stages(placement) else placement.table

    def stages(self, placement: Placement) -> bool:
        """Whether the resnapshot that is under way has a staging table.

        In a merge without tags, it has one only to keep the old rows of a table without a key.
        """
        if not placement.is_untagged_merge:
            return True
        live = self.schema(placement.table)
        return bool(live and not live.key and self.schema(placement.stage))


def claims_by_table(
    client: Client, claims: Iterable[tuple[TableId, Target]]
) -> dict[TableId, list[tuple[TableId, Target]]]:
    """Groups source tables and their targets by the sink table that the target stands for."""
    groups: dict[TableId, list[tuple[TableId, Target]]] = {}
    for source, target in claims:
        groups.setdefault(client.locate(target.id), []).append((source, target))
    return groups


def require_distinct_names(client: Client, claims: Iterable[tuple[TableId, Target]]) -> None:
    """Raises TableError if some of these source tables have a `name_clash`."""
    groups = claims_by_table(client, claims).items()
    if problems := list(filter(None, (name_clash(*group) for group in groups))):
        raise TableError("\n".join(problems))


def name_clash(table: TableId, claims: list[tuple[TableId, Target]]) -> str:
    """Returns a message if source tables share a sink table that no route merges them into."""
    if len(claims) < 2 or all(to.shared and to == claims[0][1] for _, to in claims):
        return ""
    sources = " and ".join(str(source) for source, _ in claims[:3])
    clash = f"{sources} would share the MaxCompute table {str(table).lstrip('.')}"
    if table.database or len({to.id.database for _, to in claims}) < 2:
        return (
            f"{clash}. Give one another name with a `route`, merge them with a route that matches "
            "them all, or leave one out with `tables.exclude`."
        )
    source, target = claims[0]
    name = target.id.name.replace(source.name, "<>")
    return (
        f"{clash}: their targets differ only in the schema, and the project has no schemas. To "
        "merge them, give their route's `sink-table` one schema for all, as in "
        f"`merged.{name}`{' with `replace-symbol: <>`' * ('<>' in name)}. To keep them apart, put "
        r"the database into the name, as the route from `(\w+).(\w+)` to `$1_$2` does. Or leave "
        "one out with `tables.exclude`."
    )
