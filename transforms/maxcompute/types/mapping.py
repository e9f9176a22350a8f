"""MaxCompute types, written as normalized text such as `DECIMAL(10,2)`, and tables made of them."""

import dataclasses
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.errors import CdcError, TableError
from beam_cdc.transforms.maxcompute.types.casts import cast_exactly, members, rebuild
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.maxcompute.types.text import from_text, is_bytes, is_list, is_text, to_text
from beam_cdc.transforms.model.changes import TableSchema

_MAX_COLUMNS = 1200
_MAX_PRECISION = 38
_MAX_SCALE = 18

_ARROW = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "DATETIME": pa.timestamp("ms", "UTC"),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
    "TIMESTAMP_NTZ": pa.timestamp("us"),
    "BINARY": pa.binary(),
} | dict.fromkeys(("STRING", "VARCHAR", "CHAR", "JSON"), pa.string())
_SINK = {
    _ARROW[name]: name
    for name in ("BOOLEAN", "TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DATE")
} | {
    pa.uint8(): "SMALLINT",
    pa.uint16(): "INT",
    pa.uint32(): "BIGINT",
    pa.uint64(): "DECIMAL(20,0)",
    pa.float16(): "FLOAT",
    pa.date64(): "DATE",
    pa.null(): "STRING",
}
_WHOLE_DIGITS = {"BOOLEAN": 1, "TINYINT": 3, "SMALLINT": 5, "INT": 10, "BIGINT": 19}
# Exact types, by the number of digits up to which they hold every whole number.
_SAFE_DIGITS = {"TINYINT": 2, "SMALLINT": 4, "INT": 9, "BIGINT": 18, "FLOAT": 7, "DOUBLE": 15}
_WIDENINGS = {("FLOAT", "DOUBLE"), ("DATE", "TIMESTAMP_NTZ"), ("DATETIME", "TIMESTAMP")}


class DoesNotFit(CdcError):
    """A value cannot be converted to the wanted type without loss."""


class SinkColumn(NamedTuple):
    name: str
    type: str
    nullable: bool = True


