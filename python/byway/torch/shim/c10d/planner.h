// Checks the arguments of each of PyTorch's collectives, and adds it to a plan.
#pragma once

#include "plan.h"

namespace byway {

struct Planner {
    using Kind = table::Kind;

    Plan plan;
    size_t rank, size;

    template <class T>
    const T& only(const std::vector<T>& list) const {
        TORCH_CHECK(list.size() == 1, "byway: ", plan.name, " takes one tensor or list, not ", list.size());
        return list[0];
    }

    // As in Gloo, a rank may have several tensors, of which the root sends one.
    void broadcast(const Tensors& tensors, int64_t root, int64_t rootTensor) {
        checkAlike(tensors);
        TORCH_CHECK(size_t(rootTensor) < tensors.size(), "byway: broadcast names tensor ", rootTensor, " of ",
                    tensors.size());
        auto& call = rooted(Kind::Broadcast, root);
        const auto& tensor = tensors[rootTensor];
        call.in_place = true;
        call.output = call.root == rank ? plan.read(tensor) : plan.write(tensor);
        for (const auto& other : tensors) {
            if (&other != &tensor) plan.mirror(other, tensor);
        }
        plan.inputs = plan.results = tensors;
    }

    void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int64_t root) {
        auto& call = reducing(rooted(Kind::Reduce, root), op, tensor);
        call.in_place = true;
        call.output = call.root == rank ? plan.update(tensor) : plan.read(tensor);
        plan.results = {tensor};
    }

    void allReduce(at::TensorList tensors, const c10d::ReduceOp& op) {
        // Below this, copying a tensor costs less than a call of its own.
        constexpr size_t SMALL = 256 << 10;
        size_t total = 0;
        bool alike = tensors.size() > 1;
        for (const auto& tensor : tensors) {
            total += tensor.numel() * tensor.itemsize();
            alike &= tensor.scalar_type() == tensors[0].scalar_type();
        }
        bool joined = alike && total < SMALL * tensors.size();
        for (const auto& tensor : joined ? tensors.slice(0, 1) : tensors) {
            auto& call = reducing(plan.add(Kind::AllReduce).call, op, tensor);
            call.in_place = true;
            call.output = joined ? plan.update(tensors) : plan.update(tensor);
        }
    }

    // As in Gloo, a rank may have several tensors. All of them count, and all get the result.
    void allReduceAsOne(at::TensorList tensors, const c10d::ReduceOp& op) {
        checkAlike(tensors);
        if (tensors.size() == 1) return allReduce(tensors, op);
        auto folded = fold(tensors, op);
        allReduce(folded, op);
        plan.results.clear();
        for (const auto& tensor : tensors) plan.mirror(tensor, folded);
    }

