"""`pipesplit run --device cuda`, with threads and with NCCL, on the stand-in."""

import fcntl
import json
import os
import subprocess
import zlib
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from gpu_harness import execute, execute_ranks, stand_in
from harness import BUILD, PROGRAM, ROOT, SANITIZED, THOROUGH, shared_files
from mpi_harness import mpirun
from safetensors.numpy import load_file, save_file

MODEL = [ROOT / "tests/gpu/model.pir", "--data", "random", "--micro-batches", 4, "--steps", 2]
BF16 = [*MODEL, "--precision", "bf16"]
LAYOUTS = [(transport, stages) for transport in ("threads", "nccl") for stages in (2, 3, 4)]


def start(arguments, transport="threads", stages=1, **settings):
    command = [
        PROGRAM,
        "run",
        *arguments,
        "--device",
        "cuda",
        "--transport",
        transport,
        "--pp",
        stages,
        "--json",
    ]
    if transport == "threads":
        return [execute(command, stand_in(**settings))]
    return execute_ranks(stages, command, stand_in("nccl", **settings))


def losses_of(done):
    return [json.loads(line)["loss"] for line in done.stdout.splitlines()]


def train(folder, arguments, *layout, **settings):
    """The losses and the final weights."""
    ranks = start([*arguments, "--save", folder / "out.safetensors"], *layout, **settings)
    assert all(done.returncode == 0 for done in ranks), [done.stderr for done in ranks]
    return losses_of(ranks[0]), load_file(folder / "out.safetensors")


def bits(result):
    return result[0], {name: sha256(weight.tobytes()).hexdigest() for name, weight in result[1].items()}


def assert_close(result, losses, weights):
    np.testing.assert_allclose(result[0], losses, rtol=0, atol=1e-5)
    for name, weight in weights.items():
        np.testing.assert_allclose(result[1][name], weight, rtol=0, atol=1e-5, err_msg=name)


def refusal(ranks):
    """What the ranks say, each of which must fail with one line and do no step."""
    for done in ranks:
        assert done.returncode == 1 and not done.stdout, done.stderr
        assert done.stderr.count("error: ") == 1, done.stderr
    return "".join(done.stderr for done in ranks)


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unsplit"), MODEL)


@pytest.fixture(scope="module")
def in_bf16(tmp_path_factory):
    return train(tmp_path_factory.mktemp("bf16"), BF16)


@pytest.mark.parametrize("program", shared_files("cases/*/program.pir"))
def test_cases_reach_their_expected_values_with_the_same_bits(program, tmp_path):
    case = program.parent
    expected = json.loads((case / "expected.json").read_text())
    arguments = [program, "--micro-batches", expected["micro_batches"], "--steps", expected["steps"]]
    arguments += ["--weights", case / "weights.safetensors", "--data", case / "data.safetensors"]
    whole = train(tmp_path, arguments)
    assert_close(whole, expected["losses"], load_file(case / "expected.safetensors"))
    # Attention is slow on fibres, and the model below has it too.
    some = (
        [] if "attention" in program.read_text() else [LAYOUTS[zlib.crc32(case.name.encode()) % len(LAYOUTS)]]
    )
    for seed, layout in enumerate(LAYOUTS if THOROUGH else some, 1):
        assert bits(train(tmp_path, arguments, *layout, STAND_IN_SEED=seed)) == bits(whole), (layout, seed)


def test_the_cpu_agrees(cli, unsplit):
    losses = cli.losses(*MODEL, "--save", "cpu.safetensors")
    assert_close(unsplit, losses, load_file(cli.folder / "cpu.safetensors"))


@pytest.mark.parametrize(("transport", "stages"), LAYOUTS)
def test_splitting_keeps_the_bits(transport, stages, unsplit, tmp_path):
    for seed in range(10 if THOROUGH else 1):
        assert bits(train(tmp_path, MODEL, transport, stages, STAND_IN_SEED=stages + seed)) == bits(unsplit)


