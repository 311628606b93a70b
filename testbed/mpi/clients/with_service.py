"""Handles the error of a look-up, and then uses a pool of a service: by `name`, or by `address`."""

import socket
import sys

from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    try:
        MPI.Lookup_name("workers")
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_UNSUPPORTED_OPERATION
        print("a look-up of the script's own is refused", flush=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        service = "workers" if sys.argv[1] == "name" else server.getsockname()
        with MPIPoolExecutor(service=service) as pool:
            power = pool.submit(pow, 2, 3).result()
            print(f"{pool.num_workers} workers give {power}")
