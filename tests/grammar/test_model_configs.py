"""A config.json as a program: what is refused, every command, and the layouts that divide a model."""

import json
import re
import shutil

import numpy as np
import pytest
from model_configs import CONFIGS, LLAMA3, STEP, write_config, write_data
from safetensors.numpy import load_file

DROPPING = CONFIGS["gpt2"] | {"resid_pdrop": 0.1, "embd_pdrop": 0.1, "attn_pdrop": 0.1}


@pytest.mark.parametrize(
    ("base", "key", "value"),
    [
        ("llama", "model_type", "bert"),
        ("llama", "model_type", 3),
        ("llama", "hidden_size", "32"),
        ("llama", "hidden_size", 30),
        ("llama", "num_hidden_layers", 0),
        ("llama", "num_key_value_heads", 3),
        ("llama", "vocab_size", 1e30),
        ("llama", "head_dim", 7),
        ("llama", "hidden_act", "mish"),
        ("llama", "rms_norm_eps", -1),
        ("llama", "tie_word_embeddings", "yes"),
        ("llama", "pad_token_id", 67),
        ("llama", "rope_scaling", {"rope_type": "yarn", "factor": 4}),
        ("llama", "rope_scaling", {"type": "dynamic", "factor": 4}),
        ("llama", "rope_scaling", {"rope_type": "llama3", "factor": 4}),
        ("llama", "rope_scaling", LLAMA3 | {"high_freq_factor": 1}),
        ("llama", "rope_scaling", 4),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "quantization_config", {"bits": 4}),
        ("qwen3", "rope_parameters", {"full_attention": {"rope_theta": 10}}),
        ("qwen3", "layer_types", ["full_attention"]),
        ("qwen3", "layer_types", ["full_attention", "sliding_attention"]),
        ("mistral", "sliding_window", -1),
        ("mixtral", "num_experts_per_tok", 5),
        ("mixtral", "router_jitter_noise", 0.1),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "n_head", 5),
        ("gpt2", "attn_pdrop", 2),
    ],
)
def test_a_refusal_names_the_key(cli, base, key, value):
    message = cli.refuses("split", write_config(cli.folder, CONFIGS[base] | {key: value}))
    assert re.search(rf'config\.json:\d+:\d+: error: .*"{key}"', message)


def test_other_refusals_name_their_cause(cli):
    assert '"model_type"' in cli.refuses("run", write_config(cli.folder, {}))
    assert '"model_type"' in cli.refuses("run", cli.write("other.json", {"hidden_size": 8}))
    assert "cut short" in cli.refuses("run", cli.write("config.json", '{"model_type": "llama",'))
    assert '"n_positions"' in cli.refuses(
        "split", write_config(cli.folder, CONFIGS["gpt2"]), "--sequence", 25
    )
    config = write_config(cli.folder / "model", CONFIGS["mixtral"])
    assert '"num_key_value_heads"' in cli.refuses("split", config, "--tp", 4)
    assert '"num_local_experts"' in cli.refuses("split", config, "--dp", 3, "--ep", 3)
    assert "--stage" in cli.refuses("split", config, "--stage", 0, status=2)
    assert "overwrite" in cli.refuses("split", "model", "-o", config, status=2)
    assert "at random" in cli("run", "model", "--data", "random", "--sequence", 4).stderr
    cli.write("model/pytorch_model.bin", "")
    assert "pytorch_model.bin" in cli.refuses("run", "model", "--data", "random", "--sequence", 4)


def test_the_optimizer_of_any_program_can_be_set(cli):
    text = '%w = param : f32[]\nminimize(%w) {optimizer = "adamw", lr = 1.0, beta1 = 0.5, clip_norm = 2.0}\n'
    program = cli.write("p.pir", text)
    printed = cli("opt", program, "--optimizer", "optimizer=sgd, LR=3e-4,warmup_steps=1e2").stdout
    assert '{optimizer = "sgd", lr = 0.0003, clip_norm = 2.0, warmup_steps = 100}' in printed
    for wrong, named in [
        ("rate=1", "'rate'"),
        ("lr=fast", "lr"),
        ("lr=-1", "lr"),
        ("momentum=1", "momentum"),
    ]:
        assert named in cli.refuses("split", program, "--optimizer", wrong, status=2).split("--optimizer")[1]
    forward = cli.write("f.pir", "%x = input : f32[]\noutput(%x)\n")
    assert "minimize" in cli.refuses("split", forward, "--optimizer", "lr=1", status=2)


def step(cli, config, *layout):
    write_data(cli.folder)
    losses = cli.losses(write_config(cli.folder, config), *STEP, *layout, "--save", "saved")
    return losses, load_file(cli.folder / "saved")


def assert_close(got, wanted, tolerance):
    assert got[0] == pytest.approx(wanted[0], rel=tolerance, abs=0)
    assert got[1].keys() == wanted[1].keys()
    for name, tensor in wanted[1].items():
        np.testing.assert_allclose(got[1][name], tensor, atol=tolerance, rtol=0, err_msg=name)


