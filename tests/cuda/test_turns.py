"""The GPU's turns, on Python threads that a seeded scheduler runs one at a time."""

import random
import threading

import numpy as np
import pytest

import gpupkt
from gpupkt._compiler.gpu import turns
from gpupkt._packet import Packet, abi, primitives
from gpupkt._packet.names import Names
from gpupkt._packet.turns import COMMUTES, IN_ORDER, NEVER_INSERTS, ONLY_INSERTS, RANKS
from gpupkt._tables.flows import entries, search


class Threads:
    def __init__(self, seed, monkeypatch):
        self.random, self.own = random.Random(seed), threading.local()
        self.runnable, self.errors, self.sleeps = [], [], 0

        def swap(address, value):
            old = primitives.load(address, 8)
            primitives.store(address, 8, value)
            return old

        def try_lock(address, value):
            return not primitives.load(address, 8) and not swap(address, value)

        stand_ins = {
            "thread_index": lambda: self.own.index,
            "lanes_with": lambda value: 1 << self.own.index % 32,
            "ballot": lambda lanes, vote: lanes * bool(vote),
            "bit_count": int.bit_count,
            "sync_lanes": lambda lanes: None,
            "sleep": self.sleep,
            "get_turn": lambda word: self.own.words[word],
            "put_turn": lambda word, value: self.own.words.__setitem__(word, value),
            "acquire": lambda address: primitives.load(address, 8),
            "load_relaxed": lambda address: primitives.load(address, 8),
            "try_lock": self.preempted(try_lock),
            "swap": self.preempted(swap),
            "add_to_counter": self.preempted(primitives.add_to_counter),
        }
        for name, function in stand_ins.items():
            monkeypatch.setattr(turns, name, function)
        for module in search, entries:
            for name, value in [*vars(module).items()]:
                if getattr(value, "__module__", "") == "gpupkt._packet.turns":
                    monkeypatch.setattr(module, name, getattr(turns, name))
        for name in "__getitem__", "__setitem__":
            monkeypatch.setattr(gpupkt.Table, name, self.preempted(getattr(gpupkt.Table, name)))

    def preempted(self, function):
        def call(*args):
            if hasattr(self.own, "turn") and self.random.random() < 0.1:
                self.switch()
            return function(*args)

        return call

    def sleep(self, nanoseconds):
        self.sleeps += 1
        assert self.sleeps < 200_000, "deadlock"
        self.switch()

    def switch(self):
        """The earliest run most often, since the rest mostly wait for them."""
        self.runnable[int(len(self.runnable) * self.random.random() ** 3)].release()
        self.own.turn.acquire()

    def run(self, tasks):
        def work(turn, index, task):
            self.own.turn, self.own.index, self.own.words = turn, index, {}
            turn.acquire()
            try:
                task()
            except BaseException as error:
                self.errors.append(error)
            self.runnable.remove(turn)
            if self.runnable:
                self.random.choice(self.runnable).release()

        self.runnable = [threading.Semaphore(0) for _ in tasks]
        threads = [
            threading.Thread(target=work, args=[turn, *task])
            for turn, task in zip(self.runnable, tasks, strict=True)
        ]
        for thread in threads:
            thread.start()
        self.runnable[-1].release()
        for thread in threads:
            thread.join()
        if self.errors:
            raise self.errors[0]


def count(flows, pkt, key, choice):
    entry, new = flows.insert(pkt, key, pkt.time)
    if entry >= 0:
        flows.values.n.add(entry, choice)
    return entry, new


def count_some(flows, pkt, key, choice):
    return count(flows, pkt, key, choice) if choice < 3 else flows.find(pkt, key)


def find(flows, pkt, key, choice):
    return flows.find(pkt, key)


def mix(flows, entry, choice):
    if entry >= 0:
        flows.values.n[entry] = (flows.values.n[entry] * 31 + choice) % 1000003
        return entry, flows.values.n[entry]
    return None


def digest(flows, pkt, key, choice):
    return mix(flows, flows.insert(pkt, key)[0], choice)


def track(flows, pkt, key, choice):
    return mix(flows, flows.find(pkt, key), choice) or (choice > 1 and digest(flows, pkt, key, choice))


