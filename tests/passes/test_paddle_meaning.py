"""A Paddle program keeps its meaning: its sizes, its rate, its count of micro-batches and its NaNs."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ONE, ROW = "tensor<1xf32>", "tensor<4xf32>"


def text_of(*ops):
    """Each op is (name, operands, attributes, type); its result has its position as its number."""
    lines = []
    for i, (name, operands, attributes, result) in enumerate(ops):
        name = name if "." in name else f"pd_op.{name}"
        values = ", ".join("<<NULL VALUE>>" if k is None else f"%{k}" for k in operands)
        types = ", ".join("<<NULL TYPE>>" if k is None else ops[k][3] for k in operands)
        lines.append(f'    (%{i}) = "{name}" ({values}) {{{attributes}}} : ({types}) -> {result}\n')
    return "{\n" + "".join(lines) + "}\n"


def data(name, result, more=""):
    return ("data", [], f'dtype:float32,name:"{name}"{more}', result)


def full(value):
    return ("full", [], f"dtype:float32,shape:[1],value:{value}", ONE)


def fetch(operand, result):
    return ("fetch", [operand], 'col:0,name:"out"', result)


def result_of(cli, ops, tensors, *flags):
    cli("split", cli.write("p.txt", text_of(*ops)), "--stage", 0, *flags, "-o", "plan.json")
    save_file(tensors, cli.folder / "d.safetensors")
    cli("run", "plan.json", "--data", "d.safetensors", "--steps", 1, "--output", "o.safetensors")
    return load_file(cli.folder / "o.safetensors")["out"]


@pytest.mark.parametrize("name", ["less_equal", "greater_equal", "equal", "not_equal", "maximum", "minimum"])
def test_nan_on_either_side(cli, name):
    a, b = np.array([np.nan, 1, 2, np.inf], "f4"), np.array([1, np.nan, 2, -1], "f4")
    result = ROW if name.endswith("imum") else "tensor<4xb>"
    ops = [data("a", ROW), data("b", ROW), (name, [0, 1], "", result), fetch(2, result)]
    np.testing.assert_equal(result_of(cli, ops, {"a": a, "b": b}), getattr(np, name)(a, b))


OPEN = [
    data("x", "tensor<-1x-1x2xf32>"),
    ("transpose", [0], "perm:[1,0,2]", "tensor<-1x-1x2xf32>"),
    ("full_int_array", [], "dtype:int64,value:[-1,2]", "tensor<2xi64>"),
    ("reshape", [1, 2], "", "tensor<-1x2xf32>"),
    ("relu", [3], "", "tensor<-1x2xf32>"),
    fetch(4, "tensor<-1x2xf32>"),
]


def test_open_sizes_follow_from_the_inputs(cli):
    x = np.arange(30, dtype="f4").reshape(3, 5, 2)
    found = result_of(cli, OPEN, {"x": x}, "--micro-batch-size", 3, "--sequence", 5)
    np.testing.assert_equal(found, x.transpose(1, 0, 2).reshape(-1, 2))
    assert "--sequence" in cli.refuses("split", "p.txt", "--stage", 0, "--micro-batch-size", 3)
    assert "unknown size" in cli.refuses("split", "p.txt", "--stage", 0, "--memory-limit", "1GB")


def test_a_tuple_counts_towards_the_memory_limit(cli):
    big = "tensor<1000xf32>"
    cli.write("p.txt", text_of(data("a", big), ("builtin.combine", [0, 0], "", f"vec[{big},{big}]")))
    assert cli.json("split", "p.txt", "--stage", 0)["ranks"][0]["peak_bytes"] >= 8000
    assert "memory limit is" in cli.refuses("split", "p.txt", "--stage", 0, "--memory-limit", 5000)


DECOMPOSED = [
    data("learning_rate_0", ONE, ",persistable:[true]"),
    ("builtin.parameter", [], 'parameter_name:"w",persistable:[true]', ONE),
    data("x", ONE),
    ("multiply", [1, 2], "", ONE),
    full(1),
    ("full_like", [3, 4], "dtype:float32", ONE),
    ("multiply", [5, 2], "", ONE),
    ("sgd_", [1, 0, 6, None], "", ONE),
]


def test_a_decomposed_backward_pass_and_a_rate_for_each_step(cli):
    plan = cli.json("split", cli.write("p.txt", text_of(*DECOMPOSED)), "--stage", 0)
    assert {p["type"]: p["source_ops"] for p in plan["programs"]}["backward"][-2:] == [5, 6]
    save_file({"w": np.zeros(1, "f4")}, cli.folder / "w.safetensors")
    save_file(
        {"x": np.ones(1, "f4"), "learning_rate_0": np.array([4, 2, 1], "f4")}, cli.folder / "d.safetensors"
    )
    line = "--weights w.safetensors --data d.safetensors --steps 3 --save after.safetensors"
    cli("run", cli.write("plan.json", plan), *line.split())
    assert load_file(cli.folder / "after.safetensors")["w"] == -7


def test_updates_with_no_sign_of_a_backward_pass_are_refused(cli):
    cli.write("p.txt", text_of(*DECOMPOSED[:5], full(1), *DECOMPOSED[6:]))
    assert "op_role" in cli.refuses("split", "p.txt", "--stage", 0)


def test_gradient_merge_fixes_the_count_of_micro_batches(cli):
    merged = data("w@GRAD@MERGE", ROW, ",persistable:[true]")
    cli.write(
        "p.txt", text_of(merged, full(0.333333), ("scale_", [0, 1], "bias:0,bias_after_scale:false", ROW))
    )
    cli("split", "p.txt", "--stage", 0, "--micro-batches", 3)
    assert "divides by 3, but a step has 2" in cli.refuses(
        "split", "p.txt", "--stage", 0, "--micro-batches", 2
    )


@pytest.mark.parametrize(("element", "size"), [("f8e4m3fn", 1), ("i16", 2), ("u32", 4), ("c128", 16)])
def test_types_that_we_do_not_compute_have_their_sizes(cli, element, size):
    cli.write("p.txt", text_of(data("a", f"tensor<64x100x{element}>")))
    assert cli.json("split", "p.txt", "--stage", 0)["ranks"][0]["peak_bytes"] == 6400 * size
