"""The transform that gives sink tables a changelog and daily or hourly snapshots."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import apache_beam as beam

from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.graph.source_link import Reshaping, passed, require_source
from beam_cdc.transforms.history_plan import HistoryPlan
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.periods import local_zone, zone_of
from beam_cdc.transforms.model.slices import Slice
from beam_cdc.transforms.table_settings import TableRule


class KeepHistory(Reshaping):
    """Has `WriteToMaxCompute` keep changelogs and periodic snapshots.

    It goes after any `Reshape`, and before `Route`. `ApplyTableSettings` includes it if one of
    its rules has `changelog` or `snapshots`.

    Example::

        rules = [TableRule(source_table="shop.users", changelog=True, snapshots="daily")]
        changes | KeepHistory(rules, time_zone="Asia/Shanghai") | WriteToMaxCompute(...)

    Args:
      rules: Only their `changelog` and `snapshots` count here.
      time_zone: An IANA name or an offset such as `+08:00`. The default is this machine's zone.
    """

    def __init__(self, rules: Iterable[TableRule], *, time_zone: str | None = None) -> None:
        super().__init__()
        rules = tuple(rules)
        if not all(isinstance(rule, TableRule) for rule in rules):
            raise ConfigError("KeepHistory takes a list of TableRule.")
        self._plan = HistoryPlan(rules, time_zone or local_zone())
        zone_of(self._plan.time_zone)

    @property
    def history_plan(self) -> HistoryPlan:
        return self._plan

    def schema(self, table: TableSchema) -> TableSchema:
        return table

    def expand(self, slices: Any) -> Any:
        require_source(slices)
        if passed(slices, KeepHistory):
            raise ConfigError(
                "Give all rules with `changelog` or `snapshots` to one ApplyTableSettings, or to "
                "one KeepHistory."
            )
        return slices | beam.Map(_name_companions, self._plan).with_output_types(Slice)


def _name_companions(slice_: Slice, plan: HistoryPlan) -> Slice:
    if not slice_.events:
        return slice_
    events = (replace(event, companions=plan.of(event.table.id)) for event in slice_.events)
    return replace(slice_, events=tuple(events))