    // Likewise. Each list of outputs gets every rank's inputs.
    void allGatherAsOne(const std::vector<Tensors>& outputs, at::TensorList inputs) {
        checkAlike(inputs);
        TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "byway: all_gather has ", inputs.size(), " inputs and ",
                          outputs.size(), " lists of outputs");
        if (inputs.size() == 1) return allGather(outputs[0], inputs[0]);
        for (const auto& list : outputs) {
            TORCH_CHECK_VALUE(list.size() == size * inputs.size(), "byway: all_gather has ", list.size(),
                              " outputs for ", size, " ranks of ", inputs.size(), " inputs");
            checkAlike(list);
            checkAlike({list[0], inputs[0]});
        }
        auto& call = plan.add(Kind::AllGather).call;
        call.input = plan.read(inputs);
        call.output = plan.write(outputs[0]);
        for (size_t list = 1; list < outputs.size(); list++) {
            for (size_t at = 0; at < outputs[0].size(); at++) plan.mirror(outputs[list][at], outputs[0][at]);
        }
    }

    void allGather(const at::Tensor& output, const at::Tensor& input) {
        checkBlocks(output, "output", input, "input");
        auto& call = plan.add(Kind::AllGather).call;
        call.input = plan.read(input);
        call.output = plan.write(output);
        call.in_place = isOwnBlock(call.input, call.output);
        separate(call, input);
    }

    void allGather(at::TensorList outputs, const at::Tensor& input) {
        auto& step = plan.add(Kind::AllGather);
        step.lens = unlessEven(lensOf(outputs, input, "outputs"));
        checkOwn(outputs, input);
        step.call.input = plan.read(input);
        step.call.output = plan.write(outputs);
    }

    // outputs[r][i] becomes rank r's inputs[i].
    void allGather(const std::vector<Tensors>& outputs, at::TensorList inputs) {
        checkCount(outputs.size(), "lists of outputs");
        Tensors all;
        for (const auto& list : outputs) {
            TORCH_CHECK(list.size() == inputs.size(), "byway: ", plan.name, " has ", inputs.size(),
                        " inputs, and a list of ", list.size(), " outputs");
            for (size_t at = 0; at < list.size(); at++) checkSame(list[at], inputs[at]);
            all.insert(all.end(), list.begin(), list.end());
        }
        auto& call = plan.add(Kind::AllGather).call;
        call.input = plan.read(inputs);
        call.output = plan.write(all);
    }

    void reduceScatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op) {
        checkBlocks(input, "input", output, "output");
        auto& call = reducing(plan.add(Kind::ReduceScatter).call, op, input);
        call.input = plan.read(input);
        call.output = plan.write(output);
        call.in_place = isOwnBlock(call.output, call.input);
        if (call.in_place) call.output = call.input;
        separate(call, input);
    }

    void reduceScatter(const at::Tensor& output, at::TensorList inputs, const c10d::ReduceOp& op) {
        auto& step = plan.add(Kind::ReduceScatter);
        step.lens = unlessEven(lensOf(inputs, output, "inputs"));
        checkOwn(inputs, output);
        reducing(step.call, op, output).input = plan.read(inputs);
        step.call.output = plan.write(output);
    }

    void gather(const std::vector<Tensors>& outputs, const at::Tensor& input, int64_t root) {
        auto& call = rooted(Kind::Gather, root);
        call.input = plan.read(input);
        if (call.root == rank) call.output = plan.write(evenList(outputs, input, "outputs"));
    }

    void scatter(const at::Tensor& output, const std::vector<Tensors>& inputs, int64_t root) {
        auto& call = rooted(Kind::Scatter, root);
        if (call.root == rank) call.input = plan.read(evenList(inputs, output, "inputs"));
        call.output = plan.write(output);
    }

    // Always with counts, since a rank whose own are even cannot know that the others' are.
    void allToAll(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef outputRows,
                  at::IntArrayRef inputRows) {
        checkType(output, input);
        auto& step = plan.add(Kind::AllToAll);
        step.lens = lensOfRows(input, inputRows, "input");
        step.incoming = lensOfRows(output, outputRows, "output");
        step.call.input = plan.read(input);
        step.call.output = plan.write(output);
        separate(step.call, input);
    }

    void allToAll(at::TensorList outputs, at::TensorList inputs) {
        checkCount(inputs.size(), "inputs");
        auto& step = plan.add(Kind::AllToAll);
        step.lens = lensOf(inputs, inputs[0], "inputs");
        step.incoming = lensOf(outputs, inputs[0], "outputs");
        step.call.input = plan.read(inputs);
        step.call.output = plan.write(outputs);
    }

    void message(const at::Tensor& tensor, std::optional<int> peer, int tag, bool sends) {
        // Gloo cannot send CUDA tensors at all.
        plan.takesAnyGpu = false;
        auto buffer = sends ? plan.read(tensor) : plan.takesShorter ? plan.update(tensor) : plan.write(tensor);
        int64_t other = peer ? member(*peer) : table::ANY_SOURCE;
        plan.messages.push_back({buffer, other, static_cast<uint32_t>(tag), sends});
        plan.inputs = plan.results = {tensor};
    }

