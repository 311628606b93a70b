// What both shims need: the table, errors, waiting, and the interpreter's lock.
//
// Dropping a tensor may need the interpreter's lock, so none is dropped under a mutex.
#pragma once

#include <ATen/ATen.h>
#include <ATen/core/ivalue.h>
#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <torch/version.h>
#include <unistd.h>

#include <chrono>
#include <memory>
#include <thread>

#include "table.h"

#define BYWAY_TORCH_SINCE(major, minor) \
    (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

namespace byway {

using namespace std::chrono_literals;
using Milliseconds = std::chrono::milliseconds;
using Tensors = std::vector<at::Tensor>;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

namespace table {
constexpr int64_t ANY_SOURCE = -1;
// Both sides come in one package, so the layout is no promise.
constexpr size_t LAYOUT = sizeof(Table) << 48 | sizeof(Call) << 32 | sizeof(Message) << 16 | sizeof(Wait);
}  // namespace table

inline const table::Table* engine = nullptr;

// It stands still while the process is stopped, so a job that is resumed finds no deadline passed.
struct Clock {
    using duration = std::chrono::nanoseconds;
    using time_point = std::chrono::time_point<Clock, duration>;

    static time_point now() { return time_point(duration(engine->now())); }
};

// Goes up in a forked child, which has none of the threads and must take none of the locks.
inline std::atomic<int> lineage{0};

// Lets go of the interpreter's lock, if this thread has it.
class Detached {
public:
    Detached() : state_(Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr) {}
    Detached(const Detached&) = delete;
    // A finalising interpreter ends a daemon thread by unwinding it from here.
    ~Detached() noexcept(false) {
        if (state_) PyEval_RestoreThread(state_);
    }

private:
    PyThreadState* state_;
};

// Whoever uses a group holds one of these, so that another thread can destroy it at any time.
using Group = std::shared_ptr<table::Group>;

inline Group own(table::Group* group) {
    return {group, [](table::Group* group) {
                Detached detached;
                engine->release(group);
            }};
}

inline std::exception_ptr backendError(const std::string& text) {
    try {
        C10_THROW_ERROR(DistBackendError, "byway: " + text);
    } catch (...) {
        return std::current_exception();
    }
}

// Null where there is no failure.
inline std::exception_ptr errorOf(table::Failure* failure, const char* call) {
    if (!failure) return nullptr;
    auto text = c10::str(failure->is_timeout ? "timeout in " : "error in ", call, ": ", failure->text);
    engine->forget(failure);
    return backendError(text);
}

inline void raise(const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
}

inline void checkLineage(int maker) {
    if (maker != lineage) raise(backendError("this process is a fork of the rank, and cannot use its groups"));
}

// Runs Python's signal handlers during a wait.
struct Signals {
    std::exception_ptr raised;

    static bool goOn(void* self) noexcept {
        if (syscall(SYS_gettid) != getpid() || !Py_IsInitialized()) return true;
        pybind11::gil_scoped_acquire attached;
        if (PyErr_CheckSignals() == 0) return true;
        static_cast<Signals*>(self)->raised = std::make_exception_ptr(pybind11::error_already_set());
        return false;
    }
};

inline Clock::time_point after(Milliseconds time) {
    return Clock::now() + std::min<Milliseconds>(time, 24h * 365 * 100);
}

// Waits for something that gives no signal. Returns false at the deadline.
template <class Done>
bool pollUntil(Clock::time_point deadline, Done done) {
    if (done()) return true;
    Detached detached;
    Signals signals;
    for (auto began = Clock::now(), asked = began; !done();) {
        auto now = Clock::now();
        if (now >= deadline) return false;
        if (now - asked > 100ms) {
            asked = now;
            if (!Signals::goOn(&signals)) raise(signals.raised);
        }
        auto nap = std::min<Clock::duration>((now - began) / 8, 10ms);
        nap < 50us ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
    }
    return true;
}

// What some unfinished operations of one group need.
struct Watchlist {
    Group group;
    std::vector<uint64_t> operations;
    Clock::time_point deadline = Clock::time_point::max();

    // Returns when one may have ended, or the bell has rung.
    void wait(const std::atomic<bool>* bell = nullptr) const {
        using namespace std::chrono;
        auto left = std::max<int64_t>(duration_cast<microseconds>(deadline - Clock::now()).count(), 0);
        Signals signals;
        table::Wait wait{operations.data(), operations.size(), uint64_t(left) + 1, Signals::goOn, &signals, bell};
        engine->await_any(group.get(), &wait);
        raise(signals.raised);
    }
};

// Gives the shim its table, whose address Python has from byway._native.
inline void connect(uintptr_t address) {
    auto* table = reinterpret_cast<const table::Table*>(address);
    TORCH_CHECK(table->layout == table::LAYOUT, "byway's files are of different versions; reinstall it");
    engine = table;
}

}  // namespace byway
