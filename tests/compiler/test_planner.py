"""Each pipeline gets the cheapest plan that keeps the packets' order, and never a cheaper one."""

import collections
import ipaddress
import math
import operator
import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

import gpupkt
from gpupkt import kernels
from gpupkt._compiler.analysis import sites
from gpupkt._compiler.analysis.effects import Effects
from gpupkt._compiler.analysis.plan import Section, TableUse
from gpupkt._compiler.analysis.positions import Position
from gpupkt._compiler.planner import make_plan
from gpupkt._compiler.program import Program
from gpupkt._stages.steps import steps_of

HELPERS = """
def bump(table, index, by=1): table[index] += by
def counted(index): return t.add(index, 1)
def slot(pkt): return pkt.src & 511
def same(value): return value
def pair(a, b): return b, a
def each(pkt, function):
    for byte in pkt.payload: function(byte)
def spread(*args): bump(*args)
def void(pkt): pkt.count("seen")
def passed_on(pkt): return void(pkt)
def sometimes(pkt, wanted):
    if wanted: return pkt.ttl
def fail(): raise ValueError
def again(n): return again(n - 1) if n else 0
def fill(array, value): array[0] = value
def enter(pkt): return flows.insert(pkt, pkt.src)[0]
class Counter:
    def __init__(self): self.headroom, self.payload, self.meta = 3, 4, SimpleNamespace(x=5)
    def add(self, a, b): return a + b
    def defer(self, why): return 1
    def note(self, index, *, by=2): t[index] += by
cfg = Counter()
NETWORK = ipaddress.ip_network("10.0.0.0/8")
"""


def flow_table(**options):
    return gpupkt.FlowTable({"src": "ipv4"}, ["n", "m"], limit=64, **options)


class Planned:
    """The plan of some stages' bodies, which `---` separates."""

    def __init__(self, source, ordered=None, prelude=""):
        zeros = gpupkt.Table.zeros
        scope = {name: zeros(512) for name in ("t", "u", "ro")} | {
            "grid": zeros((512, 4)),
            "more": zeros((9, 4)),
        }
        scope |= {"small": zeros(8, np.uint8), "real": zeros(8, np.float64), "flag": zeros(8, bool)}
        scope |= {
            "flows": flow_table(),
            "others": flow_table(),
            "flow_table": flow_table,
            "seen": [],
            "log": {},
        }
        scope |= {"__name__": "mine", "SimpleNamespace": SimpleNamespace, "ON": True, "OFF": False}
        scope |= {"np": np, "ipaddress": ipaddress, "math": math, "random": random, "gpupkt": gpupkt}
        scope |= {"Pair": collections.namedtuple("Pair", "a b"), "both": (scope["t"], scope["u"])}
        exec(HELPERS + textwrap.dedent(prelude), scope)
        stages = []
        for body in source.split("---"):
            text = "def stage(pkt):\n" + textwrap.indent(textwrap.dedent(body).strip(), " ")
            exec(compile(text, "mine.py", "exec"), scope)
            stages.append(scope.pop("stage"))
        self.scope, self.effects = scope, Effects(stages)
        self.plan = make_plan(self.effects, ordered or [True] * len(stages), [Position()] * len(stages))
        self.orders = [stage.order for stage in self.plan.stages]

    def slot(self, name):
        return self.effects.tables.index(eval(name, self.scope))

    def use(self, name):
        return self.plan.tables[self.slot(name)]

    @property
    def flags(self):
        return {name for name in self.plan._fields if getattr(self.plan, name) is True}


