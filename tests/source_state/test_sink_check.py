"""How long a run leaves the binlog unread while the sink checks its tables."""

from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.schema.fingerprint import Fingerprint
from beam_cdc.transforms.mysql.schema.history import SchemaHistory
from beam_cdc.transforms.mysql.state.progress import Progress
from beam_cdc.transforms.mysql.tasks.sink_check import check_deadline

ONE, OTHER = TableId("d", "one"), TableId("d", "other")


def test_the_binlog_waits_briefly_and_only_while_no_table_could_take_its_rows():
    progress = Progress("server", BinlogPosition("binlog.000001", 4), checked_at=100.0)
    history = SchemaHistory(captured=dict.fromkeys([ONE, OTHER], Fingerprint("", "")))

    def deadline(*waiting, interval=30.0):
        return check_deadline(progress, history, set(waiting), interval)

    assert (deadline(ONE, OTHER), deadline(ONE, OTHER, interval=0.5)) == (102.0, 100.5)
    assert deadline(ONE) == 0
    progress.park(OTHER, "Its sink table does not fit.", 0.0)
    assert (deadline(ONE), deadline()) == (102.0, 0)
