from __future__ import annotations

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

if torch.__version__ < (2, 5):
    import byway.torch  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def device():
    """With CUDA, all ranks share GPU 0."""
    device = torch.device(os.environ.get("TESTBED_DEVICE", "cpu"))
    bound = {"device_id": device} if device.type == "cuda" else {}
    backend = os.environ.get("TESTBED_BACKEND", "byway")
    dist.init_process_group(backend, timeout=timedelta(seconds=120), **bound)
    torch.set_default_device(device if bound else None)
    yield device
    dist.destroy_process_group()


@pytest.fixture
def rank(device):
    return dist.get_rank()


@pytest.fixture
def size(device):
    return dist.get_world_size()
