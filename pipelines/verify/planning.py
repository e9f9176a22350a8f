"""Finds the pairs that a job has at present."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from beam_cdc.pipelines.jobfile import Job
from beam_cdc.pipelines.planning.table_mapping import (
    Claim,
    TablePlan,
    claims_of,
    named,
    reshaper_of,
    source_tables,
    table_plan,
)
from beam_cdc.pipelines.verify.source import Sources
from beam_cdc.pipelines.verify.table_pairs import Feed, Pair, Problem, pair_up
from beam_cdc.transforms.errors import CdcError, ConfigError, TransientError
from beam_cdc.transforms.maxcompute.client.client import client_for
from beam_cdc.transforms.maxcompute.tables.conditions import rows_of
from beam_cdc.transforms.maxcompute.tables.placement import (
    Placement,
    SinkCatalog,
    require_distinct_names,
)
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.names import column_name, quote
from beam_cdc.transforms.model.column_policy import EXCLUDED, HASHED, treated
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.schema.arrow_types import table_schema


class PairFinder:
    """Finds the pairs for the named source or sink tables, or for all if none is named."""

    def __init__(self, job: Job, names: Sequence[str]) -> None:
        self.client = client_for(job.needed_sink)
        self.reshaper = reshaper_of(job)
        self._job = job
        self._servers = {each.source_name: each for each in job.per_source()}
        self._names = names
        self._begun = False
        self._chosen: set[tuple[TableId, TableId]] | None = None

    def is_orphan(self, tag: str) -> bool:
        """Returns whether this tag is of a table whose rows the job should have deleted."""
        server, _, rest = tag.partition(".") if self._job.sources else ("", "", tag)
        database, _, name = rest.partition(".")
        job = self._servers.get(server)
        is_ours = job is not None and job.tables.matches(TableId(database, name))
        return is_ours and self._job.policy.allows("drop.table")

    def pairs(
        self, sources: Sources, only: Collection[TableId] | None = None
    ) -> dict[TableId, Pair]:
        """Returns the pairs by sink table, with both sides' columns as they are at this moment."""
        job, catalog = self._job, SinkCatalog(self.client)
        listed = self._tables_by_server(sources)
        claims = claims_of(job, (table for tables in listed.values() for table in tables))
        if not self._begun:
            self._begin(claims)
        groups: dict[TableId, list[Claim]] = defaultdict(list)
        for claim in claims:
            groups[self.client.locate(claim[1].id)].append(claim)
        pairs = {}
        for table, group in groups.items():
            asked = [claim for claim in group if self._is_chosen(claim[0], table)]
            if not asked or (only is not None and table not in only):
                continue
            is_part = len(asked) < len(group) or len(listed) < len(self._servers)
            partial = is_part and not catalog.of(*asked[0]).is_untagged_merge
            feeds = [
                self._feed(plan, catalog.of(source, target))
                for source, target in (asked if partial else group)
                if (own := sources[source.server])
                if (plan := table_plan(own.job, own.connection, source))
            ]
            if feeds:
                pair = pair_up(feeds, catalog.schema(table), job.policy, partial)
                left = _excluded_values(pair, Statements(catalog))
                pairs[table] = replace(pair, problems=(*pair.problems, *left))
        return pairs

    def _tables_by_server(self, sources: Sources) -> dict[str, list[TableId]]:
        """Leaves out the servers that no name can mean, and at first those that are down."""
        meant = {name.partition(".")[0] if name.count(".") > 1 else "" for name in self._names}
        servers = meant if meant and meant <= self._servers.keys() else self._servers.keys()
        listed = {}
        for server in sorted(servers - sources.unreached.keys()):
            try:
                with sources.explaining():
                    listed[server] = source_tables(
                        self._servers[server], sources[server].connection
                    )
            except TransientError as error:
                sources.unreached[server] = str(error)
                if self._begun or sources.unreached.keys() >= servers:
                    raise
        return listed

    def _begin(self, claims: tuple[Claim, ...]) -> None:
        if not claims:
            raise CdcError(
                f"No table that this account can see matches {self._job.tables}, so there is "
                "nothing to compare. Check `tables`, and the account's SELECT grant."
            )
        self._begun = True
        self.client.check_access()
        require_distinct_names(self.client, claims)
        if self._names:
            self._chosen = {each for name in self._names for each in self._meant(claims, name)}

    def _is_chosen(self, source: TableId, table: TableId) -> bool:
        return self._chosen is None or (source, table) in self._chosen

    def _meant(self, claims: tuple[Claim, ...], name: str) -> list[tuple[TableId, TableId]]:
        """Returns the routes that a name stands for, as a source table or else as a sink table."""
        links = [(source, to.id, self.client.locate(to.id)) for source, to in claims]
        try:
            meant = named(sorted({source for source, _ in claims}), name)
            return [(source, table) for source, _, table in links if source in meant]
        except ConfigError:
            found = [
                (source, table)
                for source, target, table in links
                if name.lower() in (str(target).lower(), str(table), table.name)
            ]
            if len({table for _, table in found}) != 1:
                raise
            return found

    def _feed(self, plan: TablePlan, placement: Placement) -> Feed:
        reshaper, values = self.reshaper, self._servers[placement.source.server].values
        read = replace(table_schema(plan.definition, values), id=placement.source)
        return Feed(
            plan.definition,
            reshaper.schema(read),
            placement,
            {column_name(name): origin for name, origin in reshaper.passes_through(read).items()},
            frozenset(map(column_name, reshaper.volatile(read))),
            reshaper.volatile_filter(read),
            reshaper.soft_deletes(read.id),
            tuple(map(column_name, treated(reshaper.treatments(read), HASHED))),
            tuple(map(column_name, treated(reshaper.treatments(read), EXCLUDED))),
        )


def _excluded_values(pair: Pair, sql: Statements) -> Iterator[Problem]:
    """Yields a problem for each excluded column that the sink still has values in."""
    present = {column.name for column in pair.sink_schema.selected} if pair.sink_schema else set()
    for feed in pair.feeds:
        for name in filter(present.__contains__, feed.excluded):
            conditions = filter(None, [rows_of(feed.placement), f"{quote(name)} IS NOT NULL"])
            if sql.has_rows(pair.table, " AND ".join(conditions)):
                text = f"column {name} is excluded, and still has values"
                yield Problem(feed.placement.source, text)