PARALLEL = [
    "a = gpupkt.local(2) if pkt.is_tcp else None\nif a is not None: a[0] = a[1] + len(a)",
    "for i in range(len(pkt.payload)): pkt.payload[i] ^= t[i & 7]",
    "pkt.payload.set_u32le(0, gpupkt.rotl32(pkt.u32le(4), 3)); pkt.set_u64le(0, gpupkt.mul128(t[0], 3)[0])",
    "a = gpupkt.local(256, 'u4')\nfor byte in pkt.payload: a[byte] += 1\nfill(a, 2); pkt.ttl = max(a)",
    "a, b = gpupkt.local(2), gpupkt.local(2)\nfor byte in pkt.payload: a, b = b, a; a[0] = b[1] + (3 in a)",
    "pkt.ttl = t[pkt.src & 511] + u[t[3]]",
    "pkt.ttl = cfg.add(1, 2) + cfg.defer('x')",
    "if pkt.src in t or sum(grid[3]): pkt.drop('listed')",
    "if OFF: t[0] = pkt.ttl",
    "if cfg.headroom > 5: print(pkt.ttl)",
    "pkt.ttl = int(math.sqrt(abs(np.uint8(pkt.ttl)))) + divmod(pkt.src, 3)[1] + ord('a')",
    "if pkt.src == gpupkt.ipv4('192.0.2.1') or pkt.src6 == gpupkt.ipv6('::1'): pkt.drop('own')",
    "for i, (a, b) in enumerate(zip(t, pkt.payload)): pkt.count('n', a + b + i)",
    "if pkt.payload.startswith(b'GET') and b'x' in pkt.payload and pkt.ttl in {1, 2}: fail()",
    "x = (1, 2)\nx += (3,)\npkt.ttl = x[1:][0] + Pair(1, b=2).b",
    "assert pkt.ttl, 'dead'",
    "if pkt.src in NETWORK: pkt.drop('own')",
]
ATOMIC = {
    "a = gpupkt.local(2); a[0] = pkt.ttl; t[a[0]] += gpupkt.rotr64(a[1], 3)": ((None, "add"),),
    "t.add(pkt.ttl, 1); t.add(pkt.tos, 2)": (),
    "counted(pkt.ttl)": (),
    "x = t.maximum(0, pkt.ttl) + 1": (),
    "t[pkt.ttl] = 1; t[pkt.tos] = 1": (),
    "t[0] = 1; t[1] = 2; pkt.ttl = t[2]": (),
    "t[pkt.ttl] += 1; pkt.ttl = len(t) + t.size + t.shape[0]; t.prefetch(3)": ((None, "add"),),
    "t[pkt.ttl] -= pkt.length; t.add(pkt.tos, 1)": ((None, "add"),),
    "t[pkt.ttl] |= 4": ((None, "or"),),
    "t[pkt.ttl] &= pkt.tos": ((None, "and"),),
    "t[pkt.ttl] ^= pkt.tos": ((None, "xor"),),
    "t[pkt.ttl] = 3 + t[pkt.ttl] + pkt.tos - ro[1]": ((None, "add"),),
    "t[pkt.ttl] = max(pkt.length, t[pkt.ttl], 3)": ((None, "max"),),
    "t[0] = min(t[0], pkt.length); t[1] += 1; pkt.ttl = t[2]": ((0, "min"), (1, "add")),
    "x = t[slot(pkt)]; y = x + 1; t[slot(pkt)] = y": ((None, "add"),),
    "x = t[0]\nif pkt.is_tcp: x += 1\nt[0] = x": ((0, "add"),),
    "x = t[0]\nfor byte in pkt.payload: x += byte\nt[0] = x": ((0, "add"),),
    "for byte in pkt.payload: t[byte] += 1": ((None, "add"),),
    "bump(t, pkt.ttl); bump(index=3, table=t, by=2); spread(t, 4)": ((None, "add"),),
    "cfg.note(pkt.ttl, by=3)": ((None, "add"),),
    "def note(byte): t[byte] += pkt.ttl\neach(pkt, note)": ((None, "add"),),
    "each(pkt, lambda byte, by=2: bump(t, byte, by))": ((None, "add"),),
    "both[pkt.ttl & 1][pkt.tos] += 1": ((None, "add"),),
    "for table in both: table[pkt.tos] += 1": ((None, "add"),),
    "t[0] += 1 --- t[pkt.ttl] += 2": ((None, "add"),),
}
BY_KEY = [
    "pkt.payload[0] = t[pkt.ttl]; t[pkt.ttl] = pkt.tos",
    "pkt.payload.set_u16(0, t[len(pkt.payload)]); t[len(pkt.payload)] = pkt.tos",
    "pkt.payload[0] = t.add(pkt.ttl, 1)",
    "t[pkt.u16le(4)] = t[pkt.u16le(4)] * 3",
    "t[gpupkt.mul128(pkt.src, 5)[0]] = t[gpupkt.mul128(pkt.src, 5)[0]] * 3",
    "t[pkt.ttl] = gpupkt.rotl32(t[pkt.ttl], 1)",
    "t[pkt.ttl] = max(t[pkt.ttl], gpupkt.rotl64(pkt.src, 40))",
    "a = gpupkt.local(2); fill(a, pkt.ttl); a[1] = t[pkt.ttl]; t[a[0]] = a[1] * 3",
    "a = gpupkt.local(2, 'u1'); a[0] = pkt.src\nfor byte in pkt.payload: a[1] = t[a[0]]; t[a[0]] = byte",
    "a, b = gpupkt.local(2), gpupkt.local(2); a[pkt.ttl] = 1; b[pkt.ttl] = t[a[0]]; t[a[0]] = b[0]",
    "a = gpupkt.local(1); a[0] = t[pkt.ttl]; t[pkt.ttl] += 1; pkt.tos = a[0]",
    "t[pkt.ttl] = pkt.tos",
    "t[pkt.ttl] = 1 if pkt.is_tcp else 2",
    "pkt.tos = t.add(pkt.ttl, 1)",
    "if counted(pkt.ttl): pkt.drop('seen')",
    "x = 1 // t.add(pkt.ttl, 1)",
    "t.exchange(pkt.ttl, 1)",
    "t.compare_exchange(pkt.ttl, 0, 1)",
    "t.store_release(pkt.ttl, t.load_acquire(pkt.ttl) + 1)",
    "t[pkt.ttl] *= 2",
    "t[pkt.ttl] = 1 - t[pkt.ttl]",
    "t[pkt.ttl] += t[pkt.ttl]",
    "t[pkt.ttl] = t[pkt.ttl] + 1 & 255",
    "t[pkt.ttl] = min(t[pkt.ttl] + 1, 9)",
    "t[pkt.ttl] += 1; t[pkt.ttl] |= 1",
    "t[pkt.ttl] += 1\nif t[pkt.ttl] > 9: pkt.drop('many')",
    "x = t[pkt.ttl] + 1; t[pkt.ttl] = x; pkt.meta.x = x",
    "x = t[pkt.ttl] + 1; t[pkt.ttl] = x; u[0] += x",
    "x = t[pkt.ttl] + 1; t[pkt.ttl] = x; t[pkt.ttl] = x",
    "x = t[pkt.ttl]; t.add(pkt.ttl, 1); t[pkt.ttl] = x + 1",
    "x = t[pkt.ttl]\nfor byte in pkt.payload: t[pkt.ttl] = x + byte",
    "x = t[pkt.ttl] if pkt.is_tcp else 0; t[pkt.ttl] = x + 1",
    "x = t[pkt.ttl]\nfor byte in pkt.payload: x += x\nt[pkt.ttl] = x",
    "x = t[pkt.ttl]; t[pkt.ttl] = (x + 1, x + 2)[x & 1]",
    "t[pkt.ttl] = max(t[pkt.ttl], pkt.src6[0] >> 1)",
    "pkt.meta.x = pkt.src_ip[1]; t[pkt.ttl] = max(t[pkt.ttl], pkt.meta.x)",
    "t[pkt.ttl] = u[pkt.ttl] + 1; u[pkt.ttl] = 3",
    "t[pkt.ttl] = grid[pkt.ttl, pkt.tos]; row = grid[pkt.ttl]; row[1] = sum(row)",
    "if pkt.is_tcp: t[pkt.sport] *= 2\nelse: t[pkt.ttl] *= 3",
    "k = pkt.ttl if pkt.is_tcp else pkt.tos\nt[k] *= 2\npkt.ttl = t[k]",
    "k = pkt.ttl\nfor byte in pkt.payload: t[k] = t[k] * 31 + byte",
    "for byte in pkt.payload:\n if byte:\n  t[byte] *= 2\n  break",
    "t[ro[pkt.ttl]] *= 2; pkt.tos = t[ro[pkt.ttl]]",
    "a, b = pair(1, pkt.ttl); t[a] *= t[same(pkt.ttl)]",
    "if t[slot(pkt)]: pkt.drop('banned') --- pkt.count('n') --- t[pkt.src & 511] = 1",
    "k = pkt.meta.k = slot(pkt); t[k] *= 2; pkt.src = 0 --- t[pkt.meta.k] += 1",
    "pkt.output = slot(pkt); t[slot(pkt)] *= 2 --- t[pkt.output] += 1",
]
IN_ORDER = [
    "x = t[pkt.payload[0]]; pkt.payload[0] = 1; t[pkt.payload[0]] = x",
    "x = t[pkt.u16le(50)]; pkt.payload.set_u32le(8, 1); t[pkt.u16le(50)] = x",
    "x = t[pkt.l4_checksum]; gpupkt.Payload.set_u16(pkt.payload, 0, 1); t[pkt.l4_checksum] = x",
    "x = t[pkt.ttl]; pkt.set_u16le(22, 1); t[pkt.ttl] = x",
    "t[gpupkt.mul128(pkt.src, 5)[0]] = t[gpupkt.mul128(pkt.src, 5)[1]]",
    "a = gpupkt.local(2); a[0] = pkt.ttl; x = t[a[0]]; a[pkt.tos] = 3; t[a[0]] = x",
    "a = gpupkt.local(2); x = t[a[pkt.tos]]; fill(a, pkt.ttl); t[a[pkt.tos]] = x",
    "a = gpupkt.local(2, 'u1'); a[0] = pkt.sport; t[a[0]] = t[pkt.sport]",
    "a, b = gpupkt.local(2), gpupkt.local(2); x = t[a[0]]; (a if pkt.ttl else b)[0] = 1; t[a[0]] = x",
    "a = gpupkt.local(1)\nfor byte in pkt.payload: t[a[0]] = byte; a[0] += 1",
    "a = gpupkt.local(2); x = t[a[0]]\nif pkt.is_tcp: a[0] = 1\nt[a[0]] = x",
    "pkt.ip_id = t.add(0, 1)",
    "t[0] = pkt.ttl",
    "t[0] = t[1] + 1; t[1] += 1",
    "t[pkt.ttl] = t[pkt.tos] + 1",
    "t[pkt.ttl] = 1; t[pkt.tos] = 2",
    "t[pkt.ttl] += 1; pkt.tos = t[0]",
    "t[pkt.ttl] *= 2; u[pkt.tos] *= 2",
    "t[pkt.ttl] += 1\nif 3 in t: pkt.drop('three')",
    "t[pkt.ttl] = 1\nfor x in t: pkt.count('n', x)",
    "t[pkt.ttl] = max(t)",
    "grid[pkt.ttl, 0] = 1\nfor row in grid: pkt.count('n', row[1])",
    "x = t[pkt.ttl]; pkt.ttl = 1; t[pkt.ttl] = x + 1",
    "x = t[pkt.u8(9)]; pkt.set_u8(9, 1); t[pkt.u8(9)] = x + 1",
    "x = t[pkt.payload[0]]; pkt.shrink(42, 1); t[pkt.payload[0]] = x + 1",
    "x = t[pkt.is_stopped]; pkt.drop('x'); t[pkt.is_stopped] = x + 1",
    "pkt.set_u8(23, 6); t[pkt.proto] *= 2 --- t[pkt.proto] *= 2",
    "t[slot(pkt)] *= 2 --- pkt.src = 1 --- t[slot(pkt)] *= 2",
    "t[pkt.ttl] *= 2\nif pkt.is_tcp: pkt.ttl = 1\nt[pkt.ttl] *= 2",
    "t[t[pkt.ttl]] = 1",
    "k = u[pkt.ttl]; t[k] *= 2; u[pkt.ttl] = 1; t[u[pkt.ttl]] *= 2",
    "for byte in pkt.payload: t[byte] *= 2",
    "for k in range(2): t[k] = pkt.ttl",
    "k = pkt.ttl\nwhile k:\n t[k] *= 2\n k -= 1",
    "late = False\nfor byte in pkt.payload:\n if late: t[byte] *= 2\n late = True",
    "a = b = c = pkt.ttl\nfor byte in pkt.payload:\n t[a] *= 2\n a, b, c = b, c, byte",
    "for _ in range(2):\n t[pkt.ttl] *= 2\n pkt.ttl -= 1",
    "for _ in range(2):\n t[pkt.meta.k] *= 2\n pkt.meta.k += 1",
    "for i in range(2):\n for _ in range(2): t[i] *= 2",
    "old = t[0]\nfor byte in pkt.payload:\n new = t[byte]\n t[byte] = old + 1\n old = new",
    "def note(byte): t[byte] *= 2\neach(pkt, note)",
    "k = pkt.ttl\ndef note(): t[k] *= 2\nnote()\nk = pkt.tos\nnote()",
    "t[pkt.ttl] *= 2\nif pkt.is_tcp: pkt.meta.k = pkt.ttl --- t[pkt.meta.k] *= 2",
    "h = pkt.meta.h = pkt.src6[0]; t[h >> 60] *= 2; t[pkt.meta.h >> 60] *= 2",
    "(t if pkt.is_tcp else u)[0] += 1; pkt.ttl = u[0]",
    "(t if pkt.is_tcp else u)[0] = (t if pkt.is_udp else u)[0] + 1",
    "row = grid[pkt.ttl] if pkt.is_tcp else grid[pkt.tos]; row[0] = grid[pkt.ttl, 0] + 1",
    "grid[divmod(pkt.ttl, 4)] += 1; pkt.tos = grid[pkt.src6]",
]
UNFOLLOWED = [
    "print(pkt.ttl)",
    "seen.append(pkt.ttl)",
    "seen[0] += 1",
    "log[pkt.src] = 1",
    "pkt.count('n', log.get(3, 0))",
    "cfg.headroom = pkt.ttl",
    "pkt.count('n', random.getrandbits(3))",
    "pkt.count('n', again(pkt.ttl))",
    "try: fail()\nexcept ValueError: pkt.count('n')",
    "pkt.count('n', len(t[1:3]))",
    "t.array[0] = 1",
]
ESCAPES = [
    "print(pkt)",
    "setattr(pkt, 'ttl', 3)",
    "log[0](pkt)",
    "[pkt][0].ttl = 3",
    "seen.append(lambda: pkt.defer('x'))",
    "global total; total = 1",
    "import pdb",
    "with log: pass\nprint(pkt)",
    "n = 0\ndef up():\n nonlocal n\n n += 1\nup()",
    "pkt.count('n', sum(x for x in pkt.payload))",
    "void(**{'pkt': pkt})",
    "yield pkt",
]


