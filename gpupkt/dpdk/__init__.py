"""DPDK's pools, mbufs, rings and Ethernet devices as Python objects, usable with or without a pipeline."""

try:
    from gpupkt.dpdk import _runtime  # noqa: F401
except ImportError as problem:
    raise ImportError(
        "gpupkt was built without DPDK, or cannot load it: install pkg-config and DPDK's development "
        "package (libdpdk-dev on Debian and Ubuntu, dpdk-devel on Fedora), then reinstall gpupkt"
    ) from problem

from gpupkt.dpdk._eal import EAL
from gpupkt.dpdk._ethernet import EthernetPort
from gpupkt.dpdk._mbuf import Mbuf
from gpupkt.dpdk._mempool import Mempool
from gpupkt.dpdk._ring import Ring

__all__ = ["EAL", "EthernetPort", "Mbuf", "Mempool", "Ring"]
