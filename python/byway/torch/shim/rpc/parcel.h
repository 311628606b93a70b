// An RPC message as one of byway's. The first part is its body, and each other is a tensor's storage.
// The header has the receiver's device for each storage, and the tag has the message's id.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/rpc/rpc_agent.h>
#include <torch/csrc/distributed/rpc/utils.h>
#include <torch/csrc/jit/serialization/pickler.h>
#include <torch/csrc/jit/serialization/unpickler.h>

#include "../basics.h"

namespace byway {

namespace rpc = torch::distributed::rpc;
using MessagePtr = c10::intrusive_ptr<rpc::Message>;

inline char codeOf(at::Device device) { return device.is_cuda() ? device.index() + 1 : 0; }
inline at::Device deviceOf(char code) { return code ? at::Device(at::kCUDA, code - 1) : at::kCPU; }

struct Parcel {
    size_t peer = 0;
    uint64_t tag = 0;
    std::string header, body;
    std::vector<c10::Storage> storages;

    int64_t id() const { return tag >> 1; }
    bool isRequest() const { return tag & 1; }

    std::vector<table::Buffer> buffers() {
        std::vector<table::Buffer> all{{body.data(), body.size()}};
        for (auto& it : storages) {
            all.push_back({it.mutable_data(), it.nbytes(), table::Element::Opaque, it.device().is_cuda()});
        }
        return all;
    }

    static Parcel pack(const rpc::Message& message, const rpc::WorkerInfo& to, const rpc::DeviceMap& map) {
        auto target = [&](at::Device device) {
            auto found = map.find(device);
            // Programs and PyTorch's tests look for these words.
            TORCH_CHECK(found != map.end() || device.is_cpu(),
                        "byway: the TensorPipe RPC backend only supports CPU tensors by default, and so does its "
                        "replacement; call "
                        "`set_device_map` on `TensorPipeRpcBackendOptions`. ",
                        message.isRequest() ? "Request" : "Response", " device mapping is not available for ",
                        device, " to ", to.name_);
            return codeOf(found == map.end() ? device : found->second);
        };
        Parcel parcel{size_t(to.id_), uint64_t(message.id()) << 1 | message.isRequest()};
        auto& payload = message.payload();
        auto& tensors = message.tensors();
        Preface preface{uint64_t(message.type()), payload.size(), tensors.size()};
        parcel.body.append(reinterpret_cast<char*>(&preface), sizeof preface).append(payload.data(), payload.size());
        if (tensors.empty()) return parcel;

        for (auto& tensor : tensors) parcel.body += target(tensor.device());
        torch::jit::Pickler pickler([&](const char* bytes, size_t len) { parcel.body.append(bytes, len); });
        pickler.protocol();
        // This copies a small view of a large storage.
        pickler.pushIValue(rpc::cloneSparseTensors(tensors));
        pickler.stop();
        for (auto& tensor : pickler.tensorData()) {
            parcel.header += target(tensor.device());
            // Memory that the tensor does not own may be gone before it has been sent.
            bool owns = tensor.storage().data_ptr().get_context() || tensor.storage().nbytes() == 0;
            parcel.storages.push_back(owns ? tensor.storage() : bytesOf(tensor.storage()).clone().storage());
        }
        return parcel;
    }

    // The tensors take over the storages' memory.
    MessagePtr unpack() {
        std::string_view rest = body;
        auto take = [&](size_t len) {
            TORCH_CHECK(len <= rest.size(), "byway: an RPC message is shorter than it says");
            return std::exchange(rest, rest.substr(len)).substr(0, len);
        };
        Preface preface;
        std::memcpy(&preface, take(sizeof preface).data(), sizeof preface);
        auto payload = take(preface.payload), devices = take(preface.tensors);
        Tensors tensors;
        if (preface.tensors) {
            auto read = [&](char* into, size_t len) { return take(std::min(len, rest.size())).copy(into, len); };
            auto record = [&](const std::string& key) { return storages.at(std::stoul(key)).set_data_ptr({}); };
            torch::jit::Unpickler unpickler(read, nullptr, nullptr, record, std::nullopt, true);
            tensors = unpickler.parse_ivalue().toTensorVector();
        }
        for (size_t at = 0; at < tensors.size(); at++) {
            // One with no memory has nothing else to say where it belongs.
            if (auto device = deviceOf(devices.at(at)); tensors[at].device() != device) {
                tensors[at] = tensors[at].detach().to(device).requires_grad_(tensors[at].requires_grad());
            }
        }
        return c10::make_intrusive<rpc::Message>(std::vector<char>(payload.begin(), payload.end()),
                                                 std::move(tensors), rpc::MessageType(preface.type), id());
    }

private:
    struct Preface {
        uint64_t type, payload, tensors;
    };

    static at::Tensor bytesOf(const c10::Storage& storage) {
        return at::empty({0}, at::device(storage.device()).dtype(at::kByte)).set_(storage);
    }
};

}  // namespace byway
