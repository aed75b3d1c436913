"""The executor that runs stages as CUDA kernels."""

from libc.stdint cimport INT64_MIN, int64_t

import numpy as np

from gpupkt._cuda.batch_order cimport BatchOrder
from gpupkt._cuda.core_runner cimport CoreRunner
from gpupkt._cuda.launcher cimport Launcher, Timer
from gpupkt._cuda.mbuf_prefetcher cimport MbufPrefetcher
from gpupkt._cuda.update_ring cimport UpdateRing
from gpupkt._engine.batch cimport TALLIES, Batch, Tally
from gpupkt._engine.executor cimport Executor
from gpupkt._engine.headroom cimport Headroom
from gpupkt._engine.order cimport FIRST_STAGE, OrderedSource
from gpupkt._engine.port cimport Source

from gpupkt._packet.abi import LAUNCH_WORD, SAMPLED_WARPS
from gpupkt._packet.access import LINE

cdef int DESCRIBED = LAUNCH_WORD.described, UPDATED = LAUNCH_WORD.updated
cdef int BATCH = LAUNCH_WORD.batch, HORIZON = LAUNCH_WORD.horizon
cdef int OPENING = LAUNCH_WORD.opening, READ_ONLY = LAUNCH_WORD.read_only
cdef int STAGING_SIZE = LAUNCH_WORD.staging_size, SAMPLED = LAUNCH_WORD.sampled
cdef int TURNS = LAUNCH_WORD.turns, NEXT_TURNS = LAUNCH_WORD.next_turns
cdef int DATA_ROOM = LAUNCH_WORD.data_room, HOST_TALLIES = LAUNCH_WORD.host_tallies
cdef int64_t LINE_BYTES = LINE, ONE_WARP_IN = SAMPLED_WARPS

cdef enum:  # those whose stages are timed
    FIRST_LAUNCHES = 64
    ONE_LAUNCH_IN = 17  # a prime, so that every group and every warp has its turn


cdef struct Progress:
    int timed, launched  # groups
    int described
    bint resume
    bint is_small  # so the core runs it, and no launch is made
    int64_t growths  # as its launch saw them
    Tally* tallies  # where its last kernel leaves them, or NULL


