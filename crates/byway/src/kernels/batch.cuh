// Sends and receives that go on independently of each other, for as long as they take.
// `batch.rs` writes the parameter. The blocks must be able to run at the same time.

enum { SLOTS = 4, MESSAGES = 56, CONTROL = 256, FULL = 64, EMPTY = 128, MARK = 8 };
const u64 FRESH_MARK = 1ull << 32 | 1;

struct Batch {
    u64 verdict, evidence;
    u64 lane_count;
    struct Lane {
        u64 controls, slots;
        u32 slot_len, member, sends;
        u16 first, end;
    } lanes[MESSAGES];
    struct Message {
        u64 address, len, tag, chunk;
    } messages[MESSAGES];
};

// One slot of one lane. It carries every fourth chunk of each message, and belongs to one block.
struct Strand {
    u64 offset;
    u32 message, marked;
};

enum Outlook { BLOCKED, READY, FAILED };

// Goes on to the next message while the present one has no chunk here. An empty one has one, in slot 0.
INLINE void settle(const Batch &batch, u32 index, Strand &strand) {
    u32 end = batch.lanes[index / SLOTS].end;
    while (strand.message < end && strand.offset && strand.offset >= batch.messages[strand.message].len)
        if (++strand.message < end) strand.offset = index % SLOTS * batch.messages[strand.message].chunk;
}

INLINE Outlook claim(const Batch &batch, const Batch::Lane &lane, u64 control, u64 len, Strand &strand) {
    const Batch::Message &message = batch.messages[strand.message];
    u64 awaited = control + (lane.sends ? EMPTY : FULL);
    if (!word(awaited)) {
        if (!strand.marked) word(awaited + MARK) = FRESH_MARK, strand.marked = 1;
        pause();
        return BLOCKED;
    }
    if (strand.marked) word(awaited + MARK) = 0, strand.marked = 0;
    fence();
    if (word(batch.verdict)) return FAILED;
    if (lane.sends) {
        word(control) = message.tag, word(control + 16) = message.len, word(control + 24) = len;
    } else if (word(control) != message.tag || word(control + 16) != message.len) {
        testify(batch.evidence, control, lane.member, message.tag, 0, message.len);
        word(batch.verdict) = 1;
        return FAILED;
    }
    flag(awaited) = 0;
    return READY;
}

INLINE void run_batch(const Batch &batch) {
    __shared__ Strand strands[MESSAGES * SLOTS];
    __shared__ Outlook outlook;
    __shared__ u8 *places[2];
    u32 count = batch.lane_count * SLOTS;
    for (u32 index = threadIdx.x; index < count; index += blockDim.x) {
        u32 first = batch.lanes[index / SLOTS].first;
        strands[index] = {index % SLOTS * batch.messages[first].chunk, first, 0};
        settle(batch, index, strands[index]);
    }
    for (bool unfinished = true; unfinished;) {
        unfinished = false;
        for (u32 index = blockIdx.x; index < count; index += gridDim.x) {
            __syncthreads();
            const Batch::Lane &lane = batch.lanes[index / SLOTS];
            Strand &strand = strands[index];
            if (strand.message == lane.end) continue;
            unfinished = true;
            const Batch::Message &message = batch.messages[strand.message];
            u64 control = lane.controls + index % SLOTS * CONTROL, left = message.len - strand.offset;
            Move move = {left < message.chunk ? left : message.chunk, 1, 2, places, nullptr};
            if (threadIdx.x == 0 && (outlook = claim(batch, lane, control, move.len, strand)) == READY && move.len) {
                places[lane.sends] = reach(lane.slots + (u64)(index % SLOTS) * lane.slot_len, move.len);
                places[!lane.sends] = reach(message.address + strand.offset, move.len);
            }
            __syncthreads();
            // The other strands go on until they are released, and clear their marks.
            if (outlook == FAILED && threadIdx.x == 0) strand.message = lane.end;
            if (outlook != READY) continue;
            Copy::run(move, threadIdx.x * PACKET, blockDim.x * PACKET);
            __syncthreads();
            if (threadIdx.x == 0) {
                fence();
                flag(control + (lane.sends ? FULL : EMPTY)) = 1;
                strand.offset += SLOTS * message.chunk;
                settle(batch, index, strand);
            }
        }
    }
}
