// A process group's life: it runs plans, remembers what is under way, and leaves in good order.
#pragma once

#include "streams.h"

namespace byway {

class Team {
public:
    Team(Group group, Milliseconds timeout) : timeout(timeout), group_(std::move(group)) {}

    // BYWAY_TIMEOUT has a say in it.
    static Milliseconds chooseTimeout(Milliseconds asked) {
        return Milliseconds(engine->choose_timeout(std::max(asked, 0ms).count()));
    }

    std::atomic<Milliseconds> timeout;
    // Of its collectives.
    std::atomic<uint64_t> count{0};

    static std::shared_ptr<Team> make(Group group, Milliseconds timeout) {
        auto team = std::make_shared<Team>(std::move(group), timeout);
        std::lock_guard lock(everyone->mutex);
        remember(everyone->teams, team);
        return team;
    }

    Group group() {
        checkLineage(lineage_);
        std::lock_guard lock(mutex_);
        if (!group_) raise(backendError(absence_));
        return group_;
    }

    bool hasGroup() { return take(false) != nullptr; }

    // Its group is being replaced. The other ranks may still be ending their last call, so they are told only
    // if this one has work under way.
    void retire() {
        auto group = take(true);
        std::unique_lock lock(mutex_);
        absence_ = "the process group has no ranks until reconfigure has succeeded";
        lock.unlock();
        if (!group) return;
        Detached detached;
        auto tasks = underWay();
        bool isIdle = std::all_of(tasks.begin(), tasks.end(), [](auto& task) { return task->test(); });
        if (!isIdle || engine->is_enqueued(group.get(), true)) engine->abort(group.get());
        for (auto& task : tasks) {
            if (!task->test()) task->giveUp("its process group was reconfigured");
        }
        finisher_->dismiss();
    }

    bool isOwn() const { return lineage_ == lineage; }

    // That of the group's first call on a stream. The engine can use no other.
    std::optional<at::Device> gpu() { return streams_.device(); }

    // PyTorch describes a group only after making its backend, so the name comes with the first call.
    void name(const std::string& description, const std::string& id) {
        if (isNamed_.load(std::memory_order_relaxed) || description.empty()) return;
        engine->set_name(group().get(), (description == "undefined" ? id : description).c_str());
        isNamed_ = true;
    }

    std::vector<Trace::Entry> trace() {
        if (auto group = take(false)) noteEndedStreams(group, count);
        return isOwn() ? trace_->entries() : std::vector<Trace::Entry>();
    }

    // A negative `limit` is the group's timeout.
    WorkPtr run(Plan plan, bool async, Milliseconds limit) {
        bool isMessage = !plan.messages.empty();
        // A message on a stream is taken in order, so one with a tag or no source is the host's.
        bool onStream = plan.device.is_cuda() && (!isMessage || plan.messages[0].tag == 0);
        auto group = this->group();
        uint64_t number = isMessage ? count.load() : ++count;
        if (!isMessage) {
            if (onStream) noteEndedStreams(group, number - 1);
            trace_->add(plan, number);
        }
        if (onStream && isMessage && isCoalescing_) {
            std::lock_guard lock(mutex_);
            batch_.absorb(plan);
            return c10::make_intrusive<JointWork>(std::vector<WorkPtr>(), plan.results, number);
        }
        auto work = onStream ? streams_.enqueue(group, plan, async, number)
                             : start(std::move(group), std::move(plan), async, limit, number);
        if (isCoalescing_) {
            std::lock_guard lock(mutex_);
            coalesced_.push_back(work);
        }
        return work;
    }

    // The engine ends the wait at the group's timeout.
    static void awaitStreams(const Group& group, bool orMessages) {
        pollUntil(Clock::time_point::max(), [&] { return !engine->is_enqueued(group.get(), orMessages); });
    }

    void startCoalescing() {
        takeCoalesced();
        isCoalescing_ = true;
    }

    WorkPtr endCoalescing() {
        auto [works, batch] = takeCoalesced();
        if (!batch.messages.empty()) works.push_back(streams_.enqueue(group(), batch, true, count));
        if (works.size() == 1) return works[0];
        Tensors results;
        for (auto& work : works) {
            for (auto& tensor : work->result()) results.push_back(tensor);
        }
        return c10::make_intrusive<JointWork>(std::move(works), std::move(results), count);
    }

    std::pair<std::vector<WorkPtr>, Plan> takeCoalesced() {
        std::lock_guard lock(mutex_);
        isCoalescing_ = false;
        return {std::exchange(coalesced_, {}), std::exchange(batch_, emptyBatch())};
    }

    void abort() {
        if (auto group = take(false)) engine->abort(group.get());
        close(false);
    }

