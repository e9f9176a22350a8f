"""Formats a sink table as a text grid."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice

import pyarrow as pa
from rich.cells import cell_len

from beam_cdc.pipelines.console import one_line, some
from beam_cdc.pipelines.jobfile import Job
from beam_cdc.pipelines.planning.flink_schemas import as_found
from beam_cdc.pipelines.planning.table_mapping import claims_of, known_tables, shown
from beam_cdc.transforms.errors import CdcError, ConfigError
from beam_cdc.transforms.maxcompute.client.client import Client, client_for
from beam_cdc.transforms.maxcompute.client.download import query
from beam_cdc.transforms.maxcompute.tables.conditions import where
from beam_cdc.transforms.maxcompute.tables.partition_ranges import partition_ranges
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.checkpoint import JobState

_MEASURED_ROWS = 10_000
_WIDEST = 80
"""A longer value sticks out of its column. Hashes and a changelog's sequences fit."""


def table_lines(job: Job, state: JobState, name: str, limit: int | None = None) -> Iterator[str]:
    """Yields the grid's lines as the rows arrive. A small table's rows are sorted by key."""
    client = client_for(job.needed_sink)
    table, sink_schema = _find(job, state, client, name)
    select = f"SELECT * FROM {client.sql_name(table)}"
    end = "" if limit is None else f" LIMIT {limit}"
    ranges = partition_ranges(client, sink_schema.partition, table)
    batches = chain.from_iterable(query(client, select + where(some) + end) for some in ranges)
    first = next(batches)
    names = first.schema.names
    parts = (zip(*map(_values, batch.columns), strict=True) for batch in chain([first], batches))
    rows = islice(chain.from_iterable(parts), limit)
    head = list(islice(rows, _MEASURED_ROWS))
    head.sort(key=lambda row: [row[names.index(column)] for column in sink_schema.key])
    texts = [names, *([_cell(value) for value in row] for row in head)]
    widths = [min(_WIDEST, max(10, *map(cell_len, column))) for column in zip(*texts, strict=True)]

    def line(cells: list[str]) -> str:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(cells, widths, strict=True))
        return f"| {' | '.join(padded)} |"

    rule = f"+{'+'.join('-' * (width + 2) for width in widths)}+"
    yield from (rule, line(names), rule, *map(line, texts[1:]))
    yield from (line([_cell(value) for value in row]) for row in rows)
    yield rule


def _find(job: Job, state: JobState, client: Client, name: str) -> tuple[TableId, SinkSchema]:
    """Finds a sink table by its full name, or else by the name of a source table or a target.

    A bare name is looked for in the schema `default` last, as that may hold another job's table.
    """
    *schemas, bare = name.split(".")
    typed = client.locate(TableId(schemas[-1] if schemas else "", bare))
    if (schemas or not client.schemas) and (sink_schema := client.describe(typed)):
        return typed, sink_schema
    sources = [table for each in job.per_source() for table in known_tables(each, state)]
    routed = [
        (source, to.id, client.locate(to.id))
        for source, to in claims_of(as_found(job, state), sources)
    ]
    meant = {
        names[2]
        for names in routed
        if any(name.lower() in map(str.lower, (str(t), str(t.local), t.name)) for t in names)
    }
    if len(meant) > 1:
        raise ConfigError(f"{name} could be {some(sorted(map(shown, meant)))}. Name one.")
    if sink_schema := client.describe(table := next(iter(meant), typed)):
        return table, sink_schema
    others = sorted({shown(names[2]) for names in routed})
    raise CdcError(
        f"Project {client.settings.project} has no table {shown(table) if meant else name}. "
        f"Once it has run, the job writes to {some(others, 10) or 'no table'}."
    )


def _values(column: pa.Array) -> list[object]:
    if column.type == pa.float32():  # Otherwise 1.1 would show the digits of a double.
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())


def _cell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case Decimal():
            text = f"{value:f}"
            return text.rstrip("0").rstrip(".") if "." in text else text
        case bytes():
            return f"0x{value.hex()}"
        case list():
            return f"[{', '.join(map(_cell, value))}]"
    return one_line(str(value))
