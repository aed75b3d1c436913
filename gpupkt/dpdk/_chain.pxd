# Operations on the chain of segments that holds one packet.

from libc.stdint cimport uint8_t, uint32_t

from gpupkt.dpdk._rte cimport (
    RTE_MBUF_CLONED, RTE_MBUF_HAS_EXTBUF, rte_mbuf, rte_mbuf_ext_refcnt_read, rte_mbuf_from_indirect,
    rte_mbuf_refcnt_read, rte_mempool, rte_pktmbuf_alloc, rte_pktmbuf_free, rte_pktmbuf_tailroom,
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


cdef inline rte_mbuf* new_chain(rte_mempool* heads, rte_mempool* bodies, uint32_t length) noexcept nogil:
    """Full segments with their lengths set: the first from `heads`, any more from `bodies`. Or NULL."""
    cdef rte_mbuf* head = rte_pktmbuf_alloc(heads)
    cdef rte_mbuf* segment = head
    if head:
        head.pkt_len = length
    while segment:
        segment.data_len = min(length, <uint32_t>rte_pktmbuf_tailroom(segment))
        length -= segment.data_len
        if not length:
            return head
        segment.next = rte_pktmbuf_alloc(bodies)
        segment = segment.next
        head.nb_segs += segment != NULL
    rte_pktmbuf_free(head)
    return NULL
