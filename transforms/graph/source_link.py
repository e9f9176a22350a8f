"""Relates a source to the steps after it, by looking at the pipeline's graph.

A later step changes nothing in its source. It declares what it is by its base class, and the
source's first step collects those declarations when the pipeline is submitted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import apache_beam as beam

from beam_cdc.transforms.beam_compat.graph_walk import (
    Application,
    applications,
    are_siblings,
    dofn_of,
    inputs_of,
    is_elementwise,
    label_of,
    transform_of,
    upstream,
    within,
)
from beam_cdc.transforms.beam_compat.late_arguments import ParDoWithLateArguments
from beam_cdc.transforms.beam_compat.runners import may_be_fn_api
from beam_cdc.transforms.commit.committer import CommitUnits
from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.evolution.transform import EvolveSchema
from beam_cdc.transforms.graph.later_steps import (
    has_side_inputs,
    has_windows,
    refuse_on_fn_api,
    second_stage,
)
from beam_cdc.transforms.graph.user_steps import CURE, guard
from beam_cdc.transforms.history_plan import HistoryPlan
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.column_policy import ColumnPolicy, WithAllColumnsUsed
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.routing.transform import Route


class StartupAction(NamedTuple):
    """Something that a source does for a later step, after it owns the job and before it reads.

    Attributes:
      until_first_commit: Skip the action if the runner restarts a run that has committed already.
        This is for checks, since a running job waits a fault out where a new one fails.
    """

    call: Callable[[], None]
    until_first_commit: bool = False


class SourceStep(beam.DoFn):  # type: ignore[misc]
    """A source's first DoFn, which also answers the questions of later steps about the source.

    Its `process` takes the `StartupAction`s after the element, or None if there is no consumer.

    Attributes:
      name: Tells it from the other source of its run, if there is one.
      resumes_alone: A later run goes on from the source's checkpoint, while the runner keeps no
        state of its own between runs.
      is_endless: The source runs until it is stopped.
      is_scripted: It plays a test's script, and acts on no reply.
    """

    state_dir: str
    name: str
    resumes_alone: bool
    is_endless = False
    is_scripted = False

    def has_ended(self) -> bool:
        """Returns whether the run has handed over its last rows."""
        raise NotImplementedError

    def tables(self) -> list[TableId]:
        """Returns the tables that the source would read at present."""
        raise NotImplementedError

    def schemas(self, tables: Sequence[TableId]) -> list[TableSchema]:
        """Returns the current schemas of some of its `tables`."""
        raise NotImplementedError


class Consumer(beam.PTransform):  # type: ignore[misc]
    """A transform that acknowledges slices. A source waits for acks, so it needs exactly one.

    Attributes:
      keeps_times: Its output has the changes' commit times, so the watermark has to follow those.
      needs_sizes: It reads `Event.size`.
    """

    keeps_times = False
    needs_sizes = False


class NeedsStartup(beam.PTransform):  # type: ignore[misc]
    """A transform that needs something done before a source of its input starts to read."""

    def startup_actions(self, source: SourceStep) -> list[StartupAction]:
        """Returns what that source has to do."""
        raise NotImplementedError


class Reshaping(beam.PTransform):  # type: ignore[misc]
    """A transform that changes the columns of tables, or gives them companions."""

    def schema(self, table: TableSchema) -> TableSchema:
        """Returns the table's schema after the transform."""
        raise NotImplementedError

    @property
    def column_policy(self) -> ColumnPolicy:
        """Tells the source which columns the transform drops or hashes."""
        return ColumnPolicy()

    @property
    def history_plan(self) -> HistoryPlan:
        """Tells the source which tables the transform gives companions."""
        return HistoryPlan()


class StartSource(ParDoWithLateArguments):
    """Runs a source's first DoFn with the startup actions of all the steps after it."""

    def __init__(self, source: SourceStep) -> None:
        super().__init__(source)
        self.source = source

    def late_arguments(self, pipeline: Any) -> tuple[list[StartupAction] | None]:
        if not _consumer_of(pipeline, self.source):
            return (None,)
        actions = [
            action
            for step in applications(pipeline, NeedsStartup)
            if self.source in sources_of(step.inputs[0])
            for action in step.transform.startup_actions(self.source)
        ]
        return (self._runner_checks(pipeline) + actions,)

    def _runner_checks(self, pipeline: Any) -> list[StartupAction]:
        """Refuses a graph that FnApiRunner would never finish. DirectRunner may choose Prism."""
        if not (self.source.is_endless and may_be_fn_api(pipeline)):
            return []
        consumer = _consumer_of(pipeline, self.source)
        keeps_times = consumer and consumer.transform.keeps_times
        label = second_stage(pipeline, consumer.inputs[0]) if consumer and keeps_times else None
        is_certain = type(pipeline.runner).__name__ == "FnApiRunner"
        return [StartupAction(partial(refuse_on_fn_api, label, is_certain))] if label else []


class Needs(NamedTuple):
    """What the steps after a source ask of it.

    Attributes:
      column_policy: Which columns they drop or hash.
      history: Which tables have companions.
      sizes: Events have to tell how large their tables are.
      commit_times: The elements have their commit times, so the watermark has to follow those.
      windows: Results wait for the watermark, so it should move even while MySQL is quiet.
      side_inputs: A step has a side input. Prism runs such a step only when the watermark moves.
    """

    column_policy: ColumnPolicy = ColumnPolicy()
    history: HistoryPlan = HistoryPlan()
    sizes: bool = False
    commit_times: bool = False
    windows: bool = False
    side_inputs: bool = False


