"""A NAT's translation of fragments, of which only the first has a port."""

import numpy as np

from gpupkt import Packet, Table, Upkeep
from gpupkt.kernels._datagram_table import DATAGRAMS, DatagramTable
from gpupkt.kernels._nat_headers import ICMP, INWARD, OUTWARD, TCP, UDP


class FragmentMap(Upkeep):
    """Remembers each datagram by its header as it came.

    One that goes out gets the identification that belongs to its entry, so that two hosts' datagrams never
    share one (RFC 6864, section 5.3.1). Its fragments need nothing of the first. One that comes in has the
    host that its first fragment went to.
    """

    def __init__(self, address: int) -> None:
        self.address = np.array([address])
        self.ids = Table(np.arange(DATAGRAMS, 0, -1).astype(np.uint16))
        self._is_secret = False
        self.datagrams = DatagramTable({"src": "ipv4", "dst": "ipv4", "name": "u4"}, {"host": "ipv4"}).table

    def start(self, live: bool) -> None:
        """On a network, identifications must be hard to guess (RFC 7739). A file gives the same each time."""
        if live and not self._is_secret:
            self.ids[:], self._is_secret = np.random.default_rng().permutation(DATAGRAMS), True

    def translate(self, pkt: Packet, way: int, src: int) -> None:
        """Follows the translation of any port. `src` is the source that the fragment came with."""
        if pkt.proto not in (TCP, UDP, ICMP):
            return pkt.drop("untranslatable")
        table, is_first = self.datagrams, pkt.fragment_offset == 0
        key = src, self.address[0] if way == INWARD else pkt.dst, pkt.proto << 16 | pkt.ip_id
        if way == OUTWARD or is_first:
            entry, _ = table.insert(pkt, key, (pkt.time, 0))
        else:
            entry = table.find(pkt, key)
        if entry < 0:
            return pkt.drop("no_mapping")
        table.values.used_at[entry] = pkt.time
        if way == OUTWARD:
            pkt.src, pkt.ip_id = self.address[0], self.ids[entry]
        elif is_first:
            table.values.host[entry] = pkt.dst
        else:
            pkt.dst = table.values.host[entry]
