"""`Reorder` on one receive core, with real mbufs circling a DPDK ring port, beside a plain copy to the GPU.

A packet is 64 bytes of headers and a payload of random floats. Its sequence number wraps with the circling
packets. Windows hold 8 MiB. Every run must drop nothing and leave no gap, and some of its results are
compared with float64 NumPy.

    python bench/ring_stream.py --payload 8192 --work none fft gemm
"""

import argparse
import itertools
import statistics
import time

import numpy as np
from pinning import LOOP, others_elsewhere

import gpupkt
from gpupkt import dpdk
from gpupkt.kernels import FFT, GEMM, Reorder

HEADERS, WINDOW, SIDE = 64, 8 << 20, 1024
WEIGHTS = np.random.default_rng(2).standard_normal((SIDE, SIDE), np.float32)


class Square(gpupkt.BatchStage):
    """The window's first 1024 x 1024 floats, for one product of that size."""

    def start(self, sample):
        return self.process(sample)

    def process(self, window):
        return square(window.data)


def square(data):
    return data.view(np.float32).reshape(-1, SIDE)[:SIDE]


WORK = {
    "none": (list, lambda data: data),
    "fft": (lambda: [FFT(SIDE)], lambda data: np.fft.fft(data.astype(complex).reshape(-1, SIDE))),
    "gemm": (lambda: [Square(), GEMM(WEIGHTS)], lambda data: WEIGHTS.astype(float) @ square(data)),
}


def copy_rate():
    """Gb/s from pinned memory. It depends on where a buffer lies, so the best of several counts."""
    import cupy
    import cupyx

    def rate(source):
        began = time.perf_counter()
        target.set(source)
        cupy.cuda.runtime.deviceSynchronize()
        return source.nbytes * 8 / (time.perf_counter() - began) / 1e9

    target = cupy.empty(128 << 20, np.uint8)
    sources = [cupyx.zeros_pinned(target.size, np.uint8) for _ in range(4)]
    return max(statistics.median(rate(source) for _ in range(20)) for source in sources)


def make_frames(count, payload):
    frames = np.zeros((count, HEADERS + payload), np.uint8)
    frames[:, 12:16], frames[:, 23] = (8, 0, 0x45, 0), 17
    frames[:, 16:18] = divmod(HEADERS + payload - 14, 256)
    frames[:, 38:40] = divmod(HEADERS + payload - 34, 256)
    frames[:, 42:46] = np.arange(count, dtype=">u4").view(np.uint8).reshape(-1, 4)
    frames[:, HEADERS:] = (
        np.random.default_rng(1).standard_normal((count, payload // 4), np.float32).view(np.uint8)
    )
    return frames


def check(kept, report, frames, work):
    counts = report.stages[0].counters
    assert report.dropped == 0 and report.tx.packets == report.rx.packets, report
    assert counts.get("incomplete_windows", 0) <= counts.get("partial_at_start", 0) + 1, report
    assert not {"lost_windows", "restarts", "stray", "late"} & set(counts), report
    whole = [window for window in kept if window.present.all()]
    assert whole, "no window was checked"
    for window in whole:
        rows = (window.sequence + np.arange(len(window.present))) % len(frames)
        expected = WORK[work][1](frames[rows, HEADERS:].view(np.complex64))
        found = window.data if window.xp is np else window.data.get()
        assert np.abs(found - expected).max() <= (work != "none") * 1e-5 * np.abs(expected).max(), (
            "wrong data"
        )


def measure(frames, work, args, batch_size):
    payload, bits, kept = frames.shape[1] - HEADERS, len(frames).bit_length() - 1, []
    reorder = Reorder(
        gpupkt.Field(32 - bits, bits),
        payload_offset=HEADERS - 42,
        payload_size=payload,
        packets=WINDOW // payload,
        dtype="cf32_le",
        forward=True,
        backlog=256,  # 40 ms of windows, to ride out an allocation or a garbage collection
    )

    def keep(window):
        if window.index % 499 == 3 and len(kept) < 4:
            kept.append(window)

    stages = [reorder, *WORK[work][0](), keep]
    pipeline = gpupkt.Pipeline(LOOP, stages, LOOP, device=args.device, batch_size=batch_size)
    rates = []
    for _ in range(args.repeats):
        kept.clear()
        time.sleep(0.3)  # after a check, BLAS's threads go on spinning on every core
        with others_elsewhere():
            report = pipeline.run(duration=args.seconds)
        check(kept, report, frames, work)
        rates.append(report.rx.packets / report.seconds)
    return rates, report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--payload", type=int, nargs="+", default=[8192, 1024, 256, 64], help="powers of two")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument(
        "--memory", nargs="+", choices=["host", "host_pinned", "device", "split"], default=["host_pinned"]
    )
    parser.add_argument("--batch-size", type=int, nargs="+", default=[None])
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--report", action="store_true", help="print each case's last report")
    args = parser.parse_args()

    copy = copy_rate() if args.device.startswith("cuda") else None
    print(f"No NIC is in the path. A pinned copy to the GPU runs at {copy:.0f} Gb/s." if copy else "No NIC.")
    for payload, memory in itertools.product(args.payload, args.memory):
        frames = make_frames(min(65536, (128 << 20) // payload), payload)
        where = {"split": HEADERS} if memory == "split" else {"memory": memory}
        with (
            dpdk.Mempool(len(frames), HEADERS + payload, **where) as pool,
            dpdk.Ring("loop", len(frames)) as ring,
            dpdk.EthernetPort.from_rings("loop", ring, ring),
        ):
            ring.enqueue_burst(pool.alloc_bulk(frames))
            for work, batch_size in itertools.product(args.work, args.batch_size):
                rates, report = measure(frames, work, args, batch_size)
                low, median, high = (
                    f(rates) * 8 * frames.shape[1] / 1e9 for f in (min, statistics.median, max)
                )
                print(
                    f"{report.device_detail or report.device}, {memory}, {payload} B, {work}"
                    + f", batches of {batch_size}" * bool(batch_size)
                    + f": {statistics.median(rates) / 1e6:.1f} Mpps, "
                    + f"{median:.0f} Gb/s ({low:.0f} to {high:.0f}), "
                    + f"{median * payload / frames.shape[1]:.0f} of it payload"
                    + ", which does not cross PCIe" * (memory in ("device", "split")),
                    flush=True,
                )
                if args.report:
                    print(report)
            for mbuf in ring.dequeue_burst(len(ring)):
                mbuf.free()


if __name__ == "__main__":
    main()
