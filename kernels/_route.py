"""The stage that chooses a packet's next hop."""

from collections.abc import Callable

import numpy as np

from gpupkt import InputError, Packet, RouteTable, Setup, Stage, mac

# What a next hop does fits one word, so it costs one memory access: a MAC, a flag, then the output.
SETS_MAC = 1 << 48
OUTPUT_SHIFT = 49
BLACKHOLE = -1


class Route(Stage):
    """Sends each IPv4 packet by the route with the longest matching prefix (RFC 1812, section 5.2.4.3).

    It sets the packet's output to the route's `dev` and, on Ethernet, its destination MAC to the route's
    `lladdr` if there is one. A `dev` that is not an output is an InputError when the pipeline is made.

    Drops:
        no_route: No prefix matches, or the packet is IPv6.
        blackhole: The route is a blackhole.
        not_ip: There is no whole IP header.
    """

    def __init__(self, routes: RouteTable) -> None:
        if not isinstance(routes, RouteTable):
            raise InputError(f"Route takes a RouteTable, such as RouteTable.load(path), not {routes!r:.60}")
        self.routes = routes

    def build(self, setup: Setup) -> Callable[[Packet], None]:
        routes = self.routes
        actions = np.full(len(routes.next_hops), BLACKHOLE, np.int64)
        for index, hop in enumerate(routes.next_hops):
            if not hop.blackhole:
                rewrite = SETS_MAC | mac(hop.lladdr) if hop.lladdr else 0
                actions[index] = hop.output(setup.outputs) << OUTPUT_SHIFT | rewrite

        def route(pkt: Packet) -> None:
            if not pkt.is_ip:
                return pkt.drop("not_ip")
            index = routes.hop_index(pkt.dst) if pkt.is_ipv4 else -1
            if index < 0:
                return pkt.drop("no_route")
            action = actions[index]
            if action == BLACKHOLE:
                return pkt.drop("blackhole")
            pkt.output = action >> OUTPUT_SHIFT
            if action & SETS_MAC and pkt.is_ethernet:
                pkt.eth_dst = action  # the setter keeps the low 48 bits

        return route

    def look_ahead(self, setup: Setup) -> Callable[[Packet], None]:
        routes = self.routes
        return lambda pkt: routes.prefetch(pkt.dst)
