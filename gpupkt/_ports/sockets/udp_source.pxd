cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from posix.uio cimport iovec

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.memory cimport Arena
from gpupkt._engine.port cimport Source
from gpupkt._ports.sockets.linux cimport mmsghdr

cdef enum:
    MOST_READS = 64


cdef struct Peer:
    uint32_t size  # 0 for none
    uint8_t address[28]  # a sockaddr_in or sockaddr_in6
    uint8_t asked[16]  # the host's own address that it sent to, or zeros


# One of these lies before the bytes of each read: a datagram, or several that GRO coalesced.
cdef struct GroBuffer:
    uint64_t end  # the arena's position after it
    int64_t time
    uint32_t length
    uint32_t gso_size  # the length of each datagram but the last
    Peer peer


cdef class UdpSource(Source):
    cdef object port, sock
    cdef int fd
    cdef Arena arena
    cdef mmsghdr headers[MOST_READS]
    cdef iovec slots[MOST_READS]
    cdef Peer peers[MOST_READS]
    cdef uint64_t controls[MOST_READS][16]
    cdef GroBuffer* buffers[MOST_READS]
    cdef int burst, count, index
    cdef uint32_t offset  # how much of `buffers[index]` has been lent
    cdef bint answers, gro
    cdef uint64_t dropped  # by the socket, whose own count has 32 bits
    cdef object final_missed  # None until it is abandoned
    cdef Peer latest
    cdef cython.pythread_type_lock latest_lock

    cdef int read(self, int limit) except -1 nogil
    cdef void read_controls(self, GroBuffer* gro, int index, int64_t now) noexcept nogil
    cdef void latest_sender(self, Peer* peer) noexcept nogil
    cdef Peer* sender_of(self, Batch* batch, int index) noexcept nogil
