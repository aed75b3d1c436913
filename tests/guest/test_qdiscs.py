"""Devices and queueing disciplines that Debian's kernel has, and a host's own may lack."""

import pytest

from tests.support.qdiscs import HTB, LEAF, TBF, Far, ask, check_a_burst_is_counted, echo, stack, tc

SLOW = "20mbit", "2mbit"  # so that the guest outruns the link
LATE = {
    "fq_codel": HTB.replace(*SLOW) + LEAF + "fq_codel target 1ms interval 5ms noecn",
    "head_drop": TBF.replace(*SLOW) + LEAF + "pfifo_head_drop limit 10",
    "netem": "qdisc add dev near root netem loss 20%",
}


@pytest.mark.parametrize(
    ("kind", "devices", "qdisc"),
    [("udp", ["vlan"], "fq_codel"), ("iface", ["bond"], "netem"), ("udp", ["bond", "vlan"], "head_drop")],
)
def test_later_drops_under_a_vlan_or_a_bond_are_not_sent(hosts, kind, devices, qdisc):
    far = Far(hosts, kind, stack(hosts, *devices))
    tc(LATE[qdisc])
    assert check_a_burst_is_counted(far).drops["output_failed"]


def test_answers_that_fq_codel_drops_are_not_sent(hosts):
    far = Far(hosts, "udp")
    tc(LATE["fq_codel"])
    report = echo(("0.0.0.0", 5000), lambda: ask(far.sock, far.near, 500))
    assert report.tx.packets == len(far.arrived()) == 500 - report.dropped
    assert report.drops["output_failed"]
