"""A routing table that Python and stages can both search."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from gpupkt._errors import InputError
from gpupkt._routes import trie
from gpupkt._routes.next_hop import NextHop
from gpupkt._routes.reader import LineReader
from gpupkt._routes.records import Routes
from gpupkt._routes.text import read_text
from gpupkt._table import Table

Address = str | int | np.integer[Any] | IPv4Address | IPv6Address


class RouteMatch(NamedTuple):
    """The route that one address takes."""

    prefix: IPv4Network | IPv6Network
    next_hop: NextHop


class RouteMatches(NamedTuple):
    """The routes that an array of addresses take, as arrays of its shape. Both hold -1 for no route."""

    prefix_length: NDArray[np.int32]
    hop_index: NDArray[np.int32]
    """Indices into `RouteTable.next_hops`."""


class RouteTable:
    """Routes, searched by longest prefix. IPv6 routes are loaded and counted, but match nothing.

    Args:
        routes: Lines as in a route file, such as `["default dev 1", "blackhole 10.0.0.0/8"]`.

    Raises:
        InputError: A line is not a route, or gives a prefix a second, different next hop.
    """

    def __init__(self, routes: Iterable[str | IPv4Network | IPv6Network]) -> None:
        if isinstance(routes, os.PathLike | bytes) or not isinstance(routes, Iterable):
            raise InputError(
                f"RouteTable takes route lines, not {routes!r:.60}; RouteTable.load reads a file"
            )
        self._install(LineReader("routes").read([routes] if isinstance(routes, str) else _joined(routes)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a route file, plain or compressed. An InputError names the file, the line and the cause."""
        table = cls.__new__(cls)
        table._install(LineReader(os.fspath(path)).read(read_text(path)))
        return table

    def _install(self, routes: Routes) -> None:
        if len(routes.next_hops) > trie.MAX_NEXT_HOPS:
            raise InputError(f"a route table holds at most {trie.MAX_NEXT_HOPS:,} different next hops")
        if trie.entries_needed(routes.ipv4) > trie.MAX_ENTRIES:
            raise InputError("the route table would pass 8 GiB: too many /24 networks hold longer prefixes")
        self._routes = routes
        self._entries = trie.build(routes.ipv4)
        self._trie = Table(self._entries)

    @property
    def next_hops(self) -> tuple[NextHop, ...]:
        """The distinct next hops, in the order of their first lines."""
        return self._routes.next_hops

    def hop_index(self, address: int) -> int:
        """The index in `next_hops` of an IPv4 address's route, or -1. Stages can call this on any device."""
        entry: int = self._trie[address >> 16]  # trie.pyx describes the entries
        if entry < 0:
            entry = self._trie[(address >> 8 & 255) - entry]
            if entry < 0:
                entry = self._trie[(address & 255) - entry]
        return (entry >> 8) - 1

    def prefetch(self, address: int) -> None:
        """For a stage's `look_ahead`: asks for the memory that `hop_index(address)` will read."""
        self._trie.prefetch(max((address >> 8 & 255) - self._trie[address >> 16], 0))

    @overload
    def lookup(self, addresses: Address) -> RouteMatch | None: ...
    @overload
    def lookup(self, addresses: NDArray[Any] | list[Any] | tuple[Any, ...]) -> RouteMatches: ...
    def lookup(self, addresses: Any) -> RouteMatch | RouteMatches | None:
        """The longest match of one address (None if it has no route), or of each in an array or list.

        An address is a string, an `ipaddress` object or an integer, which is always IPv4.
        """
        if isinstance(addresses, np.ndarray | list | tuple):
            return self._search(np.asarray(addresses, None if isinstance(addresses, np.ndarray) else object))
        number = _ipv4_number(addresses)
        length, hop = map(int, self._search(np.array(number, np.uint32)))
        if hop < 0:
            return None
        return RouteMatch(IPv4Network((number, length), strict=False), self.next_hops[hop])

    def _search(self, addresses: NDArray[Any]) -> RouteMatches:
        flat = addresses.ravel()
        if flat.dtype.kind not in "iu":
            flat = np.fromiter(map(_ipv4_number, flat.tolist()), np.uint32, flat.size)
        elif flat.size and flat.dtype != np.uint32:
            for extreme in (flat.min(), flat.max()):
                _ipv4_number(extreme)
        entries = trie.search(self._entries, np.ascontiguousarray(flat, np.uint32))
        lengths, hops = np.where(entries == 0, -1, entries & 255), (entries >> 8) - 1
        return RouteMatches(lengths.reshape(addresses.shape), hops.reshape(addresses.shape))

    def __len__(self) -> int:
        return len(self._routes.ipv4) + len(self._routes.ipv6)

    def __repr__(self) -> str:
        return f"<RouteTable of {len(self._routes.ipv4):,} IPv4 and {len(self._routes.ipv6):,} IPv6 routes>"


def _joined(lines: Iterable[object]) -> Iterator[str]:
    unread = iter(lines)
    while some := list(itertools.islice(unread, 1 << 14)):
        yield "".join(str(line).removesuffix("\n") + "\n" for line in some)


def _ipv4_number(address: object) -> int:
    if isinstance(address, int | np.integer):
        if not 0 <= int(address) < 1 << 32:
            raise InputError(f"{address} is not an IPv4 address: it must be from 0 to 2**32 - 1")
        return int(address)
    try:
        parsed = ip_address(str(address))
    except ValueError:
        raise InputError(f"{address!r} is not an IP address") from None
    if parsed.version == 6:
        raise InputError(f"cannot look up {parsed}: only IPv4 addresses are matched")
    return int(parsed)
