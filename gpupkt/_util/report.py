"""What a run did."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpupkt._util import report_text, report_times
from gpupkt._util.formatting import printable, text_table

FORMAT = 1


@dataclass(frozen=True)
class Traffic:
    packets: int
    bytes: int  # as captured


@dataclass(frozen=True)
class Pacing:
    """The rate that a paced output reached, and how long after their times it had taken its packets."""

    pps: float
    mbps: float
    late_median_ns: int
    late_p99_ns: int
    late_max_ns: int

    def __str__(self) -> str:
        return (
            f"{self.pps:,.1f} packets/s, {self.mbps:,.3f} Mb/s; late by {self.late_median_ns / 1e3:,.1f} us "
            f"(median), {self.late_p99_ns / 1e3:,.1f} us (99%), {self.late_max_ns / 1e3:,.1f} us (most)"
        )


@dataclass(frozen=True)
class PortReport(Traffic):
    name: str
    counters: dict[str, int] = field(default_factory=dict)  # the port's own, such as a NIC's
    pacing: Pacing | None = None


@dataclass(frozen=True)
class StageReport(Traffic):
    """What reached a stage, and what became of it there."""

    name: str
    seconds: float | None  # None if it was not timed by itself
    drops: dict[str, int]
    consumed: int = 0
    counters: dict[str, int] = field(default_factory=dict)
    group: int | None = None  # stages with the same number were fused,
    group_seconds: float | None = None  # and took this long together
    plan: str | None = None  # of a packet stage: parallel, atomic, by key, in order or unordered
    plan_cause: str | None = None  # why it is in order, with the line
    packets_on_core: int = 0  # of the batches for which a GPU left it to the worker's core
    arms: list[str] = field(default_factory=list)  # of the switches that it is in, the outermost first
    sampled_seconds: float | None = None  # its share of `group_seconds`, by samples

    @property
    def indented(self) -> str:
        """Its name in a table, under its fused group and its switches."""
        return "  " * ((self.group is not None) + len(self.arms)) + self.name

    @property
    def ns_per_packet(self) -> float | None:
        """Its own time for each packet that reached it."""
        return _ratio(self.seconds and self.seconds * 1e9, self.packets)

    @property
    def max_pps(self) -> float | None:
        """The rate that it could sustain by itself, on one core or a GPU."""
        return _ratio(self.packets or None, self.seconds)


@dataclass(frozen=True)
class WorkerReport:
    input: str
    batch_size: int
    batches: int
    packets: int  # in those batches
    seconds: dict[str, float]  # by phase; they add up to the run's
    doing: str  # the phase that it was in
    stages: list[int]  # the report's rows for those that it runs


Row = TypeVar("Row", PortReport, StageReport)


@dataclass(frozen=True)
class TraceStep:
    stage: str
    changes: list[str]
    headers: dict[str, dict[str, int]] = field(default_factory=dict)  # those that it opened, as it left them

    def __str__(self) -> str:
        shown = (
            f"{name}({', '.join(f'{key}={value}' for key, value in fields.items())})"
            for name, fields in self.headers.items()
        )
        return ", ".join([*shown, *self.changes])


@dataclass(frozen=True)
class PacketTrace:
    """One packet's way through the stages."""

    input: str
    time: int
    length: int
    summary: str
    steps: list[TraceStep]
    verdict: str
    cause: str | None = None  # of a fault in an uncompiled stage

    def __str__(self) -> str:
        lines = [printable(f"{self.length:,} bytes from {self.input}: {self.summary}")]
        lines += text_table(["", step.stage, str(step)] for step in self.steps).splitlines()
        lines += [printable(f"  {line}") for line in (self.verdict, self.cause) if line]
        return "\n".join(lines)


@dataclass(frozen=True)
class Report:
    """The counts of one run. Always, rx + created = tx + consumed + the sum of the drops."""

    device: str
    device_detail: str
    seconds: float
    rx: Traffic
    tx: Traffic
    created: int
    consumed: int
    missed: int  # lost before receipt, and so outside the balance
    drops: dict[str, int]
    stages: list[StageReport]  # and after them, a row for each port that dropped packets
    inputs: list[PortReport]
    outputs: list[PortReport]
    warnings: list[str]
    interrupted: bool
    trace: list[PacketTrace] = field(default_factory=list)
    workers: list[WorkerReport] = field(default_factory=list)
    missed_is_exact: bool = True  # or else `missed` is a lower bound
    sent_is_exact: bool = True  # or else `tx` is an upper bound

    @property
    def dropped(self) -> int:
        return sum(self.drops.values())

    def bottleneck(self, since: Report | None = None) -> str | None:
        """The name of the row that limits the rate, or None if the pipeline waits for packets.

        `since` is an earlier snapshot of the same run.
        """
        return report_times.bottleneck(self, since)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON's types."""
        found = dataclasses.asdict(self)
        for rows in "stages", "inputs", "outputs":
            found[rows] = [
                {"name": row["name"], **row, "pps": _ratio(row["packets"], self.seconds)}
                for row in found[rows]
            ]
        for row in found["inputs"] + found["outputs"]:
            if row["pacing"] is None:
                del row["pacing"]
        groups = {row.group: row for row in report_times.timed(self.stages).values() if row.group is not None}
        for row, stage in zip(found["stages"], self.stages, strict=True):
            group = None if stage.group is None else groups.get(stage.group)
            for key in "ns_per_packet", "max_pps":
                row[key], row[f"group_{key}"] = getattr(stage, key), group and getattr(group, key)
                row[f"sampled_{key}"] = getattr(report_times.sampled(stage), key)
        return {"format": FORMAT, **found, "bottleneck": self.bottleneck()}

    def __str__(self) -> str:
        return report_text.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """For Jupyter."""
        return report_text.as_html(self)


def keyed(rows: Iterable[Row]) -> dict[tuple[str, int], Row]:
    """Rows by their name and, since names may repeat, by which of that name they are, from 1."""
    seen, found = Counter[str](), {}
    for row in rows:
        seen[row.name] += 1
        found[row.name, seen[row.name]] = row
    return found


def _ratio(amount: float | None, per: float | None) -> float | None:
    return amount / per if amount is not None and per else None
