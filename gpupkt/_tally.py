"""Adds up the workers' counts into a report's rows.

Workers count only what came in and where each packet ended, so what reached a stage is what the earlier
ones let through. That keeps per-stage counts exact and free, even where stages are fused.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from gpupkt._devices import Device
from gpupkt._engine.delivery import Delivery
from gpupkt._engine.executor import Executor
from gpupkt._engine.outlet import Outlet
from gpupkt._report import PortReport, StageReport, Traffic
from gpupkt._sidework import Sidework
from gpupkt._verdict import CONSUMED, GROWN, MAX_NAMES, SENT

ROWS_LOST = "records_lost"


def total(parts: Iterable[Traffic | Delivery | Outlet]) -> Traffic:
    parts = list(parts)
    return Traffic(sum(part.packets for part in parts), sum(part.bytes for part in parts))


def stage_rows(
    device: Device,
    deliveries: Sequence[Delivery],
    executors: Sequence[Executor],
    sidework: Sequence[Sidework],
) -> list[StageReport]:
    names, strings = device.stage_names, list(device.program.reach.names.strings)
    stopped = np.sum([np.asarray(each.stopped) for each in deliveries], axis=0).reshape(-1, MAX_NAMES, 2)
    counters = device.counters.sum(axis=0)
    seconds = np.sum([executor.seconds() for executor in executors], axis=0).tolist()
    reached = total(deliveries)
    reached = Traffic(reached.packets, reached.bytes - int(counters[:, GROWN].sum()))
    if not names and stopped.any():
        return [StageReport(reached.packets, reached.bytes, "in", None, _named(strings, stopped[0, :, 0]))]
    rows = []
    for number, group in enumerate(device.program.groups):
        fused = len(group) > 1
        for index in group:
            drops = _named(strings, stopped[index, :, 0])
            consumed = drops.pop(strings[CONSUMED], 0)
            alone, together = (None, seconds[number]) if fused else (seconds[number], None)
            counted = _named(strings, counters[index])
            grown, lost = counted.pop(strings[GROWN], 0), sum(each.rows_lost(index) for each in sidework)
            for records in device.program.records:  # those past a packet's share were counted under its tag
                lost += counted.pop(records._tag, 0)
            counted |= +Counter({"sent_at_once": drops.pop(strings[SENT], 0), ROWS_LOST: lost})
            rows.append(
                StageReport(
                    reached.packets, reached.bytes, names[index], alone, drops, consumed, counted,
                    number if fused else None, together,
                )
            )  # fmt: skip
            packets, size = stopped[index].sum(axis=0).tolist()
            reached = Traffic(reached.packets - packets, reached.bytes + grown - size)
    return rows


def output_rows(
    name: str, index: int, deliveries: Sequence[Delivery], unsent: Sequence[tuple[int, int]]
) -> tuple[PortReport, list[StageReport]]:
    """What an output sent, and a stage's row for it if it dropped any."""
    outlets = [delivery.outlets[index] for delivery in deliveries]
    packets, size = sum(outlet.packets for outlet in outlets), sum(outlet.bytes for outlet in outlets)
    sent = PortReport(packets - sum(n for n, _ in unsent), size - sum(n for _, n in unsent), name)
    drops = Counter({"output_failed": packets - sent.packets})
    for outlet in outlets:
        for reason, (lost, lost_size) in outlet.drops().items():
            drops[reason] += lost
            packets, size = packets + lost, size + lost_size
    return sent, [StageReport(packets, size, f"out {name}", None, dict(+drops))] if +drops else []


def rows_lost(stages: Iterable[StageReport]) -> list[str]:
    """A warning for each stage whose records found no room."""
    return [
        f"{stage.counters[ROWS_LOST]:,} records from {stage.name} were lost: a packet had more than their "
        "per_packet, or more than their capacity were waiting"
        for stage in stages
        if ROWS_LOST in stage.counters
    ]


def _named(
    strings: Sequence[str], counts: np.ndarray[tuple[int, ...], np.dtype[np.integer]]
) -> dict[str, int]:
    return dict(sorted((strings[code], int(counts[code])) for code in np.flatnonzero(counts).tolist()))
