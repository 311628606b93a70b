// Streams round a ring of ranks as NCCL's proxy does, and checks every byte.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "net.h"
#include "scenes.h"

// Each channel has a thread, as each communicator does. Receives on the odd ones are watched.
enum { CHANNELS = 4, ROOM = 1 << 19, LAST_LEN = 12345, ROUND = 24 };

typedef struct {
    void *comm, *requests[STEPS];
    uint64_t *buffers[STEPS], posted, ended;
    int source, channel;
    bool is_over;
} Side;

static Side senders[CHANNELS], receivers[CHANNELS];
static atomic_bool is_enough;
static atomic_long received[CHANNELS];

static uint64_t mix(uint64_t x) {
    x *= 0x9e3779b97f4a7c15;
    return (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
}

static uint64_t seed_of(const Side *side, uint64_t number) { return mix(number << 16 | side->source << 4 | side->channel); }

// It is never zero.
static uint64_t word_of(uint64_t seed, size_t at) { return (seed + at * 0x9e3779b97f4a7c15) | 1; }

static size_t len_of(uint64_t seed) {
    size_t lens[] = {0, 8, seed >> 56, seed >> 50, seed >> 48, seed >> 45, ROOM, ROOM}, len = lens[seed >> 20 & 7];
    return len + (len == LAST_LEN);
}

static bool send_step(Side *side) {
    int slot = side->posted % STEPS, done = 0;
    if (!side->is_over && side->posted < side->ended + STEPS) {
        uint64_t seed = seed_of(side, side->posted);
        side->is_over = is_enough;
        size_t len = side->is_over ? LAST_LEN : len_of(seed);
        for (size_t at = 0; at * 8 < len; at++) side->buffers[slot][at] = word_of(seed, at);
        OK(net_send(side->comm, side->buffers[slot], len, &side->requests[slot]));
        CHECK(side->requests[slot]);
        side->posted++;
    }
    if (side->ended < side->posted) OK(net->test(side->requests[side->ended % STEPS], &done, NULL));
    // A finished send's buffer is the sender's again.
    if (done) memset(side->buffers[side->ended++ % STEPS], 0xee, 64);
    return done;
}

// What a kernel would see in the buffer of a receive that has not ended: each word is right, or is not there yet.
static void watch(const Side *side) {
    const volatile uint64_t *words = side->buffers[side->ended % STEPS];
    uint64_t seed = seed_of(side, side->ended);
    size_t len = len_of(seed) < LAST_LEN ? len_of(seed) : is_published("enough", 0) ? 0 : len_of(seed);
    for (size_t at = 0; at < len / 8 && words[at]; at++) CHECK(words[at] == word_of(seed, at));
}

static bool receive_step(Side *side) {
    bool is_watched = side->channel % 2;
    for (; side->posted < side->ended + STEPS; side->posted++) {
        int slot = side->posted % STEPS;
        OK(net_receive(side->comm, side->buffers[slot], ROOM, is_watched, &side->requests[slot]));
        CHECK((size_t)side->requests[slot] > 1);
    }
    int slot = side->ended % STEPS, done, len;
    OK(net->test(side->requests[slot], &done, &len));
    if (!done && is_watched) watch(side);
    if (!done) return false;
    uint64_t seed = seed_of(side, side->ended++), *words = side->buffers[slot], wrong = 0;
    side->is_over = len == LAST_LEN;
    CHECK(side->is_over || len == len_of(seed));
    for (size_t at = 0; at < len / 8; at++) wrong |= words[at] ^ word_of(seed, at);
    // Nothing is written past the message.
    CHECK(!wrong && words[len / 8] == (word_of(seed, len / 8) & ((1ull << len % 8 * 8) - 1)));
    memset(words, 0, len);
    received[side->channel]++;
    return true;
}

static void *proxy(void *argument) {
    Side *sender = &senders[(size_t)argument], *receiver = &receivers[(size_t)argument];
    for (int idle = 0; !receiver->is_over || !sender->is_over || sender->ended < sender->posted;) {
        idle = send_step(sender) | (!receiver->is_over && receive_step(receiver)) ? 0 : idle + 1;
        // NCCL only yields, but the tests share their cores.
        if (idle) idle < 2 * STEPS ? sched_yield() : usleep(500);
    }
    return NULL;
}

static void prepare(Side *side, void *comm, int source, int channel) {
    *side = (Side){.comm = comm, .source = source, .channel = channel};
    for (int slot = 0; slot < STEPS; slot++) {
        void *registration;
        side->buffers[slot] = calloc(ROOM + 8, 1);
        OK(net->regMr(comm, side->buffers[slot], ROOM, 1, &registration));
    }
}

// Publishes how many rounds all of its channels have received, and ends when "enough" has been published.
void traffic(void) {
    void *sending[CHANNELS], *receiving[CHANNELS];
    OK(wire_up((rank + 1) % ranks, CHANNELS, sending, receiving));
    pthread_t threads[CHANNELS];
    for (size_t at = 0; at < CHANNELS; at++) {
        prepare(&senders[at], sending[at], rank, at);
        prepare(&receivers[at], receiving[at], (rank + ranks - 1) % ranks, at);
        OK(pthread_create(&threads[at], NULL, proxy, (void *)at));
    }
    while (!(is_enough = is_published("enough", 0))) {
        long least = received[0];
        for (int at = 0; at < CHANNELS; at++) least = received[at] < least ? received[at] : least;
        char text[32];
        publish("rounds", rank, text, sprintf(text, "%ld", least / ROUND));
        usleep(20000);
    }
    // Receives are still posted, and the peer may have yet to see its last sends end.
    for (int at = 0; at < CHANNELS; at++) {
        OK(pthread_join(threads[at], NULL));
        OK(net->closeSend(sending[at]) | net->closeRecv(receiving[at]));
    }
}
