"""Traffic that scapy builds once, and that the engine then plays at its own speed."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gpupkt._ports.base import Port, Use
from gpupkt._ports.generator import mix
from gpupkt._ports.memory.packet_set import PacketSet, Row
from gpupkt._ports.memory.packets import is_scapy
from gpupkt._ports.memory.replay import ReplaySource
from gpupkt._util.checks import whole
from gpupkt._util.errors import InputError

_MOST_UNASKED = 1 << 16  # flows; scapy builds a few thousand a second


class Template:
    """The packets of the scapy template, or list of them, that `find` gives when they are first needed."""

    def __init__(
        self,
        find: Callable[[], Any],
        sizes: list[int] | None,
        flows: int | None,
        count: int | None,
        seed: int,
    ) -> None:
        self._find, self._sizes, self._flows, self._count, self._seed = find, sizes or [0], flows, count, seed

    @functools.cached_property
    def packets(self) -> PacketSet:
        from gpupkt._ports.memory.scapy_bridge import variety

        templates = _several(self._find())
        most = min(self._flows or mix.MOST_FLOWS, mix.MOST_FLOWS if self._count is None else self._count or 1)
        in_round = sum(variety(each, _MOST_UNASKED) for each in templates)
        if not in_round:
            raise InputError("the template makes no packet: one of its fields has an empty list or range")
        if self._flows is None and min(in_round, most) > _MOST_UNASKED:
            raise InputError(
                f"the template's ranges make more than {_MOST_UNASKED:,} packets, which scapy is slow to "
                "build: set flows to the number wanted, or draw from a range with RandIP or RandNum"
            )
        rows, size = [], 0
        state = random.getstate()  # scapy draws from the random module's own generator
        random.seed(self._seed)
        try:
            for row in itertools.islice(self._rounds(templates), most):
                rows.append(row)
                if (size := size + len(row[0])) > mix.MOST_BYTES:
                    raise InputError(f"the template's flows must be at most {mix.MOST_BYTES:,} bytes in all")
        finally:
            random.setstate(state)
        packets = PacketSet.of(rows)
        packets.time = None
        return packets

    def _rounds(self, templates: list[Any]) -> Iterator[Row]:
        """Unless `flows` is set, it ends where both the templates and the sizes have come round."""
        from gpupkt._ports.memory.scapy_bridge import from_scapy

        sizes, made = itertools.cycle(self._sizes), 0
        while self._flows or made < mix.FLOWS or (made % len(self._sizes) and made < _MOST_UNASKED):
            before = made
            for template in templates:
                for row in from_scapy(template, "the template", sizes):
                    made += 1
                    yield row
            if made == before:
                raise InputError("the template has run out: give its fields lists or ranges, not generators")


class TrafficGenerator(Port):
    """An input like `gen:`, whose packets come from a scapy template.

    Args:
        template: A scapy packet, or a list of them to take in turn. Its fields may hold ranges, lists and
            random values such as `RandShort()`.
        count: Packets in all. The default is no end.
        flows: How many packets scapy builds, to be played in turn. The default is 1,024 or more, so that
            each value of each range comes equally often.
        size: What to fill each packet up to, with a payload of zeros: a number of bytes, "imix", or a
            mapping of sizes to weights.
        seed: The same seed gives the same random values.
        name: The port's name in the report.
    """

    can_send = False
    from_scapy = True

    def __init__(
        self,
        template: Any,
        *,
        count: int | None = None,
        flows: int | None = None,
        size: int | str | Mapping[int, int] | None = None,
        seed: int = 0,
        name: str = "gen:",
    ) -> None:
        super().__init__(name)
        self._count = None if count is None else whole("count", count, 0, 2**63 - 1)
        flows = None if flows is None else whole("flows", flows, 1, mix.MOST_FLOWS)
        text = ",".join(f"{n}:{weight}" for n, weight in size.items()) if isinstance(size, Mapping) else size
        try:
            sizes = None if text is None else mix.parse_sizes(str(text))
        except ValueError as problem:
            raise InputError(f"size={size!r}: {problem}") from None
        seed = whole("seed", seed, 0, 2**64 - 1)
        self._packets = Template(lambda: template, sizes, flows, self._count, seed).packets
        self.link_type = int(self._packets.link_type[0])

    def input_bytes(self) -> int | None:
        return None if self._count is None else self._count * self._packets.size // len(self._packets)

    def open(self, use: Use) -> None:
        self.sources = [ReplaySource(self._packets, self._count, use)]


def _several(given: Any) -> list[Any]:
    templates = (
        list(given)
        if isinstance(given, Iterable) and hasattr(given, "__len__") and not is_scapy(given)
        else [given]
    )
    if not templates or not all(map(is_scapy, templates)):
        raise InputError(f"a template is a scapy packet or a list of them, not {given!r:.60}")
    return templates
