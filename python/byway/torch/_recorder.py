"""Adds byway's collectives to the dumps of PyTorch's flight recorder."""

from __future__ import annotations

import functools
import json
import pickle
from typing import Any, Callable

import torch
import torch.distributed as dist

BackendOf = Callable[[Any], Any]


def install(backend_of: BackendOf) -> None:
    """`backend_of` gives a process group's backend, if that is byway's. An older PyTorch has no
    such dumps."""
    module = torch._C._distributed_c10d
    forms: list[tuple[str, Callable[[bytes], Any], Callable[[Any], bytes]]] = [
        ("_dump_fr_trace", pickle.loads, pickle.dumps),
        ("_dump_fr_trace_json", json.loads, lambda dump: json.dumps(dump).encode()),
    ]
    for name, read, write in forms:
        if hasattr(module, name):
            setattr(module, name, _extended(getattr(module, name), read, write, backend_of))


def _extended(
    dump: Callable[..., bytes],
    read: Callable[[bytes], Any],
    write: Callable[[Any], bytes],
    backend_of: BackendOf,
) -> Callable[..., bytes]:
    names = ["includeCollectives", "includeStackTraces", "onlyActive"]
    if read is json.loads:
        del names[1]

    @functools.wraps(dump)
    def dump_with_byways(*arguments: Any, **options: Any) -> bytes:
        trace, asked = read(dump(*arguments, **options)), {**dict(zip(names, arguments)), **options}
        entries = [it for entries in _add_groups(trace, backend_of) for it in entries]
        if asked.get("includeCollectives") is not False:
            entries = sorted(
                trace.get("entries", []) + entries, key=lambda it: it["time_created_ns"]
            )
            entries = [{**entry, "record_id": index} for index, entry in enumerate(entries)]
            trace["entries"] = [
                it for it in entries if not (asked.get("onlyActive") and it["retired"])
            ]
        return write(trace)

    return dump_with_byways


def _add_groups(trace: dict[str, Any], backend_of: BackendOf) -> list[list[dict[str, Any]]]:
    """Returns each group's entries."""
    configs = trace["pg_config"] = trace.get("pg_config") or {}
    statuses = trace["pg_status"] = trace.get("pg_status") or {}
    groups = []
    for group in list(dist.distributed_c10d._world.pg_map):
        if (backend := backend_of(group)) is None:
            continue
        name, number = group.group_name, 1 + max(map(int, statuses), default=-1)
        ranks = str(dist.get_process_group_ranks(group))
        configs[name] = {"name": name, "desc": group.group_desc, "ranks": ranks}
        timeout_ms = int(backend._timeout.total_seconds() * 1000)
        shared = {
            "pg_id": number,
            "process_group": (name, group.group_desc),
            "timeout_ms": timeout_ms,
        }
        entries = [{**shared, **_entry(*call)} for call in backend._trace()]
        numbers = [it["collective_seq_id"] for it in entries]
        ended = [it["collective_seq_id"] for it in entries if it["retired"]]
        statuses[str(number)] = {
            "last_enqueued_collective": max(numbers, default=-1),
            "last_started_collective": -1,
            "last_completed_collective": max(ended, default=-1),
        }
        groups.append(entries)
    return groups


def _entry(
    number: int,
    name: str,
    time_ns: int,
    dtype: str,
    elements_in: int,
    elements_out: int,
    is_on_stream: bool,
    has_ended: bool,
) -> dict[str, Any]:
    return {
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "op_id": number,
        # PyTorch's analyser refuses the names of backends that it does not know.
        "profiling_name": f"{'nccl' if is_on_stream else 'gloo'}:{name}",
        "time_created_ns": time_ns,
        "input_sizes": [[elements_in]],
        "input_dtypes": [dtype],
        "output_sizes": [[elements_out]],
        "output_dtypes": [dtype],
        "state": "completed" if has_ended else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": None,
        "retired": has_ended,
        "is_p2p": False,
        "frames": [],
    }
