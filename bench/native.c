// What the benchmarks need at a core's own speed around a ring port. native.py builds and wraps it.
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_ring.h>
#include <time.h>

enum { AHEAD = 8, LARGEST_BURST = 4096, MOST_QUEUES = 16 };

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// A receive callback that writes what a NIC's driver takes from a descriptor, all in the mbuf's first line.
struct driver {
    uint64_t length, written;
};

uint16_t write_fields(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count, uint16_t most,
                      void *state) {
    struct driver *driver = state;
    uint16_t length = driver->length;
    for (int i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        if (i + AHEAD < count)
            rte_prefetch0(mbufs[i + AHEAD]);
        mbuf->data_off = RTE_PKTMBUF_HEADROOM;
        mbuf->refcnt = mbuf->nb_segs = 1;
        mbuf->port = port;
        mbuf->ol_flags = RTE_MBUF_F_RX_RSS_HASH;
        mbuf->packet_type = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L4_UDP;
        mbuf->pkt_len = mbuf->data_len = length;
        mbuf->vlan_tci = 0;
        mbuf->hash.rss = i;
    }
    driver->written += count;
    return count;
}

// A receive callback that fills a queue from the ring that the queue sends to. It hands out no packet that
// is more than `lead` past what the slowest queue has sent, as if one clock drove all the senders.
struct senders {
    uint32_t queues, circling, lead;
    struct rte_ring *rings[MOST_QUEUES];
};

uint16_t keep_in_step(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count, uint16_t most,
                      void *state) {
    struct senders *senders = state;
    struct rte_ring *own = senders->rings[queue];
    int32_t allowed = most;
    for (uint32_t other = 0; other < senders->queues; other++) {
        uint32_t sent = senders->rings[other]->prod.tail - senders->circling;
        allowed = RTE_MIN(allowed, (int32_t)(sent + senders->lead - own->cons.tail));
    }
    return allowed > 0 ? rte_ring_dequeue_burst(own, (void **)mbufs, allowed, NULL) : 0;
}

// Turns the rings until each has handed out as many packets as the foremost.
void level(struct senders *senders) {
    for (uint32_t i = 0; i < senders->queues; i++)
        for (uint32_t j = 0; j < senders->queues; j++) {
            struct rte_ring *ring = senders->rings[i];
            void *mbuf;
            while ((int32_t)(senders->rings[j]->cons.tail - ring->cons.tail) > 0 && !rte_ring_dequeue(ring, &mbuf))
                rte_ring_enqueue(ring, mbuf);
        }
}

// Receives and sends on queue 0, and does nothing else. Returns packets a second.
double echo(uint16_t port, uint16_t burst, double seconds) {
    struct rte_mbuf *mbufs[LARGEST_BURST];
    int64_t began = now_ns(), elapsed, sent = 0;
    do
        for (int taken = 0; taken < LARGEST_BURST; taken += burst)
            sent += rte_eth_tx_burst(port, 0, mbufs, rte_eth_rx_burst(port, 0, mbufs, burst));
    while ((elapsed = now_ns() - began) < seconds * 1e9);
    return sent * 1e9 / elapsed;
}

// Moves `count` packets from `spare` to `out`, one every `gap` nanoseconds whether or not earlier ones are
// back, and from `back` to `spare` again. Notes each one's time under way, and returns how many came back.
int64_t ping(struct rte_ring *spare, struct rte_ring *out, struct rte_ring *back, int64_t gap, int64_t count,
             int64_t *times) {
    int64_t sent = 0, returned = 0, began = now_ns(), deadline = began + count * gap + 5000000000LL;
    void *mbufs[64];
    while (returned < count) {
        unsigned came = rte_ring_dequeue_burst(back, mbufs, RTE_DIM(mbufs), NULL);
        int64_t now = now_ns();
        for (unsigned i = 0; i < came; i++, returned++)
            times[returned] = now - times[returned];
        rte_ring_enqueue_burst(spare, mbufs, came, NULL);
        if (sent < count && now >= began + sent * gap && !rte_ring_dequeue(spare, mbufs)) {
            times[sent++] = now;
            rte_ring_enqueue(out, mbufs[0]);
        }
        if (now > deadline)
            break;
    }
    return returned;
}
