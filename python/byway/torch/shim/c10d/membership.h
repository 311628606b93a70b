// What a backend needs to change its ranks: a world that outlasts its groups.
#pragma once

#include <future>
#include <set>

#include "team.h"

namespace byway {

class Membership {
public:
    // `alone` is a group of this process alone. It keeps the world open.
    Membership(Group alone, std::string handle) : handle(std::move(handle)), alone_(std::move(alone)) {}

    const std::string handle;

    // Fails if it has been used before, as in Gloo.
    void claim(int64_t uuid) {
        std::lock_guard lock(mutex_);
        TORCH_CHECK(uuids_.insert(uuid).second, "byway: the uuid ", uuid, " was already used to reconfigure");
    }

    int rankIn(const std::vector<std::string>& handles) const {
        return std::find(handles.begin(), handles.end(), handle) - handles.begin();
    }

    // After Ctrl-C the forming goes on by itself until its timeout.
    Group form(std::vector<std::string> handles, int64_t uuid, Milliseconds forming, Milliseconds timeout) {
        std::packaged_task<Group()> task([alone = alone_, handles = std::move(handles), uuid, forming, timeout] {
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

private:
    const Group alone_;
    std::mutex mutex_;
    std::set<int64_t> uuids_;
};

}  // namespace byway
