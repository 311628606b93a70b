// The RpcAgent that stands in for TensorPipe's.
#pragma once

#include <torch/csrc/distributed/rpc/request_callback_impl.h>

#include "calls.h"
#include "thread_pool.h"
#include "post.h"

namespace byway {

// By the other worker's name.
using DeviceMaps = std::unordered_map<std::string, rpc::DeviceMap>;

class Agent : public rpc::RpcAgent, Post::Listener, public std::enable_shared_from_this<Agent> {
public:
    struct Settings {
        std::vector<std::string> names;
        size_t rank, threads;
        Milliseconds timeout;
        DeviceMaps forRequests, forResponses;
        std::vector<at::Device> devices;
    };

    Agent(Group group, Settings settings)
        : RpcAgent({settings.names.at(settings.rank), int64_t(settings.rank)},
                   std::make_unique<rpc::RequestCallbackImpl>(), settings.timeout),
          settings_(std::move(settings)),
          post_(std::move(group), settings_.rank, *this),
          pool_(std::make_shared<ThreadPool>(settings_.threads)) {
        for (auto& name : settings_.names) {
            ids_[name] = workers_.size();
            workers_.emplace_back(name, int64_t(workers_.size()));
        }
    }

    using RpcAgent::getWorkerInfo;

    const rpc::WorkerInfo& getWorkerInfo(const std::string& name) const override {
        auto found = ids_.find(name);
        TORCH_CHECK(found != ids_.end(), "byway: ", workerInfo_.name_, " could not find destination name ", name);
        return workers_[found->second];
    }

    const rpc::WorkerInfo& getWorkerInfo(rpc::worker_id_t id) const override {
        TORCH_CHECK(size_t(id) < workers_.size(), "byway: ", workerInfo_.name_, " could not find destination id ", id);
        return workers_[id];
    }

    std::vector<rpc::WorkerInfo> getWorkerInfos() const override { return workers_; }
    const std::vector<at::Device>& getDevices() const override { return settings_.devices; }
    rpc::DeviceMap getDeviceMap(const rpc::WorkerInfo& to) const override { return mapFor(settings_.forRequests, to); }

    FuturePtr send(const rpc::WorkerInfo& info, MessagePtr message, const float seconds,
                   const rpc::DeviceMap& map) override {
        checkLineage(lineage_);
        TORCH_CHECK(message->isRequest(), "byway: an agent's send takes only requests");
        auto& to = getWorkerInfo(info.id_);
        message->setId(calls_.made++);
        auto parcel = Parcel::pack(*message, to, map.empty() ? mapFor(settings_.forRequests, to) : map);
        auto future = c10::make_intrusive<c10::ivalue::Future>(c10::AnyClassType::get(), settings_.devices);
        auto timeout = seconds == rpc::kUnsetRpcTimeout
                           ? getRpcTimeout()
                           : std::chrono::ceil<Milliseconds>(std::chrono::duration<double>(std::min(seconds, 1e9f)));
        if (calls_.add(parcel.id(), future, to.id_, timeout)) post_.ring();
        dispatch(std::move(parcel), {});
        post_.watch(to.id_);
        pool_->relieve();
        return future;
    }

    void startImpl() override {
        // The threads keep the agent until they have been stopped.
        self_ = shared_from_this();
        pool_->start([this] { lead(); });
    }

    void sync() override {}

    // All is quiet once every worker has been without open calls twice, and has made none in between.
    void join(bool, float seconds) override {
        checkLineage(lineage_);
        Detached detached;
        auto timeout = seconds > 0 ? Milliseconds(int64_t(std::min(seconds, 1e9f) * 1000)) : Milliseconds::max();
        auto deadline = after(timeout);
        for (int64_t last = -1, total = -2; total != last;) {
            TORCH_CHECK(pollUntil(deadline, [&] { return calls_.open == 0; }), "byway: ", workerInfo_.name_,
                        " still has unanswered calls after ", seconds, " s");
            last = std::exchange(total, sumOfAll(calls_.made, deadline, timeout));
        }
        hasJoined_ = true;
    }

    // For the exit, which a function that never returns must not hold up.
    void leave() {
        if (lineage_ != lineage) return;
        Detached detached;
        patience_ = after(5s);
        shutdown();
    }

    std::unordered_map<std::string, std::string> getMetrics() override {
        std::unordered_map<std::string, std::string> metrics{
            {"agent.thread_pool_size", std::to_string(pool_->size)},
            {"agent.num_idle_threads", std::to_string(pool_->freeForRequests())},
            {"agent.client_active_calls", std::to_string(calls_.open)},
            {"agent.server_active_calls", std::to_string(serving_)},
        };
        if (isGILProfilingEnabled()) {
            metrics["agent.gil_average_wait_time_us"] = std::to_string(double(gilWait_) / std::max<int64_t>(gilWaits_, 1));
        }
        return metrics;
    }

private:
    using Streams = std::vector<c10::Stream>;

