"""mlx5's limits on queues and memory, its clock, its counter and its asynchronous events."""

import contextlib
import errno
import os
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest

import gpupkt
from gpupkt import ibverbs
from tests.support import PATIENCE, check_balance, wait_for
from tests.support.dpdk import frames
from tests.support.fakes.wire import DEVICE_FATAL, LANDED, PORT_ERR, arrive, changed, fake
from tests.support.rdma import DEVICE, HOST, completions, connect, number, roce, setting
from tests.support.sockets import Receiver, finished, messages, send

RAW = f"ibv:{DEVICE}?"
UD = f"ibv:{DEVICE}?mode=ud&interface=lo"
KINDS = ["", "multi_packet"]


def test_a_default_connection_goes_both_ways_on_the_smallest_card():
    port = number()
    echo = gpupkt.Pipeline(roce(port), [], roce(port)).start()
    with connect(port) as peer:
        peer.pair.receive(peer.region, 100, 100)
        peer.send(b"hello")
        completions(peer.queue, 2)
        assert peer.bytes_at(100, 5) == b"hello"
    assert finished(echo).tx.packets == 1


@pytest.mark.parametrize(
    ("limit", "both_ways", "most"), [(8192, False, 2047), (8192, True, 1023), (32768, True, 4095)]
)
def test_too_deep_a_connection_is_refused_with_the_depth_that_works(limit, both_ways, most):
    def start(depth):
        port = roce(number(), f"max_size=64&depth={depth}")
        return gpupkt.Pipeline(port, [], port if both_ways else "null:").start()

    with changed("max_qp_wr", limit):
        with pytest.raises(gpupkt.InputError, match=f"depth can be at most {most:,} on"):
            start(most + 1)
        pipeline = start(most)
        pipeline.stop()
        finished(pipeline)


def test_datagram_queues_are_sized_for_their_own_direction():
    sent = messages([80] * 10)
    with Receiver(f"{UD}&group=239.1.2.9&descriptors=8192") as receiver:
        with pytest.raises(gpupkt.InputError, match="descriptors can be at most 4,096 for an output"):
            send(sent, f"{UD}&to=239.1.2.9&descriptors=4097")
        send(sent, f"{UD}&to=239.1.2.9&descriptors=4096")
        assert receiver.take(len(sent)) == sent


def test_the_wrapper_names_the_depth_that_works():
    domain = ibverbs.ProtectionDomain(ibverbs.Device())
    with pytest.raises(gpupkt.InputError, match="depth can be at most 2,048 for kind 'rc'"):
        ibverbs.QueuePair(domain, ibverbs.CompletionQueue(domain.device), depth=2049)


def test_the_core_never_copies_a_short_message_to_a_gpu(monkeypatch):
    """The fake takes what comes by dma-buf for a GPU's, so an array can stand in."""
    monkeypatch.setenv("MLX5_SCATTER_TO_CQE", "1")
    array, file = np.zeros(8192, np.uint8), os.memfd_create("dma-buf")
    os.truncate(file, 4096)
    start = -array.ctypes.data % 4096
    memory = types.SimpleNamespace(region=(array.ctypes.data + start, 4096), dma_buf=lambda: file)
    domain = ibverbs.ProtectionDomain(ibverbs.Device())
    queue, region = (
        ibverbs.CompletionQueue(domain.device),
        ibverbs.MemoryRegion.on_gpu(domain, memory, remote_write=False),
    )
    one, other = (ibverbs.QueuePair(domain, queue) for _ in range(2))
    one.connect(HOST, other.number)
    other.connect(HOST, one.number)
    other.receive(region)
    one.send(ibverbs.MemoryRegion(domain, bytearray(b"short")))
    completions(queue, 2)
    assert array[start : start + 5].tobytes() == b"short"


