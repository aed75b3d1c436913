"""The sink that hands mbufs to a ring or a device."""

from libc.stdint cimport uint64_t

from gpupkt._errors import RunError

from gpupkt._engine.batch cimport LINK_ETHERNET, Batch
from gpupkt._engine.port cimport REFUSED, Sink
from gpupkt._ports.dpdk.supply cimport Supply
from gpupkt.dpdk._chain cimport fill
from gpupkt.dpdk._channel cimport Channel, can_carry
from gpupkt.dpdk._rte cimport rte_mbuf, rte_pktmbuf_free_bulk

cdef enum:
    BURST = 64  # packets copied at a time, and so the most that are copied in vain when it is full

cdef enum:
    FITS = -1
    TOO_BIG = 0
    TOO_SHORT = 1
    NOT_ETHERNET = 2


cdef class MbufSink(Sink):
    """Passes mbufs on as they are, and copies other packets into mbufs from `supply`."""

    cdef Channel channel
    cdef Supply supply
    cdef list warnings
    cdef bint[3] warned
    cdef bint was_full
    cdef uint64_t longest_copy

    def __init__(self, Channel channel not None, Supply supply not None, bint live, list warnings not None):
        self.mbufs, self.live = True, live
        self.reasons = ["too_big", "too_short", "not_ethernet"]
        self.channel, self.supply, self.warnings = channel, supply, warnings
        self.longest_copy = min(<uint64_t>channel.longest, <uint64_t>channel.most_segments * supply.data_room)

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        if not batch.mbufs:
            return self.send_copies(batch, first)
        cdef rte_mbuf** mbufs = <rte_mbuf**>batch.handle + first
        cdef int count = batch.count - first, i
        if self.channel.limited:
            count = min(count, 4 * BURST)  # or a device that takes few at a time has the rest checked anew
            for i in range(count):
                if not can_carry(self.channel, mbufs[i]):
                    if i == 0:
                        return self.refuse(TOO_SHORT if mbufs[0].pkt_len < self.channel.shortest else TOO_BIG)
                    count = i
                    break
        return self.channel.put(mbufs, count)

    cdef int send_copies(self, Batch* batch, int first) except -1 nogil:
        cdef int done = first, count, taken
        while done < batch.count:
            # While it is full, offer one packet, so that retries are cheap.
            count = 0
            while done + count < batch.count and count < (1 if self.was_full else BURST):
                if self.judge(batch, done + count) != FITS:
                    break
                count += 1
            if not count:
                return done - first if done > first else self.refuse(self.judge(batch, first))
            taken = self.copy_and_put(batch, done, count)
            done += taken
            self.was_full = taken < count
            if self.was_full:
                break
        if done == first and self.supply.exhausted and not self.supply.any_out():
            self.check_supply(batch, first)
        return done - first

    cdef int copy_and_put(self, Batch* batch, int first, int count) noexcept nogil:
        cdef rte_mbuf* mbufs[BURST]
        cdef int ready = 0, taken, i
        cdef bint chains = False
        for i in range(first, first + count):
            chains |= batch.length[i] > self.supply.data_room
        if not chains and self.supply.fresh(mbufs, count):
            for i in range(count):
                fill(mbufs[i], batch.data[first + i], batch.length[first + i])
            ready = count
        while ready < count:
            mbufs[ready] = self.supply.packet(batch.data[first + ready], batch.length[first + ready])
            if not mbufs[ready]:
                self.channel.reclaim()
                break
            ready += 1
        taken = self.channel.put(mbufs, ready) if ready else 0
        rte_pktmbuf_free_bulk(mbufs + taken, ready - taken)
        return taken

    cdef int check_supply(self, Batch* batch, int index) except -1 nogil:
        """Fails if the packet cannot be copied although every mbuf is back, since waiting would not help."""
        cdef rte_mbuf* trial = self.supply.packet(batch.data[index], batch.length[index])
        if not trial:
            with gil:
                raise RunError(
                    f"no mbufs for a packet of {batch.length[index]:,} bytes to {self.channel.name}: "
                    f"{self.supply.shortage or 'it is larger than any pool'}"
                )
        rte_pktmbuf_free_bulk(&trial, 1)
        return 0

    cdef int judge(self, Batch* batch, int index) noexcept nogil:
        if batch.link_type[index] != LINK_ETHERNET:
            return NOT_ETHERNET
        if batch.length[index] > self.longest_copy:
            return TOO_BIG
        return TOO_SHORT if batch.length[index] < self.channel.shortest else FITS

    cdef int refuse(self, int reason) except -1 nogil:
        self.refusal = reason
        if not self.warned[reason]:
            self.warned[reason] = True
            with gil:
                carries = "Ethernet frames" if reason == NOT_ETHERNET else self.channel._limits()
                self.warnings.append(
                    f"{self.channel.name} carries only {carries}; other packets are dropped as "
                    f"{self.reasons[reason]}"
                )
        return REFUSED

    cdef int flush(self) except -1 nogil:
        self.channel.reclaim()  # their pool may be another port's, which cannot receive without them
        return 0
