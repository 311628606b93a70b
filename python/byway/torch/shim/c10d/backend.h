// The c10d::Backend. Methods that only some versions of PyTorch declare are not marked `override`.
#pragma once

#include "gloo_layout.h"
#include "membership.h"
#include "sparse.h"

namespace byway {

// Older versions say for only some calls whether the caller waits at once.
template <class Options>
auto isAsync(const Options& options, int) -> decltype(bool(options.asyncOp)) {
    return options.asyncOp;
}
template <class Options>
bool isAsync(const Options&, long) {
    return true;
}

// Older versions do not give a backend its group's names.
template <class Named>
auto tellName(const Named& backend, Team& team, int)
    -> decltype(team.name(backend.getGroupDesc(), backend.getGroupUid())) {
    team.name(backend.getGroupDesc(), backend.getGroupUid());
}
template <class Named>
void tellName(const Named&, Team&, long) {}

// Whether Python is on its way out of something that went wrong.
inline bool isUnwinding() {
    if (!Py_IsInitialized() || syscall(SYS_gettid) != getpid()) return false;
    pybind11::gil_scoped_acquire attached;
    if (PyErr_Occurred()) return !PyErr_ExceptionMatches(PyExc_SystemExit);
    pybind11::object type = pybind11::module_::import("sys").attr("exc_info")().cast<pybind11::tuple>()[0];
    return !type.is_none() && !PyErr_GivenExceptionMatches(type.ptr(), PyExc_SystemExit);
}

class Backend : public c10d::Backend, GlooLayout {
public:
    using Op = c10d::OpType;
    using Lists = std::vector<Tensors>;

    struct Options : c10d::Backend::Options {
        Options(const std::string& name, Milliseconds timeout) : c10d::Backend::Options(name, timeout) {}
    };

    // `name` is what the program asked for: "byway", or "gloo" where that is replaced.
    Backend(Group group, int rank, int size, Milliseconds timeout, uintptr_t world, std::string name)
        : c10d::Backend(rank, size),
          world(world),
          name_(std::move(name)),
          team_(Team::make(std::move(group), Team::chooseTimeout(timeout))) {}

    ~Backend() override {
        if (!team_->isOwn()) new std::pair(team_, membership_);
        try {
            shutdown();
        } catch (const pybind11::error_already_set&) {
            // Ctrl-C has ended the wait, which is all that it can do here.
        }
    }

    // Identifies the byway.World.
    std::atomic<uintptr_t> world;

    // Only the ranks listed need call it. The others get null.
    c10::intrusive_ptr<Backend> subgroup(const std::vector<int>& ranks, Milliseconds timeout, std::string name) {
        auto own = std::find(ranks.begin(), ranks.end(), rank_);
        if (own == ranks.end()) return {};
        timeout = Team::chooseTimeout(timeout);
        return c10::make_intrusive<Backend>(groupOf(ranks, timeout), own - ranks.begin(), ranks.size(), timeout,
                                            world.load(), name);
    }

    // For a backend of one rank. From now on its groups come from handles, and it has none yet.
    void enableReconfigure(std::string handle) {
        membership_->begin({team()->group(), world, std::move(handle)});
        hasHandle_ = true;
        team()->retire();
    }

    bool awaitsReconfigure() const { return hasHandle_ && !team()->hasGroup(); }

    // A new backend in the same world, whichever PyTorch this is.
    c10::intrusive_ptr<Backend> formed(std::vector<std::string> handles, Milliseconds timeout) {
        timeout = Team::chooseTimeout(timeout);
        auto home = membership()->choose(handles);
        auto group = home->form(handles, 0, timeout, timeout);
        return c10::make_intrusive<Backend>(group, home->rankIn(handles), handles.size(), timeout, home->world, name_);
    }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
    // Any of Gloo's groups can be reconfigured, however it began.
    bool supportsReconfigure() const override { return hasHandle_ || isGloo(); }

    c10d::ReconfigureHandle get_reconfigure_handle() const override {
        // The world of a group that began as any other must outlast it, as a home does.
        if (!hasHandle_ && team()->hasGroup()) membership()->hold({groupOf({rank_}, timeout()), world, ""});
        auto handle = membership()->handle(world, timeout());
        hasHandle_ = true;
        return handle;
    }

    // It has ended when it returns.
    WorkPtr reconfigure(const c10d::ReconfigureOptions& options) override {
        auto handles = std::visit([](auto& all) { return std::vector(all.begin(), all.end()); }, options.handles);
        auto home = membership()->choose(handles);
        if (options.handles.index() == 0) std::sort(handles.begin(), handles.end());
        membership_->claim(options.uuid);
        team()->retire();
        auto forming = options.timeout ? Team::chooseTimeout(*options.timeout) : timeout();
        auto group = home->form(handles, options.uuid, forming, timeout());
        rank_ = home->rankIn(handles);
        size_ = handles.size();
        auto next = Team::make(std::move(group), timeout());
        std::unique_lock lock(mutex_);
        team_.swap(next);
        lock.unlock();
        world = home->world;
        membership_->settle(home);
        return c10::make_intrusive<JointWork>(std::vector<WorkPtr>(), Tensors(), 0);
    }
#endif

