"""CountFlows with fragments, VLANs and conversations, and flows that end while a run goes on."""

import collections
import csv
import ipaddress
import os
import random
import re

import numpy as np
import pytest
from scapy.layers.l2 import Dot1AD, Dot1Q

import gpupkt
from gpupkt.apps import accounting
from gpupkt.kernels import CountFlows
from tests.support import shared_data, text_of, through, wait_for
from tests.support.capture_files import SECOND, pcap_header, record, run, timed_capture
from tests.support.fragments import cut, datagram, flood
from tests.support.frames import eth, udp


def totals(counter, *names):
    return sorted(tuple(row[name] for name in names) for row in counter.flows.to_dicts())


def test_fragments_count_towards_their_flow_in_any_order(device):
    rng, frames, wanted = random.Random(1), [], []
    for sport in range(1, 13):
        parts = cut(datagram(150, id=sport, sport=sport) if sport % 2 else datagram(150, 6, sport), 40, sport)
        parts += rng.sample(parts, sport % 3)  # duplicates
        frames += parts
        wanted.append((sport, 17, len(parts), sum(map(len, parts))))
    orphans = cut(datagram(150, id=99), 40)[1:]
    frames += orphans
    rng.shuffle(frames)
    out, _ = through(frames, [counter := CountFlows()], device)
    assert out == frames
    assert totals(counter, "sport", "proto", "packets", "bytes") == [
        (0, 17, 3, sum(map(len, orphans))),
        *wanted,
    ]


def test_an_identification_can_serve_again(device, tmp_path):
    frames = [
        each for sport in (1, 2, 3) for each in cut(datagram(90, sport=sport), 40)[:: 1 - sport % 2 * 2]
    ]
    source = timed_capture(tmp_path / "in.pcap", list(enumerate(frames, 1)))
    through(source, [counter := CountFlows()], device)
    wanted = [(1, 3, 1, 3), (2, 3, 4, 6), (3, 3, 7, 9)]
    assert totals(counter, "sport", "packets", "first_seen", "last_seen") == wanted


def test_a_flood_of_orphans_is_all_counted_and_starves_no_flow(compiled_device):
    parts = cut(datagram(90), 40)
    noise = [*flood(parts[1], 140_000, 0x0B000000)]
    through([*noise[:-9], parts[2], *noise[-9:], *parts[:2]], [counter := CountFlows()], compiled_device)
    assert counter.flows["192.0.2.1", "198.51.100.7", 17, 1000, 2000]["packets"] == 3
    assert counter.flows["11.0.0.5", "198.51.100.7", 17, 0, 0]["bytes"] == len(parts[1])
    assert (len(counter.flows), counter.flows.to_array()["packets"].sum()) == (140_001, 140_003)


def test_orphans_that_find_the_table_full_are_counted():
    orphans = [cut(datagram(90, src=f"10.0.0.{n}"), 40)[1] for n in range(3)]
    with pytest.warns(gpupkt.PipelineWarning, match="no room"):
        _, report = through([udp(), *orphans], [counter := CountFlows(limit=2)], "python")
    assert (len(counter.flows), report.stages[0].counters) == (2, {"flows_refused": 2})


def test_merged_rows_add_up_unless_silence_parts_them():
    flows = gpupkt.FlowTable(["key"], {"n": int, "since": "time"}, idle=10e-9, keep_expired=True)
    flows.merge(np.array([(1, 1, 100, 150), (2, 1, 100, 100)], flows.dtype))
    flows.merge(np.array([(1, 2, 110, 110), (1, 4, 160, 160), (1, 8, 50, 50), (2, 2, 111, 111)], flows.dtype))
    assert sorted(flows.to_array().tolist()) == [(1, 7, 100, 160), (2, 2, 111, 111)]
    assert sorted(flows.expired.take().tolist()) == [(1, 8, 50, 50), (2, 1, 100, 100)]
    assert (flows.expire(170), flows.expired.take().tolist(), flows[1]["n"]) == (1, [(2, 2, 111, 111)], 7)


def test_each_vlan_has_its_own_flows(device):
    links = [eth(), *(eth() / Dot1Q(vlan=n) for n in (10, 4095, 4095))]
    links += [eth() / Dot1AD(vlan=10) / Dot1Q(vlan=n) for n in (1, 4095)]
    through([bytes(link / datagram(1)) for link in links], [counter := CountFlows()], device)
    wanted = [(0, 0, 1), (10, 0, 1), (10, 1, 1), (10, 4095, 1), (4095, 0, 2)]
    assert totals(counter, "vlan", "inner_vlan", "packets") == wanted


