"""Predicts what the sink does about each table when a run starts, without doing it.

The answers come from `decisions` and `Ownership`, which the job asks again before it writes.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from beam_cdc.pipelines.console import some
from beam_cdc.pipelines.planning.findings import Findings
from beam_cdc.pipelines.planning.flink_schemas import in_default
from beam_cdc.pipelines.planning.table_mapping import shown
from beam_cdc.pipelines.planning.table_settings import settings_lines
from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.history_plan import HistoryPlan
from beam_cdc.transforms.maxcompute.client.client import client_for
from beam_cdc.transforms.maxcompute.operations.flink_takeover import FlinkTable
from beam_cdc.transforms.maxcompute.operations.ownership import Ownership
from beam_cdc.transforms.maxcompute.tables import decisions
from beam_cdc.transforms.maxcompute.tables.companion_layout import CHANGELOG, Layout
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.ddl import alterations
from beam_cdc.transforms.maxcompute.tables.desired_schema import evolved_schema, fresh_schema
from beam_cdc.transforms.maxcompute.tables.options import merged_options, option_changes
from beam_cdc.transforms.maxcompute.tables.placement import TAG, Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import SinkSchema
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.events import CreateTable
from beam_cdc.transforms.model.names import TableId, Target
from beam_cdc.transforms.state.checkpoint import Checkpoint, JobState

_LONGEST_LIFECYCLE = 37231
_SNAPSHOT_MODES = ("initial", "snapshot")


def preview(found: Findings, state: JobState) -> None:
    """Adds lines, problems and warnings to the findings, and reasons to read to their outlook."""
    _FirstSteps(found, state.checkpoint() or Checkpoint(job="", run="")).take()


class _FirstSteps:
    def __init__(self, found: Findings, checkpoint: Checkpoint) -> None:
        self._found = found
        self._job = job = found.job
        self._policy = job.policy if job.schema_changes else replace(job.policy, behavior="ignore")
        self._catalog = SinkCatalog(client_for(job.needed_sink))
        self._sql = Statements(self._catalog)
        self._owners = Ownership(self._catalog, self._sql, checkpoint)
        self._history = HistoryPlan(job.table_settings)
        self._first = found.progress is None
        self._without_snapshot = {
            each.source_name
            for each in job.per_source()
            if each.source_name not in found.progresses and each.startup.mode not in _SNAPSHOT_MODES
        }
        self._is_staged = bool(found.progress and found.progress.snapshot_done)
        self._plans = {plan.schema.id: plan for plan in found.plans}
        self._sources: dict[TableId, list[TableSchema]] = {}
        self._planned: dict[TableId, SinkSchema] = {}
        self._must_be_empty: list[Placement] = []
        self._tagged: dict[str, None] = {}
        self._untagged: dict[str, None] = {}

    def take(self) -> None:
        found, claims = self._found, []
        for plan in found.plans:
            with suppress(CdcError):  # A route that gives no name is among the problems already.
                claims += [(plan.schema, to) for to in self._job.router.targets(plan.schema.id)]
        locate = self._catalog.client.locate
        for schema, target in claims:
            self._sources.setdefault(locate(target.id), []).append(schema)
        if found.parks:  # No other table's problem would stop the run.
            claims = [claim for claim in claims if claim[0].id in found.edited]
        with ThreadPoolExecutor(self._catalog.client.settings.commit_threads) as pool:
            list(pool.map(self._look_up, {locate(target.id) for _, target in claims}))
            for schema, target in claims:
                with found.noting():
                    self._take_table(schema, target)
            filled = list(filter(None, pool.map(self._name_if_filled, self._must_be_empty)))
            tables = () if found.parks else self._sources
            expiring = list(filter(None, pool.map(self._name_if_expiring, tables)))
        if expiring:
            found.warnings.append(
                f"MaxCompute has a lifecycle on {some(expiring)} that the job does not set, so "
                "quiet tables and partitions expire. `table-options: lifecycle=37231` keeps them."
            )
        if filled:
            found.problems.append(
                f"MaxCompute has rows already in {some(list(dict.fromkeys(filled)))}. Run with "
                "`--existing-rows replace` or `--existing-rows keep`, or "
                f"{'route to other tables' if self._first else 'undo the edit of the job'}."
            )
        found.warnings += self._warnings()

    def _look_up(self, table: TableId) -> None:
        with suppress(CdcError):  # The table's own check meets the error again, and reports it.
            self._catalog.schema(table)

    def _name_if_filled(self, placement: Placement) -> str | None:
        is_filled = self._sql.has_rows(placement.table, rows_of(placement))
        return shown(placement.table) if is_filled else None

    def _name_if_expiring(self, table: TableId) -> str | None:
        """Finds a lifecycle that stays, such as one that an edit has taken out of the job file."""
        with suppress(CdcError):
            if "lifecycle" not in merged_options(self._sources[table]) and self._catalog.schema(
                table
            ):
                days, _ = self._catalog.client.table_properties(table)
                return f"{shown(table)} ({days} days)" if 0 < days < _LONGEST_LIFECYCLE else None
        return None

    def _warnings(self) -> Iterator[str]:
        if self._tagged and not self._job.sources:
            yield (
                f"The key of {some(list(self._tagged))} gains the column {TAG}, because the routes "
                "can send several tables there. If those never have a key in common, "
                "`unique-keys: true` on the routes leaves it out. Decide before it is created."
            )
        if self._untagged:
            yield (
                f"The routes can send several tables to {some(list(self._untagged))}, whose key "
                f"has no column {TAG}. Rows of two tables with equal keys overwrite each other."
            )
        sources = (plan.schema.id for plan in self._found.plans)
        if self._first and not self._without_snapshot and (twins := in_default(self._job, sources)):
            yield (
                f"The schema `default` has tables with the names of those for {some(twins)}. "
                "If Flink CDC made them, they go stale without the route in docs/flink-cdc.md."
            )

    def _take_table(self, schema: TableSchema, target: Target) -> None:
        placement = self._catalog.of(schema.id, target)
        live, lines = self._catalog.schema(placement.table), self._found.lines
        lines.append(f"{placement.source} -> {shown(placement.table)}")
        lines += (f"  {line}" for line in settings_lines(self._job, self._plans[schema.id]))
        if schema.key and placement.tag is not None and live is None:
            self._tagged[shown(placement.table)] = None
        elif schema.key and placement.is_untagged_merge and not target.unique_keys:
            self._untagged[shown(placement.table)] = None
        if not self._takes_snapshot(schema.id):
            event = CreateTable(table=schema, target=target)
            self._found.problems += FlinkTable(self._catalog, self._sql, event).problems()
        if not self._is_new(schema):
            self._check_kept(placement)
        elif live:
            self._check_admission(placement)
        if live and placement.table not in self._planned:
            lines += (f"  {line}" for line in self._options(placement.table, live))
        lines += (f"  {line}" for line in self._ddl(schema, placement))
        lines += (f"  {line}" for line in self._companions(placement))

    def _companions(self, placement: Placement) -> Iterator[str]:
        """Names a table's companions, and raises TableError if one of their names is taken."""
        wanted = self._history.of(placement.source)
        layouts = {"changelog": CHANGELOG} if wanted.changelog else {}
        if wanted.period:
            layouts[f"{wanted.period} snapshots"] = Layout.of(wanted.period)
        for purpose, layout in layouts.items():
            table = layout.table(placement.table)
            sources = [schema.id for schema in self._sources.get(table, ())]
            layout.require_free_name(placement, self._catalog.schema(table), sources)
            yield f"{purpose}: {shown(table)}"

    def _takes_snapshot(self, source: TableId) -> bool:
        return source.server not in self._without_snapshot

    def _is_new(self, schema: TableSchema) -> bool:
        return self._first or schema.id in self._found.outlook.new

    def _check_kept(self, placement: Placement) -> None:
        """Checks a sink table on which the job goes on relying."""
        reads, source = self._found.outlook.reads, placement.source
        progress = self._found.progresses[source.server]
        if progress.has_checked_sink:
            self._owners.require_own(placement.table)
        if progress[source.local].snapshot or progress[source.local].operations:
            return
        if self._catalog.schema(placement.table) is None:
            reads.setdefault(source, "its sink table is missing")
        elif self._owners.is_ahead(placement.table):
            reads.setdefault(source, "its sink table is newer than the state directory")

    def _check_admission(self, placement: Placement) -> None:
        """Checks an existing sink table for a source table that is new to it."""
        policy, outlook, table = self._policy, self._found.outlook, placement.table
        if self._owners.is_foreign(table):
            if policy.existing_rows == "stop" and placement.tag is None:
                self._found.problems.append(decisions.written_by_another(placement))
        elif self._is_staged and policy.existing_rows != "keep":
            self._owners.require_alone(placement, f"reading {placement.source} again")
        alone = self._first or all(each.id in outlook.reads for each in self._sources[table])
        is_back = placement.source in outlook.returning and not policy.allows("drop.table")
        own_rows = is_back or self._owners.is_ahead(table)
        action = decisions.existing_rows_action(policy, placement, alone=alone, own_rows=own_rows)
        if self._takes_snapshot(placement.source) and action == "stop":
            self._must_be_empty.append(placement)

    def _options(self, table: TableId, live: SinkSchema) -> Iterator[str]:
        options = merged_options(self._sources[table])
        if options:
            changes = option_changes(self._catalog.client, table, live, options)
            yield from (f"ALTER TABLE {self._sql.name(table)} {each}" for each in changes.clauses)
            self._found.warnings += changes.warnings

    def _ddl(self, schema: TableSchema, placement: Placement) -> Iterator[str]:
        table, policy, is_new = placement.table, self._policy, self._is_new(schema)
        before = self._planned.get(table) or self._catalog.schema(table)
        if before is None:
            if not policy.allows("create.table"):
                raise decisions.cannot_create(placement)
            self._planned[table] = fresh_schema(schema, placement)
            size = sum(self._found.sizes.get(source.id, 0) for source in self._sources[table])
            yield self._sql.creation(table, self._planned[table], size)
            return
        is_replaced = is_new and self._is_staged and not placement.is_untagged_merge
        keeps_rows = not (before.key or schema.key) and policy.existing_rows == "keep"
        dropping = [column.name for column in before.columns] if is_replaced else []
        wanted = evolved_schema(
            before,
            schema,
            placement,
            policy,
            dropping=dropping,
            exact=is_replaced and not keeps_rows,
        )
        if is_new:
            decisions.require_mergeable(before, wanted, placement)
        self._planned[table] = wanted
        if (clauses := alterations(before, wanted)) is not None:
            yield from (f"ALTER TABLE {self._sql.name(table)} {clause}" for clause in clauses)
            return
        misfit = decisions.describe_misfit(before, wanted, schema, placement)
        resumed = not self._takes_snapshot(schema.id)
        fallback = decisions.alter_fallback(policy, placement, resumed=resumed)
        if is_new and not self._is_staged and fallback == "stop":
            raise decisions.cannot_alter(shown(table), placement, misfit)
        yield f"(it is rebuilt: {misfit})"
