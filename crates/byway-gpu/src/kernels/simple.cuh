// A mesh's simple protocol: a lane's chunks in rounds, each followed by a fence and a flag.

// What a warp moves with one load of each thread.
enum { ROW = WARP * PACKET };

#define EACH_ROW _Pragma("unroll") for (u32 row = 0; row < STREAMED; row++)

// Copies a thread's whole packets of `STREAMED` rows, at even addresses. The loads are all under way at once,
// which they would not be if each chose its alignment.
INLINE void copy_rows(u8 **places, u32 operands, u32 at) {
    Packet packets[STREAMED];
    const u8 *from = places[0] + at;
    if ((u64)from % PACKET == 0) {
        EACH_ROW packets[row] = load_aligned(from + row * ROW);
    } else if ((u64)from % 4 == 0) {
        EACH_ROW packets[row] = load_words(from + row * ROW);
    } else {
        EACH_ROW packets[row] = load_halves(from + row * ROW);
    }
#pragma unroll 1
    for (u32 target = 1; target < operands; target++) {
        u8 *to = places[target] + at;
        if ((u64)to % PACKET == 0) {
            EACH_ROW store_aligned(to + row * ROW, packets[row]);
        } else {
            EACH_ROW store(to + row * ROW, PACKET, packets[row]);
        }
    }
}

// A warp's share of a transfer's chunk: a *tile* at a time, in which a thread has about `STREAMED` loads.
INLINE void run_tiles(Shared &block, const Transfer &transfer, u32 len) {
    const Collective &plan = block.plan;
    u8 **places = block.places + transfer.first;
    const u32 sources = transfer.sources, operands = sources + transfer.targets;
    const u32 rows = sources == 1 ? STREAMED : sources == 2 ? STREAMED / 2 : sources <= 4 ? STREAMED / 4 : 1;
    const u32 warp = (threadIdx.x / WARP - transfer.first_warp) % (THREADS / WARP);
    u32 at = warp * rows * ROW + threadIdx.x % WARP * PACKET;
    if (at >= len) return;
    u64 misalignment = 0;
#pragma unroll 1
    for (u32 i = 0; i < operands; i++) misalignment |= (u64)places[i] % PACKET;
#pragma unroll 1
    for (; at < len; at += rows * THREADS * PACKET) {
        if (transfer.work == COPY && misalignment % 2 == 0 && at + (STREAMED - 1) * ROW + PACKET <= len) {
            copy_rows(places, operands, at);
            continue;
        }
        // Every source of the first row, then of the second, and so on. The loads run ahead of the sums.
        const u32 end = at + rows * ROW < len ? at + rows * ROW : len;
        u32 loading = at, loaded = 0, summing = at, summed = 0;
        // A mailbox has room for a whole packet, and is slow to read byte by byte.
        auto part = [&](u32 operand, u32 at) {
            bool is_whole = len - at >= PACKET || memory_of(plan.operands[transfer.first + operand]) != USER;
            return is_whole ? (u32)PACKET : len - at;
        };
        Packet packets[STREAMED];
        Sum sum = {};
        while (summing < end) {
#pragma unroll
            for (u32 i = 0; i < STREAMED; i++) {
                if (loading >= end) break;
                packets[i] = load(places[loaded] + loading, part(loaded, loading));
                if (++loaded == sources) loaded = 0, loading += ROW;
            }
#pragma unroll 1
            for (u32 i = 0; i < STREAMED && summing < end; i++) {
                Packet packet = packets[0];
#pragma unroll
                for (u32 j = 1; j < STREAMED; j++) packets[j - 1] = packets[j];
                if (transfer.work != COPY) {
                    add(sum, plan, summed == 0, packet, plan.operands[transfer.first + summed]);
                    if (++summed < sources) continue;
                    packet = result_of(sum, plan, transfer.work);
                }
#pragma unroll 1
                for (u32 target = sources; target < operands; target++)
                    store(places[target] + summing, part(target, summing), packet);
                summed = 0, summing += ROW;
            }
        }
    }
}

// A lane begins a round when the same lane of every other rank has ended the round before. So the half
// that it writes has been read, and the one that it reads has been written. The count of rounds goes on
// from call to call, so that a call's first round leaves alone the half that the last one may still be reading.
INLINE void run_simple(Shared &block, u32 lane) {
    const Collective &plan = block.plan;
#pragma unroll 1
    for (u32 round = 0; round < plan.rounds; round++) {
        const u64 count = block.rounds + round;
        auto chunk_of = [&](const Transfer &transfer) { return (u64)(round - transfer.stage) * plan.lanes + lane; };
        auto len_of = [&](const Transfer &transfer) {
            return round < transfer.stage ? 0 : part_of(plan, transfer, chunk_of(transfer));
        };
        __syncthreads();
        if (round) {
            FROM_THREAD(0, index, plan.peers) fence(), word(plan.outgoing[index] + FLAGS + lane * FLAG) = count;
            if (round == 1 && lane == 0) check_headers(plan, block);
            FROM_THREAD(WARP, index, plan.peers) {
                Waiter waiter = {};
                while (word(plan.incoming[index] + FLAGS + lane * FLAG) < count &&
                       waiter.goes_on(plan.watch, block.failed, index + (index >= plan.own))) {}
                waiter.end(plan.watch);
            }
        }
        let_go();
        FROM_THREAD(2 * WARP, index, plan.operand_count) {
            u64 operand = plan.operands[index], address = address_of(operand);
            const Transfer &transfer = plan.transfers[number_of(operand)];
            u32 half = (count + (index < transfer.first + transfer.sources)) % 2, len = len_of(transfer);
            if (memory_of(operand) == USER) address += chunk_of(transfer) * plan.chunk;
            else address += half * plan.halves[memory_of(operand)] + lane * plan.chunk;
            if (len) block.places[index] = reach(address, len);
        }
        __syncthreads();
        if (block.failed) return;
        // Half the warps go backwards, so that some write while others read.
        bool is_backwards = !plan.is_shifted && threadIdx.x / WARP % 2;
#pragma unroll 1
        for (u32 index = 0; index < plan.transfer_count; index++) {
            const Transfer &transfer = plan.transfers[is_backwards ? plan.transfer_count - 1 - index : index];
            run_tiles(block, transfer, len_of(transfer));
        }
    }
}
