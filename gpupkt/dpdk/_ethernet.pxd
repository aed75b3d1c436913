from libc.stdint cimport uint16_t

from gpupkt.dpdk._channel cimport Channel
from gpupkt.dpdk._mempool cimport Mempool
from gpupkt.dpdk._rte cimport rte_mbuf

cdef enum:
    SMALLEST_BURST = 32  # vector drivers round a request down to a multiple of 4 to 32


cdef class EthernetPort(Channel):
    cdef uint16_t id
    cdef readonly str driver
    cdef readonly Mempool pool
    cdef readonly object _devargs
    cdef list held  # the pool and rings that it depends on
    cdef bint owns_pool
    cdef bint plugged  # we added the device, so we remove it
    cdef bint started
    cdef bint loops  # what was sent waits in rings that go when the device does
    cdef bint queued
    cdef bint has_sent
    cdef readonly unsigned _tx_descriptors  # how many mbufs it can keep after they are sent
    cdef readonly unsigned _reserve  # free mbufs needed for each packet that is asked for
    cdef rte_mbuf* early[SMALLEST_BURST]  # received in a burst that was larger than the request
    cdef unsigned early_first
    cdef unsigned early_count

    cdef plug(self)
    cdef start(self, Mempool pool, uint16_t descriptors, unsigned mtu, bint promiscuous)
    cdef unsigned burst(self, rte_mbuf** mbufs, unsigned limit) noexcept nogil
