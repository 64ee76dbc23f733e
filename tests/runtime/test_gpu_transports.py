"""Process groups over NCCL, HCCL and threads with device buffers, on the stand-in."""

import os

import pytest
from gpu_harness import CHECKS, execute, execute_ranks, stand_in
from harness import BUILD, THOROUGH

CHECK_GROUP = BUILD / "tests/comm/check_group"
WAITS = {"threads": "cudaStreamWaitEvent", "nccl": "cudaStreamWaitEvent", "hccl": "aclrtStreamWaitEvent"}


def run_check(transport, ranks, check="group", timeout=120, **settings):
    if transport == "hccl":
        command = [CHECKS / "check_hccl", timeout, *([] if check == "group" else [check])]
        return execute_ranks(ranks, command, stand_in("hccl", **settings))
    command = [CHECK_GROUP, transport, ranks, "cuda", timeout, check]
    if transport == "threads":
        return [execute(command, stand_in(**settings))]
    return execute_ranks(ranks, command, stand_in("nccl", **settings))


def failure(ranks):
    assert all(done.returncode != 0 for done in ranks)
    return "".join(done.stderr for done in ranks)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5] if THOROUGH else [3])
@pytest.mark.parametrize("transport", WAITS)
def test_conformance(transport, ranks):
    for seed in range(3 if THOROUGH else 1):
        for done in run_check(transport, ranks, STAND_IN_SEED=seed):
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("transport", WAITS)
def test_conformance_fails_without_event_waits(transport):
    assert "is wrong on rank" in failure(run_check(transport, 2, STAND_IN_DROP=WAITS[transport]))


@pytest.mark.parametrize("transport", ["nccl", "hccl"])
def test_messages_in_the_wrong_order_end_at_the_deadline(transport):
    ranks = run_check(transport, 2, "circle", timeout=2)
    assert "timed out after 2 s" in failure(ranks)
    assert all(done.returncode == 1 for done in ranks)


def test_stand_in_notices_messages_that_do_not_match():
    assert "3 bytes of u8 met" in failure(run_check("nccl", 2, "shorter", timeout=2))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"STAND_IN_GPUS": 2}, "local rank 2 has no NPU"),
        ({"STAND_IN_NETWORK_DOWN": 1}, "HCCL failed: error 21"),
    ],
)
def test_hccl_explains_why_it_cannot_run(settings, cause):
    assert cause in failure(run_check("hccl", 3, **settings))


@pytest.mark.skipif("ASCEND_HOME_PATH" in os.environ, reason="this host has the toolkit")
def test_hccl_names_the_missing_library():
    message = failure(run_check("hccl", 1, LD_LIBRARY_PATH=""))
    assert "CANN" in message and "libascendcl.so" in message and message.count("\n") == 1
