"""Has a flow table enlarged before it can run out of entries.

A batch is launched only if each table has room for the flows that it, and all those in flight, may add.
Otherwise its worker lets its own batches finish, and has the table enlarged in a pause.
"""

cimport cython
from libc.stdint cimport int64_t

import numpy as np

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.clock cimport monotonic_ns
from gpupkt._engine.hook cimport BatchHook
from gpupkt._engine.run_control cimport RunControl

cdef enum:
    FLOWS_A_PACKET = 8
    SPARE = 1 << 16  # more, for packets that add more

cdef cython.pythread_type_lock lock


cdef class Capacity:
    """One table's, shared by its workers. `count` is a view of how many entries it has used, on the host."""

    cdef public int64_t size
    cdef public int64_t uncounted  # packets that have ended on a GPU since `count` was brought from there
    cdef int64_t[::1] count
    cdef int64_t in_flight  # packets

    def __init__(self, int64_t size, count):
        self.size, self.count = size, count

    def counted(self, int64_t packets):
        """`count` has been refreshed since so many were `uncounted`."""
        lock.acquire()
        self.add(0, -packets)
        lock.release()

    cdef void add(self, int64_t in_flight, int64_t uncounted) noexcept nogil:
        self.in_flight, self.uncounted = self.in_flight + in_flight, self.uncounted + uncounted

    cdef int64_t lack(self, int64_t packets) noexcept nogil:
        """The free entries that it needs for so many more packets, or 0 if it has them."""
        cdef int64_t wanted = FLOWS_A_PACKET * (self.in_flight + packets) + SPARE
        return wanted if self.count[0] + FLOWS_A_PACKET * self.uncounted + wanted > self.size else 0


cdef class CapacityHook(BatchHook):
    """One worker's. It asks for no table to grow past `most` entries.

    `enlarge(number, free)` makes so many entries free in the table with that number, and refreshes its count.
    """

    cdef RunControl control
    cdef object owned, enlarge
    cdef size_t[::1] capacities
    cdef int64_t[::1] packets  # by slot, until its stages have run
    cdef int64_t most, in_flight
    cdef bint on_gpu

    def __init__(self, list capacities, enlarge, RunControl control, int slots, int64_t most, bint on_gpu):
        self.owned = capacities
        self.capacities = np.array([<size_t><void*>each for each in capacities], np.uintp)
        self.enlarge, self.control, self.most, self.on_gpu = enlarge, control, most, on_gpu
        self.packets = np.zeros(slots, np.int64)

    def close(self):
        """Forgets the batches of a worker that failed."""
        for slot in range(self.packets.shape[0]):
            self.completed(slot)

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        cdef int k, short_one = -1
        cdef int64_t lack = 0, more = batch.count - self.packets[slot]  # a later hook may have held it back
        cdef void* capacity
        lock.acquire()
        for k in range(self.capacities.shape[0]):
            capacity = <void*>self.capacities[k]
            if not lack and (<Capacity>capacity).size < self.most:
                lack, short_one = (<Capacity>capacity).lack(more), k
        if lack and self.control.out_of_time(monotonic_ns()):  # a stuck stage must not hold up the run's end
            lack = 0
        if not lack:
            self.packets[slot] = batch.count
            self.add(more, 0)
        lock.release()
        if lack and self.in_flight == self.packets[slot]:
            with gil:
                self.enlarge(short_one, lack)
        return not lack

    cdef void completed(self, int slot) noexcept nogil:
        lock.acquire()
        self.add(-self.packets[slot], self.packets[slot] if self.on_gpu else 0)
        lock.release()
        self.packets[slot] = 0

    cdef void add(self, int64_t in_flight, int64_t uncounted) noexcept nogil:
        cdef int k
        self.in_flight += in_flight
        for k in range(self.capacities.shape[0]):
            (<Capacity><void*>self.capacities[k]).add(in_flight, uncounted)
