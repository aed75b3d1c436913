"""`Match` across IP fragments and TCP segments."""

import itertools
import random
import re

import numpy as np
import pytest
from scapy.layers.inet import TCP, UDP, fragment
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import Dot1AD, Dot1Q
from scapy.layers.ppp import PPP, PPPoE

import gpupkt
from gpupkt import InputError, Patterns, Records
from gpupkt._tables.patterns import pieces, segments
from gpupkt.kernels import Match
from tests.support import check_balance, through
from tests.support.capture_files import SECOND, cut_capture, timed_capture, write_pcap
from tests.support.dpdk import chained
from tests.support.frames import eth, ip, ip6
from tests.support.reassembly import (
    ACK,
    FIN,
    RST,
    SYN,
    Reassembler,
    datagram,
    fragments,
    random_traffic,
    segment,
)
from tests.support.searching import Searched, random_expression


def in_two(seq=1, **fields):
    return [segment(seq, b"..pass", **fields), segment(seq + 6, b"word..", **fields)]


def trials(device, few, many):
    return map(random.Random, range(few if device == "python" else many))


def check(expressions, sent, device):
    wanted = Reassembler(expressions, sent)
    found = Searched(sent, Patterns(expressions, regex=True), device, limit=512)
    assert found.rows == wanted.rows and found.verdicts == wanted.verdicts, expressions
    return sum(offset < 0 for *_, offset in wanted.rows)


def test_literals_equal_a_plain_reassemblers(device):
    across = 0
    for rng in trials(device, 3, 150):
        literals = [bytes(rng.choices(b"ab", k=rng.randrange(2, 9))) for _ in range(4)]
        sent = random_traffic(rng, rng.choice([20, 60, 120]), b"ab", overlaps=True, conflicts=True)
        across += check(literals, sent, device)
    assert across > 10


@pytest.mark.parametrize("fragmented", [False, True])
def test_each_vlan_has_its_own_streams_and_datagrams(device, fragmented):
    def on(link, head, tail):
        parts = [segment(1, head), segment(9, tail)]
        parts = fragments(datagram(head + tail), 1, [16]) if fragmented else parts
        return [bytes(link / ip())[:-20] + bytes(each)[14:] for each in parts]

    links = [eth(), eth() / Dot1Q(vlan=10), eth() / Dot1Q(vlan=4095)]
    links += [eth() / Dot1AD(vlan=10) / Dot1Q(vlan=n) for n in (1, 4095)]
    texts = [(b"....pass", b"port"), (b"....loan", b"word"), *[(b"....pass", b"word")] * 3]
    heads, tails = zip(*(on(link, *text) for link, text in zip(links, texts, strict=True)), strict=True)
    sent = [*heads, *tails[1:], tails[0]]
    out, report = through(sent, [Match(["password"], action="keep")], device)
    assert out == [*tails[2:]] and report.stages[0].counters == {"matched": 3, "across": 3}


def test_long_segments_equal_a_plain_reassemblers(compiled_device):
    across = 0
    for rng in trials(compiled_device, 0, 30):
        literals = [bytes(rng.choices(b"aaaaaab", k=rng.randrange(8, 23))) for _ in range(4)]
        across += check(literals, random_traffic(rng, 900, b"aaaaaab", overlaps=True), compiled_device)
    assert across > 10


@pytest.mark.parametrize("assertions", [False, True])
def test_expressions_equal_a_plain_reassemblers(device, assertions):
    across = 0
    for rng in trials(device, 2, 60):
        expressions = [random_expression(rng, assertions) for _ in range(3)]
        sent = random_traffic(rng, 24, b"aaabbbc \n", overlaps=not assertions, fragmented=False)
        across += check(expressions, sent, device)
    assert across > 2


def mostly_in_order(rng, count):
    """One stream, in which some segments come before the two that they follow, and some come again."""
    sent, seq = [], rng.choice([1, (1 << 32) - 900])
    for _ in range(count):
        data = bytes(rng.choices(b"abc abc", k=rng.choice([1, 3, 8, 13, 63, 64, 65, 200])))
        sent.insert(len(sent) - 2 * (rng.random() < 0.1), segment(seq % (1 << 32), data))
        sent += rng.choices(sent[-4:], k=int(rng.random() < 0.05))
        seq += len(data)
    return sent


