"""Gives each packet of a batch headroom, tailroom and space for its clones, before stages run."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

import numpy as np

from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport Source

from gpupkt._engine.memory import prefault

ROW_COUNT = ROWS

cdef size_t SLACK = 512  # in a GPU's memory for a packet, which it aligns
cdef size_t LONGEST_UNTRUNCATED = 256 << 10


cdef inline size_t whole_lines(size_t size) noexcept nogil:
    return (size + 63) & ~<size_t>63


@cython.final
cdef class Headroom(BatchHook):
    """Packets that may be resized, or that are read-only, move to a block of the batch's own. Mbufs do not.

    `rows` has a `Launch.headroom` for each slot. A packet has space for `clones` clones.
    It can grow to `longest` bytes, if that is more than a default mbuf holds.
    `register_memory` is called with each block, so that the device can use it.

    If nothing reads the packets after a GPU's stages, `staging_bytes` is its memory for a batch. A batch
    that fits there is left where it is, and the GPU copies it.
    """

    def __init__(
        self, Source source, list rows, int capacity, bint resizes, bint untruncates, size_t clones,
        size_t longest, register_memory, size_t staging_bytes,
    ):
        self.grown, self.data_room = longest, max(longest + MARGIN, <size_t>DATA_ROOM)
        self.source, self.capacity, self.clones = source, capacity, clones
        self.register_memory, self.untruncates = register_memory, untruncates
        self.resizes, self.staging_bytes, self.owned = resizes, staging_bytes, [rows]
        self.moves = (resizes or source.read_only) and not source.mbufs
        self.rows = np.array([each.address for each in rows], np.uintp)
        self.blocks, self.sizes = np.zeros(len(rows), np.uintp), np.zeros(len(rows), np.uintp)
        self.unmoved = np.zeros(len(rows), np.uint8)
        for slot in range(len(rows) if source.live or not staging_bytes else 0):
            self.enlarge(slot, capacity * (self.buffer_size(64) + self.clone_space(64)))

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
        return MARGIN * self.resizes + whole_lines(self.room_for(length)) if self.moves else 0

    cdef size_t clone_space(self, size_t length) noexcept nogil:
        return self.clones * whole_lines(max(length, self.grown) + 2 * MARGIN)

    cdef size_t longest(self, Batch* batch, int i) noexcept nogil:
        if self.untruncates and self.moves and batch.wire_length[i] <= LONGEST_UNTRUNCATED:
            return max(batch.length[i], batch.wire_length[i])
        return batch.length[i]

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        if not (self.staging_bytes and self.leave(slot, batch)):
            self.move(slot, batch)
        return True

    cdef bint leave(self, int slot, Batch* batch) noexcept nogil:
        """Gives each packet room around it that only its copy will have. False if one is too long."""
        cdef size_t* row = <size_t*>self.rows[slot]
        cdef const uint32_t* lengths = batch.wire_length if self.untruncates else batch.length
        cdef uint32_t most = 0
        cdef int i, n = self.capacity
        for i in range(batch.count):
            most = max(most, lengths[i], batch.length[i])
        if (self.buffer_size(most) + SLACK) * batch.count > self.staging_bytes:
            return False
        for i in range(batch.count if self.resizes else 0):
            row[FLOOR * n + i] = <size_t>batch.data[i] - MARGIN
            row[CEILING * n + i] = <size_t>batch.data[i] + self.room_for(self.longest(batch, i))
        self.unmoved[slot] = True
        return True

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
        if self.moves and self.source.lends_descriptors:
            batch.data = <uint8_t**>memcpy(row + MOVED * n, batch.data, batch.count * sizeof(size_t))
        for i in range(batch.count):
            if self.moves:
                start = at + MARGIN * self.resizes
                batch.data[i] = <uint8_t*>memcpy(<void*>start, batch.data[i], batch.length[i])
                row[FLOOR * n + i], row[CEILING * n + i] = at, start + self.room_for(self.longest(batch, i))
                at += self.buffer_size(self.longest(batch, i))
            row[SPARE_START * n + i] = row[SPARE * n + i] = at
            at += self.clone_space(self.longest(batch, i))
            row[SPARE_END * n + i] = at
        return 0
