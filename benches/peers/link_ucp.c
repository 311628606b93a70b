// The link over UCP's tag API, for host memory, set up for speed: a single-threaded worker,
// requests allocated once, no callbacks, no memory-type detection and no peer error handling.
// FAST_CMPL keeps messages of up to 256 KiB eager, which beat UCX's default at 16 and 64 KiB.
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "link.h"
#include "util.h"

#define CHECK(call) check(call, #call)

enum { MAX_ADDRESS = 1 << 16, BLOCKING_SLOT = MAX_WINDOW };

static pid_t child;
static int side_channel;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_request_param_t slots[MAX_WINDOW + 1];
static ucs_status_ptr_t pending[MAX_WINDOW];

static void check(ucs_status_t status, const char *what) {
    if (status != UCS_OK) die("%s: %s", what, ucs_status_string(status));
}

static void finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request), "starting a transfer");
        return;
    }
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) ucp_worker_progress(worker);
    check(status, "a transfer");
}

int link_start(void) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) || (child = fork()) < 0) die("starting rank 1: %m");
    int rank = child == 0;
    if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
    side_channel = pair[rank];
    close(pair[1 - rank]);
    return rank;
}

static void connect_to_peer(void) {
    static char theirs[MAX_ADDRESS];
    ucp_address_t *ours;
    size_t len;
    CHECK(ucp_worker_get_address(worker, &ours, &len));
    if (write(side_channel, ours, len) < 0 || read(side_channel, theirs, sizeof theirs) <= 0)
        die("exchanging addresses failed");
    ucp_worker_release_address(worker, ours);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)theirs};
    CHECK(ucp_ep_create(worker, &params, &endpoint));
}

void link_open(void) {
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    CHECK(ucp_init(&params, NULL, &context));
    ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SINGLE};
    CHECK(ucp_worker_create(context, &single, &worker));

    // UCP keeps its part of a request in the bytes before the pointer it is given.
    ucp_context_attr_t sizes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    CHECK(ucp_context_query(context, &sizes));
    for (int slot = 0; slot <= MAX_WINDOW; slot++) {
        char *request = aligned_alloc(64, round_up(sizes.request_size, 64));
        if (!request) die("out of memory");
        slots[slot] = (ucp_request_param_t){
            .op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                            UCP_OP_ATTR_FLAG_FAST_CMPL,
            .request = request + sizes.request_size,
            .memory_type = UCS_MEMORY_TYPE_HOST,
        };
    }
    connect_to_peer();
}

bool link_close(void) {
    // Neither rank leaves while the other may still need it to make progress.
    char byte = 0;
    if (write(side_channel, &byte, 1) != 1) return false;
    while (recv(side_channel, &byte, 1, MSG_DONTWAIT) < 0) ucp_worker_progress(worker);
    int status = 0;
    return child == 0 || (waitpid(child, &status, 0) == child && status == 0);
}

void link_send(const void *data, size_t len, int tag) {
    finish(ucp_tag_send_nbx(endpoint, data, len, tag, &slots[BLOCKING_SLOT]));
}

void link_recv(void *into, size_t len, int tag) {
    finish(ucp_tag_recv_nbx(worker, into, len, tag, UINT64_MAX, &slots[BLOCKING_SLOT]));
}

void link_isend(int slot, const void *data, size_t len, int tag) {
    pending[slot] = ucp_tag_send_nbx(endpoint, data, len, tag, &slots[slot]);
}

void link_irecv(int slot, void *into, size_t len, int tag) {
    pending[slot] = ucp_tag_recv_nbx(worker, into, len, tag, UINT64_MAX, &slots[slot]);
}

void link_wait_all(int count) {
    for (int slot = 0; slot < count; slot++) finish(pending[slot]);
}
