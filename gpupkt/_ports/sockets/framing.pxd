"""How messages are told apart in a byte stream."""

from libc.stdint cimport uint8_t, uint64_t


# Cython makes one from a `tcp.Framing`.
cdef struct Framing:
    size_t prefix  # the bytes of the length before each message; 0 if all are `longest` bytes long
    bint big_endian
    size_t longest


cdef inline uint64_t read_length(Framing* framing, const uint8_t* at) noexcept nogil:
    cdef uint64_t length = 0
    cdef size_t i
    for i in range(framing.prefix):
        length = length << 8 | at[i if framing.big_endian else framing.prefix - 1 - i]
    return length if framing.prefix else framing.longest


cdef inline void write_length(Framing* framing, uint8_t* at, uint64_t length) noexcept nogil:
    cdef size_t i
    for i in range(framing.prefix):
        at[framing.prefix - 1 - i if framing.big_endian else i] = <uint8_t>(length >> 8 * i)
