"""Values that depend on a session's time zone."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.mysql import ddl
from beam_cdc.transforms.mysql.client.connection import connect, query
from beam_cdc.transforms.mysql.snapshot.literals import key_literals, values_clause
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, range_clause
from beam_cdc.transforms.mysql.snapshot.reader import select_rows
from tests.mysql.decoding import DEFAULTS, images, notices, values

SUMMER = "Summer"
# At this instant its clocks go back from 02:00 to 01:00.
AUTUMN = int(datetime(2024, 11, 3, 6, tzinfo=UTC).timestamp())
TWICE = "'2024-11-03 05:30:00'", "'2024-11-03 06:30:00'"


@pytest.fixture(scope="module", autouse=True)
def summer_time(mysql):
    with mysql.connect(database="mysql") as root:
        root.query("SET sql_log_bin = 0")
        root.query("REPLACE time_zone VALUES (9000, 'N')")
        root.query(f"REPLACE time_zone_name VALUES ('{SUMMER}', 9000)")
        root.query(
            "REPLACE time_zone_transition_type"
            " VALUES (9000, 0, -18000, 0, 'W'), (9000, 1, -14400, 1, 'S')"
        )
        root.query(
            f"REPLACE time_zone_transition VALUES (9000, {AUTUMN - 10**7}, 1), (9000, {AUTUMN}, 0)"
        )


@pytest.fixture
def move_server(source):
    yield lambda zone: source.run(f"SET GLOBAL time_zone = '{zone}'", "SET time_zone = DEFAULT")
    source.run("SET GLOBAL time_zone = '+00:00'")


def test_virtual_columns_are_read_as_they_are_logged(source, move_server):
    if source.mysql.version >= (11,):
        pytest.skip("MariaDB 11 logs no generated columns in a delete")
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP(6) NULL, day DATE AS (DATE(at)))",
        "CREATE TABLE u (id INT PRIMARY KEY, clock DATETIME AS (FROM_UNIXTIME(id)))",
        f"INSERT INTO t (id, at) VALUES (1, {TWICE[0]}), (2, {TWICE[1]}), (3, '0000-00-00'),"
        " (4, NULL), (5, '2038-01-19 03:14:07.999999'), (6, '1970-01-01 00:00:01')",
        "INSERT INTO u (id) VALUES (86400)",
    )
    instants = [row[1] for row in source.plain(source.definition())]
    move_server(SUMMER)
    read = [source.snapshot(source.definition(name)) for name in "tu"]
    with source.reader() as reader:
        source.run("DELETE FROM t ORDER BY id", "DELETE FROM u WHERE id")
        assert [row for _, row in images(source.chunks(reader))] == read[0] + read[1]
    assert [row[1] for row in read[0]] == instants
    assert read[0][4][2] == date(2038, 1, 18)
    assert read[1] == [(86400, datetime(1970, 1, 1, 19))]


def test_such_a_table_is_searched_by_a_timestamp(source, move_server):
    source.run(
        "CREATE TABLE t (at TIMESTAMP(3) DEFAULT 0 PRIMARY KEY, hour INT AS (HOUR(at)))",
        "INSERT INTO t (at) VALUES ('2024-01-01 01:00:00.5'), ('2024-01-01 02:00:00')",
    )
    definition = source.definition()
    move_server("+08:00")
    after = KeyRange(definition.id, key_literals(definition, ["2024-01-01 01:00:00.500"]))
    key = pa.record_batch({"at": [datetime(2024, 1, 1, 2, tzinfo=UTC)]})
    with connect(source.mysql.settings) as connection:
        for tail in (range_clause(definition, after), f"WHERE {values_clause(definition, key)}"):
            [selected] = select_rows(connection, definition, DEFAULTS, tail, 1 << 20)
            assert values(selected.rows) == [(key["at"][0].as_py(), 10)]
        assert query(connection, "SELECT @@time_zone") == [("+00:00",)]
    move_server(SUMMER)
    with pytest.raises(CdcError, match="Make the column STORED"):
        source.selected(definition)


def rewritten(source, zone, columns, sql):
    """Checks whether the statement changes values, and whether `interpret` says that it may."""
    source.run(
        "DROP TABLE IF EXISTS t",
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP DEFAULT '2020-01-01', n INT DEFAULT 1,"
        f" v VARCHAR(9), e ENUM('a'){columns})",
        f"INSERT INTO t (id, at) VALUES (1, {TWICE[0]}), (2, {TWICE[1]})",
    )
    definition = source.definition()
    before = source.plain(definition)
    with source.reader() as reader:
        source.run(f"SET time_zone = '{zone}'", sql, "SET time_zone = '+00:00'")
        [statement] = notices(source.chunks(reader))
    effects = ddl.interpret(statement, {definition.id: definition}, {}, lambda _: True)
    return source.plain(definition) != before, any(effect.rewritten for effect in effects)


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER TABLE t MODIFY n BIGINT",
        "ALTER TABLE t MODIFY v VARCHAR(200)",
        "ALTER TABLE t ADD x INT, ALGORITHM = COPY",
        "ALTER TABLE t ENGINE = MyISAM",
        "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES t (id)",
        "ALTER TABLE t ADD CONSTRAINT c CHECK (n > 0)",
        "ALTER TABLE t ORDER BY n",
        "ALTER TABLE t PARTITION BY KEY () PARTITIONS 2",
        "CREATE INDEX i ON t (n) ALGORITHM COPY",
    ],
)
def test_a_copy_merges_the_hour_that_occurs_twice(source, sql):
    source.needs_mysql(8 if "CHECK" in sql else 5)
    assert rewritten(source, SUMMER, "", sql) == (True, True)
    assert rewritten(source, "+08:00", "", sql) == (False, False)


@pytest.mark.parametrize(
    "clauses",
    [
        "ADD x INT DEFAULT 3, ADD CONSTRAINT u UNIQUE (v)",
        "MODIFY v VARCHAR(20), MODIFY e ENUM('a', 'b')",
        "ENGINE = InnoDB, ALGORITHM = INPLACE",
    ],
)
def test_a_change_in_place_does_not(source, clauses):
    assert rewritten(source, SUMMER, "", f"ALTER TABLE t {clauses}") == (False, False)


def test_a_copy_computes_stored_columns_in_its_own_zone(source):
    source.needs_mysql()
    hour = ", h INT AS (HOUR(at)) STORED"
    assert rewritten(source, "+08:00", hour, "ALTER TABLE t FORCE, ALGORITHM COPY") == (True, True)
