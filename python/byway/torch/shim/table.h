// Made by scripts/build-header from crates/byway-py/src/table/abi.rs. Do not edit.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace byway::table {
struct Group;
struct Operation;
struct Claim;
struct Event;
template <class T> using Box = T*;
using AtomicBool = std::atomic<bool>;
}

namespace byway::table {

enum class Kind : uint8_t {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
};

enum class Reduction : uint8_t {
    Sum,
    Average,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    ScaledSum,
};

enum class Element : uint8_t {
    Opaque,
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
};

struct Failure {
    char *text;
    bool is_timeout;
};

struct Wait {
    const uint64_t *operations;
    size_t count;
    uint64_t microseconds;
    /// Asked now and then.
    bool (*go_on)(void*);
    void *context;
    /// Null, or what ends the wait if it is set before a `wake_all`.
    const AtomicBool *bell;
};

struct Buffer {
    void *address;
    size_t len;
    Element element;
    bool on_gpu;
};

struct Call {
    Kind kind;
    Reduction reduction;
    /// Then only the output counts.
    bool in_place;
    double factor;
    size_t root;
    Buffer input;
    Buffer output;
    /// Null, or the bytes of each rank's block. In an all-to-all they are the input's, and `incoming`
    /// the output's.
    const size_t *lens;
    const size_t *incoming;
};

struct Message {
    Buffer buffer;
    /// Negative for any.
    int64_t peer;
    uint64_t tag;
    bool sends;
};

struct Status {
    size_t peer;
    size_t len;
};

struct Envelope {
    size_t peer;
    uint64_t tag;
    const char *header;
    size_t header_len;
    /// The bytes of each part of a claimed message.
    const size_t *lens;
    size_t count;
};

/// The functions of `mod.rs` and `parts.rs`, which say what each does.
struct Table {
    /// The sizes of the types, by which a shim that was built for another version is found out.
    size_t layout;
    void (*forget)(Box<Failure> failure);
    Failure *(*subgroup)(const Group *group, const size_t *ranks, size_t count, uint64_t ms, Group **made);
    Failure *(*form)(const Group *group,
                     const char *const *handles,
                     size_t count,
                     uint64_t tag,
                     uint64_t forming_ms,
                     uint64_t ms,
                     Group **made);
    void (*release)(Box<Group> group);
    void (*abort)(const Group *group);
    void (*set_name)(const Group *group, const char *name);
    void (*leave)(const Group *group, bool failed);
    void (*finish_sends)(const Group *group, const Wait *wait);
    uint64_t (*choose_timeout)(uint64_t ms);
    uint64_t (*now)();
    bool (*is_interrupted)();
    Failure *(*start_collective)(const Group *group, const Call *call, Operation **started);
    Failure *(*start_message)(const Group *group, const Message *message, Operation **started);
    uint64_t (*pending)(Operation *operation, bool poll);
    void (*expire)(Operation *operation, uint64_t ms);
    Failure *(*finish)(Box<Operation> operation, Status *status);
    void (*await_any)(const Group *group, const Wait *wait);
    void (*wake_all)(const Group *group);
    Failure *(*enqueue_collective)(const Group *group, void *stream, const Call *call);
    Failure *(*enqueue_messages)(const Group *group, void *stream, const Message *messages, size_t count);
    bool (*is_enqueued)(const Group *group, bool or_messages);
    Event *(*record_if_taking_turns)(const Group *group, void *stream);
    bool (*is_done)(const Event *event);
    void (*drop_event)(Box<Event> event);
    Failure *(*check)(const Group *group);
    Failure *(*start_parts)(const Group *group, const Envelope *envelope, const Buffer *parts, Operation **started);
    Failure *(*start_claim)(const Group *group, bool wary, Claim **made);
    uint64_t (*claim_pending)(Claim *claim);
    Failure *(*open_claim)(Claim *claim, Envelope *envelope);
    Failure *(*receive_claim)(Claim *claim, const Buffer *parts, Operation **started);
    void (*drop_claim)(Box<Claim> claim);
};

}  // namespace byway::table
