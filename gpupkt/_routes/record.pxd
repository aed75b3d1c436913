from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t


# One route. NumPy knows it as RECORD, in records.py.
cdef struct Record:
    uint64_t high  # the address from its first bit on, so that an IPv4 address fills the upper half
    uint64_t low
    int32_t hop  # an index into the table's next hops
    uint32_t line
    uint8_t length
    uint8_t version  # 4 or 6
