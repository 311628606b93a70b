"""Starting, Ctrl-C, warnings, deaths and exits. A hang fails at the jobs' deadline."""

from __future__ import annotations

import signal
import sys
import textwrap

import byway
import pytest
from jobs import Outcome, run, script


def alone(code: str) -> Outcome:
    return run([sys.executable, "-u", "-c", textwrap.dedent(code)])


def test_a_bad_start_names_its_cause() -> None:
    for options, why in [
        ({}, "no launcher started this process"),
        ({"size": 1, "paths": "tpc"}, '"tpc" is not a path'),
        ({"rank": -1, "size": 2}, "a rank cannot be -1"),
        ({"rank": 0, "size": 2, "rendezvous": "here"}, "must be tcp://host:port"),
    ]:
        with pytest.raises(byway.StartError, match=why):
            byway.init(**options)


def test_a_failed_all_gather_is_the_cause_of_the_failed_start() -> None:
    class Broken:
        def Get_rank(self) -> int:
            return 0

        def Get_size(self) -> int:
            return 2

        def Is_inter(self) -> bool:
            return False

        def Allgather(self, *_: object) -> None:
            raise OSError("unplugged")

    with pytest.raises(byway.StartError, match="all-gather failed") as caught:
        byway.init(comm=Broken(), interfaces="lo")
    assert str(caught.value.__cause__) == "unplugged"


def test_closing_ends_requests_and_threads_and_refuses_more() -> None:
    alone("""
        import os, threading, time, pytest, byway

        def held():
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        before = held()
        with byway.init(size=1) as world:
            group = world.duplicate()
            requests = [world.irecv(bytearray(1), 0), group.irecv_object(0)]
        world.close()
        for call in (*(it.wait for it in requests), world.barrier, lambda: group.send(b"", 0)):
            with pytest.raises(byway.CancelledError, match="the world is closed"):
                call()
        del world, group, requests, call
        import gc
        while held() != before:
            gc.collect()
            time.sleep(0.05)
    """).check()


def test_ctrl_c_ends_every_kind_of_wait() -> None:
    outcome = script("""
        import asyncio, os, signal, threading, byway
        from byway import MPI

        def interrupted(wait):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        async def awaited(request):
            await request

        world, comm = byway.init(), MPI.COMM_WORLD
        spare = [world.duplicate() for _ in range(4)]
        if world.rank == 0:
            kept = world.irecv(got := bytearray(4), 1, 1)
            interrupted(kept.wait)
            interrupted(lambda: world.recv(bytearray(4), 1, 2))
            interrupted(lambda: world.send(bytes(1 << 20), 1, 3))
            interrupted(lambda: world.recv_object(1, 2))
            interrupted(lambda: world.send_object(bytes(1 << 20), 1, 3))
            interrupted(lambda: world.probe(1, 2))
            interrupted(lambda: asyncio.run(awaited(world.irecv(bytearray(4), 1, 4))))
            interrupted(spare[0].barrier)
            interrupted(spare[1].duplicate)
            interrupted(lambda: spare[2].subgroup([0, 1]))
            interrupted(lambda: spare[3].all_gather_objects(0))
            interrupted(lambda: comm.Recv(bytearray(1), 1))
            interrupted(lambda: MPI.Request.Waitany([comm.irecv(), comm.Irecv(bytearray(1))]))
            world.send(b"", 1, 5)
            # The request went on, and the blocking calls left nothing behind.
            kept.wait(), world.recv(other := bytearray(4), 1, 2)
            assert (got, other) == (b"kept", b"late")
        else:
            world.recv(bytearray(), 0, 5)
            assert world.try_probe(0, 3) is None
            world.send(b"kept", 0, 1), world.send(b"late", 0, 2)
        world.barrier()
    """).check()
    assert outcome.out.count("interrupted") == 13


