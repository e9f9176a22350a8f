"""Copies a source's comments to its sink table, and leaves alone those that someone wrote there."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.client.client import Refused
from beam_cdc.transforms.maxcompute.tables.literals import comment_text
from beam_cdc.transforms.maxcompute.tables.marks import Mark, plain_text
from beam_cdc.transforms.maxcompute.tables.placement import SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.names import column_name
from beam_cdc.transforms.model.changes import TABLE_COMMENT, TableSchema
from beam_cdc.transforms.model.names import TableId

_log = logging.getLogger(__name__)
_SHORTEST_CUT = 256  # The longest mark leaves more bytes than this for a table's comment.


def copy_comments(
    catalog: SinkCatalog,
    sql: Statements,
    policy: EvolutionPolicy,
    table: TableId,
    source: TableSchema,
    former: Mapping[str, str],
) -> None:
    """Sets some of a sink table's comments. One that MaxCompute refuses is only logged.

    Args:
      former: The source's last comment, for each one to set. The sink's comment is replaced only
        if it is empty or a copy of that, so a merged table also keeps that of its first source.
    """
    live, comments = catalog.schema(table), dict(source.comments)
    if live is None or policy.behavior == "exception":
        return
    mark, present = Mark.parse(live.comment), dict(live.column_comments)
    names, due = {column.name for column in live.selected}, {}
    for name in former.keys() - {TABLE_COMMENT} if policy.allows("alter.column.type") else ():
        column, wanted = column_name(name), comment_text(comments.get(name, ""))
        now = present.get(column, "")
        if column in names and now != wanted and now in ("", comment_text(former[name])):
            due[column] = wanted
    try:
        if (
            TABLE_COMMENT in former
            and policy.allows("alter.table.comment")
            and "comment" not in dict(source.options)
            and _is_copy(mark.text, _table_text(former[TABLE_COMMENT]))
        ):
            whole = replace(mark, text=_table_text(comments.get(TABLE_COMMENT, ""))).comment
            if whole != live.comment:
                sql.set_comment(table, whole)
        sql.set_column_comments(table, due)
    except Refused as error:
        _log.warning("%s That comment of %s is not copied.", error, source.id)


def _table_text(comment: str) -> str:
    return plain_text(comment_text(comment))


def _is_copy(present: str, comment: str) -> bool:
    """Whether the text before a mark is empty, or is this comment, perhaps cut for the mark."""
    is_cut = len(present.encode()) >= _SHORTEST_CUT and comment.startswith(present)
    return is_cut or present in ("", comment)
