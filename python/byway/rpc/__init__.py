"""Calls functions in other processes, spelt as `torch.distributed.rpc` is. It needs no PyTorch.

from byway import rpc

rpc.init_rpc(f"worker{rank}")
total = rpc.rpc_sync("worker0", numpy.add, args=(x, y))
rpc.shutdown()
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from .. import _errors, _native, _world
from ._calls import Future, WorkerInfo
from ._worker import Worker

__all__ = [
    "Future",
    "RpcBackendOptions",
    "WorkerInfo",
    "get_worker_info",
    "init_rpc",
    "rpc_async",
    "rpc_sync",
    "shutdown",
]


@dataclass
class RpcBackendOptions:
    rpc_timeout: float = 60.0
    """The seconds that a call may take. 0 means for ever."""
    init_method: str = "env://"
    """`tcp://host:port`, `file:///path`, or `env://` for what the launcher offers."""
    num_worker_threads: int = 16
    """How many functions run at once, not counting those that wait for a call of their own."""


_lock = threading.Lock()
_current: Worker | None = None


def init_rpc(
    name: str,
    backend: None = None,
    rank: int = -1,
    world_size: int | None = None,
    rpc_backend_options: RpcBackendOptions | None = None,
) -> None:
    """Joins the job as the worker `name`, and returns when all have. Without a rank and a size,
    they are the launcher's. If it fails, it can be called again."""
    global _current
    options = rpc_backend_options or RpcBackendOptions()
    if backend is not None:
        raise ValueError("byway.rpc has no backends to choose from; leave backend out")
    if not isinstance(name, str) or not name:
        raise ValueError(f"a worker's name is a string that is not empty, not {name!r}")
    if options.num_worker_threads < 1 or not options.rpc_timeout >= 0:
        raise ValueError(f"a worker needs a thread, and a timeout of 0 or more: {options}")
    settings = {
        "rank": None if rank < 0 else rank,
        "size": world_size,
        "rendezvous": None if options.init_method == "env://" else options.init_method,
    }
    with _lock:
        if _current is not None:
            raise RuntimeError("RPC is already initialized")
        world = _world.start(settings, None, _errors.from_kind, _native.Role.RPC)
        try:
            _current = Worker(world, name, options.rpc_timeout, options.num_worker_threads)
        except BaseException:
            world.close()
            raise
        _current.server.start()


def _worker() -> Worker:
    if (worker := _current) is None:
        raise RuntimeError("RPC has not been initialized; call byway.rpc.init_rpc first")
    return worker


def get_worker_info(worker_name: str | None = None) -> WorkerInfo:
    """That worker's name and rank, or this one's."""
    return _worker().find(worker_name)


def rpc_sync(
    to: str | int | WorkerInfo,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = -1.0,
) -> Any:
    """Runs `func` on the worker `to`, and returns its result or raises its exception.

    A negative timeout is the options' one, and 0 is none.
    """
    return _worker().call(to, (func, args, kwargs), timeout).finish()


def rpc_async(
    to: str | int | WorkerInfo,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = -1.0,
) -> Future:
    """Begins an `rpc_sync`. Leave the arguments' arrays unchanged until it is done."""
    return Future(_worker().call(to, (func, args, kwargs), timeout))


def shutdown(graceful: bool = True, timeout: float = 0) -> None:
    """Leaves the job. If `graceful`, it first serves on until every worker has called this and no
    call is unanswered, or for `timeout` seconds if that is not 0."""
    global _current
    worker, is_quiet = _worker(), False
    try:
        if graceful:
            worker.await_quiet(timeout)
            is_quiet = True
    finally:
        _current = None
        worker.world._close(failed=not is_quiet)
