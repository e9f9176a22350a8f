"""Failures that concern one table name that table, so that the job can go on with the others."""

from dataclasses import replace

import pytest

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import connect
from beam_cdc.transforms.mysql.schema.catalog import read_definition
from beam_cdc.transforms.mysql.snapshot.estimates import estimates
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, cut
from beam_cdc.transforms.mysql.snapshot.reader import select_rows
from tests.mysql.decoding import DEFAULTS


def assert_raises(table, words, function, *arguments):
    with pytest.raises(TableError, match=rf"{table}.*{words}.*`tables\.exclude`") as caught:
        function(*arguments)
    assert caught.value.table == table


def read_all(connection, definition):
    return list(select_rows(connection, definition, DEFAULTS, "", 1 << 20))


def test_a_merge_table_that_lacks_a_part(source):
    source.run(
        "CREATE TABLE part (id INT PRIMARY KEY) ENGINE = MyISAM",
        "CREATE TABLE t (id INT PRIMARY KEY) ENGINE = MERGE UNION = (part)",
        "DROP TABLE part",
    )
    table = TableId(source.db, "t")
    assert_raises(table, "(MERGE table|MRG_MYISAM engine)", source.definition)
    assert estimates(source.root, [table])[table].rows == 0


def test_a_table_without_its_tablespace(source):
    source.run("CREATE TABLE t (id INT PRIMARY KEY)")
    definition = source.definition()
    table = definition.id
    source.run("ALTER TABLE t DISCARD TABLESPACE")
    with connect(source.mysql.settings) as connection:
        assert_raises(table, "import its tablespace", read_all, connection, definition)
        assert_raises(table, "1814", cut, connection, definition, KeyRange(table), 5)
        assert estimates(connection, [table])[table].rows == 0


def test_a_table_that_the_account_may_not_read(source):
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT)",
        f"CREATE USER {source.db} IDENTIFIED BY 'x'",
        f"GRANT SELECT (id) ON t TO {source.db}",
    )
    definition = source.definition()
    with connect(replace(source.mysql.settings, username=source.db, password="x")) as connection:
        assert_raises(definition.id, "Grant", read_definition, connection, definition.id)
        assert_raises(definition.id, "Grant", read_all, connection, definition)


def test_a_logged_value_beyond_the_labels(source):
    source.run("CREATE TABLE other (e ENUM('a'))", "CREATE TABLE t (e ENUM('a'))")
    with source.reader() as reader:
        source.run(
            "SET sql_log_bin = 0",
            "ALTER TABLE t MODIFY e ENUM('a', 'b')",
            "SET sql_log_bin = 1",
            "INSERT INTO other VALUES ('a')",
            "INSERT INTO t VALUES ('b')",
        )
        assert_raises(TableId(source.db, "t"), "beyond its labels", source.chunks, reader)
