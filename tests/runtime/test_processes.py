"""`run` as one process a rank: the same bytes as with threads, and no fault that hangs."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from harness import PROGRAM, THOROUGH, shared_files
from mpi_harness import MPIRUN, finish, is_running, mpirun, need_mpi, run_ranks, start, wait_until
from safetensors.numpy import save_file

RANKS = 3
LAYOUTS = [(4, "1f1b", 1), (2, "interleaved", 2), (4, "zbh1", 1), (2, "zbv", 2)]
MODEL = """%x = input : f32[8, 16]
%a = param : f32[16, 16]
%b = param : f32[16, 16]
%c = param : f32[16, 16]
%table = param : f32[5, 16]
%ids = input : i64[8]
%h = linear(%x, %a)
%g = linear(%h, %b) {stage = 1}
%rows = embedding(%table, %ids)
%e = add(%g, %rows)
%y = linear(%e, %c) {stage = 2}
%squares = mul(%y, %y)
%total = mean(%squares)
minimize(%total) {optimizer = "sgd", lr = 0.01}
"""
RUN = ["run", "model.pir", "--pp", RANKS, "--micro-batches", 4]
RANDOM = [*RUN, "--data", "random"]


@pytest.fixture(autouse=True)
def model(cli):
    cli.write("model.pir", MODEL)


def under_mpi(cli, ranks, *arguments, succeeds=True):
    return run_ranks(
        "mpi", ranks, PROGRAM, *arguments, "--transport", "mpi", succeeds=succeeds, folder=cli.folder
    )


def losses(output):
    return [json.loads(line)["loss"] for line in output.splitlines()]


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_cases_save_the_same_bytes_as_with_threads(cli, case):
    expected = json.loads((case / "expected.json").read_text())
    files = ["--weights", case / "weights.safetensors", "--data", case / "data.safetensors"]
    size = ["--micro-batches", expected["micro_batches"], "--steps", expected["steps"]]
    turn = sorted(case.parent.iterdir()).index(case) % len(LAYOUTS)
    for pp, schedule, chunks in LAYOUTS if THOROUGH else [LAYOUTS[turn]]:
        run = [case / "program.pir", *files, *size, "--pp", pp, "--schedule", schedule, "--chunks", chunks]
        output = under_mpi(cli, pp, "run", *run, "--save", "mpi", "--json")[0]
        assert losses(output) == cli.losses(*run, "--save", "threads")
        assert (cli.folder / "mpi").read_bytes() == (cli.folder / "threads").read_bytes(), schedule


@pytest.fixture
def two_hosts():
    """Two network namespaces with their own host names, joined by a cable and to nothing else."""
    need_mpi()
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("unshare, nsenter or ip is not installed")
    if subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("no privilege to make network namespaces")
    with contextlib.ExitStack() as stack:
        enter = []
        for name in ("first", "second"):
            hold = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name} && echo made && cat"]
            holder = stack.enter_context(start(hold, stdin=subprocess.PIPE))
            assert holder.stdout.readline() == "made\n"
            enter.append(["nsenter", "--net", "--uts", "--target", str(holder.pid)])
        cable = ["ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", enter[1][-1]]
        if subprocess.run([*enter[0], *cable], capture_output=True).returncode:
            pytest.skip("this kernel makes no veth pairs")
        for number, inside in enumerate(enter, 1):
            script = f"ip address add 10.77.0.{number}/24 dev cable; ip link set cable up; ip link set lo up"
            subprocess.run([*inside, "sh", "-ec", script], check=True)
        yield enter


def test_two_hosts_over_tcp(cli, two_hosts):
    first, second = two_hosts
    agent = cli.write("agent", f'#!/bin/sh\nshift\nexec {" ".join(second)} sh -c "$*"\n')
    agent.chmod(0o755)
    network = [
        "--mca",
        "plm_rsh_agent",
        agent,
        "--mca",
        "btl",
        "self,tcp",
        "--host",
        "10.77.0.1:2,10.77.0.2:1",
    ]
    run = [*RANDOM, "--steps", 5, "--schedule", "zbh1"]
    say_where = ["sh", "-c", 'hostname; exec "$@"', "sh"]
    command = [*first, *MPIRUN, *network, "-n", RANKS, *say_where, PROGRAM, *run, "--transport", "mpi"]
    output = finish(start([*command, "--save", "mpi"], cli.folder))[0]
    assert sorted(output.split()) == ["first", "first", "second"]
    cli(*run, "--save", "threads")
    assert (cli.folder / "mpi").read_bytes() == (cli.folder / "threads").read_bytes()


@contextlib.contextmanager
def training(cli, *options, steps=10**9):
    """A run that has finished its first step: mpirun, and each rank's process id."""
    note_pid = ["sh", "-c", 'echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@" >> steps', "sh"]
    run = [PROGRAM, *RANDOM, "--steps", steps, "--json", "--transport", "mpi", *options]
    log = cli.write("steps", "")
    with start([*mpirun(RANKS), *note_pid, *run], cli.folder) as launcher:
        try:
            wait_until(lambda: log.stat().st_size or launcher.poll() is not None)
            pids = [int((cli.folder / f"pid-{rank}").read_text()) for rank in range(RANKS)]
            yield launcher, pids
            wait_until(lambda: not any(map(is_running, pids)))
        finally:
            launcher.terminate()


FAULTS = [(seed % RANKS, how, seed) for seed in range(12) for how in (signal.SIGKILL, signal.SIGSTOP)]


