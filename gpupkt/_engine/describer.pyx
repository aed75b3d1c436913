"""Reads mbufs for the GPU, which then needs one PCIe read for a packet and not two."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    AHEAD = 24


cdef class Describer:
    def __init__(self, layout):
        self.buf_addr, self.data_off, self.refcnt = layout.buf_addr, layout.data_off, layout.refcnt
        self.nb_segs, self.ol_flags, self.attached = layout.nb_segs, layout.ol_flags, <int64_t>layout.attached
        self.pkt_len, self.data_len = layout.pkt_len, layout.data_len

    cdef void describe(self, Batch* batch, int first, int end) noexcept nogil:
        """Puts each packet's address, with its length above 48 bits, in `data`: 0 if it is chained or shared."""
        # Locals, because the compiler must assume that a store to the batch changes any field.
        cdef uint8_t** mbufs = <uint8_t**>batch.handle
        cdef uint64_t* words = <uint64_t*>batch.data
        cdef uint32_t* lengths = batch.length
        cdef size_t buf_addr = self.buf_addr, data_off = self.data_off, refcnt = self.refcnt
        cdef size_t nb_segs = self.nb_segs, ol_flags = self.ol_flags
        cdef size_t pkt_len = self.pkt_len, data_len = self.data_len
        cdef uint64_t address, length, odd, attached = self.attached
        cdef int i, last = batch.count - 1
        cdef uint8_t* mbuf
        for i in range(first, end):
            prefetch(mbufs[min(i + AHEAD, last)])
            mbuf = mbufs[i]
            address = (<uint64_t*>(mbuf + buf_addr))[0] + (<uint16_t*>(mbuf + data_off))[0]
            lengths[i] = length = (<uint32_t*>(mbuf + pkt_len))[0]
            odd = (<uint16_t*>(mbuf + refcnt))[0] ^ 1 | (<uint16_t*>(mbuf + nb_segs))[0] ^ 1 | address >> 48
            odd |= (<uint64_t*>(mbuf + ol_flags))[0] & attached | (<uint16_t*>(mbuf + data_len))[0] ^ length
            words[i] = 0 if odd else address | length << 48
