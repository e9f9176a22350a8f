# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Reads a DECIMAL as tables store it: in groups of nine digits, outwards from the point.

Its first bit is flipped, and in a negative one all bits are flipped too.
"""

import cython
from cython import address, cast, pointer
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Cursor,
    DigitGroups,
    Unscaled,
    big,
    fail,
    take,
)
from cython.cimports.libc.stdint import int64_t, uint64_t

GROUP_POWERS = cython.declare(uint64_t[10], [10**n for n in range(10)])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def open_groups(
    groups: pointer[DigitGroups], stored: Cursor, precision: cython.int, scale: cython.int
) -> cython.int:
    """Sets up the groups of a DECIMAL, of which none is taken yet."""
    if stored.at == stored.end or scale > precision:
        fail(b"a DECIMAL is malformed")
    groups.rest, groups.whole, groups.decimals = stored, precision - scale, scale
    groups.negative = stored.at[0] < 0x80
    groups.power = 0
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def take_group(groups: pointer[DigitGroups]) -> int64_t:
    """Returns the next group's value, and sets `power` to ten to its number of digits."""
    digits: cython.int = (groups.whole - 1) % 9 + 1 if groups.whole else min(groups.decimals, 9)
    if groups.whole:
        groups.whole -= digits
    else:
        groups.decimals -= digits
    size: cython.int = 4 if digits == 9 else (digits + 1) // 2
    value: uint64_t = big(take(address(groups.rest), size), size)
    top: uint64_t = cast(uint64_t, 1) << 8 * size
    if not groups.power:
        value ^= top >> 1
    if groups.negative:
        value ^= top - 1
    groups.power = GROUP_POWERS[digits]
    if value >= groups.power:
        fail(b"a DECIMAL is malformed")
    return value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def with_digits(number: Unscaled, power: uint64_t, digits: uint64_t) -> Unscaled:
    """Returns `number * power + digits`, where those two have at most 32 bits."""
    if number.high or number.low >> 32:
        lower: uint64_t = cast(cython.uint, number.low) * power + digits
        number.high = number.high * power + ((number.low >> 32) * power + (lower >> 32) >> 32)
    number.low = number.low * power + digits
    return number
