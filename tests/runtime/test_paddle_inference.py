"""Paddle programs that leave something to be worked out: roles, and values at the edge of f32."""

import json
import re

import pytest
from harness import ROOT
from safetensors.numpy import load_file


def test_inferred_roles_keep_merged_gradients_for_the_optimizer(cli):
    program = json.loads((ROOT / "tests" / "paddle" / "train_mlp.json").read_text())["programs"][1]
    bare = cli.write("bare.txt", re.sub(r"op_role:\d,|,?op_role:\d", "", program))
    plan = cli.json("split", bare, "--stage", 1, "--pp", 2, "--micro-batches", 2)
    texts = {part["type"]: part["text"] for part in plan["programs"]}
    assert texts["backward"].count('"pd_op.add_"') == 4
    assert texts["opt"].count('"pd_op.scale_"') == texts["opt"].count('"pd_op.set_value_with_tensor_"') == 4


def test_small_sigmoids_and_infinities_survive_lowering(cli):
    one = "tensor<1xf32>"
    cli.write(
        "p.txt",
        f"""{{
(%0) = "pd_op.full" () {{dtype:float32,place:Place(cpu),shape:[1],value:-18}} : () -> {one}
(%1) = "pd_op.sigmoid" (%0) {{}} : ({one}) -> {one}
(%2) = "pd_op.log" (%1) {{}} : ({one}) -> {one}
(%3) = "pd_op.fetch" (%2) {{col:0,name:"logarithm"}} : ({one}) -> {one}
(%4) = "pd_op.full" () {{dtype:float32,place:Place(cpu),shape:[1],value:-inf}} : () -> {one}
(%5) = "pd_op.equal" (%4, %4) {{}} : ({one}, {one}) -> tensor<1xb>
(%6) = "pd_op.cast" (%5) {{dtype:float32}} : (tensor<1xb>) -> {one}
(%7) = "pd_op.fetch" (%6) {{col:1,name:"equal"}} : ({one}) -> {one}
}}""",
    )
    cli("run", "p.txt", "--output", "out")
    values = load_file(cli.folder / "out")
    assert values["logarithm"][0] == pytest.approx(-18, abs=1e-4) and values["equal"][0] == 1
