"""The threads that run other workers' calls.

One at a time waits for a request. It runs the function itself, and another takes its place. While
functions are brief that would cost more than they do, so a *sentry* only looks now and then for a
vacancy. A request's tag is the call's number, and its answer goes back with that tag in a group of
its own.
"""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
import traceback

from .. import _errors, _native, _objects, _pickling

# Functions of one worker that wait for calls of their own, each in a thread.
MOST_WAITING = 4096
# In seconds: a brief function, a sentry's round, and how long a spare thread stays.
_BRIEF, _ROUND, _LINGER = 0.001, 0.001, 1.0


class Server:
    def __init__(self, requests: _native.RawGroup, answers: _native.RawGroup, threads: int) -> None:
        self._requests, self._answers, self._threads = requests, answers, threads
        self._gpu = _pickling.current_gpu()
        self._source: int | None = None
        self._lock = threading.Lock()
        self._wakeups = threading.Semaphore(0)
        self._own = threading.local()
        self._running = self._waiting = self._spare = self._begun = 0
        self._has_listener = self._has_sentry = False

    def start(self) -> None:
        with self._lock:
            self._ensure_listener()

    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def step_aside(self) -> bool:
        """Gives up the calling thread's place, if it has one, until `step_back`."""
        if not hasattr(self._own, "serves"):
            return False
        with self._lock:
            if self._waiting >= MOST_WAITING:
                raise RuntimeError(
                    f"{MOST_WAITING} functions of this worker already wait for calls"
                )
            self._running -= 1
            self._waiting += 1
            self._ensure_listener()
        return True

    def step_back(self) -> None:
        with self._lock:
            self._running += 1
            self._waiting -= 1

    def _claim_listener(self) -> bool:
        """Claims the role of waiting for requests, if it is free and another function may run."""
        is_vacant = not self._has_listener and self._running < self._threads
        self._has_listener |= is_vacant
        return is_vacant

    def _ensure_listener(self) -> None:
        """If there should be a listener and is none, wakes a spare thread or starts a new one."""
        if not self._claim_listener():
            return
        if self._spare:
            self._spare -= 1
            self._wakeups.release()
        else:
            threading.Thread(target=self._run, name="byway-rpc", daemon=True).start()

    def _run(self) -> None:
        self._own.serves = True
        while not self._requests.is_closed:
            try:
                caller, number, request = self._listen()
            except _errors.Error:
                continue
            with self._lock:
                self._has_listener = False
                self._running += 1
                self._begun += 1
                if not self._has_sentry:
                    self._ensure_listener()
            began = time.monotonic()
            self._serve(caller, number, request)
            del request
            with self._lock:
                self._running -= 1
                if self._claim_listener():
                    continue
            if not self._stand_by(time.monotonic() - began < _BRIEF):
                return

    def _stand_by(self, was_brief: bool) -> bool:
        """Waits as a spare thread. Returns True if it is now the listener, or False to end it."""
        with self._lock:
            # While new calls begin, the thread that left the vacancy comes back to it by itself.
            has_new_calls = False
            while has_new_calls or not self._claim_listener():
                before, is_sentry = self._begun, was_brief and not self._has_sentry
                self._has_sentry |= is_sentry
                self._spare += 1
                self._lock.release()
                is_called = self._wakeups.acquire(timeout=_ROUND if is_sentry else _LINGER)
                self._lock.acquire()
                self._has_sentry &= not is_sentry
                if is_called or self._wakeups.acquire(blocking=False):
                    break
                self._spare -= 1
                if not is_sentry:
                    return False
                was_brief = has_new_calls = self._begun != before
        return True

    def _listen(self) -> tuple[int, int, bytes | _native.Message]:
        try:
            if fetched := self._requests.fetch(self._source, None, None):
                return fetched[1].peer, fetched[1].tag, fetched[0]
        except _errors.PeerGoneError:
            # Once every other worker is gone, this one may still call itself.
            try:
                self._requests.try_probe(None, None)
            except _errors.PeerGoneError:
                self._source = self._requests.rank
            raise
        message = self._requests.claim(self._source, None)
        return *message.wait(None)[:2], message

    def _serve(self, caller: int, number: int, request: bytes | _native.Message) -> None:
        """Answers with the result and None, or the pickled exception and its traceback."""
        try:
            function, args, kwargs = _pickling.unpack(self._received(request))
            answer = _pickling.pack((function(*args or (), **kwargs or {}), None))
            self._answers.isend_parts(*answer, caller, number)
        except BaseException as error:
            pickled = b""
            # The caller must not get this worker's KeyboardInterrupt or SystemExit as its own.
            if isinstance(error, Exception):
                with contextlib.suppress(Exception):
                    pickled = pickle.dumps(error)
            answer = _pickling.pack((pickled, traceback.format_exc()))
            with contextlib.suppress(_errors.Error):
                self._answers.isend_parts(*answer, caller, number)

    def _received(self, request: bytes | _native.Message) -> _pickling.Packed:
        if isinstance(request, bytes):
            return b"", [request]
        try:
            packed = _pickling.allocate(*request.wait(None)[2:], self._gpu)
        except Exception:
            _objects.drain(request)
            raise
        request.receive(packed[1]).wait()
        return packed
