"""The MPIs that byway is measured beside, and the table of their times."""

from __future__ import annotations

import statistics
from pathlib import Path

Times = dict[tuple[str, int], dict[str, list[float]]]


LOOPBACK = {"UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo", "BYWAY_INTERFACES": "lo"}


def contenders(launchers: Path) -> dict[str, tuple[list[str], dict[str, str]]]:
    """Each one's launcher and variables. byway comes last."""
    open_mpi = [f"{launchers}/openmpi5/bin/mpirun", "--allow-run-as-root", "--oversubscribe"]
    open_mpi += ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "0", "--mca", "coll", "^ucc"]
    shared = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
    ucx = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
    library = {"MPI4PY_LIBMPI": f"{launchers}/openmpi5/lib/libmpi.so.40"}
    mpich = [f"{launchers}/mpich5/bin/mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1"]
    return {
        "Open MPI, sm": (open_mpi + shared, library),
        "Open MPI, UCX": (open_mpi + ucx, library),
        "MPICH": (mpich, {"MPI4PY_LIBMPI": f"{launchers}/mpich5/lib/libmpi.so.12"}),
        "byway": (open_mpi, {}),
    }


def table(times: Times) -> str:
    """A ratio in bold is a loss."""
    names = list(next(iter(times.values())))
    lines = [["Work", "Size", *names, "Best", "Ratio"], ["---"] * (len(names) + 4)]
    for (work, size), rounds in times.items():
        *peers, own = medians = [statistics.median(rounds[name]) for name in names]
        *peers_best, own_best = [min(rounds[name]) for name in names]
        ratio = f"{min(peers) / own:.2f}"
        shift = max(shift for shift in (0, 10, 20) if size >> shift or not shift)
        cells = [work, f"{size >> shift} {['B', 'KiB', 'MiB'][shift // 10]}"]
        cells += [f"{median:,.0f}" if median >= 100 else f"{median:#.3g}" for median in medians]
        cells += [f"{min(peers_best) / own_best:.2f}"]
        lines.append([*cells, f"**{ratio}**" if float(ratio) < 1 else ratio])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
