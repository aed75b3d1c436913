"""GPU code: it compiles for each architecture, which needs no GPU, and touches only its own memory."""

import struct
import subprocess
import sys

import numpy as np
import pytest

import gpupkt
from gpupkt import kernels
from gpupkt._compiler import build
from gpupkt._compiler.program import Program
from gpupkt._cuda.pinning import gaps
from gpupkt._packet.abi import MbufLayout
from gpupkt._runtime.graph import Graph
from gpupkt._stages.steps import steps_of
from gpupkt._util.ranges import merged
from gpupkt.apps.balancer import Maglev
from gpupkt.apps.scrubber import Scrub
from gpupkt.kernels import (
    ACL,
    CheckIP,
    CheckReplay,
    CountFlows,
    DecrementTTL,
    DecryptESP,
    EncryptESP,
    Gateway,
    Interface,
    Match,
    Mirror,
    NumberESP,
    PcapFilter,
    PopGRE,
    PopIPIP,
    PushGRE,
    PushIPIP,
    PushVLAN,
    PushVXLAN,
    RateLimit,
    Reorder,
    Route,
    SourceNAT,
)
from tests.support import ROOT, need_module, need_program
from tests.support.encapsulations import edit_innermost
from tests.support.stages import edit_headers, every_dtype, make_reader, mix_bits, rewrite, scramble

DPDK_22_11 = MbufLayout(0, 16, 18, 20, 24, 36, 40, 64, 3 << 61, 1 << 61, 88, 16, 54)
EM_CUDA = 190
MAC = "02:00:00:00:00:01"
CAPABILITIES = (8, 0), (9, 0), (12, 0)
ROUTES = gpupkt.RouteTable(["default"])


