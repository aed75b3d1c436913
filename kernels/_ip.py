"""Stages that check and age IP headers."""

from gpupkt import Packet, stage

IP_ETHERTYPES = (0x0800, 0x86DD)


@stage
def CheckIP(pkt: Packet) -> None:
    """Passes IPv4 and IPv6 packets whose header is sound (RFC 1812, section 5.2.2). It changes nothing.

    The IP length is held against the length on the wire, so a packet that was cut by a capture's snaplen
    passes if its header is whole.

    Drops:
        not_ip: The link layer names another protocol, or the link type is unknown.
        bad_header: The header is cut off, or its version or one of its lengths is impossible.
        bad_checksum: The IPv4 header's checksum is wrong.
    """
    if not pkt.is_ip:
        if pkt.ethertype in IP_ETHERTYPES:
            return pkt.drop("bad_header")
        return pkt.drop("not_ip")
    if pkt.is_ipv4 and pkt.checksum(pkt.l3_offset, pkt.ip_header_length) != 0:
        return pkt.drop("bad_checksum")
    if not pkt.ip_header_length <= pkt.ip_length <= pkt.wire_length - pkt.l3_offset:
        return pkt.drop("bad_header")


@stage
def DecrementTTL(pkt: Packet) -> None:
    """Takes one from the TTL or hop limit, and updates the IPv4 checksum (RFC 1812, section 5.3.1).

    Drops:
        ttl_expired: It would reach zero.
        not_ip: There is no whole IP header.
    """
    if not pkt.is_ip:
        return pkt.drop("not_ip")
    ttl = pkt.ttl
    if ttl <= 1:
        return pkt.drop("ttl_expired")
    pkt.ttl = ttl - 1
