"""Flow rules steer real packets: DPDK's tap driver turns them into filters of the guest's kernel."""

import socket
import subprocess
import time

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from gpupkt import dpdk


def frame(layers, dst="02:00:00:00:00:02"):
    return bytes(Ether(src="02:00:00:00:00:01", dst=dst) / layers / bytes(30))


def test_each_packet_reaches_the_queue_of_its_first_rule():
    subprocess.run(["modprobe", "tun"], check=True)
    source = "198.51.100.1"
    rules = "dst=239.1.2.3,dport=5000,queue=1;src=198.51.100.0/24,tcp,sport=258,queue=2"
    rules += ";eth_dst=02:00:00:00:00:07,priority=1,queue=3;all,priority=2,queue=0"
    wanted = [
        [
            frame(IP(src=source, dst="239.1.2.3") / UDP(dport=5001)),
            frame(IP(src=source, dst="239.1.2.4") / UDP(dport=5000)),
            frame(IP(src="198.51.101.1", dst="203.0.113.1") / TCP(sport=258)),
            frame(IP(src=source, dst="203.0.113.1") / TCP(sport=513)),
        ],
        [
            frame(IP(src=source, dst="239.1.2.3") / UDP(sport=port, dport=5000), "02:00:00:00:00:07")
            for port in range(8)
        ],
        [frame(IP(src=f"198.51.100.{host}", dst="203.0.113.1") / TCP(sport=258)) for host in range(8)],
        [
            frame(IP(src=source, dst="203.0.113.1") / UDP(sport=port), "02:00:00:00:00:07")
            for port in range(8)
        ],
    ]
    sent = [packet for packets in wanted for packet in packets]
    arrived = [[] for _ in wanted]
    with (
        dpdk.EthernetPort("net_tap0,iface=steered", queues=4, flows=rules) as port,
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire,
    ):
        wire.bind(("steered", 0))
        for packet in sent:
            wire.send(packet)
        deadline = time.monotonic() + 10
        while sum(map(len, arrived)) < len(sent) and time.monotonic() < deadline:
            for queue, packets in enumerate(arrived):  # the kernel sends packets of its own too
                packets += [packet for packet in map(bytes, port.receive(queue=queue)) if packet in sent]
    assert arrived == wanted
