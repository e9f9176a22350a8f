"""What a source and the steps after it settle while the graph is built. No server is needed."""

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_cdc.transforms import (
    KeepHistory,
    ReadFromMySQL,
    Route,
    RouteRule,
    TableRule,
    ToRows,
    WriteToMaxCompute,
)
from beam_cdc.transforms.beam_compat.graph_walk import applications
from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.graph.source_link import ReadSource, StartSource
from beam_cdc.transforms.model.names import TableId

MYSQL = {"hostname": "127.0.0.1", "username": "u", "password": "p"}
PROJECT = {"endpoint": "http://127.0.0.1:1", "project": "p", "access_id": "i", "access_key": "k"}


@pytest.fixture
def p():
    return beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"]))


def test_a_source_without_a_consumer_is_refused_before_it_takes_the_job_over(p, tmp_path):
    slices = p | ReadFromMySQL(**MYSQL, state_dir=tmp_path)
    with pytest.raises(ConfigError, match="work only with WriteToMaxCompute"):
        slices | Route() | "Refused" >> ToRows()
    with pytest.raises(ConfigError, match="Nothing acknowledges"):
        p.run()
    assert not list(tmp_path.iterdir())


def test_each_source_starts_with_the_actions_of_its_own_sinks(p, tmp_path):
    p | "A" >> ReadFromMySQL(**MYSQL) | "Print" >> ToRows()
    p | "B" >> ReadFromMySQL(**MYSQL) | "Changes" >> WriteToMaxCompute(**PROJECT)
    rows = p | "C" >> ReadFromMySQL(**MYSQL, state_dir=tmp_path) | ToRows()
    rows | "Rows" >> WriteToMaxCompute(table="t", **PROJECT)
    p | "D" >> ReadFromMySQL(**MYSQL)
    *actions, unconsumed = [
        step.transform.late_arguments(p)[0] for step in applications(p, StartSource)
    ]
    is_check = [[action.until_first_commit for action in some] for some in actions]
    assert is_check == [[], [True, False], [True, False]] and unconsumed is None


def test_history_follows_the_steps_before_the_sink_and_not_those_of_a_side_branch(p):
    slices = p | ReadFromMySQL(**MYSQL)
    aside = slices | "Keep aside" >> KeepHistory([TableRule(source_table="d.u", changelog=True)])
    aside | "Route aside" >> Route([RouteRule(r"d.\.*", "d.aside")])
    kept = slices | KeepHistory([TableRule(source_table="d.t", changelog=True)])
    kept | Route([RouteRule(r"d.\.*", "d.merged")]) | WriteToMaxCompute(**PROJECT)
    ((needs,),) = [step.transform.late_arguments(p) for step in applications(p, ReadSource)]
    t, u = TableId("d", "t"), TableId("d", "u")
    assert needs.history.of(t).changelog and not needs.history.of(u).changelog
    assert [target.id for target in needs.history.merges(t)] == [TableId("d", "merged")]


def test_each_use_of_a_source_is_a_run_of_its_own(p):
    read = ReadFromMySQL(**MYSQL, until_caught_up=True)
    given, uses = read.config, []
    for label in "AB":
        assert (p | label >> read).is_bounded
        uses.append(read.config)
    assert given.run == uses[0].run != uses[1].run
    assert uses[0].state_dir != uses[1].state_dir


@pytest.mark.parametrize("keyword", ["state_dir", "table_list", "parallelism"])
def test_a_keyword_that_a_config_would_override_is_refused(keyword):
    with pytest.raises(ConfigError, match=f"would ignore {keyword}"):
        ReadFromMySQL(ReadFromMySQL(**MYSQL).config, spread=False, **{keyword: "x"})
