"""The packets that a cell sends, and the check of those that come out.

Each is an Ethernet frame. Its number and its time of sending lie past a TCP header's flags, so that rules can
be given any protocol; in IPv6 they end the destination and fill the UDP header. Random floats follow byte 64.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupkt._packet.frames import HEADERS, MACS, write_udp_headers

CHECKSUM_AT, UDP_PAYLOAD_AT, TCP_FLAGS_AT = 24, HEADERS.itemsize, 47
TCP_SEQ_AT, TCP_PAYLOAD_AT = 38, 54
NUMBER_AT, STAMP_AT, SHORTEST, BODY_AT = 48, 52, 60, 64
FIRST_TTL = 251
SOURCE_MACS = [f"02:00:00:00:01:{last:02x}" for last in range(16)]  # for flow rules to steer by

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int64]

_noise = np.zeros(0, np.uint8)


class WrongOutput(Exception):
    """A check has failed."""


class SampledPackets(NamedTuple):
    """Packets that left the stages. `ordinals` count a queue's packets from 0."""

    ordinals: Numbers
    lengths: Numbers
    latencies: Numbers  # in nanoseconds
    heads: Bytes  # the first SHORTEST bytes of each
    wholes: Mapping[int, Bytes]  # all the bytes of some, by their place here

    @classmethod
    def of(cls, packets: Sequence[bytes], ordinals: Numbers, wholes: int) -> SampledPackets:
        """With no latencies, and all the bytes of the first `wholes`."""
        heads = np.frombuffer(b"".join(packet[:SHORTEST].ljust(SHORTEST) for packet in packets), np.uint8)
        kept = {i: np.frombuffer(packet, np.uint8) for i, packet in enumerate(packets[:wholes])}
        return cls(ordinals, np.array([*map(len, packets)]), ordinals[:0], heads.reshape(-1, SHORTEST), kept)


class FrameSet:
    """`fields` are those of `HEADERS`, and `tcp_flags`. IPv6 takes only `dst`, as its first 64 bits."""

    goes_on = False  # each row is a TCP stream, and each lap of a capture has its next segment

    def __init__(
        self,
        count: int,
        sizes: Sequence[int],
        fields: Mapping[str, Any],
        version: int = 4,
        number_at: int = NUMBER_AT,
    ) -> None:
        self._number = slice(number_at, number_at + 4)
        self.version, self.ttl_at = version, 22 if version == 4 else 21
        self.lengths: NDArray[np.uint32] = np.resize(np.array(sizes, np.uint32), count)
        self.rows: Bytes = np.zeros((count, max(*sizes, BODY_AT)), np.uint8)
        numbers, rows = np.arange(count), self.rows
        rows[:, BODY_AT:] = _random_floats(rows[:, BODY_AT:].size).reshape(count, -1)
        # The addresses are from the block that RFC 2544 sets aside for benchmarks.
        usual = {"src": 0xC6120001, "dst": 0xC6130001, "sport": 49152 + numbers // 64 % 16384, "dport": 9}
        given = {**usual, "ttl": FIRST_TTL, **fields}
        rows[:, TCP_FLAGS_AT - 1], rows[:, TCP_FLAGS_AT] = 0x50, given.pop("tcp_flags", 0)
        write_udp_headers(rows[:, :UDP_PAYLOAD_AT], self.lengths, MACS, **given)
        rows[:, UDP_PAYLOAD_AT - 2 : UDP_PAYLOAD_AT] = 0  # no UDP checksum, since the sender writes after it
        self.destinations = np.full(count, given["dst"], np.uint64)
        if version == 6:
            rows[:, 12:BODY_AT] = 0
            rows[:, 12:26] = 0x86, 0xDD, 0x60, 0, 0, 0, 0, 0, 17, FIRST_TTL, 0x20, 0x01, 0x0D, 0xB8
            rows[:, 18], rows[:, 19] = np.divmod(self.lengths - 54, 256)
            rows[:, 38:46] = self.destinations.astype(">u8").view(np.uint8).reshape(-1, 8)
        rows[:, 10], rows[:, 11] = 1, numbers // 64 % len(SOURCE_MACS)
        rows[:, self._number] = numbers.astype(">u4").view(np.uint8).reshape(-1, 4)

    def __len__(self) -> int:
        return len(self.rows)

    def offered(self, count: int) -> Numbers:
        """How often each row is among so many packets that are taken in turn."""
        return np.asarray(count // len(self) + (np.arange(len(self)) < count % len(self)))

    def index_of(self, found: SampledPackets) -> Numbers:
        """The rows that the samples' numbers name."""
        return found.heads[:, self._number].copy().view(">u4")[:, 0].astype(np.int64) % len(self)

    def check(self, found: SampledPackets, index: Numbers, heads: Bytes, ignored: Sequence[int] = ()) -> int:
        """Each sample must be the row that `index` names, and start with `heads`. Returns their count."""
        require(self.index_of(found) == index, "came out of order")
        require(found.lengths == self.lengths[index], "have the wrong length")
        same = found.heads[:, :NUMBER_AT] == heads
        same[:, list(ignored)] = True
        if self.version == 4:
            require(checksum_is_right(found.heads), "have a wrong IP checksum")
            same[:, CHECKSUM_AT : CHECKSUM_AT + 2] = True
        require(same[:, :6].all(axis=1), "have the wrong destination MAC")
        require(same[:, self.ttl_at], "have the wrong TTL")
        require(same.all(axis=1), "have a wrong header")
        bodies = [
            whole[SHORTEST:].tobytes() == self.rows[index[i], SHORTEST : len(whole)].tobytes()
            for i, whole in found.wholes.items()
        ]
        require(np.array(bodies, bool), "have a wrong payload")
        return len(index)


def checksum_is_right(frames: Bytes) -> NDArray[np.bool_]:
    return np.asarray(frames[:, 14:34].copy().view(">u2").sum(axis=1, dtype=np.int64) % 0xFFFF == 0)


def require(right: NDArray[np.bool_], fault: str) -> None:
    if not right.all():
        raise WrongOutput(f"{np.count_nonzero(~right):,} of {len(right):,} packets {fault}")


def _random_floats(size: int) -> Bytes:
    """So many bytes. They are kept, since making them takes as long as a short cell."""
    global _noise
    if len(_noise) < size:
        floats = np.random.default_rng(1).random(-(-size // 4), np.float32)
        floats -= 0.5
        _noise = floats.view(np.uint8)
    return _noise[:size]