@pytest.mark.parametrize("source", PARALLEL)
def test_reads_run_in_parallel(source):
    planned = Planned(source)
    assert planned.orders == ["parallel"] and set(planned.plan.tables) <= {TableUse()}


@pytest.mark.parametrize("source", ATOMIC)
def test_updates_that_commute_are_atomic(source):
    planned = Planned(source)
    assert set(planned.orders) == {"atomic"} and not planned.plan.sections
    assert planned.use("t") == TableUse(True, False, ATOMIC[source])


@pytest.mark.parametrize(
    ("source", "table", "updates"),
    [
        (
            "row = grid[pkt.ttl]; row[0] += 1; row[1] |= pkt.tos; pkt.tos = row[2]",
            "grid",
            ((0, "add"), (1, "or")),
        ),
        ("grid[pkt.ttl, 1] = grid[pkt.ttl][1] + 1", "grid", ((1, "add"),)),
        ("(grid[1] if pkt.is_tcp else more[pkt.ttl])[2] += 1", "more", ((2, "add"),)),
        ("small[pkt.ttl] += 1", "small", ((None, "add"),)),
        ("small[pkt.ttl] = max(small[pkt.ttl], pkt.length)", "small", ()),
        ("real[pkt.ttl] += 0.5", "real", ((None, "add"),)),
        ("real[pkt.ttl] = max(real[pkt.ttl], 0.5)", "real", ()),
        ("flag[pkt.ttl] |= pkt.is_tcp", "flag", ((None, "or"),)),
        ("flag[pkt.ttl] += 1", "flag", ()),
        ("flag[pkt.ttl] ^= pkt.tos", "flag", ()),
    ],
)
def test_updates_by_column_and_type(source, table, updates):
    planned = Planned(source)
    assert planned.use(table) == TableUse(True, not updates, updates)
    assert planned.orders == ["atomic" if updates else "by key"]