@contextlib.contextmanager
def held(port, at=(0,)):
    """A run whose stage waits before each of these packets. The function given lets it go on to the next."""
    reached, go, seen = threading.Semaphore(0), threading.Semaphore(0), []

    def stage(pkt):
        if len(seen) in at:
            reached.release()
            go.acquire()
        seen.append(1)

    with Receiver(port, [stage], device="python", batch_size=256) as receiver:
        try:
            arrive(frames([60])[0])
            assert reached.acquire(timeout=PATIENCE)
            yield receiver, lambda until=lambda: reached.acquire(timeout=PATIENCE): go.release() or until()
        finally:
            go.release(len(at))


def fill(size):
    (frame,), count = frames([size]), 0
    while arrive(frame) == LANDED:
        count += 1
    return count


def test_multi_packet_has_room_for_as_many_long_frames_as_a_plain_queue():
    with held(f"{RAW}mtu=9000&multi_packet"):
        assert fill(9000) >= 1024


def test_stages_hold_at_most_half_of_the_strides():
    with held(f"{RAW}mtu=9000&multi_packet&descriptors=2048", at=(0, 80)) as (_, go_on):
        assert fill(9000) == 112
        assert go_on()
        assert fill(9000) >= 56


@pytest.mark.parametrize("options", KINDS)
def test_only_buffers_that_completions_guard_have_relaxed_ordering(options):
    before = setting("relaxed_regions").value
    with Receiver(RAW + options), Receiver(roce(number())):
        assert setting("relaxed_regions").value == before + 1


def test_the_traffic_class_reaches_the_path():
    port = number()
    with Receiver(roce(port)):
        send([b"x"], roce(port, "traffic_class=104"))
    assert setting("traffic_class").value == 104
    send([b"x"], f"{UD}&to=239.1.2.9&traffic_class=96")
    assert setting("traffic_class").value == 96
    with pytest.raises(gpupkt.InputError, match="for the end that connects"):
        gpupkt.Pipeline(roce(port, "traffic_class=104"), [], "null:").start()


def times_of(port, ticks, during=None):
    times = []
    receiver = Receiver(port, [lambda pkt: times.append(pkt.time)], device="python")
    with receiver, during or contextlib.nullcontext():
        for tick, frame in zip(ticks, frames([60] * len(ticks)), strict=True):
            with changed("ticks", tick):
                arrive(frame)
        assert receiver.take(len(ticks)) == frames([60] * len(ticks))
    return times, receiver.report


