"""The HTML report of one run."""

from __future__ import annotations

import json
from collections.abc import Sequence

from gpupkt._bench.reports.markup import document, element, section, table
from gpupkt._bench.reports.text import counts, figure, spread, stage_times, tally
from gpupkt._bench.results import Result, Results

METHOD = (
    "Rates count whole packets that left the stages: the median of the repeats, then their range. "
    "Latency runs from the sender's making a packet to its leaving the stages, so at full load it is mostly "
    "time in queues. Circling mbufs have no sender: the pipeline feeds itself, and latency is a lap."
)
TITLES = (
    "cell",
    "NIC",
    "Mpps",
    "Gb/s",
    "dropped",
    "µs: median",
    "90%",
    "99%",
    "99.9%",
    "most",
    "ns a packet",
)


def page(results: Results, pictures: Sequence[str]) -> str:
    measured = [result for result in results.cells if result.mpps]
    groups = dict.fromkeys(result.cell.group for result in results.cells)
    parts = [element("p", f"{tally(results)}, on {results.environment.get('device', 'an unknown device')}.")]
    if not any(result.nic for result in measured):
        parts.append(f"<p>{element('strong', 'No NIC was in the path of any figure.')}</p>")
    parts += [element("p", METHOD), section("Plots", *pictures)]
    for group in groups:
        rows = [(result.status, _row(result)) for result in results.cells if result.cell.group == group]
        parts.append(section(group, table(TITLES, rows)))
    checks = [
        (r.status, [r.cell, r.device, r.path, r.check or r.reason, counts(r.drops), "; ".join(r.warnings)])
        for r in measured
    ]
    steps = [
        (
            "ok" if step.passed else "skipped",
            [r.cell, figure(step.offered_mpps), figure(step.mpps), step.dropped],
        )
        for r in results.cells
        for step in r.search
    ]
    wires = [("", [r.cell, end, counts(found)]) for r in measured for end, found in r.wire.items()]
    settings = [("", [key, json.dumps(value, default=str)]) for key, value in results.settings.items()]
    parts += [
        section(
            "Paths and checks", table(["cell", "device", "path", "checked", "drops", "warnings"], checks)
        ),
        section("Searches for no loss", table(["cell", "Mpps offered", "reached", "dropped"], steps)),
        section("Wire counters", table(["cell", "end", "what the device counted"], wires)),
        section("Environment", table(["", ""], [("", pair) for pair in results.environment.items()])),
        section("Settings", table(["", ""], settings)),
    ]
    return document(results.name, parts)


def _row(result: Result) -> list[object]:
    if result.status != "ok":
        return [result.cell, f"{result.status}: {result.reason}"]
    latencies = [
        figure(getattr(result.latency_us, key, None)) for key in ("p50", "p90", "p99", "p999", "max")
    ]
    rates = spread(result.mpps), spread(result.gbps)
    dropped = f"{result.dropped:,} of {result.sent:,}" if result.dropped else "0"
    return [result.cell, "yes" if result.nic else "no", *rates, dropped, *latencies, stage_times(result)]
