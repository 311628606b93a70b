"""`byway run --replace tensorpipe` puts this folder first on PYTHONPATH, so every Python runs this.

It waits for `torch.distributed.rpc` to be imported, and loads nothing until `init_rpc` is called.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _start(*arguments: Any, **options: Any) -> Any:
    from byway.torch import _agent

    return _agent._start(*arguments, **options)


class _Finder:
    def find_spec(self, name: str, path: Any = None, _target: Any = None) -> Any:
        if name != "torch.distributed.rpc.backend_registry":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_replace(module: Any) -> None:
            run(module)
            backend = module.BackendType.TENSORPIPE
            backend._value_ = backend.value._replace(init_backend_handler=_start)

        spec.loader.exec_module = run_and_replace
        return spec


sys.meta_path.insert(0, _Finder())

# The one that this hides.
sys.path[:] = [it for it in sys.path if it != os.path.dirname(__file__)]  # noqa: PTH120
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _hidden is not None and _hidden.loader is not None:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
