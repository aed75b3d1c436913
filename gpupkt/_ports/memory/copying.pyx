"""The base of the sources that lend copies of packets, so that a GPU need register only their arena."""

from libc.string cimport memcpy

from gpupkt._engine.batch cimport append
from gpupkt._engine.clock cimport sleep_ns

from gpupkt._packet.frames import LONGEST_MESSAGE


cdef class CopyingSource(Source):
    """A packet's handle is the arena's position after it."""

    def __init__(self):
        self.arena = Arena(2 * LONGEST_MESSAGE + 4096)

    cdef bint lend_copy(
        self, Batch* batch, const uint8_t* packet, uint32_t length, uint32_t wire_length, int64_t time,
        uint16_t link_type,
    ) noexcept nogil:
        """False if there is no room until earlier packets come back."""
        if self.arena.head == self.arena.tail:
            self.arena.head = self.arena.tail = 0  # the start is the most likely to be in the cache
        cdef uint8_t* data = self.arena.take(max(length, 1u))  # or the arena would seem to have none out
        if data:
            memcpy(data, packet, length)
            append(batch, self.arena.head, data, length, wire_length, time, link_type)
        return data != NULL

    cdef int release(self, Batch* batch) except -1 nogil:
        self.arena.give_back(batch.handle[batch.count - 1])
        return 0

    cdef void idle(self) noexcept nogil:
        sleep_ns(100_000)

    def regions(self):
        return [self.arena.region]
