from libc.stdint cimport uint64_t

from gpupkt._engine.batch cimport Batch


cdef class Describer:
    cdef size_t buf_addr, data_off, refcnt, nb_segs, ol_flags, pkt_len, data_len
    cdef uint64_t attached

    cdef void describe(self, Batch* batch, int first, int end) noexcept nogil
