"""The base of the sources that an RDMA device writes into."""

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.clock cimport sleep_ns, wall_ns

cdef int64_t SPIN_NS = 50_000  # after a packet, before the worker sleeps
cdef int64_t NAP_NS = 50_000
cdef long WORTH_SKIPPING = 1 << 16  # a gap between packets that costs more to copy than a new copy does


cdef class VerbsSource(Source):
    def __init__(self, buffers):
        self.buffers, self.base, self.gpu = buffers, <uint8_t*><size_t>buffers.region[0], buffers.gpu
        self.on_gpu = self.gpu is not None
        if self.on_gpu:
            self.mirror = Memory(self.gpu.size)

    cdef void idle_on(self, CompletionQueue queue) noexcept nogil:
        """`idle`, for a source that this queue, if any, can wake."""
        if 0 <= wall_ns() - self.last_arrival < SPIN_NS:
            Source.idle(self)
        elif queue is None:
            sleep_ns(NAP_NS)
        else:
            queue.wait_event(LONGEST_WAIT_MS)

    cdef int describe(self, Batch* batch) except -1 nogil:
        cdef uint8_t* start
        cdef uint8_t* end
        cdef int i = 0
        while self.on_gpu and i < batch.count:
            start = end = batch.data[i]
            if not self.base <= start < self.base + self.mirror.size:  # it has been described before
                return 0
            while i < batch.count and 0 <= batch.data[i] - end < WORTH_SKIPPING:
                end = batch.data[i] + batch.length[i]
                batch.data[i] = self.mirror.base + (batch.data[i] - self.base)
                i += 1
            self.gpu.copy(self.mirror.base + (start - self.base), start, end - start)
        return 0

    def regions(self):
        return [] if self.on_gpu else [self.buffers.region]

    def gpu_regions(self):
        return [self.buffers.region] if self.on_gpu else []


cdef class QueueSource(VerbsSource):
    """An `ibv:` queue, which loses what comes while it has no buffer."""

    cdef void note_poll(self, uint64_t filled) noexcept nogil:
        """`filled` counts all that the device has completed, as `posted` counts what it was given.

        A device is out of buffers only once it has filled all that were posted. Those posted since the last
        poll may have come after that.
        """
        self.ran_dry |= filled >= self.ceiling
        self.ceiling = self.posted

    cdef int nothing(self) except -1 nogil:
        """What `receive` returns when no packet has landed."""
        if self.failure is not None:
            with gil:
                raise self.failure
        return 0

    def missed(self):
        return self.lost + self.overflowed
