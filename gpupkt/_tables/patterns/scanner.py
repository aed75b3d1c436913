"""`StreamScanner`, which finds patterns across IP fragments and TCP segments."""

from __future__ import annotations

import secrets

import numpy as np

from gpupkt._packet import Packet
from gpupkt._packet.access import bring_tail
from gpupkt._packet.primitives import signed
from gpupkt._tables.flows.entries import zeros
from gpupkt._tables.keys import fragment_header, vlans_of
from gpupkt._tables.patterns.automaton import LONGEST, Found, lower
from gpupkt._tables.patterns.fragments import join_fragment
from gpupkt._tables.patterns.parts import scratch_words
from gpupkt._tables.patterns.patterns import Patterns, ignore, scan_payload
from gpupkt._tables.patterns.pieces import SLOTS, USED, Flow, row_words
from gpupkt._tables.patterns.seams import CONTEXT
from gpupkt._tables.patterns.segments import FIN, RST, SYN, handed_segment, join_segment, own_segment
from gpupkt._tables.siphash import hashed
from gpupkt._tables.table import Table
from gpupkt._util.checks import seconds, whole
from gpupkt._util.errors import InputError

DEFAULT_LIMIT, MAX_LIMIT = 1 << 17, 1 << 26
LEAST_REACH, USUAL_REACH, MAX_REACH = 64, 1024, 1 << 16
TCP_OPTIONS = 40  # bytes of a header that a fragment may bring before the header's length is known
FRAGMENT_TIMEOUT = 60  # seconds, as in RFC 8200, section 4.5
SECRET, REACH, DROPS, FRAGMENTS_IDLE, STREAMS_IDLE = range(1, 6)  # the settings; the secret has two words
HANDS_ON = -1  # as pkt.meta.match_state


class StreamScanner:
    """Finds `Patterns` in each payload, across IP fragments, and across TCP segments, in any order.

    A stage calls `scan`, `join_fragments` and `join_segments` in that order, each in one of its `steps`.
    They leave the lowest index that matched, or -1, in `pkt.meta.match`. Each run starts afresh.

    Args:
        patterns: What it looks for.
        limit: The most pieces of TCP streams that it remembers. Fragments have a quarter as many.
        reach: The bytes that it keeps at each end of a piece; by default what the patterns need, up to 1,024.
        idle: The seconds after which it forgets a piece of a stream. A fragment's are at most 60.
        drops: Whether the packets that match never reach their receiver.
    """

    __stage_attributes__ = (
        *("scan", "join_fragments", "join_segments"),
        *("_flow", "_automaton", "_settings", "_datagrams", "_streams"),
    )

    def __init__(
        self,
        patterns: Patterns,
        *,
        limit: int = DEFAULT_LIMIT,
        reach: int | None = None,
        idle: float = 600,
        drops: bool = False,
    ) -> None:
        self._automaton = patterns.automaton
        needed = min(self._automaton[LONGEST] + CONTEXT + TCP_OPTIONS, USUAL_REACH)
        least = max(needed if reach is None else whole("reach", reach, 1, MAX_REACH), LEAST_REACH)
        self.reach = 1 << (least - 1).bit_length()
        self.scratch_words = scratch_words(self.reach)
        if seconds("idle", idle) == 0:
            raise InputError("idle must be more than 0 seconds")
        timeouts = [round(min(idle, most) * 1e9) for most in (FRAGMENT_TIMEOUT, 1e9)]
        self._settings = Table(np.array([0, 0, self.reach, drops, *timeouts], np.int64))
        buckets = -(-whole("limit", limit, 1, MAX_LIMIT) // SLOTS)
        try:
            self._streams = Table(zeros(buckets, row_words(self.reach)))
            self._datagrams = Table(zeros(-(-buckets // 4), row_words(self.reach)))
        except MemoryError:
            raise InputError(
                f"there is not enough memory for {limit:,} pieces of {self.reach:,} bytes"
            ) from None

    @property
    def memory(self) -> int:
        """The bytes that it holds, whatever the traffic."""
        return self._streams.array.nbytes + self._datagrams.array.nbytes

    def scan(self, pkt: Packet, found: Found = ignore) -> None:
        """As `Patterns.scan`."""
        pkt.meta.match, pkt.meta.match_state = scan_payload(self._automaton, pkt, found)

    def join_fragments(self, pkt: Packet, found: Found = ignore) -> None:
        """Calls `found`, with a negative offset, for each match that a fragment completes in its datagram."""
        if pkt.is_fragment:
            name, base, _ = fragment_header(pkt)
            flow = self._flow(pkt, self._datagrams, name, FRAGMENTS_IDLE)
            own, state, drops = pkt.meta.match, pkt.meta.match_state, self._settings[DROPS]
            pkt.meta.match, hands_on = join_fragment(
                pkt, flow, base, own, state, drops, self._automaton, found
            )
            if hands_on:
                pkt.meta.match_state = HANDS_ON

    def join_segments(self, pkt: Packet, found: Found = ignore) -> None:
        """Likewise for a TCP segment in its stream. One that is fragmented joins when it is complete."""
        if pkt.meta.match_state == HANDS_ON:
            segment = handed_segment(pkt)
        elif pkt.is_tcp and not pkt.is_fragment:
            segment = own_segment(pkt, pkt.meta.match_state, pkt.meta.match)
        else:
            return
        if segment.length or segment.flags & (SYN | FIN | RST):
            bring_tail(pkt, self._settings[REACH])
            flow = self._flow(pkt, self._streams, segment.ports, STREAMS_IDLE)
            joined = join_segment(pkt, flow, segment, self._settings[DROPS], self._automaton, found)
            pkt.meta.match = lower(pkt.meta.match, joined)

    def prepare(self, live: bool) -> None:
        """Before a run. Live senders must not know the hash, but a file's runs must all have the same."""
        if not self._streams.claims:
            self._streams[:, USED] = self._datagrams[:, USED] = 0
            self._settings[: SECRET + 1] = [secrets.randbits(63) * live for _ in range(2)]

    def _flow(self, pkt: Packet, buckets: Table, name: int, idle: int) -> Flow:
        settings, src, dst = self._settings, pkt.src_ip, pkt.dst_ip
        vlan, inner_vlan = vlans_of(pkt)
        name |= vlan << 32 | inner_vlan << 44
        words = signed(src[0]), signed(src[1]), signed(dst[0]), signed(dst[1]), name
        key = hashed(settings[0], settings[SECRET], words, 1) | 1
        row = buckets[(key >> 32 & 0xFFFFFFFF) * len(buckets) >> 32]
        return Flow(row, key, words[0] or words[1], pkt.time, settings[idle], settings[REACH])
