// Copies between tensors, which may be on two of a rank's GPUs.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "../basics.h"

namespace byway {

// The shim's own copies are no business of autograd's, and may write to inference tensors.
using Unrecorded = at::AutoDispatchBelowADInplaceOrView;

// What `later` is given from now on waits for what `earlier` has been given so far.
inline void order(const c10::Stream& earlier, const c10::Stream& later) {
    c10::Event reached(earlier.device_type());
    reached.record(earlier);
    reached.block(later);
}

// It is on the current streams, and does not block. Between two GPUs it goes through pinned memory,
// since PyTorch's own copy would use peer access that nobody has proved.
inline void copyInto(const at::Tensor& target, const at::Tensor& source) {
    Unrecorded unrecorded;
    if (target.device() == source.device()) {
        target.copy_(source);
        return;
    }
    auto staged = at::empty(source.sizes(), source.options().device(at::kCPU).pinned_memory(true));
    // Otherwise PyTorch would resolve these on the host, before the bytes have arrived.
    staged.copy_(source.resolve_conj().resolve_neg(), /*non_blocking=*/true);
    c10::impl::VirtualGuardImpl cuda(source.device().type());
    order(cuda.getStream(source.device()), cuda.getStream(target.device()));
    target.copy_(staged, /*non_blocking=*/true);
}

inline at::Tensor flatCopy(const at::Tensor& tensor, at::Device device) {
    auto flat = at::empty(tensor.sizes(), tensor.options().device(device));
    copyInto(flat, tensor);
    return flat;
}

inline at::Tensor onDevice(const at::Tensor& tensor, at::Device device) {
    return tensor.device() == device ? tensor : flatCopy(tensor, device);
}

}  // namespace byway
