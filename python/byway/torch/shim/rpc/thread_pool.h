// The agent's threads. One at a time *leads*: it waits for messages. When it has made a job of one it
// runs that itself and another takes the lead, so no message waits for a thread to wake. While jobs
// are brief that would cost more than they do, so a *sentry* only looks now and then for a vacancy.
//
// Requests and all other jobs each have `size` threads, so a reply is never held up by requests.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>

#include "../basics.h"

namespace byway {

class ThreadPool : public std::enable_shared_from_this<ThreadPool> {
public:
    using Job = std::function<void()>;

    explicit ThreadPool(size_t size) : size(size) {}

    const size_t size;

    // `lead` is called over and over, until the stop.
    void start(Job lead) {
        std::lock_guard lock(mutex_);
        lead_ = std::move(lead);
        summon();
    }

    void submit(Job job, bool isRequest) {
        std::lock_guard lock(mutex_);
        queues_[isRequest].jobs.push_back(std::move(job));
        if (leader_ != std::this_thread::get_id()) summon();
    }

    // For a job that is going to wait for a message.
    void relieve() {
        if (!isOwnThread()) return;
        std::lock_guard lock(mutex_);
        if (needsLeader()) summon();
    }

    // Requests that have not begun are dropped. The leader has to be woken by other means.
    void stop() {
        std::deque<Job> dropped;
        std::lock_guard lock(mutex_);
        stopping_ = true;
        dropped.swap(queues_[true].jobs);
        news_.notify_all();
    }

    bool hasLeader() {
        std::lock_guard lock(mutex_);
        return leader_ != std::thread::id();
    }

    // Whether all its threads have ended, but for the caller.
    bool hasEnded() const { return threads_ == isOwnThread(); }
    bool isOwnThread() const { return own == this; }

    size_t freeForRequests() {
        std::lock_guard lock(mutex_);
        return size - queues_[true].running;
    }

private:
    struct Queue {
        std::deque<Job> jobs;
        size_t running = 0;
    };

    static constexpr auto BRIEF = 300us, ROUND = 1000us;
    static inline thread_local ThreadPool* own = nullptr;
    std::mutex mutex_;
    std::condition_variable news_;
    Job lead_;
    Queue queues_[2];
    std::thread::id leader_;
    std::atomic<size_t> threads_{0};
    size_t idle_ = 0, summoned_ = 0, hired_ = 0, begun_ = 0;
    bool stopping_ = false, hasSentry_ = false;

    Queue* ready() {
        for (auto& queue : queues_) {
            if (!queue.jobs.empty() && queue.running < size && !(stopping_ && &queue != queues_)) return &queue;
        }
        return nullptr;
    }

    bool needsLeader() const { return leader_ == std::thread::id() && !stopping_; }

    void summon() {
        if (idle_ > 0 && !stopping_) {
            idle_--;
            summoned_++;
            news_.notify_one();
        } else if (hired_ <= 2 * size) {
            std::thread([self = shared_from_this()] {
                pthread_setname_np(pthread_self(), "byway-rpc");
                own = self.get();
                self->run();
                self->threads_--;
            }).detach();
            hired_++;
            threads_++;
        }
    }

    void run() {
        std::unique_lock lock(mutex_);
        for (bool isBrisk = false;;) {
            if (auto* queue = ready()) {
                auto job = std::move(queue->jobs.front());
                queue->jobs.pop_front();
                queue->running++;
                begun_++;
                if ((needsLeader() && !hasSentry_) || ready()) summon();
                lock.unlock();
                auto began = Clock::now();
                std::exchange(job, nullptr)();
                isBrisk = Clock::now() - began < BRIEF;
                lock.lock();
                queue->running--;
            } else if (needsLeader()) {
                leader_ = std::this_thread::get_id();
                lock.unlock();
                lead_();
                lock.lock();
                leader_ = {};
            } else if (stopping_) {
                hired_--;
                return;
            } else {
                auto isCalled = [&] { return summoned_ > 0 || stopping_; };
                idle_++;
                if (isBrisk && !hasSentry_) {
                    // While new jobs begin, the thread that has left the vacancy comes back to it by itself.
                    hasSentry_ = true;
                    for (size_t before = begun_; !news_.wait_for(lock, ROUND, isCalled);) {
                        if (std::exchange(before, begun_) == begun_) break;
                    }
                    hasSentry_ = isBrisk = false;
                } else {
                    news_.wait(lock, isCalled);
                }
                summoned_ > 0 ? summoned_-- : idle_--;
            }
        }
    }
};

}  // namespace byway
