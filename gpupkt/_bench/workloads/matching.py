"""The workloads `match` and `search`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpupkt._bench.traffic import BODY_AT, TCP_PAYLOAD_AT, TCP_SEQ_AT, FrameSet, Numbers, WrongOutput
from gpupkt._bench.workloads import Workload
from gpupkt._util.errors import InputError
from gpupkt._util.report import Report
from gpupkt.kernels import Match

PATTERNS, SHORTEST_PATTERN, LONGEST_PATTERN = 1000, 6, 16
LETTERS = ord("a"), ord("z") + 1
BUCKETS = 1_000_003


class Matching(Workload):
    """Payloads and patterns are random letters, so every byte starts a partial match. 1% hold a pattern."""

    stream = False

    def __init__(self) -> None:
        rng = np.random.default_rng(2)
        lengths = rng.integers(SHORTEST_PATTERN, LONGEST_PATTERN + 1, PATTERNS)
        self.patterns = [rng.integers(*LETTERS, length, np.uint8).tobytes() for length in lengths]
        self._match = Match(self.patterns, stream=self.stream)
        self.stages = [self._match]

    def traffic(self, count: int, sizes: list[int]) -> FrameSet:
        if max(sizes) < BODY_AT + LONGEST_PATTERN:
            raise InputError(f"a packet needs {BODY_AT + LONGEST_PATTERN} bytes to hold a pattern")
        rng, traffic = np.random.default_rng(1), FrameSet(count, sizes, self.fields(count))
        traffic.rows[:, BODY_AT:] = rng.integers(*LETTERS, traffic.rows[:, BODY_AT:].shape, np.uint8)
        for row in np.flatnonzero(traffic.lengths >= BODY_AT + LONGEST_PATTERN)[::100]:
            pattern = self.patterns[rng.integers(PATTERNS)]
            at = rng.integers(BODY_AT, traffic.lengths[row] - len(pattern) + 1)
            traffic.rows[row, at : at + len(pattern)] = list(pattern)
        return traffic

    def fields(self, count: int) -> dict[str, Any]:
        return {}

    def expected_hits(self, traffic: FrameSet, offered: Numbers) -> Numbers:
        frames = (row[:length].tobytes() for row, length in zip(traffic.rows, traffic.lengths, strict=True))
        return self.plain_search(zip(frames, offered, strict=True))

    def plain_search(self, texts: Iterable[tuple[bytes, int]]) -> Numbers:
        """Each text counts so many times. It compares wherever a pattern's first four bytes may lie."""
        starts: dict[int, list[int]] = {}
        for number, pattern in enumerate(self.patterns):
            starts.setdefault(int.from_bytes(pattern[:4]) % BUCKETS, []).append(number)
        likely, hits = np.isin(np.arange(BUCKETS), list(starts)), np.zeros(PATTERNS, np.int64)
        for frame, times in texts:
            buckets = np.ndarray(len(frame) - 3, ">u4", frame, strides=(1,)) % BUCKETS
            for at in np.flatnonzero(likely[buckets]).tolist():
                hits[[n for n in starts[buckets[at]] if frame.startswith(self.patterns[n], at)]] += times
        return hits

    def reset(self) -> None:
        self._before = self._match.hits

    def check(self, traffic: FrameSet, offered: Numbers, report: Report) -> str:
        hits, most = self._match.hits - self._before, self.expected_hits(traffic, offered)
        if (hits > most).any() or (offered.sum() == report.rx.packets and (hits < most).any()):
            raise WrongOutput("the patterns' hit counts differ from those of a plain search")
        return f"the hit counts of {PATTERNS:,} patterns, against a plain search"


class Searching(Matching):
    """`Match` with its default settings, on TCP streams that take turns. 1% of the seams are in a pattern."""

    stream = True
    _SPANNED = 3  # segments of the shortest packet, which hold any pattern

    def fields(self, count: int) -> dict[str, Any]:
        return {"protocol": 6, "src": 0xC6120001 + np.arange(count), "tcp_flags": 16}

    def traffic(self, count: int, sizes: list[int]) -> FrameSet:
        rng, traffic = np.random.default_rng(3), super().traffic(count, sizes)
        traffic.goes_on, traffic.rows[:, TCP_SEQ_AT : TCP_SEQ_AT + 4] = True, 0
        traffic.rows[:, TCP_PAYLOAD_AT:BODY_AT] = rng.integers(*LETTERS, (count, BODY_AT - TCP_PAYLOAD_AT))
        for row in np.flatnonzero(traffic.lengths >= BODY_AT + LONGEST_PATTERN)[1::100]:
            payload = traffic.rows[row, TCP_PAYLOAD_AT : traffic.lengths[row]]
            pattern = self.patterns[rng.integers(PATTERNS)]
            payload[np.arange(len(pattern)) - rng.integers(1, len(pattern))] = list(pattern)
        return traffic

    def expected_hits(self, traffic: FrameSet, offered: Numbers) -> Numbers:
        """A stream repeats one payload, so after the first few, each segment adds the same matches."""
        texts = []
        for row, length, laps in zip(traffic.rows, traffic.lengths, offered.tolist(), strict=True):
            payload, first = row[TCP_PAYLOAD_AT:length].tobytes(), min(laps, self._SPANNED)
            texts += [(payload * first, 1 - (laps - first)), (payload * (first + 1), laps - first)]
        return self.plain_search(each for each in texts if all(each))
