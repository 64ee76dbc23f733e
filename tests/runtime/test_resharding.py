"""Checkpoints move to any layout: as a run loads them, and by `reshard`."""

import math
import random

import pytest
from checkpoint_support import MODEL, index_of, newest, run_on, tensors_of, write_scrambled
from harness import THOROUGH
from safetensors.numpy import load_file

METHODS = ["broadcast", "multi_group_broadcast", "send_recv", "grouped_send_recv"]
TRAIN = ["--data", "random", "--steps", 3]


def random_layout(chance, most_ranks):
    """Its flags, and its count of ranks."""
    while True:
        sizes = [chance.randint(1, 4), chance.randint(1, 3), chance.randint(1, 3)]
        if 1 < math.prod(sizes) <= most_ranks:
            flags = ["--pp", sizes[0], "--dp", sizes[1], "--tp", sizes[2]]
            return flags + ["--shard-optimizer"] * (sizes[1] > 1 and chance.random() < 0.5), math.prod(sizes)


@pytest.mark.parametrize("transport", ["threads", "mpi", "nccl"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_restores_the_same_tensors(cli, method, transport):
    cli("run", MODEL, *TRAIN, "--checkpoint", "start")
    rounds = (40 if THOROUGH else 4) if transport == "threads" else (6 if THOROUGH else 1)
    for seed in range(rounds):
        chance = random.Random(seed)
        expected = write_scrambled(chance, newest(cli.folder / "start"), cli.folder / f"{seed}-0")
        for hop in (1, 2) if transport == "threads" or THOROUGH else (1,):
            layout, ranks = random_layout(chance, 12 if transport == "threads" else 6 if THOROUGH else 4)
            moving = ["--reshard-method", method, "--reshard-batch", chance.choice([1, 3, 10])]
            folders = ["--resume", f"{seed}-{hop - 1}", "--checkpoint", f"{seed}-{hop}"]
            run_on(cli, transport, ranks, MODEL, *layout, *moving, *folders)
            assert tensors_of(newest(cli.folder / f"{seed}-{hop}")) == expected, (seed, layout)


@pytest.mark.parametrize("transport", ["threads", "mpi"])
def test_every_replica_is_restored(cli, transport):
    """A checkpoint shows only one copy of each tensor, but training uses them all."""
    layout = [MODEL, "--pp", 2, "--dp", 2, "--data", "random"]
    layout += ["--tp", 2] * (transport == "threads")
    cli("run", *layout, "--steps", 4, "--checkpoint", "straight", "--every", 2)
    cli("reshard", "straight/step-00000002", "whole")
    for method in METHODS if transport == "threads" or THOROUGH else METHODS[1:2]:
        flags = ["--steps", 4, "--resume", "whole", "--checkpoint", method, "--reshard-method", method]
        run_on(cli, transport, 4, *layout, *flags)
        assert tensors_of(newest(cli.folder / method)) == tensors_of(newest(cli.folder / "straight"))


def test_tensors_of_many_chunks(cli):
    program = "%x = input : f32[1, 1100]\n%w = param {shard = AXIS} : f32[1000, 1100]\n"
    program += "%y = linear(%x, %w)\noutput(%y)"
    rows, columns = (cli.write(f"{axis}.pir", program.replace("AXIS", str(axis))) for axis in (0, 1))
    cli("run", rows, "--steps", 0, "--checkpoint", "whole", "--save", "whole.safetensors")
    cli("run", columns, "--tp", 2, "--resume", "whole", "--steps", 0, "--checkpoint", "columns")
    cli("reshard", "columns", "rows", rows, "--tp", 4)
    cli("run", rows, "--tp", 2, "--weights", "rows", "--steps", 0, "--save", "again.safetensors")
    cli("run", columns, "--tp", 2, "--steps", 0, "--save", "seeded.safetensors")
    assert len({path.read_bytes() for path in cli.folder.glob("*.safetensors")}) == 1


def test_reshard_writes_what_that_layout_would(cli):
    cli("run", MODEL, *TRAIN, "--pp", 3, "--tp", 2, "--checkpoint", "start")
    for seed in range(40 if THOROUGH else 4):
        chance = random.Random(seed)
        expected = write_scrambled(chance, newest(cli.folder / "start"), cli.folder / f"from{seed}")
        layout, _ = random_layout(chance, 12)
        assert "100%" in cli("reshard", f"from{seed}", f"offline{seed}", MODEL, *layout).stderr
        cli("run", MODEL, *layout, "--resume", f"from{seed}", "--checkpoint", f"online{seed}")
        offline, online = (newest(cli.folder / f"{name}{seed}") for name in ("offline", "online"))
        assert tensors_of(offline) == expected and index_of(offline) == index_of(online)


def test_reshard_knows_the_checkpoints_program(cli):
    cli("split", MODEL, "--pp", 2, "-o", "plan.json")
    cli("run", "plan.json", *TRAIN, "--checkpoint", "two")
    cli("reshard", "two", "four", "--pp", 4)
    cli("reshard", "four", "again", "plan.json")
    assert len(index_of(newest(cli.folder / "four"))["files"]) == 3
    assert index_of(newest(cli.folder / "again")) == index_of(newest(cli.folder / "two"))


def test_reshard_to_one_file(cli):
    cli("run", MODEL, *TRAIN, "--pp", 2, "--tp", 2, "--checkpoint", "c", "--save", "saved")
    cli("reshard", "c", "one.safetensors")
    assert (cli.folder / "one.safetensors").read_bytes() == (cli.folder / "saved").read_bytes()
    cli("reshard", "c", "all.safetensors", "--optimizer-state")
    everything = {name: array.tobytes() for name, array in load_file(cli.folder / "all.safetensors").items()}
    assert everything == tensors_of(newest(cli.folder / "c"))


def test_reshard_refuses(cli):
    cli("run", MODEL, *TRAIN, "--checkpoint", "c")
    other = cli.write("other.pir", MODEL.read_text().replace("%gain", "%scale"))
    assert "already holds a checkpoint of step 3" in cli.refuses("reshard", "c", "c", "--pp", 2)
    assert "no parameter scale" in cli.refuses("reshard", "c", "d", other)
    assert "has no layout" in cli.refuses("reshard", "c", "d.safetensors", "--pp", 2, status=2)
    assert "own files" in cli.refuses("reshard", "c", "c/step-00000003/rank-00000.safetensors", status=2)
    assert "absent" in cli.refuses("reshard", "absent", "d")
    assert not (cli.folder / "d").exists()


def test_an_unknown_method_lists_the_known_ones(cli):
    assert ", ".join(METHODS) in cli.refuses("run", MODEL, *TRAIN, "--reshard-method", "gossip", status=2)
