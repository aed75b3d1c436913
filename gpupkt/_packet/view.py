"""`Packet`, the object that a stage is given."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._packet.access import frame_of, layer, peek, peek_word, poke, poke_word, reached
from gpupkt._packet.addresses import MAPPED, as_ipv4, as_ipv6, as_mac
from gpupkt._packet.checksums import (
    add_up_long,
    adjust_ip,
    adjust_transport,
    overwrite,
    recompute,
    replace,
    set_address,
    set_address6,
    transport_checksum_offset,
)
from gpupkt._packet.extras import add_count, next_random, real_output, write_clone
from gpupkt._packet.flow_hash import hash_flow
from gpupkt._packet.layers import ETHERNET, ICMP, ICMPV6, MESSAGE, NONE, RAW, TCP, UDP, locate
from gpupkt._packet.links import (
    ARP,
    BROKEN,
    IPV4,
    IPV6,
    MPLS,
    MPLS_MULTICAST,
    RADIOTAP,
    WLAN,
    has_second_subframe,
)
from gpupkt._packet.primitives import name_code, outermost, payload_of, signed, swap_bytes, unsigned
from gpupkt._packet.resize import change_link, close_gap, cut_off, fill_out, open_gap, resizable
from gpupkt._packet.state import Meta, State
from gpupkt._packet.sums import ALL, fold
from gpupkt._packet.tunnels import NO_TUNNEL, find_tunnel, open_inner, open_tunnel
from gpupkt._packet.verdict_codes import CONSUMED, DEFERRED, NO_REASON, OUTPUT_SHIFT, SENT

if TYPE_CHECKING:
    from collections.abc import Sequence
    from ipaddress import IPv4Address, IPv6Address

    from gpupkt._packet.payload import Payload


class Packet(State):
    """One packet, lent to a stage for the length of one call.

    Fields read as 64-bit integers. A setter keeps the low bits of a value that is too big, and
    updates the checksums that cover its field. Touching a byte that was not captured, or a field of a
    layer that is absent, drops the packet as `out_of_bounds`.
    """

    __slots__ = ()

    # What happens to the packet

    def drop(self, reason: str) -> None:
        """Discards the packet once this stage returns, counting it under `reason`. The first call decides."""
        if self._reason == NO_REASON:
            self._reason = name_code(self, reason)

    def consume(self) -> None:
        """As `drop`, for a packet that has done its job: it counts as consumed, not lost."""
        if self._reason == NO_REASON:
            self._reason = CONSUMED

    def defer(self, reason: str, value: int = 0) -> None:
        """As `drop`, but hands the packet and a number to the stage's slow path, if its budget allows."""
        if self._reason == NO_REASON:
            self._reason, self._note = DEFERRED + name_code(self, reason), signed(value)

    def send(self, output: int) -> None:
        """As `drop`, but the packet leaves by an output, and no later stage sees it."""
        if self._reason == NO_REASON:
            self._reason = SENT + (real_output(self, signed(output)) << OUTPUT_SHIFT)

    def reply(self) -> None:
        """Sends the packet back by the port that it came from. No header is changed."""
        self.send(self._back)

    def random(self) -> float:
        """The next random number, from 0 up to 1. It follows from the seed and the packet's place."""
        return next_random(self)

    def copy_to(self, output: int) -> None:
        """Sends a copy of the packet as it is now. It counts as created, and passes no later stage."""
        write_clone(outermost(self), signed(output))

    @property
    def is_stopped(self) -> bool:
        """Whether this stage has called `drop`, `consume`, `defer`, `send` or `reply`."""
        return self._reason != NO_REASON

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to one of this stage's counters in the report."""
        add_count(self, name_code(self, name), amount)

    @property
    def output(self) -> int:
        """The number of the output that the packet will leave by; at first 0."""
        return self._output

    @output.setter
    def output(self, value: int) -> None:
        self._output = signed(value)

    @property
    def meta(self) -> Meta:
        """Named integers that travel with the packet to later stages: `pkt.meta.colour = 2`."""
        return Meta(self)

    # Where it came from

    @property
    def input(self) -> int:
        return self._input

    @property
    def length(self) -> int:
        """The bytes captured."""
        return self._length

    @property
    def wire_length(self) -> int:
        return self._wire_length

    @property
    def time(self) -> int:
        """Nanoseconds since 1970."""
        return self._time

    @property
    def link_type(self) -> int:
        """The pcap LINKTYPE_ number of the first layer."""
        return self._link_type

    # Raw bytes at any offset, big-endian unless the name ends in `le`. These setters leave checksums alone.

    def u8(self, offset: int) -> int:
        return peek(self, reached(self, offset, 1), 1)

    def u16(self, offset: int) -> int:
        return peek(self, reached(self, offset, 2), 2)

    def u32(self, offset: int) -> int:
        return peek(self, reached(self, offset, 4), 4)

    def u64(self, offset: int) -> int:
        """Eight bytes, as a signed number."""
        return signed(peek(self, reached(self, offset, 8), 4) << 32 | peek(self, offset + 4, 4))

    def set_u8(self, offset: int, value: int) -> None:
        poke(self, reached(self, offset, 1), 1, signed(value))
        self._stale = 1

    def set_u16(self, offset: int, value: int) -> None:
        poke(self, reached(self, offset, 2), 2, signed(value))
        self._stale = 1

    def set_u32(self, offset: int, value: int) -> None:
        poke(self, reached(self, offset, 4), 4, signed(value))
        self._stale = 1

    def set_u64(self, offset: int, value: int) -> None:
        self.set_u32(reached(self, offset, 8), value >> 32)
        self.set_u32(offset + 4, value)

    def u16le(self, offset: int) -> int:
        return swap_bytes(self.u16(offset), 2)

    def u32le(self, offset: int) -> int:
        return swap_bytes(self.u32(offset), 4)

    def u64le(self, offset: int) -> int:
        return peek_word(self, reached(self, offset, 8))

    def set_u16le(self, offset: int, value: int) -> None:
        self.set_u16(offset, swap_bytes(value, 2))

    def set_u32le(self, offset: int, value: int) -> None:
        self.set_u32(offset, swap_bytes(value, 4))

    def set_u64le(self, offset: int, value: int) -> None:
        poke_word(self, reached(self, offset, 8), signed(value))
        self._stale = 1

    def checksum(self, offset: int, size: int) -> int:
        """The Internet checksum of a range: 0 over a header whose own checksum is right."""
        return fold(add_up_long(self, reached(self, offset, size), size)) ^ 0xFFFF

    def update_checksums(self) -> None:
        """Computes the IPv4 and transport checksums afresh, after raw writes.

        The transport's is left alone in a fragment, a cut-off capture, or behind an unknown routing header.
        """
        recompute(self)

    def find_layers(self) -> None:
        """Finds the layers again now, after raw writes. Otherwise that waits for the next stage."""
        locate(self)

    # Its length. These change no header, and drop the packet as `no_room` if its buffer forbids them.

    def grow(self, offset: int, size: int) -> None:
        """Puts `size` zeros before the byte at `offset`, which may be the packet's length."""
        open_gap(resizable(self), signed(offset), signed(size))

    def shrink(self, offset: int, size: int) -> None:
        """Takes out `size` bytes from `offset` on."""
        close_gap(resizable(self), signed(offset), signed(size))

    def truncate(self, length: int) -> None:
        """Makes `length` and `wire_length` no more than this."""
        cut_off(resizable(self), signed(length))

    def untruncate(self) -> None:
        """Appends a zero for each byte that was not captured."""
        fill_out(resizable(self))

    def set_link_type(self, link_type: int) -> None:
        """Says that the first layer is now of another kind, and finds the layers again."""
        change_link(resizable(self), link_type & 0xFFFF)

    @property
    def headroom(self) -> int:
        """One call of `grow` can add this many bytes, or `tailroom`, whichever is more."""
        return self._data - self._floor if self._floor and not self._is_inner else 0

    @property
    def tailroom(self) -> int:
        return max(self._ceiling - self._data - self._length, 0) if self._chain | self._is_inner == 0 else 0

    # Inner packets

    @property
    def has_inner(self) -> bool:
        """Whether this is a VXLAN, Geneve, GRE, GTP-U or IP-in-IP packet."""
        return find_tunnel(self)[1] != NO_TUNNEL

    @property
    def has_bad_tunnel(self) -> bool:
        """Whether it is one whose tunnel headers are cut off or never end, so that `inner` is a fault."""
        return find_tunnel(self)[1] == BROKEN

    @property
    def inner(self) -> Packet:
        """A view of the packet in the tunnel. Its writes also update the checksums around it."""
        return open_tunnel(self)

    def inner_at(self, offset: int, link_type: int = RAW) -> Packet:
        """Such a view of a packet that starts at any offset: by default, with its IP header."""
        return open_inner(self, signed(offset), signed(link_type))

    @property
    def offset(self) -> int:
        """Where this view starts in the outermost one. Its own offsets and lengths count from there."""
        return self._base

    # Ethernet and VLAN

    @property
    def is_ethernet(self) -> bool:
        return self._link_type == ETHERNET and self._length >= 14

    @property
    def eth_dst(self) -> int:
        return peek(self, layer(self.is_ethernet, 0), 2) << 32 | peek(self, 2, 4)

    @eth_dst.setter
    def eth_dst(self, value: int | str) -> None:
        set_mac(self, layer(self.is_ethernet, 0), as_mac(value))

    @property
    def eth_src(self) -> int:
        return peek(self, layer(self.is_ethernet, 6), 2) << 32 | peek(self, 8, 4)

    @eth_src.setter
    def eth_src(self, value: int | str) -> None:
        set_mac(self, layer(self.is_ethernet, 6), as_mac(value))

    @property
    def ethertype(self) -> int:
        """What follows the link header and the VLAN tags, on any link type; 0 if that is unknown."""
        return max(self._ethertype, 0)

    @property
    def l2_length(self) -> int:
        """The bytes of the link header and the VLAN tags, after which any MPLS, PPPoE or SNAP starts."""
        return self._tags + 4 * self._vlans

    @property
    def l3_type(self) -> int:
        """As `ethertype`, but after any MPLS, PPPoE and SNAP too."""
        return max(self._l3_type, 0)

    @property
    def has_bad_header(self) -> bool:
        """Whether the headers up to IP's are cut off or too many, or name IP and have none."""
        return self._version == 0 and self._l3_type in (BROKEN, IPV4, IPV6)

    @property
    def hides_packets(self) -> bool:
        """Whether the frame may carry IP that the view does not show: in an A-MSDU, or behind MPLS."""
        if self._link_type in (WLAN, RADIOTAP):
            frame = frame_of(self, self._length)
            if has_second_subframe(frame, self._base, self._wire_length, self._link_type == RADIOTAP):
                return True
        labelled = self._ethertype in (MPLS, MPLS_MULTICAST) or self._l3_type in (MPLS, MPLS_MULTICAST)
        return labelled and self._version == 0 and self._l3_type != ARP

    @property
    def vlan_count(self) -> int:
        return self._vlans

    def vlan_at(self, index: int) -> int:
        """The VLAN number in a tag, counting from the outermost."""
        return peek(self, layer(0 <= index < self._vlans, self._tags + 4 * index), 2) & 0xFFF

    @property
    def vlan(self) -> int:
        """The VLAN number in the outermost tag."""
        return self.vlan_at(0)

    @vlan.setter
    def vlan(self, value: int) -> None:
        replace(self, layer(self._vlans > 0, self._tags), 2, 0xFFF, value)

    @property
    def vlan_priority(self) -> int:
        return peek(self, layer(self._vlans > 0, self._tags), 2) >> 13

    @vlan_priority.setter
    def vlan_priority(self, value: int) -> None:
        replace(self, layer(self._vlans > 0, self._tags), 2, 0xE000, value << 13)

    # IPv4 and IPv6 alike

    @property
    def is_ip(self) -> bool:
        return self._version != 0

    @property
    def is_plain_ip(self) -> bool:
        """Whether IP directly follows the link header and the VLAN tags, as a router needs."""
        return self._version != 0 and self._ethertype == self._l3_type

    @property
    def is_ipv4(self) -> bool:
        """Whether there is a whole IPv4 header, options included. Its checksum and length may be wrong."""
        return self._version == 4

    @property
    def is_ipv6(self) -> bool:
        return self._version == 6

    @property
    def l3_offset(self) -> int:
        """Where `l3_type` starts."""
        return self._l3

    @property
    def ip_header_length(self) -> int:
        """In bytes, with options or extension headers."""
        return layer(self.is_ip, self._l4) - self._l3

    @property
    def ip_length(self) -> int:
        """The IP packet's length, header included. Where offload left the field 0, the frame gives it."""
        return layer(self.is_ip, self._end) - self._l3

    @property
    def proto(self) -> int:
        """The protocol number, after any IPv6 extension headers."""
        return layer(self.is_ip, self._proto)

    @property
    def ttl(self) -> int:
        """The time to live, or the hop limit."""
        return peek(self, layer(self.is_ip, self._l3) + (8 if self.is_ipv4 else 7), 1)

    @ttl.setter
    def ttl(self, value: int) -> None:
        if self.is_ipv4:
            adjust_ip(self, replace(self, self._l3 + 8, 2, 0xFF00, value << 8))
        else:
            poke(self, layer(self.is_ipv6, self._l3) + 7, 1, signed(value))

    @property
    def tos(self) -> int:
        """The type of service, or the traffic class."""
        return peek(self, layer(self.is_ip, self._l3), 2) >> (0 if self.is_ipv4 else 4) & 255

    @tos.setter
    def tos(self, value: int) -> None:
        shift = 0 if self.is_ipv4 else 4
        adjust_ip(self, replace(self, layer(self.is_ip, self._l3), 2, 255 << shift, value << shift))

    @property
    def dscp(self) -> int:
        return self.tos >> 2

    @dscp.setter
    def dscp(self, value: int) -> None:
        self.tos = value << 2 | self.ecn

    @property
    def ecn(self) -> int:
        return self.tos & 3

    @ecn.setter
    def ecn(self, value: int) -> None:
        self.tos = self.tos & 0xFC | value & 3

    @property
    def is_fragment(self) -> bool:
        return self._fragment != 0

    @property
    def fragment_offset(self) -> int:
        """In bytes."""
        return 8 * (layer(self.is_ip, self._fragment) & 0x1FFF)

    @property
    def more_fragments(self) -> bool:
        return layer(self.is_ip, self._fragment) & 0x2000 != 0

    @property
    def flow_hash(self) -> int:
        """32 bits from the addresses and, unless this is a fragment, the protocol and TCP or UDP ports."""
        return hash_flow(self)

    @property
    def src_ip(self) -> tuple[int, int]:
        """The source in either version, as `src6` gives it: IPv4 is ::ffff:a.b.c.d."""
        return (unsigned(0), unsigned(MAPPED | self.src)) if self.is_ipv4 else self.src6

    @property
    def dst_ip(self) -> tuple[int, int]:
        return (unsigned(0), unsigned(MAPPED | self.dst)) if self.is_ipv4 else self.dst6

    # IPv4

    @property
    def src(self) -> int:
        return peek(self, layer(self.is_ipv4, self._l3) + 12, 4)

    @src.setter
    def src(self, value: int | str | IPv4Address) -> None:
        set_address(self, layer(self.is_ipv4, self._l3) + 12, as_ipv4(value))

    @property
    def dst(self) -> int:
        return peek(self, layer(self.is_ipv4, self._l3) + 16, 4)

    @dst.setter
    def dst(self, value: int | str | IPv4Address) -> None:
        set_address(self, layer(self.is_ipv4, self._l3) + 16, as_ipv4(value))

    @property
    def ip_id(self) -> int:
        return peek(self, layer(self.is_ipv4, self._l3) + 4, 2)

    @ip_id.setter
    def ip_id(self, value: int) -> None:
        adjust_ip(self, replace(self, layer(self.is_ipv4, self._l3) + 4, 2, 0xFFFF, value))

    @property
    def dont_fragment(self) -> bool:
        return peek(self, layer(self.is_ipv4, self._l3) + 6, 1) & 0x40 != 0

    @property
    def ip_checksum(self) -> int:
        return peek(self, layer(self.is_ipv4, self._l3) + 10, 2)

    # IPv6. An address is a pair of unsigned 64-bit halves, the high one first, as `gpupkt.ipv6` gives.

    @property
    def src6(self) -> tuple[int, int]:
        return unsigned(self.u64(layer(self.is_ipv6, self._l3) + 8)), unsigned(self.u64(self._l3 + 16))

    @src6.setter
    def src6(self, value: Sequence[int] | str | IPv6Address) -> None:
        set_address6(self, layer(self.is_ipv6, self._l3) + 8, as_ipv6(value))

    @property
    def dst6(self) -> tuple[int, int]:
        return unsigned(self.u64(layer(self.is_ipv6, self._l3) + 24)), unsigned(self.u64(self._l3 + 32))

    @dst6.setter
    def dst6(self, value: Sequence[int] | str | IPv6Address) -> None:
        set_address6(self, layer(self.is_ipv6, self._l3) + 24, as_ipv6(value))

    @property
    def flow_label(self) -> int:
        return peek(self, layer(self.is_ipv6, self._l3), 4) & 0xFFFFF

    @flow_label.setter
    def flow_label(self, value: int) -> None:
        replace(self, layer(self.is_ipv6, self._l3), 4, 0xFFFFF, value)

    # Transport. Each `is_` is false for a later fragment and for a header that is cut off.

    @property
    def is_tcp(self) -> bool:
        return self._transport == TCP

    @property
    def is_udp(self) -> bool:
        return self._transport == UDP

    @property
    def is_icmp(self) -> bool:
        """ICMP in IPv4. The `icmp_` fields serve `is_icmpv6` too."""
        return self._transport == ICMP

    @property
    def is_icmpv6(self) -> bool:
        return self._transport == ICMPV6

    @property
    def l4_offset(self) -> int:
        """Where the IP header ends, with its options or extension headers."""
        return layer(self.is_ip, self._l4)

    @property
    def l4_checksum(self) -> int:
        return peek(self, layer(self._transport != NONE, transport_checksum_offset(self)), 2)

    def set_l4(self, offset: int, size: int, value: int) -> None:
        """Writes a number of 1 to 8 bytes in the transport header or the payload, and updates their checksum.

        The offset is from the frame's start. It serves first fragments and cut-off captures too.
        """
        overwrite(self, reached(self, offset, size), size, signed(value))

    @property
    def payload_offset(self) -> int:
        """Where the TCP, UDP or ICMP header ends; 0 in a message that has no headers."""
        if self._link_type == MESSAGE:
            return 0
        if self.is_tcp:
            return self._l4 + max(20, peek(self, self._l4 + 12, 1) >> 4 << 2)
        return layer(self._transport != NONE, self._l4) + 8

    @property
    def payload_length(self) -> int:
        """The captured bytes of the payload, without padding."""
        end = self._length if self._link_type == MESSAGE else min(self._length, self._end)
        return max(0, end - self.payload_offset)

    @property
    def payload(self) -> Payload:
        return payload_of(self)

    @property
    def sport(self) -> int:
        return peek(self, ports(self), 2)

    @sport.setter
    def sport(self, value: int) -> None:
        set_transport(self, ports(self), 2, 0xFFFF, value)

    @property
    def dport(self) -> int:
        return peek(self, ports(self) + 2, 2)

    @dport.setter
    def dport(self, value: int) -> None:
        set_transport(self, ports(self) + 2, 2, 0xFFFF, value)

    @property
    def udp_length(self) -> int:
        return peek(self, layer(self.is_udp, self._l4) + 4, 2)

    @property
    def tcp_seq(self) -> int:
        return peek(self, layer(self.is_tcp, self._l4) + 4, 4)

    @tcp_seq.setter
    def tcp_seq(self, value: int) -> None:
        set_transport(self, layer(self.is_tcp, self._l4) + 4, 4, ALL, value)

    @property
    def tcp_ack(self) -> int:
        return peek(self, layer(self.is_tcp, self._l4) + 8, 4)

    @tcp_ack.setter
    def tcp_ack(self, value: int) -> None:
        set_transport(self, layer(self.is_tcp, self._l4) + 8, 4, ALL, value)

    @property
    def tcp_flags(self) -> int:
        """FIN is 1, SYN 2, RST 4, PSH 8, ACK 16, URG 32, ECE 64 and CWR 128."""
        return peek(self, layer(self.is_tcp, self._l4) + 13, 1)

    @tcp_flags.setter
    def tcp_flags(self, value: int) -> None:
        set_transport(self, layer(self.is_tcp, self._l4) + 12, 2, 0xFF, value)

    @property
    def tcp_window(self) -> int:
        return peek(self, layer(self.is_tcp, self._l4) + 14, 2)

    @tcp_window.setter
    def tcp_window(self, value: int) -> None:
        set_transport(self, layer(self.is_tcp, self._l4) + 14, 2, 0xFFFF, value)

    @property
    def icmp_type(self) -> int:
        return peek(self, icmp(self, 0), 1)

    @icmp_type.setter
    def icmp_type(self, value: int) -> None:
        set_transport(self, icmp(self, 0), 2, 0xFF00, value << 8)

    @property
    def icmp_code(self) -> int:
        return peek(self, icmp(self, 0) + 1, 1)

    @icmp_code.setter
    def icmp_code(self, value: int) -> None:
        set_transport(self, icmp(self, 0), 2, 0xFF, value)

    @property
    def icmp_id(self) -> int:
        return peek(self, icmp(self, 4), 2)

    @icmp_id.setter
    def icmp_id(self, value: int) -> None:
        set_transport(self, icmp(self, 4), 2, 0xFFFF, value)

    @property
    def icmp_seq(self) -> int:
        return peek(self, icmp(self, 6), 2)

    @icmp_seq.setter
    def icmp_seq(self, value: int) -> None:
        set_transport(self, icmp(self, 6), 2, 0xFFFF, value)


