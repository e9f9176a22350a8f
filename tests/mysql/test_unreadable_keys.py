"""Rows whose key the sink would take for another row's key."""

from dataclasses import replace

import pytest

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.model.changes import Op
from beam_cdc.transforms.mysql.config.settings import ValueOptions
from beam_cdc.transforms.mysql.schema.unreadable_keys import (
    reject_unreadable_keys,
    require_readable_keys,
)
from beam_cdc.transforms.mysql.snapshot.literals import key_literals
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, range_clause
from tests.mysql.decoding import images, values

OPTIONS = ValueOptions(tinyint1_as_boolean=True)


@pytest.mark.parametrize(
    ("kind", "readable", "unreadable", "cause"),
    [
        ("VARCHAR(2) CHARSET cp932", "x'81E0'", "x'8790'", "code of cp932"),  # Both are U+2252.
        ("CHAR(2) CHARSET gbk", "'?'", "x'AAA1'", "code of gbk"),
        ("VARCHAR(2) CHARSET cp1251", "x'FF'", "x'98'", "code of cp1251"),
        ("VARCHAR(2) CHARSET ucs2", "'?'", "x'D83C'", "code of ucs2"),
        ("ENUM('', 'a')", "''", "0", "invalid value 0"),
        ("TINYINT(1)", "1", "-1", "treat-tinyint1-as-boolean"),
        ("DATE", "'2021-03-01'", "'2021-02-31'", "dates-as-text"),
        ("DATETIME(3)", "'2021-03-01'", "'2021-00-00'", "dates-as-text"),
        ("TIMESTAMP(3)", "'2021-03-01'", "0", "dates-as-text"),
    ],
)
def test_the_key_becomes_null_and_a_range_goes_on(source, kind, readable, unreadable, cause):
    source.run(f"CREATE TABLE t (k {kind}, n INT, v {kind} NULL, PRIMARY KEY (k, n))")
    definition = source.definition()
    with source.reader(options=OPTIONS) as reader:
        rows = f"({unreadable}, 1, NULL), ({readable}, 2, {unreadable}), ({unreadable}, 3, NULL)"
        source.run(f"INSERT INTO t VALUES {rows}")
        logged = [row for _, row in images(source.chunks(reader))]
    assert [row[0] is None for row in logged] == [True, False, True]
    assert (logged[1][2] is None) == (cause == "dates-as-text")

    rest, read = KeyRange(definition.id), []
    for _ in range(3):
        [one] = source.selected(definition, OPTIONS, f"{range_clause(definition, rest)} LIMIT 1")
        rest = replace(rest, after=key_literals(definition, one.last_key))
        read += values(one.rows)
    assert sorted(read, key=lambda row: row[1]) == logged
    assert source.selected(definition, OPTIONS, range_clause(definition, rest)) == []
    with pytest.raises(TableError, match=f"Key column 'k'.*{cause}"):
        require_readable_keys(source.selected(definition, OPTIONS)[0].rows, definition)


def test_the_invalid_value_of_an_enum_without_an_empty_label_is_readable(source):
    source.run("CREATE TABLE t (k ENUM('a') PRIMARY KEY)", "INSERT INTO t VALUES (0), (1)")
    assert source.assert_alike() == [("",), ("a",)]


@pytest.mark.parametrize("loose", [False, True])
def test_images_are_taken_out_and_reported(source, loose):
    source.run("CREATE TABLE t (day DATE, flag BOOLEAN, n INT, PRIMARY KEY (day, flag))")
    definition = source.definition()

    def outcome(sql):
        source.run(sql)
        [[(changes, _)]] = [chunk.rows for chunk in source.chunks(reader) if chunk.rows]
        kept, replies = reject_unreadable_keys(replace(changes, loose=loose), definition)
        assert kept.loose == loose and len(kept.rows) == len(kept.origin) == len(kept.ops)
        assert not any(kept.rows[name].null_count for name in definition.key)
        return kept.ops.to_pylist(), [
            (reply.reason.split()[2], reply.rows.num_rows) if reply.rows else reply.kind
            for reply in replies
        ]

    with source.reader(options=OPTIONS) as reader:
        assert outcome("INSERT INTO t VALUES ('2020-01-01', 0, 1)") == ([Op.INSERT], [])
        assert outcome("UPDATE t SET flag = 2") == ([Op.DELETE], [("'flag'", 1)])
        assert outcome("UPDATE t SET n = 2") == ([], [("'flag'", 1)])
        assert outcome("UPDATE t SET flag = 1") == ([Op.INSERT], ["later"])
        inserted = outcome("INSERT INTO t VALUES (0, 0, 3), (0, 2, 4), ('2020-01-02', 2, 5)")
        assert inserted == ([], [("'day'", 2), ("'flag'", 1)])
        assert outcome("DELETE FROM t") == ([Op.DELETE], ["later"])
