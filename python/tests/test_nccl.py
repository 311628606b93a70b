"""libnccl.so.2 under a C program, testbed/nccl: on the stand-in driver, or on a card."""

from __future__ import annotations

import os
import re
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest
from jobs import EXAMPLES, PROGRAM, REAL_GPU, Outcome, missing, run
from test_gpu import stand_in

REPLACED = [*PROGRAM, "run", "--replace", "nccl"]
UNUSED = "--replace nccl never took effect"
EVERY_CALL = "collectives messages graphs arithmetic"

# What PyTorch 2.11 and 2.16 import.
PYTORCHS = """
AllGather AllReduce AlltoAll Bcast Broadcast CommAbort CommCount CommDeregister CommDestroy
CommFinalize CommGetAsyncError CommInitAll CommInitRank CommInitRankConfig CommInitRankScalable
CommRegister CommShrink CommSplit CommUserRank CommWindowDeregister CommWindowRegister DevCommCreate
DevCommDestroy GetErrorString GetLastError GetUniqueId GetVersion GroupEnd GroupSimulateEnd
GroupStart MemAlloc MemFree Recv RedOpCreatePreMulSum RedOpDestroy Reduce ReduceScatter Send
AllGatherConfig AllReduceConfig AlltoAllConfig BroadcastConfig CommGetUniqueId CommGrow CommMemStats
CommResume CommRevoke CommSuspend Gather GatherConfig GetLsaMultimemDevicePointer
GetMultimemDeviceLeInfo GetPeerDeviceLeInfo GetPeerDevicePointer PutSignal ReduceConfig
ReduceScatterConfig SetEncryption Signal WaitSignal WinGetUserPtr
"""

with_faults = pytest.mark.skipif(REAL_GPU, reason="it needs the stand-in driver's GPUs and faults")


def slow(*values: object) -> object:
    """The stand-in takes long over these, and a card does not."""
    return pytest.param(*values, marks=[] if REAL_GPU else [pytest.mark.full])


def library() -> str:
    return run([*PROGRAM, "nccl-path"]).check().out.strip()


def headers() -> Path:
    if "TESTBED_NCCL_INCLUDE" not in os.environ:
        missing("NVIDIA's headers in TESTBED_NCCL_INCLUDE, as scripts/test sets it")
    return Path(os.environ["TESTBED_NCCL_INCLUDE"])


@pytest.fixture(scope="module")
def client(tmp_path_factory: pytest.TempPathFactory) -> Path:
    # scripts/test-gpu packs it ready made.
    folder = EXAMPLES.parent / "nccl-programs"
    if not folder.exists():
        folder = tmp_path_factory.mktemp("nccl")
        run([str(EXAMPLES.parent / "testbed/nccl/build"), str(folder)]).check()
    return folder / "client"


def start(command: list[str], scenes: str, machine: str, **env: str) -> Outcome:
    clean = {name: "" for name in os.environ if name.startswith("NCCL_")}
    with NamedTemporaryFile() as file:
        driver = {} if REAL_GPU else stand_in(machine)
        outcome = run([*command, file.name, *scenes.split()], {**driver, **clean, **env})
    print(*re.findall("MEASURED.*\n", outcome.out), sep="", end="")
    return outcome


