"""Runs some of a GPU's groups of stages on the worker's own core."""

import numpy as np

from gpupkt._engine.clock cimport monotonic_ns

from gpupkt._packet.abi import LAUNCH_WORD

cdef int DATA_ROOM = LAUNCH_WORD.data_room

# A core takes a packet through the stages about this many times as fast as one of a GPU's threads. So it ends
# such a batch first whatever the stages do, and needs no launch.
cdef int SMALL_BATCH = 64


cdef class CoreRunner:
    """For each of the GPU's groups, `spans` has the first and the end of the executor's own, or zeros."""

    def __init__(self, Executor executor, list spans, Source source, Claim claim):
        self.executor, self.spans, self.source, self.claim = executor, np.array(spans, np.intc), source, claim
        self.first_group = [end > 0 for _, end in spans].index(True)

    cdef bint has(self, int group) noexcept nogil:
        return self.spans[group, 1] > 0

    cdef bint is_quicker(self, Batch* batch) noexcept nogil:
        """For stages with no state. A rival may be writing their tables in the GPU's memory."""
        return batch.count <= SMALL_BATCH and not self.claim.rival_count and self.source.is_on_host()

    cdef int64_t run(self, int slot, int group, Batch* batch, bint resume, int64_t data_room) except -1 nogil:
        """Returns how long it took."""
        cdef int64_t began = monotonic_ns()
        cdef int own
        self.executor.first, self.executor.end = self.spans[group, 0], self.spans[group, 1]
        for own in range(self.executor.first, self.executor.end):
            self.executor.arguments[slot, own, DATA_ROOM] = data_room
        self.executor.launch(slot, batch, resume)
        self.packets += batch.count * (group == self.first_group)
        return monotonic_ns() - began
