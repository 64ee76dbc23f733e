"""Splitting never changes the answer."""

import random

import pytest
from harness import CHUNKS, THOROUGH
from random_programs import random_program

SEEDS = range(300 if THOROUGH else 16)


def outcome(cli, *arguments):
    files = ["--data", "random", "--seed", 5, "--save", "weights", "--output", "outputs"]
    lines = cli("run", *arguments, "--steps", 3, *files, "--json").stdout.splitlines()
    losses = [line.partition('"seconds"')[0] for line in lines]
    return losses, (cli.folder / "weights").read_bytes(), (cli.folder / "outputs").read_bytes()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_give_the_same_bits(cli, seed):
    choose = random.Random(seed)
    trains, micro_batches = seed % 8 != 7, choose.choice([1, 2, 3, 5, 8, 9])
    whole = outcome(
        cli, cli.write("p.pir", random_program(seed, 1, trains)), "--micro-batches", micro_batches
    )
    for schedule in ["1f1b", "fthenb", *choose.sample(sorted(CHUNKS), 3)]:
        pp = choose.randint(1, 5)
        if schedule == "dualpipev" and micro_batches < 2 * pp:
            continue
        marked = pp * CHUNKS[schedule] if choose.random() < 0.7 else 1
        cli.write("p.pir", random_program(seed, marked, trains))
        layout = [
            "--pp",
            pp,
            "--micro-batches",
            micro_batches,
            "--schedule",
            schedule,
            "--chunks",
            CHUNKS[schedule],
        ]
        layout += choose.choice([[], ["--recompute"]])
        assert outcome(cli, "p.pir", *layout) == whole, layout
    cli("split", "p.pir", "--pp", 3, "--micro-batches", micro_batches, "-o", "plan.json")
    assert outcome(cli, "plan.json") == whole


def test_the_seed_changes_the_bits(cli):
    program = cli.write("p.pir", random_program(0))
    assert cli.losses(program, "--data", "random", "--seed", 1) != cli.losses(
        program, "--data", "random", "--seed", 2
    )