def test_streams_that_are_mostly_in_order_equal_a_plain_reassemblers(device):
    literals = [b"abca", b"cccc", b"ab cab"]
    assert sum(check(literals, mostly_in_order(rng, 25), device) for rng in trials(device, 4, 20)) > 0


@pytest.mark.parametrize("expressions", [[b"abcab", b"a" * 9], [b"cab$", b"ab[ab]{2,4}c"], [b"a[bc ]+aa"]])
def test_the_fast_path_leaves_what_the_other_would(monkeypatch, expressions):
    def search(sent):
        stage = Match(Patterns(expressions, regex=True), limit=128, reach=64)
        _, report = through([*map(bytes, sent)], [stage], "python")
        return report.stages[0].counters, stage.scanner._streams[0]

    def decline(*_):
        return False

    for rng in trials("python", 3, 0):
        sent = mostly_in_order(rng, 120)
        counters, bucket = search(sent)
        with monkeypatch.context() as patch:
            patch.setattr(segments, "extend", decline)
            slowly, wanted = search(sent)
        times = range(pieces.TIME, pieces.AGE)
        assert counters == slowly and np.array_equal(np.delete(bucket, times), np.delete(wanted, times))


def test_a_match_at_the_end_of_a_short_segment_in_a_long_stream(device):
    sent = [segment(1, b"." * 100), segment(101, b"..ca"), segment(105, b"b")]
    assert Searched(sent, Patterns([b"cab$"], regex=True), device).rows == [(3, 0, -2)]


def test_many_cores_give_one_workers_rows(compiled_device, share, tmp_path):
    rng = random.Random(1)
    sent = [
        each._replace(host=each.host + 4 * n)
        for n in range(30)
        for each in random_traffic(rng, 200, b"ab", overlaps=True)
    ]
    path, expressions = write_pcap(tmp_path / "in.pcap", sent), [b"abbab", b"bbbbaaa"]
    share(3, 4000)
    found = Searched(path, expressions, compiled_device)
    assert len(found.report.workers) == 3 and found.rows == Reassembler(expressions, sent).rows


def test_the_packet_that_completes_a_match_is_dropped_and_so_is_every_resend(device):
    first, second = in_two()
    again = [second, segment(7, b"wo"), segment(9, b"rd"), segment(7, b"other"), segment(1, b"..password..")]
    sent = [first, second, *again, first, segment(13, b"more")]
    found = Searched(sent, ["password"], device, action="drop")
    assert found.passed == [1, 8, 9] and found.rows == [(2, 0, -4), (7, 0, 2)]
    assert found.counters == {"matched": 6, "across": 1, "resent": 4, "overlaps": 6, "conflicts": 1}


def test_a_dropped_packet_does_not_pass_in_two_halves():
    found = Searched([segment(1, b"..password.."), *in_two()], ["password"], action="drop")
    assert found.passed == [] and found.rows == [(1, 0, 2)]


def test_a_dropped_fragment_does_not_pass_with_other_bytes():
    first, second = fragments(datagram(b"....password.."), 7, [16])
    found = Searched([first, second, second._replace(data=b"word!!")], ["password"], action="drop")
    assert found.passed == [1]


def test_an_identification_can_serve_again_at_once():
    texts = b"....password", b"....passport", b"....password"
    sent = [each for text in texts for each in fragments(datagram(text), 7, [16])]
    assert Searched(sent, ["password"]).verdicts == [-1, 0, -1, -1, -1, 0]


def test_scapys_fragments_of_eight_bytes_in_reverse():
    halves = [
        TCP(seq=1, flags="A", options=[("MSS", 9)]) / b".........pass",
        TCP(seq=14, flags="A") / b"word.........",
    ]
    sent = [part for n, half in enumerate(halves) for part in fragment(ip(id=n) / half, 8)]
    for n, transport in enumerate([*halves, UDP() / b"............password"]):
        sent += fragment6(
            ip6() / IPv6ExtHdrFragment(id=n) / IPv6ExtHdrDestOpt() / transport, 80 - 16 * (n == 2)
        )
    for order in sent, sent[::-1]:
        assert Searched([eth() / each for each in order], ["password"]).counters["across"] == 3


