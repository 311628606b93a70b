"""Runs measure.py on mpi4py over each MPI and on byway, in alternation, and prints a table.

python benches/python/beside_mpi4py.py target/launchers

That Python needs NumPy, mpi4py's wheel and a release build of byway.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from mpis import LOOPBACK, Times, contenders, table


def main() -> None:
    parser = argparse.ArgumentParser(description="Other options go to measure.py.")
    parser.add_argument("launchers", type=Path, help="from scripts/install-launchers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--library", type=Path, help="byway's libmpi, to run real mpi4py on it")
    options, passed_on = parser.parse_known_args()
    measure = [sys.executable, str(Path(__file__).with_name("measure.py"))]
    times: Times = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        for name, (launcher, variables) in contenders(options.launchers.resolve()).items():
            module = "byway" if name == "byway" and not options.library else "mpi4py"
            preload = (
                []
                if name != "byway" or module == "byway"
                else ["env", f"LD_PRELOAD={options.library.resolve()}"]
            )
            command = [*launcher, "-n", "2", *preload, *measure, module, *passed_on]
            env = {**os.environ, **LOOPBACK, **variables, "OMP_NUM_THREADS": "1"}
            output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
            for work, size, microseconds in json.loads(output.splitlines()[-1]):
                times[work, size][name].append(microseconds)
    print(table(times))


if __name__ == "__main__":
    main()
