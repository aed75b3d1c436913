"""Makes one row of a stage's steps, which were counted apart."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpupkt._compiler.analysis.plan import strictest
from gpupkt._util.report import StageReport, WorkerReport


def folded(
    rows: Sequence[StageReport], workers: Sequence[WorkerReport], later: Collection[int]
) -> tuple[list[StageReport], list[WorkerReport]]:
    """`later` are the rows of the steps that are not their stage's first."""
    numbers = [*itertools.accumulate((index not in later for index in range(len(rows))), initial=-1)][1:]
    stages = [
        [rows[index] for index in steps]
        for _, steps in itertools.groupby(range(len(rows)), numbers.__getitem__)
    ]
    groups = Counter(group for steps in stages for group in {step.group for step in steps})
    return (
        [_row(steps, groups) if len(steps) > 1 else steps[0] for steps in stages],
        [replace(each, stages=sorted({numbers[index] for index in each.stages})) for each in workers],
    )


def _row(steps: Sequence[StageReport], groups: Counter[int | None]) -> StageReport:
    """A group that has only its steps was not fused with another stage."""
    together = {step.group: step.group_seconds or 0 for step in steps if step.group is not None}
    seconds = sum(step.seconds or 0 for step in steps) + sum(together.values())
    shared = next((group for group in together if groups[group] > 1), None)
    own = [
        step.sampled_seconds if step.group == shared else step.seconds or step.sampled_seconds
        for step in steps
    ]
    return replace(
        steps[0],
        sampled_seconds=None if shared is None or None in own else sum(filter(None, own)),
        seconds=seconds if shared is None else None,
        group=shared,
        group_seconds=None if shared is None else seconds,
        drops=dict(sum((Counter(step.drops) for step in steps), Counter[str]())),
        counters=_summed(steps),
        consumed=sum(step.consumed for step in steps),
        plan=strictest(step.plan for step in steps),
        plan_cause=next(filter(None, (step.plan_cause for step in steps)), None),
        packets_on_core=max(step.packets_on_core for step in steps),
    )


def _summed(steps: Sequence[StageReport]) -> dict[str, int]:
    names = sorted({name for step in steps for name in step.counters})
    return {name: sum(step.counters.get(name, 0) for step in steps) for name in names}
