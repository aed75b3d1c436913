"""`gen:`, an input of seeded Ethernet, IPv4 and UDP traffic."""

from __future__ import annotations

import ipaddress
import re

import numpy as np
from numpy.typing import NDArray

from gpupkt._ports.base import Port, Use
from gpupkt._ports.options import Options
from gpupkt._ports.packet_set import PacketSet
from gpupkt._ports.replay import ReplaySource

_HEADERS = np.dtype(
    [
        ("ethernet", "S14"),
        ("version_and_size", "u1"),
        ("tos", "u1"),
        ("ip_length", ">u2"),
        ("id", ">u2"),
        ("fragment", ">u2"),
        ("ttl", "u1"),
        ("protocol", "u1"),
        ("ip_checksum", ">u2"),
        ("src", ">u4"),
        ("dst", ">u4"),
        ("sport", ">u2"),
        ("dport", ">u2"),
        ("udp_length", ">u2"),
        ("udp_checksum", ">u2"),
    ]
)
_ETHERNET = bytes.fromhex("020000000002 020000000001 0800")
_IP_AT, _ADDRESSES_AT, _UDP_AT = 14, 26, 34
_UDP = 17
_MOST_BYTES = 1 << 30


class GeneratorPort(Port):
    """Builds one packet for each flow, and plays them in turn. Packets are stamped as they are received."""

    _can_send = False

    def __init__(self, target: str, options: Options) -> None:
        super().__init__("gen:")
        if target:
            raise options.error(
                f"options follow a question mark, as in gen:?size=64; {target!r} means nothing"
            )
        self._size = options.integer("size", 64, _HEADERS.itemsize, _IP_AT + 0xFFFF)
        self._count = options.integer("count", None, 0, (1 << 63) - 1)
        self._flows = options.integer("flows", 1024, 1, 1 << 24)
        self._ttl = options.integer("ttl", 64, 0, 255)
        self._seed = options.integer("seed", 0, 0, (1 << 64) - 1)
        # The addresses default to the two halves of the block that RFC 2544 sets aside for benchmarks.
        self._ranges = {
            "src": options.get("src", _addresses("198.18.0.0/16"), _addresses),
            "dst": options.get("dst", _addresses("198.19.0.0/16"), _addresses),
            "sport": options.get("sport", range(49152, 65536), _ports),
            "dport": options.get("dport", range(9, 10), _ports),
        }
        if self._flows * self._size > _MOST_BYTES:
            raise options.error(f"flows times size must be at most {_MOST_BYTES:,} bytes")

    def _open(self, use: Use) -> None:
        flows = self._flows if self._count is None else max(1, min(self._flows, self._count))
        packets = PacketSet(np.full(flows, self._size), self._link_type)
        packets.rows()[:, : _HEADERS.itemsize] = self._headers(flows)
        self._sources = [ReplaySource(packets, self._count, use.writes, use.in_flight)]

    def _headers(self, flows: int) -> NDArray[np.uint8]:
        """A (flows, 42) array. Payloads are zeros, so they add nothing to the checksums."""
        headers = np.zeros(flows, _HEADERS)
        headers["ethernet"], headers["version_and_size"] = _ETHERNET, 0x45
        headers["ttl"], headers["protocol"] = self._ttl, _UDP
        headers["ip_length"], headers["udp_length"] = self._size - _IP_AT, self._size - _UDP_AT
        headers["id"] = np.arange(flows) & 0xFFFF
        # NumPy keeps a bit generator's raw stream the same in every release, unlike Generator's methods.
        draws = np.random.PCG64(self._seed).random_raw((flows, len(self._ranges)))
        for column, (field, values) in enumerate(self._ranges.items()):
            headers[field] = values.start + draws[:, column] % len(values)
        octets = headers.view(np.uint8).reshape(flows, -1)
        headers["ip_checksum"] = _checksum(octets[:, _IP_AT:_UDP_AT])
        udp = _checksum(octets[:, _ADDRESSES_AT:], _UDP + self._size - _UDP_AT)
        headers["udp_checksum"] = np.where(udp == 0, 0xFFFF, udp)  # 0 means "none" (RFC 768)
        return octets


def _checksum(octets: NDArray[np.uint8], extra: int = 0) -> NDArray[np.int64]:
    """The Internet checksum (RFC 1071) of each row, with `extra` added to its sum."""
    total: NDArray[np.int64] = octets.view(">u2").sum(axis=1, dtype=np.int64) + extra
    for _ in range(2):
        total = (total & 0xFFFF) + (total >> 16)
    return 0xFFFF - total


def _addresses(text: str) -> range:
    try:
        prefix = ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        raise ValueError("must be an IPv4 address or prefix, such as 192.0.2.1 or 10.0.0.0/8") from None
    return range(int(prefix.network_address), int(prefix.broadcast_address) + 1)


def _ports(text: str) -> range:
    if match := re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text):
        low, high = int(match[1]), int(match[2] or match[1])
        if low <= high <= 0xFFFF:
            return range(low, high + 1)
    raise ValueError("must be a port from 0 to 65535, or a range such as 1024-2047")
