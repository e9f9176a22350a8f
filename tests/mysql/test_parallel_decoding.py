"""Row events that are decoded on several threads give the same chunks as on one."""

import pytest

from beam_cdc.transforms.errors import TableError
from beam_cdc.transforms.mysql.binlog import table_decoder
from tests.mysql.decoding import images


@pytest.fixture
def many_cores(monkeypatch):
    """Returns a function that turns the threads on, and a list with each share that they decode."""
    shares, decode = [], table_decoder._decode

    def turn_on():
        monkeypatch.setattr(table_decoder, "usable_cores", lambda: 8)
        monkeypatch.setattr(table_decoder, "_SHARE_BYTES", 300)
        monkeypatch.setattr(
            table_decoder, "_decode", lambda *args: shares.append(1) or decode(*args)
        )
        return shares

    monkeypatch.setattr(table_decoder, "usable_cores", lambda: 1)
    return turn_on


def everything(chunks, name):
    """Returns each image of a table with its origin and its present cells, and the zero dates."""
    logged = [each for chunk in chunks for each in chunk.rows if each.changes.table.id.name == name]
    origins = [row for each in logged for row in each.changes.origin.to_pylist()]
    present = [
        all(cells.values())
        for each in logged
        for cells in (each.present.to_pylist() if each.present else [{}] * len(each.changes.ops))
    ]
    rows = list(zip(images(chunks, name), origins, present, strict=True))
    return rows, sum(chunk.zero_dates for chunk in chunks)


def test_rows_origins_and_partial_images_come_in_order(source, many_cores):
    for name in "tu":
        source.run(f"CREATE TABLE {name} (id INT PRIMARY KEY, s SET('a', 'b'), v TEXT, d DATE)")
    start = source.position()
    for step in range(40):
        rows = ", ".join(
            f"({n}, {n % 4}, NULLIF(REPEAT('é', {n % 50}), ''), '2024-02-{20 + n % 11}')"
            for n in range(100 * step, 100 * step + 1 + 25 * (step % 4))
        )
        source.run(f"SET binlog_row_image = {'MINIMAL' if step % 7 == 6 else 'FULL'}")
        source.run(f"INSERT INTO {'tu'[step % 3 // 2]} VALUES {rows}")
        source.run(f"UPDATE t SET s = 3 - s WHERE id % 40 = {step}")
        if step % 9 == 8:  # What follows a savepoint is held, and has no position of its own.
            source.run("BEGIN", "DELETE FROM u LIMIT 2", "SAVEPOINT a", "DELETE FROM t LIMIT 9")
            source.run("COMMIT", "FLUSH BINARY LOGS")
    with source.reader(start) as reader:
        plain = source.chunks(reader)
    shares = many_cores()
    with source.reader(start) as reader:
        spread = source.chunks(reader, 20_000)
    assert len(shares) > 5
    for name in "tu":
        assert everything(spread, name) == everything(plain, name)


def test_an_error_in_a_share_names_its_table(source, many_cores):
    source.run("CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a'), v TEXT)")
    shares = many_cores()
    with source.reader() as reader:
        source.run("INSERT INTO t VALUES (1, 'a', REPEAT('x', 400))")
        source.run("SET sql_log_bin = 0", "ALTER TABLE t MODIFY e ENUM('a', 'b')")
        source.run("SET sql_log_bin = 1", "INSERT INTO t VALUES (2, 'b', '')")
        with pytest.raises(TableError, match="cannot be decoded") as raised:
            source.chunks(reader)
    assert shares
    assert raised.value.table.name == "t"
