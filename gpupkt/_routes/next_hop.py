"""What a route does with a packet: the words around its prefix."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from gpupkt._errors import InputError, suggest

_KEYWORDS = ("via", "dev", "lladdr")
_MAC = re.compile(r"[0-9a-f]{1,2}([:-][0-9a-f]{1,2}){5}", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class NextHop:
    """Where a route leads. Routes that lead to the same place share one."""

    dev: int | str = 0
    """An output's number or name."""
    via: IPv4Address | IPv6Address | None = None
    lladdr: str | None = None
    """The destination MAC to write, as in `02:00:00:00:00:07`."""
    blackhole: bool = False
    _origin: str = field(default="route", compare=False, repr=False)  # the first line that names it

    def output(self, names: Sequence[str]) -> int:
        """The number of the output that `dev` means, given the names of a pipeline's outputs.

        Raises:
            InputError: There is no such output. The message names the route's file and line.
        """
        if isinstance(self.dev, int):
            if self.dev < max(len(names), 1):  # a pipeline with no outputs still takes the default, dev 0
                return self.dev
            hint = ""
        elif self.dev in names:
            return names.index(self.dev)
        else:
            alike = [number for number, name in enumerate(names) if name.lower() == self.dev.lower()]
            if len(alike) == 1:
                return alike[0]
            hint = suggest(self.dev, names)
        known = ", ".join(f"{number} ({name})" for number, name in enumerate(names))
        raise InputError(
            f"{self._origin}: dev {self.dev} is not an output{hint}; "
            + (f"the outputs are {known}" if names else "the pipeline has none")
        )


def parse_next_hop(text: str, blackhole: bool, origin: str) -> NextHop:
    """Reads the words that follow a prefix. Raises ValueError with the cause."""
    words = text.split()
    if blackhole and words:
        raise ValueError(f"a blackhole route has no next hop, but {words[0]!r} follows its prefix")
    given: dict[str, str] = {}
    for position in range(0, len(words), 2):
        keyword = words[position].lower()
        if keyword not in _KEYWORDS:
            raise ValueError(
                f"unknown word {words[position][:60]!r}{suggest(keyword, _KEYWORDS)}; "
                "a prefix may be followed by via ADDRESS, dev OUTPUT and lladdr MAC"
            )
        if keyword in given:
            raise ValueError(f"{keyword!r} is given twice")
        if position + 1 == len(words):
            raise ValueError(f"{keyword!r} needs a value after it")
        given[keyword] = words[position + 1]
    dev = given.get("dev", "0")
    if not dev.isprintable():
        raise ValueError(f"dev {dev!r} holds a control character")
    return NextHop(
        dev=int(dev) if dev.isdecimal() else dev,
        via=_gateway(given["via"]) if "via" in given else None,
        lladdr=_mac(given["lladdr"]) if "lladdr" in given else None,
        blackhole=blackhole,
        _origin=origin,
    )


def _gateway(text: str) -> IPv4Address | IPv6Address:
    try:
        return ip_address(text)
    except ValueError:
        raise ValueError(f"via {text!r} is not an IP address") from None


def _mac(text: str) -> str:
    if not _MAC.fullmatch(text):
        raise ValueError(f"lladdr {text!r} is not a MAC address such as 02:00:00:00:00:07")
    return ":".join(part.zfill(2) for part in re.split("[:-]", text.lower()))
