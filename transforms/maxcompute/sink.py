"""The transform that writes to MaxCompute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.typehints.decorators import IOTypeHints

from beam_cdc.transforms.beam_compat.metrics_leak import plug_metrics_leak
from beam_cdc.transforms.beam_compat.prism_split import keep_bundles_whole
from beam_cdc.transforms.beam_compat.runners import has_one_process, is_dataflow
from beam_cdc.transforms.commit.committer import commit_units, finish_interrupted_commit
from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.evolution.transform import EvolveSchema
from beam_cdc.transforms.graph.source_link import (
    Consumer,
    NeedsStartup,
    SourceStep,
    StartupAction,
    passed,
    prepare_to_consume,
    source_of,
)
from beam_cdc.transforms.maxcompute.cdc.evolution import MaxComputeTables
from beam_cdc.transforms.maxcompute.cdc.pieces import Piece
from beam_cdc.transforms.maxcompute.cdc.sessions import SessionSink
from beam_cdc.transforms.maxcompute.cdc.splitter import SplitByBucket
from beam_cdc.transforms.maxcompute.cdc.writer import WriteBuckets
from beam_cdc.transforms.maxcompute.client.client import client_for
from beam_cdc.transforms.maxcompute.rows.plan import RowPlan
from beam_cdc.transforms.maxcompute.rows.transform import WRONG_INPUT, WriteRows
from beam_cdc.transforms.maxcompute.settings import MaxComputeProject


@dataclass(frozen=True)
class WriteToMaxComputeResult:
    """The outputs of `WriteToMaxCompute`.

    Attributes:
      commits: A PCollection with an element for each time that rows became visible: a
        `TableCommit` for your own rows, and a `Commit` for a source's changes.
      failed_rows: With `dead_letters`, a PCollection of `FailedRow`s.
    """

    commits: Any
    failed_rows: Any = None


class WriteToMaxCompute(NeedsStartup):
    """Writes your own rows to a `table`, or else a source's changes to the tables they belong in.

    Examples::

        project = dict(endpoint=..., project="ods", access_id=..., access_key=...)
        rows | WriteToMaxCompute(table="orders", primary_key=["id"], **project)

        p | ReadFromMySQL(...) | WriteToMaxCompute(**project)

    Rows are dicts, named tuples, `beam.Row`s, dataclasses, or Arrow batches or tables. They are
    written at least once. For a source's changes, each commit moves the source's checkpoint. They
    go through an `EvolveSchema` with the default policy, unless they have gone through one already.

    Args:
      settings: The project. Or give the fields of `MaxComputeProject` as keywords.
      writers: For a source's changes, the number of keys over which buckets are spread. It is the
        most workers that can upload at once. All the arguments below are for your own rows.
      table: `table` or `schema.table`, or a function that returns that name for an element.
      schema: The columns for a missing table. By default those of the PCollection or the batches.
      primary_key: The key for a table that is created. Without one, rows are appended.
      partition_by: The fields by which a table that is created is partitioned.
      ignore_fields: Fields that are not written. `*` stands for any text.
      delete_when: A field, and the value with which a row deletes its key.
      sequence_field: Among rows with the same key, the one with the highest value here is kept.
      triggering_frequency: Seconds that a row may wait for its commit. 30 by default.
      commit_size: Bytes of a table's rows that force a commit. 128 MB by default.
      dead_letters: Rows that the table cannot take go to `failed_rows`, and do not fail the job.
    """

    def __init__(
        self,
        settings: MaxComputeProject | None = None,
        *,
        writers: int = 2,
        table: str | Callable[[Any], str] | None = None,
        schema: pa.Schema | None = None,
        primary_key: Sequence[str] | None = None,
        partition_by: Sequence[str] | None = None,
        ignore_fields: Sequence[str] | None = None,
        delete_when: tuple[str, Any] | None = None,
        sequence_field: str | None = None,
        triggering_frequency: float | None = None,
        commit_size: int | None = None,
        dead_letters: bool | None = None,
        **fields: Any,
    ) -> None:
        super().__init__()
        if not isinstance(settings, MaxComputeProject | None):
            raise ConfigError("Give WriteToMaxCompute its settings as keywords, such as table=.")
        if (settings and fields) or writers < 1:
            raise ConfigError("Give a MaxComputeProject or its fields, and at least one writer.")
        self._settings = settings or _from_keywords(fields)
        options: dict[str, Any] = {
            "schema": schema,
            "primary_key": _names(primary_key),
            "partition_by": _names(partition_by),
            "ignore_fields": _names(ignore_fields),
            "delete_when": delete_when,
            "sequence_field": sequence_field,
            "triggering_frequency": triggering_frequency,
            "commit_size": commit_size,
            "dead_letters": dead_letters,
        }
        given = {name: value for name, value in options.items() if value is not None}
        if table is None and given:
            raise ConfigError(f"{next(iter(given))} is for rows of your own. Give a table too.")
        self._write: WriteChanges | WriteRows
        if table is None:
            self._write = WriteChanges(self._settings, writers)
        else:
            self._write = WriteRows(self._settings, RowPlan(table=table, **given))

    @property
    def tables(self) -> MaxComputeTables:
        """The project's tables, which `EvolveSchema` creates and alters."""
        return MaxComputeTables(self._settings)

    def display_data(self) -> dict[str, Any]:
        names = ("endpoint", "project", "buckets", "compression")
        return {name: getattr(self._settings, name) for name in names} | self._write.display_data()

    def default_type_hints(self) -> Any:
        """Returns no hints, as Beam would warn that it cannot use the annotation of `expand`."""
        return IOTypeHints.empty()

    def startup_actions(self, source: SourceStep) -> list[StartupAction]:
        """Has a wrong endpoint or key fail the job at once, and an interrupted commit finished."""
        actions = [StartupAction(partial(_check_access, self._settings), until_first_commit=True)]
        if isinstance(self._write, WriteChanges):
            sink = SessionSink(self._settings)
            actions += [StartupAction(partial(finish_interrupted_commit, source.state_dir, sink))]
        return actions

    def expand(self, elements: Any) -> WriteToMaxComputeResult:
        plug_metrics_leak()
        keep_bundles_whole(elements.pipeline)
        if isinstance(self._write, WriteRows):
            return WriteToMaxComputeResult(**(elements | self._write))
        if (source := source_of(elements)) is None:
            raise ConfigError(WRONG_INPUT)
        if source.is_scripted:
            raise ConfigError(
                "A TestSource cannot drive the creation and repair of tables. Follow it with "
                "ToRows, and give WriteToMaxCompute a `table`."
            )
        if not passed(elements, EvolveSchema):  # Without it, truncates and repairs would be lost.
            elements |= EvolveSchema(self)
        return WriteToMaxComputeResult(elements | self._write)