def test_headers_and_other_flows_are_no_part_of_a_match():
    sent = [
        segment(1, b"pass"),
        segment(5, b"word", port=1),
        segment(5, b"word", host=2),
        segment(6, b"word"),
    ]
    sent += [segment(5, b"word", RST), datagram(b"pass"), datagram(b"word")]
    sent += fragments(segment(1, b"word", port=2, options=b"pass"), 1, [24])
    assert Searched(sent, ["password"]).rows == []


def test_padding_that_ip_counts_and_pppoe_does_not_is_no_data():
    def frame(seq, data, **pppoe):
        return eth() / PPPoE(**pppoe) / PPP(proto=0x21) / ip() / TCP(seq=seq, flags="A") / data

    sent = [frame(1, b"pass"), frame(5, bytes(6), len=42), frame(5, b"word")]
    assert Searched(sent, ["password"]).rows == [(3, 0, -4)]


def test_stream_false_searches_each_packet_alone():
    found = Searched(
        [*in_two(), *fragments(datagram(b"....password"), 1, [16])], ["password", "word"], stream=False
    )
    assert found.rows == [(2, 1, 0), (4, 1, 0)] and found.report.stages[0].plan == "atomic"


def test_a_new_connection_on_the_same_ports_starts_afresh():
    old = [segment(0, b"", SYN), segment(1, b"x" * 30), segment(31, b"", ACK | FIN)]
    assert Searched([*old, old[0], *in_two()], ["password"]).rows == [(6, 0, -4)]
    assert Searched([*old[:2], segment(9, b"", SYN), *in_two(10)], ["password"]).rows == [(5, 0, -4)]
    first, second = in_two()
    assert Searched([first, old[0], second], ["password"]).rows == [(3, 0, -4)]


def test_each_run_starts_afresh(device):
    stage = Match(["password"])
    pipeline = gpupkt.Pipeline([*map(bytes, in_two())], [stage], device=device)
    assert [pipeline.run().stages[0].counters for _ in range(2)] == [{"across": 1, "matched": 1}] * 2
    assert stage.hits.tolist() == [2]


@pytest.mark.parametrize(("pause", "matches"), [(59, 2), (61, 1), (601, 0)])
def test_pieces_time_out(tmp_path, pause, matches):
    pairs = zip(in_two(), fragments(datagram(b"....password"), 1, [16]), strict=True)
    timed = [(SECOND * (1 + n * pause), bytes(each)) for n, pair in enumerate(pairs) for each in pair]
    found = Searched(timed_capture(tmp_path / "in.pcap", timed), ["password"])
    assert len(found.rows) == matches and ("pieces_expired" in found.counters) == (matches < 2)


def test_what_a_capture_cut_off_is_a_gap_and_no_loss(tmp_path):
    frames = [bytes(segment(100 * n, b"word....pass" + bytes(88))) for n in range(200)]
    found = Searched(
        cut_capture(tmp_path / "in.pcap", [(each[:66], len(each)) for each in frames]), ["password"]
    )
    assert found.rows == [] and found.report.warnings == []


