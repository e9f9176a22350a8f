"""Follows transactions through the binlog: their outcomes, their statements and the position."""

import re
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Protocol

from beam_cdc.transforms.errors import CdcError
from beam_cdc.transforms.model.names import TableId
from beam_cdc.transforms.mysql.binlog import events
from beam_cdc.transforms.mysql.binlog.compression import DEFLATED, inflate, payload_runs
from beam_cdc.transforms.mysql.binlog.events import EventType
from beam_cdc.transforms.mysql.binlog.gtids import GtidSet, MariaGtidSet
from beam_cdc.transforms.mysql.binlog.stream import Run
from beam_cdc.transforms.mysql.binlog.table_map import Mismatch
from beam_cdc.transforms.mysql.binlog.transaction_buffer import TransactionBuffer
from beam_cdc.transforms.mysql.client.dialect import Dialect, Lender
from beam_cdc.transforms.mysql.client.zones import zone_kind
from beam_cdc.transforms.mysql.kernels.decoding import EventDecoder, decode
from beam_cdc.transforms.mysql.model.column_formats import Conversion, Stop, Undecodable
from beam_cdc.transforms.mysql.model.position import BinlogPosition
from beam_cdc.transforms.mysql.model.statement import Statement, ZoneKind

# The server writes these statements in one form, whatever the client sent.
_CONTROL = re.compile(
    rb"(COMMIT|ROLLBACK)|(SAVEPOINT|ROLLBACK TO|XA (?:START|END|COMMIT|ROLLBACK)) (.+)", re.DOTALL
)


@dataclass(frozen=True)
class Unlogged:
    """The rows of these tables (of any, if None) may differ from what the binlog delivered."""

    tables: frozenset[TableId] | None
    reason: str


Notice = Statement | Mismatch | Unlogged
# A generator that yields after each short step, so that it can be paused. Some steps give a notice.
Steps = Generator[Notice | None, None, None]


class Finder(Protocol):
    def __call__(
        self, xid: str, start: BinlogPosition | None, end: BinlogPosition
    ) -> Generator[None, None, TransactionBuffer | None]:
        """Fetches an XA transaction that was prepared before `end`, at `start` if that is known."""