    const std::string getBackendName() const override { return name_; }
    void setSequenceNumberForGroup() override {}
    uint64_t getSequenceNumberForGroup() override { return team()->count; }
    void startCoalescing() override { team()->startCoalescing(); }
    WorkPtr endCoalescing() override { return team()->endCoalescing(); }

    // If so, batch_isend_irecv returns one request in place of one for each message.
    bool supportsCoalescing() const { return !isGloo(); }
    bool supportsSplitting() const { return true; }
    bool isInitialized() { return true; }
    void setTimeout(Milliseconds timeout) { team()->timeout = Team::chooseTimeout(timeout); }
    Milliseconds timeout() const { return team()->timeout; }
    auto trace() { return team()->trace(); }
    void abort() { team()->abort(); }
    void shutdown() { team()->close(!isUnwinding()); }

    c10::intrusive_ptr<c10d::Backend::Options> getBackendOptions() {
        return c10::make_intrusive<Options>(name_, timeout());
    }

    c10::intrusive_ptr<c10d::Backend> split(const std::vector<int>& ranks,
                                            const c10::intrusive_ptr<c10d::Backend::Options>& options) {
        return subgroup(ranks, options ? options->timeout : timeout(), name_);
    }

    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>&, const std::vector<int>& ranks,
                                            const c10::intrusive_ptr<c10d::Backend::Options>& options) {
        return split(ranks, options);
    }

#if BYWAY_TORCH_SINCE(2, 7)
    c10d::ErrorType getError() override {
        if (awaitsReconfigure()) return isGloo() ? c10d::ErrorType::SUCCESS : c10d::ErrorType::COMM_ERROR;
        auto* failure = engine->check(team()->group().get());
        if (!failure) return c10d::ErrorType::SUCCESS;
        auto type = failure->is_timeout ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
        engine->forget(failure);
        return type;
    }
#endif

    WorkPtr barrier(const c10d::BarrierOptions& options) override {
        auto device = getBoundDeviceId();
        if (!options.device_ids.empty() && at::hasCUDA()) device = at::Device(at::kCUDA, options.device_ids[0]);
        tellName(*this, *team(), 0);
        return barrier(device, isAsync(options, 0), options.timeout);
    }

    // Any barrier's timeout names all the ranks that are missing.
    void monitoredBarrier(const c10d::BarrierOptions& options, bool) override {
        // In Gloo only rank 0 keeps the time, so it may itself be late.
        barrier(std::nullopt, false, isGloo() && rank_ != 0 ? c10d::kUnsetTimeout : options.timeout);
    }

    WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
        return run(Op::BROADCAST, "broadcast", options,
                   [&](Planner& it) { it.broadcast(tensors, options.rootRank, options.rootTensor); });
    }

    WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
        return run(Op::REDUCE, "reduce", options,
                   [&](Planner& it) { it.reduce(it.only(tensors), options.reduceOp, options.rootRank); });
    }

    WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
        if (!tensors.empty() && tensors[0].layout() != at::kStrided) return allreduce_sparse(tensors, options);
        return run(Op::ALLREDUCE, "all_reduce", options,
                   [&](Planner& it) { it.allReduceAsOne(tensors, options.reduceOp); });
    }

    WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
        allReduceSparse(*team(), newPlanner(Op::ALLGATHER, "all_gather"), tensors, options.reduceOp, options.timeout);
        return c10::make_intrusive<JointWork>(std::vector<WorkPtr>(), tensors, team()->count);
    }

    WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
        return run(Op::ALLREDUCE_COALESCED, "all_reduce", options,
                   [&](Planner& it) { it.allReduce(tensors, options.reduceOp); });
    }

    WorkPtr allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
        return run(Op::ALLGATHER, "all_gather", options,
                   [&](Planner& it) { it.allGatherAsOne(outputs, inputs); });
    }

    WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
        return run(Op::_ALLGATHER_BASE, "all_gather", options, [&](Planner& it) { it.allGather(output, input); });
    }

    WorkPtr allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
        return run(Op::ALLGATHER_COALESCED, "all_gather", options,
                   [&](Planner& it) { it.allGather(outputs, inputs); });
    }

    WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                            const c10d::AllgatherOptions& options) override {
        return run(Op::COALESCED, "all_gather", options, [&](Planner& it) {
            for (size_t at = 0; at < pairs(outputs, inputs); at++) it.allGather(outputs[at], inputs[at]);
        });
    }

    WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override {
        return run(Op::REDUCE_SCATTER, "reduce_scatter", options,
                   [&](Planner& it) { it.reduceScatter(it.only(outputs), it.only(inputs), options.reduceOp); });
    }

    WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::ReduceScatterOptions& options) override {
        return run(Op::_REDUCE_SCATTER_BASE, "reduce_scatter", options,
                   [&](Planner& it) { it.reduceScatter(output, input, options.reduceOp); });
    }

    WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                            const c10d::ReduceScatterOptions& options) override {
        return run(Op::COALESCED, "reduce_scatter", options, [&](Planner& it) {
            for (size_t at = 0; at < pairs(outputs, inputs); at++) {
                it.reduceScatter(outputs[at], inputs[at], options.reduceOp);
            }
        });
    }

    WorkPtr gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
        return run(Op::GATHER, "gather", options,
                   [&](Planner& it) { it.gather(outputs, it.only(inputs), options.rootRank); });
    }

    WorkPtr scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
        return run(Op::SCATTER, "scatter", options,
                   [&](Planner& it) { it.scatter(it.only(outputs), inputs, options.rootRank); });
    }

    WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& outputRows,
                          std::vector<int64_t>& inputRows, const c10d::AllToAllOptions& options) override {
        return run(Op::ALLTOALL_BASE, "all_to_all", options,
                   [&](Planner& it) { it.allToAll(output, input, outputRows, inputRows); });
    }

    WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
        return run(Op::ALLTOALL, "all_to_all", options, [&](Planner& it) { it.allToAll(outputs, inputs); });
    }

    WorkPtr send(Tensors& tensors, int peer, int tag) override {
        return run(Op::SEND, "send", Untimed(), [&](Planner& it) { it.message(it.only(tensors), peer, tag, true); });
    }

    WorkPtr recv(Tensors& tensors, int peer, int tag) override {
        return run(Op::RECV, "recv", Untimed(), [&](Planner& it) { it.message(it.only(tensors), peer, tag, false); });
    }

    WorkPtr recvAnysource(Tensors& tensors, int tag) override {
        return run(Op::RECVANYSOURCE, "recvAnySource", Untimed(), [&](Planner& it) {
            bool onStream = it.only(tensors).is_cuda() && tag == 0;
            TORCH_CHECK(!onStream || size_ == 2,
                        "byway: a CUDA tensor with tag 0 goes on a stream, where a receive must name its source; "
                        "to receive from any rank, give the send and the receive another tag");
            it.message(tensors[0], onStream ? std::optional(1 - rank_) : std::nullopt, tag, false);
        });
    }

