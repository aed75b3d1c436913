"""The udp:// port, against the kernel's own sockets. test_port_contract.py has what all ports share."""

import contextlib
import ipaddress
import json
import os
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest
from scapy.layers.inet import TCP, UDP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether, Loopback

import gpupkt
from gpupkt._ports.registry import parse_port
from gpupkt._ports.sockets import base
from tests.support import need_program
from tests.support.commands import GPUPKT
from tests.support.frames import eth, ip, ip6, udp
from tests.support.namespaces import FAR, FAR6, NEAR, NEAR6
from tests.support.namespaces import ip as run_ip
from tests.support.sockets import Receiver, endpoint, finished, messages, send, udp_socket, url

UDP_SEGMENT, UDP_GRO = 103, 104


def send_gso(sock, address, packets):
    try:
        sock.getsockopt(socket.SOL_UDP, UDP_SEGMENT)
    except OSError:
        pytest.skip("needs a kernel with UDP GSO")
    size = [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", len(packets[0])))]
    sock.sendmsg([b"".join(packets)], size, 0, address)


@pytest.fixture
def peer():
    with udp_socket(endpoint()) as sock:
        yield sock


def test_every_length_comes_in(peer, device):
    @gpupkt.stage
    def bare(pkt):
        if pkt.is_udp or pkt.length == 5:
            pkt.drop("refused")

    address, packets = endpoint(), [*messages([0, 1, 65507, 0, 32767, 32768, 63]), udp()]
    with Receiver(url("udp", address), [bare], device=device) as receiver:
        for packet in [b"short", *packets]:
            peer.sendto(packet, address)
        assert receiver.take(len(packets)) == packets
    assert receiver.report.drops == {"refused": 1}


@pytest.mark.parametrize("gso", ["true", "false"])
def test_every_length_goes_out(peer, gso):
    packets = messages([0, 0, 1, 100, 100, 50, 50, 0, 50, 100, 65507, 65508, *[30000] * 3, *[7] * 200])
    with pytest.warns(gpupkt.PipelineWarning, match="too_big: a datagram holds up to 65,507 bytes"):
        assert send(packets, url("udp", peer.getsockname(), f"gso={gso}")).drops == {"too_big": 1}
    del packets[11]
    assert [peer.recv(65536) for _ in packets] == packets


@pytest.mark.parametrize(("gso", "reads"), [("true", [6400, 3650]), ("false", [100] * 100 + [50])])
def test_gso_sends_consecutive_datagrams_of_one_size_in_one_call(peer, gso, reads):
    peer.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
    send(messages([100] * 100 + [50]), url("udp", peer.getsockname(), f"gso={gso}"))
    assert [len(peer.recv(65536)) for _ in reads] == reads


@pytest.mark.parametrize("batch_size", [3, None])
def test_what_gro_coalesced_is_split(peer, batch_size, device):
    @gpupkt.stage
    def stamp(pkt):
        pkt.set_u8(0, pkt.length % 256)

    address = endpoint()
    bursts = [messages([1001] * 60 + [7]), messages([9] * 64), messages([5]), messages([9000] * 7)] * 3
    with Receiver(url("udp", address), [stamp], device=device, batch_size=batch_size) as receiver:
        for burst in bursts:
            send_gso(peer, address, burst)
        expected = [bytes([len(packet) % 256]) + packet[1:] for burst in bursts for packet in burst]
        assert receiver.take(len(expected)) == expected


def test_datagrams_longer_than_the_mtu_are_fragmented(hosts):
    hosts.add_addresses()
    sock, packets = hosts.far_socket(socket.AF_INET, socket.SOCK_DGRAM), messages([4000] * 5 + [1472] * 5)
    sock.bind((FAR, 5000))
    assert send(packets, f"udp://{FAR}:5000").drops == {}
    assert [sock.recv(65536) for _ in packets] == packets


def test_kernel_stamps_and_counts_what_waits_while_a_stage_is_busy(peer):
    address, packets, gate = endpoint(), messages([1000] * 500), threading.Event()

    def wait(pkt):
        gate.wait(30)

    with Receiver(url("udp", address, "buffer=50000&gro=false"), [wait], device="python") as receiver:
        time.sleep(0.05)  # the kernel turns time stamps on in the background
        began = time.time_ns()
        for packet in packets:
            peer.sendto(packet, address)
        ended = time.time_ns()
        row = f"{socket.inet_aton(address[0])[::-1].hex().upper()}:{address[1]:04X}"
        table = Path("/proc/net/udp").read_text().splitlines()
        dropped = next(int(line.split()[-1]) for line in table if row in line)
        gate.set()
        receiver.take(len(packets) - dropped)
    assert receiver.report.missed == dropped == len(packets) - receiver.report.rx.packets > 0
    assert any(f": {dropped:,} packets missed: " in text for text in receiver.report.warnings)
    assert all(began <= stamp <= ended for stamp in receiver.out.times)


@pytest.mark.parametrize("burst", [1, 20])
def test_what_waits_when_the_run_ends_is_missed(peer, burst):
    port = parse_port(url("udp", address := endpoint()))

    def before_the_workers_start():
        for _ in range(100 // burst):
            send_gso(peer, address, [bytes(100)] * burst)
        peer.sendto(b"", address)

    port.start = before_the_workers_start
    report = finished(gpupkt.Pipeline(port).start(count=7))
    assert (report.rx.packets, report.missed) == (7, 94)


@pytest.mark.parametrize(("limit", "ports"), [("rmem_max", "{} null:"), ("wmem_max", "gen: {}")])
def test_capped_buffer_is_named_with_its_sizes_and_cause(limit, ports, tmp_path):
    allowed = int(Path("/proc/sys/net/core", limit).read_text())
    plain = [need_program("setpriv"), "--bounding-set", "-net_admin"] if os.getuid() == 0 else []
    port, report = url("udp", endpoint(), f"buffer={allowed + 1000}"), tmp_path / "report.json"
    arguments = ["forward", *ports.format(port).split(), "--duration", "0", "--json", report]
    subprocess.run([*plain, *GPUPKT, *arguments], check=True)
    cause = f"only {allowed:,} bytes, not {allowed + 1000:,}, because net.core.{limit} caps it"
    assert any(cause in each for each in json.loads(report.read_text())["warnings"])


def test_default_buffer_that_is_capped_brings_a_warning(monkeypatch):
    if int(Path("/proc/sys/net/core/rmem_max").read_text()) >= base.RECEIVE_BUFFER:
        pytest.skip("rmem_max is too high to cap it")
    monkeypatch.setattr(base, "SO_RCVBUFFORCE", socket.SO_RCVBUF)
    with pytest.warns(gpupkt.PipelineWarning, match="not 33,554,432, because net.core.rmem_max"):
        gpupkt.Pipeline(url("udp", endpoint())).run(duration=0)


def overflow(peer, options, singles, bursts):
    """Runs a port that is sent single datagrams and then bursts of 20, before it reads any."""
    port = parse_port(url("udp", address := endpoint(), f"buffer=50000&{options}"))

    def before_the_workers_start():
        for count in [1] * singles + [20] * bursts:
            send_gso(peer, address, [bytes(1000)] * count)

    port.start = before_the_workers_start
    return gpupkt.Pipeline(port).run(duration=0.05)


@pytest.mark.parametrize("singles", [0, 200], ids=["some_received_joined", "none_received_joined"])
def test_missed_is_a_lower_bound_where_the_kernel_drops_joined_datagrams(peer, singles):
    report = overflow(peer, "", singles, 100)
    assert 90 < report.missed < singles + 2000 - report.rx.packets
    assert not report.to_dict()["missed_is_exact"]
    assert f"at least {report.missed} missed" in str(report)
    assert any(f"at least {report.missed} packets missed" in text for text in report.warnings)


@pytest.mark.parametrize(("options", "bursts"), [("gro=false", 100), ("", 2)])
def test_missed_is_exact_without_gro_or_without_drops(peer, options, bursts):
    report = overflow(peer, options, 0, bursts)
    assert (report.rx.packets + report.missed, report.missed_is_exact) == (20 * bursts, True)
    assert "at least" not in str(report)


def test_queues_share_the_senders_and_keep_the_order_of_each():
    address, seen = endpoint(), {}

    def note(pkt):
        seen.setdefault(pkt.u8(0), set()).add(threading.get_ident())

    with contextlib.ExitStack() as stack:
        receiver = stack.enter_context(Receiver(url("udp", address, "queues=3"), [note], device="python"))
        senders = [stack.enter_context(udp_socket()) for _ in range(64)]
        for number in range(3):
            for sender, sock in enumerate(senders):
                sock.sendto(bytes([sender, number]), address)
        got = receiver.take(3 * 64)
        with pytest.raises(gpupkt.InputError, match="already in use"):
            gpupkt.Pipeline(url("udp", address, "queues=2")).run(count=0)
    assert all([packet[1] for packet in got if packet[0] == sender] == [0, 1, 2] for sender in range(64))
    assert all(len(workers) == 1 for workers in seen.values())
    assert len(set.union(*seen.values())) == 3


def test_same_port_as_input_and_output_answers_each_sender(device):
    @gpupkt.stage
    def increment(pkt):
        pkt.set_u8(0, pkt.u8(0) + 1)

    port = url("udp", address := endpoint(), "queues=2")
    with contextlib.ExitStack() as stack:
        stack.enter_context(gpupkt.Pipeline(port, [increment], port, device=device))
        senders = [stack.enter_context(udp_socket()) for _ in range(20)]
        for number in range(5):
            for sender, sock in enumerate(senders):
                sock.sendto(bytes([number, sender]), address)
        for sender, sock in enumerate(senders):
            assert [sock.recvfrom(9) for _ in range(5)] == [
                (bytes([n + 1, sender]), address) for n in range(5)
            ]


@pytest.mark.parametrize(("every", "second"), [("0.0.0.0", "192.0.2.9"), ("::", "2001:db8::9")])
def test_server_on_every_address_answers_from_the_one_that_was_asked(hosts, every, second):
    hosts.add_addresses()
    run_ip(f"address add {second} dev near" + " nodad" * (every == "::"))
    port, family = url("udp", (every, 5000)), socket.AF_INET6 if every == "::" else socket.AF_INET
    sock = hosts.far_socket(family, socket.SOCK_DGRAM)
    with gpupkt.Pipeline(port, [], port):
        for host in NEAR6 if every == "::" else NEAR, second:
            send_gso(sock, (host, 5000), [b"question"] * 3)
            assert [sock.recvfrom(99)[1][0] for _ in range(3)] == [host] * 3


def test_other_packets_go_to_the_latest_sender(peer):
    port, side = url("udp", address := endpoint()), endpoint()
    with pytest.warns(gpupkt.PipelineWarning, match="no_peer"):
        assert finished(gpupkt.Pipeline([[b"early"], port], [], port).start(count=1)).drops == {"no_peer": 1}
    with gpupkt.Pipeline([port, url("udp", side)], [], port), udp_socket() as other:
        peer.sendto(b"hello", address)
        assert peer.recv(9) == b"hello"
        other.sendto(b"news", side)
        assert peer.recv(9) == b"news"


def test_sender_that_cannot_be_answered_does_not_end_the_run(hosts):
    hosts.add_addresses()
    port = f"udp://{NEAR}:5000"
    pipeline = gpupkt.Pipeline(port, [], port).start(count=1)
    hosts.wire().send(bytes(eth() / ip(src=FAR, dst=NEAR) / UDP(sport=0, dport=5000)))
    with pytest.warns(gpupkt.PipelineWarning, match="unreachable"):
        assert finished(pipeline).drops == {"unreachable": 1}


def test_connecting_port_gets_answers(peer):
    @gpupkt.stage
    def by_input(pkt):
        pkt.output = pkt.input

    port, out = url("udp", peer.getsockname(), "mode=connect"), gpupkt.Collector()
    pipeline = gpupkt.Pipeline([[b"question"], port], [by_input], [port, out], device="python").start(count=2)
    question, asker = peer.recvfrom(99)
    peer.sendto(b"answer", asker)
    finished(pipeline)
    assert (question, out.packets) == (b"question", [b"answer"])


def test_payload_option_finds_the_payload_under_any_headers(peer):
    def datagram(number):
        return UDP(sport=1, dport=2) / bytes([number] * number)

    good = [
        eth() / ip() / datagram(0),
        Ether(bytes(eth() / ip() / datagram(1)) + bytes(17)),
        eth() / Dot1AD() / Dot1Q() / ip(options=b"\1\1\1\1") / datagram(2),
        eth() / ip6() / IPv6ExtHdrDestOpt() / IPv6ExtHdrFragment() / datagram(3),
        ip() / datagram(4),
        ip6() / datagram(5),
        CookedLinux() / ip() / datagram(6),
        CookedLinuxV2() / ip6() / datagram(7),
        Loopback() / ip() / datagram(8),
    ]
    bad = [
        eth() / ip() / TCP(),
        eth() / ARP(hwsrc="02:00:00:00:00:01", psrc="192.0.2.1", pdst="192.0.2.2"),
        eth() / ip(flags="MF") / datagram(9),
        eth() / ip6() / IPv6ExtHdrFragment(offset=3) / datagram(9),
        udp(bytes(100))[:-1],
        udp(bytes(100))[:40],
    ]
    with pytest.warns(gpupkt.PipelineWarning):
        report = send(bad[:3] + good[:4] + bad[3:] + good[4:], url("udp", peer.getsockname(), "payload"))
    assert report.drops == {"not_udp": 2, "fragment": 2, "truncated": 2}
    assert [peer.recv(99) for _ in good] == [bytes([number] * number) for number in range(len(good))]


def test_payload_option_passes_bare_messages(peer):
    address = endpoint()
    with gpupkt.Pipeline(url("udp", address), [], url("udp", peer.getsockname(), "payload")):
        peer.sendto(udp(b"inner"), address)
        assert peer.recv(99) == udp(b"inner")


def test_sending_to_nobody_goes_on_and_warns():
    with pytest.warns(gpupkt.PipelineWarning, match="nothing was listening"):
        assert send("gen:?count=1000", url("udp", endpoint())).tx.packets == 1000


def test_input_binds_only_to_the_address_given(hosts):
    hosts.add_addresses()
    with Receiver("udp://127.0.0.1:5000"), Receiver("udp://[::]:5000") as six, udp_socket((NEAR, 5000)):
        hosts.far_socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b"six", (NEAR6, 5000))
        assert six.take(1) == [b"six"]


def test_route_that_goes_away_is_a_counted_drop(hosts):
    hosts.add_addresses()
    pipeline = gpupkt.Pipeline("udp://127.0.0.1:5000", [], f"udp://{FAR}:5000").start(count=1)
    run_ip("link set near down")
    with udp_socket() as sock:
        sock.sendto(b"x", ("127.0.0.1", 5000))
    with pytest.warns(gpupkt.PipelineWarning, match="no route"):
        assert finished(pipeline).drops == {"unreachable": 1}
    with pytest.raises(gpupkt.InputError, match="no route leads there"):
        pipeline.start()


GROUPS = [
    pytest.param(socket.AF_INET, "239.1.2.3", "239.1.2.4", FAR, "192.0.2.9", id="ipv4"),
    pytest.param(socket.AF_INET6, "ff15::3", "ff15::4", FAR6, "2001:db8::9", id="ipv6"),
]


@pytest.mark.parametrize(("family", "group", "other", "sender", "stranger"), GROUPS)
def test_multicast_inputs_get_their_own_group_and_source(hosts, family, group, other, sender, stranger):
    hosts.add_addresses()
    with hosts.far():
        run_ip(f"address add {stranger} dev far" + " nodad" * (family == socket.AF_INET6))
    socks = [hosts.far_socket(family, socket.SOCK_DGRAM) for _ in range(2)]
    for sock, host in zip(socks, (stranger, sender), strict=True):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"far")
        sock.bind((host, 0))
    with (
        Receiver(url("udp", (group, 5000), "interface=near")) as everyone,
        Receiver(url("udp", (group, 5000), f"interface=near&source={sender}")) as choosy,
        Receiver(url("udp", (group, 5000), "interface=lo")) as elsewhere,
        Receiver(url("udp", (other, 5000), "interface=near")) as neighbour,
    ):
        socks[0].sendto(b"stranger", (group, 5000))
        socks[1].sendto(b"sender", (group, 5000))
        socks[1].sendto(b"other", (other, 5000))
        assert neighbour.take(1) == [b"other"]
        assert everyone.take(2) == [b"stranger", b"sender"]
        assert choosy.take(1) == [b"sender"]
    assert elsewhere.out.packets == []


