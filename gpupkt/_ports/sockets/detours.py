"""The ifb devices that an output's `tc` filters redirect it through.

An ifb queues copies, for which no socket is charged. So its queue is watched here, in place of a send buffer.
"""

from __future__ import annotations

import threading
import time

from gpupkt._ports.sockets.netlink import Netlink

BURST = 4  # packets in one call, and the most that may wait ahead of them
_STALL_SECONDS, _POLL_SECONDS = 0.5, 0.005


class Detours:
    def __init__(self, netlink: Netlink, asking: threading.Lock, interfaces: set[int]) -> None:
        self._netlink, self._asking, self._interfaces = netlink, asking, interfaces
        self._goal: int | None = None

    def has_room(self) -> bool:
        """If others keep the queue long, there is room once all that was in it has gone."""
        with self._asking:
            gone, queued = self._counts()
            self._goal = gone + queued if self._goal is None else self._goal
            if queued >= BURST and gone < self._goal:
                return False
            self._goal = None
            return True

    def drain(self) -> None:
        """Waits for what the queues hold now, unless they stand still."""
        (gone, queued), moved_at = self._counts(), time.monotonic()
        goal = gone + queued
        while queued and gone < goal and time.monotonic() - moved_at < _STALL_SECONDS:
            time.sleep(_POLL_SECONDS)
            before, (gone, queued) = gone, self._counts()
            moved_at = moved_at if gone == before else time.monotonic()
        time.sleep(_POLL_SECONDS)  # an ifb hands the last one back by a tasklet

    def _counts(self) -> tuple[int, int]:
        roots = [each for each in self._netlink.qdiscs() if each.root and each.interface in self._interfaces]
        return sum(each.sent + each.dropped for each in roots), sum(each.queued for each in roots)
