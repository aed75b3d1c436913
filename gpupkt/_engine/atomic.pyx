"""The one atomic operation that Python code needs in order to share a table with running workers."""

from libc.stdint cimport uint32_t, uint64_t

cdef extern from *:
    uint32_t swap32 "__sync_val_compare_and_swap"(uint32_t*, uint32_t, uint32_t)
    uint64_t swap64 "__sync_val_compare_and_swap"(uint64_t*, uint64_t, uint64_t)


def compare_exchange(size_t address, int size, uint64_t expected, uint64_t value):
    """Stores `value` in the 4 or 8 bytes at `address` if they hold `expected`. Returns whether they did."""
    if size == 4:
        return swap32(<uint32_t*>address, expected, value) == <uint32_t>expected
    return swap64(<uint64_t*>address, expected, value) == expected
