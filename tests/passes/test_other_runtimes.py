"""What other compilers get: job lists that they can run, cuts of their own graphs, and exports."""

import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD, CHUNKS, ROOT, shared
from safetensors.numpy import load_file, save_file


def tied_model(layers=4, residual=True):
    lines = [
        "%tokens = input : i64[2, 3]",
        "%labels = input : i64[2, 3]",
        "%table = param {std = 0.5} : f32[7, 4]",
    ]
    lines.append("%h0 = embedding(%table, %tokens)")
    for i in range(layers):
        lines += [f"%layers.{i}.w = param {{std = 0.5}} : f32[4, 4]", f"%z{i} = linear(%h{i}, %layers.{i}.w)"]
        lines += (
            [f"%t{i} = tanh(%z{i})", f"%h{i + 1} = add(%t{i}, %h{i})"]
            if residual
            else [f"%h{i + 1} = tanh(%z{i})"]
        )
    lines += [f"%logits = linear(%h{layers}, %table)", "%total, %count = cross_entropy(%logits, %labels)"]
    return "\n".join([*lines, 'minimize(%total, %count) {optimizer = "sgd", lr = 0.5, clip_norm = 0.3}\n'])


@pytest.mark.parametrize("schedule", ["1f1b", "zbh1", "zbv"])
@pytest.mark.parametrize("pp", [2, 3, 4])
def test_the_example_executor_trains_as_run_does(cli, schedule, pp):
    plan = cli.json(
        "split", cli.write("p.pir", tied_model()), "--pp", pp, "--micro-batches", 4, "--schedule", schedule
    )
    tokens, labels = np.random.default_rng(0).integers(0, 7, (2, 24, 3))
    save_file({"tokens": tokens, "labels": labels}, cli.folder / "d")
    cli("run", cli.write("plan.json", plan), "--steps", 0, "--save", "w")
    expected = cli.losses("plan.json", "--weights", "w", "--data", "d", "--steps", 3)
    for program in plan["programs"]:
        del program["text"]
    line = [
        sys.executable,
        ROOT / "examples" / "json_executor.py",
        cli.write("bare.json", plan),
        "w",
        "d",
        "3",
    ]
    found = subprocess.run(line, cwd=cli.folder, capture_output=True, text=True, timeout=60)
    assert list(map(float, found.stdout.split())) == pytest.approx(expected, rel=1e-5), found.stderr


def replay(plan):
    """Each rank waits at each message until its peer is at the matching one. Returns how many matched."""
    programs = {(p["stage"], p["type"]): p["messages"] for p in plan["programs"]}
    queues = [
        [(m, job["micro_batch_id"]) for job in rank["jobs"] for m in programs[job["stage"], job["type"]]][
            ::-1
        ]
        for rank in plan["ranks"]
    ]
    for matched in range(sum(map(len, queues))):
        if not any(queues):
            return matched
        ready = [
            (own, queues[own[-1][0]["peer_rank"]])
            for rank, own in enumerate(queues)
            if own and own[-1][0]["op"] == "send"
            for other in queues[own[-1][0]["peer_rank"]][-1:]
            if other == (own[-1][0] | {"op": "recv", "peer_rank": rank}, own[-1][1])
        ]
        assert ready, f"deadlock at {[own[-1:] for own in queues]}"
        for own in ready[0]:
            own.pop()
    return 0


