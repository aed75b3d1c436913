"""The base of the sources that stand between a port's RX queue and its worker."""

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.clock cimport wall_ns

cdef int BURST = 256


cdef class Relay(Source):
    """It passes on every call but `receive` and `release`."""

    def __init__(self, Source inner):
        self.inner, self.staging = inner, BatchStorage(BURST)
        self.live, self.mbufs, self.on_gpu = inner.live, inner.mbufs, inner.on_gpu
        self.lendable, self.staging.batch.mbufs = inner.lendable, inner.mbufs
        self.read_only, self.fills_mbufs = inner.read_only, inner.fills_mbufs

    cdef int refill(self, int limit) except -1 nogil:
        """Receives into `staging`, as `Source.receive` does, and describes any mbufs."""
        cdef Batch* staged = &self.staging.batch
        staged.count = 0
        cdef int count = self.inner.receive(staged, min(limit, BURST))
        if count > 0 and staged.mbufs:
            staged.received_at = wall_ns()
            self.inner.describe(staged)
        return count

    cdef void idle(self) noexcept nogil:
        self.inner.idle()

    cdef bint is_on_host(self) noexcept nogil:
        return self.inner.is_on_host()

    cdef void measure(self, Batch* batch) noexcept nogil:
        if self.mbufs:
            self.inner.measure(batch)

    cdef int describe(self, Batch* batch) except -1 nogil:
        return self.inner.describe(batch)

    cdef bint unshare(self, Batch* batch, int index) noexcept nogil:
        return self.inner.unshare(batch, index)

    def regions(self):
        return self.inner.regions()

    def gpu_regions(self):
        return self.inner.gpu_regions()

    def origins(self):
        return self.inner.origins()

    def missed(self):
        return self.inner.missed()

    def progress(self):
        return self.inner.progress()
