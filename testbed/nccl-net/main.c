// Usage: driver LIBRARY VERSION FOLDER SCENE...
// Drives a network plugin as NCCL does. With the version 0 it prints what the environment plugin says of variables.
#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "net.h"
#include "scenes.h"

enum { LARGE = 3 << 20 };
static char bytes[2][LARGE];
static void *sender, *receiver, *request;
static int len;
static const char *library;

static void connect_the_pair(void) { OK(wire_up(1 - rank, 1, &sender, &receiver)); }

static void close_the_pair(void) { OK(net->closeSend(sender) | net->closeRecv(receiver)); }

static void exchange(void) {
    void *sending;
    memset(bytes[0], 1 + rank, LARGE), memset(bytes[1], 0, LARGE);
    OK(net_receive(receiver, bytes[1], LARGE, false, &request));
    OK(net_send(sender, bytes[0], LARGE - 1, &sending));
    OK(net_wait(request, &len) | net_wait(sending, NULL));
    CHECK(len == LARGE - 1 && bytes[1][0] == 2 - rank && !memcmp(bytes[1], bytes[1] + 1, len - 1) && !bytes[1][len]);
}

static void exchanged(void) { connect_the_pair(), exchange(), close_the_pair(); }

// Rank 0 has listened, and rank 1 connects without making any other call.
static void connect_one_way(const char *name) {
    char handle[HANDLE_LEN];
    fetch(name, 0, handle, sizeof handle);
    for (sender = NULL; !sender; usleep(100)) OK(net_connect(0, handle, &sender));
}

static void *listen_as(const char *name) {
    char handle[HANDLE_LEN];
    void *listener;
    OK(net_listen(0, handle, &listener));
    publish(name, 0, handle, sizeof handle);
    return listener;
}

static void greet_one_way(const char *name, void *listener) {
    if (rank == 1) {
        connect_one_way(name);
        OK(net_send(sender, "hello", 6, &request) || net_wait(request, NULL) || net->closeSend(sender));
        return;
    }
    for (receiver = NULL; !receiver; usleep(100)) OK(net->accept(listener, &receiver, NULL));
    OK(net_receive(receiver, bytes[1], 8, false, &request) || net_wait(request, &len));
    CHECK(len == 6 && !strcmp(bytes[1], "hello"));
    OK(net->closeRecv(receiver) | net->closeListen(listener));
}

// Rank 0 aborts its communicator, and lives on.
static void aborted(void) {
    connect_the_pair();
    if (rank == 0) {
        OK(net_send(sender, "kept", 5, &request) || net_wait(request, NULL));
        OK(net_send(sender, bytes[0], LARGE, &request) | net_send(sender, "late", 5, &request));
        OK(net_receive(receiver, bytes[1], 8, false, &request));
        close_the_pair();
    }
    barrier();
    if (rank == 1) {
        OK(net_receive(receiver, bytes[1], LARGE, false, &request) || net_wait(request, &len));
        CHECK(len == 5 && !strcmp(bytes[1], "kept"));
        OK(net_receive(receiver, bytes[1], LARGE, false, &request));
        CHECK(net_wait(request, &len) == REMOTE_ERROR && net_wait(request, &len) == REMOTE_ERROR);
        CHECK(!strcmp(bytes[1], "kept"));
        OK(net_send(sender, bytes[0], LARGE, &request));
        CHECK(net_wait(request, NULL) == REMOTE_ERROR);
        close_the_pair();
    }
    exchanged();
}