def answer(flows, pkt, key, choice):
    if choice < 3:
        return flows.touch(pkt, key) and mix(flows, key, choice)
    return digest(flows, pkt, key, choice)


def two_tables(flows, pkt, key, choice):
    return track(flows.other if key % 2 else flows, pkt, key // 2, choice)


def anything(flows, pkt, key, choice):
    if choice == 0:
        return flows.delete(pkt, key), key % 2 and digest(flows, pkt, key, choice)
    if choice == 1:
        return flows.touch(pkt, key) and mix(flows, key, choice)
    return mix(flows, flows.find(pkt, key), choice) or (choice > 3 and digest(flows, pkt, key, choice))


def two_keys(flows, pkt, key, choice):
    return anything(flows, pkt, key, choice), anything(flows, pkt, key // 2, 7 - choice)


STAGES = {
    count: COMMUTES | ONLY_INSERTS | RANKS,
    count_some: COMMUTES | RANKS,
    find: COMMUTES | NEVER_INSERTS,
    digest: ONLY_INSERTS | RANKS,
    track: RANKS,
    answer: RANKS,
    two_tables: RANKS,
    anything: 0,
    two_keys: IN_ORDER,
}


def packet_at(time, horizon, serial):
    pkt = Packet(Names())
    pkt._numbers = SERIALS[serial:].ctypes.data
    pkt._time, pkt._horizon, pkt._counters = time, horizon, COUNTERS.ctypes.data
    return pkt


COUNTERS, SERIALS = np.zeros(4096, np.int64), np.arange(4096)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (*range(1, 9), 12))])
@pytest.mark.parametrize("stage", STAGES)
def test_any_schedule_gives_the_result_of_the_packets_in_order(stage, seed, monkeypatch):
    chance = random.Random(f"{stage.__name__} {seed}")
    limit, idle = (9, 100)[seed % 2], (30e-9, 70e-9, None, 6e-9)[seed // 2 % 4]
    when_full = "evict" if seed >= 8 else "refuse"
    sizes, now = [chance.choice([1, 7, 40]) for _ in range(4)] + [40], 100
    batches = [
        [
            (now := now + chance.randrange(-2, 5), int(16 * chance.random() ** 2), chance.randrange(9))
            for _ in range(size)
        ]
        for size in sizes
    ]
    tables = [gpupkt.FlowTable(["key"], ["n"], limit=limit, idle=idle, when_full=when_full) for _ in range(4)]
    tables[0].other, tables[1].other = tables[2:]
    for flows in tables:
        for key in range(0, 16, 4):
            flows.insert(packet_at(95, 0, 1 + key), key)
    expected = [
        stage(tables[0], packet_at(time, 0, 100 * (number + 1) + i), key, choice) if choice < 8 else None
        for number, batch in enumerate(batches)
        for i, (time, key, choice) in enumerate(batch)
    ]

    results, tasks, horizon = {}, [], 0
    memory = np.zeros(abi.SECTION_BYTES + (len(batches) + 1) * abi.BATCH_BYTES, np.uint8)
    start, spare = memory.ctypes.data, memory[-abi.BATCH_BYTES :].ctypes.data

    def thread(launch, i, time, key, choice):
        turns.begin_packet(launch, i, 1)
        turns.open_section(STAGES[stage])
        try:
            pkt = packet_at(time, launch.horizon, 100 * (launch.batch + 1) + i)
            results[launch.batch, i] = stage(tables[1], pkt, key, choice) if choice < 8 else None
        finally:
            turns.close_section()

    for number, batch in enumerate(batches):
        horizon, own = max(horizon, max(batch)[0]), start + abi.SECTION_BYTES + number * abi.BATCH_BYTES
        launch = abi.Launch(
            len(batch), horizon=horizon, batch=number, sections=start, turns=own, next_turns=spare
        )
        tasks += [(i, lambda given=(launch, i, *each): thread(*given)) for i, each in enumerate(batch)]
    with monkeypatch.context() as patch:
        Threads(seed, patch).run(tasks)

    assert [results[place] for place in sorted(results)] == expected
    ends = [
        (each.to_array().tolist(), len(each), each.expiries, each.evictions, each.refusals) for each in tables
    ]
    assert ends[::2] == ends[1::2]
