"""The per-row work of reading MySQL, compiled by Cython and run without the GIL.

`results` and `events` are the two front ends, and both fill the Arrow columns of `columns`. No
length or offset in the input is trusted.

The files are compiled into the one module `decoding`, and all names are imported from there.
`decoding.pyx` lists the files, `decoding.pxd` has their structs, and `decoding.pyi` tells where
each name that Python uses is defined.
"""
