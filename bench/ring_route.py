"""The IPv4 router on one core, with 64-byte packets in real mbufs circling a DPDK ring port.

Each packet has a destination of its own, drawn from the table's prefixes. After every run the packets are
taken out and checked against NumPy: their next hops, checksums and TTLs.

    python bench/ring_route.py PREFIXES.txt.gz --device cuda
"""

import argparse
import gzip
import ipaddress
import statistics

import numpy as np

import gpupkt
from gpupkt import dpdk
from gpupkt.kernels import CheckIP, DecrementTTL, Route

NEXT_HOPS = 200
LAP = 250  # the TTL runs from LAP + 1 down to 2, and starts again


@gpupkt.stage
def RestoreTTL(pkt):
    if pkt.ttl == 1:
        pkt.ttl = LAP + 1


def read_prefixes(path):
    with gzip.open(path, "rt") as file:
        lines = [line.strip() for line in file if "." in line]
    pairs = [line.split("/") for line in lines]
    networks = np.array([int(ipaddress.IPv4Address(address)) for address, _ in pairs])
    return lines, networks, np.array([int(length) for _, length in pairs])


def longest_match(networks, lengths, addresses):
    """The index of each address's prefix, found one length at a time."""
    best = np.full(len(addresses), -1)
    for length in np.unique(lengths):
        index = np.flatnonzero(lengths == length)
        index = index[np.argsort(networks[index])]
        masked = addresses >> (32 - length) << (32 - length)
        at = index[np.searchsorted(networks[index], masked) % len(index)]
        best = np.where(networks[at] == masked, at, best)
    return best


def header_sums(frames):
    total = frames[:, 14:34].copy().view(">u2").sum(axis=1, dtype=np.int64)
    total = (total & 0xFFFF) + (total >> 16)
    return (total & 0xFFFF) + (total >> 16)


def make_frames(destinations):
    frames = np.zeros((len(destinations), 64), np.uint8)
    frames[:, 12:24] = 8, 0, 0x45, 0, 0, 50, 0, 0, 0, 0, LAP + 1, 17
    frames[:, 26:30] = 192, 0, 2, 1
    frames[:, 30:34] = destinations.astype(">u4").view(np.uint8).reshape(-1, 4)
    frames[:, 34:40] = 4, 0, 4, 1, 0, 30
    frames[:, 24:26] = (header_sums(frames) ^ 0xFFFF).astype(">u2").view(np.uint8).reshape(-1, 2)
    return frames


def take_frames(ring):
    mbufs = ring.dequeue_burst(len(ring))
    frames = np.array([np.frombuffer(bytes(mbuf), np.uint8) for mbuf in mbufs])
    for mbuf in mbufs:
        mbuf.free()
    return frames


def check(frames, sent, report, networks, lengths):
    assert report.dropped == 0 and report.tx.packets == report.rx.packets, report
    assert len(frames) == len(sent), "packets were lost"
    destinations = frames[:, 30:34].copy().view(">u4")[:, 0].astype(np.int64)
    assert np.array_equal(np.sort(destinations), np.sort(sent)), "destinations changed"
    assert (header_sums(frames) == 0xFFFF).all(), "a checksum is wrong"
    hops = longest_match(networks, lengths, destinations) % NEXT_HOPS
    assert (frames[:, 0] == 2).all() and np.array_equal(frames[:, 5], hops), "a next hop is wrong"
    decrements = (LAP + 1 - frames[:, 22].astype(np.int64)).sum()
    assert decrements % LAP == report.tx.packets % LAP, "a TTL is wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prefixes", help="a gzipped list of prefixes, one a line")
    parser.add_argument("--device", nargs="+", default=["auto"])
    parser.add_argument("--packets", type=int, nargs="+", default=[32768], help="how many circle")
    parser.add_argument("--batch-size", type=int, nargs="+", default=[None])
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    lines, networks, lengths = read_prefixes(args.prefixes)
    routes = gpupkt.RouteTable(
        f"{line} lladdr 02:00:00:00:00:{i % NEXT_HOPS:02x}" for i, line in enumerate(lines)
    )
    stages = [CheckIP(), Route(routes), DecrementTTL(), RestoreTTL]
    print(f"{len(routes):,} prefixes; no NIC is in the path")
    for packets in args.packets:
        rng = np.random.default_rng(1)
        chosen = rng.choice(len(networks), 2 * packets, replace=False)
        candidates = networks[chosen] + rng.integers(0, 1 << (32 - lengths[chosen]))
        destinations = rng.permutation(np.unique(candidates))[:packets]
        with (
            dpdk.Mempool(packets) as pool,
            dpdk.Ring("loop", packets) as ring,
            dpdk.EthernetPort.from_rings("loop", ring, ring),
        ):
            for device in args.device:
                for batch_size in args.batch_size:
                    pipeline = gpupkt.Pipeline(
                        "dpdk:loop", stages, "dpdk:loop", device=device, batch_size=batch_size
                    )
                    rates = []
                    for _ in range(args.repeats):
                        ring.enqueue_burst(pool.alloc_bulk(make_frames(destinations)))
                        report = pipeline.run(duration=args.seconds)
                        check(take_frames(ring), destinations, report, networks, lengths)
                        rates.append(report.tx.packets / report.seconds / 1e6)
                    print(
                        f"{report.device} {report.device_detail}, {packets:,} circling, "
                        f"batch size {batch_size or 'default'}: median {statistics.median(rates):.1f} Mpps, "
                        f"from {min(rates):.1f} to {max(rates):.1f}",
                        flush=True,
                    )
    print(report)


if __name__ == "__main__":
    main()
