from gpupkt._engine.batch cimport Batch


cdef class Intake:
    cdef int place(self, int slot, Batch* batch) except -1 nogil
    cdef int done(self, int slot) except -1 nogil
    cdef void idle(self) noexcept nogil
