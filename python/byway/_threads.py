"""Makes a call that cannot be interrupted answer Ctrl-C."""

from __future__ import annotations

import threading
from typing import Callable, Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """A call on a thread of its own, which does not keep the process from exiting."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._done = threading.Event()
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=(call,), name="byway-call", daemon=True).start()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._value = call()
        except BaseException as error:
            self._error = error
        self._done.set()

    def has_failed(self) -> bool:
        return self._error is not None

    def result(self) -> T:
        """After Ctrl-C the call goes on, and this can be asked again."""
        # A signal that another thread takes does not end a wait on this one.
        while not self._done.wait(0.1):
            pass
        if self._error is not None:
            raise self._error
        return self._value
