"""A cell whose repeats are whole runs from a capture, with the ports and settings that a user would have."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import struct
import weakref
from collections.abc import Callable

import numpy as np

from gpupkt._bench.cores import choose_cores, on_cores
from gpupkt._bench.links.jobs import JobLink
from gpupkt._bench.results import CellResult, Summary, stage_times, worker_shares
from gpupkt._bench.traffic import (
    TCP_PAYLOAD_AT,
    TCP_SEQ_AT,
    Bytes,
    FrameSet,
    Numbers,
    SampledPackets,
    WrongOutput,
)
from gpupkt._bench.workloads import Workload
from gpupkt._ports.memory.packets import Collector
from gpupkt._runtime.pipeline import Pipeline
from gpupkt._util.report import Report

PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1)
RECORD_HEADER = struct.Struct("<IIII")
LONGEST_WAIT = 2  # seconds. On a busy machine, a shorter run can end before its workers get a core.


class Capture:
    """Some laps of a cell's traffic. It lies in memory, as a cached file does, and cannot be left behind."""

    def __init__(self, traffic: FrameSet) -> None:
        records = (
            RECORD_HEADER.pack(0, 0, length, length) + row[:length].tobytes()
            for row, length in zip(traffic.rows, traffic.lengths.tolist(), strict=True)
        )
        self._lap, self._traffic = np.frombuffer(bytearray().join(records), np.uint8), traffic
        starts = np.cumsum(traffic.lengths + RECORD_HEADER.size) - traffic.lengths
        self._seq_at = starts.astype(np.int64)[:, None] + TCP_SEQ_AT + np.arange(4)
        self._fd, self.laps = os.memfd_create("capture"), 0
        weakref.finalize(self, os.close, self._fd)
        os.write(self._fd, PCAP_HEADER)
        self.path = f"/proc/self/fd/{self._fd}"

    def resize(self, size: int) -> None:
        """To as many laps as fit, and at least one."""
        had, self.laps = self.laps, max(size // len(self._lap), 1)
        os.ftruncate(self._fd, len(PCAP_HEADER) + min(had, self.laps) * len(self._lap))
        with open(self.path, "ab") as file:
            file.writelines(self._numbered(lap).data for lap in range(had, self.laps))

    def _numbered(self, lap: int) -> Bytes:
        if self._traffic.goes_on:
            sent = lap * (self._traffic.lengths - TCP_PAYLOAD_AT)
            self._lap[self._seq_at] = sent.astype(">u4")[:, None].view(np.uint8)
        return self._lap


class Job:
    """Cells with the same traffic share a `capture`. `heartbeat` is called now and then while all is well."""

    def __init__(
        self,
        link: JobLink,
        workload: Workload,
        traffic: FrameSet,
        capture: Capture,
        heartbeat: Callable[[], None],
    ) -> None:
        self._link, self._workload, self._traffic, self._heartbeat = link, workload, traffic, heartbeat
        self._cores, self._capture = choose_cores(link.cell, link.settings), capture

    def run(self) -> CellResult:
        link = self._link
        result = CellResult(link.cell, "ok", path=f"{link.path}; no NIC")
        try:
            checked = self._check_one_lap()
            reports, own = self._timed_runs()
        except WrongOutput as fault:
            return dataclasses.replace(result, status="failed", reason=f"wrong output: {fault}")
        last = reports[-1]
        return dataclasses.replace(
            result,
            device=last.device,
            mpps=Summary.of(each.rx.packets / each.seconds / 1e6 for each in reports),
            gbps=Summary.of(each.rx.bytes * 8 / each.seconds / 1e9 for each in reports),
            sent=sum(each.rx.packets for each in reports),
            delivered=sum(each.tx.packets for each in reports),
            stages=stage_times(last),
            worker_time=worker_shares(last),
            check="; ".join(filter(None, [f"{checked:,} packets against those sent", own])),
            warnings=list(last.warnings),
        )

    def _check_one_lap(self) -> int:
        """The timed runs keep no packets, so this one sends the same stages' to memory."""
        traffic, out = self._traffic, Collector()
        (lap := Capture(traffic)).resize(0)
        source = self._link.once(lap.path, len(traffic))
        self._checked_run(self._link.pipeline([source], self._workload.stages, out), None)
        if len(out.packets) != len(traffic):
            raise WrongOutput(f"{len(out.packets):,} packets came out of {len(traffic):,}")
        index = np.arange(len(traffic))
        found = SampledPackets.of(out.packets, index, len(index))
        return self._workload.check_packets(traffic, found, index, np.ones_like(index))

    def _timed_runs(self) -> tuple[list[Report], str]:
        """Those after the warm-up, and what was checked in each."""
        link, settings, cores = self._link, self._link.settings, self._cores
        self._capture.resize(0 if link.loops else settings.capture_size(link.cell))
        path, laps = self._capture.path, self._capture.laps
        lengths = [settings.warm_up, *[settings.seconds] * settings.repeats]
        given = contextlib.nullcontext() if link.loops else on_cores(cores.receive)  # as taskset would
        with given:
            inputs = link.inputs(path, len(self._traffic), cores.receive)
            pipeline = link.pipeline(inputs, self._workload.stages, link.output())
            runs = [self._checked_run(pipeline, each if link.loops else None) for each in lengths]
        if not link.loops and any(report.rx.packets != laps * len(self._traffic) for report, _ in runs):
            raise WrongOutput("a run did not read the whole capture")
        return [report for report, _ in runs[1:]], runs[-1][1]

    def _checked_run(self, pipeline: Pipeline, seconds: float | None) -> tuple[Report, str]:
        self._workload.reset()
        with pipeline.start(duration=seconds):
            while not (report := pipeline.wait(0.25)):
                self._heartbeat()
        self._heartbeat()
        if seconds and seconds < LONGEST_WAIT and not report.rx.packets:
            return self._checked_run(pipeline, 2 * seconds)
        if report.drops:
            raise WrongOutput(", ".join(f"{n:,} were dropped as {why}" for why, n in report.drops.items()))
        offered: Numbers = np.sum([self._traffic.offered(each.packets) for each in report.inputs], axis=0)
        return report, self._workload.check(self._traffic, offered, report)
