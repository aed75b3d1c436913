"""Divides the time of some fused stages among them, by what each device's stage_times.py sampled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gpupkt._packet.verdict_codes import CORE_NS, KERNEL_CYCLES, STAGE_CYCLES

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def shares_of(
    group: range, seconds: float, counters: NDArray[np.int64], on_core: Mapping[range, float]
) -> Iterator[float | None]:
    """Each stage's part of `seconds`, if it is known. That includes the batches which were left to cores."""
    cycles, on_cores = counters[:, STAGE_CYCLES].tolist(), counters[:, CORE_NS].tolist()
    whole = max(int(counters[group.start, KERNEL_CYCLES]), sum(cycles[group.start : group.stop]))
    parts = {part: spent for part, spent in on_core.items() if part.start in group}
    if not (whole or parts):
        parts = {group: seconds}
    on_gpu = max(seconds - sum(parts.values()), 0)
    for stage in group:
        part = next((part for part in parts if stage in part), group)
        samples = on_cores if any(on_cores[part.start : part.stop]) else cycles
        together = sum(samples[part.start : part.stop])
        if len(part) > 1 and not together:
            yield None
        else:
            of_part = samples[stage] / together if len(part) > 1 else 1
            yield on_gpu * cycles[stage] / (whole or 1) + parts.get(part, 0) * of_part
