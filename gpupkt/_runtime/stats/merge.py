"""Adds up the reports of one pipeline's runs on different inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpupkt._runtime.stats.counts import total
from gpupkt._util.report import PortReport, Report, Row, StageReport, WorkerReport, keyed

Key = tuple[str, int]


def merged(reports: Sequence[Report], seconds: float) -> Report:
    stages = _by_name(report.stages for report in reports)
    places = {key: index for index, key in enumerate(stages)}
    return Report(
        device=_each_once(report.device for report in reports),
        device_detail=_each_once(report.device_detail for report in reports),
        seconds=seconds,
        rx=total(report.rx for report in reports),
        tx=total(report.tx for report in reports),
        created=sum(report.created for report in reports),
        consumed=sum(report.consumed for report in reports),
        missed=sum(report.missed for report in reports),
        missed_is_exact=all(report.missed_is_exact for report in reports),
        sent_is_exact=all(report.sent_is_exact for report in reports),
        drops=_added(report.drops for report in reports),
        stages=list(map(_stage, stages.values())),
        inputs=list(map(_port, _by_name(report.inputs for report in reports).values())),
        outputs=list(map(_port, _by_name(report.outputs for report in reports).values())),
        warnings=[warning for report in reports for warning in report.warnings],
        interrupted=any(report.interrupted for report in reports),
        workers=[worker for report in reports for worker in _workers(report, places)],
    )


def _workers(report: Report, places: Mapping[Key, int]) -> list[WorkerReport]:
    """The report's workers, with the places that their stages have among the merged rows."""
    moved = [places[key] for key in keyed(report.stages)]
    return [replace(each, stages=[moved[row] for row in each.stages]) for each in report.workers]


def _by_name(tables: Iterable[Sequence[Row]]) -> dict[Key, list[Row]]:
    """A name's second row in one report goes with its second in the others."""
    groups: dict[Key, list[Row]] = {}
    for rows in tables:
        for key, row in keyed(rows).items():
            groups.setdefault(key, []).append(row)
    return groups


def _port(rows: list[PortReport]) -> PortReport:
    traffic = total(rows)
    return PortReport(traffic.packets, traffic.bytes, rows[0].name, _added(row.counters for row in rows))


def _stage(rows: list[StageReport]) -> StageReport:
    """It has a time only if every run timed it in the same way."""
    traffic, together = total(rows), _time([row.group_seconds for row in rows])
    return StageReport(
        traffic.packets,
        traffic.bytes,
        rows[0].name,
        _time([row.seconds for row in rows]),
        _added(row.drops for row in rows),
        sum(row.consumed for row in rows),
        _added(row.counters for row in rows),
        None if together is None else rows[0].group,
        together,
        rows[0].plan,
        rows[0].plan_cause,
        sum(row.packets_on_core for row in rows),
        rows[0].arms,
        _time([row.sampled_seconds for row in rows]),
    )


def _time(times: list[float | None]) -> float | None:
    return None if None in times else sum(filter(None, times))


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    sums = Counter[str]()
    for each in counts:
        sums.update(each)
    return dict(sums)


def _each_once(texts: Iterable[str]) -> str:
    return ", ".join(filter(None, dict.fromkeys(texts)))
