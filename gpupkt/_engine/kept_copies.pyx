"""A core's copies of packets that come round again, which it restores only as far as stages have written."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

import numpy as np

from gpupkt._engine.batch cimport Batch, total_length
from gpupkt._engine.headroom cimport CEILING, FLOOR, Headroom
from gpupkt._engine.hook cimport BatchHook
from gpupkt._engine.memory cimport Memory

cdef enum:
    LINE = 64  # of the cache

MOST_BYTES = 256 << 20


def hook_for(Headroom headroom, depth):
    """What stands in for a `Headroom` whose worker has one batch in flight. `depth` is its `Launch.depth`."""
    if not (headroom.moves and headroom.source.repeats) or headroom.clones:
        return headroom
    cdef Batch* every = &headroom.source.descriptors.batch
    if headroom.resizes and total_length(every, 0, every.count) <= <size_t>2 * LINE * every.count:
        return headroom  # whose few buffers stay in the cache
    cdef size_t size = 0
    cdef int i
    for i in range(every.count):
        size += max(headroom.buffer_size(headroom.longest(every, i)), <size_t>LINE)
    return KeptCopies(headroom, depth, size) if size + <size_t>LINE * every.count <= MOST_BYTES else headroom


cdef class KeptCopies(BatchHook):
    """There is one for each descriptor that the source lends."""

    cdef Headroom headroom
    cdef Memory block
    cdef Memory heads  # each packet's first line, since these are read faster side by side
    cdef size_t[::1] starts
    cdef int64_t[::1] depth

    def __init__(self, Headroom headroom, depth, size_t size):
        cdef Batch* every = &headroom.source.descriptors.batch
        cdef int i
        self.source, self.headroom, self.depth = headroom.source, headroom, depth
        self.block, self.starts = Memory(size), np.empty(every.count, np.uintp)
        self.heads = Memory(<size_t>LINE * every.count)
        cdef uint8_t* start = self.block.base + headroom.margin
        with nogil:
            for i in range(every.count):
                self.starts[i] = <size_t>memcpy(start, every.data[i], every.length[i])
                memcpy(self.heads.base + <size_t>LINE * i, start, LINE)
                start += max(headroom.buffer_size(headroom.longest(every, i)), <size_t>LINE)

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        cdef uint8_t** originals = batch.data
        cdef size_t first = originals - self.source.descriptors.batch.data
        cdef uint8_t** copies = <uint8_t**>&self.starts[first]
        cdef uint8_t* heads = self.heads.base + LINE * first
        cdef int64_t depth = self.depth[0] - <int64_t>self.headroom.margin
        cdef size_t* row = <size_t*>self.headroom.rows[slot]
        cdef size_t start
        cdef int i, count = batch.count, n = self.headroom.capacity
        if depth > LINE:
            for i in range(count):
                memcpy(copies[i], originals[i], min(batch.length[i], depth))
        else:
            for i in range(count):
                memcpy(copies[i], heads + LINE * i, LINE)
        batch.data = copies
        if self.headroom.resizes:
            self.headroom.take_descriptors(slot, batch)
            for i in range(count):
                start = <size_t>copies[i]
                row[FLOOR * n + i] = start - self.headroom.margin
                row[CEILING * n + i] = start + self.headroom.room_for(self.headroom.longest(batch, i))
        return True
