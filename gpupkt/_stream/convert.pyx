"""Converts a payload's samples on the CPU."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef union Single:
    float value
    uint32_t bits


cdef inline uint16_t half_bits(uint32_t single) noexcept nogil:
    """Rounds a float32 to the nearest float16, ties to even."""
    cdef uint32_t sign = single >> 16 & 0x8000, size = single & 0x7FFFFFFF
    cdef Single small
    if size >= 0x47800000:  # 65,536 or more, or not a number
        return sign | (0x7E00 if size > 0x7F800000 else 0x7C00)
    if size < 0x38800000:  # subnormal: beside a half, the unit of the last place is 2**-24
        small.bits = size
        small.value += <float>0.5
        return sign | (small.bits - 0x3F000000)
    return sign | (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13


cdef inline int64_t component(Conversion how, const uint8_t* source, int64_t j) noexcept nogil:
    cdef int64_t value = 0, sign = <int64_t>how.is_signed << (how.bits - 1)
    cdef int k, width = how.bits // 8
    if how.bits == 4:
        value = source[j >> 1] >> 4 * ((j & 1) ^ how.big_endian) & 15
    for k in range(width):
        value |= <int64_t>source[j * width + k] << 8 * (width - 1 - k if how.big_endian else k)
    return (value ^ sign) - sign


cdef inline void each(Conversion how, const uint8_t* source, uint8_t* target, int64_t size) noexcept nogil:
    cdef int64_t j, value
    cdef Single single
    for j in range(size * 8 // how.bits):
        value = component(how, source, j)
        if how.to_float:
            single.value = <float><int>value if how.is_signed or how.bits < 32 else <float>value
            value = single.bits
        if how.half:
            value = half_bits(value)
        if how.size == 1:
            target[j] = value
        elif how.size == 2:
            (<uint16_t*>target)[j] = value
        elif how.size == 4:
            (<uint32_t*>target)[j] = value
        else:
            (<uint64_t*>target)[j] = value


cdef void convert(Conversion* how, const uint8_t* source, uint8_t* target, int64_t size) noexcept nogil:
    cdef bint common = how.is_signed and how.to_float and how.size == 4
    # Constant arguments let the compiler vectorise the usual cases.
    if how.bits == 8 * how.size and not (how.big_endian or how.to_float):
        memcpy(target, source, size)
    elif common and how.bits == 8:
        each(Conversion(8, True, False, True, False, 4), source, target, size)
    elif common and how.bits == 16 and how.big_endian:
        each(Conversion(16, True, True, True, False, 4), source, target, size)
    elif common and how.bits == 16:
        each(Conversion(16, True, False, True, False, 4), source, target, size)
    else:
        each(how[0], source, target, size)
