from libc.stdint cimport int64_t, uint64_t

from gpupkt._engine.batch cimport Batch
from gpupkt._ports.sockets.sink cimport SocketSink


cdef class QdiscSink(SocketSink):
    cdef int fd
    cdef int rejected  # the index of that drop reason
    cdef bint backpressure
    cdef bint retrying  # the kernel has dropped the next packet before
    cdef bint discarding  # the queue was thrown away, and has not moved since
    cdef public object is_congested  # None, or a function: whether anybody's packets are queued
    cdef public object is_unresolved  # likewise: whether the next hop has yet to answer
    cdef object has_room_elsewhere  # see `heed`
    cdef int burst  # the most messages in one call
    cdef bint has_sent  # packets have left since the queue was last thrown away
    cdef int sndbuf, max_sndbuf  # SO_SNDBUF, and the most that it may be
    cdef int queued  # the kernel's charge for the packets that have not left, when it was last asked
    cdef int full_with
    cdef int64_t full_at, still_full_at, moved_at, refused_at
    cdef unsigned int rejected_length  # a length that the kernel has gone on refusing, or 0
    cdef readonly uint64_t taken, taken_bytes, refusals
    cdef readonly uint64_t partial_sends  # sendmmsg does not say whether a refusal ended them
    cdef readonly int most_segments  # that one GSO packet has had
    cdef uint64_t held, held_bytes  # taken since the queue last moved
    cdef uint64_t lost, lost_bytes

    cdef bint has_room(self) noexcept nogil
    cdef int took(self, Batch* batch, int first, int count) noexcept nogil
    cdef int not_taken(self, int error, unsigned int length) except -1 nogil
    cdef int is_rejected(self, unsigned int length) except -1 nogil
    cdef bint was_discarded(self) noexcept nogil
    cdef bint lacks_next_hop(self) noexcept with gil
    cdef void poll_queue(self) noexcept nogil
    cdef void resize(self, int64_t sndbuf) noexcept nogil
