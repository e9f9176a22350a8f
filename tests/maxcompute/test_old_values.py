"""The notice that tells where the old values of a hidden column may still lie."""

import pyarrow as pa

from beam_cdc.transforms.evolution.policy import EvolutionPolicy
from beam_cdc.transforms.maxcompute.operations.old_values import notice
from beam_cdc.transforms.maxcompute.tables.companion_layout import CHANGELOG
from beam_cdc.transforms.maxcompute.tables.placement import Placement, SinkCatalog
from beam_cdc.transforms.maxcompute.tables.statements import Statements
from beam_cdc.transforms.maxcompute.types.mapping import sink_schema_of
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.events import FinishResnapshot
from beam_cdc.transforms.model.names import TableId
from tests.maxcompute.project import client_of


def test_the_notice_names_a_changelog_whose_name_was_shortened(emulator):
    table = TableId("", "t" * 125)
    source = TableSchema(table, pa.schema({"id": pa.int64(), "phone": pa.string()}), ("id",))
    catalog = SinkCatalog(client_of(emulator.endpoint))
    sql, changelog = Statements(catalog), CHANGELOG.table(table)
    for each in (table, changelog):
        sql.create(each, sink_schema_of(source))
    event = FinishResnapshot(table=source, outdated=("phone",))
    text = notice(catalog, sql, Placement(table, table), event, EvolutionPolicy())
    assert f"the partitions of {changelog.name} so far" in text
