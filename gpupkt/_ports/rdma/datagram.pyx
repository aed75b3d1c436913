"""Receives and sends raw Ethernet frames or UD datagrams, with one slot for each packet."""

import contextlib

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from gpupkt._engine.batch cimport LINK_ETHERNET, LINK_MESSAGE, Batch, append
from gpupkt._engine.clock cimport wall_ns
from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport REFUSED, Sink
from gpupkt._ports.rdma.device_clock cimport DeviceClock
from gpupkt._ports.rdma.mlx5 cimport ibv_post_wq_recv
from gpupkt._ports.rdma.source cimport BURST, QueueSource, whole_lines
from gpupkt._ports.rdma.work_queue cimport WorkQueue
from gpupkt.ibverbs cimport _verbs as c
from gpupkt.ibverbs._completion cimport CompletionQueue
from gpupkt.ibverbs._memory cimport MemoryRegion
from gpupkt.ibverbs._queue_pair cimport Destination, QueuePair

import numpy as np

from gpupkt._util.errors import RunError
from gpupkt.ibverbs._errors import failure

cdef enum:
    ROUTING_HEADER = 40  # what a device puts before a datagram
    ETHERNET_HEADER = 14
    SHORTEST_FRAME = 60

cdef enum:
    TOO_BIG
    TOO_SHORT
    NOT_ETHERNET


def slot_size(longest, bint raw):
    """Packets start on a cache line, so a datagram's routing header takes a line of its own."""
    return whole_lines(longest) + (0 if raw else whole_lines(ROUTING_HEADER))


cdef class DatagramSource(QueueSource):
    """A packet's handle is its slot, which is posted again when it comes back."""

    cdef QueuePair pair  # one of these two
    cdef WorkQueue work_queue
    cdef CompletionQueue completions
    cdef Memory ring  # of completions and then their times, with room for one for each slot
    cdef c.ibv_wc* done
    cdef uint64_t* ticks
    cdef int depth, first, waiting  # the ring's size, its first unread completion, and how many there are
    cdef uint64_t filled
    cdef size_t slot, start  # a slot's size, and the offset of its packet
    cdef uint32_t key, header, longest
    cdef int link_type, fault

    def __init__(self, queue, buffers, MemoryRegion region, uint32_t longest, DeviceClock clock):
        super().__init__(buffers)
        if isinstance(queue, QueuePair):
            self.pair, raw, depth = queue, queue.kind == "raw", queue.receive_depth
            self.completions = self.pair.receive_queue
        else:
            self.work_queue, raw, depth = queue, True, queue.depth
            self.completions = self.work_queue.completions
        self.clock, self.key, self.longest, self.slot = clock, region.lkey, longest, slot_size(longest, raw)
        self.header, self.link_type = 0 if raw else ROUTING_HEADER, LINK_ETHERNET if raw else LINK_MESSAGE
        self.start = self.slot - whole_lines(longest)
        self.live, self.lendable = True, depth // 2
        self.depth, self.ring = depth, Memory(depth * (sizeof(c.ibv_wc) + sizeof(uint64_t)))
        self.done = <c.ibv_wc*>self.ring.base
        self.ticks = <uint64_t*>(self.done + self.depth)
        cdef uint64_t[::1] slots = np.arange(depth, dtype=np.uint64)
        self.post(&slots[0], depth)
        self.ceiling = self.posted

    cdef int post(self, uint64_t* slots, int count) except -1 nogil:
        cdef c.ibv_recv_wr chain[BURST]
        cdef c.ibv_recv_wr* refused
        cdef c.ibv_sge sges[BURST]
        cdef uint64_t first = <uint64_t>self.base + self.start - self.header
        cdef int i, size, code
        while count and not self.fault:
            size = min(count, BURST)
            for i in range(size):
                sges[i] = c.ibv_sge(first + slots[i] * self.slot, self.header + self.longest, self.key)
                chain[i] = c.ibv_recv_wr(slots[i], &chain[i] + 1, &sges[i], 1)
            chain[size - 1].next = NULL
            if self.pair is None:
                code = ibv_post_wq_recv(self.work_queue.wq, chain, &refused)
            else:
                code = c.ibv_post_recv(self.pair.qp, chain, &refused)
            if code:
                with gil:
                    raise failure(code, f"give receive buffers to {self.completions.device.name}")
            slots, count = slots + size, count - size
            self.posted += size
        return 0

    cdef int poll(self) except -1 nogil:
        """Takes every completion, since only their number tells whether the device has a buffer left."""
        cdef int i, end, room = 0, count = 0
        if not self.waiting:
            self.first = 0  # the start is the most likely to be in the cache
        while count == room and self.waiting < self.depth:
            end = (self.first + self.waiting) % self.depth
            room = self.depth - max(end, self.waiting)
            if self.clock is None:
                count = self.completions.take(self.done + end, room)
            else:
                count = self.completions.take_stamped(self.done + end, self.ticks + end, room)
            self.waiting += count
            for i in range(end, end + count):  # an error completes all that was posted, but fills none
                self.filled += self.done[i].status == c.IBV_WC_SUCCESS
        self.note_poll(self.filled)
        return 0

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef c.ibv_wc* done
        cdef uint8_t* data
        cdef uint32_t length
        cdef int64_t time
        cdef int taken = 0
        if self.fault:
            with gil:
                raise self.error()
        self.poll()
        if not self.waiting:
            return self.nothing()
        self.last_arrival = wall_ns()
        if self.clock is not None:
            self.clock.refresh()
        while self.waiting and taken < limit:
            done = self.done + self.first
            if done.status != c.IBV_WC_SUCCESS:
                self.fault = done.status
                self.lost += self.fault == c.IBV_WC_LOC_LEN_ERR
                break
            data, length = self.base + done.wr_id * self.slot + self.start, done.byte_len - self.header
            time = self.last_arrival if self.clock is None else self.clock.nanoseconds(self.ticks[self.first])
            append(batch, done.wr_id, data, length, length, time, self.link_type)
            self.first = self.first + 1 if self.first + 1 < self.depth else 0
            self.waiting, taken = self.waiting - 1, taken + 1
        return taken

    cdef error(self):
        cause = c.ibv_wc_status_str(self.fault).decode()
        if self.fault == c.IBV_WC_LOC_LEN_ERR:
            cause = f"a packet was longer than {self.longest:,} bytes; raise the mtu option"
        return RunError(f"{self.completions.device.name} stopped receiving: {cause}")

    cdef int release(self, Batch* batch) except -1 nogil:
        return self.post(batch.handle, batch.count)

    cdef void idle(self) noexcept nogil:
        self.idle_on(self.completions)

    def abandon(self):
        """Counts what has landed but was not received as missed."""
        with contextlib.suppress(RunError):  # the device has failed
            self.poll()
        for index in range(self.first, self.first + self.waiting):
            self.lost += self.done[index % self.depth].status == c.IBV_WC_SUCCESS
        self.waiting = 0


