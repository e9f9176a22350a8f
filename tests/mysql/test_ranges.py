"""Key ranges, judged by a real server."""

import json
import random
from dataclasses import replace
from decimal import Decimal

import pytest

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.client.connection import query, quote_table
from beam_cdc.transforms.mysql.model.definition import Column, Definition
from beam_cdc.transforms.mysql.snapshot.estimates import Estimate, estimates
from beam_cdc.transforms.mysql.snapshot.literals import key_literals
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange, cut, range_clause, rows_in
from tests.mysql.key_types import KINDS, keyed_table, plan

COMPOSITES = [random.Random(seed).sample(sorted(KINDS), 2 + seed % 2) for seed in range(30)]
COMPOSITES.append(["wide set", "prefixed"])


def pieces(connection, definition, rows):
    rest = KeyRange(definition.id)
    for _ in range(1000):
        front, rest = cut(connection, definition, rest, rows)
        yield front
        if rest is None:
            return
    pytest.fail("The cuts make no progress")


def select(definition, key_range, what="n"):
    return f"SELECT {what} FROM {quote_table(definition.id)} {range_clause(definition, key_range)}"


def check_cover(reader, definition, rows, indexed=True):
    ranges = list(pieces(reader, definition, rows))
    read = [query(reader, select(definition, each)) for each in ranges]
    whole = replace(ranges[0], through=None)
    assert [row for piece in read for row in piece] == query(reader, select(definition, whole))
    assert {len(piece) for piece in read[:-1]} <= {rows}
    assert 0 < len(read[-1]) <= rows
    [(total,)] = query(reader, f"SELECT COUNT(*) FROM {quote_table(definition.id)}")
    assert len({row for piece in read for row in piece}) == total
    assert json.dumps([each.through for each in ranges], ensure_ascii=False).isascii()
    for each in ranges if indexed and len(ranges) > 1 else ():
        found = plan(reader, select(definition, each))
        assert found["type"] in ("range", "ref", "const"), (each, found)
        assert "filesort" not in (found["Extra"] or ""), (each, found)


@pytest.mark.parametrize("kind", KINDS)
def test_ranges_of_each_type_cover_each_row_once(mysql, root, reader, db, kind):
    definition = keyed_table(mysql, root, db, [kind])
    check_cover(reader, definition, 1, KINDS[kind].indexed)


@pytest.mark.parametrize("kinds", COMPOSITES, ids="-".join)
def test_ranges_of_composite_keys_cover_each_row_once(mysql, root, reader, db, kinds):
    chance = random.Random(str(kinds))
    ways = [chance.choice(["", "DESC"]) for _ in kinds]
    definition = keyed_table(mysql, root, db, kinds, ways)
    check_cover(reader, definition, 7, all(KINDS[kind].indexed for kind in kinds))


def test_partitions_are_read_in_key_order(mysql, root, reader, db):
    definition = keyed_table(
        mysql, root, db, ["int", "utf8mb4"], tail="PARTITION BY KEY() PARTITIONS 5"
    )
    check_cover(reader, definition, 7)


def test_prefixed_values_sort_by_more_than_their_first_kilobyte(root, reader, db):
    query(root, "CREATE TABLE t (k BLOB, n INT, PRIMARY KEY (k(3000)))")
    for n in random.Random(0).sample(range(10, 40), 30):
        query(root, f"INSERT INTO t VALUES (CONCAT(REPEAT('x', 2900), {n}), {n})")
    definition = Definition(TableId(db, "t"), (Column("k", "blob"),), ("k",))
    check_cover(reader, definition, 4, indexed=False)


def test_names_stay_names(root, reader, db):
    query(root, "CREATE TABLE `a``%s b` (`k``%s` INT PRIMARY KEY, n INT)")
    query(root, "INSERT INTO `a``%s b` VALUES (1, 1), (2, 2), (3, 3)")
    definition = Definition(TableId(db, "a`%s b"), (Column("k`%s", "int"),), ("k`%s",))
    check_cover(reader, definition, 2)
    assert estimates(reader, [definition.id])[definition.id].rows == 3


