"""The stage that hides a network behind one address."""

import ipaddress
import math
from collections.abc import Callable, Sequence

import numpy as np

import gpupkt
from gpupkt import InputError, Packet, Setup, Stage, steps
from gpupkt.kernels._nat_fragments import FragmentMap
from gpupkt.kernels._nat_headers import (
    ECHO,
    ERRORS,
    INWARD,
    OUTSIDE_SHIFT,
    OUTWARD,
    TCP,
    UDP,
    UNTRANSLATED,
    WAY_SHIFT,
    clamp_mss,
    locate,
    translate,
)
from gpupkt.kernels._nat_ports import SYN, PortMap, TcpPortMap

MULTICAST, MAPPED = 0xE0000000, 0xFFFF << 32
HIDDEN, ROUTED = 1, 2
# The least that RFC 5382 (REQ-5) and RFC 5508 (REQ-2) allow, in seconds
ESTABLISHED, TRANSITORY, PING = 7440, 240, 60


class SourceNAT(Stage):
    """Gives IPv4 packets from `inside` one address and ports of its own, and turns answers back (RFC 3022).

    This is that RFC's NAPT (section 2.2). An inside address, protocol and port keep one outside port for
    every peer, and any peer may answer to it (RFC 4787). It translates TCP (RFC 5382), UDP, pings and the
    ICMP errors about them (RFC 5508, section 4.2), and fragments in any order (RFC 4787, REQ-14).
    It stands before a `Gateway`, which learns from `pkt.meta.nat` to quote a packet as it came, and to let
    none cross the outside link untranslated.

    Args:
        inside: The networks to hide. IPv6 is not translated, so those networks are cut off from outside.
        address: What they appear as.
        outside: The number or name of the input that answers come from.
        routed: IPv4 and IPv6 networks that reach the outside, and are reached from it, untranslated.
        ports: The first and the last that each protocol gives out. They are shuffled.
        idle: The quiet seconds after which a UDP mapping ends. A ping's ends after 60, and that of a TCP
            connection that is opening or closed after 240, or both after `idle` if that is less.
        tcp_idle: The same for an established connection: by default 7,440, or `idle` if that is more.
        mtu: If given, TCP's maximum segment size is clamped to fit it.

    Drops:
        no_mapping: A packet from outside, or an ICMP error from inside, is for no mapped port. Or it is a
            fragment from outside whose first did not come.
        no_port: Every port of its protocol is in use.
        untranslatable: Another protocol, or an ICMP error whose quotation is cut off or damaged.
    """

    def __init__(
        self,
        inside: Sequence[str],
        address: str,
        *,
        outside: int | str = 1,
        routed: Sequence[str] = (),
        ports: tuple[int, int] = (1024, 65535),
        idle: float = 600,
        tcp_idle: float | None = None,
        mtu: int | None = None,
    ) -> None:
        self._networks = Networks(inside, routed)
        if not (
            len(ports) == 2 and all(isinstance(n, int) for n in ports) and 0 < ports[0] <= ports[1] < 65536
        ):
            raise InputError(f"ports must be the first and the last, from 1 to 65535, not {ports!r}")
        for name, value in ("idle", idle), ("tcp_idle", ESTABLISHED if tcp_idle is None else tcp_idle):
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise InputError(f"{name} must be a number of seconds above 0, not {value!r}")
        if mtu is not None and not (isinstance(mtu, int) and 68 <= mtu <= 65535):
            raise InputError(f"mtu must be from 68 to 65535, not {mtu!r}")
        self._address, self._outside, self._mss = gpupkt.ipv4(address), outside, mtu - 40 if mtu else 0
        self._ports = np.random.default_rng().permutation(np.arange(ports[0], ports[1] + 1))
        count = len(self._ports)
        self._tcp = TcpPortMap(count, min(idle, TRANSITORY), tcp_idle or max(idle, ESTABLISHED))
        self._udp, self._ping = PortMap(count, idle), PortMap(count, min(idle, PING))
        self._fragments = self.upkeep = FragmentMap(self._address)

    def build(self, setup: Setup) -> Callable[[Packet], None]:
        outside = setup.inputs.index(self._outside) if self._outside in setup.inputs else self._outside
        if not (isinstance(outside, int) and 0 <= outside < len(setup.inputs)):
            raise InputError(f"outside must be one of the inputs, {', '.join(setup.inputs)}, not {outside!r}")
        tcp, udp, ping, networks, ports = self._tcp, self._udp, self._ping, self._networks, self._ports
        self.first_fragment_first = [(outside, self._address)]
        settings, fragments = np.array([self._address, self._mss]), self._fragments
        entries = np.full(1 << 16, -1)
        entries[ports] = np.arange(len(ports))

        def concerns(pkt: Packet, inward: bool) -> bool:
            """Whether to translate it. One from outside that is addressed to the inside is dropped."""
            to_us = pkt.is_ipv4 and pkt.dst == settings[0]
            kind = networks.kind(pkt.is_ipv4, pkt.dst_ip) if inward else networks.kind_of_sender(pkt)
            if kind != ROUTED or to_us:
                pkt.meta.nat = outside << OUTSIDE_SHIFT | UNTRANSLATED << WAY_SHIFT
            if inward:
                if kind == HIDDEN and not to_us:
                    pkt.drop("no_mapping")
                return to_us and not (pkt.is_icmp and pkt.icmp_type == ECHO)
            if kind != HIDDEN or to_us or not pkt.is_ipv4:
                return False
            return pkt.dst < MULTICAST and networks.kind(pkt.is_ipv4, pkt.dst_ip) == 0

        def nat(pkt: Packet) -> None:
            """Leaves the way, and the new address and port, in `pkt.meta.nat_end`."""
            inward, pkt.meta.nat_end = pkt.input == outside, 0
            if not (pkt.is_ip and concerns(pkt, inward)):
                return
            way = (INWARD if inward else OUTWARD) << WAY_SHIFT
            if pkt.fragment_offset:
                pkt.meta.nat, pkt.meta.nat_end = outside << OUTSIDE_SHIFT | way, way
                return
            proto, host_at, port_at, _ = locate(pkt, inward)
            if proto < 0:
                return pkt.drop("untranslatable")
            quoted, old = host_at > pkt.l4_offset, pkt.u32(host_at) << 16 | pkt.u16(port_at)
            entry = entries[old & 0xFFFF] if inward and old >> 16 == settings[0] else -1
            if proto == TCP:
                entry, new = tcp.map(pkt, inward, quoted, old, entry)
            elif proto == UDP:
                entry, new = udp.map(pkt, inward, quoted, old, entry)
            else:
                entry, new = ping.map(pkt, inward, quoted, old, entry)
            if entry < 0:
                return pkt.drop("no_mapping" if inward or quoted else "no_port")
            if not inward:
                new = settings[0] << 16 | ports[entry]
            pkt.meta.nat, pkt.meta.nat_end = outside << OUTSIDE_SHIFT | way | old, way | new

        def rewrite(pkt: Packet) -> None:
            """A step of its own, so that the next batch's turn at the ports need not wait for it."""
            way, new = divmod(pkt.meta.nat_end, 1 << WAY_SHIFT)
            if not way:
                return
            src = pkt.src
            if pkt.fragment_offset == 0:
                if settings[1] and pkt.is_tcp and pkt.tcp_flags & SYN:
                    clamp_mss(pkt, settings[1])
                translate(pkt, way == INWARD, new)
            if pkt.is_fragment:
                fragments.translate(pkt, way, src)

        return steps(nat, rewrite)


