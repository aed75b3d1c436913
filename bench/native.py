"""Builds native.c, which needs a C compiler and DPDK's headers, and calls it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_double, c_int64, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpupkt import dpdk


class Driver(ctypes.Structure):
    _fields_ = [("length", c_uint64), ("written", c_uint64)]


class Senders(ctypes.Structure):
    _fields_ = [("queues", c_uint32), ("circling", c_uint32), ("lead", c_uint32), ("rings", c_void_p * 16)]


@functools.cache
def library() -> ctypes.CDLL:
    """It gives the functions of the DPDK libraries that it links to as well."""
    flags = shlex.split(subprocess.check_output(["pkg-config", "--cflags", "--libs", "libdpdk"], text=True))
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "native.so"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O3", "-Wall", "-shared", "-fPIC", "-o", built, source, *flags], check=True)
        loaded = ctypes.CDLL(str(built))
    loaded.rte_ring_lookup.restype = loaded.rte_eth_add_rx_callback.restype = c_void_p
    loaded.echo.restype, loaded.ping.restype = c_double, c_int64
    return loaded


def _number(port: dpdk.EthernetPort) -> c_uint16:
    number = c_uint16()
    if library().rte_eth_dev_get_port_by_name(f"net_ring_{port.name}".encode(), byref(number)):
        raise LookupError(f"{port!r} was not made from rings")
    return number


def _pointer(ring: dpdk.Ring) -> c_void_p:
    return c_void_p(library().rte_ring_lookup(ring.name.encode()))


@contextlib.contextmanager
def _on_receive(port: dpdk.EthernetPort, function: str, state: ctypes.Structure) -> Iterator[None]:
    number, native = _number(port), library()
    with contextlib.ExitStack() as stack:
        for queue in range(port.queues):
            callback = native.rte_eth_add_rx_callback(number, queue, native[function], byref(state))
            if not callback:
                raise RuntimeError("this DPDK was built without receive callbacks")
            stack.callback(native.rte_eth_remove_rx_callback, number, queue, c_void_p(callback))
        yield


@contextlib.contextmanager
def as_driver(port: dpdk.EthernetPort, length: int) -> Iterator[Driver]:
    """Whoever receives from the port's one queue writes each mbuf's receive fields."""
    driver = Driver(length)
    with _on_receive(port, "write_fields", driver):
        yield driver


@contextlib.contextmanager
def in_step(port: dpdk.EthernetPort, rings: Sequence[dpdk.Ring], lead: int) -> Iterator[Callable[[], None]]:
    """Has a port receive from the new, equally full rings that it sends to, with no queue far ahead.

    Its own receive rings must stay empty. It gives a function that levels the queues between runs.
    """
    senders = Senders(len(rings), len(rings[0]), lead, tuple(map(_pointer, rings)))
    with _on_receive(port, "keep_in_step", senders):
        yield lambda: library().level(byref(senders))


def echo(port: dpdk.EthernetPort, burst: int, seconds: float) -> float:
    """Packets a second through a C loop that only receives and sends."""
    return library().echo(_number(port), c_uint16(burst), c_double(seconds))


def ping(spare: dpdk.Ring, out: dpdk.Ring, back: dpdk.Ring, rate: float, seconds: float) -> NDArray[np.int64]:
    """The nanoseconds that each packet took from `out` to `back`, at `rate` packets a second."""
    times = np.ones(max(round(rate * seconds), 1), np.int64)
    rings = map(_pointer, (spare, out, back))
    returned = library().ping(*rings, c_int64(round(1e9 / rate)), c_int64(len(times)), times.ctypes)
    assert returned == len(times), f"{returned:,} of {len(times):,} packets came back"
    return times