def test_keyless_and_empty_tables_stay_whole(root, reader, db):
    query(root, "CREATE TABLE t (k INT PRIMARY KEY)")
    keyed = Definition(TableId(db, "t"), (Column("k", "int"),), ("k",))
    whole = KeyRange(keyed.id)
    assert cut(reader, keyed, whole, 10**6) == (whole, None)
    assert cut(reader, replace(keyed, key=()), whole, 1) == (whole, None)
    assert range_clause(replace(keyed, key=()), whole) == ""


@pytest.mark.parametrize(
    ("kind", "value"),
    [("date", "' OR 1 -- "), ("int", "1"), ("double", float("nan")), ("decimal", Decimal("inf"))],
)
def test_a_value_that_no_key_holds_is_refused(kind, value):
    definition = Definition(TableId("d", "t"), (Column("k", kind),), ("k",))
    with pytest.raises(CdcError, match=r"Cannot look up rows of 'd\.t' by 'k'"):
        key_literals(definition, [value])


def load(root, db, key, options=""):
    """Creates 40,000 rows whose key is an expression of n."""
    query(root, "CREATE TABLE digits (d INT)")
    query(root, "INSERT INTO digits VALUES " + ",".join(f"({d})" for d in range(200)))
    query(root, f"CREATE TABLE t (k BIGINT UNSIGNED, n INT, pad CHAR(100), {options}")
    query(
        root,
        f"INSERT INTO t SELECT {key}, n, REPEAT('x', 100)"
        " FROM (SELECT a.d * 200 + b.d AS n FROM digits a, digits b) numbers ORDER BY 1, 2",
    )
    columns = (Column("k", "bigint", unsigned=True), Column("n", "int"))
    return Definition(TableId(db, "t"), columns, ("k", "n"))


def rows_read(connection):
    found = query(connection, "SHOW SESSION STATUS LIKE 'Handler_read_%'")
    return sum(int(count) for name, count in found if name.endswith(("d_next", "d_prev")))


@pytest.mark.parametrize(
    ("key", "way"),
    [
        ("n", ""),
        ("n", "DESC"),
        ("n * 1000003", ""),
        ("n * n * n", ""),
        ("IF(n < 39999, n, 18446744073709551615)", ""),
        ("n DIV 5000 * 1000000000000 + n", "DESC"),
        ("n DIV 10", ""),
    ],
)
def test_integer_keys_are_cut_without_scanning(root, reader, db, key, way):
    definition = load(root, db, key, f"PRIMARY KEY (k {way}, n))")
    for rows in (3000, 15000):
        before = rows_read(reader)
        front, _ = cut(reader, definition, KeyRange(definition.id), rows)
        assert rows_read(reader) - before < 100
        assert rows / 3 < rows_in(reader, definition, front) < rows * 4
        read = [
            query(reader, select(definition, each)) for each in pieces(reader, definition, rows)
        ]
        assert sorted(n for piece in read for (n,) in piece) == list(range(40000))
        assert all(rows / 3 < len(piece) < rows * 2.5 for piece in read[:-1])
        assert len(read[-1]) < rows * 2.5


def test_a_crowded_first_column_is_cut_within_its_values(root, reader, db):
    definition = load(root, db, "n DIV 30000", "PRIMARY KEY (k, n))")
    sizes = [
        len(query(reader, select(definition, each))) for each in pieces(reader, definition, 3000)
    ]
    assert sum(sizes) == 40000
    assert max(sizes) < 7500


def test_estimates_see_through_stale_statistics(root, reader, db):
    definition = load(root, db, "n", "PRIMARY KEY (k, n)) STATS_AUTO_RECALC = 0")
    query(root, "CREATE TABLE late (k INT PRIMARY KEY, pad TEXT)")
    query(root, f"SELECT table_rows FROM information_schema.tables WHERE table_schema = '{db}'")
    query(root, "INSERT INTO late SELECT n, REPEAT('x', 1000) FROM t WHERE n < 5000")
    late, missing = TableId(db, "late"), TableId(db, "missing")
    found = estimates(reader, [definition.id, late, missing])
    assert 20000 < found[definition.id].rows < 80000
    assert 100 < found[definition.id].row_bytes < 300
    assert 2500 < found[late].rows < 10000
    assert 1000 < found[late].row_bytes < 3000
    assert found[missing] == Estimate(0, 1)
