"""Reads mbufs for the GPU, which then needs one PCIe read for a packet and not two.

A core does that more slowly than the GPU, so it takes only as much of each batch as it has time to spare for.
But it takes all that a driver has just filled: a GPU's read would take those from its cache.
"""

from gpupkt._engine.clock cimport monotonic_ns

cdef enum:
    WHOLE = 16  # steps of the share
    BATCHES = 16  # between changes to it
    SLACK = 20  # it aims to wait for the GPU for one part in so many of its time


cdef class MbufPrefetcher(MbufReader):
    def __init__(self, layout, bint fills_mbufs):
        super().__init__(layout)
        self.share = self.least = WHOLE * fills_mbufs

    cdef int describe(self, Batch* batch) noexcept nogil:
        """Returns how many it has read."""
        cdef int count = min((batch.count * self.share // WHOLE + 31) // 32 * 32, batch.count)
        self.read(batch, count)
        self.waiting_since, self.batches = 0, self.batches + 1
        if self.batches == BATCHES:
            self.adapt()
        return count

    cdef void note_wait(self, bint waiting) noexcept nogil:
        """Called each time that the worker polls the GPU."""
        if waiting:
            self.waiting_since = self.waiting_since or monotonic_ns()
        elif self.waiting_since:
            self.waited, self.waiting_since = self.waited + monotonic_ns() - self.waiting_since, 0

    cdef void adapt(self) noexcept nogil:
        cdef int64_t now = monotonic_ns()
        cdef int step = 1 if self.waited * SLACK > now - self.began else -1
        self.share = min(max(self.share + step, self.least), WHOLE)
        self.began, self.waited, self.batches = now, 0, 0
