"""The loop that a CPU core runs over a batch."""

from __future__ import annotations

from collections.abc import Callable

from gpupkt._compiler.primitives import guarded, load, prefetch, store
from gpupkt._compiler.wrapper import (
    Group,
    Launch,
    Step,
    make_mbuf_opener,
    make_runner,
    open_described,
    verdict_so_far,
)
from gpupkt._packet import Packet
from gpupkt._packet.layers import NONE, locate

AHEAD = 8  # packets between the one that is prefetched and the one that is opened


def close(pkt: Packet) -> None:
    """Empties the view, in case an uncompiled stage kept it."""
    pkt._length = pkt._version = pkt._vlans = 0
    pkt._floor = pkt._ceiling = pkt._mbuf = pkt._exits = pkt._journal_words = 0
    pkt._transport = NONE


def make_opener(group: Group) -> Callable[[Packet, Launch, int], int]:
    """A function that opens a batch's packet. It returns 0, or why stages must wait."""

    def described(pkt: Packet, launch: Launch, i: int) -> int:
        if i + AHEAD < launch.packets:
            prefetch(load(launch.data + 8 * (i + AHEAD), 8))
        open_described(pkt, launch, i)
        return 0

    if group.layout is None:
        return described
    layout, open_mbuf = group.layout, make_mbuf_opener(group.layout, group)

    def in_mbuf(pkt: Packet, launch: Launch, i: int) -> int:
        if i + 2 * AHEAD < launch.packets:
            prefetch(load(launch.handle + 8 * (i + 2 * AHEAD), 8))
        if i + AHEAD < launch.packets:
            coming = load(launch.handle + 8 * (i + AHEAD), 8)
            prefetch(load(coming + layout.buf_addr, 8) + load(coming + layout.data_off, 2))
        mbuf = load(launch.handle + 8 * i, 8)
        problem = open_mbuf(pkt, launch, mbuf, mbuf)
        store(launch.length + 4 * i, 4, pkt._wire_length)
        return problem

    return in_mbuf


def make_burst(
    steps: Step, group: Group, new_packet: Callable[[], Packet], look_ahead: Step | None = None
) -> Callable[[Launch], None]:
    open_packet, run = make_opener(group), make_runner(steps, group)

    def burst(launch: Launch) -> None:
        for i in range(launch.packets):
            output = verdict_so_far(launch, i)
            if output >= 0:
                pkt = new_packet()
                verdict = open_packet(pkt, launch, i) or run(pkt, launch, i, output)
                store(launch.verdict + 4 * i, 4, verdict)
                close(pkt)

    if look_ahead is None:
        return burst

    def two_passes(launch: Launch) -> None:
        for i in range(launch.packets):
            pkt = new_packet()
            if verdict_so_far(launch, i) >= 0 and open_packet(pkt, launch, i) == 0:
                pkt._input, pkt._counters = launch.input, launch.counters
                locate(pkt)
                guarded(look_ahead, pkt)
        burst(launch)

    return two_passes
