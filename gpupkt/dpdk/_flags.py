"""The flags that EAL starts with when the user gives none."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from gpupkt._errors import InputError
from gpupkt.dpdk._devargs import Devargs
from gpupkt.dpdk._runtime import DRIVER_DIRECTORY

MEGABYTES = 512
PCI_DEVICES = Path("/sys/bus/pci/devices")
HUGE_PAGES = Path("/sys/kernel/mm/hugepages")

# These drivers take every device that they find, even under --no-pci, unless a flag holds them back.
_RESTRAINTS = {
    "bus_auxiliary": "--allow=auxiliary:",
    "bus_vmbus": "--allow=vmbus:00000000-0000-0000-0000-000000000000",
    "net_vdev_netvsc": "--vdev=net_vdev_netvsc,ignore=1",
}


def default_flags(pci: Collection[Devargs]) -> list[str]:
    """Flags that share nothing with other processes and probe only the given PCI devices."""
    flags = [f"--lcores=0@{min(os.sched_getaffinity(0))}", "--no-telemetry", "--log-level=*:warning"]
    drivers = Path(DRIVER_DIRECTORY)
    flags += [flag for driver, flag in _RESTRAINTS.items() if any(drivers.glob(f"librte_{driver}.so*"))]
    if not pci:
        return [*flags, "--no-pci", "--no-huge", "--no-shconf", "--iova-mode=va", "-m", str(MEGABYTES)]
    free = _free_huge_megabytes()
    if not free:
        raise InputError(
            f"PCI device {next(iter(pci)).name} needs huge pages, and none is free: "
            "reserve some, for example with `dpdk-hugepages.py --setup 1G`"
        )
    allowed = {device.name: f"--allow={device.text}" for device in pci}
    return [*flags, "--in-memory", "-m", str(min(free, MEGABYTES)), *allowed.values()]


def is_present(device: Devargs) -> bool:
    return (PCI_DEVICES / device.name).exists()


def _free_huge_megabytes() -> int:
    kilobytes = 0
    for size in HUGE_PAGES.glob("hugepages-*kB"):
        page = int(size.name.removeprefix("hugepages-").removesuffix("kB"))
        kilobytes += page * int((size / "free_hugepages").read_text())
    return kilobytes // 1024
