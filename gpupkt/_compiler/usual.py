"""The usual packet: IPv4 with no options, in an untagged Ethernet frame that lies in one piece.

The CPU has a second copy of each stage for it, in which offsets are constants and most checks have gone.
"""

from __future__ import annotations

from gpupkt._compiler.primitives import load_head
from gpupkt._compiler.wrapper import Step
from gpupkt._packet import Packet
from gpupkt._packet.access import peek
from gpupkt._packet.layers import ETHERNET, IPV4, NONE, locate_transport

L3, L4 = 14, 34
SHORTEST = L4 + 20  # room for any transport's fixed header


def is_usual(pkt: Packet) -> bool:
    if pkt._link_type != ETHERNET or pkt._near != pkt._length or pkt._length < SHORTEST:
        return False
    return load_head(pkt._head + L3 - 2, 4) >> 8 == IPV4 << 8 | 0x45


def for_usual(steps: Step) -> Step:
    """The same steps, after what `locate` would find in a usual packet."""

    def located(pkt: Packet) -> None:
        # The first line changes nothing, but the optimiser cannot work it out.
        pkt._near = pkt._length = max(pkt._length, SHORTEST)
        pkt._link_type, pkt._ethertype, pkt._version, pkt._transport = ETHERNET, IPV4, 4, NONE
        pkt._tags, pkt._l3, pkt._l4 = L3, L3, L4
        pkt._stale = pkt._vlans = pkt._source_routed = 0
        total = peek(pkt, L3 + 2, 2)
        pkt._end = L3 + total if total else pkt._wire_length
        pkt._proto, pkt._fragment = peek(pkt, L3 + 9, 1), peek(pkt, L3 + 6, 2) & 0x3FFF
        locate_transport(pkt)
        steps(pkt)

    return located
