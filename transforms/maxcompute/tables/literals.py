"""Writes values and conversions as MaxCompute SQL. `Client` runs every statement in UTC."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

import pyarrow as pa

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.maxcompute.tables.marks import COMMENT_BYTES
from beam_cdc.transforms.maxcompute.types.mapping import (
    SinkColumn,
    SinkSchema,
    conform,
    parse,
    struct_fields,
)
from beam_cdc.transforms.maxcompute.types.names import quote
from beam_cdc.transforms.maxcompute.types.text import to_text

# A query's plan may take 1 MB. These are the values and the bytes that its IN lists may have.
MOST_LISTED = 5000
LONGEST_LIST = 400_000

_ESCAPES = str.maketrans(
    {"\\": r"\\", "'": r"\'", ";": r"\;", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
)
# These have no reliable escape, are substituted before parsing, or are invalid in the XML request.
_NEEDS_HEX = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffe\uffff]|\$\{|\]\]>")
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_INTEGERS = ("TINYINT", "SMALLINT", "INT", "BIGINT")
_NESTED = ("ARRAY", "MAP", "STRUCT")


def literal(value: pa.Scalar, sink_type: str) -> str:
    """Returns an expression of that type for the value that an upload would store."""
    array = conform(pa.repeat(value, 1), sink_type)
    value = array[0]
    name = parse(sink_type)[0]
    if not value.is_valid:
        return f"CAST(NULL AS {sink_type})"
    if name in _NESTED:
        return _nested(value, sink_type)
    if name in ("FLOAT", "DOUBLE"):
        printed = repr(value.as_py())
        return f"CAST('{_NON_FINITE.get(printed, printed)}' AS {name})"
    printed = to_text(array)[0].as_py()
    if name == "BOOLEAN":
        return str(printed.upper())
    if name == "BINARY":
        return f"UNHEX('{printed}')"
    if name in ("DATE", "TIMESTAMP", "TIMESTAMP_NTZ"):
        return f"{name} '{printed}'"
    if name == "DATETIME":
        return f"CAST(TIMESTAMP '{printed}' AS DATETIME)"
    if name == "JSON":
        return f"JSON_PARSE({_string(printed)})"
    return _string(printed) if name == "STRING" else f"CAST({_string(printed)} AS {sink_type})"


def text(value: str) -> str:
    """Returns a string literal."""
    return literal(pa.scalar(value), "STRING")


def instant(time: float) -> str:
    """Returns a TIMESTAMP literal for seconds since 1970."""
    return literal(pa.scalar(datetime.fromtimestamp(time, UTC)), "TIMESTAMP")


def literals_for(schema: SinkSchema, values: Mapping[str, pa.Scalar]) -> dict[str, str]:
    """Returns the values as SQL literals, for those of the columns that the table has."""
    return {c.name: literal(values[c.name], c.type) for c in schema.columns if c.name in values}


def comment_text(comment: str) -> str:
    """Returns as much of a source's comment as MaxCompute can hold."""
    data = _NEEDS_HEX.sub(" ", comment).strip().encode()
    return data[:COMMENT_BYTES].decode(errors="ignore").rstrip()


def comment_literal(comment: str) -> str:
    """Returns a literal for a COMMENT clause. What only an expression can hold becomes a space."""
    return _string(_NEEDS_HEX.sub(" ", comment))


def cast_expression(sql: str, from_type: str, to_type: str) -> str:
    """Converts an expression as `conform` does, to a type that holds its values.

    A FLOAT or DOUBLE that becomes text keeps its value, but the service chooses the format.
    """
    source, target = parse(from_type)[0], parse(to_type)[0]
    if from_type == to_type:
        return sql
    if target == "BOOLEAN" and source in _INTEGERS:
        return f"(({sql}) <> 0)"
    if target == "BINARY":
        return f"CAST({cast_expression(sql, from_type, 'STRING')} AS BINARY)"
    if source == "BOOLEAN":
        yes, no = (literal(pa.scalar(truth), to_type) for truth in (True, False))
        return f"CASE WHEN ({sql}) THEN {yes} WHEN NOT ({sql}) THEN {no} END"
    if target in ("STRING", "VARCHAR", "CHAR"):
        if source == "BINARY":
            sql = f"LOWER(HEX(CAST({sql} AS STRING)))"  # HEX does not take BINARY.
        elif source in _NESTED:
            sql = f"TO_JSON({sql})"
        elif source == "DECIMAL":
            sql = _decimal_text(sql, *map(int, parse(from_type)[1]))
        elif source == "JSON":
            sql = f"JSON_FORMAT({sql})"
        elif source == "DATETIME":
            sql = f"CAST({sql} AS TIMESTAMP)"  # A DATETIME is printed without its milliseconds.
    elif (source in _NESTED) != (target in _NESTED):
        raise CdcError(f"MaxCompute cannot convert {from_type} to {to_type}. Use STRING.")
    return f"CAST({sql} AS {to_type})"


def comparable(column: SinkColumn, alias: str = "") -> str:
    """Returns SQL by which a column can be compared and grouped. Nested values become JSON."""
    name = f"{alias}.{quote(column.name)}" if alias else quote(column.name)
    return f"TO_JSON({name})" if is_nested(column.type) else name


def is_nested(sink_type: str) -> bool:
    """Returns whether a type is an ARRAY, a MAP or a STRUCT."""
    return sink_type.startswith(_NESTED)


def has_loose_text(sink_type: str) -> bool:
    """Returns whether `cast_expression` can give other text than that of the source's value.

    Such a column may also hold a narrower source's 5 as 5.00, or its date as a midnight.
    """
    name, arguments = parse(sink_type)
    return (
        arguments[1] != "0" if name == "DECIMAL" else name in ("FLOAT", "DOUBLE", "TIMESTAMP_NTZ")
    )


def _decimal_text(sql: str, precision: int, scale: int) -> str:
    """Returns SQL for text with the leading and trailing zeros that the service may leave out."""
    if precision == scale:
        sql = f"CAST({sql} AS DECIMAL({precision + 1},{scale}))"
    printed = f"CAST({sql} AS STRING)"
    if not scale:
        return printed
    cases = [
        f"WHEN {printed} LIKE '%.{'_' * n}' THEN '{'0' * (scale - n)}'" for n in range(1, scale + 1)
    ]
    return f"CONCAT({printed}, CASE {' '.join(cases)} ELSE '.{'0' * scale}' END)"


def _string(value: str) -> str:
    if _NEEDS_HEX.search(value):
        return f"CAST(UNHEX('{value.encode().hex()}') AS STRING)"
    return f"'{value.translate(_ESCAPES)}'"


def _nested(value: pa.Scalar, sink_type: str) -> str:
    name, arguments = parse(sink_type)
    if name == "STRUCT":
        fields = struct_fields(sink_type)
        parts = [f"{_string(field)}, {literal(value[field], kind)}" for field, kind in fields]
        return f"NAMED_STRUCT({', '.join(parts)})"
    if name == "MAP":
        parts = [literal(entry[i], arguments[i]) for entry in value.values for i in (0, 1)]
    else:
        parts = [literal(item, arguments[0]) for item in value.values]
    return f"{name}({', '.join(parts)})" if parts else f"CAST({name}() AS {sink_type})"
