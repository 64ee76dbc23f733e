"""Inputs that once crashed a reader, hung it, or cost it the square of their size."""

import json
import shutil

import numpy as np
import pytest
from checkpoint_support import FIXTURES
from harness import cap_memory
from safetensors.numpy import load_file

TENSOR = "tensor<2xf32>"


def paddle_op(results, name, operands=(), attributes="", tensor=TENSOR):
    names, types = ", ".join(f"%{v}" for v in results), ", ".join([tensor] * len(results))
    used, used_types = ", ".join(f"%{v}" for v in operands), ", ".join([tensor] * len(operands))
    return f'({names}) = "pd_op.{name}" ({used}) {{{attributes}}} : ({used_types}) -> {types}\n'


def split_rank(cli, text):
    plan = json.loads(
        cli("split", cli.write("rank", text), "--stage", 1, "--pp", 2, preexec_fn=cap_memory).stdout
    )
    return {program["type"]: program["text"] for program in plan["programs"]}


def test_an_op_waits_once_for_each_of_many_receives(cli):
    count = 10_000  # their square does not fit under the cap
    text = "".join(paddle_op([i], "recv_v2", (), f"peer:0,ring_id:{i}") for i in range(count))
    text += paddle_op(["y"], "f", [*range(count), 0], 'events_to_wait:["var_1_pd_op.recv_v2_0","mine"]')
    listed = split_rank(cli, text)["forward"].split("events_to_wait:")[1].split("]")[0] + "]"
    others = [f"var_{i}_pd_op.recv_v2_0" for i in range(count) if i != 1]
    assert json.loads(listed) == ["var_1_pd_op.recv_v2_0", "mine", *others]


@pytest.mark.parametrize("count", [1, 1000])
def test_place_and_persistence_are_found_among_many_attributes(cli, count):
    others = "".join(f"k{i}:1," for i in range(count))
    text = paddle_op([0, 1], "f", (), others + "op_role:0,persistable:[false,true],place:Place(gpu:3)")
    backward = split_rank(cli, text + paddle_op([2], "g", [0, 1], "op_role:1"))["backward"]
    assert "_0 {persistable:false,place:Place(gpu:3)}" in backward
    assert "_1 {persistable:true,place:Place(gpu:3)}" in backward


def test_a_listed_constant_is_made_once_for_all_its_uses(cli):
    count = 3200  # their square does not fit under the cap
    tensor = f"tensor<{count}xf32>"
    text = paddle_op([0], "assign_value", (), f"values:{list(range(count))}".replace(" ", ""), tensor)
    text += "".join(paddle_op([i + 1], "add", [i, 0], "", tensor) for i in range(count))
    text += paddle_op(["y"], "fetch", [count], 'name:"y"', tensor)
    cli("run", cli.write("rank", text), "--output", "out", "--threads", 1, preexec_fn=cap_memory)
    assert np.array_equal(load_file(cli.folder / "out")["y"], np.arange(count) * (count + 1))


def test_only_the_first_doubtful_reshape_is_named(cli):
    text = "%x = param {shard = 0} : f32[4, 4]\n"
    text += "".join(f"%r{i} = dist_reshape(%x) {{shape = [2, 8], shard = 1}}\n" for i in range(3))
    said = cli("split", cli.write("p.pir", text + "output(%r0)\n"), "--tp", 2).stderr
    assert said.count("warning: dist_reshape") == 1 and "p.pir:2:" in said


PINWHEEL = [(0, 0, 2, 1), (0, 1, 1, 2), (1, 2, 2, 1), (2, 0, 1, 2)]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([*PINWHEEL, (1, 1, 1, 1)], "do not match its checksum"),  # which is checked after the shards
        ([*PINWHEEL, (0, 0, 1, 1)], "a shard of t overlaps another"),
        ([*PINWHEEL, (1, 1, 1, 2)], "a shard of t overlaps another"),
        ([(0, 0, 3, 1), (0, 0, 1, 3), (1, 1, 2, 1), (1, 1, 1, 2)], "a shard of t overlaps another"),
        (PINWHEEL, "the shards of t leave out 1 of its elements"),
    ],
)
def test_shards_must_tile_their_tensor(cli, boxes, cause):
    shutil.copytree(FIXTURES / "version-1" / "step-00000003", cli.folder / "c")
    index = json.loads((cli.folder / "c" / "index.json").read_text())
    index["files"] = {f"f{i}": {"bytes": 1} for i in range(len(boxes))}
    shards = [
        {"file": f"f{i}", "offset": b[:2], "shape": b[2:], "checksum": "0"} for i, b in enumerate(boxes)
    ]
    index["tensors"] = {"t": {"kind": "parameter", "type": "f32", "shape": [3, 3], "shards": shards}}
    cli.write("c/index.json", index)
    assert cause in cli.refuses("reshard", "c", "out.safetensors")


@pytest.mark.parametrize("name", ['"a"b",c:"', '"a"b"} -> c"'])
def test_a_name_with_bare_quotes_is_refused(cli, name):
    text = paddle_op([0], "data", (), f"op_role:0,name:{name}") + paddle_op([1], "f", [0], "op_role:1")
    assert "lacks the attribute that gives its name" in cli.refuses("split", cli.write("rank", text))


@pytest.mark.parametrize("name", [r'"a \"b\" {c}"', r'"a,\"'])
def test_a_name_with_escapes_is_handed_on(cli, name):
    text = paddle_op([0], "data", (), f"name:{name},op_role:0") + paddle_op([1], "f", [0], "op_role:1")
    cli("split", cli.write("rank", text), "-o", "plan.json")
    programs = json.loads((cli.folder / "plan.json").read_text())["programs"]
    assert [name[1:-1].replace('\\"', '"')] in [program["inputs"] for program in programs]
    assert "proved" in cli("verify", "plan.json").stdout


@pytest.mark.parametrize("stages", [[0], [0, 1]])
@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"])
def test_a_collective_of_one_rank_leaves_the_pipeline_out(cli, collective, stages):
    text = "%x = input : f32[2]\n%a = relu(%x)\n%b = relu(%a) {stage = 1}\noutput(%b)\n"
    plan = cli.json("split", cli.write("p.pir", text), "--pp", 2)
    for program in plan["programs"]:
        if program["type"] == "forward" and (stage := program["stage"]) in stages:
            program["text"] += f"%c = constant {{value = {stage + 1}}} : f32[64]\n"
            program["text"] += f'%d{stage} = {collective}(%c) {{over = "tp", ranks = 1}} : f32[64]\n'
            program["text"] += f"output(%d{stage})\n"
            plan["ranks"][stage]["peak_bytes"] = None
    cli("run", cli.write("plan.json", plan), "--data", "random", "--timeout", 30, "--output", "out")
    for stage in stages:
        assert load_file(cli.folder / "out")[f"d{stage}"].tolist() == [stage + 1] * 64


@pytest.mark.parametrize("tp", [1, 2])
def test_a_parameter_of_no_experts_is_refused(cli, tp):
    text = "%w = param {experts = true, shard = 0} : f32[0, 7]\n%x = input : f32[2]\noutput(%x)\n"
    message = cli.refuses("split", cli.write("p.pir", text), "--dp", 2, "--tp", tp)
    assert "p.pir:1:" in message and "%w has no experts" in message
