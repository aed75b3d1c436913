"""Executors run a worker's stages over its batches. Each batch in flight has a slot."""

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t
from libc.string cimport memset
from posix.time cimport CLOCK_THREAD_CPUTIME_ID

import numpy as np

from gpupkt._engine.clock cimport clock_ns, monotonic_ns
from gpupkt._engine.order cimport FIRST_STAGE, OrderedSource

from gpupkt._packet.abi import ITEM_BYTES, LAUNCH_WORD

cdef int PACKETS = LAUNCH_WORD.packets, RESUME = LAUNCH_WORD.resume, RECEIVED_AT = LAUNCH_WORD.received_at
cdef int SECTIONS = LAUNCH_WORD.sections, SAMPLED = LAUNCH_WORD.sampled
cdef int HANDLE = LAUNCH_WORD.handle, DATA = LAUNCH_WORD.data, LENGTH = LAUNCH_WORD.length
cdef int WIRE_LENGTH = LAUNCH_WORD.wire_length, LINK_TYPE = LAUNCH_WORD.link_type
cdef int TIME = LAUNCH_WORD.time, TIME_SHIFT = LAUNCH_WORD.time_shift, VERDICT = LAUNCH_WORD.verdict
cdef int SAMPLED_PACKETS = 32, ONE_BURST_IN = 127  # a prime, so that every group has its turn
cdef int BURST = 256  # packets that a core takes through all the stages, while they stay in its cache
cdef int64_t CONTENDED_NS = 100  # for a packet's few atomic operations, on lines that cores fight for


cdef class Mutex:
    """What keeps several workers out of one group of stages."""


cdef class Executor:
    """Runs no stage, so that every packet passes to output 0."""

    def __init__(self, list batches, arguments):
        self.batches = batches
        self.groups = self.end = arguments.shape[1]
        self.arguments = arguments
        self.busy = np.zeros(self.groups, np.int64)

    cdef bint starts_on_core(self) noexcept nogil:
        """Whether the worker's core is the first to read the next batch's packets."""
        return True

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        """Starts the stages. With `resume`, only on packets whose verdict is not negative."""
        memset(batch.verdict, 0, batch.count * sizeof(batch.verdict[0]))
        return 0

    cdef int finished(self, int slot, Batch* batch) except -1 nogil:
        """Whether the slot's verdicts are ready. Once it says so, it is not asked again."""
        return True

    cdef Tally* tallies(self, int slot, Batch* batch) noexcept nogil:
        """A finished batch's `TALLIES`, if the stages' device has counted it and it goes nowhere. Or NULL."""
        return NULL

    cdef void note_wait(self, bint waiting) noexcept nogil:
        """Told whether the worker is waiting for a hook, such as the one that copies payloads."""

    cdef int64_t* set_arguments(self, int slot, int group, Batch* batch, bint resume) noexcept nogil:
        cdef int64_t* launch = &self.arguments[slot, group, 0]
        launch[PACKETS], launch[RECEIVED_AT] = batch.count, 0 if batch.stamped else batch.received_at
        launch[RESUME], launch[VERDICT] = resume or group > 0, <int64_t>batch.verdict
        launch[HANDLE], launch[DATA] = <int64_t>batch.handle, <int64_t>batch.data
        launch[LENGTH], launch[WIRE_LENGTH] = <int64_t>batch.length, <int64_t>batch.wire_length
        launch[TIME], launch[TIME_SHIFT] = <int64_t>batch.time, batch.time_shift
        launch[LINK_TYPE] = <int64_t>batch.link_type
        return launch

    def seconds(self):
        """The time that each group of stages has run."""
        return [nanoseconds / 1e9 for nanoseconds in self.busy]

    def bursts(self):
        """A count that grows while the stages get on with a batch."""
        return 0

    def register_memory(self, int slot):
        """Registers the source's new memory. Returns whether any was added since the slot's launch."""
        return False

    def synchronize(self):
        """After a failure, waits until nothing touches the batches."""


ctypedef void (*burst_function)(int64_t* launch) noexcept nogil


