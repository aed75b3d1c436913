"""Tables, from stages and from Python."""

import numpy as np
import pytest

import gpupkt
from tests.support import through, wait_for
from tests.support.frames import numbered


def test_every_type_of_entry(device):
    i8, u16, u64, f32, flags = (np.zeros(4, kind) for kind in ("i1", "u2", "u8", "f4", "?"))
    grid, back = np.arange(12).reshape(4, 3), gpupkt.Table.zeros((4, 4))

    def store(pkt):
        n = pkt.u32(42)
        i8[n], u16[n], u64[n], f32[n], flags[n] = 126 + n, -n, -n, n / 3, n
        back[n, 0], back[n, 1], back[n][2] = i8[n] + u16[n], u64[n] < 0, flags[n]
        total = 1000 * grid.shape[1] + 100 * len(grid) + 10_000 * grid.size + 1_000_000 * (n * 5 in grid[n])
        for value in grid[n]:
            total += value
        back[n, 3] = total

    through(numbered(4), [store], device)
    n = np.arange(4)
    for table, expected in (i8, 126 + n), (u16, -n), (u64, -n), (f32, n / 3), (flags, n):
        assert np.array_equal(table, expected.astype(table.dtype))
    totals = grid.sum(axis=1) + 123_400 + 1_000_000 * np.array([1, 1, 0, 0])
    assert np.array_equal(back, np.stack([i8.astype(int) + u16, n > 0, n > 0, totals], axis=1))


@pytest.mark.parametrize("dtype", ["int64", "uint32"])
def test_atomics_across_workers(device, dtype):
    each = 300 if device == "python" else 50_000
    cells = gpupkt.Table([0, 2**32 - 1, 0, 0, 2**32 - 1, 0, 0, 0], dtype)
    tickets = gpupkt.Table.zeros(2 * each, np.uint8)

    def contend(pkt):
        ticket = cells.add(0, 1)
        tickets[ticket] += 1
        cells.minimum(1, ticket + 5)
        cells.maximum(2, 2**31 + ticket)
        cells.bitwise_or(3, 1 << ticket % 20)
        cells.bitwise_and(4, ~(1 << ticket % 20))
        pkt.count("passed on", cells.exchange(5, 1))
        pkt.count("won", cells.compare_exchange(6, 0, 77) == 0)

    inputs = [f"gen:?count={each}&seed={seed}" for seed in (1, 2)]
    report = gpupkt.Pipeline(inputs, [contend], device=device).run()
    assert list(cells) == [2 * each, 5, 2**31 + 2 * each - 1, 2**20 - 1, 2**32 - 2**20, 1, 77, 0]
    assert (tickets[:] == 1).all()
    assert report.stages[0].counters == {"passed on": 2 * each - 1, "won": 1}


def test_python_reads_and_writes_during_a_run(device):
    shared = gpupkt.Table.zeros((3, 2))

    def echo(pkt):
        shared.add((1, 1), 1)
        shared[1, 0] = shared[0, 0] + shared[2, 0]

    with gpupkt.Pipeline("gen:", [echo], device=device) as pipeline:
        wait_for(lambda: shared[1, 1] > 0)
        shared[0, 0] = 40
        wait_for(lambda: shared[1][0] == 40)
        shared[::2, 0] = 1, 2  # it straddles the counter, which must lose nothing
        wait_for(lambda: np.asarray(shared)[1, 0] == 3)
    assert shared[1, 1] == pipeline.wait().rx.packets


def test_a_table_outlives_its_runs(device):
    seen = gpupkt.Table.zeros(1)

    def count(pkt):
        seen.add(0, 1)

    pipeline = gpupkt.Pipeline(numbered(7), [count], device=device)
    pipeline.run()
    assert seen.add(0, 100) == 7
    pipeline.run()
    assert seen[0] == 114


def test_a_table_is_not_written_in_two_memories_at_once(gpu):
    seen = gpupkt.Table.zeros(1)

    def count(pkt):
        seen.add(0, 1)

    with gpupkt.Pipeline("gen:", [count], device=gpu) as pipeline:
        with pytest.raises(gpupkt.InputError, match="another device"):
            gpupkt.Pipeline("gen:", [count], device="cpu").start()
        seen.add(0, 1000)
    assert seen[0] == 1000 + pipeline.wait().rx.packets


@pytest.mark.parametrize(
    ("values", "cause"), [(np.zeros((1, 1, 1)), "dimensions"), (["a"], "holds integers"), ([1j], "complex")]
)
def test_what_cannot_be_a_table(values, cause):
    with pytest.raises(gpupkt.InputError, match=cause):
        gpupkt.Table(values)