    const Settings settings_;
    const int lineage_ = lineage;
    std::vector<rpc::WorkerInfo> workers_;
    std::unordered_map<std::string, size_t> ids_;
    Calls calls_;
    Post post_;
    std::shared_ptr<ThreadPool> pool_;
    std::shared_ptr<Agent> self_;
    Clock::time_point patience_ = Clock::time_point::max();
    // The shutdown is a graceful one, whose last messages the other workers need.
    std::atomic<bool> hasJoined_{false};
    std::atomic<int64_t> serving_{0}, gilWait_{0}, gilWaits_{0};

    void addGilWaitTime(const std::chrono::microseconds time) override {
        gilWait_ += time.count();
        gilWaits_++;
    }

    static const rpc::DeviceMap& mapFor(const DeviceMaps& maps, const rpc::WorkerInfo& other) {
        static const rpc::DeviceMap none;
        auto found = maps.find(other.name_);
        return found == maps.end() ? none : found->second;
    }

    void lead() {
        post_.turn(calls_.nextLook());
        if (engine->is_interrupted()) {
            for (auto& call : calls_.takeAll()) fail(std::move(call), "byway: Ctrl-C has ended the wait for the answer");
        }
        for (auto& call : calls_.takeOverdue()) {
            // PyTorch's RRefs and its tests know a timeout by this form.
            auto text = c10::str("RPC ran for more than set timeout (", call.timeout.count(), " ms): ",
                                 workers_[call.peer].name_, " has not answered");
            fail(std::move(call), rpc::makeRPCError(text, rpc::TIMEOUT));
        }
    }

    // Sends once the GPU has done what is on the current streams, and on `others`.
    void dispatch(Parcel parcel, const Streams& others) {
        auto events = std::make_shared<std::list<c10::Event>>();
        std::unordered_set<c10::Stream> streams;
        for (auto& storage : parcel.storages) {
            if (!storage.device().is_cuda()) continue;
            streams.insert(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(storage.device()));
            streams.insert(others.begin(), others.end());
        }
        for (auto& stream : streams) {
            if (!stream.query()) events->emplace_back(at::kCUDA).record(stream);
        }
        // Often they hold only what PyTorch's futures have recorded, which ends sooner than a thread wakes.
        for (auto until = Clock::now() + 50us; !events->empty() && Clock::now() < until;) {
            if (events->front().query()) events->pop_front();
        }
        if (events->empty()) return post_.send(std::move(parcel));
        pool_->submit([this, events, parcel = std::move(parcel)]() mutable {
            try {
                for (auto& event : *events) pollUntil(Clock::time_point::max(), [&] { return event.query(); });
            } catch (const std::exception& error) {
                return onLoss(parcel, false, error.what());
            }
            post_.send(std::move(parcel));
        }, false);
    }

    // A stream on each device, for whatever uses the parcel's tensors.
    Streams streamsFor(const Parcel& parcel) const {
        Streams streams;
        for (auto device : settings_.devices) {
            if (!device.is_cuda()) continue;
            c10::impl::VirtualGuardImpl cuda(at::kCUDA);
            streams.push_back(cuda.getStreamFromGlobalPool(device));
            for (auto& storage : parcel.storages) {
                if (storage.device() == device) cuda.recordDataPtrOnStream(storage.data_ptr(), streams.back());
            }
        }
        return streams;
    }

    void onArrival(Parcel parcel) override {
        if (parcel.isRequest()) {
            pool_->submit([this, parcel = std::move(parcel)]() mutable { serve(parcel); }, true);
        } else if (auto call = calls_.take(parcel.id(), parcel.peer)) {
            settle(std::move(*call), [this, parcel = std::move(parcel)](c10::ivalue::Future& future) mutable {
                c10::MultiStreamGuard guard(streamsFor(parcel));
                auto message = parcel.unpack();
                if (auto& text = message->payload(); message->type() == rpc::EXCEPTION) {
                    throw std::runtime_error(std::string(text.begin(), text.end()));
                }
                auto storages = message->getStorages();
                future.markCompleted(std::move(message), std::move(storages));
            });
        }
    }

