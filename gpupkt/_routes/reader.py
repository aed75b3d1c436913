"""Reads route lines in the words of `ip route`."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_network

import numpy as np

from gpupkt._errors import InputError, suggest
from gpupkt._routes.next_hop import NextHop, parse_next_hop
from gpupkt._routes.records import RECORD, Routes, arrange
from gpupkt._routes.scan import scan

_LONGEST_LINE = 1 << 20  # characters; it bounds the memory that a file with no line ends can take
_FORM = "a route is written [blackhole] PREFIX [via ADDRESS] [dev OUTPUT] [lladdr MAC]"


class LineReader:
    """Turns text into routes. Its errors name `source` and the line."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._by_words: dict[tuple[str, bool], int] = {}
        self._by_hop: dict[NextHop, int] = {}
        self._hops: list[NextHop] = []

    def read(self, pieces: Iterable[str]) -> Routes:
        """Reads text that comes in pieces, which may end in the middle of a line."""
        parts = []
        line, unfinished = 1, b""
        for piece in pieces:
            # No-break spaces come with text pasted from web pages, byte-order marks with joined files.
            text = unfinished + piece.replace("\xa0", " ").replace("\ufeff", "").encode(errors="replace")
            whole, newline, unfinished = text.rpartition(b"\n")
            lines = whole.count(b"\n") + len(newline)
            records = np.empty(lines, RECORD)
            parts.append(records[: scan(whole, line, records, self)])
            line += lines
            if len(unfinished) > _LONGEST_LINE:
                raise self._error(line, f"the line is longer than {_LONGEST_LINE:,} bytes")
        records = np.empty(1, RECORD)
        parts.append(records[: scan(unfinished, line, records, self)])
        records = np.concatenate([part.view(np.uint8) for part in parts]).view(RECORD)  # bytes copy faster
        return arrange(records, tuple(self._hops), self._source)

    def hop_index(self, words: str, blackhole: bool, line: int) -> int:
        """The index of the next hop that the words after a prefix describe."""
        index = self._by_words.get((words, blackhole))
        if index is None:
            try:
                hop = parse_next_hop(words, blackhole, f"{self._source}, line {line}")
            except ValueError as problem:
                raise self._error(line, str(problem)) from None
            index = self._by_words[words, blackhole] = self._by_hop.setdefault(hop, len(self._hops))
            if index == len(self._hops):
                self._hops.append(hop)
        return index

    def default_version(self, hop: int) -> int:
        """Whether `default` means IPv4 or IPv6. As in `ip route`, the gateway decides."""
        via = self._hops[hop].via
        return via.version if via else 4

    def bad_prefix(self, word: str, line: int) -> InputError:
        return self._error(line, _prefix_fault(word))

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._source}, line {line}: {cause}")


def _prefix_fault(word: str) -> str:
    """Why the scanner refused `word`."""
    if not word:
        return "'blackhole' needs a prefix after it"
    if "\0" in word or "\ufffd" in word:
        return "this is not text; a route file has one route a line"
    shown = repr(word[:60])
    address, slash, length = word.partition("/")
    if not any(mark in address for mark in ".:"):
        return f"{shown} is not a prefix{suggest(word.lower(), ['default', 'blackhole'])}; {_FORM}"
    try:
        bits = (IPv6Address if ":" in address else IPv4Address)(address[:60]).max_prefixlen
    except ValueError as problem:
        return f"{shown} is not a prefix: {problem}"
    if "%" in address:
        return f"{shown} is not a prefix: name the output with dev, not with %"
    if slash and length not in map(str, range(bits + 1)):
        return f"{shown} is not a prefix: its length must be a number from 0 to {bits}"
    return f"{word} has host bits set (did you mean {ip_network(word, strict=False)}?)"
