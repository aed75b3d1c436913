"""Divides a GPU's time for some fused stages among them, by what _compiler/gpu/stage_times.py sampled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gpupkt._packet.verdict_codes import KERNEL_CYCLES, STAGE_CYCLES

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def shares_of(
    group: range, seconds: float, counters: NDArray[np.int64], on_core: Mapping[range, float]
) -> Iterator[float | None]:
    """Each stage's part of `seconds`, if it is known. That includes the batches which were left to cores."""
    parts = {part: spent for part, spent in on_core.items() if part.start in group}
    on_gpu, cycles = max(seconds - sum(parts.values()), 0), counters[:, STAGE_CYCLES].tolist()
    whole = max(int(counters[group.start, KERNEL_CYCLES]), sum(cycles[group.start : group.stop]))
    for stage in group:
        part = next((part for part in parts if stage in part), group)
        together = sum(cycles[part.start : part.stop])
        if len(part) > 1 and not together:
            yield None
        else:
            of_part = cycles[stage] / together if len(part) > 1 else 1
            yield on_gpu * cycles[stage] / (whole or 1) + parts.get(part, 0) * of_part
