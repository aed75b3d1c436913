"""Loss that the user did not ask for: a warning for each kind, and a failure if all was lost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpupkt._ports.base import Port
from gpupkt._util.errors import RunError
from gpupkt._util.formatting import printable
from gpupkt._util.report import Report, StageReport

FAULTS = {
    "out_of_bounds": "the stage went outside the packet or a table, or read a layer that the packet lacks",
    "division_by_zero": "the stage divided by zero",
    "exception": "the stage raised an exception",
    "no_such_output": "the stage named an output that the pipeline lacks",
    "no_room": "there was no room to resize or copy them",
}
# A stage's own reasons are what it was asked for, and the engine's others come with the run's error.
DROPS = FAULTS | {
    "no_buffer": "a shared mbuf had to be copied, and the pool was empty",
    "incomplete_datagram": "the other fragments of their datagrams did not come in time",
    "evicted_datagram": "their datagrams had to make room before they were complete; more memory would help",
    "cut_fragment": "a capture cut them short, so their datagrams cannot be put together",
    "unconvertible": "they hold nothing that Ethernet carries, or their link type is not understood",
}
OUTPUT_DROPS = {
    "output_full": "the output did not take them in time",
    "output_failed": "the output failed before they had left",
    "link_down": "its link was down",
}
COUNTED = {
    "flows_refused": "found no room for a new flow, since a flow table was at its limit",
    "pieces_evicted": "displaced what others had left, so matches across packets may have been missed; "
    "a higher limit would keep more",
    "past_reach": "may have completed a match that was missed, since its bytes were no longer kept; "
    "a longer reach would keep more",
    "unseen": "passed, and may carry others that no rule saw: in an A-MSDU, or behind MPLS",
    "over_budget": "did not reach the slow path, since they were past its budget",
}
MISSED = "missed: they came faster than the port was read, or as the run ended"
# What the library's stages call a packet that they cannot read
UNREADABLE = ("wrong_link_type", "not_ethernet", "unconvertible", "not_ip", "bad_header", "foreign")
UNREADABLE_ESP = ("not_esp", "wrong_spi", "bad_tag")
UNUSABLE = (*FAULTS, *UNREADABLE, *UNREADABLE_ESP, "short_packet", "long_packet", "misaligned")


class Loss(NamedTuple):
    amount: int
    unit: str  # packet or record
    row: str  # in the report
    what: str
    exact: bool = True  # or else `amount` is a lower bound

    def __str__(self) -> str:
        amount = f"{self.amount:,}" if self.exact else f"at least {self.amount:,}"
        return printable(f"{self.row}: {amount} {self.unit}{'s' * (self.amount != 1)} {self.what}")


def dropped(row: StageReport, causes: Mapping[str, str]) -> Iterator[Loss]:
    """A row's drops for the reasons that have a cause."""
    for reason, count in row.drops.items():
        if reason in causes:
            yield Loss(count, "packet", row.name, f"dropped as {reason}: {causes[reason]}")


def of_stage(row: StageReport, lines: Mapping[str, str | None]) -> Iterator[Loss]:
    """`lines` has, by reason, where its latest fault was."""
    yield from dropped(row, DROPS | {r: f"{FAULTS[r]}, last at {line}" for r, line in lines.items() if line})
    for name, what in COUNTED.items():
        if count := row.counters.get(name):
            yield Loss(count, "packet", row.name, f"{what} ({name})")


def of_output(row: StageReport, drops_when_full: bool, run_failed: bool) -> Iterator[Loss]:
    reasons = row.drops.keys() - {
        "not_due",
        *["output_full"] * drops_when_full,
        *["output_failed"] * run_failed,
    }
    return dropped(row, {each: OUTPUT_DROPS.get(each, "the output could not send them") for each in reasons})


def of_inputs(ports: Sequence[Port], missed: Sequence[int]) -> Iterator[Loss]:
    for port, count in zip(ports, missed, strict=False):
        if count:
            yield Loss(count, "packet", f"in {port.name}", MISSED, port.missed_is_exact)


def check_used(report: Report) -> None:
    """Raises if packets came in and none was of any use. To be filtered out or denied is a use."""
    if report.tx.packets or not report.rx.packets:
        return
    outputs = {f"out {port.name}" for port in report.outputs}
    wasted, hopeless = Counter[str](), False
    for row in report.stages:
        if row.name in outputs:
            counts = {reason: count for reason, count in row.drops.items() if reason != "not_due"}
            hopeless |= bool(counts)
        else:
            counts = {name: row.drops.get(name, 0) + row.counters.get(name, 0) for name in UNUSABLE}
            hopeless |= 0 < row.packets == sum(counts[reason] for reason in FAULTS)
        wasted.update({f"{reason} at {row.name}": count for reason, count in counts.items() if count})
    if hopeless or wasted.total() >= max(report.rx.packets - report.drops.get("filtered", 0), 1):
        causes = printable(", ".join(f"{count:,} {what}" for what, count in wasted.most_common()))
        raise RunError(f"none of the {report.rx.packets:,} packets that came in could be used: {causes}")
