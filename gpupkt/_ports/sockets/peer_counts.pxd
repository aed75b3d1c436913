from libc.stdint cimport uint64_t

from gpupkt._ports.sockets.udp_source cimport Peer

cdef enum:
    SLOT_BITS = 12


cdef class PeerCounts:
    cdef Peer hosts[1 << SLOT_BITS]
    cdef uint64_t packets[1 << SLOT_BITS]

    cdef void add(self, const Peer* peer, int packets) noexcept nogil
