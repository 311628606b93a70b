"""Runs distributed_test.py of the installed PyTorch on byway, and prints the outcomes as JSON.

That suite decides what to skip when it is imported, by the backend's name. So it is imported as if
for Gloo, for MPI and for NCCL, and a test runs on byway if it would for any of them.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
import sys
import types
import unittest
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import torch

SUITE = "torch.testing._internal.distributed.distributed_test"
RANKS = 2

SAMPLE = """DistributedDataParallelCPU all_gather_coalesced_simple all_gather_object_subgroup
all_reduce_coalesced_sum all_reduce_sum_async all_to_all_single_unequal_split barrier_timeout_global
batch_isend_irecv_gloo broadcast_group destroy_group gather get_future reduce_sum_twice scatter
send_recv_any_source_autograd_profiler sparse_all_reduce_sum""".split()  # noqa: SIM905

# A pattern for names, and why byway cannot pass those tests.
EXCLUDED: dict[str, str] = {}

# Where the suite takes a rank for the number of its GPU.
RANK_AS_GPU = re.compile(
    r"(cuda\(|\.to\(|device\(|Stream\(|cuda:\{|(?:device|device_ids?|gpus) ?= ?\[?)(?:self\.)?rank\b"
)
NEEDS_A_GPU = re.compile(r"@(skip_if_no_gpu|skip_if_lt_x_gpu\((2|int\(os.environ[^)]*\))\))")

FORK = multiprocessing.get_context("fork")
tests: dict[str, unittest.TestCase] = {}


def imported(name: str, backend: str, cuda: bool) -> type:
    """The suite's tests, chosen as for the backend `name`."""
    source = Path(find_spec(SUITE).origin).read_text()
    if cuda:
        source = NEEDS_A_GPU.sub("@on_gpu", RANK_AS_GPU.sub(r"\g<1>0", source))
    suite = sys.modules[f"as_{name}"] = types.ModuleType(f"as_{name}")
    suite.on_gpu = lambda test: setattr(test, "on_gpu", True) or test
    os.environ["BACKEND"] = name
    exec(compile(source, SUITE, "exec"), vars(suite))
    suite.BACKEND = os.environ["BACKEND"] = backend
    if cuda:
        suite.init_multigpu_helper = lambda size, _: {rank: [0] for rank in range(size)}

    class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(FORK.Process)

        @classmethod
        def _run(cls, *arguments, **options):
            if cuda:
                show_gpu()
            super()._run(*arguments, **options)

    return Tests


def hide_gpu():
    """A process that has used CUDA cannot fork ranks that do. Returns what undoes it."""
    is_available, torch.cuda.is_available = torch.cuda.is_available, lambda: False

    def show():
        torch.cuda.is_available = is_available
        torch.cuda.init()
        # The suite skips everything unless each rank has a GPU.
        torch.cuda.device_count = lambda: RANKS

    return show


def outcome(name: str) -> str:
    result = unittest.TestResult()
    unittest.TestSuite([tests[name]]).run(result)
    for _, report in result.errors + result.failures:
        print(f"---- {name}\n{report}", file=sys.stderr)
    return "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="byway")
    parser.add_argument("--cuda", action="store_true", help="the tests that need a GPU, all on one")
    parser.add_argument("--sample", action="store_true")
    parser.add_argument("--only", default="", help="a pattern for names")
    parser.add_argument("--jobs", type=int, default=3)
    options = parser.parse_args()
    sys.argv[1:] = []
    os.environ["WORLD_SIZE"] = str(RANKS)
    show_gpu = hide_gpu()
    is_byway = options.backend == "byway"
    # Once here, rather than in every rank.
    import byway.torch
    import torch._dynamo

    byway.torch._groups._shim()

    names = ["gloo", "nccl" if options.cuda else "mpi"] if is_byway else [options.backend]
    for case in [imported(name, options.backend, options.cuda) for name in names]:
        for name in unittest.defaultTestLoader.getTestCaseNames(case):
            method = getattr(case, name)
            is_wanted = re.search(options.only, name) and (name[5:] in SAMPLE or not options.sample)
            is_wanted = is_wanted and options.cuda == hasattr(method, "on_gpu")
            if is_wanted and not getattr(method, "__unittest_skip__", False):
                tests.setdefault(name, case(name))
    excluded = [name for name in tests if is_byway and any(re.search(it, name) for it in EXCLUDED)]
    results = {"passed": [], "failed": [], "skipped": [], "excluded": excluded}
    chosen = [name for name in tests if name not in excluded]
    with ProcessPoolExecutor(options.jobs, FORK) as pool:
        for name, result in zip(chosen, pool.map(outcome, chosen)):
            results[result].append(name)
    print(json.dumps(results))