def ports(pkt: Packet) -> int:
    return layer(pkt.is_tcp or pkt.is_udp, pkt._l4)


def icmp(pkt: Packet, word: int) -> int:
    """The offset of a 16-bit word in the ICMP or ICMPv6 header."""
    at = pkt._l4 + word
    return layer((pkt.is_icmp or pkt.is_icmpv6) and at + 2 <= min(pkt._length, pkt._end), at)


def set_transport(pkt: Packet, offset: int, size: int, mask: int, value: int) -> None:
    adjust_transport(pkt, replace(pkt, offset, size, mask, value))


def set_mac(pkt: Packet, offset: int, value: int) -> None:
    poke(pkt, offset, 2, value >> 32)
    poke(pkt, offset + 2, 4, value)


FIELDS = {name: member for name, member in vars(Packet).items() if isinstance(member, property)}
METHODS = {name: member for name, member in vars(Packet).items() if callable(member)}

RESIZING = {"grow", "shrink", "truncate", "untruncate", "set_link_type", "headroom", "tailroom"}
WRITING_METHODS = {*(name for name in METHODS if name.startswith("set_")), "update_checksums", *RESIZING}
LAYER_TESTS = {  # how stages ask what a packet holds
    *("ethertype", "l3_type", "is_ip", "is_plain_ip", "is_ipv4", "is_ipv6", "has_inner", "payload"),
    *("is_tcp", "is_udp", "is_icmp", "is_icmpv6"),
}
