"""What each release stored still opens, whole."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

STORED = sorted(plan.parent for plan in Path(__file__).parent.glob("*/*/plan.json"))
pytestmark = pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")


def check_training(cli, stored, *arguments, first_step=0):
    case = stored / "case"
    losses = cli.losses(*arguments, "--data", case / "data.safetensors", "--steps", 3, "--save", "out")
    expected = json.loads((case / "expected.json").read_text())["losses"]
    assert losses == pytest.approx(expected[first_step:], abs=1e-5)
    saved, weights = load_file(cli.folder / "out"), load_file(case / "expected.safetensors")
    assert saved.keys() == weights.keys()
    for name in weights:
        np.testing.assert_allclose(saved[name], weights[name], rtol=0, atol=1e-5, err_msg=name)


def test_the_plan_verifies_shows_and_trains(cli, stored):
    cli("verify", stored / "plan.json")
    assert "rank" in cli("show", stored / "plan.json").stdout
    check_training(cli, stored, stored / "plan.json", "--weights", stored / "case" / "weights.safetensors")


def test_the_profile_serves_as_costs(cli, stored):
    split = ["split", stored / "case" / "program.pir", "--pp", 2, "--micro-batches", 8]
    cli(*split, "--costs", stored / "profile.json", "-o", "plan.json")
    assert json.loads((cli.folder / "plan.json").read_text())["costs"] != cli.json(*split)["costs"]
    check_training(cli, stored, "plan.json", "--weights", stored / "case" / "weights.safetensors")


@pytest.mark.parametrize("layout", [["--pp", 1], ["--pp", 3, "--schedule", "zbh1"]], ids=["one", "three"])
def test_the_checkpoint_resumes_on_another_layout(cli, stored, layout):
    program = [stored / "case" / "program.pir", "--micro-batches", 8, *layout]
    check_training(cli, stored, *program, "--resume", stored / "checkpoint", first_step=2)


def test_the_checkpoint_is_resharded_and_resumes(cli, stored):
    cli("reshard", stored / "checkpoint", "moved", "--pp", 1)
    check_training(cli, stored, stored / "plan.json", "--resume", "moved", first_step=2)