@pytest.mark.parametrize("transport", ["threads", "nccl"])
@pytest.mark.parametrize(
    "schedule", [["zbh1"], ["interleaved", "--chunks", 2], ["zbv", "--chunks", 2]], ids=str
)
def test_schedules_keep_the_bits(schedule, transport, unsplit, tmp_path):
    assert bits(train(tmp_path, [*MODEL, "--schedule", *schedule], transport, 2)) == bits(unsplit)


def test_replicas_reduce_over_nccl(unsplit, tmp_path):
    arguments = [*MODEL[:3], "--steps", 2, "--micro-batches", 2, "--pp", 2, "--dp", 2, "--json"]
    command = [PROGRAM, "run", *arguments, "--device", "cuda", "--transport", "nccl"]
    ranks = execute_ranks(4, [*command, "--save", tmp_path / "out.safetensors"], stand_in("nccl"))
    assert_close((losses_of(ranks[0]), load_file(tmp_path / "out.safetensors")), *unsplit)


@pytest.mark.parametrize("transport", ["threads", "nccl"])
def test_training_goes_wrong_without_event_waits(transport, unsplit):
    first = start(MODEL, transport, 4, STAND_IN_DROP="cudaStreamWaitEvent")[0]
    assert "the loss is" in first.stderr or (first.returncode == 0 and losses_of(first) != unsplit[0])


def test_nccl_starts_under_mpirun(unsplit):
    env = stand_in("nccl")
    env["ASAN_OPTIONS"] = "detect_leaks=0"  # Open MPI leaks
    command = [*mpirun(2), PROGRAM, "run"]
    done = execute([*command, *MODEL, "--pp", 2, "--device", "cuda", "--transport", "nccl", "--json"], env)
    assert losses_of(done) == unsplit[0], done.stderr


@pytest.mark.parametrize("layout", [("threads", 3), ("nccl", 2), ("nccl", 4)], ids=str)
def test_bf16_keeps_the_bits_over_stages(layout, in_bf16, tmp_path):
    assert bits(train(tmp_path, BF16, *layout, STAND_IN_SEED=layout[1])) == bits(in_bf16)


def test_bf16_is_close_to_the_cpus(cli, in_bf16, unsplit):
    assert in_bf16[0] != unsplit[0]
    np.testing.assert_allclose(in_bf16[0], cli.losses(*BF16), rtol=3e-3)


def test_tf32_is_used_only_on_request(unsplit):
    assert losses_of(start(MODEL, PIPESPLIT_TF32=0)[0]) == unsplit[0]
    rough = losses_of(start(MODEL, PIPESPLIT_TF32=1)[0])
    assert rough != unsplit[0] and np.allclose(rough, unsplit[0], atol=0.05)


@pytest.mark.parametrize("layout", [("threads", 1), ("threads", 2), ("nccl", 2)], ids=str)
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"STAND_IN_DRIVER": 0}, "no NVIDIA driver was found"),
        ({"STAND_IN_DRIVER": 11080}, "driver is too old"),
        ({"STAND_IN_GPUS": 0}, "no GPU was found"),
        ({"STAND_IN_CAPABILITY": 7}, "8.0 or later is needed"),
        ({"STAND_IN_MIB": 20}, "MiB free of 20.0"),
        ({"PIPESPLIT_TF32": "yes"}, "must be 0 or 1"),
    ],
)
def test_an_unfit_host_gets_one_clear_line(settings, cause, layout):
    assert cause in refusal(start(MODEL, *layout, **settings))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"STAND_IN_GPUS": 2}, "local rank 2 has no GPU"),
        (
            {"STAND_IN_GPUS": 1},
            "ranks 0 and 1 are both on GPU-00000000-0000-0000-0000-000000000000 (stand-in)",
        ),
        ({"STAND_IN_NCCL": 21801}, "is 2.18, but 2.22 or later"),
        ({"STAND_IN_NETWORK_DOWN": 1}, "network error"),
    ],
)
def test_nccl_explains_why_it_cannot_run(settings, cause):
    assert cause in refusal(start(MODEL, "nccl", 3, **settings))


