// The calls that a program makes where it can, and that must not stop it where it cannot.

#include <unistd.h>

#include "scenes.h"

// In C, this header declares inline functions that it does not define.
#define inline
#include <nccl_device/host.h>
#undef inline

static void expect_a_sum(const Rank *it, float each) {
    put(it, each);
    NCCL(add_up(it, it->comm));
    CHECK(got(it) == each * size);
}

void symmetric_memory(void) {
    Rank *it = ranks;
    ncclWindow_t window = (ncclWindow_t)it;
    void *address = it;
    join();
    NCCL(ncclGroupStart());
    NCCL(ncclCommWindowRegister(it->comm, it->input, room, &window, NCCL_WIN_COLL_SYMMETRIC));
    NCCL(ncclGroupEnd());
    NCCL(ncclWinGetUserPtr(it->comm, window, &address));
    CHECK(window == NULL && address == NULL);
    expect_a_sum(it, 2);
    BAD(ncclCommWindowRegister(it->comm, it->input, 0, &window, 0), "0 bytes");
    BAD(ncclGetPeerDevicePointer(window, 0, 0, &address), "window");
    BAD(ncclPutSignal(it->input, 1, ncclFloat, 0, window, 0, 0, 0, 0, it->comm, it->stream), "one-sided");
    BAD(ncclSignal(0, 0, 0, 0, it->comm, it->stream), "one-sided");
    BAD(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1}, it->comm, it->stream), "one-sided");
    NCCL(ncclCommWindowDeregister(it->comm, window));

    ncclDevCommRequirements_t all = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    ncclDevResourceRequirements_t one = {.next = &one};
    ncclLsaBarrierHandle_t handle;
    ncclDevComm_t device = {0};
    NCCL(ncclLsaBarrierCreateRequirement(ncclTeamLsa(it->comm), 2, &handle, &one));
    CHECK(one.next == NULL && ncclLLA2ACalcSlots(5, 12) == 10);
    all.resourceRequirementsList = &one;
    REFUSED(ncclDevCommCreate(it->comm, &all, &device), ncclInvalidUsage, "symmetric memory");
    NCCL(ncclDevCommDestroy(it->comm, &device));
    expect_a_sum(it, 3);
    leave();
}

