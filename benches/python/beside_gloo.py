"""Times torch.distributed's all-reduce on byway and on Gloo in alternation, and prints a table.

torchrun --standalone --nproc-per-node 2 benches/python/beside_gloo.py [--device cuda]

A figure is the median over the rounds of the mean of calls made back to back. It needs a release
build of byway.
"""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist

SIZES = "8,4096,65536,1048576,67108864"


def timed(tensor: torch.Tensor, group: Any, calls: int) -> float:
    """Microseconds a call, on the slowest rank."""
    tensor.zero_()
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    if tensor.is_cuda:
        torch.cuda.synchronize()
    dist.all_reduce(mean := torch.tensor((time.perf_counter() - began) / calls), dist.ReduceOp.MAX)
    return float(mean) * 1e6


def verify(tensor: torch.Tensor, group: Any) -> None:
    size, pattern = dist.get_world_size(), torch.arange(len(tensor), device=tensor.device) % 1021
    dist.all_reduce(tensor.copy_(pattern + dist.get_rank()), group=group)
    if not (tensor == pattern * size + size * (size - 1) // 2).all():
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sizes", default=SIZES, help="in bytes")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each round")
    options = parser.parse_args()
    dist.init_process_group("byway")
    groups = [dist.new_group(backend=name) for name in ("gloo", "byway")]

    lines = ["| Size | Gloo | byway | Ratio |", "|---|---|---|---|"]
    for size in map(int, options.sizes.split(",")):
        tensor = torch.zeros(size // 4, device=options.device)
        calls = []
        for group in groups:
            verify(tensor, group)
            timed(tensor, group, 3)
            calls.append(max(3, int(options.seconds * 1e6 / timed(tensor, group, 3))))
        rounds = [[timed(tensor, *it) for it in zip(groups, calls)] for _ in range(options.rounds)]
        for group in groups:
            verify(tensor, group)
        gloo, own = map(statistics.median, zip(*rounds))
        unit = min((size.bit_length() - 1) // 10, 2)
        name = f"{size >> 10 * unit} {['B', 'KiB', 'MiB'][unit]}"
        lines.append(f"| {name} | {gloo:,.1f} | {own:,.1f} | {gloo / own:.1f} |")
    if dist.get_rank() == 0:
        print("\n".join(lines))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