// After an abort NCCL frees its buffers before it closes, and the peer goes on meanwhile.
static void freed(void) {
    connect_the_pair();
    void *requests[2], *registrations[2];
    char *memory = mmap(NULL, 2 * LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (rank == 1) barrier();
    OK(net->regMr(sender, memory, LARGE, 1, &registrations[0]) | net_send(sender, memory, LARGE, &requests[0]));
    OK(net->regMr(receiver, memory + LARGE, LARGE, 1, &registrations[1]));
    OK(net_receive(receiver, memory + LARGE, LARGE, false, &requests[1]));
    if (rank == 0) {
        OK(net->deregMr(sender, registrations[0]) | net->deregMr(receiver, registrations[1]));
        OK(mprotect(memory, 2 * LARGE, PROT_NONE));
        barrier();
        usleep(300000);
    }
    if (rank == 1) CHECK(net_wait(requests[0], NULL) == REMOTE_ERROR && net_wait(requests[1], NULL) == REMOTE_ERROR);
    close_the_pair();
}

static void killed(void) {
    connect_the_pair(), exchange();
    OK(net_receive(receiver, bytes[1], LARGE, false, &request));
    barrier();
    if (rank == 1) raise(SIGKILL);
    CHECK(net_wait(request, &len) == REMOTE_ERROR);
    close_the_pair();
}

// The test cuts every link until both ranks have given up, and then mends them.
static void given_up(void) {
    void *early = rank == 0 ? listen_as("early") : NULL;
    connect_the_pair(), exchange();
    OK(net_receive(receiver, bytes[1], LARGE, false, &request));
    publish("connected", rank, "", 0);
    CHECK(net_wait(request, &len) == REMOTE_ERROR);
    close_the_pair();
    publish("failed", rank, "", 0);
    fetch("mended", 0, bytes, 0);
    // A rank where a ring leaves its host only ever sends.
    greet_one_way("early", early);
    exchanged();
}

// With NCCL_NET_OPTIONAL_RECV_COMPLETION off, a kernel may be reading any buffer. Only `test` may write to it.
static void unannounced(void) {
    void *watched_sender, *watched_receiver, *receiving;
    volatile char word[8] = "";
    OK(wire_up(1 - rank, 1, &watched_sender, &watched_receiver));
    OK(net_receive(watched_receiver, (char *)word, sizeof word, false, &receiving));
    OK(net_send(watched_sender, "flag", 5, &request) || net_wait(request, NULL));
    exchanged();
    CHECK(!word[0] && !net_wait(receiving, NULL) && word[0] == 'f');
    OK(net->closeSend(watched_sender) | net->closeRecv(watched_receiver));
}

// Rank 0 aborts because rank 1 is stuck, and must be able to exit.
static void stuck(void) {
    connect_the_pair(), exchange();
    barrier();
    if (rank == 1) raise(SIGSTOP);
    usleep(100000);
    OK(net_send(sender, "unread", 7, &request) || net_wait(request, NULL));
    close_the_pair();
}

static void refused(void) {
    CHECK(wire_up(1 - rank, 1, &sender, &receiver) == INVALID_USAGE);
    barrier();
}

static void misuse(void) {
    char handle[HANDLE_LEN] = "NCCL's own";
    void *listener, *comm, *requests[33];
    CHECK(net_connect(0, handle, &comm) == INVALID_USAGE && !comm);
    OK(net_listen(0, handle, &listener));
    for (int at = 0; at < HANDLE_LEN; at++) {
        handle[at] ^= 4;
        CHECK(net_connect(0, handle, &comm) == INVALID_USAGE);
        handle[at] ^= 4;
    }
    OK(net->closeListen(listener));

    connect_the_pair();
    CHECK(net->regMr(sender, bytes, 8, 2, &comm) == INTERNAL_ERROR);
    CHECK(net_send(sender, bytes, (1 << 30) + 1, &request) == INTERNAL_ERROR);
    for (int at = 0; at <= 32; at++) OK(net_receive(receiver, bytes[1] + at, 1, at % 2, &requests[at]));
    CHECK(requests[31] && !requests[32]);
    for (char at = 0; at < 32; at++) OK(net_send(sender, &at, 1, &request) || net_wait(request, NULL));
    for (int at = 31; at >= 0; at--) CHECK(!net_wait(requests[at], &len) && len == 1 && bytes[1][at] == at);
    OK(net_send(sender, "too long", 9, &request) || net_wait(request, NULL));
    OK(net_receive(receiver, bytes[1], 8, false, &request));
    CHECK(net_wait(request, &len) == INVALID_USAGE);
    barrier();
    close_the_pair();
}

static int count_entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static long resident_kib(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
    return pages * (getpagesize() >> 10);
}

// Communicators come and go, and each leaves messages unreceived.
static void churn(void) {
    enum { COUNT = 50, TURNS = 40 };
    long kib = 0, descriptors = 0;
    for (int turn = 0; turn < TURNS; turn++) {
        void *senders[COUNT], *receivers[COUNT];
        OK(wire_up(1 - rank, COUNT, senders, receivers));
        for (int at = 0; at < COUNT; at++) OK(net_send(senders[at], bytes, 16000, &request));
        for (int at = 0; at < COUNT; at++) OK(net->closeSend(senders[at]) | net->closeRecv(receivers[at]));
        if (turn == TURNS / 2) kib = resident_kib(), descriptors = count_entries("/proc/self/fd");
    }
    CHECK(resident_kib() < kib + 6000 && count_entries("/proc/self/fd") <= descriptors + 4);
    // An unreceived message that was kept would have used up the credit, and this one would wait for a receive.
    connect_the_pair(), exchange();
    OK(net_send(sender, bytes, 16000, &request) || net_wait(request, NULL));
    barrier();
    close_the_pair();
}

// NCCL closes no listener of a start that is aborted. It only finalizes the communicator's context.
static void abandoned(void) {
    void *lasting = context, *kept = rank == 0 ? listen_as("kept") : NULL, *unheard = NULL, *sending = NULL;
    OK(net_init());
    if (rank == 0) listen_as("forgotten");
    if (rank == 1) {
        connect_one_way("forgotten");
        OK(net_send(unheard = sender, bytes[0], LARGE, &sending));
    }
    exchanged();
    // The second is what NCCL passes for a communicator that has failed before `init`.
    OK(net->finalize(context) | net->finalize(NULL));
    if (rank == 1) CHECK(net_wait(sending, NULL) == REMOTE_ERROR && !net->closeSend(unheard));
    greet_one_way("kept", kept);

    long kib = 0;
    for (int turn = 0; turn < 12; turn++) {
        char handle[HANDLE_LEN];
        OK(net_init());
        for (int count = 0; count < 1000; count++) OK(net_listen(0, handle, &request));
        OK(net->finalize(context));
        if (turn == 1) kib = resident_kib();
    }
    CHECK(resident_kib() < kib + 1000);
    context = lasting;
}

static const char *variable(const char *name) {
    const struct {
        const char *name;
        int (*init)(uint8_t, uint8_t, uint8_t, const char *), (*finalize)(void);
        const char *(*get)(const char *);
    } *plugin = dlsym(dlopen(library, RTLD_NOW), "ncclEnvPlugin_v1");
    CHECK(plugin && !plugin->init(2, 28, 9, ""));
    const char *value = plugin->get(name);
    OK(plugin->finalize());
    return value;
}

// With NCCL_OOB_NET_ENABLE the bootstrap's ring is the plugin's. After an abort NCCL closes what it never got.
static void out_of_band(void) {
    CHECK(*getenv("NCCL_OOB_NET_IFNAME") && !*variable("NCCL_OOB_NET_IFNAME"));
    OK(net->closeSend(NULL) | net->closeRecv(NULL) | net->closeListen(NULL));
}

int main(int count, char **arguments) {
    CHECK(count >= 5);
    library = arguments[1];
    if (!atoi(arguments[2])) {
        for (char **name = arguments + 4; *name; name++) puts(variable(*name) ?: "unset");
        return 0;
    }
    // NCCL would go on with its own network.
    if (net_open(library, atoi(arguments[2]), arguments[3])) return 77;
#define SCENE(name) {#name, name}
    const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(traffic),   SCENE(aborted),   SCENE(killed),      SCENE(given_up),   SCENE(refused),
                  SCENE(misuse),    SCENE(churn),     SCENE(freed),       SCENE(stuck),      SCENE(exchanged),
                  SCENE(abandoned), SCENE(unannounced), SCENE(out_of_band)};
    for (char **name = arguments + 4; *name; name++) {
        size_t at = 0;
        while (strcmp(scenes[at].name, *name)) CHECK(++at < sizeof scenes / sizeof *scenes);
        scenes[at].play();
    }
}
