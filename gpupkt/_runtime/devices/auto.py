"""Which device `auto` prefers for a job. docs/performance.md has the measurements behind each rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpupkt._compiler.analysis.plan import Plan
from gpupkt._ports.base import Port

SMALL_INPUT = 256 << 20  # bytes: one core searches them in about the time that CUDA takes to start
# Workers times a packet's length. From there on, a GPU's slower reading costs what its stages gain.
READ_BOUND = 2000


def faster_device(has_arrays: bool, inputs: Sequence[Port], plan: Callable[[], Plan]) -> tuple[bool, str]:
    """Whether that is a GPU, and why."""
    if has_arrays:
        return True, "there are batch stages"
    sizes = [port.input_bytes() for port in inputs]
    if None in sizes or not inputs:
        return True, "the input has no known end"
    if sum(filter(None, sizes)) < SMALL_INPUT:
        return False, "the input is too small to pay for starting a GPU"
    if not all(section.in_order for section in plan().sections):
        return True, "a GPU takes different keys in parallel"
    if plan().walks_packets:
        return True, "the stages go over whole packets"
    workers, length = inputs[0].readers() if len(inputs) == 1 else (0, 0)
    if workers * length >= READ_BOUND:
        return False, "the stages take less time than reading the capture"
    return True, "the stages would limit the cores"
