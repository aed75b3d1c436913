"""What the GPU and its PCIe link can do with no gpupkt in the way. It needs CuPy.

The packet limits come from limits.cu, which checks nothing and makes one lookup. It is given each frame's
address in GPU memory, and reads no mbuf. Every output is compared with NumPy's.

    python bench/limits.py
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FRAME, BLOCK = 64, 256
MBUF = 2368  # from one mbuf of a default pool to the next
TIMINGS, LAUNCHES = 7, 4  # launches in each timing


def _seconds(work: Callable[[], object], timings: int) -> float:
    """The median, after one call to warm up."""
    import cupy

    def once() -> float:
        began = time.perf_counter()
        work()
        cupy.cuda.runtime.deviceSynchronize()
        return time.perf_counter() - began

    once()
    return statistics.median(once() for _ in range(timings))


def _noise(size: int) -> NDArray[np.uint8]:
    return np.random.default_rng(1).bit_generator.random_raw(size // 8).view(np.uint8)


@functools.cache
def pinned_copy() -> tuple[float, float]:
    """Gb/s to the GPU, and back. It depends on where a buffer lies, so the best of several counts."""
    import cupy
    import cupyx

    data, up, down = _noise(128 << 20), [], []
    on_gpu = cupy.empty(data.size, np.uint8)
    for number, pinned in enumerate([cupyx.empty_pinned(data.size, np.uint8) for _ in range(4)]):
        data += np.uint8(number)  # so that the last buffer's bytes would not pass
        pinned[:] = data
        up.append(_seconds(functools.partial(on_gpu.set, pinned), 10))
        pinned[:] = 0
        down.append(_seconds(functools.partial(on_gpu.get, out=pinned), 10))
        assert np.array_equal(pinned, data), "a copy is wrong"
    return data.size * 8 / min(up) / 1e9, data.size * 8 / min(down) / 1e9


@functools.cache
def _router() -> tuple[Any, NDArray[np.uint16], Any]:
    """The kernel, and a next hop for each /24 on the host and on the GPU."""
    import cupy

    hops = _noise(2 << 24).view(np.uint16)
    return cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "route"), hops, cupy.asarray(hops)


def _route(count: int, stride: int, on_gpu: bool) -> float:
    """Mpps, writing back half of each frame or all of it, whichever is faster."""
    import cupy
    import cupyx

    kernel, hops, hops_on_gpu = _router()
    expected = _noise(count * FRAME).reshape(count, FRAME)
    if on_gpu:
        memory = cupy.asarray(expected)
        base = memory.data.ptr
    else:
        memory = cupyx.empty_pinned((count, stride), np.uint8)
        memory[:, :FRAME], base = expected, memory.ctypes.data
    order = np.arange(count) if stride == FRAME else np.random.default_rng(2).permutation(count)
    addresses = cupy.asarray(order.astype(np.uint64) * np.uint64(stride) + np.uint64(base))

    def launches(quarters: int) -> None:
        for _ in range(LAUNCHES):
            kernel((4 * count // BLOCK,), (BLOCK,), (addresses, hops_on_gpu, np.int32(quarters)))

    times = [_seconds(functools.partial(launches, quarters), TIMINGS) for quarters in (2, 4)]
    networks = expected[:, 30:34].copy().view(">u4")[:, 0] >> 8
    expected[:, 4:6] = hops[networks].view(np.uint8).reshape(-1, 2)
    expected[:, 22] -= np.uint8(len(times) * (1 + TIMINGS) * LAUNCHES)
    assert np.array_equal(memory.get() if on_gpu else memory[:, :FRAME], expected), "a frame is wrong"
    return LAUNCHES * count / min(times) / 1e6


@functools.cache
def scattered() -> float:
    """Mpps for frames that lie in random order in 155 MB of pinned memory, as far apart as mbufs."""
    return _route(1 << 16, MBUF, on_gpu=False)


@functools.cache
def packed() -> float:
    """Mpps for frames side by side in pinned memory."""
    return _route(1 << 20, FRAME, on_gpu=False)


@functools.cache
def resident() -> float:
    """Mpps for frames side by side in GPU memory, more than its cache holds."""
    return _route(1 << 22, FRAME, on_gpu=True)


def main() -> None:
    print("pinned copy: {:.0f} Gb/s to the GPU, {:.0f} back".format(*pinned_copy()))
    for limit in scattered, packed, resident:
        print(f"{limit.__name__}: {limit():,.0f} Mpps")


if __name__ == "__main__":
    main()