private:
    size_t member(int64_t other) const {
        TORCH_CHECK(other >= 0 && size_t(other) < size, "byway: ", plan.name, " names rank ", other,
                    ", but the group has ", size, " ranks");
        return other;
    }

    table::Call& rooted(Kind kind, int64_t root) {
        auto& call = plan.add(kind).call;
        call.root = member(root);
        return call;
    }

    table::Call& reducing(table::Call& call, const c10d::ReduceOp& op, const at::Tensor& tensor) const {
        using Op = c10d::ReduceOp;
        static_assert(Op::AVG == int(table::Reduction::Average) && Op::BXOR == int(table::Reduction::Xor) &&
                      Op::PREMUL_SUM == int(table::Reduction::ScaledSum));
        TORCH_CHECK(op.op_ <= Op::PREMUL_SUM, "byway: ", plan.name, " was given an unknown reduction");
        TORCH_CHECK(elementOf(tensor.scalar_type()) != table::Element::Opaque, "byway: ", plan.name,
                    " cannot reduce ", tensor.scalar_type());
        bool linear = op.op_ == Op::SUM || op.op_ == Op::AVG || op.op_ == Op::PREMUL_SUM;
        TORCH_CHECK(linear || !tensor.is_complex(), "byway: ", plan.name,
                    " can only sum or average complex numbers");
        call.reduction = static_cast<table::Reduction>(op.op_);
        if (op.op_ == Op::PREMUL_SUM) {
            auto* by = static_cast<c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
            TORCH_CHECK(by, "byway: PREMUL_SUM was given no factor");
            call.factor = by->tensor_factor.defined() ? by->tensor_factor.item<double>() : by->double_factor;
        }
        return call;
    }

    at::Tensor fold(at::TensorList tensors, const c10d::ReduceOp& op) const {
        using Op = c10d::ReduceOp;
        Unrecorded unrecorded;
        auto folded = tensors[0].detach().clone();
        for (const auto& tensor : tensors.slice(1)) {
            auto next = onDevice(tensor.detach(), folded.device());
            switch (op.op_) {
            case Op::PRODUCT: folded.mul_(next); break;
            case Op::MIN: folded = at::minimum(folded, next); break;
            case Op::MAX: folded = at::maximum(folded, next); break;
            case Op::BAND: folded.bitwise_and_(next); break;
            case Op::BOR: folded.bitwise_or_(next); break;
            case Op::BXOR: folded.bitwise_xor_(next); break;
            default: folded.add_(next);
            }
        }
        return folded;
    }

    void checkAlike(at::TensorList tensors) const {
        TORCH_CHECK(!tensors.empty(), "byway: ", plan.name, " was given an empty list of tensors");
        for (const auto& tensor : tensors.slice(1)) {
            checkType(tensor, tensors[0]);
            TORCH_CHECK_VALUE(tensor.sizes() == tensors[0].sizes(), "byway: ", plan.name, " has tensors of shapes ",
                              tensors[0].sizes(), " and ", tensor.sizes());
        }
    }

    bool isOwnBlock(const table::Buffer& block, const table::Buffer& whole) const {
        return block.address == static_cast<char*>(whole.address) + rank * block.len;
    }

    // An input that the output would overwrite is read from a copy.
    void separate(table::Call& call, const at::Tensor& input) {
        auto from = uintptr_t(call.input.address), to = uintptr_t(call.output.address);
        if (!call.in_place && from < to + call.output.len && to < from + call.input.len) {
            call.input = plan.readCopy(input);
        }
    }

    void checkType(const at::Tensor& one, const at::Tensor& other) const {
        TORCH_CHECK_TYPE(one.scalar_type() == other.scalar_type(), "byway: ", plan.name,
                         " has tensors of both ", one.scalar_type(), " and ", other.scalar_type());
    }

    void checkSame(const at::Tensor& one, const at::Tensor& other) const {
        checkType(one, other);
        TORCH_CHECK_VALUE(one.numel() == other.numel(), "byway: ", plan.name, " cannot fit a tensor of shape ",
                          one.sizes(), " to one of ", other.sizes());
    }

    void checkOwn(at::TensorList blocks, const at::Tensor& own) const { checkSame(blocks[rank], own); }

    void checkBlocks(const at::Tensor& whole, const char* wholeName, const at::Tensor& block,
                     const char* blockName) const {
        checkType(whole, block);
        TORCH_CHECK_VALUE(size_t(whole.numel()) == size * block.numel(), "byway: with ", size, " ranks and an ",
                          blockName, " of ", block.numel(), " elements, the ", wholeName, " of ", plan.name,
                          " needs ", size * block.numel(), ", and it has ", whole.numel());
    }

    void checkCount(size_t count, const char* what) const {
        TORCH_CHECK_VALUE(count == size, "byway: ", plan.name, " has ", count, " ", what, " for ", size, " ranks");
    }

    std::vector<size_t> lensOf(at::TensorList blocks, const at::Tensor& like, const char* what) const {
        checkCount(blocks.size(), what);
        std::vector<size_t> lens;
        for (const auto& block : blocks) {
            checkType(block, like);
            lens.push_back(block.numel() * block.itemsize());
        }
        return lens;
    }

    static std::vector<size_t> unlessEven(std::vector<size_t> lens) {
        if (std::equal(lens.begin() + 1, lens.end(), lens.begin())) lens.clear();
        return lens;
    }

    at::TensorList evenList(const std::vector<Tensors>& lists, const at::Tensor& like, const char* what) const {
        checkCount(only(lists).size(), what);
        for (const auto& block : lists[0]) checkSame(block, like);
        return lists[0];
    }

    std::vector<size_t> lensOfRows(const at::Tensor& tensor, at::IntArrayRef rows, const char* what) const {
        size_t all = tensor.dim() ? tensor.size(0) : 1, total = 0;
        size_t row = all ? tensor.numel() / all * tensor.itemsize() : 0;
        std::vector<size_t> lens;
        if (!rows.empty()) checkCount(rows.size(), "split sizes");
        for (size_t at = 0; at < size; at++) {
            size_t count = rows.empty() ? all / size : rows[at];
            total += std::min(count, all + 1);
            lens.push_back(count * row);
        }
        TORCH_CHECK(total == all, "byway: the ", all, " rows of the ", what, " of ", plan.name, " cannot be split ",
                    rows.empty() ? c10::str("evenly among ", size, " ranks") : c10::str("as ", rows));
        return lens;
    }
};

}  // namespace byway
