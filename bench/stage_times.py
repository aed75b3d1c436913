"""What a GPU's sampled time for each stage costs, and whether it ranks stages as `profile=True` does."""

from __future__ import annotations

import functools
import itertools
import sys
from unittest import mock

from peers import begin, compare, mpps, options, timed_run

import gpupkt
from gpupkt._bench.workloads.payloads import Hash
from gpupkt._compiler import build
from gpupkt._util.formatting import text_table
from gpupkt.kernels import CheckIP, DecrementTTL, Route


def router() -> list[gpupkt.Stage]:
    return [CheckIP(), Route(gpupkt.RouteTable(["198.19.0.0/16 dev 0"])), DecrementTTL()]


def mixing(rounds: int) -> gpupkt.Stage:
    def mix(pkt: gpupkt.Packet) -> None:
        value = pkt.src
        for _ in range(rounds):
            value = (value * value + 1) % 1_000_003
        pkt.eth_src = value

    return gpupkt.stage(mix, name=f"{rounds:,} squares")


def cost(seconds: float, repeats: int) -> None:
    """The router is the lightest of jobs, so it shows the most."""
    make = functools.partial(gpupkt.Pipeline, "gen:", router(), "null:", device="cuda")
    pipelines, kernel = {"sampled": make()}, build.make_kernel
    with mock.patch.multiple(
        build,
        cached=lambda key, compile: compile(),
        make_timed=lambda step, index: step,
        make_kernel=lambda steps, group, stages: kernel(steps, group, stages[:1]),
    ):
        pipelines["with no sampling compiled in"] = make()

    def rates(pipeline: gpupkt.Pipeline) -> tuple[float, float]:
        report = timed_run(pipeline, seconds)
        assert (report.stages[0].sampled_seconds is None) == (pipeline is not pipelines["sampled"])
        return mpps(report), report.rx.packets / (report.stages[0].group_seconds or 0) / 1e6

    cases = {name: functools.partial(rates, each) for name, each in pipelines.items()}
    compare("The router on gen:", ["Mpps", "by the kernel's time"], cases, repeats, "with no")


def ranks(seconds: float) -> None:
    stages = [*router(), mixing(300), Hash, mixing(3000)]
    fused, apart = (
        timed_run(gpupkt.Pipeline("gen:?size=imix", stages, "null:", device="cuda", profile=each), seconds)
        for each in (False, True)
    )
    rows = [
        (one.name, (one.sampled_seconds or 0) * 1e9 / one.packets, other.ns_per_packet or 0)
        for one, other in zip(fused.stages, apart.stages, strict=True)
    ]
    table = [("ns a packet", "sampled", "profiled"), *((name, f"{a:.3f}", f"{b:.1f}") for name, a, b in rows)]
    pairs = [(low, high) for low, high in itertools.permutations(rows, 2) if 2 * low[2] <= high[2]]
    agreed = sum(low[1] < high[1] for low, high in pairs)
    print(
        f"\n{text_table(table, '<>>')}\nThey agree on {agreed} of the {len(pairs)} pairs that differ twofold."
    )
    if not 0 < agreed == len(pairs):
        sys.exit(1)


def main() -> None:
    parser = options(__doc__, repeats=21)
    parser.add_argument("--seconds", type=float, default=0.05)
    args = begin(parser)
    cost(args.seconds, args.repeats)
    ranks(args.seconds)


if __name__ == "__main__":
    main()
