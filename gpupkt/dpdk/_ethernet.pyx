"""An Ethernet device, with one queue each way."""

import os
import time
from errno import ENOTSUP

from libc.string cimport memcpy, memset

from gpupkt._errors import InputError
from gpupkt.dpdk._devargs import Devargs
from gpupkt.dpdk._drivers import check_data_room, driver_named
from gpupkt.dpdk._eal import control, probed_for_us, start_for
from gpupkt.dpdk._errors import c_string, check, failure, whole
from gpupkt.dpdk._mempool import DEFAULT_DATA_ROOM

from gpupkt.dpdk cimport _rte_ethdev as eth
from gpupkt.dpdk._mempool cimport free_retired_pools
from gpupkt.dpdk._ring cimport Ring
from gpupkt.dpdk._rte cimport SOCKET_ID_ANY, rte_errno, rte_mempool_avail_count, rte_pktmbuf_free_bulk
from gpupkt.dpdk._runtime cimport driver_function

MIN_DESCRIPTORS, DEFAULT_DESCRIPTORS, MAX_DESCRIPTORS = 64, 1024, 32768
MIN_MTU, DEFAULT_MTU, MAX_MTU = 68, 1500, 65535
MIN_DATA_ROOM = 64
SPARE_MBUFS = 128  # beyond what the descriptors keep: drivers refill their rings 32 or 64 at a time
LINGER_SECONDS = 0.1  # for the last packets to leave a send queue, since few drivers tell when they have

cdef enum:
    LARGEST_BURST = 32768  # DPDK counts a burst in 16 bits
    ETHERNET_HEADER = 14
    FRAMING = ETHERNET_HEADER + 3 * 4  # with three VLAN tags

cdef dict ports = {}


def find_port(name):
    """The port of this name, or None."""
    return ports.get(name)


def make_transient(EthernetPort port):
    """Has a port close, and its pool with it, when its last holder lets go."""
    port.transient = port.owns_pool = True


cdef set port_ids():
    return {port for port in range(eth.RTE_MAX_ETHPORTS) if eth.rte_eth_dev_is_valid_port(port)}


