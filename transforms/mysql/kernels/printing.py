# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Prints numbers, times and addresses exactly as the server prints them."""

import cython
from cython import address, cast, pointer
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Cursor,
    DigitGroups,
    Moment,
    append,
    big,
    extend,
    open_groups,
    room,
    take_group,
    write,
)
from cython.cimports.libc.math import fabs, floor, fma, frexp, isfinite, ldexp, log10, rint, signbit
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdio import snprintf
from cython.cimports.libc.stdlib import atoi, strtod
from cython.cimports.libc.string import memmove

POWERS = cython.declare(cython.double[23], [float(10**n) for n in range(23)])
HEX = cython.declare(cython.p_const_char, b"0123456789abcdef")


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_digits(out: pointer[Buffer], value: uint64_t, least: cython.int) -> cython.int:
    count: cython.int = least
    while count < 19 and value >= cast(uint64_t, POWERS[count]):
        count += 1
    if value // 10 >= cast(uint64_t, POWERS[18]):
        count = 20
    at: cython.p_uchar = room(out, count)
    out.size += count
    while count > 0:
        count -= 1
        at[count] = 48 + value % 10
        value //= 10
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_hex(out: pointer[Buffer], value: uint64_t, least: cython.int) -> cython.int:
    count: cython.int = least
    while count < 16 and value >> 4 * count:
        count += 1
    at: cython.p_uchar = room(out, count)
    out.size += count
    for i in range(count):
        at[i] = HEX[value >> 4 * (count - 1 - i) & 15]
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def read_back(digits: uint64_t, exponent: cython.int) -> cython.double:
    text = cython.declare(cython.char[40])
    snprintf(text, 40, b"%llue%d", cast(cython.ulonglong, digits), exponent)
    return strtod(text, cython.NULL)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def long_digits(value: cython.double, power: cython.double) -> uint64_t:
    """Returns `value * power` as 17 digits, or 0 if the rounding is too close to decide.

    The last digit is 0 if 16 digits are enough to give the value back.
    """
    whole: cython.double = value * power
    exponent: cython.int = 0
    if not 1.0001e16 < whole < 0.9999e17 or frexp(value, address(exponent)) == 0.5:
        return 0
    rest: cython.double = fma(value, power, -whole)  # With this, the product is exact.
    digits: int64_t = cast(int64_t, whole) + cast(int64_t, floor(rest))
    rest -= floor(rest)
    last: cython.double = digits % 10 + rest
    # This is positive if 16 digits come closer to the value than half way to the next double.
    margin: cython.double = ldexp(power, exponent - 54) - min(last, 10 - last)
    if min(fabs(margin), fabs(last - 5), fabs(rest - 0.5)) < 1e-6:
        return 0
    if margin > 0:
        return digits - digits % 10 + (10 if last > 5 else 0)
    return digits + (rest > 0.5)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def shortest(value: cython.double, exponent: cython.p_int) -> uint64_t:
    """Returns the fewest digits that, times ten to `exponent`, give this positive number back."""
    first: cython.int = 1 if value < 2.3e-308 else 15
    shift: cython.int = 14 - cast(cython.int, floor(log10(value)))
    if 0 <= shift <= 22:  # Both operands of the division are exact, so it rounds as strtod does.
        scaled: cython.double = rint(value * POWERS[shift])
        if scaled < 1e15 and scaled / POWERS[shift] == value:
            exponent[0] = -shift
            return cast(uint64_t, scaled)
    text = cython.declare(cython.char[48])
    digits: uint64_t = long_digits(value, POWERS[shift + 2]) if 0 <= shift <= 20 else 0
    if digits:
        exponent[0] = -shift - 2
        return digits
    for count in range(first, 18):
        snprintf(text, 48, b"%.*e", cast(cython.int, count - 1), value)
        digits = 0
        at: cython.p_char = text
        while at[0] != ord("e"):
            if 48 <= at[0] <= 57:  # The point between them depends on the locale.
                digits = digits * 10 + (at[0] - 48)
            at += 1
        exponent[0] = atoi(at + 1) - (count - 1)
        if count == 17:
            break
        nearest: cython.double = read_back(digits, exponent[0])
        if nearest == value:
            break
        # Doubles lie twice as far apart above a power of two as below it.
        if count == 16 and nearest < value and read_back(digits + 1, exponent[0]) == value:
            return digits + 1
    return digits


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def insert_point(out: pointer[Buffer], decimals: cython.int) -> cython.int:
    at: cython.p_uchar = room(out, 1) - decimals
    memmove(at + 1, at, decimals)
    at[0] = ord(".")
    out.size += 1
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_double(out: pointer[Buffer], value: cython.double, point_zero: cython.bint) -> cython.int:
    """Prints a double as in JSON text. With `point_zero`, a whole number ends in `.0`."""
    if not isfinite(value):
        return write(out, b"null")
    if signbit(value):
        write(out, b"-")
    exponent: cython.int = 0
    digits: uint64_t = shortest(fabs(value), address(exponent)) if value != 0 else 0
    while digits and digits % 10000 == 0:
        digits //= 10000
        exponent += 4
    while digits and digits % 10 == 0:
        digits //= 10
        exponent += 1
    count: cython.int = 1
    while digits >= cast(uint64_t, POWERS[count]):
        count += 1
    point: cython.int = count + exponent
    if point < -14 or (point > 15 and exponent >= 0):
        print_digits(out, digits, 1)
        if count > 1:
            insert_point(out, count - 1)
        write(out, b"e" if point > 0 else b"e-")
        return print_digits(out, abs(point - 1), 1)
    if exponent >= 0:
        print_digits(out, digits, 1)
        extend(out, out.size + exponent, ord("0"))
        return write(out, b".0") if point_zero else 0
    extend(out, out.size + 1 - point, ord("0"))
    print_digits(out, digits, 1)
    return insert_point(out, -exponent)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_decimal(
    out: pointer[Buffer], stored: Cursor, precision: cython.int, scale: cython.int
) -> cython.int:
    """Prints a DECIMAL that is stored as in a table."""
    groups = cython.declare(DigitGroups)
    open_groups(address(groups), stored, precision, scale)
    if groups.negative:
        write(out, b"-")
    start: cython.Py_ssize_t = out.size
    while groups.whole:
        value: int64_t = take_group(address(groups))
        if value or out.size > start:
            print_digits(out, value, 9 if out.size > start else 1)
    if out.size == start:
        write(out, b"0")
    if scale:
        append(out, b".", 1)
    while groups.decimals:
        count: cython.int = min(groups.decimals, 9)
        print_digits(out, take_group(address(groups)), count)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_date(out: pointer[Buffer], moment: pointer[Moment]) -> cython.int:
    print_digits(out, moment.year, 4)
    write(out, b"-")
    print_digits(out, moment.month, 2)
    write(out, b"-")
    return print_digits(out, moment.day, 2)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_time(out: pointer[Buffer], moment: pointer[Moment], scale: cython.int) -> cython.int:
    if moment.negative:
        write(out, b"-")
    print_digits(out, moment.hour, 2)
    write(out, b":")
    print_digits(out, moment.minute, 2)
    write(out, b":")
    print_digits(out, moment.second, 2)
    if 0 < scale <= 6:
        write(out, b".")
        print_digits(out, moment.micro // cast(int64_t, POWERS[6 - scale]), scale)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def unpack_time(moment: pointer[Moment], packed: int64_t) -> cython.void:
    """Splits the 64 bits in which the server holds a time, in JSON and in memory."""
    moment.negative = packed < 0
    bits: uint64_t = 0 - cast(uint64_t, packed) if packed < 0 else cast(uint64_t, packed)
    moment.micro = bits & 0xFFFFFF
    moment.second = bits >> 24 & 63
    moment.minute = bits >> 30 & 63
    moment.hour = bits >> 36


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def unpack_datetime(moment: pointer[Moment], packed: int64_t) -> cython.void:
    unpack_time(moment, packed)
    moment.year = (moment.hour >> 10) // 13
    moment.month = (moment.hour >> 10) % 13
    moment.day = moment.hour >> 5 & 31
    moment.hour &= 31


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_uuid(out: pointer[Buffer], data: Bytes) -> cython.int:
    for i in range(8):
        if 2 <= i <= 5:
            write(out, b"-")
        print_hex(out, big(data + 2 * i, 2), 4)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_inet4(out: pointer[Buffer], data: Bytes) -> cython.int:
    for i in range(4):
        if i:
            write(out, b".")
        print_digits(out, data[i], 1)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_inet6(out: pointer[Buffer], data: Bytes) -> cython.int:
    """Prints an IPv6 address.

    As in MariaDB, the first longest run of zero groups is left out, even a run of one.
    """
    gap: cython.int = -1
    longest: cython.int = 0
    run: cython.int = 0
    for group in range(8):
        run = 0 if big(data + 2 * group, 2) else run + 1
        if run > longest:
            gap, longest = group + 1 - run, run
    if gap == 0 and (longest == 6 or (longest == 5 and big(data + 10, 2) == 0xFFFF)):
        write(out, b"::" if longest == 6 else b"::ffff:")
        return print_inet4(out, data + 12)
    for group in range(8):
        if group == gap:
            write(out, b"::")
        elif not gap < group < gap + longest:
            if group and group != gap + longest:
                write(out, b":")
            print_hex(out, big(data + 2 * group, 2), 1)
    return 0
