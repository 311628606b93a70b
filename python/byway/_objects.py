"""Sending and receiving Python objects."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Generator
from pickle import loads
from typing import Any

from . import _native, _pickling, _watcher
from ._errors import Error
from ._pickling import Packed

# How a pickle of protocol 5 begins.
_PROTOCOL = b"\x80\x05"


def finish(request: _native.Request, timeout: float | None = None) -> _native.Status:
    """Waits as a blocking call does, which Ctrl-C gives up."""
    try:
        return request.wait(timeout)
    except BaseException:
        request._begin_cancel()
        raise


def receive(
    raw_group: _native.RawGroup, source: int | None, tag: int | None, timeout: float | None = None
) -> tuple[Any, _native.Status]:
    if (fetched := raw_group.fetch(source, tag, timeout)) is None:
        packed, status = _claim_and_receive(raw_group, source, tag, timeout)
        return unpack(raw_group, packed, status), status
    pickled, status = fetched
    if pickled[:2] != _PROTOCOL:
        raise _no_object(raw_group, status)
    return loads(pickled), status


def receive_packed(raw_group: _native.RawGroup, source: int, tag: int) -> Packed:
    if (fetched := raw_group.fetch(source, tag, None)) is None:
        return _claim_and_receive(raw_group, source, tag, None)[0]
    return b"", [fetched[0]]


def _claim_and_receive(
    raw_group: _native.RawGroup, source: int | None, tag: int | None, timeout: float | None
) -> tuple[Packed, _native.Status]:
    message = raw_group.claim(source, tag)
    try:
        packed = _pickling.allocate(*message.wait(timeout)[2:])
        return packed, finish(message.receive(packed[1]), timeout)
    except BaseException:
        message.release()
        raise


def drain(message: _native.Message) -> None:
    """Takes a claimed message for which there is no room where it belongs, so that its sender is
    not held."""
    with contextlib.suppress(MemoryError, Error):
        message.receive([bytearray(size) for size in message.wait(None)[3]]).wait()


def unpack(raw_group: _native.RawGroup, packed: Packed, status: _native.Status) -> Any:
    if bytes(packed[1][0][:2]) != _PROTOCOL:
        raise _no_object(raw_group, status)
    return _pickling.unpack(packed)


def _no_object(raw_group: _native.RawGroup, status: _native.Status) -> Exception:
    rank = raw_group.world_ranks()[status.peer]
    text = f"the message from rank {rank} with tag {status.tag} is an array, not an object"
    return raw_group.error("Mismatch", text, rank)


class ObjectRequest:
    """The receive of an object, under way. It is like a `Request` whose result is the object."""

    status: _native.Status | None = None
    """The message's source and tag, once `wait` has returned."""

    def __init__(self, raw_group: _native.RawGroup, source: int | None, tag: int | None) -> None:
        self._raw_group = raw_group
        self._gpu = _pickling.current_gpu()
        self._lock = threading.RLock()
        # The message is claimed, then its arrays are allocated and filled, then it is unpickled.
        self._message = raw_group.claim(source, tag)
        self._transfer: _native.Request | None = None
        self._packed: Packed | None = None
        self._error: Exception | None = None
        self._object: Any = None
        # The sender of a large object waits for the second step, whatever this thread does next.
        if not self._advance(poll=False):
            _watcher.watch(self)

    def wait(self, timeout: float | None = None) -> Any:
        """Waits for the object, or raises the receive's error. Asking again gives the same answer.

        After `timeout` seconds, or the world's timeout, the receive is given up.
        """
        while not self._advance(poll=False):
            self._message.await_end(timeout)
        if self._transfer is not None:
            status = self._transfer.wait(timeout)
            with self._lock:
                if self._packed is not None:
                    packed, self._packed, self.status = self._packed, None, status
                    try:
                        _pickling.hand_over(packed)
                        self._object = unpack(self._raw_group, packed, status)
                    except Exception as error:
                        self._error = error
        if self._error is not None:
            raise self._error
        return self._object

    def test(self) -> bool:
        """Whether the receive has ended, so that `wait` returns or raises at once."""
        return self._advance(poll=True) and (self._transfer is None or self._transfer.test())

    def cancel(self) -> bool:
        """Cancels the receive, and returns whether that was in time. If not, `wait` has it."""
        self._begin_cancel()
        if self._transfer is not None:
            return self._transfer.cancel()
        return isinstance(self._error, Error) and self._error._kind == "Cancelled"

    def __await__(self) -> Generator[Any, None, Any]:
        return _watcher.awaited(self).__await__()

    def _advance(self, poll: bool) -> bool:
        """Begins the transfer if the message has come. Returns whether the claim is over."""
        with self._lock:
            if self._transfer is None and self._error is None:
                if not self._message.has_ended(poll):
                    return False
                try:
                    _, _, header, sizes = self._message.wait(None)
                    self._packed = _pickling.allocate(header, sizes, self._gpu)
                    self._transfer = self._message.receive(self._packed[1])
                except Exception as error:
                    self._error = error
                    self._message.release()
            return True

    def _has_ended(self) -> bool:
        return self._advance(poll=False) and (self._transfer is None or self._transfer._has_ended())

    def _step(self) -> _native.Request | _native.Message:
        return self._transfer or self._message

    def _begin_cancel(self) -> None:
        with self._lock:
            if self._transfer is not None:
                self._transfer._begin_cancel()
            else:
                self._message.release()
                self._advance(poll=False)

    def _expire(self) -> None:
        with self._lock:
            if self._transfer is not None:
                self._transfer._expire()
            else:
                self._message.expire()
