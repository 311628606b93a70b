"""Times torch.distributed's all-reduce of bf16 on byway, and DeepSpeed's in shared memory.

torchrun --standalone --nproc-per-node 8 benches/python/beside_deepspeed.py

DeepSpeed's operator is called directly, without the checks that deepspeed.comm puts before it.
"""

from __future__ import annotations

import os
from importlib import import_module

import all_reduces
import torch
import torch.distributed as dist

# What DeepSpeed calls AVX-512, without which its kernel for bf16 would crash.
AVX_512 = 2

if __name__ == "__main__":
    options = all_reduces.options_parser(__doc__, "512,4096,65536,1048576,8388608").parse_args()
    dist.init_process_group("byway")
    os.environ.update(DS_ACCELERATOR="cpu", LOCAL_SIZE=str(dist.get_world_size()))
    module = import_module("deepspeed.ops.op_builder.cpu").ShareMemCommBuilder().load(verbose=False)
    if module.vector_kernel_level() < AVX_512:
        raise SystemExit("DeepSpeed's all-reduce of bf16 needs AVX-512")
    module.initialize(dist.get_world_size(), dist.get_rank())
    like = torch.zeros(0, dtype=torch.bfloat16)
    all_reduces.compare("DeepSpeed", torch.ops.deepspeed.inference_all_reduce_, like, options)
    dist.destroy_process_group()
