"""How ranks end: what they have sent arrives, and nobody is left waiting."""

from __future__ import annotations

import textwrap
from pathlib import Path

import pytest
from jobs import OUTLIVED, job, script


def test_finalize_outwaits_a_late_receiver_of_a_freed_send() -> None:
    outcome = script("""
        import time
        from byway import MPI
        comm = MPI.COMM_WORLD
        if comm.rank == 0:
            comm.Isend(sent := b"x" * (1 << 20), 1).Free()
            MPI.Finalize()
        else:
            time.sleep(3)
            comm.Recv(got := bytearray(1 << 20), 0)
            print(got == b"x" * (1 << 20))
    """)
    assert outcome.check().out == "True\n"


def test_ctrl_c_ends_the_wait_for_a_receiver() -> None:
    outcome = script("""
        import os, signal, threading, pytest, byway
        world, side = byway.init(), byway.init()
        world.barrier()
        if world.rank == 0:
            world.isend(bytes(1 << 20), 1)
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                world.close()
        side.barrier()
    """)
    assert "rank 0 ends without waiting any longer for rank 1" in outcome.check().err


@pytest.mark.parametrize("under", ["byway", "openmpi"])
def test_a_small_mpi_send_to_a_rank_that_has_finished_succeeds(under: str) -> None:
    library = "byway" if under == "byway" else "mpi4py"
    code = f"""
        import time
        from {library} import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank == 0:
            time.sleep(1)
            comm.send("late", 1), comm.Send(b"late", 1), comm.isend("late", 1).wait()
    """
    script(code, under=under).check()


@pytest.mark.parametrize("wait", ["comm.recv()", "while not comm.Iprobe(): pass"])
def test_a_death_fails_an_mpi_receive_from_any_source(wait: str) -> None:
    code = f"""
        import signal, time, pytest
        from byway import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank == 2:
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGKILL)
        if comm.rank == 0:
            with pytest.raises(MPI.Exception, match="rank 2 is gone"):
                {wait}
            comm.send("go on", 1)
        else:
            print(comm.recv(source=0))
    """
    assert script(OUTLIVED + textwrap.dedent(code), 3).check().out == "go on\n"


@pytest.mark.parametrize("receive", ["byway.init().recv_object", "MPI.COMM_WORLD.recv"])
def test_an_uncaught_exception_ends_a_job_whose_threads_wait(receive: str) -> None:
    outcome = script(f"""
        import os, threading, time, byway
        from byway import MPI
        threading.Thread(target={receive}).start()
        time.sleep(0.3)
        1 / int(os.environ["RANK"])
    """)
    assert outcome.status == 1 and "ZeroDivisionError" in outcome.err


def test_a_forked_worker_that_returns_ends_in_good_order() -> None:
    outcome = script("""
        import multiprocessing, sys, pytest, byway

        def work():
            world = byway.init()
            if world.rank == 0:
                world.isend(b"x" * (1 << 20), 1, 1)
                return
            with pytest.raises(byway.PeerGoneError, match="it closed its world"):
                world.recv(bytearray(1), 0, 2)
            world.recv(got := bytearray(1 << 20), 0, 1)
            print(got == b"x" * (1 << 20))

        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        sys.exit(worker.exitcode)
    """)
    assert (outcome.check().out, outcome.err) == ("True\n", "")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("under", ["byway", "openmpi"])
def test_a_pools_worker_never_takes_its_parents_rank(
    method: str, under: str, tmp_path: Path
) -> None:
    code = f"""
        import multiprocessing
        from byway import MPI
        comm = MPI.COMM_WORLD

        def size():
            return comm.size

        if __name__ == "__main__":
            found = 0
            if comm.rank == 0:
                with multiprocessing.get_context({method!r}).Pool(1) as pool:
                    found = pool.apply(size)
            assert comm.allreduce(found) == 1
    """
    (main := tmp_path / "main.py").write_text(textwrap.dedent(code))
    job([str(main)], under=under).check()
