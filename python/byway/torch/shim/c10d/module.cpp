// The process group's Python module, and its one translation unit: PyTorch's headers take most of the build.

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"

namespace py = pybind11;
using byway::Backend;
using byway::Milliseconds;

PYBIND11_MODULE(_byway_c10d, module) {
    py::module_::import("torch.distributed");
    pthread_atfork(nullptr, nullptr, byway::Team::forgetAll);

    module.def("connect", byway::connect);
    module.def("close_all", byway::Team::closeAll);

    py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>> backend(module, "Backend");
    backend
        .def(py::init([](uintptr_t group, int rank, int size, Milliseconds timeout, uintptr_t world, std::string name) {
            auto owned = byway::own(reinterpret_cast<byway::table::Group*>(group));
            return c10::make_intrusive<Backend>(std::move(owned), rank, size, timeout, world, name);
        }))
        .def_property_readonly("_world_id", [](const Backend& it) { return it.world.load(); })
        .def_property_readonly("_awaits_reconfigure", &Backend::awaitsReconfigure)
        .def_property_readonly("_timeout", &Backend::timeout)
        .def("_trace", &Backend::trace)
        .def("_subgroup", &Backend::subgroup)
        .def("_enable_reconfigure", &Backend::enableReconfigure)
        .def("_formed", &Backend::formed)
        .def("_set_default_timeout", &Backend::setTimeout)
        .def("_get_sequence_number_for_group", &Backend::getSequenceNumberForGroup)
        .def("abort", &Backend::abort)
        // Ranks outside a new group have no part in making it.
        .def("perform_nocolor_split", [](Backend&, py::object) {});

#if BYWAY_TORCH_SINCE(2, 9)
    using Options = Backend::Options;
    py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(backend, "Options")
        .def("__deepcopy__", [](const Options& it, py::object) {
            return c10::make_intrusive<Options>(it.backend, it.timeout);
        });
    backend.def_property_readonly("options", &Backend::getBackendOptions);
#endif
}
