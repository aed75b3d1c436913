"""`udp://HOST:PORT`: each datagram's payload is a packet."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import itertools
import socket

from gpupkt._ports.base import Use
from gpupkt._ports.options import UdpOptions, multicast_groups
from gpupkt._ports.sockets import socket_filter
from gpupkt._ports.sockets.base import RECEIVE_BUFFER, SEND_BUFFER
from gpupkt._ports.sockets.egress import Egress
from gpupkt._ports.sockets.endpoint import Address, EndpointPort
from gpupkt._ports.sockets.socket_filter import join_group
from gpupkt._ports.sockets.udp_sink import UdpSink
from gpupkt._ports.sockets.udp_source import UdpSource

SO_TIMESTAMPNS, UDP_SEGMENT, UDP_GRO = 35, 103, 104
IP_MULTICAST_ALL, IPV6_MULTICAST_ALL = 49, 29
IP_PKTINFO, IP_RECVERR, IPV6_RECVERR = 8, 11, 25


class UdpPort(EndpointPort):
    def __init__(self, target: str, options: UdpOptions) -> None:
        super().__init__("udp", target, options)
        self._options, self.interface_name, self._sender = options, options.interface, options.source
        self._receivers: dict[socket.socket, UdpSource] = {}
        self._egress: Egress | None = None
        self._groups: list[object] = []  # of a range
        if "+" in self.host:
            try:
                self._groups += multicast_groups(self.host)
            except ValueError as problem:
                raise self._error(f"a range of groups is written as 239.1.2.0+7: {problem}") from None
            self.host = str(self._groups[0])

    def open(self, use: Use) -> None:
        address, listens = self._resolve()[0], self._listens(use)
        multicast = ipaddress.ip_address(address.sockaddr[0]).is_multicast
        self._check(use, address, multicast)
        self.missed_is_exact = True
        if listens and self._queues > 1:
            # Sockets that share a port would share it with another program's too, without an error.
            with self._socket(address.family, socket.SOCK_DGRAM) as alone:
                self._bind(alone, address)
        self._cleanup.callback(self._receivers.clear)
        self._egress = self._open_egress(None if listens else address) if use.send else None
        unjoined = self._groups[:] or [address.sockaddr[0]] * (multicast and listens)
        for number in itertools.count():
            if number >= self._queues and not unjoined:
                break
            sock = self._socket(address.family, socket.SOCK_DGRAM)
            with self._trying("set up the socket"):
                self._configure(sock, use)
            if listens:
                self._listen(sock, address, multicast, use.send)
                self._join(sock, unjoined)
            else:
                with self._trying("connect"):
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                    sock.connect(address.sockaddr)
            if use.receive:
                answers = use.send and listens
                self._receivers[sock] = UdpSource(self, sock, use.in_flight, answers, self._options.gro)
            if self._egress:
                gso = self._options.gso and _supports(sock, UDP_SEGMENT) and not self._egress.hides_gso_drops
                listener = self._receivers[sock] if listens else None
                self._egress.sinks.append(
                    UdpSink(
                        self,
                        sock,
                        listener,
                        self._options.payload,
                        gso,
                        self._has_backpressure(use),
                        self._egress.queues,
                    )
                )
        self.sources = list(self._receivers.values())
        if self._egress:
            self._pair_sinks(self._egress.sinks, use)

    def start(self) -> None:
        if self._egress:
            self._egress.start()

    def stop(self) -> None:
        for sock, source in self._receivers.items():
            with contextlib.suppress(OSError):  # without filters, it counts a buffer's worth at most
                socket_filter.admit_none(sock)
            source.abandon()
        if self._egress:
            self.sent_is_exact = self._egress.count_losses(self.warn)

    def _open_egress(self, peer: Address | None) -> Egress:
        index = self._interface_index(self.interface_name) if self.interface_name else None
        with self._trying("ask for its queueing discipline"):
            return self._cleanup.enter_context(contextlib.closing(Egress(index, peer)))

    def _check(self, use: Use, address: Address, multicast: bool) -> None:
        listens = self._listens(use)
        if listens and not use.receive:
            raise self._error("a UDP output that listens only answers, so it must be an input too")
        if not listens and not use.send:
            raise self._error("a UDP input that connects only gets answers, so it must be an output too")
        if self._options.payload and not use.send:
            raise self._error("`payload` is for an output: an input always gives payloads")
        if self._groups and use.send:
            raise self._error("a range of groups is only for an input")
        if multicast and not self.interface_name:
            raise self._error("a multicast group needs an interface, as in ?interface=eth0")
        if multicast and listens and self._queues > 1:
            raise self._error("every queue would get a copy of each multicast datagram, so use one")
        if self._sender and not (multicast and listens):
            raise self._error("`source` is for an input from a multicast group")
        if self._sender and (self._sender.version == 6) != (address.family == socket.AF_INET6):
            raise self._error("`source` and the group must be of the same IP version")

    def _configure(self, sock: socket.socket, use: Use) -> None:
        if self.interface_name:
            self._interface_index(self.interface_name)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self.interface_name.encode())
        if use.receive:
            self._set_buffer(sock, socket.SO_RCVBUF, self._options.buffer or RECEIVE_BUFFER)
            # Each only saves work or adds precision, and not every kernel has it.
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_UDP, UDP_GRO, self._options.gro)
        if use.send:
            matters = bool(self._options.buffer) or not self._has_backpressure(use)
            self._set_buffer(sock, socket.SO_SNDBUF, self._options.buffer or SEND_BUFFER, matters)
            # Without this, sending succeeds even if the queueing discipline drops the datagram.
            sock.setsockopt(socket.IPPROTO_IP, IP_RECVERR, 1)
            if sock.family == socket.AF_INET6:
                sock.setsockopt(socket.IPPROTO_IPV6, IPV6_RECVERR, 1)
        ttl = self._options.ttl
        if ttl and sock.family == socket.AF_INET:
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, ttl)
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, ttl)
        elif ttl:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, ttl)
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, ttl)

    def _listen(self, sock: socket.socket, address: Address, multicast: bool, answers: bool) -> None:
        ipv4 = address.family == socket.AF_INET
        level = socket.IPPROTO_IP if ipv4 else socket.IPPROTO_IPV6
        with contextlib.suppress(OSError):  # or it also gets the groups that other sockets joined
            sock.setsockopt(level, IP_MULTICAST_ALL if ipv4 else IPV6_MULTICAST_ALL, 0)
        if answers and ipaddress.ip_address(address.sockaddr[0]).is_unspecified:
            sock.setsockopt(level, IP_PKTINFO if ipv4 else socket.IPV6_RECVPKTINFO, 1)
        if multicast or self._queues > 1:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR if multicast else socket.SO_REUSEPORT, 1)
        if self._groups:
            with self._trying("set up the socket"):
                socket_filter.admit_multicast(sock)
            address = Address(address.family, ("", address.sockaddr[1]))
        self._bind(sock, address)

    def _join(self, sock: socket.socket, groups: list[object]) -> None:
        """Takes from `groups` as many as the kernel lets one socket have, which is 20 by default."""
        wanted = len(groups)
        with self._trying("join the group", {errno.ENOBUFS: "raise net.core.optmem_max"}):
            while groups and self.interface_name:
                try:
                    join_group(sock, self._interface_index(self.interface_name), groups[0], self._sender)
                except OSError as problem:
                    if problem.errno not in (errno.ENOBUFS, errno.ENOMEM) or len(groups) == wanted:
                        raise
                    return
                del groups[0]


def _supports(sock: socket.socket, option: int) -> bool:
    """A kernel that does not know UDP_SEGMENT would ignore it, and send a GSO buffer as one datagram."""
    try:
        sock.getsockopt(socket.SOL_UDP, option)
    except OSError:
        return False
    return True
