"""What must be known of a driver beyond what it reports."""

from __future__ import annotations

from dataclasses import dataclass

from gpupkt._errors import InputError
from gpupkt.dpdk._devargs import Devargs

# The pcap driver joins a chain in a buffer of this size, and cuts off what does not fit.
PCAP_LONGEST_SENT = 16128
# It counts the bytes of a received chain in 16 bits.
PCAP_LONGEST_RECEIVED = 65535


@dataclass(frozen=True)
class Driver:
    """The defaults describe a NIC."""

    queued: bool = True  # it has descriptor rings, which keep mbufs, and frames must fit its MTU
    allocates: bool = True  # received packets are in mbufs of the port's pool
    longest: int | None = None  # the longest packet that a driver without an MTU can send
    # It fails, or loses a packet, if the pool runs out during a burst; a packet can take this many bytes.
    reserve: int = 0


_DRIVERS = {
    "net_ring": Driver(queued=False, allocates=False),
    "net_null": Driver(queued=False, reserve=1),
    "net_pcap": Driver(queued=False, longest=PCAP_LONGEST_SENT, reserve=PCAP_LONGEST_RECEIVED),
    "net_memif": Driver(reserve=2048),
}


def driver_named(name: str) -> Driver:
    return _DRIVERS.get(name, Driver())


def check_data_room(device: Devargs, data_room: int) -> None:
    """The null driver makes packets of any size that it is asked for, whether or not they fit an mbuf."""
    if device.is_of("null"):
        size = device.arguments.get("size", "64")
        if not (size.isascii() and size.isdigit()) or int(size) > data_room:
            raise InputError(f"size={size} must be a decimal number up to the data room of {data_room:,}")
