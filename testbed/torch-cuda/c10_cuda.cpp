// Gives a PyTorch for CPUs just enough of CUDA for the shim's collectives, on the stand-in driver's GPUs:
// memory, streams, events and plain copies. It must be loaded before `import torch`, as libc10_cuda.so.
//
// Nothing is ever freed. A copy between two GPUs is refused, as if they had no peer access.

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuMemAlloc_v2(void**, size_t);
int cuMemHostAlloc(void**, size_t, unsigned);
int cuMemcpyAsync(void*, const void*, size_t, void*);
int cuStreamCreate(void**, unsigned);
int cuStreamSynchronize(void*);
int cuStreamWaitEvent(void*, void*, unsigned);
int cuStreamWaitValue32_v2(void*, void*, uint32_t, unsigned);
int cuEventCreate(void**, unsigned);
int cuEventRecord(void*, void*);
int cuEventQuery(void*);
}

#define CU(call) TORCH_CHECK(call == 0, #call " failed")

namespace {

using c10::Device, c10::Stream;

constexpr int GPUS = 2, STREAMS = 8;
constexpr unsigned NON_BLOCKING = 1, PORTABLE_AND_MAPPED = 3;

struct Gpu {
    void *context, *streams[STREAMS];
};

// All streams are made at once, since making one may wait for those that are parked.
const Gpu& gpu(int index) {
    static auto all = [] {
        std::array<Gpu, GPUS> all;
        CU(cuInit(0));
        for (int at = GPUS - 1; at >= 0; at--) {
            CU(cuDevicePrimaryCtxRetain(&all[at].context, at));
            CU(cuCtxSetCurrent(all[at].context));
            for (auto& stream : all[at].streams) CU(cuStreamCreate(&stream, NON_BLOCKING));
        }
        return all;
    }();
    return all.at(index);
}

void* handle(const Stream& stream) { return gpu(stream.device_index()).streams[stream.id()]; }

thread_local c10::DeviceIndex currentGpu = 0;
thread_local c10::StreamId currentStreams[GPUS];

struct Guard : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override { return at::kCUDA; }
    c10::DeviceIndex deviceCount() const noexcept override { return GPUS; }
    Device getDevice() const override { return {at::kCUDA, currentGpu}; }
    void setDevice(Device device) const override { CU(cuCtxSetCurrent(gpu(currentGpu = device.index()).context)); }
    void uncheckedSetDevice(Device device) const noexcept override { setDevice(device); }

    Device exchangeDevice(Device device) const override {
        auto old = getDevice();
        setDevice(device);
        return old;
    }

    Stream getStream(Device device) const override {
        return Stream(Stream::UNSAFE, device, currentStreams[device.index()]);
    }

    Stream getStreamFromGlobalPool(Device device, bool) const override {
        static std::atomic<int> taken[GPUS];
        return Stream(Stream::UNSAFE, device, 1 + taken[device.index()]++ % (STREAMS - 1));
    }

    Stream exchangeStream(Stream stream) const override {
        return Stream(Stream::UNSAFE, stream.device(), std::exchange(currentStreams[stream.device_index()], stream.id()));
    }

    void record(void** event, const Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
        c10::DeviceGuard guard(stream.device());
        if (!*event) CU(cuEventCreate(event, 0));
        CU(cuEventRecord(*event, handle(stream)));
    }

    void block(void* event, const Stream& stream) const override {
        c10::DeviceGuard guard(stream.device());
        if (event) CU(cuStreamWaitEvent(handle(stream), event, 0));
    }

    bool queryEvent(void* event) const override { return !event || cuEventQuery(event) == 0; }
    void synchronizeStream(const Stream& stream) const override { CU(cuStreamSynchronize(handle(stream))); }
};

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

// It cuts from blocks that are made early, since allocating may wait for streams that are parked.
class Blocks : public c10::Allocator {
public:
    explicit Blocks(Device device) : device_(device) {
        c10::DeviceGuard guard(device.is_cuda() ? device : Device(at::kCUDA, 0));
        CU((device.is_cuda() ? cuMemAlloc_v2(&start_, LEN) : cuMemHostAlloc(&start_, LEN, PORTABLE_AND_MAPPED)));
    }