def everything_else():
    wide, narrow = gpupkt.Table.zeros(4), gpupkt.Table.zeros(4, "u4")
    weights, read = np.ones((2, 2)), make_reader()

    def stage(pkt):
        pkt.meta.n = wide.add(0, 1) + wide.minimum(1, 2) + narrow.maximum(1, 2) + narrow.exchange(2, 3)
        pkt.count("n", wide.compare_exchange(0, 1, 2) + narrow.bitwise_or(0, 1) + narrow.bitwise_and(0, 1))
        pkt.set_u64(0, read(pkt, pkt.u8(0)) // pkt.meta.n + int(weights[0, 1] * 2.5))
        pkt.update_checksums()
        pkt.dst6 = ROUTES.via(ROUTES.hop_index6(pkt.src6))

    return stage


def packet_program(name):
    """Some stages, and the layout of the packets that they are compiled for."""
    rules = gpupkt.RuleTable(["allow tcp to 192.0.2.0/24,2001:db8::/32 port 80", "deny udp"])
    stages, layout = {
        "router": ([CheckIP(forwardable=True), Route(ROUTES), DecrementTTL()], None),
        "gateway": ([Gateway(gpupkt.RouteTable(), [Interface(0, ["192.0.2.1/24"])])], DPDK_22_11),
        "firewall": ([PcapFilter("tcp"), ACL(rules)], DPDK_22_11),
        "stateful": (
            [
                CountFlows(idle=1),
                Match(["a"], stream=False),
                PushVLAN(1),
                gpupkt.stage(lambda pkt: pkt.copy_to(0)),
            ],
            DPDK_22_11,
        ),
        "edge": (
            [
                RateLimit(pps=1, limit=8),
                SourceNAT("10.0.0.0/8", "192.0.2.1", outside=0),
                PushVXLAN(1, src="192.0.2.1", dst="192.0.2.2", src_mac=MAC, dst_mac=MAC),
            ],
            None,
        ),
        "balancer": ([Maglev(gpupkt.PrefixSet("::1"), gpupkt.PrefixSet("10.0.0.1"), "10.0.0.2", 8)], None),
        "scrubber": ([Scrub(limit=8), gpupkt.stage(lambda pkt: pkt.count("n", pkt.random() < 0.5))], None),
        "bytes": ([scramble, mix_bits, every_dtype], DPDK_22_11),
        "headers": ([edit_headers], DPDK_22_11),
        "inner": ([edit_innermost, PopGRE(), PopIPIP()], DPDK_22_11),
        "tunnels": ([PushGRE(src="::1", dst="::2"), PushIPIP(src="192.0.2.1", dst="192.0.2.2")], None),
        "view": ([PcapFilter("inbound"), gpupkt.stage(everything_else()), rewrite], None),
        "addresses": ([kernels.RewriteAddresses(src={"192.0.2.0/24": "198.51.100.0/24"})], None),
        "fields": ([kernels.RewritePorts({1: 2}), kernels.ShiftSequence(1), kernels.RewriteIP()], DPDK_22_11),
        "frames": (
            [kernels.ToEthernet(), kernels.RewriteMACs(), kernels.FixLength("pad"), kernels.Truncate()],
            None,
        ),
        "loops": (
            [
                kernels.NumberPackets(),
                kernels.Select("1"),
                kernels.Split(prefixes=["::1"]),
                kernels.UniqueIP(),
            ],
            None,
        ),
    }[name]
    built = [stage.build(gpupkt.Setup(("in",), ("a", "b"))) for stage in stages]
    return Program([step for each in built for step in steps_of(each)], fused=True), layout


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    need_module("numba_cuda")
    monkeypatch.setenv("GPUPKT_CACHE", str(tmp_path))


def check_cubins(cubins, count, capability):
    assert len(cubins) == count
    for cubin in cubins:
        (machine,), (flags,) = struct.unpack_from("<H", cubin, 18), struct.unpack_from("<I", cubin, 48)
        assert machine == EM_CUDA
        assert 10 * capability[0] + capability[1] in (flags & 255, flags >> 8 & 255)


HOPPER = (9, 0)
OTHERS = [each for each in CAPABILITIES if each != HOPPER]


@pytest.mark.parametrize(
    ("name", "capabilities"),
    [
        *((name, [HOPPER]) for name in ("router", "stateful")),
        *(
            pytest.param(name, [HOPPER], marks=pytest.mark.slow)
            for name in ("gateway", "firewall", "edge", "view", "bytes", "headers", "inner", "tunnels")
        ),
        *(pytest.param(name, [HOPPER], marks=pytest.mark.slow) for name in ("balancer", "scrubber")),
        *(
            pytest.param(name, [HOPPER], marks=pytest.mark.slow)
            for name in ("addresses", "fields", "frames", "loops")
        ),
        pytest.param("router", OTHERS, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.slow
def test_kernels_compile(compiler, name, capabilities):
    program, layout = packet_program(name)
    for capability in capabilities:
        check_cubins(build.cuda_code(program, program.groups, layout, capability), 1, capability)


@pytest.mark.slow
def test_esp_compiles_and_leaves_only_its_numbering_and_its_window_to_the_core(compiler, tmp_path):
    (key := tmp_path / "key").write_text("5a" * 36)
    sending = [NumberESP(key), EncryptESP(key, 256, src="192.0.2.1", dst="192.0.2.2")]
    for stages, core in (sending, range(1)), ([DecryptESP(key, 256), CheckReplay(key)], range(1, 2)):
        program = Program([each.build(gpupkt.Setup(("in",), ("out",))) for each in stages], True, on_gpu=True)
        assert program.core == core
        check_cubins(build.cuda_code(program, program.groups, DPDK_22_11, HOPPER), 2, HOPPER)


@pytest.mark.slow
def test_a_switch_and_its_arms_are_one_kernel(compiler):
    inner = gpupkt.Switch({"udp port 53": RateLimit(pps=1, limit=8)}, default=Mirror(0, one_in=9))
    stages = Graph([gpupkt.Switch({lambda pkt: pkt.is_ipv4: [Route(ROUTES), inner]}), PushVLAN(6)]).ingress
    functions = [each.build(gpupkt.Setup(("in",), ("out",))) for each in stages]
    program = Program(functions, fused=True, on_gpu=True, positions=stages.positions)
    check_cubins(build.cuda_code(program, program.groups, DPDK_22_11, HOPPER), 1, HOPPER)


@pytest.mark.slow
def test_a_batch_stage_stands_between_two_kernels(compiler):
    stages = Graph([Route(ROUTES), gpupkt.batch_stage(print), print, DecrementTTL()]).ingress
    functions = [each.build(gpupkt.Setup(("in",), ("out",))) for each in stages]
    program = Program(functions, fused=True, on_gpu=True, positions=stages.positions)
    assert program.groups == [range(1), range(1, 3), range(3, 4)]
    check_cubins(build.cuda_code(program, program.compiled_groups, DPDK_22_11, HOPPER), 2, HOPPER)


@pytest.mark.parametrize("capabilities", [[HOPPER], pytest.param(OTHERS, marks=pytest.mark.slow)], ids=str)
@pytest.mark.slow
def test_stream_kernels_compile(compiler, capabilities):
    field = gpupkt.Field(3, 20)
    reorder = Reorder(field, payload_offset=8, payload_size=8192, packets=4, dtype="ci4", convert="f2")
    layout = {"payload_size": 8190, "packets": 4, "payload_offset": 8}
    number = gpupkt.Key(field * 1600 + gpupkt.Key("sport"), step=10, tolerance=2)
    keys = {"axes": [gpupkt.Key("input", count=2)], "keep": {"port": "dport", "field": field}}
    packed = [
        Reorder(number, **layout, **keys, dtype="ri10_be", scale=0.5),
        Reorder(field, **layout, dtype="ru2_le", levels=[-3, -1, 1, 3]),
        Reorder(field, **layout | {"payload_offset": field}, actual_size=field, dtype="co12_le"),
    ]
    for stage in reorder, *packed:
        program = Program([stage.build(gpupkt.Setup((), ()))], fused=True, copying=stage.copying)
        for capability in capabilities:
            cubins = [
                *build.cuda_code(program, program.groups, DPDK_22_11, capability),
                build.payload_copy_code(program, DPDK_22_11, capability),
            ]
            check_cubins(cubins, 2, capability)


@pytest.mark.parametrize(
    "stage",
    [
        kernels.SPEAD(item=0x4300, payload_size=4096, axes=[kernels.SPEAD.Item(0x4101, values=[7, 2])]),
        kernels.SPEAD(item=0x3300, payload_size=5120, dtype="ri10_be", heaps="single"),
        kernels.VDIF(payload_size=8000, sample_rate=32e6, threads=range(8)),
        kernels.VITA49(payload_size=1440, sample_rate=1e6, streams=[5, 1]),
        kernels.SLS(),
    ],
    ids=lambda stage: stage.name,
)
@pytest.mark.slow
def test_formats_compile(compiler, stage):
    program = Program([stage.build(gpupkt.Setup((), ()))], fused=True, on_gpu=True, copying=stage.copying)
    cubins = build.cuda_code(program, program.groups, DPDK_22_11, (9, 0))
    check_cubins([*cubins, build.payload_copy_code(program, DPDK_22_11, (9, 0))], 2, (9, 0))
    assert program.plan.stages[0].order in ("parallel", "by key")


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
def test_jit_kernels_compile(compiler, capability):
    from gpupkt._compiler.gpu.target import compiling_for, cuda, link
    from gpupkt.kernels import jit

    complex64 = need_module("numba").complex64
    matrix = complex64[:, ::1]
    for kernel, middle in (jit.fft_kernel(1024), complex64[::1]), (jit.gemm_kernel(np.dtype("c8")), matrix):
        with compiling_for(capability):
            kinds = matrix, middle, matrix
            ptx = cuda.compile(kernel.py_func, kinds, device=False, abi="numba", cc=capability)
        check_cubins([link(ptx[0], capability)], 1, capability)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(gpu, tool):
    tests = [
        "compiler/test_semantics.py",
        "packet",
        "ports/test_dpdk_stages.py",
        "ports/test_laps.py",
        "stream/test_dpdk_streams.py",
    ]
    chosen = "cuda and (memory_kind or out_of_bounds or every_offset or truncation or chain or past_the_end"
    if tool != "racecheck":  # it takes minutes over their waits, and in turns no two threads share a word
        tests += [
            "tables/test_flow_table.py",
            "kernels/test_match_streams.py",
            "kernels/test_rate_limit.py",
            "kernels/test_stateful_stages.py",
        ]
    chosen += " or does_not_know or one_new_flow or overspend or come_and_go or edits_and_copies or in_place"
    chosen += " or cross_mbufs or any_alignment and full or can_grow or null_counts or mostly_in_order)"
    command = [need_program("compute-sanitizer"), "--tool", tool, "--error-exitcode", "9"]
    command += [sys.executable, "-m", "pytest", "-q", "-p", "no:xdist", "-k", chosen, *tests]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    assert " passed" in done.stdout and (
        "SUMMARY: 0 errors" in done.stdout or "SUMMARY: 0 hazards" in done.stdout
    )


def test_registration_covers_each_page_once():
    assert gaps((0, 100), [(10, 20), (20, 30), (90, 200), (300, 400)]) == [(0, 10), (30, 90)]
    assert gaps((10, 20), [(0, 50)]) == []
    assert merged([(20, 30), (0, 10), (10, 15), (22, 25)]) == [(0, 15), (20, 30)]
