"""What a NAT changes in a packet, and the note by which a gateway can change it back."""

from typing import Protocol

from gpupkt import Packet

ICMP, TCP, UDP = 1, 6, 17
ECHO_REPLY, ECHO = 0, 8
ERRORS = (3, 11, 12)  # they quote the packet that caused them
END_OF_OPTIONS, NO_OPTION, MSS = 0, 1, 2

# `pkt.meta.nat` holds the address and port that were replaced, above them one of these, and above that the
# number of the outside input. It is 0 for a packet that may go anywhere as it is.
UNTRANSLATED, OUTWARD, INWARD = 1, 2, 3
WAY_SHIFT, OUTSIDE_SHIFT = 48, 50


class WordAccess(Protocol):
    def u16(self, offset: int) -> int: ...
    def set_u16(self, offset: int, value: int) -> None: ...


class PacketBytes(bytearray):
    def u16(self, offset: int) -> int:
        return int.from_bytes(self[offset : offset + 2])

    def set_u16(self, offset: int, value: int) -> None:
        self[offset : offset + 2] = value.to_bytes(2)


def locate(pkt: Packet, inward: bool) -> tuple[int, int, int, int]:
    """The protocol, or -1, and the offsets of the hidden end's address and port, and of their checksum.

    In an ICMP error they are the quoted packet's, and the last is 0 if the quotation stops short of it.
    """
    proto, ip, transport, to_hidden = pkt.proto, pkt.l3_offset, pkt.l4_offset, inward
    if not (pkt.is_tcp or pkt.is_udp or pkt.is_icmp):
        return -1, 0, 0, 0
    end = ip + pkt.ip_length
    if pkt.is_icmp and pkt.icmp_type in ERRORS:
        is_whole = transport + 36 <= end <= pkt.length and not pkt.is_fragment
        if not is_whole or pkt.checksum(transport, end - transport):
            return -1, 0, 0, 0
        ip, to_hidden = transport + 8, not inward
        proto, transport = pkt.u8(ip + 9), ip + 4 * (pkt.u8(ip) & 15)
        if not ip + 20 <= transport <= end - 8 or pkt.u16(ip + 6) & 0x1FFF:
            return -1, 0, 0, 0
    is_ping = proto == ICMP and pkt.u8(transport) == (ECHO_REPLY if to_hidden else ECHO)
    if not (is_ping or proto in (TCP, UDP)):
        return -1, 0, 0, 0
    host_at, port_at, sum_at = offsets(proto, ip, transport, to_hidden)
    return proto, host_at, port_at, sum_at * (sum_at + 2 <= end)


def offsets(proto: int, ip: int, transport: int, to_hidden: bool) -> tuple[int, int, int]:
    host_at = ip + (16 if to_hidden else 12)
    if proto == ICMP:
        return host_at, transport + 4, transport + 2
    return host_at, transport + 2 * to_hidden, transport + (16 if proto == TCP else 6)


def translate(pkt: Packet, inward: bool, end: int) -> None:
    """Gives the hidden end of a packet that `locate` takes another address and port."""
    proto, host_at, port_at, sum_at = locate(pkt, inward)
    start = pkt.l4_offset
    quoted = host_at > start
    if quoted and inward:
        pkt.dst = end >> 16
    elif quoted:
        pkt.src = end >> 16
    set_end(pkt, start + 8 if quoted else pkt.l3_offset, proto, (host_at, port_at, sum_at), end)
    if quoted:
        pkt.set_u16(start + 2, 0)
        pkt.set_u16(start + 2, pkt.checksum(start, pkt.l3_offset + pkt.ip_length - start))


def set_end(data: WordAccess, ip: int, proto: int, places: tuple[int, int, int], end: int) -> None:
    """Writes an address and a port in the IP packet at `ip`, and updates both of its checksums."""
    host_at, port_at, sum_at = places
    for at, word in (host_at, end >> 32), (host_at + 2, end >> 16 & 0xFFFF), (port_at, end & 0xFFFF):
        if at != port_at:
            adjust(data, ip + 10, data.u16(at), word, 0)
        if sum_at and (at == port_at or proto != ICMP):
            adjust(data, sum_at, data.u16(at), word, proto)
        data.set_u16(at, word)


def adjust(data: WordAccess, sum_at: int, old: int, new: int, proto: int) -> None:
    """Updates a checksum for one changed word (RFC 1624). In UDP, 0 means that there is none."""
    if proto != UDP or data.u16(sum_at):
        total = (data.u16(sum_at) ^ 0xFFFF) + (old ^ 0xFFFF) + new
        total = ((total - 1) % 0xFFFF + 1) ^ 0xFFFF
        data.set_u16(sum_at, 0xFFFF if proto == UDP and total == 0 else total)


def clamp_mss(pkt: Packet, most: int) -> None:
    """Lowers a TCP segment's maximum segment size, if it has that option (RFC 9293, section 3.2)."""
    at, end = pkt.l4_offset + 20, min(pkt.payload_offset, pkt.length)
    while at + 4 <= end and pkt.u8(at) != END_OF_OPTIONS:
        if pkt.u16(at) == MSS << 8 | 4:
            return pkt.set_l4(at + 2, 2, min(pkt.u16(at + 2), most))
        at += 1 if pkt.u8(at) == NO_OPTION else max(pkt.u8(at + 1), 2)


def untranslated(packet: bytes, inward: bool, end: int) -> bytes:
    """An IP packet as it was before it was translated. It is no ICMP error."""
    data = PacketBytes(packet)
    set_end(data, 0, data[9], offsets(data[9], 0, 4 * (data[0] & 15), inward), end)
    return bytes(data)