@dataclass(frozen=True)
class SinkSchema:
    """A sink table's columns and its primary key, both without the columns of `partition`.

    Attributes:
      options: The table properties to create it with.
      comment: The comment that the table has, or is to be created with.
      column_comments: The same for the columns that have one, each after the column's name.
    """

    columns: tuple[SinkColumn, ...]
    key: tuple[str, ...]
    partition: tuple[SinkColumn, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    comment: str = dataclasses.field(default="", compare=False)
    column_comments: tuple[tuple[str, str], ...] = dataclasses.field(default=(), compare=False)

    @property
    def selected(self) -> tuple[SinkColumn, ...]:
        """The columns that `SELECT *` gives."""
        return self.columns + self.partition


def sink_schema_of(table: TableSchema) -> SinkSchema:
    """Returns the sink table that mirrors a source table."""
    if len(table.columns) > _MAX_COLUMNS:
        raise TableError(
            f"{table.id} has {len(table.columns)} columns, and MaxCompute allows {_MAX_COLUMNS}. "
            "Leave the table out, or select fewer columns with a transform."
        )
    columns = []
    for name, field in zip(sink_names(table), table.columns, strict=True):
        in_key = field.name in table.key
        try:
            columns.append(SinkColumn(name, sink_type(field.type, in_key), not in_key))
        except CdcError as error:
            raise TableError(f"Column {field.name!r} of {table.id}: {error}") from None
    types = {column.name: column.type for column in columns}
    levels = list(map(column_name, table.partition))
    key = tuple(name for name in map(column_name, table.key) if name not in levels)
    if table.key and not key:
        raise TableError(
            f"{table.id} is partitioned by its whole key, and a Delta table needs a key within "
            "each partition. Name other `partition-keys` or `primary-keys`."
        )
    return SinkSchema(
        tuple(column for column in columns if column.name not in levels),
        key,
        tuple(SinkColumn(n, types[n] if types[n].endswith("INT") else "STRING") for n in levels),
        table.options,
    )


def sink_names(table: TableSchema) -> list[str]:
    """Returns the sink's name for each column, in order."""
    sources: dict[str, str] = {}
    for source in table.columns.names:
        name = column_name(source)
        if name in sources:
            raise TableError(
                f"Columns {sources[name]!r} and {source!r} of {table.id} would both be {name!r} "
                "in MaxCompute. Rename one of them, in the source or with a transform."
            )
        sources[name] = source
    return list(sources)


@lru_cache(maxsize=4096)
def parse(text: str) -> tuple[str, tuple[str, ...]]:
    """Returns a type's name and arguments. Those of `MAP<INT,CHAR(2)>` are `INT` and `CHAR(2)`."""
    name, *inner = re.split("[(<]", text, maxsplit=1)
    arguments, depth = [""], 0
    for character in "".join(inner)[:-1]:
        depth += (character in "(<") - (character in ")>")
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    return name, tuple(filter(None, arguments))


@lru_cache(maxsize=4096)
def normalize(text: str) -> str:
    """Returns the one standard form of a type, however the service wrote it."""
    name, arguments = parse("".join(text.split()).replace("`", "").upper())
    if name == "STRUCT":
        fields = (argument.split(":", 1) for argument in arguments)
        return _struct([(field.lower(), normalize(kind)) for field, kind in fields])
    if name in ("ARRAY", "MAP"):
        return f"{name}<{','.join(map(normalize, arguments))}>"
    if name == "DECIMAL":
        arguments = (*arguments, "0")[:2] if arguments else ("38", "18")
    return f"{name}({','.join(arguments)})" if arguments else name


def struct_fields(text: str) -> list[tuple[str, str]]:
    """Returns the name and type of each field of a STRUCT."""
    fields = (argument.split(":", 1) for argument in parse(text)[1])
    return [(name.strip("`"), kind) for name, kind in fields]


def sink_type(arrow_type: pa.DataType, in_key: bool = False) -> str:
    """Returns the type of a new sink column for such values."""
    kind = arrow_type
    if kind in _SINK:
        return _SINK[kind]
    if pa.types.is_dictionary(kind):
        return sink_type(kind.value_type, in_key)
    if pa.types.is_decimal(kind):
        return _decimal(max(kind.precision - kind.scale, 0), max(kind.scale, 0))
    if pa.types.is_timestamp(kind):
        return "TIMESTAMP" if kind.tz else "TIMESTAMP_NTZ"
    # The SDKs disagree on the hash of BINARY, and none hashes a nested value.
    if is_text(kind) or pa.types.is_time(kind) or (in_key and pa.types.is_nested(kind)):
        return "STRING"
    if is_bytes(kind):
        return "STRING" if in_key else "BINARY"
    if is_list(kind):
        return f"ARRAY<{sink_type(kind.value_type)}>"
    if pa.types.is_map(kind):
        return f"MAP<{sink_type(kind.key_type)},{sink_type(kind.item_type)}>"
    if pa.types.is_struct(kind):
        return _struct([(column_name(field.name), sink_type(field.type)) for field in kind])
    raise TableError(f"MaxCompute has no type for {kind}. Convert the values to text or numbers.")


@lru_cache(maxsize=4096)
def arrow_type(sink_type: str) -> pa.DataType:
    """Returns the Arrow type of a sink column's values. Timestamps may also be in nanoseconds."""
    name, arguments = parse(sink_type)
    if name == "DECIMAL":
        return pa.decimal128(*map(int, arguments))
    if name == "ARRAY":
        return pa.list_(arrow_type(arguments[0]))
    if name == "MAP":
        return pa.map_(*map(arrow_type, arguments))
    if name == "STRUCT":
        return pa.struct([(field, arrow_type(kind)) for field, kind in struct_fields(sink_type)])
    if name not in _ARROW:
        raise DoesNotFit(f"the MaxCompute type {sink_type} is not supported")
    return _ARROW[name]


def holds(wide: str, narrow: str) -> bool:
    """Returns whether every value of `narrow` fits `wide` without loss.

    STRING holds the text of anything but BINARY, and BINARY holds the bytes of that text.
    """
    if wide in (narrow, "BINARY") or (narrow, wide) in _WIDENINGS:
        return True
    if wide == "STRING":
        return narrow != "BINARY"
    (name, arguments), (narrow_name, narrow_arguments) = parse(wide), parse(narrow)
    if name == narrow_name and name in ("ARRAY", "MAP"):
        return all(map(holds, arguments, narrow_arguments))
    if name in ("VARCHAR", "CHAR") and narrow_name in (name, "CHAR"):
        return int(arguments[0]) >= int(narrow_arguments[0])
    needed = _digits(narrow)
    if needed is None:
        return False
    if name == "DECIMAL":
        precision, scale = map(int, arguments)
        return precision - scale >= needed[0] and scale >= needed[1]
    return needed[1] == 0 and _SAFE_DIGITS.get(name, 0) >= needed[0]


def common_type(a: str, b: str) -> str:
    """Returns the narrowest type that holds both."""
    for candidate in (a, b):
        if holds(candidate, a) and holds(candidate, b):
            return candidate
    if (first := _digits(a)) and (second := _digits(b)):
        return _decimal(max(first[0], second[0]), max(first[1], second[1]))
    (name, arguments), (other_name, other_arguments) = parse(a), parse(b)
    if name == other_name and name in ("ARRAY", "MAP"):
        return f"{name}<{','.join(map(common_type, arguments, other_arguments))}>"
    return "DOUBLE" if holds("DOUBLE", a) and holds("DOUBLE", b) else "STRING"


def is_ready(kind: pa.DataType, sink_type: str) -> bool:
    """Returns whether `conform` would return every such array as it is."""
    return kind == arrow_type(sink_type) and "CHAR(" not in sink_type


def conform(array: pa.Array, sink_type: str) -> pa.Array:
    """Converts values to a sink column's type. Raises `DoesNotFit` if that would lose anything.

    Bytes become hex in a STRING column, and any integer but 0 is true in a BOOLEAN one.
    """
    try:
        return _conform(array, sink_type)
    except (pa.ArrowException, ValueError, TypeError):
        raise DoesNotFit(f"a value of type {array.type} does not fit {sink_type}") from None


def restore(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Converts sink values back to the source's type, or raises `DoesNotFit`."""
    try:
        return _restore(array, arrow_type)
    except (pa.ArrowException, ValueError, TypeError):
        raise DoesNotFit(f"a value of type {array.type} does not fit {arrow_type}") from None


def _struct(fields: list[tuple[str, str]]) -> str:
    return f"STRUCT<{','.join(f'{quote(name)}:{kind}' for name, kind in fields)}>"


def _decimal(whole: int, scale: int) -> str:
    fits = whole + scale <= _MAX_PRECISION and scale <= _MAX_SCALE
    return f"DECIMAL({whole + scale},{scale})" if fits else "STRING"


def _digits(text: str) -> tuple[int, int] | None:
    """Returns the digits that an exact number may have before and after the point."""
    name, arguments = parse(text)
    if name == "DECIMAL":
        return int(arguments[0]) - int(arguments[1]), int(arguments[1])
    return (_WHOLE_DIGITS[name], 0) if name in _WHOLE_DIGITS else None


def _conform(array: pa.Array, sink_type: str) -> pa.Array:
    kind, wanted = array.type, arrow_type(sink_type)
    name, arguments = parse(sink_type)
    if is_ready(kind, sink_type):
        return array
    if pa.types.is_dictionary(kind):
        return _conform(array.dictionary_decode(), sink_type)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if is_text(wanted):
        text = to_text(array)
        if arguments and pc.max(pc.utf8_length(text)).as_py() > int(arguments[0]):
            raise ValueError
        return text
    if name == "BINARY":
        return (array if is_bytes(kind) else to_text(array)).cast(wanted)
    if name == "BOOLEAN" and pa.types.is_integer(kind):
        return array.cast(wanted)
    if pa.types.is_nested(wanted):
        kinds = [kind for _, kind in struct_fields(sink_type)] if name == "STRUCT" else arguments
        return rebuild(array, wanted, list(map(_conform, members(array, wanted), kinds)))
    if name.startswith("TIMESTAMP") and getattr(kind, "unit", None) == "ns":
        wanted = pa.timestamp("ns", wanted.tz)
    return cast_exactly(array, wanted)


def _restore(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    kind = array.type
    if kind == wanted:
        return array
    if pa.types.is_dictionary(wanted):
        return _restore(array, wanted.value_type).dictionary_encode().cast(wanted)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if is_bytes(kind):
        return array.cast(wanted) if is_bytes(wanted) else _restore(array.cast("string"), wanted)
    if is_text(kind):
        return from_text(array, wanted)
    if is_text(wanted):
        return to_text(array).cast(wanted)
    if pa.types.is_nested(wanted):
        kinds = [member.type for member in members(pa.nulls(0, wanted), wanted)]
        restored = list(map(_restore, members(array, wanted), kinds))
        return rebuild(array, wanted, restored).cast(wanted)
    return cast_exactly(array, wanted)
