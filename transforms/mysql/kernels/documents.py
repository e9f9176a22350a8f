# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Prints MySQL's binary JSON as SELECT does. The format is that of its json_binary.h."""

import cython
from cython import Py_ssize_t, address, cast, pointer
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Cursor,
    JsonStyle,
    Moment,
    append,
    big,
    fail,
    little,
    print_date,
    print_decimal,
    print_digits,
    print_double,
    print_hex,
    print_time,
    room,
    signed_little,
    take,
    unpack_datetime,
    unpack_time,
    write,
)
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy, strchr

BASE64 = cython.declare(
    cython.p_const_char, b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
)
ESCAPED = cython.declare(cython.p_const_char, b'"\\\b\f\n\r\t')
ESCAPES = cython.declare(cython.p_const_char, b'"\\bfnrt')
ONES = cython.declare(uint64_t, 0x0101010101010101)

# `limit` bounds the output, since damaged offsets could make a small document expand endlessly.
Printer = cython.struct(out=pointer[Buffer], limit=Py_ssize_t, depth=cython.int, style=JsonStyle)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_plain(at: Bytes, end: Bytes) -> Bytes:
    """Finds the next control character, quote or backslash, eight bytes at a time."""
    word: uint64_t = 0
    while end - at >= 8:
        memcpy(address(word), at, 8)
        below: uint64_t = word - 32 * ONES | (word ^ 34 * ONES) - ONES | (word ^ 92 * ONES) - ONES
        if below & ~word & 128 * ONES:
            break
        at += 8
    while at < end and at[0] >= 32 and at[0] != 34 and at[0] != 92:
        at += 1
    return at


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_string(printer: pointer[Printer], at: Bytes, size: Py_ssize_t) -> cython.int:
    out: pointer[Buffer] = printer.out
    end: Bytes = at + size
    append(out, b'"', 1)
    while at < end:
        special: Bytes = skip_plain(at, end)
        append(out, at, special - at)
        if special == end:
            break
        known: cython.p_const_char = strchr(ESCAPED, special[0])
        if known and special[0]:
            append(out, b"\\", 1)
            append(out, ESCAPES + (known - ESCAPED), 1)
        elif special[0] == 0x1F and not printer.style.escapes_1f:
            append(out, special, 1)
        else:
            write(out, b"\\u")
            print_hex(out, special[0], 4)
        at = special + 1
    return append(out, b'"', 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_base64(printer: pointer[Printer], at: Bytes, size: Py_ssize_t) -> cython.int:
    out: pointer[Buffer] = printer.out
    done: Py_ssize_t = 0
    while done < size:
        if done and done % 57 == 0:
            write(out, b"\\n" if printer.style.escapes_base64 else b"\n")
        count: Py_ssize_t = min(size - done, 3)
        bits: uint64_t = big(at + done, count) << 8 * (3 - count)
        to: cython.p_uchar = room(out, 4)
        for i in range(4):
            to[i] = BASE64[bits >> 18 - 6 * i & 63] if i <= count else 61
        out.size += 4
        done += 3
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def take_size(stored: pointer[Cursor]) -> int64_t:
    size: int64_t = 0
    for i in range(5):
        byte: int64_t = take(stored, 1)[0]
        size |= (byte & 127) << 7 * i
        if byte < 128:
            return size
    return fail(b"a JSON value is malformed")


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_opaque(printer: pointer[Printer], stored: pointer[Cursor]) -> cython.int:
    """Prints a value of an SQL type, which its first byte names."""
    out: pointer[Buffer] = printer.out
    code: cython.int = take(stored, 1)[0]
    size: int64_t = take_size(stored)
    value = cython.declare(Cursor)
    value.at = take(stored, size)
    value.end = value.at + size
    if code == 246:  # DECIMAL
        digits: Bytes = take(address(value), 2)
        return print_decimal(out, value, digits[0], digits[1])
    write(out, b'"')
    moment = cython.declare(Moment)
    if code == 11:  # TIME
        unpack_time(address(moment), signed_little(take(address(value), 8), 8))
        print_time(out, address(moment), 6)
    elif code in (7, 10, 12):  # TIMESTAMP, DATE, DATETIME
        unpack_datetime(address(moment), signed_little(take(address(value), 8), 8))
        print_date(out, address(moment))
        if code != 10:
            write(out, b" ")
            print_time(out, address(moment), 6)
    else:
        write(out, b"base64:type")
        print_digits(out, code, 1)
        write(out, b":")
        print_base64(printer, value.at, size)
    return write(out, b'"')


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def seek(cursor: pointer[Cursor], start: Bytes, offset: Py_ssize_t) -> cython.int:
    cursor.at = start
    take(cursor, offset)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_container(printer: pointer[Printer], code: cython.int, stored: Cursor) -> cython.int:
    """Prints an object (codes 0, 1) or an array (2, 3).

    Odd codes have offsets of four bytes, and even codes of two.
    """
    width: cython.int = 4 if code & 1 else 2
    start: Bytes = stored.at
    count: Py_ssize_t = little(take(address(stored), 2 * width), width)
    keys: Bytes = take(address(stored), count * (width + 2) if code < 2 else 0)
    entries: Bytes = take(address(stored), count * (width + 1))
    printer.depth += 1
    append(printer.out, b"{" if code < 2 else b"[", 1)
    for i in range(count):
        if printer.depth > 200 or printer.out.size > printer.limit:
            fail(b"a JSON value is malformed")
        if i:
            append(printer.out, b", ", 2)
        if code < 2:
            seek(address(stored), start, little(keys, width))
            size: Py_ssize_t = little(keys + width, 2)
            print_string(printer, take(address(stored), size), size)
            append(printer.out, b": ", 2)
            keys += width + 2
        if 4 <= entries[0] <= (8 if width == 4 else 6):  # The value stands in its offset's place.
            stored.at = entries + 1
        else:
            seek(address(stored), start, little(entries + 1, width))
        print_value(printer, entries[0], stored)
        entries += width + 1
    printer.depth -= 1
    return append(printer.out, b"}" if code < 2 else b"]", 1)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_value(printer: pointer[Printer], code: cython.int, stored: Cursor) -> cython.int:
    out: pointer[Buffer] = printer.out
    size: Py_ssize_t
    if code < 4:
        return print_container(printer, code, stored)
    if code == 4:
        literal: cython.int = take(address(stored), 1)[0]
        return write(out, b"null" if literal == 0 else b"true" if literal == 1 else b"false")
    if code <= 10:  # Integers of 2, 4 and 8 bytes, the odd codes signed.
        size = 2 << (code - 5) // 2
        at: Bytes = take(address(stored), size)
        if code & 1 and at[size - 1] >= 128:
            append(out, b"-", 1)
            return print_digits(out, 0 - cast(uint64_t, signed_little(at, size)), 1)
        return print_digits(out, little(at, size), 1)
    if code == 11:
        number: cython.double = 0
        memcpy(address(number), take(address(stored), 8), 8)
        return print_double(out, number, printer.style.point_zero)
    if code == 12:
        size = take_size(address(stored))
        return print_string(printer, take(address(stored), size), size)
    if code == 15:
        return print_opaque(printer, address(stored))
    return fail(b"a JSON value is malformed")


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_json(out: pointer[Buffer], stored: Cursor, style: JsonStyle) -> cython.int:
    if stored.at == stored.end:  # A NOT NULL column that was given no value is empty.
        return write(out, b"null")
    printer = cython.declare(Printer)
    printer.out = out
    printer.limit = out.size + 8 * (stored.end - stored.at) + 64
    printer.depth = 0
    printer.style = style
    code: cython.int = take(address(stored), 1)[0]
    return print_value(address(printer), code, stored)
