from libc.stdint cimport uint8_t, uint64_t


cdef class Memory:
    cdef uint8_t* base
    cdef readonly size_t size
    cdef void* mapping
    cdef size_t mapped


cdef class Arena(Memory):
    # Positions count bytes since the start and never wrap.
    cdef uint64_t head
    cdef uint64_t tail

    cdef uint8_t* take(self, size_t size) noexcept nogil
    cdef void give_back(self, uint64_t position) noexcept nogil
