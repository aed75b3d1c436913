"""The router on one core, with 64-byte packets in real mbufs circling a DPDK ring port.

Each packet has a destination of its own, drawn from the table's prefixes. After every run the packets are
taken out and checked against NumPy: their next hops, checksums and TTLs. Runs with IPv6, or with routes
changing, take turns with plain IPv4 runs on the same table.

    python bench/ring_route.py PREFIXES.txt.gz --device cuda --ipv6 --changes 10000
"""

import argparse
import gzip
import itertools
import socket
import statistics
import time

import numpy as np
from pinning import LOOP, others_elsewhere

import gpupkt
from gpupkt import dpdk
from gpupkt.kernels import CheckIP, DecrementTTL, Route

NEXT_HOPS = 200
LAP = 250  # the TTL runs from LAP + 1 down to 2, and starts again
LAST_LAP = 0.03  # seconds after the last change, in which every packet comes round again


@gpupkt.stage
def RestoreTTL(pkt):
    if pkt.ttl == 1:
        pkt.ttl = LAP + 1


def as_keys(rows):
    return np.ascontiguousarray(rows).view(f"S{rows.shape[1]}")[:, 0]


def header_sums(frames):
    total = frames[:, 14:34].copy().view(">u2").sum(axis=1, dtype=np.int64)
    total = (total & 0xFFFF) + (total >> 16)
    return (total & 0xFFFF) + (total >> 16)


class Family:
    """One IP version's prefixes. Addresses are rows of bytes."""

    def __init__(self, lines, version):
        self.version = version
        kind, size, self.ttl_at, dst_at = (socket.AF_INET, 4, 22, 30)
        if version == 6:
            kind, size, self.ttl_at, dst_at = socket.AF_INET6, 16, 21, 38
        self.dst = slice(dst_at, dst_at + size)
        self.lines = [line for line in lines if (":" in line) == (version == 6)]
        pairs = [line.split("/") for line in self.lines]
        packed = b"".join(socket.inet_pton(kind, address) for address, _ in pairs)
        self.networks = np.frombuffer(packed, np.uint8).reshape(-1, size)
        self.lengths = np.array([int(length) for _, length in pairs])
        self.masks = np.packbits(np.arange(8 * size) < np.arange(8 * size + 1)[:, None], axis=1)
        self.flipped = np.zeros(len(pairs), np.uint8)  # a change flips a bit in a route's MAC

    def route(self, index):
        return f"{self.lines[index]} lladdr 02:00:00:00:{self.flipped[index]:02x}:{index % NEXT_HOPS:02x}"

    def draw(self, packets):
        """Chooses the destinations, and finds the index of each one's prefix, one length at a time."""
        rng = np.random.default_rng(1)
        chosen = rng.choice(len(self.lines), 2 * packets, replace=2 * packets > len(self.lines))
        noise = rng.integers(256, size=self.networks[chosen].shape, dtype=np.uint8)
        candidates = self.networks[chosen] | noise & ~self.masks[self.lengths[chosen]]
        self.destinations = rng.permutation(np.unique(candidates, axis=0))[:packets]
        self.best = np.full(packets, -1)
        for length in np.unique(self.lengths):
            index = np.flatnonzero(self.lengths == length)
            index = index[np.argsort(as_keys(self.networks[index]))]
            keys, masked = as_keys(self.networks[index]), as_keys(self.destinations & self.masks[length])
            at = np.searchsorted(keys, masked) % len(index)
            self.best = np.where(keys[at] == masked, index[at], self.best)

    def frames(self):
        frames = np.zeros((len(self.destinations), 64), np.uint8)
        frames[:, self.dst] = self.destinations
        if self.version == 6:
            frames[:, 12:26] = 0x86, 0xDD, 0x60, 0, 0, 0, 0, 10, 17, LAP + 1, 0x20, 0x01, 0x0D, 0xB8
            frames[:, 54:60] = 4, 0, 4, 1, 0, 10
            return frames
        frames[:, 12:24] = 8, 0, 0x45, 0, 0, 50, 0, 0, 0, 0, LAP + 1, 17
        frames[:, 26:30] = 192, 0, 2, 1
        frames[:, 34:40] = 4, 0, 4, 1, 0, 30
        frames[:, 24:26] = (header_sums(frames) ^ 0xFFFF).astype(">u2").view(np.uint8).reshape(-1, 2)
        return frames

    def check(self, frames, report):
        assert report.dropped == 0 and report.tx.packets == report.rx.packets, report
        assert len(frames) == len(self.destinations), "packets were lost"
        frames = frames[np.argsort(as_keys(frames[:, self.dst]))]
        order = np.argsort(as_keys(self.destinations))
        assert np.array_equal(frames[:, self.dst], self.destinations[order]), "destinations changed"
        assert self.version == 6 or (header_sums(frames) == 0xFFFF).all(), "a checksum is wrong"
        best = self.best[order]
        assert (frames[:, 0] == 2).all() and (frames[:, 5] == best % NEXT_HOPS).all(), "a next hop is wrong"
        assert np.array_equal(frames[:, 4], self.flipped[best]), "a change did not reach the packets"
        decrements = (LAP + 1 - frames[:, self.ttl_at].astype(np.int64)).sum()
        assert decrements % LAP == report.tx.packets % LAP, "a TTL is wrong"


