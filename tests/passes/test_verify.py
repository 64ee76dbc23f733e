"""The verifier accepts what the compiler writes, and explains what is broken."""

import json

import pytest

# Two values of one type cross the first cut, and one of them skips a stage.
PROGRAM = """%x = input : f32[4, 6]
%w = param : f32[6, 6]
%v = param : f32[6, 6]
%a = linear(%x, %w)
%b = tanh(%a)
%c = linear(%b, %v) {stage = 1}
%d = add(%c, %a) {stage = 2}
%loss = mean(%d)
minimize(%loss) {optimizer = "sgd", lr = 0.1}
"""


@pytest.fixture
def plan(cli):
    return cli.json("split", cli.write("p.pir", PROGRAM), "--pp", 3, "--micro-batches", 4)


def fault(cli, plan):
    return cli.refuses("verify", cli.write("plan.json", plan))


def program(plan, stage, kind):
    return next(p for p in plan["programs"] if (p["stage"], p["type"]) == (stage, kind))


def edit_lines(part, change):
    part["text"] = "".join(change(part["text"].splitlines(keepends=True)))


def position(jobs, kind, micro_batch):
    return next(
        i for i, job in enumerate(jobs) if (job["type"], job["micro_batch_id"]) == (kind, micro_batch)
    )


def swap(jobs, first, second):
    i, j = position(jobs, *first), position(jobs, *second)
    jobs[i], jobs[j] = jobs[j], jobs[i]


def test_a_compiled_plan_is_proved(cli, plan):
    verdict = cli("verify", cli.write("plan.json", plan)).stdout
    assert "strict model" in verdict and "no deadlock" in verdict
    assert all(rank["peak_bytes"] > 0 for rank in plan["ranks"])


def test_every_dropped_send_is_found(cli, plan):
    sends = [
        (p, line) for p in plan["programs"] for line in p["text"].splitlines(True) if line.startswith("send")
    ]
    assert len(sends) >= 8
    for part, line in sends:
        whole, part["text"] = part["text"], part["text"].replace(line, "")
        message = fault(cli, plan)
        assert any(word in message for word in ("mismatched", "deadlock", "unmatched")) and "rank" in message
        part["text"] = whole


def test_swapped_messages_of_one_type_are_found(cli, plan):
    edit_lines(program(plan, 0, "forward"), lambda lines: [*lines[:-2], lines[-1], lines[-2]])
    message = fault(cli, plan)
    assert "differ in value" in message and "sends b (f32[4, 6])" in message and "receives a" in message


@pytest.mark.parametrize(
    ("other", "word"), [("f32[4, 7]", "size"), ("i32[4, 6]", "type"), ("f32[6, 4]", "shape")]
)
def test_a_resized_message_is_found(cli, plan, other, word):
    part = program(plan, 1, "recv_forward")
    part["text"] = part["text"].replace("f32[4, 6]", other, 1)
    assert f"differ in {word}" in fault(cli, plan)


def test_swapped_micro_batches_are_found(cli, plan):
    for job in plan["ranks"][1]["jobs"][:-1]:
        job["micro_batch_id"] ^= 1
    assert "differ in micro-batch" in fault(cli, plan)


def test_the_obvious_order_is_a_wait_cycle(cli, plan):
    swap(plan["ranks"][2]["jobs"], ("recv_forward", 1), ("send_backward", 0))
    message = fault(cli, plan)
    assert "deadlock" in message
    assert "rank 2, in job 3, send_backward (stage 2, micro-batch 0), sends" in message
    assert "rank 1, in job 3, forward (stage 1, micro-batch 1), sends" in message
    assert "waits for rank 1" in message and "waits for rank 2" in message
    del plan["programs"]
    assert "deadlock" in fault(cli, plan)


def test_every_dropped_or_repeated_job_is_found(cli, plan):
    jobs = plan["ranks"][0]["jobs"]
    for i in range(len(jobs)):
        plan["ranks"][0]["jobs"] = jobs[:i] + jobs[i + 1 :]
        assert any(cause in fault(cli, plan) for cause in ["is missing", "must end with opt"])
        plan["ranks"][0]["jobs"] = jobs[: i + 1] + jobs[i:]
        assert any(cause in fault(cli, plan) for cause in ["listed twice", "must be the last job"])


