"""Samples how a core's time divides among fused stages.

The executor picks a few packets, which the loop keeps off the fast path. So that path has none of this code.
"""

from __future__ import annotations

from gpupkt._compiler.dispatch import Step
from gpupkt._compiler.symbols import STAGES
from gpupkt._packet import Packet
from gpupkt._packet.primitives import add_to_counter, linked, monotonic_ns, out_of_line
from gpupkt._packet.verdict_codes import CORE_NS, COUNTER_WORDS


def begin() -> int:
    """The time, put forward by what it costs to read it."""
    out_of_line()
    before = monotonic_ns()
    return 2 * monotonic_ns() - before


def add_time(counter: int, begun: int) -> None:
    out_of_line()
    add_to_counter(counter, max(monotonic_ns() - begun, 1))


def make_sampled(step: Step, index: int) -> Step:
    def sampled(pkt: Packet) -> None:
        begun = begin() if pkt._sampled else 0
        step(pkt)
        if pkt._sampled:
            add_time(pkt._counters + 8 * (linked(STAGES + index, index) * COUNTER_WORDS + CORE_NS), begun)

    return sampled
