"""What the programs on PyTorch share. None of the clients' programs knows of byway."""

import os

import notes
import torch

STEPS, BATCH = notes.STEPS, 4
ON_GPU = os.environ.get("TESTBED_DEVICE", "cpu") != "cpu"


def model():
    torch.manual_seed(0)
    layers = [it for _ in range(3) for it in (torch.nn.Linear(512, 512), torch.nn.Tanh())]
    return torch.nn.Sequential(*layers)


def rows():
    return torch.randn(2 * BATCH * STEPS, 512, generator=torch.Generator().manual_seed(1))


def batches(rank):
    return rows()[rank::2].split(BATCH)


def stepped(rank):
    if ON_GPU:
        torch.cuda.synchronize()
    notes.stepped(rank)


def finish(rank, tensors):
    notes.finish(rank, [it.detach().cpu().numpy() for it in tensors])
