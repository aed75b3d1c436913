"""`iface:NAME`, a kernel interface through AF_PACKET sockets, or AF_XDP to send."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import mmap
import secrets
import socket
import struct
import time

from gpupkt._packet.layers import ETHERNET, RAW
from gpupkt._ports.base import Use
from gpupkt._ports.options import InterfacePortOptions, interface_name
from gpupkt._ports.sockets import socket_filter
from gpupkt._ports.sockets.base import SEND_BUFFER, SocketPort
from gpupkt._ports.sockets.egress import Egress
from gpupkt._ports.sockets.iface_sink import FrameSink
from gpupkt._ports.sockets.iface_source import RingSource
from gpupkt._ports.sockets.iface_xdp import AF_XDP, LONGEST_MTU, XdpSink
from gpupkt._util.errors import Error

BLOCK = 256 << 10  # the kernel hands over a block at a time, and cuts a longer frame short
BLOCK_MILLISECONDS = 1  # after which it hands over one that is not full
RELEASE_SECONDS = 2.0  # the kernel frees the queue of an AF_XDP socket some time after it is closed

SOL_PACKET, ETH_P_ALL, TPACKET_V3, PACKET_MR_PROMISC = 263, 3, 2, 1
PACKET_ADD_MEMBERSHIP, PACKET_RX_RING, PACKET_VERSION, PACKET_VNET_HDR = 1, 5, 10, 15
PACKET_FANOUT, PACKET_IGNORE_OUTGOING = 18, 23
FANOUT_UNIQUEID, FANOUT_IGNORE_OUTGOING = 0x2000, 0x4000
SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFHWADDR = 0x8913, 0x8921, 0x8927
IFF_UP, IFF_LOOPBACK, IFF_RUNNING = 0x1, 0x8, 0x40

_FANOUTS = {"hash": 0, "round_robin": 1, "cpu": 2, "queue": 5}
_LINK_TYPES = {1: ETHERNET, 772: ETHERNET, 0xFFFE: RAW}  # ARPHRD_ETHER, _LOOPBACK and _NONE

_XDP_REMEDIES = {
    errno.EAFNOSUPPORT: "this kernel has no AF_XDP, so leave out `xdp`",
    errno.EPERM: "run as root, or with CAP_NET_RAW",
    errno.ENOBUFS: "each queue locks 2 MiB, so raise `ulimit -l`",
    errno.EINVAL: "the interface has fewer queues, so lower `queues`",
    errno.EBUSY: "another AF_XDP socket has that queue",
}


class InterfacePort(SocketPort):
    knows_direction = True
    stacks_tags = False

    def __init__(self, target: str, options: InterfacePortOptions) -> None:
        super().__init__(f"iface:{target}", options)
        self._options, self.interface_name = options, interface_name(target)
        self._blocks, self._fanout = -(-options.buffer // BLOCK), _FANOUTS[options.fanout]
        self._rings: dict[socket.socket, RingSource] = {}
        self._egress: Egress | None = None
        self._reads_outgoing = False
        self._mark: int | None = None  # on its own frames, where they would otherwise come back to it

    def is_all_ethernet(self, receives: bool) -> bool:
        with contextlib.suppress(Error):  # opening it will say what is wrong
            return _LINK_TYPES.get(self._ask(SIOCGIFHWADDR, "H")) == ETHERNET
        return False

    def open(self, use: Use) -> None:
        if self._options.xdp and not use.send:
            raise self._error("`xdp` is for an output")
        self._cleanup.callback(self._rings.clear)
        index = self._interface_index(self.interface_name)
        flags, hardware = self._ask(SIOCGIFFLAGS, "H"), self._ask(SIOCGIFHWADDR, "H")
        if hardware not in _LINK_TYPES:
            raise self._error(f"it carries neither Ethernet nor raw IP, but hardware type {hardware}")
        if not flags & IFF_UP:
            raise self._error(f"the interface is down; `ip link set {self.interface_name} up` starts it")
        if use.send and not flags & IFF_RUNNING:
            self.warn("had no link at the start, and drops frames until it has")
        self.link_type = _LINK_TYPES[hardware]
        outgoing = use.outbound if self._options.outgoing is None else self._options.outgoing
        self._reads_outgoing = outgoing and not flags & IFF_LOOPBACK  # there, each also comes in
        returns = use.receive and use.send and (outgoing or flags & IFF_LOOPBACK)
        self._mark = 1 + secrets.randbelow(1 << 30) if returns else None
        if use.receive:
            self._open_rings(use, index)
        self._egress = None
        if self._options.xdp:
            self.sinks = [self._xdp_sink(index, queue) for queue in range(self._queues)]
        elif use.send:
            with self._trying("ask for its queueing discipline"):
                self._egress = self._cleanup.enter_context(contextlib.closing(Egress(index)))
            self._egress.sinks += [self._sink(self._has_backpressure(use)) for _ in range(self._queues)]
            self.sinks = list(self._egress.sinks)

    def start(self) -> None:
        if self._egress:
            self._egress.start()
        for sock in self._rings:
            if self._mark or self._queues > 1:  # older kernels give a fan-out group outgoing frames too
                socket_filter.admit(sock, self._reads_outgoing, self._mark)
            else:
                socket_filter.admit_all(sock)

    def stop(self) -> None:
        for sock in self._rings:
            socket_filter.admit_none(sock)
        for ring in self._rings.values():
            ring.abandon()
        if self._egress:
            self.sent_is_exact = self._egress.count_losses(self.warn)

    def mac_and_mtu(self) -> tuple[int | None, int | None]:
        mac = self._ask(SIOCGIFHWADDR, ">Q") & 0xFFFFFFFFFFFF  # after the two bytes of its type
        return mac or None, min(self._ask(SIOCGIFMTU, "i"), 65535)

    def counters(self) -> dict[str, int]:
        rings = self._rings.values()
        counts = {
            "segmented_frames": sum(ring.segmented for ring in rings),
            "finished_checksums": sum(ring.finished for ring in rings),
        }
        return counts if rings else {}

    def _ask(self, request: int, layout: str) -> int:
        """A field of the interface's struct ifreq."""
        with self._trying("query the interface"), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            answer = fcntl.ioctl(sock, request, struct.pack("16s24x", self.interface_name.encode()))
        return int(struct.unpack_from(layout, answer, 16)[0])

    def _open_rings(self, use: Use, index: int) -> None:
        group = None
        for _ in range(self._queues):
            sock = self._socket(socket.AF_PACKET, socket.SOCK_RAW)
            with self._trying("set up its ring", {errno.ENOMEM: "lower `buffer` or `queues`"}):
                self._rings[sock] = self._ring(sock, use)
                # Until it has joined the group, a socket would get copies of the other queues' frames.
                socket_filter.admit_none(sock)
                sock.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, not self._reads_outgoing)
                sock.bind((self.interface_name, ETH_P_ALL))
                if self._queues > 1:
                    group = self._join(sock, group)
                if self._options.promiscuous:
                    request = struct.pack("iH10x", index, PACKET_MR_PROMISC)
                    sock.setsockopt(SOL_PACKET, PACKET_ADD_MEMBERSHIP, request)
        self.sources = list(self._rings.values())

    def _ring(self, sock: socket.socket, use: Use) -> RingSource:
        sock.setsockopt(SOL_PACKET, PACKET_VERSION, TPACKET_V3)
        sock.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)  # refused once there is a ring
        request = struct.pack("7I", BLOCK, self._blocks, BLOCK, self._blocks, BLOCK_MILLISECONDS, 0, 0)
        sock.setsockopt(SOL_PACKET, PACKET_RX_RING, request)
        ring = self._cleanup.enter_context(mmap.mmap(sock.fileno(), BLOCK * self._blocks))
        source = RingSource(self, sock, ring, BLOCK, use, self._options.segment)
        self._cleanup.callback(source.close)
        return source

    def _join(self, sock: socket.socket, group: int | None) -> int:
        """Joins a fan-out group, or with None makes one, and returns its number."""
        kind = self._fanout | (0 if self._reads_outgoing else FANOUT_IGNORE_OUTGOING)
        request = (kind | FANOUT_UNIQUEID) << 16 if group is None else kind << 16 | group
        sock.setsockopt(SOL_PACKET, PACKET_FANOUT, request)
        return sock.getsockopt(SOL_PACKET, PACKET_FANOUT) & 0xFFFF

    def _sink(self, backpressure: bool) -> FrameSink:
        sock = self._socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._prepare_to_send(sock, buffer_matters=not backpressure)
        with self._trying("prepare to send"):
            sock.bind((self.interface_name, 0))
        return FrameSink(self, sock, self._ask(SIOCGIFMTU, "i"), backpressure)

    def _xdp_sink(self, index: int, queue: int) -> XdpSink:
        if self.link_type != ETHERNET:
            raise self._error("`xdp` needs an Ethernet interface")
        if (mtu := self._ask(SIOCGIFMTU, "i")) > LONGEST_MTU:
            raise self._error(f"`xdp` allows an MTU of {LONGEST_MTU:,} at most, and this one is {mtu:,}")
        with self._trying(f"send by AF_XDP on queue {queue}", _XDP_REMEDIES):
            sock = self._cleanup.enter_context(socket.socket(AF_XDP, socket.SOCK_RAW))
            self._prepare_to_send(sock, buffer_matters=False)
            sink = XdpSink(self, sock, mtu)
            self._cleanup.callback(sink.close)
            deadline = time.monotonic() + RELEASE_SECONDS
            while True:
                try:
                    sink.bind(index, queue)
                    return sink
                except OSError as problem:
                    if problem.errno != errno.EBUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def _prepare_to_send(self, sock: socket.socket, *, buffer_matters: bool) -> None:
        with self._trying("prepare to send", {errno.EPERM: "marking its own frames needs CAP_NET_ADMIN"}):
            self._set_buffer(sock, socket.SO_SNDBUF, SEND_BUFFER, buffer_matters)
            if self._mark:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, self._mark)
