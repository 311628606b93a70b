"""How each library is started on a piece of work."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from .install import MPIS, Layout
from .process import Command, RunError, output_of

CAP_US = 50_000
"""MPICH never yields, so with more ranks than CPUs each step costs it a time slice, and a large
call takes minutes. There it stops after the first size at which a call takes longer than this."""


@dataclass(frozen=True)
class Work:
    """Arguments that `byway bench` and the C benchmark both take."""

    arguments: tuple[str, ...]
    sizes: tuple[int, ...]
    ranks: int = 2

    @property
    def is_collective(self) -> bool:
        return self.arguments[0] not in ("ping-pong", "stream")

    def command_line(self) -> list[str]:
        return [*self.arguments, "--sizes", ",".join(map(str, self.sizes))]


@dataclass(frozen=True)
class Rig:
    """The programs, and the CPUs: one for each rank, or fewer that all share."""

    layout: Layout
    cpus: tuple[int, ...]

    def benchmark(self, package: str, work: Work) -> Command:
        layout = self.layout
        program = layout.collectives(package) if work.is_collective else layout.benchmark(package)
        if not program.exists():
            raise RunError(f"{package} is not installed here")
        return [program, *work.command_line(), "--cpus", ",".join(map(str, self.cpus))]


@dataclass(frozen=True)
class Sample:
    microseconds: float
    path: str | None


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def package(self) -> str | None:
        """What must be installed for it."""

    def launch(self, rig: Rig, work: Work) -> str:
        """Runs the work and returns what it printed."""


def measure(contender: Contender, rig: Rig, work: Work) -> dict[int, Sample]:
    """One verified sample for each size, up to any at which the contender stopped for the cap."""
    lines = contender.launch(rig, work).splitlines()
    reports = [line for line in lines if line.startswith("{")]
    try:
        results = json.loads(reports[-1])["results"]
    except (IndexError, KeyError, ValueError) as error:
        raise RunError("it printed no results") from error
    samples = {r["bytes"]: Sample(r["median_us"], r.get("path")) for r in results if r["verified"]}
    last = results[-1]["median_us"] if results else 0
    if set(samples) != set(work.sizes[: len(results)] if last > CAP_US else work.sizes):
        raise RunError("a size is missing, or its data arrived wrong")
    return samples


LOOPBACK = {"UCX_NET_DEVICES": "lo", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


@dataclass(frozen=True)
class Ucx:
    name: str
    env: Mapping[str, str] = field(default_factory=dict)
    package = "ucx"

    def launch(self, rig: Rig, work: Work) -> str:
        return output_of(rig.benchmark(self.package, work), env={**LOOPBACK, **self.env})


@dataclass(frozen=True)
class OpenMpi:
    name: str
    mca: Mapping[str, str]
    env: Mapping[str, str] = field(default_factory=dict)
    package = "openmpi"

    def launch(self, rig: Rig, work: Work) -> str:
        prefix = rig.layout.peers / self.package
        yields = str(int(work.ranks > len(rig.cpus)))
        mca = {"mpi_yield_when_idle": yields, "coll": "^ucc", "btl_tcp_if_include": "lo"}
        mca.update(self.mca)
        options = ["-n", str(work.ranks), "--allow-run-as-root", "--oversubscribe"]
        options += ["--bind-to", "none"]
        options += [word for item in mca.items() for word in ("--mca", *item)]
        # A packed prefix runs from another folder than it was installed in.
        moved = dict.fromkeys(("OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"), str(prefix))
        command: Command = [prefix / "bin/mpirun", *options, *rig.benchmark(self.package, work)]
        return output_of(command, env={**LOOPBACK, **moved, **self.env})


@dataclass(frozen=True)
class Mpich:
    name: str
    env: Mapping[str, str] = field(default_factory=dict)
    package = "mpich"

    def launch(self, rig: Rig, work: Work) -> str:
        launcher = rig.layout.peers / self.package / "bin/mpiexec"
        options = ["-n", str(work.ranks), "-launcher", "fork", "-localhost", "127.0.0.1"]
        cap = ["--cap", str(CAP_US)] if work.ranks > len(rig.cpus) else []
        command: Command = [launcher, *options, *rig.benchmark(self.package, work), *cap]
        return output_of(command, env={**LOOPBACK, **self.env})


class Pcie:
    """Not a library but a limit: plain copies to and from pinned memory, both at once."""

    name = "PCIe, both ways"
    package = None

    def launch(self, rig: Rig, work: Work) -> str:
        (size,) = work.sizes
        return output_of([rig.layout.pcie, str(size)])


@dataclass(frozen=True)
class Byway:
    paths: str = ""
    """The value of BYWAY_PATHS."""
    options: tuple[str, ...] = ()
    """Those that the C benchmark has no use for."""
    name = "byway"
    package = None

    def launch(self, rig: Rig, work: Work) -> str:
        options = [*self.options, "-n", str(work.ranks), "--json"]
        command: Command = [rig.layout.program, "bench", *work.command_line(), *options]
        return output_of(command, env={"BYWAY_PATHS": self.paths, "BYWAY_INTERFACES": "lo"})


@dataclass(frozen=True)
class AsNccl(Byway):
    """A C program that calls NCCL, with byway in its place."""

    name = "libnccl.so.2"

    def launch(self, rig: Rig, work: Work) -> str:
        command: Command = [rig.layout.program, "run", "--replace", "nccl", "-n", str(work.ranks)]
        env = {"BYWAY_PATHS": self.paths, "BYWAY_INTERFACES": "lo"}
        with tempfile.NamedTemporaryFile() as file:
            arguments = [file.name, work.arguments[0], *map(str, work.sizes)]
            return output_of([*command, rig.layout.nccl_benchmark, *arguments], env=env)


_OVER_UCX = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
_UCX_TCP = {"UCX_TLS": "tcp"}
_NO_SHARED_MEMORY = {"MPIR_CVAR_NOLOCAL": "1"}

SHARED_MEMORY: tuple[Contender, ...] = (
    Ucx("UCX"),
    OpenMpi("Open MPI, sm", {"pml": "ob1", "btl": "self,sm"}),
    OpenMpi("Open MPI, UCX", _OVER_UCX),
    Mpich("MPICH"),
)
TCP: tuple[Contender, ...] = (
    Ucx("UCX", _UCX_TCP),
    OpenMpi("Open MPI, tcp", {"pml": "ob1", "btl": "self,tcp"}),
    OpenMpi("Open MPI, UCX", _OVER_UCX, _UCX_TCP),
    Mpich("MPICH, UCX", {**_NO_SHARED_MEMORY, "MPIR_CVAR_CH4_NETMOD": "ucx", **_UCX_TCP}),
    Mpich("MPICH, libfabric", {**_NO_SHARED_MEMORY, "MPIR_CVAR_CH4_NETMOD": "ofi"}),
)
MPI_SHARED_MEMORY = tuple(peer for peer in SHARED_MEMORY if peer.package in MPIS)
MPI_TCP = tuple(peer for peer in TCP if peer.package in MPIS)
CUDA: tuple[Contender, ...] = (OpenMpi("Open MPI, UCX", {**_OVER_UCX, "opal_cuda_support": "1"}),)