    // If `inOrder`, what is under way first has its time. Other ranks may depend on it.
    void close(bool inOrder) {
        auto group = take(true);
        if (!group) return;
        Detached detached;
        auto tasks = underWay();
        std::exception_ptr interrupt;
        try {
            if (inOrder) outlast(group, tasks);
        } catch (const pybind11::error_already_set&) {
            interrupt = std::current_exception();
        }
        engine->leave(group.get(), !inOrder || interrupt);
        for (auto& task : tasks) {
            if (!task->test()) task->giveUp("its process group was destroyed");
        }
        finisher_->dismiss();
        raise(interrupt);
    }

    // For the exit. No thread of the shim's may be left to meet a finalised interpreter.
    static void closeAll(bool inOrder) {
        std::unique_lock lock(everyone->mutex);
        auto teams = everyone->teams;
        lock.unlock();
        std::exception_ptr interrupt;
        for (auto known = teams.rbegin(); known != teams.rend(); known++) {
            try {
                if (auto team = known->lock()) team->close(inOrder && !interrupt);
            } catch (const pybind11::error_already_set&) {
                interrupt = std::current_exception();
            }
        }
        pollUntil(after(5s), [] { return Finisher::threads <= 0; });
        raise(interrupt);
    }

    static void forgetAll() {
        lineage++;
        Finisher::threads = 0;
        everyone = new Everyone;
    }

private:
    struct Everyone {
        std::mutex mutex;
        std::vector<std::weak_ptr<Team>> teams;
    };
    static inline Everyone* everyone = new Everyone;

    const int lineage_ = lineage;
    std::mutex mutex_;
    Group group_;
    const char* absence_ = "the process group has been destroyed";
    std::vector<std::weak_ptr<Task>> tasks_;
    std::shared_ptr<Finisher> finisher_ = std::make_shared<Finisher>();
    Streams streams_;
    std::shared_ptr<Trace> trace_ = std::make_shared<Trace>();
    std::atomic<bool> isNamed_{false};
    std::atomic<bool> isCoalescing_{false};
    std::vector<WorkPtr> coalesced_;
    Plan batch_ = emptyBatch();

    static Plan emptyBatch() { return {c10d::OpType::COALESCED, "coalesced"}; }

    template <class T>
    static void remember(std::vector<std::weak_ptr<T>>& all, const std::shared_ptr<T>& one) {
        if (all.size() == all.capacity()) {
            all.erase(std::remove_if(all.begin(), all.end(), [](auto& it) { return it.expired(); }), all.end());
            all.reserve(2 * all.size() + 8);
        }
        all.push_back(one);
    }

    // The host sees only that all of them have.
    void noteEndedStreams(const Group& group, uint64_t number) {
        if (engine->is_enqueued(group.get(), false)) return;
        auto* failure = engine->check(group.get());
        failure ? engine->forget(failure) : trace_->noteEnded(true, number);
    }

    Group take(bool forGood) {
        if (!isOwn()) return nullptr;
        std::lock_guard lock(mutex_);
        return forGood ? std::exchange(group_, nullptr) : group_;
    }

    std::vector<std::shared_ptr<Task>> underWay() {
        std::vector<std::shared_ptr<Task>> tasks;
        std::lock_guard lock(mutex_);
        for (auto& known : tasks_) {
            if (auto task = known.lock()) tasks.push_back(std::move(task));
        }
        return tasks;
    }

    WorkPtr start(Group group, Plan plan, bool async, Milliseconds limit, uint64_t number) {
        std::vector<std::shared_ptr<Task>> earlier;
        if (plan.type == c10d::OpType::BARRIER) earlier = underWay();
        auto task = std::make_shared<Task>(std::move(group), std::move(plan), limit > 0ms ? limit : timeout.load(),
                                           std::move(earlier));
        if (task->isCollective()) task->follow(trace_, number);
        task->start();
        {
            std::lock_guard lock(mutex_);
            remember(tasks_, task);
        }
        auto work = c10::make_intrusive<HostWork>(task, finisher_, number);
        if (!async) {
            work->wait(kNoTimeout);
        } else if (task->type == c10d::OpType::SEND) {
            // A small one has ended, and then dropping it starts no thread.
            work->isCompleted();
        }
        return work;
    }

    void outlast(const Group& group, const std::vector<std::shared_ptr<Task>>& tasks) {
        Signals signals;
        table::Wait wait{nullptr, 0, 0, Signals::goOn, &signals, nullptr};
        engine->finish_sends(group.get(), &wait);
        raise(signals.raised);
        for (auto& task : tasks) {
            if (task->isCollective()) task->wait();
        }
        awaitStreams(group, true);
    }
};

}  // namespace byway
