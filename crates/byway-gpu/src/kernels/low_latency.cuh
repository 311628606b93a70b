// A mesh's low-latency protocol: a lane's one chunk of each transfer, as lines with a flag in them.

INLINE u64 line_at(const Status &block, u64 operand, u64 at) {
    return address_of(operand) + block.calls % 2 * LINES_LEN + line_offset(at);
}

INLINE void run_line(Shared &block, const Transfer &transfer, u64 at, u32 len) {
    const Collective &plan = block.plan;
    const u64 *operands = plan.operands + transfer.first, flag = line_flag(block.calls);
    Sum sum = {};
    Packet result;
#pragma unroll 1
    for (u32 first = 0; first < transfer.sources; first += AT_ONCE) {
        Packet lows[AT_ONCE], highs[AT_ONCE];
        Waiter waiter = {};
        for (u32 missing = 0; missing != MEMBERS;) {
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; i++) {
                if (first + i >= transfer.sources) break;
                u64 operand = operands[first + i];
                if (memory_of(operand) == USER) {
                    lows[i] = load(reach(address_of(operand) + at, len), len);
                } else {
                    u64 line = line_at(block, operand, at);
                    lows[i] = load_line(line), highs[i] = len > 8 ? load_line(line + NEXT_LINE) : Packet{flag, flag};
                }
            }
            missing = MEMBERS;
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; i++) {
                if (first + i >= transfer.sources) break;
                u64 operand = operands[first + i];
                if (memory_of(operand) == USER) continue;
                if (!has_arrived(lows[i], flag) || !has_arrived(highs[i], flag)) missing = number_of(operand);
                lows[i] = {data_of(lows[i]), data_of(highs[i])};
            }
            if (missing != MEMBERS && !waiter.goes_on(plan.watch, block.failed, missing)) return waiter.end(plan.watch);
        }
        waiter.end(plan.watch);
        result = lows[0];
        if (transfer.work == COPY) break;
#pragma unroll 1
        for (u32 source = first; source < first + AT_ONCE && source < transfer.sources; source++) {
            add(sum, plan, source == 0, lows[0], operands[source]);
#pragma unroll
            for (u32 i = 1; i < AT_ONCE; i++) lows[i - 1] = lows[i];
        }
    }
    if (transfer.work != COPY) result = result_of(sum, plan, transfer.work);
#pragma unroll 1
    for (u32 target = transfer.sources; target < transfer.sources + transfer.targets; target++) {
        if (memory_of(operands[target]) == USER) {
            store(reach(address_of(operands[target]) + at, len), len, result);
        } else {
            put_packet(line_at(block, operands[target], at), result, len, flag);
        }
    }
}

INLINE void run_low_latency(Shared &block, u32 lane) {
    const Collective &plan = block.plan;
    u32 index = 0;
#pragma unroll 1
    for (u32 stage = 0; stage < plan.rounds; stage++) {
        // In place, a later stage overwrites what an earlier one reads.
        if (stage) __syncthreads();
        if (stage == 1 && lane == 0) check_headers(plan, block);
#pragma unroll 1
        for (; index < plan.transfer_count && plan.transfers[index].stage == stage; index++) {
            const Transfer &transfer = plan.transfers[index];
            u32 len = part_of(plan, transfer, lane), thread = (threadIdx.x - transfer.first_warp * WARP) % THREADS;
#pragma unroll 1
            for (u32 at = thread * PACKET; at < len && !block.failed; at += THREADS * PACKET)
                run_line(block, transfer, lane * plan.chunk + at, len - at < PACKET ? len - at : PACKET);
        }
    }
}
