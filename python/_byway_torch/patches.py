"""What `byway run --replace` changes in other packages. Each function takes a module."""

from __future__ import annotations

import functools
import os
from typing import Any

# vLLM's second kind of kernel, on PyTorch's symmetric memory, has only this variable.
_SYMMETRIC = "VLLM_ALLREDUCE_USE_SYMM_MEM"
# Older versions lack the second, whose kernels SGLang turns on by itself for some GPUs and models.
_SGLANG_SETTINGS = ("disable_custom_all_reduce", "enforce_disable_flashinfer_allreduce_fusion")


def gloo(c10d: Any) -> None:
    from . import gloo

    gloo.install(c10d)


def tensorpipe(registry: Any) -> None:
    def start(*arguments: Any, **options: Any) -> Any:
        from byway.torch import _agent

        return _agent.start(*arguments, **options)

    backend = registry.BackendType.TENSORPIPE
    # Registering a backend instead would make a new enum, which breaks `init_rpc`'s defaults.
    backend._value_ = backend.value._replace(init_backend_handler=start)


def vllm_config(module: Any) -> None:
    """This is made before any worker is started, unless torchrun starts them."""
    complete = module.ParallelConfig.__post_init__

    @functools.wraps(complete)
    def complete_and_check(self: Any) -> None:
        from byway import _peer_access

        complete(self)
        has_kernels = not self.disable_custom_all_reduce or os.environ.get(_SYMMETRIC) != "0"
        if self.tensor_parallel_size > 1 and has_kernels and (fault := _peer_access.test()):
            self.disable_custom_all_reduce, os.environ[_SYMMETRIC] = True, "0"
            _peer_access.warn("vLLM", f"disable_custom_all_reduce, {_SYMMETRIC}=0", fault)

    module.ParallelConfig.__post_init__ = complete_and_check


def vllm_workers(module: Any) -> None:
    """Setting up the kernels is collective, so where one worker turns them off, all must."""
    initialize = module.initialize_model_parallel

    @functools.wraps(initialize)
    def agree_and_initialize(*arguments: Any, **options: Any) -> Any:
        import torch
        from byway import _peer_access

        world = module.get_world_group()
        # An elastic job's world is of another kind, which workers join at different times.
        if type(world) is module.GroupCoordinator:
            faults = torch.tensor([int(_peer_access.has_failed())], device="cpu")
            torch.distributed.all_reduce(faults, group=world.cpu_group)
            if faults.item():
                module.set_custom_all_reduce(False)
                os.environ[_SYMMETRIC] = "0"
        return initialize(*arguments, **options)

    module.initialize_model_parallel = agree_and_initialize


def sglang(module: Any) -> None:
    # From 1.0, that method completes the settings and seals them.
    name = "resolve_once" if hasattr(module.ServerArgs, "resolve_once") else "__post_init__"
    complete = getattr(module.ServerArgs, name)

    @functools.wraps(complete)
    def check_and_complete(self: Any) -> None:
        from byway import _peer_access

        # Each host makes its own settings, and hosts that disagreed would hang.
        may_change = self.tp_size > 1 and self.nnodes == 1
        unset = [it for it in _SGLANG_SETTINGS if not getattr(self, it, True)]
        if may_change and unset and (fault := _peer_access.test()):
            for setting in unset:
                setattr(self, setting, True)
            _peer_access.warn("SGLang", ", ".join(unset), fault)
        complete(self)

    setattr(module.ServerArgs, name, check_and_complete)
