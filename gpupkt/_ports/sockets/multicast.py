"""Membership of multicast groups."""

from __future__ import annotations

import ipaddress
import socket
import struct

MCAST_JOIN_GROUP, MCAST_JOIN_SOURCE_GROUP = 42, 46


def join_group(sock: socket.socket, interface: int, group: object, sender: object = None) -> None:
    """Joins until the socket closes, for one sender or all."""
    ipv4 = sock.family == socket.AF_INET
    request = struct.pack("I0L", interface)  # a struct group_req or group_source_req (RFC 3678)
    for host in filter(None, (group, sender)):
        packed = ipaddress.ip_address(str(host)).packed
        request += struct.pack("H2x124s" if ipv4 else "H6x120s", sock.family, packed)
    level = socket.IPPROTO_IP if ipv4 else socket.IPPROTO_IPV6
    sock.setsockopt(level, MCAST_JOIN_SOURCE_GROUP if sender else MCAST_JOIN_GROUP, request)
