"""Runs distributed_test.py of the installed PyTorch on byway, and prints the outcomes as JSON.

That suite decides what to skip when it is imported, by the backend's name. So it is imported as if
for Gloo, and then as if for the backends whose features byway has too. Its ranks are forked.
"""

from __future__ import annotations

import argparse
import importlib
import io
import json
import multiprocessing
import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

# fmt: off
SAMPLE = [
    "test_DistributedDataParallelCPU", "test_all_gather_coalesced_simple", "test_all_gather_object_subgroup",
    "test_all_reduce_coalesced_sum", "test_all_reduce_sum_async", "test_all_to_all_single_unequal_split",
    "test_barrier_timeout_global", "test_batch_isend_irecv_gloo", "test_broadcast_group",
    "test_destroy_group", "test_gather", "test_get_future", "test_reduce_sum_twice", "test_scatter",
    "test_send_recv_any_source_autograd_profiler", "test_sparse_all_reduce_sum",
]
# fmt: on

# The start of a name, and why byway cannot pass it.
EXCLUDED: dict[str, str] = {}


def share_one_gpu(torch, suite) -> None:
    """Makes every device number mean GPU 0."""


def main() -> None:
    pass
