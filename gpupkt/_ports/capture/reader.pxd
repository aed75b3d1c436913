from libc.stdint cimport uint64_t

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.port cimport Source
from gpupkt._ports.capture.read_buffer cimport ReadBuffer


cdef class CaptureReader(Source):
    cdef object stream
    cdef ReadBuffer buffer
    cdef readonly int link_type  # of the first interface, or -1
    cdef bint swapped
    cdef bint has_header
    cdef bint finished
    cdef size_t need  # bytes that `parse` wants at the buffer's `start` in order to go on
    cdef uint64_t skipping  # bytes that are still to be passed over
    cdef uint64_t skipped_from  # the offset of the record that they belong to, until it is over; or 0
    cdef bint damaged
    cdef char cause[160]
    cdef bint scouting  # it is a `scout`
    cdef readonly object metadata  # a FileMetadata, or None
    cdef readonly bint annotates
    cdef public bint with_fcs  # it leaves a declared one in its packet
    cdef bint rewritten  # stages may change the packets that it annotates
    cdef uint64_t position  # in the metadata's log
    cdef object failure  # to write that log
    cdef uint64_t version  # it changes with anything that decides how later records are read

    cdef void parse(self, Batch* batch, int until) noexcept nogil
    cdef void advance(self, Batch* batch, int until) noexcept nogil
    cdef void pass_over(self, size_t size) noexcept nogil
    cdef bint exhausted(self) noexcept nogil
    cdef bint damage(self, const char* cause, unsigned long first, unsigned long second) noexcept nogil
    cdef bint too_long(self, unsigned long length) noexcept nogil
    cdef int check(self) except -1
    cdef CaptureReader scout(self, ReadBuffer buffer)
    cdef size_t likely_size(self, size_t at) noexcept nogil
    cdef bint guess(self, size_t before) noexcept nogil
    cdef bint find_chain(self, size_t before, size_t longest) noexcept nogil
    cdef bint stands_at(self, uint64_t offset) noexcept nogil