@pytest.mark.parametrize("source", BY_KEY)
def test_one_index_is_a_key(source):
    planned = Planned(source)
    assert planned.plan.sections == (Section(0, len(planned.orders)),)
    assert set(planned.orders) == {"by key"} and planned.use("t") == TableUse(True, True)


@pytest.mark.parametrize("source", IN_ORDER + UNFOLLOWED + ESCAPES)
def test_the_rest_is_in_order(source):
    planned = Planned(source)
    assert planned.plan.sections == (Section(0, len(planned.orders), in_order=True),)
    assert all(stage.order == "in order" and stage.site and stage.why for stage in planned.plan.stages)
    assert not any(use.keyed for use in planned.plan.tables)
    assert ("defers" in planned.flags) == (source in ESCAPES)


@pytest.mark.parametrize(
    "source",
    [
        "pkt.ttl = len(t if pkt.is_tcp else u); t[0] += 1; pkt.count('n', pkt.tos if pkt.ttl else 1)",
        "(t if ON else u)[0] += 1",
        "both[cfg.headroom - 3][0] += 1",
        "def pick(k): return both[k]\npick(0)[0] += 1",
        "x = t\nfor _ in range(pkt.ttl):\n x[pkt.ttl] *= 2\n x = u",
    ],
)
def test_tables_that_meet_are_used_alike(source):
    planned = Planned(source)
    assert planned.use("t") == planned.use("u") and planned.use("u").written


def test_tables_that_share_only_a_helper_or_a_tuple_do_not_meet():
    planned = Planned("both[0][0] += 1; pkt.ttl = same(both[1])[0] + len(same(t))")
    assert planned.orders == ["atomic"] and planned.use("u") == TableUse()