cdef class CudaExecutor(Executor):
    """Launches a kernel for each group, each slot on a stream of its own.

    Each slot has `staging_bytes` at its `Launch.staging`.
    """

    cdef readonly Launcher launcher
    cdef public Headroom headroom  # if that may leave it to copy the packets; or None
    cdef object grow
    cdef int64_t growths, updated
    cdef object owned_progress
    cdef Progress* progress  # by slot
    cdef MbufPrefetcher prefetcher
    cdef UpdateRing updates
    cdef size_t[::1] kernels
    cdef int64_t[:, :, :, ::1] clocks  # by slot, group and warp: when it began and ended
    cdef int64_t[::1] busy_until
    cdef BatchOrder order
    cdef public CoreRunner core  # or None
    cdef Source source  # if it keeps order
    cdef OrderedSource shared  # its source, if other workers share that input; or None
    cdef int[:, ::1] turns  # by group: the stages whose turns it takes, and then -1
    cdef int worker, batch_size
    cdef int64_t openings, launches
    cdef readonly int64_t staging_bytes

    def __init__(
        self, list batches, arguments, Launcher launcher, list kernels, clocks, grow,
        MbufPrefetcher prefetcher, UpdateRing updates, int64_t staging_bytes,
    ):
        super().__init__(batches, arguments)
        self.prefetcher, self.updates, self.staging_bytes = prefetcher, updates, staging_bytes
        self.owned_progress = np.zeros(len(batches) * sizeof(Progress), np.uint8)
        self.progress = <Progress*><size_t>self.owned_progress.ctypes.data
        self.launcher, self.grow, self.clocks = launcher, grow, clocks
        self.kernels = np.array(kernels, np.uintp)
        self.busy_until = np.zeros(self.groups, np.int64)

    def keep_order(self, BatchOrder order, Source source, int worker, int batch_size):
        self.order, self.source, self.worker, self.batch_size = order, source, worker, batch_size

    def take_turns(self, OrderedSource source, list stages):
        """For each group, `stages` has those whose turns it must hold for its launch."""
        width = max(map(len, stages)) + 1
        self.shared = source
        self.turns = np.array([each + [-1] * (width - len(each)) for each in stages], np.intc)

    cdef bint starts_on_core(self) noexcept nogil:
        return self.order is not None and self.order.core_group == 0 and self.order.claim.on_core

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        cdef int described = 0
        cdef bint is_small = self.order is None and self.core is not None and self.core.is_quicker(batch)
        if not (resume or is_small or self.prefetcher is None):
            described = self.prefetcher.describe(batch)
        self.progress[slot] = Progress(
            self.first, self.first, described, resume, is_small, self.growths, NULL
        )
        return self.proceed(slot, batch)

    cdef bint is_for_core(self, int slot, int group) noexcept nogil:
        if self.order is None:
            return self.progress[slot].is_small
        return self.core is not None and self.core.has(group) and self.order.claim.on_core

    cdef bint must_copy(self, int slot, int group) noexcept nogil:
        return self.headroom is not None and group == self.groups - 1 and self.headroom.unmoved[slot]

    cdef int64_t data_room(self, int slot) noexcept nogil:
        return self.headroom.data_room if self.headroom is not None and self.headroom.unmoved[slot] else 0

    cdef int proceed(self, int slot, Batch* batch) except -1 nogil:
        """Goes through the groups until the core would have to wait for a kernel."""
        cdef Progress* at = self.progress + slot
        cdef int64_t busy
        cdef int group
        while at.launched < self.end:
            group = at.launched
            if self.is_for_core(slot, group):
                if at.timed < group:
                    break
                if self.must_copy(slot, group):
                    self.headroom.move(slot, batch)
                busy = self.core.run(slot, group, batch, at.resume or group > 0, self.data_room(slot))
                self.note_time(group, batch, busy, True)
                at.timed += 1
            elif self.order is None:
                self.launch_kernel(slot, group, batch)
            elif self.shared is None:
                self.launch_in_order(slot, group, batch)
            else:
                self.launch_in_turn(slot, group, batch)
            at.launched += 1
        return 0

    cdef int launch_kernel(self, int slot, int group, Batch* batch) except -1 nogil:
        cdef int64_t updated = 0 if self.updates is None else self.updates.count
        cdef int64_t* arguments = self.set_arguments(slot, group, batch, self.progress[slot].resume)
        # A spare warp applies table updates: see _compiler/gpu/table_updates.py
        cdef int spare = self.launcher.warp * 2 - 1 if updated != self.updated else 0
        cdef int warps = (batch.count + self.launcher.warp - 1) // self.launcher.warp
        self.launches += 1
        cdef bint is_sampled = self.launches < FIRST_LAUNCHES or self.launches % ONE_LAUNCH_IN == 0
        arguments[SAMPLED] = self.launches % min(warps, ONE_WARP_IN) if is_sampled else -1
        # An odd number of lines apart, the copies do not collide in the caches.
        arguments[STAGING_SIZE] = ((self.staging_bytes // batch.count // LINE_BYTES - 1) | 1) * LINE_BYTES
        arguments[READ_ONLY], arguments[DATA_ROOM] = self.must_copy(slot, group), self.data_room(slot)
        self.progress[slot].tallies = <Tally*>arguments[HOST_TALLIES]
        arguments[DESCRIBED] = self.progress[slot].described
        arguments[UPDATED] = self.updated = updated
        return self.launcher.launch(
            self.kernels[group], slot, batch.count + spare, arguments, self.arguments.shape[2],
            &self.clocks[slot, group, 0, 0],
        )

    cdef int launch_in_order(self, int slot, int group, Batch* batch) except -1 nogil:
        """Streams may share a queue in the driver, so kernels go there in the order of their numbers."""
        cdef int64_t* arguments = &self.arguments[slot, group, 0]
        cdef int64_t latest = self.source.latest_time(batch)
        self.openings += group == 0
        arguments[OPENING] = self.openings
        with self.order.lock:
            self.order.latest[self.worker, slot] = latest
            arguments[BATCH], arguments[HORIZON] = self.order.launches[group], self.order.horizon()
            self.launch_kernel(slot, group, batch)
            self.order.launches[group] += 1
        arguments[TURNS], arguments[NEXT_TURNS] = arguments[NEXT_TURNS], arguments[TURNS]
        return 0

    cdef int launch_in_turn(self, int slot, int group, Batch* batch) except -1 nogil:
        """The kernels keep the order of their launches, so a turn need last no longer than that."""
        cdef int k, count = 0
        while self.turns[group, count] >= 0:
            self.shared.take_turn(FIRST_STAGE + self.turns[group, count])
            count += 1
        self.launch_in_order(slot, group, batch)
        for k in range(count):
            self.shared.pass_turn(FIRST_STAGE + self.turns[group, k])
        return 0

    cdef int note_time(self, int group, Batch* batch, int64_t busy, bint on_core) except -1 nogil:
        self.busy[group] += busy
        if self.order is None or group != self.order.core_group:
            return 0
        cdef bint is_full = batch.count == self.batch_size or self.shared is not None
        return self.order.note_time(batch.count, busy, on_core, is_full)

    cdef int finished(self, int slot, Batch* batch) except -1 nogil:
        cdef Progress* at = self.progress + slot
        cdef Timer timer
        cdef bint running = at.timed < at.launched and not self.launcher.finished(slot)
        self.note_wait(running)
        if running:
            return False
        while at.timed < at.launched:
            timer = Timer(0, self.busy_until[at.timed])
            self.launcher.add_time(&timer, &self.clocks[slot, at.timed, 0, 0], batch.count)
            self.note_time(at.timed, batch, timer.busy, False)
            self.busy_until[at.timed], at.timed = timer.until, at.timed + 1
        self.proceed(slot, batch)
        if self.order is not None and at.timed == self.end:
            self.order.latest[self.worker, slot] = INT64_MIN
        if at.timed == self.end and self.data_room(slot):
            self.headroom.take_sizes(slot, batch)
        return at.timed == self.end

    cdef Tally* tallies(self, int slot, Batch* batch) noexcept nogil:
        cdef Tally* tallies = self.progress[slot].tallies
        cdef int i, counted = 0
        for i in range(TALLIES if tallies else 0):
            counted += tallies[i].packets
        return tallies if counted == batch.count else NULL

    cdef void note_wait(self, bint waiting) noexcept nogil:
        if self.prefetcher is not None:
            self.prefetcher.note_wait(waiting)

    def register_memory(self, int slot):
        self.growths += self.grow()
        return self.progress[slot].growths != self.growths

    def synchronize(self):
        self.launcher.synchronize()
