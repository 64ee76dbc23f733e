"""The 1F1B pass on one rank's program: roles, sub-programs, names and job lists."""

import json

import pytest
from harness import shared, shared_files
from safetensors.numpy import load_file

MIDDLE = """%x = recv {from = 0, role = "forward"} : f32[4, 8]
%w = param : f32[8, 8]
%h = linear(%x, %w)
send(%h) {to = 2, role = "forward"}
%dh = recv {from = 2, role = "backward"} : f32[4, 8]
%dx, %dw = my.linear_grad(%x, %w, %dh) : f32[4, 8], f32[8, 8]
send(%dx) {to = 0, role = "backward"}
my.update(%w, %dw) {role = "optimize"}
"""


def split(cli, text, stage=1, pp=3, micro_batches=4):
    layout = ["--stage", stage, "--pp", pp, "--micro-batches", micro_batches]
    return cli.json("split", cli.write("rank.pir", text), *layout)


def by_type(plan, field):
    return {program["type"]: program[field] for program in plan["programs"]}


def test_five_sub_programs_and_their_inputs(cli):
    plan = split(cli, MIDDLE)
    assert by_type(plan, "source_ops") == {
        "recv_forward": [0],
        "forward": [1, 2, 3],
        "backward": [4, 5],
        "send_backward": [6],
        "opt": [7],
    }
    assert by_type(plan, "inputs") == {
        "recv_forward": [],
        "forward": ["var_0_recv_0"],
        "backward": ["var_0_recv_0", "w"],
        "send_backward": ["var_5_my.linear_grad_0"],
        "opt": ["w", "var_5_my.linear_grad_1"],
    }
    texts = by_type(plan, "text")
    assert 'keep(%x) {name = "var_0_recv_0"}' in texts["recv_forward"]
    assert "%w = take {persistable = true} : f32[8, 8]" in texts["opt"]
    for text in texts.values():
        assert cli("opt", cli.write("part.pir", text)).stdout == text


def test_a_kept_value_goes_by_that_name(cli):
    plan = split(cli, MIDDLE.replace("%w = param", 'keep(%x) {name = "hidden"}\n%w = param'))
    assert by_type(plan, "inputs")["backward"] == ["hidden", "w"]
    assert '{name = "hidden"}' in by_type(plan, "text")["recv_forward"]


def test_messages_go_on_the_pipeline_stream(cli):
    lines = "".join(by_type(split(cli, MIDDLE), "text").values()).splitlines()
    messages = [line for line in lines if "send(" in line or "= recv" in line]
    marks = "dynamic_shape = false, use_calc_stream = true, "
    marks += 'execution_stream = "send_recv_stream", scheduling_priority = 0'
    assert len(messages) == 4 and all(marks in line for line in messages)


@pytest.mark.parametrize(
    ("given", "completed"),
    [("f--f", "ffff"), ("--b-o", "bbboo"), ("f-b--", "fbbbb"), ("o-f-b-f", "offbbff")],
)
def test_unset_roles_follow_the_next_op(cli, given, completed):
    names = {"f": "forward", "b": "backward", "o": "optimize"}
    text = "".join("a.op\n" if mark == "-" else f'a.op {{role = "{names[mark]}"}}\n' for mark in given)
    tagged = cli("opt", cli.write("p.pir", text), "--passes", "tag-roles").stdout
    assert tagged == "".join(f'a.op {{role = "{names[mark]}"}}\n' for mark in completed)


def test_roles_are_inferred_where_there_are_none(cli):
    text = """%x = recv {from = 0} : f32[4]
%w = param : f32[4]
%h = mul(%x, %w)
%dh = recv {from = 2} : f32[4]
%dx = relu_grad(%dh, %x)
%twice = add(%dx, %dx)
send(%h) {to = 2}
send(%twice) {to = 0}
assign(%w, %dx)
"""
    assert by_type(split(cli, text), "source_ops") == {
        "recv_forward": [0],
        "forward": [1, 2, 6],
        "backward": [3, 4, 5],
        "send_backward": [7],
        "opt": [8],
    }


def test_a_value_needed_too_early_names_both_ops(cli):
    cli.write(
        "p.pir", '%g = a.late {role = "backward"} : f32[]\n%y = a.early(%g) {role = "forward"} : f32[]\n'
    )
    message = cli.refuses("split", "p.pir", "--stage", 0, "--pp", 2)
    assert (
        message.startswith("p.pir:2:")
        and "a.late (%g, line 1)" in message
        and "a.early (%y, line 2)" in message
    )


