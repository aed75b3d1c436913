"""`dpdk:DEVARGS`, any Ethernet device that DPDK drives."""

from __future__ import annotations

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpupkt._packet.addresses import mac
from gpupkt._packet.nic_rules import parse_rules
from gpupkt._ports.base import Port, Use
from gpupkt._ports.dpdk.bar1 import mbufs_within
from gpupkt._ports.dpdk.common import MbufPort
from gpupkt._ports.dpdk.flows import Flows
from gpupkt._ports.dpdk.losses import Losses
from gpupkt._ports.dpdk.nic_clock import NicClock
from gpupkt._ports.dpdk.source import CaptureSource, MbufSource
from gpupkt._ports.dpdk.tlb_budget import pool_size_within, warning_if_exceeded
from gpupkt._ports.dpdk.tx_pcap import TxPcap, pipes
from gpupkt._ports.options import DeviceOptions
from gpupkt._util.errors import Error, InputError
from gpupkt._util.files.output import OutputFile
from gpupkt._util.files.protection import locked_to_read
from gpupkt.dpdk import _eal, _ethernet
from gpupkt.dpdk._cache import QueueCache, QueuePool
from gpupkt.dpdk._devargs import Devargs
from gpupkt.dpdk._drivers import (
    Needs,
    check_data_room,
    driver_named,
    for_gpu_memory,
    ring_length,
)
from gpupkt.dpdk._ethernet import SPARE_MBUFS, EthernetPort
from gpupkt.dpdk._mempool import DEFAULT_DATA_ROOM, Mempool
from gpupkt.dpdk._placement import Placement, bytes_each
from gpupkt.dpdk._queue import Queue

PCI_LINK_SECONDS = 10.0
PCI_DESCRIPTORS = 4096  # four of a GPU's batches, or a quarter of a millisecond of small frames at 10 Gb/s
MARGIN = 1024  # mbufs in a default pool for chains and caches
ANY_NODE = -1
MOST_WAITING = 1 << 15  # packets in the longest RX queue; a flood keeps one from ever emptying
MOST_CACHED = 32  # queues: room for caches adds a megabyte to each pool


