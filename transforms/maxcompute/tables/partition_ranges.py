"""Splits work on a table with more partitions than one MaxCompute statement may read."""

from collections.abc import Sequence

import pyarrow as pa

from beam_cdc.transforms.maxcompute.client.client import Client
from beam_cdc.transforms.maxcompute.tables.conditions import both
from beam_cdc.transforms.maxcompute.tables.literals import literal
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn
from beam_cdc.transforms.maxcompute.types.names import quote
from beam_cdc.transforms.model.names import TableId

# A statement may read 10,000, and some read a table twice beside its staging table.
_MOST_PARTITIONS = 3000


def partition_ranges(client: Client, levels: Sequence[SinkColumn], *tables: TableId) -> list[str]:
    """Returns conditions of which each row meets exactly one, also in a partition made later.

    Tables with few partitions, or none, get one empty condition.

    Args:
      levels: The columns by which all of the tables are partitioned.
    """
    listed = {values for table in tables if levels for values in client.partitions(table)}
    if len(listed) <= _MOST_PARTITIONS:
        return [""]
    kinds = [int if level.type.endswith("INT") else str for level in levels]
    ordered = sorted(
        tuple(kind(value) for kind, value in zip(kinds, values, strict=True)) for values in listed
    )
    bounds = ordered[_MOST_PARTITIONS::_MOST_PARTITIONS]
    starts = ["", *(_compared(levels, bound, ">", ">=") for bound in bounds)]
    ends = [*(_compared(levels, bound, "<", "<") for bound in bounds), ""]
    return [both(start, end) for start, end in zip(starts, ends, strict=True)]


def _compared(levels: Sequence[SinkColumn], bound: Sequence[object], early: str, last: str) -> str:
    """Returns SQL that compares level by level: with `last` at the last one, else with `early`."""
    name, value = quote(levels[0].name), literal(pa.scalar(bound[0]), levels[0].type)
    if len(levels) == 1:
        return f"{name} {last} {value}"
    rest = _compared(levels[1:], bound[1:], early, last)
    return f"({name} {early} {value} OR {name} = {value} AND {rest})"
