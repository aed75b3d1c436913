"""A report as tables, for a terminal of 100 columns or for Jupyter."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gpupkt._util.formatting import html_table, printable, short_names, text_table
from gpupkt._util.report_times import phase_seconds, sampled, shares, timed

if TYPE_CHECKING:
    from gpupkt._util.report import Report, StageReport, Traffic

AnyReport = TypeVar("AnyReport", bound="Report")

COLUMNS = 100
NAME_COLUMNS = 26
HEADS = ("stage", "packets", "Mpps", "Gb/s", "ns/packet", "max Mpps", "busy")


class Line(NamedTuple):
    cells: tuple[str, ...]
    notes: list[str]  # each is kept on one line


def as_text(report: Report) -> str:
    report = shortened(report)
    lines = [f"packet {number}: {each}\n" for number, each in enumerate(report.trace, 1)]
    lines.append(f"device: {report.device}" + (f" ({report.device_detail})" if report.device_detail else ""))
    rows = [Line(HEADS, []), *_stage_lines(report)]
    table = text_table([row.cells for row in rows], "<>>>>>>").splitlines()
    for text, row in zip(table, rows, strict=True):
        lines += _with_notes(text.ljust(len(table[0])), row.notes)
    lines += _footnotes(report)
    lines += [f"paced {port.name!r}: {port.pacing}" for port in report.outputs if port.pacing]
    causes = {stage.plan_cause: stage.name for stage in reversed(report.stages) if stage.plan_cause}
    lines += [printable(f"{name} runs in order: {cause}") for cause, name in reversed(causes.items())]
    lines += ["", text_table(_worker_rows(report), "<>>>>>>>")]
    lines += textwrap.wrap(printable(_bottleneck(report)), COLUMNS, break_on_hyphens=False)
    return "\n".join([*lines, _totals(report)])


def as_html(report: Report) -> str:
    report = shortened(report)
    stages = [(*line.cells, " ".join(line.notes)) for line in _stage_lines(report)]
    heads, *workers = _worker_rows(report)
    caption = ". ".join([f"{_totals(report)} on {report.device}", *_footnotes(report)])
    return html_table((*HEADS, ""), stages, caption) + html_table(heads, workers, _bottleneck(report))


def shortened(report: AnyReport) -> AnyReport:
    """The same, with names that fit a table."""
    dropping = {f"out {port.name}": port.name for port in report.outputs}  # the rows of outputs' drops
    names = [port.name for port in report.inputs + report.outputs] + [row.name for row in report.stages]
    short = short_names([dropping.get(name, name) for name in names], NAME_COLUMNS)
    short |= {row: f"out {short[port]}" for row, port in dropping.items()}
    return replace(
        report,
        inputs=[replace(port, name=short[port.name]) for port in report.inputs],
        outputs=[replace(port, name=short[port.name]) for port in report.outputs],
        stages=[replace(stage, name=short[stage.name]) for stage in report.stages],
        workers=[replace(each, input=short.get(each.input, each.input)) for each in report.workers],
    )


def cost_cells(row: StageReport | None, seconds: float) -> tuple[str, str, str]:
    """The columns ns/packet, max Mpps and busy, for what was `timed` during so many seconds."""
    if row is None or row.seconds is None:
        return "", "", ""
    return (
        "" if row.ns_per_packet is None else _nanoseconds(row.ns_per_packet),
        "" if row.max_pps is None else f"{row.max_pps / 1e6:,.3f}",
        f"{row.seconds / seconds:.0%}",
    )


def own_cost_cells(row: StageReport, seconds: float, earlier: StageReport | None = None) -> tuple[str, ...]:
    """Those of a fused stage, which are marked as sampled."""
    return tuple(cell and f"~{cell}" for cell in cost_cells(sampled(row, earlier), seconds))


def rate_cells(packets: int, size: int, seconds: float) -> tuple[str, str]:
    """The columns Mpps and Gb/s."""
    return f"{packets / seconds / 1e6:,.3f}", f"{size * 8 / seconds / 1e9:,.2f}"


def _nanoseconds(time: float) -> str:
    return f"{time:,.{int(time < 1000)}f}"


def _stage_lines(report: Report) -> list[Line]:
    seconds, times = max(report.seconds, 1e-9), timed(report.stages)

    def line(name: str, traffic: Traffic, cost: StageReport | None, notes: list[str]) -> Line:
        rates = rate_cells(traffic.packets, traffic.bytes, seconds)
        costs = own_cost_cells(cost, seconds) if cost and cost.seconds is None else cost_cells(cost, seconds)
        return Line((name, f"{traffic.packets:,}", *rates, *costs), notes)

    lines = [
        line(f"in  {port.name}", port, None, _listed("counted", port.counters)) for port in report.inputs
    ]
    for index, stage in enumerate(report.stages):
        if stage.group is not None and index in times:
            lines.append(line("fused:", stage, times[index], []))
        lines.append(line(stage.indented, stage, stage, _notes(stage)))
    return lines + [
        line(f"out {port.name}", port, None, _listed("counted", port.counters)) for port in report.outputs
    ]


def _footnotes(report: Report) -> list[str]:
    is_sampled = any(stage.sampled_seconds is not None for stage in report.stages)
    rest = "; the rest of that went on moving packets" * report.device.startswith("cuda")
    return [f"~ is a sampled share of the fused time{rest}"] * is_sampled


def _notes(stage: StageReport) -> list[str]:
    plan = f"{stage.plan}, on the core" if stage.packets_on_core else stage.plan
    parts = [
        [f"in {arm}" for arm in stage.arms[-1:]],
        [plan] if plan else [],
        _listed("dropped", stage.drops),
    ]
    parts += [[f"consumed {stage.consumed:,}"] * bool(stage.consumed), _listed("counted", stage.counters)]
    notes: list[str] = []
    for part in filter(None, parts):
        notes = [*notes[:-1], *(f"{last};" for last in notes[-1:]), *part]
    return notes


def _listed(title: str, counts: dict[str, int]) -> list[str]:
    items = [f"{name} {count:,}" for name, count in counts.items() if count]
    return [
        f"{title}: " * (number == 1) + item + "," * (number < len(items))
        for number, item in enumerate(items, 1)
    ]


def _with_notes(row: str, notes: list[str]) -> list[str]:
    """Notes that do not fit beside their row go under it."""
    notes = [*map(printable, notes)]
    if len(beside := f"{row}  {' '.join(notes)}".rstrip()) <= COLUMNS:
        return [beside]
    lines = [row.rstrip()]
    for note in notes:
        if len(lines) == 1 or len(f"{lines[-1]} {note}") > COLUMNS:
            lines.append("   ")
        lines[-1] += f" {note}"
    return lines


def _worker_rows(report: Report) -> list[tuple[str, ...]]:
    count, phases = len(report.workers), phase_seconds(report.workers)
    rows = [
        (f"{count:,} worker" + "s" * (count != 1), *phases, "all"),
        ("time", *(f"{share:.1%}" for share in shares(phases).values()), f"{sum(phases.values()):,.3f} s"),
    ]
    if report.rx.packets:
        costs = (spent * 1e9 / report.rx.packets for spent in (*phases.values(), sum(phases.values())))
        rows.append(("ns/packet", *map(_nanoseconds, costs)))
    return rows


def _bottleneck(report: Report) -> str:
    return f"bottleneck: {report.bottleneck() or 'none; the workers waited for packets'}"


def _totals(report: Report) -> str:
    totals = {"received": report.rx.packets, "created": report.created, "sent": report.tx.packets}
    totals |= {"consumed": report.consumed, "dropped": report.dropped}
    bounds = {} if report.sent_is_exact else {"sent": "at most ", "dropped": "at least "}
    shown = [
        f"{bounds.get(what, '')}{n:,} {what}"
        for what, n in totals.items()
        if n or what in ("received", "sent", "dropped")
    ]
    if report.missed:
        shown.append(
            f"{report.missed:,} missed" if report.missed_is_exact else f"at least {report.missed:,} missed"
        )
    elif not report.missed_is_exact:
        shown.append("perhaps some missed")
    return f"{', '.join(shown)} in {report.seconds:.3f} s" + " (interrupted)" * report.interrupted