// Only rank 0 makes the simulated call, so the sum after it would go wrong if that ran.
void simulation(void) {
    Rank *it = ranks;
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    join();
    put(it, 7);
    NCCL(ncclGroupStart());
    if (it->rank == 0) NCCL(add_up(it, it->comm));
    NCCL(ncclGroupSimulateEnd(&info));
    CHECK(info.estimatedTime == NCCL_UNDEF_FLOAT);
    REFUSED(ncclGroupSimulateEnd(&info), ncclInvalidUsage, "ncclGroupStart");
    NCCL(ncclGroupStart());
    BAD(ncclGroupSimulateEnd(&(ncclSimInfo_t){0}), "NCCL_SIM_INFO_INITIALIZER");
    REFUSED(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
    expect_a_sum(it, 4);
    leave();
}

static uint64_t statistic(ncclCommMemStat_t which) {
    uint64_t value;
    NCCL(ncclCommMemStats(ranks->comm, which, &value));
    return value;
}

static size_t free_memory(void) {
    size_t free, total;
    CUDA(cuMemGetInfo(&free, &total));
    return free;
}

// The stand-in counts each process's memory apart, and to the byte. The proofs' buffers go in the background.
static void expect_true_statistics(size_t free_at_first) {
    uint64_t total = statistic(ncclStatGpuMemTotal);
    CHECK(total > 0 && total == statistic(ncclStatGpuMemPersist) + statistic(ncclStatGpuMemSuspend));
    for (double began = now(); counter("contexts") && free_at_first - free_memory() != total; usleep(1000))
        CHECK(now() < began + 30);
}

void suspension(void) {
    Rank *it = ranks;
    CUgraph graph;
    CUgraphExec executable;
    size_t free_at_first = free_memory();
    join();
    expect_a_sum(it, 1);
    NCCL(ncclGroupStart());
    NCCL(ncclSend(it->input, 1, ncclFloat, it->rank ^ 1, it->comm, it->stream));
    NCCL(ncclRecv(it->output, 1, ncclFloat, it->rank ^ 1, it->comm, it->stream));
    NCCL(ncclGroupEnd());
    CUDA(cuStreamBeginCapture(it->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    NCCL(add_up(it, it->comm));
    CUDA(cuStreamEndCapture(it->stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));

    REFUSED(ncclCommResume(it->comm), ncclInvalidUsage, "not suspended");
    NCCL(ncclCommSuspend(it->comm, 0));
    BAD(ncclCommMemStats(it->comm, 99, &(uint64_t){0}), "statistic 99");
    for (int turn = 2; turn < 4; turn++) {
        CHECK(!statistic(ncclStatGpuMemSuspended));
        NCCL(ncclCommSuspend(it->comm, NCCL_SUSPEND_MEM));
        CHECK(statistic(ncclStatGpuMemSuspended) == 1);
        expect_true_statistics(free_at_first);
        REFUSED(ncclCommSuspend(it->comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "already");
        REFUSED(add_up(it, it->comm), ncclInvalidUsage, "ncclCommResume");
        NCCL(ncclCommResume(it->comm));
        put(it, turn);
        CUDA(cuGraphLaunch(executable, it->stream));
        CHECK(got(it) == turn * size);
        expect_a_sum(it, -turn);
    }
    CUDA(cuGraphExecDestroy(executable));
    CUDA(cuGraphDestroy(graph));
    NCCL(ncclCommSuspend(it->comm, NCCL_SUSPEND_MEM));
    NCCL(ncclCommFinalize(it->comm));
    leave();
}

// The first collective is captured, in the mode that forbids the most.
void first_use(void) {
    Rank *it = ranks;
    CUgraph graph;
    CUgraphExec executable;
    const bool is_eager = getenv("NCCL_RUNTIME_CONNECT");
    // One rank that asks for it is enough.
    if (it->rank) unsetenv("NCCL_RUNTIME_CONNECT");
    join();
    CHECK((statistic(ncclStatGpuMemTotal) > 1 << 20) == is_eager);
    put(it, 3);
    if (is_eager && it->rank % 2) barrier();
    CUDA(cuStreamBeginCapture(it->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    NCCL(add_up(it, it->comm));
    CUDA(cuStreamEndCapture(it->stream, &graph));
    if (is_eager && it->rank % 2 == 0) barrier();
    CHECK(statistic(ncclStatGpuMemTotal) > 1 << 20);
    CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CUDA(cuGraphLaunch(executable, it->stream));
    CHECK(got(it) == 3 * size);
    CUDA(cuGraphExecDestroy(executable));
    CUDA(cuGraphDestroy(graph));
    leave();
}

// A first collective and a first message in one group, which on rank 0 has another communicator's call too.
void first_uses_in_a_group(void) {
    Rank *it = ranks, other = *it;
    other.input += 4, other.output += 4;
    CUDA(cuStreamCreate(&other.stream, CU_STREAM_NON_BLOCKING));
    join();
    NCCL(ncclCommSplit(it->comm, 0, 0, &other.comm, NULL));
    put(it, 3), put(&other, 5);
    NCCL(ncclGroupStart());
    NCCL(add_up(it, it->comm));
    NCCL(ncclSend(it->input, 1, ncclFloat, it->rank ^ 1, it->comm, it->stream));
    NCCL(ncclRecv(it->output + 8, 1, ncclFloat, it->rank ^ 1, it->comm, it->stream));
    if (it->rank == 0) NCCL(add_up(&other, other.comm));
    NCCL(ncclGroupEnd());
    if (it->rank != 0) NCCL(add_up(&other, other.comm));
    CHECK(got(it) == 3 * size && got(&other) == 5 * size);
    NCCL(ncclCommDestroy(other.comm));
    CUDA(cuStreamDestroy(other.stream));
    leave();
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// It needs NCCL_DEBUG unset.
void parameters(void) {
    const char **keys, *text;
    ncclParamHandle_t debug, file;
    int len, level;
    NCCL(ncclGetUniqueId(&(ncclUniqueId){0}));
    NCCL(ncclParamGetAllParameterKeys(&keys, &len));
    CHECK(len >= 2);
    for (int at = 0; at < len; at++) NCCL(ncclParamBind(&debug, keys[at]));
    BAD(ncclParamGetParameter("NCCL_NOTHING", &text, &len), "NCCL_NOTHING");
    CHECK(text == NULL && len == 0);
    NCCL(ncclParamBind(&debug, "NCCL_DEBUG"));
    NCCL(ncclParamBind(&file, "NCCL_DEBUG_FILE"));
    CHECK(ncclParamGetStr(file, &text) == ncclSuccess && !*text);
    CHECK(ncclParamGetStr(debug, &text) == ncclInvalidArgument && ncclParamGetI32(debug, &level) == ncclInvalidArgument);
    CHECK(ncclParamGet(debug, &level, 2, &len) == ncclInvalidArgument && len == 0);
    CHECK(ncclParamGet(debug, &level, sizeof level, &len) == ncclSuccess && level == 0 && len == sizeof level);

    CHECK(setenv("NCCL_DEBUG", "warn", 1) == 0);
    ncclResetDebugInit();
    CHECK(ncclParamGetParameter("NCCL_DEBUG", &text, &len) == ncclSuccess && !strcmp(text, "WARN") && len == 4);
    BAD(ncclGetVersion(NULL), "null");
    ncclParamDumpAll();
}

// Four communicators, each with one rank fewer than the last, so that a log tells them apart.
void limits_on_blocks(void) {
    Rank *it = ranks;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER, plain = config;
    ncclComm_t comms[4] = {0};
    CHECK(size == 4);
    config.maxCTAs = 6;
    NCCL(ncclCommInitRankConfig(comms, size, id_of(0), it->rank, &config));
    config.maxCTAs = 100;
    ncclConfig_t *configs[] = {NULL, NULL, &plain, &config};
    for (int at = 1; at < 4; at++)
        NCCL(ncclCommSplit(comms[0], it->rank < 4 - at ? 0 : NCCL_SPLIT_NOCOLOR, 0, comms + at, configs[at]));
    for (int at = 0; at < 4; at++) NCCL(ncclCommDestroy(comms[at]));
}
