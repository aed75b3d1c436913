/* Devices, memory, completion queues and queue pairs. */
#include "double.h"

#include <dlfcn.h>

#undef ibv_get_device_list
#undef ibv_reg_mr

pthread_mutex_t big_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
int double_objects, double_misuses, double_not_ready, double_dma_bufs;
int double_fail_register, double_fail_dma_buf, double_fail_queue_pair, double_fail_flow;

struct mr {
    struct ibv_mr public;
    int access;
};

struct ah {
    struct ibv_ah public;
    union ibv_gid gid;
};

static struct ibv_device identity = {.name = "double0"};
struct verbs_context device = {.sz = sizeof device, .context.device = &identity};
struct qp *pairs[MOST];
static struct mr *regions[MOST];
static void *others[MOST];
static unsigned serial = 16;

void misuse(const char *what) {
    fprintf(stderr, "verbs double: %s\n", what);
    double_misuses++;
}

int enter(void *table, void *object) {
    for (int i = 0; i < MOST; i++)
        if (!((void **)table)[i]) {
            ((void **)table)[i] = object;
            double_objects++;
            return ++serial;
        }
    abort();
}

void leave(void *table, void *object) {
    for (int i = 0; i < MOST; i++)
        if (((void **)table)[i] == object) {
            ((void **)table)[i] = NULL;
            double_objects--;
            free(object);
            return;
        }
    misuse("an object was destroyed twice");
}

#define CUDA(name, ...) ((int (*)())dlsym(cuda, name))(__VA_ARGS__)

/* Copies as a NIC would, to GPU memory too. */
void copy(void *to, const void *from, size_t size) {
    enum { MEMORY_TYPE = 2, ON_DEVICE = 2 };
    static void *cuda, *context;
    void *popped;
    unsigned type = 0;
    if (!size) return;
    if (!cuda && getenv("DOUBLE_USES_CUDA")) {
        cuda = dlopen("libcuda.so.1", RTLD_NOW);
        if (!cuda || CUDA("cuInit", 0) || CUDA("cuDevicePrimaryCtxRetain", &context, 0)) abort();
    }
    if (cuda) {
        CUDA("cuCtxPushCurrent_v2", context);
        CUDA("cuPointerGetAttribute", &type, MEMORY_TYPE, to);
        if (type == ON_DEVICE && (CUDA("cuMemcpyHtoD_v2", to, from, size) || CUDA("cuStreamSynchronize", NULL)))
            misuse("a copy to the GPU failed");
        CUDA("cuCtxPopCurrent_v2", &popped);
    }
    if (type != ON_DEVICE) memcpy(to, from, size);
}

int may_touch(uint32_t key, uint64_t address, uint64_t size, int access) {
    int remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    EACH(mr, regions) {
        uint64_t start = (uint64_t)mr->public.addr;
        if (key == (remote ? mr->public.rkey : mr->public.lkey) && (mr->access & access) == access &&
            address >= start && address + size <= start + mr->public.length)
            return 1;
    }
    return size == 0;
}

static void complete(struct ibv_cq *public, struct ibv_wc completion) {
    struct cq *cq = (struct cq *)public;
    if (cq->head - cq->tail == (unsigned)public->cqe) return misuse("a completion queue overflowed");
    cq->entries[cq->head++ % public->cqe] = completion;
    if (cq->armed) eventfd_write(public->channel->fd, 1);
    cq->armed = 0;
}

void break_pair(struct qp *qp) {
    struct ibv_wc flushed = {.status = IBV_WC_WR_FLUSH_ERR, .byte_len = -1};
    qp->public.state = IBV_QPS_ERR;
    while (qp->send_tail != qp->send_head) {
        flushed.wr_id = qp->sends[qp->send_tail++ % qp->depth].request.wr_id;
        complete(qp->public.send_cq, flushed);
    }
    while (qp->receive_tail != qp->receive_head) {
        flushed.wr_id = qp->receives[qp->receive_tail++ % qp->depth].request.wr_id;
        complete(qp->public.recv_cq, flushed);
    }
}

