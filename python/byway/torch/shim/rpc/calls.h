// The calls that a worker has made, and for which it has no answer yet.
#pragma once

#include <map>
#include <unordered_map>

#include "../basics.h"

namespace byway {

class Calls {
public:
    struct Call {
        FuturePtr future;
        size_t peer;
        Milliseconds timeout;
        Clock::time_point deadline;
    };

    // How many have been made, and how many have yet to run their callbacks.
    std::atomic<int64_t> made{0}, open{0};

    // Returns whether `nextLook` has become earlier. A timeout of zero is none.
    bool add(int64_t id, FuturePtr future, size_t peer, Milliseconds timeout) {
        auto deadline = timeout > 0ms ? after(timeout) : Clock::time_point::max();
        std::lock_guard lock(mutex_);
        TORCH_CHECK(!closed_, "byway: RPC is no longer running on this worker");
        calls_.emplace(id, Call{std::move(future), peer, timeout, deadline});
        open++;
        return deadline < nextLook_ && (nextLook_ = deadline, true);
    }

    std::optional<Call> take(int64_t id, size_t peer) {
        std::lock_guard lock(mutex_);
        auto found = calls_.find(id);
        if (found == calls_.end() || found->second.peer != peer) return std::nullopt;
        return std::move(calls_.extract(found).mapped());
    }

    std::vector<Call> takeFor(size_t peer) {
        std::lock_guard lock(mutex_);
        return takeIf([&](const Call& call) { return call.peer == peer; });
    }

    std::vector<Call> takeAll() {
        std::lock_guard lock(mutex_);
        return takeIf([](const Call&) { return true; });
    }

    std::vector<Call> takeOverdue() {
        auto now = Clock::now();
        std::lock_guard lock(mutex_);
        if (now < nextLook_) return {};
        auto overdue = takeIf([&](const Call& call) { return call.deadline <= now; });
        nextLook_ = Clock::time_point::max();
        for (auto& [id, call] : calls_) nextLook_ = std::min(nextLook_, call.deadline);
        return overdue;
    }

    std::vector<Call> close() {
        std::lock_guard lock(mutex_);
        closed_ = true;
        return takeIf([](const Call&) { return true; });
    }

    // No call is overdue before this.
    Clock::time_point nextLook() {
        std::lock_guard lock(mutex_);
        return nextLook_;
    }

private:
    std::mutex mutex_;
    std::unordered_map<int64_t, Call> calls_;
    Clock::time_point nextLook_ = Clock::time_point::max();
    bool closed_ = false;

    template <class Test>
    std::vector<Call> takeIf(Test test) {
        std::vector<Call> taken;
        for (auto next = calls_.begin(); next != calls_.end();) {
            auto one = next++;
            if (test(one->second)) taken.push_back(std::move(calls_.extract(one).mapped()));
        }
        return taken;
    }
};

}  // namespace byway
