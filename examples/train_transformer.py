"""Trains a small transformer with DDP, to repeat a sequence of tokens backwards.

torchrun --standalone --nproc-per-node 2 examples/train_transformer.py

Nothing here is byway's but the backend's name. Ranks share GPUs if there are too few.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

TOKENS, LENGTH, BATCH = 32, 16, 32


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, width)
        self.places = nn.Parameter(torch.randn(LENGTH, width))
        layer = nn.TransformerEncoderLayer(
            width, 4, 4 * width, 0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.guess = nn.Linear(width, TOKENS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.guess(self.layers(self.tokens(tokens) + self.places))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="byway")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--layers", type=int, default=2)
    options = parser.parse_args()

    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    dist.init_process_group(options.backend)
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DistributedDataParallel(Transformer(options.width, options.layers).to(options.device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.25 / options.width)

    times = []
    for step in range(options.steps):
        began = time.perf_counter()
        tokens = torch.randint(TOKENS, (BATCH, LENGTH)).to(options.device)
        loss = nn.functional.cross_entropy(model(tokens).transpose(1, 2), tokens.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        value = loss.item()
        times.append(time.perf_counter() - began)
        if rank == 0 and (step % 10 == 0 or step == options.steps - 1):
            print(f"step {step}: loss {value:.4f}", flush=True)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    if rank == 0:
        digest = hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]
        median = statistics.median(times) * 1000
        print(f"{len(weights):,} weights with the digest {digest}, and {median:.2f} ms a step")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
