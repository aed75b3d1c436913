from libc.stdint cimport uint8_t, uint64_t

from gpupkt._engine.memory cimport Memory

cdef enum:
    BYTES_A_PACKET = 2048  # of those in flight


cdef class ReadBuffer:
    cdef Memory memory
    cdef uint8_t* base
    cdef size_t size
    cdef size_t start  # the bytes from `start` to `end` are read but not yet parsed
    cdef size_t end

    # A position is `lap` plus an offset into the ring, so positions only grow.
    cdef uint64_t lap
    cdef uint64_t lent  # the position after the last packet that was lent
    cdef uint64_t returned  # and after the last that came back

    cdef int fd
    cdef bint may_block
    cdef uint64_t total  # bytes read so far
    cdef bint ended
    cdef int error  # the errno that ended it, or 0

    cdef bint fill(self, size_t need) noexcept nogil
    cdef size_t make_room(self, size_t span) noexcept nogil
    cdef void wrap(self) noexcept nogil
    cdef void clear(self, uint64_t offset) noexcept nogil
    cdef void seek(self, uint64_t offset) noexcept nogil
    cdef bint read_at(self, size_t need) noexcept nogil
    cdef uint64_t offset(self) noexcept nogil
