"""Sources that lend mbufs."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free, malloc

from gpupkt._packet.abi import MbufLayout
from gpupkt.dpdk._drivers import PCAP_LONGEST_RECEIVED
from gpupkt.dpdk._gpu import regions_on

from gpupkt._engine.batch cimport LINK_ETHERNET, Batch, time_of
from gpupkt._engine.port cimport END, Source
from gpupkt._ports.dpdk.copy_pools cimport CopyPools
from gpupkt._ports.dpdk.nic_clock cimport NicClock
from gpupkt._ports.dpdk.regions cimport Regions
from gpupkt._ports.dpdk.rule_filter cimport RuleFilter
from gpupkt.dpdk._cache cimport QueueCache
from gpupkt.dpdk._chain cimport first_byte, is_shared
from gpupkt.dpdk._channel cimport Channel
from gpupkt.dpdk._gpu cimport (
    EVERY_GPU, NO_GPU, NO_PORT, GpuAccess, any_inaccessible, core_access, is_inaccessible, span_of,
)
from gpupkt.dpdk._queue cimport Queue
from gpupkt.dpdk._rte cimport (
    RTE_MBUF_F_EXTERNAL, RTE_MBUF_F_INDIRECT, rte_mbuf, rte_mbuf_ext_shared_info, rte_mempool_avail_count,
    rte_pktmbuf_free, rte_pktmbuf_free_bulk, rte_prefetch0,
)
from gpupkt.dpdk._transfer cimport Download


cdef enum:
    AHEAD = 8  # how far to prefetch
    BURST = 64

cdef rte_mbuf sample
cdef rte_mbuf_ext_shared_info sample_info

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
    external=<int64_t>RTE_MBUF_F_EXTERNAL,
    shinfo=<char*>&sample.shinfo - <char*>&sample,
    shinfo_refcnt=<char*>&sample_info.refcnt - <char*>&sample_info,
    buf_len=<char*>&sample.buf_len - <char*>&sample,
)


cdef class MbufSource(Source):
    """Receives from a ring or a device's queue. `pools` gives the mbufs for copies in host memory.

    Stages get a copy of any packet in the memory of a GPU other than the one that they run on.
    """

    cdef Channel channel
    cdef CopyPools pools
    cdef Regions memory
    cdef GpuAccess access  # the stages'
    cdef Download download
    cdef list warnings
    cdef bint warned_of_copies
    cdef long lost
    cdef public object device_losses  # None, or a function that gives what the device has missed
    cdef public QueueCache cache  # or None, as are the next two
    cdef public RuleFilter filter
    cdef public NicClock clock
    cdef int polled  # by the last `receive`, with those that were filtered out
    cdef uint8_t* scratch
    cdef size_t scratch_size

    def __init__(
        self, Channel channel not None, CopyPools pools not None, use, list warnings not None, long lendable,
        bint on_gpu,
    ):
        self.live = self.mbufs = True
        self.channel, self.pools, self.warnings, self.lendable = channel, pools, warnings, lendable
        self.memory, self.download = Regions(), Download()
        gpu = use.gpu if use.gpu is not None else NO_GPU if use.reads else EVERY_GPU
        self.access = GpuAccess(gpu, NO_PORT)
        self.on_gpu = on_gpu and self.access.gpu != NO_GPU

    def __dealloc__(self):
        free(self.scratch)

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        if self.memory.unmapped or self.memory.any_external:
            self.memory.check()
        if self.cache is not None and not self.cache.tried:
            self.cache.enable()
        cdef rte_mbuf** mbufs = <rte_mbuf**>batch.handle + batch.count
        cdef int count = self.channel.take(mbufs, limit)
        self.polled = count
        if not count:
            self.channel.check_alive()
            return 0
        if self.filter is not None:
            count = self.filter.apply(mbufs, count)
        if self.clock is not None:
            self.clock.stamp(mbufs, count, batch.time + batch.count)
        if any_inaccessible(self.access):
            count = self.make_accessible(mbufs, count)
        batch.mbufs, batch.stamped = True, self.clock is not None
        batch.count += count
        return count

    cdef int make_accessible(self, rte_mbuf** mbufs, int count) except -1 nogil:
        """Returns how many packets are left. Those that cannot be copied are missed, as at a NIC."""
        cdef int accessible = 0, kept = 0, more = 1
        while accessible < count and not is_inaccessible(mbufs[accessible], self.access):
            accessible += 1
        if accessible < count and not self.warned_of_copies:
            self.warned_of_copies = True
            with gil:
                self.warnings.append(
                    f"packets from {self.channel.name} lie in the memory of a GPU that the stages do not run "
                    "on, so they are copied to the host first"
                )
        try:
            while accessible < count and more:
                more = self.pools.fetch(mbufs + accessible, count - accessible, self.access)
                accessible += more
            kept = accessible
        finally:
            rte_pktmbuf_free_bulk(mbufs + kept, count - kept)
            self.lost += count - kept
        return kept

    cdef int release(self, Batch* batch) except -1 nogil:
        rte_pktmbuf_free_bulk(<rte_mbuf**>batch.handle, batch.count)
        return 0

    cdef bint is_on_host(self) noexcept nogil:
        return not any_inaccessible(core_access())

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
            batch.time[i] = time_of(batch, i)
            batch.link_type[i] = LINK_ETHERNET
            if needs_copy(mbufs[i]):
                chained += mbufs[i].pkt_len
        if not chained:
            return 0
        if chained > self.scratch_size:
            free(self.scratch)
            self.scratch = <uint8_t*>malloc(2 * chained)
            self.scratch_size = 2 * chained if self.scratch else 0
            if not self.scratch:
                with gil:
                    raise MemoryError(f"cannot join {chained:,} bytes of mbufs")
        cdef uint8_t* out = self.scratch
        for i in range(batch.count):
            if needs_copy(mbufs[i]):
                self.download.read(mbufs[i], 0, mbufs[i].pkt_len, out)
                batch.data[i] = out
                out += mbufs[i].pkt_len
        return self.download.finish()

    cdef bint unshare(self, Batch* batch, int index) noexcept nogil:
        cdef rte_mbuf** slot = <rte_mbuf**>batch.handle + index
        if not is_shared(slot[0]):
            return True
        if is_inaccessible(slot[0], core_access()):
            return self.pools.fetch(slot, 1, core_access())
        cdef rte_mbuf* copy = self.pools.copy(slot[0])
        if not copy:
            return False
        rte_pktmbuf_free(slot[0])
        slot[0] = copy
        return True

    def regions(self):
        return self.memory.current()

    def gpu_regions(self):
        return regions_on(self.access.gpu)

    def abandon(self, long most, bint sends):
        """If the device goes when this run ends, counts up to `most` packets in its queue as missed."""
        cdef rte_mbuf* mbufs[BURST]
        cdef Channel device = (<Queue?>self.channel).device
        cdef int count = device.transient and device.claims[True] <= sends, wanted
        while count and most > 0:
            count = self.channel.take(mbufs, BURST)
            wanted = count if self.filter is None else self.filter.apply(mbufs, count)
            rte_pktmbuf_free_bulk(mbufs, wanted)
            self.lost, most = self.lost + wanted, most - count

    def missed(self):
        return self.lost + (self.device_losses() if self.device_losses else 0)


cdef inline bint needs_copy(const rte_mbuf* mbuf) noexcept nogil:
    """Whether the core cannot read the packet in one piece where it is."""
    return mbuf.pkt_len > mbuf.data_len or span_of(mbuf) != NULL


cdef class CaptureSource(MbufSource):
    """The pcap driver reading a file once. It ends when the file does."""

    cdef Queue queue

    def __init__(self, Queue queue not None, *arguments):
        super().__init__(queue, *arguments)
        self.queue, self.live = queue, False

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef rte_mbuf** mbufs = <rte_mbuf**>batch.handle + batch.count
        cdef bint had_room = rte_mempool_avail_count(self.queue.pool.pointer) >= self.queue.reserve
        cdef int count = MbufSource.receive(self, batch, limit), kept = 0, i
        if not self.polled:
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
        self.lost += 1
        if self.lost == 1:
            with gil:
                self.warnings.append(
                    f"DPDK's pcap driver cannot read packets of over {PCAP_LONGEST_RECEIVED:,} bytes; "
                    "they count as missed"
                )


cdef uint32_t bytes_in(const rte_mbuf* segment) noexcept nogil:
    cdef uint32_t total = 0
    while segment:
        total += segment.data_len
        segment = segment.next
    return total