def test_sections_span_their_sharers_and_merge():
    read, write = "pkt.count('n', {}[pkt.ttl])".format, "{}[pkt.ttl] = pkt.tos".format
    stages = [
        "pass",
        read("t"),
        write("u"),
        write("t"),
        "small[0] += 1",
        read("u"),
        write("ro"),
        "small[0] += 1",
    ]
    planned = Planned("---".join(stages))
    assert planned.plan.sections == (Section(1, 6), Section(6, 7))
    assert planned.orders == ["parallel", *["by key"] * 6, "atomic"]
    assert planned.plan.stages[2].tables == (planned.slot("u"),)
    assert planned.use("small").updates == ((0, "add"),)


def test_the_line_that_keeps_a_section_in_order():
    planned = Planned("t[pkt.ttl] *= 2 --- pkt.count('n')\npkt.count('m', t[pkt.tos])\npkt.count('n')")
    for stage in planned.plan.stages:
        assert stage.blamed == 1 and "two indexes" in stage.why
        assert sites.describe(planned.effects.roots[1], stage.site).startswith("mine.py:3: ")


def test_unfollowed_stages_join_those_that_share_with_them():
    planned = Planned("ro[0] += 1 --- t[0] += 1 --- pass --- print(t[0]) --- print(1) --- pkt.ttl = u[0]")
    assert planned.plan.sections == (Section(1, 5, in_order=True),)
    assert planned.use("t") == TableUse(True) and planned.use("u") == TableUse()


@pytest.mark.parametrize("change", ["cfg.headroom += 1", "global OFF; OFF = True"])
def test_a_stage_that_reads_what_another_changes_in_python_is_in_order(change):
    planned = Planned("if cfg.headroom > 3 or OFF: t[0] += 1 --- " + change)
    assert planned.orders == ["in order"] * 2 and planned.use("t").written


@pytest.mark.parametrize(
    ("source", "ordered", "orders", "use"),
    [
        ("t[0] *= 2", [False], ["unordered"], TableUse(True)),
        ("t[0] += 1", [False], ["unordered"], TableUse(True, False, ((0, "add"),))),
        ("t[pkt.ttl] *= 2 --- pkt.tos = t[pkt.ttl]", [False, True], ["by key"] * 2, TableUse(True, True)),
        ("t[0] *= 2 --- u[0] *= 2", [False, True], ["unordered", "in order"], TableUse(True)),
        (
            "t[u[0]] *= 2; u[0] *= 2; t[u[0]] *= 2 --- pkt.ttl = t[1]",
            [False, True],
            ["in order"] * 2,
            TableUse(True),
        ),
        (
            "k = u[0]; t[k] *= 2; u[1] *= 2; pkt.meta.k = k --- t[pkt.meta.k] *= 2",
            [False, True],
            None,
            TableUse(True),
        ),
    ],
)
def test_unordered_stages(source, ordered, orders, use):
    planned = Planned(source, ordered)
    assert planned.orders == (orders or ["in order"] * 2) and planned.use("t") == use


INSERT = "e, new = flows.insert(pkt, pkt.src)\n"
FLOWS = {
    INSERT + "if e >= 0: flows.values.n[e] += 1; flows.values.m.maximum(e, 3)": "commutes only_inserts",
    INSERT + "pkt.ttl = flows.values.n[e]; t[e] += 1; u[pkt.ttl] += ro[e]": "commutes only_inserts",
    INSERT + "flows.values.n[e] *= 2": "only_inserts",
    INSERT + "t[e] *= 2": "only_inserts",
    INSERT + "x = flows.values.n[e]; flows.insert(pkt, pkt.src); flows.values.n[e] = x + 1": "only_inserts",
    "e = enter(pkt) if pkt.is_tcp else -1\nflows.values.n[pair(0, e)[0]] *= 2": "only_inserts",
    "if not pkt.is_ip: return pkt.drop('x')\npkt.meta.e = enter(pkt) --- t[pkt.meta.e] *= 2": "only_inserts",
    "pkt.ttl = flows.values.n[flows.find(pkt, pkt.src)]": "commutes never_inserts",
    "if flows.find(pkt, pkt.src) < 0: flows.insert(pkt, pkt.src, (1, 2))": "commutes",
    "flows.delete(pkt, pkt.src)": "never_inserts",
    "flows.values.n[enter(pkt)] += 1 --- flows.delete(pkt, pkt.src)": "",
    "if pkt.is_tcp: flows.values.n[enter(pkt)] *= 2\nelse: others.insert(pkt, pkt.dst)": "only_inserts",
    "k = pkt.src\nfor _ in range(2): flows.find(pkt, k)": "commutes never_inserts",
    "e = ro[pkt.dport]\nif flows.touch(pkt, e): flows.values.n[e] *= 2": "never_inserts",
    "if flows.touch(pkt, pkt.dport): t[pkt.dport] *= 2": "never_inserts",
    "e = pkt.dport\nif pkt.input: flows.touch(pkt, e)\nelse: e = enter(pkt)\nflows.values.n[e] *= 2": "",
    "e = pkt.dport; flows.values.n[e] *= 2; flows.touch(pkt, e)": "in_order never_inserts",
    "e = pkt.dport\nif pkt.input: flows.touch(pkt, e)\nflows.values.n[e] *= 2": "in_order never_inserts",
    "flows.touch(pkt, pkt.dport); flows.touch(pkt, pkt.sport)": "in_order never_inserts",
    INSERT + "flows.touch(pkt, pkt.dport)": "in_order",
    INSERT + "flows.insert(pkt, pkt.dst)": "in_order only_inserts",
    INSERT + "others.insert(pkt, pkt.src)": "in_order only_inserts",
    INSERT + "pkt.src = 1; flows.find(pkt, pkt.src)": "in_order",
    "for k in range(2): flows.find(pkt, k)": "in_order never_inserts",
    INSERT + "pkt.ttl = flows.values.n[e + 1]": "in_order only_inserts",
    INSERT + "flows.values.n.add(e if new else 0, 1)": "in_order only_inserts",
    INSERT + "for _ in range(2):\n flows.values.n[e] *= 2\n e += 1": "in_order only_inserts",
    INSERT + "t[e] *= 2; pkt.ttl = t[0]": "in_order only_inserts",
    INSERT + "t[pkt.src] *= 2": "in_order only_inserts",
    "if pkt.is_ip: pkt.meta.e = enter(pkt) --- flows.values.n[pkt.meta.e] *= 2": "in_order only_inserts",
    "if pkt.is_tcp: e = enter(pkt)\nelse: e = others.find(pkt, 1)\nt[e] *= 2": "in_order",
    "if pkt.is_tcp: enter(pkt)\nelse: flows.values.n[others.find(pkt, 1)] *= 2": "in_order",
    "if pkt.is_tcp: enter(pkt)\nelse: t[pkt.ttl] *= 2": "in_order only_inserts",
}


