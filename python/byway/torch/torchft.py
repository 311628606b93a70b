"""A process group for torchft, which must be installed.

manager = torchft.Manager(byway.torch.torchft.ProcessGroupByway(), ...)
"""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torchft.process_group import ProcessGroupWrapper

from . import _groups, _membership

__all__ = ["ProcessGroupByway"]


class ProcessGroupByway(ProcessGroupWrapper):  # type: ignore[misc]
    """It takes CPU and CUDA tensors. From one quorum to the next, pairs keep their connections."""

    def __init__(self, timeout: timedelta = timedelta(seconds=60)) -> None:
        super().__init__(timeout)
        self._own: tuple[Any, str] | None = None

    def _create_pg(self, store: Any, rank: int, world_size: int) -> Any:
        if self._own and _membership.needs_renewal(self._own[0]._world_id):
            self._own = None
        self._own = self._own or _groups.reconfigurable("byway", 0, 1, self._timeout, None)
        alone, handle = self._own
        store.set(f"byway/{rank}", handle)
        handles = [store.get(f"byway/{it}").decode() for it in range(world_size)]
        try:
            backend = alone._formed(handles, self._timeout)
        except dist.DistBackendError as error:
            # A rank of the quorum lives, so this one had given it up. They can meet only anew.
            if "its handle is stale" in str(error):
                self._own = None
            raise
        group, kind = (
            dist.ProcessGroup(store, rank, world_size),
            dist.ProcessGroup.BackendType.CUSTOM,
        )
        group._set_default_backend(kind)
        for device in ("cpu", "cuda"):
            group._register_backend(torch.device(device), kind, backend)
        return group

    def getBackendName(self) -> str:
        return "torchft-byway"

    def shutdown(self) -> None:
        super().shutdown()
        self._own = None
