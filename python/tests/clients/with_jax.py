"""Both the weights and the batch are sharded, so a step gathers, scatters and reduces."""

import os

import jax
import notes
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

rank, address = int(os.environ["RANK"]), "{MASTER_ADDR}:{MASTER_PORT}".format(**os.environ)
jax.distributed.initialize(address, 2, rank, [0], coordinator_bind_address=address)
jax.config.update("jax_default_matmul_precision", "highest")
assert jax.device_count() == 2
mesh = Mesh(np.array(jax.devices()), ["ranks"])
by_rows, whole = NamedSharding(mesh, PartitionSpec("ranks")), NamedSharding(mesh, PartitionSpec())
random = np.random.default_rng(0)


def sharded(rows, scale):
    values = random.standard_normal((rows, 512), np.float32) * scale
    return jax.make_array_from_callback(values.shape, by_rows, values.__getitem__)


def loss_of(weights, batch):
    for weight in jax.lax.with_sharding_constraint(weights, whole):
        batch = jax.lax.with_sharding_constraint(jax.numpy.tanh(batch @ weight), by_rows)
    return (batch**2).mean()


def step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return loss, [weight - gradient for weight, gradient in zip(weights, gradients)]


step = jax.jit(step, out_shardings=(whole, by_rows))
weights, losses = [sharded(512, 0.05) for _ in range(3)], []
for _ in range(notes.STEPS):
    loss, weights = jax.block_until_ready(step(weights, sharded(8, 1.0)))
    losses.append(loss)
    notes.stepped(rank)
notes.finish(rank, [np.asarray(it.addressable_data(0)) for it in losses + weights])
jax.distributed.shutdown()