def test_ctrl_c_ends_a_start_which_can_be_taken_up_again() -> None:
    outcome = alone("""
        import os, signal, tempfile, threading, byway

        place = tempfile.TemporaryDirectory()
        options = {"size": 2, "rendezvous": f"file://{place.name}/meet"}
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            byway.init(rank=0, **options)
        except KeyboardInterrupt:
            print("interrupted")
        threading.Timer(0.2, lambda: byway.init(rank=1, **options).send(b"hi", 0)).start()
        print(byway.init(rank=0, **options).recv(bytearray(2), 1).nbytes)
    """).check()
    assert outcome.out.split() == ["interrupted", "2"]


@pytest.mark.parametrize("under", ["byway", "openmpi", "mpich"])
def test_ctrl_c_during_a_start_ends_the_job(under: str) -> None:
    outcome = script(
        """
        import os, signal, threading, time, byway
        if "0" in map(os.environ.get, ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"]):
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            byway.init()
        time.sleep(1000)
        """,
        under=under,
    )
    assert outcome.status != 0 and "KeyboardInterrupt" in outcome.err


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("1 / 0", 1), ("sys.exit(3)", 3)])
def test_a_script_that_leaves_everything_open_exits(ending: str, status: int) -> None:
    outcome = script(f"""
        import sys, threading, byway
        world = byway.init()
        peer, group = 1 - world.rank, world.duplicate()
        requests = [world.irecv(bytearray(1), peer, 1), group.irecv_object(peer)]
        world.irecv(bytearray(1), world.rank, 2)

        def wait():
            try:
                world.recv(bytearray(1), world.rank, 3)
            except byway.CancelledError:
                pass

        threading.Thread(target=wait, daemon=True).start()
        world.barrier()
        {ending}
    """)
    assert outcome.status == status, outcome.err
    assert "panic" not in outcome.err and (status or outcome.err == "")


def test_a_rank_that_waits_for_its_sends_tells_the_others_that_no_more_will_come() -> None:
    outcome = script("""
        import time, byway
        world = byway.init()
        if world.rank == 0:
            world.isend(b"x" * (1 << 20), 1, 1), world.isend(bytes(1 << 20), 1, 2)
        else:
            world.recv(got := bytearray(1 << 20), 0, 1)
            assert got == b"x" * (1 << 20)
            try:
                world.recv(got, 0, 3)
            except byway.PeerGoneError as error:
                print(error.rank, error)
    """).check()
    assert outcome.out == "0 rank 0 is gone: it closed its world\n"
    assert outcome.err == "byway: rank 0 closed with 1 send that nobody received\n"


def test_survivors_of_a_death_learn_its_rank_and_go_on() -> None:
    outcome = script(
        """
        import os, byway
        world = byway.init()
        try:
            world.barrier()  # The others may still be in this one when rank 1 has left it.
            if world.rank == 1:
                os._exit(0)
            world.barrier()
        except byway.PeerGoneError as error:
            rest = world.subgroup([0, 2])
            os.write(1, f"{rest.all_gather_objects(error.rank)}\\n".encode())
            rest.barrier()
        """,
        ranks=3,
    ).check()
    assert outcome.out == "[1, 1]\n" * 2


def test_a_forked_child_is_refused_and_harms_nothing() -> None:
    script("""
        import os, sys, warnings, pytest, byway
        warnings.simplefilter("ignore")
        world = byway.init()
        request = world.irecv(got := bytearray(2), 1 - world.rank)
        if (child := os.fork()) == 0:
            for call in (world.barrier, request.wait, world.recv_object):
                with pytest.raises(byway.Error, match="fork"):
                    call()
            byway.init(rank=0, size=1).barrier()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        world.send(b"ok", 1 - world.rank), request.wait()
        assert got == b"ok"
    """).check()


SILENCE = """
    import logging, os, signal, threading, byway

    class Reviver(logging.Handler):
        def emit(self, record):
            print(record.name, record.levelname, record.getMessage())
            os.kill(pids[1], signal.SIGCONT)

    logging.getLogger("byway").addHandler(Reviver())
    world = byway.init()
    pids = world.all_gather_objects(os.getpid())
    if world.rank == 1:
        world.recv(bytearray(), 0)
        os.kill(os.getpid(), signal.SIGSTOP)
        world.send(b"", 0)
    else:
        world.send(b"", 1)
        world.recv(bytearray(), 1)
"""


