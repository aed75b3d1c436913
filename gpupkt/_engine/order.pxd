from libc.stdint cimport int64_t

from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport Source
from gpupkt._engine.run_control cimport RunControl

cdef enum:  # the steps at which workers can take turns
    READ
    ADMIT
    RECORD
    SEND
    FIRST_STAGE  # the others follow. Stages that run as one take their first's turn.


cdef class Order:
    cdef RunControl control
    cdef Memory counters
    cdef int64_t abandoned_at

    cdef int64_t* counter(self, int step) noexcept nogil
    cdef bint wait(self, int step, int64_t number) noexcept nogil
    cdef bint is_abandoned(self) noexcept nogil
    cdef void call(self, int step, int64_t number) noexcept nogil


cdef class OrderedSource(Source):
    cdef Order order
    # Of the batch that is out: the input's packets before it, and before the next
    cdef int64_t first, end
    cdef int64_t file, file_first  # its file's index in `origins`, and the input's packets before that file
    cdef readonly bint waiting  # for a turn

    cdef void read_ahead(self) noexcept nogil
    cdef int take_turn(self, int step) except -1 nogil
    cdef void pass_turn(self, int step) noexcept nogil
    cdef bint is_waived(self, int step) noexcept nogil
    cdef void note_pace(self, int step, bint slow) noexcept nogil
    cdef void abandon(self) noexcept nogil