@pytest.mark.parametrize(("victim", "how", "seed"), FAULTS if THOROUGH else FAULTS[:6])
def test_a_rank_that_dies_or_stops_is_named_by_each_survivor(cli, victim, how, seed):
    with training(cli, "--timeout", 3, "--save", "out") as (launcher, pids):
        time.sleep(random.Random(seed).uniform(0, 0.2))
        os.kill(pids[victim], how)
        errors = finish(launcher, succeeds=False)[1]
    for rank in set(range(RANKS)) - {victim}:
        job = r"in \w+ (\(stage \d, micro-batch \d\) )?of step \d+"
        wait = r"waiting to (send|receive) %\S+ \(.*\) (to|from) rank \d"
        assert re.search(rf"error: rank {victim} has died or .*; rank {rank} was {job}, {wait}", errors), (
            errors
        )
    assert not (cli.folder / "out").exists()


def test_a_death_is_named_also_where_the_signal_asks_for_a_checkpoint(cli):
    with training(cli, "--checkpoint", "saved") as (launcher, pids):
        os.kill(pids[1], signal.SIGKILL)
        errors = finish(launcher, succeeds=False)[1]
    assert re.search(r"rank 1 may have died .*; rank 0 was in .*waiting", errors), errors


def test_a_rank_that_pauses_is_waited_for(cli):
    steps = 1000
    with training(cli, "--save", "mpi", steps=steps) as (launcher, pids):
        os.kill(pids[1], signal.SIGSTOP)
        time.sleep(2.5)
        os.kill(pids[1], signal.SIGCONT)
        finish(launcher)
    cli(*RANDOM, "--steps", steps, "--save", "threads")
    assert (cli.folder / "mpi").read_bytes() == (cli.folder / "threads").read_bytes()


def test_ctrl_c_leaves_no_process_and_no_file(cli):
    with training(cli, "--save", "out") as (launcher, _):
        launcher.send_signal(signal.SIGINT)
        finish(launcher, succeeds=False)
    assert not list(cli.folder.glob("*out*"))


def test_ctrl_c_stops_threads(cli):
    with start([PROGRAM, *RANDOM, "--steps", 10**9, "--json"], cli.folder, env=None) as process:
        assert process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert finish(process, succeeds=False)[1].count("error: interrupted") == 1


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ([*RANDOM, "--seed", 5], "--seed is 5 on rank 2, but 0 on rank 0"),
        ([*RANDOM[:5], 5, *RANDOM[6:]], "--micro-batches is 5 on rank 2, but 4 on rank 0"),
        (["run", "other.pir", *RANDOM[2:]], "the hash of the plan"),
    ],
)
def test_ranks_that_were_started_differently_are_refused(cli, odd, cause):
    cli.write("other.pir", MODEL.replace("0.01", "0.02"))
    common = ["--transport", "mpi", "--json"]
    command = [*mpirun(2), PROGRAM, *RANDOM, *common, ":", "-n", 1, PROGRAM, *odd, *common]
    output, errors = finish(start(command, cli.folder), succeeds=False)
    assert cause in errors and output == ""


def test_ranks_whose_data_differs_in_the_last_byte_are_refused(cli):
    program = cli.write("t.pir", "%tokens = input : u8[1, 1]\noutput(%tokens)\n")
    run = [PROGRAM, "run", program, "--dp", 2, "--transport", "mpi", "--tokens"]
    one, other = (cli.write(last, "x" * 200_000 + last) for last in "ab")
    command = [*mpirun(1), *run, one, ":", "-n", 1, *run, other]
    assert "--tokens is contents" in finish(start(command, cli.folder), succeeds=False)[1]


def test_a_launch_of_another_size_is_refused(cli):
    assert "needs 3 ranks, but 2 were started" in under_mpi(cli, 2, *RANDOM, succeeds=False)[1]


def write_data(cli, bad_x=0.0, bad_id=0):
    """Data whose fault comes in step 2."""
    x, ids = np.zeros((64, 16), np.float32), np.zeros(64, np.int64)
    x[40, 0], ids[40] = bad_x, bad_id
    save_file({"x": x, "ids": ids}, cli.folder / "data")
    return [*RUN, "--data", "data", "--steps", 3]


@pytest.mark.parametrize("transport", ["threads", "mpi"])
def test_a_loss_that_is_not_finite_stops_the_run(cli, transport):
    run = [PROGRAM, *write_data(cli, bad_x=np.nan), "--transport", transport]
    errors = run_ranks(transport, RANKS, *run, succeeds=False, folder=cli.folder)[1]
    assert errors.count("the loss is nan at step 2") == (RANKS if transport == "mpi" else 1)


@pytest.mark.parametrize("transport", ["threads", "mpi"])
def test_a_rank_that_errs_stops_all_with_its_cause(cli, transport):
    run = [PROGRAM, *write_data(cli, bad_id=5), "--transport", transport]
    errors = run_ranks(transport, RANKS, *run, succeeds=False, folder=cli.folder)[1]
    assert re.search(r"model.pir:9:\d+: error: .*; in forward \(stage 1, micro-batch 1\) of step 2", errors)
    if transport == "threads":
        assert errors.count("error:") == 1
    else:
        assert all(re.search(rf"rank 1 failed .*; rank {rank} was in ", errors) for rank in (0, 2))


def test_ops_that_cannot_run_are_named_all_at_once(cli):
    text = "%x = input : f16[2]\n%a = my.rope(%x) : f16[2]\n%b = tanh(%a)\n%c = tanh(%b)\noutput(%c)\n"
    message = cli.refuses("run", cli.write("odd.pir", text), "--data", "random")
    assert "my.rope" in message and re.search(r"tanh on f16: .*line 3\) and 1 more", message)


def test_an_arena_past_the_machines_memory_is_refused(cli):
    text = "%x = constant {value = 1} : f32[4000000, 4000000]\n%y = sum(%x)\noutput(%y)\n"
    assert "but this machine has" in cli.refuses("run", cli.write("vast.pir", text))
