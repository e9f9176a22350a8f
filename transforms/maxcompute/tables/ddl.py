"""Builds the text of CREATE TABLE and ALTER TABLE. It asks no server."""

from collections.abc import Mapping

from beam_cdc.transforms.maxcompute.tables.decisions import same_layout
from beam_cdc.transforms.maxcompute.tables.literals import comment_literal, text
from beam_cdc.transforms.maxcompute.tables.marks import Mark, Writer
from beam_cdc.transforms.maxcompute.tables.options import lifecycle_of
from beam_cdc.transforms.maxcompute.types.mapping import SinkColumn, SinkSchema, holds
from beam_cdc.transforms.maxcompute.types.names import quote


def create_table(name: str, schema: SinkSchema, buckets: int, writers: tuple[Writer, ...]) -> str:
    """Returns the statement for a Delta table if the schema has a key, or else a standard table.

    Args:
      name: The table's name in SQL.
      writers: The jobs that the mark in its comment names.
    """
    comments = dict(schema.column_comments)
    parts = [_column(column, comments) for column in schema.columns]
    properties = dict(schema.options)
    lifecycle = lifecycle_of(properties)
    properties.pop("lifecycle", None)
    comment = properties.pop("comment", schema.comment)
    if schema.key:
        parts.append(f"PRIMARY KEY ({', '.join(map(quote, schema.key))})")
        properties = {"write.bucket.num": str(buckets), **properties, "transactional": "true"}
    sql = f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(parts)})"
    if comment := Mark(comment, writers).comment:
        sql += f" COMMENT {comment_literal(comment)}"
    if schema.partition:
        levels = (_column(column, comments) for column in schema.partition)
        sql += f" PARTITIONED BY ({', '.join(levels)})"
    if properties:
        listed = ", ".join(f"{text(key)}={text(value)}" for key, value in properties.items())
        sql += f" TBLPROPERTIES ({listed})"
    return sql + (f" LIFECYCLE {lifecycle}" if lifecycle else "")


def alterations(live: SinkSchema, wanted: SinkSchema) -> list[str] | None:
    """Returns the ALTER TABLE clauses that turn one schema into another, or None if none can."""
    have = {column.name: column for column in live.columns}
    pairs = [(have[new.name], new) for new in wanted.columns if new.name in have]
    retyped = [(old, new) for old, new in pairs if old.type != new.type]
    if not same_layout(live, wanted) or any(
        old.name in live.key or new.type in ("STRING", "BINARY") or not holds(new.type, old.type)
        for old, new in retyped
    ):
        return None
    comments = dict(wanted.column_comments)
    clauses = [
        f"CHANGE COLUMN {quote(c.name)} {_column(c._replace(nullable=True), comments)}"
        for _, c in retyped
    ] + [
        f"CHANGE COLUMN {quote(old.name)} NULL"
        for old, new in pairs
        if new.nullable and not old.nullable
    ]
    if added := [_column(c, comments) for c in wanted.columns if c.name not in have]:
        clauses.append(f"ADD COLUMNS ({', '.join(added)})")
    if dropped := have.keys() - {column.name for column in wanted.columns}:
        clauses.append(f"DROP COLUMNS {', '.join(map(quote, sorted(dropped)))}")
    return clauses


def partition_clause(values: Mapping[str, str | None]) -> str:
    """Returns the clause that names a partition. A level whose value is None is dynamic."""
    levels = (quote(k) + ("" if v is None else f"={text(str(v))}") for k, v in values.items())
    return f"PARTITION ({', '.join(levels)})"


def _column(column: SinkColumn, comments: Mapping[str, str]) -> str:
    sql = f"{quote(column.name)} {column.type}{'' if column.nullable else ' NOT NULL'}"
    comment = comments.get(column.name)
    return f"{sql} COMMENT {comment_literal(comment)}" if comment else sql