def test_a_warning_is_logged_while_the_rank_waits() -> None:
    outcome = script(SILENCE).check()
    assert outcome.out.startswith("byway WARNING rank 1 is not answering") and outcome.err == ""


@pytest.mark.parametrize(
    ("setup", "env", "out", "err"),
    [
        ("logging.basicConfig(level='INFO', stream=sys.stdout)", {}, "INFO:byway:rank 0 to", ""),
        ("pass", {"BYWAY_LOG": "info"}, "", "byway: rank 0 to rank 1, host memory"),
        ("logging.getLogger('byway').setLevel('ERROR')", {"BYWAY_LOG": "info"}, "", ""),
    ],
)
def test_the_logger_chooses(setup: str, env: dict[str, str], out: str, err: str) -> None:
    code = f"import logging, sys, byway; {setup}; byway.init().barrier()"
    outcome = script(code, env=env).check()
    for text, expected in ((outcome.out, out), (outcome.err, err)):
        assert expected in text if expected else text == ""


def test_an_mpi_program_without_a_launcher_is_a_world_of_one() -> None:
    outcome = alone("""
        from byway import MPI
        print(MPI.COMM_WORLD.size, MPI.COMM_WORLD.allgather(7), MPI.Finalize(), MPI.Is_finalized())
    """)
    assert outcome.check().out == "1 [7] None True\n"


@pytest.mark.parametrize(
    ("under", "code", "status"), [("byway", 7, 7), ("openmpi", 7, 7), ("byway", 0, 1)]
)
def test_abort_ends_the_job(under: str, code: int, status: int) -> None:
    outcome = script(
        f"""
        import time
        from byway import MPI
        if MPI.COMM_WORLD.rank == 1:
            MPI.COMM_WORLD.Abort({code})
        time.sleep(1000)
        """,
        under=under,
    )
    assert outcome.status == status
    assert f"rank 1 called Abort with error code {code}" in outcome.err


def test_an_mpi_rank_that_has_finished_can_be_polled_but_not_waited_for() -> None:
    script("""
        import pytest
        from byway import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank == 0:
            with pytest.raises(MPI.Exception, match="rank 1 is gone") as caught:
                comm.recv(source=1)
            assert caught.value.rank == 1
            requests = [comm.Irecv(bytearray(1), 1), comm.irecv(source=1), comm.irecv(source=0)]
            assert not comm.Iprobe(1) and not comm.Iprobe() and not requests[0].Test()
            comm.send("own", 0)
            assert MPI.Request.waitany(requests) == (2, "own")
            requests[1].Cancel()
            requests[1].Wait(status := MPI.Status())
            assert status.Is_cancelled()
            with pytest.raises(MPI.Exception, match="rank 1 is gone"):
                MPI.Request.Waitany(requests)
    """).check()


def test_polling_for_a_dead_mpi_rank_fails() -> None:
    outcome = script("""
        import os, signal
        from byway import MPI
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        while not MPI.COMM_WORLD.Iprobe(1):
            pass
    """)
    assert outcome.status == 128 + signal.SIGKILL
    assert "byway.MPI.Exception: rank 1 is gone" in outcome.err


@pytest.mark.full
@pytest.mark.parametrize("under", ["byway", "openmpi", "mpich"])
def test_a_deadlock_is_certain_beside_a_launchers_thread_and_an_idle_pool(under: str) -> None:
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import byway
        world, pool = byway.init(), ThreadPoolExecutor()
        pool.submit(world.barrier).result()
        world.recv(bytearray(1), 1 - world.rank, timeout=15)
    """
    err = script(code, under=under).err
    assert err.count("`byway status` shows more") == 1 and "may yet end it" not in err, err


@pytest.mark.full
def test_a_cycle_that_a_timer_ends_is_not_warned_of() -> None:
    code = """
        import threading
        import byway
        world = byway.init()
        threading.Timer(6, world.send, (b"x", 1 - world.rank)).start()
        world.recv(bytearray(1), 1 - world.rank)
    """
    assert script(code).check().err == ""
