"""`ring:NAME`, an `rte_ring` of mbufs."""

from __future__ import annotations

from gpupkt._errors import InputError
from gpupkt._ports.base import Use
from gpupkt._ports.dpdk.common import MbufPort
from gpupkt._ports.dpdk.source import MbufSource
from gpupkt._ports.options import Options
from gpupkt.dpdk._ring import MAX_CAPACITY, check_name, find_ring, transient_ring

CAPACITY = 16384


class RingPort(MbufPort):
    """The ring of that name, or else a new one that lasts while it is in use or has packets in it."""

    def __init__(self, target: str, options: Options) -> None:
        super().__init__(f"ring:{target}", options)
        try:
            check_name(target)
        except InputError as problem:
            raise options.error(str(problem)) from None
        self._ring_name = target
        self._capacity = options.integer("capacity", None, 1, MAX_CAPACITY)

    def _connect(self, use: Use) -> None:
        ring = find_ring(self._ring_name) or transient_ring(self._ring_name, self._capacity or CAPACITY)
        self._claim(ring, use)
        if self._capacity not in (None, ring.capacity):
            raise InputError(f"the ring exists already, with a capacity of {ring.capacity:,}")
        self._when_full = self._when_full or "wait"  # like a pipe, it loses nothing unless told to
        self._sources = [MbufSource(ring, self._supply(), 0)] if use.receive else []
        self._sinks = [self._sink(ring, use, live=True)] if use.send else []
