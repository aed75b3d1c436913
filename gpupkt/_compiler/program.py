"""A pipeline's packet stages, ready to be compiled for any device."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpupkt._compiler.analysis import sites
from gpupkt._compiler.analysis.effects import Effects, Function
from gpupkt._compiler.analysis.fingerprint import fingerprint
from gpupkt._compiler.analysis.plan import Plan, Section, TableUse
from gpupkt._compiler.analysis.positions import Position
from gpupkt._compiler.analysis.reach import reachable
from gpupkt._compiler.cache import cached
from gpupkt._compiler.dispatch import Step
from gpupkt._compiler.reorder_keys import Copying, value_slots
from gpupkt._packet.extras import serial
from gpupkt._packet.header import Header
from gpupkt._packet.state import MAX_VALUES
from gpupkt._packet.verdict_codes import MAX_STAGES
from gpupkt._tables.patterns import StreamScanner
from gpupkt._tables.records import Records
from gpupkt._util.errors import CompileError, InputError


class Program:
    """The stages, and the groups that they run in. Each group becomes one function or kernel."""

    def __init__(
        self,
        functions: Sequence[Step],
        fused: bool,
        look_aheads: Mapping[int, Step] | None = None,
        copying: Copying | None = None,
        ordered: Sequence[bool] | None = None,
        on_gpu: bool = False,
        positions: Sequence[Position] | None = None,
        has_outputs: bool = False,
    ) -> None:
        """`look_aheads` are by their stage's index. They run only where it begins a group, on the CPU.

        With `copying`, the last stage hands packets to a stream.
        """
        if len(functions) > MAX_STAGES:
            raise InputError(f"a pipeline can have at most {MAX_STAGES} stages, not {len(functions)}")
        look_aheads = look_aheads or {}
        looks = len(look_aheads)
        changes = plan_for(Effects(list(look_aheads.values())), [True] * looks, [Position()] * looks)
        if changes.writes_packets or any(use.written for use in changes.tables):
            raise InputError("a stage's look_ahead may read packets and tables, but not change them")
        self.stages = len(functions)
        self.positions = positions or [Position()] * self.stages
        self.effects = Effects([*functions, *look_aheads.values()])
        self.copying = copying
        self.updated = any(table.takes_updates for table in self.effects.tables)
        self.growing = [*dict.fromkeys(table.growth for table in self.effects.tables if table.growth)]
        self.numbers_packets = any(
            node.original is serial or (isinstance(node, Function) and "random" in node.attributes)
            for node in reachable(self.effects.roots)
        )
        self.records = self.effects.objects(Records)
        self.has_headers = bool(self.effects.objects(Header))
        self.scanners = self.effects.objects(StreamScanner)
        self.value_rows = max(
            [len(self.effects.names.values), *(MAX_VALUES + each.scratch_words for each in self.scanners)]
        )
        self.record_words = sum(records.words_per_packet for records in self.records)
        self.reorder_keys = value_slots(self.effects.names, copying) if copying else ()
        # For a stage's index, its look-ahead's place among the roots
        self.look_aheads = {index: self.stages + n for n, index in enumerate(look_aheads)}
        for root in self.effects.roots:
            if not isinstance(root, Function):
                raise InputError(f"a stage's build method must return a function, not {root.original!r}")
        self.plan = plan_for(
            self.effects, [True] * self.stages if ordered is None else ordered, self.positions
        )
        self.calls, self._has_outputs = self._called_groups(), has_outputs
        if any(map(self.passes_on, self.calls)):
            self.plan = self.plan._replace(writes_packets=True, moves_addresses=True)
        self.effects.follow(self.plan)
        self._refuse_overlaps()
        self.core = self._core_stages(fused) if on_gpu else range(0)
        # Any batch can go to any device.
        self.is_stateless = not (self.has_state(range(self.stages)) or self.records or self.calls or copying)
        before, after = range(self.core.start), range(self.core.stop, self.stages)
        parts = [before, self.core, after] if fused else [*self.apart(before), self.core, *self.apart(after)]
        edges = {edge for group in self.calls for edge in (group.start, group.stop)}
        starts = {each.start for each in parts if each} - {
            n for group in self.calls for n in group[1:]
        } | edges
        self.groups = [*itertools.starmap(range, itertools.pairwise(sorted(starts | {self.stages})))]
        self.compiled_groups = [group for group in self.groups if group not in self.calls]
        self.linkers: dict[str, Any] = {}

    def apart(self, stages: range) -> list[range]:
        """Each stage by itself, except where they are in one section or one call."""
        together = [*(section.stages for section in self.plan.sections), *self.calls]
        inner = {index for group in together for index in group[1:]}
        starts = [index for index in stages if index not in inner]
        return [*map(range, starts, [*starts[1:], stages.stop])]

    def passes_on(self, call: range) -> bool:
        """Whether anything gets the packets after these batch stages."""
        return self._has_outputs or call.stop < self.stages

    def _called_groups(self) -> list[range]:
        """The batch stages, together where they follow one another in one arm."""
        neighbours = itertools.groupby(
            range(self.stages), lambda n: (self.positions[n].is_called, self.positions[n].within)
        )
        runs = [[*indexes] for (is_called, _), indexes in neighbours if is_called]
        return [range(run[0], run[-1] + 1) for run in runs]

    def sections_in(self, group: range) -> list[Section]:
        return [section for section in self.plan.sections if section.start in group]

    def slots_of(self, stages: range) -> set[int]:
        return {slot for index in stages for slot in self.plan.stages[index].tables}

    def written_by(self, stages: range) -> set[int]:
        """The slots of the tables that these stages use, and that any stage writes."""
        return {slot for slot in self.slots_of(stages) if self.plan.tables[slot].written}

    def has_state(self, group: range) -> bool:
        return bool(self.written_by(group) or self.sections_in(group))

    @property
    def is_in_order(self) -> bool:
        return any(section.in_order for section in self.plan.sections)

    @property
    def orders_keys(self) -> bool:
        """Whether all the packets of some section wait for the earlier ones of their keys."""
        return any(not (section.commutes or section.in_order) for section in self.plan.sections)

    def _refuse_overlaps(self) -> None:
        """The plan takes different tables for different memory, and so does a GPU."""
        tables, every = self.effects.tables, range(self.stages)
        for slot, other in itertools.product(self.written_by(every), self.slots_of(every)):
            if slot != other and np.may_share_memory(tables[slot].array, tables[other].array):
                stage = next(index for index in every if slot in self.plan.stages[index].tables)
                raise CompileError(
                    f"{sites.describe(self.effects.roots[stage], 0)}: {tables[slot]!r} is written, and "
                    f"overlaps {tables[other]!r}: index one array, and not views of it"
                )

    def _core_stages(self, fused: bool) -> range:
        """What a GPU may leave to its worker's core: stages in order, or by key when that is slow.

        A written table is used on one side only, and so is the ring that records spill into.
        """
        if not (self.is_in_order or (self.plan.sections and fused and not self.calls)):
            return range(0)
        if self.records or not self.is_in_order:
            return range(self.stages - bool(self.copying))
        core = range(self.plan.sections[0].start, self.plan.sections[-1].stop)
        while True:
            written = self.written_by(core)
            users = [n for n, stage in enumerate(self.plan.stages) if n in core or written & {*stage.tables}]
            if len(core) == users[-1] + 1 - users[0]:
                return core
            core = range(users[0], users[-1] + 1)

    def slow_line(self, stage: int) -> str:
        """Why a stage runs in order, and the line that causes it."""
        plan = self.plan.stages[stage]
        if plan.order != "in order":
            return ""
        return ": ".join(filter(None, [plan.why, sites.describe(self.effects.roots[plan.blamed], plan.site)]))

    def fault_line(self, stage: int, reason: int, site: int) -> str | None:
        """Where a stage's latest fault of some reason was. Only compiled code gives a site."""
        return self.effects.names.causes.get((stage, reason)) or sites.describe(
            self.effects.roots[stage], site
        )


def plan_for(effects: Effects, ordered: Sequence[bool], positions: Sequence[Position]) -> Plan:
    def make() -> bytes:
        from gpupkt._compiler.planner import make_plan

        return pickle.dumps(make_plan(effects, ordered, positions))

    if not ordered:
        return Plan(tables=(TableUse(),) * len(effects.tables))
    key = (
        fingerprint(effects.roots, effects.names.values),
        *ordered,
        *((each.exits, each.is_called) for each in positions),
    )
    plan: Plan = pickle.loads(cached(key, make))
    return plan