/* Uses up a receive, whose first `skip` bytes get no data. Returns its status, or -1 if none is posted. */
int land(struct qp *qp, const void *data, uint32_t size, uint32_t skip, struct ibv_wc completion) {
    if (qp->receive_tail == qp->receive_head) return -1;
    struct work *work = &qp->receives[qp->receive_tail++ % qp->depth];
    if (size + skip > work->piece.length)
        completion.status = IBV_WC_LOC_LEN_ERR;
    else if (!may_touch(work->piece.lkey, work->piece.addr, work->piece.length, IBV_ACCESS_LOCAL_WRITE))
        completion.status = IBV_WC_LOC_PROT_ERR;
    else
        copy((char *)work->piece.addr + skip, data, size);
    completion.wr_id = work->request.wr_id;
    completion.byte_len += size + skip;
    complete(qp->public.recv_cq, completion);
    if (completion.status) break_pair(qp);
    return completion.status;
}

static struct qp *numbered(unsigned number) {
    EACH(qp, pairs) if (qp->public.qp_num == number) return qp;
    return NULL;
}

static void send_datagram(struct qp *from, struct work *work, struct ibv_wc arrival) {
    __auto_type to = work->request.wr.ud;
    arrival.src_qp = from->public.qp_num;
    EACH(qp, pairs) {
        int member = 0;
        for (int i = 0; i < 8; i++) member |= !memcmp(&qp->groups[i], &((struct ah *)to.ah)->gid, 16);
        if (qp->public.qp_type == IBV_QPT_UD && qp->qkey == to.remote_qkey &&
            (to.remote_qpn == 0xffffff ? member : to.remote_qpn == qp->public.qp_num))
            land(qp, (void *)work->piece.addr, work->piece.length, 40, arrival);
    }
}

/* Returns the request's status, or -1 while the peer has no receive posted. */
static int carry_out(struct qp *qp, struct work *work) {
    struct ibv_send_wr *request = &work->request;
    void *local = (void *)work->piece.addr, *remote = (void *)request->wr.rdma.remote_addr;
    uint32_t size = work->piece.length;
    int reads = request->opcode == IBV_WR_RDMA_READ;
    int sends = request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM;
    int immediate = request->opcode == IBV_WR_SEND_WITH_IMM || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    struct ibv_wc arrival = {.imm_data = request->imm_data, .wc_flags = immediate ? IBV_WC_WITH_IMM : 0};
    struct qp *peer = numbered(qp->peer);
    if (!may_touch(work->piece.lkey, work->piece.addr, size, reads ? IBV_ACCESS_LOCAL_WRITE : 0))
        return IBV_WC_LOC_PROT_ERR;
    if (qp->public.qp_type == IBV_QPT_RAW_PACKET) return transmit(local, size), 0;
    if (qp->public.qp_type == IBV_QPT_UD) return size > MTU ? IBV_WC_LOC_LEN_ERR : (send_datagram(qp, work, arrival), 0);
    if (!peer || peer->public.state == IBV_QPS_ERR) return IBV_WC_RETRY_EXC_ERR;
    if ((sends || immediate) && peer->receive_tail == peer->receive_head) return double_not_ready++, -1;
    if (sends) return land(peer, local, size, 0, arrival) ? IBV_WC_REM_INV_REQ_ERR : 0;
    int access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (!may_touch(request->wr.rdma.rkey, (uint64_t)remote, size, access)) return IBV_WC_REM_ACCESS_ERR;
    copy(reads ? local : remote, reads ? remote : local, size);
    arrival.byte_len = size;
    if (immediate) land(peer, NULL, 0, 0, arrival);
    return 0;
}

static void run(struct qp *qp) {
    while (qp->public.state != IBV_QPS_ERR && qp->send_tail != qp->send_head) {
        struct work *work = &qp->sends[qp->send_tail % qp->depth];
        int status = carry_out(qp, work);
        if (status < 0) return;
        qp->send_tail++;
        if (status || work->request.send_flags & IBV_SEND_SIGNALED)
            complete(qp->public.send_cq, (struct ibv_wc){.wr_id = work->request.wr_id, .status = status});
        if (status) qp->public.state = IBV_QPS_ERR;
    }
    if (qp->public.state == IBV_QPS_ERR) break_pair(qp);
}

static struct ibv_sge only_piece(struct ibv_sge *list, int count) {
    if (count > 1 || (count && !list->length)) misuse("a request has an empty piece, or too many");
    return count ? *list : (struct ibv_sge){};
}

