"""A call, from its request to its answer."""

from __future__ import annotations

import contextlib
import pickle
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _errors, _native, _objects

if TYPE_CHECKING:
    from ._worker import Worker


class WorkerInfo(NamedTuple):
    name: str
    id: int


class RemoteTraceback(Exception):
    """The cause of an exception that another worker raised."""


class Call:
    def __init__(
        self, worker: Worker, to: WorkerInfo, number: int, request: _native.Request, timeout: float
    ) -> None:
        self.worker, self.to, self.number = worker, to, number
        self._request, self._timeout = request, timeout
        self._deadline = _native.running_time() + timeout

    def left(self) -> float | None:
        return max(self._deadline - _native.running_time(), 0) if self._timeout else None

    def receipt(self) -> _objects.ObjectRequest:
        return _objects.ObjectRequest(self.worker.answers, self.to.id, self.number)

    def finish(self, receipt: _objects.ObjectRequest | None = None) -> Any:
        worker, has_stepped_aside, is_sent = self.worker, False, False
        try:
            has_stepped_aside = worker.server.step_aside()
            _objects.finish(self._request, self.left())
            is_sent = True
            if receipt is None:
                answer = _objects.receive(worker.answers, self.to.id, self.number, self.left())[0]
            else:
                answer = receipt.wait(self.left())
        except BaseException as error:
            with contextlib.suppress(_errors.Error):
                self._give_up(receipt, is_sent, error)
            if isinstance(error, _errors.Error):
                raise self._explained(error) from None
            raise
        finally:
            worker.unanswered.pop(self.number, None)
            if has_stepped_aside:
                worker.server.step_back()
        result, trace = answer
        if trace is None:
            return result
        raise _rebuilt(result, trace) from RemoteTraceback(f"on {self.to.name}:\n{trace.rstrip()}")

    def _give_up(
        self, receipt: _objects.ObjectRequest | None, is_sent: bool, error: BaseException
    ) -> None:
        """Takes a late answer, so its sender is not held. If none can come, cancels the receive."""
        answers = self.worker.answers
        if answers.try_probe(self.to.id, self.number):
            _objects.drain(answers.claim(self.to.id, self.number))
        elif not is_sent and isinstance(error, _errors.Error):
            if receipt is not None:
                receipt.cancel()
        elif isinstance(error, (_errors.TimeoutError, KeyboardInterrupt)):
            self.receipt()

    def _explained(self, error: _errors.Error) -> _errors.Error:
        text = f"the call to {self.to.name} has failed: {error}"
        if isinstance(error, _errors.TimeoutError):
            text = f"{self.to.name} has not answered within {self._timeout:g} s"
        return _errors.from_kind(error._kind, text, self.to.id)


def _rebuilt(pickled: bytes, trace: str) -> BaseException:
    with contextlib.suppress(Exception):
        if isinstance(error := pickle.loads(pickled), Exception):
            return error
    return RuntimeError(trace.splitlines()[-1])


class Future:
    """A call that is under way. It goes on if this is dropped."""

    def __init__(self, call: Call) -> None:
        self._call, self._receipt = call, call.receipt()
        self._lock = threading.Lock()
        self._outcome: tuple[Any, Exception | None] | None = None
        call.worker.keep(call.number, self)

    def done(self) -> bool:
        """Whether `wait` returns or raises at once."""
        return self._outcome is not None or self._receipt.test() or self._call.left() == 0

    def wait(self) -> Any:
        """The function's result, or its exception. Asking again gives the same answer."""
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._call.finish(self._receipt), None
                except Exception as error:
                    self._outcome = None, error
        result, failure = self._outcome
        if failure is not None:
            raise failure
        return result
