"""What a device reports beside its completions: asynchronous events, and packets that found no buffer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from gpupkt._util.errors import RunError
from gpupkt.ibverbs import Device


class EventMonitor:
    """Turns a lost link into a warning, and a failed device into an error."""

    def __init__(self, warn: Callable[[str], None], port: int | None = None) -> None:
        self._warn, self._port = warn, port
        self._devices: list[Device] = []

    def watch(self, device: Device) -> None:
        self._devices.append(device)

    def check(self) -> None:
        for device in self._devices:
            for event in device.events():
                if event.fatal:
                    raise RunError(
                        f"{device.name} has failed, or was reset or removed ({event.text}); see `dmesg`"
                    )
                if event.port_down and self._port in (None, event.port_down):
                    self._warn("lost its link during the run")


class OutOfBuffer:
    """The growth of a port's `out_of_buffer` counter. mlx5's has 32 bits, so it has to be read often."""

    def __init__(self, device: Device, port: int) -> None:
        counters = device.sysfs / f"ports/{port}/hw_counters"
        self._path = counters / "out_of_buffer"
        if not self._path.exists():
            self._path = counters / "rx_out_of_buffer"  # bnxt_re's name
        self._last: int | None = None
        self.total = 0
        self.read()

    @property
    def exists(self) -> bool:
        return self._last is not None

    def read(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            now = int(self._path.read_text())
            self.total += 0 if self._last is None else (now - self._last) % 2**32
            self._last = now
        return self.total
