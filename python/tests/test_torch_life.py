"""How a process group starts, fails and ends."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from jobs import OUTLIVED, Outcome, run, script

pytestmark = pytest.mark.usefixtures("shim")

PRELUDE = """
import os, signal, sys, time
from datetime import timedelta
import pytest, torch, torch.distributed as dist
if torch.__version__ < (2, 5):
    import byway.torch
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = os.environ.get("TESTBED_DEVICE", "cpu")

def works(group=None):
    dist.all_reduce(one := torch.ones(9, device=device), group=group)
    assert (one == dist.get_world_size(group)).all()
"""


def ranks(code: str, count: int = 2, **env: str) -> Outcome:
    return script(OUTLIVED + PRELUDE + textwrap.dedent(code), count, env=env)


def test_importing_pytorch_loads_nothing_of_byway_and_cannot_fail(tmp_path: Path) -> None:
    code = """
        import sys, torch.distributed as dist
        assert "byway" in dist.Backend.backend_list and "byway" not in sys.modules
        dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert dist.group.WORLD.name() == "gloo"
        import _byway_torch
        del dist.Backend._plugins
        _byway_torch.register_quietly()
    """
    assert run([sys.executable, "-c", textwrap.dedent(code)]).check().err == ""


def test_every_store_and_init_method_twice(tmp_path: Path) -> None:
    code = """
        class Least(dist.Store):
            def __init__(self, inner):
                super().__init__()
                self.inner = inner
            def set(self, key, value): self.inner.set(key, value)
            def get(self, key): return self.inner.get(key)
            def add(self, key, value): return self.inner.add(key, value)

        def threads():
            return len(os.listdir("/proc/self/task"))

        folder, port = os.environ["FOLDER"], int(os.environ["MASTER_PORT"])
        file = dist.FileStore(f"{folder}/store", size)
        methods = [{}, {"init_method": f"tcp://127.0.0.1:{port}"}]
        methods += [{"store": it} for it in (file, Least(dist.PrefixStore("least", file)))]
        # With this the others' stores are one that outlives each group.
        kept = dist.TCPStore("127.0.0.1", port, size, rank == 0, multi_tenant=True)
        methods += [{"store": kept}]
        for turn, how in enumerate([*methods, *methods, {"init_method": f"file://{folder}/new"}]):
            # Each rank in turn meets the keys of the last start first.
            time.sleep(0.05 * (turn % size == rank))
            before = threads()
            dist.init_process_group("byway", rank=rank, world_size=size, **how)
            works(dist.new_group())
            dist.destroy_process_group()
            while turn and threads() > before:
                time.sleep(0.01)
    """
    ranks(code, 3, FOLDER=str(tmp_path)).check()


@pytest.mark.full
def test_a_start_names_who_is_missing_and_can_be_tried_again(tmp_path: Path) -> None:
    code = """
        store = dist.FileStore(os.environ["STORE"], size)
        start = lambda seconds: dist.init_process_group(
            "byway", None, timedelta(seconds=seconds), size, rank, store
        )
        for waiting, missing in [(1, "rank 0"), (0, "ranks 1, 2")]:
            if rank == waiting:
                with pytest.raises(dist.DistBackendError, match=f"{missing} did not join"):
                    start(0.3)
                # PyTorch counts the attempt, and would name the next group differently.
                dist.distributed_c10d._world.group_count = 0
                store.set(missing, "")
            store.wait([missing])
        start(60)
        works()
    """
    ranks(code, 3, STORE=str(tmp_path / "store")).check()


@pytest.mark.full
def test_torchrun_restarts_killed_ranks(tmp_path: Path) -> None:
    code = """
        dist.init_process_group("byway")
        works()
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        works()
        print("done after " + os.environ["TORCHELASTIC_RESTART_COUNT"])
    """
    (tmp_path / "main.py").write_text(PRELUDE + textwrap.dedent(code))
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, str(tmp_path / "main.py")]
    assert run(command).check().out.count("done after 1") == 2


@pytest.mark.full
def test_beside_gloo_and_under_the_debugging_wrapper(tmp_path: Path) -> None:
    code = """
        import byway.torch
        for first, second in [("gloo", "byway"), ("byway", "gloo"), ("cpu:byway,cuda:byway", None)]:
            place = f"file://{os.environ['FOLDER']}/{first}"
            dist.init_process_group(first, place, None, size, rank)
            works()
            works(group := dist.new_group(backend=second))
            assert byway.torch.world(None if second == "gloo" else group).counters()
            dist.destroy_process_group()
    """
    ranks(code, FOLDER=str(tmp_path), TORCH_DISTRIBUTED_DEBUG="DETAIL").check()


def test_the_interface_variables_of_nccl_and_gloo(tmp_path: Path) -> None:
    code = """
        from byway.torch import _bootstrap, world
        dist.init_process_group("byway")
        works()
        assert "127.0.0.1" in "".join(world().routes()[0].links)
        for nccl, gloo, chosen in [("l", "x", "l"), ("=l", "lo", "=lo"), ("", "l", None)]:
            os.environ.update(NCCL_SOCKET_IFNAME=nccl, GLOO_SOCKET_IFNAME=gloo)
            assert _bootstrap._interfaces() == chosen
        os.environ.update(NCCL_SOCKET_IFNAME="lo", BYWAY_INTERFACES="lo")
        assert _bootstrap._interfaces() is None
    """
    err = ranks(code, BYWAY_INTERFACES="", BYWAY_PATHS="tcp", NCCL_SOCKET_IFNAME="ib9").check().err
    assert re.search(r"byway: ignoring NCCL_SOCKET_IFNAME='ib9': .* interfaces \(.*\blo\b", err)


# Rank 2 dies in its fourth step. All gradients are 2, until then.
TRAINING = """
    dist.init_process_group("byway")
    model = torch.nn.Linear(1 << 18, 1, bias=False, device=device)
    torch.nn.init.zeros_(model.weight)
    model = torch.nn.parallel.DistributedDataParallel(model)
    rows = torch.full((1 << 18,), rank + 1.0, device=device)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    with pytest.raises(dist.DistBackendError, match="rank 2 is gone"):
        for step in range(1, 9):
            if (step, rank) == (4, 2):
                time.sleep(0.3)
                print("killed at", time.time())
                os.kill(os.getpid(), signal.SIGKILL)
            optimizer.zero_grad()
            model(rows).sum().backward()
            optimizer.step()
            if step == 4 and os.environ.get("FREES"):
                torch.cuda.empty_cache()
            saved = model.module.weight.detach().cpu()
            is_right = step < 4 and torch.allclose(saved, torch.tensor(-2.0 * step))
            assert is_right or saved.isnan().all()
    print("raised at", time.time())
    works(dist.new_group([0, 1], use_local_synchronization=True))
    print("went on")