static int post_send(struct ibv_qp *public, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
    LOCKED;
    struct qp *qp = (struct qp *)public;
    int code = public->state < IBV_QPS_RTS ? EINVAL : 0;
    for (; request && !code; request = code ? request : request->next)
        if (qp->send_head - qp->send_tail == qp->depth)
            code = ENOMEM;
        else
            qp->sends[qp->send_head++ % qp->depth] = (struct work){*request, only_piece(request->sg_list, request->num_sge)};
    *refused = request;
    run(qp);
    return code;
}

static int post_recv(struct ibv_qp *public, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    LOCKED;
    struct qp *qp = (struct qp *)public, *peer = numbered(qp->peer);
    for (; request && qp->receive_head - qp->receive_tail < qp->depth; request = request->next)
        qp->receives[qp->receive_head++ % qp->depth] =
            (struct work){{.wr_id = request->wr_id}, only_piece(request->sg_list, request->num_sge)};
    *refused = request;
    if (public->state == IBV_QPS_ERR) break_pair(qp);
    if (peer) run(peer);
    return request ? ENOMEM : 0;
}

static int poll_cq(struct ibv_cq *public, int limit, struct ibv_wc *out) {
    LOCKED;
    struct cq *cq = (struct cq *)public;
    int count = 0;
    while (count < limit && cq->tail != cq->head) out[count++] = cq->entries[cq->tail++ % public->cqe];
    return count;
}

static int arm(struct ibv_cq *cq, int solicited_only) {
    LOCKED;
    ((struct cq *)cq)->armed = 1;
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out, size_t size) {
    *out = (struct ibv_port_attr){.state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .gid_tbl_len = 4,
                                  .max_msg_sz = 1 << 30, .link_layer = IBV_LINK_LAYER_ETHERNET};
    return port == 1 ? 0 : EINVAL;
}

__attribute__((constructor)) static void start(void) {
    snprintf(identity.ibdev_path, sizeof identity.ibdev_path, "%s", getenv("DOUBLE_SYSFS") ?: "");
    device.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    device.context.ops = (struct ibv_context_ops){
        .post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq, .req_notify_cq = arm};
    device.query_port = query_port;
    add_ethernet_calls();
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[] = {&identity, NULL};
    if (count) *count = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {}
struct ibv_context *ibv_open_device(struct ibv_device *which) { LOCKED; return double_objects++, &device.context; }
int ibv_close_device(struct ibv_context *context) { LOCKED; return double_objects--, 0; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *out) {
    *out = (struct ibv_device_attr){
        .max_qp_wr = 32768, .max_cqe = 1 << 22, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .phys_port_cnt = 1};
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *out,
                      uint32_t flags, size_t size) {
    *out = (struct ibv_gid_entry){.gid.raw = {[10] = 255, 255, 192, 0, 2, 1}, .gid_type = IBV_GID_TYPE_ROCE_V2};
    return index == 1 ? 0 : ENODATA;
}

/* A domain's `handle` counts what was made in it. */
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    LOCKED;
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    pd->context = context;
    return enter(others, pd), pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    LOCKED;
    if (pd->handle) return misuse("a protection domain was destroyed while in use"), EBUSY;
    return leave(others, pd), 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, uint64_t address, size_t size, int access, int code) {
    LOCKED;
    if (code) return errno = code, NULL;
    struct mr *mr = calloc(1, sizeof *mr);
    unsigned key = enter(regions, mr);
    *mr = (struct mr){{.pd = pd, .addr = (void *)address, .length = size, .lkey = key, .rkey = ~key}, access};
    pd->handle++;
    return &mr->public;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t size, uint64_t iova, unsigned access) {
    return add_region(pd, iova, size, access, double_fail_register);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t size, int access) {
    return add_region(pd, (uint64_t)address, size, access, double_fail_register);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t size, uint64_t iova, int fd, int access) {
    if (offset % 4096 != iova % 4096 || lseek(fd, 0, SEEK_END) < (off_t)(offset + size)) misuse("a bad dma-buf");
    double_dma_bufs += !double_fail_dma_buf;
    return add_region(pd, iova, size, access, double_fail_dma_buf);
}

int ibv_dereg_mr(struct ibv_mr *mr) { LOCKED; return mr->pd->handle--, leave(regions, mr), 0; }

