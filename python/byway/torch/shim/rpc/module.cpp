// The RPC agent's Python module, and its one translation unit.

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "agent.h"

namespace py = pybind11;
using namespace byway;

PYBIND11_MODULE(_byway_rpc, module) {
    py::module_::import("torch.distributed.rpc");
    pthread_atfork(nullptr, nullptr, [] { lineage++; });
    module.def("connect", byway::connect);

    py::class_<Agent, rpc::RpcAgent, std::shared_ptr<Agent>>(module, "Agent")
        .def(py::init([](uintptr_t group, std::vector<std::string> names, size_t rank, size_t threads,
                         Milliseconds timeout, DeviceMaps forRequests, DeviceMaps forResponses,
                         std::vector<at::Device> devices) {
            return std::make_shared<Agent>(
                own(reinterpret_cast<table::Group*>(group)),
                Agent::Settings{names, rank, threads, timeout, forRequests, forResponses, devices});
        }))
        .def("get_worker_info", [](Agent& agent) { return agent.getWorkerInfo(); })
        .def("get_worker_info", [](Agent& agent, const std::string& name) { return agent.getWorkerInfo(name); })
        .def("get_worker_info", [](Agent& agent, rpc::worker_id_t id) { return agent.getWorkerInfo(id); })
        .def("_leave", &Agent::leave);
}
