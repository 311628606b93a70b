"""Runs some of the installed PyTorch's tests, and prints their names by outcome as JSON.

Each test's ranks are forks of a process that has imported everything, which saves most of the time.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
import sys
import unittest
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import torch

FORK = multiprocessing.get_context("fork")

_tests: dict[str, unittest.TestCase] = {}
_is_available = torch.cuda.is_available


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="byway")
    parser.add_argument("--cuda", action="store_true", help="the tests that need a GPU, all on one")
    parser.add_argument("--sample", action="store_true")
    parser.add_argument("--only", default="", help="a pattern for names")
    parser.add_argument("--jobs", type=int, default=3)
    options = parser.parse_args()
    # The suites read these too.
    sys.argv[1:] = []
    return options


def hide_gpu() -> None:
    """A process that has used CUDA cannot fork ranks that do."""
    torch.cuda.is_available = lambda: False
    # The suites would ask it too.
    sys.modules["numba"] = None


def show_gpu() -> None:
    torch.cuda.is_available = _is_available
    torch.cuda.init()


def _outcome(name: str) -> str:
    result = unittest.TestResult()
    unittest.TestSuite([_tests[name]]).run(result)
    for _, report in result.errors + result.failures:
        print(f"---- {name}\n{report}", file=sys.stderr)
    outcome = "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"
    print(f"== {outcome}: {name}", file=sys.stderr, flush=True)
    return outcome


def run(
    options: argparse.Namespace,
    tests: Mapping[str, unittest.TestCase],
    sample: str,
    excluded: Mapping[str, str],
) -> None:
    """`sample` has the ends of names, and the keys of `excluded` are patterns for them."""
    results: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": [], "excluded": []}
    ends = tuple(f"test_{it}" for it in sample.split())
    for name, test in tests.items():
        if not re.search(options.only, name) or (options.sample and not name.endswith(ends)):
            continue
        if options.backend == "byway" and any(re.search(it, name) for it in excluded):
            results["excluded"].append(name)
        else:
            _tests[name] = test
    with ProcessPoolExecutor(options.jobs, FORK) as pool:
        for name, result in zip(_tests, pool.map(_outcome, _tests)):
            results[result].append(name)
    print(json.dumps(results))


def run_in_gloos_place(module: str, excluded: Mapping[str, str]) -> None:
    """For a file of PyTorch's source."""
    from torch.testing._internal.common_distributed import MultiProcessTestCase

    options = arguments()
    hide_gpu()
    sys.path.append(str(Path(os.environ["TESTBED_PYTORCH_SOURCE"], "test/distributed")))
    if options.backend == "byway":
        import byway.torch

        byway.torch.replace_gloo()
        byway.torch._groups._shim()
    cases = unittest.defaultTestLoader.loadTestsFromModule(import_module(module))
    import_module("torch._dynamo")
    MultiProcessTestCase._spawn_processes = lambda self: self._start_processes(FORK.Process)
    tests = {test.id().partition(".")[2]: test for case in cases for test in case}
    run(options, tests, "", excluded)
