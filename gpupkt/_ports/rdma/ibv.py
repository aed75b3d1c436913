"""`ibv:DEVICE`: raw Ethernet frames, or unreliable datagrams, through ibverbs."""

from __future__ import annotations

import errno
import threading
from pathlib import Path

from gpupkt._packet.addresses import mac
from gpupkt._packet.layers import MESSAGE
from gpupkt._packet.nic_rules import parse_rules
from gpupkt._ports.base import Use
from gpupkt._ports.options import DatagramVerbsOptions, PortError, RawVerbsOptions
from gpupkt._ports.rdma.buffers import Buffers
from gpupkt._ports.rdma.datagram import DatagramSink, slot_size
from gpupkt._ports.rdma.flow_plan import Address
from gpupkt._ports.rdma.monitor import EventMonitor, OutOfBuffer
from gpupkt._ports.rdma.rx_queues import RxQueues, create_pair
from gpupkt._ports.rdma.source import QueueSource
from gpupkt._ports.sockets.base import SocketPort
from gpupkt._ports.sockets.groups import Groups
from gpupkt._util.errors import InputError, RunError
from gpupkt.ibverbs import CompletionQueue, Destination, Device, PortInfo, ProtectionDomain
from gpupkt.ibverbs._queue_pair import deepest_send_queue

FRAME_OVERHEAD = 22  # an Ethernet header and two VLAN tags
SEND_DESCRIPTORS = 512
MONITOR_SECONDS = 0.1


