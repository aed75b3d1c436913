"""Puts a run's report together, at its end or during it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpupkt._ports.fit.fit import Cuts
from gpupkt._runtime.stats import losses
from gpupkt._runtime.stats.counts import SegmentCounts, total
from gpupkt._runtime.stats.link_types import unknown_links
from gpupkt._runtime.stats.steps import folded
from gpupkt._util.report import PortReport, Report, StageReport, WorkerReport

if TYPE_CHECKING:
    from gpupkt._ports.base import Port
    from gpupkt._ports.wiring import Wiring
    from gpupkt._runtime.segment import Segment
    from gpupkt._runtime.stream import Stream


class PortCounts(NamedTuple):
    """What the ports themselves know. All but `missed` waits for the end."""

    missed: Sequence[int] = ()  # by RX queue
    counters: Mapping[Port, dict[str, int]] = {}
    unsent: Mapping[Port, list[tuple[int, int]]] = {}


def report_of(
    wiring: Wiring,
    segments: Sequence[Segment],
    stream: Stream | None,
    ports: PortCounts,
    seconds: float,
    running: bool = False,
    failed: bool = False,
) -> Report:
    counts = [SegmentCounts(segment, running) for segment in reversed(segments)][::-1]
    ingress, last = counts[0], counts[-1]
    stages, ended_here = _stage_rows(segments[0], counts, stream, running)
    workers = [*_workers(segments[0], [port.name for port in wiring.inputs], 0, seconds)]
    later = _later_steps(segments[0], 0)
    if last is not ingress:  # its input is the row before its own
        first = len(stages) - len(last.stage_rows())
        workers += _workers(segments[-1], [stages[first - 1].name], first, seconds)
        later |= _later_steps(segments[-1], first)
    missed = [0] * len(wiring.inputs)
    for config, count in zip(segments[0].configs, ports.missed, strict=False):
        missed[config.input] += count
    found = [*losses.of_inputs(wiring.inputs, missed)]
    found += unknown_links(segments[0], [port.name for port in wiring.inputs])
    found += [loss for each in counts for loss in each.losses()]
    if stream:
        found += stream.losses(stages)
    inputs, outputs, unsent = [], [], dict(ports.unsent)
    for index, port in enumerate(wiring.inputs):
        received = ingress.received(index)
        inputs.append(PortReport(received.packets, received.bytes, port.name, ports.counters.get(port, {})))
    cuts = {port: port.fit.result() for port in wiring.outputs if port.fit}
    pieces = sum(cut.added.packets for cut in cuts.values())
    for index, port in enumerate(wiring.outputs):
        cut = cuts.pop(port, Cuts())
        sent, dropping = last.output_rows(index, unsent.pop(port, []), cut.added)
        own = ({} if port in wiring.inputs else ports.counters.get(port, {})) | dict(cut.counters)
        pacing = port.pace.result() if port.pace and port in ports.counters else None
        outputs.append(dataclasses.replace(sent, counters=own | sent.counters, pacing=pacing))
        stages += dropping
        found += [
            loss for row in dropping for loss in losses.of_output(row, port.when_full == "drop", failed)
        ]
    stages, workers = folded(stages, workers, later)
    return Report(
        device=segments[0].device.name,
        device_detail=segments[0].device.detail,
        seconds=seconds,
        rx=total(inputs),
        tx=total(outputs),
        created=pieces
        + sum(each.created for each in counts)
        + (0 if last is ingress else last.received().packets),
        consumed=ended_here + sum(stage.consumed for stage in stages),
        missed=sum(missed),
        missed_is_exact=all(port.missed_is_exact for port in wiring.inputs),
        sent_is_exact=all(port.sent_is_exact for port in wiring.outputs),
        drops=dict(sum((Counter(stage.drops) for stage in stages), Counter[str]())),
        stages=stages,
        inputs=inputs,
        outputs=outputs,
        warnings=[warning for port in wiring.ports for warning in port.warnings] + [*map(str, found)],
        interrupted=False,
        workers=workers,
    )


def _later_steps(segment: Segment, first_row: int) -> set[int]:
    return {row for row, each in enumerate(segment.device.program.positions, first_row) if each.continues}


def _workers(
    segment: Segment, inputs: Sequence[str], first_row: int, seconds: float
) -> Iterator[WorkerReport]:
    rows = list(range(first_row, first_row + segment.device.program.stages))
    for config, worker in zip(segment.configs, segment.workers, strict=True):
        clock, phases = worker.clock, worker.clock.seconds()
        phases["stopped"] = max(seconds - sum(phases.values()), 0)
        yield WorkerReport(
            inputs[config.input], config.batch_size, clock.batches, clock.packets, phases, clock.doing, rows
        )


def _stage_rows(
    segment: Segment, counts: Sequence[SegmentCounts], stream: Stream | None, running: bool
) -> tuple[list[StageReport], int]:
    """The rows, and how many packets passed every stage and had no output to go to."""
    ingress, *rest = counts
    rows = ingress.stage_rows()
    if stream:
        last = segment.device.program.stages - 1
        rows[last : last + 1] = stream.rows(rows[last], ingress.passed(), running)
    for egress in rest:
        first = len(segment.device.program.groups) + 1  # the batch stages may be one too
        rows += [
            row if row.group is None else dataclasses.replace(row, group=first + row.group)
            for row in egress.stage_rows()
        ]
    return rows, sum(each.ended_here() for each in (rest if stream else counts))
