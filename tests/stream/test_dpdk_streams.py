"""Streams from mbufs, and from live ports."""

import threading
import time

import numpy as np
import pytest

import gpupkt
from gpupkt.kernels import Reorder
from tests.support import check_balance
from tests.support.dpdk import chained
from tests.support.frames import udp
from tests.support.streams import contents, counters, host, packet, reorder, windows_of


def test_payloads_in_chains(dpdk, device):
    rng = np.random.default_rng(2)
    values = rng.integers(-30000, 30000, (40, 4500), np.int16)
    frames = [udp(n.to_bytes(3) + row.astype(">i2").tobytes()) for n, row in enumerate(values)]
    cuts = [[0, *sorted(rng.integers(0, 9045, n % 8)), 9045] for n in range(38)] + [
        [0, 45, 9045],
        [0, 50, 50, 9045],
    ]
    pool = dpdk.Mempool(400, 9100)
    stage = Reorder(gpupkt.Field(0, 24), payload_offset=3, payload_size=9000, packets=40, dtype="ri16_be")
    with dpdk.Ring("in") as ring:
        ring.enqueue_burst([chained(pool, *each) for each in zip(frames, cuts, strict=True)])
        (window,), _ = windows_of("ring:in", [stage], device, count=40)
        ring.enqueue_burst([chained(pool, *each) for each in zip(frames, cuts, strict=True)])
        batches, _ = windows_of("ring:in", [gpupkt.batch_stage(lambda batch: None)], device, count=40)
    assert np.array_equal(host(window.data), values)
    assert [row[:9045].tobytes() for batch in batches for row in host(batch.data)] == frames


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [{"memory": "host_pinned"}, {"memory": "device"}, {"split": 46}, {"split": 43}, {"split": 300}],
    ids=str,
)
def test_every_memory_kind_gives_the_same_windows(dpdk, gpu, compiled_device, where):
    rng = np.random.default_rng(3)
    values, order = rng.integers(-128, 128, (64, 3000), np.int8), [1, 0, *range(3, 64)]
    stage = Reorder(
        gpupkt.Field(0, 32), payload_offset=4, payload_size=3000, packets=32, dtype="ci8", convert="c8"
    )
    with dpdk.Mempool(64, 3100, **where) as pool, dpdk.Ring("in") as ring:
        ring.enqueue_burst(pool.alloc_bulk([udp(n.to_bytes(4) + values[n].tobytes()) for n in order]))
        windows, _ = windows_of("ring:in", [stage], compiled_device, count=63)
    values[2] = 0
    assert np.array_equal(
        np.concatenate([host(window.data) for window in windows]), values.astype("f4").view("c8")
    )


@pytest.mark.slow
def test_two_queues_feed_one_stream(dpdk, compiled_device):
    pool, windows = dpdk.Mempool(8192, 128), []
    with dpdk.Ring("even", 4096) as even, dpdk.Ring("odd", 4096) as odd:
        for first, ring in enumerate([even, odd]):
            ring.enqueue_burst(pool.alloc_bulk(packet(n) for n in range(first, 8000, 2)))
        stages = [reorder(1000, open_windows=8), windows.append]
        report = gpupkt.Pipeline(["ring:even", "ring:odd"], stages, device=compiled_device).run(count=8000)
    assert ([n for window in windows for n in contents(window)[0]], report.drops) == (list(range(8000)), {})


@pytest.mark.parametrize("fault", ["lost", "twice", "dropped", "short"])
def test_one_fault_anywhere_in_a_long_run_is_found(dpdk, device, fault):
    """Window N has its fault at row N + 1. The counter laps once a batch, so a stale number looks right."""
    frames, faulty = [], {101 * n + 1 for n in range(70)}
    for position in range(7000):
        frame = packet(position)
        wrong = {"lost": [], "twice": [frame] * 2, "dropped": [b"\1" + frame[1:]], "short": [frame[:-1]]}
        frames += wrong[fault] if position in faulty else [frame]

    def sift(pkt):
        if pkt.u8(0) == 1:
            pkt.drop("marked")

    with dpdk.Mempool(8191, 128) as pool, dpdk.Ring("in", 8192) as ring:
        ring.enqueue_burst(pool.alloc_bulk(frames))
        stages = [sift, reorder(100, sequence=gpupkt.Field(7, 9), open_windows=1, backlog=80)]
        windows, report = windows_of("ring:in", stages, device, count=len(frames), batch_size=512)
    missing = faulty if fault != "twice" else ()
    assert [n for each in windows for n in contents(each)[0]] == [
        None if n in missing else n for n in range(7000)
    ]
    assert report.dropped == (0 if fault == "lost" else 70)


def test_a_live_port_drops_for_a_slow_consumer(dpdk, compiled_device):
    pool, windows, go = dpdk.Mempool(1000, 128), [], threading.Event()

    def stuck(window):
        go.wait()
        windows.append(window)

    with dpdk.Ring("in") as ring:
        pipeline = gpupkt.Pipeline(
            "ring:in", [reorder(open_windows=1, backlog=1), stuck], device=compiled_device
        )
        pipeline.start(count=404)
        ring.enqueue_burst(pool.alloc_bulk(packet(n) for n in range(400)))
        while pool.in_use:
            time.sleep(0.01)
        go.set()
        while len(windows) < 3:
            time.sleep(0.01)
        ring.enqueue_burst(pool.alloc_bulk(packet(n) for n in range(400, 404)))
        report = pipeline.wait()
    check_balance(report)
    assert [(window.index, contents(window)[0][0]) for window in windows] == [
        (0, 0),
        (1, 4),
        (2, 8),
        (100, 400),
    ]
    assert [(window.skipped, window.follows) for window in windows[2:]] == [(0, True), (97, False)]
    assert (report.drops, counters(report)["skipped_windows"]) == ({"slow_consumer": 388}, 97)


def test_a_live_window_times_out_with_no_more_packets(dpdk, compiled_device):
    with dpdk.Ring("in") as ring:
        ring.enqueue_burst(dpdk.Mempool(10).alloc_bulk([packet(0), packet(2)]))
        for window in gpupkt.Pipeline("ring:in", [reorder(timeout=0.05)], device=compiled_device):
            assert contents(window) == [[0, None, 2, None]]
            break
