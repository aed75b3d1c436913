"""The few calls of the CUDA driver API that gpupkt makes."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from gpupkt._util.errors import InputError, RunError

COMPUTE_CAPABILITY = 75, 76  # device attributes
INTEGRATED = 18
CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM = 91
HOST_REGISTER_SUPPORTED = 99
GPU_DIRECT_RDMA_SUPPORTED = 116
STREAM_NON_BLOCKING = 1


@functools.cache
def load_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise InputError("no NVIDIA driver was found (libcuda.so.1)") from None


class Gpu:
    """One GPU's primary context, which CuPy, Numba and PyTorch use too. It lasts as long as the process."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        if status := load_library().cuInit(0):
            raise InputError(str(self.error("cuInit", status)))
        count = self._get(ctypes.c_int, "cuDeviceGetCount")
        if ordinal >= count:
            raise InputError(f"there is no GPU {ordinal}: this machine shows {count}, numbered from 0")
        device = self._get(ctypes.c_int, "cuDeviceGet", ordinal)
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), device)
        self.name = name.value.decode()
        if not self.attribute(HOST_REGISTER_SUPPORTED):
            raise InputError(f"{self.name} cannot register host memory on this system")
        if not self.attribute(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM):
            raise InputError(f"{self.name} cannot follow host pointers into registered memory on this system")
        major, minor = map(self.attribute, COMPUTE_CAPABILITY)
        self.capability = major, minor
        self.context = self._get(ctypes.c_size_t, "cuDevicePrimaryCtxRetain", device)
        self._copies = self.create_stream()
        self._copying = threading.Lock()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the calling thread's GPU, and afterwards restores the one that it had."""
        self._call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            load_library().cuCtxPopCurrent_v2(None)

    def call(self, name: str, *args: Any) -> None:
        with self.current():
            self._call(name, *args)

    def create(self, name: str, *args: Any) -> int:
        """Calls a function that gives a handle or an address through its first argument."""
        with self.current():
            return self._get(ctypes.c_size_t, name, *args)

    def destroy(self, name: str, handle: int) -> None:
        """Frees something. After a kernel has failed every call fails, so errors are passed over."""
        with contextlib.suppress(RunError):
            self.call(name, handle)

    def attribute(self, number: int) -> int:
        device = self._get(ctypes.c_int, "cuDeviceGet", self.ordinal)
        return self._get(ctypes.c_int, "cuDeviceGetAttribute", number, device)

    def pci_address(self) -> str:
        """As sysfs spells it."""
        text, device = ctypes.create_string_buffer(32), self._get(ctypes.c_int, "cuDeviceGet", self.ordinal)
        self._call("cuDeviceGetPCIBusId", text, len(text), device)
        return text.value.decode().lower()

    def check_gpudirect(self) -> None:
        """Raises if no NIC can access this GPU's memory."""
        if self.attribute(INTEGRATED):
            cause = "is integrated, so the host's memory is its own"
        elif not self.attribute(GPU_DIRECT_RDMA_SUPPORTED):
            cause = "has no GPUDirect RDMA"
        else:
            return
        raise InputError(f"memory=device cannot be used: {self.name} {cause}; use memory=host")

    def free_bytes(self) -> int:
        return self.create("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))

    def total_bytes(self) -> int:
        total = ctypes.c_size_t()
        self.create("cuMemGetInfo_v2", ctypes.byref(total))
        return total.value

    def create_stream(self) -> int:
        return self.create("cuStreamCreate", STREAM_NON_BLOCKING)

    def synchronize(self, stream: int) -> None:
        self.destroy("cuStreamSynchronize", stream)

    def allocate(self, size: int) -> int:
        return self.create("cuMemAlloc_v2", max(size, 1))

    def free(self, address: int) -> None:
        self.destroy("cuMemFree_v2", address)

    def upload(self, device: int, host: int, size: int) -> None:
        self.upload_in_order([(device, host, size)])

    def upload_in_order(self, parts: Iterable[tuple[int, int, int]]) -> None:
        """As `upload` for each part, with one wait for them all."""
        self._copy("cuMemcpyHtoDAsync_v2", parts)

    def download(self, host: int, device: int, size: int) -> None:
        self._copy("cuMemcpyDtoHAsync_v2", [(host, device, size)])

    def address_of(self, name: str) -> int:
        """A driver function, for native code to call."""
        return ctypes.cast(getattr(load_library(), name), ctypes.c_void_p).value or 0

    def error(self, what: str, status: int) -> RunError:
        name, meaning = ctypes.c_char_p(b"unknown error"), ctypes.c_char_p(b"")
        load_library().cuGetErrorName(status, ctypes.byref(name))
        load_library().cuGetErrorString(status, ctypes.byref(meaning))
        words = ": ".join(text.value.decode() for text in (name, meaning) if text.value)
        return RunError(f"{what} failed on GPU {self.ordinal} with error {status}, {words}")

    def _copy(self, name: str, parts: Iterable[tuple[int, int, int]]) -> None:
        """Copies concurrently with running kernels, and returns once the bytes have arrived."""
        with self._copying, self.current():
            for to, source, size in parts:
                if size:
                    self._call(name, to, source, size, self._copies)
            self._call("cuStreamSynchronize", self._copies)

    def _get(self, kind: Any, name: str, *args: Any) -> int:
        result = kind()
        self._call(name, ctypes.byref(result), *args)
        return int(result.value)

    def _call(self, name: str, *args: Any) -> None:
        # Every integer travels in a 64-bit register, whatever its declared width.
        wide = [ctypes.c_size_t(arg) if isinstance(arg, int) else arg for arg in args]
        if status := getattr(load_library(), name)(*wide):
            raise self.error(name, status)


open_gpu = functools.cache(Gpu)
