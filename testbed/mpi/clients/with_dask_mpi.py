"""dask-mpi makes a scheduler of rank 0, this script's client of rank 1, and workers of the rest."""

from dask_mpi import initialize
from distributed import Client
from mpi4py import MPI


def rank():
    from mpi4py import MPI

    return MPI.COMM_WORLD.rank


initialize(interface="lo", dashboard=False)
with Client() as client:
    client.wait_for_workers(MPI.COMM_WORLD.size - 2)
    total = client.submit(sum, client.map(pow, range(200), [2] * 200)).result()
    print(f"{total} from workers {sorted(client.run(rank).values())}")
