"""The schema history: the definition of each table at that table's binlog position."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields

from beam_cdc.transforms.model.changes import TABLE_COMMENT
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.model.periods import Period
from beam_cdc.transforms.model.serialization import TableKey
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.schema.fingerprint import Fingerprint
from beam_cdc.transforms.mysql.schema.foreign_keys import ForeignKeyGraph

_MOST_DEPARTED = 10_000


@dataclass
class SchemaHistory:
    """`StoredHistory` keeps it beside the checkpoint. For that, each field is a dict or a set.

    Attributes:
      definitions: Those of the captured tables, and of the tables that cascade into them.
      captured: The tables that the sink has been told about.
      charsets: Each database's default character set, at the job's position.
      hidden_columns: How many columns a table's row events have beyond those of its definition.
        The server adds these. They are not the columns that `table-settings` hides.
      mismatched: The tables that got a resnapshot as their row events did not fit their definition.
      merge_tables: The tracked members of each MERGE table that has any.
      audited: Each table's digest from `definition_digests` when the server last confirmed it.
      departed: The destination of each captured table that was dropped or renamed, the latest last.
      outdated_columns: As in `Event.outdated`, until the table has been read again.
      uncovered_columns: The hidden columns that DDL has given a name which no rule hides.
      unsent_comments: The comments that the sink has yet to hear of, as in `CommentTable.former`.
      changelogs: The captured tables that have a changelog.
      periods: How often each captured table that has periodic snapshots gets one.
    """

    definitions: dict[TableKey, Definition] = field(default_factory=dict)
    captured: dict[TableKey, Fingerprint] = field(default_factory=dict)
    charsets: dict[str, str] = field(default_factory=dict)
    hidden_columns: dict[TableKey, int] = field(default_factory=dict)
    mismatched: set[TableId] = field(default_factory=set)
    merge_tables: dict[TableKey, frozenset[TableId]] = field(default_factory=dict)
    audited: dict[TableKey, str] = field(default_factory=dict)
    departed: dict[TableKey, str] = field(default_factory=dict)
    outdated_columns: dict[TableKey, tuple[str, ...]] = field(default_factory=dict)
    uncovered_columns: dict[TableKey, tuple[str, ...]] = field(default_factory=dict)
    unsent_comments: dict[TableKey, Mapping[str, str]] = field(default_factory=dict)
    changelogs: set[TableId] = field(default_factory=set)
    periods: dict[TableKey, Period] = field(default_factory=dict)

    def fork(self) -> "SchemaHistory":
        """Returns a copy that can be changed."""
        return SchemaHistory(*(copy(getattr(self, part.name)) for part in fields(self)))

    def define(self, definition: Definition, origins: Mapping[str, str] | None = None) -> None:
        """Sets a table's definition. If the sink has the table, changed comments become unsent.

        Args:
          origins: The former name of each column that is not new. By default it is the same.
        """
        table = definition.id
        before, self.definitions[table] = self.definitions.get(table), definition
        if before is None or table not in self.captured:
            return
        if origins is None:
            origins = {column.name: column.name for column in definition.columns}
        sent, now = {**before.comments, **self.unsent_comments.pop(table, {})}, definition.comments
        names = {TABLE_COMMENT: TABLE_COMMENT, **origins}
        former = {name: sent.get(origin, "") for name, origin in names.items()}
        if unsent := {name: was for name, was in former.items() if was != now.get(name, "")}:
            self.unsent_comments[table] = unsent

    def graph(self) -> ForeignKeyGraph:
        """Returns the cascades among the tables as they are defined now."""
        return ForeignKeyGraph(self.definitions.values())

    def remove(self, table: TableId) -> None:
        """Forgets all about a table but its destination."""
        if fingerprint := self.captured.get(table):
            self.departed.pop(table, None)
            self.departed[table] = fingerprint.destination
            if len(self.departed) > _MOST_DEPARTED:
                del self.departed[next(iter(self.departed))]
        for known in (self.definitions, self.captured, self.hidden_columns, self.audited):
            known.pop(table, None)
        self.unsent_comments.pop(table, None)
        self.mismatched.discard(table)
        self.changelogs.discard(table)

    def is_returning(self, table: TableId) -> bool:
        """Whether an earlier table of this name had the destination that the captured one has."""
        return self.departed.get(table) == self.captured[table].destination
