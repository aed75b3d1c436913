"""Every device and batch size gives the result of taking the packets in order, as a plain loop does.

GPUPKT_PROGRAMS sets how many random programs are tried.
"""

import collections
import os
import random
import struct

import pytest

import gpupkt
from tests.support import collect, stage_model
from tests.support.stage_programs import NUMBER_AT, OUT_AT, THEMES, VARIANTS, Program, traffic

ROUNDS = len(VARIANTS) if os.environ.get("GPUPKT_REQUIRE_GPU") else 1
PROGRAMS = [Program(seed) for seed in range(int(os.environ.get("GPUPKT_PROGRAMS", ROUNDS * len(THEMES))))]
BATCH_SIZES = [1, 2, 7, 33, 256, 1000, 4096, 8192]
PLAIN, FLOWS, VALUES = ("a", "b", "tiny", "grid", "side"), ("flows", "others"), ["n", "x"]


class Case:
    """A program with tables of some size, for gpupkt and for the model."""

    def __init__(self, program, size, limit, idle):
        a, b = program.dtypes
        shapes = (size, a), (size, b), (size, "u1"), ((size, 3), "i8"), (limit, "i8")
        self.ours = {"rows": gpupkt.Records(["first", "second"])}
        self.model = {"rows": stage_model.Records()}
        for name, shape in zip(PLAIN, shapes, strict=True):
            self.ours[name], self.model[name] = gpupkt.Table.zeros(*shape), stage_model.Table(*shape)
        for name in FLOWS:
            self.ours[name] = gpupkt.FlowTable(
                {"host": "u4", "port": "u2"}, VALUES, limit=limit, idle=idle and idle / 1e9, keep_expired=True
            )
            self.model[name] = stage_model.FlowTable(VALUES, limit, idle)
        self._program = program

    def found(self, source, **options):
        out = collect(source, list(map(gpupkt.stage, self._program.stages(self.ours))), **options)
        stages = [stage for stage in out.report.stages if stage.name.startswith("stage")]
        assert not (self._program.is_parallel and any(stage.plan == "in order" for stage in stages))
        result = {
            "drops": [dict(stage.drops) for stage in stages],
            "packets": out.packets,
            "rows": self.ours["rows"].to_array()[["first", "second", "frame"]].tolist(),
            **{name: self.ours[name][:].ravel().tolist() for name in PLAIN},
        }
        for name in FLOWS:
            table, columns = self.ours[name], ["host", "port", *VALUES, "last_seen"]
            rows, expired = table.to_array()[columns], table.expired.to_array()[columns]
            counts = [len(table), table.expiries, table.refusals]
            result |= flow_results(name, whole(rows), whole(expired), counts)
        return result

    def expected(self, packets):
        passed, drops = stage_model.run(self._program.stages(self.model), packets)
        result = {"drops": list(map(dict, drops)), "packets": passed, "rows": self.model["rows"].rows}
        result |= {name: self.model[name].items for name in PLAIN}
        for name in FLOWS:
            table = self.model[name]
            rows, expired = table.rows(), table.expired
            result |= flow_results(name, rows, expired, [len(rows), len(expired), table.refusals])
        return result


def whole(rows):
    return rows.astype([(name, "i8") for name in rows.dtype.names]).tolist()


def flow_results(name, rows, expired, counts):
    return {
        name: [row[:-1] for row in rows],
        f"{name}: last_seen": [row[-1] for row in rows],
        f"{name}: expired": expired,
        f"{name}: flows, expiries, refusals": counts,
    }


def compare(found, expected, case):
    """Gives each result's first difference. pytest's own account of long lists would take minutes."""
    lines = []
    for name, right in expected.items():
        if (ours := found[name]) != right:
            at = next(
                (i for i, pair in enumerate(zip(ours, right, strict=False)) if pair[0] != pair[1]), None
            )
            pair = (len(ours), len(right)) if at is None else (ours[at], right[at])
            shown = [each[NUMBER_AT:].hex(" ", -4) if isinstance(each, bytes) else each for each in pair]
            lines.append(f"{name}, {'length' if at is None else f'item {at}'}: {shown[0]}, not {shown[1]}")
    if lines:
        pytest.fail("\n".join([*lines, case]), pytrace=False)


