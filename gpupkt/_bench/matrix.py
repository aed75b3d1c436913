"""What is to be measured."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpupkt._bench.traffic import BODY_AT
from gpupkt._ports.generator.mix import parse_sizes

Backend = Literal["dpdk", "dpdk_split", "ibverbs", "roce", "udp", "tcp", "capture", "preloaded", "dpdk_pcap"]
WorkloadName = Literal[
    "none", "route", "route6", "route_updates", "route_switch", "acl", "flows", "match", "reorder", "fft",
    "gemm", "unpack10", "unpack2", "pfb10", "pfb2", "conntrack", "rate_limit", "nat", "flows_idle",
    "xor", "checksums", "hash", "esp", "search",
]  # fmt: skip
MemoryKind = Literal["host", "huge", "host_pinned", "device"]
Payload = int | Literal["imix"]

STREAMS = ("reorder", "fft", "gemm", "unpack10", "unpack2", "pfb10", "pfb2")
JOBS = ("capture", "preloaded", "dpdk_pcap")
MOST_CIRCLING_BYTES = 128 << 20
CAPTURE_BYTES_A_CORE = 272 << 20  # so that `auto` takes even one core's for a large job
MOST_SENDER_BYTES = 8 << 20


@dataclass(frozen=True, kw_only=True)
class Cell:
    group: str = ""
    backend: Backend = "dpdk"
    workload: WorkloadName = "none"
    memory: MemoryKind = "host"
    payload: Payload = 64
    batch_size: int | None = None
    send_cores: int = 1  # 0: mbufs circle a ring
    receive_cores: int = 1
    pps: float | None = None
    lossless: bool = False
    profile: bool = False
    hot_flow: float = 0.0  # the share of packets that are in one flow
    device: str | None = None  # in place of the settings'

    @property
    def is_job(self) -> bool:
        """Its packets come from a capture, and each repeat is a whole run."""
        return self.backend in JOBS

    @property
    def senders(self) -> int:
        return 0 if self.is_job else self.send_cores

    @property
    def circles(self) -> bool:
        return self.send_cores == 0 and not self.is_job

    @property
    def is_stream(self) -> bool:
        return self.workload in STREAMS

    @property
    def reads_frames(self) -> bool:
        """Its stages need an Ethernet frame, even where messages carry it."""
        return self.workload != "none" and not self.is_stream

    @property
    def on_dpdk(self) -> bool:
        return self.backend in ("dpdk", "dpdk_split", "dpdk_pcap")

    @property
    def sizes(self) -> list[int]:
        """One round of packet lengths."""
        if self.payload == "imix":
            return parse_sizes("imix")
        return [self.payload + BODY_AT * self.is_stream]

    def words(self) -> dict[str, str]:
        """Each axis in a few words. One that is not in use has none."""
        return {
            "backend": self.backend,
            "workload": self.workload,
            "memory": self.memory,
            "payload": "IMIX" if self.payload == "imix" else f"{self.payload:,} B",
            "batch_size": f"batches of {self.batch_size:,}" if self.batch_size else "",
            "send_cores": "" if self.is_job else "circling" if self.circles else f"{self.send_cores} tx",
            "receive_cores": f"{self.receive_cores} rx",
            "pps": f"at {self.pps:,.10g} pps" if self.pps else "",
            "lossless": "lossless" if self.lossless else "",
            "profile": "profiled" if self.profile else "",
            "hot_flow": f"{100 * self.hot_flow:g}% in one flow" if self.hot_flow else "",
            "device": f"on {self.device}" if self.device else "",
        }

    def __str__(self) -> str:
        return ", ".join(filter(None, self.words().values()))


@dataclass(frozen=True)
class Cable:
    """Two ports that are joined, by their port strings."""

    send: str
    receive: str
    send_namespace: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str = "gpupkt bench"
    device: str = "auto"
    warm_up: float = 0.2
    seconds: float = 0.5
    repeats: int = 5
    patience: float = 10.0
    time_limit: float | None = None
    circling: int = 32768
    capture_bytes: int | None = None
    route_updates: float = 10_000
    routes: Path | None = None
    rules: Path | None = None
    cores: list[int] = field(default_factory=list)
    ports: dict[str, Cable] = field(default_factory=dict)

    def cable(self, cell: Cell) -> Cable | None:
        return None if not cell.senders else self.ports.get("dpdk" if cell.on_dpdk else cell.backend)

    def capture_size(self, cell: Cell) -> int:
        return self.capture_bytes or CAPTURE_BYTES_A_CORE * cell.receive_cores

    def distinct_packets(self, cell: Cell) -> int:
        """A power of two, or where mbufs circle, a power of two for each queue."""
        size = max(cell.sizes) - BODY_AT * cell.is_stream
        if cell.backend == "dpdk_pcap":  # few, so that the driver finds its own copy of them in the cache
            return 2048
        if not cell.circles:
            return _power_of_two(min(32768, max(MOST_SENDER_BYTES // size, 2)))
        wanted = self.circling * (2 if cell.is_stream else 1)
        queues = cell.receive_cores
        return queues * _power_of_two(min(wanted, MOST_CIRCLING_BYTES // (size * queues)))


def _power_of_two(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)