@pytest.mark.parametrize("busy", [0, errno.EBUSY])
@pytest.mark.parametrize("options", KINDS)
def test_hardware_timestamps_become_the_packets_times(options, busy):
    ticks = range(800, 1400, 2)
    times, report = times_of(f"{RAW}timestamps&{options}", ticks, changed("fail_clock", busy))
    assert times == [1_700_000_000 * 10**9 + (tick - 1000) * 5 // 2 for tick in ticks]
    assert not report.warnings


@pytest.mark.parametrize("options", KINDS)
def test_without_a_clock_packets_are_stamped_when_polled_and_the_report_says_so(options):
    before = time.time_ns()
    with changed("fail_clock", errno.EINVAL):
        (stamp,), report = times_of(f"{RAW}timestamps&{options}", [1000])
    assert before <= stamp <= time.time_ns()
    assert "has no hardware timestamps, so packets are stamped when they are polled" in report.warnings[0]


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("options", ["descriptors=8", "multi_packet&descriptors=2"])
def test_an_overflow_that_no_counter_shows_is_a_warning(options, drained):
    with held(RAW + options) as (receiver, go_on):
        landed = 1 + fill(1500)
        if drained:
            go_on(lambda: receiver.take(landed))
        receiver.pipeline.stop()
    assert (receiver.report.missed == 0) == drained
    assert any("no out_of_buffer counter" in text for text in receiver.report.warnings)
    assert not receiver.report.missed_is_exact
    assert ("perhaps some missed" if drained else f"at least {landed - 1:,} missed") in str(receiver.report)


@pytest.mark.parametrize(
    ("options", "size"), [("descriptors=1024", 60), ("multi_packet&descriptors=2048", 600)]
)
def test_a_queue_that_is_never_empty_and_never_full_has_lost_nothing(options, size):
    (frame,), results = frames([size]), []

    def replace(pkt):
        if len(results) < 4000:
            results.extend(arrive(frame) for _ in range(1 if results else 200))

    with Receiver(RAW + options, [replace], device="python", batch_size=16) as receiver:
        arrive(frame)
        receiver.take(4001)
    assert set(results) == {LANDED}
    assert (receiver.report.missed_is_exact, receiver.report.warnings) == (True, [])


@pytest.mark.parametrize("options", ["descriptors=8", "multi_packet&descriptors=2"])
def test_a_queue_that_never_fills_gives_no_warning(options):
    with Receiver(RAW + options) as receiver:
        for count, frame in enumerate(frames([9000 if "multi" in options else 60] * 300), 1):
            assert arrive(frame) == LANDED
            receiver.take(count)
    assert not receiver.report.warnings


@pytest.fixture
def counter(request):
    path = Path(os.environ["FAKE_SYSFS"], "ports/1/hw_counters", getattr(request, "param", "out_of_buffer"))
    path.parent.mkdir(parents=True, exist_ok=True)
    yield path
    path.unlink(missing_ok=True)


@pytest.mark.parametrize("counter", ["out_of_buffer", "rx_out_of_buffer"], indirect=True)
def test_missed_shows_during_the_run_and_survives_a_wrap_and_the_counters_loss(counter):
    counter.write_text(f"{2**32 - 2}\n")
    with Receiver(RAW) as receiver:
        counter.write_text("5\n")
        wait_for(lambda: receiver.pipeline.stats().missed == 7)
        counter.unlink()
    assert receiver.report.missed == 7


@contextlib.contextmanager
def dead_device(how):
    with changed("fatal", 1), changed("removed", how == "removed"):
        if how == "fatal":
            fake.fake_event(DEVICE_FATAL)
        yield


@pytest.mark.parametrize("how", ["fatal", "removed"])
@pytest.mark.parametrize("options", KINDS)
def test_a_dead_device_ends_an_input_with_a_report(options, how):
    out, sent = gpupkt.Collector(), frames([60] * 5)
    pipeline = gpupkt.Pipeline(RAW + options, [], out).start()
    list(map(arrive, sent))
    with dead_device(how), pytest.raises(gpupkt.RunError, match="was reset or removed") as caught:
        pipeline.wait(PATIENCE)
    assert (out.packets, check_balance(caught.value.report).rx.packets) == (sent, 5)


def test_a_dead_device_ends_an_output_and_what_it_held_counts_as_dropped():
    with changed("fatal", 1):
        pipeline = gpupkt.Pipeline("gen:", [], RAW).start()
        wait_for(lambda: pipeline.stats().rx.packets)
        with dead_device("fatal"), pytest.raises(gpupkt.RunError, match="was reset or removed") as caught:
            pipeline.wait(PATIENCE)
    assert check_balance(caught.value.report).tx.packets == 0


@pytest.mark.parametrize("connected", [False, True])
def test_a_dead_device_ends_every_roce_port_even_with_reconnect(connected):
    port = number()
    ends = [
        gpupkt.Pipeline(roce(each, "max_size=99&reconnect"), [], "null:").start() for each in (port, number())
    ]
    if connected:
        ends.append(gpupkt.Pipeline("gen:", [], roce(port, "max_size=99&reconnect")).start())
        wait_for(lambda: ends[0].stats().rx.packets)
    with dead_device("fatal"):
        for end in ends:
            with pytest.raises(gpupkt.RunError, match="was reset or removed") as caught:
                end.wait(PATIENCE)
            check_balance(caught.value.report)


def test_a_lost_link_is_a_warning_and_the_run_goes_on():
    port, sent = number(), frames([60])
    with Receiver(RAW) as raw, Receiver(roce(port)) as connected:
        fake.fake_event(PORT_ERR)
        arrive(sent[0])
        send(sent, roce(port))
        assert raw.take(1) == connected.take(1) == sent
    for end in raw, connected:
        assert [text.partition(" ")[2] for text in end.report.warnings] == ["lost its link during the run"]