def capture(path, packets):
    with open(path, "wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 1))
        for time, data in packets:
            file.write(struct.pack("<IIII", *divmod(time, 10**9), len(data), len(data)) + data)
    return str(path)


@pytest.fixture
def placements(device, monkeypatch):
    """A GPU may hand slow stages to the worker's core, so its runs are repeated with that forbidden."""

    def each():
        yield device
        if device == "cuda":
            with monkeypatch.context() as patch:
                patch.setattr("gpupkt._runtime.devices.cuda.CudaDevice.uses_core", False)
                yield "cuda alone"

    return each


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_random_program_gives_the_plain_loops_result(device, placements, program, tmp_path, share):
    for batch_size in BATCH_SIZES[:: 3 if device == "python" else 1]:
        rng = random.Random(f"{program.name} {batch_size}")
        packets = traffic(rng, 200 if device == "python" else min(1000 + 20 * batch_size, 20_000))
        sizes = rng.choice([1, 13, 5000, 8192]), rng.choice([1, 8, 150, 150, 5000, 16384]), program.idle
        expected, path = Case(program, *sizes).expected(packets), capture(tmp_path / "in.pcap", packets)
        for workers in (1, 3) if device == "cpu" or (device == "cuda" and batch_size > 32) else (1,):
            share(workers, 3000 if device == "cpu" else 100_000)
            for where in placements():
                found = Case(program, *sizes).found(path, device=device, batch_size=batch_size)
                case = f"{where}, {workers} workers, batches of {batch_size}, sizes {sizes}"
                compare(found, expected, f"{case}:\n{program.source}")


TICKETS = f"""
def stage0(pkt):
    a[pkt.sport % len(a)] += 1
    b[0] = max(b[0], pkt.u32({NUMBER_AT}))

def stage1(pkt):
    i = pkt.sport % len(grid)
    grid[i, 0] += 1
    pkt.set_u32({OUT_AT}, grid[i, 0])

def stage2(pkt):
    e, _ = flows.insert(pkt, (pkt.src, pkt.sport))
    flows.values.n[e] += 1
    pkt.set_u32({OUT_AT + 4}, flows.values.n[e])
"""


def tickets(packets, size):
    """For each of the two counters, the pairs of a key and a count that were given out."""
    fields = [struct.unpack_from(f">34xH{OUT_AT - 36}xII", packet) for packet in packets]
    return [(port % size, count) for port, count, _ in fields], [(port, count) for port, _, count in fields]


@pytest.mark.parametrize("seed", range(min(ROUNDS, 2)))
def test_several_inputs_lose_no_update_and_each_keeps_its_order(device, placements, seed, tmp_path):
    program, rng, count = Program(0, TICKETS), random.Random(seed), 100 if device == "python" else 20_000
    packets, sizes = traffic(rng, 3 * count), (13, 8192, None)
    expected = Case(program, *sizes).expected(packets)
    paths = [capture(tmp_path / f"{n}.pcap", packets[n::3]) for n in range(3)]
    for batch_size in 32, 4096:
        for where in placements():
            found = Case(program, *sizes).found(paths, device=device, batch_size=batch_size)
            compare(found, {name: expected[name] for name in PLAIN}, where)
            assert sorted(found["flows"]) == sorted(expected["flows"]), where
            given, due = (list(map(sorted, tickets(each["packets"], 13))) for each in (found, expected))
            compare(dict(enumerate(given)), dict(enumerate(due)), where)
            for n in range(3):
                own = [p for p in found["packets"] if int.from_bytes(p[NUMBER_AT : NUMBER_AT + 4]) % 3 == n]
                assert all(each == sorted(each) for each in by_key(tickets(own, 13))), where


def by_key(counters):
    return [sorted(pairs, key=lambda pair: pair[0]) for pairs in counters]


@pytest.mark.parametrize("program", PROGRAMS[3::10], ids=lambda program: program.name)
def test_shared_mbufs_keep_their_places_in_the_order(dpdk, device, placements, program):
    packets = traffic(random.Random(program.name), 100 if device == "python" else 3000)
    sizes = 13, 150, program.idle and 3600 * 10**9  # a ring's packets have the time of their arrival
    expected = Case(program, *sizes).expected(packets)
    expected = {name: value for name, value in expected.items() if "last_seen" not in name}
    pool, ring = dpdk.Mempool(4 * len(packets)), dpdk.Ring("in", 4096)
    for where in placements():
        mbufs = pool.alloc_bulk(data for _, data in packets)
        kept = [mbuf.share() for mbuf in mbufs[:1000:3]]  # later batches must not overtake the first
        ring.enqueue_burst(mbufs)
        found = Case(program, *sizes).found("ring:in", count=len(packets), device=device, batch_size=1000)
        compare(found, expected, f"{where}:\n{program.source}")
        assert list(map(bytes, kept)) == [data for _, data in packets[:1000:3]]
        for mbuf in kept:
            mbuf.free()


@pytest.mark.parametrize("holder", [dict, collections.UserDict])
def test_a_table_that_python_reaches_through_a_container_keeps_the_order(holder):
    count, seen = gpupkt.Table.zeros(1), []
    tables = holder(count=count)

    def add(pkt):
        count[0] += 1

    def look(pkt):
        seen.append(int(tables["count"][0]))

    gpupkt.Pipeline("gen:?count=5", [add, look], device="python").run()
    assert seen == [1, 2, 3, 4, 5]
