"""Training on meshes gives what one rank does."""

import json
import random
import re

import numpy as np
import pytest
from checkpoint_support import run_on
from gpu_harness import stand_in
from harness import ROOT, THOROUGH, shared, shared_files
from random_programs import random_program
from safetensors.numpy import load_file, save_file

MOE = ROOT / "examples" / "moe.pir"
SEEDS = range(150 if THOROUGH else 24)
GPT_MESHES = [{"tp": 2}, {"pp": 2, "dp": 2, "tp": 2}]


def train(cli, program, *flags, batches=4, pp=1, dp=1, tp=1, mpi=False, env=None):
    """The losses and the weights after three steps of `batches` micro-batches in all."""
    layout = ["--pp", pp, "--dp", dp, "--tp", tp, "--micro-batches", batches // dp]
    arguments = [program, *layout, *flags, "--steps", 3, "--threads", 1, "--save", "weights", "--json"]
    done = run_on(cli, "mpi", pp * dp * tp, *arguments) if mpi else cli("run", *arguments, env=env)
    losses = [json.loads(line).get("loss") or 0 for line in done.stdout.splitlines()]
    return {"losses": np.array(losses), **load_file(cli.folder / "weights")}


def assert_close(got, expected, tolerance=1e-5, relative=0):
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=relative, atol=tolerance, err_msg=name)


def check_case(cli, case, *flags, **mesh):
    files = ["--weights", case / "weights.safetensors", "--data", case / "data.safetensors"]
    got = train(cli, case / "program.pir", *files, *flags, batches=8, **mesh)
    losses = json.loads((case / "expected.json").read_text())["losses"]
    assert_close(got, {"losses": losses, **load_file(case / "expected.safetensors")})
    return got


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_replicas_match_pytorch(cli, case):
    alone = check_case(cli, case, dp=2)
    assert_close(check_case(cli, case, "--schedule", "zbv", pp=2, dp=2), alone, 0)
    check_case(cli, case, "--shard-optimizer", pp=4, dp=4)


@pytest.mark.parametrize("case", shared_files("cases/*/" if THOROUGH else "cases/tied/"))
def test_replicas_match_pytorch_over_mpi(cli, case):
    assert_close(check_case(cli, case, dp=2, mpi=True), check_case(cli, case, dp=2), 0)


@pytest.mark.parametrize("mesh", GPT_MESHES, ids=["tp", "all"])
@pytest.mark.parametrize(
    ("name", "mpi"),
    [("gpt", False), ("gpt", True), ("gpt_fused_qkv", False), *[("gpt_fused_qkv", True)] * THOROUGH],
)
def test_shards_match_pytorch(cli, name, mpi, mesh):
    check_case(cli, shared(f"cases/{name}"), mpi=mpi, **mesh)


def test_a_stored_plan_runs_on_its_mesh(cli):
    layout = ["--pp", 2, "--dp", 2, "--tp", 2, "--micro-batches", 2, "--shard-optimizer"]
    cli("split", small_experts(cli), *layout, "-o", "plan.json")
    flags = ["--data", "random", "--steps", 3]
    assert cli.losses("plan.json", *flags) == cli.losses("moe.pir", *layout, *flags)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_id_in_the_padding_of_a_sharded_table_stops_every_rank(cli, device):
    text = "%ids = input : i64[2]\n%table = param {shard = 0} : f32[5, 3]\n"
    text += "%y = embedding(%table, %ids)\noutput(%y)\n"
    save_file({"ids": np.array([0, 4, 1, 5])}, cli.folder / "data")
    flags = ["--dp", 2, "--tp", 2, "--data", "data", "--device", device]
    message = cli.refuses(
        "run", cli.write("p.pir", text), *flags, env=stand_in() if device == "cuda" else None
    )
    assert "holds the id 5, which is out of range: the table's rows are 0 to 4" in message


def test_a_launch_must_match_the_mesh(cli):
    done = run_on(cli, "mpi", 2, MOE, "--dp", 2, "--tp", 2, "--data", "random", status=1)
    assert re.search(r"error: .*\b4\b", done.stderr) and re.search(r"error: .*\b2\b", done.stderr)