def test_a_conversation_has_both_directions(device):
    client, server = {"src": "203.0.113.9", "dst": "192.0.2.1"}, {"src": "192.0.2.1", "dst": "203.0.113.9"}
    asked = cut(datagram(90, **client), 40)[::-1]
    answered = bytes(eth() / datagram(5, sport=2000, dport=1000, **server))
    orphan = cut(datagram(90, id=5, **client), 40)[1]
    through([*asked, answered, orphan], [counter := CountFlows(conversations=True)], device)
    names = "src", "sport", "packets", "forward_bytes", "reverse_packets", "reverse_bytes", "reverse_first"
    assert totals(counter, *names) == [
        ("192.0.2.1", 0, 1, 0, 1, len(orphan), True),
        ("192.0.2.1", 2000, 4, len(answered), 3, sum(map(len, asked)), True),
    ]
    assert accounting.largest(counter.flows)[1][3] == "203.0.113.9 port 1000 <> 192.0.2.1 port 2000"


@pytest.mark.slow
def test_conversations_equal_tsharks(compiled_device, tmp_path):
    """Where tshark, too, sees the outermost transport header of every packet, and no other."""
    run("mergecap", "-a", "-w", tmp_path / "all.pcapng", *sorted(shared_data("captures").glob("*.pcap*")))
    plain = r'frame.protocols matches "^eth:ethertype:(vlan:ethertype:)*ip(v6)?:(tcp|udp)(?!.*:ip(v6)?\\b)"'
    plain += " and not (ip.flags.mf == 1 or ip.frag_offset > 0 or ip.cur_rt)"
    run("tshark", "-r", tmp_path / "all.pcapng", "-Y", plain, "-w", source := tmp_path / "plain.pcapng")
    theirs, ours = collections.Counter(), collections.Counter()
    for proto, name in (6, "tcp"), (17, "udp"):
        table = run("tshark", "-r", source, "-nqz", f"conv,{name}")
        row = r"(\S+):(\d+) +<-> (\S+):(\d+) +(\d+) ([\d,]+) (\w+) +(\d+) ([\d,]+) (\w+)"
        for a, a_port, b, b_port, *counts in re.findall(row, table):
            one, other = (ipaddress.ip_address(a), int(a_port)), (ipaddress.ip_address(b), int(b_port))
            theirs[proto, other, one] += int(counts[0])
            theirs[proto, one, other] += int(counts[3])
    gpupkt.Pipeline(source, [counter := CountFlows(conversations=True)], device=compiled_device).run()
    for row in counter.flows.to_dicts():
        one, other = ((ipaddress.ip_address(row[a]), row[p]) for a, p in (("src", "sport"), ("dst", "dport")))
        ours[row["proto"], one, other] += row["forward_packets"]
        ours[row["proto"], other, one] += row["reverse_packets"]
        assert row["bytes"] == row["forward_bytes"] + row["reverse_bytes"]
    assert +ours == +theirs and len(counter.flows) > 30


def test_the_largest_flows_include_those_that_ended(device, tmp_path):
    timed = [(0, udp(bytes(900))), (0, udp(sport=1)), (100, udp(bytes(9))), (100, udp(bytes(1), sport=1))]
    source = timed_capture(tmp_path / "in.pcap", [((1 + at) * SECOND, each) for at, each in timed])
    for path in None, tmp_path / "flows.csv":
        through(source, [counter := CountFlows(path, idle=60)], device)
        rows = accounting.largest(counter.flows, 3)[1:]
        assert [row[0] for row in rows] == ["942", "51", "43", ""] and "1 more" in rows[-1][3]


def test_idle_flows_are_written_while_a_silent_run_goes_on(device, tmp_path):
    def written():
        return [(row["sport"], row["packets"]) for row in csv.DictReader(text_of(path).splitlines())]

    path, (reader, writer) = tmp_path / "flows.csv", os.pipe()
    frames = [udp(), udp(), cut(datagram(90), 40)[1]]
    with open(reader), open(writer, "wb", 0) as pipe:
        pipe.write(pcap_header() + b"".join(record(each, seconds=5) for each in frames))
        pipeline = gpupkt.Pipeline(f"/dev/fd/{reader}", [CountFlows(path, idle=0.3)], device=device)
        pipeline.start()
        wait_for(lambda: len(written()) == 2)
        pipe.write(record(udp(), seconds=99))
        pipe.close()
        pipeline.wait()
    assert sorted(written()[:2]) + written()[2:] == [("0", "1"), ("1000", "2"), ("1000", "1")]
