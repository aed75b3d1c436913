"""Builds a program's code for each device, or finds it in the cache."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpupkt._compiler import interpreted, symbols
from gpupkt._compiler.analysis.fingerprint import Fingerprint, fingerprint
from gpupkt._compiler.analysis.positions import Position
from gpupkt._compiler.analysis.reach import Reach
from gpupkt._compiler.cache import cached
from gpupkt._compiler.cpu.burst import make_burst
from gpupkt._compiler.cpu.relocation import Code, Links, pack, relocate
from gpupkt._compiler.cpu.stage_times import make_sampled
from gpupkt._compiler.dispatch import Group, Step, chain, make_branching, make_step, with_sections
from gpupkt._compiler.gpu.kernel import make_kernel, make_unstaged
from gpupkt._compiler.gpu.payload_copy import CopyLaunch, make_payload_copy
from gpupkt._compiler.gpu.stage_times import make_timed
from gpupkt._compiler.program import Program
from gpupkt._compiler.progress import progress
from gpupkt._packet import Packet
from gpupkt._packet.abi import Launch, MbufLayout
from gpupkt._packet.access import pack_layout
from gpupkt._packet.layers import locate, locate_by_call


def python_code(program: Program, layout: MbufLayout | None) -> list[Callable[[Launch], None]]:
    done: dict[Any, Any] = {}
    stages = [interpreted.link(root, done) for root in program.effects.roots]
    new_packet = functools.partial(Packet, program.effects.names)
    # `setattr` and the debugger can get at what bytecode does not show.
    values = [{*program.effects.names.values.values()}] * program.stages
    return [
        make_burst(
            chain(_steps(program, stages, group, _sampling(group), locate)),
            _settings(program, group, layout, values)._replace(writes=True),
            new_packet,
        )
        for group in program.groups
    ]


def cpu_code(
    program: Program, groups: list[range], layout: MbufLayout | None, processor: object
) -> list[Code]:
    """The code of each group. Its key has nothing of the other stages, nor of its place among them."""
    values, names = _values(program), [*program.effects.names.values]

    def code(group: range) -> Code:
        ahead = program.look_aheads.get(group[0])
        stages = Fingerprint(program.effects.roots[index] for index in (*group, *([ahead] if ahead else [])))
        given = _settings(program, group, layout, values)
        slots = tuple(sorted({slot for index in group for slot in values[index]}, key=names.__getitem__))
        words = [(symbols.STRINGS + code, code) for code in stages.strings]
        words += [(symbols.STAGES + index, index) for index in group]
        if given.skippable:
            words += [(symbols.SKIPS + index, program.positions[index].skips) for index in group]
        for rows, carried in (symbols.ROWS_IN, given.values_in), (symbols.ROWS_OUT, given.values_out):
            words += [(rows + slot, (slot + 1) * (slot in carried)) for slot in slots]
        links = Links([*stages.tables], [*words, (symbols.WRITES, given.first and given.writes)])
        # The optimiser removes whatever of these the group's own stages do not use.
        settings = given._replace(writes=True, resizes=True, copies=True, emits=True, keeps_order=False)
        settings = settings._replace(first=False, updated=False, unread=0, values_in=slots, values_out=slots)

        def make() -> bytes:
            show(_work(program, group, "the CPU"))
            from gpupkt._compiler.cpu import target as cpu

            with cpu.compiling():
                linked = _linked(program, cpu.target())
                steps = with_sections(_steps(program, linked, group, _sampling(group)), settings)
                return pack(links, cpu.compile_burst(steps, settings, linked[ahead] if ahead else None))

        unnumbered = settings._replace(values_in=(), values_out=(), reorder_keys=())
        shape = tuple(program.positions[index].branches for index in group), tuple(names[n] for n in slots)
        key = stages.digest, shape, unnumbered, bool(settings.reorder_keys), processor
        return relocate(links, cached(key, make), parser)

    def make_parser() -> bytes:
        show("the header parser for the CPU")
        from gpupkt._compiler.cpu import target as cpu

        with cpu.compiling():
            return cpu.compile_parser()

    with _compiling() as show:
        parser = cached((fingerprint(), "parser", processor), make_parser)
        return [*map(code, groups)]


def cuda_code(
    program: Program, groups: list[range], layout: MbufLayout | None, capability: tuple[int, int]
) -> list[bytes]:
    """A cubin for each group."""
    values = _values(program)

    def code(group: range) -> bytes:
        settings = _settings(program, group, layout, values)

        def make() -> bytes:
            show(_work(program, group, "the GPU"))
            from gpupkt._compiler.gpu import target as cuda

            with cuda.compiling_for(capability):
                steps = _steps(program, _linked(program, cuda.target()), group, wrap)
                kernel = make_kernel(with_sections(steps, settings), settings, group)
                return cuda.compile_kernel(kernel, Launch, capability)

        def wrap(step: Step, index: int) -> Step:
            if program.copying and index == program.stages - 1:
                step = make_unstaged(step)
            return make_timed(step, index) if len(group) > 1 else step

        stages = fingerprint([program.effects.roots[index] for index in group], program.effects.names.values)
        ways = tuple((each.branches, each.skips) for each in program.positions[group.start : group.stop])
        return cached((stages, group, ways, settings, capability), make)

    with _compiling() as show:
        return [*map(code, groups)]


def payload_copy_code(program: Program, layout: MbufLayout | None, capability: tuple[int, int]) -> bytes:
    """The cubin that copies a stream's payloads."""

    def make() -> bytes:
        show("the copy of payloads for the GPU")
        from gpupkt._compiler.gpu import target as cuda

        assert program.copying
        with cuda.compiling_for(capability):
            kernel = make_payload_copy(program.copying, pack_layout(layout) if layout else 0)
            return cuda.compile_kernel(kernel, CopyLaunch, capability)

    with _compiling() as show:
        return cached((fingerprint(), program.copying, layout, capability), make)