class WriteChanges(Consumer):
    """Uploads slices by bucket, and commits each unit. Its output has a `Commit` for each unit."""

    def __init__(self, settings: MaxComputeProject, writers: int) -> None:
        super().__init__()
        self._settings = settings
        self._writers = writers
        self.needs_sizes = settings.buckets == "auto"

    def display_data(self) -> dict[str, Any]:
        return {"writers": self._writers}

    def expand(self, slices: Any) -> Any:
        prepare_to_consume(slices)
        split = beam.ParDo(SplitByBucket(self._settings, self._writers))
        pieces = slices | "Split" >> split.with_output_types(tuple[int, Piece])
        may_repeat = is_dataflow(type(slices.pipeline.runner).__name__)
        stays_put = not may_repeat and has_one_process(slices.pipeline.options)
        write = WriteBuckets(self._settings, self._writers, may_repeat, stays_put)
        acks = pieces | "Write" >> beam.ParDo(write)
        return commit_units(acks, self._writers + 1, SessionSink(self._settings))


def _check_access(settings: MaxComputeProject) -> None:
    client_for(settings).check_access()


def _names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    return (names,) if isinstance(names, str) else None if names is None else tuple(names)


def _from_keywords(given: dict[str, Any]) -> MaxComputeProject:
    if unknown := given.keys() - MaxComputeProject.__dataclass_fields__.keys():
        raise ConfigError(f"WriteToMaxCompute has no setting {', '.join(sorted(unknown))}.")
    if missing := {"endpoint", "project"} - given.keys():
        raise ConfigError(f"WriteToMaxCompute needs {', '.join(sorted(missing))}.")
    return MaxComputeProject(**given)