class TransactionParser:
    """Drives the event kernel, and handles the rare events that the kernel leaves to Python.

    Attributes:
      before: The boundary before the last statement that was a transaction of its own.
      prepared: The events of the undecided XA transactions that this parser has seen.
    """

    def __init__(
        self,
        start: BinlogPosition,
        dialect: Dialect,
        lend: Lender,
        *,
        lower_case_names: bool = False,
        bind: Callable[[EventDecoder], Notice | None] = lambda decoder: decoder.bind(None, ()),
        find: Finder | None = None,
    ) -> None:
        self.decoder = EventDecoder()
        self.file = start.file
        self.before = start
        self.prepared: dict[str, TransactionBuffer] = {}
        self._dialect = dialect
        self._lend = lend
        self._lower_case_names = lower_case_names
        self._zones: dict[str, ZoneKind] = {}
        self._bind = bind
        self._find = find
        self._gtids = (MariaGtidSet if dialect.mariadb else GtidSet)(start.gtids)
        self._starts = {xid: (file, offset) for xid, file, offset in start.prepared}
        self._held: TransactionBuffer | None = None
        self.decoder.enter_file(start.file, first_offset(start), start.offset)

    @property
    def position(self) -> BinlogPosition:
        """The last boundary between transactions."""
        self._note_gtids()
        prepared = tuple((xid, *start) for xid, start in self._starts.items())
        return BinlogPosition(self.file, self.decoder.boundary, str(self._gtids), prepared)

    def steps(self, runs: Iterable[Run], nested: bool = False) -> Steps:
        """Processes the runs. `nested` events were unpacked or held, and have no position."""
        decoder = self.decoder
        for run in runs:
            at, stop = 0, -1
            while stop != Stop.END:
                stop, start, at = decoder.feed(run.events, at, run.gap, run.trailer, nested)
                self._note_gtids()
                if decoder.holding:
                    self._holding().rows.write(decoder.take_held())
                if stop == Stop.UNBOUND:
                    if notice := self._bind(decoder):
                        yield notice
                    continue
                if stop == Stop.RARE:
                    yield from self._handle(run.events[start : at - run.trailer], run)
                yield None
            if at != len(run.events):
                raise Undecodable("an event is cut short")

    def close(self) -> None:
        for held in (self._held, *self.prepared.values()):
            if held:
                held.close()

    def _note_gtids(self) -> None:
        for source, first, last in self.decoder.gtids.take():
            if source.endswith("-") != self._dialect.mariadb:
                raise Undecodable("a GTID is of another kind of server")
            self._gtids.add(source, first, last)

    def _holding(self) -> TransactionBuffer:
        self.decoder.holding = True
        ignores_accents = not (self._dialect.mariadb and self._dialect.version >= 110500)
        self._held = self._held or TransactionBuffer(ignores_accents)
        return self._held

    def _handle(self, event: memoryview, run: Run) -> Steps:
        code = event[4]
        if code in (EventType.QUERY, EventType.EXECUTE_LOAD):
            yield from self._query(event)
        elif code == EventType.XID:
            yield from self._commit()
        elif code == EventType.XA_PREPARE:
            yield from self._prepare(*events.read_prepare(event))
        elif code == EventType.PAYLOAD:
            yield from self.steps(payload_runs(event, run.payload), nested=True)
        elif code in DEFLATED:
            yield from self.steps([Run(inflate(event))], nested=True)
        elif code == EventType.ROTATE:
            yield from self._rotate(*events.read_rotate(event))
        elif code == EventType.INCIDENT:
            if not self.decoder.explicit:
                self.decoder.commit()
            yield Unlogged(None, "the server logged an incident: it could not log some changes")
        else:
            self._pass(event)

    def _pass(self, event: memoryview) -> None:
        code = event[4]
        if code == (EventType.GTID_LIST if self._dialect.mariadb else EventType.PREVIOUS_GTIDS):
            self._gtids.add_previous(event)
        elif code not in events.HARMLESS and not event[17] & events.IGNORABLE:
            raise CdcError(
                f"The binlog has an event of the unknown type {code} after {self.position}, "
                "which may change rows. Upgrade beam-cdc, or switch off the server's feature "
                "that logs it and run `beam-cdc resync JOB.yaml --all`."
            )
        if not self.decoder.started:
            self.decoder.commit()

    def _rotate(self, file: str, offset: int) -> Steps:
        if BinlogPosition(file, offset) < BinlogPosition(self.file, 0):
            raise Undecodable("it goes on in an earlier file")
        if file != self.file:
            notice = None
            if self.decoder.started:  # The server crashed while it wrote the transaction.
                notice = self._undone()
                self._discard()
                self.decoder.gtids.forget()
            self.file = file
            self.decoder.enter_file(file, offset, offset)
            self.decoder.commit()
            yield notice

    def _query(self, event: memoryview) -> Steps:
        query = events.read_query(event, self._dialect.version * self._dialect.mariadb)
        decoder = self.decoder
        if control := _CONTROL.fullmatch(query.text):
            verb, argument = control[1] or control[2], control[3] or b""
            yield from self._control(verb.decode(), argument.decode(errors="replace"))
        elif decoder.holding:
            self._holding().statements.write(events.resized(bytes(event)))
        elif decoder.explicit:
            decoder.entered = True
            yield self._statement(query)
        else:
            self.before = self.position
            decoder.commit()
            yield None if query.tentative else self._statement(query)

    def _statement(self, query: events.Query) -> Statement:
        dialect = self._dialect
        client = dialect.charsets.get(query.client, "utf8mb4")
        plain = query.text.isascii() and client != "swe7"
        explicit = query.explicit_defaults
        return Statement(
            decode(query.text, Conversion() if plain else dialect.conversion(client, self._lend)),
            query.database,
            query.sql_mode,
            client,
            dialect.charsets.get(query.server, "utf8mb4"),
            dialect.version >= 80000 and not dialect.mariadb if explicit is None else explicit,
            dialect.version,
            dialect.mariadb,
            self._lower_case_names,
            frozenset(map(str.lower, query.opened)) if self._lower_case_names else query.opened,
            query.temporary,
            dialect.charsets.get(query.connection, ""),
            self._zone_kind(query.time_zone) if query.time_zone else None,
            query.failed,
        )

    def _zone_kind(self, zone: str) -> ZoneKind:
        if zone not in self._zones:
            with self._lend() as connection:
                self._zones[zone] = zone_kind(connection, zone)
        return self._zones[zone]

    def _control(self, verb: str, argument: str) -> Steps:
        if verb == "COMMIT":
            yield from self._commit()
        elif verb == "ROLLBACK":
            notice = self._undone()
            if self._held:
                self._held.drop_rows()
            yield from self._commit()
            yield notice
        elif verb == "SAVEPOINT":
            self._holding().save(argument)
        elif verb == "ROLLBACK TO":
            if not self._holding().roll_back_to(argument):
                self._holding().uncertainty = (
                    "a transaction rolled back to a savepoint that is not logged"
                )
        elif verb == "XA START":
            self.decoder.explicit = True
            self._holding()
        elif verb != "XA END":
            yield from self._decide(argument, commit=verb == "XA COMMIT")

    def _commit(self, xid: str = "") -> Steps:
        """Delivers the events that are held, and ends the transaction."""
        uncertainty = ""
        if held := self._held:
            self.decoder.holding, self.decoder.explicit = False, True
            yield from self.steps(held.runs(), nested=True)
            uncertainty = held.uncertainty
        self._discard()
        self._starts.pop(xid, None)
        self.decoder.commit()
        if uncertainty:
            yield Unlogged(None, uncertainty)

    def _discard(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def _undone(self) -> Unlogged | None:
        tables = frozenset(target.table.id for target in self.decoder.delivered())
        return Unlogged(tables, "a logged transaction was rolled back") if tables else None

    def _prepare(self, xid: str, one_phase: bool) -> Steps:
        if one_phase:
            yield from self._commit()
            return
        self.prepared[xid], self._held = self._holding(), None
        self._starts[xid] = self.file, self.decoder.boundary
        self.decoder.commit()

    def _decide(self, xid: str, commit: bool) -> Steps:
        self._held = self.prepared.pop(xid, None)
        if not commit:
            self._discard()
        elif not self._held and self._find:
            start = BinlogPosition(*self._starts[xid]) if xid in self._starts else None
            self._held = yield from self._find(xid, start, self.position)
            if not self._held:
                self._holding().uncertainty = (
                    "an XA transaction was committed whose rows are purged"
                )
        yield from self._commit(xid)


def first_offset(start: BinlogPosition) -> int:
    """Returns the offset from which to request the binlog, so as to reach `start`.

    A request has only 32 bits for the offset, so a larger one is reached from the file's start.
    """
    return start.offset if start.offset < 2**32 else 4
