"""Decodes one table's row events, on several threads where a chunk has many of them.

The reader's thread decodes the table's first events in a chunk, and so learns how much larger its
rows are in Arrow. The kernel sets the later events aside. They are decoded in shares while the
reader goes on receiving, and the shares are joined in order.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import pyarrow as pa

from beam_cdc.transforms.cores import compute_pool, usable_cores
from beam_cdc.transforms.model.changes import TableSchema
from beam_cdc.transforms.mysql.kernels.decoding import TableImages
from beam_cdc.transforms.mysql.model.column_formats import Cell, Format

_SHARE_BYTES = 512 << 10


class Decoded(NamedTuple):
    """What `TableImages.take` returns."""

    rows: pa.RecordBatch
    ops: pa.Array
    origin: pa.RecordBatch
    lacking: bytes
    zero_dates: int


def share_bytes() -> int | None:
    """Returns how many bytes of events make a share, or None if no core is free for shares.

    Joining shares costs time, and the steps after the source keep a second core busy.
    """
    return _SHARE_BYTES if usable_cores() > 2 else None


class TableDecoder:
    """One thread uses it.

    Attributes:
      images: Where the kernel puts the table's rows, and the events that it sets aside.
      cells: How values are framed under the latest table map.
    """

    def __init__(self, table: TableSchema, formats: Sequence[Format]) -> None:
        self.images = TableImages(table, formats)
        self.cells: Sequence[Cell] = ()
        self._shares: list[Future[Decoded]] = []

    def start_share(self) -> None:
        """Starts to decode the events that have been set aside, if there are any."""
        if share := self.images.split_off():
            self._shares.append(compute_pool().submit(_decode, share, self.cells))

    def take(self) -> Decoded:
        """Returns the rows since the last call. Raises Undecodable or UnknownLabel."""
        self.start_share()
        shares, self._shares = self._shares, []
        first = Decoded(*self.images.take())
        return _joined([first, *(share.result() for share in shares)]) if shares else first


def _decode(share: TableImages, cells: Sequence[Cell]) -> Decoded:
    share.decode_deferred(cells)
    return Decoded(*share.take())


def _joined(shares: list[Decoded]) -> Decoded:
    rows, ops, origins, lacking, zero_dates = zip(*shares, strict=True)
    if any(lacking):
        sizes = (batch.num_rows * batch.num_columns for batch in rows)
        lacking = tuple(cells or bytes(size) for cells, size in zip(lacking, sizes, strict=True))
    return Decoded(
        pa.concat_batches(rows),
        pa.concat_arrays(ops),
        pa.concat_batches(origins),
        b"".join(lacking),
        sum(zero_dates),
    )
