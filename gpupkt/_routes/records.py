"""Routes as arrays: what a reader of any file format produces and a trie is built from."""

from __future__ import annotations

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network

import numpy as np
from numpy.typing import NDArray

from gpupkt._errors import InputError
from gpupkt._routes.next_hop import NextHop

# The layout of `Record` in record.pxd.
RECORD = np.dtype(
    [("high", "u8"), ("low", "u8"), ("hop", "i4"), ("line", "u4"), ("length", "u1"), ("version", "u1")],
    align=True,
)
Records = NDArray[np.void]


@dataclass(frozen=True)
class Routes:
    """Distinct routes in order of address, then length: a prefix comes before those that it covers."""

    ipv4: Records
    ipv6: Records
    next_hops: tuple[NextHop, ...]


def arrange(records: Records, next_hops: tuple[NextHop, ...], source: str) -> Routes:
    """Sorts the records of a file, and keeps one of each route that is repeated."""
    four, six = (np.flatnonzero(records["version"] == version) for version in (4, 6))
    high, low, length = records["high"], records["low"], records["length"]
    four = four[np.argsort(high[four] | length[four], kind="stable")]
    six = six[np.lexsort((length[six], low[six], high[six]))]
    return Routes(_distinct(records.take(four), source), _distinct(records.take(six), source), next_hops)


def _distinct(records: Records, source: str) -> Records:
    before, after = records[:-1], records[1:]
    same = np.logical_and.reduce([before[field] == after[field] for field in ("high", "low", "length")])
    repeats = np.flatnonzero(same)
    clashes = repeats[before["hop"][repeats] != after["hop"][repeats]]
    if clashes.size:
        first = clashes[after["line"][clashes].argmin()]
        raise InputError(
            f"{source}, line {after[first]['line']}: {_prefix(after[first])} already has another next hop, "
            f"on line {before[first]['line']}"
        )
    return np.delete(records, repeats + 1) if repeats.size else records


def _prefix(record: np.void) -> IPv4Network | IPv6Network:
    high, low, length = int(record["high"]), int(record["low"]), int(record["length"])
    if record["version"] == 4:
        return IPv4Network((high >> 32, length))
    return IPv6Network((high << 64 | low, length))
