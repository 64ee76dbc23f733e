"""--precision bf16, and the head that works in chunks."""

import json

import numpy as np
import pytest
from harness import ROOT
from safetensors.numpy import load_file, save_file

GPT = [ROOT / "examples" / "gpt.pir", "--tokens", ROOT / "LICENSE", "--micro-batches", 2]
BF16 = ["--precision", "bf16"]


def test_every_layout_has_the_same_bits_and_they_are_not_those_of_f32(cli):
    def trained(*flags):
        return cli.losses(*GPT, "--steps", 2, "--save", "out", *flags), (cli.folder / "out").read_bytes()

    whole, exact = trained(*BF16), trained()
    assert whole[0] != exact[0] and whole[0] == pytest.approx(exact[0], rel=1e-3)
    for layout in (["--pp", 3, "--recompute"], ["--pp", 2, "--schedule", "zbv", "--threads", 2]):
        assert trained(*BF16, *layout) == whole


@pytest.mark.parametrize(("first", "then"), [("bf16", "f32"), ("f32", "bf16")])
def test_a_checkpoint_resumes_in_the_other_precision(cli, first, then):
    straight = cli.losses(*GPT, "--steps", 4, "--precision", first)
    cli.losses(*GPT, "--steps", 2, "--precision", first, "--checkpoint", "kept")
    resumed = cli.losses(*GPT, "--steps", 4, "--precision", then, "--resume", "kept", "--pp", 2)
    assert resumed != straight[2:] and resumed == pytest.approx(straight[2:], rel=2e-3)


def test_declared_bf16_parameters_are_planned_with_f32_masters_and_moments(cli):
    text = "%x = input : bf16[1, 512]\n%w = param : bf16[512, 512]\n%y = linear(%x, %w)\n%loss = mean(%y)\n"
    cli("split", cli.write("p.pir", text + 'minimize(%loss) {optimizer = "adamw", lr = 1}\n'), "-o", "plan")
    assert json.loads((cli.folder / "plan").read_text())["ranks"][0]["peak_bytes"] >= 16 * 512 * 512


ROWS, WORDS, WIDTH = 1024, 20001, 4


@pytest.mark.parametrize(
    "layout", [[], ["--tp", 2], ["--schedule", "zbh1", *BF16]], ids=["plain", "tp", "bf16"]
)
def test_a_large_head_has_the_right_gradients_without_holding_its_logits(cli, layout):
    random = np.random.default_rng(0)
    x, w = (random.normal(size=(rows, WIDTH)).astype(np.float32) for rows in (ROWS, WORDS))
    labels = np.where(random.random(ROWS) < 0.2, -100, random.integers(WORDS, size=ROWS))
    text = f"%labels = input : i64[{ROWS}]\n%x = param : f32[{ROWS}, {WIDTH}]\n"
    text += f"%w = param {{shard = 0}} : f32[{WORDS}, {WIDTH}]\n%z = linear(%x, %w)\n"
    text += '%sum, %n = cross_entropy(%z, %labels)\nminimize(%sum, %n) {optimizer = "sgd", lr = 1000}\n'
    save_file({"x": x, "w": w}, cli.folder / "weights")
    save_file({"labels": labels}, cli.folder / "data")
    cli("split", cli.write("p.pir", text), *layout, "-o", "plan")
    (loss,) = cli.losses("plan", "--weights", "weights", "--data", "data", "--save", "out")
    assert json.loads((cli.folder / "plan").read_text())["ranks"][0]["peak_bytes"] < 1.1 * 4 * ROWS * WORDS

    used, tolerance = np.flatnonzero(labels >= 0), 2e-2 if "bf16" in layout else 1e-4
    slopes = np.exp(x[used] @ w.T)
    slopes /= slopes.sum(1, keepdims=True)
    own = np.arange(len(used)), labels[used]
    assert loss == pytest.approx(-np.log(slopes[own]).mean(), rel=tolerance)
    slopes[own] -= 1
    after = load_file(cli.folder / "out")
    for moved, expected in (((x - after["x"])[used], slopes @ w), (w - after["w"], slopes.T @ x[used])):
        assert np.linalg.norm(moved * len(used) / 1000 - expected) < tolerance * np.linalg.norm(expected)
