"""Times calls on TensorPipe, on byway's agent and on byway.rpc, and prints a table.

python benches/python/beside_tensorpipe.py [--device cuda]

Each contender is a job of two workers, and they take turns. A figure is the median over the rounds
of the median round trip of `rpc_sync`. "Idle" is the share of a core that the caller uses after
its calls. It needs a release build of byway.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

CONTENDERS = ("TensorPipe", "agent", "byway.rpc")
SIZES = {"cpu": "0,1048576,67108864", "cuda": "1048576,268435456"}


def echo(*arguments: Any) -> Any:
    return arguments


def started(contender: str, device: str) -> Any:
    rank = int(os.environ["RANK"])
    if contender == "byway.rpc":
        import byway.rpc

        byway.rpc.init_rpc(str(rank))
        return byway.rpc
    from torch.distributed import rpc

    if contender == "agent":
        import byway.torch

        byway.torch.replace_tensorpipe()
    maps = {str(1 - rank): {0: 0}} if device == "cuda" else None
    options = rpc.TensorPipeRpcBackendOptions(device_maps=maps)
    rpc.init_rpc(str(rank), rank=rank, world_size=2, rpc_backend_options=options)
    return rpc


def round_trip(rpc: Any, size: int, options: argparse.Namespace) -> float:
    import torch

    sent = (torch.rand(size // 4, device=options.device),) if size else ()
    times: list[float] = []
    while len(times) < 8 or sum(times[3:]) < options.seconds:
        began = time.perf_counter()
        back = rpc.rpc_sync("1", echo, sent)
        if options.device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    if len(back) != len(sent) or not all(map(torch.equal, back, sent)):
        raise SystemExit("the echo is wrong")
    return statistics.median(times[3:]) * 1e6


def work(options: argparse.Namespace, sizes: list[int]) -> None:
    import torch

    torch.zeros(1, device=options.device)
    rpc = started(options.worker, options.device)
    if os.environ["RANK"] == "0":
        figures = [round_trip(rpc, size, options) for size in sizes]
        time.sleep(2 * options.seconds)
        before = time.process_time()
        time.sleep(pause := 4 * options.seconds + 0.01)
        print(json.dumps([*figures, (time.process_time() - before) / pause]))
    rpc.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=SIZES)
    parser.add_argument("--sizes", help="in bytes; 0 is a call with no tensor")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each size in a round")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sizes = [int(it) for it in (options.sizes or SIZES[options.device]).split(",")]
    if options.worker:
        work(options, sizes)
        return

    def measured(contender: str) -> Any:
        job = [sys.executable, "-m", "byway", "run", sys.executable, *sys.argv]
        return json.loads(subprocess.check_output([*job, "--worker", contender]).splitlines()[-1])

    rounds = [[measured(it) for it in CONTENDERS] for _ in range(options.rounds)]
    *rows, idle = zip(*(map(statistics.median, zip(*own)) for own in zip(*rounds)))
    print("| Echo of | TensorPipe | Agent | Ratio | `byway.rpc` | Ratio |\n" + "|---" * 6 + "|")
    for size, (peer, *own) in zip(sizes, rows):
        cells = " | ".join(f"{it:,.1f} | {peer / it:.1f}" for it in own)
        print(f"| {f'{size / 2**20:g} MiB' if size else 'nothing'} | {peer:,.1f} | {cells} |")
    print("| Idle | {:.2%} | {:.2%} | | {:.2%} | |".format(*idle))


if __name__ == "__main__":
    main()
