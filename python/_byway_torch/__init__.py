"""The entry point that PyTorch loads on every `import torch`. It is a package of its own so that
nothing of byway is loaded until a program asks for the backend."""

from __future__ import annotations

# Not typing's, which would have to be imported.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _create(options: Any, _backend_options: Any) -> Any:
    from byway.torch import _groups

    return _groups.create(options)


class _Plugins(dict):  # type: ignore[type-arg]
    """While `keys` has any, PyTorch gives a group such as "cpu:gloo" no default backend. Installing
    byway must not change a program that does not use it."""

    def keys(self) -> Any:
        return {name: None for name in self if name != "BYWAY"}.keys()


def register() -> None:
    from torch.distributed import Backend

    if "BYWAY" not in Backend._plugins:
        Backend.register_backend("byway", _create, extended_api=True, devices=["cpu", "cuda"])
        Backend._plugins = _Plugins(Backend._plugins)


def register_quietly() -> None:
    """An exception here would fail `import torch`. `import byway.torch` shows it."""
    try:  # noqa: SIM105
        register()
    except Exception:
        pass
