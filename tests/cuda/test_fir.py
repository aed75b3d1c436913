"""The filter bank's CUDA source: it compiles for a GPU, and run as C++ it gives what SciPy does."""

import ctypes
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.signal

from gpupkt.kernels import _fir
from tests.support import need_module, need_program

AS_HOST = "#define __global__\nstatic struct { unsigned x; } blockIdx, blockDim, threadIdx;\n"
LAUNCH = """
extern "C" void launch(unsigned grid, unsigned block, const SAMPLE *before, const SAMPLE *now, float *weights,
                       float *out, SAMPLE *after, long long lanes, long long blocks, long long width)
{
    for (blockDim.x = block, blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < block; threadIdx.x++)
            fir(before, now, weights, out, after, lanes, blocks, width);
}
"""


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
def test_it_compiles(architecture):
    nvrtc = need_module("cuda.bindings.nvrtc")
    for dtype, taps in ("f4", 4), ("i1", 1):
        _, program = nvrtc.nvrtcCreateProgram(
            _fir.source(np.dtype(dtype), taps).encode(), b"fir.cu", 0, [], []
        )
        assert nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()]) == (0,)
        nvrtc.nvrtcDestroyProgram(program)


@pytest.mark.parametrize(("dtype", "taps"), [("f4", 4), ("i1", 1), ("u1", 2), ("i2", 40), ("u2", 3)])
def test_it_filters(tmp_path, dtype, taps):
    def raw_kernel(source, name):
        command = [need_program("c++"), "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "fir.so"]
        subprocess.run(command, input=AS_HOST + source + LAUNCH, text=True, check=True)
        launch = ctypes.CDLL(tmp_path / "fir.so").launch
        return lambda grid, block, given: launch(
            *grid,
            *block,
            *(ctypes.c_int64(each if isinstance(each, int) else each.ctypes.data) for each in given),
        )

    class Module(SimpleNamespace):
        __hash__ = object.__hash__

    xp, rng = (
        Module(RawKernel=raw_kernel, empty=lambda shape, kind: np.full(shape, 99, kind)),
        np.random.default_rng(1),
    )
    for lanes, blocks, width in (3, 70, 10), (1, 1, 300), (2, 32, 1):
        samples = rng.integers(-200, 200, (lanes, taps - 1 + blocks, width)).astype(dtype)
        weights = rng.normal(size=(taps, width)).astype(np.float32)
        expected = scipy.signal.fftconvolve(
            samples.astype(float), weights[None, ::-1].astype(float), "valid", 1
        )
        for module in xp, np:
            before, now = samples[:, : taps - 1].copy(), samples[:, taps - 1 :].copy()
            found, after = _fir.fir(before, now, weights, module)
            np.testing.assert_array_equal(after, samples[:, blocks:])
            np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())
