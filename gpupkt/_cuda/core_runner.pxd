from libc.stdint cimport int64_t

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.executor cimport Executor
from gpupkt._engine.port cimport Source
from gpupkt._engine.turnstile cimport Claim


cdef class CoreRunner:
    cdef readonly Executor executor
    cdef readonly int64_t packets  # in the batches that it has run
    cdef int[:, ::1] spans
    cdef int first_group
    cdef Source source
    cdef Claim claim

    cdef bint has(self, int group) noexcept nogil
    cdef bint is_quicker(self, Batch* batch) noexcept nogil
    cdef int64_t run(self, int slot, int group, Batch* batch, bint resume, int64_t data_room) except -1 nogil
