"""Patterns that change while `Match` runs."""

import csv
import itertools
import re
import subprocess

import pytest
from scapy.layers.l2 import Ether

import gpupkt
from gpupkt import InputError, Patterns, Records
from gpupkt.kernels import Match
from tests.support import check_balance, text_of, wait_for
from tests.support.capture_files import pcap_header, record
from tests.support.commands import started
from tests.support.reassembly import datagram, fragments, segment


def around_a_reload(dpdk, device, old, before, new, after, **options):
    """The rows, as (frame, the pattern's text, offset), and the frames that passed."""
    patterns, pool, passed = Patterns(old), dpdk.Mempool(64), Records(["match"])
    records = Records(["pattern", "offset"], labels={"pattern": patterns.labels})
    stages = [Match(patterns, records=records, **options), lambda pkt: passed.emit(pkt, pkt.meta.match)]
    with dpdk.Ring("in") as ring, gpupkt.Pipeline("ring:in", stages, device=device) as pipeline:
        ring.enqueue_burst([pool.alloc(bytes(each)) for each in before])
        wait_for(lambda: pipeline.snapshot().rx.packets == len(before))
        patterns.reload(new)
        ring.enqueue_burst([pool.alloc(bytes(each)) for each in after])
        wait_for(lambda: pipeline.snapshot().rx.packets == len(before + after))
    rows = [(row["frame"], row["pattern"], row["offset"]) for row in records.to_dicts()]
    return rows, passed.to_array()["frame"].tolist()


def test_a_flow_goes_on_under_the_new_patterns(dpdk, device):
    first, last = fragments(datagram(b"....password"), 1, [16])
    before = [
        segment(1, b"." * 99 + text, port=n) for n, text in enumerate([b"pass", b"sec", b"old", b"pas"])
    ]
    after = [
        segment(103 + (n == 0), text, port=n) for n, text in enumerate([b"word", b"ret", b"one", b"ret"])
    ]
    new = [re.compile(r"se[c]+ret"), "zebra", "password"]
    rows, _ = around_a_reload(dpdk, device, ["oldone", "password"], [*before, first], new, [*after, last])
    assert rows == [(6, "password", -4), (7, "se[c]+ret", -3), (10, "password", -4)]


def test_a_resend_is_dropped_only_while_its_pattern_stays(dpdk):
    sent = [segment(1, b"pass"), segment(5, b"word"), segment(1, b"old", port=1), segment(4, b"one", port=1)]
    _, passed = around_a_reload(
        dpdk, "python", ["oldone", "password"], sent, ["password"], sent[1::2], action="drop"
    )
    assert passed == [1, 3, 6]


def test_every_packet_meets_one_whole_set(compiled_device):
    sets = [["left", "right"], [re.compile("up+er"), "under", "x" * 500]]
    stage = Match(sets[0], action="drop")
    source = gpupkt.TrafficGenerator(Ether(bytes(datagram(b"left upper " + bytes(900) + b" under right"))))
    with gpupkt.Pipeline(source, [stage], device=compiled_device) as pipeline:
        for patterns in itertools.islice(itertools.cycle(sets[::-1]), 10):
            index, before = stage.patterns.reload(patterns)[0], stage.hits
            wait_for(lambda: stage.hits[index] > before[index])  # noqa: B023
    report, (left, right, upper, under, _) = check_balance(pipeline.snapshot()), stage.hits
    assert left == right and upper == under and left + upper == report.rx.packets == report.drops["matched"]


def test_patterns_keep_their_indexes_and_bad_ones_change_nothing(tmp_path):
    (path := tmp_path / "patterns").write_text("a+b\nc\nc\n")
    patterns = Patterns.load(path, regex=True)
    path.write_text("c\nd\n")
    assert patterns.reload() == [1, 3] and patterns.reload(["a+b", "c", "c", "c"]) == [0, 1, 2, 4]
    automaton = patterns.automaton[:]
    for bad, cause in (["e", "(f"], "expression 1"), ([], "at least one"), (tmp_path / "none", "none"):
        with pytest.raises(InputError, match=cause):
            patterns.reload(bad)
    assert list(patterns) == [b"a+b", b"c", b"c", b"d", b"c"] and (patterns.automaton[:] == automaton).all()
    with pytest.raises(InputError, match="no file"):
        Patterns(["a"]).reload()


def test_removed_patterns_give_up_their_indexes_when_there_are_no_others():
    patterns = Patterns([n.to_bytes(2) for n in range(65_535)])
    assert patterns.reload([b"\0\0", "new", "newer"]) == [0, 65_535, 1] and patterns[1] == b"newer"


def test_the_command_reloads_its_file_and_keeps_its_other_patterns(tmp_path):
    (path := tmp_path / "patterns").write_text("old\n")
    words = [
        "search",
        "-",
        "-e",
        "typed",
        "-f",
        path,
        "--device=python",
        "--csv",
        rows := tmp_path / "rows.csv",
    ]
    packet = record(bytes(datagram(b"typed old new")))
    with started(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(pcap_header() + packet)
        wait_for(lambda: "old" in text_of(rows))
        for text, said in ("# none\n", b"holds no patterns"), ("new\n", b"reloaded"):
            path.write_text(text)
            assert any(said in line for line in run.stderr)
        run.communicate(packet)
    found = [(row["frame"], row["pattern"]) for row in csv.DictReader(rows.read_text().splitlines())]
    assert found == [("1", "typed"), ("1", "old"), ("2", "typed"), ("2", "new")] and run.returncode == 0