    void onLoss(const Parcel& parcel, bool arriving, const std::string& why) override {
        auto text = c10::str("byway: a ", parcel.isRequest() ? "request" : "response", " from ",
                             (arriving ? workers_[parcel.peer] : workerInfo_).name_, " to ",
                             (arriving ? workerInfo_ : workers_[parcel.peer]).name_, " has failed: ", why);
        if (parcel.isRequest() != arriving) {
            if (auto call = calls_.take(parcel.id(), parcel.peer)) fail(std::move(*call), text);
        } else if (arriving || !parcel.storages.empty()) {
            // The caller is told, if it is there. This has no storages, so its own loss ends the matter.
            post_.send(Parcel::pack(*rpc::createExceptionResponse(text, parcel.id()), workers_[parcel.peer], {}));
        }
    }

    void onDeath(size_t peer, const std::string& why) override {
        for (auto& call : calls_.takeFor(peer)) {
            fail(std::move(call), c10::str("byway: ", workers_[peer].name_, " cannot answer: ", why));
        }
    }

    // A future's callbacks may do anything, so they are a job of their own.
    template <class Complete>
    void settle(Calls::Call call, Complete complete) {
        pool_->submit([this, future = std::move(call.future), complete = std::move(complete)]() mutable {
            try {
                complete(*future);
            } catch (const std::exception&) {
                future->setErrorIfNeeded(std::current_exception());
            }
            calls_.open--;
        }, false);
    }

    void fail(Calls::Call call, std::string text) {
        settle(std::move(call), [text](c10::ivalue::Future&) { throw std::runtime_error(text); });
    }

    void serve(Parcel& parcel) {
        auto& caller = workers_[parcel.peer];
        auto id = parcel.id();
        serving_++;
        try {
            auto streams = streamsFor(parcel);
            auto request = parcel.unpack();
            // PyTorch leaves its profiler's callback on the thread, and with two it records nothing.
            std::optional<at::ThreadLocalStateGuard> restored;
            if (request->type() == rpc::RUN_WITH_PROFILING_REQ) restored.emplace(at::ThreadLocalState());
            (*cb_)(*request, streams)->addCallback([self = shared_from_this(), &caller, id, streams](c10::ivalue::Future& result) {
                self->answer(caller, id, streams, [&] {
                    return result.hasError() ? rpc::createExceptionResponse(result.tryRetrieveErrorMessage(), id)
                                             : result.value().toCustomClass<rpc::Message>();
                });
            });
        } catch (const std::exception& error) {
            answer(caller, id, {}, [&] { return rpc::createExceptionResponse(error, id); });
        }
    }

    template <class Response>
    void answer(const rpc::WorkerInfo& caller, int64_t id, const Streams& streams, Response response) {
        serving_--;
        try {
            auto message = response();
            message->setId(id);
            dispatch(Parcel::pack(*message, caller, mapFor(settings_.forResponses, caller)), streams);
        } catch (const std::exception& error) {
            post_.send(Parcel::pack(*rpc::createExceptionResponse(error, id), caller, {}));
        }
    }

    int64_t sumOfAll(int64_t own, Clock::time_point deadline, Milliseconds timeout) {
        Watchlist list{post_.group(), {}, deadline};
        TORCH_CHECK(list.group, "byway: RPC is no longer running on this worker");
        table::Call call{table::Kind::AllReduce, table::Reduction::Sum, true};
        call.output = {&own, sizeof own, table::Element::I64};
        table::Operation* started = nullptr;
        raise(errorOf(engine->start_collective(list.group.get(), &call, &started), "shutdown"));
        table::Status status{};
        std::shared_ptr<void> giveUp(nullptr, [&](void*) { started && textOf(engine->finish(started, &status)).empty(); });
        while (uint64_t pending = engine->pending(started, false)) {
            if (Clock::now() >= list.deadline) {
                engine->expire(started, timeout.count());
                list.deadline = Clock::time_point::max();
            }
            list.operations = {pending};
            list.wait();
        }
        raise(errorOf(engine->finish(std::exchange(started, nullptr), &status), "shutdown"));
        return own;
    }

    // The other workers hear of it first, and then the functions that are running are waited for.
    void shutdownImpl() override {
        if (lineage_ != lineage) return;
        Detached detached;
        auto self = std::move(self_);
        pool_->stop();
        post_.ring();
        while (pool_->hasLeader()) std::this_thread::sleep_for(100us);
        if (auto group = post_.group()) engine->leave(group.get(), !hasJoined_);
        post_.close();
        for (auto& call : calls_.close()) fail(std::move(call), "byway: RPC was shut down before the answer came");
        // If any are left they still need the agent.
        auto* kept = new std::shared_ptr(self);
        if (pollUntil(patience_, [&] { return pool_->hasEnded(); }) && !pool_->isOwnThread()) delete kept;
    }
};

}  // namespace byway
