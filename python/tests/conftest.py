from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import byway
import pytest
from jobs import EXAMPLES, missing, run


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("full") and not os.environ.get("TESTBED_FULL"):
        pytest.skip(f"{item.name} is slow; scripts/test --full runs it")


@pytest.fixture(scope="session")
def shim(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """Jobs find PyTorch, the package's entry points and a built shim. Gloo stays on loopback."""
    if find_spec("torch") is None:
        missing("PyTorch")
    with pytest.MonkeyPatch.context() as patch:
        if "site-packages" not in byway.__file__:
            folder = tmp_path_factory.mktemp("entry")
            describe_package(folder / "byway-0.dist-info")
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield Path(run([sys.executable, "-m", "byway.torch", "c10d"]).check().out.strip())


@pytest.fixture(scope="session")
def agent(shim: Path) -> None:
    """And a built RPC agent."""
    run([sys.executable, "-m", "byway.torch", "rpc"]).check()


@pytest.fixture
def tidy() -> Iterator[None]:
    """Nothing of byway's or the driver's is left in /dev/shm, which other tests use meanwhile."""

    def files() -> set[Path]:
        return {it for name in ("*byway*", "*cuda*") for it in Path("/dev/shm").glob(name)}

    before = files()
    yield
    assert files() <= before


def describe_package(metadata: Path) -> None:
    """Writes the entry points, as installing would."""
    import tomllib

    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: byway\nVersion: 0\n")
    sections = (
        f"[{name}]\nbyway = {it['byway']}\n" for name, it in project["entry-points"].items()
    )
    (metadata / "entry_points.txt").write_text("".join(sections))
