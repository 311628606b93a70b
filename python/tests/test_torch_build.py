"""Building the shim. The compiler here is a script that hands over the real one's result."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from jobs import run, script

BUILD = [sys.executable, "-m", "byway.torch", "c10d"]
START = """
    import torch.distributed as dist, byway.torch
    dist.init_process_group("byway")
    dist.barrier()
"""


@pytest.fixture
def env(shim: Path, tmp_path: Path) -> dict[str, str]:
    """An empty cache, no ninja, and a compiler that counts its runs and waits for `hold` to go."""
    compiler = tmp_path / "compiler"
    compiler.write_text(f"""#!/bin/sh
        for output; do :; done
        echo part > "$output"; echo run >> {tmp_path}/runs
        while [ -e {tmp_path}/hold ]; do /bin/sleep 0.05; done
        /bin/sleep 1; /bin/cp {shim} "$output"
    """)
    compiler.chmod(0o755)
    places = {"TORCH_EXTENSIONS_DIR": "", "XDG_CACHE_HOME": "", "TMPDIR": str(tmp_path)}
    return {**places, "HOME": str(tmp_path), "CXX": str(compiler), "PATH": "/nonexistent"}


def test_ranks_that_start_together_build_once_after_a_build_was_killed(
    env: dict[str, str], tmp_path: Path
) -> None:
    (tmp_path / "hold").touch()
    killed = subprocess.Popen(BUILD, env={**os.environ, **env}, start_new_session=True)
    while not (tmp_path / "runs").exists():
        assert killed.poll() is None
        time.sleep(0.05)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    (tmp_path / "hold").unlink()
    assert script(START, 3, env=env).check().err.count("byway: building its backend") == 1
    assert (tmp_path / "runs").read_text() == "run\n" * 2
    assert sorted(it.suffix for it in (tmp_path / ".cache/byway").iterdir()) == [".lock", ".so"]


def test_a_home_that_cannot_be_written(env: dict[str, str], tmp_path: Path) -> None:
    env["HOME"] = "/proc/self"
    built = Path(run(BUILD, env).check().out.strip())
    assert built.parent == tmp_path / f"byway-{os.geteuid()}"
    # Somebody else could have put it there.
    built.parent.chmod(0o777)
    outcome = run(BUILD, env)
    assert outcome.status == 1 and "set TORCH_EXTENSIONS_DIR" in outcome.err


def test_a_compiler_that_is_missing_or_fails(env: dict[str, str]) -> None:
    assert "apt install g++" in script(START, 1, env={**env, "CXX": ""}).err
    outcome = run(BUILD, {**env, "CXX": "/bin/sh -c 'echo the error >&2; exit 3'"})
    assert outcome.status == 1 and "status 3" in outcome.err and "\nthe error" in outcome.err


def test_pythons_headers_may_be_unpacked_anywhere(env: dict[str, str], tmp_path: Path) -> None:
    program = f"""
import sysconfig
from byway.torch import _build
sysconfig.get_path = lambda name: {str(tmp_path / "none")!r}
_build.built("c10d")
"""
    command, env = [sys.executable, "-c", program], {**env, "CPATH": f"/nonexistent:{tmp_path}"}
    outcome = run(command, env)
    assert outcome.status == 1 and "this needs no root" in outcome.err
    assert not (tmp_path / "runs").exists()
    (tmp_path / "Python.h").touch()
    assert run(command, env).status == 0 and (tmp_path / "runs").exists()
