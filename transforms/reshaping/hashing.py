"""Replaces the values of a column by the HMAC-SHA-256 of their text."""

import ctypes
import functools
import hashlib
import hmac
import logging
from collections.abc import Callable
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc

from beam_cdc.transforms.cores import in_shares
from beam_cdc.transforms.model.source_types import SourceType

_log = logging.getLogger(__name__)
_FUNCTIONS = ("SHA256_Init", "SHA256_Update", "SHA256_Final")
_BLOCK = 64
_SMALLEST_SHARE = 2000  # Cells. Fewer take less time than waking a thread.
_WHOLE_SECONDS = len("2024-12-31 23:59:59")

Hasher = Callable[[pa.Array], pa.Array]
"""Returns the HMAC of each cell of text or bytes, in lower-case hex. A NULL stays NULL."""


def hasher(key: bytes) -> Hasher:
    """Returns what hashes whole arrays under a key."""
    if functions := _openssl():
        from beam_cdc.transforms.reshaping.kernels.hmacs import HmacKernel

        kernel = HmacKernel(functions, hashlib.sha256(key).digest() if len(key) > _BLOCK else key)
        return functools.partial(_hash_in_shares, kernel.hash)
    return functools.partial(_hash_one_by_one, key)


def text_form(field: pa.Field) -> object:
    """Returns a value that is equal for two columns if `as_text` prints equal numbers alike."""
    kind = field.type
    if pa.types.is_decimal(kind):
        return kind.scale or "whole"
    if pa.types.is_timestamp(kind):
        return kind, _fraction_digits(field)
    return "whole" if pa.types.is_integer(kind) else kind


def as_text(values: pa.Array, field: pa.Field) -> pa.Array:
    """Returns the values as MySQL prints them, with instants in UTC. Bytes stay as they are."""
    kind = values.type
    if kind in (pa.string(), pa.binary()):
        return values
    if pa.types.is_boolean(kind):
        return values.cast(pa.int8()).cast(pa.string())
    if pa.types.is_list(kind):
        return pc.binary_join(values, ",")
    if pa.types.is_timestamp(kind):
        digits = _fraction_digits(field)
        text = values.cast(pa.timestamp("us")).cast(pa.string())
        return pc.utf8_slice_codeunits(text, 0, _WHOLE_SECONDS + digits + bool(digits))
    if pa.types.is_decimal(kind) and kind.scale:  # Arrow's cast gives small numbers an exponent.
        unscaled = values.view(pa.decimal128(38, 0)).cast(pa.string())
        padded = pc.utf8_lpad(pc.ascii_ltrim(unscaled, "-"), kind.scale + 1, "0")
        text = pc.binary_replace_slice(padded, -kind.scale, -kind.scale, ".")
        signed = pc.binary_replace_slice(text, 0, 0, "-")
        return pc.if_else(pc.starts_with(unscaled, "-"), signed, text)
    return values.cast(pa.string())


def _fraction_digits(field: pa.Field) -> int:
    declared = SourceType.of(field)
    return (*declared.sizes, 0)[0] if declared.name else 6


def _hash_in_shares(hash_all: Hasher, cells: pa.Array) -> pa.Array:
    if (most := len(cells) // _SMALLEST_SHARE) < 2:
        return hash_all(cells)
    return pa.concat_arrays(in_shares(lambda *span: hash_all(cells.slice(*span)), len(cells), most))


def _hash_one_by_one(key: bytes, cells: pa.Array) -> pa.Array:
    values = cells.cast(pa.binary()).to_pylist()
    digests = [None if v is None else hmac.digest(key, v, "sha256").hex() for v in values]
    return pa.array(digests, pa.string())


@functools.cache
def _openssl() -> tuple[int, int, int] | None:
    """Returns the addresses of the SHA-256 functions in the OpenSSL that Python's hashlib uses.

    They use the processor's SHA instructions, and the kernel needs no OpenSSL to be built.
    """
    try:
        library = ctypes.CDLL(getattr(import_module("_hashlib"), "__file__", None))
        init, update, final = (ctypes.cast(library[n], ctypes.c_void_p).value for n in _FUNCTIONS)
    except (ImportError, OSError, AttributeError, TypeError):
        init = update = final = None
    if init and update and final:
        return init, update, final
    _log.warning(
        "Hashing is several times slower than it could be, as this Python does not share its "
        "OpenSSL. Use a Python that is linked to the system's, as those of Debian and conda are."
    )
    return None
