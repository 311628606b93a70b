// What the whole shim needs: the table, errors, the interpreter's lock and the profiler.
//
// Dropping a tensor may need the interpreter's lock, so none is dropped under a mutex.
#pragma once

#include <ATen/record_function.h>
#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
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
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;
using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

inline const table::Table* engine = nullptr;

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
        std::this_thread::sleep_for(std::min<Clock::duration>((now - began) / 8, 10ms));
    }
    return true;
}

// An operation's time in PyTorch's profiler, which only a Work knows how to record.
class Span : c10d::Work {
public:
    Span(const std::string& title, const Tensors& inputs)
        : Work(-1, c10d::OpType::UNKNOWN, title.c_str(), inputs) {}
    ~Span() override { finish(); }

    static std::unique_ptr<Span> open(const char* call, const Tensors& inputs) {
        if (!at::hasCallbacks()) return nullptr;
        return std::make_unique<Span>(c10::str("byway:", call), inputs);
    }
};

inline FuturePtr futureOfTensors(at::Device device) {
    std::vector<at::Device> devices;
    if (device.is_cuda()) devices.push_back(device);
    return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
}

}  // namespace byway
