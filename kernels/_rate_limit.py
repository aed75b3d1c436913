"""The stage that limits each source's rate."""

import math
from collections.abc import Callable

import numpy as np

from gpupkt import FlowTable, InputError, Packet, Setup, Stage

LEAST_BURST_BYTES = 1 << 16  # so that any frame fits


class RateLimit(Stage):
    """Gives each IPv4 address, and each IPv6 /64, a token bucket that fills by the packets' times.

    The bucket is one number, the time at which it will be full again, so packets that race cannot overspend
    it. On a GPU a batch's packets draw on it in no set order. Packets without IP pass.

    Args:
        pps: Packets a second; or else
        mbps: megabits a second, of frames on the wire.
        burst: What the bucket holds, in packets or bytes. The default is a second's worth.
        limit: The most sources. One whose bucket has been full for a second makes room for another.

    Drops:
        over_limit: The source's bucket has too little in it.
        too_many_sources: The source is new, and there is no room for it.
    """

    def __init__(
        self,
        *,
        pps: float | None = None,
        mbps: float | None = None,
        burst: int | None = None,
        limit: int = 1 << 20,
    ) -> None:
        if (pps is None) == (mbps is None):
            raise InputError("a rate limit needs one of pps and mbps")
        name, rate = ("pps", pps) if mbps is None else ("mbps", mbps)
        if not (isinstance(rate, int | float) and 1e-3 <= rate <= 1e9):
            raise InputError(f"{name} must be a number from 0.001 to 1e9, not {rate!r}")
        by_bytes = mbps is not None
        cost = 8e3 / rate if by_bytes else math.ceil(1e9 / rate)  # of a byte or a packet, in nanoseconds
        if burst is None:
            burst = max(round(1e9 / cost), LEAST_BURST_BYTES if by_bytes else 1)
        if not (isinstance(burst, int) and 1 <= burst <= 1e18 / cost):
            raise InputError(f"burst must be a whole number above 0, and fill within 30 years, not {burst!r}")
        self._times = np.array([cost * by_bytes, cost * (not by_bytes), burst * cost], float)
        self.sources = FlowTable({"src": "ip"}, {"full_at": "time"}, limit=limit, idle=burst * cost / 1e9 + 1)

    def build(self, setup: Setup) -> Callable[[Packet], None]:
        sources, times = self.sources, self._times  # of a byte, of a packet and of the whole bucket

        def limit(pkt: Packet) -> None:
            if not pkt.is_ip:
                return
            high, low = pkt.src_ip
            source, _ = sources.insert(pkt, (high, low if pkt.is_ipv4 else 0), pkt.time)
            if source < 0:
                return pkt.drop("too_many_sources")
            cost = math.ceil(times[0] * pkt.wire_length + times[1])
            if not spend(sources, source, pkt.time, int(cost), int(math.ceil(times[2]))):  # noqa: RUF046
                return pkt.drop("over_limit")

        return limit


def spend(sources: FlowTable, source: int, now: int, cost: int, depth: int) -> bool:
    full_at = sources.values.full_at[source]
    while max(full_at, now) + cost <= now + depth:
        found = sources.values.full_at.compare_exchange(source, full_at, max(full_at, now) + cost)
        if found == full_at:
            return True
        full_at = found
    return False
