"""Adds up one segment's counts into a report's rows.

Workers count only what came in and where each packet ended, so what reached a stage is what the earlier
ones let through. That keeps per-stage counts exact and free, even where stages are fused. Only a switch
counts for itself, what takes each of its arms.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpupkt._packet.verdict_codes import CONSUMED, DIVERTED, FIXED_NAMES, GROWN, MAX_NAMES, SENT, SPILLED
from gpupkt._runtime.stats.losses import FAULTS, Loss, of_stage
from gpupkt._runtime.stats.sampling import shares_of
from gpupkt._util.report import PortReport, StageReport, Traffic

if TYPE_CHECKING:
    from gpupkt._runtime.segment import Segment


def total(parts: Iterable[Traffic]) -> Traffic:
    parts = list(parts)
    return Traffic(sum(part.packets for part in parts), sum(part.bytes for part in parts))


class SegmentCounts:
    """It may be taken during a run. Packets' ends are read before their beginnings, so none ends unbegun."""

    def __init__(self, segment: Segment, running: bool) -> None:
        self._segment, self._running, slow_path = segment, running, segment.slow_path
        senders = [*segment.tx_dispatches, *([slow_path.tx_dispatch] if slow_path else [])]
        self._tx_queues = [[tx_queue.counts() for tx_queue in each.tx_queues] for each in senders]
        self._slow = slow_path.counts() if slow_path else None
        self.clones = [sum(each.clones_to(n) for each in segment.hooks) for n in range(len(segment.outputs))]
        self.created = sum(self.clones) + (slow_path.tx_dispatch.packets if slow_path else 0)
        self._strings = segment.device.program.effects.names.texts()
        counts = [tx_dispatch.counts(len(self._strings)) for tx_dispatch in segment.tx_dispatches]
        self._dispatched = [Traffic(packets, size) for packets, size, _ in counts]
        self._verdict_counts = np.sum([each for *_, each in counts], axis=0).reshape(-1, MAX_NAMES, 2)
        self._counters = segment.device.counters.copy()
        if segment.batch_calls:
            self._counters[:, :, GROWN] += [each.grown for each in segment.batch_calls.columns]

    def received(self, input: int | None = None) -> Traffic:
        workers = [
            number for number, config in enumerate(self._segment.configs) if input in (config.input, None)
        ]
        dispatched = total(self._dispatched[number] for number in workers)
        return Traffic(dispatched.packets, dispatched.bytes - int(self._counters[workers, :, GROWN].sum()))

    def passed(self) -> Traffic:
        """What got through every stage."""
        dispatched, (packets, size) = total(self._dispatched), self._verdict_counts.sum(axis=(0, 1)).tolist()
        return Traffic(dispatched.packets - packets, dispatched.bytes - size)

    def ended_here(self) -> int:
        """The packets that passed every stage and had no output to go to."""
        return 0 if self._segment.outputs else sum(tx_queues[0][0] for tx_queues in self._tx_queues)

    def stage_rows(self) -> list[StageReport]:
        device, reached, rows = self._segment.device, self.received(), []
        seconds = np.sum([executor.seconds() for executor in self._segment.executors], axis=0).tolist()
        if not device.stage_names and self._verdict_counts.any():
            return [
                StageReport(
                    reached.packets, reached.bytes, "in", None, self._named(self._verdict_counts[0, :, 0])
                )
            ]
        traffic = self._reaching()
        for number, group in enumerate(device.program.groups):
            if len(group) == 1:
                rows.append(self._stage_row(group[0], traffic[group[0]], seconds[number], None, None))
                continue
            shares = shares_of(group, seconds[number], self._counters.sum(axis=0), device.seconds_on_core())
            rows += [
                replace(self._stage_row(n, traffic[n], None, number, seconds[number]), sampled_seconds=share)
                for n, share in zip(group, shares, strict=True)
            ]
        if self._segment.batch_calls:
            rows = self._segment.batch_calls.amended(rows)
        if not (self._slow and self._segment.slow_path):
            return rows
        return self._segment.slow_path.amended(
            rows, self._slow, self._verdict_counts[:, DIVERTED, 0].tolist(), self._running
        )

    def losses(self) -> Iterator[Loss]:
        """What the stages lost unasked."""
        program, rows = self._segment.device.program, self.stage_rows()
        if not program.stages:
            yield from (loss for row in rows[:1] for loss in of_stage(row, {}))
        for index, row in enumerate(rows[: program.stages]):
            sites = self._counters[:, index, MAX_NAMES:].max(axis=0).tolist()
            codes = {reason: FIXED_NAMES.index(reason) for reason in row.drops if reason in FAULTS}
            yield from of_stage(row, {r: program.fault_line(index, n, sites[n]) for r, n in codes.items()})
            for count, limit in zip(self._rows_lost(index), ("capacity", "per_packet"), strict=True):
                if count:
                    yield Loss(count, "record", row.name, f"lost: they were past the records' {limit}")

    def output_rows(
        self, index: int, unsent: Sequence[tuple[int, int]], added: Traffic
    ) -> tuple[PortReport, list[StageReport]]:
        """What an output sent, and a stage's row for it if it dropped any. It made `added` itself."""
        name, tx_queues = self._segment.outputs[index].name, [each[index] for each in self._tx_queues]
        packets = added.packets + sum(tx_queue[0] for tx_queue in tx_queues)
        size = added.bytes + sum(tx_queue[1] for tx_queue in tx_queues)
        counters = dict(+Counter(copies=self.clones[index]))
        sent = PortReport(
            packets - sum(n for n, _ in unsent), size - sum(n for _, n in unsent), name, counters
        )
        drops = Counter({"output_failed": packets - sent.packets})
        for *_, losses in tx_queues:
            for reason, (lost, lost_size) in losses.items():
                drops[reason] += lost
                packets, size = packets + lost, size + lost_size
        return sent, [StageReport(packets, size, f"out {name}", None, dict(+drops))] if +drops else []

    def _reaching(self) -> list[Traffic]:
        """What reached each stage. Where arms rejoin, their counters cancel out."""
        received, found = self.received(), []
        arriving: defaultdict[int, NDArray[np.int64]] = defaultdict(lambda: np.zeros(2, np.int64))
        arriving[0] += received.packets, received.bytes
        for index, position in enumerate(self._segment.device.program.positions):
            # During a run, a switch's counters are not read at the same moment as the verdicts.
            found.append(Traffic(*arriving[index].clip(0).tolist()))
            counters = self._counters[:, index].sum(axis=0)
            leaving = arriving[index] - self._verdict_counts[index].sum(axis=0, dtype=np.int64)
            leaving[1] += counters[GROWN]
            for arm in position.arms:
                if arm.skips is not None:
                    taken = counters[[*map(self._strings.index, arm.counters)]]
                    arriving[index + 1 + arm.skips] += taken
                    leaving -= taken
            arriving[index + 1 + position.skips] += leaving
        return found

    def _stage_row(
        self, index: int, reached: Traffic, alone: float | None, group: int | None, together: float | None
    ) -> StageReport:
        device, strings = self._segment.device, self._strings
        drops = self._named(self._verdict_counts[index, :, 0])
        counted = self._named(self._counters[:, index].sum(axis=0))
        counted.pop(strings[GROWN], 0)
        counted.pop(strings[SPILLED], 0)
        drops.pop(strings[DIVERTED], 0)
        position = device.program.positions[index]
        for arm in position.arms:
            counted[arm.name], _ = (counted.pop(name, 0) for name in arm.counters)
        lost = sum(self._rows_lost(index))
        counted |= +Counter({"sent_at_once": drops.pop(strings[SENT], 0), "records_lost": lost})
        consumed, name = drops.pop(strings[CONSUMED], 0), device.stage_names[index]
        for reason in upkeep.drops if (upkeep := device.upkeeps[index]) else ():
            if gone := min(counted.pop(reason, 0), consumed):  # a running batch's verdicts come later
                drops[reason], consumed = drops.get(reason, 0) + gone, consumed - gone
        plan = device.program.plan.stages[index].order, device.program.slow_line(index) or None
        timed = reached.packets, reached.bytes, name, alone, drops, consumed, counted, group, together
        return StageReport(*timed, *plan, device.packets_on_core(index), [*position.within])

    def _rows_lost(self, stage: int) -> list[int]:
        return [*map(sum, zip(*(each.rows_lost(stage) for each in self._segment.hooks), strict=True))]

    def _named(self, counts: NDArray[np.integer]) -> dict[str, int]:
        codes = np.flatnonzero(counts[: len(self._strings)]).tolist()
        return dict(sorted((self._strings[code], int(counts[code])) for code in codes))
