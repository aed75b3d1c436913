"""The base of sinks that send through a qdisc: it does not overfill that, and knows what left.

A socket is charged for each packet until the driver is done with it, so its send buffer bounds its share of
the queue. With backpressure a sink keeps that share to a few milliseconds of the link's time, as TCP does. A
longer queue overflows, or makes CoDel and its kin drop packets without telling the sender.
"""

import socket

from libc.errno cimport EAGAIN, ENOBUFS
from libc.limits cimport INT_MAX

from gpupkt._engine.batch cimport total_length
from gpupkt._engine.clock cimport monotonic_ns
from gpupkt._ports.sockets.linux cimport SIOCOUTQ, SO_SNDBUF, SO_SNDBUFFORCE, SOL_SOCKET, ioctl, setsockopt

cdef enum:
    MIN_SNDBUF = 4 << 10
    FIRST_SNDBUF = 64 << 10  # for a sink that cannot wait: within what may await a neighbour's address

# SO_SNDBUF doubles if half of it drains sooner than the first, and halves if later than the second.
cdef int64_t QUICK_NS = 500_000
cdef int64_t SLOW_NS = 1_500_000
cdef int64_t STALL_NS = 500_000_000


cdef class QdiscSink(SocketSink):
    def __init__(self, port, sock, bint backpressure, dict explanations):
        """The socket's send buffer is the most that it may use."""
        self.live, self.fd, self.backpressure = True, sock.fileno(), backpressure
        self.max_sndbuf = sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) // 2
        self.rejected, self.most_segments, self.burst = len(explanations), 1, INT_MAX
        self.resize(MIN_SNDBUF if backpressure else FIRST_SNDBUF)
        super().__init__(port, explanations | {
            "rejected": "the queueing discipline, a traffic filter or the driver would not take them",
        })

    def heed(self, has_room, int burst):
        """With backpressure, it sends a burst only if a queue that SO_SNDBUF does not bound has room."""
        if self.backpressure:
            self.has_room_elsewhere, self.burst = has_room, burst

    cdef bint has_room(self) noexcept nogil:
        """With backpressure, a full sink waits for half its queue to go, and sizes SO_SNDBUF by how long."""
        if self.has_room_elsewhere is not None:
            with gil:
                if not self.has_room_elsewhere():
                    return False
        if not self.full_at:
            return True
        self.poll_queue()
        cdef int64_t now = monotonic_ns()
        if self.queued > self.full_with // 2:
            self.still_full_at = now
            return False
        # A driver that gives back everything at once, however late, was left idle meanwhile.
        if self.discarding:
            self.resize(MIN_SNDBUF)
        elif now - (self.full_at if self.queued else self.still_full_at) < QUICK_NS:
            self.resize(2 * <int64_t>self.sndbuf)
        elif self.still_full_at - self.full_at > SLOW_NS:
            self.resize(self.sndbuf // 2)
        self.full_at = 0
        return True

    cdef int took(self, Batch* batch, int first, int count) noexcept nogil:
        """Notes the packets that the kernel accepted, and returns their number."""
        cdef uint64_t size = total_length(batch, first, first + count)
        self.taken, self.taken_bytes = self.taken + count, self.taken_bytes + size
        self.held, self.held_bytes = self.held + count, self.held_bytes + size
        self.refused_at, self.retrying = 0, False
        if batch.length[first] >= self.rejected_length:
            self.rejected_length = 0
        self.poll_queue()
        return count

    cdef int not_taken(self, int error, unsigned int length) except -1 nogil:
        """What `send` returns after EAGAIN, EINTR or ENOBUFS, which is the kernel dropping the packet."""
        cdef bint dropped = error == ENOBUFS, alone = not self.queued
        self.refusals += dropped
        self.poll_queue()
        if dropped and (alone or not self.queued) and (not self.backpressure or self.is_rejected(length)):
            self.refused_at, self.retrying = 0, False
            return self.refuse(self.rejected)
        if self.queued and self.backpressure and (dropped or error == EAGAIN):
            self.full_at = self.still_full_at = monotonic_ns()
            self.full_with = 0 if self.retrying else self.queued  # its own fragments may be what is queued
            self.retrying = dropped
            if dropped:
                self.resize(self.queued // 4)
        return 0

    cdef int is_rejected(self, unsigned int length) except -1 nogil:
        """With none of ours in its way, either others fill the queue or a dropped packet will never pass."""
        cdef int64_t now = monotonic_ns()
        cdef bint congested = False
        if 0 < self.rejected_length <= length:
            return True
        self.refused_at = self.refused_at or now
        if now - self.refused_at < STALL_NS:
            return False
        if not self.queued and self.is_congested is not None:
            with gil:
                congested = self.is_congested()
        self.refused_at = now
        if not congested:
            self.rejected_length = max(length, 1u)
        return not congested

    cdef bint was_discarded(self) noexcept nogil:
        """Whether a queue that stood still for long has been thrown away, not sent."""
        return False

    cdef bint lacks_next_hop(self) noexcept with gil:
        return self.is_unresolved is not None and self.is_unresolved()

    cdef void poll_queue(self) noexcept nogil:
        cdef int before = self.queued
        ioctl(self.fd, SIOCOUTQ, &self.queued)
        if self.queued and self.queued >= before:
            self.moved_at = self.moved_at or monotonic_ns()
            return
        cdef bint stalled = self.moved_at and monotonic_ns() - self.moved_at > STALL_NS
        cdef bint doubtful = stalled or (self.held and not self.has_sent)
        if (stalled and self.was_discarded()) or (doubtful and self.lacks_next_hop()):
            self.lost, self.lost_bytes = self.lost + self.held, self.lost_bytes + self.held_bytes
            self.discarding, self.has_sent = True, False
            ioctl(self.fd, SIOCOUTQ, &self.queued)
        elif self.held:
            self.discarding, self.has_sent = False, True
            self.resize(self.sndbuf if self.backpressure else self.max_sndbuf)
        self.held = self.held_bytes = self.moved_at = 0

    cdef void resize(self, int64_t sndbuf) noexcept nogil:
        cdef int size = min(max(sndbuf, <int64_t>MIN_SNDBUF), <int64_t>self.max_sndbuf)
        if size != self.sndbuf and setsockopt(self.fd, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof(size)):
            setsockopt(self.fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size))
        self.sndbuf = size

    cdef int flush(self) except -1 nogil:
        if self.queued:
            self.poll_queue()
        return self.queued

    def taken_by_peer(self):
        """Those of `taken` whose way is known: (the peer, the address that they came from, their number)."""
        return []

    def count_as_lost(self, packets, size):
        self.lost, self.lost_bytes = self.lost + packets, self.lost_bytes + size

    def unsent(self):
        return self.lost + self.held, self.lost_bytes + self.held_bytes
