"""Replays captures over a veth with `gpupkt replay`, tcpreplay and scapy's sendp. It needs root.

The script makes two network namespaces of its own. Rates and timing errors come from the kernel's stamps at
the receiver, as tcpdump records them, and every frame that arrives is compared with the file. On a veth the
sender's core pays for that capture, so top speed is also taken without one, from the far interface's counter.
A packet's timing error is its distance from the file's schedule, which is laid over the arrivals so that
their median error is 0. The error of each gap by itself is shown too, which leaves out drift. Senders get one
core, and tcpdump another. bare_send.c shows what the kernel alone allows.
"""

from __future__ import annotations

import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from peers import (
    COST_UNITS,
    GPUPKT,
    OTHER,
    WORKER,
    begin,
    compare,
    options,
    read_capture,
    time_process,
    write_capture,
)

from gpupkt._bench.traffic import Bytes, FrameSet

PINNED = ["taskset", "--cpu-list", str(WORKER)]
OURS = [*PINNED, *GPUPKT, "replay", "--device", "cpu"]
TCPREPLAY = [*PINNED, "tcpreplay", "--quiet", "--no-flow-stats", "--preload-pcap", "--intf1", "near"]
SENDP = """
import sys
from scapy.layers.l2 import Ether
from scapy.sendrecv import sendp
from scapy.utils import rdpcap
sendp(rdpcap(sys.argv[1]), iface="near", verbose=False)
"""
BARE_WAYS, BARE_LONGEST = ["sendmmsg", "af_xdp"], 2000


def numbered_capture(path: Path, size: int, microseconds: NDArray[np.int64]) -> Bytes:
    frames = FrameSet(len(microseconds), [size], {}).rows[:, :size]
    write_capture(path, frames, microseconds + 1_700_000_000 * 10**6)
    return frames


class FarHost(NamedTuple):
    """The other namespace, which a process holds."""

    pid: int

    @property
    def enter(self) -> list[str]:
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def received(self) -> int:
        return int(Path(f"/proc/{self.pid}/net/dev").read_text().partition("far:")[2].split()[1])