def test_slurms_local_rank_is_used_beside_pmis_rank(unsplit):
    command = [PROGRAM, "run", *MODEL, "--pp", 2, "--device", "cuda", "--transport", "nccl", "--json"]
    ranks = execute_ranks(2, command, stand_in("nccl"), ("PMI_RANK", "SLURM_LOCALID", "PMI_SIZE"))
    assert losses_of(ranks[0]) == unsplit[0], ranks[0].stderr


def test_a_rank_whose_launches_block_behind_a_stuck_peer_times_out(tmp_path):
    """Rank 0 is stuck in printing its first step. Rank 1 has more kernels than a stream takes."""
    lines = [
        "%x = input : f32[1, 4]",
        "%w = param : f32[4]",
        "%h = mul(%x, %w)",
        "%h0 = tanh(%h) {stage = 1}",
    ]
    lines += [f"%h{i + 1} = tanh(%h{i})" for i in range(1100)] + [
        "%loss = mean(%h1100)",
        'minimize(%loss) {optimizer = "sgd", lr = 0.1}',
    ]
    (tmp_path / "p.pir").write_text("\n".join(lines))
    command = [PROGRAM, "run", tmp_path / "p.pir", "--data", "random", "--pp", 2, "--steps", 2, "--json"]
    command += ["--device", "cuda", "--transport", "nccl", "--timeout", 4]
    places = [stand_in("nccl", RANK=r, LOCAL_RANK=r, WORLD_SIZE=2, PIPESPLIT_STORE=tmp_path) for r in (0, 1)]
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    with subprocess.Popen(list(map(str, command)), env=places[0], stdout=full) as stuck:
        try:
            done = execute(command, places[1])
        finally:
            stuck.kill()
            os.close(unread), os.close(full)
    assert done.returncode == 1 and "rank 0 is alive" in done.stderr and "its device" in done.stderr


def test_a_run_ends_though_nccl_cannot_be_destroyed():
    settings = {"STAND_IN_PEER_NEVER_DESTROYS": 1, "ASAN_OPTIONS": "detect_leaks=0"}
    for done in start([*MODEL, "--timeout", 3], "nccl", 1, **settings):
        assert done.returncode == 0 and len(losses_of(done)) == 2, done.stderr


@pytest.mark.parametrize(("gpus", "speed"), [(2, 400_000), (1, 1_500_000)])
def test_a_profile_times_the_link_between_ranks(gpus, speed):
    done = execute(
        [PROGRAM, "profile", MODEL[0], "--device", "cuda", "--seconds", 0.01], stand_in(STAND_IN_GPUS=gpus)
    )
    assert json.loads(done.stdout)["link"]["bytes_per_microsecond"] == pytest.approx(speed, rel=1e-3)


def test_an_id_out_of_range_stops_every_rank(tmp_path):
    ids = np.ones((8, 6), np.int64)
    save_file({"tokens": ids * 19, "labels": ids}, tmp_path / "data.safetensors")
    ranks = start([MODEL[0], "--steps", 1, "--data", tmp_path / "data.safetensors"], "nccl", 2)
    assert "19" in refusal(ranks) and "out of range" in refusal(ranks)


@pytest.mark.skipif(not (BUILD / "pipesplit-nccl.so").exists(), reason="the real modules are not built")
@pytest.mark.skipif(SANITIZED, reason="a sanitized build leaves out the real modules")
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this host has a driver")
def test_the_real_modules_load_and_find_no_driver():
    command = [PROGRAM, "run", *MODEL, "--device", "cuda"]
    env = {**os.environ, "PIPESPLIT_MODULE_PATH": str(BUILD)}
    assert "no NVIDIA driver" in refusal([execute(command, env)])
    assert "no NVIDIA driver" in refusal(execute_ranks(1, [*command, "--transport", "nccl"], env))
