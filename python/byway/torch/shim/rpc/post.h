// Sends and receives parcels, and notices deaths. Any thread may send, and one at a time takes turns.
#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/mman.h>

#include <list>
#include <map>
#include <set>

#include "parcel.h"

namespace byway {

// Empty where there is no failure.
inline std::string textOf(table::Failure* failure) {
    if (!failure) return {};
    std::string text = failure->text;
    engine->forget(failure);
    return text;
}

class Post {
public:
    struct Listener {
        virtual void onArrival(Parcel parcel) = 0;
        // The parcel could not be received, or sent.
        virtual void onLoss(const Parcel& parcel, bool arriving, const std::string& why) = 0;
        // All that the peer had sent has been reported.
        virtual void onDeath(size_t peer, const std::string& why) = 0;
    };

    Post(Group group, size_t rank, Listener& listener) : group_(std::move(group)), rank_(rank), listener_(listener) {}

    // Null once it is closed.
    Group group() {
        std::lock_guard lock(mutex_);
        return group_;
    }

    void send(Parcel parcel) {
        Transfers one(1);
        auto& transfer = one.front();
        transfer.parcel = std::move(parcel);
        auto group = this->group();
        std::string why = group ? transfer.send(group) : "RPC has been shut down";
        if (why.empty() && engine->pending(transfer.operation, false)) return hand(group, one);
        if (why.empty()) why = transfer.finish();
        if (!why.empty()) listener_.onLoss(transfer.parcel, false, why);
    }

    // Has `onDeath` called if the peer is gone, or when it goes.
    void watch(size_t peer) {
        std::unique_lock lock(mutex_);
        if (peer == rank_ || !group_ || !watched_.insert(peer).second) return;
        auto group = group_;
        lock.unlock();
        // A receive with a tag that no parcel has can only end in the peer's death.
        Transfers one(1);
        one.front().parcel.peer = peer;
        one.front().role = Role::Sentinel;
        table::Message never{{}, int64_t(peer), UINT64_MAX, false};
        one.front().failure = textOf(engine->start_message(group.get(), &never, &one.front().operation));
        hand(group, one);
    }

    // Ends the turn that is under way, or else the next.
    void ring() {
        bell_ = true;
        if (auto group = this->group()) engine->wake_all(group.get());
    }

    // Returns when it has reported something, at the deadline, or after a ring.
    void turn(Clock::time_point deadline) {
        Watchlist list{group(), {}, deadline};
        if (collect(list) || bell_.exchange(false)) return;
        list.wait(&bell_);
        bell_ = false;
        list.operations.clear();
        collect(list);
    }

    // Gives up what is under way. No turn may be.
    void close() {
        Group group;
        Transfers handed;
        {
            std::lock_guard lock(mutex_);
            group.swap(group_);
            handed.swap(handed_);
        }
        transfers_.clear();
        claims_.clear();
        claim_.reset();
    }

private:
    enum class Role { Departure, Arrival, Sentinel };

    struct Transfer {
        Parcel parcel;
        Role role = Role::Departure;
        table::Operation* operation = nullptr;
        std::string failure;

        ~Transfer() { finish(); }

        std::string send(const Group& group) {
            auto buffers = parcel.buffers();
            table::Envelope envelope{parcel.peer,          parcel.tag, parcel.header.data(),
                                     parcel.header.size(), nullptr,    buffers.size()};
            return textOf(engine->start_parts(group.get(), &envelope, buffers.data(), &operation));
        }

        std::string finish() {
            table::Status status{};
            auto why = operation ? textOf(engine->finish(std::exchange(operation, nullptr), &status)) : "";
            return failure.empty() ? why : failure;
        }
    };
    // A list, since a parcel's body must not move.
    using Transfers = std::list<Transfer>;
    using Claim = std::shared_ptr<table::Claim>;

    std::mutex mutex_;
    Group group_;
    Transfers handed_;
    std::set<size_t> watched_;
    std::atomic<bool> bell_{false};

    const size_t rank_;
    Listener& listener_;
    Transfers transfers_;
    Claim claim_;
    // Messages for which there was no memory at all.
    std::vector<Claim> claims_;
    bool hasLostAClaim_ = false;
    std::map<int, c10::Stream> landings_;

    void hand(const Group& group, Transfers& one) {
        {
            std::lock_guard lock(mutex_);
            if (group_) handed_.splice(handed_.end(), one);
        }
        bell_ = true;
        engine->wake_all(group.get());
    }

