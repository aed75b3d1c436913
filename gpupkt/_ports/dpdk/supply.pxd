cimport cython
from libc.stdint cimport uint8_t, uint32_t

from gpupkt.dpdk._rte cimport rte_mbuf, rte_mempool

cdef enum:
    MOST_POOLS = 20


@cython.final
cdef class Supply:
    cdef readonly unsigned data_room
    cdef list owned
    cdef rte_mempool* pools[MOST_POOLS]
    cdef int count
    cdef readonly object shortage  # the error that ended its growth, or None
    cdef bint exhausted

    cdef bint grow(self) noexcept nogil
    cdef bint fresh(self, rte_mbuf** mbufs, unsigned count) noexcept nogil
    cdef rte_mbuf* packet(self, const uint8_t* data, uint32_t length) noexcept nogil
    cdef rte_mbuf* copy(self, const rte_mbuf* original) noexcept nogil
    cdef bint any_out(self) noexcept nogil
