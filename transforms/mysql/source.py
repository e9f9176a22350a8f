"""The transforms that read MySQL."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import apache_beam as beam
from apache_beam.transforms.util import WaitOn

from beam_cdc.transforms.beam_compat.root_transform import RootTransform
from beam_cdc.transforms.beam_compat.runners import (
    fuses_all_steps,
    is_local,
    mark_mount,
    require_fit_runner,
    restarts_whole_jobs,
)
from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.graph.source_link import ReadSource, StartSource
from beam_cdc.transforms.model.slices import Slice
from beam_cdc.transforms.mysql.config.arguments import config_from
from beam_cdc.transforms.mysql.config.runs import Runs, temporary_state_dir
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.config.startup import Startup, StartupMode
from beam_cdc.transforms.mysql.sdf.begin_run import BeginRun
from beam_cdc.transforms.mysql.sdf.dofns import BoundedRead, UnboundedRead
from beam_cdc.transforms.wording import library_errors


class ReadFromMySQL(RootTransform):
    """Reads the chosen tables, and then their changes, as a PCollection of `Slice`s.

    Follow it with one of `ToDebeziumJson`, `ToRows`, `Deliver` and `WriteToMaxCompute`::

        p | ReadFromMySQL(hostname="db", username="cdc", password=..., table_list=["app.orders"])
          | ToDebeziumJson() | beam.Map(print)

    Args:
      config: All settings at once. Only `after` and `spread` can be given with it.
      database_list: Regular expressions for whole database names. By default all match.
      table_list: The same for `db.table`. A table has to match both lists.
      startup_options: Where a job with no saved position starts: a `Startup`, or its mode.
      sources: Several servers, each as a dict with its `name` and the keywords in which it differs,
        such as `hostname`. A table's id then has that name as its `server`.
      state_dir: Where the position is kept, so that the next run goes on from it. By default a
        temporary folder, which only local runners can use.
      after: PCollections that must end before reading starts.
      spread: Whether the `parallelism` connections start on separate workers.
        By default they do on a cluster.
      **settings: The fields of `MySQLServer` and of `ValueOptions`, and of `SourceConfig`:
        `parallelism`, `commit_interval`, `commit_size`, `chunk_rows`, `max_rows_per_second` and
        `until_caught_up`. Also the other settings of Flink CDC's builder, in snake case.

    Attributes:
      config: The settings of the transform's latest use. Each use is a run with its own id, and
        without a `state_dir` it has its own temporary folder.
    """

    _reader: type[UnboundedRead | BoundedRead] = UnboundedRead
    _startup: StartupMode = "initial"

    def __init__(
        self,
        config: SourceConfig | None = None,
        *,
        database_list: Sequence[str] | None = None,
        table_list: Sequence[str] | None = None,
        startup_options: Startup | StartupMode | None = None,
        sources: Sequence[Mapping[str, Any]] | None = None,
        state_dir: str | PathLike[str] | None = None,
        after: Sequence[Any] = (),
        spread: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._after = after
        self._spread = spread
        if not isinstance(config, SourceConfig | None):
            raise ConfigError("Give ReadFromMySQL its settings as keywords, such as hostname=.")
        if config is None:
            settings |= {"database_list": database_list, "table_list": table_list}
            settings |= {"startup_options": startup_options or self._startup, "sources": sources}
            with library_errors():
                config = config_from(settings, str(state_dir or ""))
        else:
            _refuse_keywords(
                database_list=database_list,
                table_list=table_list,
                startup_options=startup_options,
                sources=sources,
                state_dir=state_dir,
                **settings,
            )
        self.config = config
        self._runs = Runs(config)

    def display_data(self) -> dict[str, Any]:
        config = self.config
        return {
            "server": ", ".join(str(each.server) for each in config.per_source()),
            "tables": str(config.tables),
            "startup": config.startup.mode,
            "parallelism": config.parallelism,
            "commit_interval": float(config.commit_interval),
        }

    def expand(self, begin: Any) -> Any:
        pipeline = begin.pipeline
        runner = type(pipeline.runner).__name__
        state_dir = self._runs.given.state_dir
        with library_errors(self.config.from_keywords):
            require_fit_runner(runner, pipeline.options, state_dir)
        local = is_local(runner)
        mark = None if local else mark_mount(state_dir)
        resumes = local and bool(state_dir)
        self.config = self._new_run()
        start = begin | beam.Impulse()
        if self._after:
            start |= WaitOn(*self._after)
        config = replace(self.config, fused=fuses_all_steps(pipeline))
        spread = not local if self._spread is None else self._spread
        restarts = restarts_whole_jobs(runner)
        reader = self._reader(config, spread, restarts)
        begin_run = BeginRun(
            self.config, mark, resumes, reader.bounded, spread=spread, restarts=restarts
        )
        slices = (
            start
            | "Begin" >> StartSource(begin_run)
            | "Read" >> ReadSource(reader, begin_run).with_output_types(Slice)
        )
        ends = self.config.until_caught_up or self.config.startup.mode == "snapshot"
        # Steps that take bounded input hold all rows until its end. A saved position would move
        # past rows that a kill can still lose, so the output is bounded only without one.
        slices.is_bounded |= ends and local and not resumes
        return slices

    def _new_run(self) -> SourceConfig:
        """Returns the settings for one use. Without a state directory, it gets a temporary one."""
        config = self._runs.begin()
        return replace(config, state_dir=config.state_dir or temporary_state_dir())


def _refuse_keywords(**keywords: Any) -> None:
    if given := [name for name, value in keywords.items() if value is not None]:
        raise ConfigError(
            f"ReadFromMySQL was given a config, so it would ignore {', '.join(given)}. "
            "Give all settings in the config, or all as keywords."
        )


class ReadSnapshot(ReadFromMySQL):
    """Reads the chosen tables by ranges of their primary keys, without locks, and then ends.

    It takes the arguments of `ReadFromMySQL`. A `ReadBinlog` with the same `state_dir` goes on
    from where the snapshot began, without a gap.
    """

    _reader = BoundedRead


class ReadBinlog(ReadFromMySQL):
    """Reads the chosen tables' changes, from the position in `state_dir` or the binlog's end.

    It takes the arguments of `ReadFromMySQL`.
    """

    _startup = "latest-offset"
