"""The exceptions."""

from __future__ import annotations

import builtins


class Error(Exception):
    """The base of byway's exceptions."""

    rank: int | None = None
    """The other rank that it concerns, as the world numbers them, if there is one."""

    _kind = ""


class StartError(Error):
    """A setting is wrong, or the ranks did not find each other."""


class InvalidBufferError(Error, ValueError, BufferError):
    """An array cannot be used for this call, or does not fit its message."""


class InvalidRankError(Error, ValueError):
    """The call named a rank that the group does not have."""


class TimeoutError(Error, builtins.TimeoutError):
    """The operation did not end in time, and was given up."""


class PeerGoneError(Error):
    """The other rank died, or closed its world."""


class MismatchError(Error):
    """The ranks did not make matching calls."""


class CancelledError(Error):
    """The operation was cancelled, its group aborted or its world closed."""


class NoPathError(Error):
    """No path joins the two ranks, or strict mode forbids the one that is left."""


class GpuError(Error):
    """The GPU driver is missing, or failed."""


_CLASSES: dict[str, type[Error]] = {
    "Setting": StartError,
    "Rendezvous": StartError,
    "NoSuchRank": InvalidRankError,
    "BufferTooSmall": InvalidBufferError,
    "InvalidBuffer": InvalidBufferError,
    "Limit": InvalidBufferError,
    "Timeout": TimeoutError,
    "Cancelled": CancelledError,
    "Aborted": CancelledError,
    "Mismatch": MismatchError,
    "PeerGone": PeerGoneError,
    "NoPath": NoPathError,
    "Degraded": NoPathError,
    "Gpu": GpuError,
    "BufferLost": GpuError,
}


def from_kind(kind: str, text: str, rank: int | None) -> Error:
    """The exception for one of the library's `ErrorKind`s."""
    error = _CLASSES.get(kind, Error)(text)
    error.rank, error._kind = rank, kind
    return error
