// A libibverbs.so.1 with one Omni-Path card that moves nothing, for machines that have no RDMA at all. Like the real
// driver it refuses a shared receive queue without scatter entries. It refuses every queue pair too.
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define NEW(type, ...) ({ struct type *made = malloc(sizeof *made); *made = (struct type){__VA_ARGS__}; made; })
#define REFUSE(code) (errno = (code), NULL)

static struct ibv_device card = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "hfi1_0"};
static struct ibv_device *cards[] = {&card, NULL};

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions) { return 0; }
static int notify(struct ibv_cq *cq, int solicited) { return 0; }

int ibv_fork_init(void) { return 0; }
struct ibv_device **ibv_get_device_list(int *count) { return count && (*count = 1), cards; }
void ibv_free_device_list(struct ibv_device **list) {}
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
const char *ibv_event_type_str(enum ibv_event_type type) { return "an event"; }
const char *ibv_wc_status_str(enum ibv_wc_status status) { return "a status"; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    return NEW(ibv_context, .device = device, .ops = {.poll_cq = poll_cq, .req_notify_cq = notify},
               .cmd_fd = eventfd(0, EFD_CLOEXEC), .async_fd = eventfd(0, EFD_CLOEXEC));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
    *limits = (struct ibv_device_attr){.max_mr_size = -1, .max_qp = 1024, .max_qp_wr = 16383, .max_sge = 96,
                                       .max_cq = 1024, .max_cqe = 65535, .max_qp_rd_atom = 16,
                                       .max_qp_init_rd_atom = 16, .max_srq = 1024, .phys_port_cnt = 1};
    return 0;
}

// Callers may have the first version of the structure, which ends with the link layer.
int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attributes) {
    struct ibv_port_attr port = {.state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .gid_tbl_len = 1, .lid = 1,
                                 .max_msg_sz = 1u << 31, .link_layer = IBV_LINK_LAYER_INFINIBAND};
    memcpy(attributes, &port, offsetof(struct ibv_port_attr, link_layer) + 1);
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    *gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = 1}};
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return NEW(ibv_pd, .context = context); }

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t len, int access) {
    return NEW(ibv_mr, .context = domain->context, .pd = domain, .addr = address, .length = len);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    return NEW(ibv_comp_channel, .context = context, .fd = eventfd(0, EFD_CLOEXEC));
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int len, void *tag, struct ibv_comp_channel *channel, int vector) {
    return NEW(ibv_cq, .context = context, .channel = channel, .cq_context = tag, .cqe = len);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted) {
    return REFUSE(wanted->attr.max_sge == 0 ? EINVAL : EOPNOTSUPP);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) { return REFUSE(EINVAL); }
int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *attributes, int mask) { return EINVAL; }
int ibv_destroy_qp(struct ibv_qp *pair) { return EINVAL; }
int ibv_destroy_srq(struct ibv_srq *queue) { return EINVAL; }

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) { return errno = EAGAIN, -1; }
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **tag) { return errno = EAGAIN, -1; }
void ibv_ack_async_event(struct ibv_async_event *event) {}
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}

int ibv_close_device(struct ibv_context *context) { return close(context->cmd_fd), close(context->async_fd), free(context), 0; }
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return close(channel->fd), free(channel), 0; }
int ibv_dealloc_pd(struct ibv_pd *domain) { return free(domain), 0; }
int ibv_dereg_mr(struct ibv_mr *region) { return free(region), 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return free(cq), 0; }