class VerbsPort(SocketPort):
    """It is a SocketPort because only a socket can have the kernel announce a multicast group to switches."""

    def __init__(self, target: str, options: RawVerbsOptions | DatagramVerbsOptions) -> None:
        super().__init__(f"ibv:{target}", options)
        if not target:
            raise InputError("write ibv:DEVICE, as in ibv:mlx5_0; `rdma link` lists the devices")
        self.device_name, self._options = target, options
        if isinstance(options, DatagramVerbsOptions):
            self.carries_messages, self.link_type = True, MESSAGE
            if (options.to is not None and not options.to.is_multicast) != (options.qp is not None):
                raise InputError("`qp` is the number of a queue pair at a unicast `to`: give both or neither")
        self.rx = RxQueues(options, self.warn)
        self._receivers: list[QueueSource] = []
        self._senders: list[DatagramSink] = []
        self._own: tuple[int | None, int | None] = None, None
        self._members = Groups()
        self._changing, self._receiving = threading.Lock(), False

    def is_all_ethernet(self, receives: bool) -> bool:
        return not self.carries_messages

    def open(self, use: Use) -> None:
        options, self.missed_is_exact = self._options, True
        if use.send and isinstance(options, DatagramVerbsOptions) and options.to is None:
            raise self._error("an output with mode=ud needs `to`: a multicast group, or an address and `qp`")
        try:
            device = self._cleanup.enter_context(Device(self.device_name))
            info = device.port(options.port)
            if not info.ethernet:
                raise InputError(f"port {options.port} of {device.name} is InfiniBand, not Ethernet")
            if not info.active:
                self.warn("has no link")
            domain = self._cleanup.enter_context(ProtectionDomain(device))
            longest = self._longest(info, use)
            self._out_of_buffer = OutOfBuffer(device, options.port)
            self._senders = [self._sink(domain, longest, use)] if use.send else []
            self._receivers = self.rx.open(domain, longest, use, self._cleanup) if use.receive else []
        except InputError as problem:
            raise self._error(str(problem)) from None
        self.sources, self.sinks = list(self._receivers), list(self._senders)
        self._interface = options.interface or info.interface
        self._cleanup.callback(self._stop_receiving)
        if use.receive:
            self._join_only(self.rx.groups)
            self._receiving = True
        self._events, self._stopping = EventMonitor(self.warn, options.port), threading.Event()
        self._events.watch(device)
        self._monitor = threading.Thread(target=self._watch, name="gpupkt-ibv", daemon=True)
        self._monitor.start()
        self._cleanup.callback(self._stop_watching)

    def set_flows(self, flows: str) -> None:
        if isinstance(self._options, DatagramVerbsOptions):
            raise self._error("mode=ud has no flow rules")
        with self._changing:
            if not self._receiving:
                raise self._error("flow rules can be changed only during a run")
            kept = list(self._members)
            try:
                rules, groups = self.rx.with_groups(parse_rules(flows, self._queues) if flows.strip() else [])
                self._join_only([*kept, *groups])
                self.rx.flows.set(rules, groups)
                kept = groups
            except PortError:
                raise
            except ValueError as problem:
                raise self._error(str(problem)) from None
            finally:
                self._join_only(kept)

    def _stop_receiving(self) -> None:
        with self._changing:
            if self._receiving:
                self.rx.flows.close()
            self._receiving = False
            self._join_only([])

    def _watch(self) -> None:
        last = False
        try:
            while not last:
                last = self._stopping.wait(MONITOR_SECONDS)
                self._events.check()  # first, since a reset clears the counter
                if self._receivers:
                    self._receivers[0].overflowed = self._out_of_buffer.read()
                self._check_overflow()
        except RunError as problem:
            ends: list[QueueSource | DatagramSink] = [*self._receivers, *self._senders]
            for end in ends:
                end.failure = RunError(f"{self.name}: {problem}")

    def _stop_watching(self) -> None:
        self._stopping.set()
        self._monitor.join()

    def _longest(self, info: PortInfo, use: Use) -> int:
        if isinstance(self._options, DatagramVerbsOptions):
            return info.mtu
        folder, address, mtu = Path(f"/sys/class/net/{info.interface}"), None, None
        if info.interface and folder.exists():
            address, mtu = mac((folder / "address").read_text().strip()), int((folder / "mtu").read_text())
        if mtu and use.receive and (self._options.mtu or mtu) < mtu:
            raise InputError(
                f"mtu must be at least {mtu}, as on {info.interface}, or a long frame stops the queue"
            )
        mtu = self._options.mtu or mtu or 1500
        self._own = address, mtu
        return mtu + FRAME_OVERHEAD

    def mac_and_mtu(self) -> tuple[int | None, int | None]:
        return self._own

    def _sink(self, domain: ProtectionDomain, longest: int, use: Use) -> DatagramSink:
        options, keep, destination = self._options, self._cleanup.enter_context, None
        if isinstance(options, DatagramVerbsOptions) and options.to is not None:
            destination = keep(
                Destination(
                    domain,
                    options.to,
                    options.qp,
                    qkey=options.qkey,
                    port=options.port,
                    gid_index=options.gid_index,
                    traffic_class=options.traffic_class,
                )
            )
        depth = deepest_send_queue(domain, options.mode, options.descriptors or SEND_DESCRIPTORS)
        if depth < (options.descriptors or 0):
            raise InputError(f"descriptors can be at most {depth:,} for an output on {domain.device.name}")
        pair = keep(create_pair(domain, keep(CompletionQueue(domain.device, depth)), options, depth, 1))
        buffers = Buffers.for_sending(options.memory, depth * slot_size(longest, True), use, self._cleanup)
        region = keep(buffers.register(domain))
        return DatagramSink(pair, region, longest, destination, self.name, self.warnings)

    def _join_only(self, groups: list[Address]) -> None:
        for group in self._members.leave_all_but(groups):
            if self._interface is None:
                raise self._error("a multicast group needs an interface, as in ?interface=eth0")
            index = self._interface_index(self._interface)
            with self._trying(
                f"join {group} on {self._interface}", {errno.ENOBUFS: "raise net.core.optmem_max"}
            ):
                self._members.join(group, index)

    def stop(self) -> None:
        self._stop_receiving()
        self._stop_watching()
        for source in self._receivers:
            source.abandon()
        self._check_overflow()

    def _check_overflow(self) -> None:
        if not self._out_of_buffer.exists and any(source.ran_dry for source in self._receivers):
            self.undercounts(
                "its queue filled up, and the device has no out_of_buffer counter; raise `descriptors`"
            )

    def close(self) -> None:
        super().close()
        self._receivers, self._senders = [], []
