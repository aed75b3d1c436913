"""The loop that a CPU core runs over a batch."""

from __future__ import annotations

from collections.abc import Callable

from gpupkt._compiler.dispatch import (
    Group,
    Step,
    make_mbuf_opener,
    make_runner,
    mbuf_time,
    open_described,
    verdict_so_far,
)
from gpupkt._compiler.fast_path import for_fast_path, make_fast_path_opener
from gpupkt._packet import Packet, faults
from gpupkt._packet.abi import Launch
from gpupkt._packet.layers import NONE, locate
from gpupkt._packet.primitives import guarded, load, new_packet, prefetch, store
from gpupkt._packet.verdict_codes import OUTPUT_MASK, SKIPS_SHIFT

AHEAD = 8  # packets between the one that is prefetched and the one that is opened


def close(pkt: Packet) -> None:
    """Empties the view, in case an uncompiled stage kept it."""
    pkt._length = pkt._version = pkt._vlans = pkt._body_size = 0
    pkt._floor = pkt._ceiling = pkt._mbuf = pkt._exits = pkt._record_words = pkt._spill = pkt._notes = 0
    pkt._transport = pkt._proto = NONE
    pkt._resizes += 1


def make_prefetcher(group: Group) -> Callable[[Launch, int], None]:
    """A function that asks for the packets which are coming, unless an earlier stage has read them."""

    def described(launch: Launch, i: int) -> None:
        if not launch.resume and i + AHEAD < launch.packets:
            prefetch(load(launch.data + 8 * (i + AHEAD), 8))

    if group.layout is None:
        return described
    layout = group.layout

    def in_mbuf(launch: Launch, i: int) -> None:
        if not launch.resume and i + AHEAD < launch.packets:
            prefetch(load(launch.handle + 8 * min(i + 2 * AHEAD, launch.packets - 1), 8))
            coming = load(launch.handle + 8 * (i + AHEAD), 8)
            prefetch(load(coming + layout.buf_addr, 8) + load(coming + layout.data_off, 2))

    return in_mbuf


def make_opener(group: Group) -> Callable[[Packet, Launch, int], int]:
    """A function that opens a batch's packet. It returns 0, or why stages must wait."""

    def described(pkt: Packet, launch: Launch, i: int) -> int:
        open_described(pkt, launch, i)
        return 0

    if group.layout is None:
        return described
    open_mbuf = make_mbuf_opener(group.layout, group)

    def in_mbuf(pkt: Packet, launch: Launch, i: int) -> int:
        mbuf = load(launch.handle + 8 * i, 8)
        pkt._time = mbuf_time(launch, i)
        problem = open_mbuf(pkt, launch, mbuf, mbuf)
        store(launch.length + 4 * i, 4, pkt._wire_length)
        return problem

    return in_mbuf


def make_burst(steps: Step, group: Group, make_packet: Callable[[], Packet]) -> Callable[[Launch], None]:
    """The loop for uncompiled stages."""
    open_packet, run = make_opener(group), make_runner(steps, group)

    def burst(launch: Launch) -> None:
        faults.latest.causes = causes = {}
        for i in range(launch.packets):
            output = verdict_so_far(launch, i)
            if output >= 0:
                pkt = make_packet()
                pkt._sampled = True
                verdict = open_packet(pkt, launch, i) or run(pkt, launch, i, output)
                store(launch.verdict + 4 * i, 4, verdict)
                causes[i] = pkt._cause
                close(pkt)

    return burst


def make_compiled_burst(steps: Step, group: Group, look: Step | None) -> Callable[[Launch], None]:
    """The same, with an inner loop for the fast path, which the optimiser gives its registers to."""
    prefetch_next, run_look_ahead = make_prefetcher(group), make_look_ahead(group, look)
    open_packet, open_fast_path = make_opener(group), make_fast_path_opener(group)
    run, run_fast_path = make_runner(steps, group), make_runner(for_fast_path(steps), group)
    skipped = group.skippable << SKIPS_SHIFT
    is_fused = any(stop - start > 1 for start, stop, _ in group.sections)

    def burst(launch: Launch) -> None:
        run_look_ahead(launch)
        i = 0
        while True:
            while True:
                if i >= launch.packets:
                    return
                output = verdict_so_far(launch, i)
                if skipped and output >= skipped:  # it skips the whole group, so it need not be opened
                    store(launch.verdict + 4 * i, 4, output - skipped)
                elif output >= 0:
                    prefetch_next(launch, i)
                    pkt = new_packet()
                    if (is_fused and i < launch.sampled) or not open_fast_path(pkt, launch, i):
                        break
                    store(launch.verdict + 4 * i, 4, run_fast_path(pkt, launch, i, output))
                i += 1
            other = new_packet()
            other._sampled = is_fused and i < launch.sampled
            store(launch.verdict + 4 * i, 4, open_packet(other, launch, i) or run(other, launch, i, output))
            i += 1

    return burst


def make_look(look_ahead: Step) -> Step:
    def look(pkt: Packet) -> None:
        guarded(look_ahead, pkt)

    return look


def make_look_ahead(group: Group, look: Step | None) -> Callable[[Launch], None]:
    """A function that runs a stage's look-ahead over the whole batch, before the stage itself."""

    def nothing(launch: Launch) -> None:
        return

    if look is None:
        return nothing
    prefetch_next, look_fast_path = make_prefetcher(group), for_fast_path(look)
    open_packet, open_fast_path = make_opener(group), make_fast_path_opener(group)

    def look_at_all(launch: Launch) -> None:
        for i in range(launch.packets):
            if 0 <= verdict_so_far(launch, i) <= OUTPUT_MASK:
                prefetch_next(launch, i)
                pkt = new_packet()
                pkt._input, pkt._counters = launch.input, launch.counters
                if open_fast_path(pkt, launch, i):
                    look_fast_path(pkt)
                elif open_packet(pkt, launch, i) == 0:
                    locate(pkt)
                    look(pkt)

    return look_at_all
