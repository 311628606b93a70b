// What the kernels that wait for other ranks by spinning have in common.

// Shares out a few items among the threads from `first` on, so that other warps can do other things.
#define FROM_THREAD(first, index, count) \
    for (u32 index = (threadIdx.x - (first)) % THREADS; (int)index < (int)(count); index += THREADS)

// A *line* is 16 bytes, in each half of which 4 bytes of data are followed by a flag. A half arrives whole.
INLINE void put_line(u64 address, u64 data, u64 flag) {
    store_line(address, {(u32)data | flag, data >> 32 | flag});
}

// The flag in the lines of a call. It repeats, so old lines are cleared, twice as often. Once as often would
// be too late for a reader that begins a call while the writer is still clearing at the end of the one before.
enum { FLAG_PERIOD = 1 << 17, CLEARING_PERIOD = FLAG_PERIOD / 2 };
INLINE u64 line_flag(u64 call) { return (FLAG_PERIOD | call % FLAG_PERIOD) << 32; }

INLINE bool has_arrived(Packet line, u64 flag) { return ((line.low ^ flag) | (line.high ^ flag)) >> 32 == 0; }
INLINE u64 data_of(Packet line) { return (u32)line.low | line.high << 32; }

// A packet is two lines, or one if it has only 8 bytes. Those of 8 packets lie together, so that a warp writes
// whole cache lines. This is where the first line of the packet at `at` is, and the second is `NEXT_LINE` further.
enum { NEXT_LINE = 128 };
INLINE u64 line_offset(u64 at) { return at / NEXT_LINE * 2 * NEXT_LINE + at % NEXT_LINE; }

INLINE void put_packet(u64 line, Packet packet, u32 len, u64 flag) {
    put_line(line, packet.low, flag);
    if (len > 8) put_line(line + NEXT_LINE, packet.high, flag);
}

// Where a long wait and the host meet. `marks.rs` has the host's side.
struct Watch {
    // This rank's own, and the one that all share.
    u64 abort_flags[2];
    // Three words for each thing that can be waited for.
    u64 marks;
};

enum Mark { WAITING = 0, HAS_ENDED = 8, IS_MISSED = 16, MARK_LEN = 32 };

// One thread's wait. It touches host memory only once in `PATIENCE` polls.
struct Waiter {
    u32 polls;
    // One more than what it has marked, and whether the host had then said that that rank has ended.
    u16 marked, had_ended;

    // After a poll in vain.
    INLINE void poll(const Watch &watch, volatile u32 &failed, u32 awaited) {
        if (++polls % PATIENCE == 0) {
            u64 mark = watch.marks + awaited * MARK_LEN;
            if (marked != awaited + 1) {
                end(watch);
                word(mark + WAITING) = FRESH_MARK, marked = awaited + 1, had_ended = 0;
            }
            // Another thread may have cleared it.
            flag(mark + WAITING) = 1;
            if (had_ended) flag(mark + IS_MISSED) = 1;
            had_ended = flag(mark + HAS_ENDED);
            if (word(watch.abort_flags[0]) | word(watch.abort_flags[1])) failed = 1;
        }
    }

    // Likewise, and returns whether to poll again.
    INLINE bool goes_on(const Watch &watch, volatile u32 &failed, u32 awaited) {
        poll(watch, failed, awaited);
        if (marked) pause();
        return !failed;
    }

    INLINE void end(const Watch &watch) {
        if (marked) flag(watch.marks + (marked - 1) * MARK_LEN + WAITING) = 0;
    }
};

// For one thread of each block. The last block also learns whether any has failed, or has left work undone.
INLINE bool is_last_block(u64 counter, volatile u32 &failed, bool &is_unfinished) {
    if (gridDim.x == 1) return true;
    local_fence();
    u32 before = atomicAdd((u32 *)reach(counter, 4), 1u + (failed ? 1 << 8 : 0) + (is_unfinished ? 1 << 16 : 0));
    if ((u8)before != gridDim.x - 1) return false;
    flag(counter) = 0;
    if ((u8)(before >> 8)) failed = 1;
    if (failed) local_fence();
    is_unfinished |= before >> 16 != 0;
    return true;
}

INLINE bool is_last_block(u64 counter, volatile u32 &failed) {
    bool is_unfinished = false;
    return is_last_block(counter, failed, is_unfinished);
}

// For all the threads of one block.
INLINE void poison(u64 address, u64 len) {
    if (!len) return;
    u8 *to = reach(address, len);
    u64 skew = address % PACKET;
#pragma unroll 1
    for (u64 at = threadIdx.x * PACKET; at < skew + len; at += THREADS * PACKET) {
        u64 start = at ? at - skew : 0, end = at + PACKET - skew < len ? at + PACKET - skew : len;
        if (end - start == PACKET) store_aligned(to + start, {~0ull, ~0ull});
        else store_bytes(to + start, end - start, {~0ull, ~0ull});
    }
}

// One read by each thread, where looking things up in the parameter would be several in turn.
template <class Parameter> INLINE void copy_parameter(Parameter &to, const Parameter &from) {
    FROM_THREAD(0, index, sizeof from / 8) ((u64 *)&to)[index] = load_parameter((const u64 *)&from + index);
}
