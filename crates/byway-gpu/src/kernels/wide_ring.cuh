// A chunk through a wide ring. Its two flags count the slot's chunks, so nobody lowers one, and a short message
// goes as lines, so nobody fences. `pair.rs` lays the memory out.

// After the flag that an end waits for: its own count. One read then brings both.
enum { COUNT = 12 };
// The longest message that goes as lines. They follow the ring's slots.
enum { SHORT = 16 << 10 };

INLINE bool is_counted_ready(const Channel &channel, u64 awaited, u32 &count) {
    Packet line = load_line(awaited);
    count = line.high >> 32;
    return ((u32)line.low == count) == channel.sends;
}

// The sender has written the line, or is about to, unless the ranks disagree or it has died.
INLINE u64 await_line(Exchange &it, const Channel &channel, u64 address, Packet line) {
    Waiter waiter = {};
    while (!has_arrived(line, line_flag(it.count)) && waiter.goes_on(it.watch(channel), it.failed, 0)) line = load_line(address);
    waiter.end(it.watch(channel));
    return data_of(line);
}

// The stamp is a line for the tag and one for the length.
INLINE void check_stamp(Exchange &it, const Channel &channel, const Message &message, u64 own, u32 index) {
    auto read = [&](u32 index) { return await_line(it, channel, own + index * PACKET, load_line(own + index * PACKET)); };
    if (read(index) == (index ? message.len : message.tag) || it.failed || atomicAdd(&it.mismatches, 1u)) return;
    leave_evidence(it.batch.evidence, channel.member, {message.tag, 0, message.len}, {read(0), 0, read(1)});
    word(it.batch.abort_flag) = it.failed = 1;
}

INLINE void move_lines(Exchange &it, const Channel &channel, const Move &move, u64 lines) {
#pragma unroll 1
    for (u32 at = threadIdx.x * PACKET; at < move.len; at += THREADS * PACKET) {
        const u64 line = lines + line_offset(at), last = line + (move.part(at) > 8 ? NEXT_LINE : 0);
        if (channel.sends) {
            put_packet(line, load(move.places[0] + at, move.part(at)), move.part(at), line_flag(it.count));
        } else {
            Packet low = load_line(line), high = last == line ? low : load_line(last);
            store(move.places[1] + at, move.part(at), {await_line(it, channel, line, low), await_line(it, channel, last, high)});
        }
    }
}

// All the block's threads call it, once the slot is ready.
INLINE void move_counted(Exchange &it, Cursor &cursor, const Move &move) {
    const Channel &channel = it.channel(cursor.channel);
    const Message &message = it.message(cursor.message);
    const u64 own = channel.awaited + cursor.slot * CONTROL, theirs = channel.raised + cursor.slot * CONTROL;
    const u64 lines = channel.slots + ((u64)MOST_SLOTS << channel.slot_shift);
    const bool is_short = message.len <= SHORT, is_announced_first = is_short && channel.sends;
    if (channel.sends && cursor.slot == 0 && it.count % CLEARING_PERIOD == CLEARING_PERIOD - 1) {
#pragma unroll 1
        for (u32 at = threadIdx.x * PACKET; at < 2 * SHORT; at += THREADS * PACKET) store_line(lines + at, {0, 0});
        __syncthreads();
    }
    FROM_THREAD(THREADS - WARP, index, is_announced_first) flag(theirs + FULL) = it.count + 1;
    FROM_THREAD(THREADS - 2 * WARP, index, 2) {
        if (channel.sends) put_line(theirs + index * PACKET, index ? message.len : message.tag, line_flag(it.count));
        else check_stamp(it, channel, message, own, index);
    }
    if (is_short) move_lines(it, channel, move, lines);
    else Copy::run(move, threadIdx.x * PACKET, THREADS * PACKET);
    __syncthreads();
    if (threadIdx.x == 0 && !it.failed) {
        if (channel.sends && !is_short) fence();
        if (!is_announced_first) flag(theirs + (channel.sends ? FULL : EMPTY)) = it.count + 1;
        flag(it.awaited(cursor) + COUNT) = it.count + 1;
        cursor.lap++, it.settle(cursor);
    }
    let_go();
}
