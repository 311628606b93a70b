"""Requests under asyncio."""

from __future__ import annotations

import asyncio

import byway
import numpy as np
import pytest

Ring = tuple[int, int]


def test_the_loop_runs_while_requests_wait(group: byway.Group, ring: Ring) -> None:
    async def receive(tag: int) -> int:
        got = np.zeros(40_000, "i8")
        assert (await group.irecv(got, ring[1], tag)).tag == tag
        return int(got[-1])

    async def send() -> None:
        # Nothing is sent unless this task gets to run after all the others have begun to wait.
        await asyncio.sleep(0.02)
        await group.ibarrier()
        for tag in reversed(range(100)):
            await group.isend(np.full(40_000, tag), ring[0], tag)

    async def main() -> list[object]:
        return await asyncio.gather(*map(receive, range(100)), send())

    assert asyncio.run(main()) == [*range(100), None]


def test_objects_and_collectives_can_be_awaited(group: byway.Group, ring: Ring) -> None:
    async def main() -> None:
        total = np.ones(1 << 18)
        receiving = asyncio.ensure_future(group.irecv_object(ring[1]))
        await group.iall_reduce(total)
        await group.isend_object({"total": total}, ring[0])
        assert ((await receiving)["total"] == group.size).all()

    asyncio.run(main())


def test_cancelling_the_task_cancels_the_receive(group: byway.Group, ring: Ring) -> None:
    async def main() -> None:
        for request in (group.irecv(bytearray(99), ring[1]), group.irecv_object(ring[1])):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(request, 0.02)
        await group.ibarrier()
        await group.isend_object("kept", ring[0])
        assert await group.irecv_object(ring[1]) == "kept"

    asyncio.run(main())


def test_errors_and_the_worlds_timeout_reach_the_task() -> None:
    async def main(world: byway.World) -> None:
        for begin in (lambda: world.irecv(bytearray(1), 0), lambda: world.irecv_object(0)):
            with pytest.raises(byway.TimeoutError, match="after 300ms"):
                await begin()
        asyncio.get_running_loop().call_later(0.01, world.close)
        with pytest.raises(byway.CancelledError, match="closed"):
            await world.irecv(bytearray(1), 0)

    asyncio.run(main(byway.init(rank=0, size=1, timeout=0.3)))
