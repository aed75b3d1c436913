# Operations on the chain of segments that holds one packet.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy, memset

from gpupkt.dpdk._rte cimport (
    RTE_MBUF_CLONED, RTE_MBUF_HAS_EXTBUF, rte_mbuf, rte_mbuf_ext_refcnt_read, rte_mbuf_from_indirect,
    rte_mbuf_refcnt_read, rte_pktmbuf_alloc, rte_pktmbuf_tailroom,
)


cdef inline uint8_t* first_byte(const rte_mbuf* segment) noexcept nogil:
    return <uint8_t*>segment.buf_addr + segment.data_off


cdef inline unsigned borrowed_buffer_holders(rte_mbuf* segment) noexcept nogil:
    """How many hold the buffer that a segment is attached to, or 0 if it uses its own."""
    if RTE_MBUF_HAS_EXTBUF(segment):
        return rte_mbuf_ext_refcnt_read(segment.shinfo)
    if RTE_MBUF_CLONED(segment):
        return rte_mbuf_refcnt_read(rte_mbuf_from_indirect(segment))
    return 0


cdef inline bint is_shared(rte_mbuf* segment) noexcept nogil:
    """Whether anyone else can see any of the packet's bytes."""
    while segment:
        if rte_mbuf_refcnt_read(segment) > 1 or borrowed_buffer_holders(segment) > 1:
            return True
        segment = segment.next
    return False


cdef inline bint fill(rte_mbuf* head, const uint8_t* data, uint32_t length) noexcept nogil:
    """Copies a packet into a fresh mbuf, chaining more from its pool. False if the pool runs out."""
    cdef rte_mbuf* segment = head
    cdef uint32_t part
    head.pkt_len = length
    while True:
        part = min(length, <uint32_t>rte_pktmbuf_tailroom(segment))
        memcpy(first_byte(segment), data, part)
        segment.data_len = part
        data += part
        length -= part
        if not length:
            return True
        segment.next = rte_pktmbuf_alloc(head.pool)
        if not segment.next:
            return False
        segment = segment.next
        head.nb_segs += 1


cdef inline void join(const rte_mbuf* segment, uint8_t* out) noexcept nogil:
    """Writes exactly `pkt_len` bytes, whatever a faulty driver put in the segments."""
    cdef uint32_t left = segment.pkt_len, part
    while segment and left:
        part = min(left, <uint32_t>segment.data_len)
        memcpy(out, first_byte(segment), part)
        out += part
        left -= part
        segment = segment.next
    memset(out, 0, left)
