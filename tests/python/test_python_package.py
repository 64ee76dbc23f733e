"""The Python package, on NumPy arrays."""

import ctypes
import html
import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import ROOT
from model_configs import CONFIGS, STEP, write_config, write_data
from mpi_harness import run_ranks
from python_harness import output_of, unsanitized
from safetensors.numpy import load_file, save_file

import pipesplit
from pipesplit import _structs

pytestmark = unsanitized

TEXT = """\
%x = input : f32[2, 4]
%labels = input : i64[2]
%w1 = param : f32[8, 4]
%w2 = param : f32[3, 8]
%h = linear(%x, %w1)
%a = tanh(%h)
%logits = linear(%a, %w2) {stage = 1}
%total, %count = cross_entropy(%logits, %labels)
output(%logits)
minimize(%total, %count) {optimizer = "adamw", lr = 0.1}
"""
PROGRAM = pipesplit.Program(TEXT)
RANDOM = np.random.default_rng(1)
DATA = {"x": RANDOM.normal(size=(8, 4)).astype(np.float32), "labels": RANDOM.integers(0, 3, 8)}
WEIGHTS = {
    name: RANDOM.normal(size=shape).astype(np.float32) for name, shape in (("w1", (8, 4)), ("w2", (3, 8)))
}


def test_the_structs_are_laid_out_as_the_headers(tmp_path):
    checks = [f'#include "{header}"' for header in (ROOT / "include" / "pipesplit").glob("*.h")]
    package = "".join(path.read_text() for path in (ROOT / "python").glob("**/*.py"))
    used = re.findall(r'(?:options|struct)\(\s*"(ps_\w+)"', package)
    for c_name in {*used, "ps_diagnostic", "ps_run_step"}:
        struct = _structs.struct(c_name)
        for field, kind in struct._fields_:
            place = f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}"
            size = f"sizeof((({c_name} *)0)->{field}) == {ctypes.sizeof(kind)}"
            checks.append(f'_Static_assert({place} && {size}, "{c_name}.{field}");')
    assert len(checks) > 60
    (tmp_path / "layout.c").write_text("\n".join(checks))
    output_of("cc", "-fsyntax-only", "-I", ROOT / "include", tmp_path / "layout.c")


def test_split_gives_the_commands_plan(cli):
    path = cli.write("p.pir", TEXT)
    expected = cli(
        "split", path, "--pp", 2, "--micro-batches", 3, "--schedule", "zbh1", "--memory-limit", "1MiB"
    )
    for program in (PROGRAM, path):
        plan = pipesplit.split(program, 2, 3, "zbh1", memory_limit="1MiB")
        assert plan.to_json() == expected.stdout
    plan.save(cli.folder / "plan.json")
    assert pipesplit.verify(cli.folder / "plan.json") == pipesplit.verify(plan) != ""


def test_schedule_takes_costs_as_a_mapping():
    plan = pipesplit.schedule(2, 4, costs={"forward": np.array([2, 2]), "backward_b": 3, "backward_w": 1})
    assert plan.predicted["makespan"] == (4 + 1) * 6
    assert plan.jobs[1][:2] == [("recv_forward", 1, 0), ("forward", 1, 0)]
    assert pipesplit.schedule(2, 4, "zbv").stages == {0: [0, 3], 1: [1, 2]}


def test_a_faulty_plan_is_refused(tmp_path):
    document = json.loads(pipesplit.schedule(2, 2).to_json())
    del document["ranks"][0]["jobs"][1]
    (tmp_path / "plan.json").write_text(json.dumps(document))
    with pytest.raises(pipesplit.Error) as raised:
        pipesplit.verify(tmp_path / "plan.json")
    assert raised.value.kind == "proof"


def test_training_gives_the_commands_bits(cli):
    save_file(DATA, cli.folder / "data")
    save_file(WEIGHTS, cli.folder / "weights")
    files = ["--data", "data", "--weights", "weights", "--save", "after", "--output", "out"]
    losses = cli.losses(cli.write("p.pir", TEXT), "--micro-batches", 2, "--steps", 3, *files)
    strided = {"x": np.asfortranarray(DATA["x"]).astype(">f4"), "labels": DATA["labels"].astype(np.uint16)}
    result = pipesplit.run(pipesplit.split(PROGRAM, 2, 2), strided, WEIGHTS, steps=3)
    assert result.losses == pytest.approx(losses, rel=1e-8)
    np.testing.assert_equal(result.weights, load_file(cli.folder / "after"))
    np.testing.assert_equal(result.outputs, load_file(cli.folder / "out"))


def test_a_run_resumes_on_another_layout(tmp_path):
    whole = pipesplit.run(pipesplit.split(PROGRAM, 2, 2), DATA, WEIGHTS, steps=4)
    pipesplit.run(pipesplit.split(PROGRAM, 2, 2), DATA, WEIGHTS, steps=2, checkpoint=tmp_path)
    assert (
        pipesplit.run(pipesplit.split(PROGRAM, 1, 2), DATA, steps=4, resume=tmp_path).losses
        == whole.losses[2:]
    )


