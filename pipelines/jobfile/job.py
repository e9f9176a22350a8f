"""What a job file says, once it is checked."""

from dataclasses import dataclass, field, replace

from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject
from beam_cdc.transforms.mysql.config.named_source import NamedSource
from beam_cdc.transforms.mysql.config.settings import MySQLServer, ValueOptions
from beam_cdc.transforms.mysql.config.startup import Startup
from beam_cdc.transforms.reshaping.rules import Function, TransformRule
from beam_cdc.transforms.routing.patterns import TableFilter
from beam_cdc.transforms.routing.rules import Router
from beam_cdc.transforms.secrets import Secret
from beam_cdc.transforms.table_settings import TableRule


@dataclass(frozen=True, kw_only=True)
class JobOutline:
    """The settings that a command needs if it uses only the state directory. `Job` has them too."""

    name: str
    local_time_zone: str | None


@dataclass(frozen=True, kw_only=True)
class Job:
    """The settings of a job.

    Attributes:
      name: The pipeline's name, or else the file's without its suffix.
      sources: The entries of `sources`. The other fields then describe only the first of them, so
        use `per_source` to reach a server.
      source_name: The server's name, in a job that `per_source` has given for one of `sources`.
      schema_changes: Whether the source passes schema changes on.
      sink: None if the file was loaded for a command that needs no sink.
      commit_interval: Seconds between commits.
      snapshot_commit_size: The most bytes of the snapshot in one commit, if the job sets that.
      chunk_rows: Rows in one key range, if the file sets it.
      local_time_zone: For transforms: an IANA name or an offset like `+08:00`, if the file sets it.
      decimal_precision: The digits to which a transform cuts a decimal that it computes.
      metadata: The items of `metadata.list`.
      table_settings: The entries of `table-settings`, which `settings_of` combines for a table.
      hash_key: The secret under which columns are hashed, if the file sets it.
      notes: What the user should be told once about how the file is read.
      is_draft: The job is only examined, so an error in a rule does not end the search for others.
    """

    name: str
    server: MySQLServer
    tables: TableFilter
    values: ValueOptions
    startup: Startup
    schema_changes: bool
    sink: MaxComputeProject | None
    router: Router
    policy: EvolutionPolicy
    parallelism: int
    commit_interval: float
    snapshot_commit_size: int | None
    chunk_rows: int | None
    chunk_key_column: str
    max_snapshot_rows_per_second: int | None
    transforms: tuple[TransformRule, ...]
    functions: tuple[Function, ...]
    local_time_zone: str | None
    decimal_precision: int
    metadata: tuple[str, ...]
    table_settings: tuple[TableRule, ...]
    hash_key: Secret | None = field(repr=False)
    notes: tuple[str, ...]
    is_draft: bool = False
    sources: tuple[NamedSource, ...] = ()
    source_name: str = ""

    def per_source(self) -> list["Job"]:
        """Returns the job as it concerns each of its servers."""
        jobs = []
        for source in self.sources:
            own = dict(vars(source))
            rate = own.pop("max_rows_per_second")
            jobs.append(replace(self, **own, max_snapshot_rows_per_second=rate, sources=()))
        return jobs or [self]

    @property
    def needed_sink(self) -> MaxComputeProject:
        """The sink, for commands that need one. Raises ConfigError if the job has none."""
        if self.sink is None:
            raise ConfigError("The job has no sink. Add a `sink` section.")
        return self.sink
