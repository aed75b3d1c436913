"""GPU code: it compiles for each architecture, which needs no GPU, and touches only its own memory."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_packet_view import make_reader, rewrite

import gpupkt
from gpupkt._compiler.program import Program
from gpupkt._cuda.pinning import gaps, merged
from gpupkt._ports.base import MbufLayout
from gpupkt._stream.gathering import WholePackets
from gpupkt.kernels import CheckIP, DecrementTTL, Gateway, Interface, Reorder, Route
from support import need_module, need_program

DPDK_22_11 = MbufLayout(0, 16, 18, 20, 24, 36, 40, 64, 3 << 61, 1 << 61, 88, 16)
EM_CUDA = 190
ROUTES = gpupkt.RouteTable(["default"])


def everything_else():
    wide, narrow, weights, read = (
        gpupkt.Table.zeros(4),
        gpupkt.Table.zeros(4, "u4"),
        np.ones((2, 2)),
        make_reader(),
    )

    def stage(pkt):
        pkt.meta.n = wide.add(0, 1) + wide.minimum(1, 2) + narrow.maximum(1, 2) + narrow.exchange(2, 3)
        pkt.count("n", wide.compare_exchange(0, 1, 2) + narrow.bitwise_or(0, 1) + narrow.bitwise_and(0, 1))
        pkt.set_u64(0, read(pkt, pkt.u8(0)) // pkt.meta.n + int(weights[0, 1] * 2.5))
        pkt.update_checksums()
        pkt.dst6 = ROUTES.via(ROUTES.hop_index6(pkt.src6))

    return stage


@pytest.mark.parametrize("capability", [(8, 0), (9, 0), (12, 0)], ids=["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("layout", [None, DPDK_22_11], ids=["described", "mbufs"])
def test_kernels_compile(layout, capability, tmp_path, monkeypatch):
    need_module("numba_cuda")
    monkeypatch.setenv("GPUPKT_CACHE", str(tmp_path))
    setup = gpupkt.Setup(("in",), ("out",))
    router = [stage.build(setup) for stage in (CheckIP(), Route(ROUTES), DecrementTTL())]
    cubins = Program(router, fused=True).cuda_code(layout, capability)
    cubins += Program([everything_else(), rewrite.build(setup)], fused=False).cuda_code(layout, capability)
    if layout:
        gateway = Gateway(gpupkt.RouteTable(), [Interface(0, ["192.0.2.1/24"])])
        cubins += Program([gateway.build(setup)], fused=True).cuda_code(layout, capability)
    check_cubins(cubins, 3 + bool(layout), capability)


def check_cubins(cubins, count, capability):
    assert len(cubins) == count
    for cubin in cubins:
        (machine,), (flags,) = struct.unpack_from("<H", cubin, 18), struct.unpack_from("<I", cubin, 48)
        assert machine == EM_CUDA
        assert 10 * capability[0] + capability[1] in (flags & 255, flags >> 8 & 255)


@pytest.mark.parametrize("capability", [(8, 0), (9, 0), (12, 0)], ids=["sm_80", "sm_90", "sm_120"])
def test_stream_kernels_compile(capability, tmp_path, monkeypatch):
    need_module("numba_cuda")
    monkeypatch.setenv("GPUPKT_CACHE", str(tmp_path))
    reorder = Reorder(
        gpupkt.Field(3, 20), payload_offset=8, payload_size=8192, packets=4, dtype="ci4", convert="f2"
    )
    cubins = []
    for stage in reorder, WholePackets():
        program = Program([stage.build(gpupkt.Setup((), ()))], fused=True, copying=stage._copying)
        cubins += [*program.cuda_code(DPDK_22_11, capability), program.gather_code(DPDK_22_11, capability)]

    from numba import complex64, cuda

    from gpupkt._compiler.cuda import compiling_for, link
    from gpupkt.kernels import jit

    matrix = complex64[:, ::1]
    for kernel, middle in (jit.fft_kernel(1024), complex64[::1]), (jit.gemm_kernel(np.dtype("c8")), matrix):
        with compiling_for(capability):
            ptx = cuda.compile(
                kernel.py_func, (matrix, middle, matrix), device=False, abi="numba", cc=capability
            )
        cubins.append(link(ptx[0], capability))
    check_cubins(cubins, 6, capability)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(gpu, tool):
    tests = ["test_stages.py", "test_packet_view.py", "test_dpdk_stages.py", "test_dpdk_streams.py"]
    chosen = "cuda and (memory_kind or out_of_bounds or every_offset or truncation or chain or past_the_end"
    chosen += " or does_not_know)"
    command = [need_program("compute-sanitizer"), "--tool", tool, "--error-exitcode", "9"]
    command += [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", "-k", chosen, *tests]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    assert " passed" in done.stdout and (
        "SUMMARY: 0 errors" in done.stdout or "SUMMARY: 0 hazards" in done.stdout
    )


def test_registration_covers_each_page_once():
    assert gaps((0, 100), [(10, 20), (20, 30), (90, 200), (300, 400)]) == [(0, 10), (30, 90)]
    assert gaps((10, 20), [(0, 50)]) == []
    assert merged([(20, 30), (0, 10), (10, 15), (22, 25)]) == [(0, 15), (20, 30)]