def changes(routes, family, together):
    """Makes `together` changes at each step, in one call.

    In turn they replace routes that packets are taking, withdraw some that none takes, and add those again.
    """
    rng = np.random.default_rng(2)
    busy = np.unique(family.best)
    idle = rng.permutation(np.setdiff1d(np.arange(len(family.lines)), busy))
    busy, idle = itertools.cycle(rng.permutation(busy).tolist()), itertools.cycle(idle.tolist())

    def call(method, lines):
        method(lines[0] if together == 1 else lines)

    yield  # all that was preparation
    while True:
        replaced, withdrawn = list(itertools.islice(busy, together)), list(itertools.islice(idle, together))
        family.flipped[replaced] ^= 1
        yield call(routes.add, [family.route(index) for index in replaced])
        yield call(routes.withdraw, [family.lines[index] for index in withdrawn])
        yield call(routes.add, [family.route(index) for index in withdrawn])


def run_with_changes(pipeline, steps, steps_a_second, seconds):
    """The report, and the steps a second that were reached."""
    pipeline.start()
    began, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds or done % 3:
        if done <= elapsed * steps_a_second:
            next(steps)
            done += 1
        else:
            time.sleep(done / steps_a_second - elapsed)
    time.sleep(LAST_LAP)
    pipeline.stop()
    return pipeline.wait(), done / elapsed


def take_frames(ring):
    mbufs = ring.dequeue_burst(len(ring))
    frames = np.array([np.frombuffer(bytes(mbuf), np.uint8) for mbuf in mbufs])
    for mbuf in mbufs:
        mbuf.free()
    return frames


@others_elsewhere()
def compare(pipeline, routes, families, pool, ring, args):
    """Prints the rate of each case, and returns the last report."""
    cases = [(family, 0) for family in families] + [(families[0], rate) for rate in args.changes]
    rates, reached = {case: [] for case in cases}, {case: [] for case in cases}
    steps = changes(routes, families[0], args.together)
    next(steps)
    for _, (family, rate) in itertools.product(range(args.repeats), cases):
        ring.enqueue_burst(pool.alloc_bulk(family.frames()))
        if rate:
            report, made = run_with_changes(pipeline, steps, rate / args.together, args.seconds)
            reached[family, rate].append(made * args.together)
        else:
            report = pipeline.run(duration=args.seconds)
        family.check(take_frames(ring), report)
        rates[family, rate].append(report.tx.packets / report.seconds / 1e6)
    print(f"  on {report.device} {report.device_detail}")
    for (family, rate), found in rates.items():
        name = f"IPv{family.version}"
        if rate:
            name += f", {min(reached[family, rate]):,.0f} or more changes a second, {args.together} a call"
        median = statistics.median(found)
        print(
            f"  {name}: median {median:.1f} Mpps, from {min(found):.1f} to {max(found):.1f}; "
            f"{median / statistics.median(rates[cases[0]]):.0%} of plain IPv4",
            flush=True,
        )
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prefixes", help="a gzipped list of prefixes, one a line")
    parser.add_argument("--device", nargs="+", default=["auto"])
    parser.add_argument("--packets", type=int, nargs="+", default=[32768], help="how many circle")
    parser.add_argument("--batch-size", type=int, nargs="+", default=[None])
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--ipv6", action="store_true", help="also route IPv6 packets")
    parser.add_argument("--changes", type=int, nargs="+", default=[], help="also run with so many a second")
    parser.add_argument("--together", type=int, default=1, help="the changes in one call")
    args = parser.parse_args()

    with gzip.open(args.prefixes, "rt") as file:
        lines = file.read().split()
    families = [Family(lines, version) for version in ((4, 6) if args.ipv6 else (4,))]
    routes = gpupkt.RouteTable(each.route(index) for each in families for index in range(len(each.lines)))
    stages = [CheckIP(), Route(routes), DecrementTTL(), RestoreTTL]
    print(f"{len(routes):,} prefixes; no NIC is in the path")
    for packets in args.packets:
        for family in families:
            family.draw(packets)
        with (
            dpdk.Mempool(packets) as pool,
            dpdk.Ring("loop", packets) as ring,
            dpdk.EthernetPort.from_rings("loop", ring, ring),
        ):
            for device, size in itertools.product(args.device, args.batch_size):
                print(f"{packets:,} circling, batch size {size or 'default'}")
                pipeline = gpupkt.Pipeline(LOOP, stages, LOOP, device=device, batch_size=size)
                report = compare(pipeline, routes, families, pool, ring, args)
    print(report)


if __name__ == "__main__":
    main()
