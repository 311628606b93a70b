"""Communicators: making them, and their collectives of objects."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Callable, NoReturn

from .. import _group
from ._constants import COMM_TYPE_SHARED, TAG_UB, UNDEFINED
from ._errors import ERR_ARG, ERR_COMM, failure, leave_out, left_out
from ._ops import SUM
from ._ranks import Group
from ._reducing import Reducing

Combiner = Callable[[Any, Any], Any]


class Comm(Reducing):
    """Ranks that send to each other and run collectives together."""

    _name = ""
    _is_predefined = False

    def __bool__(self) -> bool:
        return self._own is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Comm) and self._own is other._own

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Comm: rank {self.rank} of {self.size}>" if self else "<Comm: null>"

    def Get_rank(self) -> int:
        return self._group.rank

    def Get_size(self) -> int:
        return self._group.size

    def Get_group(self) -> Group:
        members = self._group.world_ranks
        return Group(members, members[self._group.rank])

    def Is_inter(self) -> bool:
        return False

    def Is_intra(self) -> bool:
        return True

    rank = property(Get_rank)
    size = property(Get_size)
    group = property(Get_group)
    is_inter = property(Is_inter)
    is_intra = property(Is_intra)

    def Get_name(self) -> str:
        return self._name

    def Set_name(self, name: str) -> None:
        self._name = name
        if self._own is not None:
            self._own.set_name(name)

    name = property(Get_name, Set_name)

    def Get_attr(self, keyval: int) -> int:
        return 2**31 - 1 if keyval == TAG_UB else left_out("attributes other than TAG_UB")

    def Split(self, color: int = 0, key: int = 0) -> Intracomm:
        if color < 0 and color != UNDEFINED:
            raise failure(ERR_ARG, f"a color is UNDEFINED or 0 or more, not {color}")
        return wrap(self._group.split(None if color == UNDEFINED else color, key))

    def Split_type(self, split_type: int, key: int = 0, info: object = None) -> Intracomm:
        """Splits by machine."""
        if split_type not in (COMM_TYPE_SHARED, UNDEFINED):
            left_out("kinds of Split_type other than COMM_TYPE_SHARED")
        machines = self.allgather(_machine())
        return self.Split(UNDEFINED if split_type == UNDEFINED else machines.index(_machine()), key)

    def Dup(self, info: object = None) -> Intracomm:
        return wrap(self._group.duplicate())

    Clone = Dup

    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        """Only the group's members need call it."""
        if group.Get_rank() == UNDEFINED:
            return wrap(None)
        return wrap(self._group.subgroup(group.Translate_ranks(None, self.Get_group())))

    def Create(self, group: Group) -> Intracomm:
        return self.Create_group(group)

    def Free(self) -> None:
        """Operations that are under way go on."""
        if self._is_predefined:
            raise failure(ERR_COMM, f"{self.name} cannot be freed")
        self._group._raw_group.free()
        self._own = None

    def free(self) -> None:
        if self and not self._is_predefined:
            self.Free()

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """Ends this process at once. Its status is never 0, so the launcher ends the job."""
        with contextlib.suppress(Exception):
            own = self._group.world_ranks[self._group.rank]
            sys.stderr.write(f"byway: rank {own} called Abort with error code {errorcode}\n")
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(errorcode & 0xFF or 1)

    def bcast(self, obj: Any = None, root: int = 0) -> Any:
        return self._group._gatherings.broadcast(obj, root, copies=True)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        return self._group.gather_objects(sendobj, root)

    def scatter(self, sendobj: Iterable[Any] | None, root: int = 0) -> Any:
        return self._group.scatter_objects(sendobj, root)

    def allgather(self, sendobj: Any) -> list[Any]:
        return self._group.all_gather_objects(sendobj)

    def alltoall(self, sendobj: Iterable[Any] | None) -> list[Any]:
        return self._group._gatherings.all_to_all(sendobj)

    def reduce(self, sendobj: Any, op: Combiner = SUM, root: int = 0) -> Any:
        objects = self.gather(sendobj, root)
        return None if objects is None else functools.reduce(op, objects)

    def allreduce(self, sendobj: Any, op: Combiner = SUM) -> Any:
        return self._group.broadcast_object(self.reduce(sendobj, op))

    def scan(self, sendobj: Any, op: Combiner = SUM) -> Any:
        return functools.reduce(op, self.allgather(sendobj)[: self.rank + 1])

    def exscan(self, sendobj: Any, op: Combiner = SUM) -> Any:
        objects = self.allgather(sendobj)[: self.rank]
        return functools.reduce(op, objects) if objects else None


class Intracomm(Comm):
    """The only kind of communicator that there is."""


leave_out(
    Comm,
    """Accept Ack_failed Agree Allgather_init Allgatherv_init Allreduce_init Alltoall_init
    Alltoallv_init Alltoallw Alltoallw_init Attach_buffer Barrier_init Bcast_init Bsend Bsend_init
    Call_errhandler Cart_map Compare Connect Create_cart Create_dist_graph
    Create_dist_graph_adjacent Create_errhandler Create_from_group Create_graph Create_intercomm
    Create_keyval Delete_attr Detach_buffer Disconnect Dup_with_info Exscan_init Flush_buffer
    Free_keyval Gather_init Gatherv_init Get_errhandler Get_failed Get_info Get_parent
    Get_topology Graph_map Iagree Ialltoallw Ibsend Idup Idup_with_info Iflush_buffer Improbe
    Is_revoked Isendrecv Isendrecv_replace Ishrink Issend Join Mprobe Precv_init Psend_init
    Recv_init Reduce_init Reduce_scatter_block_init Reduce_scatter_init Revoke Rsend_init
    Scan_init Scatter_init Scatterv_init Send_init Set_attr Set_errhandler Set_info Shrink Spawn
    Spawn_multiple Ssend Ssend_init bsend f2py fromhandle fromint handle ibsend improbe info
    is_topo issend mprobe py2f ssend toint topology""",
)


def wrap(group: _group.Group | None, predefined: str = "") -> Intracomm:
    comm = Intracomm(None if group is None else group._raw_group, group)
    comm.name, comm._is_predefined = predefined, bool(predefined)
    return comm


@functools.cache
def _machine() -> tuple[str, str]:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return os.uname().nodename, boot_id.read_text() if boot_id.exists() else ""
