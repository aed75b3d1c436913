"""What the workers of a run on a GPU share, if its stages keep order."""

from libc.stdint cimport INT64_MIN

import numpy as np

from gpupkt._engine.clock cimport monotonic_ns


cdef class BatchOrder:
    """Puts the batches of all a run's workers in one order, for its sections' turns.

    Groups from `core_group` on may run on the workers' cores, while the claim says so; see `placement`.
    """

    def __init__(self, int workers, int slots, int groups, Claim claim, int core_group, Placement placement):
        self.claim, self.core_group, self.placement = claim, core_group, placement
        self.launches = np.zeros(groups, np.int64)
        self.latest = np.full((workers, slots), INT64_MIN, np.int64)

    cdef int64_t horizon(self) noexcept nogil:
        cdef int64_t latest = INT64_MIN
        cdef int k
        for k in range(self.latest.shape[0] * self.latest.shape[1]):
            latest = max(latest, (&self.latest[0, 0])[k])
        return latest

    cdef int note_time(self, int packets, int64_t busy, bint on_core, bint is_full) except -1 nogil:
        """Takes the time of one batch in `core_group`."""
        with self.lock:
            if self.placement is not None and not self.claim.rival_count:
                if self.placement.on_core == on_core:
                    self.claim.wants_core = self.placement.update(monotonic_ns(), packets, busy, is_full)
        return 0
