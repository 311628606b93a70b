"""Times torch.distributed's all-reduce on byway and on Gloo.

torchrun --standalone --nproc-per-node 2 benches/python/beside_gloo.py [--device cuda]
"""

from __future__ import annotations

import all_reduces
import torch
import torch.distributed as dist

if __name__ == "__main__":
    parser = all_reduces.options_parser(__doc__, "8,4096,65536,1048576,67108864")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    dist.init_process_group("byway")
    like = torch.zeros(0, device=options.device)
    all_reduces.compare("Gloo", all_reduces.on_backend("gloo"), like, options)
    dist.destroy_process_group()
