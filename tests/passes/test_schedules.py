"""The named schedules, against their published figures and the lists of Paddle and torch."""

import json

import pytest
from harness import shared, shared_files
from schedule_support import NAMES, UNIT_COSTS, UNIT_MEMORY, layout, replay, rows_of_csv, rows_of_plan

UNEQUAL = {"forward": 5, "backward_b": 7, "backward_w": 3, "transfer": 1.5}


def spelled(jobs):
    return [f"{job['type']}:{job['micro_batch_id']}" for job in jobs]


def test_1f1b_has_paddles_five_types_in_paddles_order(cli):
    plan = cli.json("schedule", "--pp", 2, "--micro-batches", 3)
    assert " ".join(spelled(plan["ranks"][0]["jobs"])) == (
        "recv_forward:0 forward:0 recv_forward:1 forward:1 backward:0 recv_forward:2 send_backward:0 "
        "forward:2 backward:1 send_backward:1 backward:2 send_backward:2 opt:0"
    )
    assert "programs" not in plan


@pytest.mark.parametrize("name", NAMES)
def test_the_prediction_is_that_of_an_independent_replay(cli, name):
    cli(
        "schedule",
        *layout(name.upper(), 3, 7),
        "--costs",
        cli.write("costs.json", UNEQUAL),
        "-o",
        "plan.json",
    )
    cli("verify", "plan.json")
    plan = json.loads((cli.folder / "plan.json").read_text())
    makespan, span, _ = replay(rows_of_plan(plan), UNEQUAL)
    work = 7 * 15 * len(plan["ranks"][0]["stages"])
    predicted = plan["predicted"]
    assert plan["schedule"] == name
    assert (predicted["makespan"], predicted["span"]) == (makespan, span)
    assert predicted["bubble_rate"] == pytest.approx(1 - work / span)
    assert makespan <= predicted["makespan_on_one_stream"]


@pytest.mark.parametrize(
    ("name", "idle", "activations"),
    [
        ("gpipe", 9, 16),
        ("1f1b", 9, 4),
        ("eager1f1b", 9, 7),
        ("vpp", 9, 11),
        ("looped-bfs", 9, 32),
        ("zbh1", 3, 4),
        ("zbh2", 0, 7),
        ("zbv", 0, 8),
    ],
)
def test_idle_time_and_memory_are_the_published_ones(cli, name, idle, activations):
    rows = rows_of_plan(cli.json("schedule", *layout(name, 4, 16)))
    work = 3 * sum(kind == "F" for _, kind, _ in rows[0])
    assert replay(rows)[1:] == (work + idle, 2 * activations)


def test_messages_on_one_stream_take_turns(cli):
    """With forwards of 1 and transfers of 10, inputs arrive at 11, 21 and 31, not at 11, 12 and 13."""
    costs = cli.write("costs.json", {"forward": 1, "backward_b": 1, "backward_w": 0, "transfer": 10})
    predicted = cli.json("schedule", *layout("gpipe", 2, 3), "--costs", costs)["predicted"]
    assert (predicted["makespan"], predicted["makespan_on_one_stream"]) == (28, 64)


TORCH_NAMES = {"Interleaved1F1B": "interleaved", "LoopedBFS": "looped-bfs", "ZBVZeroBubble": "zbv"}


@pytest.mark.parametrize(
    "path", shared_files("schedules/torch/*[!e]_pp*.csv") + shared_files("schedules/torch/[GZ]*e_pp*.csv")
)
def test_named_schedules_have_torchs_order(cli, path):
    name = path.name.split("_")[0]
    theirs = rows_of_csv(path.read_text())
    if name == "LoopedBFS":  # torch takes its backwards in falling order
        theirs = [[(stage, kind, 7 - i if kind == "B" else i) for stage, kind, i in row] for row in theirs]
    ours = cli("schedule", *layout(TORCH_NAMES.get(name, name), len(theirs), 8), "--format", "torch-csv")
    assert rows_of_csv(ours.stdout) == theirs


def paddle_settings(schedule, key="cases"):
    """Each setting's recorded lists, by stage."""
    settings = {}
    for case in json.loads(shared("paddle/job_lists.json").read_text())[key]:
        if case["schedule"] == schedule:
            size = case["pp_degree"], case["num_micro_batches"], case["vpp_degree"]
            settings.setdefault(size, {})[case["pp_stage"]] = case.get("jobs")
    assert settings
    return settings


def as_paddle(cli, schedule, size, stage, *more):
    return cli("schedule", *layout(schedule, *size), "--format", "paddle", "--stage", stage, *more)


def rows_of_paddle(lists, zigzag=False):
    letters = {"forward": "F", "backward": "B", "backward_b": "I", "backward_w": "W"}
    rows = []
    for rank, jobs in enumerate(lists):
        rows.append([])
        for name, batch in (job.split(":") for job in jobs):
            kind = name.rstrip("0123456789")
            chunk = int(name[len(kind) :] or 0)
            place = len(lists) - 1 - rank if zigzag and chunk % 2 else rank
            if kind in letters:
                rows[-1].append((chunk * len(lists) + place, letters[kind], int(batch)))
    return rows