private:
    struct Untimed {
        Milliseconds timeout = c10d::kUnsetTimeout;
    };

    const std::string name_;
    const std::shared_ptr<Membership> membership_ = std::make_shared<Membership>();
    // Only then can its team change.
    mutable std::atomic<bool> hasHandle_{false};
    mutable std::mutex mutex_;
    std::shared_ptr<Team> team_;

    // Another thread may abort while one reconfigures.
    std::shared_ptr<Team> team() const {
        if (!hasHandle_) return team_;
        std::lock_guard lock(mutex_);
        return team_;
    }

    Membership* membership() const {
        TORCH_CHECK(hasHandle_ || isGloo(), "byway: the process group was not made with enable_reconfigure=True");
        TORCH_CHECK(team()->isOwn(), "byway: this process is a fork of the rank, and cannot use its groups");
        return membership_.get();
    }

    Group groupOf(const std::vector<int>& ranks, Milliseconds timeout) const {
        std::vector<size_t> listed(ranks.begin(), ranks.end());
        table::Group* made = nullptr;
        Detached detached;
        raise(errorOf(engine->subgroup(team()->group().get(), listed.data(), listed.size(), timeout.count(), &made),
                      "new_group"));
        return own(made);
    }

    bool isGloo() const { return name_ == "gloo"; }

    // A barrier first waits for this rank's collectives. NCCL's waits for the current stream too. Gloo's
    // does not, so that stream may be waiting for a rank that goes on only after the barrier.
    WorkPtr barrier(std::optional<at::Device> device, bool async, Milliseconds limit) {
        if (auto used = team()->gpu()) {
            Team::awaitStreams(team()->group(), false);
            device = used;
        }
        if (device && !isGloo()) synchronizeCurrentStream(*device);
        auto plan = newPlanner(Op::BARRIER, "barrier").plan;
        plan.add(table::Kind::Barrier);
        return team()->run(std::move(plan), async, limit);
    }

    Planner newPlanner(Op type, const char* name) const {
        Planner planner{{type, name}, size_t(rank_), size_t(size_)};
        if (isGloo()) {
            planner.plan.takesShorter = planner.plan.outlastsWaits = planner.plan.takesAnyGpu = true;
            planner.plan.groupsGpu = team()->gpu();
        }
        return planner;
    }

    static size_t pairs(const Tensors& outputs, const Tensors& inputs) {
        TORCH_CHECK(outputs.size() == inputs.size(), "byway: a coalesced call has ", inputs.size(), " inputs and ",
                    outputs.size(), " outputs");
        return inputs.size();
    }

    template <class CallOptions, class Describe>
    WorkPtr run(Op type, const char* name, const CallOptions& options, Describe describe) {
        try {
            auto planner = newPlanner(type, name);
            describe(planner);
            tellName(*this, *team(), 0);
            return team()->run(std::move(planner.plan), isAsync(options, 0), options.timeout);
        } catch (const std::exception&) {
            // PyTorch does not end the coalescing after an error, and later messages would never leave.
            if (team()->isOwn()) team()->takeCoalesced();
            throw;
        }
    }
};

}  // namespace byway
