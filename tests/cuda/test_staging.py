"""The source of the GPU's copies of whole packets, run in Python with a thread for each lane."""

import ctypes
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scapy.utils import checksum

from gpupkt._compiler.gpu import staging
from gpupkt._packet.abi import WARP

ROOM = 4096  # for each lane's packet


@pytest.fixture
def together(monkeypatch):
    """Calls a function on some lanes of a warp, with each one's number."""

    def together(lanes, function):
        local, barrier, passed = threading.local(), threading.Barrier(len(lanes)), {}

        def gathered(value):
            passed[local.lane] = value
            barrier.wait(10)
            found = dict(passed)
            barrier.wait(10)
            return found

        def chunk_at(address):
            assert address % 16 == 0
            return (ctypes.c_uint32 * 4).from_address(address)

        primitives = {
            "thread_index": lambda: WARP + local.lane,
            "active_lanes": lambda: sum(1 << lane for lane in lanes),
            "bit_count": int.bit_count,
            "sync_lanes": gathered,
            "shuffle": lambda value, lane: gathered(value)[lane],
            "shuffle_among": lambda _, value, lane: gathered(value)[lane],
            "ballot": lambda _, vote: sum(each << lane for lane, each in gathered(vote).items()),
            "load_chunk": lambda address, wanted: tuple(chunk_at(address)) if wanted else (0, 0, 0, 0),
            "store_chunk": lambda address, words: chunk_at(address).__setitem__(slice(4), words),
        }
        for name, stand_in in primitives.items():
            monkeypatch.setattr(staging, name, stand_in)

        def run(lane):
            local.lane = lane
            function(lane)

        with ThreadPoolExecutor(len(lanes)) as pool:
            list(pool.map(run, lanes))

    return together


def rows(seed):
    """Random bytes for each lane, which start on a line."""
    whole = np.random.default_rng(seed).integers(0, 256, (WARP + 1) * ROOM, np.uint8)
    return whole[-whole.ctypes.data % 128 :][: WARP * ROOM].reshape(WARP, ROOM)


def ranges(rng):
    return [(start := rng.randrange(300), start + rng.choice([0, 1, 17, 200, 3500])) for _ in range(WARP)]


@pytest.mark.parametrize("count", [1, 3, 8, 13, 32])
def test_any_lanes_get_their_heads_and_the_rest_of_their_packets(together, count):
    rng, host, heads, copies = random.Random(count), rows(1), rows(2), rows(3)
    lanes, places = rng.sample(range(WARP), count), ranges(rng)
    nears = [min(rng.choice([0, 5, 113, 128]), end - start) for start, end in places]

    def copy(lane):
        start, end = places[lane]
        head, data, target = (each[lane, start:].ctypes.data for each in (heads, host, copies))
        staging.copy_packet(head, nears[lane], data, end - start, target)

    together(lanes, copy)
    for lane in lanes:
        (start, end), near = places[lane], places[lane][0] + nears[lane]
        assert bytes(copies[lane, start:end]) == bytes(heads[lane, start:near]) + bytes(host[lane, near:end])


@pytest.mark.parametrize("count", [1, 3, 13, 32])
def test_any_lanes_get_scapys_sums_of_their_ranges(together, count):
    rng, host, sums = random.Random(count), rows(count), {}
    lanes, places = rng.sample(range(WARP), count), ranges(rng)
    host[lanes[-1], :1000] = 255

    def add_up(lane):
        start, end = places[lane]
        sums[lane] = staging.warp_sum(host[lane, start:].ctypes.data, end - start)

    together(lanes, add_up)
    assert sums == {lane: checksum(bytes(host[lane, slice(*places[lane])])) ^ 0xFFFF for lane in lanes}


def test_exactly_each_range_is_written_back(together):
    host, copies, places = rows(1), rows(2), ranges(random.Random(1))
    wanted, shift = host.copy(), copies.ctypes.data - host.ctypes.data
    for lane, (start, end) in enumerate(places):
        wanted[lane, start:end] = copies[lane, start:end]
    together(
        range(WARP),
        lambda lane: staging.write_back_copies(*(host[lane].ctypes.data + at for at in places[lane]), shift),
    )
    assert np.array_equal(host, wanted)
