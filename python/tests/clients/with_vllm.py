import os

import common
import torch
import vllm
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator

# On a CPU with AVX-512, this build would share memory between ranks even on different hosts.
CpuCommunicator._all_group_ranks_share_shm_group_name = lambda _: False

rank = int(os.environ["RANK"])
llm = vllm.LLM(
    "distilbert/distilgpt2",
    tensor_parallel_size=2,
    distributed_executor_backend="external_launcher",
    dtype="float32",
    max_model_len=64,
    max_num_seqs=2,
    max_num_batched_tokens=128,
    gpu_memory_utilization=0.1,
    enforce_eager=True,
    seed=0,
)
sampling = vllm.SamplingParams(temperature=0, max_tokens=2)
tokens = []
for step in range(common.STEPS):
    [answer] = llm.generate([f"The next number after {step} is"], sampling, use_tqdm=False)
    tokens += answer.outputs[0].token_ids
    common.stepped(rank)
common.finish(rank, [torch.tensor(tokens)])