def test_backward_before_forward_is_found(cli, plan):
    swap(plan["ranks"][2]["jobs"], ("forward", 0), ("backward", 0))
    assert "whose result it needs" in fault(cli, plan)


def test_a_value_that_is_not_kept_is_found(cli, plan):
    edit_lines(program(plan, 0, "forward"), lambda lines: [line for line in lines if "keep(" not in line])
    assert "which no job makes" in fault(cli, plan)


def test_a_value_taken_with_another_type_is_found(cli, plan):
    part = program(plan, 1, "send_backward")
    part["text"] += '%again = take {name = "v", persistable = true} : f32[60, 60]\n'
    part["inputs"].append("v")
    assert "takes v as f32[60, 60]" in fault(cli, plan)


def test_a_value_taken_before_it_is_made_is_found(cli, plan):
    name = program(plan, 1, "send_backward")["inputs"][0]
    part = program(plan, 1, "forward")
    part["text"] += f'%early = take {{name = "{name}"}} : f32[4, 6]\n'
    part["inputs"].append(name)
    assert "before backward of stage 1 has made it" in fault(cli, plan)


def test_an_understated_peak_is_found(cli, plan):
    plan["ranks"][1]["peak_bytes"] -= 1
    assert "peak_bytes" in fault(cli, plan)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 99', "upgrade"),
        ('"pipesplit-plan"', '"other"', "not a plan"),
        ('"version": 1', '"version": 1, "version": 1', "appears twice"),
        ('"micro_batch_id": 3', '"micro_batch_id": 4', "from 0 to 3"),
        ('"micro_batch_id": 3', '"micro_batch_id": 2.5', "whole number"),
        ('"type": "forward"', '"type": "sideways"', "no job type"),
        ('"rank": 2', '"rank": 1', "given twice"),
        ('"jobs"', '"work"', '"jobs"'),
        ("linear(", "linear((", "forward of stage 0"),
    ],
)
def test_a_malformed_plan_gets_a_located_error(cli, plan, old, new, cause):
    cli.write("plan.json", json.dumps(plan, indent=1).replace(old, new, 1))
    message = cli.refuses("verify", "plan.json")
    assert message.startswith("plan.json") and cause in message


def test_a_cut_or_padded_file_is_refused(cli, plan):
    assert "not valid JSON" in fault(cli, json.dumps(plan)[:-40])
    assert "more text after" in fault(cli, json.dumps(plan) + "}")


def test_1f1b_holds_activations_for_the_stages_and_fthenb_for_all(cli):
    def peak(schedule, micro_batches):
        layout = ["--pp", 3, "--micro-batches", micro_batches, "--schedule", schedule]
        return cli.json("split", cli.write("p.pir", PROGRAM), *layout)["ranks"][0]["peak_bytes"]

    assert peak("1f1b", 8) == peak("1f1b", 64) < peak("fthenb", 8) < peak("fthenb", 64)


def test_a_value_kept_over_a_parameter_is_found(cli, plan):
    program(plan, 1, "backward")["text"] += '%z = constant {value = 0} : f32[6, 6]\nkeep(%z) {name = "v"}\n'
    assert "kept under one name" in fault(cli, plan)


def test_a_parameter_with_a_generated_name_is_refused(cli):
    taken = cli.json("split", cli.write("p.pir", PROGRAM))["programs"][2]["inputs"]
    name = next(name for name in taken if name.startswith("var_"))
    assert f"both be handed on as {name}" in cli.refuses(
        "split", cli.write("p.pir", PROGRAM.replace("%v", f"%{name}"))
    )


def test_a_plan_over_its_own_limit_is_found(cli, plan):
    plan["layout"]["memory_limit"] = 100
    assert "over the plan's memory_limit" in fault(cli, plan)