@pytest.mark.parametrize("config", [DROPPING, *map(CONFIGS.get, ["llama-odd", "qwen3", "mixtral-balanced"])])
def test_every_way_to_divide_a_model_gives_its_step(cli, config):
    alone = step(cli, config, "--micro-batches", 4)
    for layout in [
        "--tp 2 --micro-batches 4 --sequence-parallel",
        "--tp 2 --dp 2 --pp 2 --micro-batches 2 --sequence-parallel --selective-recompute --zero 1",
        "--dp 4 --ep 1 --zero 1",
        "--dp 4 --ep 4",
        "--dp 4 --ep 2 --tp 2",
    ]:
        assert_close(step(cli, config, *layout.split()), alone, 2e-5)
    mesh = ["--tp", 2, "--micro-batches", 4, "--sequence-parallel", "--precision", "bf16"]
    rounded = step(cli, config, *mesh)
    assert rounded[0] != alone[0] and rounded[0] == pytest.approx(alone[0], rel=0.01)
    for layout in [
        "--pp 2 --schedule zbv --selective-recompute",
        "--pp 3 --schedule zbh1",
        "--pp 2 --recompute",
    ]:
        assert_close(step(cli, config, *mesh, *layout.split()), rounded, 0)
    assert_close(step(cli, config, "--micro-batches", 4, "--pp", 2, "--selective-recompute"), alone, 0)


@pytest.mark.parametrize("config", [DROPPING | {"n_positions": 512}, CONFIGS["llama"]])
def test_each_saving_of_memory_saves_some(cli, config):
    def peak(*flags):
        layout = ["--tp", 2, "--micro-batches", 8, "--schedule", "fthenb", "--sequence", 512, *flags]
        return cli.json("split", write_config(cli.folder, config), *layout)["ranks"][0]["peak_bytes"]

    assert peak("--sequence-parallel") < 0.95 * peak()
    assert peak("--selective-recompute") < 0.85 * peak()
    assert peak("--sequence-parallel", "--selective-recompute") < 0.85 * peak("--sequence-parallel")


def test_groups_of_replicas_share_the_experts_out(cli):
    write_data(cli.folder)
    config = write_config(cli.folder, CONFIGS["mixtral"])
    flags = [config, "--sequence", 12, "--optimizer", "lr=0.01,clip_norm=0.1,eps=0.01"]
    data = ["--data", "data", "--threads", 1]
    wanted = cli.losses(*flags, *data, "--micro-batches", 8, "--steps", 8)
    got = []
    for layout in [
        "--dp 8 --ep 4 --zero 1",
        "--dp 8 --ep 2 --zero 1 --pp 2",
        "--dp 8 --ep 2",
        "--dp 8 --ep 1",
    ]:
        cli("split", *flags, *layout.split(), "-o", "plan")
        got += cli.losses("plan", *data, "--steps", len(got) + 2, "--checkpoint", "kept", "--resume", "kept")
    assert got == pytest.approx(wanted, rel=1e-5)
    plan = cli("split", *flags, "--dp", 4, "--ep", 2).stdout
    wrong = re.sub(r'(sum_replicas\([^)]*\) {over = )\\"edp\\", ranks = 2', r'\1\\"dp\\", ranks = 4', plan)
    assert "not summed over edp" in cli.refuses("verify", cli.write("wrong", wrong))
    assert "must divide --dp" in cli.refuses("split", *flags, "--dp", 4, "--ep", 3, status=2)


def test_experts_drop_tokens_only_when_told_to(cli):
    def loss(*flags):
        return step(cli, CONFIGS["mixtral"], "--micro-batches", 4, *flags)[0][0]

    assert loss() == loss("--capacity-factor", 2) != loss("--capacity-factor", 0.3)


@pytest.mark.parametrize("name", ["gpt2", "mixtral"])
def test_a_folder_serves_every_command(cli, name):
    write_data(cli.folder)
    cli("run", write_config(cli.folder, CONFIGS[name]), *STEP, "--seed", 7, "--save", "model/")
    flags = ["--sequence", 12, "--optimizer", "lr=0.01"]
    data = ["--data", "data", "--threads", 1]
    wanted = cli.losses("model", *flags, *data, "--micro-batches", 2, "--steps", 4)
    cli("profile", "model", *flags, "--seconds", 0.01, "-o", "costs")
    cli(
        "split",
        "model",
        *flags,
        "--pp",
        2,
        "--dp",
        2,
        "--tp",
        2,
        "--zero",
        1,
        "--costs",
        "costs",
        "-o",
        "plan",
    )
    first = cli.losses("plan", *data, "--steps", 2, "--checkpoint", "kept", "--save", "tuned/")
    cli("reshard", "kept", "kept.safetensors")
    saved = (cli.folder / "tuned" / "model.safetensors").read_bytes()
    assert (cli.folder / "kept.safetensors").read_bytes() == saved
    assert json.loads((cli.folder / "tuned" / "config.json").read_text()) == CONFIGS[name]
    rest = cli.losses("model", *flags, *data, "--micro-batches", 2, "--steps", 4, "--resume", "kept")
    assert first + rest == pytest.approx(wanted, rel=1e-4)
    evaluated = cli.losses("plan", *data, "--evaluate")[-1]
    cli("opt", "model", *flags, "-o", "model.pir")
    assert cli.losses("model.pir", *data, "--weights", "model", "--evaluate")[-1] == pytest.approx(evaluated)
    shutil.rmtree(cli.folder / "model")
    assert "--weights" in cli.refuses("run", "plan", *data)


@pytest.mark.parametrize(
    "marks",
    [
        ['stored_in = "w", stored_from = 1'],
        ['stored_in = "w"', 'stored_in = "w"'],
        ['stored_in = "w*"', 'stored_in = "w0"'],
    ],
)
def test_parameters_must_make_up_their_stored_tensor(cli, marks):
    text = "".join(f"%p{i} = param {{{mark}}} : f32[2, 2]\noutput(%p{i})\n" for i, mark in enumerate(marks))
    assert "stored_in" in cli.refuses("run", cli.write("p.pir", text), "--steps", 1)
