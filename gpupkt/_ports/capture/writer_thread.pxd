from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport uint8_t


cdef class WriterThread:
    cdef int fd
    cdef uint8_t* data
    cdef size_t size
    cdef size_t written
    cdef int error  # the errno of the write that failed, or 0
    cdef bint busy
    cdef bint running
    cdef object thread, compress
    cdef bint packs, preallocates
    cdef PyThread_type_lock wanted, done  # each is released as a signal

    cdef int begin(self, uint8_t* data, size_t size) except -1 nogil
    cdef void write_all(self, const char* data, size_t size) noexcept nogil
    cdef void write_packed(self) noexcept with gil
    cdef void wait(self) noexcept nogil
