"""The backends `capture`, `preloaded` and `dpdk_pcap`, whose packets come from a capture and not a sender."""

from __future__ import annotations

from gpupkt._bench.links import BaseLink
from gpupkt._bench.matrix import Cell, Settings
from gpupkt._util.errors import InputError


class JobLink(BaseLink):
    """As it stands, the backend `capture`. Its methods give port strings, as a user would write them."""

    path = "a capture in memory, read once as a file is, to null:"
    loops = False  # so a run lasts for the settings' seconds

    def __init__(self, cell: Cell, settings: Settings) -> None:
        super().__init__(cell, settings)
        if cell.pps or cell.lossless:
            raise InputError("a capture has no sender to set a rate, and loses nothing")
        if cell.is_stream or cell.workload == "route_updates" or cell.memory != "host":
            raise InputError(f"{cell.backend} is for packet workloads with fixed tables, in host memory")

    def once(self, path: str, packets: int) -> str:
        """The input that gives each of the capture's packets one time."""
        return path

    def inputs(self, path: str, packets: int, cores: list[int]) -> list[str]:
        return [path]

    def output(self) -> str:
        return "null:"


class PreloadedLink(JobLink):
    path = "a preloaded capture that loops, as gen: does, to null:"
    loops = True

    def once(self, path: str, packets: int) -> str:
        return f"{path}?preload"

    def inputs(self, path: str, packets: int, cores: list[int]) -> list[str]:
        return [f"{path}?preload&loop=0&cores={core}" for core in cores]


class PcapDriverLink(JobLink):
    path = "DPDK's pcap driver, which fills a new mbuf for each packet, to a null device, which frees it"
    loops = True
    _SPARE = 16384  # mbufs, besides those in which the driver keeps the capture

    def __init__(self, cell: Cell, settings: Settings) -> None:
        from gpupkt._ports.dpdk import DevicePort
        from gpupkt.dpdk._mempool import DEFAULT_DATA_ROOM

        super().__init__(cell, settings)
        self.layout = DevicePort.mbuf_layout
        self.limit(DEFAULT_DATA_ROOM, "an mbuf")

    def once(self, path: str, packets: int) -> str:
        return f"dpdk:net_pcap0,rx_pcap={path}"

    def inputs(self, path: str, packets: int, cores: list[int]) -> list[str]:
        return [
            f"dpdk:net_pcap{n},rx_pcap={path},infinite_rx=1?cores={core}&pool={packets + self._SPARE}"
            for n, core in enumerate(cores)
        ]

    def output(self) -> str:
        return f"dpdk:net_null0?queues={self.cell.receive_cores}"
