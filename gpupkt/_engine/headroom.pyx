"""Gives each packet of a batch headroom, tailroom and space for its clones, before stages run."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

import numpy as np

from gpupkt._engine.batch cimport BatchStorage
from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport Source

from gpupkt._engine.memory import prefault
from gpupkt._packet import abi

ROW_COUNT = ROWS

cdef size_t SLACK = 512  # in a GPU's memory for a packet, which it aligns
cdef size_t MARGIN = abi.MARGIN


cdef inline size_t whole_lines(size_t size) noexcept nogil:
    return (size + 63) & ~<size_t>63


@cython.final
cdef class Headroom(BatchHook):
    """Packets that may be resized, or that are read-only, move to a block of the batch's own. Mbufs do not.

    `batches` and `rows` have each slot's storage and `Launch.headroom`. A packet has space for `clones`
    clones. It can grow to `longest` bytes, if that is more than a default mbuf holds, and to a wire length of
    up to `untruncated`.
    `register_memory` is called with each block, so that the device can use it.

    If nothing reads the packets after a GPU's stages, `staging_bytes` is its memory for a batch. A batch
    that fits there is left where it is, and the GPU copies it.
    """

    def __init__(
        self, Source source, list batches, list rows, bint resizes, size_t untruncated, size_t clones,
        size_t longest, register_memory, size_t staging_bytes,
    ):
        self.grown, self.data_room = longest, max(longest + MARGIN, abi.DATA_ROOM) * resizes
        self.source, self.capacity, self.clones = source, batches[0].capacity, clones
        self.resizes, self.staging_bytes, self.owned = resizes, staging_bytes, [batches, rows]
        self.moves, self.margin = (resizes or source.read_only) and not source.mbufs, MARGIN * resizes
        self.register_memory, self.untruncated = register_memory, untruncated * self.moves
        self.own = np.array([<size_t>&(<BatchStorage>each).own for each in batches], np.uintp)
        self.rows = np.array([each.address for each in rows], np.uintp)
        self.blocks, self.sizes = np.zeros(len(rows), np.uintp), np.zeros(len(rows), np.uintp)
        self.unmoved = np.zeros(len(rows), np.uint8)
        for slot in range(len(rows) if source.live or not staging_bytes else 0):
            self.enlarge(slot, self.capacity * (self.buffer_size(64) + self.clone_space(64)))

    cdef int enlarge(self, int slot, size_t size) except -1:
        cdef Memory block = Memory(max(size, 2 * self.sizes[slot]))
        prefault(*block.region)
        self.owned.append(block)
        self.register_memory(block)
        self.blocks[slot], self.sizes[slot] = <size_t>block.base, block.size
        return 0

    cdef size_t room_for(self, size_t length) noexcept nogil:
        """From a packet's start to its ceiling."""
        return max(length + MARGIN, self.data_room) if self.resizes else length

    cdef size_t buffer_size(self, size_t length) noexcept nogil:
        return self.margin + whole_lines(self.room_for(length)) if self.moves else 0

    cdef size_t clone_space(self, size_t length) noexcept nogil:
        return self.clones * whole_lines(max(length, self.grown) + 2 * MARGIN)

    cdef size_t longest(self, Batch* batch, int i) noexcept nogil:
        if self.untruncated and batch.wire_length[i] <= self.untruncated:
            return max(batch.length[i], batch.wire_length[i])
        return batch.length[i]

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        self.unmoved[slot] = self.staging_bytes and self.fits_gpu(batch)
        if not self.unmoved[slot]:
            self.move(slot, batch)
        return True

    cdef bint fits_gpu(self, Batch* batch) noexcept nogil:
        cdef const uint32_t* lengths = batch.wire_length if self.untruncated else batch.length
        cdef size_t each = self.staging_bytes // batch.count
        cdef uint32_t most = 0
        cdef int i
        if self.source.descriptors is not None and self.buffer_size(self.source.longest) + SLACK <= each:
            return True
        for i in range(batch.count):
            most = max(most, lengths[i], batch.length[i])
        return self.buffer_size(most) + SLACK <= each

    cdef void take_descriptors(self, int slot, Batch* batch) noexcept nogil:
        """Gives a batch its own copies of the lent arrays that will change."""
        cdef Batch* own = <Batch*>self.own[slot]
        cdef size_t count = batch.count
        batch.data = <uint8_t**>memcpy(own.data, batch.data, 8 * count)
        if self.resizes:
            batch.wire_length = <uint32_t*>memcpy(own.wire_length, batch.wire_length, 4 * count)
            memcpy(own.length, batch.length, 4 * count)
            memcpy(own.link_type, batch.link_type, 2 * count)
            self.take_sizes(slot, batch)

    cdef void take_sizes(self, int slot, Batch* batch) noexcept nogil:
        """Points a batch at its own lengths and link types, once they have been written."""
        cdef Batch* own = <Batch*>self.own[slot]
        batch.length, batch.link_type = own.length, own.link_type

    cdef int move(self, int slot, Batch* batch) except -1 nogil:
        self.unmoved[slot] = False
        cdef size_t* row = <size_t*>self.rows[slot]
        cdef size_t start, at = 0, n = self.capacity
        cdef int i
        if batch.mbufs:
            self.source.measure(batch)
        elif self.moves and self.source.on_gpu:
            self.source.describe(batch)
        for i in range(batch.count):
            at += self.buffer_size(self.longest(batch, i)) + self.clone_space(self.longest(batch, i))
        if at > self.sizes[slot]:
            with gil:
                self.enlarge(slot, at)
        at = self.blocks[slot]
        if self.moves and self.source.descriptors is not None:
            self.take_descriptors(slot, batch)
        for i in range(batch.count):
            if self.moves:
                start = at + self.margin
                batch.data[i] = <uint8_t*>memcpy(<void*>start, batch.data[i], batch.length[i])
                row[FLOOR * n + i], row[CEILING * n + i] = at, start + self.room_for(self.longest(batch, i))
                at += self.buffer_size(self.longest(batch, i))
            row[SPARE_START * n + i] = row[SPARE * n + i] = at
            at += self.clone_space(self.longest(batch, i))
            row[SPARE_END * n + i] = at
        return 0
