"""`--schedule auto`, against published results and proved optima."""

import json
import random

import pytest
from harness import THOROUGH, shared
from schedule_solver import least_makespan, random_problem
from schedule_support import UNIT_COSTS, UNIT_MEMORY, layout, replay, rows_of_plan

# What least_makespan gives for random_problem(0), random_problem(1) and so on.
OPTIMA = [
    265, 368, 293, 210, 132, 441, 342, 195, 220, 204, 472, 505, 432, 280, 338, 155, 444, 513, 392, 354,
    318, 361, 134, 525, 414, 307, 645, 363, 430, 300, 267, 194, 293, 512, 582, 335, 242, 583, 325, 421,
]  # fmt: skip


def search(cli, size, costs, chunks=None, objective="makespan"):
    """The time of the result in an independent replay, which also checks its memory and its bound."""
    arguments = layout("auto", size["pp"], size["micro_batches"], chunks)
    plan = cli.json(
        "schedule", *arguments, "--objective", objective, "--costs", cli.write("costs.json", costs)
    )
    replayed = replay(rows_of_plan(plan), costs)
    assert replayed.peak_memory <= costs["memory_limit"]
    assert plan["predicted"]["lower_bound"] <= plan["predicted"][objective] == getattr(replayed, objective)
    return plan["predicted"]


@pytest.mark.parametrize("objective", ["makespan", "span"])
@pytest.mark.parametrize("number", range(21) if THOROUGH else [0, 3, 12])
def test_never_behind_the_zero_bubble_scheduler(cli, number, objective):
    setting = json.loads(shared("schedules/zero_bubble.json").read_text())["settings"][number]
    for theirs in setting["results"][1:]:
        ours = search(
            cli,
            setting,
            theirs["job"] | {"memory_limit": theirs["memory_limit"]},
            theirs["chunks"],
            objective,
        )
        assert ours[objective] <= theirs.get(f"{objective}_best_found", theirs[objective])
        assert ours["makespan_on_one_stream"] <= 1.01 * ours["makespan"]
        if theirs["chunks"] == 1:
            assert ours["lower_bound"] == theirs[f"{objective}_lower_bound"]
        elif objective == "makespan":
            assert ours[objective] < theirs[objective]
            assert ours[objective] <= 1.005 * theirs["makespan_lower_bound"]


@pytest.mark.parametrize("number", range(16) if THOROUGH else [4, 7, 11, 14])
def test_ahead_of_v_half_and_v_min_in_their_memory(cli, number):
    theirs = json.loads(shared("schedules/controllable_memory.json").read_text())["settings"][number]
    ours = search(cli, theirs, theirs["costs"], 2)
    assert ours["makespan"] < theirs["makespan"]
    if theirs["method"] == "V-Half":
        assert ours["makespan"] == ours["lower_bound"]


@pytest.mark.parametrize(("pp", "held"), [(12, 10), (13, 14)])
def test_tight_memory_adds_no_idle_time_to_the_steady_state(cli, pp, held):
    """With equal times, a third or a half of 1F1B's memory can keep every rank busy."""
    costs = UNIT_COSTS | {"memory": UNIT_MEMORY, "memory_limit": held * UNIT_MEMORY["forward"]}
    short, long = (search(cli, {"pp": pp, "micro_batches": m}, costs, 2)["makespan"] for m in (48, 96))
    assert long - short == 48 * 6


@pytest.mark.parametrize("seed", range(60 if THOROUGH else 6))
def test_tight_limits_hold_for_any_chunks_and_costs(cli, seed):
    draw = random.Random(seed)
    pp, chunks = draw.randint(2, 6), draw.randint(1, 3)
    stages = range(pp * chunks)
    costs = {key: [draw.choice([0, 5, 7, 9]) for _ in stages] for key in UNIT_COSTS}
    costs["transfer"] = draw.randint(0, 3)
    taken = [draw.randint(2, 4) for _ in stages]
    costs["memory"] = {"forward": taken, "backward_b": [1 - each for each in taken], "backward_w": -1}
    costs["memory_limit"] = draw.randint(4 * chunks, 2 * pp * chunks)
    search(cli, {"pp": pp, "micro_batches": draw.randint(1, 12)}, costs, chunks)


def test_the_proved_optima_are_found(cli):
    problems = json.loads(shared("schedules/optimal.json").read_text())["settings"]
    assert [search(cli, p, p)["makespan"] for p in problems] == [p["makespan"] for p in problems]


def test_nine_in_ten_other_optima_are_found(cli):
    found = 0
    for seed, optimum in enumerate(OPTIMA):
        ours = search(cli, random_problem(seed), random_problem(seed))
        assert ours["lower_bound"] <= optimum <= ours["makespan"]
        found += ours["makespan"] == optimum
    assert found >= 0.9 * len(OPTIMA)


def test_the_recorded_optima_are_the_solvers():
    pytest.importorskip("highspy")
    for seed, optimum in enumerate(OPTIMA):
        if THOROUGH or random_problem(seed)["micro_batches"] <= 4:
            assert least_makespan(random_problem(seed), optimum + 1) == optimum


def test_the_solver_agrees_with_the_reference_optima():
    pytest.importorskip("highspy")
    for problem in json.loads(shared("schedules/optimal.json").read_text())["settings"][
        : None if THOROUGH else 5
    ]:
        assert least_makespan(problem, problem["heuristic_makespan"]) == problem["makespan"]


def test_the_same_input_gives_the_same_bytes(cli):
    problem = random_problem(10)
    arguments = [*layout("auto", problem["pp"], 5), "--costs", cli.write("costs.json", problem)]
    first, second = cli("schedule", *arguments), cli("schedule", *arguments)
    assert first.stdout == second.stdout
    assert "% above the lower bound of" in first.stderr


def test_it_says_the_least_memory_that_would_do(cli):
    memory = {"forward": [9, 1, 1, 8], "backward_b": [-9, -1, -1, -8], "backward_w": 0}
    arguments = [
        "schedule",
        *layout("auto", 2, 4),
        "--costs",
        cli.write("costs.json", UNIT_COSTS | {"memory": memory}),
    ]
    assert "the least that any needs is 10, on rank 0" in cli.refuses(*arguments, "--memory-limit", 9)
    assert [rank["stages"] for rank in cli.json(*arguments, "--memory-limit", 10)["ranks"]] == [
        [0, 2],
        [1, 3],
    ]


@pytest.mark.parametrize(("forward", "stages"), [([9, 1, 1, 9], [0, 2]), ([9, 1, 9, 1], [0, 3])])
def test_the_placement_that_balances_the_ranks_is_chosen(cli, forward, stages):
    costs = cli.write("costs.json", UNIT_COSTS | {"forward": forward})
    assert cli.json("schedule", *layout("auto", 2, 6, 2), "--costs", costs)["ranks"][0]["stages"] == stages


@pytest.mark.skipif(not THOROUGH, reason="only with PIPESPLIT_THOROUGH=1")
def test_64_ranks_and_512_micro_batches(cli):
    costs = {
        "forward": [90 + 7 * stage % 20 for stage in range(128)],
        "backward_b": 105,
        "backward_w": 70,
        "transfer": 6,
    }
    ours = search(
        cli, {"pp": 64, "micro_batches": 512}, costs | {"memory": UNIT_MEMORY, "memory_limit": 256}, 2
    )
    assert ours["makespan"] <= 1.03 * ours["lower_bound"]
