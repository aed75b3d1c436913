"""ibv: with mode=ud, which shares its buffers, posting and completions with raw Ethernet."""

import socket
from pathlib import Path

import pytest

import gpupkt
from gpupkt import ibverbs
from gpupkt._ports.registry import parse_port
from tests.support import ON_FAKE, wait_for
from tests.support.rdma import DEVICE, HOST, INTERFACE, MTU, completions
from tests.support.sockets import Receiver, messages, send

UD = f"ibv:{DEVICE}?mode=ud&interface={INTERFACE}"


def joined(group):
    return socket.inet_aton(group)[::-1].hex().upper() in Path("/proc/net/igmp").read_text()


def test_a_group_gets_its_own_datagrams_and_is_left_at_the_end():
    sent = messages([0, 1, 100, MTU])
    with Receiver(f"{UD}&group=239.1.2.3,239.1.2.4") as receiver:
        assert joined("239.1.2.3")
        send([b"other key"], f"{UD}&to=239.1.2.3&qkey=7")
        send([b"other group"], f"{UD}&to=239.1.2.5")
        with pytest.warns(gpupkt.PipelineWarning, match="longer than 4,096 bytes"):
            report = send([bytes(MTU + 1), *sent], f"{UD}&to=239.1.2.4")
        assert receiver.take(4) == sent
    assert report.drops == {"too_big": 1}
    assert not joined("239.1.2.3")


def test_an_output_reaches_one_queue_pair():
    domain = ibverbs.ProtectionDomain(ibverbs.Device())
    queue, region = ibverbs.CompletionQueue(domain.device), ibverbs.MemoryRegion(domain, 100)
    with ibverbs.QueuePair(domain, queue, "ud") as pair:
        pair.receive(region)
        send([b"for you"], f"{UD}&to={HOST}&qp={pair.number}")
        assert region.view()[40 : completions(queue, 1)[0].length].tobytes() == b"for you"


def test_the_fewest_descriptors_carry_a_hundred_times_as_many():
    sent = messages([80] * 201)
    domain = ibverbs.ProtectionDomain(ibverbs.Device())
    queue, region = (
        ibverbs.CompletionQueue(domain.device),
        ibverbs.MemoryRegion(domain, bytearray().join(sent)),
    )
    pair, group = ibverbs.QueuePair(domain, queue, "ud"), ibverbs.Destination(domain, "239.1.2.6")
    with Receiver(f"{UD}&group=239.1.2.6&descriptors=2") as receiver:
        for index in range(len(sent)):
            pair.send(region, 80 * index, 80, to=group)
            completions(queue, 1)
            wait_for(lambda index=index: len(receiver.out) > index)
    assert receiver.out.packets == sent
    with Receiver(f"{UD}&group=239.1.2.6") as receiver:
        assert send(sent, f"{UD}&to=239.1.2.6&descriptors=2").drops == {}
        assert receiver.take(len(sent)) == sent


@pytest.mark.parametrize("count", [7, 20])
def test_missed_is_a_lower_bound_only_if_the_queue_filled(count):
    port = parse_port(f"{UD}&group=239.1.2.7&descriptors=8")
    with Receiver(f"{UD}&group=239.1.2.7") as witness:

        def before_the_workers_start():
            send(messages([80] * count), f"{UD}&to=239.1.2.7")
            witness.take(count)

        port.start = before_the_workers_start
        with Receiver(port) as receiver:
            receiver.take(min(count, 8))
    report = receiver.report
    assert report.missed_is_exact == (report.rx.packets + report.missed == count) == (count < 8)


def test_timestamps_fall_back_with_a_warning_where_the_device_has_none():
    sent = messages([80] * 3)
    with Receiver(f"{UD}&group=239.1.2.8&timestamps") as receiver:
        send(sent, f"{UD}&to=239.1.2.8&traffic_class=104")
        assert receiver.take(len(sent)) == sent
    assert any("has no hardware timestamps" in text for text in receiver.report.warnings) != ON_FAKE