cdef class DatagramSink(Sink):
    """Copies packets to slots in turn. Only the last of a chain reports its completion."""

    cdef QueuePair pair
    cdef Destination destination
    cdef uint64_t address, sent, completed
    cdef uint32_t key, longest
    cdef uint32_t[::1] lengths
    cdef str name
    cdef list warnings
    cdef bint warned
    cdef public object failure  # raised from the next call on

    def __init__(
        self, QueuePair pair, MemoryRegion region, uint32_t longest, Destination destination, str name,
        list warnings,
    ):
        self.pair, self.destination, self.name, self.warnings = pair, destination, name, warnings
        self.address, self.key, self.longest = region.address, region.lkey, longest
        self.lengths = np.zeros(pair.depth, np.uint32)
        self.live, self.reasons = True, ["too_big", "too_short", "not_ethernet"]

    cdef int drop_reason(self, Batch* batch, int index) noexcept nogil:
        """The reason why a packet cannot be sent, or -1."""
        if self.destination is None and batch.link_type[index] != LINK_ETHERNET:
            return NOT_ETHERNET
        if self.destination is None and batch.length[index] < ETHERNET_HEADER:
            return TOO_SHORT
        return TOO_BIG if batch.length[index] > self.longest else -1

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        cdef c.ibv_send_wr chain[BURST]
        cdef c.ibv_send_wr* refused = chain
        cdef c.ibv_sge sges[BURST]
        cdef uint8_t* data
        cdef uint32_t length
        cdef int64_t slot
        cdef int code, count = 0
        self.refusal = self.drop_reason(batch, first)
        if self.refusal >= 0:
            if self.refusal == TOO_BIG and not self.warned:
                with gil:
                    self.warned = True
                    self.warnings.append(f"{self.name} dropped packets longer than {self.longest:,} bytes")
            return REFUSED
        cdef int room = min(self.pair.depth - self.flush(), batch.count - first, BURST)
        while count < room and self.drop_reason(batch, first + count) < 0:
            slot = (self.sent + count) % self.pair.depth
            data = <uint8_t*>self.address + slot * whole_lines(self.longest)
            length = self.lengths[slot] = batch.length[first + count]
            memcpy(data, batch.data[first + count], length)
            memset(&chain[count], 0, sizeof(chain[0]))
            if self.destination is not None:
                self.destination.address(&chain[count])
            elif length < SHORTEST_FRAME:  # the wire pads it anyway, and mlx5 refuses the very shortest
                memset(data + length, 0, SHORTEST_FRAME - length)
                length = SHORTEST_FRAME
            sges[count] = c.ibv_sge(<uint64_t>data, length, self.key)
            chain[count].sg_list, chain[count].num_sge = &sges[count], length > 0
            chain[count].opcode, chain[count].next = c.IBV_WR_SEND, &chain[count] + 1
            count += 1
        if count:
            chain[count - 1].next, chain[count - 1].send_flags = NULL, c.IBV_SEND_SIGNALED
            chain[count - 1].wr_id = self.sent + count
            code = c.ibv_post_send(self.pair.qp, chain, &refused)
            if code:
                with gil:
                    raise failure(code, f"send on {self.name}")
            self.sent += count
        return count

    cdef int flush(self) except -1 nogil:
        cdef c.ibv_wc done[BURST]
        cdef int i
        if self.sent != self.completed:
            for i in range(self.pair.send_queue.take(done, BURST)):
                if done[i].status != c.IBV_WC_SUCCESS:
                    with gil:
                        raise RunError(
                            f"{self.name} stopped sending: {c.ibv_wc_status_str(done[i].status).decode()}"
                        )
                self.completed = done[i].wr_id
        if self.failure is not None:
            with gil:
                raise self.failure
        return self.sent - self.completed

    def unsent(self):
        slots = np.arange(self.completed, self.sent) % self.pair.depth
        return len(slots), int(np.asarray(self.lengths)[slots].sum())
