"""distributed_test.py of the installed PyTorch, on byway.

That suite decides what to skip when it is imported, by the backend's name. So it is imported as if
for Gloo, for MPI and for NCCL, and a test runs on byway if it would for any of them.
"""

from __future__ import annotations

import os
import re
import sys
import types
import unittest
from importlib.util import find_spec
from pathlib import Path

import runner
import torch

SUITE = "torch.testing._internal.distributed.distributed_test"

SAMPLE = """DistributedDataParallelCPU all_gather_coalesced_simple all_gather_object_subgroup
all_reduce_coalesced_sum all_reduce_sum_async all_to_all_single_unequal_split barrier_group
batch_isend_irecv_gloo broadcast_group destroy_group gather get_future reduce_sum_twice scatter
send_recv_any_source_autograd_profiler sparse_all_reduce_sum"""

# A pattern for names, and why byway cannot pass those tests.
EXCLUDED = {
    "test_monitored_barrier_(gloo|failure|wait|allreduce)": (
        "dist.monitored_barrier insists on the name gloo, and the rest look for Gloo's words"
    ),
    "test_ddp_logging_data": 'PyTorch logs every backend that is not its own as "custom"',
    "test_ddp_profiling_execution_trace": "it looks for the name nccl",
    "test_(average_parameters|nccl_high_priority_stream)$": "NCCL itself cannot share a GPU",
    "test_ddp_(device|compile_static_graph|remove_autograd_hooks|hook_parity_.*_group)$": (
        "it needs a second GPU"
    ),
}

# Where the suite takes a rank for the number of its GPU.
RANK_AS_GPU = re.compile(
    r"(cuda\(|\.to\(|device\(|Stream\(|cuda:\{|(?:device|device_ids?|gpus) ?= ?\[?)"
    r"(?:self\.)?rank\b"
)
NEEDS_A_GPU = re.compile(r"@(skip_if_no_gpu|skip_if_lt_x_gpu\((2|int\(os.environ[^)]*\))\))")


def imported(name: str, backend: str, cuda: bool) -> type:
    """The suite's tests, chosen as for the backend `name`."""
    source = Path(find_spec(SUITE).origin).read_text()
    # One helper builds its model by the backend's name.
    source = source.replace('if BACKEND == "mpi" or BACKEND == "gloo":', "if True:")
    if cuda:
        source = NEEDS_A_GPU.sub("@on_gpu", RANK_AS_GPU.sub(r"\g<1>0", source))
    else:
        # It asks for 8 ranks, and 3 are enough.
        source = source.replace("@skip_if_small_worldsize", "#")
    suite = sys.modules[f"as_{name}"] = types.ModuleType(f"as_{name}")
    suite.on_gpu = lambda test: setattr(test, "on_gpu", True) or test
    os.environ["BACKEND"] = name
    exec(compile(source, SUITE, "exec", dont_inherit=True), vars(suite))
    suite.BACKEND = os.environ["BACKEND"] = backend
    if cuda:
        suite.init_multigpu_helper = lambda size, _: {rank: [0] for rank in range(size)}

    class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(runner.FORK.Process)

        @classmethod
        def _run(cls, *arguments, **options):
            if cuda:
                runner.show_gpu()
                # The suite skips everything unless each rank has a GPU.
                torch.cuda.device_count = lambda: 2
            super()._run(*arguments, **options)

    return Tests


if __name__ == "__main__":
    options = runner.arguments()
    os.environ["WORLD_SIZE"] = "2" if options.cuda else "3"
    runner.hide_gpu()
    # Once here, rather than in every rank.
    import byway.torch
    import torch._dynamo

    byway.torch._groups._shim()

    tests = {}
    own = ["gloo", "nccl" if options.cuda else "mpi"]
    for backend in own if options.backend == "byway" else [options.backend]:
        case = imported(backend, options.backend, options.cuda)
        for name in unittest.defaultTestLoader.getTestCaseNames(case):
            method = getattr(case, name)
            is_skipped = getattr(method, "__unittest_skip__", False)
            if options.cuda == hasattr(method, "on_gpu") and not is_skipped:
                tests.setdefault(name, case(name))
    runner.run(options, tests, SAMPLE, EXCLUDED)
