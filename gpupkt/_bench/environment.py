"""The machine and the software that a run was made on."""

from __future__ import annotations

import contextlib
import datetime
import importlib.metadata
import os
import platform
import re
from pathlib import Path

PACKAGES = ("gpupkt", "numpy", "scipy", "numba", "numba-cuda", "cupy", "cupy-cuda12x", "cupy-cuda13x")
# Each is the first group of a pattern in a file.
FACTS = {
    "cpu": ("/proc/cpuinfo", r"model name\s*: (.*)"),
    "cpu_governor": ("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", r"(.+)"),
    "virtual_machine": ("/proc/cpuinfo", r"\b(hypervisor)\b"),
    "numa_nodes": ("/sys/devices/system/node/online", r"(.+)"),
    "load_at_start": ("/proc/loadavg", r"(\S+)"),
    "memory": ("/proc/meminfo", r"MemTotal: *(.*)"),
    "huge_pages": ("/proc/meminfo", r"HugePages_Total: *(.*)"),
    "transparent_huge_pages": ("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]"),
    "rmem_max": ("/proc/sys/net/core/rmem_max", r"(.+)"),
    "nvidia_driver": ("/proc/driver/nvidia/version", r"  (\d+\.[\d.]+)"),
}


def environment(device: str, detail: str) -> dict[str, str]:
    found = {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "device": f"{device} ({detail})" if detail else device,
        "cores": str(len(os.sched_getaffinity(0))),
        "system": platform.platform(),
    }
    for name, (path, pattern) in FACTS.items():
        with contextlib.suppress(OSError):
            if match := re.search(pattern, Path(path).read_text()):
                found[name] = match[1]
    if rdma := sorted(path.name for path in Path("/sys/class/infiniband").glob("*")):
        found["rdma_devices"] = ", ".join(rdma)
    found["python"] = platform.python_version()
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    with contextlib.suppress(ImportError):
        from gpupkt.dpdk._runtime import VERSION

        found["dpdk"] = VERSION
    if flags := os.environ.get("GPUPKT_EAL"):
        found["eal_flags"] = flags
    return found
