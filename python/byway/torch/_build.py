"""Finds the C++ shim for the PyTorch in use. It compiles one, once, if the wheel carries none."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .. import _native

SOURCES = Path(__file__).parent / "shim"
# Where scripts/build-wheel puts the shims that a wheel carries.
CARRIED = Path(__file__).parent / "built"
TORCH = Path(torch.__file__).parent
OLDEST = (2, 3)
SHIMS = {"c10d": "backend", "rpc": "RPC agent"}


class BuildError(RuntimeError):
    pass


@functools.cache
def loaded(shim: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"_byway_{shim}", built(shim))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.connect(_native.table())
    return module


def built(shim: str) -> Path:
    """The compiled shim. Any number of processes may ask at once."""
    # The wheel may have none for this PyTorch, or one that needs a newer C library.
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(carried := CARRIED / _carried_name(shim)))
        return carried
    name = f"{shim}-{torch.__version__}-{_fingerprint(shim)}.so"
    for folder in _folders():
        if os.access(folder / name, os.R_OK):
            return folder / name
    refusals = []
    for folder in _folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if os.statvfs(folder).f_flag & os.ST_NOEXEC:
                raise OSError(f"{folder} is mounted noexec")
            with _build_lock(folder / name):
                if not (folder / name).exists():
                    _compile(shim, folder / name)
            return folder / name
        except OSError as error:
            refusals.append(str(error))
    raise BuildError(
        f"byway has nowhere to keep its PyTorch backend ({'; '.join(refusals)}); "
        "set TORCH_EXTENSIONS_DIR to a folder that it can write to"
    )


def build_for_wheel(shim: str) -> Path:
    CARRIED.mkdir(exist_ok=True)
    _compile(shim, target := CARRIED / _carried_name(shim))
    return target


def _carried_name(shim: str) -> str:
    """A release's builds for the CPU and for each CUDA have one commit and the same C++ interface.
    Other distributors' builds have another commit, or none."""
    release = torch.__version__.partition("+")[0]
    return f"{shim}-{release}-{_digest(shim, torch.compiled_with_cxx11_abi())}.so"


def _fingerprint(shim: str) -> str:
    """Changes with all that the binary depends on. Machines may share a home folder."""
    library = TORCH / "lib/libtorch_python.so"
    return _digest(shim, library.stat().st_size, platform.libc_ver())


def _digest(shim: str, *facts: object) -> str:
    python = sysconfig.get_config_var("EXT_SUFFIX")
    digest = hashlib.sha256(repr([torch.version.git_version, python, *facts]).encode())
    for source in sorted([*SOURCES.glob("*.h"), *(SOURCES / shim).iterdir()]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("TORCH_EXTENSIONS_DIR"):
        yield Path(chosen, "byway").absolute()
    # A user may have no home.
    with contextlib.suppress(RuntimeError):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        if cache.is_absolute():
            yield cache / "byway"
    with contextlib.suppress(OSError):
        last = Path(tempfile.gettempdir(), f"byway-{os.geteuid()}")
        # Anybody can make a folder there, and what is found in it will be run.
        if _is_private(last):
            yield last


def _is_private(folder: Path) -> bool:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o22


@contextlib.contextmanager
def _build_lock(target: Path) -> Iterator[None]:
    """Waits for other builders. The lock dies with its holder."""
    with Path(f"{target}.lock").open("a") as lock:
        # Where the file system has no locks, or none between hosts, each builds its own.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            for unfinished in target.parent.glob(f"{_scratch(target)}*"):
                shutil.rmtree(unfinished, ignore_errors=True)
        yield


def _scratch(target: Path) -> str:
    """How the names of this host's unfinished builds begin."""
    return f"{target.name}.part-{hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:8]}-"


def _compile(shim: str, target: Path) -> None:
    command = _command(shim)
    with tempfile.TemporaryDirectory(prefix=_scratch(target), dir=target.parent) as scratch:
        print(
            f"byway: building its {SHIMS[shim]} for PyTorch {torch.__version__}, "
            f"which takes under a minute and is kept in {target.parent}",
            file=sys.stderr,
            flush=True,
        )
        part = Path(scratch, "shim.so")
        done = subprocess.run(
            [*command, "-o", str(part)],
            env={**os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            lines = done.stderr.splitlines()
            first = next((at for at, line in enumerate(lines) if "error" in line), 0)
            raise BuildError(
                f"byway could not build its {SHIMS[shim]} for PyTorch {torch.__version__}. CXX "
                f"chooses the compiler. This ended with status {done.returncode}:\n"
                f"{shlex.join(command)}\n" + "\n".join(lines[first : first + 20])
            )
        with part.open("rb") as file:
            os.fsync(file.fileno())
        part.replace(target)


def _command(shim: str) -> list[str]:
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if version < OLDEST:
        raise BuildError(f"byway's backend needs PyTorch 2.3 or later, not {torch.__version__}")
    command = [*_compiler(), "-std=c++20" if version >= (2, 12) else "-std=c++17"]
    command += ["-O2", "-DNDEBUG", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden", "-s"]
    command.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    # With other values pybind11 would not know PyTorch's classes.
    for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI"):
        if value := getattr(torch._C, f"_PYBIND11_{name}", None):
            command.append(f'-DPYBIND11_{name}="{value}"')
    command += [f"-I{folder}" for folder in _includes()]
    command += [
        str(SOURCES / shim / "module.cpp"),
        f"-L{TORCH / 'lib'}",
        f"-L{sys.base_prefix}/lib",
    ]
    return [*command, "-ltorch_python", "-ltorch_cpu", "-lc10", "-ldl", "-pthread"]


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    if chosen:
        raise BuildError(f"byway cannot build its PyTorch backend: there is no CXX={chosen[0]!r}")
    raise BuildError(
        "byway needs a C++ compiler once, to build its PyTorch backend. Install one "
        "(`apt install g++`, `dnf install gcc-c++` or `conda install -c conda-forge cxx-compiler`),"
        " or run `python -m byway.torch` on a machine that has one and shares this home folder"
    )


def _includes() -> list[Path]:
    python = Path(sysconfig.get_path("include"))
    searched = [str(python), *os.environ.get("CPATH", "").split(":")]
    if not any(Path(folder, "Python.h").exists() for folder in searched):
        name = f"python{sysconfig.get_python_version()}"
        raise BuildError(
            f"byway needs Python's headers once, to build its PyTorch backend, and {python} has "
            "none. Install them (`apt install python3-dev` or `dnf install python3-devel`), or use "
            "a Python of conda's or uv's. On Debian or Ubuntu this needs no root:\n"
            f"apt download lib{name}-dev && dpkg -x lib{name}-dev_*.deb headers && "
            f"export CPATH=$PWD/headers/usr/include:$PWD/headers/usr/include/{name}"
        )
    # conda keeps PyTorch's headers with all the others, and pybind11's in a package of its own.
    roots = [TORCH / "include", Path(sys.base_prefix, "include")]
    if (found := importlib.util.find_spec("pybind11")) and found.origin:
        roots.append(Path(found.origin).parent / "include")
    needed = [
        next((root for root in roots if (root / name).exists()), roots[0])
        for name in ("torch/csrc", "pybind11")
    ]
    return [*dict.fromkeys(needed), needed[0] / "torch/csrc/api/include", python]
