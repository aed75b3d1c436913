"""Measures cells in this process, and keeps what the next may use again."""

from __future__ import annotations

import dataclasses
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from gpupkt._bench.cores import choose_cores
from gpupkt._bench.job import Capture, Job
from gpupkt._bench.links import BaseLink, link_for
from gpupkt._bench.links.jobs import JobLink
from gpupkt._bench.matrix import JOBS, Cell, Settings
from gpupkt._bench.results import CellResult
from gpupkt._bench.search import highest_lossless
from gpupkt._bench.traffic import FrameSet
from gpupkt._bench.trial import Receiver, Trial
from gpupkt._bench.workloads import Workload
from gpupkt._bench.workloads.accounting import Accounting
from gpupkt._bench.workloads.filtering import Filtering, RuleOracle
from gpupkt._bench.workloads.matching import Matching, Searching
from gpupkt._bench.workloads.payloads import Checksumming, Encrypting, Hashing, Xoring
from gpupkt._bench.workloads.routing import BranchedRouting, PrefixOracle, RouteUpdates, Routing
from gpupkt._bench.workloads.stateful import IdleAccounting, Policing, Tracking, Translating
from gpupkt._bench.workloads.streams import PACKED, WINDOW, Streaming
from gpupkt._runtime.devices import choose_device
from gpupkt._util.errors import CompileError, Error, InputError, PipelineWarning

STATEFUL: dict[str, Callable[[int, float], Workload]] = {
    "conntrack": Tracking,
    "rate_limit": Policing,
    "nat": Translating,
    "flows_idle": IdleAccounting,
}
PLAIN: dict[str, Callable[[], Workload]] = {
    "none": Workload,
    "match": Matching,
    "search": Searching,
    "xor": Xoring,
    "checksums": Checksumming,
    "hash": Hashing,
    "esp": Encrypting,
}


class CompileKey(NamedTuple):
    """Cells with the same key have the same compiled code."""

    stages: str
    device: str | None
    mbufs: bool
    profile: bool
    circles: bool = False
    payload: int = 0
    sequence_bits: int = 0
    messages: bool = False


def compile_key(cell: Cell, settings: Settings, messages: bool) -> CompileKey:
    if not cell.is_stream:
        restores_ttl = cell.circles and cell.workload.startswith("route")
        stages = cell.workload.removesuffix("_updates")
        return CompileKey(stages, cell.device, cell.on_dpdk, cell.profile, restores_ttl)
    bits = settings.distinct_packets(cell).bit_length() - 1 if cell.circles else 32
    stages = cell.workload if cell.workload in PACKED else "reorder"
    return CompileKey(
        stages, cell.device, cell.on_dpdk, cell.profile, cell.circles, int(cell.payload), bits, messages
    )


def checked_link(cell: Cell, settings: Settings) -> BaseLink:
    """An InputError says why the cell cannot run, as far as is known without opening anything."""
    if cell.is_stream and (cell.payload == "imix" or WINDOW % cell.payload):
        raise InputError(
            "a stream's packets fill windows of 8 MiB, so its payload is one power of two up to that"
        )
    if cell.workload in STATEFUL and not (cell.circles and cell.receive_cores == 1):
        raise InputError(
            f"{cell.workload} is checked in packet order, so it needs mbufs that circle on one core"
        )
    if cell.hot_flow and cell.workload not in STATEFUL:
        raise InputError(f"hot_flow is for the workloads {', '.join(STATEFUL)}")
    if cell.workload == "esp" and not cell.is_job:
        raise InputError(f"esp hides a packet's number and stamp, so its backends are {', '.join(JOBS)}")
    if cell.workload == "search" and cell.backend != "capture":
        raise InputError("search needs streams that do not repeat, so its backend is capture")
    if cell.device:  # `auto` is the pipeline's to settle, unless the bench must know where arrays will lie
        chosen = choose_device(cell.device, True, cell.is_stream).name
        settings = dataclasses.replace(settings, device=chosen if cell.is_stream else cell.device)
    link = link_for(cell, settings)
    if cell.reads_frames:
        link.limit(14 + 0xFFFF, "a frame of IPv4")
    if cell.memory == "device" and cell.workload != "none" and not settings.device.startswith("cuda"):
        raise InputError(f"packets in GPU memory need stages on a GPU, and the device is {settings.device}")
    choose_cores(cell, settings)
    return link


