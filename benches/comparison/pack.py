"""A folder from which the GPU rows run on a machine with no cargo, micromamba or network."""

from __future__ import annotations

import hashlib
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from .install import LOCAL, Layout
from .process import RunError, output_of, progress

ARCHIVE = "openmpi.tar.xz"

# What Open MPI starts or loads by name. The libraries that these link to are added.
PROGRAMS = (
    "bin/mpirun",
    "bin/prte",
    "bin/prted",
    "bin/prterun",
    "lib/libmpi.so.*",
    "lib/openmpi/mca_*.so",
    "lib/pmix/*.so",
    "lib/ucx/libucm_cuda.so*",
    "lib/ucx/libuct_cuda.so*",
    "lib/ucx/libuct_cma.so*",
)
DATA = (
    "conda-meta/openmpi-*.json",
    "etc/*.conf",
    "etc/prte*",
    "etc/ucx/*",
    "share/openmpi/*.txt",
    "share/pmix/*.txt",
    "share/prte/**/*.txt",
)


def pack(folder: Path, *, with_byway: bool) -> None:
    packed = Layout(folder, folder)
    programs = [
        (LOCAL.benchmark("openmpi"), packed.benchmark("openmpi")),
        (LOCAL.pcie, packed.pcie),
    ]
    if with_byway:
        programs += [(LOCAL.program, packed.program), (LOCAL.budgets, packed.budgets)]
    for source, copy in programs:
        copy.parent.mkdir(parents=True, exist_ok=True)
        output_of(["strip", "-o", copy, source])
    shutil.copyfile(_cached_archive(), folder / ARCHIVE)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    progress(f"{folder} holds {size / 2**20:.1f} MiB")


def unpack(folder: Path, scratch: Path) -> Layout:
    if not (folder / ARCHIVE).is_file():
        raise RunError(f"{folder} has no {ARCHIVE}; make the folder with --pack")
    output_of(["tar", "-xf", folder / ARCHIVE, "-C", scratch])
    shutil.copytree(folder / "bin", scratch / "bin")
    return Layout(scratch, folder)


def _cached_archive() -> Path:
    prefix = LOCAL.peers / "openmpi"
    installed = sorted(record.name for record in (prefix / "conda-meta").glob("*.json"))
    key = hashlib.sha256(repr((installed, PROGRAMS, DATA)).encode()).hexdigest()[:12]
    archive = LOCAL.peers / f"openmpi-{key}.tar.xz"
    if not archive.exists():
        progress("compressing Open MPI, once")
        with tempfile.TemporaryDirectory(dir=LOCAL.peers) as scratch:
            cut_down, partial = Path(scratch, "openmpi"), Path(scratch, ARCHIVE)
            _copy_what_runs(prefix, cut_down)
            with tarfile.open(partial, "w:xz") as tar:
                tar.add(cut_down, "openmpi")
            partial.rename(archive)
    return archive


def _copy_what_runs(prefix: Path, to: Path) -> None:
    programs = [file for pattern in PROGRAMS for file in prefix.glob(pattern)]
    linked = re.findall(r"=> (/.*) \(0x", output_of(["ldd", *programs]))
    libraries = [Path(name).parent.resolve() / Path(name).name for name in linked]
    data = [file for pattern in DATA for file in prefix.glob(pattern)]
    for file in {*programs, *libraries, *data}:
        if prefix not in file.parents:
            continue
        copy, original = (to / path.relative_to(prefix) for path in (file, file.resolve()))
        original.parent.mkdir(parents=True, exist_ok=True)
        if not original.exists():
            if file in data:
                shutil.copy(file, original)
            else:
                output_of(["strip", "--strip-debug", "-o", original, file])
        if copy != original:
            copy.symlink_to(original.name)
