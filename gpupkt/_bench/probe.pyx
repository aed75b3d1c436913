"""The receiving pipeline's output, which counts every packet and keeps a random sample of them."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from gpupkt._engine.batch cimport Batch, total_length
from gpupkt._engine.clock cimport monotonic_ns
from gpupkt._engine.hook cimport BatchHook, PacketDesc
from gpupkt._engine.port cimport Sink, Source

from gpupkt._bench import traffic

cdef int STAMP_AT = traffic.STAMP_AT

cdef enum:
    ORDINAL
    LENGTH
    LATENCY
    WHOLE_AT
    FACTS

cdef enum:
    WHOLE_BYTES = 256 << 10


cdef class ProbeSink(Sink):
    """One receive queue's. It reads no packet but the samples, which may lie on a GPU.

    With `onward`, mbufs go on to that sink and `circling` of them come round in order. They carry no
    stamp, so a sample's latency is its lap. `delivered[0]` follows the count of packets.
    """

    cdef BatchHook tap
    cdef Sink onward
    cdef cython.pythread_type_lock guard
    cdef int64_t[::1] delivered
    cdef int64_t circling, packets, bytes, last
    cdef int64_t stride, due, lap_began
    cdef uint64_t random
    cdef int samples
    cdef tuple filling, spare  # the arrays of the next three, with their pages in place
    cdef int64_t[:, ::1] facts
    cdef uint8_t[:, ::1] heads
    cdef uint8_t[::1] wholes
    cdef int64_t used

    def __init__(self, Source source, Sink onward, circling, delivered, int capacity, int64_t longest):
        self.tap = BatchHook()
        self.tap.source, self.onward, self.circling, self.delivered = source, onward, circling, delivered
        self.mbufs = True  # or the engine would fetch every packet's bytes
        self.reasons = [] if onward is None else onward.reasons
        self.filling, self.spare = [
            (
                np.full((capacity, FACTS), 0, np.int64),
                np.full((capacity, traffic.SHORTEST), 0, np.uint8),
                np.full(max(longest, WHOLE_BYTES), 0, np.uint8),
            )
            for _ in range(2)
        ]
        self.facts, self.heads, self.wholes = self.filling
        self.stride, self.random = 1, 0x9E3779B97F4A7C15

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        cdef int64_t now = monotonic_ns()
        cdef int count = batch.count - first
        cdef Batch part = batch[0]
        if self.onward is not None:
            count = self.onward.send(batch, first)
            self.refusal = self.onward.refusal
            if count <= 0:
                return count
        self.guard.acquire()
        try:
            while self.due < self.packets + count:
                self.visit(batch, first + self.due - self.packets, now)
            self.packets += count
            self.bytes += total_length(batch, first, first + count)
            self.last, self.delivered[0] = now, self.packets
        finally:
            self.guard.release()
        if batch.mbufs and self.onward is None:
            part.handle, part.count = batch.handle + first, count
            self.tap.source.release(&part)
        return count

    cdef int visit(self, Batch* batch, int index, int64_t now) except -1 nogil:
        if self.samples == self.facts.shape[0]:
            self.due, self.lap_began = 1LL << 62, 0
        elif self.circling and not self.lap_began:
            self.due, self.lap_began = self.due + self.circling, now
        else:
            self.keep(batch, index, now)
            self.due, self.lap_began = self.due + self.gap(), 0
        return 0

    cdef int keep(self, Batch* batch, int index, int64_t now) except -1 nogil:
        cdef PacketDesc seen
        cdef int64_t* facts = &self.facts[self.samples, 0]
        cdef uint8_t* head = &self.heads[self.samples, 0]
        cdef int64_t sent = self.lap_began
        self.tap.read_packet(batch, index, &seen)
        memcpy(head, seen.data, min(<int64_t>seen.length, <int64_t>self.heads.shape[1]))
        if not self.circling:
            memcpy(&sent, head + STAMP_AT, 8)
        facts[ORDINAL], facts[LENGTH], facts[LATENCY], facts[WHOLE_AT] = self.due, seen.length, now - sent, -1
        if self.used + seen.length <= self.wholes.shape[0]:
            memcpy(&self.wholes[self.used], seen.data, seen.length)
            facts[WHOLE_AT] = self.used
            self.used += seen.length
        self.samples += 1
        return 0

    cdef int64_t gap(self) noexcept nogil:
        """`stride` on average. A fixed gap would keep meeting the same place in a batch."""
        self.random = self.random * 6364136223846793005ULL + 1442695040888963407ULL
        return 1 + (self.random >> 24) % (2 * self.stride - 1)

    def counts(self):
        """Packets, bytes, and the monotonic time in nanoseconds at which the last of them came."""
        with nogil:
            self.guard.acquire()
        cdef int64_t packets = self.packets, size = self.bytes, last = self.last
        self.guard.release()
        return packets, size, last

    def take(self, int64_t stride):
        """The samples since the last call. From now on, one packet in `stride` is a sample."""
        cdef int64_t[:, ::1] next_facts = self.spare[0]
        cdef uint8_t[:, ::1] next_heads = self.spare[1]
        cdef uint8_t[::1] next_wholes = self.spare[2]
        with nogil:
            self.guard.acquire()  # the worker waits meanwhile, which would show in its packets' latency
        cdef int64_t samples = self.samples, used = self.used
        self.facts, self.heads, self.wholes = next_facts, next_heads, next_wholes
        self.samples, self.used, self.stride = 0, 0, max(stride, 1)
        if not self.lap_began:
            self.due = self.packets + self.gap() - 1
        self.guard.release()
        self.filling, self.spare = self.spare, self.filling
        facts, heads, wholes = [each[:n].copy() for each, n in zip(self.spare, (samples, samples, used))]
        ordinals, lengths, latencies, places = facts.T
        kept = {i: wholes[places[i]:places[i] + lengths[i]] for i in np.flatnonzero(places >= 0).tolist()}
        return traffic.SampledPackets(ordinals, lengths, latencies, heads, kept)
