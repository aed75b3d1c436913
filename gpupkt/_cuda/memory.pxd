from libc.stdint cimport uint8_t

ctypedef int (*copy_function)(const void* to, const void* source, size_t size, size_t stream) noexcept nogil
ctypedef int (*handle_function)(size_t handle) noexcept nogil


cdef class GpuMemory:
    cdef uint8_t* base  # only the GPU and a NIC may follow it
    cdef readonly size_t size
    cdef readonly object gpu
    cdef size_t allocation, stream, context
    cdef copy_function start_copy
    cdef handle_function synchronize, push_context, pop_context

    cdef int copy(self, void* to, const void* source, size_t size) except -1 nogil
