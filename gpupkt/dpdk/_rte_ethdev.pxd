# The part of DPDK's Ethernet device interface that gpupkt uses.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from gpupkt.dpdk._rte cimport rte_mbuf, rte_mempool, rte_ring


cdef extern from "<rte_dev.h>" nogil:
    struct rte_device:
        pass

    int rte_dev_probe(const char* devargs)
    int rte_dev_remove(rte_device* device)


cdef extern from "<rte_ethdev.h>" nogil:
    enum:
        RTE_MAX_ETHPORTS

    const uint64_t RTE_ETH_RX_OFFLOAD_SCATTER
    const uint64_t RTE_ETH_TX_OFFLOAD_MULTI_SEGS

    struct rte_ether_addr:
        uint8_t addr_bytes[6]

    struct rte_eth_desc_lim:
        uint16_t nb_mtu_seg_max

    struct rte_eth_dev_info:
        rte_device* device
        const char* driver_name
        uint32_t max_rx_pktlen
        uint64_t rx_offload_capa
        uint64_t tx_offload_capa
        rte_eth_desc_lim tx_desc_lim

    struct rte_eth_rxmode:
        uint32_t mtu
        uint64_t offloads

    struct rte_eth_txmode:
        uint64_t offloads

    struct rte_eth_conf:
        rte_eth_rxmode rxmode
        rte_eth_txmode txmode

    struct rte_eth_link:
        bint link_status

    struct rte_eth_stats:
        uint64_t ipackets, opackets, ibytes, obytes, imissed, ierrors, oerrors, rx_nombuf

    int rte_eth_dev_is_valid_port(uint16_t port)
    int rte_eth_dev_get_port_by_name(const char* name, uint16_t* port)
    int rte_eth_dev_info_get(uint16_t port, rte_eth_dev_info* info)
    int rte_eth_dev_socket_id(uint16_t port)
    int rte_eth_dev_configure(uint16_t port, uint16_t rx_queues, uint16_t tx_queues, const rte_eth_conf* conf)
    int rte_eth_dev_adjust_nb_rx_tx_desc(uint16_t port, uint16_t* rx, uint16_t* tx)
    int rte_eth_rx_queue_setup(
        uint16_t port, uint16_t queue, uint16_t descriptors, unsigned socket, const void* conf,
        rte_mempool* pool,
    )
    int rte_eth_tx_queue_setup(
        uint16_t port, uint16_t queue, uint16_t descriptors, unsigned socket, const void* conf
    )
    int rte_eth_dev_start(uint16_t port)
    int rte_eth_dev_stop(uint16_t port)
    int rte_eth_dev_close(uint16_t port)
    int rte_eth_promiscuous_enable(uint16_t port)
    int rte_eth_promiscuous_disable(uint16_t port)
    int rte_eth_macaddr_get(uint16_t port, rte_ether_addr* address)
    int rte_eth_link_get_nowait(uint16_t port, rte_eth_link* link)
    int rte_eth_stats_get(uint16_t port, rte_eth_stats* stats)
    int rte_eth_tx_done_cleanup(uint16_t port, uint16_t queue, uint32_t count)
    uint16_t rte_eth_rx_burst(uint16_t port, uint16_t queue, rte_mbuf** mbufs, uint16_t count)
    uint16_t rte_eth_tx_burst(uint16_t port, uint16_t queue, rte_mbuf** mbufs, uint16_t count)


# rte_eth_from_rings is in a driver library, which pkg-config does not list, so it is found at run time.
ctypedef int (*rte_eth_from_rings_t)(
    const char* name, rte_ring** rx, unsigned rx_count, rte_ring** tx, unsigned tx_count, unsigned socket
) noexcept nogil
