"""Encrypts the values of hidden columns on their way into the state directory, and back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.model.concealment import Cipher, Concealment, OtherKey, blanked
from beam_cdc.transforms.mysql.config.source_config import SourceConfig
from beam_cdc.transforms.mysql.model.definition import Definition
from beam_cdc.transforms.mysql.model.spool import Coverage
from beam_cdc.transforms.mysql.schema.arrow_types import table_schema
from beam_cdc.transforms.mysql.snapshot.literals import Key
from beam_cdc.transforms.mysql.snapshot.ranges import KeyRange
from beam_cdc.transforms.mysql.snapshot.reader import DefinitionChanged


class Hiding:
    """Converts what is stored about one table. It changes nothing unless a column is hidden.

    The `opened` methods raise DefinitionChanged if the secret has changed since, so that the table
    is read again.
    """

    def __init__(self, config: SourceConfig, definition: Definition) -> None:
        self._config = config
        self._definition = definition
        names = (column.name for column in definition.columns)
        self.concealment: Concealment = config.column_policy.concealment(definition.id, names)

    @cached_property
    def cipher(self) -> Cipher:
        """That of the hash key, or else of MySQL's password, which can read the rows anyway."""
        return self.concealment.cipher or Cipher(self._config.server.password)

    def stored_range(self, part: KeyRange) -> KeyRange:
        """Returns a range with encrypted bounds, if the key has a hidden column."""
        if not self.concealment.hides_any(self._definition.key):
            return part
        return _with_bounds(part, self.cipher.encrypt_text)

    def opened_range(self, part: KeyRange) -> KeyRange:
        """Reverses `stored_range`."""
        with self._opening():
            return _with_bounds(part, self.cipher.decrypt_text)

    def stored_coverage(self, coverage: Coverage) -> Coverage:
        """Returns a coverage with an encrypted bound, unless the sink gets the chunk key column."""
        withheld = self._config.column_policy.column_use(self._schema).withheld
        if coverage.through is None or coverage.column not in withheld:
            return coverage
        return replace(coverage, through=self.cipher.encrypt_text(coverage.through))

    def opened_coverage(self, coverage: Coverage | None) -> Coverage | None:
        """Reverses `stored_coverage`."""
        if coverage is None or coverage.through is None:
            return coverage
        with self._opening():
            return replace(coverage, through=self.cipher.decrypt_text(coverage.through))

    def opened_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Decrypts the keys of dirty or rejected rows."""
        with self._opening():
            return self.concealment.decrypt(rows, self._schema.columns)

    def stored_spool(self, rows: pa.RecordBatch, pack: Callable[[pa.RecordBatch], str]) -> str:
        """Returns the text of rows for a spool, without the columns that nothing reads.

        It is encrypted if some other column does not reach the sink as it is.
        """
        withheld, unused = self._config.column_policy.column_use(self._schema)
        text = pack(blanked(rows, unused))
        return self.cipher.encrypt_text(text) if withheld - unused else text

    def opened_spool(self, text: str, unpack: Callable[[str], pa.RecordBatch]) -> pa.RecordBatch:
        """Reverses `stored_spool`."""
        with self._opening():
            return unpack(self.cipher.decrypt_text(text))

    def stored_fills(self, fills: dict[str, pa.Scalar]) -> dict[str, pa.Scalar]:
        """Returns the values of new columns. A hidden one is encrypted, or left out if unused."""
        if not self.concealment.hides_any(fills):
            return fills
        unused = self._config.column_policy.column_use(self._schema).unused
        row = pa.record_batch({name: pa.repeat(value, 1) for name, value in fills.items()})
        row = self.concealment.encrypt(row)
        return {name: row[name][0] for name in fills if name not in unused}

    @property
    def _schema(self) -> TableSchema:
        return table_schema(self._definition, self._config.values)

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except OtherKey:
            raise DefinitionChanged(self._definition.id) from None


def _with_bounds(part: KeyRange, convert: Callable[[str], str]) -> KeyRange:
    def bound(key: Key | None) -> Key | None:
        return key and tuple(map(convert, key))

    return replace(part, after=bound(part.after), through=bound(part.through))