def job_names(plan):
    jobs = plan["ranks"][0]["jobs"]
    return [f"{'optimizer' if job['type'] == 'opt' else job['type']}:{job['micro_batch_id']}" for job in jobs]


def test_job_lists_equal_paddles(cli):
    cases = json.loads(shared("paddle/job_lists.json").read_text())["cases"]
    cases = [case for case in cases if case["schedule"] == "1F1B"]
    assert cases
    for case in cases:
        plan = split(cli, "a.op\n", case["pp_stage"], case["pp_degree"], case["num_micro_batches"])
        assert job_names(plan) == case["jobs"]


def test_few_micro_batches_shorten_the_warm_up(cli):
    expected = ["recv_forward:0", "forward:0", "backward:0", "send_backward:0", "optimizer:0"]
    assert job_names(split(cli, "a.op\n", stage=0, pp=4, micro_batches=1)) == expected


@pytest.mark.parametrize("program", shared_files("paddle/text/*"))
def test_paddles_programs_split(cli, program):
    cli("split", program, "--stage", 1, "--pp", 2, "--micro-batches", 4, "-o", "plan.json")
    held = sorted(sum(by_type(json.loads((cli.folder / "plan.json").read_text()), "source_ops").values(), []))
    assert held and held == list(range(len(held)))
    assert "locally" in cli("verify", "plan.json").stdout


def test_ranks_are_proved_together(cli):
    sender = "%x = input : f32[2]\nsend(%x) {to = 1}\n"
    cli.write("0.json", split(cli, sender, stage=0, pp=2))
    cli.write("1.json", split(cli, "%x = recv {from = 0} : f32[2]\noutput(%x)\n", pp=2))
    assert "4 messages matched" in cli("verify", "1.json", "0.json").stdout
    cli.write("1.json", split(cli, "%x = recv {from = 0} : f32[3]\noutput(%x)\n", pp=2))
    assert "differ in size" in cli.refuses("verify", "0.json", "1.json")
    assert "given twice" in cli.refuses("verify", "0.json", "0.json")


def run_two_ranks(cli, first, second, *flags, status=0):
    plans = [
        cli.write(f"{rank}.json", split(cli, text, rank, 2, 1)) for rank, text in enumerate([first, second])
    ]
    return cli("run", *plans, *flags, status=status)


SENDER = '%w = param {init = "ones"} : f32[2]\n%h = relu(%w)\nsend(%h) {to = 1}\n'


def test_each_rank_keeps_its_own_names_in_a_run(cli):
    receiver = (
        "%r = recv {from = 0} : f32[2]\n%n = constant {value = 3} : i64[]\n%h = mul(%r, %n)\noutput(%r, %h)\n"
    )
    run_two_ranks(cli, SENDER, receiver, "--output", "out")
    assert {name: list(value) for name, value in load_file(cli.folder / "out").items()} == {
        "r": [1, 1],
        "h": [3, 3],
    }


def test_one_parameter_name_on_two_ranks_is_refused(cli):
    receiver = "%h = recv {from = 0} : f32[2]\n%w = param : f32[2]\n%y = add(%h, %w)\noutput(%y)\n"
    assert "both declare %w" in run_two_ranks(cli, SENDER, receiver, status=1).stderr


def test_a_parameter_is_sent_as_it_is_then(cli):
    owner = """%w = param {init = "ones"} : f32[2]
%one = constant {value = 1} : f32[]
%rate = learning_rate {lr = 0.25}
sgd(%w, %w, %one, %rate) {role = "optimize"}
send(%w) {to = 1}
"""
    other = (
        '%head = param : f32[2]\n%new = recv {from = 0} : f32[2]\nassign(%head, %new) {role = "optimize"}\n'
    )
    run_two_ranks(cli, owner, other, "--save", "out")
    assert [list(value) for value in load_file(cli.folder / "out").values()] == [[0.75, 0.75]] * 2


def test_what_only_a_whole_program_can_do_is_not_ignored(cli):
    cli.write("p.pir", '%w = param : f32[]\nminimize(%w) {optimizer = "sgd", lr = 1}\n')
    assert "not differentiated" in cli("split", "p.pir", "--stage", 0).stderr
    assert "whole programs" in cli.refuses("split", "p.pir", "--stage", 0, "--recompute", status=2)
