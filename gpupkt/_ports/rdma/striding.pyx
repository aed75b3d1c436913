"""mlx5's multi-packet receive queue: the NIC packs packets into large blocks, so few buffers are posted.

A block is a row of strides, and a packet takes as many as it needs. ibv_poll_cq knows nothing of this, so
the completions are read as the NIC wrote them.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from gpupkt._ports.rdma.libmlx5 import function
from gpupkt._util.errors import InputError, RunError
from gpupkt.ibverbs._errors import failure

from gpupkt._engine.batch cimport LINK_ETHERNET, Batch, append
from gpupkt._engine.clock cimport wall_ns
from gpupkt._ports.rdma cimport mlx5
from gpupkt._ports.rdma.device_clock cimport DeviceClock
from gpupkt._ports.rdma.source cimport QueueSource
from gpupkt.ibverbs cimport _verbs as c
from gpupkt.ibverbs._completion cimport CompletionQueue
from gpupkt.ibverbs._device cimport Device, ProtectionDomain
from gpupkt.ibverbs._memory cimport MemoryRegion

cdef extern from * nogil:
    uint8_t load "__atomic_load_n"(uint8_t*, int order)
    void store "__atomic_store_n"(uint32_t*, uint32_t, int order)
    int ACQUIRE "__ATOMIC_ACQUIRE"
    int RELEASE "__ATOMIC_RELEASE"

# A completion's byte_cnt. rdma-core's headers leave these out; they are as in DPDK's mlx5_prm.h.
cdef uint32_t LENGTH_MASK = 0xFFFF
cdef uint32_t STRIDES_SHIFT = 16
cdef uint32_t STRIDES_MASK = 0x3FFF
cdef uint32_t FILLER = 0x80000000U  # no packet: the next did not fit in the rest of the block

LOG_STRIDES = 9  # in a block; the fewest that every mlx5 device allows
FEWEST_BLOCKS = 4


cdef mlx5.mlx5dv_context capabilities(Device device) except *:
    cdef mlx5.mlx5dv_context found
    memset(&found, 0, sizeof(found))
    found.comp_mask = mlx5.MLX5DV_CONTEXT_MASK_STRIDING_RQ
    if (
        not (<mlx5.is_supported_function><size_t>function("mlx5dv_is_supported"))(device.context.device)
        or (<mlx5.query_device_function><size_t>function("mlx5dv_query_device"))(device.context, &found)
        or not found.comp_mask & mlx5.MLX5DV_CONTEXT_MASK_STRIDING_RQ
        or not found.supported_qpts & 1 << c.IBV_QPT_RAW_PACKET
    ):
        raise InputError(f"{device.name} has no multi-packet receive queues; they need an mlx5 device")
    return found


cdef class StridingQueue(WorkQueue):
    """Blocks with at least `strides` strides among them, for frames of up to `longest` bytes."""

    def __init__(self, ProtectionDomain domain not None, stride, strides, longest, timestamps):
        cdef mlx5.mlx5dv_obj exposed
        cdef int code
        device = domain.device
        cdef mlx5.mlx5dv_context limits = capabilities(device)
        self.strides = 1 << min(max(LOG_STRIDES, limits.min_log_strides), limits.max_log_strides)
        low, high = 1 << limits.min_log_bytes, 1 << limits.max_log_bytes
        while low * self.strides < longest:  # a frame cannot span blocks
            low *= 2
        if stride & (stride - 1) or not low <= stride <= high:
            raise InputError(
                f"stride must be a power of two from {low} to {high} on {device.name}, "
                f"for frames of {longest:,} bytes"
            )
        most = min(1 << device.max_completions.bit_length() - 1, device.max_depth * self.strides)
        if strides > most:
            raise InputError(f"descriptors can be at most {most:,} on {device.name}")
        blocks = max(1 << ((strides - 1) // self.strides).bit_length(), FEWEST_BLOCKS)
        self.stride, self.size = stride, blocks * self.strides * stride
        # There may be a packet in every stride. The work queue holds the completion queue open.
        with CompletionQueue(device, blocks * self.strides, timestamps=timestamps) as completions:
            super().__init__(domain, completions, blocks)

        memset(&exposed, 0, sizeof(exposed))
        exposed.cq_in, exposed.cq_out = self.completions.cq, &self.entries
        exposed.rwq_in, exposed.rwq_out = self.wq, &self.blocks
        code = (<mlx5.init_obj_function><size_t>function("mlx5dv_init_obj"))(
            &exposed, mlx5.MLX5DV_OBJ_CQ | mlx5.MLX5DV_OBJ_RWQ
        )
        if code:
            raise failure(code, f"make a multi-packet receive queue on {device.name}")
        if self.blocks.wqe_cnt != blocks:
            raise RunError(f"{device.name} made a queue of {self.blocks.wqe_cnt} blocks, not {blocks}")

    cdef mlx5.ibv_wq* create(self, mlx5.ibv_wq_init_attr* wanted) except? NULL:
        cdef mlx5.mlx5dv_wq_init_attr shape
        cdef mlx5.create_wq_function create = <mlx5.create_wq_function><size_t>function("mlx5dv_create_wq")
        memset(&shape, 0, sizeof(shape))
        shape.comp_mask = mlx5.MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ
        shape.log_bytes = (<object>self.stride).bit_length() - 1
        shape.log_strides = (<object>self.strides).bit_length() - 1
        return create(self.domain.device.context, wanted, &shape)


cdef class StridingSource(QueueSource):
    """Positions count strides since the start. A packet's handle is the position of its end."""

    cdef StridingQueue queue
    cdef uint64_t position, lent_to, released_to
    cdef uint32_t completions
    cdef uint64_t filled  # the position after all that has landed, received or not
    cdef uint32_t landed  # and the completions up to there

    def __init__(self, StridingQueue queue, buffers, MemoryRegion region, DeviceClock clock):
        cdef mlx5.mlx5_mprq_wqe* request
        cdef size_t i, block = queue.stride * queue.strides
        super().__init__(buffers)
        self.queue, self.clock, self.live = queue, clock, True
        self.lendable = queue.blocks.wqe_cnt * queue.strides // 2  # strides, and so packets too
        for i in range(queue.blocks.wqe_cnt):  # each keeps its block, so posting again is only a doorbell
            request = <mlx5.mlx5_mprq_wqe*>(<uint8_t*>queue.blocks.buf + i * queue.blocks.stride)
            memset(request, 0, sizeof(request[0]))
            request.byte_count, request.lkey = c.htobe32(block), c.htobe32(region.lkey)
            request.addr = c.htobe64(<uint64_t>self.base + i * block)
        self.ring_doorbells()
        self.ceiling = self.posted

    cdef void ring_doorbells(self) noexcept nogil:
        """Frees the completions that have been read, and then the blocks that hold no lent packet."""
        if self.released_to == self.lent_to:  # then only fillers lie ahead, and they are never lent
            self.released_to = self.lent_to = self.position
        cdef uint64_t posted = self.released_to // self.queue.strides + self.queue.blocks.wqe_cnt
        self.posted = posted * self.queue.strides
        store(self.queue.entries.dbrec, c.htobe32(self.completions & 0xFFFFFF), RELEASE)
        store(self.queue.blocks.dbrec, c.htobe32(posted & 0xFFFF), RELEASE)

    cdef mlx5.mlx5_cqe64* completion(self, uint32_t number) noexcept nogil:
        """NULL until the NIC has written it. The owner bit says which lap of the queue it is from."""
        cdef mlx5.mlx5dv_cq* queue = &self.queue.entries
        cdef size_t end = <size_t>((number & (queue.cqe_cnt - 1)) + 1) * queue.cqe_size
        cdef mlx5.mlx5_cqe64* entry = <mlx5.mlx5_cqe64*>(<uint8_t*>queue.buf + end) - 1
        cdef uint8_t state = load(&entry.op_own, ACQUIRE)
        cdef bint odd_lap = number & queue.cqe_cnt != 0
        if state >> 4 == mlx5.MLX5_CQE_INVALID or (state & mlx5.MLX5_CQE_OWNER_MASK) != odd_lap:
            return NULL
        return entry

    cdef void poll(self) noexcept nogil:
        """Looks at every completion, since only they tell whether the device has a stride left."""
        cdef mlx5.mlx5_cqe64* entry = self.completion(self.landed)
        while entry and entry.op_own >> 4 == mlx5.MLX5_CQE_RESP_SEND:
            self.filled += c.be32toh(entry.byte_cnt) >> STRIDES_SHIFT & STRIDES_MASK
            self.landed += 1
            entry = self.completion(self.landed)
        self.note_poll(self.filled)

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef mlx5.mlx5_cqe64* entry = self.completion(self.completions)
        cdef uint64_t block
        cdef uint32_t word, length, first, strides = self.queue.strides
        cdef uint8_t* data
        cdef int64_t time
        cdef int count = 0
        self.poll()
        if not entry:
            return self.nothing()
        time = self.last_arrival = wall_ns()
        if self.clock is not None:
            self.clock.refresh()
        while entry and count < limit and self.position - self.released_to < <uint64_t>self.lendable:
            if entry.op_own >> 4 != mlx5.MLX5_CQE_RESP_SEND:
                if count:
                    break
                with gil:
                    syndrome = (<mlx5.mlx5_err_cqe*>entry).syndrome
                    name = self.queue.domain.device.name
                    raise RunError(f"{name} stopped receiving, with syndrome {syndrome:#04x}")
            word, block = c.be32toh(entry.byte_cnt), self.position // strides % self.queue.blocks.wqe_cnt
            self.position += word >> STRIDES_SHIFT & STRIDES_MASK
            if not word & FILLER:
                length, first = word & LENGTH_MASK, c.be16toh(entry.wqe_counter)
                data = self.base + (block * strides + first) * self.queue.stride
                if self.clock is not None:
                    time = self.clock.nanoseconds(c.be64toh(entry.timestamp))
                append(batch, self.position, data, length, length, time, LINK_ETHERNET)
                self.lent_to = self.position
                count += 1
            self.completions += 1
            entry = NULL if self.completions == self.landed else self.completion(self.completions)
        self.ring_doorbells()
        return count

    cdef int release(self, Batch* batch) except -1 nogil:
        self.released_to = batch.handle[batch.count - 1]
        self.ring_doorbells()
        return 0

    cdef void idle(self) noexcept nogil:
        self.idle_on(None)

    def abandon(self):
        """Counts what has landed but was not received as missed."""
        self.poll()
        while self.completions != self.landed:
            self.lost += not c.be32toh(self.completion(self.completions).byte_cnt) & FILLER
            self.completions += 1
