"""All the settings that the source's readers need for one run."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from beam_cdc.transforms.history_plan import HistoryPlan
from beam_cdc.transforms.model.column_policy import ColumnPolicy
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.config.chunk_keys import ChunkKeys
from beam_cdc.transforms.mysql.config.named_source import NamedSource
from beam_cdc.transforms.mysql.config.settings import MySQLServer, ValueOptions
from beam_cdc.transforms.mysql.config.startup import Startup
from beam_cdc.transforms.routing.patterns import TableFilter


@dataclass(frozen=True, kw_only=True)
class SourceConfig:
    """The settings for one run of reading one server, or several.

    Attributes:
      parallelism: The number of readers, and so of connections that read key ranges.
      commit_interval: The seconds between two commits of the live tables.
      commit_size: The most bytes of a snapshot in one unit. None lets a unit fill its interval.
      chunk_rows: The rows in one SELECT. None chooses by the size of the table's rows.
      chunk_key_column: The columns by which tables without a key are read in ranges.
      until_caught_up: End once all that was logged at the start is committed.
      destination: Describes where a table's rows end up. If that differs from an earlier run's,
        the table is new to the job.
      former_destinations: The same, in each way in which earlier releases described it.
      column_policy: Says which columns the later steps drop or hash. A source in a pipeline takes
        it from those steps.
      early_binlog: `ReadSnapshot` also reads the binlog between its waves, as the others do.
      stall_limit: After this many seconds without a heartbeat, the live unit is abandoned.
      fused: The runner takes each slice through all later steps before it asks for the next, so
        the source need not end its call for them to be delivered.
      tick_seconds: How often a quiet binlog is reported, if more often than the heartbeat needs.
      from_keywords: The settings were given in Python, so messages must not speak of a job file.
      history: Which tables have companions. The source takes it from a later `KeepHistory`.
      sends_sizes: Events tell how large their tables are. The source does so if its sink asks.
      sources: The job's servers, if it has several. Their fields then replace those of this class.
      source_name: The server's name, in the settings that `per_source` gives for one of several.
    """

    server: MySQLServer
    tables: TableFilter
    state_dir: str
    values: ValueOptions = field(default_factory=ValueOptions)
    startup: Startup = field(default_factory=Startup)
    parallelism: int = 1
    commit_interval: float = 30.0
    commit_size: int | None = None
    chunk_rows: int | None = None
    chunk_key_column: ChunkKeys = None
    max_rows_per_second: int | None = None
    until_caught_up: bool = False
    destination: Callable[[TableId], str] = str
    former_destinations: tuple[Callable[[TableId], str], ...] = ()
    column_policy: ColumnPolicy = field(default_factory=ColumnPolicy, compare=False)
    early_binlog: bool = False
    stall_limit: float = 600.0
    fused: bool = False
    tick_seconds: float | None = None
    from_keywords: bool = False
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    history: HistoryPlan = field(default_factory=HistoryPlan, compare=False)
    sends_sizes: bool = field(default=False, compare=False)
    sources: tuple[NamedSource, ...] = ()
    source_name: str = ""

    def per_source(self) -> list["SourceConfig"]:
        """Returns the settings for each server. Several have one reader each, and share a wave."""
        return [self._of(source) for source in self.sources] or [self]

    def _of(self, source: NamedSource) -> "SourceConfig":
        def destination(table: TableId) -> str:
            """A route may name the server. Without one, tables of one name are merged."""
            named = table if self.destination is str else table.on(source.source_name)
            return self.destination(named)

        return replace(
            self,
            **vars(source),
            sources=(),
            parallelism=1,
            commit_size=self.commit_size and max(self.commit_size // len(self.sources), 1),
            destination=destination,
            former_destinations=(),
            history=self.history.on(source.source_name),
        )

    @property
    def source_names(self) -> list[str]:
        return [source.source_name for source in self.sources] or [self.source_name]

    @property
    def ends_by_itself(self) -> bool:
        return self.until_caught_up or self.startup.mode == "snapshot"
