"""The program, the examples, the stubs, and with TESTBED_FULL each way to install the package."""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
import zipfile
from pathlib import Path

import byway
from jobs import EXAMPLES, PROGRAM, job, run

ROOT = EXAMPLES.parent
INVALID_USAGE = 5


def test_the_program_starts_its_own_ranks_from_any_folder(tmp_path: Path) -> None:
    (tmp_path / "logging.py").write_text("raise SystemExit('the working folder was imported')")
    main = "import sys; del sys.path[0]; import byway.__main__"
    outcome = run([sys.executable, "-c", main, "doctor", "--json"], cwd=tmp_path).check()
    assert "shm" in json.loads(outcome.out)["pairs"][0]["paths"]


def test_the_programs_status_comes_through() -> None:
    assert run([*PROGRAM, "--version"]).check().out == f"byway {byway.__version__}\n"
    assert run([*PROGRAM, "run", "sh", "-c", "exit 5"]).status == 5
    outcome = run([*PROGRAM, "nonsense"])
    assert outcome.status == 2 and "Usage: byway" in outcome.err


def test_importing_loads_no_array_library() -> None:
    code = "import sys; from byway import MPI; print(*sys.modules)"
    loaded = run([sys.executable, "-c", code]).check().out.split()
    assert "byway.MPI" in loaded and not {"numpy", "torch", "asyncio"} & set(loaded)


def test_the_tour() -> None:
    assert "the totals are [3.0, 6.0]" in job([str(EXAMPLES / "ring.py")], 3).check().out


def test_the_benchmark_verifies_both_libraries() -> None:
    for module in ("mpi4py", "byway"):
        arguments = [
            str(ROOT / "benches/python/measure.py"),
            module,
            "--seconds=0",
            "--sizes=8,4096",
        ]
        assert len(json.loads(job(arguments, 2, "openmpi").check().out)) >= 8


def test_the_stubs_describe_the_native_module(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "mypy.stubtest", "byway._native"]
    run(command, {"MYPYPATH": str(ROOT / "python")}, tmp_path).check()


SMOKE = """
import array, sys, byway
from byway import MPI
assert "site-packages" in byway.__file__
with byway.init() as world:
    world.all_reduce(total := array.array("d", [1] * 100_000))
    assert total[-1] == MPI.COMM_WORLD.allreduce(1) == 2
"""

if os.environ.get("TESTBED_FULL"):
    # Each of these builds the library for release.

    def install(python: str, source: str, folder: Path) -> str:
        """Installs into a new environment, and uses that outside the checkout."""
        clean, tools = {"PYTHONPATH": ""}, folder / "venv/bin"
        run([python, "-m", "venv", str(tools.parent)], clean).check()
        run([str(tools / "pip"), "install", "--quiet", source], clean).check()
        run(
            [str(tools / "byway"), "run", str(tools / "python"), "-c", SMOKE], clean, folder
        ).check()
        run([str(tools / "byway"), "bench", "--sizes", "8"], clean, folder).check()
        cache = {**clean, "XDG_CACHE_HOME": str(folder)}
        nccl = run([str(tools / "byway"), "nccl-path"], cache, folder).check().out.strip()
        assert nccl.startswith(str(folder)) and ctypes.CDLL(nccl).ncclGroupEnd() == INVALID_USAGE
        command = [str(tools / "byway"), "run", "--plugin", "nccl", "printenv", "NCCL_NET_PLUGIN"]
        plugin = run(command, cache, folder).check().out.strip()
        assert plugin.endswith("/libnccl-net-byway.so") and ctypes.CDLL(plugin).ncclNetPlugin_v12
        flags = run([str(tools / "byway"), "nvshmem-flags"], cache, folder).check().out.split()
        assert Path(flags[1].removeprefix("-L"), "libbyway_nvshmem.so").is_file()
        return str(tools / "python")

    def test_pip_installs_the_checkout(tmp_path: Path) -> None:
        install(sys.executable, str(ROOT), tmp_path)

    def test_pip_installs_a_git_url(tmp_path: Path) -> None:
        install(sys.executable, f"git+file://{ROOT}", tmp_path)

    def test_one_wheel_serves_old_systems_and_python_3_9(tmp_path: Path) -> None:
        run([str(ROOT / "scripts/build-wheel"), str(tmp_path), "--no-shims"]).check()
        (wheel,) = tmp_path.glob("byway-*-cp39-abi3-manylinux_2_28_*.whl")
        assert {"byway/py.typed", "byway/_native.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
        python = install(os.environ["TESTBED_OLD_PYTHON"], str(wheel), tmp_path)
        # maturin cannot see the libraries that the module carries.
        nccl, plugin, nvshmem = map(str, sorted(tmp_path.glob("byway/*/lib*.so*")))
        needs = run(["readelf", "--version-info", nccl, plugin, nvshmem]).check().out
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28
        clean, tests = {"PYTHONPATH": ""}, ROOT / "python/tests"
        run([python, "-m", "pip", "install", "--quiet", "numpy", "pytest", "mpi4py"], clean).check()
        files = [str(tests / name) for name in ("test_suites.py", "test_lifetime.py")]
        run([python, "-m", "pytest", "-q", "-k", "not pytorch", *files], clean, tmp_path).check()
