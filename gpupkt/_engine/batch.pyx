"""The memory behind a batch's arrays."""

from gpupkt._engine.memory cimport Memory


cdef class BatchStorage:
    """Owns the arrays of one batch, in a single block that can be registered with CUDA."""

    def __init__(self, int capacity):
        cdef size_t n = (capacity + 63) // 64 * 64  # so that every array starts on a cache line
        cdef Memory memory = Memory(n * (3 * 8 + 3 * 4 + 2))
        self.capacity = capacity
        self.memory = memory
        self.batch.handle = <uint64_t*>memory.base
        self.batch.data = <uint8_t**>(self.batch.handle + n)
        self.batch.time = <int64_t*>(self.batch.data + n)
        self.batch.length = <uint32_t*>(self.batch.time + n)
        self.batch.wire_length = self.batch.length + n
        self.batch.verdict = <int32_t*>(self.batch.wire_length + n)
        self.batch.link_type = <uint16_t*>(self.batch.verdict + n)
        self.annotations = memory = Memory(n * sizeof(Annotation))  # apart, since no device reads them
        self.batch.annotation = <Annotation*>memory.base
        self.own = self.batch

    def addresses(self):
        """Where each of its own arrays is, by its name."""
        return {
            "handle": <size_t>self.own.handle,
            "data": <size_t>self.own.data,
            "length": <size_t>self.own.length,
            "wire_length": <size_t>self.own.wire_length,
            "time": <size_t>self.own.time,
            "link_type": <size_t>self.own.link_type,
            "verdict": <size_t>self.own.verdict,
        }
