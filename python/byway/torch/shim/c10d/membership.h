// What a backend needs to change its ranks: a world that outlasts its groups.
#pragma once

#include <pybind11/chrono.h>
#include <pybind11/stl.h>

#include <future>
#include <set>

#include "team.h"

namespace byway {

// A world in which groups are formed from handles.
struct Home {
    // A group of this process alone. It keeps the world open.
    Group alone;
    uintptr_t world;
    std::string handle;

    int rankIn(const std::vector<std::string>& handles) const {
        return std::find(handles.begin(), handles.end(), handle) - handles.begin();
    }

    // After Ctrl-C the forming goes on by itself until its timeout.
    Group form(std::vector<std::string> handles, int64_t uuid, Milliseconds forming, Milliseconds timeout) const {
        std::packaged_task<Group()> task([alone = alone, handles = std::move(handles), uuid, forming, timeout] {
            std::vector<const char*> texts;
            for (auto& text : handles) texts.push_back(text.c_str());
            table::Group* made = nullptr;
            raise(errorOf(
                engine->form(alone.get(), texts.data(), texts.size(), uuid, forming.count(), timeout.count(), &made),
                "reconfigure"));
            return own(made);
        });
        auto formed = task.get_future();
        std::thread(std::move(task)).detach();
        Detached detached;
        for (Signals signals; formed.wait_for(100ms) != std::future_status::ready;) {
            if (!Signals::goOn(&signals)) raise(signals.raised);
        }
        return formed.get();
    }
};

// Closing a world needs the interpreter's lock, so no home is dropped under the mutex.
class Membership {
public:
    using HomePtr = std::shared_ptr<const Home>;

    void begin(Home first) {
        std::lock_guard lock(mutex_);
        used_ = offered_ = std::make_shared<Home>(std::move(first));
    }

    // Keeps a world open until the first group has been formed.
    void hold(Home earlier) {
        HomePtr held = std::make_shared<Home>(std::move(earlier));
        std::lock_guard lock(mutex_);
        if (!used_) used_ = held;
    }

    // It is a new world's if there has been none, or if the last may have been given up. `world` is the backend's.
    std::string handle(uintptr_t world, Milliseconds timeout) {
        auto offered = homes().second;
        if (offered && !ask<bool>("needs_renewal", offered->world)) return offered->handle;
        auto [lent, id, handle] = ask<std::tuple<uintptr_t, uintptr_t, std::string>>("successor", world, timeout);
        HomePtr next = std::make_shared<Home>(Home{own(reinterpret_cast<table::Group*>(lent)), id, handle});
        if (offered) leave(*offered);
        std::lock_guard lock(mutex_);
        // Unless another thread has been quicker.
        if (offered_ == offered) offered_ = next;
        return offered_->handle;
    }

    // Tidies the list, and gives the home whose handle it has. That of the last group is good until another is used.
    HomePtr choose(std::vector<std::string>& handles) {
        handles = ask<std::vector<std::string>>("checked", handles);
        auto [used, offered] = homes();
        for (auto& home : {offered, used}) {
            if (home && size_t(home->rankIn(handles)) < handles.size()) return home;
        }
        std::rethrow_exception(
            backendError("error in reconfigure: this process's latest handle is not among those given"));
    }

    // Fails if it has been used before, as in Gloo.
    void claim(int64_t uuid) {
        std::lock_guard lock(mutex_);
        TORCH_CHECK(uuids_.insert(uuid).second, "byway: the uuid ", uuid, " was already used to reconfigure");
    }

    // A group has been formed there.
    void settle(HomePtr home) {
        std::unique_lock lock(mutex_);
        if (used_ == home) return;
        used_.swap(home);
        lock.unlock();
        if (home) leave(*home);
    }

private:
    std::mutex mutex_;
    HomePtr used_, offered_;
    std::set<int64_t> uuids_;

    std::pair<HomePtr, HomePtr> homes() {
        std::lock_guard lock(mutex_);
        return {used_, offered_};
    }

    // So that its world will close without waiting for a rank that is out of reach.
    static void leave(const Home& home) {
        Detached detached;
        engine->leave(home.alone.get(), true);
    }

    template <class Answer, class... Arguments>
    static Answer ask(const char* function, const Arguments&... arguments) {
        pybind11::gil_scoped_acquire attached;
        auto module = pybind11::module_::import("byway.torch._membership");
        return module.attr(function)(arguments...).template cast<Answer>();
    }
};

}  // namespace byway
