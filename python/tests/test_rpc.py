"""`byway.rpc` and the PyTorch agent. Most tests are one program, run on each."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
from jobs import OUTLIVED, Outcome, run, script

Workers = Callable[..., Outcome]

IMPORTS = {
    "own": """
from byway import rpc
from byway.rpc import RpcBackendOptions as Options
""",
    "agent": """
import byway.torch
from torch.distributed import rpc
from torch.distributed.rpc import TensorPipeRpcBackendOptions as Options
byway.torch.replace_tensorpipe()
""",
}
PRELUDE = """
import operator, os, signal, sys, threading, time
import numpy, pytest
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

def start(name=f"w{rank}", **options):
    rpc.init_rpc(name, rank=rank, world_size=size, rpc_backend_options=Options(**options))
"""


def on(front: str, code: str, count: int = 2, **env: str) -> Outcome:
    return script(OUTLIVED + IMPORTS[front] + PRELUDE + textwrap.dedent(code), count, env=env)


own = partial(on, "own")


@pytest.fixture(params=IMPORTS)
def workers(request: pytest.FixtureRequest) -> Workers:
    if request.param == "agent":
        request.getfixturevalue("agent")
    return partial(on, request.param)


def test_calls_from_many_threads_to_every_worker(workers: Workers) -> None:
    code = """
        from concurrent.futures import ThreadPoolExecutor

        def refuse():
            raise ValueError("no such thing")

        def check(seed):
            to = seed % size
            sent = numpy.random.default_rng(seed).random(seed ** 3 % 300_001)
            name = [f"w{to}", to, rpc.get_worker_info(f"w{to}")][seed // size % 3]
            future = rpc.rpc_async(name, numpy.multiply, (sent, 2))
            assert rpc.rpc_sync(name, numpy.clip, (seed,), {"a_min": 0, "a_max": 9}) == min(seed, 9)
            assert (future.wait() == sent * 2).all() and future.done()

        start()
        assert (rpc.get_worker_info().name, rpc.get_worker_info().id) == (f"w{rank}", rank)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check, range(200)))
        with pytest.raises(ValueError) as raised:
            rpc.rpc_sync((rank + 1) % size, refuse)
        assert "in refuse" in f"{raised.value} {raised.value.__cause__}"
        with pytest.raises(Exception, match="nobody"):
            rpc.rpc_sync("nobody", print)
        rpc.shutdown()
    """
    assert workers(code, 3).check().err.count("byway:") == 0


def test_a_dead_callee_fails_its_calls_by_name_and_the_others_go_on(workers: Workers) -> None:
    code = """
        def die():
            time.sleep(0.3)
            print("killed at", time.time())
            os.kill(os.getpid(), signal.SIGKILL)

        done = threading.Event()
        def finish():
            done.set()

        start()
        if rank == 0:
            healthy = rpc.rpc_async("w1", time.sleep, (0.5,))
            for call in [rpc.rpc_async("w2", time.sleep, (600,)), rpc.rpc_async("w2", die)]:
                with pytest.raises(Exception, match="w2.*rank 2 is gone"):
                    call.wait()
            print("raised at", time.time())
            with pytest.raises(Exception, match="w2"):
                rpc.rpc_sync("w2", print)
            healthy.wait()
            assert rpc.rpc_sync("w1", operator.add, (1, 2)) == 3
            print("went on")
            rpc.rpc_async("w1", finish)
            time.sleep(0.2)
        else:
            done.wait()
        rpc.shutdown(graceful=False)
    """
    outcome = workers(code, 3).check()
    assert "went on" in outcome.out
    killed, raised = map(float, re.findall(r"at ([\d.]+)", outcome.out))
    print(f"MEASURED seconds until the caller raises: {raised - killed:.3f}")
    # The promise is 1 s.
    assert raised - killed < 3


@pytest.mark.full
def test_callers_that_die_while_they_send_leave_a_worker_serving(workers: Workers) -> None:
    code = """
        start()
        if rank > 1:
            data = b"x" * (1 << 20)
            threading.Timer(0.1 * rank, os.kill, (os.getpid(), signal.SIGKILL)).start()
            while True:
                for call in [rpc.rpc_async(0, id, (data,)) for _ in range(8)]:
                    call.wait()
        for victim in range(2, size):
            with pytest.raises(Exception, match=f"w{victim}"):
                rpc.rpc_sync(victim, time.sleep, (600,))
        if rank == 1:
            assert rpc.rpc_sync(0, os.getpid) != os.getpid()
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(Exception, match="w1"):
            rpc.rpc_sync(1, time.sleep, (600,))
        assert rpc.rpc_sync(0, os.getpid) == os.getpid()
        print("served to the last")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert "served to the last" in workers(code, 4).check().out


def test_a_function_that_blocks_after_brief_ones_holds_up_no_other(workers: Workers) -> None:
    code = """
        gate = threading.Semaphore(0)
        def enter():
            gate.acquire()
        def open_up():
            gate.release()

        start()
        for turn in range(100):
            for _ in range(turn % 10):
                rpc.rpc_sync(1 - rank, os.getpid)
            blocked = rpc.rpc_async(1 - rank, enter)
            rpc.rpc_sync(1 - rank, open_up)
            blocked.wait()
        rpc.shutdown()
    """
    workers(code).check()


def test_a_timeout_ends_one_call_and_its_late_answer_harms_nothing(workers: Workers) -> None:
    code = """
        released = threading.Event()
        def late():
            released.wait()
            return numpy.ones(1 << 21)
        def release():
            released.set()

        start()
        with pytest.raises(Exception, match=f"w{1 - rank} has not answered"):
            rpc.rpc_sync(1 - rank, late, timeout=0.2)
        rpc.rpc_sync(1 - rank, release)
        assert rpc.rpc_sync(1 - rank, late, timeout=0).sum() == 1 << 21
        rpc.shutdown()
    """
    workers(code).check()