struct channel {
    struct ibv_comp_channel public;
    struct ibv_cq *cq;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    LOCKED;
    struct channel *channel = calloc(1, sizeof *channel);
    channel->public.fd = eventfd(0, EFD_SEMAPHORE);
    return enter(others, channel), &channel->public;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    LOCKED;
    if (((struct channel *)channel)->cq) return misuse("a channel was destroyed while in use"), EBUSY;
    return close(channel->fd), leave(others, channel), 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **owner) {
    eventfd_t one;
    if (eventfd_read(channel->fd, &one)) return -1;
    *cq = ((struct channel *)channel)->cq;
    (*cq)->comp_events_completed--;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) { cq->comp_events_completed += count; }

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *owner, struct ibv_comp_channel *channel,
                             int vector) {
    LOCKED;
    struct cq *cq = calloc(1, sizeof *cq);
    *cq = (struct cq){{.context = context, .channel = channel, .cqe = size}, calloc(size, sizeof *cq->entries)};
    if (channel) ((struct channel *)channel)->cq = &cq->public;
    return enter(others, cq), &cq->public;
}

int ibv_destroy_cq(struct ibv_cq *public) {
    LOCKED;
    struct cq *cq = (struct cq *)public;
    if (cq->users || public->comp_events_completed) return misuse("a completion queue was destroyed in use"), EBUSY;
    if (public->channel) ((struct channel *)public->channel)->cq = NULL;
    return free(cq->entries), free(cq->direct.buf), leave(others, cq), 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path) {
    LOCKED;
    if (!path->is_global || path->grh.sgid_index != 1) return errno = EINVAL, NULL;
    struct ah *ah = calloc(1, sizeof *ah);
    *ah = (struct ah){{.pd = pd}, path->grh.dgid};
    return pd->handle++, enter(others, ah), &ah->public;
}

int ibv_destroy_ah(struct ibv_ah *ah) { LOCKED; return ah->pd->handle--, leave(others, ah), 0; }

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted) {
    LOCKED;
    if (double_fail_queue_pair) return errno = double_fail_queue_pair, NULL;
    struct qp *qp = calloc(1, sizeof *qp);
    qp->public = (struct ibv_qp){.context = pd->context, .pd = pd, .send_cq = wanted->send_cq,
                                 .recv_cq = wanted->recv_cq, .qp_num = enter(pairs, qp), .qp_type = wanted->qp_type};
    qp->depth = wanted->cap.max_send_wr;
    qp->sends = calloc(2 * qp->depth + 1, sizeof *qp->sends);
    qp->receives = qp->sends + qp->depth;
    if (wanted->send_cq) ((struct cq *)wanted->send_cq)->users++, ((struct cq *)wanted->recv_cq)->users++;
    return pd->handle++, &qp->public;
}

int ibv_destroy_qp(struct ibv_qp *public) {
    LOCKED;
    struct qp *qp = (struct qp *)public;
    if (qp->users) return misuse("a queue pair was destroyed under a rule or a group"), EBUSY;
    if (public->send_cq) ((struct cq *)public->send_cq)->users--, ((struct cq *)public->recv_cq)->users--;
    return public->pd->handle--, free(qp->sends), leave(pairs, qp), 0;
}

/* The attributes that ibv_modify_qp(3) requires on the way to INIT, RTR and RTS. */
static const int required[][4] = {
    [IBV_QPT_RC] = {0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER,
                    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT},
    [IBV_QPT_UC] = {0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN, IBV_QP_SQ_PSN},
    [IBV_QPT_UD] = {0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN},
    [IBV_QPT_RAW_PACKET] = {0, IBV_QP_PORT, 0, 0},
};

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *settings, int mask) {
    LOCKED;
    struct qp *qp = (struct qp *)public;
    if (!(mask & IBV_QP_STATE)) return 0;
    if (settings->qp_state != public->state + 1 || mask != (IBV_QP_STATE | required[public->qp_type][settings->qp_state]))
        return EINVAL;
    public->state = settings->qp_state;
    if (mask & IBV_QP_QKEY) qp->qkey = settings->qkey;
    if (mask & IBV_QP_DEST_QPN) qp->peer = settings->dest_qp_num;
    return 0;
}

int ibv_attach_mcast(struct ibv_qp *public, const union ibv_gid *gid, uint16_t lid) {
    LOCKED;
    struct qp *qp = (struct qp *)public;
    return qp->groups[qp->users++] = *gid, 0;
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    LOCKED;
    return ((struct qp *)qp)->users--, 0;
}
