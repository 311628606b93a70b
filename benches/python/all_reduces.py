"""Times torch.distributed's all-reduce on byway and a peer's in alternation, and prints a table.

A figure is the median over the rounds of the mean of calls made back to back. It needs a release
build of byway.
"""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Callable

import torch
import torch.distributed as dist

# Sums a tensor in place.
AllReduce = Callable[[torch.Tensor], object]


def options_parser(description: str | None, sizes: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", default=sizes, help="in bytes")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each round")
    return parser


def on_backend(name: str) -> AllReduce:
    group = dist.new_group(backend=name)
    return lambda tensor: dist.all_reduce(tensor, group=group)


def timed(tensor: torch.Tensor, all_reduce: AllReduce, calls: int) -> float:
    """Microseconds a call, on the slowest rank."""
    tensor.zero_()
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        all_reduce(tensor)
    if tensor.is_cuda:
        torch.cuda.synchronize()
    dist.all_reduce(mean := torch.tensor((time.perf_counter() - began) / calls), dist.ReduceOp.MAX)
    return float(mean) * 1e6


def verify(tensor: torch.Tensor, name: str, all_reduce: AllReduce) -> None:
    # Among up to 16 ranks the sums are exact in bf16.
    size, period = dist.get_world_size(), 7 if tensor.dtype == torch.bfloat16 else 1021
    pattern = torch.arange(len(tensor), device=tensor.device) % period
    all_reduce(tensor.copy_(pattern + dist.get_rank()))
    if not (tensor == pattern * size + size * (size - 1) // 2).all():
        raise SystemExit(f"{name} gave a wrong sum")


def compare(name: str, peer: AllReduce, like: torch.Tensor, options: argparse.Namespace) -> None:
    """On tensors of the type and the device of `like`."""
    both = {name: peer, "byway": on_backend("byway")}
    lines = [f"| Size | {name} | byway | Ratio |", "|---|---|---|---|"]
    for size in map(int, options.sizes.split(",")):
        tensor, runs = like.new_zeros(size // like.element_size()), []
        for library, all_reduce in both.items():
            verify(tensor, library, all_reduce)
            timed(tensor, all_reduce, 10)
            calls = max(3, int(options.seconds * 1e6 / timed(tensor, all_reduce, 3)))
            runs.append((all_reduce, calls))
        rounds = [[timed(tensor, *it) for it in runs] for _ in range(options.rounds)]
        for library, all_reduce in both.items():
            verify(tensor, library, all_reduce)
        theirs, own = map(statistics.median, zip(*rounds))
        unit = min((size.bit_length() - 1) // 10, 2)
        shown = f"{size >> 10 * unit} {['B', 'KiB', 'MiB'][unit]}"
        lines.append(f"| {shown} | {theirs:,.1f} | {own:,.1f} | {theirs / own:.2f} |")
    if dist.get_rank() == 0:
        print("\n".join(lines))
