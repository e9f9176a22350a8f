"""Compresses an upload's body. Every codec releases the GIL.

A zlib body is a series of deflate segments, each of which ends on a byte and refers to nothing
before it. So records can be compressed once, as soon as they are encoded, and stay so while they
cross a shuffle and wait for their upload.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import cast

import cramjam
from isal import isal_zlib

from beam_cdc.transforms.maxcompute.settings import Compression

_ZLIB_HEADER = b"\x78\x01"
_LAST_BLOCK = b"\x03\x00"  # An empty deflate block that is marked as the last.
_ADLER_MODULUS = 65521


@dataclass(frozen=True)
class Segment:
    """A part of a zlib body, with the size and the Adler-32 of the bytes that it stands for."""

    deflated: bytes
    size: int
    adler: int

    def __len__(self) -> int:
        return self.size


def deflate(data: bytes | memoryview) -> Segment:
    """Returns the data as a segment."""
    compressor = isal_zlib.compressobj(level=1, wbits=-15)
    deflated = compressor.compress(data) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
    return Segment(deflated, len(data), isal_zlib.adler32(data))


def compress(
    chunks: Sequence[bytes | Segment], compression: Compression
) -> tuple[bytes, dict[str, str]]:
    """Returns the body to send, and the headers that say how to read it.

    Only zlib takes segments.
    """
    if compression == "zlib":
        return _zlib(chunks), {"Content-Encoding": "deflate"}
    data = b"".join(cast(Sequence[bytes], chunks))
    if compression == "raw":
        return data, {}
    encoding, codec = _CODECS[compression]
    return codec(data), {"Content-Encoding": encoding}


def _zlib(chunks: Sequence[bytes | Segment]) -> bytes:
    body, low, high = [_ZLIB_HEADER], 1, 0
    for segment in _segments(chunks):
        body.append(segment.deflated)
        # The two sums of Adler-32 (RFC 1950) follow from those of the parts.
        high = (high + (segment.adler >> 16) + segment.size * (low - 1)) % _ADLER_MODULUS
        low = (low + (segment.adler & 0xFFFF) - 1) % _ADLER_MODULUS
    return b"".join([*body, _LAST_BLOCK, (high << 16 | low).to_bytes(4, "big")])


def _segments(chunks: Sequence[bytes | Segment]) -> Iterator[Segment]:
    """Yields the chunks as segments, with one for each run of plain chunks."""
    for kind, run in groupby(chunks, type):
        if kind is Segment:
            yield from cast(Iterator[Segment], run)
        else:
            yield deflate(b"".join(cast(Iterator[bytes], run)))


def _lz4(data: bytes) -> bytes:
    # The Java SDK's reader rejects blocks that refer to earlier ones.
    compressor = cramjam.lz4.Compressor(level=0, content_checksum=False, block_linked=False)
    compressor.compress(data)
    return bytes(compressor.finish())


def _snappy(data: bytes) -> bytes:
    return bytes(cramjam.snappy.compress(data))


_CODECS: dict[Compression, tuple[str, Callable[[bytes], bytes]]] = {
    "snappy": ("x-snappy-framed", _snappy),
    "lz4": ("x-lz4-frame", _lz4),
}
