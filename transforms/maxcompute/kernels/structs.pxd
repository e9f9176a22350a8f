from libc.stdint cimport int64_t

# Output that grows. All zero when empty.
cdef struct Buffer:
    unsigned char* data
    int64_t size
    int64_t room

# The kinds of node. The nested ones come last.
cdef enum:
    INTEGER, BYTES, DECIMAL, TIMESTAMP, REAL, BOOLEAN, DATE, DATETIME
    LISTS  # An ARRAY is one list, and a MAP two: keys, then values.
    STRUCT

# A column, or a member of a nested one. Its own members are the `count` nodes from `first` on.
cdef struct Node:
    int kind
    int width  # Bytes of a number, or digits of a decimal.
    int scale
    int first
    int count
    int field
    int wire  # The protobuf wire type in its tag.
    bint required
    # The array that is being encoded. No offset in `values` may pass `limit`.
    int64_t offset
    int64_t limit
    unsigned char* valid
    unsigned char* values
    unsigned char* data

# Faults. 0 is none.
cdef enum:
    NO_MEMORY = 1
    DAMAGED, IS_NULL, TOO_LONG, OUT_OF_TIME, TOO_WIDE

# The field numbers that end a record and a stream.
cdef enum:
    END_OF_RECORD = 33553408
    RECORD_COUNT = 33554430
    CHECKSUM = 33554431

# ISA-L's CRC-32C, which takes and returns the bare register.
ctypedef unsigned int (*Crc32c)(unsigned char* data, int size, unsigned int crc) noexcept nogil
