"""The source's first DoFn, which begins a run and describes the tables to later steps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from beam_cdc.transforms.beam_compat.runners import require_mount
from beam_cdc.transforms.errors import ConfigError, TransientError
from beam_cdc.transforms.graph.source_link import SourceStep, StartupAction
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import Connection, connect, mysql_errors
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.schema.arrow_types import table_schema
from beam_cdc.transforms.mysql.schema.catalog import list_tables, read_definition
from beam_cdc.transforms.mysql.sdf.emitter import is_snapshot_done, source_name
from beam_cdc.transforms.mysql.state.end_marker import progresses_of
from beam_cdc.transforms.mysql.state.server_edits import removed_servers
from beam_cdc.transforms.state.checkpoint import JobState
from beam_cdc.transforms.state.restarts import may_start
from beam_cdc.transforms.wording import library_errors


class BeginRun(SourceStep):
    """Makes this run the job's owner, runs the startup actions, and starts the readers.

    With `spread` it emits each reader's index, and otherwise one element for all of them.

    Args:
      mark: What `mark_mount` left in the state directory when the job was launched.
      restarts: The runner starts the whole job again after any failure.
    """

    def __init__(
        self,
        config: SourceConfig,
        mark: str | None = None,
        resumes_alone: bool = False,
        snapshot_only: bool = False,
        *,
        spread: bool = False,
        restarts: bool = False,
    ) -> None:
        self.name = source_name(snapshot_only)
        self.state_dir = config.state_dir
        self.resumes_alone = resumes_alone
        self.is_endless = not (snapshot_only or config.ends_by_itself)
        self._config = config
        self._mark = mark
        self._snapshot_only = snapshot_only
        self._spread = spread
        self._restarts = restarts

    def has_ended(self) -> bool:
        checkpoint = JobState(self.state_dir).checkpoint_of(self._config.run)
        is_done = self._snapshot_only and is_snapshot_done(self._config, checkpoint)
        return checkpoint.ended or is_done

    def tables(self) -> list[TableId]:
        """Leaves out a server that is down, if the job has read it before and others answer."""
        found, outages = [], {}
        for config in self._config.per_source():
            try:
                with _connected(config) as connection:
                    own = filter(config.tables.matches, list_tables(connection))
                    found += [table.on(config.source_name) for table in own]
            except TransientError as error:
                outages[config.source_name] = error
        checkpoint = JobState(self.state_dir).checkpoint() if outages and found else None
        for name in outages.keys() - (progresses_of(checkpoint) if checkpoint else {}):
            raise outages[name]
        return found

    def schemas(self, tables: Sequence[TableId]) -> list[TableSchema]:
        found = []
        servers = {table.server for table in tables}
        for config in (each for each in self._config.per_source() if each.source_name in servers):
            with _connected(config) as connection:
                for table in (table for table in tables if table.server == config.source_name):
                    if (definition := read_definition(connection, table.local)) is None:
                        raise ConfigError(f"{table} has just been dropped. Try again.")
                    found.append(replace(table_schema(definition, config.values), id=table))
        return found

    def process(
        self, _impulse: bytes, actions: Sequence[StartupAction] | None = None
    ) -> Iterator[int]:
        if actions is None:
            raise ConfigError(
                "Nothing acknowledges this source's output, so it would wait forever. Follow it "
                "with ToRows, ToDebeziumJson, Deliver or WriteToMaxCompute."
            )
        require_mount(self._config.state_dir, self._mark)
        state = JobState(self._config.state_dir)
        with state.reporting(self._config.run), library_errors(self._config.from_keywords):
            if self._restarts and not may_start(state, self._config.run, self.name):
                return
            removed_servers(state.checkpoint(), self._config.source_names)
            state.begin(self._config.run)
            progresses = progresses_of(state.checkpoint_of(self._config.run)).values()
            is_new = all(progress.run != self._config.run for progress in progresses)
            for action in actions:
                if is_new or not action.until_first_commit:
                    action.call()
        yield from range(self._config.parallelism if self._spread else 1)


@contextmanager
def _connected(config: SourceConfig) -> Iterator[Connection]:
    with (
        library_errors(config.from_keywords),
        mysql_errors(config.server),
        connect(config.server) as connection,
    ):
        yield connection
