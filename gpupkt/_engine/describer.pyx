"""Reads mbufs for the GPU, which then needs one PCIe read for a packet and not two.

That is slower than the GPU is, so a worker does it for only as much of each batch as it has time to spare for.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t

from gpupkt._engine.clock cimport monotonic_ns

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    AHEAD = 24
    WHOLE = 16  # steps of the share
    BATCHES = 16  # between changes to it
    SLACK = 6  # it aims to wait for this fraction of the time

cdef int FIXED = -1
cdef int XSLACK = 6

cdef class Describer:
    def __init__(self, layout):
        global FIXED, XSLACK
        self.layout = layout._asdict()
        import os
        FIXED, XSLACK = int(os.environ.get("X_SHARE", -1)), int(os.environ.get("X_SLACK", 6))

    cdef int describe(self, Batch* batch) noexcept nogil:
        """Returns how many. Each gets its address in `data`, with its length above 48 bits; 0 if it is odd."""
        # Locals, because the compiler must assume that a store to the batch changes any field.
        cdef uint8_t** mbufs = <uint8_t**>batch.handle
        cdef uint64_t* words = <uint64_t*>batch.data
        cdef uint32_t* lengths = batch.length
        cdef Layout at = self.layout
        if FIXED >= 0:
            self.share = FIXED
        cdef int i, count = min((batch.count * self.share // WHOLE + 31) // 32 * 32, batch.count)
        cdef uint64_t address, length, odd
        cdef int64_t attached
        cdef uint8_t* mbuf
        for i in range(count):
            prefetch(mbufs[min(i + AHEAD, count - 1)])
            mbuf = mbufs[i]
            address = (<uint64_t*>(mbuf + at.buf_addr))[0] + u16(mbuf + at.data_off)
            lengths[i] = length = (<uint32_t*>(mbuf + at.pkt_len))[0]
            odd = u16(mbuf + at.refcnt) ^ 1 | u16(mbuf + at.nb_segs) ^ 1 | u16(mbuf + at.data_len) ^ length
            attached = (<int64_t*>(mbuf + at.ol_flags))[0] & at.attached
            if attached:
                prefetch(mbufs[min(i + AHEAD, count - 1)] + at.shinfo)
                prefetch(mbufs[min(i + AHEAD, count - 1)] + 128)  # where a pinned pool keeps what that points to
                odd |= attached != at.external or u16((<uint8_t**>(mbuf + at.shinfo))[0] + at.shinfo_refcnt) != 1
            words[i] = 0 if odd or address >> 48 else address | length << 48
        self.waiting_since = 0
        return count

    cdef void note(self, bint finished) noexcept nogil:
        """Told each time that the worker looks whether a batch has finished."""
        if not finished:
            self.waiting_since = self.waiting_since or monotonic_ns()
            return
        cdef int64_t now = monotonic_ns()
        if self.waiting_since:
            self.waited += now - self.waiting_since
        self.waiting_since, self.batches = 0, self.batches + 1
        if self.batches == BATCHES:
            self.share = min(max(self.share + (1 if self.waited * XSLACK > now - self.began else -1), 0), WHOLE)
            self.began, self.waited, self.batches = now, 0, 0


cdef inline uint64_t u16(const uint8_t* place) noexcept nogil:
    return (<const uint16_t*>place)[0]
