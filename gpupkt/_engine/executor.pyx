"""Executors run a worker's stages over its batches. Each batch in flight has a slot."""

from libc.stdint cimport int64_t
from libc.string cimport memset

import numpy as np

from gpupkt._engine.clock cimport monotonic_ns

from gpupkt._compiler.geometry import BLOCK, SHARED_BYTES, WARP


cdef class Executor:
    """Runs no stage, so that every packet passes to output 0."""

    def __init__(self, list batches, arguments):
        self.batches = batches
        self.groups = arguments.shape[1]
        self.arguments = arguments
        self.busy = np.zeros(self.groups, np.int64)

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        """Starts the stages. With `resume`, only on packets whose verdict is not negative."""
        memset(batch.verdict, 0, batch.count * sizeof(batch.verdict[0]))
        return 0

    cdef int finished(self, int slot, Batch* batch) except -1 nogil:
        """Whether the slot's verdicts are ready. Once it says so, it is not asked again."""
        return True

    cdef int64_t* prepare(self, int slot, int group, Batch* batch, bint resume) noexcept nogil:
        cdef int64_t* launch = &self.arguments[slot, group, 0]
        launch[0], launch[1], launch[2] = batch.count, resume or group > 0, batch.received_at
        return launch

    def seconds(self):
        """The time that each group of stages has run."""
        return [nanoseconds / 1e9 for nanoseconds in self.busy]

    def reach(self):
        """Lets the device reach any memory that the source has gained. Returns whether there was some."""
        return False

    def settle(self):
        """After a failure, waits until nothing touches the batches."""


ctypedef void (*burst_function)(int64_t* launch) noexcept nogil


cdef class CpuExecutor(Executor):
    cdef size_t[::1] functions

    def __init__(self, list batches, arguments, list functions):
        super().__init__(batches, arguments)
        self.functions = np.array(functions, np.uintp)

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        cdef int group
        cdef int64_t began, ended = monotonic_ns()
        for group in range(self.groups):
            began = ended
            (<burst_function>self.functions[group])(self.prepare(slot, group, batch, resume))
            ended = monotonic_ns()
            self.busy[group] += ended - began
        return 0


cdef class PythonExecutor(Executor):
    cdef list functions

    def __init__(self, list batches, arguments, list functions):
        super().__init__(batches, arguments)
        self.functions = functions

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        cdef int group
        cdef int64_t began
        with gil:
            for group in range(self.groups):
                began = monotonic_ns()
                self.prepare(slot, group, batch, resume)
                self.functions[group](list(self.arguments[slot, group]))
                self.busy[group] += monotonic_ns() - began
        return 0


ctypedef int (*launch_kernel_function)(
    size_t kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
    size_t stream, void** parameters, void** extra,
) noexcept nogil
ctypedef int (*query_stream_function)(size_t stream) noexcept nogil

cdef enum:
    CUDA_ERROR_NOT_READY = 600
    MAX_PARAMETERS = 64


cdef class CudaExecutor(Executor):
    """Launches kernels through the driver, each slot on a stream of its own.

    The worker's thread must have the GPU's context current.
    """

    cdef object gpu
    cdef object grow
    cdef launch_kernel_function launch_kernel
    cdef query_stream_function query_stream
    cdef size_t[::1] kernels
    cdef size_t[::1] streams
    cdef int64_t[:, :, :, ::1] clocks  # by slot, group and warp: when it began and ended
    cdef int64_t[::1] busy_until
    cdef int block, warp, shared_bytes

    def __init__(self, list batches, arguments, gpu, list kernels, list streams, clocks, grow):
        super().__init__(batches, arguments)
        assert arguments.shape[2] <= MAX_PARAMETERS
        self.gpu, self.grow, self.clocks = gpu, grow, clocks
        self.launch_kernel = <launch_kernel_function><size_t>gpu.address_of("cuLaunchKernel")
        self.query_stream = <query_stream_function><size_t>gpu.address_of("cuStreamQuery")
        self.kernels = np.array(kernels, np.uintp)
        self.streams = np.array(streams, np.uintp)
        self.busy_until = np.zeros(self.groups, np.int64)
        self.block, self.warp, self.shared_bytes = BLOCK, WARP, SHARED_BYTES

    cdef int launch(self, int slot, Batch* batch, bint resume) except -1 nogil:
        cdef void* parameters[MAX_PARAMETERS]
        cdef int64_t* launch
        cdef int group, i, status
        cdef int blocks = (batch.count + self.block - 1) // self.block
        for group in range(self.groups):
            launch = self.prepare(slot, group, batch, resume)
            for i in range(self.arguments.shape[2]):
                parameters[i] = launch + i
            status = self.launch_kernel(
                self.kernels[group], blocks, 1, 1, self.block, 1, 1, self.shared_bytes, self.streams[slot],
                parameters, NULL,
            )
            if status:
                with gil:
                    raise self.gpu.error("cuLaunchKernel", status)
        return 0

    cdef int finished(self, int slot, Batch* batch) except -1 nogil:
        cdef int group, i, status = self.query_stream(self.streams[slot])
        cdef int64_t began, ended
        if status == CUDA_ERROR_NOT_READY:
            return False
        if status:
            with gil:
                raise self.gpu.error("a packet kernel", status)
        for group in range(self.groups):
            began, ended = self.clocks[slot, group, 0, 0], 0
            for i in range((batch.count + self.warp - 1) // self.warp):
                began = min(began, self.clocks[slot, group, i, 0])
                ended = max(ended, self.clocks[slot, group, i, 1])
            if ended > self.busy_until[group]:  # where batches overlap, the time counts once
                self.busy[group] += ended - max(began, self.busy_until[group])
                self.busy_until[group] = ended
        return True

    def reach(self):
        return self.grow()

    def settle(self):
        for stream in self.streams:
            self.gpu.settle(stream)
