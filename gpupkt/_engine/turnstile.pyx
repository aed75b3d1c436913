"""Admits a run's batches to its tables.

Runs that share a table which either writes are rivals, and alternate by the batch, so that each one's plan
need consider only its own stages. A run's tables move between a GPU and the host here, while it has no batch
in flight. And since threads on a GPU wait for each other, no more are admitted than the GPU can hold at once.
"""

cimport cython

import numpy as np

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.clock cimport monotonic_ns, sleep_ns
from gpupkt._engine.hook cimport BatchHook
from gpupkt._engine.run_control cimport RunControl

from gpupkt._packet.abi import BLOCK
from gpupkt._util.errors import RunError

cdef enum:
    MAX_GPUS = 256
    WHOLE_GPU = 1 << 20

cdef cython.pythread_type_lock lock
cdef int64_t STUCK_NS = 5_000_000_000  # of waiting, after a stopped run's time to drain
cdef int SPARE_THREADS = 2 * BLOCK  # a launch's last block, and one for table updates
cdef int64_t tickets = 0
cdef int64_t[MAX_GPUS] booked


cdef class Claim:
    """One run's. `settle(on_core)` puts its tables where its stages are to run."""

    def __init__(self, settle=None, bint on_core=False):
        self.settle, self.on_core, self.wants_core, self.stale = settle, on_core, on_core, settle is not None
        self.set_rivals([])

    def start_on_gpu(self):
        """Before the first batch."""
        self.on_core = self.wants_core = False

    def add_rival(self, Claim other):
        if other not in self.owned_rivals:
            self.set_rivals([*self.owned_rivals, other])
            other.set_rivals([*other.owned_rivals, self])

    def close(self):
        cdef Claim other
        for other in self.owned_rivals:
            other.set_rivals([each for each in other.owned_rivals if each is not self])
        self.set_rivals([])
        self.settle = None

    cdef void set_rivals(self, list rivals):
        cdef size_t[::1] pointers = np.array([0, *(<size_t><void*>each for each in rivals)], np.uintp)
        lock.acquire()
        self.rivals, self.rival_count = pointers, len(rivals)
        lock.release()
        self.owned_rivals = rivals

    cdef bint is_held_up(self) noexcept nogil:
        cdef int k
        cdef void* rival
        for k in range(1, 1 + self.rival_count):
            rival = <void*>self.rivals[k]
            if (<Claim>rival).in_flight or 0 < (<Claim>rival).ticket < self.ticket:
                return True
        return False


cdef class Turnstile(BatchHook):
    """One worker's first hook. `share` is the part of a GPU that one of its batches must have at once.

    If no batch grows once it has been offered, `batch_size` is given, and a smaller one takes less.
    """

    cdef Claim claim
    cdef RunControl control
    cdef int gpu, batch_size
    cdef int64_t share
    cdef int64_t[::1] admitted  # by slot: one more than its share, or 0
    cdef int unsent  # batches
    cdef int64_t late_since

    def __init__(
        self, Claim claim, RunControl control, int slots, int gpu=0, double share=0, int batch_size=0
    ):
        self.claim, self.control, self.admitted = claim, control, np.zeros(slots, np.int64)
        self.gpu, self.share, self.batch_size = gpu % MAX_GPUS, <int64_t>(share * WHOLE_GPU), batch_size

    def end(self, bint failed):
        for slot in range(self.admitted.shape[0]):
            self.completed(slot)
        lock.acquire()
        self.claim.ticket = 0
        lock.release()

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        global tickets
        cdef int k
        cdef bint moves, wait, settles
        if self.admitted[slot]:
            return True
        # A worker that waits for an output must not hold up a rival, which may be what empties that output.
        if self.claim.rival_count and self.unsent:
            return False
        cdef int64_t share = self.share
        if self.batch_size:
            share = min(share * (batch.count + SPARE_THREADS) // self.batch_size, share)
        lock.acquire()
        if self.claim.rival_count and not self.claim.ticket:
            self.claim.ticket = tickets = tickets + 1
        moves = self.claim.stale or self.claim.wants_core != self.claim.on_core
        wait = (moves or self.claim.untried) and self.claim.in_flight > 0
        wait |= self.claim.is_held_up() or self.claim.settling
        wait |= share > 0 and booked[self.gpu] > 0 and booked[self.gpu] + share > WHOLE_GPU
        settles = moves and not wait
        if not wait:
            self.claim.ticket, self.claim.settling, self.claim.untried = 0, settles, settles
            self.claim.in_flight += 1
            booked[self.gpu] += share
            self.admitted[slot], self.unsent = share + 1, self.unsent + 1
            for k in range(1, 1 + self.claim.rival_count):
                (<Claim><void*>self.claim.rivals[k]).stale = self.claim.settle is not None
        lock.release()
        if settles:
            self.settle()
        elif wait and not self.unsent:
            self.pause()
        return not wait

    cdef int settle(self) except -1 with gil:
        cdef bint on_core = self.claim.wants_core
        try:
            self.claim.settle(on_core)
        finally:
            lock.acquire()
            self.claim.on_core, self.claim.stale, self.claim.settling = on_core, False, False
            lock.release()
        return 0

    cdef int pause(self) except -1 nogil:
        cdef int64_t now = monotonic_ns()
        if not self.late_since and self.control.out_of_time(now):
            self.late_since = now
        if self.late_since and now - self.late_since > STUCK_NS:
            with gil:
                raise RunError("the run ended while a stuck stage still had the tables that it needed")
        sleep_ns(1000)
        return 0

    cdef void completed(self, int slot) noexcept nogil:
        if self.admitted[slot]:
            lock.acquire()
            self.claim.in_flight -= 1
            booked[self.gpu] -= self.admitted[slot] - 1
            lock.release()
            self.admitted[slot] = 0

    cdef int before_tx(self, int slot, Batch* batch) except -1 nogil:
        self.unsent -= 1
        return True