FLOODS = {
    "segments": lambda n: [segment(2 * n, b"x", port=1)],
    "connections": lambda n: [segment(1, b"x", port=n, host=2)],
    "fragments": lambda n: fragments(datagram(bytes(16), host=2), n, [16])[:1],
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_starves_no_other_flow(compiled_device, flood):
    first, second = zip(in_two(), fragments(datagram(b"....password"), 1, [16]), strict=True)
    sent = [*first, *itertools.chain(*map(FLOODS[flood], range(20_000))), *second, *in_two(port=5, host=4)]
    found = Searched(sent, ["password"], compiled_device, limit=128)
    assert [frame for frame, *_ in found.rows] == [20_003, 20_004, 20_006]
    assert found.counters["pieces_evicted"] > 19_000 and "(pieces_evicted)" in found.report.warnings[0]


def test_a_flood_from_everywhere_leaves_room_for_newcomers(compiled_device):
    flood, (first, second) = [segment(1, b"x", host=n) for n in range(2, 3000)], in_two()
    found = Searched([*flood[:-100], first, *flood[-100:], second], ["password"], compiled_device, limit=128)
    assert len(found.rows) == 1


def test_a_flow_with_many_matches_loses_none_and_gives_no_warning(compiled_device):
    texts = [b"..pass", b"word..", b"..", b"password", b".."] * 300 + [b"word..pass"] * 300
    sent = [*map(segment, itertools.accumulate(map(len, texts), initial=0), texts)]
    found = Searched([*sent, *sent[1000:]], ["password"], compiled_device, limit=128)
    assert len(found.rows) == 899 + 100 and found.verdicts[1800:] == found.verdicts[1000:1800]
    assert found.report.warnings == []


def test_damaged_headers_cause_no_fault_and_hide_no_match(device):
    frames = []
    for rng in trials(device, 2, 300):
        for each in random_traffic(rng, 100, b"ab", overlaps=True):
            frame = bytearray(bytes(each))
            for _ in range(rng.randrange(3)):
                frame[rng.randrange(14, min(len(frame), 90))] = rng.choice(
                    [0, 1, 6, 44, 255, rng.randrange(256)]
                )
            frames.append(frame[: rng.choice([None, None, rng.randrange(len(frame))])])
    joined, alone = (
        Searched(frames, ["abbab"], device, stream=stream, limit=128) for stream in (True, False)
    )
    assert [row for row in joined.rows if row[2] >= 0] == alone.rows != joined.rows


def test_chains_of_mbufs(dpdk):
    rng, pool = random.Random(4), dpdk.Mempool(1000)
    sent, stage = (
        random_traffic(rng, 90, b"ab", overlaps=True),
        Match(["abba"], records=Records(["index", "at"])),
    )
    with dpdk.Ring("in") as ring:
        for frame in map(bytes, sent):
            ring.enqueue_burst(
                [chained(pool, frame, [0, *sorted(rng.sample(range(1, len(frame)), 4)), len(frame)])]
            )
        gpupkt.Pipeline("ring:in", [stage], device="python").run(count=len(sent))
    assert (
        sorted(stage.records.take()[["frame", "index", "at"]].tolist()) == Reassembler([b"abba"], sent).rows
    )


def test_memory_is_as_the_manual_says():
    assert round(Match(["password"]).scanner.memory / 2**20) == 31
    assert round(Match([re.compile("a+b")]).scanner.memory / 2**20) == 331


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 3, 1], [1, 3, 0, 2]])
def test_a_match_that_is_longer_than_the_reach(compiled_device, order):
    stream = b"...BEGIN" + b"." * 5800 + b"END..."
    sent = [segment(1460 * n, stream[1460 * n :][:1460]) for n in order]
    found = Searched(sent, [re.compile("BEGIN.*END")], compiled_device, limit=128)
    assert found.rows == [(4, 0, 3 - 1460 * max(order[-1], 1))] and not found.report.warnings


def test_a_match_of_any_length_is_found_in_order_and_else_warned_of(compiled_device):
    sent = [segment(1000 * n, b"." * 1000) for n in range(1, 100)]
    begin, end = segment(995, b"BEGIN"), segment(100_000, b"END")
    found = Searched([begin, *sent, end], [re.compile("BEGIN.*END")], compiled_device, limit=128)
    assert found.verdicts == [-1] * 100 + [0] and found.rows[0][2] <= -1024
    found = Searched([*sent, end, begin], [re.compile("BEGIN.*END")], compiled_device, limit=128)
    assert "(past_reach)" in found.report.warnings[0]


@pytest.mark.parametrize("kind", ["u2", "u4", "u8"])
def test_an_unsigned_offset_becomes_signed(kind):
    stage = Match(["password"], records=Records({"pattern": "u4", "offset": kind}))
    through([*map(bytes, in_two()), bytes(datagram(bytes(40_000) + b"password"))], [stage], "python")
    assert stage.records.take()["offset"].tolist() == [-4, 40_000]


def test_it_has_one_row_and_runs_by_key():
    pipeline = gpupkt.Pipeline([*map(bytes, in_two())], [Match(["password"], action="keep")], device="python")
    (row,) = check_balance(pipeline.run()).stages
    assert (row.packets, row.drops, row.plan) == (2, {"no_match": 1}, "by key")


@pytest.mark.parametrize("option", [{"limit": 0}, {"reach": 1 << 20}, {"idle": 0}, {"idle": "soon"}])
def test_bad_settings_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Match(["a"], **option)
