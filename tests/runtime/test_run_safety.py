"""A run loses no input and no work."""

import json
import signal
import subprocess

import numpy as np
import pytest
from harness import PROGRAM
from safetensors.numpy import save_file

MODEL = """%x = input : f32[2, 3]
%w = param : f32[3, 3]
%z = linear(%x, %w)
%big = scale(%z) {by = 1000}
%l = mean(%big)
output(%z)
minimize(%l) {optimizer = "sgd", lr = RATE}
"""
RUN = ["run", "p.pir", "--data", "random"]
W = {"w": np.eye(3, dtype="f4")}


@pytest.fixture(autouse=True)
def program(cli):
    cli.write("p.pir", MODEL.replace("RATE", "1e-6"))


def test_an_update_that_overflows_is_not_saved(cli):
    cli.write("p.pir", MODEL.replace("RATE", "3e38"))
    earlier = cli.write("out.safetensors", "earlier")
    assert "not finite" in cli.refuses(*RUN, "--save", earlier)
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("flag", ["--output", "--trace"])
def test_a_shard_of_the_weights_is_not_replaced(cli, flag):
    (cli.folder / "m").mkdir()
    shard = cli.folder / "m/one.safetensors"
    save_file(W, shard)
    cli.write("m/model.safetensors.index.json", {"weight_map": {"w": shard.name}})
    before = shard.read_bytes()
    cli.refuses(*RUN, "--weights", "m", flag, shard, status=2)
    assert shard.read_bytes() == before


def test_saving_onto_the_weights_drops_no_tensor(cli):
    path = cli.folder / "w.safetensors"
    save_file(W, path)
    cli(*RUN, "--weights", path, "--save", path)
    save_file(W | {"head": np.ones(2, "f4")}, path)
    assert "head" in cli.refuses(*RUN, "--weights", path, "--save", path)


def test_standard_output_is_appended_to(cli):
    log = cli.write("log", "earlier\n")
    with log.open("a") as out:
        subprocess.run(
            [PROGRAM, "split", "p.pir", "-o", "/dev/stdout"], cwd=cli.folder, stdout=out, check=True
        )
    first, plan = log.read_text().split("\n", 1)
    assert first == "earlier" and json.loads(plan)["ranks"]


def test_training_outlasts_its_trace(cli):
    done = cli(*RUN, "--steps", 2000, "--trace", "/dev/full", "--save", "out.safetensors", status=1)
    assert "warning" in done.stderr and (cli.folder / "out.safetensors").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_a_signal_saves_and_the_same_command_goes_on(cli, number):
    line = [
        *RUN,
        "--checkpoint",
        "kept",
        "--resume",
        "kept",
        "--save",
        "out.safetensors",
        "--json",
        "--steps",
    ]
    endless = ["env", "--default-signal", PROGRAM, *line, "1000000"]  # a background job ignores SIGINT
    with subprocess.Popen(endless, cwd=cli.folder, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(number)
        run.stdout.read()
    assert run.returncode == 1 and not (cli.folder / "out.safetensors").exists()
    (step,) = (int(path.name.removeprefix("step-")) for path in (cli.folder / "kept").glob("step-*"))
    assert json.loads(cli(*line, step + 1).stdout)["step"] == step + 1
    cli(*RUN, "--steps", step + 1, "--save", "whole.safetensors")
    assert (cli.folder / "out.safetensors").read_bytes() == (cli.folder / "whole.safetensors").read_bytes()


def test_an_edited_source_is_refused(cli):
    plan = cli.json("split", "p.pir")
    cli.write("plan.json", plan | {"source": plan["source"].replace("1000", "100")})
    assert '"source" was edited' in cli.refuses("verify", "plan.json")


def test_reordered_weight_gradients_get_a_warning(cli):
    plan = cli.json("split", "p.pir", "--micro-batches", 2, "--schedule", "fthenb")
    assert "warning" not in cli("verify", cli.write("plan.json", plan)).stderr
    for job in plan["ranks"][0]["jobs"]:
        if "backward" in job["type"]:
            job["micro_batch_id"] ^= 1
    plan["ranks"][0]["peak_bytes"] *= 2
    assert "out of micro-batch order" in cli("verify", cli.write("plan.json", plan)).stderr
