"""A source and a sink that call Python once for each burst."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

import numpy as np

from gpupkt._engine.batch cimport Batch, total_length
from gpupkt._engine.port cimport END, REFUSED, Sink
from gpupkt._ports.memory.copying cimport CopyingSource

cdef int FEWEST = 32, MOST = 1 << 20  # packets that are offered at once


cdef class CallingSource(CopyingSource):
    """`fetch(limit)` gives a `Burst`, or None at the end. `lost()` is as `missed`."""

    cdef object fetch, lost
    cdef list packets
    cdef const int64_t[::1] times, wire_lengths, link_types
    cdef Py_ssize_t index
    cdef public bint stopped  # so what it still holds will never be received

    def __init__(self, fetch, lost, bint live):
        super().__init__()
        self.fetch, self.lost, self.live, self.packets = fetch, lost, live, []

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        with gil:
            return self.take(batch, limit)

    cdef int take(self, Batch* batch, int limit) except -1:
        cdef bytes packet
        cdef Py_ssize_t i, first
        if self.index == len(self.packets):
            burst = self.fetch(limit)
            if burst is None:
                return END
            self.times, self.wire_lengths, self.link_types = burst.times, burst.wire_lengths, burst.link_types
            self.packets, self.index = burst.packets, 0
        first = self.index
        for i in range(first, min(first + limit, len(self.packets))):
            packet = self.packets[i]
            if not self.lend_copy(
                batch, packet, len(packet), self.wire_lengths[i], self.times[i], self.link_types[i]
            ):
                break
            self.index += 1
        return self.index - first

    def missed(self):
        return self.lost() + (len(self.packets) - self.index) * self.stopped


cdef class CallingSink(Sink):
    """`offer(packets, times, wire_lengths, link_types)` gives how many it took, or the `~index` of a reason.

    `push()` is as `flush`. If `buffered`, what it takes is `unsent` until that gives 0, or until `confirm`.
    """

    cdef object offer, push
    cdef int offered  # it shrinks while few are taken, since all that are offered are copied
    cdef bint buffered
    cdef int64_t held, held_bytes

    def __init__(self, offer, push, list reasons, bint live, bint buffered):
        self.offer, self.push, self.reasons, self.live = offer, push, reasons, live
        self.offered, self.buffered = MOST, buffered

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        with gil:
            return self.give(batch, first)

    cdef int give(self, Batch* batch, int first) except -1:
        cdef int i, k, taken, count = min(batch.count - first, self.offered)
        cdef list packets = []
        columns = np.empty((3, count), np.int64)
        cdef int64_t[:, ::1] facts = columns
        for k in range(count):
            i = first + k
            packets.append(PyBytes_FromStringAndSize(<char*>batch.data[i], batch.length[i]))
            facts[0, k], facts[1, k], facts[2, k] = batch.time[i], batch.wire_length[i], batch.link_type[i]
        taken = self.offer(packets, *columns)
        self.offered = min(2 * self.offered, MOST) if taken == count else max(2 * taken, FEWEST)
        if taken < 0:
            self.refusal = ~taken
            return REFUSED
        if self.buffered:
            self.held += taken
            self.held_bytes += total_length(batch, first, first + taken)
        return taken

    cdef int flush(self) except -1 nogil:
        if not self.held or self.push is None:
            return 0
        with gil:
            return self.push_on()

    cdef int push_on(self) except -1:
        cdef int left = self.push()
        if not left:
            self.confirm()
        return left

    def confirm(self):
        self.held = self.held_bytes = 0

    def unsent(self):
        return self.held, self.held_bytes
