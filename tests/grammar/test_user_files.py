"""Paths with spaces and accents, and JSON as editors on Windows save it."""

import json
import os
import shutil

import numpy as np
import pytest
from checkpoint_support import MODEL, run_on
from gpu_harness import execute_ranks, stand_in
from harness import PROGRAM
from python_harness import unsanitized
from safetensors.numpy import load_file, save_file

import pipesplit

LAYOUT = ["--pp", 2, "--micro-batches", 2]
COSTS = {"forward": [18.5, 21], "backward_b": 18.1, "backward_w": 9.3}


@pytest.fixture(
    params=['Größe 模型 (1) 100%s, "l\'été" $a\\b', os.fsdecode(b"caf\xe9")], ids=["UTF-8", "Latin-1"]
)
def odd(request, tmp_path):
    """Gives a file an odd name, in a folder with one."""
    (tmp_path / request.param).mkdir()
    return lambda name: tmp_path / request.param / f"{request.param} {name}"


def write_inputs(odd):
    shutil.copy(MODEL, odd("p.pir"))
    with open(odd("ids.npy"), "wb") as file:
        np.save(file, np.arange(99) % 5)


def test_planning(cli, odd):
    write_inputs(odd)
    cli("opt", odd("p.pir"), "-o", odd("q.pir"))
    cli("profile", odd("q.pir"), "-o", odd("profile.json"))
    odd("costs.json").write_text(json.dumps(COSTS))
    cli("schedule", *LAYOUT, "--costs", odd("costs.json"), "--format", "torch-csv", "-o", odd("s.CSV"))
    cli("split", odd("q.pir"), "--schedule", odd("s.CSV"), "--costs", odd("profile.json"), "-o", odd("plan"))
    assert json.loads(odd("plan").read_bytes())["micro_batches"] == 2
    assert "proved" in cli("verify", odd("plan")).stdout
    losses = cli.losses(odd("plan"), "--data", "random", "--trace", odd("trace"))
    assert losses == cli.losses(MODEL, *LAYOUT, "--data", "random")
    cli("show", odd("plan"), "--trace", odd("trace"), "-o", odd("page.html"))
    assert "</html>" in odd("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("transport", ["threads", "mpi"])
def test_training(cli, odd, transport):
    write_inputs(odd)
    train = [odd("p.pir"), *LAYOUT, "--tokens", odd("ids.npy")]
    cli("run", *train, "--steps", 0, "--save", odd("start"))
    cli("run", *train, "--steps", 2, "--save", "straight")
    run_on(cli, transport, 2, *train, "--weights", odd("start"), "--checkpoint", odd("c"))
    cli("reshard", odd("c"), odd("d"), "--pp", 3)
    run_on(cli, transport, 2, *train, "--steps", 2, "--resume", odd("d"), "--checkpoint", odd("d"))
    cli("reshard", odd("d"), odd("w.safetensors"))
    assert odd("w.safetensors").read_bytes() == (cli.folder / "straight").read_bytes()


def test_data_and_outputs(cli, odd):
    save_file({"x": np.float32([-1, 2])}, cli.folder / "data")
    (cli.folder / "data").rename(odd("data"))
    program = cli.write("p.pir", "%x = input : f32[2]\n%y = relu(%x)\noutput(%y)")
    cli("run", program, "--data", odd("data"), "--output", odd("out"))
    assert load_file(odd("out").rename(cli.folder / "out"))["y"].tolist() == [0, 2]


def test_a_store(odd):
    flags = ["--data", "random", "--device", "cuda", "--transport", "nccl", "--store", odd("store"), "--json"]
    ranks = execute_ranks(2, [PROGRAM, "run", MODEL, *LAYOUT, *flags], stand_in("nccl"))
    assert [rank.returncode for rank in ranks] == [0, 0] and odd("store").is_dir()
    assert json.loads(ranks[0].stdout)["step"] == 1


@unsanitized
def test_the_python_package(odd):
    write_inputs(odd)
    pipesplit.split(odd("p.pir"), 2, 2).save(odd("plan"))
    plan = pipesplit.Plan.read(odd("plan"))
    pipesplit.run(plan, tokens=odd("ids.npy"), save=odd("w"), checkpoint=odd("c"), trace=odd("trace"))
    resumed = pipesplit.run(plan, tokens=odd("ids.npy"), steps=2, resume=odd("c"))
    assert resumed.losses == pipesplit.run(plan, tokens=odd("ids.npy"), steps=2).losses[1:]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_on_windows(cli, encoding):
    cli.write("costs", COSTS)
    cli("profile", MODEL, "-o", "profile")
    cli("split", MODEL, *LAYOUT, "-o", "plan")
    cli("run", "plan", "--data", "random", "--trace", "trace", "--checkpoint", "c")

    def results():
        return (
            cli("schedule", *LAYOUT, "--costs", "costs").stdout,
            cli("split", MODEL, *LAYOUT, "--costs", "profile").stdout,
            cli("show", "plan", "--trace", "trace").stdout,
            cli.losses("plan", "--data", "random", "--steps", 2, "--resume", "c"),
        )

    expected = results()
    for name in ("costs", "profile", "plan", "trace", "c/step-00000001/index.json"):
        text = json.dumps(json.loads((cli.folder / name).read_text()), indent="\t")
        cli.write(name, text.replace("\n", "\r\n").encode(encoding))
    assert results() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"forward": 1,\n}', "remove the comma"),
        ('{"forward": [1, 2, ]}', "remove the comma"),
        ('// costs\n{"forward": 1}', "cannot hold comments"),
        ('{"a/#N": 1, # costs\n"forward": 1}', "cannot hold comments"),
        ('```json\n{"forward": 1}\n```', "Markdown fence"),
        ("{'forward': 1}", "plain double quotes"),
        ("{“forward”: 1}", "plain double quotes"),
        ('{"forward": -Infinity}', "no NaN, Infinity"),
        ('{"forward": 1 "backward_b": 1}', "check the commas"),
        ('{"forward": [1, 2', "cut short"),
        ('{"forw', "cut short"),
        (" \n", "the file is empty"),
    ],
)
def test_faulty_json_has_its_cause_named(cli, text, cause):
    assert cause in cli.refuses("schedule", "--costs", cli.write("costs", text))
