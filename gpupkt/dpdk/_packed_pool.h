// A pool whose mbufs lie side by side even without huge pages.
//
// There DPDK lets no mbuf cross a page, so a default one takes a whole page and they all compete for a few
// cache sets. Where devices use virtual addresses, crossing is harmless.
#include <rte_eal.h>
#include <rte_mbuf.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_memzone.h>

static void free_zone(struct rte_mempool_memhdr *chunk, void *zone) { rte_memzone_free(zone); }

static int fill_from_one_zone(struct rte_mempool *pool) {
    size_t size = (size_t)pool->size * (pool->header_size + pool->elt_size + pool->trailer_size);
    const struct rte_memzone *zone = rte_memzone_reserve(pool->name, size, pool->socket_id, 0);
    if (!zone)
        return 0;
    int made = rte_mempool_populate_iova(pool, zone->addr, zone->iova, zone->len, free_zone, (void *)zone);
    if (made <= 0)
        rte_memzone_free(zone);
    return made == (int)pool->size;
}

// A pool with caches is one worker's. As a stack it gives back the mbufs that were freed last, which are
// still in that core's caches, even if more are in flight than its own cache holds.
static const char *ops_for(unsigned cache) {
    for (unsigned i = 0; cache && i < rte_mempool_ops_table.num_ops; i++)
        if (!strcmp(rte_mempool_ops_table.ops[i].name, "stack"))
            return "stack";
    return rte_mbuf_best_mempool_ops();
}

static struct rte_mempool *packed_pool(const char *name, unsigned count, unsigned cache, uint16_t room,
                                       int socket) {
    struct rte_pktmbuf_pool_private private = {.mbuf_data_room_size = room};
    struct rte_mempool *pool = NULL;
    if (!rte_eal_has_hugepages() && rte_eal_iova_mode() == RTE_IOVA_VA)
        pool = rte_mempool_create_empty(name, count, sizeof(struct rte_mbuf) + room, cache, sizeof private,
                                        socket, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
    if (pool && !rte_mempool_set_ops_byname(pool, ops_for(cache), NULL)) {
        rte_pktmbuf_pool_init(pool, &private);
        if (fill_from_one_zone(pool)) {
            rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
            return pool;
        }
    }
    rte_mempool_free(pool);
    return rte_pktmbuf_pool_create_by_ops(name, count, cache, 0, room, socket, ops_for(cache));
}