@pytest.mark.parametrize("source", FLOWS)
def test_flows(source):
    planned = Planned(source)
    expected = Section(0, len(planned.orders), **dict.fromkeys(FLOWS[source].split(), True))
    assert [each._replace(ranks=False) for each in planned.plan.sections] == [expected]
    assert not any(use.keyed for use in planned.plan.tables)
    if "values" in source:
        column = planned.use("flows.values.n")
        assert column.written and bool(column.updates) == (expected.commutes and "n[e] += 1" in source)


FIND = "k = pkt.src; flows.find(pkt, k)\n"
RANKS = {
    INSERT + "flows.insert(pkt, pkt.src)": True,
    FIND + "flows.insert(pkt, k)": True,
    FIND + "if pkt.is_tcp: flows.insert(pkt, k)\nelse: flows.insert(pkt, k, (1, 2))": True,
    FIND + "flows.insert(pkt, k); flows.insert(pkt, k)": False,
    FIND + "for _ in range(2): flows.insert(pkt, k)": False,
    INSERT + "flows.delete(pkt, pkt.src)": False,
    FIND: False,
}


@pytest.mark.parametrize("source", RANKS)
def test_new_flows_go_by_rank_only_if_a_packet_takes_at_most_one_entry(source):
    assert [each.ranks for each in Planned(source).plan.sections] == [RANKS[source]]


@pytest.mark.parametrize(
    ("test", "in_order"),
    [
        ("pkt.time > flows.values.m[entry] + ro[0]", False),
        ("t.exchange(entry, 0)", False),
        ("flows.values.m[entry ^ 1]", True),
        ("t.add(0, 1) & 1", True),
        ("flows.find(pkt, entry) < 0", True),
    ],
)
def test_is_idle_is_part_of_each_operation(test, in_order):
    prelude = f"flows = flow_table(idle=1, is_idle=lambda pkt, entry, for_room: {test})"
    planned = Planned(INSERT + "flows.values.n[e] += 1", prelude=prelude)
    (section,) = planned.plan.sections
    assert section.in_order == in_order and not section.commutes
    assert planned.use("flows.values.n") == TableUse(True)


def test_an_unordered_stage_takes_no_turn_for_a_flows_values():
    planned = Planned(INSERT + "flows.values.n[e] *= 2; flows.values.m[0] = pkt.ttl", [False])
    assert planned.plan.sections == (Section(0, 1, commutes=True, only_inserts=True, ranks=True),)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("pkt.meta.x = cfg.headroom + cfg.payload + cfg.meta.x + cfg.defer('x'); pkt.output = 1", ""),
        ("same(pkt).ttl = 1", "writes_packets"),
        ("write = pkt.set_u8; write(0, 1)", "writes_packets moves_addresses"),
        ("pkt.dst = 1", "writes_packets moves_addresses"),
        ("pkt.eth_dst = 1", "writes_packets moves_macs"),
        ("pkt.count('n', pkt.headroom)", "writes_packets resizes"),
        ("pkt.grow(0, 1)", "writes_packets resizes"),
        ("pkt.copy_to(1)", "copies coalesced_reads"),
        ("pkt.defer('x')", "defers"),
        ("pkt.count('n', len(pkt.payload))", "coalesced_reads walks_packets"),
        ("pkt.count('n', pkt.u8(pkt.u8(0)))", ""),
        ("for i in range(pkt.length): pkt.count('n', pkt.u8(i))", "walks_packets"),
        ("pkt.update_checksums()", "writes_packets walks_packets"),
        ("pkt.count('n', words.scan(pkt))", "coalesced_reads walks_packets"),
    ],
)
def test_what_is_done_to_packets(source, flags):
    planned = Planned(source, prelude="words = gpupkt.Patterns(['a'])")
    assert planned.flags == set(flags.split()) and planned.orders == ["parallel"]


@pytest.mark.parametrize(
    "use",
    [
        "if void(pkt): pass",
        "if passed_on(pkt) is None: pass",
        "if not pkt.drop('x'): pass",
        "x = void(pkt) + 1",
        "t[0] = void(pkt)",
        "pkt.meta.x = same(void(pkt))",
        "pkt.ttl = t[void(pkt)]",
        "a, b = void(pkt)",
    ],
)
def test_a_result_that_is_never_returned_is_refused(use):
    with pytest.raises(gpupkt.CompileError, match=r"mine\.py:3: in stage: .* returns nothing"):
        Planned("pkt.count('n')\n" + use)


