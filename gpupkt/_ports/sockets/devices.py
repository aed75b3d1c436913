"""A host's network devices at one moment: which send through which, and what their qdiscs have counted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gpupkt._ports.sockets.netlink import Netlink, Qdisc

ANY = 0  # stands for the index of a device that is not known

_PAIRS = {"veth", "netkit"}  # their parent is the other end of the wire
# What these send is routed again, and so may leave by any device.
_TUNNELS = {"vxlan", "geneve", "bareudp", "wireguard", "ovpn", "xfrm", "vti", "vti6", "ipip", "sit", "ip6tnl"}
_TUNNELS |= {"gre", "gretap", "erspan", "ip6gre", "ip6gretap", "ip6erspan", "gtp"}


class Devices:
    def __init__(self, netlink: Netlink) -> None:
        self.links = {link.interface: link for link in netlink.links()}
        self.qdiscs = netlink.qdiscs()
        self.roots = {each.interface: each for each in self.qdiscs if each.root and each.kind != "noqueue"}
        self._lower: dict[int, list[int]] = {}
        for index, link in self.links.items():
            if link.kind in _TUNNELS:
                self._lower.setdefault(index, []).append(ANY)
            elif link.parent and link.kind not in _PAIRS:
                self._lower.setdefault(index, []).append(link.parent)
            if link.master:
                self._lower.setdefault(link.master, []).append(index)
        # A `tc` filter can send packets through one of these, which hands them back to the same device.
        self.ifbs = {index for index, link in self.links.items() if link.kind == "ifb"}
        self._lower[ANY] = sorted(self.links.keys() - self._lower.keys() - self.ifbs)

    def path(self, uppers: Iterable[int]) -> set[int]:
        """These devices, and the lower devices that they send through."""
        found, ahead = set[int](), set(uppers)
        while ahead:
            found |= ahead
            ahead = {lower for index in ahead for lower in self._lower.get(index, [])} - found
        return set(self.links) if ANY in found else found

    def losses_since(self, before: Devices, path: set[int]) -> list[Qdisc]:
        """The root qdiscs that have dropped packets since, or still hold some, with only those drops."""
        found = []
        for index in sorted(path & self.roots.keys()):
            root, earlier = self.roots[index], before.roots.get(index)
            if earlier and earlier.identity == root.identity:
                root = root._replace(dropped=(root.dropped - earlier.dropped) % 2**32)
            if root.dropped or root.queued:
                found.append(root)
        return found

    def sent_since(self, before: Devices, segments: int) -> dict[int, int]:
        """The most packets that each device can have sent since. Those that set no bound are left out.

        A qdisc counts a GSO packet's segments. A device may count it as one, though it had up to `segments`.
        """
        sent = {}
        for index in self.links.keys() & before.links.keys():
            root, earlier = self.roots.get(index), before.roots.get(index)
            if root and earlier and root.identity == earlier.identity:
                sent[index] = root.sent - earlier.sent
            elif index not in self._lower:
                sent[index] = segments * (self.links[index].sent - before.links[index].sent)
        return sent

    def explain(self, taken: Mapping[int, int], sent: dict[int, int]) -> int:
        """How many of the packets that each upper device took can have left. It takes them out of `sent`."""

        def leave(index: int, packets: int) -> int:
            packets = min(packets, sent.get(index, packets))
            if index in self._lower:
                waiting = packets
                for lower in self._lower[index]:
                    waiting -= leave(lower, waiting)
                packets -= waiting
            if index in sent:
                sent[index] -= packets
            return packets

        # Those with the least choice go first.
        return sum(leave(index, taken[index]) for index in sorted(taken, key=lambda i: len(self.path([i]))))
