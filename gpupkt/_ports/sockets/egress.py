"""Finds the packets that a queueing discipline took from an output and never sent on.

Linux tells a sender nothing of them, so they are inferred from counters. TX time stamps would not do: they
are up to the driver, are lost while the socket's receive buffer is full, and add two fifths to a send's cost.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpupkt._ports.sockets.detours import BURST, Detours
from gpupkt._ports.sockets.devices import ANY, Devices
from gpupkt._ports.sockets.endpoint import Address
from gpupkt._ports.sockets.netlink import Netlink, Qdisc
from gpupkt._ports.sockets.qdisc_sink import QdiscSink

_NO_QUEUE = {"noqueue", "ingress", "clsact"}
_SEGMENTING_QDISCS = {"tbf", "netem", "cake", "taprio", "dualpi2"}


class _Shortfall(NamedTuple):
    packets: int  # taken, beyond all that the devices on their path sent
    most: int  # that the qdiscs there can have lost
    qdiscs: list[Qdisc]  # those that lost any
    shared: bool  # they sent other packets too


class Egress:
    """An output's egress qdiscs: under that interface, or else by its peers' routes."""

    def __init__(self, interface: int | None, peer: Address | None = None) -> None:
        self.sinks: list[QdiscSink] = []
        self._netlink, self._interface, self._peer = Netlink(), interface, peer
        self._asking = threading.Lock()  # held by a worker
        self._before = Devices(self._netlink)
        path = self._before.path([self._index()])
        kinds = {each.kind for each in self._before.qdiscs if each.interface in path}
        self.queues = bool(kinds - _NO_QUEUE)
        ifbs = self._before.ifbs & self._before.roots.keys()
        ifbs = ifbs and ifbs & {each for index in path for each in self._netlink.mirred_targets(index)}
        self._detours = Detours(self._netlink, self._asking, ifbs) if ifbs else None
        # Whether a GSO packet could be dropped in part, or where nothing counts its segments
        self.hides_gso_drops = bool(kinds & _SEGMENTING_QDISCS or ifbs)

    def close(self) -> None:
        self.sinks = []
        self._netlink.close()

    def start(self) -> None:
        self._before = Devices(self._netlink)
        for sink in self.sinks:
            sink.is_congested = self._is_congested
            sink.is_unresolved = self._is_unresolved if self._peer else None
            if self._detours:
                sink.heed(self._detours.has_room, BURST)

    def count_losses(self, warn: Callable[[str], None]) -> bool:
        """Counts as lost what the sinks handed over beyond all that the devices sent.

        Returns whether that is surely all that they lost.
        """
        if stuck := sum(sink.unsent()[0] for sink in self.sinks):
            warn(f"lost {stuck:,} packets in the kernel: the next hop did not answer, or the link stalled")
        if self._detours:
            self._detours.drain()
        after, taken = Devices(self._netlink), sum(sink.taken for sink in self.sinks)
        if taken == stuck or not after.losses_since(self._before, after.path([ANY])):
            return True
        short = self._shortfall(after, self._by_interface(taken))
        if short.packets - stuck > short.most:  # they went another way, as by a multipath route or an ifb
            short = self._shortfall(after, {ANY: taken})
        names = " or ".join(f"{each.kind} on {after.links[each.interface].name}" for each in short.qdiscs)
        if lost := max(min(short.packets - stuck, short.most), 0):
            self.sinks[0].count_as_lost(lost, lost * sum(sink.taken_bytes for sink in self.sinks) // taken)
            warn(f"lost at least {lost:,} packets in a queueing discipline, {names}")
        unclaimed = sum(each.dropped for each in short.qdiscs) - lost - sum(s.refusals for s in self.sinks)
        if unclaimed <= (0 if short.shared else sum(sink.partial_sends for sink in self.sinks)):
            return True
        warn(
            f"shares a queueing discipline, {names}, that dropped {unclaimed:,} packets of unknown senders, "
            "so its count of sent packets is an upper bound"
        )
        return False

    def _shortfall(self, after: Devices, taken: Mapping[int, int]) -> _Shortfall:
        segments = max(sink.most_segments for sink in self.sinks)
        qdiscs = after.losses_since(self._before, after.path(taken))
        sent = after.sent_since(self._before, segments)
        packets = sum(taken.values()) - after.explain(taken, sent)
        most = segments * sum(each.dropped + each.queued for each in qdiscs)
        return _Shortfall(packets, most, qdiscs, any(sent.get(each.interface) for each in qdiscs))

    def _by_interface(self, taken: int) -> Counter[int]:
        counts = Counter[int]()
        for sink in [] if self._interface else self.sinks:
            for peer, source, packets in sink.taken_by_peer():
                counts[(self._netlink.next_hop(peer, source) or [ANY])[0]] += packets
        counts[self._index()] += taken - counts.total()
        return +counts

    def _is_congested(self) -> bool:
        with self._asking:
            path = self._before.path([self._index()])
            return any(each.queued for each in self._netlink.qdiscs() if each.interface in path)

    def _is_unresolved(self) -> bool:
        with self._asking:
            return self._next_hop() in self._netlink.unresolved()

    def _next_hop(self) -> tuple[int, bytes] | None:
        return self._netlink.next_hop(self._peer) if self._peer else None

    def _index(self) -> int:
        return self._interface or (self._next_hop() or [ANY])[0]