@pytest.mark.parametrize(
    "source",
    [
        "return passed_on(pkt)",
        "return pkt.drop('x') if pkt.is_tcp else None",
        "x = void(pkt)",
        "if sometimes(pkt, False): pass",
        "if same(None) is None: pass",
        "pkt.ttl = pkt.meta.x --- if OFF: pkt.meta.x = 1",
    ],
)
def test_what_is_not_refused(source):
    assert set(Planned(source).orders) == {"parallel"}


def test_a_value_that_no_stage_sets_is_refused():
    with pytest.raises(gpupkt.CompileError, match=r"mine\.py:2: .*no stage sets pkt\.meta\.colour"):
        Planned("pkt.ttl = pkt.meta.colour")


def plan_of(*stages):
    setup = gpupkt.Setup(("a", "b"), ("a", "b"))
    steps = [step for stage in stages for step in steps_of(stage.build(setup))]
    return make_plan(Effects(steps), [True] * len(steps), [Position()] * len(steps))


def test_the_librarys_stateless_stages_need_no_section():
    routes = gpupkt.RouteTable(["10.0.0.0/8 dev 0", "0.0.0.0/0 via 192.0.2.1 dev 1"])
    plan = plan_of(
        kernels.PcapFilter("tcp port 443 or vlan"),
        kernels.ACL(["deny tcp port 23", "allow udp"]),
        kernels.Match(gpupkt.Patterns(["a"]), stream=False, records=gpupkt.Records(["pattern", "offset"])),
        kernels.CheckIP(),
        kernels.Route(routes),
        kernels.DecrementTTL(),
        kernels.Gateway(routes, [kernels.Interface(0, "10.0.0.1/8"), kernels.Interface(1, "192.0.2.2/24")]),
    )
    assert plan.sections == () and plan.defers and plan.writes_packets


def test_the_librarys_stateful_stages_run_by_key():
    plan = plan_of(
        kernels.CountFlows(), kernels.SourceNAT(["10.0.0.0/8"], "192.0.2.2"), kernels.RateLimit(pps=9)
    )
    assert plan.sections == (
        Section(0, 1, only_inserts=True, ranks=True),  # only fragments take a turn here,
        Section(1, 2, commutes=True, only_inserts=True, ranks=True),
        Section(2, 3, ranks=True),
        Section(3, 4, ranks=True),  # and here
        Section(4, 5, only_inserts=True, ranks=True),
    )
    assert plan_of(kernels.CountFlows(conversations=True)).sections == plan.sections[:2]


# Random stages, held against what CPython does with them

FIELDS = ("ttl", "tos", "sport")
IDENTITIES = {"add": 0, "or": 0, "xor": 0, "and": -1, "min": 1 << 200, "max": -1 << 200}
OPERATIONS = {"add": operator.add, "or": operator.or_, "xor": operator.xor, "and": operator.and_}
OPERATIONS |= {"min": min, "max": max}


def random_body(rng, depth=0):
    def number():
        return rng.choice(["x", "x", "y", "k", "1", "2", "pkt.ttl", "pkt.tos", "pkt.sport", "pkt.meta.v"])

    def entry():
        return f"{rng.choice('ttuz')}[{rng.choice(['k', 'k', 'k', 'pkt.ttl', 'pkt.meta.v', '0', '1'])}]"

    lines = []
    for _ in range(rng.randint(1, 3)):
        place, sign, variable = entry(), rng.choice(["+", "+", "+", "-", "|", "^", "*"]), rng.choice("xy")
        between = random_body(rng, 2) if depth < 2 else "pass"
        simple = [
            f"{place} {sign}= {number()}",
            f"{place} = {number()}",
            f"{place} = max({place}, {number()})",
            f"{variable} = {place}",
            f"{variable} {sign}= {number()}",
            f"{variable} = {place}\n{between}\n{place} = {variable} {sign} 1",
            f"{rng.choice(['k', 'pkt.ttl', 'pkt.meta.v'])} = {number()} & 3",
            rng.choice(["z = u", "x, y = y, x", f"bump(z, k, {number()})"]),
        ]
        head = rng.choice([f"if {number()} & 1:", "for k in range(pkt.tos):", "for _ in range(pkt.tos):"])
        nested = depth < 2 and rng.random() < 0.3
        lines.append(
            f"{head}\n{textwrap.indent(random_body(rng, depth + 1), ' ')}" if nested else rng.choice(simple)
        )
    return "\n".join(lines)


class Logged(list):
    """A table that notes its indexes, and applies `updates` as compiled code does."""

    def __init__(self, use, keys):
        super().__init__([1, 2, 3, 4])
        self.updates, self.keys = dict(use.updates), keys if use.keyed else set()

    def __getitem__(self, index):
        self.keys.add(index)
        update = self.updates.get(None) or self.updates.get(index)
        return IDENTITIES[update] if update else super().__getitem__(index)

    def __setitem__(self, index, value):
        self.keys.add(index)
        update = self.updates.get(None) or self.updates.get(index)
        super().__setitem__(index, OPERATIONS[update](super().__getitem__(index), value) if update else value)


def outcome(planned, packets, order, uses):
    """The tables, what became of each packet, and the keys that it used."""
    keys, results, used = set(), {}, {}
    tables = {name: Logged(use, keys) for name, use in uses.items()}
    scope = planned.scope | tables
    stage = type(outcome)(planned.effects.roots[0].function.__code__, scope)
    for index in order:
        keys.clear()
        stage(pkt := SimpleNamespace(**packets[index], meta=SimpleNamespace()))
        results[index], used[index] = pkt, set(keys)
    return [list.copy(table) for table in tables.values()], results, used


