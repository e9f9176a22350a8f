# mypy: disable-error-code="untyped-decorator, no-any-return, valid-type, attr-defined"
"""Prints a stored spatial value, an SRID and then WKB, as GeoJSON."""

import cython
from cython import address, pointer
from cython.cimports.beam_cdc.transforms.mysql.kernels.decoding import (
    Buffer,
    Bytes,
    Cursor,
    big,
    fail,
    little,
    print_digits,
    print_double,
    take,
    write,
)
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcpy

Wkb = cython.struct(rest=Cursor, little_endian=cython.bint)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=True)
def take_number(wkb: pointer[Wkb], size: cython.int) -> uint64_t:
    at: Bytes = take(address(wkb.rest), size)
    return little(at, size) if wkb.little_endian else big(at, size)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def take_type(wkb: pointer[Wkb]) -> cython.int:
    """Reads a shape's byte order and type code, and returns the code.

    1 to 3 are point, line and polygon; 4 to 6 are several of those; 7 is a collection.
    """
    wkb.little_endian = take(address(wkb.rest), 1)[0] != 0
    code: uint64_t = take_number(wkb, 4)
    if not 1 <= code <= 7:
        fail(b"a spatial value is malformed")
    return code


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_coordinates(out: pointer[Buffer], wkb: pointer[Wkb], code: cython.int) -> cython.int:
    write(out, b"[")
    count: uint64_t = 2 if code == 1 else take_number(wkb, 4)
    for i in range(count):
        if i:
            write(out, b",")
        if code == 1:
            bits: uint64_t = take_number(wkb, 8)
            number: cython.double = 0
            memcpy(address(number), address(bits), 8)
            print_double(out, number, True)
        elif code <= 3:
            print_coordinates(out, wkb, code - 1)
        elif take_type(wkb) == code - 3:
            print_coordinates(out, wkb, code - 3)
        else:
            fail(b"a spatial value is malformed")
    return write(out, b"]")


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_members(out: pointer[Buffer], wkb: pointer[Wkb], depth: cython.int) -> cython.int:
    """Prints what stands between the braces of a GeoJSON object."""
    code: cython.int = take_type(wkb)
    if code < 7:
        write(out, b'"type":"Multi' if code > 3 else b'"type":"')
        write(out, b"Point" if code in (1, 4) else b"LineString" if code in (2, 5) else b"Polygon")
        write(out, b'","coordinates":')
        return print_coordinates(out, wkb, code)
    if depth > 1000:
        fail(b"a spatial value is nested too deeply")
    write(out, b'"type":"GeometryCollection","geometries":[')
    count: uint64_t = take_number(wkb, 4)
    for i in range(count):
        write(out, b",{" if i else b"{")
        print_members(out, wkb, depth + 1)
        write(out, b"}")
    return write(out, b"]")


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def print_geometry(out: pointer[Buffer], stored: Cursor) -> cython.int:
    if stored.at == stored.end:  # A NOT NULL column that was given no value is empty.
        return 0
    wkb = cython.declare(Wkb)
    wkb.rest, wkb.little_endian = stored, True
    srid: uint64_t = take_number(address(wkb), 4)
    write(out, b"{")
    print_members(out, address(wkb), 0)
    write(out, b',"srid":')
    print_digits(out, srid, 1)
    return write(out, b"}")
