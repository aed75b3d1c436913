"""The source of the GPU's copy, run in Python with a thread for each of a warp's, against NumPy."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpupkt._compiler.gpu import payload_copy, staging
from gpupkt._packet.abi import WARP
from gpupkt._stream import decode
from gpupkt.kernels import Stack
from tests.support.streams import CONVERSIONS, by_numpy


def single(bits):
    return np.uint32(bits).view(np.float32)


@pytest.fixture
def copy(monkeypatch):
    local, barrier, shared = threading.local(), threading.Barrier(WARP), bytearray(b"\xee" * 2 * WARP * 64)

    def load_chunk(address, wanted):
        assert address % 16 == 0
        return tuple((ctypes.c_uint32 * 4).from_address(address)) if wanted else (0, 0, 0, 0)

    def store_chunk(address, words):
        assert address % 16 == 0
        (ctypes.c_uint32 * 4).from_address(address)[:] = words

    def load_line(at, size):
        assert at % size == 0
        return int.from_bytes(shared[at : at + size], "little")

    def store_tile(at, words):
        shared[at : at + 16] = np.array(words, np.uint32).tobytes()

    primitives = {
        "thread_index": lambda: local.index,
        "block_index": lambda: 0,
        "clock_ns": lambda: 1,
        "sync_warp": lambda: barrier.wait(60),
        "store_chunk": store_chunk,
        "load_line": load_line,
        "store_tile": store_tile,
        "tile_address": lambda at: at,
        "store_head": lambda at, size, value: shared.__setitem__(at, value & 255),
        "float_bits": lambda value: int(np.float32(value).view(np.uint32)),
        "multiply_bits": lambda a, b: int((single(a) * single(b)).view(np.uint32)),
        "half_bits": lambda bits: int(single(bits).astype(np.float16).view(np.uint16)),
    }
    for name, function in primitives.items():
        monkeypatch.setattr(payload_copy, name, function)
    monkeypatch.setattr(staging, "load_chunk", load_chunk)

    def run(copying, raw, sizes, row_size):
        kernel, (count, width) = payload_copy.make_payload_copy(copying, 0), raw.shape
        packets, out = np.zeros((count, width + 301), np.uint8), np.full((count, row_size), 0xEE, np.uint8)
        packets[:, 140 : 140 + width] = raw
        arrays = [
            packets.ctypes.data + 140 + packets.strides[0] * np.arange(count),
            out.ctypes.data + row_size * np.arange(count),
            np.array(sizes),
            np.zeros(2, np.int64),
            np.frombuffer(copying.table, np.uint8),
        ]
        job = payload_copy.CopyLaunch(count, width, WARP, *(each.ctypes.data for each in arrays))

        def thread(index):
            local.index = index
            with np.errstate(all="ignore"):
                kernel(job)

        with ThreadPoolExecutor(WARP) as pool:
            list(pool.map(thread, range(WARP)))
        return out

    return run


@pytest.mark.parametrize(("dtype", "size", "options"), CONVERSIONS, ids=lambda each: str(each)[:30])
def test_conversion(copy, dtype, size, options):
    raw = np.random.default_rng(size).integers(0, 256, (1 + (size < 3000), size), np.uint8)
    expected = by_numpy(raw, dtype, **options)
    stage = Stack(payload_size=size, dtype=dtype, **options)
    found = copy(stage.copying, raw, [size] * len(raw), expected[0].nbytes)
    np.testing.assert_array_equal(found.view(expected.dtype).reshape(expected.shape), expected)


def test_short_payloads_end_in_zeros(copy):
    raw, sizes = np.random.default_rng(1).integers(0, 256, (5, 1040), np.uint8), [1040, 5, 0, 481, 999]
    stage = Stack(payload_size=1040, dtype="ro10_be", actual_size="payload_length")
    expected = by_numpy(raw, "ro10_be") * (np.arange(832) < np.array(sizes)[:, None] * 8 // 10)
    assert np.array_equal(copy(stage.copying, raw, sizes, 1664).view(np.int16), expected)
    plain = Stack(payload_size=1040, actual_size="payload_length")
    expected = raw * (np.arange(1040) < np.array(sizes)[:, None])
    assert np.array_equal(copy(plain.copying, raw, sizes, 1040), expected)


@pytest.mark.parametrize(("dtype", "size", "options"), CONVERSIONS, ids=lambda each: str(each)[:30])
def test_rows_that_came_in_parts_are_converted_alike(dtype, size, options):
    """By the host's loop, and by the array operations that a GPU uses."""
    raw = np.random.default_rng(size).integers(0, 256, (2, size), np.uint8)
    expected, row = (
        by_numpy(raw, dtype, **options),
        Stack(payload_size=size, dtype=dtype, **options).windowing.row,
    )
    for convert in decode.decoded, decode.by_arrays:
        with np.errstate(all="ignore"):
            found = convert(raw, row, np)
        np.testing.assert_array_equal(found.view(expected.dtype).reshape(expected.shape), expected)