cdef class EthernetPort(Channel):
    """Adds the device that `devargs` describes, and starts it. Closing it removes the device.

    Packets are received into `pool`, or else into a pool of the port's own. A device that the user's
    EAL flags added is used as it is, and only stopped at the end.
    """

    def __cinit__(self):
        self.held = []
        self.exclusive[False] = self.exclusive[True] = True

    def __init__(
        self, str devargs not None, *, Mempool pool=None, descriptors=DEFAULT_DESCRIPTORS, mtu=DEFAULT_MTU,
        promiscuous=True,
    ):
        if self.name is not None:
            raise TypeError("an EthernetPort is initialized once")
        descriptors = whole("descriptors", descriptors, MIN_DESCRIPTORS, MAX_DESCRIPTORS)
        mtu = whole("mtu", mtu, MIN_MTU, MAX_MTU)
        data_room = DEFAULT_DATA_ROOM if pool is None else pool.data_room
        whole("the data room of a port's pool", data_room, MIN_DATA_ROOM, MAX_MTU)
        self._devargs = Devargs(devargs)
        check_data_room(self._devargs, data_room)
        self.name = self._devargs.name
        with control:
            start_for(self._devargs)
            check_unused(self.name)
            self.plug()
            self.loops = self._devargs.is_of("ring")
            self.start(pool, descriptors, mtu, promiscuous)

    @staticmethod
    def from_rings(str name not None, Ring receive not None, Ring send=None):
        """A device of the ring driver that receives from one ring and sends to another, or to the same.

        The port string `dpdk:NAME` finds it. Packets stay in the rings when it closes.
        """
        cdef EthernetPort port = EthernetPort.__new__(EthernetPort)
        cdef eth.rte_eth_from_rings_t create
        send = receive if send is None else send
        encoded = c_string("a ring port's name", name, 19)  # the driver makes a ring's name of it
        port._devargs = Devargs(name)
        if port._devargs.name != name or "?" in name:
            raise InputError(f"a port string could not name a port called {name!r}")
        port.name = name
        with control:
            check_unused(name)
            receive.check_open()
            send.check_open()
            create = <eth.rte_eth_from_rings_t>driver_function("net_ring", "rte_eth_from_rings")
            result = create(encoded, &receive.pointer, 1, &send.pointer, 1, <unsigned>SOCKET_ID_ANY)
            if result < 0:
                raise failure(rte_errno, f"create ring port {name!r}")
            port.id, port.plugged = result, True
            for ring in (receive, send):
                ring._hold()
                port.held.append(ring)
            port.start(None, DEFAULT_DESCRIPTORS, DEFAULT_MTU, True)
        return port

    cdef plug(self):
        if eth.rte_eth_dev_get_port_by_name(os.fsencode(self.name), &self.id) == 0:
            self.plugged = self.name in probed_for_us
            if self._devargs.arguments and not self.plugged:
                raise InputError(f"EAL's flags already added {self.name}: name it without arguments")
            return
        action = f"add device {self._devargs.text!r}"
        if self._devargs.pci:
            action += " (is it bound to a driver that DPDK can use? see `dpdk-devbind.py --status`)"
        before = port_ids()
        check(eth.rte_dev_probe(os.fsencode(self._devargs.text)), action)
        added = port_ids() - before
        if not added:
            raise InputError(f"{self.name} is not an Ethernet device")
        self.id, self.plugged = min(added), True

    cdef start(self, Mempool pool, uint16_t descriptors, unsigned mtu, bint promiscuous):
        """Configures and starts the device, or else closes it."""
        cdef eth.rte_eth_dev_info info
        cdef eth.rte_eth_conf conf
        cdef uint16_t rx = descriptors, tx = descriptors
        cdef unsigned socket = eth.rte_eth_dev_socket_id(self.id)
        ports[self.name] = self
        self.opened()
        try:
            check(eth.rte_eth_dev_info_get(self.id, &info), f"query {self.name}")
            self.driver = info.driver_name.decode()
            driver = driver_named(self.driver)
            self.queued = driver.queued
            if pool is None:
                pool = Mempool(2 * descriptors + 2047 if driver.allocates else 1)
                self.owns_pool = True
            pool._hold()
            self.held.append(pool)
            self.pool = pool

            memset(&conf, 0, sizeof(conf))
            conf.rxmode.mtu = mtu
            conf.txmode.offloads = info.tx_offload_capa & eth.RTE_ETH_TX_OFFLOAD_MULTI_SEGS
            if mtu + FRAMING > pool.data_room:
                conf.rxmode.offloads = info.rx_offload_capa & eth.RTE_ETH_RX_OFFLOAD_SCATTER
            action = f"set up {self.name}"
            check(eth.rte_eth_dev_configure(self.id, 1, 1, &conf), action)
            check(eth.rte_eth_dev_adjust_nb_rx_tx_desc(self.id, &rx, &tx), action)
            check(eth.rte_eth_rx_queue_setup(self.id, 0, rx, socket, NULL, pool.pointer), action)
            check(eth.rte_eth_tx_queue_setup(self.id, 0, tx, socket, NULL), action)

            if self.queued:
                self._tx_descriptors = tx
                self.shortest, self.longest = ETHERNET_HEADER, min(mtu + FRAMING, info.max_rx_pktlen)
                if not conf.txmode.offloads:
                    self.most_segments = 1
                elif info.tx_desc_lim.nb_mtu_seg_max:
                    self.most_segments = info.tx_desc_lim.nb_mtu_seg_max
            elif driver.longest:
                self.longest = driver.longest
            self.limited = self.queued or driver.longest is not None
            self._reserve = (driver.reserve + pool.data_room - 1) // pool.data_room
            needed = SPARE_MBUFS + self._reserve + (rx + tx if self.queued else 0)
            if driver.allocates and pool.available < needed:
                raise InputError(
                    f"{self.name} could stall on a pool of {pool.size:,} mbufs: "
                    f"it needs at least {needed + pool.in_use:,}"
                )

            check(eth.rte_eth_dev_start(self.id), f"start {self.name}")
            self.started = True
            if promiscuous:
                result = eth.rte_eth_promiscuous_enable(self.id)
            else:
                result = eth.rte_eth_promiscuous_disable(self.id)
            # A driver without the switch has no address filter either, which only the second case misses.
            check(0 if promiscuous and result == -ENOTSUP else result, f"set {self.name}'s promiscuous mode")
        except BaseException:
            self.close()
            raise

    cdef unused(self):
        if self.transient:
            self.close()

    cdef destroy(self):
        cdef eth.rte_eth_dev_info info
        if self.has_sent and self.queued:
            time.sleep(LINGER_SECONDS)
        with control:
            rte_pktmbuf_free_bulk(&self.early[self.early_first], self.early_count)
            self.early_count = 0
            if self.started and self.loops and self.plugged:
                self.discard_waiting()
            result = eth.rte_eth_dev_stop(self.id) if self.started else 0
            if self.plugged and eth.rte_eth_dev_info_get(self.id, &info) == 0:
                eth.rte_eth_dev_close(self.id)
                result = min(result, eth.rte_dev_remove(info.device))
                probed_for_us.discard(self.name)
            del ports[self.name]
            for resource in self.held:
                resource._let_go()
            if self.owns_pool:
                self.pool.close()
            free_retired_pools()
            check(result, f"close {self.name}")

    cdef unsigned burst(self, rte_mbuf** mbufs, unsigned limit) noexcept nogil:
        if self._reserve:
            limit = min(limit, rte_mempool_avail_count(self.pool.pointer) // self._reserve)
        return eth.rte_eth_rx_burst(self.id, 0, mbufs, min(limit, <unsigned>LARGEST_BURST)) if limit else 0

    cdef unsigned take(self, rte_mbuf** mbufs, unsigned limit) noexcept nogil:
        if not self.early_count:
            if limit >= SMALLEST_BURST or not self.queued:
                return self.burst(mbufs, limit)
            self.early_first, self.early_count = 0, self.burst(self.early, SMALLEST_BURST)
        limit = min(limit, self.early_count)
        memcpy(mbufs, &self.early[self.early_first], limit * sizeof(rte_mbuf*))
        self.early_first += limit
        self.early_count -= limit
        return limit

    cdef unsigned put(self, rte_mbuf** mbufs, unsigned count) noexcept nogil:
        self.has_sent = True
        return eth.rte_eth_tx_burst(self.id, 0, mbufs, min(count, <unsigned>LARGEST_BURST))

    cdef void reclaim(self) noexcept nogil:
        if self.queued:
            eth.rte_eth_tx_done_cleanup(self.id, 0, 0)

    def _prime(self):
        """Polls once and keeps what comes, since a memif client has no buffers on offer until it does."""
        if self.queued and not self.early_count:
            self.early_first, self.early_count = 0, self.burst(self.early, SMALLEST_BURST)

    def receive(self, limit=32):
        """Up to `limit` of the packets that have arrived. It does not wait."""
        return self.take_objects(limit)

    def send(self, mbufs):
        """Hands over as many as fit, from the first on, and returns how many. The rest stay the caller's."""
        return self.put_objects(mbufs)

    @property
    def mac(self):
        """The device's address, such as "02:00:00:00:00:07"."""
        cdef eth.rte_ether_addr address
        self.check_open()
        check(eth.rte_eth_macaddr_get(self.id, &address), f"read the address of {self.name}")
        return (<char*>address.addr_bytes)[:6].hex(":")

    @property
    def link_up(self):
        cdef eth.rte_eth_link link
        self.check_open()
        check(eth.rte_eth_link_get_nowait(self.id, &link), f"read the link state of {self.name}")
        return link.link_status

    def stats(self):
        """The driver's own counters. Those that it does not keep are 0."""
        self.check_open()
        return self._stats()

    def _stats(self):
        """The same, for a holder of a port that its owner may have closed."""
        cdef eth.rte_eth_stats stats
        memset(&stats, 0, sizeof(stats))
        result = eth.rte_eth_stats_get(self.id, &stats)
        check(0 if result == -ENOTSUP else result, f"read the counters of {self.name}")
        return {
            "rx_packets": stats.ipackets,
            "rx_bytes": stats.ibytes,
            "rx_missed": stats.imissed,
            "rx_errors": stats.ierrors,
            "rx_no_mbuf": stats.rx_nombuf,
            "tx_packets": stats.opackets,
            "tx_bytes": stats.obytes,
            "tx_errors": stats.oerrors,
        }


cdef check_unused(str name):
    if name in ports:
        raise InputError(f"{ports[name]!r} is already open")
