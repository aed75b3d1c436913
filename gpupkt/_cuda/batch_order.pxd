cimport cython
from libc.stdint cimport int64_t

from gpupkt._cuda.placement cimport Placement
from gpupkt._engine.turnstile cimport Claim


cdef class BatchOrder:
    cdef cython.pythread_type_lock lock
    cdef Claim claim
    cdef Placement placement
    cdef int core_group
    cdef int64_t[::1] launches  # by group
    cdef int64_t[:, ::1] latest  # by worker and slot: the latest time of a batch that is in flight

    cdef int64_t horizon(self) noexcept nogil
    cdef int note_time(self, int packets, int64_t busy, bint on_core, bint is_full) except -1 nogil
