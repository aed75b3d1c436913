cimport cython
from libc.stdint cimport int64_t

from gpupkt._engine.batch cimport Batch, Tally
from gpupkt._engine.mbuf_reader cimport MbufReader


cdef class Mutex:
    cdef cython.pythread_type_lock lock


cdef class Executor:
    cdef readonly list batches  # a BatchStorage for each slot
    cdef readonly int groups
    cdef readonly int running  # the group that the worker's own core is in, or was in last
    cdef public MbufReader reader  # if packets must keep their order, and some mbufs may not be ready
    cdef int first, end  # the groups that a launch runs: all, unless packets are being traced
    cdef int64_t[:, :, ::1] arguments  # a Launch for each slot and group
    cdef int64_t[::1] busy  # nanoseconds that each group has run

    cdef bint starts_on_core(self) noexcept nogil
    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil
    cdef int finished(self, int slot, Batch* batch) except -1 nogil
    cdef Tally* tallies(self, int slot, Batch* batch) noexcept nogil
    cdef void note_wait(self, bint waiting) noexcept nogil
    cdef int64_t* set_arguments(self, int slot, int group, Batch* batch, bint resume) noexcept nogil
