// An operation whose end the host waits for. Any number of threads may, and the first to see it
// finishes it.
#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>

#include "trace.h"

namespace byway {

inline void synchronizeCurrentStream(at::Device device) {
    if (!device.is_cuda()) return;
    Detached detached;
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
}

inline FuturePtr futureOfTensors(at::Device device, std::vector<at::Device> devices = {}) {
    if (device.is_cuda()) devices.push_back(device);
    return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
}

class Task {
public:
    // The `earlier` collectives are finished along with this one.
    Task(Group group, Plan plan, Milliseconds timeout, std::vector<std::shared_ptr<Task>> earlier)
        : name(plan.name),
          type(plan.type),
          device(plan.device),
          results(plan.results),
          outlastsWaits_(plan.outlastsWaits && isCollective()),
          timeout_(timeout) {
        auto span = Span::open(name, plan.inputs);
        held_.emplace(Held{std::move(group), std::move(plan), std::move(span), std::move(earlier)});
    }

    ~Task() { finishAll(); }

    const char* const name;
    const c10d::OpType type;
    const at::Device device;
    const Tensors results;

    // It is to tell `trace` of its end.
    void follow(std::shared_ptr<Trace> trace, uint64_t number) {
        trace_ = std::move(trace);
        number_ = number;
    }

    void start() {
        auto& [group, plan, span, earlier] = *held_;
        synchronizeCurrentStream(device);
        operations_.reserve(plan.steps.size() + plan.messages.size());
        for (auto& step : plan.steps) {
            raise(errorOf(engine->start_collective(group.get(), step.ready(), &operations_.emplace_back()), name));
        }
        for (auto& message : plan.messages) {
            raise(errorOf(engine->start_message(group.get(), &message, &operations_.emplace_back()), name));
        }
    }

    bool isCollective() const { return type != c10d::OpType::SEND && !isReceive(); }
    bool isReceive() const { return type == c10d::OpType::RECV || type == c10d::OpType::RECVANYSOURCE; }

    // A timeout counts from when somebody begins to wait. Zero is the group's.
    void arm(Milliseconds timeout = {}) {
        std::lock_guard lock(mutex_);
        if (timeout <= 0ms) timeout = timeout_;
        if (auto deadline = after(timeout); deadline < deadline_) {
            deadline_ = deadline;
            allowed_ = timeout;
        }
    }

    // Returns whether it has ended, and otherwise adds to the list. It runs no callback.
    bool advance(Watchlist& list, bool poll = false) {
        std::lock_guard lock(mutex_);
        // They end in order, since they are a group's collectives or a single message.
        while (!error_ && next_ < operations_.size()) {
            if (uint64_t pending = engine->pending(operations_[next_], poll)) {
                if (Clock::now() >= deadline_) {
                    engine->expire(operations_[next_], allowed_.count());
                    deadline_ = Clock::time_point::max();
                }
                list.group = held_->group;
                list.operations.push_back(pending);
                list.deadline = std::min(list.deadline, deadline_);
                return false;
            }
            error_ = errorOf(engine->finish(operations_[next_++], &status_), name);
        }
        conclude();
        return true;
    }

    // After its end: lets go of its tensors and completes its future, which runs the callbacks.
    void announce() {
        std::unique_lock lock(mutex_);
        auto held = std::exchange(held_, std::nullopt);
        auto future = future_;
        lock.unlock();
        if (!held) return;
        held.reset();
        if (future) complete(future);
    }

    bool test() {
        Watchlist list;
        if (!advance(list, true)) return false;
        announce();
        return true;
    }

    void wait(Milliseconds timeout = {}) {
        Detached detached;
        bool endsOnlyTheWait = outlastsWaits_ && timeout > 0ms;
        auto end = endsOnlyTheWait ? after(timeout) : Clock::time_point::max();
        arm(endsOnlyTheWait ? 0ms : timeout);
        for (Watchlist list; !advance(list); list = {}) {
            if (Clock::now() >= end) {
                raise(backendError(c10::str("the wait for ", name, " timed out after ", timeout.count(),
                                            " ms. The call goes on until the group's own timeout")));
            }
            list.deadline = std::min(list.deadline, end);
            list.wait();
        }
        announce();
    }

    void giveUp(const char* why) {
        Detached detached;
        {
            std::lock_guard lock(mutex_);
            if (!ended_) error_ = backendError(c10::str(name, " was given up: ", why));
            conclude();
        }
        announce();
    }

    // The second result says whether somebody must now see the task to its end.
    std::pair<FuturePtr, bool> future() {
        std::unique_lock lock(mutex_);
        if (future_) return {future_, false};
        auto future = future_ = futureOfTensors(device);
        if (held_) return {future, true};
        lock.unlock();
        complete(future);
        return {future, false};
    }

    // Another thread may be between seeing the end and completing the future.
    void awaitFuture() {
        std::unique_lock lock(mutex_);
        auto future = future_;
        lock.unlock();
        if (!future) return;
        Detached detached;
        future->wait();
    }

    std::exception_ptr error() const {
        std::lock_guard lock(mutex_);
        return error_;
    }

    int source() const {
        std::lock_guard lock(mutex_);
        TORCH_CHECK(isReceive() && ended_ && !error_, "byway: only a receive that has succeeded has a source");
        return status_.peer;
    }

private:
    struct Held {
        Group group;
        Plan plan;
        std::unique_ptr<Span> span;
        std::vector<std::shared_ptr<Task>> earlier;
    };

    const bool outlastsWaits_;
    mutable std::mutex mutex_;
    std::optional<Held> held_;
    std::vector<table::Operation*> operations_;
    size_t next_ = 0;
    table::Status status_{};
    Milliseconds timeout_, allowed_{};
    Clock::time_point deadline_ = Clock::time_point::max();
    bool ended_ = false;
    std::exception_ptr error_;
    FuturePtr future_;
    std::shared_ptr<Trace> trace_;
    uint64_t number_ = 0;

    // Gives up those that are left.
    void finishAll() {
        for (; next_ < operations_.size(); next_++) {
            table::Status status{};
            if (!operations_[next_]) continue;
            if (auto* failure = engine->finish(operations_[next_], &status)) engine->forget(failure);
        }
    }

    void conclude() {
        if (std::exchange(ended_, true)) return;
        finishAll();
        if (error_) return;
        if (trace_) trace_->noteEnded(false, number_);
        try {
            auto& plan = held_->plan;
            size_t room = isReceive() ? plan.messages[0].buffer.len : 0;
            if (isReceive() && (plan.takesShorter ? status_.len > room : status_.len != room)) {
                raise(backendError(c10::str("rank ", status_.peer, " of the group sent ", status_.len,
                                            " bytes to a tensor of ", room)));
            }
            if (plan.copyBack() && device.is_cuda()) {
                c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
            }
            Watchlist none;
            for (auto& task : held_->earlier) task->advance(none);
        } catch (const std::exception&) {
            error_ = std::current_exception();
        }
    }

    void complete(const FuturePtr& future) const {
        error_ ? future->setError(error_) : future->markCompleted(results);
    }
};

}  // namespace byway
