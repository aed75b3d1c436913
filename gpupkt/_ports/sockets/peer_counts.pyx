"""How many datagrams a server has sent to each host, so that their routes can be looked up afterwards."""

import socket
import sys

from libc.stdint cimport uint32_t
from libc.string cimport memcmp

from gpupkt._ports.sockets.endpoint import Address

cdef enum:
    PROBES = 8


cdef class PeerCounts:
    """A hash table of fixed size. A host that finds no room is left out."""

    cdef void add(self, const Peer* peer, int packets) noexcept nogil:
        cdef Peer host = peer[0]
        cdef uint32_t slot, key = 0
        cdef size_t i
        host.address[2] = host.address[3] = 0  # the port
        for i in range(sizeof(host) // 4):
            key = (key ^ key >> 16 ^ (<uint32_t*>&host)[i]) * 0x9E3779B1u
        for i in range(<size_t>PROBES):
            slot = ((key >> (32 - SLOT_BITS)) + i) % (1 << SLOT_BITS)
            if not self.packets[slot] or not memcmp(&self.hosts[slot], &host, sizeof(host)):
                self.hosts[slot] = host
                self.packets[slot] += packets
                return

    def rows(self, family, bound_to):
        """Each host, the address that it was answered from, and its count."""
        start, size = (4, 4) if family == socket.AF_INET else (8, 16)  # of the address in a sockaddr
        found = []
        for slot in range(1 << SLOT_BITS):
            if self.packets[slot]:
                sockaddr, asked = self.hosts[slot].address[:28], self.hosts[slot].asked[:size]
                host = socket.inet_ntop(family, sockaddr[start : start + size])
                peer = Address(family, (host, 0, 0, int.from_bytes(sockaddr[24:], sys.byteorder)))
                source = socket.inet_ntop(family, asked) if any(asked) else bound_to
                found.append((peer, source, self.packets[slot]))
        return found