@pytest.mark.parametrize("schedule", ["1F1B", "FThenB", "Eager1F1B", "VPP", "ZBH1"])
def test_paddles_lists_are_kept_unless_they_cannot_finish(cli, schedule):
    changed = []
    for size, recorded in paddle_settings(schedule).items():
        runs = [as_paddle(cli, schedule, size, stage) for stage in range(size[0])]
        ours = [json.loads(run.stdout)["jobs"] for run in runs]
        assert replay(rows_of_paddle(ours))
        if any(ours[stage] != jobs for stage, jobs in recorded.items()):
            assert replay(rows_of_paddle(list(recorded.values()))) is None
            assert all("can never finish" in run.stderr for run in runs)
            changed.append(size)
    assert changed == ([(4, 5, 3)] if schedule == "VPP" else [])


def test_paddles_vpp_with_split_backward(cli):
    for size, recorded in paddle_settings("VPP", "split_backward_cases").items():
        for stage, jobs in recorded.items():
            assert json.loads(as_paddle(cli, "vpp", size, stage, "--split-backward").stdout)["jobs"] == jobs


def test_zbvpp_has_paddles_jobs_and_is_no_slower(cli):
    for size, recorded in paddle_settings("ZBVPP").items():
        theirs = list(recorded.values())
        ours = [json.loads(as_paddle(cli, "zbvpp", size, stage).stdout)["jobs"] for stage in recorded]
        assert list(map(sorted, ours)) == list(map(sorted, theirs))
        plain = {"forward": 61, "backward_b": 72, "backward_w": 71}
        with_loss = {key: [time] * (size[0] * size[2] - 1) + [time + 34] for key, time in plain.items()}
        for costs in with_loss | {"transfer": 3}, plain | {"transfer": 3}, UNIT_COSTS:
            assert (
                replay(rows_of_paddle(ours, True), costs).makespan
                <= replay(rows_of_paddle(theirs, True), costs).makespan
            )


@pytest.mark.parametrize("schedule", ["1F1B", "Eager1F1B", "VPP", "ZBH1", "ZBVPP"])
def test_sizes_that_paddle_refuses_get_lists_that_finish(cli, schedule):
    for size in paddle_settings(schedule, "refused"):
        ours = [json.loads(as_paddle(cli, schedule, size, stage).stdout)["jobs"] for stage in range(size[0])]
        assert replay(rows_of_paddle(ours, schedule == "ZBVPP"))


def test_zbh1_departs_from_paddle_only_in_its_weight_gradients(cli):
    def without_weights(rows):
        return [[(kind == "F", batch) for _, kind, batch in row if kind != "W"] for row in rows]

    for size, recorded in paddle_settings("ZBH1").items():
        ours = rows_of_plan(cli.json("schedule", *layout("zbh1", *size)))
        assert without_weights(ours) == without_weights(rows_of_paddle(list(recorded.values())))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (layout("2f2b", 2, 2), 2, "there is no schedule '2f2b'; choose 1f1b, fthenb"),
        (layout("zbv", 2, 4, 3), 2, "zbv has 2 chunks a rank, not 3"),
        (layout("dualpipev", 4, 7), 1, "needs 8 micro-batches or more"),
        (layout("zbv", 4000, 1), 1, "past the limit"),
        (layout("auto", 4000, 60000), 1, "past the limit"),
        (layout("auto", 1, 2, 65), 1, "past the limit of 64"),
        (["--objective", "speed"], 2, "choose makespan or span"),
        (["--format", "yaml"], 2, "json, torch-csv or paddle"),
        (["--pp", 2, "--format", "paddle"], 2, "add --stage"),
        (["--pp", 2, "--format", "paddle", "--stage", 2], 2, "the stages are 0 to 1"),
        (["--schedule", "zbv", "--format", "paddle"], 2, "Paddle has no schedule 'zbv'"),
        (["--stage", 0], 2, "with --format paddle"),
        (["--memory-limit", "1GB"], 2, "needs --costs"),
        (["--costs", "absent.json"], 1, "absent.json"),
    ],
)
def test_wrong_layouts(cli, arguments, status, cause):
    assert cause in cli.refuses("schedule", *arguments, status=status)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"forward": [1, 2, 3]}, '"forward" has 3 figures, but the layout has 2 stages'),
        ({"forward": []}, '"forward" has 0 figures'),
        ({"backward_b": -1}, '"backward_b" cannot be negative'),
        ({"backward_w": "1"}, '"backward_w" must be a number'),
        ({"transfer": 1e300}, "past the limit"),
        ({"memory": {"forward": 2}}, '"backward_b"'),
        ({"memory": UNIT_MEMORY | {"backward_b": 1}}, "must be 0 or negative"),
        ({"memory": UNIT_MEMORY | {"backward_b": -2}}, "gives back more memory"),
        ({"memory_limit": 4}, 'needs "memory"'),
        ({"memory": UNIT_MEMORY, "memory_limit": 0}, "must be above 0"),
    ],
)
def test_wrong_costs_are_located(cli, change, cause):
    message = cli.refuses("schedule", "--pp", 2, "--costs", cli.write("costs.json", UNIT_COSTS | change))
    assert "costs.json:1:" in message and cause in message


def test_a_named_schedule_must_fit_the_limit(cli):
    thirds = {"forward": 0.1, "backward_b": -0.1 / 3, "backward_w": -0.2 / 3}
    costs = cli.write("costs.json", UNIT_COSTS | {"memory": thirds, "memory_limit": 0.3, "note": "ignored"})
    cli("schedule", *layout("1f1b", 3, 9), "--costs", costs)
    assert "fthenb needs 0.9 of memory on rank 0" in cli.refuses(
        "schedule", *layout("gpipe", 3, 9), "--costs", costs
    )
    cli("schedule", *layout("gpipe", 3, 9), "--costs", costs, "--memory-limit", 1)
