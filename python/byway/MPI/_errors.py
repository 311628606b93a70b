"""MPI's exception, and the one for what is left out."""

from __future__ import annotations

from typing import Any, NoReturn

from .._errors import Error

SUCCESS = 0
ERR_BUFFER = 1
ERR_TAG = 4
ERR_COMM = 5
ERR_RANK = 6
ERR_ROOT = 8
ERR_OP = 10
ERR_DIMS = 12
ERR_ARG = 13
ERR_TRUNCATE = 15
ERR_OTHER = 16


class Exception(Error, RuntimeError):
    """A call failed. As with any `byway.Error`, `rank` is the other rank that it concerns."""

    __module__ = "byway.MPI"

    error_class = ERR_OTHER

    def Get_error_class(self) -> int:
        return self.error_class

    def Get_error_string(self) -> str:
        return str(self)

    Get_error_code = Get_error_class
    error_code = property(Get_error_class)
    error_string = property(Get_error_string)


def failure(error_class: int, text: str) -> Exception:
    error = Exception(text)
    error.error_class = error_class
    return error


def of_class(name: str, text: str) -> Exception:
    """The exception for an error of `byway-mpi-core`."""
    return failure({"Arg": ERR_ARG, "Dims": ERR_DIMS, "Rank": ERR_RANK}.get(name, ERR_OTHER), text)


def from_kind(kind: str, text: str, rank: int | None) -> Exception:
    """The exception for one of the library's `ErrorKind`s."""
    classes = {
        "NoSuchRank": ERR_ROOT if "no root" in text else ERR_RANK,
        "BufferTooSmall": ERR_TRUNCATE,
        "InvalidBuffer": ERR_OP if "does not apply" in text else ERR_BUFFER,
        "Cancelled": ERR_COMM,
        "Mismatch": ERR_ARG,
    }
    error = failure(classes.get(kind, ERR_OTHER), text)
    error.rank, error._kind = rank, kind
    return error


def bad_tag(tag: int) -> Exception:
    return failure(ERR_TAG, f"a tag cannot be {tag}")


def is_finished_peer(error: Error) -> bool:
    """Whether the other rank has only finished.

    Under MPI it would still be there, waiting in `Finalize`. So a program may go on polling for its
    messages, and cancel the receives, although it may not wait for one.
    """
    return error._kind == "PeerGone" and str(error).endswith("it closed its world")


class _LeftOutError(NotImplementedError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` tells the truth."""


def left_out(name: str) -> NoReturn:
    raise _LeftOutError(
        f"byway.MPI does not have {name}; real mpi4py has it, under `byway run --replace mpi`"
    )


class _LeftOut:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, *_: object) -> NoReturn:
        left_out(self._name)


def leave_out(owner: type[Any], names: str) -> None:
    """A `__getattr__` would do, but it would slow down the lookup of every other method."""
    for name in names.split():
        setattr(owner, name, _LeftOut(f"{owner.__name__}.{name}"))
