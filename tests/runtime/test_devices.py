"""Which device `auto` picks, and which batches a GPU leaves to the core."""

import os
from pathlib import Path

import pytest

import gpupkt
from gpupkt._runtime import devices
from gpupkt._runtime.devices.auto import SMALL_INPUT
from gpupkt.kernels import CountFlows, DecrementTTL, Match, Route
from tests.support import check_balance, wait_for
from tests.support.capture_files import pcap
from tests.support.dpdk import frames


def test_a_small_job_never_opens_the_gpu(monkeypatch):
    monkeypatch.setattr("gpupkt._cuda.driver.open_gpu", pytest.fail)
    report = gpupkt.Pipeline("gen:?count=10", [DecrementTTL()]).run()
    assert report.device == "cpu" and "too small" in report.device_detail


class Chosen(Exception):
    pass


def raw_loop(pkt):
    for at in range(pkt.length):
        pkt.set_u8(at, 0)


FOUR, ONE = "?cores=0,0,0,0", "?cores=0"


@pytest.mark.parametrize(
    ("source", "stage", "device", "why"),
    [
        ([b"packet"], DecrementTTL(), "cpu", "too small"),
        ("half.pcap", CountFlows(), "cpu", "too small"),
        ("half.pcap", gpupkt.batch_stage(print), "cuda", "batch stages"),
        ("half.pcap?loop=3", DecrementTTL(), "cuda", "would limit the cores"),
        ("half.pcap?loop=0", DecrementTTL(), "cuda", "no known end"),
        ("gen:?count=1e7", DecrementTTL(), "cuda", "would limit the cores"),
        ("gen:", DecrementTTL(), "cuda", "no known end"),
        (["half.pcap", "udp://127.0.0.1:9"], DecrementTTL(), "cuda", "no known end"),
        (f"half.pcap,half.pcap{ONE}", DecrementTTL(), "cuda", "would limit the cores"),
        (f"half.pcap,half.pcap{FOUR}", Match(["a"]), "cpu", "too small"),
        (f"double.pcap{FOUR}", Route(gpupkt.RouteTable()), "cpu", "than reading the capture"),
        (f"double.pcap{FOUR}", CountFlows(), "cuda", "keys in parallel"),
        (f"double.pcap{FOUR}", Match(["a"], stream=False), "cuda", "whole packets"),
        (f"double.pcap{FOUR}", raw_loop, "cuda", "whole packets"),
    ],
)
def test_auto_goes_by_the_job(in_tmp_path, monkeypatch, source, stage, device, why):
    def stop(*choice):
        raise Chosen(*choice)

    monkeypatch.setattr(devices, "CpuDevice", lambda why: stop("cpu", why))
    monkeypatch.setattr(devices, "_cuda", lambda name, ordinal, has_arrays, why: stop(name, why))
    for name, size in ("half.pcap", SMALL_INPUT // 2), ("double.pcap", SMALL_INPUT * 2):
        Path(name).write_bytes(pcap([bytes(600)] * 300))
        os.truncate(name, size)
    with pytest.raises(Chosen, match=f"'{device}', 'chosen because .*{why}"):
        gpupkt.Pipeline(source, [stage], "null:")


def test_auto_says_why_it_took_the_gpu(gpu):
    report = gpupkt.Pipeline("gen:", [DecrementTTL()]).run(count=10)
    assert report.device == "cuda" and report.device_detail.endswith("no known end")


@pytest.mark.parametrize("has_state", [False, True])
def test_a_trickle_stays_on_the_core_and_a_burst_goes_to_the_gpu(gpu, dpdk, monkeypatch, has_state):
    monkeypatch.setattr("gpupkt._runtime.devices.cuda.CudaDevice.spares_launches", True)
    key, seen, out = gpupkt.Table.zeros(1), gpupkt.Table.zeros(1), gpupkt.Collector()

    def flip(pkt):
        pkt.set_u8(200, pkt.u8(200) ^ key[0])
        pkt.count("flipped")

    def count(pkt):
        if has_state:
            seen[0] += 1

    ring, pool, sent, wanted = dpdk.Ring("trickle", 8192), dpdk.Mempool(8191), frames([300] * 4020), []
    with gpupkt.Pipeline("ring:trickle", [flip, count], out, device=gpu) as pipeline:
        for key[0], burst in enumerate([1] * 10 + [4000] + [1] * 10):
            packets = sent[len(wanted) :][:burst]
            wanted += [each[:200] + bytes([each[200] ^ key[0]]) + each[201:] for each in packets]
            ring.enqueue_burst(pool.alloc_bulk(packets))
            wait_for(lambda wanted=wanted: len(out) == len(wanted))
    flipped, counted = check_balance(pipeline.wait()).stages
    assert out.packets == wanted and flipped.counters == {"flipped": 4020} and seen[0] == 4020 * has_state
    assert flipped.packets_on_core == counted.packets_on_core == (0 if has_state else 20)
