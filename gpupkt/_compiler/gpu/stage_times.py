"""Samples how a kernel's time divides among its fused stages: a few warps count their cycles in each."""

from __future__ import annotations

from gpupkt._compiler.dispatch import Step
from gpupkt._compiler.gpu.primitives import active_lanes, bit_count, cycles
from gpupkt._packet import Packet
from gpupkt._packet.abi import WARP
from gpupkt._packet.primitives import add_to_counter, out_of_line
from gpupkt._packet.verdict_codes import COUNTER_WORDS, STAGE_CYCLES

LANE_BITS = WARP.bit_length()


def begin() -> int:
    """The time, and how many lanes begin together."""
    return cycles() << LANE_BITS | bit_count(active_lanes())


def add_time(counter: int, begun: int) -> None:
    """The lanes share one warp's time, since a stage holds up the whole warp however few packets it has."""
    out_of_line()
    elapsed = (cycles() << LANE_BITS) - (begun & -1 << LANE_BITS)
    add_to_counter(counter, elapsed // (begun & (1 << LANE_BITS) - 1))


def make_timed(step: Step, index: int) -> Step:
    word = 8 * (index * COUNTER_WORDS + STAGE_CYCLES)

    def timed(pkt: Packet) -> None:
        begun = begin() if pkt._sampled else 0
        step(pkt)
        if pkt._sampled:
            add_time(pkt._counters + word, begun)

    return timed
