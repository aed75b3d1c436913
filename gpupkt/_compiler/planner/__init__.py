"""Finds the cheapest way to run each stage that gives the result of taking the packets in order.

`interpreter.py` runs the stages on symbolic values and leaves a trace of all that they may do. From that,
`updates.py` finds the tables that need no order, and `sections.py` how the rest get theirs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from gpupkt._compiler.analysis.effects import Effects
from gpupkt._compiler.analysis.plan import Order, Plan, Section, StagePlan, TableUse
from gpupkt._compiler.analysis.positions import Position
from gpupkt._compiler.planner import opaque, packets
from gpupkt._compiler.planner.interpreter import Interpreter
from gpupkt._compiler.planner.sections import Group, section_of, spans, why_in_order
from gpupkt._compiler.planner.state import merge
from gpupkt._compiler.planner.trace import ADDRESS_FLAGS, PACKET_FLAGS, Blame, Line, Trace
from gpupkt._compiler.planner.updates import Updates
from gpupkt._compiler.planner.values import DATA, parts, symbol
from gpupkt._util.errors import suggest


def make_plan(effects: Effects, ordered: Sequence[bool], positions: Sequence[Position]) -> Plan:
    """The stages are the first roots, one for each item of `ordered`."""
    trace = _interpret(effects, positions, folds=True)
    if trace.errors:
        raise trace.errors[0]
    reached = opaque.reach(effects.roots[: len(ordered)], trace.opaque, len(effects.tables))
    if reached.keys() - trace.opaque.keys():  # what they do may not be what their constants say
        trace.escape()
    hidden = {slot for slots in reached.values() for slot in slots}
    written = hidden | {access.slot for access in trace.accesses if access.writes}
    written |= {slot for call in trace.flow_calls for slot in call.flow.structure + call.flow.columns}
    # Code that never runs is still compiled, so it too can set a value or make two tables meet.
    unset = trace.meta_read.keys() - trace.meta_set
    whole = _interpret(effects, positions, folds=False) if written or unset else trace
    _check_meta(trace, whole)

    updates = Updates(trace, [table.dtype for table in effects.tables])
    groups = _groups(trace, whole, len(effects.tables), updates, ordered)
    used = [set(reached.get(stage, ())) for stage in range(len(ordered))]
    for access in trace.accesses:
        used[access.line.stage].add(access.slot)
    for call in trace.flow_calls:
        used[call.line.stage].update(call.flow.structure, call.flow.columns)
    sharers = [{*reached, *(stage for stage, slots in enumerate(used) if slots & hidden)}]
    sections = _sections(trace, groups, sharers, positions)

    uses = [TableUse()] * len(effects.tables)
    for group in groups:
        is_written = any(effects.tables[slot].array.flags.writeable for slot in group.slots & written)
        section = next((each for each, _ in sections if group.stages & {*each.stages}), Section(0, 0))
        takes_turns = group.ordered or group.slots & hidden or (group.owners and not section.commutes)
        use = TableUse(
            is_written,
            keyed=group.ordered and not section.in_order and not group.flows(),
            updates=() if takes_turns or group.conflict else updates.of(group.accesses),
        )
        for slot in group.slots:
            uses[slot] = use

    writers = {access.line.stage for access in trace.accesses if access.writes}
    stages = []
    for stage, slots in enumerate(used):
        order: Order = "unordered" if not ordered[stage] else "atomic" if stage in writers else "parallel"
        stages.append(StagePlan(order, tuple(sorted(slots))))
    for section, blame in sections:
        for stage in section.stages:
            stages[stage] = (
                StagePlan("in order", stages[stage].tables, blame.line.site, blame.line.stage, blame.why)
                if blame
                else StagePlan("by key", stages[stage].tables)
            )
    flags: dict[str, Any] = {flag: flag in trace.flags for flag in PACKET_FLAGS + ADDRESS_FLAGS}
    return Plan(tuple(stages), tuple(section for section, _ in sections), tuple(uses), **flags)._replace(
        first_writer=0 if trace.escaped else trace.first_writer, whole_writers=trace.whole_writers
    )


def _interpret(effects: Effects, positions: Sequence[Position], folds: bool) -> Trace:
    """A switch's arms are alternatives, as those of an `if` are, so each may have a key of its own."""
    interpreter = Interpreter(effects, folds)
    trace, arriving = interpreter.trace, {0: [interpreter.trace.state]}
    for index, position in enumerate(positions):
        trace.state = merge(arriving.pop(index), symbol())
        earlier, trace.flags = trace.flags, set()
        if position.is_called:
            packets.hand_to_python(trace, effects.names.values)
        else:
            interpreter.run_stage(index, effects.roots[index])
        trace.whole_writers += (index,) * ({"writes_packets", "walks_packets"} <= trace.flags)
        trace.flags |= earlier
        trace.first_writer += "writes_packets" not in trace.flags
        for skips in position.exits:
            arriving.setdefault(index + 1 + skips, []).append(trace.state.copy())
    return trace


