from libc.stdint cimport int64_t, uint32_t, uint64_t

ctypedef const unsigned char* Bytes

# An output buffer that grows. All of its fields are zero while it is empty.
cdef struct Buffer:
    unsigned char* data
    Py_ssize_t size
    Py_ssize_t capacity

# Input that is yet to be read.
cdef struct Cursor:
    Bytes at
    Bytes end

# A date, a time or both. It may be an impossible one, such as February 31.
cdef struct Moment:
    bint negative
    int64_t year, month, day, hour, minute, second, micro

# A DECIMAL's digits as one number of 128 bits, without its sign.
cdef struct Unscaled:
    uint64_t low, high

# What is left of a stored DECIMAL.
cdef struct DigitGroups:
    Cursor rest
    int whole, decimals  # The digits before and after the point.
    bint negative
    uint64_t power  # It is 0 until a group has been taken.

cdef enum Encoding:
    UTF8, UCS2, UTF16, UTF16LE, UTF32, TABLE

cdef struct Charset:
    Encoding encoding
    bint keeps_ascii
    const uint32_t* codes

cdef struct JsonStyle:
    bint point_zero, escapes_1f, escapes_base64

cdef enum Kind:
    SKIPPED, INTEGER, BOOLEAN, YEAR, FLOAT, DECIMAL, TEXT, CHAR, BINARY, JSON, GEOMETRY, ENUM, SET,
    DATE, DATETIME, TIMESTAMP, TIME, INET4, INET6, UUID, DICTIONARY

# A `Format` and the Arrow array that is being built for it.
cdef struct Column:
    Kind kind
    int width
    bint is_unsigned
    int size
    int scale
    JsonStyle json_style
    bint exact
    const char* unlabelled
    Charset charset
    Column* labels
    Column* child  # A set's members, or a dictionary's entries.
    int64_t length
    int64_t nulls
    int64_t zero_dates
    Buffer validity  # Reaches only as far as the last null.
    Buffer values  # Offsets into `data` or `child` if `width` is 0.
    Buffer data

cdef struct Table:
    Column* columns
    int count

# How a value is framed in a row: as a `Cell` of model/column_formats.py says.
cdef struct Framing:
    int size
    int prefix
    bint legacy
    bint json
    bint compressed

# A row's position in the binlog. A serial changes whenever its text does.
cdef struct Origin:
    int64_t pos, row, ts, server_id
    int64_t file_serial, gtid_serial
    Buffer file
    Buffer gtid
    int64_t committed  # In microseconds. It is 0 if the transaction has no GTID event.

# One table's decoded row images.
cdef struct Images:
    void* owner
    Table* rows
    Table* origin
    Buffer ops
    Buffer lacking  # A byte for each cell, as far as the last one that an image lacked.
    int64_t file_serial, gtid_serial
    int64_t transaction
    int64_t fed  # The bytes of the events that were decoded into these rows.
    bint defers  # Later events go to `deferred`, until the rows are taken.
    Buffer deferred

# Precedes a rows event that is set aside: its file's name, its GTID and its body follow.
cdef struct Deferred:
    int code
    Py_ssize_t size
    Origin origin

# The newest table map of one table.
cdef struct TableMap:
    TableMap* next
    Buffer body
    Py_ssize_t name_size
    int64_t generation  # The decoder's generation in which `framings` and `images` were set.
    Buffer framings
    Images* images  # NULL if the table is not followed.

cdef struct TableNumber:
    int64_t number
    TableMap* map

# Transactions with consecutive GTIDs.
cdef struct GtidRun:
    char source[80]
    unsigned long long first, last

# Arrow's C data interface.
cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept nogil
    void* private_data
