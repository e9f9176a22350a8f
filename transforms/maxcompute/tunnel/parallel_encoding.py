"""Encodes and compresses a large batch on several threads."""

from dataclasses import replace

from beam_cdc.transforms.cores import in_shares
from beam_cdc.transforms.maxcompute.settings import Compression
from beam_cdc.transforms.maxcompute.tunnel.compression import Segment, deflate
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records, encode
from beam_cdc.transforms.maxcompute.tunnel.session import TunnelSession
from beam_cdc.transforms.model.changes import Changes

_SMALLEST_SHARE = 512 << 10
_SMALLEST_SEGMENT = 32 << 10
"""Fewer bytes than deflate's window compress better together with the rest of their upload."""


def encode_in_parallel(
    changes: Changes, session: TunnelSession, compression: Compression
) -> list[dict[int, Records]]:
    """Returns what `encode` does for each of some consecutive shares of the rows."""
    least = max(_SMALLEST_SHARE, session.buckets * _SMALLEST_SEGMENT)
    store = _deflated_unless_small if compression == "zlib" else bytes

    def encode_share(start: int, length: int) -> dict[int, Records]:
        rows, ops = changes.rows.slice(start, length), changes.ops.slice(start, length)
        return encode(replace(changes, rows=rows, ops=ops), session, store)

    if shares := changes.rows.get_total_buffer_size() // least:
        return in_shares(encode_share, changes.rows.num_rows, shares)
    return [encode(changes, session)]


def _deflated_unless_small(records: memoryview) -> bytes | Segment:
    return deflate(records) if len(records) >= _SMALLEST_SEGMENT else bytes(records)
