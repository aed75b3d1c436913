"""Each program in bench/ on a tiny input. They check their own output, and make their own namespaces."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, need_dpdk, need_module, need_program
from tests.support.bench import need_cores

SHORT = "--seconds 0.02 --repeats 1"
# For each program: its arguments, the programs that it needs, and words that end its last table.
PROGRAMS = {
    "acl": (f"rules trace --circling 256 {SHORT}", "dpdk-test-acl", "of dpdk-test-acl"),
    "array_stages": ("--repeats 1", "", "JitGEMM"),
    "capture_copy": ("--bytes 1e5 --repeats 1", "editcap capinfos", "1514 bytes"),
    "capture_cores": ("routes --bytes 1e5 --distinct 240 --repeats 1", "", "for 1,000 patterns"),
    "capture_route": ("routes --packets 1000 --destinations 10 --repeats 1", "tcprewrite", "1,000 packets"),
    "control": ("--size 1000 --seconds 0.1 --repeats 1", "", "new flows that evict"),
    "esp": ("--packets 1000 --repeats 1", "openssl", "of openssl"),
    "fields": ("--packets 1000 --repeats 1", "tshark", "times tshark"),
    "fragments": ("--datagrams 100 --repeats 1", "", "in reverse"),
    "interface_capture": ("--sizes 64 --packets 1000 --repeats 1", "tcpdump", "on one core"),
    "l3fwd": (f"--routes 100 --bursts 32 {SHORT}", "make", "l3fwd, fib"),
    "limits": ("--device cpu --cores 1 --seconds 0.5 --repeats 1", "cc", "A preloaded capture"),
    "limits on a GPU": ("--device cuda --cores 1 --seconds 0.5 --repeats 1", "cc", "A pinned copy"),
    "loopback": ("--only udp --udp-sizes 1472 --repeats 1", "iperf3", "gso=false"),
    "match": (f"--circling 256 --packets 400 --flows 20 {SHORT}", "cc", "of stream=False"),
    "model_nic": ("--payloads imix --queues 2 --seconds 0.02 --device cpu", "cc", "of C"),
    "replay": (
        "--packets 150000 --sizes 64 --bare sendmmsg --rates 100 --growth 10 --repeats 1",
        "tcpreplay",
        "10 frames",
    ),
    "rewrite": ("--bytes 1e5 --repeats 1", "tcprewrite", "1,514 bytes"),
    "soak": ("--packets 1e6 --cycles 3 --seconds 2 --repeats 1", "", "of plain"),
    "sources": (f"--packets 4000 {SHORT}", "", "size imix"),
    "spead_loopback": ("--payloads 1024 --count 1000 --repeats 1", "", "of spead2"),
    "stage_times": ("--repeats 1", "", "pairs that differ twofold"),
    "startup": ("routes --repeats 1", "", "of import numba"),
    "testpmd": (SHORT, "dpdk-testpmd", "From one null device"),
}
IN_THE_GUEST, MODULES = {"roce"}, {"peers", "dpdk_program"}


def test_every_program_is_listed():
    found = {path.stem for path in (ROOT / "bench").glob("*.py")}
    assert found == {name.split()[0] for name in PROGRAMS} | IN_THE_GUEST | MODULES


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs(request, tmp_path, name):
    arguments, peers, words = PROGRAMS[name]
    need_cores(2), need_dpdk(), need_module("pytricia"), *map(need_program, peers.split())
    if name in ("array_stages", "limits on a GPU", "stage_times"):
        request.getfixturevalue("gpu")
    if name in ("interface_capture", "replay") and subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs the right to make network namespaces")
    if name == "match" and not ctypes.util.find_library("hs"):
        pytest.skip("needs Hyperscan")
    if name == "l3fwd" and not Path("/usr/share/dpdk/examples/l3fwd").exists():
        pytest.skip("needs DPDK's examples")
    (tmp_path / "routes").write_text("32.0.0.0/3\n64.0.0.0/3\n128.0.0.0/2\n2001:db8::/32\n")
    (tmp_path / "rules").write_text("@10.0.0.0/8\t0.0.0.0/0\t0 : 65535\t80 : 80\t0x06/0xFF\t0x0000/0x0000\n")
    (tmp_path / "trace").write_text("".join(f"{0x0A000001 + n}\t1\t9\t80\t6\t0\t0\n" for n in range(256)))
    command = [sys.executable, ROOT / "bench" / f"{name.split()[0]}.py", *arguments.split()]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"TERM": "xterm"}, capture_output=True, text=True
    )
    assert done.returncode == 0 and words in done.stdout, done.stdout + done.stderr