def play(
    client: Path, scenes: str, ranks: int, machine: str = "", each: int = 1, **env: str
) -> Outcome:
    """Every rank passes every scene. The one thread of a process drives `each` of them."""
    command = [*REPLACED, "-n", str(ranks // each), str(client)]
    outcome = start(command, scenes, machine or f"gpus={ranks}", RANKS_EACH=str(each), **env)
    assert outcome.check().out.count(" passed ") == ranks * len(scenes.split())
    assert UNUSED not in outcome.err
    return outcome


def counted(outcome: Outcome, counter: str) -> int:
    return sum(map(int, re.findall(rf"{counter} (\d+)", outcome.out)))


@pytest.mark.parametrize(
    ("ranks", "each"), [slow(2, 1), (2, 2), slow(4, 1), slow(4, 2), slow(4, 4)]
)
def test_every_call(client: Path, ranks: int, each: int) -> None:
    outcome = play(client, f"{EVERY_CALL} counters", ranks, each=each)
    assert not outcome.err and (REAL_GPU or counted(outcome, "peer_kernels"))


@pytest.mark.parametrize("each", [1, slow(4)])
def test_starts_splits_and_shrinks(client: Path, each: int) -> None:
    assert not play(client, "starts splits", 4, "gpus=2", each).err


def test_ranks_join_late(client: Path) -> None:
    assert not play(client, "growths growths_by_one growths_without_blocking", 4, "gpus=4").err


def test_an_id_that_was_made_before_a_fork() -> None:
    env = {"LD_PRELOAD": library(), **({} if REAL_GPU else stand_in("gpus=1"))}
    assert run([sys.executable, "-c", FORK], env).check().out == "22"


FORK = """
import ctypes, os
class Id(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]
nccl, id, comm, count = ctypes.CDLL("libnccl.so.2"), Id(), ctypes.c_void_p(), ctypes.c_int()
assert nccl.ncclGetUniqueId(ctypes.byref(id)) == 0
for rank in range(2):
    if os.fork() == 0:
        assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, id, rank) == 0
        assert nccl.ncclCommCount(comm, ctypes.byref(count)) == nccl.ncclCommDestroy(comm) == 0
        raise SystemExit(print(count.value, end=""))
assert os.wait()[1] == os.wait()[1] == 0
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_one_rank_and_two_on_one_gpu(client: Path, ranks: int) -> None:
    assert not play(client, EVERY_CALL, ranks, "gpus=1").err


@with_faults
@pytest.mark.parametrize(("scenes", "each"), [("collectives messages", 1), slow(EVERY_CALL, 2)])
def test_four_gpus_with_peer_access_in_only_some_pairs(
    client: Path, scenes: str, each: int
) -> None:
    outcome = play(client, f"{scenes} counters", 4, "gpus=4;peers=0-2,1-3", each, BYWAY_STRICT="1")
    assert not outcome.err
    # The pairs that can still send to each other directly.
    assert counted(outcome, "peer_kernels")


@with_faults
@pytest.mark.parametrize("fault", ["peer-corrupt-above", "peer-kernel-writes-corrupt-above"])
def test_gpus_whose_peer_copies_corrupt_data(client: Path, fault: str) -> None:
    outcome = play(client, "collectives messages", 2, f"gpus=2;{fault}=65536")
    assert "by `staged`, not `cuda-ipc`" in outcome.err and "arrived changed" in outcome.err


@pytest.mark.parametrize("each", [1, slow(2)])
def test_endings_leave_nothing_behind(client: Path, each: int) -> None:
    assert not play(client, "endings", 2, each=each).err


def test_calls_that_do_not_block_and_groups_of_two_communicators(client: Path) -> None:
    assert not play(client, "without_blocking pairs_of_communicators", 2).err


@with_faults
def test_one_thread_drives_eight_gpus_through_a_group_that_fills_their_streams(
    client: Path,
) -> None:
    outcome = play(client, "a_long_group", 8, each=8)
    assert not outcome.err and "threads 0\n" in outcome.out


def test_symmetric_memory_and_estimates_are_absent_as_on_a_machine_without_them(
    client: Path,
) -> None:
    assert not play(client, "symmetric_memory simulation", 2).err


@pytest.mark.parametrize("machine", ["gpus=2", "gpus=2;peers=", slow("gpus=1")])
def test_suspend_resume_and_memory_statistics(client: Path, machine: str) -> None:
    assert not play(client, "suspension", 2, machine).err


@pytest.mark.parametrize("env", [{}, {"NCCL_RUNTIME_CONNECT": "0"}])
def test_memory_is_taken_at_the_first_collective_unless_nccl_would_connect_sooner(
    client: Path, env: dict[str, str]
) -> None:
    assert not play(client, "first_uses_in_a_group first_use", 2, **env).err


def test_parameters_are_read_and_the_debug_level_is_read_again(client: Path) -> None:
    outcome = play(client, "parameters", 1)
    assert outcome.err == "byway: ncclGetVersion: version is null\n"
    assert "NCCL_DEBUG=WARN\n" in outcome.out


@pytest.mark.parametrize(
    ("env", "limits"),
    [
        ({"NCCL_MAX_CTAS": "0"}, ["6", "6", "", "64"]),
        ({"NCCL_MAX_CTAS": "0x10"}, ["16"] * 4),
        ({"NCCL_MAX_NCHANNELS": "8", "NCCL_MAX_NRINGS": "2"}, ["6", "6", "8", "8"]),
    ],
)
def test_max_ctas_is_inherited_and_overridden_as_in_nccl(
    client: Path, env: dict[str, str], limits: list[str]
) -> None:
    said = play(client, "limits_on_blocks", 4, "gpus=1", NCCL_DEBUG="INFO", each=1, **env).err
    found = dict(re.findall(r"is rank 0 of (\d), on GPU 0(?:, with maxCTAs (\d+))?;", said))
    assert [found[size] for size in "4321"] == limits


@with_faults
@pytest.mark.parametrize(
    ("level", "nvlink", "path"),
    [("NVL", "false", "staged"), ("NVL", "true", "cuda-ipc"), ("0", "true", "staged")],
)
def test_the_p2p_level_excludes_gpus_that_are_further_apart(
    client: Path, level: str, nvlink: str, path: str
) -> None:
    env = {"NCCL_P2P_LEVEL": level, "NCCL_DEBUG": "INFO", "BYWAY_STRICT": "1"}
    said = play(client, "simulation", 2, f"gpus=2;peer-atomics={nvlink}", 1, **env).err
    assert set(re.findall(r"GPU memory \(.*\): ([\w-]+)", said)) == {path}
    assert ("`cuda-ipc` excluded" in said) == (path == "staged")


def test_bad_calls_get_nccls_codes(client: Path) -> None:
    assert not play(client, "bad_calls disagreement", 2).err


@pytest.mark.parametrize("machine", ["gpus=1", slow("gpus=2")])
def test_an_abort_frees_a_rank_whose_peer_is_stopped_or_absent(client: Path, machine: str) -> None:
    assert play(client, "a_stop absences", 2, machine).out.count("MEASURED") == 6


def test_the_survivors_of_a_death_shrink_and_go_on(client: Path) -> None:
    # The shell hides the death from the launcher, which would end the other ranks.
    hidden = ["sh", "-c", f'"$@" || [ $? = {128 + signal.SIGKILL} ]', "sh"]
    outcome = start([*REPLACED, "-n", "3", *hidden, str(client)], "a_death", "gpus=3").check()
    assert outcome.out.count("passed a_death") == 2


@pytest.mark.parametrize(
    ("switches", "host", "gpu"),
    [
        ("", "shm", "cuda-ipc"),
        ("P2P", "shm", "staged"),
        ("SHM", "tcp", "cuda-ipc"),
        ("P2P SHM IB", "tcp", "staged"),
    ],
)
def test_info_prints_the_routes_that_the_switches_leave(
    client: Path, switches: str, host: str, gpu: str
) -> None:
    env = {f"NCCL_{name}_DISABLE": "1" for name in switches.split()}
    said = play(client, "graphs", 2, NCCL_DEBUG="INFO", **env).err
    assert len(re.findall(r"uses byway \S+ in place of NCCL 2\.", said)) == 2
    assert set(re.findall(r"host memory: (\w+)", said)) == {host}
    assert set(re.findall(r"GPU memory \(.*\): ([\w-]+)", said)) == {gpu}
    assert "are moving" not in said


def test_nccls_file_of_settings_is_read_and_the_environment_wins(
    client: Path, tmp_path: Path
) -> None:
    lines = "# A site's\nNCCL_DEBUG=INFO\nNCCL_P2P_DISABLE=1\nNCCL_SHM_DISABLE=1\nBYWAY_LOG=off\n"
    (file := tmp_path / "nccl.conf").write_text(lines)
    said = play(client, "graphs", 2, NCCL_CONF_FILE=str(file), NCCL_SHM_DISABLE="0").err
    assert set(re.findall(r"memory(?: \(.*\))?: ([\w-]+)", said)) == {"shm", "staged"}


def test_warn_says_each_error_in_the_debug_file(client: Path, tmp_path: Path) -> None:
    env = {"NCCL_DEBUG": "warn", "NCCL_DEBUG_FILE": f"{tmp_path}/%h.%p"}
    assert not play(client, "disagreement", 2, **env).err
    texts = [it.read_text() for it in tmp_path.iterdir()]
    assert len(texts) == 2 and all("disagree" in it and "host memory" not in it for it in texts)


def test_preloading_is_the_whole_change(client: Path) -> None:
    command = [*PROGRAM, "run", "-n", "2", str(client)]
    assert "not replaced" in start(command, "arithmetic", "gpus=2").err
    start(command, "arithmetic", "gpus=2", LD_PRELOAD=library()).check()


def test_a_program_that_preloading_does_not_reach_is_reported(client: Path) -> None:
    outcome = start([*REPLACED, "-n", "2", "env", "-u", "LD_PRELOAD", str(client)], "starts", "")
    assert outcome.status == 1 and outcome.err.count(UNUSED) == 1 and "statically" in outcome.err
    both = run([*PROGRAM, "run", "--replace", "nccl,tensorpipe", "true"]).check()
    assert both.err.count("never took effect") == 2


@pytest.mark.skipif(REAL_GPU, reason="NVIDIA's list of symbols is not packed")
def test_it_exports_what_nvidias_library_does_and_nothing_else() -> None:
    listed = run(["nm", "--dynamic", "--defined-only", "--format=posix", library()]).check().out
    own = {line.split()[0] for line in listed.splitlines()}
    nvidias = set(headers().with_name("exports").read_text().split())
    assert nvidias - own == {"ncclResetDebugInitInternal"}
    assert all(name.startswith(("nccl", "pnccl")) for name in own)
    pytorchs = {f"nccl{name}" for name in PYTORCHS.split()}
    assert len(pytorchs) == 61 and pytorchs <= own
    assert "[libnccl.so.2]" in run(["readelf", "--dynamic", library()]).check().out


def test_pytorch_imports_with_it_preloaded() -> None:
    if find_spec("torch") is None:
        missing("PyTorch")
    outcome = run([sys.executable, "-c", IMPORT], {"LD_PRELOAD": library()}).check()
    print("MEASURED", outcome.out)


# A build of PyTorch that has NCCL must find this one, which names itself in an error's text.
IMPORT = """
import ctypes, torch, torch.distributed as dist
nccl, version = ctypes.CDLL("libnccl.so.2"), ctypes.c_int()
nccl.ncclGetErrorString.restype = ctypes.c_char_p
assert nccl.ncclGetVersion(ctypes.byref(version)) == 0 and b"byway" in nccl.ncclGetErrorString(3)
if dist.is_nccl_available():
    # Older ones cannot say which they have.
    if torch.__version__ >= (2, 11):
        major, minor, patch = dist.ProcessGroupNCCL.get_runtime_nccl_version()
        assert major * 10_000 + minor * 100 + patch == version.value
print("PyTorch", torch.__version__, "uses byway" if dist.is_nccl_available() else "has no NCCL")
"""
