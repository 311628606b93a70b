from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec

import pytest
from jobs import missing, run


@pytest.fixture(scope="session")
def backend() -> Iterator[str]:
    """PyTorch is there, with Gloo on loopback and the shim built. Gives the shim's path."""
    if find_spec("torch") is None:
        missing("PyTorch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield os.path.realpath(run([sys.executable, "-m", "byway.torch"]).check().out.strip())
