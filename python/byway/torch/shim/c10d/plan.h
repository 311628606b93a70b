// What one call of PyTorch's comes to: the engine's calls on flat buffers, and copies afterwards.
#pragma once

#include <ATen/MemoryOverlap.h>

#include "copies.h"
#include "profiling.h"

namespace byway {

inline table::Element elementOf(at::ScalarType type) {
    using table::Element;
    switch (c10::toRealValueType(type)) {
    case at::kBool: return Element::Bool;
    case at::kByte: return Element::U8;
    case at::kChar: return Element::I8;
    case at::kUInt16: return Element::U16;
    case at::kShort: return Element::I16;
    case at::kUInt32: return Element::U32;
    case at::kInt: return Element::I32;
    case at::kUInt64: return Element::U64;
    case at::kLong: return Element::I64;
    case at::kHalf: return Element::F16;
    case at::kBFloat16: return Element::Bf16;
    case at::kFloat: return Element::F32;
    case at::kDouble: return Element::F64;
    default: return Element::Opaque;
    }
}

struct Step {
    table::Call call{};
    // Each rank's bytes, unless they are the same for all.
    std::vector<size_t> lens, incoming;

    const table::Call* ready() {
        call.lens = lens.empty() ? nullptr : lens.data();
        call.incoming = incoming.empty() ? nullptr : incoming.data();
        return &call;
    }
};

class Plan {
public:
    Plan(c10d::OpType type, const char* name) : type(type), name(name) {}

    c10d::OpType type;
    const char* name;
    // Where the engine's buffers are.
    at::Device device = at::kCPU;
    // Whether tensors may be on any GPU. The engine then gets copies on the group's, if it has one yet.
    bool takesAnyGpu = false;
    std::optional<at::Device> groupsGpu;
    // The GPUs besides `device` that the tensors are on.
    std::vector<at::Device> otherGpus;
    std::vector<Step> steps;
    std::vector<table::Message> messages;
    // Whether a message may fill only the start of a tensor.
    bool takesShorter = false;
    // Whether a collective goes on after a wait for it has timed out.
    bool outlastsWaits = false;
    // What the profiler is shown, and what the caller gets.
    Tensors inputs, results;
    // All that is read or written before the operation ends.
    Tensors lent;

    Step& add(table::Kind kind) {
        steps.emplace_back().call.kind = kind;
        return steps.back();
    }

    table::Buffer read(const at::Tensor& tensor) {
        admit(tensor);
        inputs.push_back(tensor);
        return lend(isLendable(tensor) ? tensor : flatCopy(tensor, device));
    }

    table::Buffer readCopy(const at::Tensor& tensor) { return lend(flatCopy(tensor, device)); }

    table::Buffer write(const at::Tensor& tensor) {
        admitOutput(tensor);
        return lend(isLendable(tensor) ? tensor : standIn(tensor, emptyLike(tensor, tensor.sizes())));
    }

    table::Buffer update(const at::Tensor& tensor) {
        admitOutput(tensor);
        inputs.push_back(tensor);
        return lend(isLendable(tensor) ? tensor : standIn(tensor, flatCopy(tensor, device)));
    }

    // These take several tensors as one buffer.
    table::Buffer read(at::TensorList tensors) { return lend(join(tensors)); }

    table::Buffer write(at::TensorList tensors) {
        int64_t total = 0;
        for (const auto& tensor : alike(tensors)) total += tensor.numel();
        admit(tensors[0]);
        return spread(emptyLike(tensors[0], {total}), tensors);
    }

    table::Buffer update(at::TensorList tensors) { return spread(join(tensors), tensors); }

    // Gives `target` the result that `source` will have.
    void mirror(const at::Tensor& target, const at::Tensor& source) {
        admitOutput(target);
        copies_.emplace_back(target, source);
    }

    // Takes the results to the tensors that could not be lent. Returns whether there were any.
    bool copyBack() {
        for (auto& [target, source] : copies_) copyInto(target, source);
        return !copies_.empty();
    }

