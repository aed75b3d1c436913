"""udp:// and iface: outputs behind Linux's queueing disciplines, against what arrives at the far host."""

import json
import socket

import pytest

import gpupkt
from tests.support.dpdk import frames
from tests.support.namespaces import FAR, NEAR
from tests.support.namespaces import ip as run_ip
from tests.support.qdiscs import (
    HTB,
    LEAF,
    TBF,
    Far,
    arrived,
    ask,
    check_a_burst_is_counted,
    echo,
    set_ipv6,
    stack,
    tc,
)
from tests.support.sockets import send, udp_socket

HEAD_DROP = "pfifo_head_drop limit 10"


@pytest.mark.parametrize("kind", ["udp", "udp6", "iface"])
@pytest.mark.parametrize(
    "qdisc",
    [TBF + LEAF + "pfifo limit 3", HTB + LEAF + "pfifo limit 3", TBF + LEAF + "pfifo_head_drop limit 100"],
    ids=["tbf", "htb", "head_drop"],
)
@pytest.mark.slow
def test_nothing_from_a_list_is_lost(hosts, kind, qdisc):
    far, packets = Far(hosts, kind), frames([1000] * 200 + [60, 590, 1400] * 100)
    tc(qdisc)
    report = send(packets, far.port)
    assert (report.tx.packets, report.drops) == (len(packets), {})
    assert far.arrived() == sorted(packets)


@pytest.mark.parametrize("kind", ["udp", "iface"])
@pytest.mark.parametrize("leaf", ["pfifo limit 10", "pfifo_head_drop limit 10"])
def test_an_output_that_does_not_wait_counts_what_the_queue_drops(hosts, kind, leaf):
    far = Far(hosts, kind)
    tc(TBF + LEAF + leaf)
    report = check_a_burst_is_counted(far)
    assert report.tx.packets == json.loads(tc("qdisc show dev near root"))[0]["packets"]


@pytest.mark.parametrize("kind", ["udp", "iface"])
@pytest.mark.parametrize("devices", ["macvlan", "bridge", "vxlan", "bridge macvlan"])
@pytest.mark.parametrize(
    "qdisc", [TBF + LEAF + "pfifo limit 10", HTB + LEAF + HEAD_DROP], ids=["tail", "head"]
)
def test_what_a_lower_device_drops_is_not_sent(hosts, kind, devices, qdisc):
    far = Far(hosts, kind, stack(hosts, *devices.split()))
    tc(qdisc)
    check_a_burst_is_counted(far)


def add_link(name):
    """Another device with a queue, which leads nowhere."""
    set_ipv6("default", False)
    run_ip(f"link add {name} up type veth peer name {name}_end")
    run_ip(f"link set {name}_end up")
    tc((TBF + LEAF + HEAD_DROP).replace("near", name))


def flood(name):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sock:
        for frame in frames([100] * 200):
            sock.sendto(frame, (name, 0))


def test_a_quiet_port_of_a_bridge_hides_nothing(hosts):
    far = Far(hosts, "udp", stack(hosts, "bridge"))
    add_link("other")
    tc("qdisc del dev other root;" + HTB + LEAF + HEAD_DROP)
    run_ip("link set other master bridge0")
    run_ip("link set other type bridge_slave flood off")
    check_a_burst_is_counted(far)


@pytest.mark.parametrize(("kind", "host"), [("udp", NEAR), ("udp", "0.0.0.0"), ("udp6", "::")])
@pytest.mark.parametrize("shaper", [TBF, HTB], ids=["tbf", "htb"])
def test_a_servers_answers_count_by_the_queue_on_each_peers_route(hosts, kind, host, shaper):
    far = Far(hosts, kind)
    add_link("other")
    tc(shaper + LEAF + HEAD_DROP)

    def requests():
        flood("other")
        ask(local, (far.near[0], 9), 1000)
        return ask(local, far.near, 50) + ask(far.sock, far.near, 2000)

    with udp_socket((far.near[0], 0)) as local:
        report = echo((host, 5000), requests)
        assert len(arrived(local)) == 50
    assert report.tx.packets == 50 + len(far.arrived()) == report.rx.packets - report.drops["output_failed"]
    assert not any("other" in warning for warning in report.warnings)


def test_a_server_with_more_peers_than_it_keeps_still_counts_exactly(hosts):
    far, peers = Far(hosts, "udp"), [f"10.0.{n // 250}.{1 + n % 250}" for n in range(5000)]
    run_ip(f"route add 10.0.0.0/8 via {FAR}")
    with hosts.far():
        run_ip("route add local 10.0.0.0/8 dev lo")
    tc(TBF + LEAF + HEAD_DROP)

    def requests():
        for peer in peers:
            source = socket.IPPROTO_IP, 8, bytes(4) + socket.inet_aton(peer) + bytes(4)  # IP_PKTINFO
            far.sock.sendmsg([bytes(500)], [source], 0, far.near)
        return len(peers)

    report = echo(far.near, requests)
    assert report.tx.packets == len(far.arrived()) == report.rx.packets - report.drops["output_failed"]
    assert report.sent_is_exact and "at most" not in str(report)


