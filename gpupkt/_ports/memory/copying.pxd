from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.memory cimport Arena
from gpupkt._engine.port cimport Source


cdef class CopyingSource(Source):
    cdef Arena arena

    cdef bint lend_copy(
        self, Batch* batch, const uint8_t* packet, uint32_t length, uint32_t wire_length, int64_t time,
        uint16_t link_type,
    ) noexcept nogil
