"""Keeps the order of one input that several workers share.

A batch knows how many of the input's packets come before it. Each step that depends on order counts the
packets that have passed it, and a batch's turn there comes when the two numbers are equal.
"""

from libc.stdint cimport INT64_MAX

from gpupkt._engine.atomic cimport atomic_add, atomic_load, atomic_store, compare_and_swap, full_fence
from gpupkt._engine.batch cimport Batch
from gpupkt._engine.clock cimport monotonic_ns
from gpupkt._engine.hook cimport BatchHook

from gpupkt._packet.verdict_codes import MAX_STAGES

# The futex is a counter's low half. Its bitset is a hash of the number, so that a call wakes few others.
cdef extern from * nogil:
    """
    #include <linux/futex.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    static void gpupkt_futex(int64_t* counter, int operation, int value, int64_t until, int64_t number) {
        struct timespec time = {until / 1000000000, until % 1000000000};
        int* low = (int*)counter + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
        syscall(SYS_futex, low, operation, value, &time, NULL, 1u << (number * 0x9E3779B97F4A7C15ull >> 59));
    }
    """
    void futex "gpupkt_futex"(int64_t* counter, int operation, int value, int64_t until, int64_t number)
    int FUTEX_WAIT_BITSET_PRIVATE, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    SLEEPERS = 1  # the words after a step's count
    SLOW_BATCHES = 2
    TAKEN_AT = 3  # when the latest turn began
    TURN_NS = 4  # how long the last few took
    TURN_SIZE = 5  # by how much the last raised the count
    STEP_WORDS = 16  # so that each step has cache lines of its own
    PATIENCE = 4  # slow batches in a row
    WAKE_NS = 150_000  # more than it takes to wake a sleeper
    STILL_NS = 1_000_000  # more than it takes to read a chunk
    NAP_NS = 20_000_000  # between a sleeper's looks at `abandoned_at`

cdef int64_t WAIVED = INT64_MAX  # the count of a step at which nobody waits any more


class Abandoned(Exception):
    """Ends a worker whose turn will never come, because an earlier batch has failed."""


cdef class Order:
    """What the workers of one input share."""

    def __init__(self, RunControl control):
        self.control, self.abandoned_at = control, INT64_MAX
        self.counters = Memory(8 * STEP_WORDS * (FIRST_STAGE + MAX_STAGES))

    cdef int64_t* counter(self, int step) noexcept nogil:
        return <int64_t*>self.counters.base + STEP_WORDS * step

    cdef bint is_abandoned(self) noexcept nogil:
        return atomic_load(&self.abandoned_at) != INT64_MAX

    cdef bint wait(self, int step, int64_t number) noexcept nogil:
        """Waits until a step calls this number. False if it has not after `NAP_NS`.

        A turn that had to wake its worker would hold up all the later ones, whose workers would then sleep
        too. So it sleeps only until shortly before its turn is due, or once the step has stood still.
        """
        cdef int64_t* counter = self.counter(step)
        cdef int64_t seen = atomic_load(counter), before, due, now = monotonic_ns(), began = now, moved = now
        while seen < number and now - began < NAP_NS:
            due = (number - seen) // max(atomic_load(counter + TURN_SIZE), 1) * atomic_load(counter + TURN_NS)
            if due > 2 * WAKE_NS or now - moved > STILL_NS:
                due = NAP_NS if now - moved > STILL_NS else min(due - WAKE_NS, <int64_t>NAP_NS)
                atomic_add(counter + SLEEPERS, 1)
                futex(counter, FUTEX_WAIT_BITSET_PRIVATE, <int>seen, now + due, number)
                atomic_add(counter + SLEEPERS, -1)
            elif now - began > WAKE_NS // 8:
                sched_yield()  # the worker that it waits for may have no other core
            now, before, seen = monotonic_ns(), seen, atomic_load(counter)
            moved = moved if seen == before else now
        if seen == number:
            counter[TAKEN_AT] = now
        return seen >= number

    cdef void call(self, int step, int64_t number) noexcept nogil:
        cdef int64_t* counter = self.counter(step)
        if atomic_load(counter) != WAIVED:
            counter[TURN_NS] = (3 * counter[TURN_NS] + monotonic_ns() - counter[TAKEN_AT]) // 4
            counter[TURN_SIZE] = number - atomic_load(counter)
            atomic_store(counter, number)
        full_fence()
        if atomic_load(counter + SLEEPERS):
            futex(counter, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, 0, number)


cdef class OrderedSource(Source):
    """One worker's part of an input. It lends one batch at a time, of packets that follow each other.

    Later batches wait for every packet that has a number, so such a source is asked for packets until it
    ends. It obeys the run's count and its stop itself, as it numbers them.
    """

    def __init__(self, Order order):
        self.order = order

    cdef void read_ahead(self) noexcept nogil:
        """Called once its batch has been launched."""

    cdef int take_turn(self, int step) except -1 nogil:
        cdef bint called = False
        self.waiting = True
        while not called and self.first <= atomic_load(&self.order.abandoned_at):
            called = self.order.wait(step, self.first)
        self.waiting = False
        return 0 if self.first <= atomic_load(&self.order.abandoned_at) else raise_abandoned()

    cdef void pass_turn(self, int step) noexcept nogil:
        self.order.call(step, self.end)

    cdef bint is_waived(self, int step) noexcept nogil:
        return atomic_load(self.order.counter(step)) == WAIVED

    cdef void note_pace(self, int step, bint slow) noexcept nogil:
        """In a turn that the result does not need: waives the step's turns once its batches prove slow."""
        cdef int64_t* counter = self.order.counter(step)
        counter[SLOW_BATCHES] = counter[SLOW_BATCHES] + 1 if slow else 0
        if counter[SLOW_BATCHES] == PATIENCE:
            atomic_store(counter, WAIVED)

    cdef void abandon(self) noexcept nogil:
        """Makes its batch the last that gets any turn."""
        cdef int64_t before = atomic_load(&self.order.abandoned_at)
        while self.first < before and not compare_and_swap(&self.order.abandoned_at, before, self.first):
            before = atomic_load(&self.order.abandoned_at)


cdef int raise_abandoned() except -1 with gil:
    raise Abandoned


cdef class Turn(BatchHook):
    """Takes a turn before other hooks, or passes it on after them."""

    cdef int step
    cdef bint takes

    def __init__(self, OrderedSource source, int step, bint takes):
        self.source, self.step, self.takes = source, step, takes

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        return self.step != ADMIT or self.move()

    cdef int before_tx(self, int slot, Batch* batch) except -1 nogil:
        return self.step != RECORD or self.move()

    cdef int move(self) except -1 nogil:
        if self.takes:
            (<OrderedSource>self.source).take_turn(self.step)
        else:
            (<OrderedSource>self.source).pass_turn(self.step)
        return True


def in_turn(Source source, list hooks, bint before_launch):
    """The hooks, made to see an ordered source's batches in order, before their launch or else before TX."""
    if not (hooks and isinstance(source, OrderedSource)):
        return hooks
    step = ADMIT if before_launch else RECORD
    return [Turn(source, step, True), *hooks, Turn(source, step, False)]