class Session:
    """Each table is built once, when it is first needed."""

    def __init__(self, settings: Settings, heartbeat: Callable[[], None] = lambda: None) -> None:
        self.settings, self._heartbeat = settings, heartbeat
        self._prefixes: dict[int, PrefixOracle] = {}
        self._receivers: dict[object, Receiver] = {}
        self._traffic: tuple[object, FrameSet] | None = None
        self._capture: Capture | None = None  # of that traffic

    def prefixes(self, version: int = 4) -> PrefixOracle:
        if version not in self._prefixes:
            self._prefixes[version] = PrefixOracle(self.settings.routes, version)
        return self._prefixes[version]

    @cached_property
    def rules(self) -> RuleOracle:
        return RuleOracle(self.settings.rules)

    def workload(self, link: BaseLink) -> Workload:
        cell, settings = link.cell, link.settings
        if cell.workload in STATEFUL:
            return STATEFUL[cell.workload](settings.distinct_packets(cell), cell.hot_flow)
        if cell.workload in PLAIN:
            return PLAIN[cell.workload]()
        match cell.workload:
            case "route" | "route6":
                return Routing(self.prefixes(6 if cell.workload == "route6" else 4), cell.circles)
            case "route_updates":
                return RouteUpdates(self.prefixes(), cell.circles, settings.route_updates)
            case "route_switch":
                return BranchedRouting(self.prefixes(), cell.circles)
            case "acl":
                return Filtering(self.rules)
            case "flows":
                return Accounting(settings.distinct_packets(cell), cell.circles)
        bits = compile_key(cell, settings, link.messages).sequence_bits
        return Streaming(cell, bits, link.messages, settings.device.startswith("cuda"))

    def receiver(self, link: BaseLink) -> Receiver:
        """Compiles the cell's stages, unless they are in the cache."""
        cell = link.cell
        flows = self.settings.distinct_packets(cell) if cell.workload in ("flows", *STATEFUL) else 0
        code = compile_key(cell, self.settings, link.messages)
        key = cell.workload, cell.batch_size, flows, cell.hot_flow, code
        if key not in self._receivers:
            self._receivers[key] = Receiver(link, self.workload(link))
        return self._receivers[key]

    def measure(self, cell: Cell) -> CellResult:
        began = time.monotonic()
        try:
            with warnings.catch_warnings(action="ignore", category=PipelineWarning):  # the result has them
                result = self.run(checked_link(cell, self.settings))
        except (Error, MemoryError) as problem:
            refused = isinstance(problem, InputError) and not isinstance(problem, CompileError)
            result = CellResult(cell, "skipped" if refused else "failed", str(problem))
        return dataclasses.replace(result, seconds=time.monotonic() - began)

    def run(self, link: BaseLink) -> CellResult:
        cell, receiver = link.cell, self.receiver(link)
        count = self.settings.distinct_packets(cell)
        key = "stream" if cell.is_stream else cell.workload, count, cell.sizes, cell.hot_flow
        if not self._traffic or self._traffic[0] != key:
            self._traffic, self._capture = (key, receiver.workload.traffic(count, cell.sizes)), None
        traffic = self._traffic[1]
        if isinstance(link, JobLink):
            self._capture = self._capture or Capture(traffic)
            return Job(link, receiver.workload, traffic, self._capture, self._heartbeat).run()
        self._capture = None

        def run(pps: float | None) -> CellResult:
            self._heartbeat()
            return Trial(link, receiver, traffic, pps, self._heartbeat).run()

        return highest_lossless(run, cell.pps) if cell.lossless else run(cell.pps)
