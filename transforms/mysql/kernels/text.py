# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Converts text of any character set to valid UTF-8. As in MySQL, an invalid code becomes `?`."""

import cython
from cython import Py_ssize_t, address, cast, pointer
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Charset,
    Cursor,
    Encoding,
    View,
    append,
    big,
    clear,
    drain,
    little,
    room,
)
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memmove

from beam_cdc.transforms.mysql.model import column_formats

PAIRS = cython.declare(cython.int, column_formats.PAIRS)
TRIPLES = cython.declare(cython.int, column_formats.TRIPLES)
QUADS = cython.declare(cython.int, column_formats.QUADS)
CODES = cython.declare(cython.int, column_formats.CODES)
NO_CHARACTER = cython.declare(uint32_t, column_formats.NO_CHARACTER)
HIGH_BITS = cython.declare(uint64_t, 0x8080808080808080)

ENCODINGS = {
    "utf8": Encoding.UTF8,
    "ucs2": Encoding.UCS2,
    "utf16": Encoding.UTF16,
    "utf16le": Encoding.UTF16LE,
    "utf32": Encoding.UTF32,
    "table": Encoding.TABLE,
}


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_ascii(at: Bytes, end: Bytes) -> Bytes:
    word: uint64_t = 0
    while end - at >= 8:
        memcpy(address(word), at, 8)
        if word & HIGH_BITS:
            break
        at += 8
    while at < end and at[0] < 0x80:
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_ascii(at: Bytes, size: Py_ssize_t) -> cython.bint:
    """Tests a whole text at once, which costs less than finding where its ASCII ends."""
    bits: uint64_t = little(at + max(size - 8, 0), min(size, 8))
    for i in range(size >> 3):
        bits |= little(at + 8 * i, 8)
    return not bits & HIGH_BITS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def sequence_size(at: Bytes, end: Bytes) -> cython.int:
    """Returns the size of the non-ASCII UTF-8 character here, negated if it is invalid."""
    size: cython.int = 2 if at[0] < 0xE0 else 3 if at[0] < 0xF0 else 4
    if at[0] < 0xC2 or at[0] > 0xF4 or end - at < size:
        return -1
    for i in range(1, size):
        if at[i] & 0xC0 != 0x80:
            return -1
    pair: cython.int = at[0] << 8 | at[1]
    if 0xE000 <= pair < 0xE0A0 or 0xF000 <= pair < 0xF090 or pair >= 0xF490:
        return -1
    return -3 if 0xEDA0 <= pair < 0xEE00 else size  # MySQL can store a surrogate; Arrow cannot.


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def sanitize_utf8(out: pointer[Buffer], start: Py_ssize_t) -> cython.int:
    """Makes the buffer valid UTF-8 from `start` on. Returns 1 if it was not."""
    if start == out.size:
        return 0
    at: Bytes = out.data + start
    end: Bytes = out.data + out.size
    lost: Py_ssize_t = 0
    replaced: cython.bint = False
    while at < end:
        good: Bytes = at
        size: cython.int = 0
        while at < end and size >= 0:
            at = skip_ascii(at + size, end)
            size = sequence_size(at, end) if at < end else 0
        if lost:
            memmove(cast(cython.p_uchar, good) - lost, good, at - good)
        if size < 0:
            cast(cython.p_uchar, at)[-lost] = ord("?")
            at -= size
            lost += -size - 1
            replaced = True
    out.size -= lost
    return replaced


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def encode(to: cython.p_uchar, code: uint32_t, replaced: cython.p_int) -> cython.int:
    if code < 0x80:
        to[0] = code
        return 1
    if code > 0x10FFFF or 0xD800 <= code < 0xE000:
        to[0], replaced[0] = 63, 1
        return 1
    size: cython.int = 2 if code < 0x800 else 3 if code < 0x10000 else 4
    for i in range(size - 1, 0, -1):
        to[i] = 0x80 | code & 63
        code >>= 6
    to[0] = 0xF00 >> size & 0xF0 | code
    return size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def look_up(codes: pointer[cython.const[uint32_t]], text: pointer[Cursor]) -> uint32_t:
    """Takes one character by the table that `Conversion` describes."""
    at: Bytes = text.at
    left: Py_ssize_t = text.end - at
    size: cython.int = 1
    entry: uint32_t = codes[at[0]]
    if not entry and left >= 2:
        size, entry = 2, codes[PAIRS + (at[0] << 8 | at[1])]
    if not entry and left >= 3 and at[0] == 0x8F:
        size, entry = 3, codes[TRIPLES + (at[1] << 8 | at[2])]
    if not entry and left >= 4 and codes[QUADS] and is_half_quad(at) and is_half_quad(at + 2):
        size = 4
        index: cython.int = ((at[0] - 0x81) * 10 + at[1] - 48) * 1260
        index += (at[2] - 0x81) * 10 + at[3] - 48
        if index < CODES - QUADS:
            entry = codes[QUADS + index]
        else:  # From 0x90308130 on, gb18030 counts through Unicode's upper planes.
            entry = index - 189000 + 0x10001 if index >= 189000 else NO_CHARACTER + 1
    text.at += size if entry else 1
    return entry - 1 if entry else NO_CHARACTER


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_half_quad(at: Bytes) -> cython.bint:
    return 0x81 <= at[0] <= 0xFE and 48 <= at[1] <= 57


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def take_wide(encoding: Encoding, text: pointer[Cursor]) -> uint32_t:
    """Takes one character of UCS-2, UTF-16 or UTF-32."""
    size: cython.int = 4 if encoding == Encoding.UTF32 else 2
    if text.end - text.at < size:
        text.at = text.end
        return NO_CHARACTER
    swapped: cython.bint = encoding == Encoding.UTF16LE
    code: uint32_t = little(text.at, 2) if swapped else big(text.at, size)
    text.at += size
    paired: cython.bint = swapped or encoding == Encoding.UTF16
    if paired and 0xD800 <= code < 0xDC00 and text.end - text.at >= 2:
        low: uint32_t = little(text.at, 2) if swapped else big(text.at, 2)
        if 0xDC00 <= low < 0xE000:
            text.at += 2
            return 0x10000 + ((code & 1023) << 10 | low & 1023)
    return code


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def transcode(
    out: pointer[Buffer], charset: pointer[Charset], at: Bytes, size: Py_ssize_t
) -> cython.int:
    """Appends the text as UTF-8. Returns 1 if it had a code without a character."""
    if charset.encoding == Encoding.UTF8:
        append(out, at, size)
        return 0 if is_ascii(at, size) else sanitize_utf8(out, out.size - size)
    text = cython.declare(Cursor)
    text.at, text.end = at, at + size
    to: cython.p_uchar = room(out, 4 * size)
    replaced: cython.int = 0
    while text.at < text.end:
        if charset.keeps_ascii and text.at[0] < 0x80:
            size = skip_ascii(text.at, text.end) - text.at
            memcpy(to, text.at, size)
            to += size
            text.at += size
        elif charset.encoding == Encoding.TABLE:
            to += encode(to, look_up(charset.codes, address(text)), address(replaced))
        else:
            to += encode(to, take_wide(charset.encoding, address(text)), address(replaced))
    out.size = to - out.data
    return replaced


@cython.cfunc
def charset_of(conversion: object) -> Charset:
    """Returns a struct that points into the `Conversion`, which therefore has to outlive it."""
    charset = cython.declare(Charset)
    codes: bytes = conversion.codes
    charset.encoding = ENCODINGS[conversion.encoding]
    charset.keeps_ascii = conversion.keeps_ascii
    charset.codes = cast(pointer[cython.const[uint32_t]], cast(cython.p_const_char, codes))
    if charset.encoding == Encoding.TABLE and len(codes) != 4 * CODES:
        raise ValueError("A conversion table has the wrong size")
    return charset


def decode(data: bytes, conversion: column_formats.Conversion) -> str:
    """Converts one text, such as a statement, to a string."""
    charset: Charset = charset_of(conversion)
    view: View = View(data)
    out: Buffer = Buffer(cython.NULL, 0, 0)
    try:
        transcode(address(out), address(charset), view.cursor(0).at, len(data))
        return drain(address(out)).decode()
    finally:
        clear(address(out))