def test_drops_are_found_on_a_route_that_a_rule_chooses_by_port(hosts):
    far = Far(hosts, "udp")
    add_link("other")
    run_ip(f"route add {FAR} dev other")
    run_ip(f"route add {FAR} dev near table 7")
    run_ip("rule add ipproto udp dport 5000 table 7")
    tc(HTB + LEAF + HEAD_DROP)
    check_a_burst_is_counted(far)


@pytest.mark.parametrize("kind", ["udp", "iface"])
@pytest.mark.parametrize("full", ["", "?full=drop"])
@pytest.mark.parametrize(("qdisc", "parent"), [("clsact", "egress"), ("root handle 1: htb", "parent 1:")])
def test_an_ifb_that_a_filter_redirects_to_is_a_queue_like_any_other(hosts, kind, full, qdisc, parent):
    far = Far(hosts, kind)
    set_ipv6("default", False)
    run_ip("link add shaper up type ifb")
    tc((HTB + LEAF + HEAD_DROP).replace("near", "shaper") + f"; qdisc add dev near {qdisc}")
    tc(f"filter add dev near {parent} u32 match u32 0 0 action mirred egress redirect dev shaper")
    report = send(frames([1000] * 500), far.port + full)
    assert report.tx.packets == len(far.arrived()) == 500 - report.dropped and report.sent_is_exact
    assert bool(report.dropped) == bool(report.warnings) == bool(full)


def test_drops_that_other_traffic_hides_are_warned_of(hosts):
    far = Far(hosts, "udp")
    tc(TBF + LEAF + HEAD_DROP)

    def requests():
        flood("near")
        return ask(far.sock, far.near, 1)

    with pytest.warns(gpupkt.PipelineWarning, match="tbf on near, that dropped .* of unknown senders"):
        report = echo(far.near, requests)
    assert not report.to_dict()["sent_is_exact"] and f"at most {report.tx.packets} sent" in str(report)


@pytest.mark.parametrize("kind", ["udp", "iface"])
def test_packets_that_the_queue_never_takes_do_not_hold_up_the_others(hosts, kind):
    far, packets = Far(hosts, kind), frames([60, 1400] * 50)
    tc("qdisc add dev near root tbf rate 20mbit burst 1000 limit 10k")
    with pytest.warns(gpupkt.PipelineWarning, match="would not take them"):
        assert send(packets, far.port).drops == {"rejected": 50}
    assert far.arrived() == sorted(packets[::2])


def test_a_datagram_whose_fragments_never_fit_the_queue_is_given_up(hosts):
    far, packets = Far(hosts, "udp"), frames([60, 9000, 61])
    tc(TBF.replace("4k", "1600") + LEAF + "pfifo limit 2")
    with pytest.warns(gpupkt.PipelineWarning, match="would not take them"):
        assert send(packets, far.port).drops == {"rejected": 1}
    assert far.arrived() == sorted(packets[::2])


def test_an_output_waits_while_other_traffic_fills_the_queue(hosts):
    far, (other, *packets) = Far(hosts, "iface"), frames([1500, 60, 61])
    tc("qdisc add dev near root handle 1: tbf rate 10kbit burst 1600 limit 1m" + LEAF + "pfifo limit 1")
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sock:
        for _ in range(2):
            sock.sendto(other, ("near", 0))
    assert send(packets, far.port).drops == {}
    assert far.arrived() == sorted([other, other, *packets])


@pytest.mark.slow
def test_a_slow_link_is_not_taken_for_a_stalled_one(hosts):
    far, packets = Far(hosts, "udp"), frames([1000] * 70)
    tc(HTB.replace("20mbit", "300kbit"))
    assert send(packets, far.port).drops == {}
    assert far.arrived() == sorted(packets)


@pytest.mark.parametrize("options", ["", "full=drop"])
@pytest.mark.slow
def test_datagrams_for_a_neighbour_that_never_answers_are_not_sent(hosts, options):
    hosts.add_addresses()
    run_ip("ntable change name arp_cache dev near retrans 500")
    with pytest.warns(gpupkt.PipelineWarning, match="did not answer"):
        report = send(frames([1000] * 500), f"udp://192.0.2.77:5000?{options}")
    assert (report.tx.packets, report.dropped) == (0, 500)


def test_datagrams_that_the_kernel_discards_on_giving_up_a_neighbour_are_not_sent(hosts):
    hosts.add_addresses()
    run_ip("ntable change name arp_cache dev near retrans 300")
    with pytest.warns(gpupkt.PipelineWarning, match="did not answer"):
        report = send(frames([1000] * 6), "udp://192.0.2.77:5000?pps=4")
    assert (report.tx.packets, report.dropped) == (0, 6)


def test_datagrams_that_join_a_question_just_before_it_is_given_up_are_not_sent(hosts):
    hosts.add_addresses()
    run_ip("ntable change name arp_cache dev near retrans 100")
    with pytest.warns(gpupkt.PipelineWarning, match="did not answer"):
        report = send(frames([1000] * 500), "udp://192.0.2.77:5000")
    assert (report.tx.packets, report.dropped) == (0, 500)
