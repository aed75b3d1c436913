"""What rtnetlink says of links, routes, neighbours and queueing disciplines."""

from __future__ import annotations

import os
import re
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from gpupkt._ports.sockets.endpoint import Address

_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")  # nlmsghdr and rtattr
_ROUTE, _QDISC, _STATS = struct.Struct("BBB9x"), struct.Struct("4xiII4x"), struct.Struct("8xII12xI")
_NEIGHBOUR, _LINK = struct.Struct("4xiH2x"), struct.Struct("4xi8x")
NLMSG_ERROR, NLMSG_DONE, RTM_GETLINK, RTM_GETROUTE, RTM_GETNEIGH, RTM_GETQDISC = 2, 3, 18, 26, 30, 38
NLM_F_REQUEST, NLM_F_MULTI, NLM_F_DUMP = 0x1, 0x2, 0x300
RTA_DST, RTA_SRC, RTA_OIF, RTA_GATEWAY, RTA_VIA, NDA_DST = 1, 2, 4, 5, 18, 1
TCA_KIND, TCA_STATS, TCA_STATS2, TCA_STATS_PKT64 = 1, 3, 7, 8
IFLA_IFNAME, IFLA_LINK, IFLA_MASTER, IFLA_LINKINFO, IFLA_STATS64, IFLA_LINK_NETNSID = 3, 5, 10, 18, 23, 37
IFLA_INFO_KIND, NLA_TYPE_MASK = 1, 0x3FFF
NUD_INCOMPLETE, NUD_FAILED = 0x01, 0x20
RTM_GETTFILTER, TCA_ACT_OPTIONS, TCA_MIRRED_PARMS = 46, 2, 2
TC_H_ROOT, CLSACT_EGRESS = 0xFFFFFFFF, 0xFFFFFFF3
_MIRRED = struct.Struct("24xI")  # tc_mirred


class Link(NamedTuple):
    interface: int
    name: str
    kind: str  # empty for a physical device
    parent: int  # as of a VLAN, if it is in this namespace, or else 0
    master: int  # such as a bond or a bridge, or 0
    sent: int  # packets


class Qdisc(NamedTuple):
    """Its counts are of packets. `dropped` wraps at 32 bits, as `sent` does before Linux 5.5."""

    interface: int
    handle: int
    root: bool
    kind: str
    sent: int
    dropped: int
    queued: int

    @property
    def identity(self) -> tuple[int, int, str]:
        return self.interface, self.handle, self.kind


class Netlink:
    """It answers for the network namespace that it was made in."""

    def __init__(self) -> None:
        self._sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)

    def close(self) -> None:
        self._sock.close()

    def next_hop(self, peer: Address, source: str | None = None) -> tuple[int, bytes] | None:
        """The index of the interface that the peer's route leaves by, and the neighbour's address."""
        address = socket.inet_pton(peer.family, peer.sockaddr[0].partition("%")[0])
        own = socket.inet_pton(peer.family, source.partition("%")[0]) if source else bytes(len(address))
        scope = struct.pack("I", peer.sockaddr[3] if len(peer.sockaddr) > 3 else 0)
        request = _ROUTE.pack(peer.family, 8 * len(address), 8 * len(own))
        for kind, value in (RTA_DST, address), (RTA_SRC, own), (RTA_OIF, scope):
            request += _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value
        for route in [_attributes(body[_ROUTE.size :]) for body in self._ask(RTM_GETROUTE, 0, request)]:
            if RTA_OIF in route:
                via = route.get(RTA_GATEWAY) or route.get(RTA_VIA, b"")[2:] or address
                return _number(route[RTA_OIF]), via
        return None

    def unresolved(self) -> set[tuple[int, bytes]]:
        """The next hops that have been asked for their MAC and have not answered."""
        found = set()
        for body in self._ask(RTM_GETNEIGH, NLM_F_DUMP, bytes(_NEIGHBOUR.size)):
            interface, state = _NEIGHBOUR.unpack_from(body)
            if state & (NUD_INCOMPLETE | NUD_FAILED):
                found.add((interface, _attributes(body[_NEIGHBOUR.size :]).get(NDA_DST, b"")))
        return found

    def links(self) -> list[Link]:
        found = []
        for body in self._ask(RTM_GETLINK, NLM_F_DUMP, bytes(_LINK.size)):
            (interface,), values = _LINK.unpack_from(body), _attributes(body[_LINK.size :])
            kind = _text(_attributes(values.get(IFLA_LINKINFO, b"")).get(IFLA_INFO_KIND, b""))
            parent = 0 if IFLA_LINK_NETNSID in values else _number(values.get(IFLA_LINK, b""))
            master, sent = _number(values.get(IFLA_MASTER, b"")), _number(values[IFLA_STATS64][8:16])
            found.append(Link(interface, _text(values[IFLA_IFNAME]), kind, parent, master, sent))
        return found

    def qdiscs(self) -> list[Qdisc]:
        found = []
        for body in self._ask(RTM_GETQDISC, NLM_F_DUMP, bytes(_QDISC.size)):
            (interface, handle, parent), values = _QDISC.unpack_from(body), _attributes(body[_QDISC.size :])
            sent, dropped, queued = _STATS.unpack_from(values[TCA_STATS])
            sent = _number(_attributes(values[TCA_STATS2]).get(TCA_STATS_PKT64, b"")) or sent
            root, kind = parent == TC_H_ROOT, _text(values[TCA_KIND])
            found.append(Qdisc(interface, handle, root, kind, sent, dropped, queued))
        return found

    def mirred_targets(self, interface: int) -> set[int]:
        """The interfaces that its egress filters send to. Each classifier nests its actions differently."""
        found, kind = set[int](), _ATTRIBUTE.pack(_ATTRIBUTE.size + 7, TCA_KIND) + b"mirred\0"
        for parent in 0, CLSACT_EGRESS:
            for body in [*self._ask(RTM_GETTFILTER, NLM_F_DUMP, _QDISC.pack(interface, 0, parent))]:
                for action in re.finditer(re.escape(kind), body):
                    options = _attributes(body[action.start() :])[TCA_ACT_OPTIONS]
                    found.update(_MIRRED.unpack_from(_attributes(options)[TCA_MIRRED_PARMS]))
        return found

    def _ask(self, kind: int, flags: int, body: bytes) -> Iterator[bytes]:
        """The answers' bodies, or none if the kernel refuses."""
        self._sock.send(_HEADER.pack(_HEADER.size + len(body), kind, NLM_F_REQUEST | flags, 0, 0) + body)
        while True:
            answers = self._sock.recv(1 << 16)
            while answers:
                size, kind, flags, _, _ = _HEADER.unpack_from(answers)
                if kind in (NLMSG_ERROR, NLMSG_DONE):
                    return
                yield answers[_HEADER.size : size]
                if not flags & NLM_F_MULTI:
                    return
                answers = answers[size + -size % 4 :]


def _attributes(data: bytes) -> dict[int, bytes]:
    """The first of each kind."""
    values: dict[int, bytes] = {}
    while data:
        size, kind = _ATTRIBUTE.unpack_from(data)
        values.setdefault(kind & NLA_TYPE_MASK, data[_ATTRIBUTE.size : size])
        data = data[size + -size % 4 :]
    return values


def _number(value: bytes) -> int:
    return int.from_bytes(value, sys.byteorder)


def _text(value: bytes) -> str:
    return os.fsdecode(value.rstrip(b"\0"))
