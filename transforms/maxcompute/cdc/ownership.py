"""Checks a sink table's mark before a commit. `operations/ownership.py` explains the marks."""

from beam_cdc.transforms.maxcompute.operations.ownership import knows, taken_over, writer_of
from beam_cdc.transforms.maxcompute.tables.marks import Mark
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.state.checkpoint import Checkpoint


def objection_to_commit(
    checkpoint: Checkpoint, table: TableId, sql_name: str, comment: str, *, has_key: bool
) -> str:
    """Returns why the job must not commit rows to a table with this comment, if it must not."""
    mark = Mark.parse(comment)
    writer = mark.of(writer_of(checkpoint).job)
    if writer is None:
        return taken_over(table, sql_name, mark) if mark.writers else ""
    if has_key or knows(checkpoint, writer):
        return ""
    return (
        f"A job with a copy of this job's state directory writes the MaxCompute table {table.name} "
        "too, which has no key, and so would get each row twice. Stop one of the two jobs."
    )
