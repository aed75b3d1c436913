"""Sources that lend mbufs."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free, malloc

from gpupkt._ports.base import MbufLayout
from gpupkt.dpdk._drivers import PCAP_LONGEST_RECEIVED

from gpupkt._engine.batch cimport LINK_ETHERNET, Batch
from gpupkt._engine.port cimport END, Source
from gpupkt._ports.dpdk.regions cimport Regions
from gpupkt._ports.dpdk.supply cimport Supply
from gpupkt.dpdk._chain cimport first_byte, is_shared, join
from gpupkt.dpdk._channel cimport Channel
from gpupkt.dpdk._ethernet cimport EthernetPort
from gpupkt.dpdk._rte cimport (
    RTE_MBUF_F_EXTERNAL, RTE_MBUF_F_INDIRECT, rte_mbuf, rte_mempool_avail_count, rte_pktmbuf_free,
    rte_pktmbuf_free_bulk, rte_prefetch0,
)


cdef enum:
    AHEAD = 8  # how far to prefetch

cdef rte_mbuf sample

LAYOUT = MbufLayout(
    buf_addr=<char*>&sample.buf_addr - <char*>&sample,
    data_off=<char*>&sample.data_off - <char*>&sample,
    refcnt=<char*>&sample.refcnt - <char*>&sample,
    nb_segs=<char*>&sample.nb_segs - <char*>&sample,
    ol_flags=<char*>&sample.ol_flags - <char*>&sample,
    pkt_len=<char*>&sample.pkt_len - <char*>&sample,
    data_len=<char*>&sample.data_len - <char*>&sample,
    next=<char*>&sample.next - <char*>&sample,
    attached=<int64_t>(RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL),
)


cdef class MbufSource(Source):
    """Receives from a ring or a device. `supply` gives the mbufs for private copies."""

    cdef Channel channel
    cdef Supply supply
    cdef Regions memory
    cdef uint8_t* scratch
    cdef size_t scratch_size

    def __init__(self, Channel channel not None, Supply supply not None, long lendable):
        self.live = self.mbufs = True
        self.channel, self.supply, self.lendable = channel, supply, lendable
        self.memory = Regions()

    def __dealloc__(self):
        free(self.scratch)

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        if self.memory.unmapped or self.memory.any_external:
            self.memory.check()
        cdef int count = self.channel.take(<rte_mbuf**>batch.handle + batch.count, limit)
        batch.mbufs = True
        batch.count += count
        return count

    cdef int release(self, Batch* batch) except -1 nogil:
        rte_pktmbuf_free_bulk(<rte_mbuf**>batch.handle, batch.count)
        return 0

    cdef void measure(self, Batch* batch) noexcept nogil:
        cdef rte_mbuf** mbufs = <rte_mbuf**>batch.handle
        cdef int i
        for i in range(batch.count):
            if i + AHEAD < batch.count:
                rte_prefetch0(mbufs[i + AHEAD])
            batch.length[i] = mbufs[i].pkt_len

    cdef int describe(self, Batch* batch) except -1 nogil:
        cdef rte_mbuf** mbufs = <rte_mbuf**>batch.handle
        cdef size_t chained = 0
        cdef int i
        for i in range(batch.count):
            if i + AHEAD < batch.count:
                rte_prefetch0(mbufs[i + AHEAD])
            batch.data[i] = first_byte(mbufs[i])
            batch.length[i] = batch.wire_length[i] = mbufs[i].pkt_len
            batch.time[i] = batch.received_at
            batch.link_type[i] = LINK_ETHERNET
            if mbufs[i].pkt_len > mbufs[i].data_len:
                chained += mbufs[i].pkt_len
        if not chained:
            return 0
        if chained > self.scratch_size:
            free(self.scratch)
            self.scratch = <uint8_t*>malloc(2 * chained)
            self.scratch_size = 2 * chained if self.scratch else 0
            if not self.scratch:
                with gil:
                    raise MemoryError(f"cannot join {chained:,} bytes of chained mbufs")
        cdef uint8_t* out = self.scratch
        for i in range(batch.count):
            if mbufs[i].pkt_len > mbufs[i].data_len:
                join(mbufs[i], out)
                batch.data[i] = out
                out += mbufs[i].pkt_len
        return 0

    cdef bint unshare(self, Batch* batch, int index) noexcept nogil:
        cdef rte_mbuf** slot = <rte_mbuf**>batch.handle + index
        if not is_shared(slot[0]):
            return True
        cdef rte_mbuf* copy = self.supply.copy(slot[0])
        if not copy:
            return False
        rte_pktmbuf_free(slot[0])
        slot[0] = copy
        return True

    def regions(self):
        return self.memory.current()


cdef class DeviceSource(MbufSource):
    """Adds the losses that a device counts."""

    cdef EthernetPort device
    cdef object lost
    cdef object last_reading

    def __init__(self, EthernetPort device not None, Supply supply not None, long lendable):
        super().__init__(device, supply, lendable)
        self.device = device
        self.restart_count()

    def restart_count(self):
        self.lost, self.last_reading = 0, self.reading()

    cdef reading(self):
        stats = self.device._stats()
        return stats["rx_missed"] + stats["rx_errors"]

    def missed(self):
        if self.device.live:
            reading = self.reading()
            self.lost += max(reading - self.last_reading, 0)  # some drivers reset their counters
            self.last_reading = reading
        return self.lost


cdef class CaptureSource(DeviceSource):
    """The pcap driver reading a file once. It ends when the file does."""

    cdef list warnings
    cdef long mangled

    def __init__(self, EthernetPort device not None, Supply supply not None, long lendable, list warnings):
        super().__init__(device, supply, lendable)
        self.live = False
        self.warnings = warnings

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef rte_mbuf** mbufs = <rte_mbuf**>batch.handle + batch.count
        cdef bint had_room = rte_mempool_avail_count(self.device.pool.pointer) >= self.device._reserve
        cdef int count = MbufSource.receive(self, batch, limit), kept = 0, i
        if not count:
            return END if had_room and limit else 0
        for i in range(count):
            if mbufs[i].pkt_len == mbufs[i].data_len or mbufs[i].pkt_len == bytes_in(mbufs[i]):
                mbufs[kept] = mbufs[i]
                kept += 1
            else:
                self.discard(mbufs[i])
        batch.count -= count - kept
        return kept

    cdef void discard(self, rte_mbuf* mbuf) noexcept nogil:
        """Drops a packet whose length overflowed in the driver: a stage would run off its last segment."""
        rte_pktmbuf_free(mbuf)
        self.mangled += 1
        if self.mangled == 1:
            with gil:
                self.warnings.append(
                    f"DPDK's pcap driver cannot read packets of over {PCAP_LONGEST_RECEIVED:,} bytes; "
                    "they count as missed"
                )

    def missed(self):
        return super().missed() + self.mangled


cdef uint32_t bytes_in(const rte_mbuf* segment) noexcept nogil:
    cdef uint32_t total = 0
    while segment:
        total += segment.data_len
        segment = segment.next
    return total
