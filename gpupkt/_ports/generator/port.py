"""`gen:`, an input of seeded traffic: UDP flows, a scapy template's packets, or an instrument's stream."""

from __future__ import annotations

from functools import partial

import numpy as np

from gpupkt._packet.frames import HEADERS, MACS, write_udp_headers
from gpupkt._ports.base import Port, Use
from gpupkt._ports.generator import mix
from gpupkt._ports.generator.signal import Signal
from gpupkt._ports.generator.template import Template
from gpupkt._ports.memory.feed import FeedSource
from gpupkt._ports.memory.packet_set import PacketSet
from gpupkt._ports.memory.replay import ReplaySource
from gpupkt._ports.options import SignalOptions, TemplateOptions, UdpFlowOptions, address_range
from gpupkt._util.errors import InputError
from gpupkt._util.user_code import UserCode

FULL_FRAME = 1514


class GeneratorPort(Port):
    """Builds one packet for each flow, and plays them in turn. Packets are stamped as they are received."""

    can_send = False
    one_link_type = True

    def __init__(self, target: str, options: SignalOptions | TemplateOptions | UdpFlowOptions) -> None:
        super().__init__("gen:")
        if target:
            raise InputError(f"options follow a question mark, as in gen:?size=64; {target!r} means nothing")
        self._count, self._seed = options.count, options.seed
        self._signal: Signal | None = None
        self._template: Template | None = None
        if isinstance(options, SignalOptions):
            self._signal = Signal(options)
            return
        if isinstance(options, TemplateOptions):
            find = partial(UserCode().find, options.template)
            self._template = Template(find, options.size, options.flows, self._count, self._seed)
            return
        self._sizes, self._ttl = options.size or [64], options.ttl
        self._flows = options.flows or -(-mix.FLOWS // len(self._sizes)) * len(self._sizes)
        # The addresses default to the two halves of the block that RFC 2544 sets aside for benchmarks.
        self._ranges = {
            "src": options.src or address_range("198.18.0.0/16"),
            "dst": options.dst or address_range("198.19.0.0/16"),
            "sport": options.sport,
            "dport": options.dport,
        }
        if self._flows * sum(self._sizes) > mix.MOST_BYTES * len(self._sizes):
            raise InputError(f"flows times size must be at most {mix.MOST_BYTES:,} bytes")

    def is_reproducible(self) -> bool:
        return True

    def input_bytes(self) -> int | None:
        longest = FULL_FRAME if self._signal or self._template else max(self._sizes)
        return None if self._count is None else self._count * longest

    def is_all_ethernet(self, receives: bool) -> bool:
        return not self._template

    def open(self, use: Use) -> None:
        if self._signal:
            self.sources = [FeedSource(self._signal.rows(use.messages), self._count)]
            return
        packets = self._template.packets if self._template else self._udp_flows()
        self.link_type = int(packets.link_type[0])
        self.sources = [ReplaySource(packets, self._count, use)]

    def _udp_flows(self) -> PacketSet:
        flows = self._flows if self._count is None else max(1, min(self._flows, self._count))
        packets = PacketSet(np.resize(self._sizes, flows), self.link_type)
        # NumPy keeps a bit generator's raw stream the same in every release, unlike Generator's methods.
        draws = np.random.PCG64(self._seed).random_raw((flows, len(self._ranges)))
        fields = {
            field: values.start + draws[:, column] % len(values)
            for column, (field, values) in enumerate(self._ranges.items())
        }
        headers = np.zeros((flows, HEADERS.itemsize), np.uint8)  # payloads are zeros
        write_udp_headers(
            headers, packets.length, MACS, ttl=self._ttl, id=np.arange(flows) & 0xFFFF, **fields
        )
        packets.write_starts(headers)
        packets.disposable = packets.blank_tails = True
        return packets
