// Sends and receives that go on independently of each other, for as long as they take.
// `batch.rs` writes the parameter. The blocks must be able to run at the same time.
//
// On a shared GPU a batch is several launches. All but the last end as soon as they can move nothing, and
// leave a mark at each flag that they need. The stream then waits for a *doorbell*, which the proxy rings
// when a marked flag is up.

enum { MESSAGES = 56, MOST_SLOTS = 32, BATCH_POOL = 8 * MESSAGES };
// A slot's control is its chunk's stamp and length, where a relayed one has landed, and then the two flags.
enum { CONTROL = 256, ARRIVAL = 32, FULL = 64, EMPTY = 128 };
// After each flag: its mark, and where its cursor stood at the end of the last launch.
enum { MARK = 8, POSITION = 16 };

// One direction of a pair.
struct Channel {
    // The controls whose flags this rank waits for, and those whose flags it raises.
    u64 awaited, raised;
    u64 slots, mark;
    u32 member : 23, is_relayed : 1, slot_shift : 8;
    // A ring's slots, the first of which `used` have a chunk. Its messages end before `end`.
    u32 sends : 1, slot_count : 7, used : 8, first : 8, end : 8;

    INLINE bool is_wide() const { return slot_count == MOST_SLOTS; }
};

struct Message {
    u64 address, tag, len : 56, chunk_shift : 8;
};

struct Batch {
    u64 abort_flag, evidence, has_failed, ended_blocks;
    // What the rank sends to itself.
    u64 copy_to, copy_from, copy_len;
    // Unless it is 0, this is not the last launch. The marks get `marking`.
    u64 doorbell, marking, resumes;
    u16 channel_count, message_count, leave_count, cursor_count;
    // The channels, the messages, and then the addresses and values of what is written at the end.
    u64 pool[BATCH_POOL];
};

// One slot of one channel, which belongs to one block. The slots carry a message's chunks in turn.
struct Cursor {
    Waiter waiter;
    u32 lap;
    u8 channel, slot, message;
};

struct Exchange {
    Batch batch;
    Cursor cursors[MESSAGES * MOST_SLOTS];
    volatile u32 failed;
    // Of the slot in hand: whether it is ready, and in a wide ring how many chunks it has carried.
    u32 is_ready, count;
    u32 mismatches;
    u8 *places[2];

    INLINE const Channel &channel(u32 index) const { return ((const Channel *)batch.pool)[index]; }
    INLINE const Message &message(u32 index) const { return ((const Message *)&channel(batch.channel_count))[index]; }

    INLINE Watch watch(const Channel &channel) const { return {{batch.abort_flag, batch.abort_flag}, channel.mark}; }

    INLINE u64 offset(const Cursor &cursor) const {
        return ((u64)cursor.lap * channel(cursor.channel).slot_count + cursor.slot) << message(cursor.message).chunk_shift;
    }

    INLINE u64 awaited(const Cursor &cursor) const {
        return channel(cursor.channel).awaited + cursor.slot * CONTROL + (channel(cursor.channel).sends ? EMPTY : FULL);
    }

    // Goes on to the next message while the present one has no chunk here. An empty one has one, in slot 0.
    INLINE void settle(Cursor &cursor) const {
        while (cursor.message < channel(cursor.channel).end && offset(cursor) && offset(cursor) >= message(cursor.message).len)
            cursor.message++, cursor.lap = 0;
    }
};

#include "wide_ring.cuh"

// Moves the cursor's next chunk, if its slot is ready. All the block's threads call it.
INLINE bool move_chunk(Exchange &it, Cursor &cursor) {
    const Channel &channel = it.channel(cursor.channel);
    const Message &message = it.message(cursor.message);
    const u64 offset = it.offset(cursor), left = message.len - offset, chunk = 1ull << message.chunk_shift;
    const u64 own = channel.awaited + cursor.slot * CONTROL, theirs = channel.raised + cursor.slot * CONTROL;
    const u64 awaited = it.awaited(cursor);
    const Move move = {left < chunk ? left : chunk, 1, 2, it.places, nullptr};
    if (threadIdx.x == 0) {
        const Watch watch = it.watch(channel);
        it.is_ready = channel.is_wide() ? is_counted_ready(channel, awaited, it.count) : flag(awaited);
        if (it.is_ready) cursor.waiter.end(watch), cursor.waiter = {};
        else if (!it.batch.doorbell) cursor.waiter.poll(watch, it.failed, 0);
        if (it.is_ready && move.len) {
            u64 slot = channel.slots + ((u64)cursor.slot << channel.slot_shift);
            if (channel.is_relayed && !channel.sends) slot = word(own + ARRIVAL);
            it.places[channel.sends] = reach(slot, move.len);
            it.places[!channel.sends] = reach(message.address + offset, move.len);
        }
    }
    __syncthreads();
    if (!it.is_ready) return false;
    if (channel.is_wide()) return move_counted(it, cursor, move), true;
    // The flag must be down before the peer can raise it again. A sender has its fence below.
    FROM_THREAD(THREADS - WARP, index, 1) {
        flag(awaited) = 0;
        if (!channel.sends) fence();
    }
    // A thread for each half of the stamp, since one thread's reads of a line would take turns.
    FROM_THREAD(THREADS - 2 * WARP, index, 2) {
        const Packet half = index ? Packet{message.len, move.len} : Packet{message.tag, 0};
        if (channel.sends) {
            store_line(theirs + index * PACKET, half);
        } else if (load_line(own + index * PACKET).low != half.low && atomicAdd(&it.mismatches, 1u) == 0) {
            leave_evidence(it.batch.evidence, channel.member, {message.tag, 0, message.len}, stamp_at(own));
            word(it.batch.abort_flag) = it.failed = 1;
        }
    }
    Copy::run(move, threadIdx.x * PACKET, THREADS * PACKET);
    __syncthreads();
    if (threadIdx.x == 0 && !it.failed) {
        if (channel.sends) fence();
        flag(theirs + (channel.sends ? FULL : EMPTY)) = 1;
        cursor.lap++, it.settle(cursor);
    }
    let_go();
    return true;
}

