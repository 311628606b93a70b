// Threads that see tasks to their end where no caller does: for a future, or after the Work was dropped.
//
// One thread at a time watches, and it runs the callbacks of what ends, so they run in order. A
// callback may wait for another future, so a second thread stands by. It takes over at once for
// what a callback has begun, and otherwise after a while.
#pragma once

#include <condition_variable>

#include "task.h"

namespace byway {

class Finisher : public std::enable_shared_from_this<Finisher> {
public:
    // In the whole process.
    static inline std::atomic<int> threads{0};

    void add(std::shared_ptr<Task> task) {
        task->arm();
        std::unique_lock lock(mutex_);
        entries_.push_back({std::move(task), isFinisher});
        if (!watching_) return idle_ ? news_.notify_one() : hire();
        bell_ = true;
        auto group = watched_.lock();
        lock.unlock();
        if (group) engine->wake_all(group.get());
    }

    // Idle threads end now.
    void dismiss() {
        std::lock_guard lock(mutex_);
        dismissed_ = true;
        news_.notify_all();
    }

private:
    static constexpr auto RELIEF = 100ms, LINGER = 1000ms;
    static inline thread_local bool isFinisher = false;

    struct Entry {
        std::shared_ptr<Task> task;
        bool isNested;
    };

    std::mutex mutex_;
    std::condition_variable news_;
    std::vector<Entry> entries_;
    std::weak_ptr<table::Group> watched_;
    std::atomic<bool> bell_{false};
    bool watching_ = false, dismissed_ = false;
    int idle_ = 0, inCallbacks_ = 0;
    Clock::time_point lastEnd_;

    void hire() {
        std::thread([self = shared_from_this()]() mutable {
            pthread_setname_np(pthread_self(), "byway-finish");
            isFinisher = true;
            std::exchange(self, nullptr)->run();
            threads--;
        }).detach();
        threads++;
        idle_++;
    }

    bool mayWatch() const {
        if (watching_ || entries_.empty()) return false;
        return inCallbacks_ == 0 || Clock::now() - lastEnd_ >= RELIEF ||
               std::any_of(entries_.begin(), entries_.end(), [](auto& it) { return it.isNested; });
    }

    void run() {
        std::unique_lock lock(mutex_);
        for (auto since = Clock::now();;) {
            if (!mayWatch()) {
                bool spare = entries_.empty() || watching_ || idle_ > 1;
                if (spare && (dismissed_ || Clock::now() - since > LINGER)) break;
                news_.wait_for(lock, RELIEF);
                continue;
            }
            idle_--;
            watching_ = true;
            auto task = watch(lock);
            watching_ = false;
            inCallbacks_++;
            lastEnd_ = Clock::now();
            if (idle_ == 0 && !entries_.empty()) hire();
            lock.unlock();
            std::exchange(task, nullptr)->announce();
            lock.lock();
            inCallbacks_--;
            idle_++;
            since = Clock::now();
        }
        idle_--;
    }

    // Takes out the first task that ends. Only the watcher removes entries.
    std::shared_ptr<Task> watch(std::unique_lock<std::mutex>& lock) {
        for (;;) {
            Watchlist list;
            bell_ = false;
            for (size_t at = 0; at < entries_.size(); at++) {
                Task* task = entries_[at].task.get();
                lock.unlock();
                bool ended = task->advance(list);
                if (ended) list = {};
                lock.lock();
                if (!ended) continue;
                auto taken = std::move(entries_[at].task);
                entries_.erase(entries_.begin() + at);
                return taken;
            }
            watched_ = list.group;
            lock.unlock();
            list.wait(&bell_);
            list = {};
            lock.lock();
        }
    }
};

}  // namespace byway