def marked_at_random(text, dice, tp):
    """With shard marks on most parameters, and reshards after some ops; neither changes the meaning."""
    if tp != 2:  # two heads would be refused
        text = re.sub(r"attention\((%\w+, %\w+), %\w+\) \{.*\}", r"add(\1)", text)
    lines = []
    for line in text.splitlines():
        name, _, op = line.partition(" = ")
        if op.startswith("param") and dice.random() < 0.7:
            line = line.replace("{", f"{{shard = {dice.randrange(op.partition(':')[2].count(',') + 1)}, ")
        elif re.match(r"(linear|matmul|add|mul|\w+_norm|gelu)\(%v", op) and dice.random() < 0.3:
            line = f"{name}.before = {op}\n{name} = reshard({name}.before) {{shard = {dice.randrange(3)}}}"
        lines.append(line.replace('"adamw"', '"adamw", eps = 1e-2'))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_on_random_meshes(cli, seed):
    dice = random.Random(seed)
    mesh = {"dp": dice.choice([1, 2]), "tp": dice.choice([2, 2, 3, 5])}
    program = cli.write(
        "p.pir", marked_at_random(random_program(seed, trains=seed % 8 > 0), dice, mesh["tp"])
    )
    flags = ["--data", "random", "--output", "outputs", *dice.choice([[], ["--shard-optimizer"]])]
    expected = train(cli, program, *flags) | load_file(cli.folder / "outputs")
    got = train(cli, program, *flags, **mesh) | load_file(cli.folder / "outputs")
    assert_close(got, expected, 5e-4, 5e-4)
    flags += [
        "--schedule",
        dice.choice(["1f1b", "zbh1", "zbv", "interleaved"]),
        *dice.choice([[], ["--recompute"]]),
    ]
    assert_close(train(cli, program, *flags, pp=2, **mesh) | load_file(cli.folder / "outputs"), got, 0)


@pytest.mark.parametrize(
    ("shapes", "ops"),
    [
        (["2, 1, 6, 4", "3, 4, 5"], "%y = matmul(%a, %b)"),
        (["4, 6", "2, 5, 4"], "%y = matmul(%a, %b) {transpose_a = true, transpose_b = true}"),
        (["4", "2, 4, 5"], "%y = matmul(%a, %b)"),
        (["2, 6, 4", "4"], "%y = matmul(%a, %b)"),
        (
            ["4, 6", "6"],
            "%e = mul(%b, %b)\n%c = constant {value = 1} : f32[]\n%d = add(%e, %c)\n%y = div(%a, %d)",
        ),
        (
            ["4, 6, 2", "3"],
            "%t = transpose(%a) {perm = [2, 0, 1]}\n%r = reshape(%t) {shape = [8, 2, 3]}\n%y = mul(%r, %b)",
        ),
        (
            ["4, 5, 6", "5"],
            "%m = mean(%a) {axes = [0, -1]}\n%s = sum(%a) {axes = [2, 0]}\n"
            "%d = sub(%m, %s)\n%y = mul(%d, %b)",
        ),
        (
            ["4, 6", "4, 1, 1"],
            "%s = reshard(%a) {shard = 0}\n"
            "%r = dist_reshape(%s) {shape = [4, -1, 2], shard = 0}\n%y = mul(%r, %b)",
        ),
    ],
    ids=range(8),
)
def test_each_rule_for_each_pair_of_marks(cli, shapes, ops):
    def program(marks):
        lines = [
            f"%{n} = param {{std = 0.5, shard = {k}}} : f32[{s}]"
            for n, k, s in zip("ab", marks, shapes, strict=True)
        ]
        ending = "%z = tanh(%y)\n%loss = sum(%z)\n"
        ending += 'minimize(%loss) {optimizer = "sgd", lr = 0.01, clip_norm = 1.0}\n'
        return cli.write("p.pir", "\n".join([*lines, ops, ending]))

    expected = train(cli, program((0, 0)), batches=1)
    for marks in np.ndindex(*(shape.count(",") + 1 for shape in shapes)):
        assert_close(train(cli, program(marks), batches=1, tp=2 + sum(marks) % 2), expected)


def test_dist_reshape_reshapes_each_ranks_own_part(cli):
    text = "%w = param {shard = 1} : f32[2, 4]\n%y = dist_reshape(%w) {shape = [-1], shard = 0}\noutput(%y)\n"
    save_file({"w": np.arange(8, dtype=np.float32).reshape(2, 4)}, cli.folder / "w")
    done = cli("run", cli.write("p.pir", text), "--tp", 2, "--weights", "w", "--output", "y")
    assert load_file(cli.folder / "y")["y"].tolist() == [0, 1, 4, 5, 2, 3, 6, 7]
    assert "the order of the elements depends on --tp" in done.stderr


