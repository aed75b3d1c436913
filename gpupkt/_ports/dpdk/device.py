"""`dpdk:DEVARGS`, any Ethernet device that DPDK drives."""

from __future__ import annotations

import time
from pathlib import Path

from gpupkt._errors import InputError
from gpupkt._ports.base import Use
from gpupkt._ports.dpdk.common import MbufPort
from gpupkt._ports.dpdk.source import CaptureSource, DeviceSource
from gpupkt._ports.options import Options
from gpupkt.dpdk import _eal, _ethernet
from gpupkt.dpdk._devargs import Devargs
from gpupkt.dpdk._drivers import check_data_room, driver_named
from gpupkt.dpdk._ethernet import SPARE_MBUFS, EthernetPort
from gpupkt.dpdk._mempool import MAX_SIZE, Mempool

PCI_LINK_SECONDS = 10.0
MARGIN = 1024  # mbufs in a default pool for chains, and for the send queues of other ports


class DevicePort(MbufPort):
    """The open `EthernetPort` of that name, or else a device that is added for the run."""

    def __init__(self, target: str, options: Options) -> None:
        super().__init__(f"dpdk:{target.partition(',')[0]}", options)
        try:
            self._devargs = Devargs(target)
            check_data_room(self._devargs, self._data_room)
        except InputError as problem:
            raise options.error(str(problem)) from None
        self._pool_size = options.integer("pool", None, 1, MAX_SIZE)
        self._descriptors = options.integer(
            "descriptors", None, _ethernet.MIN_DESCRIPTORS, _ethernet.MAX_DESCRIPTORS
        )
        self._mtu = options.integer("mtu", None, _ethernet.MIN_MTU, _ethernet.MAX_MTU)
        self._promiscuous = options.flag("promiscuous", True)
        self._link_wait = options.number("link_wait", PCI_LINK_SECONDS if self._devargs.pci else 0.0, 0, 3600)
        self._device: EthernetPort | None = None

        files = self._devargs.arguments if self._devargs.is_of("pcap") else {}
        self._reads = Path(files["rx_pcap"]) if "rx_pcap" in files else None
        self._writes = Path(files["tx_pcap"]) if "tx_pcap" in files else None
        if self._devargs.pci:
            _eal.expected.add(self._devargs)

    def _connect(self, use: Use) -> None:
        device = _ethernet.find_port(self._devargs.name)
        if device is None:
            self._device = device = self._add(use)
            self._claim(device, use)
        else:
            self._claim(device, use)
            self._check_nothing_to_set(device)
            self._device = device
        self._sources = [self._source(device)] if use.receive else []
        self._sinks = [self._sink(device, use, live=self._writes is None)] if use.send else []

    def _start(self) -> None:
        assert self._device is not None
        deadline = time.monotonic() + self._link_wait
        while self._link_wait and not self._device.link_up:
            if time.monotonic() > deadline:
                self._warnings.append(f"the link of {self.name} was still down after {self._link_wait:g} s")
                break
            time.sleep(0.01)
        for source in self._sources:
            if isinstance(source, DeviceSource):
                self._device._prime()
                source.restart_count()

    def _add(self, use: Use) -> EthernetPort:
        self._check_files(use)
        _eal.start_for(self._devargs)
        descriptors = self._descriptors or _ethernet.DEFAULT_DESCRIPTORS
        if self._devargs.is_of("ring"):
            size = 1  # the driver insists on a pool, and never uses it
        else:
            queued = not (self._devargs.is_of("null") or self._devargs.is_of("pcap"))
            size = (use.in_flight if use.receive else 0) + 2 * descriptors * queued + SPARE_MBUFS + MARGIN
        pool = Mempool(self._pool_size or size, self._data_room)
        try:
            device = EthernetPort(
                self._devargs.text,
                pool=pool,
                descriptors=descriptors,
                mtu=self._mtu or _ethernet.DEFAULT_MTU,
                promiscuous=self._promiscuous,
            )
        except BaseException:
            pool.close()
            raise
        _ethernet.make_transient(device)
        return device

    def _check_files(self, use: Use) -> None:
        """The pcap driver empties its output file as soon as it is added, and ignores a missing side."""
        if self._writes and self._writes.exists():
            for port in (self, *use.inputs):
                path = port._reads
                if path and path.exists() and path.samefile(self._writes):
                    raise InputError(f"it would overwrite the input {path}")
        if self._devargs.is_of("pcap"):
            for wanted, side in ((use.receive, "rx_"), (use.send, "tx_")):
                if wanted and not any(key.startswith((side, "iface")) for key in self._devargs.arguments):
                    raise InputError(f"it needs {side}pcap=FILE or {side}iface=NAME")

    def _check_nothing_to_set(self, device: EthernetPort) -> None:
        arguments = self._devargs.arguments
        other_arguments = arguments and arguments != device._devargs.arguments
        if other_arguments or self._pool_size or self._descriptors or self._mtu or not self._promiscuous:
            raise InputError(f"{device.name} is open already, so its settings cannot change: name it alone")

    def _source(self, device: EthernetPort) -> DeviceSource:
        lendable = 0
        if driver_named(device.driver).allocates:
            free = device.pool.available - device._tx_descriptors - device._reserve
            lendable = free - SPARE_MBUFS // 2
            if lendable < 1:
                raise InputError(f"its pool has too few free mbufs: {device.pool.in_use:,} are in use")
        arguments = device._devargs.arguments
        if device.driver == "net_pcap" and "rx_pcap" in arguments and arguments.get("infinite_rx") != "1":
            return CaptureSource(device, self._supply(), lendable, self._warnings)
        return DeviceSource(device, self._supply(), lendable)