def test_ctrl_c_ends_the_wait_for_an_answer(workers: Workers) -> None:
    code = """
        released = threading.Event()

        def wait():
            released.wait()

        def release():
            released.set()

        start(rpc_timeout=600)
        if rank == 0:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                try:
                    rpc.rpc_sync(1, wait)
                finally:
                    time.sleep(0.1)
            rpc.rpc_sync(1, release)
        rpc.shutdown()
    """
    workers(code).check()


def test_a_start_that_failed_can_be_made_again(workers: Workers, tmp_path: Path) -> None:
    code = """
        place = f"file://{os.environ['FOLDER']}/place"
        with pytest.raises(RuntimeError, match="'same' is not unique"):
            start("same", init_method=f"{place}0")
        os.environ["BYWAY_PATHS"] = "no-such-path"
        with pytest.raises(Exception, match="no-such-path"):
            start(init_method=f"{place}1")
        del os.environ["BYWAY_PATHS"]
        # PyTorch removes a store's file as the last rank lets go, so each start needs its own.
        for turn in (2, 3):
            start(init_method=f"{place}{turn}")
            with pytest.raises(RuntimeError, match="already initialized"):
                start(init_method=f"{place}{turn}")
            assert rpc.rpc_sync(1 - rank, abs, (-turn,)) == turn
            rpc.shutdown()
    """
    workers(code, FOLDER=str(tmp_path)).check()


@pytest.mark.full
def test_shutdown_waits_for_calls_that_nobody_waits_for(workers: Workers) -> None:
    code = """
        def relay(left):
            time.sleep(0.02)
            rpc.rpc_async(left % size, relay, (left - 1,)) if left else print("arrived")

        start()
        relay(10)
        rpc.shutdown()
    """
    assert workers(code, 3).check().out.count("arrived") == 3


@pytest.mark.full
def test_a_worker_that_forgets_to_shut_down_exits(workers: Workers) -> None:
    code = """
        start()
        rpc.rpc_async(rank, time.sleep, (600,))
        assert rpc.rpc_sync(rank, abs, (-1,)) == 1
    """
    workers(code).check()


def test_an_idle_worker_sleeps(workers: Workers) -> None:
    code = """
        import resource
        switches = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

        start()
        rpc.rpc_sync(1 - rank, abs, (1,))
        time.sleep(1.2)
        before = time.process_time(), switches()
        time.sleep(1)
        assert time.process_time() - before[0] < 0.015 and switches() - before[1] < 60
        rpc.shutdown()
    """
    workers(code).check()


@pytest.mark.full
def test_a_worker_with_another_secret_is_never_unpickled(workers: Workers) -> None:
    code = """
        import pickle, byway._pickling
        byway._pickling.unpack = pickle.loads = lambda *_: print("unpickled")
        os.environ.update(BYWAY_SECRET=f"secret of {rank}", BYWAY_TIMEOUT="3")
        with pytest.raises(Exception) as raised:
            start(rpc_timeout=3)
        print(raised.value)
    """
    out = workers(code).check().out
    assert "BYWAY_SECRET" in out and "unpickled" not in out, out


def test_nested_calls_need_no_free_thread() -> None:
    code = """
        def bounce(left):
            return left and 1 + rpc.rpc_sync(1 - rank, bounce, (left - 1,))
        def fan(left):
            calls = [rpc.rpc_async(to, fan, (left - 1,)) for to in range(size) if left]
            return 1 + sum(call.wait() for call in calls)

        start(num_worker_threads=1)
        assert (bounce(100), fan(5)) == (100, 63)
        rpc.shutdown()
    """
    own(code).check()


def test_no_more_functions_run_than_there_are_threads() -> None:
    code = """
        running, most = set(), 0
        def work(number):
            global most
            running.add(number)
            most = max(most, len(running))
            while most < 3:
                time.sleep(0.001)
            time.sleep(0.01)
            running.remove(number)

        start(num_worker_threads=3)
        for number in range(30):
            rpc.rpc_async(1 - rank, work, (number,))
        rpc.shutdown()
        assert most == 3
    """
    own(code).check()


def test_what_cannot_travel_fails_one_call() -> None:
    code = """
        class Odd(Exception):
            def __init__(self, first, second):
                super().__init__(first)
        def odd():
            raise Odd("one", "two")
        if rank == 0:
            def only_here(): pass

        with pytest.raises(RuntimeError, match="init_rpc first"):
            rpc.get_worker_info()
        rpc.init_rpc(f"w{rank}")
        if rank == 0:
            for function, args, kind, words in [
                (print, (threading.Lock(),), TypeError, "pickle"),
                (threading.Lock, (), TypeError, "pickle"),
                (only_here, (), AttributeError, "only_here"),
                (odd, (), RuntimeError, "Odd: one"),
                (sys.exit, (3,), RuntimeError, "SystemExit: 3"),
            ]:
                with pytest.raises(kind, match=words):
                    rpc.rpc_sync("w1", function, args)
        rpc.shutdown()
        assert "torch" not in sys.modules
    """
    own(code).check()


def test_a_lone_worker_needs_no_launcher() -> None:
    code = "from byway.rpc import *; init_rpc('me', None, 0, 1); print(rpc_sync('me', abs, (-2,)))"
    assert run([sys.executable, "-c", code]).check().out == "2\n"
