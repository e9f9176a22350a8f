"""Targets for what MySQL sends. `columns` is the SQL between the parentheses of CREATE TABLE."""

import io
import struct
from contextlib import closing
from dataclasses import replace

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.mysql import ddl
from beam_cdc.transforms.mysql.binlog.events import HEADER, resized
from beam_cdc.transforms.mysql.binlog.stream import Run, stored_runs
from beam_cdc.transforms.mysql.binlog.table_map import Mismatch, fit_map, mapped_table
from beam_cdc.transforms.mysql.binlog.transactions import TransactionParser
from beam_cdc.transforms.mysql.config.settings import ValueOptions
from beam_cdc.transforms.mysql.kernels.decoding import Builder, ResultDecoder, TableImages, chain
from beam_cdc.transforms.mysql.model.column_formats import Cell
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement
from beam_cdc.transforms.mysql.schema.arrow_types import column_formats, table_schema
from beam_cdc.transforms.mysql.snapshot.reader import _PRINTED
from tests.fuzz.inputs import tight

# Stands between events, so that one can grow or shrink and still have its right length.
BETWEEN = b"<event>"
_START = BinlogPosition("binlog.000001", 4)
_tables = {}


def event(code, body):
    return bytes(resized(bytes([0, 0, 0, 0, code]).ljust(HEADER, b"\0") + body))


BEGIN = event(2, bytes(14) + b"BEGIN")


def results(body, dialect, columns, sizes):
    """Decodes one result row, alone and in a packet. `sizes` are those of its cells."""
    _, schema, formats = _table(columns, dialect)
    formats = [form._replace(kind="text") if form.kind in _PRINTED else form for form in formats]
    builder = Builder(formats, schema.columns)
    decoder = ResultDecoder(builder, [Cell(size) for size in sizes])
    decoder.add(tight(body))
    decoder.feed(tight(struct.pack("<I", len(body)) + body + body), 1 << 20)
    return _checked(builder.take()[0])


def values(body, dialect, columns, legacy, compressed=False):
    """Decodes one value as a rows event holds it, such as binary JSON or a DECIMAL."""
    _, schema, formats = _table(columns, dialect)
    number = bytes(8)
    row = b"\1\1\0" + struct.pack("<I", len(body)) + body
    events = [BEGIN, event(19, number + bytes(4)), event(23, number + row)]

    def bind(decoder):
        cell = Cell(prefix=4, legacy=legacy, compressed=compressed)
        decoder.bind(TableImages(schema, formats), [cell])

    return _walk([Run(tight(b"".join(events)))], dialect, bind)


def events(body, dialect, columns, mariadb):
    """Parses events of any type, as with checksums off."""
    runs = [Run(tight(resized(each.ljust(HEADER, b"\0")))) for each in body.split(BETWEEN)]
    return _walk_table(runs, dialect, columns, mariadb)


def packets(body, dialect, columns, mariadb):
    """Parses events whose own lengths may be wrong, either in packets or as they are stored."""
    view = tight(body)
    size = chain(view)
    runs = [Run(tight(view[:size]), 5, 4)] if size else stored_runs(io.BytesIO(body).read)
    return _walk_table(runs, dialect, columns, mariadb)


def _walk_table(runs, dialect, columns, mariadb):
    dialect = replace(dialect, mariadb=mariadb)
    definition, schema, formats = _table(columns, dialect)
    images = TableImages(schema, formats)

    def bind(decoder):
        body = decoder.unbound_map()
        if mapped_table(body).name != "t":
            return decoder.bind(None, ())
        cells = fit_map(body, definition, 1, dialect)
        if isinstance(cells, Mismatch):
            raise CdcError(cells.reason)
        return decoder.bind(images, cells)

    return _walk(runs, dialect, bind)


def _walk(runs, dialect, bind):
    with closing(TransactionParser(_START, dialect, _no_server, bind=bind)) as walk:
        for _ in walk.steps(runs):
            pass
        assert walk.position >= _START
        count = 0
        for images in walk.decoder.take():
            rows, ops, origin, *_ = images.take()
            assert _checked(rows) == _checked(ops) == _checked(origin)
            count += len(rows)
        return count


def _checked(batch):
    batch.validate(full=True)
    return len(batch)


def _table(columns, dialect):
    key = columns, dialect.mariadb
    if key not in _tables:
        statement = Statement(f"CREATE TABLE t ({columns})", "d", mariadb=dialect.mariadb)
        [created] = ddl.interpret(statement, {}, {"d": "utf8mb4"}, lambda _: True)
        definition, options = created.definition, ValueOptions()
        formats = column_formats(definition, options, dialect, _no_server)
        _tables[key] = definition, table_schema(definition, options), formats
    return _tables[key]


def _no_server():
    raise CdcError("The seeds do not use that character set.")
