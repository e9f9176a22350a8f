"""Builds the conditions of WHERE clauses. An empty condition stands for all rows."""

from collections.abc import Iterable

import pyarrow as pa

from beam_cdc.transforms.maxcompute.tables.literals import literal, text
from beam_cdc.transforms.maxcompute.tables.placement import (
    TAG,
    Placement,
)
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.maxcompute.types.names import quote
from beam_cdc.transforms.model.names import TableId


def where(condition: str) -> str:
    """Returns a WHERE clause, or nothing if there is no condition."""
    return f" WHERE {condition}" if condition else ""


def both(one: str, other: str) -> str:
    """Returns the AND of two conditions, either of which may be empty."""
    return f"({one}) AND ({other})" if one and other else one or other


def rows_of(*placements: Placement) -> str:
    """Returns a condition for the rows of placements in one table. It is empty if those are all."""
    tags = [text(placement.tag) for placement in placements if placement.tag is not None]
    if len(tags) > 1:
        return f"{quote(TAG)} IN ({', '.join(tags)})"
    return f"{quote(TAG)} = {tags[0]}" if tags else ""


def rows_not_of(sources: Iterable[TableId]) -> str:
    """Returns a condition for the rows of a merged table that none of these sources has."""
    return f"{quote(TAG)} NOT IN ({', '.join(text(str(source)) for source in sources)})"


def in_partitions(schema: SinkSchema, partitions: list[dict[str, str]]) -> str:
    """Returns a condition for some partitions, by which MaxCompute can also skip the others."""
    conditions = []
    for level in schema.partition:
        values = {literal(pa.scalar(partition[level.name]), level.type) for partition in partitions}
        conditions.append(f"{quote(level.name)} IN ({', '.join(sorted(values))})")
    if len(conditions) > 1:
        path = ", '/', ".join(f"CAST({quote(level.name)} AS STRING)" for level in schema.partition)
        paths = (text("/".join(map(str, partition.values()))) for partition in partitions)
        conditions.append(f"CONCAT({path}) IN ({', '.join(paths)})")
    return " AND ".join(conditions)
