"""Runs C programs on each MPI and on byway's, in alternation, and prints a table of microseconds.

python benches/python/beside_mpis.py target/launchers LIBRARY OSU_ON_MPICH OSU_ON_OPEN_MPI

LIBRARY is a release build of libbyway_mpi.so. The two folders hold the OSU benchmarks, built on
the MPIs of scripts/install-launchers. byway runs MPICH's binaries.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from mpis import LOOPBACK, Times, contenders, table

SIZES = [8, 512, 4 << 10, 64 << 10, 1 << 20, 16 << 20]
FEW = [8, 4 << 10, 1 << 20]
HALO = Path(__file__).parent.parent / "peers/halo.c"
# Each work's command and sizes. A bandwidth is turned into the time for a message.
WORKS = {
    "latency": ("osu_latency", SIZES),
    "bandwidth": ("osu_bw", SIZES),
    "all-reduce": ("osu_allreduce", SIZES),
    "put": ("osu_put_latency", FEW),
    "get": ("osu_get_latency", FEW),
    "put, bandwidth": ("osu_put_bw", FEW),
    "accumulate": ("osu_acc_latency", FEW),
    "fetch and add": ("osu_fop_latency", [1]),
    "put, fences": ("osu_put_latency -s fence", FEW),
    "put, the program's memory": ("osu_put_latency -w create", FEW),
    "put, a dynamic window": ("osu_put_latency -w dynamic", FEW),
    "halo": ("halo", [512, 8 << 10, 128 << 10, 2 << 20]),
}


def arguments(program: str, size: int) -> list[str]:
    rounds = max(10, min(20_000, (1 << 29) // size) // (64 if program.endswith("_bw") else 1))
    if program == "halo":
        return [str(size), str(rounds // 4)]
    sized = [] if program == "osu_fop_latency" else ["-m", f"{size}:{size}"]
    return [*sized, "-i", str(rounds), "-x", str(rounds // 4)]


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("launchers", "library", "on_mpich", "on_open_mpi"):
        parser.add_argument(name, type=lambda it: Path(it).resolve())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a pattern for the works' names")
    options = parser.parse_args()
    times: Times = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as built:
        for mpi in ("mpich5", "openmpi5"):
            root = options.launchers / mpi
            flags = [f"-I{root}/include", f"-L{root}/lib", "-lmpi", f"-Wl,-rpath,{root}/lib"]
            subprocess.run(["cc", "-O2", HALO, *flags, "-o", f"{built}/{mpi}"], check=True)
        rows = [
            (work, size)
            for work, (_, sizes) in WORKS.items()
            if re.search(options.only, work)
            for size in sizes
        ]
        for work, size in rows * options.rounds:
            program, *flags = WORKS[work][0].split()
            for name, (launcher, variables) in contenders(options.launchers).items():
                mpi, osu = (
                    ("openmpi5", options.on_open_mpi)
                    if "Open" in name
                    else ("mpich5", options.on_mpich)
                )
                preload = ["env", f"LD_PRELOAD={options.library}"] if name == "byway" else []
                binary = f"{built}/{mpi}" if program == "halo" else osu / program
                # Each rank has a CPU of its own.
                pin = ["sh", "-c", 'exec taskset -c "${PMI_RANK:-$PMIX_RANK}" "$@"', "sh"]
                command = [
                    *launcher,
                    "-n",
                    "2",
                    *pin,
                    *preload,
                    binary,
                    *flags,
                    *arguments(program, size),
                ]
                env = {**os.environ, **LOOPBACK, **variables}
                output = subprocess.run(
                    command, env=env, stdout=subprocess.PIPE, check=True, timeout=300
                ).stdout
                figure = float(re.findall(rb"^\d+ +([\d.]+)", output, re.MULTILINE)[-1])
                times[work, size][name].append(size / figure if program.endswith("_bw") else figure)
    print(table(times))


if __name__ == "__main__":
    main()
