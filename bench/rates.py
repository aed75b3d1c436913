"""How the benchmarks give a rate."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import gpupkt


def summary(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.1f} Mpps ({min(rates):,.1f} to {max(rates):,.1f})"


def mpps(report: gpupkt.Report) -> float:
    return report.tx.packets / report.seconds / 1e6
