"""What a pipeline knows of a port."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpupkt._engine.port import Sink, Source
from gpupkt._packet.abi import MbufLayout
from gpupkt._packet.layers import ETHERNET
from gpupkt._util.errors import InputError

if TYPE_CHECKING:
    from gpupkt._engine.order import Order
    from gpupkt._ports.fit.fit import Fit
    from gpupkt._ports.pacing.pace import Pace
    from gpupkt._util.files.output import OutputFile
    from gpupkt._util.user_code import Calls


class Edits(NamedTuple):
    """What stages may do to packets on their way from the inputs to the outputs."""

    has_stages: bool = False
    writes: bool = False
    resizes: bool = False
    moves_addresses: bool = False
    moves_macs: bool = False
    strips_fcs: bool = False


@dataclass(frozen=True)
class Use:
    """What a pipeline is about to do with a port."""

    receive: bool
    send: bool
    writes: bool  # stages may change the bytes of received packets, in the port's own buffers
    in_flight: int  # packets that a worker would like to hold at once: a few hundred on a CPU, more on a GPU
    gpu: int | None  # the CUDA device that stages run on
    inputs: tuple[Port, ...]  # all of the pipeline's inputs; they are open before any port that only sends
    messages: bool = False  # every output carries bare payloads
    reads: bool = True  # there are stages, so packets must lie where their device can read them
    outbound: bool = False  # a filter asks for what the host sends
    outputs: tuple[Port, ...] = ()  # those that the inputs' buffers may go to
    order: Order | None = None  # set if workers may share the input, each with an `OrderedSource`
    chunk_bytes: int = 0  # how much of it each of those takes at once
    edits: Edits | None = None  # None if the outputs' packets are not the inputs'
    with_fcs: bool = False  # a stage wants a capture's declared FCS left in its packets
    may_lend_read_only: bool = False  # although stages write, since they will do so to copies


class Port:
    """Somewhere that packets come from or go to. `user/` makes one of the public `gpupkt.Port`.

    Making a port only checks its settings. Each run opens it, starts it and closes it.
    """

    can_receive = True
    can_send = True
    live = False  # its packets come at their own pace, so all must be ready before it opens
    carries_messages = False  # it carries bare payloads, not frames
    one_link_type = False  # once it is open, all its packets have `link_type`
    knows_direction = False  # its sources put each packet's in its handle
    pauses = False  # as an input it waits between loops, which a paced output is not to make up for
    stacks_tags = True  # any two VLAN tags may come on top of its MTU, and not just one of 802.1Q
    from_scapy = False  # its packets were scapy's, so a list as an output gets scapy's too
    mbuf_layout: MbufLayout | None = None  # set if its sources lend mbufs
    calls: Sequence[Calls] = ()  # where its threads note that they are in a user's code
    path_read: Path | None = None  # the file that its name stands for as an input

    def __init__(self, name: str) -> None:
        self.name = name
        self.when_full: str | None = None  # "wait" for backpressure, or "drop", from the `full` option
        self.pace: Pace | None = None  # from the options `multiplier`, `pps` and `mbps`
        self.in_step = False  # from the option of that name
        self.fit: Fit | None = None  # from the `fit` option
        self.cores: list[int] = []  # from the `cores` option: the worker of queue N runs on the Nth
        self.sources: list[Source] = []  # one for each RX queue
        self.sinks: list[Sink] = []  # worker N sends to sink N modulo their number
        self.link_type = ETHERNET  # of an open input's packets, as far as is known before the first
        self.warnings: list[str] = []  # for the report
        self.missed_is_exact = True  # or else its sources' `missed` is a lower bound
        self.sent_is_exact = True  # or else what its sinks sent is an upper bound

    @property
    def is_file(self) -> bool:
        """Whether it is a capture file, which several inputs may read at once."""
        return self.path_read is not None and self.mbuf_layout is None

    def files_read(self, receives: bool) -> list[Path]:
        """Every file that it would read now, so that nothing overwrites one."""
        return []

    def files_written(self, sends: bool) -> list[OutputFile]:
        """It opens them itself, and the run closes them."""
        return []

    def is_reproducible(self) -> bool:
        """Whether, as an input, it could give the same packets again."""
        paths = self.files_read(True)
        return bool(paths) and all(path.is_file() or not path.exists() for path in paths)

    def input_bytes(self) -> int | None:
        """About how much it has to give, if that is known before it opens."""
        return None

    def readers(self) -> tuple[int, float]:
        """How many workers would read it as a file, and about how long its packets are; or zeros."""
        return 0, 0

    def is_all_ethernet(self, receives: bool) -> bool:
        """Whether it is known, before it opens, to give or to take only Ethernet frames."""
        return self.mbuf_layout is not None

    def open(self, use: Use) -> None:
        """Sets `sources` and `sinks`. It destroys nothing yet, since another port may fail to open."""
        raise NotImplementedError

    def start(self) -> None:
        """Called once every port is open and the device is ready, just before the workers start."""

    def stop(self) -> None:
        """Called once the workers have ended, before what was missed or unsent is counted."""

    def warn_once(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def set_flows(self, flows: str) -> None:
        """Replaces an open input's flow rules for the rest of the run. Any thread may call it."""
        raise InputError(f"{self.name} cannot change flow rules during a run")

    def mac_and_mtu(self) -> tuple[int | None, int | None]:
        """The MAC and the MTU of an open port, if it has them."""
        return None, None

    def counters(self) -> dict[str, int]:
        """The port's own counts for the report, such as a NIC's. Asked just before `close`."""
        return {}

    def close(self) -> None:
        """Frees what `open` took. It follows every `open`, even a failed one, once buffers are back."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"
