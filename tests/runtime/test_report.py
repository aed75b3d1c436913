"""The report's times, its bottleneck and its table."""

import dataclasses
import json
import time

import numpy as np
import pytest

import gpupkt
from gpupkt._packet.verdict_codes import CORE_NS, COUNTER_WORDS, KERNEL_CYCLES, STAGE_CYCLES
from gpupkt._runtime.stats.merge import merged
from gpupkt._runtime.stats.sampling import shares_of
from gpupkt._runtime.stats.snapshot import stats_of
from gpupkt._runtime.stats.views import activity
from gpupkt._util.formatting import short_names
from gpupkt._util.report import PortReport, Report, StageReport, Traffic, WorkerReport
from tests.support.frames import numbered

PHASES = "idle", "receiving", "stages", "held", "sending", "stopped"
MILLION = 10**6


def row(name, seconds, packets=MILLION, **more):
    return StageReport(packets, 100 * packets, name, seconds, more.pop("drops", {}), **more)


def worker(rows=(), input="a", batches=MILLION // 250, **seconds):
    return WorkerReport(input, 250, batches, MILLION, dict.fromkeys(PHASES, 0) | seconds, "idle", list(rows))


def made(stages, *workers, device="cpu", inputs=("a",), outputs=("b",)):
    """A run of one second."""
    traffic = Traffic(MILLION, 100 * MILLION)
    ports = ([PortReport(MILLION, 100 * MILLION, name) for name in names] for names in (inputs, outputs))
    return Report(device, "", 1, traffic, traffic, 0, 0, 0, {}, stages, *ports, [], False, [], [*workers])


def cells(report, start):
    (line,) = (line for line in str(report).splitlines() if line.strip().startswith(start))
    return line.strip().removeprefix(start).split()


def test_throughput_is_apart_from_what_a_stage_could_sustain():
    stages = [row("wide", 0.5), row("narrow", 0.2, MILLION // 10), row("unused", 0.001, 0)]
    report = made(stages, worker(range(3), receiving=0.1, stages=0.75, sending=0.05, stopped=0.1))
    assert cells(report, "wide") == ["1,000,000", "1.000", "0.80", "500.0", "2.000", "50%"]
    assert cells(report, "narrow") == ["100,000", "0.100", "0.08", "2,000", "0.500", "20%"]
    assert cells(report, "1 worker") == [*PHASES, "all"]
    assert cells(report, "time") == ["0.0%", "10.0%", "75.0%", "0.0%", "5.0%", "10.0%", "1.000", "s"]
    assert cells(report, "ns/packet") == ["0.0", "100.0", "750.0", "0.0", "50.0", "100.0", "1,000"]
    assert cells(report, "bottleneck:") == ["wide"]
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert [(each["pps"], each["ns_per_packet"], each["max_pps"]) for each in found["stages"]] == [
        (1e6, 500, 2e6),
        (1e5, 2000, 5e5),
        (0, None, None),
    ]
    assert found["bottleneck"] == "wide"
    assert found["workers"][0].items() >= {"input": "a", "packets": MILLION, "stages": [0, 1, 2]}.items()


def test_fused_stages_have_one_time_for_the_packets_that_reached_the_first():
    fused = {"group": 0, "group_seconds": 0.25}
    stages = [row("first", None, **fused), row("second", None, 10, **fused)]
    report = made(stages, worker(range(2), receiving=0.4, stages=0.6), device="cuda:0")
    assert cells(report, "fused:")[3:] == ["250.0", "4.000", "25%"] and len(cells(report, "second")) == 3
    for each in report.to_dict()["stages"]:
        assert (each["ns_per_packet"], each["group_ns_per_packet"], each["group_max_pps"]) == (None, 250, 4e6)
    live = activity(stats_of(report, True), None)
    assert live.stages[2][:6] == ("fused:", *cells(report, "fused:")[1:])
    assert live.summary.endswith("bottleneck: first + second") and report.bottleneck() == "first + second"
    light = dataclasses.replace(report, workers=[worker(range(2), batches=MILLION, stages=1)])
    assert light.bottleneck() is None


@pytest.mark.parametrize(
    ("workers", "wanted"),
    [
        ([worker([0, 1], stages=0.9, receiving=0.1)], "slow"),
        ([worker([0, 1], stages=0.55, receiving=0.45)], "in a"),  # more than either stage
        ([worker([0, 1], stages=0.3, sending=0.7)], "out b"),
        ([worker([0, 1], stages=0.7, idle=0.3)], None),
        ([worker([0, 1], stopped=1), worker([0, 1], idle=1)], None),
        ([worker([0, 1], stages=0.2, held=0.8)], "batch"),
        ([worker([0, 1], receiving=0.01, stopped=0.99), worker(receiving=0.02, idle=0.98)], "batch"),
        ([worker([0, 1], held=1), worker(sending=0.9, idle=0.1)], "out b"),
        ([worker([0, 1], receiving=0.1, stopped=0.9), worker([0, 1], stages=0.9, idle=0.1)], "slow"),
        ([worker([0, 1, 2], stages=0.2, held=0.8)], "records"),
    ],
)
def test_the_bottleneck(workers, wanted):
    batch = 0.5 if wanted in ("batch", "out b") else 0
    report = made([row("quick", 0.2), row("slow", 0.3), row("batch", batch)], *workers)
    assert report.bottleneck() == wanted


def test_merged_reports_keep_their_workers_and_plans():
    short = made([row("other", 0.1)], worker([0], receiving=0.2, stopped=0.8))
    long = made([row("slow", 0.8, plan="by key")], worker([0], receiving=0.1, stages=0.9))
    report = merged([short, long, long], 2)
    assert [(each.ns_per_packet, each.plan) for each in report.stages] == [(100, None), (800, "by key")]
    assert cells(report, "3 workers") and cells(report, "time")[-2:] == ["3.000", "s"]
    assert report.bottleneck() == "slow" and report.to_dict()["stages"][1]["pps"] == 1e6


def test_the_table_fits_100_columns_and_the_json_has_whole_names():
    inputs = [f"/captures/{site}/of/a/long/day/in/january/capture.pcap" for site in ("north", "south")]
    output = "udp://127.0.0.1:5000/" + "x" * 100
    drops = {f"reason_number_{n}": 10**12 for n in range(9)}
    stages = [row("s" * 200, 4000, 10**12, drops=drops), row(f"out {output}", None, drops={"output_full": 1})]
    report = made(stages, worker([0], inputs[1], receiving=1), inputs=inputs, outputs=[output])
    text = str(report := dataclasses.replace(report, seconds=5000))
    assert max(map(len, text.splitlines())) <= 100
    assert all(f"{reason} {count:,}" in text for reason, count in drops.items())
    assert text.count("north") == 1 and text.count("south") == 2 and "south" in cells(report, "bottleneck")[2]
    assert len({line.split()[1] for line in text.splitlines() if line.startswith("out ")}) == 1
    found = report.to_dict()
    assert [port["name"] for port in found["inputs"]] == inputs and found["bottleneck"] == f"in {inputs[1]}"


def test_short_names_stay_distinct():
    names = ["x" * 30 + a + "y" * 30 + b + "z" * 30 for a in "ab" for b in "ab"] + ["\n", "\\n", "plain"]
    names += [*short_names(names, 20).values()]
    short = short_names(names, 20)
    assert len(set(short.values())) == len(set(names)) and short["plain"] == "plain"
    assert all(len(name) <= 20 and name.isprintable() for name in short.values())


def spinning(name, rounds):
    def spin(pkt):
        value = pkt.u32(42)
        for _ in range(rounds):
            value = (value * value + 12345) % 1_000_003
        pkt.set_u32(42, value)

    return gpupkt.stage(spin, name=name)


def test_stages_rank_by_their_cost_and_the_workers_time_adds_up(device):
    rounds = 1 if device == "python" else 100
    stages = [spinning("light", rounds), spinning("heavy", 400 * rounds), spinning("middle", 20 * rounds)]
    pipeline = gpupkt.Pipeline([numbered(512)] * 2, stages, "null:", device=device, profile=True)
    reports = [pipeline.run() for _ in range(3)]  # another process can take the core in any stage
    light, heavy, middle = (min(each.stages[n].ns_per_packet for each in reports) for n in range(3))
    assert light < middle < heavy
    for report in reports:
        assert [sum(each.seconds.values()) for each in report.workers] == [pytest.approx(report.seconds)] * 2
        assert report.stages[1].max_pps > report.rx.packets / report.seconds / 2
    assert device == "cuda" or "heavy" in [report.bottleneck() for report in reports]


def test_a_stream_that_makes_packets_has_a_worker_of_its_own():
    def bottleneck(pause, output):
        @gpupkt.batch_stage
        def ponder(batch):
            time.sleep(pause)
            yield batch

        report = gpupkt.Pipeline(numbered(4), [ponder], output, device="python").run()
        assert [each.input for each in report.workers] == ["packets", "ponder"]
        return report.bottleneck()

    assert bottleneck(0.3, "null:") == "ponder"
    assert bottleneck(0, "null:?pps=10&name=paced") == "out paced"


def test_fused_stages_have_sampled_shares_that_rank_them(gpu):
    stages = [spinning("light", 100), spinning("heavy", 4000), spinning("middle", 1000)]
    report = gpupkt.Pipeline(numbered(8192), stages, "null:", device=gpu).run()
    light, heavy, middle = (each.sampled_seconds for each in report.stages)
    assert 0 < light < middle < heavy and light + middle + heavy <= report.stages[0].group_seconds
    assert report.to_dict()["stages"][1]["sampled_ns_per_packet"] == pytest.approx(heavy * 1e9 / 8192)
    assert str(report).count("~") == 3 * 3 + 1 and "sampled" in str(report)


@pytest.mark.parametrize(("core", "count"), [("cpu", 10_000), ("python", 300)])
def test_stages_that_share_a_table_have_sampled_shares_on_a_core(core, count):
    state = gpupkt.Table.zeros(1)

    def stirring(name, rounds):
        def stir(pkt):
            value = state[0]
            for _ in range(rounds):
                value = (value * value + pkt.length) % 1_000_003
            state[0] = value

        return gpupkt.stage(stir, name=name)

    def pipeline(*before):
        stages = [*before, stirring("light", 1), stirring("heavy", 400), stirring("middle", 60)]
        return gpupkt.Pipeline(f"gen:?count={count}", stages, "null:", device=core)

    for each in pipeline(), pipeline(spinning("apart", 1)):  # the second has the same code in another place
        reports = [each.run() for _ in range(3)]  # another process can take the core in any stage
        shares = np.array([[row.sampled_seconds for row in report.stages[-3:]] for report in reports])
        assert shares.sum(1) == pytest.approx([report.stages[-1].group_seconds for report in reports])
        light, heavy, middle = np.median(shares, 0)
        assert 0 < light < middle < heavy and "heavy" in [report.bottleneck() for report in reports]


def test_a_fused_time_is_divided_by_the_samples_and_by_the_cores_own_times():
    counters, on_core = np.zeros((4, COUNTER_WORDS), np.int64), {range(1, 2): 0.5, range(2, 4): 1.5}
    assert [*shares_of(range(1, 4), 2, counters, on_core)] == [0.5, None, None]
    counters[1:, STAGE_CYCLES], counters[1, KERNEL_CYCLES] = (10, 20, 40), 100
    assert [*shares_of(range(1, 4), 10, counters, {})] == [1, 2, 4]
    assert [*shares_of(range(1, 4), 12, counters, on_core)] == [1.5, 2.5, 5]
    counters[2:, CORE_NS] = 2, 1
    assert [*shares_of(range(1, 4), 12, counters, on_core)] == [1.5, 3, 4.5]
