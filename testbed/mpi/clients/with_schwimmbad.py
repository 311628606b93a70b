"""schwimmbad's pool spreads tasks over every worker."""

from mpi4py import MPI
from schwimmbad import MPIPool


def square(number):
    return number * number, MPI.COMM_WORLD.rank


with MPIPool() as pool:
    squares, workers = zip(*pool.map(square, range(200)), strict=True)
print(f"{sum(squares)} from workers {sorted(set(workers))}")
