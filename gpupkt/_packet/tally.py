"""A stage's counters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._compiler.primitives import add_to_counter
from gpupkt._verdict import MAX_NAMES

if TYPE_CHECKING:
    from gpupkt._packet import Packet


def tally(pkt: Packet, code: int, amount: int) -> None:
    add_to_counter(pkt._counters + 8 * (pkt._stage * MAX_NAMES + code), amount)