    c10::DataPtr allocate(size_t len) override {
        size_t at = used_.fetch_add((len + 511) / 512 * 512);
        TORCH_CHECK(at + len <= LEN, "the stand-in has used all its memory on ", device_);
        return {static_cast<char*>(start_) + at, device_};
    }

    void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "not in the stand-in"); }

private:
    static constexpr size_t LEN = 16 << 20;
    Device device_;
    void* start_;
    std::atomic<size_t> used_{0};
};

Blocks* blocks(Device device) {
    static Blocks host(at::kCPU), gpus[GPUS] = {Blocks({at::kCUDA, 0}), Blocks({at::kCUDA, 1})};
    return device.is_cuda() ? &gpus[device.index()] : &host;
}

struct Hooks : at::CUDAHooksInterface {
    Hooks(at::CUDAHooksArgs) {}
    void init() const override {}
    bool hasCUDA() const override { return true; }
    c10::Allocator* getPinnedMemoryAllocator() const override { return blocks(at::kCPU); }
};

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout>,
                 std::optional<Device> device, std::optional<bool>, std::optional<at::MemoryFormat> format) {
    c10::DispatchKeySet keys(c10::DispatchKey::CUDA);
    return at::detail::empty_generic(sizes, blocks(*device), keys, c10::dtype_or_default(type), format);
}

at::Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                        std::optional<at::Layout>, std::optional<Device> device, std::optional<bool>) {
    c10::DispatchKeySet keys(c10::DispatchKey::CUDA);
    return at::detail::empty_strided_generic(sizes, strides, blocks(*device), keys, c10::dtype_or_default(type));
}

at::Tensor& copy(at::Tensor& target, const at::Tensor& source, bool nonBlocking) {
    bool onGpus = target.is_cuda() && source.is_cuda();
    TORCH_CHECK(!onGpus || target.device() == source.device(), "the stand-in has no copy between GPUs");
    TORCH_CHECK(target.is_contiguous() && source.is_contiguous() && target.dtype() == source.dtype() &&
                    target.sizes() == source.sizes(),
                "the stand-in has only plain copies");
    auto device = target.is_cuda() ? target.device() : source.device();
    c10::DeviceGuard guard(device);
    void* stream = handle(Guard().getStream(device));
    CU(cuMemcpyAsync(target.data_ptr(), source.data_ptr(), target.nbytes(), stream));
    if (!onGpus && !nonBlocking) CU(cuStreamSynchronize(stream));
    return target;
}

at::Tensor cat(const at::ITensorListRef& list, int64_t) {
    int64_t total = 0, start = 0;
    for (const auto& row : list) total += row.numel();
    auto all = at::empty({total}, list.front().options());
    for (const auto& row : list) all.narrow(0, std::exchange(start, start + row.numel()), row.numel()).copy_(row);
    return all;
}

at::Tensor& add(at::Tensor& target, const at::Tensor& other, const at::Scalar& factor) {
    TORCH_CHECK(target.device() == other.device(), "the terms of a sum are on two devices");
    return target.copy_(target.cpu().add(other.cpu(), factor));
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", emptyStrided);
    library.impl("copy_", copy);
    library.impl("cat", cat);
    library.impl("add_.Tensor", add);
    library.impl("view", at::native::view);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("_reshape_alias", at::native::_reshape_alias);
}

}  // namespace

namespace at {
C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, Hooks);
}

namespace c10::cuda {
struct CUDAStream {
    Stream stream_;
    void* stream() const;
};
void* CUDAStream::stream() const { return handle(stream_); }
}  // namespace c10::cuda

// Holds up a GPU's current stream until the test writes 1 to the word that this returns.
extern "C" void* park(int index) {
    Device device(at::kCUDA, index);
    c10::DeviceGuard guard(device);
    auto* word = static_cast<uint32_t*>(blocks(at::kCPU)->allocate(4).get());
    *word = 0;
    CU(cuStreamWaitValue32_v2(handle(Guard().getStream(device)), word, 1, 0));
    return word;
}