    void absorb(const Plan& other) {
        TORCH_CHECK(lent.empty() || other.device == device, "byway: a batch cannot hold tensors on both ",
                    device, " and ", other.device);
        device = other.device;
        auto append = [](auto& all, const auto& more) { all.insert(all.end(), more.begin(), more.end()); };
        append(messages, other.messages);
        append(inputs, other.inputs);
        append(results, other.results);
        append(lent, other.lent);
        append(copies_, other.copies_);
    }

private:
    std::vector<std::pair<at::Tensor, at::Tensor>> copies_;

    void admit(const at::Tensor& tensor) {
        TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
                    "byway: ", name, " takes only dense tensors");
        TORCH_CHECK(tensor.is_cpu() || tensor.is_cuda(), "byway: ", name,
                    " takes CPU and CUDA tensors, not one on ", tensor.device());
        auto own = tensor.device();
        if (lent.empty()) device = takesAnyGpu && own.is_cuda() ? groupsGpu.value_or(own) : own;
        if (own != device) {
            TORCH_CHECK(takesAnyGpu && own.is_cuda() && device.is_cuda(), "byway: ", name, " has tensors on both ",
                        lent[0].device(), " and ", own);
            if (std::find(otherGpus.begin(), otherGpus.end(), own) == otherGpus.end()) otherGpus.push_back(own);
        }
        lent.push_back(tensor);
    }

    // Whether its bytes are its elements, in order, and where the engine needs them.
    bool isLendable(const at::Tensor& tensor) const {
        return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() && tensor.device() == device;
    }

    void admitOutput(const at::Tensor& tensor) {
        admit(tensor);
        TORCH_CHECK(tensor.is_contiguous() || at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                    "byway: ", name, " cannot write to a tensor whose elements share memory; clone it");
        results.push_back(tensor);
    }

    at::TensorList alike(at::TensorList tensors) const {
        TORCH_CHECK(!tensors.empty(), "byway: ", name, " was given an empty list of tensors");
        for (const auto& tensor : tensors) {
            TORCH_CHECK(tensor.scalar_type() == tensors[0].scalar_type(), "byway: ", name,
                        " has tensors of both ", tensors[0].scalar_type(), " and ", tensor.scalar_type());
        }
        return tensors;
    }

    at::Tensor emptyLike(const at::Tensor& tensor, at::IntArrayRef sizes) const {
        return at::empty(sizes, tensor.options().device(device));
    }

    at::Tensor standIn(const at::Tensor& target, at::Tensor flat) {
        copies_.emplace_back(target, flat);
        return flat;
    }

    at::Tensor join(at::TensorList tensors) {
        Unrecorded unrecorded;
        Tensors rows;
        for (const auto& tensor : alike(tensors)) {
            admit(tensor);
            inputs.push_back(tensor);
            rows.push_back(onDevice(tensor, device).reshape(-1));
        }
        return at::cat(rows);
    }

    table::Buffer spread(const at::Tensor& flat, at::TensorList tensors) {
        Unrecorded unrecorded;
        int64_t start = 0;
        for (const auto& tensor : tensors) {
            admitOutput(tensor);
            standIn(tensor, flat.narrow(0, start, tensor.numel()).view(tensor.sizes()));
            start += tensor.numel();
        }
        return lend(flat);
    }

    table::Buffer lend(const at::Tensor& flat) {
        size_t len = flat.nbytes();
        TORCH_CHECK(len == 0 || flat.storage().nbytes() >= flat.storage_offset() * flat.itemsize() + len,
                    "byway: ", name, " was given a tensor whose storage has been freed");
        if (!lent.back().is_same(flat)) lent.push_back(flat);
        return {len ? flat.data_ptr() : nullptr, len, elementOf(flat.scalar_type()), flat.is_cuda()};
    }
};

}  // namespace byway
