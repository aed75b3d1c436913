"""Queueing disciplines on the test hosts' `near`, devices stacked on it, and the far end of both."""

import contextlib
import socket
import subprocess
from pathlib import Path

import pytest

import gpupkt
from gpupkt._ports.registry import parse_port
from gpupkt._ports.sockets.base import SO_RCVBUFFORCE
from tests.support import need_program, wait_for
from tests.support.namespaces import FAR, FAR6, FAR_MAC, NEAR, NEAR6, NEAR_MAC, ip
from tests.support.sockets import finished, send, url

TBF = "qdisc add dev near root handle 1: tbf rate 20mbit burst 4k limit 1m"
HTB = "qdisc add dev near root handle 1: htb default 1; class add dev near classid 1:1 htb rate 20mbit"
LEAF = "; qdisc add dev near parent 1:1 "


def tc(commands):
    done = subprocess.run(
        [need_program("tc"), "-j", "-s", "-batch", "-"],
        input=commands.replace(";", "\n"),
        capture_output=True,
        text=True,
    )
    if "kind is unknown" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    return done.stdout


def set_ipv6(name, on):
    Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text(str(int(not on)))


def stack(hosts, *kinds):
    """Stacks these devices on both ends of the link, lowest first, and returns the top ones' names."""
    names = []
    for lower in hosts.both():
        set_ipv6("default", False)
        own, other, mac, other_mac = (
            (1, 2, NEAR_MAC, FAR_MAC) if lower == "near" else (2, 1, FAR_MAC, NEAR_MAC)
        )
        for kind in kinds:
            upper = f"{kind}0" if kind != "bond" else "team0"  # the module makes a bond0 of its own
            if kind in ("bridge", "bond"):
                ip(f"link add {upper} address {mac} type {kind}{' mcast_snooping 0' * (kind == 'bridge')}")
                ip(f"link set {lower} down")
                ip(f"link set {lower} master {upper}")
                ip(f"link set {lower} up")
            elif kind == "vxlan":
                ip(f"address add 198.51.100.{own}/24 dev {lower}")
                ip(f"neighbour add 198.51.100.{other} lladdr {other_mac} dev {lower}")
                ip(f"link add {upper} address {mac} type vxlan id 7 dstport 4789 remote 198.51.100.{other}")
            else:
                settings = "id 7" if kind == "vlan" else "mode passthru"
                ip(f"link add {upper} link {lower} type {kind} {settings}")
            ip(f"link set {upper} up")
            lower = upper
        names.append(lower)
    for side in hosts.both():
        top = names[side == "far"]
        show = ["ip", "-o", "link", "show", top]
        wait_for(lambda show=show: b"NO-CARRIER" not in subprocess.check_output(show))
    return names


class Far:
    """The far end of a port, with no other traffic on the way there."""

    def __init__(self, hosts, kind, names=("near", "far")):
        if kind == "iface":
            self.port, self.sock = f"iface:{names[0]}", hosts.wire()
        else:
            self._bind(hosts, kind, names)
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        with contextlib.suppress(PermissionError):
            self.sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)

    def _bind(self, hosts, kind, names):
        family, addresses = (
            (socket.AF_INET, (NEAR, FAR)) if kind == "udp" else (socket.AF_INET6, (NEAR6, FAR6))
        )
        for side in hosts.both():
            own = side == "far"
            ip(f"link set {names[own]} addrgenmode none arp off")  # or it would send RS and MLD
            set_ipv6(names[own], kind == "udp6")
            ip(f"address add {addresses[own]}/{'24' if kind == 'udp' else '64 nodad'} dev {names[own]}")
            ip(f"neighbour add {addresses[not own]} lladdr {NEAR_MAC if own else FAR_MAC} dev {names[own]}")
        self.near, self.port = (addresses[0], 5000), url("udp", (addresses[1], 5000)).rstrip("?")
        self.sock = hosts.far_socket(family, socket.SOCK_DGRAM)
        self.sock.bind(("0.0.0.0" if kind == "udp" else "::", 5000))

    def arrived(self):
        return arrived(self.sock)


def arrived(sock):
    """Sorted, since a veth delivers on whichever core runs the queue, and one may overtake another."""
    packets = []
    sock.settimeout(0.2)
    with contextlib.suppress(TimeoutError):
        while True:
            packets.append(sock.recv(9999))
    return sorted(packets)


def check_a_burst_is_counted(far):
    """More is sent than the queue keeps, and exactly what arrives counts as sent."""
    frame = bytes.fromhex(f"{FAR_MAC} {NEAR_MAC} 88b5".replace(":", "")).ljust(1000)
    report = send([frame] * 500, f"{far.port}?full=drop")
    assert report.tx.packets == len(far.arrived()) == 500 - report.dropped < 500
    assert report.tx.bytes == 1000 * report.tx.packets
    return report


def echo(address, requests):
    """Runs a server on the datagrams that `requests()` sends and counts before it reads any."""
    port = parse_port(url("udp", address))
    start, counts = port.start, []
    port.start = lambda: (start(), counts.append(requests()))
    pipeline = gpupkt.Pipeline(port, [], port).start()
    wait_for(lambda: counts and (now := pipeline.stats()).rx.packets + now.missed == counts[0])
    pipeline.stop()
    return finished(pipeline)


def ask(sock, address, count):
    for _ in range(count):
        sock.sendto(bytes(1000), address)
    return count
