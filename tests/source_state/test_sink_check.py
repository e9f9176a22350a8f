"""How long a run leaves the binlog unread while the sink checks its tables."""

from dataclasses import replace

from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.sink_check import check_deadline


def test_only_the_first_live_unit_waits_and_only_briefly():
    position = BinlogPosition("binlog.000001", 4)
    checking = Progress("server", position, operations={"check": 3}, checked_at=100.0)
    assert (check_deadline(checking, 30.0), check_deadline(checking, 0.5)) == (102.0, 100.5)
    assert check_deadline(replace(checking, operations={}), 30.0) == 0
    assert check_deadline(replace(checking, binlog_due=130.0), 30.0) == 0