@pytest.mark.parametrize("schedule", [*CHUNKS, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_every_send_is_matched_with_no_deadlock(cli, schedule, seed):
    draw = random.Random(seed)
    pp = draw.randint(2, 4)
    program = cli.write("p.pir", tied_model(draw.randint(3, 9), draw.random() < 0.7))
    assert replay(
        cli.json(
            "split", program, "--pp", pp, "--micro-batches", pp * draw.randint(2, 3), "--schedule", schedule
        )
    )


@pytest.mark.parametrize("key", ["messages", "values", "outputs"])
def test_verify_holds_the_facts_to_the_text(cli, key):
    plan = cli.json("split", cli.write("p.pir", tied_model()), "--pp", 2)
    program = next(p for p in plan["programs"] if p[key])
    program[key] = type(program[key])()
    assert f'"{key}"' in cli.refuses("verify", cli.write("plan.json", plan))
    del program[key]
    cli("verify", cli.write("plan.json", plan))


def ops_in(plan, kind):
    return [
        re.findall(r"(acme\.\w+)\(.*?\)( {[^}]*})?", p["text"]) for p in plan["programs"] if p["type"] == kind
    ]


def test_a_differentiated_graph_of_opaque_ops_gets_zero_bubbles(cli):
    done = subprocess.run(
        [BUILD / "tests" / "comm" / "differentiated_graph"], capture_output=True, text=True, check=True
    )
    plan = json.loads(done.stdout)
    cli("verify", cli.write("plan.json", plan))
    assert all(ops and {name for name, _ in ops} == {"acme.unproduct"} for ops in ops_in(plan, "backward_w"))
    assert all(
        "only = 0" in attrs for ops in ops_in(plan, "backward_b") for name, attrs in ops if "product" in name
    )
    updates = list(map(len, ops_in(plan, "opt")))
    assert list(map(len, ops_in(plan, "backward_w"))) == updates[1:] and sum(updates) == 8


def test_a_divisible_opaque_op_has_its_weights_gradient_put_off(cli):
    text = re.sub(
        r"linear(\(%h\d, %layers.*)", r"acme.product\1 {divisible = true} : f32[2, 3, 4]", tied_model()
    )
    plan = cli.json("split", cli.write("p.pir", text), "--pp", 2, "--micro-batches", 4, "--schedule", "zbh1")
    for kind, only in [("backward_b", 0), ("backward_w", 1)]:
        assert {f"only = {only}" in attrs for ops in ops_in(plan, kind) for _, attrs in ops} == {True}


@pytest.mark.parametrize("marked", ["", "a", "ab"])
def test_a_differentiated_graph_repeats_only_the_ops_that_say_they_can(cli, marked):
    says = {name: f"repeatable = {str(name in marked).lower()}" for name in "ab"}
    text = f"""%x = input : f32[4, 64]
        %w = param : f32[64]
        %a = acme.a(%x, %w) {{{says["a"]}}} : f32[4, 64]
        %b = acme.b(%a) {{{says["b"]}}} : f32[4, 64]
        %loss = acme.loss(%b) : f32[]
        %db = acme.unloss(%loss, %b) : f32[4, 64]
        %dw = acme.una(%db, %a, %x) : f32[64]
        acme.update(%w, %dw)
    """
    plan = cli.json("split", cli.write("p.pir", text), "--micro-batches", 2, "--recompute")
    expected = {"": [5, 6], "a": [5, 2, 6], "ab": [2, 3, 5, 6]}[marked]
    assert [p["source_ops"] for p in plan["programs"] if p["type"] == "backward"] == [expected]


def test_a_hosts_own_tensors_load_on_other_ranks(cli):
    line = [BUILD / "tests" / "comm" / "own_tensors", cli.folder / "kept"]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stdout.count(" 0 wrong") == 3
    cli("reshard", "kept", "all.safetensors")
    np.testing.assert_equal(
        load_file(cli.folder / "all.safetensors")["matrix"], 100 * np.arange(10)[:, None] + np.arange(7)
    )
    assert "is there already" in subprocess.run(line, capture_output=True, text=True).stderr


@pytest.mark.parametrize("name", ["llama", "tied_pp4", "whole"])
def test_paddles_engine_trains_to_the_same_bits_with_zero_bubbles(cli, name):
    case = shared("paddle/engine") / name
    expected = json.loads((case / "expected.json").read_text())
    for schedule in ("1f1b", "zbh1"):
        layout = [
            "--pp",
            expected["pp"],
            "--micro-batches",
            expected["micro_batches"],
            "--schedule",
            schedule,
        ]
        sources = [[case / f"rank{r}.txt", "--stage", r] for r in range(expected["pp"])]
        plans = [
            cli.json("split", *x, *layout) for x in ([[case / "program.txt"]] if name == "whole" else sources)
        ]
        files = [
            "--weights",
            case / "weights.safetensors",
            "--data",
            case / "data.safetensors",
            "--save",
            schedule,
        ]
        paths = [cli.write(f"{r}.json", plan) for r, plan in enumerate(plans)]
        assert cli.losses(*paths, *files, "--steps", 3) == pytest.approx(expected["losses"], rel=1e-4)
    assert all(
        "matmul_grad" in p["text"] for plan in plans for p in plan["programs"] if p["type"] == "backward_w"
    )
    assert (cli.folder / "1f1b").read_bytes() == (cli.folder / "zbh1").read_bytes()


def exported(cli, to, marks, *layout, status=0):
    text = tied_model()
    for stage, line in enumerate(marks, 1):
        text = text.replace(line, f"{line} {{stage = {stage}}}")
    cli("split", cli.write("p.pir", text), "--pp", 2, "--micro-batches", 4, *layout, "-o", "plan.json")
    done = cli("export", "plan.json", "--to", to, status=status)
    return done.stderr if status else done.stdout


def start_of(layer):
    return f"linear(%h{layer}, %layers.{layer}.w)"


def test_export_to_megatron(cli):
    assert '--num-layers 4 --pipeline-model-parallel-layout "Et*3|tL"' in exported(
        cli, "megatron", [start_of(3)]
    )
    marks = [start_of(1), start_of(3), "linear(%h4, %table)"]
    assert '"Et|t*2|t|L"' in exported(cli, "megatron", marks, "--schedule", "interleaved")
    assert "only the schedules" in exported(cli, "megatron", marks[:1], "--schedule", "zbh1", status=1)


def test_export_to_torchtitan_and_torch(cli):
    tomllib = pytest.importorskip("tomllib")
    settings = tomllib.loads(exported(cli, "torchtitan", [start_of(1)]))["parallelism"]
    assert settings["pipeline_parallel_schedule"] == "1F1B"
    assert settings["module_fqns_per_model_part"] == [
        ["tok_embeddings", "layers.0"],
        ["layers.1", "layers.2", "layers.3", "norm", "lm_head"],
    ]
    marks = [start_of(i) for i in (1, 2, 3)]
    settings = tomllib.loads(exported(cli, "torchtitan", marks, "--schedule", "zbv"))["parallelism"]
    assert (
        settings["pipeline_parallel_schedule"] == "ZBVZeroBubble"
        and settings["pipeline_parallel_schedule_csv"]
    )
    assert exported(cli, "torch-csv", marks[:1]).splitlines()[1].startswith("1F0,1B0,1F1")


def test_an_activation_with_a_parameters_shape_is_no_gradient(cli):
    lines = [
        "%x = input : f32[4, 4]",
        "%w = param : f32[4, 4]",
        "%y = my.f(%x, %w) : f32[4, 4]",
        "%l = my.loss(%y) : f32[]",
    ]
    lines += [
        "%dy = my.pull(%y) : f32[4, 4]",
        "%again = my.redo(%x) : f32[4, 4]",
        "%dw = my.product(%again, %dy) : f32[4, 4]",
    ]
    lines += ["%small = my.clip(%dw) : f32[4, 4]", "my.descend(%w, %small)"]
    plan = cli.json("split", cli.write("p.pir", "\n".join(lines)), "--micro-batches", 2)
    held = {p["type"]: p["source_ops"] for p in plan["programs"]}
    assert (held["backward"], held["opt"]) == ([4, 5, 6], [7, 8])