def test_threads_may_share_a_plan():
    plan = pipesplit.split(PROGRAM, 2, 2)
    with ThreadPoolExecutor(3) as pool:
        losses = list(pool.map(lambda _: pipesplit.run(plan, "random", steps=2).losses, range(6)))
    assert losses == [losses[0]] * 6


def test_a_callback_may_raise_and_cannot_deadlock():
    plan = pipesplit.split(PROGRAM, 2)

    def on_step(step, _loss):
        with pytest.raises(RuntimeError, match="running"):
            plan.to_json()
        raise KeyError(step)

    with pytest.raises(KeyError, match="1"):
        pipesplit.run(plan, DATA, steps=5, on_step=on_step)
    assert plan.to_json()


def test_ctrl_c_stops_a_run():
    def on_step(step, _loss):
        if step == 2:
            os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pipesplit.run(pipesplit.split(PROGRAM, 2), DATA, steps=10**9, on_step=on_step)
    signal.signal(signal.SIGINT, before)


def test_a_notebook_gets_the_timeline():
    plan = pipesplit.schedule(2, 4)
    assert html.unescape(re.search('srcdoc="([^"]*)"', plan._repr_html_())[1]) == plan.timeline(as_html=True)
    assert "<html" in plan.timeline(as_html=True) and "<html" not in plan.timeline()


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: pipesplit.split(pipesplit.Program("%y = relu(%x)", "m")), pipesplit.Error, "m:1:11: %x"),
        (lambda: pipesplit.split(TEXT), ValueError, "Program"),
        (lambda: pipesplit.split(PROGRAM, 2**32 + 2), ValueError, "out of range"),
        (lambda: pipesplit.split(PROGRAM, 0), ValueError, "1 or more"),
        (lambda: pipesplit.split(PROGRAM, memory_limit="lots"), ValueError, "512MiB"),
        (lambda: pipesplit.schedule(2, 2, "1f1b\0x"), ValueError, "NUL"),
        (lambda: pipesplit.Plan.read(), pipesplit.Error, "plan"),
        (lambda: pipesplit.run(pipesplit.split(PROGRAM), {"x": DATA["x"]}), pipesplit.Error, "labels"),
        (lambda: pipesplit.run(pipesplit.split(PROGRAM), {"x": ["a"]}), TypeError, "x holds"),
        (lambda: pipesplit.run(pipesplit.split(PROGRAM), DATA, {}), ValueError, "empty"),
    ],
)
def test_bad_arguments_are_explained(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()


def test_the_librarys_warnings_are_pythons():
    with pytest.warns(UserWarning, match="ignoring") as seen:
        pipesplit.run(pipesplit.split(PROGRAM), DATA, WEIGHTS | {"spare": np.zeros(1)})
    assert "spare" in str(seen[0].message)


def test_one_process_runs_twice_over_mpi():
    script = (
        "import pipesplit, sys\n"
        "plan = pipesplit.split(sys.argv[1], 2, 2)\n"
        "first, second = (pipesplit.run(plan, 'random', transport='mpi').losses for _ in range(2))\n"
        "print(first == second, len(first))"
    )
    command = [
        "env",
        f"PYTHONPATH={ROOT / 'python'}",
        sys.executable,
        "-c",
        script,
        ROOT / "examples" / "gpt.pir",
    ]
    assert sorted(run_ranks("mpi", 2, *command)[0].split()) == ["0", "1", "True", "True"]


def test_a_hugging_face_folder_is_a_program(cli):
    data = write_data(cli.folder)
    cli("run", write_config(cli.folder, CONFIGS["gpt2"]), *STEP, "--seed", 3, "--save", "model/")
    losses = cli.losses("model", *STEP, "--micro-batch-size", 4, "--save", "saved")
    sizes = {"micro_batch_size": 4, "sequence": 12, "optimizer": "optimizer=sgd,lr=0.5"}
    result = pipesplit.run(pipesplit.split(cli.folder / "model", pp=2, **sizes), data)
    assert result.losses == pytest.approx(losses, rel=1e-7)
    np.testing.assert_equal(result.weights, load_file(cli.folder / "saved"))


def test_plan_finds_a_layout_and_compiles_it(tmp_path):
    config = {"model_type": "gpt2", "n_embd": 32, "n_layer": 4, "n_head": 2, "vocab_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    hardware = {"base": "h100", "name": "ours"}
    found = pipesplit.plan(tmp_path, hardware, 2, global_batch=4, sequence=16, fix={"pp": 2}, top=2)
    assert [layout["pp"] for layout in found] == [2, 2] and "2 x ours" in repr(found)
    assert found.compile().micro_batches == found[0]["micro_batches"]
    assert json.loads(pipesplit.split(tmp_path, hardware=hardware).to_json())["hardware"] == "ours"
    with pytest.raises(pipesplit.Error, match="no layout fits"):
        pipesplit.plan(tmp_path, hardware | {"memory_gib": 1}, global_batch=1).compile()