def small_experts(cli):
    """The example, at a size where tokens are dropped and the stand-in GPU is quick."""
    text = MOE.read_text().replace("[4, 32]", "[2, 8]").replace("[32, 64]", "[8, 64]").replace("= 80", "= 7")
    return cli.write("moe.pir", text.replace("64", "8").replace("i8", "i64").replace("128", "10"))


def test_the_expert_example_matches_its_one_rank_run(cli):
    flags = ["--tokens", ROOT / "LICENSE"]
    expected = train(cli, MOE, *flags)
    assert expected["losses"][-1] < expected["losses"][0]
    assert_close(train(cli, MOE, *flags, dp=4), expected, 1e-4)
    assert_close(train(cli, MOE, *flags, "--shard-optimizer", pp=2, dp=2, tp=2), expected, 1e-4)


def test_experts_over_nccl(cli):
    flags = [small_experts(cli), "--data", "random", "--steps", 2]
    mesh = ["--pp", 2, "--dp", 2, "--shard-optimizer", "--json"]
    losses = [json.loads(line)["loss"] for line in run_on(cli, "nccl", 4, *flags, *mesh).stdout.splitlines()]
    assert losses == pytest.approx(cli.losses(*flags, "--micro-batches", 2), abs=1e-5)


def test_experts_on_the_gpu(cli):
    flags = [small_experts(cli), "--data", "random"]
    got = train(cli, *flags, "--device", "cuda", batches=2, dp=2, tp=2, env=stand_in())
    assert_close(got, train(cli, *flags, batches=2), 1e-4)


LAYER = """%x = param {std = 1.0} : f32[9, 5]
%router = param {std = 1.0} : f32[4, 5]
%w = param {std = 0.5, experts = true, shard = 0} : f32[4, 5, 5]
%b = param {std = 0.5, experts = true, shard = 0} : f32[4, 1, 5]
%logits = linear(%x, %router)
%scores = softmax(%logits)
%gates, %slots = route(%scores) {top_k = 2, capacity = 4}
%seated = dispatch(%x, %slots, %gates) {experts = 4, capacity = 4}
%h = matmul(%seated, %w)
%biased = add(%h, %b)
%a = tanh(%biased)
%y = combine(%a, %slots, %gates)
%square = mul(%y, %y)
%loss = sum(%square)
minimize(%loss) {optimizer = "sgd", lr = 1.0}
"""


def layer_loss(x, router, w, b):
    scores = np.exp(x @ router.T)
    scores /= scores.sum(axis=1, keepdims=True)
    y, seated = np.zeros_like(x), [0] * 4
    for experts in np.argsort(-scores, axis=1).T[:2]:
        for token, e in enumerate(experts):
            seated[e] += 1
            if seated[e] <= 4:
                y[token] += scores[token, e] * np.tanh(scores[token, e] * x[token] @ w[e] + b[e, 0])
    return (y * y).sum()


def test_experts_that_tp_divides_need_the_mark_on_every_parameter(cli):
    source = cli.write("p.pir", LAYER.replace(", shard = 0} : f32[4, 1", "} : f32[4, 1"))
    assert "experts of %b, which --dp has divided" in cli.refuses("split", source, "--dp", 2, "--tp", 2)


@pytest.mark.parametrize("mesh", [[], ["--dp", 2, "--tp", 2]], ids=["alone", "mesh"])
def test_gradients_of_routing_match_finite_differences(cli, mesh):
    cli("run", cli.write("p.pir", LAYER), "--steps", 0, "--save", "before")
    losses = cli.losses("p.pir", *mesh, "--steps", 1, "--save", "after")
    before = {name: t.astype(np.float64) for name, t in load_file(cli.folder / "before").items()}
    assert losses == [pytest.approx(layer_loss(**before), abs=1e-5)]
    for name, after in load_file(cli.folder / "after").items():
        for at in np.ndindex(after.shape):
            nudged = before[name].copy()
            nudged[at] += 1e-7
            slope = (layer_loss(**before | {name: nudged}) - layer_loss(**before)) / 1e-7
            assert before[name][at] - after[at] == pytest.approx(slope, abs=1e-4), (name, at)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_the_padding_of_a_reduced_parameter_is_not_trained(cli, reduction):
    text = f'%w = param {{shard = 0, init = "ones"}} : f32[3]\n%l = {reduction}(%w)\n'
    program = cli.write("p.pir", text + 'minimize(%l) {optimizer = "sgd", lr = 0.1}\n')
    assert_close(train(cli, program, tp=2), train(cli, program))
