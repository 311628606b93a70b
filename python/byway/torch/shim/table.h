// The functions that byway._native lends to the shims. crates/byway-py/src/table has the other side,
// and says what each does. Both come in one package, so the layout is no promise.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace byway::table {

struct Group;
struct Operation;
struct Claim;

enum class Element : uint8_t {
    Opaque, Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64
};
enum class Reduction : uint8_t { Sum, Average, Product, Min, Max, And, Or, Xor, ScaledSum };
enum class Kind : uint8_t {
    Barrier, Broadcast, Reduce, AllReduce, AllGather, ReduceScatter, Gather, Scatter, AllToAll
};

struct Buffer {
    void* address = nullptr;
    size_t len = 0;
    Element element = Element::Opaque;
    bool on_gpu = false;
};

struct Call {
    Kind kind = Kind::Barrier;
    Reduction reduction = Reduction::Sum;
    bool in_place = false;
    double factor = 1;
    size_t root = 0;
    Buffer input, output;
    const size_t* lens = nullptr;
    const size_t* incoming = nullptr;
};

constexpr int64_t ANY_SOURCE = -1;

struct Message {
    Buffer buffer;
    int64_t peer;
    uint64_t tag;
    bool sends;
};

struct Status {
    size_t peer = 0;
    size_t len = 0;
};

struct Envelope {
    size_t peer;
    uint64_t tag;
    const char* header;
    size_t header_len;
    const size_t* lens;
    size_t count;
};

struct Failure {
    const char* text;
    bool is_timeout;
};

struct Wait {
    const uint64_t* operations;
    size_t count;
    uint64_t microseconds;
    bool (*go_on)(void*);
    void* context;
    const std::atomic<bool>* bell;
};

struct Table {
    size_t layout;
    void (*forget)(Failure*);
    Failure* (*subgroup)(const Group*, const size_t* ranks, size_t count, uint64_t ms, Group**);
    void (*release)(Group*);
    void (*abort)(const Group*);
    void (*leave)(const Group*, bool failed);
    void (*finish_sends)(const Group*, const Wait*);
    uint64_t (*choose_timeout)(uint64_t ms);
    uint64_t (*now)();
    bool (*is_interrupted)();
    Failure* (*start_collective)(const Group*, const Call*, Operation**);
    Failure* (*start_message)(const Group*, const Message*, Operation**);
    uint64_t (*pending)(Operation*, bool poll);
    void (*expire)(Operation*, uint64_t ms);
    Failure* (*finish)(Operation*, Status*);
    void (*await_any)(const Group*, const Wait*);
    void (*nudge)(const Group*);
    Failure* (*enqueue_collective)(const Group*, void* stream, const Call*, bool overlaps);
    Failure* (*enqueue_messages)(const Group*, void* stream, const Message*, size_t count);
    bool (*is_enqueued)(const Group*, bool or_messages);
    Failure* (*check)(const Group*);
    Failure* (*start_parts)(const Group*, const Envelope*, const Buffer*, Operation**);
    Failure* (*start_claim)(const Group*, bool wary, Claim**);
    uint64_t (*claim_pending)(Claim*);
    Failure* (*open_claim)(Claim*, Envelope*);
    Failure* (*receive_claim)(Claim*, const Buffer*, Operation**);
    void (*drop_claim)(Claim*);
};

constexpr size_t LAYOUT =
    sizeof(Table) << 48 | sizeof(Call) << 32 | sizeof(Message) << 16 | sizeof(Wait);

}  // namespace byway::table
