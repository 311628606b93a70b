// The all-reduce of sparse tensors, which embeddings' gradients are.
#pragma once

#include "planner.h"
#include "team.h"

namespace byway {

// Every rank gets every rank's entries, and adds them up in the same order. It blocks, since the
// sizes of what follows come from the first exchange. Each exchange is planned on a copy of `blank`.
inline void allReduceSparse(Team& team, const Planner& blank, Tensors& tensors, const c10d::ReduceOp& op,
                            Milliseconds timeout) {
    TORCH_CHECK(!tensors.empty(), "byway: all_reduce was given an empty list of tensors");
    const auto& tensor = tensors[0];
    size_t rank = blank.rank, size = blank.size;
    bool averages = op.op_ == c10d::ReduceOp::AVG;
    TORCH_CHECK(tensor.is_sparse(), "byway: of the sparse layouts, all_reduce takes only COO");
    TORCH_CHECK(averages || op.op_ == c10d::ReduceOp::SUM, "byway: a sparse all_reduce can only sum or average");
    at::NoGradGuard unrecorded;
    auto span = Span::open("sparse_all_reduce", {tensor});
    auto gather = [&](const at::Tensor& own, const std::vector<int64_t>& rows) {
        auto shape = own.sizes().vec();
        shape[0] = std::accumulate(rows.begin(), rows.end(), int64_t(0));
        auto all = at::empty(shape, own.options());
        auto planner = blank;
        planner.allGather(all.split_with_sizes(rows), own);
        team.run(std::move(planner.plan), false, timeout);
        return all;
    };

    auto own = std::accumulate(tensors.begin() + 1, tensors.end(), tensor).coalesce();
    auto description = own.sizes().vec();
    description.insert(description.begin(), {own._nnz(), own.sparse_dim()});
    auto described = gather(at::tensor(description).unsqueeze(0), std::vector<int64_t>(size, 1));
    std::vector<int64_t> rows;
    for (size_t other = 0; other < size; other++) {
        at::IntArrayRef theirs(described.data_ptr<int64_t>() + other * description.size(), description.size());
        if (theirs.slice(1) != at::IntArrayRef(description).slice(1)) {
            raise(backendError(c10::str("the ranks disagree on a sparse all_reduce: rank ", rank, " has the shape ",
                                        own.sizes(), " with ", own.sparse_dim(), " sparse dimensions, and rank ",
                                        other, " has ", theirs.slice(2), " with ", theirs[1])));
        }
        rows.push_back(theirs[0]);
    }

    auto indices = gather(own._indices().t(), rows).t(), values = gather(own._values(), rows);
    // Indices that a failure has spoiled must not reach a kernel.
    synchronizeCurrentStream(own.device());
    raise(errorOf(engine->check(team.group().get()), "all_reduce"));
    auto sum = at::_sparse_coo_tensor_unsafe(indices.contiguous(), values, own.sizes(), own.options()).coalesce();
    if (averages) sum.div_(int64_t(size));
    for (auto& each : tensors) each.copy_(sum);
}

}  // namespace byway