def _work(program: Program, group: range, device: str) -> str:
    which = f"stage {group.stop}" if len(group) == 1 else f"stages {group.start + 1} to {group.stop}"
    return f"{which} of {program.stages} for {device}"


def _sampling(group: range) -> Callable[[Step, int], Step]:
    """What gives a core's stages their shares of a group's time."""
    return make_sampled if len(group) > 1 else lambda step, index: step


def _steps(
    program: Program,
    stages: Sequence[Step],
    group: range,
    wrap: Callable[[Step, int], Step],
    again: Step = locate_by_call,
) -> list[Step]:
    """`again` finds the layers for all but the first."""

    def step(index: int, position: Position) -> Step:
        plain = wrap(make_step(stages[index], index, locate if index == group.start else again), index)
        return make_branching(plain, index, position.skips) if position.branches else plain

    return [step(index, program.positions[index]) for index in group]


def _linked(program: Program, target: Any) -> list[Step]:
    from gpupkt._compiler.frontend.linker import Linker

    linker = program.linkers.setdefault(target.name, Linker(target, program.effects.names))
    return [linker.link(root) for root in program.effects.roots]


def _values(program: Program) -> list[set[int]]:
    """The slots of pkt.meta that each stage uses."""
    slots = program.effects.names.values
    values = [
        {slots[name] for name in Reach([root]).values} for root in program.effects.roots[: program.stages]
    ]
    if program.copying:
        values[-1].update(program.reorder_keys)
    for index, position in enumerate(program.positions):
        if position.is_called:  # it can have any value, so the first stage gives each its first 0
            values[index], values[0] = {*slots.values()}, {*slots.values()}
    for index, position in enumerate(program.positions):
        # A packet may skip the first stage that has a value, so its switch gives that the first 0.
        inside = values[index + 1 : index + 1 + position.inner]
        values[index] |= set[int]().union(*inside).difference(*values[:index])
    return values


def _settings(program: Program, group: range, layout: MbufLayout | None, values: list[set[int]]) -> Group:
    def shared_with(others: list[set[int]]) -> tuple[int, ...]:
        return tuple(sorted(set[int]().union(*others) & set[int]().union(*values[group.start : group.stop])))

    first, last = group.start == 0, group.stop == program.stages
    only_keys = last and len(group) == 1
    return Group(
        layout=layout,
        writes=program.plan.writes_packets,
        values_in=shared_with(values[: group.start]),
        values_out=shared_with(values[group.stop :]),
        reorder_keys=program.reorder_keys if last else (),
        unread=program.copying.size if program.copying and only_keys else 0,
        first=first,
        resizes=program.plan.resizes,
        copies=program.plan.copies,
        emits=bool(program.records),
        updated=program.updated,
        sections=tuple(
            (each.start - group.start, each.stop - group.start, each.flags)
            for each in program.sections_in(group)
        ),
        keeps_order=first and bool(program.plan.sections),
        notes_depth=layout is None and not any(index in group for index in program.plan.whole_writers),
        writes_tables=program.has_state(group),
        skippable=len(group) * any(program.positions[index].branches for index in group),
    )


@contextlib.contextmanager
def _compiling() -> Iterator[Callable[[str], None]]:
    """Compiling makes millions of objects that last, which the garbage collector would go over many times."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and 100_000, 1000)
    try:
        with progress() as show:
            yield show
    finally:
        gc.set_threshold(*thresholds)