"""


def assert_told_in_time(outcome: Outcome, survivors: int) -> None:
    (killed,) = map(float, re.findall(r"killed at ([\d.]+)", outcome.out))
    delays = [float(it) - killed for it in re.findall(r"raised at ([\d.]+)", outcome.out)]
    print("MEASURED seconds until the survivors raise:", [round(it, 3) for it in delays])
    # The promise is 1 s.
    assert len(delays) == survivors and max(delays) < 3, outcome.err


def test_a_killed_rank_is_named_and_the_survivors_can_go_on() -> None:
    outcome = ranks(TRAINING, 3)
    assert_told_in_time(outcome, 2)
    assert outcome.out.count("went on") == 2, outcome.err


@pytest.mark.full
def test_a_death_is_named_to_ranks_that_only_wait_for_survivors() -> None:
    code = """
        dist.init_process_group("byway")
        near, far = dist.new_group([1, 2, 3]), dist.new_group([0, 1])
        dist.barrier()
        if rank == 3:
            time.sleep(0.3)
            print("killed at", time.time())
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            dist.recv(torch.ones(1), rank + 1, near if rank else far)
        except dist.DistBackendError as error:
            assert "rank 3 is gone" in str(error)
            print("raised at", time.time())
            raise
    """
    assert_told_in_time(ranks(code, 4), 3)


def test_a_receive_from_any_rank_outlasts_an_exit_but_not_a_death() -> None:
    code = """
        dist.init_process_group("byway")
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match="timeout in new_group.*rank 2"):
                dist.new_group([0, 2], timedelta(seconds=0.2), use_local_synchronization=True)
        dist.barrier()
        if rank == 3:
            sys.exit()
        if rank == 2:
            time.sleep(1)
            dist.send(torch.ones(1), 0)
            time.sleep(0.3)
            print("killed at", time.time())
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 0:
            assert dist.recv(torch.ones(1)) == 2
        with pytest.raises(dist.DistBackendError, match="rank 2 is gone"):
            dist.recv(torch.ones(1))
        print("raised at", time.time())
    """
    assert_told_in_time(ranks(code, 4).check(), 2)


def test_an_exit_finishes_what_others_wait_for_and_nothing_else() -> None:
    code = """
        dist.init_process_group("byway")
        tensor = torch.full((1 << 22,), rank + 1.0)
        dist.irecv(torch.ones(1), 1 - rank, tag=1).get_future().then(lambda _: None)
        dist.isend(tensor.clone(), 1 - rank, tag=2)
        time.sleep(0.5 * rank)
        work = dist.broadcast(tensor, 0, async_op=True)
        if rank == 1:
            work.wait()
            assert (tensor == 1).all()
    """
    assert ranks(code).check().err == ""


def test_ctrl_c_and_an_error_end_a_rank_that_has_work_under_way() -> None:
    code = """
        dist.init_process_group("byway")
        side = dist.new_group()
        if rank == 1:
            with pytest.raises(dist.DistBackendError, match="rank 0"):
                dist.recv(torch.ones(1), 0, side)
            sys.exit(print("told"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            works()
        finally:
            dist.destroy_process_group()
    """
    outcome = ranks(code)
    assert "KeyboardInterrupt" in outcome.err and "told" in outcome.out, outcome.err


def test_ctrl_c_ends_ddps_backward() -> None:
    code = """
        import threading
        dist.init_process_group("byway")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4, device=device))
        loss = model(torch.ones(4, device=device)).sum()
        store = dist.distributed_c10d._get_default_store()
        if rank == 0:
            sys.exit(store.wait(["interrupted"]))
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        print("killed at", time.time() + 1)
        with pytest.raises(KeyboardInterrupt):
            try:
                loss.backward()
                model.module.weight.grad.cpu()
            finally:
                time.sleep(0.1)
        print("raised at", time.time())
        store.set("interrupted", "")
    """
    assert_told_in_time(ranks(code), 1)


def test_ctrl_c_in_a_long_computation_leaves_the_group_alone() -> None:
    code = """
        import hashlib, threading
        dist.init_process_group("byway")
        work = dist.irecv(torch.zeros(1), 1 - rank)
        if rank == 0:
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                while True:
                    hashlib.pbkdf2_hmac("sha256", b"", b"", 10_000_000)
        dist.barrier(), dist.send(torch.ones(1), 1 - rank), work.wait()
    """
    ranks(code).check()


def test_the_timeout_variable_is_honoured() -> None:
    code = """
        store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), size, rank == 0)
        dist.init_process_group("byway", store=store, rank=rank, world_size=size)
        if rank == 1:
            with pytest.raises(dist.DistBackendError, match="timeout.* 5"):
                works()
            store.set("late", "")
        else:
            store.wait(["late"])
    """
    ranks(code, BYWAY_TIMEOUT="5").check()


def test_destroying_a_group_delivers_its_sends_and_disturbs_no_other_pair() -> None:
    """Each rank is a forked worker, and the last only returns."""
    code = """
        import multiprocessing

        def work():
            dist.init_process_group("byway")
            dist.barrier()
            if rank == 0:
                dist.isend(torch.ones(1 << 20), 1)
                dist.destroy_process_group()
            elif rank == 1:
                time.sleep(3)
                dist.recv(got := torch.zeros(1 << 20), 0)
                print(int(got.sum()))

        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        sys.exit(worker.exitcode)
    """
    assert ranks(code, 3).check().out == f"{1 << 20}\n"


def test_a_forked_child_gets_errors_and_harms_nothing() -> None:
    code = """
        dist.init_process_group("byway")
        work = dist.irecv(got := torch.zeros(1), 1 - rank)
        work.get_future()
        if (child := os.fork()) == 0:
            for call in (works, work.wait):
                with pytest.raises(dist.DistBackendError, match="fork"):
                    call()
            dist.destroy_process_group()
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        works()
        dist.send(torch.ones(1), 1 - rank)
        assert work.wait() and got == 1
    """
    ranks(code).check()


if os.environ.get("TESTBED_DEVICE", "cpu") != "cpu":

    def test_a_killed_rank_leaves_no_wrong_weights_even_while_the_driver_is_held() -> None:
        outcome = ranks(TRAINING, 3, FREES="1")
        print("MEASURED", outcome.err[-600:])
        assert "AssertionError" not in outcome.err and "raised at" in outcome.out, outcome.err

    def test_ctrl_c_ends_a_groups_first_gpu_call() -> None:
        code = """
            import threading
            dist.init_process_group("byway")
            store, one = dist.distributed_c10d._get_default_store(), torch.ones(1, device=device)
            if rank == 0:
                sys.exit(store.wait(["interrupted"]))
            threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
            print("killed at", time.time() + 1)
            with pytest.raises(KeyboardInterrupt):
                try:
                    dist.all_reduce(one)
                finally:
                    time.sleep(0.1)
            print("raised at", time.time())
            store.set("interrupted", "")
        """
        assert_told_in_time(ranks(code), 1)


def test_pytorchs_analyser_finds_the_absent_rank_in_the_flight_recorder(tmp_path: Path) -> None:
    code = """
        import json, pickle, runpy
        dist.init_process_group("byway")
        group = dist.new_group(group_desc="tp", timeout=timedelta(seconds=60))
        works(group)
        dist.all_gather_into_tensor(torch.empty(6), torch.ones(3), group=group)
        late = dist.all_reduce(torch.ones(4), group=group, async_op=True) if rank == 0 else None
        recorder = torch._C._distributed_c10d
        with open(f"{os.environ['DUMPS']}/trace_{rank}", "wb") as file:
            file.write(recorder._dump_fr_trace())
        active = json.loads(recorder._dump_fr_trace_json(onlyActive=True))["entries"]
        assert [(it["profiling_name"], it["input_sizes"]) for it in active] == (
            [("gloo:all_reduce", [[4]])] if late else []
        )
        assert len(pickle.loads(recorder._dump_fr_trace())["entries"]) == 3 - rank
        dist.barrier()
        late.wait() if late else dist.all_reduce(torch.ones(4), group=group)
        if rank == 0:
            sys.argv[1:] = [os.environ["DUMPS"], "--prefix", "trace_"]
            runpy.run_module("torch.distributed.flight_recorder.fr_trace", run_name="__main__")
    """
    outcome = ranks(code, DUMPS=str(tmp_path)).check()
    said = outcome.out + outcome.err
    assert "missing ranks: {1}" in said and "group info: 1:tp" in said, said
    assert said.count("collective: gloo:") == 1, said