@pytest.mark.parametrize("first", ["239.1.2.250", "ff15::fa"])
def test_a_range_of_groups_is_one_input(hosts, first):
    """It has more groups than one IPv4 socket may join."""
    hosts.add_addresses()
    first, is_six = ipaddress.ip_address(first), ":" in first
    sock = hosts.far_socket(socket.AF_INET6 if is_six else socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"far")
    with (
        Receiver(url("udp", (f"{first}+31", 5000), "interface=near")) as ranged,
        Receiver(url("udp", (str(first + 32), 5000), "interface=near")) as neighbour,
    ):
        sock.sendto(b"unicast", (NEAR6 if is_six else NEAR, 5000))
        for n in 32, -1, *range(32):
            sock.sendto(b"%02d" % n, (str(first + n), 5000))
        assert neighbour.take(1) == [b"32"]
        ranged.take(32)
    assert sorted(ranged.out.packets) == [b"%02d" % n for n in range(32)] and len(ranged.report.inputs) == 1


@pytest.mark.parametrize("group", ["239.1.2.3", "ff02::123"])
def test_multicast_output_leaves_by_its_interface(hosts, group):
    hosts.add_addresses()
    wire = hosts.wire()
    send([b"one", b"three"], url("udp", (group, 5000), "interface=near&ttl=7"))
    datagrams = (frame for frame in iter(lambda: Ether(wire.recv(9999)), None) if UDP in frame)
    for payload, frame in zip([b"one", b"three"], datagrams, strict=False):
        hops = frame.hlim if ":" in group else frame.ttl
        assert (frame.payload.dst, hops, bytes(frame[UDP].payload)) == (group, 7, payload)


