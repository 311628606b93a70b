"""PyTorch's CPU tensors."""

from __future__ import annotations

import byway
import pytest
import torch

Ring = tuple[int, int]


def values(seed: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return (torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 9).to(dtype)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (200_000,)], ids=str)
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.int64, torch.complex64, torch.bool], ids=str
)
def test_tensors_arrive_and_add_up(
    world: byway.World, ring: Ring, dtype: torch.dtype, shape: tuple[int, ...]
) -> None:
    own, got = values(world.rank, dtype, *shape), torch.zeros(shape, dtype=dtype)
    request = world.isend(own, ring[0])
    world.recv(got, ring[1])
    request.wait()
    assert torch.equal(got, values(ring[1], dtype, *shape))
    world.all_reduce(own)
    assert torch.equal(own, values(0, dtype, *shape) + values(1, dtype, *shape))


def test_parameters_and_slices_are_used_where_they_are(world: byway.World) -> None:
    parameter = torch.nn.Parameter(torch.full((3, 2), float(world.rank)))
    world.broadcast(parameter[1:], root=1)
    assert parameter.tolist() == [[world.rank] * 2, [1, 1], [1, 1]]


def freed() -> torch.Tensor:
    tensor = torch.zeros(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


def test_what_would_be_scrambled_is_refused(world: byway.World) -> None:
    for tensor, why in [
        (torch.zeros(2, 3).T, "Fortran-ordered"),
        (torch.zeros(1, 2, 3, 4).to(memory_format=torch.channels_last), "not contiguous"),
        (torch.zeros(1).expand(3), "not contiguous"),
        (torch.zeros(2, dtype=torch.complex64).conj(), "conjugated"),
        (torch.zeros(2).to_sparse(), "sparse"),
        (torch.zeros(2, device="meta"), "is on meta"),
        (freed(), "storage has been freed"),
    ]:
        with pytest.raises(byway.InvalidBufferError, match=why):
            world.send(tensor, 0)
    with pytest.raises(byway.InvalidBufferError, match="a reduction needs"):
        world.all_reduce(torch.zeros(2, dtype=torch.float8_e4m3fn))


def test_tensors_in_objects_travel_out_of_band(world: byway.World, ring: Ring) -> None:
    def made(seed: int) -> dict[str, torch.Tensor]:
        return {
            "large": values(seed, torch.bfloat16, 1 << 20),
            "slice": values(seed, torch.float32, 1 << 20)[5:7],
            "strided": values(seed, torch.int32, 4, 6).T[::2],
            "conjugate": (values(seed, torch.complex64, 3) * 1j).conj(),
            "scalar": values(seed, torch.float64),
            "empty": torch.empty(0, 3),
            "parameter": torch.nn.Parameter(values(seed, torch.float32, 2)),
            "computed": values(seed, torch.float32, 2).requires_grad_() * 2,
            "sparse": values(seed, torch.float32, 3).to_sparse(),
        }

    sent = made(world.rank)
    request = world.isend_object([sent, sent["large"]], ring[0])
    got, again = world.recv_object(ring[1])
    # Pickling a slice in the usual way would send all of its storage.
    assert request.wait().nbytes < (2 << 20) + 8192 and again is got["large"]
    for name, expected in made(ring[1]).items():
        assert type(got[name]) is type(expected), name
        assert got[name].requires_grad == expected.requires_grad, name
        torch.testing.assert_close(got[name], expected, rtol=0, atol=0)


def test_more_tensors_than_a_message_has_parts(world: byway.World) -> None:
    if world.rank == 0:
        world.send_object([torch.tensor(index) for index in range(65_540)], 1)
    else:
        assert [int(tensor) for tensor in world.recv_object(0)] == list(range(65_540))
