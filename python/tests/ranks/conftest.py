from __future__ import annotations

from collections.abc import Iterator

import byway
import pytest


@pytest.fixture(scope="session")
def world() -> Iterator[byway.World]:
    with byway.init(timeout=120) as world:
        yield world


@pytest.fixture
def group(world: byway.World) -> Iterator[byway.Group]:
    """A message space in which a test may leave things behind."""
    group = world.duplicate()
    yield group
    world.barrier()


@pytest.fixture
def ring(world: byway.World) -> tuple[int, int]:
    """The next rank, and the one before."""
    return (world.rank + 1) % world.size, (world.rank - 1) % world.size
