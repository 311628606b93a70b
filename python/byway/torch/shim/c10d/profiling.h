// Operations in PyTorch's profiler.
#pragma once

#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "../basics.h"

namespace byway {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// An operation's time, which only a Work knows how to record.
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

}  // namespace byway
