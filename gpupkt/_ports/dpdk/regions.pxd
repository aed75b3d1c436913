cdef enum:
    MOST_SPANS = 1024


cdef struct Span:
    size_t start
    size_t end
    bint external


cdef struct Spans:
    int count
    Span items[MOST_SPANS]


cdef class Regions:
    cdef Spans reported  # only ever appended to, since DPDK's callback reads it from any thread
    cdef bint any_external
    cdef bint watching
    cdef bint unmapped

    cdef int check(self) except -1 nogil
