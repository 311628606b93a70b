"""Requests, and the wait and test family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, Optional, Union

from .. import _native
from .._errors import Error
from .._objects import ObjectRequest
from ._constants import ANY_SOURCE, ANY_TAG, PROC_NULL, UNDEFINED
from ._errors import is_finished_peer, leave_out
from ._status import Status

Statuses = Optional[list[Status]]


class _Nothing:
    """An operation with `PROC_NULL`, which ends as it begins."""

    peer, tag, nbytes = PROC_NULL, ANY_TAG, 0

    def wait(self) -> _Nothing:
        return self

    def test(self) -> bool:
        return True

    _has_ended = test

    def _begin_cancel(self) -> None:
        pass


NOTHING = _Nothing()

Operation = Union[_native.Request, ObjectRequest, _Nothing]


class Request:
    """An operation under way. It is false once a wait or a test has seen it end."""

    # The native module makes requests, and ends them in `wait_all`, by setting this.
    __slots__ = ("_operation",)

    def __init__(self, request: Request | Operation | None = None) -> None:
        self._operation: Operation | None = (
            request._operation if isinstance(request, Request) else request
        )

    def __bool__(self) -> bool:
        return self._operation is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and self._operation is other._operation

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "<Request>" if self else "<Request: null>"

    def wait(self, status: Status | None = None) -> Any:
        """Waits for the end, and returns the object of an `irecv`."""
        operation = self._operation
        if operation is None:
            if status is not None:
                status._fill(ANY_SOURCE, ANY_TAG, 0)
            return None
        try:
            result: Any = operation.wait()
        except Error:
            self._operation = None
            raise
        self._operation, obj = None, None
        if type(operation) is ObjectRequest:
            obj, result = result, operation.status
        if status is not None:
            status._fill(result.peer, result.tag, result.nbytes)
            status.cancelled = result is _CANCELLED
        return obj

    def Wait(self, status: Status | None = None) -> bool:
        self.wait(status)
        return True

    def _is_ready(self, poll: bool) -> bool:
        """Whether `wait` would return, or raise an error that MPI would have too."""
        operation = self._operation
        if operation is None:
            return True
        if not (operation.test() if poll else operation._has_ended()):
            return False
        try:
            operation.wait()
        except Error as error:
            return not is_finished_peer(error)
        return True

    def Get_status(self, status: Status | None = None) -> bool:
        """Like `Test`, but the request stays as it is."""
        return Request(self._operation).Test(status)

    get_status = Get_status

    def Test(self, status: Status | None = None) -> bool:
        return self._is_ready(poll=True) and self.Wait(status)

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        return (True, self.wait(status)) if self._is_ready(poll=True) else (False, None)

    def Cancel(self) -> None:
        """The status of the next wait or test says whether it was in time."""
        operation = self._operation
        if operation is None or isinstance(operation, _Nothing):
            return
        try:
            cancelled = operation.cancel()
            if not cancelled:
                operation.wait()
        except Error as error:
            cancelled = is_finished_peer(error)
        if cancelled:
            self._operation = _CANCELLED

    cancel = Cancel

    def Free(self) -> None:
        """The operation goes on."""
        self._operation = None

    free = Free

    @classmethod
    def Waitall(cls, requests: Sequence[Request], statuses: Statuses = None) -> bool:
        if statuses is None:
            _native.wait_all(requests)
        else:
            cls.waitall(requests, statuses)
        return True

    @classmethod
    def waitall(cls, requests: Sequence[Request], statuses: Statuses = None) -> list[Any]:
        if statuses is None:
            return [request.wait() for request in requests]
        statuses += [Status() for _ in range(len(requests) - len(statuses))]
        return [request.wait(status) for request, status in zip(requests, statuses)]

    @classmethod
    def Testall(cls, requests: Sequence[Request], statuses: Statuses = None) -> bool:
        return cls.testall(requests, statuses)[0]

    @classmethod
    def testall(
        cls, requests: Sequence[Request], statuses: Statuses = None
    ) -> tuple[bool, list[Any] | None]:
        if all(request._is_ready(poll=True) for request in requests):
            return True, cls.waitall(requests, statuses)
        return False, None

    @classmethod
    def Waitany(cls, requests: Sequence[Request], status: Status | None = None) -> int:
        return cls.waitany(requests, status)[0]

    @classmethod
    def waitany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, Any]:
        ready = _await_ready(requests)
        if ready is None:
            return UNDEFINED, REQUEST_NULL.wait(status)
        return ready[0], requests[ready[0]].wait(status)

    @classmethod
    def Testany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, bool]:
        return cls.testany(requests, status)[:2]

    @classmethod
    def testany(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool, Any]:
        ready = _ready(requests, poll=True)
        if ready is None:
            return UNDEFINED, True, REQUEST_NULL.wait(status)
        if not ready:
            return UNDEFINED, False, None
        return ready[0], True, requests[ready[0]].wait(status)

    @classmethod
    def Waitsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> list[int] | None:
        return cls.waitsome(requests, statuses)[0]

    @classmethod
    def waitsome(
        cls, requests: Sequence[Request], statuses: Statuses = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        return _collect(requests, _await_ready(requests), statuses)

    @classmethod
    def Testsome(cls, requests: Sequence[Request], statuses: Statuses = None) -> list[int] | None:
        return cls.testsome(requests, statuses)[0]

    @classmethod
    def testsome(
        cls, requests: Sequence[Request], statuses: Statuses = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        return _collect(requests, _ready(requests, poll=True), statuses)


leave_out(
    Request,
    """Get_status_all Get_status_any Get_status_some f2py fromhandle fromint get_status_all
    get_status_any get_status_some handle py2f toint""",
)

REQUEST_NULL = Request()

_CANCELLED = _Nothing()
_CANCELLED.peer = ANY_SOURCE


class ChainedRequest(Request):
    """A collective with something left to do when it has ended, such as unpacking."""

    __slots__ = ("_then",)

    def __init__(self, operation: Operation | None, then: Callable[[], object]) -> None:
        super().__init__(operation)
        self._then: Callable[[], object] | None = then

    def wait(self, status: Status | None = None) -> None:
        super().wait(status)
        self._finish()

    def Get_status(self, status: Status | None = None) -> bool:
        ended = super().Get_status(status)
        if ended:
            self._finish()
        return ended

    get_status = Get_status

    def _finish(self) -> None:
        then, self._then = self._then, None
        if then is not None:
            then()


def finish(request: Request) -> None:
    """Waits as a blocking call does, which Ctrl-C gives up."""
    try:
        request.wait()
    except BaseException:
        request.Cancel()
        raise


def _ready(requests: Sequence[Request], poll: bool) -> list[int] | None:
    """The places of those that have ended, or `None` if all are null."""
    active = [at for at, request in enumerate(requests) if request]
    # One poll moves them all.
    return (
        [at for at in active if requests[at]._is_ready(poll and at == active[0])]
        if active
        else None
    )


def _await_ready(requests: Sequence[Request]) -> list[int] | None:
    while True:
        operations = (request._operation for request in requests)
        going = [
            it for it in operations if it and not isinstance(it, _Nothing) and not it._has_ended()
        ]
        ready = _ready(requests, poll=False)
        if ready != []:
            return ready
        if not going:
            # All of them wait for ranks that have finished, which their errors say.
            return [at for at, request in enumerate(requests) if request]
        _native.Bell(going[0]._raw_group).wait([operation._step() for operation in going], True)


def _collect(
    requests: Sequence[Request], ready: list[int] | None, statuses: Statuses
) -> tuple[list[int] | None, list[Any] | None]:
    if ready is None:
        return None, None
    return ready, Request.waitall([requests[at] for at in ready], statuses)
