"""The list of a table's rejected rows, as the checkpoint keeps it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.model.concealment import ENCRYPTED
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.rejections import ROW_DIGEST
from beam_cdc.transforms.model.serialization import StoredBatch
from beam_cdc.transforms.mysql.state.key_identities import key_identities

_MOST_SHOWN = 3


@dataclass(frozen=True)
class RejectedRows:
    """Rows that were rejected for one reason.

    Attributes:
      keys: Their keys in the source table. A key column that could not be read is NULL.
      position: The binlog position of the first of them. It is empty for rows of a snapshot.
    """

    keys: StoredBatch
    reason: str
    position: str = ""
    is_logged: bool = False

    @property
    def readable_keys(self) -> pa.RecordBatch:
        """The keys by which the rows can be read from MySQL again."""
        return self.keys[:0] if self.keys.schema.names == [ROW_DIGEST] else self.keys.drop_null()


def describe(table: TableId, rows: RejectedRows) -> str:
    """Returns a message that names the table, the first few keys, the cause and the cure."""
    number = rows.keys.num_rows
    keys = "; ".join(shown_keys(rows.keys[:_MOST_SHOWN])) + "; ..." * (number > _MOST_SHOWN)
    subject = f"1 row of {table} is" if number == 1 else f"{number:,} rows of {table} are"
    where = f", at {rows.position}" if rows.position else ""
    return f"{subject} rejected ({keys}{where}). {rows.reason}"


def shown_keys(keys: pa.RecordBatch) -> list[str]:
    """Returns each key as it is shown to users, such as `id = 7, region = 'east'`."""

    def shown(value: object) -> str:
        if value is None:
            return "unreadable"
        return f"{value!r:.100}" if isinstance(value, str | bytes) else str(value)

    hidden = {field.name for field in keys.schema if field.type == ENCRYPTED}
    return [
        ", ".join(f"{k} = {'hidden' if k in hidden and v else shown(v)}" for k, v in key.items())
        for key in keys.to_pylist()
    ]


def count(rejected: Iterable[RejectedRows]) -> int:
    return sum(rows.keys.num_rows for rows in rejected)


def add(rejected: Sequence[RejectedRows], new: RejectedRows) -> tuple[RejectedRows, ...]:
    """Returns the list with these rows too. Each key is listed once, under its latest reason."""
    distinct = {identity: index for index, identity in enumerate(key_identities(new.keys))}
    new = replace(new, keys=new.keys.take(list(distinct.values())))
    others = []
    for rows in remove(rejected, new.keys):
        if (rows.reason, rows.keys.schema) == (new.reason, new.keys.schema):
            keys = pa.concat_batches([rows.keys, new.keys])
            new = replace(new, keys=keys, position=rows.position)
        else:
            others.append(rows)
    return (*others, new)


def remove(rejected: Sequence[RejectedRows], keys: pa.RecordBatch) -> tuple[RejectedRows, ...]:
    """Returns the list without these keys."""
    gone = set(key_identities(keys))
    left = (
        replace(rows, keys=rows.keys.filter([key not in gone for key in key_identities(rows.keys)]))
        for rows in rejected
    )
    return tuple(rows for rows in left if rows.keys.num_rows)


def may_include(rejected: Iterable[RejectedRows], rows: pa.RecordBatch) -> bool:
    """Whether a batch of the table's rows may hold a rejected one, by the key's first column."""
    for keys in (each.readable_keys for each in rejected):
        if keys.num_rows:
            column = rows[keys.schema.names[0]]
            is_opaque = pa.types.is_nested(column.type) or keys.column(0).type == ENCRYPTED
            if is_opaque or pc.is_in(column, keys.column(0)).true_count:
                return True
    return False
