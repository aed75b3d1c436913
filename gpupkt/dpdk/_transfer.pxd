cimport cython
from libc.stdint cimport uint8_t, uint32_t

from gpupkt.dpdk._gpu cimport GpuSpan
from gpupkt.dpdk._rte cimport rte_mbuf

cdef enum:
    MOST_PIECES = 1024
    BUFFER_ALIGNMENT = 64  # of the buffers of a pool in GPU memory


cdef struct Piece:
    uint8_t* to
    uint32_t offset  # in the run
    uint32_t length


cdef class Transfer:
    cdef uint8_t* staging
    # The run of GPU memory that has yet to be copied
    cdef GpuSpan* span  # NULL if there is none
    cdef uint8_t* start
    cdef size_t length

    cdef int begin(self, GpuSpan* span, uint8_t* start) except -1 nogil


@cython.final
cdef class Upload(Transfer):
    cdef uint8_t* buffer_end  # of the run's last mbuf

    cdef int write(self, rte_mbuf* segment, const uint8_t* data) except -1 nogil
    cdef int finish(self) except -1 nogil


@cython.final
cdef class Download(Transfer):
    cdef Piece pieces[MOST_PIECES]
    cdef int count

    cdef int read(self, rte_mbuf* segment, uint32_t skip, uint32_t length, uint8_t* out) except -1 nogil
    cdef int add(self, GpuSpan* span, uint8_t* source, uint32_t length, uint8_t* out) except -1 nogil
    cdef int finish(self) except -1 nogil


cdef int write_now(const rte_mbuf* segment, uint8_t* to, const uint8_t* data, size_t length) except -1
