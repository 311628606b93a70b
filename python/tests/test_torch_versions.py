"""With TESTBED_FULL: the wheel beside other versions of PyTorch, as PyPI has them."""

from __future__ import annotations

import fcntl
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
from jobs import EXAMPLES, run
from test_nccl import IMPORT

ROOT = EXAMPLES.parent
CLEAN = {"PYTHONPATH": ""}

if os.environ.get("TESTBED_FULL"):

    @pytest.fixture(scope="module")
    def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
        """The workers share one, since builds side by side would outlast the deadline."""
        base = tmp_path_factory.getbasetemp()
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "wheel"
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                run([str(ROOT / "scripts/build-wheel"), str(folder)]).check()
        return next(folder.glob("*.whl"))

    def test_the_wheel_carries_shims_for_three_releases(wheel: Path) -> None:
        names = "\n".join(zipfile.ZipFile(wheel).namelist())
        found = set(re.findall(r"byway/torch/built/(c10d|rpc)-(2\.\d+)", names))
        assert len(found) == 2 * 3

    @pytest.mark.parametrize(
        "torch", ["torch==2.3.* numpy<2", "torch==2.11.* numpy", "torch numpy"]
    )
    def test_calls_training_and_rpc(torch: str, wheel: Path) -> None:
        # Kept, since each has gigabytes.
        venv = (
            Path(sys.prefix).parent / f"venv-{torch.split()[0].strip('.*').replace('=', '')}-pypi"
        )
        python = str(venv / "bin/python")
        # PyTorch 2.3 cannot compile on Python 3.12.
        base = os.environ["TESTBED_OLD_PYTHON"] if "2.3" in torch else sys.executable
        run([base, "-m", "venv", str(venv)], CLEAN).check()
        pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        run([*pip, "--upgrade", *torch.split(), "pytest", "setuptools"], CLEAN).check()
        run([*pip, "--force-reinstall", str(wheel)], CLEAN).check()
        tests = [f"{ROOT}/python/tests/test_torch{it}.py" for it in ("", "_rpc")]
        tests += ["-k", "every_call or training or twice_with_one_file"]
        assert "3 passed" in run([python, "-m", "pytest", "-q", *tests], CLEAN, venv).check().out
        if "==" not in torch:
            tests = [f"{ROOT}/python/tests/test_membership.py", "-k", "dead_rank or given_up"]
            assert (
                "3 passed" in run([python, "-m", "pytest", "-q", *tests], CLEAN, venv).check().out
            )
        # These builds import NCCL's functions, which the one in the other tests does not.
        preloaded = [python, "-m", "byway", "run", "--replace", "nccl", python, "-c", IMPORT]
        assert "uses byway" in run(preloaded, CLEAN, venv).check().out

    def test_a_wheel_that_carries_shims_needs_no_compiler(tmp_path: Path) -> None:
        run([str(ROOT / "scripts/build-wheel"), str(tmp_path), sys.executable]).check()
        install = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={tmp_path}/site"]
        run([*install, str(next(tmp_path.glob("*.whl")))], CLEAN).check()
        env = {"PYTHONPATH": f"{tmp_path}/site", "CXX": "absent", "TORCH_EXTENSIONS_DIR": ""}
        env |= {"XDG_CACHE_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
        found = run([sys.executable, "-m", "byway.torch"], env, tmp_path).check().out
        assert found.count(f"{tmp_path}/site/") == 2
        job = [sys.executable, "-m", "byway", "run", str(EXAMPLES / "train_transformer.py")]
        run([*job, "--device=cpu", "--steps=2"], env, tmp_path).check()
