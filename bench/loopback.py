"""Sends messages from one pipeline to another over TCP and UDP on loopback, against iperf3.

Senders and receivers each have a core. A rate is what the receiver got. A stage in the timed receiver
checks each message's length, head and tail. No NIC is involved. With --zerocopy, iperf3 resends the
pages of a file that never changes. So does `gen:` with long TCP messages; shorter ones are copied.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import warnings
from collections.abc import Callable

from whole_process import machine

import gpupkt

HOST = "127.0.0.1"
RECEIVER, SENDER = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


@gpupkt.stage
def intact(pkt: gpupkt.Packet) -> None:
    """The messages are the frames that `gen:` makes, whose IP header gives their length."""
    if pkt.u16(12) != 0x0800 or pkt.u16(16) != pkt.length - 14 or pkt.u32(pkt.length - 4) != 0:
        pkt.drop("damaged")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as sock:
        return int(sock.getsockname()[1])


def ours(scheme: str, size: int, options: str, seconds: int) -> float:
    port = f"{scheme}://{HOST}:{free_port()}?{options}"
    receiver = gpupkt.Pipeline(f"{port}&cores={RECEIVER}", [intact], device="cpu").start()
    sender = gpupkt.Pipeline(f"gen:?size={size}&flows=2&cores={SENDER}", [], port, device="cpu")
    sent = sender.run(duration=seconds)
    if receiver.wait(0.1 if scheme == "udp" else 10) is None:
        receiver.stop()
    got = receiver.wait()
    assert got is not None
    whole = got.rx == sent.tx or (got.missed > 0 and got.rx.packets + got.missed <= sent.tx.packets)
    if got.drops or sent.drops or not whole or got.rx.bytes != size * got.rx.packets:
        sys.exit(f"what arrived is not what was sent:\n{sent}\n{got}")
    return got.rx.bytes * 8 / sent.seconds / 1e9


def iperf3(flags: str, seconds: int) -> float:
    common = ["iperf3", "--port", str(free_port())]
    serve = [*common, "--server", "--one-off", "--bind", HOST, "--forceflush", "--affinity", str(RECEIVER)]
    dial = [*common, "--client", HOST, "--json", "--time", str(seconds), "--affinity", str(SENDER)]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            next(line for line in server.stdout if "listening" in line)
            result = json.loads(subprocess.run([*dial, *flags.split()], capture_output=True).stdout)
        finally:
            server.kill()
    if "error" in result:
        sys.exit(f"iperf3 {flags}: {result['error']}")
    return float(result["end"]["sum_received"]["bits_per_second"]) / 1e9


def compare(title: str, cases: dict[str, Callable[[int], float]], seconds: int, runs: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(runs):
        for name, case in cases.items():
            rates[name].append(case(seconds))
    peers = {name: statistics.median(rates[name]) for name in cases if name.startswith("iperf3")}
    best, copying = max(peers.values()), max(peers[name] for name in peers if "zerocopy" not in name)
    print(f"\n{title}")
    for name, found in rates.items():
        median = statistics.median(found)
        spread = f"({min(found):.2f} to {max(found):.2f})"
        shares = f"{median / best:5.0%} of iperf3's best"
        if copying < best:
            shares += f", {median / copying:4.0%} of its best that copies"
        print(f"  {name:<40} {median:6.2f} Gb/s {spread:<17} {shares}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tcp", "udp"])
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    if not shutil.which("iperf3"):
        sys.exit("iperf3 is missing: install the iperf3 package")
    warnings.simplefilter("ignore", gpupkt.PipelineWarning)  # an unpaced UDP sender outruns its receiver
    print(f"{machine()}; loopback, no NIC; median (range) of {arguments.runs} runs")

    def table(title: str, flags: list[str], scheme: str, settings: list[tuple[int, str]]) -> None:
        cases: dict[str, Callable[[int], float]] = {
            f"iperf3 {each}": functools.partial(iperf3, each) for each in flags
        }
        for size, options in settings:
            cases[f"gpupkt {size:,} bytes {options}"] = functools.partial(ours, scheme, size, options)
        compare(title, cases, arguments.seconds, arguments.runs)

    if arguments.only != "udp":
        flags = ["-l 128K", "-l 1M", "-l 128K --zerocopy", "-l 1M --zerocopy"]
        table("TCP", flags, "tcp", [(65536, "size=65536"), (65536, ""), (8192, ""), (64, "")])
    if arguments.only != "tcp":
        for size in 64, 1472, 8192, 65507:
            settings = [(size, ""), (size, "gso=false&gro=false")]
            table(f"UDP, {size:,} bytes", [f"-u -b 0 -w 4M -l {size}"], "udp", settings)


if __name__ == "__main__":
    main()
