"""Damaged rows and events raise an error or give valid Arrow. They never crash."""

import re
from contextlib import closing, nullcontext, suppress
from random import Random

import pytest

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.mysql.binlog.events import resized
from beam_cdc.transforms.mysql.binlog.stream import BinlogStream, Run
from beam_cdc.transforms.mysql.binlog.table_map import Mismatch, fit_map
from beam_cdc.transforms.mysql.binlog.transactions import TransactionParser
from beam_cdc.transforms.mysql.client.connection import connect
from beam_cdc.transforms.mysql.client.dialect import dialect_of
from beam_cdc.transforms.mysql.kernels.decoding import TableImages
from beam_cdc.transforms.mysql.schema.arrow_types import column_formats, table_schema
from beam_cdc.transforms.mysql.snapshot import reader as results
from tests.mysql.decoding import DEFAULTS
from tests.mysql.random_columns import random_column

ROUNDS = 600


def damage(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data))
        if random.random() < 0.85:
            data[at] = random.choice([0, 255, 254, random.randrange(256), data[at] ^ 1])
        elif at > 19:
            del data[at : at + random.choice([1, len(data)])]
    return data


def fill(source, random):
    columns = [random_column(random, source.mysql) for _ in range(12)]
    declared = ", ".join(f"c{i} {sql} NULL" for i, (sql, _) in enumerate(columns))
    source.run(f"CREATE TABLE t ({declared})")
    for _ in range(3):
        source.run(f"INSERT IGNORE INTO t VALUES ({', '.join(str(v()) for _, v in columns)})")
    return source.definition()


def logged_events(connection, source, start):
    events = []
    dump = BinlogStream(connection, source.mysql.settings, start.file, start.offset, live=False)
    for run in dump.runs(lambda: 1):
        rest = run.events
        while rest := rest[run.gap :]:
            size = int.from_bytes(rest[9:13], "little")
            events.append(bytes(resized(bytes(rest[: size - run.trailer]))))
            rest = rest[size:]
    return events


def events_and_counter(source, definition, start):
    """Returns the events since a position, and a function that decodes events and counts rows."""
    with connect(source.mysql.settings) as connection:
        dialect = dialect_of(connection)
        formats = column_formats(definition, DEFAULTS, dialect, lambda: nullcontext(connection))
        events = logged_events(connection, source, start)

    def bind(decoder):
        cells = fit_map(decoder.unbound_map(), definition, 0, dialect)
        if isinstance(cells, Mismatch):
            raise CdcError(cells.reason)
        decoder.bind(TableImages(table_schema(definition, DEFAULTS), formats), cells)

    def count_rows(events):
        walk = TransactionParser(start, dialect, lambda: connect(source.mysql.settings), bind=bind)
        with closing(walk):
            list(walk.steps(Run(memoryview(event)) for event in events))
        assert start <= walk.position
        batches = [target.take()[0] for target in walk.decoder.take()]
        for batch in batches:
            batch.validate(full=True)
        return sum(map(len, batches))

    return events, count_rows


@pytest.mark.parametrize("head", [b"\xf6\x02\x00\x00", b"\xf6\x04\x01\x02"])
def test_a_decimal_in_json_without_digits_or_with_too_many_decimals(source, head):
    if source.mysql.mariadb:
        pytest.skip("MariaDB stores JSON as text")
    source.run("CREATE TABLE t (j JSON)")
    start = source.position()
    source.run("INSERT INTO t VALUES (JSON_ARRAY(CAST(1.5 AS DECIMAL(2,1))))")
    events, count_rows = events_and_counter(source, source.definition(), start)
    assert count_rows(events) == 1
    # The type, the size, the precision and the scale, before the digits.
    stored = re.compile(rb"\xf6..\x01(?=(?:\x81|\x80\0*\x01)\x05)", re.DOTALL)
    with pytest.raises(CdcError, match="DECIMAL is malformed"):
        count_rows([stored.sub(head, event) for event in events])


@pytest.mark.parametrize("seed", range(4))
def test_damaged_events(source, seed):
    random, start = Random(seed), source.position()
    definition = fill(source, random)
    source.run("XA START 'x'", "UPDATE IGNORE t SET c0 = NULL", "XA END 'x'", "XA PREPARE 'x'")
    source.run("XA COMMIT 'x'", "/*!80020 SET binlog_transaction_compression = ON */")
    source.run("DELETE FROM t")
    events, count_rows = events_and_counter(source, definition, start)
    assert count_rows(events) >= 6
    for _ in range(ROUNDS):
        [i] = random.choices(range(len(events)), weights=map(len, events))
        with suppress(CdcError):
            count_rows([*events[:i], bytes(resized(damage(random, events[i]))), *events[i + 1 :]])


@pytest.mark.parametrize("seed", range(4))
def test_damaged_results(source, seed, monkeypatch):
    random = Random(seed)
    definition = fill(source, random)
    seen = []
    builder, decoder = results.Builder, results.ResultDecoder

    def spied(formats, schema):
        seen.append((formats, schema))
        return builder(formats, schema)

    monkeypatch.setattr(results, "Builder", spied)
    monkeypatch.setattr(results, "ResultDecoder", lambda *a: seen.append(a[1]) or decoder(*a))
    monkeypatch.setattr(results._Keys, "of", lambda _, row: (row,))
    rows = [batch.last_key[0] for batch in source.selected(definition, batch_bytes=1)]
    assert len(rows) == 3
    for _ in range(ROUNDS):
        with suppress(CdcError):
            target = builder(*seen[0])
            decoder(target, seen[1]).add(bytes(damage(random, random.choice(rows))))
            target.take()[0].validate(full=True)