def _check_meta(trace: Trace, whole: Trace) -> None:
    known = trace.meta_set | whole.meta_set
    for name, line in trace.meta_read.items():
        if name not in known and not (trace.escaped or whole.escaped):
            raise line.error(f"no stage sets pkt.meta.{name}{suggest(name, known)}")


def _groups(trace: Trace, whole: Trace, count: int, updates: Updates, ordered: Sequence[bool]) -> list[Group]:
    by_slot = [Group({slot}) for slot in range(count)]
    for choice in parts(trace.choices | whole.choices, DATA):
        if choice.kind == "choice":
            met = Group(
                {s for each in choice.args if each.kind == "table" for s in by_slot[each.label[0]].slots}
            )
            for slot in met.slots:
                by_slot[slot] = met
    for access in trace.accesses:
        by_slot[access.slot].accesses.append(access)
    for call in trace.flow_calls:
        for slot in call.flow.columns:
            by_slot[slot].owners.add(call.flow)
    groups = [*dict.fromkeys(by_slot)]
    for group in groups:
        users = group.stages | {call.line.stage for call in trace.flow_calls if call.flow in group.owners}
        group.conflict = updates.conflict(group.accesses)
        group.matters = any(ordered[stage] for stage in users)
        group.ordered = group.matters and group.conflict is not None
    return groups


def _sections(
    trace: Trace, groups: Sequence[Group], sharers: list[set[int]], positions: Sequence[Position]
) -> list[tuple[Section, Blame | None]]:
    """Each, with what keeps it in order. Some stages are already known to share state."""
    racy = {slot for group in groups if group.conflict and not group.ordered for slot in group.slots}
    shared = [group for group in groups if group.accesses and (group.ordered or group.owners)]
    users = {call.flow: set[int]() for call in trace.flow_calls}
    for call in trace.flow_calls:
        users[call.flow].add(call.line.stage)
    for group in shared:
        for flow in group.flows():
            users[flow] |= group.stages
    sections = []
    for stages in spans([*sharers, *users.values(), *(group.stages for group in shared)]):
        state = [group for group in shared if group.accesses[0].line.stage in stages]
        calls = [call for call in trace.flow_calls if call.line.stage in stages]
        lost = [trace.opaque[stage] for stage in stages if stage in trace.opaque]
        if any(positions[stage].is_called for stage in stages):
            lost.append(Blame(Line(stages[-1]), "it shares state with a stage before a batch stage"))
        blame = lost[0] if lost else why_in_order(state, calls, racy)
        section = section_of(stages, state, calls, blame is not None)
        if lost:
            section = section._replace(only_inserts=False, never_inserts=False)
        for is_called, (*part,) in itertools.groupby(stages, lambda stage: positions[stage].is_called):
            if not is_called:
                sections.append((section._replace(start=part[0], stop=part[-1] + 1), blame))
    return sections