def test_random_stages_give_the_same_result_in_any_order_that_their_plan_allows():
    rng, orders = random.Random(1), collections.Counter()
    for _ in range(200):
        source = "x = y = pkt.meta.v = 0; k = pkt.sport; z = t; len(u)\n" + random_body(rng)
        planned = Planned(source)
        orders[planned.orders[0]] += 1
        if planned.orders == ["in order"]:
            continue
        packets = [{field: rng.randrange(4) for field in FIELDS} for _ in range(12)]
        uses = {name: planned.use(name) for name in "tu"}
        plain = {name: use._replace(updates=()) for name, use in uses.items()}
        *expected, keys = outcome(planned, packets, range(12), plain)
        assert all(len(each) <= 1 for each in keys.values()), source
        order = sorted(range(12), key=lambda i: (-min(keys[i]), i) if keys[i] else (1, -i))
        assert [*outcome(planned, packets, order, uses)[:2]] == expected, source
    assert min(orders[order] for order in ("parallel", "atomic", "by key", "in order")) >= 5


@pytest.mark.parametrize(
    ("source", "order"),
    [
        ("t[H.at(pkt, 42).id] = t[H.at(pkt, 42).id] * 3 + 1", "by key"),
        ("h = H.at(pkt, pkt.payload_offset); h.length = t[h.id] = t[h.id] * 3", "in order"),
        ("h = H.at(pkt, pkt.payload_offset); t[h.id] *= 3; t[h.id] += 1; h.length = 1", "by key"),
        ("h = H.at(pkt, 42); t[h.id] *= 3; pkt.payload[0] = 1; t[h.id] += 1", "in order"),
        ("h = H.at(pkt, 42); t[h.id] *= 3; H.pop(pkt, 42); t[h.id] += 1", "in order"),
        ("t[H.at(pkt, 42).id] = t[H.at(pkt, 44).id] * 3", "in order"),
        ("t[H.at(pkt, 42).id] = t[H.at(pkt, 42).length] * 3", "in order"),
        ("h = H.at(pkt, 42)\nif pkt.is_tcp: h = H.at(pkt, 54)\nt[h.id] = t[h.id] * 3", "by key"),
        ("if H.fits(pkt, 42): flows.values.n[flows.insert(pkt, H.at(pkt, 42).id)[0]] *= 3", "by key"),
    ],
)
def test_a_declared_field_is_a_key(source, order):
    assert Planned(source, prelude="H = gpupkt.Header(id=8, length=8)").orders == [order]


def test_the_plan_knows_the_first_stage_that_changes_a_packet():
    stages = [lambda pkt: pkt.count("n", pkt.ttl), lambda pkt: pkt.grow(0, 1), lambda pkt: pkt.set_u8(0, 1)]
    assert [Program(stages[:n], fused=True).plan.first_writer for n in (1, 2, 3)] == [1, 1, 1]
    assert Program(stages[1:], fused=True).plan.first_writer == 0


def test_a_header_is_written_and_pushed_only_where_a_stage_says_so():
    sources = "pkt.output = H.at(pkt, 0).id", "H.at(pkt, 0).id = 1", "H.push(pkt, 0)"
    flags = [Planned(source, prelude="H = gpupkt.Header(id=8)").flags for source in sources]
    assert flags == [set(), {"writes_packets", "moves_addresses"}, {"writes_packets", "resizes"}]


@pytest.mark.parametrize(
    ("source", "order"),
    [
        ("t[pkt.inner.dport] = t[pkt.inner.dport] * 3", "by key"),
        ("v = pkt.inner; t[v.dport] *= 3; t[pkt.inner.dport] += v.payload[0]; v.src = 1", "by key"),
        ("v = pkt.inner if pkt.has_inner else pkt; t[v.dport] = t[v.dport] * 3", "by key"),
        ("v = pkt\nwhile v.has_inner: v = v.inner\nt[slot(v)] = t[slot(v)] * 3", "by key"),
        ("t[pkt.inner_at(42).u8(0)] = t[pkt.inner_at(42).u8(0)] * 3", "by key"),
        ("flows.values.n[enter(pkt.inner)] *= 3; flows.values.m[enter(pkt.inner)] *= 3", "by key"),
        ("t[pkt.inner.dport] = t[pkt.dport] * 3", "in order"),
        ("t[pkt.inner.dport] = t[pkt.inner.inner.dport] * 3", "in order"),
        ("t[pkt.inner.u8(0)] = t[pkt.u8(0)] * 3", "in order"),
        ("t[pkt.inner.payload[0]] = t[pkt.payload[0]] * 3", "in order"),
        ("t[len(pkt.inner.payload)] = t[len(pkt.payload)] * 3", "in order"),
        ("t[pkt.inner_at(42).ttl] = t[pkt.inner_at(44).ttl] * 3", "in order"),
        ("t[H.at(pkt.inner, 0).id] = t[H.at(pkt, 0).id] * 3", "in order"),
        ("v = pkt.inner; t[v.dport] *= 3; pkt.payload[0] = 1; t[v.dport] += 1", "in order"),
        ("t[pkt.has_inner] *= 3; pkt.payload[0] = 1; t[pkt.has_inner] += 1", "in order"),
        ("t[pkt.ttl] *= 3; pkt.inner_at(0).payload[0] = 1; t[pkt.ttl] += 1", "in order"),
        ("v = pkt\nwhile v.has_inner: v = v.inner; t[v.dport] *= 3", "in order"),
    ],
)
def test_an_inner_field_is_a_key_of_its_own(source, order):
    assert Planned(source, prelude="H = gpupkt.Header(id=8)").orders == [order]