@contextmanager
def far_host() -> Iterator[FarHost]:
    """Makes the other namespace and the veth."""
    holder = ["unshare", "--net", "sh", "-c", "echo; read line"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        far = FarHost(process.pid)
        subprocess.run(f"ip link add near type veth peer name far netns {process.pid}".split(), check=True)
        for host, name in ([], "near"), (far.enter, "far"):
            script = f"echo 1 > /proc/sys/net/ipv6/conf/{name}/disable_ipv6 && ip link set {name} up"
            subprocess.run([*host, "sh", "-c", script], check=True)
        yield far


def arrivals(far: FarHost, sender: Sequence[str], sent: Bytes, path: Path) -> NDArray[np.int64]:
    """Runs a sender, and returns the nanosecond at which each of its frames arrived."""
    tcpdump = f"taskset --cpu-list {OTHER} tcpdump -i far -n -B 262144 -Z root --nano -c {len(sent)} -w"
    with subprocess.Popen([*far.enter, *tcpdump.split(), path], stderr=subprocess.PIPE) as receiver:
        try:
            assert receiver.stderr
            if b"listening" not in (line := receiver.stderr.readline()):
                sys.exit(line.decode())
            time_process(sender)
            receiver.wait(5)
        except subprocess.TimeoutExpired:
            sys.exit(f"not every frame arrived from {' '.join(sender)}")
        finally:
            receiver.kill()
    got = read_capture(path, sent.shape[1])
    if not np.array_equal(got["frame"], sent):
        sys.exit(f"other frames than the file's arrived from {' '.join(sender)}")
    return got["seconds"].astype(np.int64) * 10**9 + got["fraction"]


def counted_rate(far: FarHost, sender: Sequence[str], count: int) -> float:
    """Runs a sender with no capture, and returns the rate at which the far interface counted its frames."""
    before, samples = far.received(), []
    with subprocess.Popen(sender, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.02)
            if 0 < (so_far := far.received() - before) < count:
                samples.append((so_far, time.perf_counter()))
    if far.received() - before != count or len(samples) < 2:
        sys.exit(f"not every frame arrived from {' '.join(sender)}, or they came too fast to time")
    (first, began), (last, ended) = samples[0], samples[-1]
    return (last - first) / (ended - began)


def top_speed(far: FarHost, folder: Path, size: int, count: int, ways: list[str], repeats: int) -> None:
    many, few = str(folder / "many.pcap"), str(folder / "few.pcap")
    count = min(count, 150_000_000 // size)
    sent = numbered_capture(Path(many), size, np.arange(count))
    numbered_capture(Path(few), size, np.arange(3000))
    senders = {
        "gpupkt": ([*OURS, "--topspeed", many, "iface:near"], sent),
        "gpupkt --xdp": ([*OURS, "--topspeed", "--xdp", many, "iface:near"], sent),
        "tcpreplay": ([*TCPREPLAY, "--topspeed", many], sent),
        "sendp": ([*PINNED, sys.executable, "-c", SENDP, few], sent[:3000]),
    }
    if size <= BARE_LONGEST:
        bare = str(folder / "bare_send")
        subprocess.run(["cc", "-O2", Path(__file__).with_name("bare_send.c"), "-o", bare], check=True)
        senders |= {f"bare {way}": ([*PINNED, bare, way, "near", many], sent) for way in ways}

    def rates(command: Sequence[str], frames: Bytes) -> tuple[float, float]:
        times = arrivals(far, command, frames, folder / "got.pcap")
        return (len(times) - 1) / (times[-1] - times[0]) * 1e9, counted_rate(far, command, len(frames))

    cases = {name: functools.partial(rates, *sender) for name, sender in senders.items()}
    title = f"Top speed, {count:,} frames of {size:,} bytes (3,000 for sendp)"
    compare(title, ["packets/s, captured", "only counted"], cases, repeats, "tcpreplay")


def timing(far: FarHost, folder: Path, pps: int, repeats: int) -> None:
    path = str(folder / "timed.pcap")
    schedule = np.cumsum(np.random.default_rng(pps).exponential(1e6 / pps, pps * 3 // 2)).astype(np.int64)
    sent = numbered_capture(Path(path), 64, schedule)
    senders = {"gpupkt": [*OURS, path, "iface:near"]}
    senders |= {f"tcpreplay {timer}": [*TCPREPLAY, "--timer", timer, path] for timer in ("gtod", "nano")}

    def errors(command: Sequence[str]) -> tuple[float, ...]:
        times = arrivals(far, command, sent, folder / "got.pcap")
        offsets = (times - times[0]) / 1e3 - schedule
        return *np.percentile(abs(offsets - np.median(offsets)), [99, 50]), np.percentile(
            abs(np.diff(offsets)), 99
        )

    cases = {name: functools.partial(errors, command) for name, command in senders.items()}
    title = f"Timing error in µs, {len(sent):,} frames with random gaps, {pps:,} a second"
    compare(title, ["99th percentile", "median", "99th percentile of gaps"], cases, repeats)


def growth(far: FarHost, folder: Path, counts: Sequence[int], repeats: int) -> None:
    def run(count: int) -> tuple[float, ...]:
        path, report, before = folder / "many.pcap", folder / "report.json", far.received()
        numbered_capture(path, 64, np.arange(count))
        cost = time_process([*OURS, "--topspeed", path, "iface:near", "--json", report])
        assert far.received() - before == count, "the receiver did not count every frame"
        return *cost, json.loads(report.read_text())["seconds"]

    cases = {f"{count:,} frames": functools.partial(run, count) for count in counts}
    compare("A whole process at top speed", [*COST_UNITS, "seconds sending"], cases, repeats)


def main() -> None:
    parser = options(__doc__, repeats=3)
    parser.add_argument("--packets", type=int, default=500_000, help="for top speed, up to 150 MB")
    parser.add_argument("--sizes", type=int, nargs="*", default=[64, 1514], help="for top speed")
    parser.add_argument("--rates", type=int, nargs="*", default=[1000, 50_000], help="for timing")
    parser.add_argument("--bare", nargs="*", default=BARE_WAYS, choices=BARE_WAYS, help="those to compare")
    parser.add_argument(
        "--growth", type=int, nargs="+", default=[200_000, 2_000_000], help="frames in a file"
    )
    parser.add_argument("--dir", type=Path, default="/dev/shm", help="where to put the captures")
    args = begin(parser, "tcpdump", "tcpreplay", "cc", own_network=True)
    with far_host() as far, tempfile.TemporaryDirectory(dir=args.dir) as folder:
        for size in args.sizes:
            top_speed(far, Path(folder), size, args.packets, args.bare, args.repeats)
        for pps in args.rates:
            timing(far, Path(folder), pps, args.repeats)
        growth(far, Path(folder), args.growth, args.repeats)


if __name__ == "__main__":
    main()
