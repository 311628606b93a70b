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


def test_ranks_that_a_plain_program_spawns_form_their_job(tmp_path: Path) -> None:
    code = """
        import multiprocessing, os
        if __name__ == "__mp_main__":
            from byway import MPI

        def work():
            os.write(1, b"%d\\n" % MPI.COMM_WORLD.allreduce(1))

        if __name__ == "__main__":
            for rank in "01":
                os.environ.update(RANK=rank, WORLD_SIZE="2")
                multiprocessing.get_context("spawn").Process(target=work).start()
    """
    (main := tmp_path / "main.py").write_text(textwrap.dedent(code))
    assert job([str(main)], 1).check().out == "2\n2\n"


def test_a_child_stays_out_when_its_parent_has_named_a_master_for_another_library() -> None:
    outcome = script("""
        import os, subprocess, sys
        from byway import MPI
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="1")
        child = "from byway import MPI; print(MPI.COMM_WORLD.size)"
        if MPI.COMM_WORLD.rank == 0:
            subprocess.run([sys.executable, "-c", child], timeout=30, check=True)
    """)
    assert outcome.check().out == "1\n" and "it is a world of one" in outcome.err


@pytest.mark.parametrize(
    "failure", ["try: 1 / 0\n            finally: world.close()", "sys.exit(1)"]
)
def test_a_send_that_nobody_receives_does_not_keep_a_failing_rank(failure: str) -> None:
    outcome = script(f"""
        import sys, byway
        world = byway.init()
        world.barrier()
        if world.rank == 0:
            world.isend(bytes(1 << 20), 1, 1)
            {failure}
        world.recv(bytearray(1), tag=2)
    """, 3)  # fmt: skip
    assert outcome.status == 1


@pytest.mark.parametrize(
    "handled",
    ["try: 1 / 0\n            except Exception: world.close()", "Interpreter().runsource('1 / 0')"],
)
def test_a_handled_exception_loses_no_send(handled: str) -> None:
    outcome = script(f"""
        import time, byway
        from code import InteractiveInterpreter as Interpreter
        world = byway.init()
        world.barrier()
        if world.rank == 0:
            kept = world.isend(b"x" * (1 << 20), 1)
            {handled}
        else:
            time.sleep(7)
            world.recv(got := bytearray(1 << 20), 0)
            print(got == b"x" * (1 << 20))
    """)
    assert outcome.check().out == "True\n"


def test_exit_handlers_have_their_world_after_an_exception() -> None:
    outcome = script("""
        import atexit, os, pickle, byway
        world = byway.init()
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        if world.rank == 0:
            atexit.register(world.send_object, "last words", 1)
            1 / 0
        print(world.recv_object(0))
    """)
    assert outcome.out == "last words\n"


def test_a_death_between_probes_fails_the_receive_that_follows() -> None:
    code = """
        import signal, time, pytest
        from byway import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if comm.rank == 0:
            with pytest.raises(MPI.Exception, match="rank 2 is gone"):
                # Until the death has been noticed, which is then told on standard error.
                while "is gone" not in open(log).read():
                    comm.Iprobe(), time.sleep(0.3)
                comm.recv()
            comm.send("go on", 1)
        else:
            print(comm.recv(source=0))
    """
    prelude = "import tempfile\nos.dup2((file := tempfile.NamedTemporaryFile()).fileno(), 2)\n"
    whole = OUTLIVED + prelude + "log = file.name\n" + textwrap.dedent(code)
    assert script(whole, 3).check().out == "go on\n"
