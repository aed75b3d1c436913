"""libibverbs and librdmacm as Python objects, usable with or without a pipeline."""

try:
    from gpupkt.ibverbs._connection import Connection, Listener
except ImportError as problem:
    raise ImportError(
        "gpupkt was built without rdma-core, or cannot load it: install pkg-config and its development "
        "packages (libibverbs-dev and librdmacm-dev on Debian and Ubuntu, rdma-core-devel on Fedora), "
        "then reinstall gpupkt"
    ) from problem

from gpupkt.ibverbs._completion import CompletionQueue
from gpupkt.ibverbs._device import Device, ProtectionDomain, devices
from gpupkt.ibverbs._memory import MemoryRegion
from gpupkt.ibverbs._queue_pair import Destination, QueuePair
from gpupkt.ibverbs._records import Completion, Gid, PortInfo

__all__ = [
    "Completion",
    "CompletionQueue",
    "Connection",
    "Destination",
    "Device",
    "Gid",
    "Listener",
    "MemoryRegion",
    "PortInfo",
    "ProtectionDomain",
    "QueuePair",
    "devices",
]