class DevicePort(MbufPort):
    """The open `EthernetPort` of that name, or else a device that is added for the run."""

    def __init__(self, target: str, options: DeviceOptions) -> None:
        self._options = options
        data_room = _ethernet.data_room_for(options.mtu or _ethernet.DEFAULT_MTU)
        super().__init__(f"dpdk:{target.partition(',')[0]}", options, data_room)
        self.devargs = for_gpu_memory(Devargs(target)) if self._placement.on_gpu else Devargs(target)
        self.needs_bar1 = self.devargs.pci and self._placement.on_gpu
        self._descriptors = options.descriptors or (
            PCI_DESCRIPTORS if self.devargs.pci else _ethernet.DEFAULT_DESCRIPTORS
        )
        check_data_room(self.devargs, self._data_room)
        captures = len(self.devargs.values("rx_pcap"))  # the pcap driver reads each on a queue of its own
        self.new_queues = options.queues or captures or 1
        if self.new_queues < captures:
            raise InputError(f"its {captures} rx_pcap files need {captures} queues")
        self._rules = options.rules(self.new_queues)
        usual_wait = PCI_LINK_SECONDS if self.devargs.pci else 0.0
        self._link_wait = usual_wait if options.link_wait is None else options.link_wait
        self.device: EthernetPort | None = None
        self._losses: Losses | None = None
        self._flows: Flows | None = None  # set if this run added the device

        files = self.devargs.arguments if self.devargs.is_of("pcap") else {}
        self.path_read = Path(files["rx_pcap"]) if "rx_pcap" in files else None
        self._tx_files = [OutputFile(path, "pcap") for path in self.devargs.values("tx_pcap")]
        self._tx_pcaps: list[TxPcap] = []
        if self.devargs.pci:
            _eal.expected.add(self.devargs)

    def files_read(self, receives: bool) -> list[Path]:
        return list(map(Path, self.devargs.values("rx_pcap")))

    def files_written(self, sends: bool) -> list[OutputFile]:
        return self._tx_files

    def _connect(self, use: Use) -> None:
        device = _ethernet.find_port(self.devargs.name)
        if device is None:
            self.device = device = self._add(use)
            self._claim(device, use)
            self._flows = Flows(device, self._rules, self._warn)
            self._cleanup.callback(self._flows.close)
            self._flows.replace(self._rules)
        else:
            self._claim(device, use)
            self._check_nothing_to_set(device)
            if use.send and any(path.startswith(pipes()) for path in device.devargs.values("tx_pcap")):
                raise InputError(f"{device.name} writes its tx_pcap for a pipeline that is still running")
            self.device = device
            if use.receive and device.is_isolated and not device.rules:
                raise InputError(f"{device.name} was started only to send: start its receiver first")
        self._data_room = self._options.data_room or _ethernet.data_room_for(device.mtu)
        sources = [self._source(device, queue, use) for queue in device.queue_pairs if use.receive]
        for source, each in zip(sources, self._flows.filters if self._flows else (), strict=False):
            source.filter = each
        self.sources = [*sources]
        if self._options.timestamps and use.receive:
            self._start_clocks(device)
        self._check_tlb_budget(use)
        self.sinks = []
        if use.send:
            self._map_inputs(device, use)
            # Where a copy lies matters only if the receiver gets the very mbuf.
            placement = self._placement.on_host if _allocates(device) else self._placement
            for queue in device.queue_pairs[: device.tx_queue_count]:
                self.sinks.append(self._sink(queue, use, placement, live=not self._tx_files))

    def set_flows(self, flows: str) -> None:
        with _eal.control:
            if not (self._flows and self.sources):
                raise self._error("flow rules can be changed only during a run that added the device")
            try:
                self._flows.replace(parse_rules(flows, self.new_queues) if flows.strip() else [])
            except ValueError as problem:
                raise self._error(str(problem)) from None

    def _warn(self, words: str) -> None:
        self.warn_once(f"{self.name} {words}")

    def _start_clocks(self, device: EthernetPort) -> None:
        try:
            if not device.stamps:
                raise InputError("its driver offers none")
            clock = NicClock(device.queue_pairs[0])
        except InputError as problem:
            self._warn(f"has no hardware timestamps, so packets are stamped when they are polled: {problem}")
            return
        for source in self.sources:
            assert isinstance(source, MbufSource)
            source.clock = clock.for_another_worker()

    def _map_inputs(self, device: EthernetPort, use: Use) -> None:
        """Lets a NIC send zero-copy from the GPU memory that other NICs receive into."""
        for port in use.inputs:
            if isinstance(port, DevicePort) and port.device is not None:
                for queue in port.device.queue_pairs:
                    if not queue.pool.closed:
                        device.map_for_dma(queue.pool)

    def start(self) -> None:
        assert self.device is not None
        deadline = time.monotonic() + self._link_wait
        while self._link_wait and not self.device.link_up:
            if time.monotonic() > deadline:
                self.warnings.append(f"the link of {self.name} was still down after {self._link_wait:g} s")
                break
            time.sleep(0.01)
        self._losses = Losses(self.device)
        for index, source in enumerate(self.sources):
            self.device.queue_pairs[index].prime()
            if index == 0 and isinstance(source, MbufSource):  # the device counts for all its queues at once
                source.device_losses = self._losses.missed

    def stop(self) -> None:
        # The null driver and a capture have no packets waiting: they make each one when asked.
        if not (self.devargs.is_of("null") or self.devargs.values("rx_pcap")):
            for source in self.sources:
                assert isinstance(source, MbufSource)
                source.abandon(MOST_WAITING, bool(self.sinks))
        for each in self._tx_pcaps:
            each.drain()
        self.sinks += self._tx_pcaps  # for what they could not write
        if self._losses:
            if lost := self._losses.links_lost:
                self.warnings.append(f"the link of {self.name} went down {lost:,} time{'s' * (lost > 1)}")
            if self.sinks and (failed := self._losses.counts()["tx_errors"]):
                self.warnings.append(f"{self.name} failed to send {failed:,} of the packets that it took")

    def mac_and_mtu(self) -> tuple[int | None, int | None]:
        assert self.device is not None
        return mac(self.device.mac) or None, self.device.mtu if self.devargs.pci else self._options.mtu

    def counters(self) -> dict[str, int]:
        return (self._losses.counts() if self._losses else {}) | (self._flows.counts() if self._flows else {})

    def close(self) -> None:
        if self._losses:
            self._losses.close()
        with _eal.control:
            self.device, self._losses, self._flows = None, None, None
            super().close()
        while self._tx_pcaps:
            self._tx_pcaps.pop().close()

    def _add(self, use: Use) -> EthernetPort:
        self._check_sides(use)
        for path in filter(Path.is_file, self.files_read(True)):
            with suppress(OSError):  # the driver will say why it cannot be read
                self._cleanup.enter_context(locked_to_read(self._cleanup.enter_context(path.open()).fileno()))
        self._tx_pcaps.extend(map(TxPcap, self._tx_files))
        _eal.start_for(self.devargs)
        device = EthernetPort(
            self.devargs.replacing("tx_pcap", (each.path for each in self._tx_pcaps)),
            pool=partial(self._new_pool, use),
            descriptors=self._descriptors,
            mtu=self._options.mtu,
            promiscuous=self._options.promiscuous,
            queues=self.new_queues,
            needs=Needs(
                receives=use.receive,
                chains=not use.send or any(map(_may_make_chains, (self, *use.inputs))),
                isolation=bool(self._rules),
                timestamps=self._options.timestamps and use.receive,
            ),
        )
        _ethernet.make_transient(device)
        return device

    def _new_pool(self, use: Use, mtu: int, descriptors: int, node: int) -> Mempool:
        self._data_room = self._options.data_room or _ethernet.data_room_for(mtu)
        placement = self._placement
        if self.devargs.is_of("ring"):
            size, placement = 1, Placement()  # the driver insists on a pool, and never uses it
        else:
            ring = 0 if self.devargs.is_of("null") or self.devargs.is_of("pcap") else descriptors
            kept = ring + max(ring, _kept_by_outputs(use) * use.receive)
            size = self._default_pool_size(use, kept + SPARE_MBUFS + MARGIN)
            if self.needs_bar1:
                size = self._fit_to_bar1(use, size, kept + SPARE_MBUFS + MARGIN)
        make = partial(QueuePool, self._options.pool or size, self._data_room, placement)
        cached = use.receive and self.new_queues <= MOST_CACHED
        has_node = self.devargs.pci and node != ANY_NODE
        if has_node:
            with suppress(Error):
                return make(node, cached)
        pool = make(ANY_NODE, cached)
        if has_node:
            self.warn_once(f"NUMA node {node} has too few huge pages for {self.name}, so it uses another's")
        return pool

    def ring_kept(self) -> int:
        """How many sent mbufs a TX queue may hold for good. Most drivers free them only to send more."""
        device = _ethernet.find_port(self.devargs.name)
        if device and device.queue_pairs:  # it has none while its own pools are being sized
            return device.tx_descriptors * self.devargs.pci
        return ring_length(self._descriptors, rounds=True) * self.devargs.pci

    def may_make_chains(self) -> bool:
        """Some NICs cut a jumbo frame up even if the buffer could hold it."""
        is_others = not self._flows and _ethernet.find_port(self.devargs.name) is not None
        is_plain = self._data_room == DEFAULT_DATA_ROOM and not self._options.data_room
        return is_others or bool(self._placement.split) or not (self.devargs.pci and is_plain)

    def _default_pool_size(self, use: Use, kept: int) -> int:
        if not use.receive:
            return kept
        if use.gpu is None:
            return kept + use.in_flight
        pools = sum(port.new_queues for port in _devices(use) if not port.devargs.is_of("ring"))
        return pool_size_within(use.in_flight, kept, bytes_each(self._data_room, self._placement), pools)

    def _fit_to_bar1(self, use: Use, size: int, least: int) -> int:
        """The pipeline's NICs with buffers in GPU memory get equal shares for each queue."""
        ports = {self, *(port for port in (*use.inputs, *use.outputs) if isinstance(port, DevicePort))}
        pools = sum(port.new_queues for port in ports if port.needs_bar1)
        most = mbufs_within(self._placement.gpu or 0, self._data_room, pools)
        if most is None:
            return size
        if most < (needed := self._options.pool or least):
            raise InputError(
                f"the GPU's BAR1 has room for {most:,} mbufs in each of {pools} pool(s), not {needed:,}: "
                "lower `pool`, `descriptors`, `queues` or `mtu`, turn on Resizable BAR, or use memory=host"
            )
        return min(size, most)

    def _check_tlb_budget(self, use: Use) -> None:
        """Inputs open in order, so the last device speaks for them all."""
        ports = _devices(use)
        if use.gpu is not None and ports[-1:] == [self]:
            devices = [port.device for port in ports if port.device and _allocates(port.device)]
            if warning := warning_if_exceeded(
                queue.pool for device in devices for queue in device.queue_pairs
            ):
                self.warnings.append(warning)

    def _check_sides(self, use: Use) -> None:
        """The pcap driver ignores a missing side."""
        if self.devargs.is_of("pcap"):
            for wanted, side in ((use.receive, "rx_"), (use.send, "tx_")):
                if wanted and not any(key.startswith((side, "iface")) for key in self.devargs.arguments):
                    raise InputError(f"it needs {side}pcap=FILE or {side}iface=NAME")

    def _check_nothing_to_set(self, device: EthernetPort) -> None:
        arguments = self.devargs.arguments
        other_arguments = arguments and arguments != device.devargs.arguments
        other_memory = _allocates(device) and self._placement not in (Placement(), device.pool.placement)
        options = self._options
        settings = options.pool, options.descriptors, options.mtu, self._rules, not options.promiscuous
        if (
            other_arguments
            or other_memory
            or any(settings)
            or (options.timestamps and not device.stamps)
            or options.queues not in (None, len(device.queue_pairs))
        ):
            raise InputError(f"{device.name} is open already, so its settings cannot change: name it alone")

    def _source(self, device: EthernetPort, queue: Queue, use: Use) -> MbufSource:
        if not _allocates(device):
            return self._relay_source(queue, use)
        pool = queue.pool
        share = pool.available // device.sharers(pool)
        kept = max(device.tx_descriptors, _kept_by_outputs(use))
        lendable = share - kept - queue.reserve - SPARE_MBUFS // 2
        if lendable < SPARE_MBUFS // 2 and kept > device.tx_descriptors:
            needed = pool.size + (SPARE_MBUFS // 2 - lendable) * device.sharers(pool)
            raise InputError(
                f"it could stall on a pool of {pool.size:,} mbufs, since the outputs' rings may keep "
                f"{kept:,}: it needs at least {needed:,}"
            )
        if lendable < 1:
            raise InputError(f"its pool has too few free mbufs: {pool.in_use:,} are in use")
        arguments = device.devargs.arguments
        ends = device.driver == "net_pcap" and "rx_pcap" in arguments and arguments.get("infinite_rx") != "1"
        copy_pools = self._copy_pools(self._placement.on_host)
        kind = CaptureSource if ends else MbufSource
        source = kind(queue, copy_pools, use, self.warnings, lendable, pool.placement.on_gpu)
        source.cache = QueueCache(pool)
        source.fills_mbufs = True
        self._cleanup.callback(source.cache.close)
        return source


def _kept_by_outputs(use: Use) -> int:
    return sum(port.ring_kept() for port in use.outputs if isinstance(port, DevicePort))


def _may_make_chains(port: Port) -> bool:
    """Packets that are not mbufs are copied, each into one that fits the MTU."""
    return port.may_make_chains() if isinstance(port, DevicePort) else port.mbuf_layout is not None


def _devices(use: Use) -> list[DevicePort]:
    return [port for port in use.inputs if isinstance(port, DevicePort)]


def _allocates(device: EthernetPort) -> bool:
    return driver_named(device.driver).allocates
