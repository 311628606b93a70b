"""A communicator's sends, receives and probes. Those of buffers are native."""

from __future__ import annotations

from typing import Any

from .. import _native, _objects
from .._errors import Error
from .._group import Group
from .._pickling import Packed, pack
from ._constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from ._errors import ERR_COMM, bad_tag, failure, is_finished_peer
from ._requests import NOTHING, Operation, Request, finish
from ._status import Status


def _wanted(source: int, tag: int) -> tuple[int | None, int | None]:
    if tag < ANY_TAG:
        raise bad_tag(tag)
    return None if source == ANY_SOURCE else source, None if tag == ANY_TAG else tag


def _fill(status: Status | None, source: int, tag: int, count: int) -> None:
    if status is not None:
        status._fill(source, tag, count)


class Messages(_native.Comm):
    _own: Group | None

    @property
    def _group(self) -> Group:
        if self._own is None:
            raise failure(ERR_COMM, "the communicator is COMM_NULL, or has been freed")
        return self._own

    def Rsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        self.Send(buf, dest, tag)

    def Irsend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        return self.Isend(buf, dest, tag)

    def Ssend(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Returns once a receive has taken the message."""
        finish(self.Issend(buf, dest, tag))

    def Issend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        packed = (b"", [_native.specified(buf, False, 1)])
        return Request(self._begin_send(packed, dest, tag, synchronous=True))

    def Sendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        buffer = _native.specified(buf, True, 1)
        outgoing = buffer.scratch(buffer.nbytes // buffer.itemsize)
        outgoing.fill(buffer)
        self.Sendrecv(outgoing, dest, sendtag, buffer, source, recvtag, status)

    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        if source == PROC_NULL:
            _fill(status, PROC_NULL, ANY_TAG, 0)
        else:
            source, tag, _, sizes = self._group._raw_group.probe(*_wanted(source, tag), None)
            _fill(status, source, tag, sum(sizes))
        return True

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        if source == PROC_NULL:
            return self.Probe(source, tag, status)
        try:
            found = self._group._raw_group.try_probe(*_wanted(source, tag))
        except Error as error:
            if is_finished_peer(error):
                return False
            raise
        if found is not None:
            _fill(status, found[0], found[1], sum(found[3]))
        return found is not None

    probe = Probe
    iprobe = Iprobe

    def _begin_send(
        self, packed: Packed, dest: int, tag: int, synchronous: bool = False
    ) -> Operation:
        if dest == PROC_NULL:
            return NOTHING
        if tag < 0:
            raise bad_tag(tag)
        return self._group._raw_group.isend_parts(*packed, dest, tag, synchronous)

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        header, parts = packed = pack(obj)
        if header:
            finish(Request(self._begin_send(packed, dest, tag)))
        else:
            self.Send(parts[0], dest, tag)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """As with mpi4py, the object may be changed at once."""
        return Request(self._begin_send(pack(obj, copies=True), dest, tag))

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        finish(Request(self._begin_send(pack(obj), dest, tag, synchronous=True)))

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        return Request(self._begin_send(pack(obj, copies=True), dest, tag, synchronous=True))

    def recv(
        self,
        buf: Any = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        """`buf` is not needed, whatever the object's size, and is left alone."""
        if source == PROC_NULL:
            _fill(status, PROC_NULL, ANY_TAG, 0)
            return None
        raw_group = (self._own or self._group)._raw_group
        if source < 0 or tag < 0:
            obj, got = _objects.receive(raw_group, *_wanted(source, tag))
        else:
            obj, got = _objects.receive(raw_group, source, tag)
        if status is not None:
            status._fill(got.peer, got.tag, got.nbytes)
        return obj

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """`buf` is not needed, whatever the object's size, and is left alone."""
        if source == PROC_NULL:
            return Request(NOTHING)
        return Request(self._group.irecv_object(*_wanted(source, tag)))

    def sendrecv(
        self,
        sendobj: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        sending = self._begin_send(pack(sendobj), dest, sendtag)
        obj = self.recv(recvbuf, source, recvtag, status)
        sending.wait()
        return obj