    // Reports what has ended, and lists the rest. Returns whether there was anything to report.
    bool collect(Watchlist& list) {
        {
            std::lock_guard lock(mutex_);
            transfers_.splice(transfers_.end(), handed_);
        }
        // First, so that what the dead had delivered is found below.
        auto dead = ended(list, true);
        bool found = !dead.empty();
        // One at a time otherwise, so that a flood does not keep the leader from its other duties.
        while (admit(list) && (found = true) && !dead.empty()) continue;
        for (auto& transfer : ended(list, false)) {
            bool arriving = transfer.role == Role::Arrival;
            if (auto why = transfer.finish(); !why.empty()) {
                listener_.onLoss(transfer.parcel, arriving, why);
            } else if (arriving) {
                listener_.onArrival(std::move(transfer.parcel));
            }
            found = true;
        }
        for (auto& sentinel : dead) {
            {
                std::lock_guard lock(mutex_);
                watched_.erase(sentinel.parcel.peer);
            }
            listener_.onDeath(sentinel.parcel.peer, sentinel.finish());
        }
        return found;
    }

    Transfers ended(Watchlist& list, bool sentinels) {
        Transfers ended;
        for (auto next = transfers_.begin(); next != transfers_.end();) {
            auto one = next++;
            if ((one->role == Role::Sentinel) != sentinels) continue;
            uint64_t pending = one->operation ? engine->pending(one->operation, false) : 0;
            pending ? list.operations.push_back(pending) : ended.splice(ended.end(), transfers_, one);
        }
        return ended;
    }

    // Begins to receive the next message, if one has come.
    bool admit(Watchlist& list) {
        if (!claim_) {
            table::Claim* claim = nullptr;
            textOf(engine->start_claim(list.group.get(), hasLostAClaim_, &claim));
            if (!claim) return false;
            claim_ = Claim(claim, engine->drop_claim);
        }
        if (uint64_t pending = engine->claim_pending(claim_.get())) {
            list.operations.push_back(pending);
            return false;
        }
        auto claim = std::move(claim_);
        table::Envelope envelope{};
        if (!textOf(engine->open_claim(claim.get(), &envelope)).empty()) {
            // Its sender has gone, or every other worker has. Try again, but not without pause.
            hasLostAClaim_ = true;
            list.deadline = std::min(list.deadline, after(1ms));
            return false;
        }
        auto& arrival = transfers_.emplace_back();
        arrival.role = Role::Arrival;
        arrival.parcel.peer = envelope.peer;
        arrival.parcel.tag = envelope.tag;
        // What a GPU has no room for is received on the host and dropped, so that its sender is not held.
        for (bool onHost : {false, true}) {
            try {
                makeRoom(arrival.parcel, envelope, onHost);
                auto why = textOf(engine->receive_claim(claim.get(), arrival.parcel.buffers().data(), &arrival.operation));
                if (arrival.failure.empty()) arrival.failure = why;
                return true;
            } catch (const c10::Error& error) {
                arrival.failure = error.what_without_backtrace();
            } catch (const std::exception& error) {
                arrival.failure = error.what();
            }
        }
        claims_.push_back(std::move(claim));
        return true;
    }

    void makeRoom(Parcel& parcel, const table::Envelope& envelope, bool onHost) {
        TORCH_CHECK(envelope.count == envelope.header_len + 1, "it is no RPC message");
        parcel.body.resize(envelope.lens[0]);
        parcel.storages.clear();
        std::set<int> gpus;
        for (size_t at = 0; at < envelope.header_len; at++) {
            auto device = onHost ? at::Device(at::kCPU) : deviceOf(envelope.header[at]);
            c10::OptionalStreamGuard guard;
            if (device.is_cuda()) {
                guard.reset_stream(landing(device));
                gpus.insert(device.index());
            }
            auto room = at::empty({int64_t(envelope.lens[at + 1])}, at::device(device).dtype(at::kByte));
            if (device.is_cpu()) preferHugePages(room.data_ptr(), room.nbytes());
            parcel.storages.push_back(room.storage());
        }
        // The stream is idle, unless PyTorch has dealt it out to somebody else too.
        for (int gpu : gpus) landings_.at(gpu).synchronize();
    }

    // Memory that is allocated on a stream of its own has no work pending when it is reused.
    c10::Stream landing(at::Device device) {
        auto known = landings_.find(device.index());
        if (known != landings_.end()) return known->second;
        auto stream = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true);
        return landings_.emplace(device.index(), stream).first->second;
    }

    // Faulting in small pages would take longer than the transfer.
    static void preferHugePages(void* start, size_t len) {
        constexpr uintptr_t PAGE = 2 << 20;
        auto first = (uintptr_t(start) + PAGE - 1) & -PAGE, end = (uintptr_t(start) + len) & -PAGE;
        if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
    }
};

}  // namespace byway
