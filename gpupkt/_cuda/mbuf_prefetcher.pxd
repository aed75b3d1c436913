from libc.stdint cimport int64_t

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.mbuf_reader cimport MbufReader


cdef class MbufPrefetcher(MbufReader):
    cdef int share, least, batches
    cdef int64_t began, waiting_since, waited

    cdef int describe(self, Batch* batch) noexcept nogil
    cdef void note_wait(self, bint waiting) noexcept nogil
    cdef void adapt(self) noexcept nogil
