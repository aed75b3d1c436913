"""Several workers on one capture input give exactly what one worker does."""

import gzip
import hashlib
import json
import os
import random
import struct
import subprocess
import sys
import warnings

import pytest

import gpupkt
from gpupkt._ports.capture import reading
from tests.support import check_balance, check_json_balance, collect, wait_for
from tests.support.capture_files import (
    MICRO,
    block,
    captured,
    enhanced,
    frame,
    interface,
    pcap,
    pcap_header,
    pcapng,
    record,
    section,
    tshark,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")

FRAMES = [frame(random.Random(n).choice([14, 60, 61, 62, 200, 1514]), n) for n in range(400)]
SHAPES = [(2, 61), (3, 1000), (5, 8192)]  # workers, and the bytes of a chunk


def sections():
    """The same interface numbers mean something else in each section, and interfaces come late."""
    parts, rng = [], random.Random(1)
    for n, data in enumerate(FRAMES):
        if n % 90 == 0:
            order, known = "<>"[n // 90 % 3 == 1], 0
            parts.append(section(order))
        if n % 30 == 0:
            parts.append(interface(rng.choice([1, 101]), 0, rng.choice([3, 6, 9]), n, order))
            known += 1
        if n % 7 == 0:
            parts.append(block(5, bytes(12), order))  # statistics
        if n % 50 == 1:
            parts.append(block(3, struct.pack(order + "I", len(data)) + data, order))
        parts.append(enhanced(data, 1000 * n, rng.randrange(known), order=order))
    return b"".join(parts)


SOUND = {
    "pcap": pcap(FRAMES),
    "pcapng": pcapng(FRAMES),
    "big-endian": pcap_header(">", MICRO) + b"".join(record(data, order=">") for data in FRAMES),
    "sections": sections(),
    "pcap in pcap": pcap([pcap(FRAMES[n : n + 30]) for n in range(0, 300, 10)]),
    "pcapng in pcapng": pcapng([pcapng(FRAMES[n : n + 30]) for n in range(0, 300, 10)]),
    "long packets": pcap([frame(70_000, n) if n % 20 == 0 else FRAMES[n] for n in range(60)]),
    "gzip": gzip.compress(pcapng(FRAMES)),
}
PCAP, PCAPNG = pcap(FRAMES[:300]), pcapng(FRAMES[:300])
MORE, MORE_NG = pcap(FRAMES)[24:], b"".join(map(enhanced, FRAMES))
ODD = {  # with words of the warning or error, if there is one
    "empty packets": (pcap([b""] * 900 + FRAMES), ""),
    "no wire lengths": (pcap_header() + b"".join(record(data, wire=1) for data in FRAMES), ""),
    "a large block": (PCAPNG + block(9, MORE_NG * 20) + MORE_NG, ""),
    "cut pcap": (PCAP[:-5], "cut short"),
    "cut pcapng": (PCAPNG[:-5], "cut short"),
    "cut large block": (PCAPNG + block(9, MORE_NG * 20)[:-9], "cut short"),
    "cut gzip": (gzip.compress(PCAP)[:-900], "cut short"),
    "too long": (PCAP + struct.pack("<4I", 0, 0, 1 << 30, 60) + MORE, "claims"),
    "unequal lengths": (PCAPNG + enhanced(b"")[:-1] + b"\1" + MORE_NG, "two lengths differ"),
    "no such interface": (PCAPNG + enhanced(FRAMES[0], number=1) + MORE_NG, "names interface 1"),
    "a section with no interface": (PCAPNG + section() + MORE_NG, "names interface 0"),
    "far times": (PCAPNG + (enhanced(FRAMES[0], 1 << 63) + MORE_NG) * 2, "outside the years"),
}


def saved(name, content):
    with open(name, "wb") as file:
        file.write(content)
    return name


def outcome(source, stages=(), output="out.pcapng", count=None, device="cpu", **options):
    """All that a user can see of a run, but its times, and the number of its workers."""
    pipeline, error = gpupkt.Pipeline(source, stages, output, device=device, **options), ""
    with warnings.catch_warnings(action="ignore", category=gpupkt.PipelineWarning):
        try:
            report = pipeline.run(count=count)
        except gpupkt.InputError as problem:
            report, error = problem.report, str(problem)
    check_balance(report)
    with open(output, "rb") as file:
        seen = {"output": hashlib.md5(file.read()).digest(), "said": [*report.warnings, error]}
    seen |= {"rx": report.rx, "tx": report.tx, "drops": report.drops, "trace": report.trace}
    return seen | {"counters": report.inputs[0].counters}, len(pipeline.stats().workers)


@pytest.fixture
def alike(share):
    """Calls a function that returns an `outcome`, for one worker and then for several. Returns the first."""

    def alike(run):
        share(1, 1)
        alone, _ = run()
        for workers, chunk in SHAPES:
            share(workers, chunk)
            assert run() == (alone, workers)
        return alone

    return alike


@pytest.mark.parametrize("kind", SOUND)
@pytest.mark.slow
def test_workers_write_what_tshark_reads(alike, kind):
    alike(lambda: outcome(saved("in", SOUND[kind])))
    assert tshark("out.pcapng") == tshark("in")


@pytest.mark.parametrize("kind", ODD)
def test_an_odd_or_damaged_file_gives_the_same_packets_and_words(alike, kind):
    content, words = ODD[kind]
    seen = alike(lambda: outcome(saved("in", content)))
    assert seen["tx"].packets > 250 and words in " ".join(seen["said"]) and any(seen["said"]) == bool(words)


@pytest.mark.parametrize("seed", range(10))
def test_so_does_a_file_that_is_damaged_at_random(alike, seed):
    rng, content = random.Random(seed), bytearray(SOUND[["pcap", "sections"][seed % 2]])
    for _ in range(40):
        content[rng.randrange(20_000, len(content))] = rng.choice([0, 1, 4, 255])
    alike(lambda: outcome(saved("in", content)))


@pytest.mark.parametrize("kind", ["cut pcap", "too long", "far times"])
@pytest.mark.parametrize("count", [0, 123, 299, 300, 301])
def test_a_count_takes_the_first_packets_and_hears_nothing_of_later_ones(alike, kind, count):
    seen = alike(lambda: outcome(saved("in", ODD[kind][0]), count=count))
    assert captured("out.pcapng")[:300] == FRAMES[: min(count, 300 - (kind == "cut pcap"))]
    assert any(seen["said"]) == (count > 300 - (kind == "cut pcap"))


@pytest.mark.parametrize("options", ["", "?keep_going"])
def test_several_files_are_one_input(alike, options):
    contents = [SOUND["pcap"], pcap([]), SOUND["gzip"], SOUND["sections"], ODD["too long"][0], PCAPNG]
    names = ",".join(saved(f"in{n}", content) for n, content in enumerate(contents))
    seen = alike(lambda: outcome(names + options))
    assert seen["rx"].packets == 1508 + 300 * bool(options) and "in4 is damaged" in " ".join(seen["said"])


@pytest.mark.parametrize("kind", ["pcap", "big-endian", "pcapng"])
def test_nearly_every_guess_is_right_in_a_usual_file(share, monkeypatch, kind):
    real, made = reading.Chunks, []
    monkeypatch.setattr(reading, "Chunks", lambda *args: made.append(real(*args)) or made[0])
    share(3, 4096)
    assert collect(saved("in", SOUND[kind]), device="cpu").packets == FRAMES
    assert made[0].scouted > 0.7 * len(FRAMES)


@pytest.mark.parametrize("size", [24, 60, 64, 188, 1004, 1414, 9000])
def test_so_it_is_among_blank_packets_of_one_size_and_time(share, monkeypatch, size):
    real, made = reading.Chunks, []
    monkeypatch.setattr(reading, "Chunks", lambda *args: made.append(real(*args)) or made[0])
    share(3, 100_003)
    content = pcap_header() + (struct.pack("<4I", 0, 0, size, size) + bytes(size)) * (2_000_000 // size)
    assert gpupkt.Pipeline(saved("in", content), [], "null:").run().rx.packets == 2_000_000 // size
    assert made[0].scouted > 0.9 * (2_000_000 // size)


def test_nothing_follows_the_packet_that_an_output_fails_at(alike):
    content = PCAPNG + interface(101) + enhanced(FRAMES[0], number=1) + MORE_NG

    def run():
        seen, workers = outcome(saved("in", content), output="out.pcap")
        return {name: seen[name] for name in ("output", "said", "tx")}, workers

    assert "holds one link type" in alike(run)["said"][-1]
    assert captured("out.pcap") == FRAMES[:300]


def test_a_stopped_run_has_sent_the_start_of_the_file(share):
    share(4, 500)
    os.mkfifo("out")
    names = ",".join([saved("in", SOUND["pcap"])] * 200)
    with subprocess.Popen(["cat", "out"], stdout=subprocess.PIPE) as reader:
        pipeline = gpupkt.Pipeline(names, [], "out", device="cpu").start()
        wait_for(lambda: pipeline.stats().tx.packets)
        pipeline.stop()
        packets = captured(reader.stdout.read())
    report = check_balance(pipeline.wait())
    assert packets == (FRAMES * 200)[: report.rx.packets] and len(packets) < 200 * len(FRAMES)


def test_workers_follow_the_size_of_the_input_and_the_cores(monkeypatch):
    def workers(source, output=None, **options):
        pipeline = gpupkt.Pipeline(source, [], output, **{"device": "cpu"} | options)
        pipeline.run(count=1)
        return len(pipeline.stats().workers)

    monkeypatch.setattr(reading, "usable_cores", lambda: 4)
    core = min(os.sched_getaffinity(0))
    assert workers(saved("in", PCAP)) == 1 and workers(f"in?cores={core},{core}") == 2
    os.truncate("in", 3 * reading.BYTES_A_WORKER)
    assert workers("in") == 3 and workers("in,in") == 4
    assert workers(f"in?cores={core}") == workers("in?merge") == workers("in", "null:?pps=1e6") == 1
    assert workers("in", device="python") == 1 and workers(["in", "in"]) == 2


ROWS = gpupkt.Records(["tag", "number"])
NUMBER, SUM = gpupkt.Table.zeros(1), gpupkt.Table.zeros(1, "f8")


@gpupkt.stage
def thin(pkt):
    SUM[0] += 1 / pkt.length
    if pkt.length == 62:
        pkt.drop("unwanted")


@gpupkt.stage
def number(pkt):
    NUMBER[0] += 1
    pkt.set_u32(0, NUMBER[0])


@gpupkt.stage
def note(pkt):
    for tag in range(pkt.length // 50):  # a long packet's rows spill
        ROWS.emit(pkt, tag, pkt.u32(0))


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [None, 3])
def test_state_rows_drop_logs_and_traces_are_in_the_files_order(alike, batch_size):
    names = ",".join([saved("a", SOUND["pcap"]), saved("b", SOUND["gzip"]), saved("c", SOUND["pcapng"])])

    def run():
        NUMBER[0] = SUM[0] = 0
        options = {"dropped": "dropped.pcapng", "trace": 40, "batch_size": batch_size}
        seen, workers = outcome(names, [thin, number, note], **options)
        rows = ROWS.take()[["tag", "number", "file", "frame"]].tolist()
        return seen | {"rows": rows, "dropped": captured("dropped.pcapng"), "sum": SUM[0]}, workers

    seen = alike(run)
    kept = [(file, n + 1, data) for file in range(3) for n, data in enumerate(FRAMES) if len(data) != 62]
    assert seen["rows"] == [
        (tag, n + 1, file, place)
        for n, (file, place, data) in enumerate(kept)
        for tag in range(len(data) // 50)
    ]
    assert seen["dropped"] == [data for data in FRAMES if len(data) == 62] * 3
    assert [each.length for each in seen["trace"]] == list(map(len, FRAMES[:40]))


@pytest.mark.parametrize("kind", ["sections", "long packets", "gzip", "too long"])
@pytest.mark.parametrize("stages", [[thin], [thin, number, note]], ids=["atomic", "in order"])
def test_a_gpus_workers_give_what_one_core_does(gpu, share, kind, stages):
    def run(device):
        NUMBER[0] = 0
        seen, workers = outcome(saved("in", SOUND.get(kind) or ODD[kind][0]), stages, device=device)
        return seen | {"rows": ROWS.take()[["tag", "number", "frame"]].tolist()}, workers

    alone, _ = run("cpu")
    share(3, 5000)
    assert run(gpu) == (alone, 3)


@pytest.mark.slow
def test_a_flow_table_grows_under_several_workers(share, compiled_device):
    flows = gpupkt.FlowTable({"key": "u4"}, ["n"])

    def count(pkt):
        entry, _ = flows.insert(pkt, pkt.u32(0))
        flows.values.n[entry] += 1

    share(4, 5000 if compiled_device == "cpu" else 100_000)
    saved("in", pcap_header() + b"".join(record(struct.pack(">I10x", n % 250_000)) for n in range(300_000)))
    gpupkt.Pipeline("in", [count], device=compiled_device).run()
    assert flows.to_array()[["key", "n"]].tolist() == [(key, 1 + (key < 50_000)) for key in range(250_000)]


@pytest.mark.slow
def test_a_slow_atomic_stage_stops_taking_turns(share):
    """One packet stays in the stage until a later chunk's has been there, which a turn would forbid."""
    counts, release = gpupkt.Table.zeros(100), gpupkt.Table.zeros(1)

    def linger(pkt):
        for _ in range(1000):
            counts.add(pkt.length, 1)
        while pkt.length == 61 and not release[0]:
            counts.add(0, 1)

    share(2, 760)
    saved("in", pcap([frame({500: 61, 515: 62}.get(n, 60)) for n in range(1000)]))
    pipeline = gpupkt.Pipeline("in", [linger], device="cpu").start()
    try:
        wait_for(lambda: counts[62])
    finally:
        release[0] = 1
    assert pipeline.wait().stages[0].plan == "atomic" and counts[60:63].tolist() == [998_000, 1000, 1000]


@pytest.mark.slow
@pytest.mark.parametrize("partner", ["none", "atomic", "in order"])
def test_no_update_is_lost_where_stages_run_at_once(share, partner):
    counts, last = gpupkt.Table.zeros(2), gpupkt.Table.zeros(1)

    def count(pkt):
        for n in range(pkt.length * 100):
            counts[pkt.u8(n % 14) & 1] += 1

    def count_in_order(pkt):
        last[0] = 2 * last[0] + 1
        count(pkt)

    share(3, 8192)
    stages = [count, *{"none": [], "atomic": [count], "in order": [count_in_order]}[partner]]
    gpupkt.Pipeline(saved("in", PCAP + MORE * 5), stages, device="cpu").run()
    assert counts[:].sum() == 100 * len(stages) * sum(map(len, FRAMES[:300] + FRAMES * 5))


STUCK = """
import json, sys, gpupkt
from gpupkt._ports.capture import reading
from gpupkt._runtime import devices, watchdog
watchdog.STUCK_SECONDS, reading.BYTES_A_WORKER, reading.usable_cores = 1, 1, lambda: 4
devices.ComputeDevice.chunk_bytes = lambda self: 760
LAPS, NUMBER = gpupkt.Table.zeros(1), gpupkt.Table.zeros(1)
def endless(pkt):
    while pkt.length == 61:
        LAPS.add(0, 1)
def number(pkt):
    NUMBER[0] = 2 * NUMBER[0] + 1
try:
    gpupkt.Pipeline("in", [endless, number], "out.pcap", device="cpu").run()
except gpupkt.RunError as error:
    print(json.dumps(error.report.to_dict()))
    sys.exit(str(error))
"""


@pytest.mark.slow
def test_a_stage_that_never_returns_frees_the_workers_behind_it():
    frames = [frame(61 if n == 500 else 60, n) for n in range(1000)]
    saved("in", pcap(frames))
    done = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=60)
    assert done.stderr.startswith("stage endless has not returned")
    report = check_json_balance(json.loads(done.stdout))
    assert captured("out.pcap") == frames[:500] and list(report["drops"]) == ["aborted"]
