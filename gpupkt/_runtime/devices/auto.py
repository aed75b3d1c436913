"""Which device `auto` prefers for a job. docs/performance.md has the measurements behind each rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpupkt._compiler.analysis.plan import Plan
from gpupkt._ports.base import Port

# Bytes, in all and for each worker: the cores search them in about the time that CUDA takes to start.
SMALL_INPUT, SMALL_SHARE = 256 << 20, 128 << 20
# Workers times a packet's length. From there on, a GPU's slower reading costs what its stages gain.
READ_BOUND = 2000


def faster_device(has_arrays: bool, inputs: Sequence[Port], plan: Callable[[], Plan]) -> tuple[bool, str]:
    """Whether that is a GPU, and why."""
    if has_arrays:
        return True, "there are batch stages"
    sizes = [port.input_bytes() for port in inputs]
    if None in sizes or not inputs:
        return True, "the input has no known end"
    size = sum(filter(None, sizes))
    workers, length = inputs[0].readers() if len(inputs) == 1 and size >= SMALL_INPUT else (0, 0)
    if size < max(SMALL_INPUT, workers * SMALL_SHARE):
        return False, "the input is too small to pay for starting a GPU"
    if not all(section.in_order for section in plan().sections):
        return True, "a GPU takes different keys in parallel"
    if plan().walks_packets:
        return True, "the stages go over whole packets"
    if workers * length >= READ_BOUND:
        return False, "the stages take less time than reading the capture"
    return True, "the stages would limit the cores"
