"""Process groups, the store and the point-to-point helper, on threads, and over sockets and MPI."""

import os
import signal

import pytest
from harness import THOROUGH
from mpi_harness import CHECKS, ENVIRONMENT, finish, run_ranks, start, wait_until

TRANSPORTS = pytest.mark.parametrize("transport", ["threads", "sockets", "mpi"])


def check(transport, ranks, *checks, timeout=120, succeeds=True):
    command = [CHECKS / "check_group", transport, ranks, "cpu", timeout, *checks]
    return run_ranks(transport, ranks, *command, succeeds=succeeds)[1]


@pytest.mark.parametrize(
    ("transport", "ranks"),
    [
        *(("threads", n) for n in (1, 2, 3, 4, 8)),
        *(("sockets", n) for n in (1, 3)),
        *(("mpi", n) for n in ((1, 2, 3, 4, 5) if THOROUGH else (4,))),
    ],
)
def test_conformance(transport, ranks):
    assert check(transport, ranks, "group", "store", "p2p") == ""


@TRANSPORTS
@pytest.mark.parametrize(
    ("name", "cause"),
    [("shorter", "rank 1 expects 4"), ("longer", "rank 1 expects 262144")],
)
def test_a_message_of_another_size_is_an_error(transport, name, cause):
    errors = check(transport, 2, name, succeeds=False)
    assert "the sizes differ" in errors and cause in errors and "overran" not in errors


@TRANSPORTS
def test_sends_do_not_buffer_and_a_deadlock_is_explained(transport):
    errors = check(transport, 2, "circle", timeout=0.5 if transport == "threads" else 2, succeeds=False)
    assert "the ranks wait for each other" in errors
    assert "waiting to send a message to rank 1" in errors and "waiting to send a message to rank 0" in errors


@TRANSPORTS
def test_a_timeout_names_the_rank_at_the_end_of_the_chain(transport):
    errors = check(transport, 3, "slow", timeout=0.5 if transport == "threads" else 2, succeeds=False)
    assert "rank 2 is alive, but still in a long job (stage 3, micro-batch 5) of step 7" in errors
    assert "waiting to receive a message from rank 1" in errors and "died" not in errors


@TRANSPORTS
def test_a_message_above_2_gib(transport):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30:
        pytest.skip("this machine has under 12 GiB of memory")
    if transport != "mpi" and not THOROUGH:
        pytest.skip("only with PIPESPLIT_THOROUGH=1")
    assert check(transport, 2, "huge") == ""


@pytest.mark.parametrize(("schedule", "chunks"), [("1f1b", 1), ("interleaved", 2), ("zbh1", 1), ("zbv", 2)])
@TRANSPORTS
def test_random_delays_change_no_bit_and_a_step_allocates_nothing(transport, schedule, chunks):
    if transport != "threads" and not THOROUGH and schedule != "zbv":
        pytest.skip("only with PIPESPLIT_THOROUGH=1")
    undelayed = run_ranks("threads", 3, CHECKS / "check_delays", "threads", "fthenb", 1, 0)[0]
    runs = 100 if THOROUGH else 20
    assert len(undelayed) == 17
    assert run_ranks(transport, 3, CHECKS / "check_delays", transport, schedule, chunks, runs)[0] == undelayed


@pytest.mark.parametrize(("transport", "ranks"), [("threads", 1), ("threads", 3), ("threads", 8), ("mpi", 4)])
def test_the_hand_written_loop_matches_one_process(transport, ranks):
    output = run_ranks(transport, ranks, CHECKS / "hand_written_1f1b", transport, ranks)[0]
    assert output.count("the same weights as in one process") == ranks
    losses = [float(line.split()[-1]) for line in output.splitlines() if "loss" in line]
    assert losses[-1] < losses[0]


@pytest.fixture
def in_directory(tmp_path):
    """Starts ranks as a launcher that only sets variables would."""
    started = []

    def start_rank(rank, size, check, timeout=120):
        place = {"RANK": str(rank), "WORLD_SIZE": str(size), "PIPESPLIT_STORE": str(tmp_path / "store")}
        command = [CHECKS / "check_group", "none", 0, "cpu", timeout, check]
        started.append(start(command, env={**ENVIRONMENT, **place}))
        return started[-1]

    yield start_rank
    for process in started:
        process.kill()
        process.communicate()


def test_a_directory_store_is_not_fooled_by_leftovers(in_directory, tmp_path):
    store = tmp_path / "store"
    crashed = [in_directory(rank, 3, "idle") for rank in range(3)]
    assert all(process.stdout.readline() for process in crashed)
    crashed += [in_directory(rank, 3, "idle") for rank in (0, 2)]
    wait_until(lambda: len(list(store.glob("run-*/signed-2"))) == 2)
    crashed[3].kill()  # a living rank 0 would answer the next greeting, which is then removed
    crashed[3].wait()
    crashed.append(in_directory(2, 3, "idle"))
    wait_until((store / "hello-2").exists)
    for process in crashed:
        process.kill()
        process.wait()
    assert (store / "roster").exists()
    old_runs = set(store.glob("run-*"))
    for process in [in_directory(rank, 3, "store") for rank in (2, 1, 0)]:
        finish(process)
    assert set(store.glob("run-*")) == old_runs


@pytest.mark.parametrize(("victim", "how"), [(0, signal.SIGKILL), (2, signal.SIGSTOP)])
def test_a_silent_rank_is_named_though_nobody_waits_for_it(in_directory, victim, how):
    ranks = [in_directory(rank, 3, "idle", timeout=2) for rank in range(3)]
    assert all(process.stdout.readline() for process in ranks)
    ranks[victim].send_signal(how)
    for rank in {0, 1, 2} - {victim}:
        errors = finish(ranks[rank], succeeds=False)[1]
        assert errors.startswith(f"error: rank {victim} has died") and f"rank {rank} was in idling" in errors


def test_a_rank_outside_the_world_is_refused(in_directory):
    errors = finish(in_directory(3, 3, "store"), succeeds=False)[1]
    assert 'RANK is "3", but must be a number from 0 to 2' in errors
