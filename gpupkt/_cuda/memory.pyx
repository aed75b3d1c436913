"""GPU memory for a port's buffers."""

import ctypes

from gpupkt._cuda.driver import open_gpu

GPU_PAGE = 1 << 16  # what GPUDirect maps at a time
SYNC_MEMOPS = 6  # a pointer attribute: copies are complete when they return, as a NIC needs
DMA_BUF_FD = 1


cdef class GpuMemory:
    """At least `size` zeroed bytes on a GPU, in whole pages, until `close`."""

    def __init__(self, int ordinal, size_t size):
        gpu = self.gpu = open_gpu(ordinal)
        self.size = (size + GPU_PAGE - 1) // GPU_PAGE * GPU_PAGE
        self.start_copy = <copy_function><size_t>gpu.address_of("cuMemcpyAsync")
        self.synchronize = <handle_function><size_t>gpu.address_of("cuStreamSynchronize")
        self.push_context = <handle_function><size_t>gpu.address_of("cuCtxPushCurrent_v2")
        self.pop_context = <handle_function><size_t>gpu.address_of("cuCtxPopCurrent_v2")
        self.context = gpu.context
        self.allocation = gpu.allocate(self.size + GPU_PAGE)
        self.base = <uint8_t*><size_t>((self.allocation + GPU_PAGE - 1) // GPU_PAGE * GPU_PAGE)
        self.stream = gpu.create_stream()
        gpu.call("cuPointerSetAttribute", ctypes.byref(ctypes.c_uint(1)), SYNC_MEMOPS, self.allocation)
        gpu.call("cuMemsetD8Async", self.address, 0, self.size, self.stream)
        gpu.call("cuStreamSynchronize", self.stream)

    @property
    def address(self):
        return <size_t>self.base

    @property
    def region(self):
        return <size_t>self.base, self.size

    cdef int copy(self, void* to, const void* source, size_t size) except -1 nogil:
        """Copies between any two of host and GPU memory, from any thread. It takes about 10 microseconds."""
        cdef int status = self.push_context(self.context)
        if not status:
            status = self.start_copy(to, source, size, self.stream) or self.synchronize(self.stream)
            self.pop_context(0)
        if status:
            with gil:
                raise self.gpu.error("cuMemcpyAsync", status)
        return 0

    def dma_buf(self):
        """A new dma-buf descriptor for the whole region. RunError if the driver cannot export one."""
        descriptor = ctypes.c_int()
        self.gpu.call("cuMemGetHandleForAddressRange", ctypes.byref(descriptor), *self.region, DMA_BUF_FD, 0)
        return descriptor.value

    def close(self):
        if self.allocation:
            self.gpu.destroy("cuStreamDestroy_v2", self.stream)
            self.gpu.free(self.allocation)
            self.allocation = 0
