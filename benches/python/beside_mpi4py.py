"""Runs measure.py on mpi4py over each MPI and on byway, in alternation, and prints a table.

python benches/python/beside_mpi4py.py target/launchers

That Python needs NumPy, mpi4py's wheel and a release build of byway.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

Times = dict[tuple[str, int], dict[str, list[float]]]


def contenders(launchers: Path) -> dict[str, tuple[list[str], str, dict[str, str]]]:
    """Each one's launcher, module and variables."""
    open_mpi = [f"{launchers}/openmpi5/bin/mpirun", "--allow-run-as-root", "--oversubscribe"]
    open_mpi += ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "0", "--mca", "coll", "^ucc"]
    shared = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
    ucx = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
    library = {"MPI4PY_LIBMPI": f"{launchers}/openmpi5/lib/libmpi.so.40"}
    mpich = [f"{launchers}/mpich5/bin/mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1"]
    return {
        "Open MPI, sm": (open_mpi + shared, "mpi4py", library),
        "Open MPI, UCX": (open_mpi + ucx, "mpi4py", library),
        "MPICH": (mpich, "mpi4py", {"MPI4PY_LIBMPI": f"{launchers}/mpich5/lib/libmpi.so.12"}),
        "byway": (open_mpi, "byway", {}),
    }


def table(times: Times) -> str:
    names = list(next(iter(times.values())))
    lines = [["Work", "Size", *names, "Best", "Ratio", "Target", ""], ["---"] * (len(names) + 6)]
    for (work, size), rounds in times.items():
        *peers, own = medians = [statistics.median(rounds[name]) for name in names]
        *peers_best, own_best = [min(rounds[name]) for name in names]
        ratio, target = min(peers) / own, 1.5 if size >= 1 << 20 else 1.0
        shift = max(shift for shift in (0, 10, 20) if size >> shift or not shift)
        cells = [work, f"{size >> shift} {['B', 'KiB', 'MiB'][shift // 10]}"]
        cells += [f"{median:,.0f}" if median >= 100 else f"{median:#.3g}" for median in medians]
        cells += [f"{min(peers_best) / own_best:.2f}", f"{ratio:.2f}", str(target)]
        lines.append([*cells, "met" if ratio >= target else "MISSED"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description="Other options go to measure.py.")
    parser.add_argument("launchers", type=Path, help="from scripts/install-launchers")
    parser.add_argument("--rounds", type=int, default=5)
    options, passed_on = parser.parse_known_args()
    measure = [sys.executable, str(Path(__file__).with_name("measure.py"))]
    loopback = {"UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo", "BYWAY_INTERFACES": "lo"}
    times: Times = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        for name, (launcher, module, variables) in contenders(options.launchers.resolve()).items():
            command = [*launcher, "-n", "2", *measure, module, *passed_on]
            env = {**os.environ, **loopback, **variables, "OMP_NUM_THREADS": "1"}
            output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
            for work, size, microseconds in json.loads(output.splitlines()[-1]):
                times[work, size][name].append(microseconds)
    print(table(times))


if __name__ == "__main__":
    main()
