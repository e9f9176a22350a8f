"""Keeps the clear values of hidden columns out of what SQL copies from a sink table.

The job writes no such values, but a sink table can have them: in rows that the job found there, or
in a column that MySQL has dropped. A changelog has them in its entries from before the rule.
"""

from collections.abc import Iterable

from beam_cdc.transforms.maxcompute.tables.literals import text
from beam_cdc.transforms.maxcompute.tables.placement import TAG
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.column_policy import EXCLUDED, HASHED, treated
from beam_cdc.transforms.model.events import Event
from beam_cdc.transforms.routing.patterns import match_name

_HASH = "^[0-9a-f]{64}$"


def masks(event: Event, columns: Iterable[SinkColumn]) -> dict[str, str]:
    """Returns SQL for each hidden one of these columns. It gives NULL for all but a hash."""
    hidden, found = event.hidden, {}
    written = {TAG, *map(column_name, event.table.columns.names)}
    excluded = set(map(column_name, treated(hidden.treatments, EXCLUDED)))
    hashed = set(map(column_name, treated(hidden.treatments, HASHED)))
    for column in columns:
        name, null = column.name, f"CAST(NULL AS {column.type})"
        is_left = name not in written
        if name in excluded or (is_left and any(match_name(p, name) for p in hidden.excluded)):
            found[name] = null
        elif name in hashed or (is_left and any(match_name(p, name) for p in hidden.hashed)):
            if_hash = f"IF({quote(name)} RLIKE {text(_HASH)}, {quote(name)}, {null})"
            found[name] = if_hash if column.type == "STRING" else null
    return found