class ReadSource(ParDoWithLateArguments):
    """Runs a source's splittable DoFn, whose `process` takes the `Needs` after the element."""

    def __init__(self, reader: Any, source: SourceStep) -> None:
        super().__init__(reader)
        self._source = source

    def late_arguments(self, pipeline: Any) -> tuple[Needs]:
        if (consumer := _consumer_of(pipeline, self._source)) is None:
            return (Needs(),)
        slices, keeps_times = consumer.inputs[0], consumer.transform.keeps_times
        needs = Needs(
            column_policy=_column_policy(slices),
            history=_history_plan(slices),
            sizes=consumer.transform.needs_sizes,
            commit_times=keeps_times,
            windows=keeps_times and has_windows(pipeline, slices),
            side_inputs=keeps_times and has_side_inputs(pipeline, slices),
        )
        return (needs,)


def _history_plan(slices: Any) -> HistoryPlan:
    """Returns the plan of the step that keeps history, with the routes that the slices take."""
    plan = next(filter(None, (step.history_plan for step in passed(slices, Reshaping))), None)
    if plan is None:
        return HistoryPlan()
    router = next((route.router for route in passed(slices, Route)), None)
    return HistoryPlan(plan.rules, plan.time_zone, router)


def _column_policy(slices: Any) -> ColumnPolicy:
    """Returns the first reshaping step's policy. A user's step before it may read any column."""
    if not (steps := passed(slices, Reshaping)):
        return ColumnPolicy()
    policy: ColumnPolicy = steps[0].column_policy
    return policy if within(_since_source(slices)[0], Reshaping) else WithAllColumnsUsed(policy)


def source_of(slices: Any) -> SourceStep | None:
    """Returns the source of these slices, or None if the elements are not slices."""
    for elements in upstream(slices):
        if within(elements, Consumer):
            break
        if isinstance(start := transform_of(elements), StartSource):
            return start.source
    return None


def require_source(slices: Any) -> SourceStep:
    """Returns the source of these slices. Raises ConfigError if the elements are not slices."""
    if source := source_of(slices):
        return source
    raise ConfigError(
        "This transform takes the output of ReadFromMySQL, ReadSnapshot or ReadBinlog."
    )


def sources_of(rows: Any) -> list[SourceStep]:
    """Returns the sources whose changes these elements are made from, also through a consumer."""
    found, seen, waiting = [], set(), [rows]
    while waiting:
        elements = waiting.pop()
        if elements in seen or not (inputs := inputs_of(elements)):
            continue
        seen.add(elements)
        if isinstance(start := transform_of(elements), StartSource):
            found.append(start.source)
        elif not isinstance(dofn_of(elements), CommitUnits):
            waiting += inputs
    return found


def source_schemas(slices: Any, tables: Sequence[TableId]) -> list[TableSchema]:
    """Returns the schemas that tables have in these slices at the time the graph is built."""
    schemas = require_source(slices).schemas(tables)
    for reshaping in passed(slices, Reshaping):
        schemas = list(map(reshaping.schema, schemas))
    return schemas


def passed(slices: Any, kind: Any) -> list[Any]:
    """Returns the transforms of this kind that the slices have gone through, in that order."""
    found = (within(elements, kind) for elements in _since_source(slices))
    return list(dict.fromkeys(filter(None, found)))


def prepare_to_consume(slices: Any) -> None:
    """Makes sure that every slice of the source reaches the calling `Consumer`, and no other.

    Raises ConfigError if the source has a consumer already, or if a step in between could hold a
    slice back. The user's own steps are wrapped, so that they cannot drop a slice.
    """
    if _consumer_of(slices.pipeline, require_source(slices)):
        raise ConfigError(
            "One source cannot feed two of ToRows, ToDebeziumJson, Deliver and WriteToMaxCompute, "
            "as each would move its position. Branch after one of them, or read twice. "
            "One ToRows takes a list of tables."
        )
    ours = Reshaping | Route | EvolveSchema
    once = passed(slices, Route)[:1] + passed(slices, EvolveSchema)[:1]
    if passed(slices, ours) != passed(slices, Reshaping) + once:
        raise ConfigError(
            "The sink's tables would not fit the rows. Put Reshape first, then one Route with all "
            "the rules, and then one EvolveSchema."
        )
    trusted = ours if may_be_fn_api(slices.pipeline) else ours | beam.Reshuffle
    user_outputs = [elements for elements in _since_source(slices) if not within(elements, trusted)]
    for elements in user_outputs:
        if within(elements, beam.WindowInto) or not is_elementwise(elements):
            raise ConfigError(
                f"The step {label_of(elements)!r} regroups slices, and the source waits "
                f"for each one. {CURE}"
            )
    for elements in user_outputs:
        guard(elements)


def _consumer_of(pipeline: Any, source: SourceStep) -> Application | None:
    consumers = (step for step in applications(pipeline, Consumer) if step.has_output)
    return next((step for step in consumers if source_of(step.inputs[0]) is source), None)


def _since_source(slices: Any) -> list[Any]:
    """Returns the outputs of the steps after the source, in their order."""
    chain = list(upstream(slices))
    start = next(each for each in chain if isinstance(transform_of(each), StartSource))
    return list(takewhile(lambda each: not are_siblings(each, start), chain))[::-1]