class Networks:
    """Which addresses are hidden and which are routed.

    In IPv4 the longest prefix decides, and `routed` a tie. In IPv6, `routed` always does.
    """

    def __init__(self, inside: Sequence[str], routed: Sequence[str]) -> None:
        found = []
        for name, kind, given in ("routed", ROUTED, routed), ("inside", HIDDEN, inside):
            try:
                texts = [given] if isinstance(given, str) else given
                found += [(ipaddress.ip_network(text), kind) for text in texts]
            except ValueError as problem:
                raise InputError(f"{name} must be networks, such as 10.0.0.0/8: {problem}") from None
        if not any(network.version == 4 and kind == HIDDEN for network, kind in found):
            raise InputError("inside must have at least one IPv4 network")
        rows = []
        for network, kind in sorted(found, key=lambda each: -each[0].prefixlen * (each[0].version == 4)):
            ipv4 = network.version == 4
            first = int(network.network_address) | MAPPED * ipv4
            rows.append((kind, ipv4, *divmod(first, 1 << 64), *divmod(int(network.hostmask), 1 << 64)))
        self.rows = np.array(rows, np.uint64).view(np.int64)

    def kind(self, ipv4: bool, address: tuple[int, int]) -> int:
        """HIDDEN, ROUTED or 0."""
        for row in self.rows:
            if row[1] == int(ipv4) and address[0] & ~row[4] == row[2] and address[1] & ~row[5] == row[3]:
                kind: int = row[0]
                return kind
        return 0

    def kind_of_sender(self, pkt: Packet) -> int:
        """An ICMP error about a packet to a hidden host speaks for that host, whichever router sent it."""
        is_error = pkt.is_icmp and pkt.icmp_type in ERRORS and pkt.payload_length >= 20
        if is_error and self.kind(is_error, (0, MAPPED | pkt.u32(pkt.payload_offset + 16))) == HIDDEN:
            return HIDDEN
        return self.kind(pkt.is_ipv4, pkt.src_ip)
