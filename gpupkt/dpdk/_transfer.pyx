"""Copies packets into and out of mbufs, wherever their bytes lie.

A copy to or from the GPU costs about as much for one packet as for hundreds. So neighbouring buffers are
gathered into runs, which cross through a staging buffer, and bytes have arrived only after `finish`.
"""

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from gpupkt._cuda.memory cimport GpuMemory
from gpupkt.dpdk._chain cimport first_byte
from gpupkt.dpdk._gpu cimport span_of

cdef enum:
    LONGEST_RUN = 1 << 20
    WIDEST_GAP = 16384  # that is cheaper to fetch than to skip


cdef class Transfer:
    def __dealloc__(self):
        free(self.staging)

    cdef int begin(self, GpuSpan* span, uint8_t* start) except -1 nogil:
        if not self.staging:
            self.staging = <uint8_t*>calloc(LONGEST_RUN, 1)
            if not self.staging:
                with gil:
                    raise MemoryError
        self.span, self.start, self.length = span, start, 0
        return 0


@cython.final
cdef class Upload(Transfer):
    cdef int write(self, rte_mbuf* segment, const uint8_t* data) except -1 nogil:
        """Fills a new chain whose lengths are set. A run overwrites the headroom and tailroom inside it."""
        cdef GpuSpan* span
        cdef uint8_t* to
        while segment:
            span, to = span_of(segment), first_byte(segment)
            if not span:
                memcpy(to, data, segment.data_len)
            elif segment.data_len:
                if (
                    span != self.span
                    or <size_t>(<uint8_t*>segment.buf_addr - self.buffer_end) >= BUFFER_ALIGNMENT
                    or to + segment.data_len - self.start > LONGEST_RUN
                ):
                    self.finish()
                    self.begin(span, to)
                memcpy(self.staging + (to - self.start), data, segment.data_len)
                self.length = to + segment.data_len - self.start
                self.buffer_end = <uint8_t*>segment.buf_addr + segment.buf_len
            data += segment.data_len
            segment = segment.next
        return 0

    cdef int finish(self) except -1 nogil:
        cdef GpuSpan* span = self.span
        self.span = NULL
        return (<GpuMemory>span.memory).copy(self.start, self.staging, self.length) if span else 0


@cython.final
cdef class Download(Transfer):
    cdef int read(self, rte_mbuf* segment, uint32_t skip, uint32_t length, uint8_t* out) except -1 nogil:
        """Writes exactly `length` bytes from offset `skip` on, even if a faulty driver's chain is shorter."""
        cdef uint32_t part
        cdef GpuSpan* span
        while segment and length:
            if skip >= segment.data_len:
                skip -= segment.data_len
            else:
                span, part = span_of(segment), min(length, segment.data_len - skip)
                if span:
                    self.add(span, first_byte(segment) + skip, part, out)
                else:
                    memcpy(out, first_byte(segment) + skip, part)
                skip = 0
                out += part
                length -= part
            segment = segment.next
        memset(out, 0, length)
        return 0

    cdef int add(self, GpuSpan* span, uint8_t* source, uint32_t length, uint8_t* out) except -1 nogil:
        cdef size_t offset = source - self.start
        if (
            span != self.span
            or self.count == MOST_PIECES
            or offset > self.length + WIDEST_GAP
            or offset + length > LONGEST_RUN
        ):
            self.finish()
            self.begin(span, source)
            offset = 0
        self.pieces[self.count] = Piece(out, offset, length)
        self.count += 1
        self.length = max(self.length, offset + length)
        return 0

    cdef int finish(self) except -1 nogil:
        cdef GpuSpan* span = self.span
        cdef int count = self.count, i
        self.span, self.count = NULL, 0
        if span:
            (<GpuMemory>span.memory).copy(self.staging, self.start, self.length)
        for i in range(count):
            memcpy(self.pieces[i].to, self.staging + self.pieces[i].offset, self.pieces[i].length)
        return 0


cdef int write_now(const rte_mbuf* segment, uint8_t* to, const uint8_t* data, size_t length) except -1:
    """Writes some bytes into a segment's buffer, and no others."""
    cdef GpuSpan* span = span_of(segment)
    if not span:
        memcpy(to, data, length)
    elif length:
        (<GpuMemory>span.memory).copy(to, data, length)
    return 0
