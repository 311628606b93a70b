// A process group's latest collectives, for PyTorch's flight recorder. PyTorch does not export the functions
// that add to its own, so `_recorder.py` merges these into its dumps.
#pragma once

#include <cstdlib>
#include <deque>
#include <mutex>

#include "plan.h"

namespace byway {

class Trace {
public:
    // A call's number, name, time in nanoseconds, element type and elements in and out, whether it is on a
    // stream, and whether it is known to have ended well.
    using Entry = std::tuple<uint64_t, std::string, int64_t, std::string, size_t, size_t, bool, bool>;

    void add(const Plan& plan, uint64_t number) {
        static const size_t capacity = configuredCapacity();
        if (capacity == 0) return;
        Call call{number, plan.name, std::chrono::system_clock::now(), at::kByte, 0, 0, plan.device.is_cuda()};
        if (!plan.lent.empty()) call.type = plan.lent[0].scalar_type();
        for (auto& step : plan.steps) {
            call.bytesIn += step.call.in_place ? step.call.output.len : step.call.input.len;
            call.bytesOut += step.call.output.len;
        }
        std::lock_guard lock(mutex_);
        if (calls_.size() == capacity) calls_.pop_front();
        calls_.push_back(call);
    }

    // The calls on the host, or those on streams, have ended well up to this one.
    void noteEnded(bool onStream, uint64_t number) {
        auto& ended = ended_[onStream];
        if (ended.load(std::memory_order_relaxed) < number) ended.store(number, std::memory_order_relaxed);
    }

    std::vector<Entry> entries() {
        std::vector<Entry> entries;
        std::lock_guard lock(mutex_);
        for (auto& it : calls_) {
            auto time = std::chrono::duration_cast<std::chrono::nanoseconds>(it.time.time_since_epoch());
            size_t unit = c10::elementSize(it.type);
            entries.emplace_back(it.number, it.name, time.count(), c10::toString(it.type), it.bytesIn / unit,
                                 it.bytesOut / unit, it.onStream, it.number <= ended_[it.onStream]);
        }
        return entries;
    }

private:
    struct Call {
        uint64_t number;
        const char* name;
        std::chrono::system_clock::time_point time;
        at::ScalarType type;
        size_t bytesIn, bytesOut;
        bool onStream;
    };

    std::mutex mutex_;
    std::deque<Call> calls_;
    std::atomic<uint64_t> ended_[2]{};

    static size_t configuredCapacity() {
        for (auto* name : {"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}) {
            if (auto* value = std::getenv(name)) return std::max(std::atol(value), 0L);
        }
        return 2000;
    }
};

}  // namespace byway
