"""Copies some of a batch's packets to the rows of an array, and changed rows back to their buffers."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np

from gpupkt._engine.batch cimport Batch, BatchStorage, append
from gpupkt._engine.headroom cimport CEILING, FLOOR
from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport Source

from gpupkt._packet import abi

cdef size_t MARGIN = abi.MARGIN, DATA_ROOM = abi.DATA_ROOM


cdef class BatchAccess:
    """`places` are indexes in the batch, and rows are at least as wide as their packets are long.

    `headroom` is the batch's `Launch.headroom`, if `Headroom` moves its packets. `register_memory` lets
    stages use a block. `write_on_gpu(target, source, size)` serves a source that is `on_gpu`.
    """

    cdef Source source
    cdef BatchStorage whole, part
    cdef Memory headroom
    cdef object register_memory, write_on_gpu
    cdef list blocks  # for packets that have outgrown their buffers; the last is in use
    cdef size_t used
    cdef size_t buf_addr, data_off, data_len, buf_len, pkt_len, next

    def __init__(self, Source source, BatchStorage storage, layout, headroom, register_memory, write_on_gpu):
        self.source, self.whole, self.part = source, storage, BatchStorage(storage.capacity)
        self.headroom, self.register_memory, self.write_on_gpu = headroom, register_memory, write_on_gpu
        self.blocks = []
        if layout is not None:
            self.buf_addr, self.data_off, self.data_len = layout.buf_addr, layout.data_off, layout.data_len
            self.buf_len, self.pkt_len, self.next = layout.buf_len, layout.pkt_len, layout.next

    def begin(self):
        """Called for each new batch."""
        self.used = 0

    cdef Batch* described(self, const int64_t[::1] places) except NULL:
        cdef Batch* batch = &self.whole.batch
        cdef Batch* part = &self.part.batch
        cdef int64_t k, i
        part.count, part.mbufs = 0, batch.mbufs
        for k in range(places.shape[0]):
            i = places[k]
            append(part, batch.handle[i], batch.data[i], batch.length[i], 0, 0, 0)
        if batch.mbufs or self.source.on_gpu:
            self.source.describe(part)
        return part

    def gather(self, const int64_t[::1] places, size_t width):
        found = np.empty((places.shape[0], width), np.uint8)
        cdef uint8_t[:, ::1] rows = found
        cdef Batch* part = self.described(places)
        cdef size_t length
        cdef int k
        with nogil:
            for k in range(part.count):
                length = min(part.length[k], width)
                memcpy(&rows[k, 0], part.data[k], length)
                memset(&rows[k, 0] + length, 0, width - length)
        return found

    def scatter(self, const int64_t[::1] places, const uint8_t[:, ::1] rows, const int64_t[::1] lengths):
        """Returns which packets had no room for their new lengths, and so are unchanged."""
        refused = np.zeros(places.shape[0], np.uint8)
        cdef uint8_t[::1] no_room = refused
        cdef Batch* batch = &self.whole.batch
        cdef Batch* part = self.described(places)
        cdef int64_t k, i
        for k in range(part.count):
            i = places[k]
            if lengths[k] == part.length[k] and memcmp(&rows[k, 0], part.data[k], lengths[k]) == 0:
                continue
            if batch.mbufs:
                no_room[k] = not self.write_mbuf(<uint8_t*>batch.handle[i], &rows[k, 0], lengths[k])
            elif lengths[k] <= batch.length[i] or self.make_room(i, lengths[k]):
                self.write(batch.data[i], &rows[k, 0], lengths[k])
            else:
                no_room[k] = True
            if not no_room[k]:
                batch.length[i] = lengths[k]
        return refused.view(bool)

    cdef int write(self, uint8_t* target, const uint8_t* data, size_t size) except -1:
        if self.source.on_gpu:
            self.write_on_gpu(<size_t>target, <size_t>data, size)
        else:
            memcpy(target, data, size)
        return 0

    cdef int write_mbuf(self, uint8_t* mbuf, const uint8_t* data, int64_t length) except -1:
        """Only the last segment changes its length, and that of a chain must keep a byte."""
        cdef uint8_t* last = mbuf
        while pointer(last + self.next):
            last = pointer(last + self.next)
        cdef int64_t change = length - (<uint32_t*>(mbuf + self.pkt_len))[0]
        cdef int64_t size = u16(last + self.data_len) + change
        if change and not (last != mbuf) <= size <= u16(last + self.buf_len) - u16(last + self.data_off):
            return False
        (<uint16_t*>(last + self.data_len))[0], (<uint32_t*>(mbuf + self.pkt_len))[0] = size, length
        while mbuf and length:
            size = min(u16(mbuf + self.data_len), length)
            self.write(pointer(mbuf + self.buf_addr) + u16(mbuf + self.data_off), data, size)
            mbuf, data, length = pointer(mbuf + self.next), data + size, length - size
        return True

    cdef int make_room(self, int64_t i, size_t length) except -1:
        """Gives a packet a longer buffer, with the margins that `Headroom` would."""
        cdef size_t* row = NULL if self.headroom is None else <size_t*>self.headroom.base
        cdef size_t n = self.whole.capacity, size = length
        cdef Memory block = self.blocks[len(self.blocks) - 1] if self.blocks else None
        if row:
            if <size_t>self.whole.batch.data[i] + length <= row[CEILING * n + i]:
                return True
            size = MARGIN + max(length + MARGIN, DATA_ROOM)
        elif self.source.on_gpu:  # it describes a batch as being all in one memory
            return False
        if block is None or self.used + size > block.size:
            block, self.used = Memory(max(size, 2 * block.size if self.blocks else 1 << 20)), 0
            self.blocks.append(block)
            self.register_memory(block)
        cdef uint8_t* start = block.base + self.used
        self.used += (size + 63) // 64 * 64
        self.whole.batch.data[i] = start + (MARGIN if row else 0)
        if row:
            row[FLOOR * n + i], row[CEILING * n + i] = <size_t>start, <size_t>start + size
        return True


cdef inline uint8_t* pointer(uint8_t* place) noexcept:
    return (<uint8_t**>place)[0]


cdef inline int64_t u16(uint8_t* place) noexcept:
    return (<uint16_t*>place)[0]
