"""A gateway that hides one link behind its address on another: the program behind `gpupkt nat`."""

from collections.abc import Sequence
from ipaddress import IPv4Interface, ip_interface
from typing import Any

import gpupkt
from gpupkt.kernels import Gateway, Interface, SourceNAT


def build(
    inside: str,
    outside: str,
    interfaces: Sequence[Interface],
    via: str | None = None,
    idle: float = 600,
    **settings: Any,
) -> gpupkt.Pipeline:
    """The ports are interfaces 0 and 1, and `via` is the next router outside."""
    hidden, public = (ipv4_addresses(interfaces, dev) for dev in (0, 1))
    mtu = next(each.mtu for each in interfaces if each.dev == 1)
    nat = SourceNAT([str(own.network) for own in hidden], str(public[0].ip), idle=idle, mtu=mtu)
    gateway = Gateway(gpupkt.RouteTable([f"default via {via} dev 1"] if via else []), interfaces)
    return gpupkt.Pipeline([inside, outside], [nat, gateway], [inside, outside], **settings)


def ipv4_addresses(interfaces: Sequence[Interface], dev: int) -> list[IPv4Interface]:
    given = [ip_interface(text) for each in interfaces if each.dev == dev for text in each.addresses]
    if found := [own for own in given if isinstance(own, IPv4Interface)]:
        return found
    raise gpupkt.InputError(f"a NAT needs an IPv4 address on each side, as in --address {dev}=192.0.2.1/24")