cdef class HostExecutor(Executor):
    """Runs the groups on the worker's own core. Each has a `Mutex` or None."""

    cdef list owned_mutexes
    cdef size_t[::1] mutexes
    cdef int burst
    cdef int64_t bursts_done
    cdef OrderedSource source
    cdef int64_t[::1] in_turn, waivable  # by group
    cdef int64_t[::1] item_bytes, part  # by a launch's word

    def __init__(self, list batches, arguments, list mutexes):
        super().__init__(batches, arguments)
        self.owned_mutexes, self.burst = mutexes, INT_MAX
        self.mutexes = np.array([0 if each is None else <size_t><void*>each for each in mutexes], np.uintp)
        self.item_bytes, self.part = np.array([ITEM_BYTES] * 2, np.int64)
        self.in_turn, self.waivable = np.full((2, self.groups), -1, np.int64)

    def take_turns(self, OrderedSource source, list in_turn, list waivable):
        """Both lists are by group. `in_turn` has its first stage if it keeps the input's order, or else -1.

        One whose updates commute does so only while that is faster than to fight over its counters.
        `waivable` has the `Launch.sections` that makes them atomic from then on, and 0 for other groups.
        """
        self.source = source
        self.in_turn, self.waivable = np.array([in_turn, waivable], np.int64)

    def bursts(self):
        return self.bursts_done

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        """A turn is for the whole batch, so the groups before it take all the bursts first."""
        cdef int group, first = self.first
        for group in range(self.first, self.end):
            if self.in_turn[group] >= 0:
                self.run_groups(slot, batch, resume, first, group)
                self.run_in_turn(slot, batch, resume, group)
                first = group + 1
        return self.run_groups(slot, batch, resume, first, self.end)

    cdef int run_in_turn(self, int slot, Batch* batch, bint resume, int group) except -1 nogil:
        cdef int step = FIRST_STAGE + self.in_turn[group]
        cdef int64_t before = self.busy[group]
        self.source.take_turn(step)
        cdef bint waived = self.source.is_waived(step)
        if waived:
            self.arguments[slot, group, SECTIONS] = self.waivable[group]
        self.run_groups(slot, batch, resume, group, group + 1)
        if self.waivable[group] and not waived:
            self.source.note_pace(step, self.busy[group] - before > CONTENDED_NS * batch.count)
        self.source.pass_turn(step)
        return 0

    cdef int run_groups(self, int slot, Batch* batch, bint resume, int first, int end) except -1 nogil:
        cdef int group, start = 0
        cdef void* mutex
        cdef int64_t began, ended = self.now()
        while start < batch.count and first < end:
            for group in range(first, end):
                began, self.running, mutex = ended, group, <void*>self.mutexes[group]
                if mutex:
                    (<Mutex>mutex).lock.acquire()
                    began = self.now()
                try:
                    self.run(group, self.burst_of(self.set_arguments(slot, group, batch, resume), start))
                finally:
                    if mutex:
                        (<Mutex>mutex).lock.release()
                ended = self.now()
                self.busy[group] += ended - began
            start += min(self.burst, batch.count)
            self.bursts_done += 1
        return 0

    cdef int64_t* burst_of(self, int64_t* launch, int start) noexcept nogil:
        cdef int word
        if launch[PACKETS] <= self.burst:
            return launch
        for word in range(self.part.shape[0]):
            self.part[word] = launch[word] and launch[word] + start * self.item_bytes[word]
        self.part[PACKETS] = min(self.burst, launch[PACKETS] - start)
        return &self.part[0]

    cdef int run(self, int group, int64_t* launch) except -1 nogil:
        return 0

    cdef int64_t now(self) noexcept nogil:
        return monotonic_ns()


cdef class CpuExecutor(HostExecutor):
    cdef size_t[::1] functions

    def __init__(self, list batches, arguments, list mutexes, list functions):
        super().__init__(batches, arguments, mutexes)
        self.functions, self.burst = np.array(functions, np.uintp), BURST

    cdef int run(self, int group, int64_t* launch) except -1 nogil:
        launch[SAMPLED] = SAMPLED_PACKETS if self.bursts_done % ONE_BURST_IN == 2 else -1
        (<burst_function>self.functions[group])(launch)
        return 0


cdef class PythonExecutor(HostExecutor):
    cdef list functions
    cdef bint several

    def __init__(self, list batches, arguments, list mutexes, list functions, bint several):
        super().__init__(batches, arguments, mutexes)
        self.functions, self.several = functions, several

    cdef int64_t now(self) noexcept nogil:
        """Several workers wait for one another's GIL, and the wall clock would charge that to a stage."""
        return clock_ns(CLOCK_THREAD_CPUTIME_ID) if self.several else monotonic_ns()

    cdef int run(self, int group, int64_t* launch) except -1 nogil:
        with gil:
            self.functions[group]([launch[k] for k in range(self.arguments.shape[2])])
        return 0