@pytest.mark.parametrize(
    ("port", "cause"),
    [
        ("udp://", "write udp://HOST:PORT"),
        ("udp://:5000", "0.0.0.0 listens on every"),
        ("udp://::1:5000", r"udp://\[::1\]:5000"),
        ("udp://127.0.0.1", "HOST:PORT"),
        ("udp://127.0.0.1:0", "from 1 to 65535"),
        ("udp://127.0.0.1:-1", "from 1 to 65535"),
        ("udp://127.0.0.1:70536", "from 1 to 65535"),
        ("udp://a..b:5000", "cannot find the host"),
        ("udp://127.0.0.1:5000?buffer=4294971392", "4,096 to 1,073,741,823"),
        ("udp://127.0.0.1:5000?queues=0", "1 to 256"),
        ("udp://127.0.0.1:5000?ttl=256", "1 to 255"),
        ("udp://127.0.0.1:5000?payload", "is for an output"),
        ("udp://127.0.0.1:5000?mode=connect", "must be an output too"),
        ("udp://127.0.0.1:5000?interface=loo", "did you mean 'lo'"),
        ("udp://127.0.0.1:5000?interface=sixteen_letters_", "1 to 15 bytes"),
        ("udp://127.0.0.1:5000?source=192.0.2.1", "from a multicast group"),
        ("udp://239.1.2.3:5000", "needs an interface"),
        ("udp://239.1.2.3+x:5000?interface=lo", "a range of groups"),
        ("udp://239.255.255.255+1:5000?interface=lo", "must be multicast"),
        ("udp://239.1.2.3:5000?interface=lo&queues=2", "a copy of each"),
        ("udp://239.1.2.3:5000?interface=lo&source=::1", "same IP version"),
        ("udp://192.0.2.77:5000", "one of this machine's addresses"),
    ],
)
def test_bad_inputs_are_named_with_the_cause(port, cause):
    with pytest.raises(gpupkt.InputError, match=cause) as problem:
        gpupkt.Pipeline(port).run(count=0)
    assert port in str(problem.value)


def test_output_alone_cannot_listen():
    with pytest.raises(gpupkt.InputError, match="must be an input too"):
        send([b"x"], url("udp", endpoint(), "mode=listen"))
