"""What a device says that it lost during a run."""

from __future__ import annotations

from gpupkt.dpdk._ethernet import EthernetPort

_COUNTERS = ("rx_missed", "rx_no_mbuf", "rx_errors", "tx_errors")


class Losses:
    """Counts from when it is made."""

    def __init__(self, device: EthernetPort) -> None:
        self._device = device
        self._last_reading = device._stats()
        self._counts = dict.fromkeys(_COUNTERS, 0)

    def counts(self) -> dict[str, int]:
        reading = self._device._stats()
        for name in _COUNTERS:
            self._counts[name] += max(
                reading[name] - self._last_reading[name], 0
            )  # some drivers reset theirs
        self._last_reading = reading
        return dict(self._counts)

    def missed(self) -> int:
        """Packets that never reached us. `rx_no_mbuf` counts failed refills, which need not lose any."""
        counts = self.counts()
        return counts["rx_missed"] + counts["rx_errors"]