INLINE void copy_to_self(Exchange &it) {
    const Batch &batch = it.batch;
    // The last blocks have the least else to do.
    u64 start = (u64)(gridDim.x - 1 - blockIdx.x) * TILE;
    if (start >= batch.copy_len) return;
    __syncthreads();
    if (threadIdx.x == 0) it.places[0] = reach(batch.copy_from, batch.copy_len), it.places[1] = reach(batch.copy_to, batch.copy_len);
    __syncthreads();
#pragma unroll 1
    for (u32 own = threadIdx.x * PACKET; own < TILE; own += THREADS * PACKET)
        Copy::run({batch.copy_len, 1, 2, it.places, nullptr}, start + own, (u64)gridDim.x * TILE);
}

// The last block to end poisons every receive if any has failed.
INLINE void end(Exchange &it, bool is_unfinished) {
    const Batch &batch = it.batch;
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && is_last_block(batch.ended_blocks, it.failed, is_unfinished))) return;
    if (it.failed && threadIdx.x == 0) word(batch.has_failed) = 1;
    if (batch.doorbell) {
        if (threadIdx.x == 0) flag(batch.doorbell) = it.failed || !is_unfinished;
        return;
    }
    if (it.failed) {
        poison(batch.copy_to, batch.copy_len);
        for (u32 index = 0; index < batch.channel_count; index++) {
            const Channel &channel = it.channel(index);
            for (u32 at = channel.first; at < channel.end && !channel.sends; at++)
                poison(it.message(at).address, it.message(at).len);
        }
        __syncthreads();
    }
    const u64 *leaves = (const u64 *)&it.message(batch.message_count);
    FROM_THREAD(0, index, batch.leave_count) fence(), word(leaves[2 * index]) = leaves[2 * index + 1];
}

INLINE void run_batch(const Batch &parameter) {
    __shared__ Exchange it;
    // Host memory is slow to answer, so the answer is not looked at until the end.
    u64 aborted = 0;
    if (blockIdx.x == 0) FROM_THREAD(THREADS - 3 * WARP, index, 1) aborted = word(parameter.abort_flag);
    FROM_THREAD(THREADS - WARP, index, 1) it.failed = word(parameter.has_failed), it.mismatches = 0;
    copy_parameter(it.batch, parameter);
    __syncthreads();
    // A block's slots lie together, so that some blocks send while others receive.
    auto first_of = [&](u32 block) { return (it.batch.cursor_count * block + gridDim.x - 1) / gridDim.x; };
    const u32 first = first_of(blockIdx.x), count = first_of(blockIdx.x + 1) - first;
    FROM_THREAD(0, index, count) {
        u32 channel = 0, slot = first + index;
        while (slot >= it.channel(channel).used) slot -= it.channel(channel++).used;
        Cursor &cursor = it.cursors[index];
        cursor = {{}, 0, (u8)channel, (u8)slot, (u8)it.channel(channel).first};
        if (it.batch.resumes) {
            u64 position = word(it.awaited(cursor) + POSITION);
            cursor.lap = position >> 8, cursor.message = position;
            // The mark must be gone before the flag is lowered.
            flag(it.awaited(cursor) + MARK) = 0, fence();
        }
        it.settle(cursor);
    }
    bool has_copied = it.batch.resumes, is_unfinished = true;
    while (is_unfinished) {
        bool has_moved = is_unfinished = false, has_waited_long = false;
        for (u32 index = 0; index < count; index++) {
            Cursor &cursor = it.cursors[index];
            __syncthreads();
            bool is_over = it.failed || cursor.message == it.channel(cursor.channel).end;
            has_waited_long |= cursor.waiter.marked;
            __syncthreads();
            if (!is_over) is_unfinished = true, has_moved |= move_chunk(it, cursor);
        }
        if (!has_copied) copy_to_self(it), has_copied = true;
        if (!has_moved && it.batch.doorbell) break;
        if (!has_moved && has_waited_long) pause();
    }
    __syncthreads();
    FROM_THREAD(0, index, count) {
        Cursor &cursor = it.cursors[index];
        cursor.waiter.end({{}, it.channel(cursor.channel).mark});
        if (!it.batch.doorbell) continue;
        word(it.awaited(cursor) + POSITION) = (u64)cursor.lap << 8 | cursor.message;
        if (cursor.message < it.channel(cursor.channel).end) word(it.awaited(cursor) + MARK) = it.batch.marking;
    }
    if (aborted) it.failed = 1;
    end(it, is_unfinished);
}
