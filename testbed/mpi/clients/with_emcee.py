"""emcee's chain on a pool of ranks is the one that it draws alone."""

import emcee
import numpy as np
from schwimmbad import MPIPool


def log_probability(point):
    return -0.5 * np.sum(point**2)


def chain(pool):
    np.random.seed(42)
    sampler = emcee.EnsembleSampler(16, 4, log_probability, pool=pool)
    sampler.run_mcmc(np.random.randn(16, 4), 50)
    return sampler.get_chain()


with MPIPool() as pool:
    pooled = chain(pool)
    np.testing.assert_array_equal(pooled, chain(None))
    print(f"a chain of {len(pooled)} steps from {pool.size} workers")
