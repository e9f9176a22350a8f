"""Answers a `FindRows` event from the sink table, with one query unless that is too large."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.client.download import query
from beam_cdc.transforms.maxcompute.tables.conditions import both, rows_of, where
from beam_cdc.transforms.maxcompute.tables.literals import LONGEST_LIST, MOST_LISTED, literal, text
from beam_cdc.transforms.maxcompute.tables.partition_ranges import partition_ranges
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.types.mapping import DoesNotFit, restore
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.events import FindRows, Reference, Reply
from beam_cdc.transforms.model.names import TableId

_MOST_PATTERNS = 200
# All but printable ASCII and the common Chinese characters, which collations tell apart except
# by case. The Chinese collations take ` and ~ for letters.
_ODD = "[^ -_a-}\u4e00-\u9fa5]"
_UNSURE = re.compile(f" *(?:{_ODD} *)+")


class _Unanswerable(Exception):
    pass


def find_rows(
    catalog: SinkCatalog, placement: Placement, event: FindRows, sources: Collection[TableId]
) -> Reply:
    """Replies with the matching rows and perhaps more, or else asks for a resnapshot."""
    others = tuple(
        source for source in sources if placement.is_untagged_merge and source != placement.source
    )
    try:
        return Reply(
            placement.source, "found", rows=_find(catalog, placement, event), merged_with=others
        )
    except (_Unanswerable, DoesNotFit, Refused) as error:  # The query may be too complex.
        return Reply(placement.source, "later", f"a cascade changed rows, and {error}")


def _find(catalog: SinkCatalog, placement: Placement, event: FindRows) -> pa.RecordBatch:
    table = catalog.written(placement, event.staged)
    live = catalog.schema(table)
    types = {column.name: column.type for column in live.selected} if live else {}
    named = {*event.columns, *(name for match in event.matches for name in match.schema.names)}
    if not types.keys() >= set(map(column_name, named)):
        raise _Unanswerable("the sink lacks the columns to tell which")
    own = rows_of(placement) if table == placement.table else ""
    source = catalog.client.sql_name(table)
    columns = [quote(column_name(name)) for name in event.columns]
    first, *more = _match_conditions(event.matches, types)
    for reference in event.orphans:
        referring = [columns[at] for at in reference.columns]
        is_orphan = f"({', '.join(referring)}) NOT IN ({_parent_keys(catalog, reference)})"
        first.append(" AND ".join([*(f"{name} IS NOT NULL" for name in referring), is_orphan]))
    select = f"SELECT {', '.join(columns)} FROM {source}"
    queries = (
        f"{select} WHERE {both(both(own, some), ' OR '.join(conditions))} LIMIT {event.limit + 1}"
        for some in partition_ranges(catalog.client, live.partition if live else (), table)
        for conditions in (first, *more)
    )
    kinds = [event.table.columns.field(name).type for name in event.columns]
    names = list(event.names or event.columns)
    found: list[pa.RecordBatch] = []
    for sql in queries:
        found += (
            pa.RecordBatch.from_arrays(list(map(restore, batch.columns, kinds)), names)
            for batch in query(catalog.client, sql)
        )
        found = [_distinct(pa.concat_batches(found))] if more else found
        if sum(map(len, found)) > event.limit:
            raise _Unanswerable("they are too many to list")
    return pa.concat_batches(found)


def _match_conditions(
    matches: Sequence[pa.RecordBatch], types: dict[str, str]
) -> Iterator[list[str]]:
    """Yields the alternative conditions of each query. Matches are halved until they fit one."""
    rows = sum(map(len, matches))
    if rows <= 1 or sum(match.num_rows * match.num_columns for match in matches) <= MOST_LISTED:
        conditions = [
            " AND ".join(
                _one_of(column_name(name), values, types)
                for name, values in zip(match.schema.names, match.columns, strict=True)
            )
            for match in matches
        ]
        if rows <= 1 or len("".join(conditions).encode()) <= LONGEST_LIST:
            yield conditions
            return
    if len(matches) == 1:
        matches = [matches[0][: rows // 2], matches[0][rows // 2 :]]
    for half in (matches[: len(matches) // 2], matches[len(matches) // 2 :]):
        yield from _match_conditions(half, types)


def _distinct(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Returns each row once, since one that no collation is sure about answers every query."""
    values = zip(*(column.to_pylist() for column in rows.columns), strict=True)
    places = {repr(row): place for place, row in enumerate(values)}
    return rows.take(pa.array(places.values(), pa.int64()))


def _parent_keys(catalog: SinkCatalog, reference: Reference) -> str:
    """Returns a query for the keys that the sink has of a reference's parent table."""
    parent = catalog.of(reference.parent.id, reference.target)
    key = ", ".join(quote(column_name(name)) for name in reference.parent_columns)
    return f"SELECT {key} FROM {catalog.client.sql_name(parent.table)}{where(rows_of(parent))}"


def _one_of(name: str, values: pa.Array, types: dict[str, str]) -> str:
    if pa.types.is_string(values.type):
        return _like_one_of(quote(name), set(values.to_pylist()))
    if pa.types.is_integer(values.type) and types[name].endswith("INT"):
        listed = set(map(str, values.to_pylist()))
    else:
        listed = {literal(value, types[name]) for value in values}
    return f"({quote(name)} IN ({','.join(sorted(listed))}))"


def _like_one_of(column: str, values: set[str]) -> str:
    """Returns a condition for all texts that any collation may take for one of these values.

    An unusual character may equal any others, or be ignored. So it becomes a wildcard in the
    values, and every row that has one is selected.
    """
    marked = {_UNSURE.sub("\0", unicodedata.normalize("NFC", value)) for value in values}
    folded = sorted({value.lower().rstrip(" ") for value in marked})
    patterns = [re.sub(r"[\0\\]", "%", value) for value in folded if "\0" in value]
    if len(patterns) > _MOST_PATTERNS:
        raise _Unanswerable("only MySQL knows which texts equal the parents'")
    plain = f"LOWER(RTRIM({column}))"
    options = [f"{column} RLIKE {text(_ODD)}", *(f"{plain} LIKE {text(each)}" for each in patterns)]
    if listed := ",".join(text(value) for value in folded if "\0" not in value):
        options.append(f"{plain} IN ({listed})")
    return f"({' OR '.join(options)})"
