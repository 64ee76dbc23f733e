"""A Hugging Face folder as a program, against transformers itself."""

import pytest
from model_configs import CONFIGS, ROWS, STEP, write_config, write_data

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")


def load(folder):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(found.values()), found
    return model


def make_model(folder, name):
    """With no bias left at zero, and no norm at one."""
    torch.manual_seed(0)
    write_config(folder, CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def check_step(cli, *layout):
    folder = cli.folder / "model"
    data = {key: torch.from_numpy(value) for key, value in write_data(cli.folder).items()}
    model = load(folder).train()
    loss = model(data["tokens"], labels=data["labels"], shift_labels=data["labels"]).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    layout = layout or ("--micro-batch-size", ROWS)
    assert cli.losses(folder, *STEP, *layout, "--save", "tuned/") == pytest.approx([loss.item()], rel=1e-5)
    torch.testing.assert_close(
        load(cli.folder / "tuned").state_dict(), model.state_dict(), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_the_loss_and_a_step_are_those_of_transformers(cli, name):
    folder = cli.folder / "model"
    make_model(folder, name).save_pretrained(folder)
    check_step(cli)
    files = [safetensors.load_file(cli.folder / part / "model.safetensors") for part in ("model", "tuned")]
    assert {k: v.shape for k, v in files[0].items()} == {k: v.shape for k, v in files[1].items()}
    write_config(folder, CONFIGS[name])  # the old spellings, and the keys that take their defaults
    check_step(cli, "--micro-batch-size", ROWS, "--tp", 2, "--pp", 2)


@pytest.mark.parametrize("name", ["gpt2", "mixtral"])
def test_shards_of_bf16_weights_on_a_mesh(cli, name):
    make_model(cli.folder / "model", name).bfloat16().save_pretrained(
        cli.folder / "model", max_shard_size="20kB"
    )
    assert (cli.folder / "model" / "model.safetensors.index.json").exists()
    check_step(cli, "--tp", 2, "--dp", 2, "--micro-batches", 2, "--sequence-parallel", "--zero", 1)


@pytest.mark.parametrize("name", ["gpt2", "llama", "mixtral"])
def test_weights_under_their_other_names(cli, name):
    model = make_model(cli.folder / "model", name)
    state = model.state_dict()  # whose experts are joined
    if name == "gpt2":
        state = model.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1, 1, 24, 24).tril()}
    if name == "llama":
        del state["model.embed_tokens.weight"]
    safetensors.save_file(state, cli.folder / "model" / "model.safetensors", {"format": "pt"})
    write_data(cli.folder)
    assert "warning" not in cli("run", "model", *STEP, "--steps", 0, "--save", "same/").stderr
    torch.testing.assert_close(load(cli.folder / "same").state_dict(), model.state_dict(), atol=0, rtol=0)
