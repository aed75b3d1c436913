"""What `dpdk:` and `ring:` have in common."""

from __future__ import annotations

from contextlib import ExitStack

from gpupkt._errors import InputError
from gpupkt._ports.base import Port, Use
from gpupkt._ports.dpdk.sink import MbufSink
from gpupkt._ports.dpdk.source import LAYOUT
from gpupkt._ports.dpdk.supply import Supply
from gpupkt._ports.options import Options
from gpupkt.dpdk._channel import Channel
from gpupkt.dpdk._eal import control
from gpupkt.dpdk._ethernet import MIN_DATA_ROOM
from gpupkt.dpdk._mempool import DEFAULT_DATA_ROOM, MAX_DATA_ROOM


class MbufPort(Port):
    _mbuf_layout = LAYOUT

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name)
        self._error = options.error
        self._data_room = options.integer("data_room", DEFAULT_DATA_ROOM, MIN_DATA_ROOM, MAX_DATA_ROOM)
        self._cleanup = ExitStack()

    def _open(self, use: Use) -> None:
        try:
            with control:  # so that no other pipeline closes or makes it between the search and the claim
                self._connect(use)
        except InputError as problem:
            raise self._error(str(problem)) from None

    def _connect(self, use: Use) -> None:
        """Finds or makes the ring or device, and sets `_sources` and `_sinks`."""
        raise NotImplementedError

    def _close(self) -> None:
        with control:
            self._cleanup.close()

    def _claim(self, channel: Channel, use: Use) -> None:
        for sending, wanted in ((False, use.receive), (True, use.send)):
            if wanted:
                channel._claim(sending)
                self._cleanup.callback(channel._unclaim, sending)

    def _supply(self) -> Supply:
        supply = Supply(self._data_room)
        self._cleanup.callback(supply.close)
        return supply

    def _sink(self, channel: Channel, use: Use, *, live: bool) -> MbufSink:
        supply = self._supply()
        if any(port._mbuf_layout is None for port in use.inputs):
            supply.add_pool()  # so that a lack of memory shows before the run
        return MbufSink(channel, supply, live, self._warnings)
