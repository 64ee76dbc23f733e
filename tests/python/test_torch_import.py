"""from_torch against PyTorch itself: the same losses, and the same weights after training."""

import copy
import re
import sys

import pytest
from harness import ROOT
from python_harness import output_of, thorough, unsanitized

import pipesplit

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = unsanitized


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def train_in_torch(model, optimizer, data, rows, steps, loss=None):
    losses = []
    for step in range(steps):
        batch = {name: x[(torch.arange(rows) + step * rows) % len(x)] for name, x in data.items()}
        target = batch.pop("target", None)
        value = loss(model(**batch), target) if loss else model(**batch).loss
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return losses


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5, weight_decay=0.01)


def check_training(model, data, loss=None, optimizer=sgd, steps=3, pp=2, **options):
    """Two micro-batches of two rows a step. Returns the program's text."""
    peer = copy.deepcopy(model)
    example = {name: x[:2] for name, x in data.items()}
    target = example.pop("target", None)
    program, weights = pipesplit.from_torch(
        model, example, optimizer=optimizer(model), loss=loss, target=target, **options
    )
    result = pipesplit.run(pipesplit.split(program, pp, 2), data, weights, steps=steps)
    assert result.losses == pytest.approx(
        train_in_torch(peer, optimizer(peer), data, 4, steps, loss), rel=1e-5
    )
    model.load_state_dict(result.state_dict())
    torch.testing.assert_close(model.state_dict(), peer.state_dict(), rtol=1e-3, atol=2e-5)
    return program.text


def language_model(kind, **settings):
    transformers = pytest.importorskip("transformers")
    common = {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2, **settings}
    if kind == "gpt2":
        config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, n_positions=12, **common)
    else:
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
        config = transformers.AutoConfig.for_model(
            kind, num_attention_heads=4, num_key_value_heads=2, **sizes, **common
        )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def sentences(padded):
    ids = torch.randint(0, 50, (8, 7))
    if not padded:
        return {"input_ids": ids, "labels": ids}
    mask = torch.ones_like(ids)
    mask[0, :3] = mask[3, 4:] = mask[6, 6:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def ops_in(text):
    return set(re.findall(r"= (\w+)\(", text))


@pytest.mark.parametrize(
    ("kind", "layers"), [("gpt2", {"gelu", "layer_norm"}), ("llama", {"rms_norm", "swiglu", "rotary"})]
)
def test_a_language_model_trains_on_our_layers(kind, layers):
    ops = ops_in(check_training(language_model(kind), sentences(False), steps=5))
    assert layers | {"attention"} <= ops and not ops & {"pow", "tanh", "softmax", "masked_fill"}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),
        ("llama", {"pad_token_id": 3, "tie_word_embeddings": True}),
        pytest.param(
            "gpt2", {"attn_implementation": "eager", "scale_attn_by_inverse_layer_idx": True}, marks=thorough
        ),
        pytest.param("llama", {"attn_implementation": "eager"}, marks=thorough),
        pytest.param("mistral", {"sliding_window": 3}, marks=thorough),
        pytest.param("qwen2", {}, marks=thorough),
        pytest.param("qwen3", {"head_dim": 4}, marks=thorough),
        pytest.param("gemma", {"head_dim": 4}, marks=thorough),
    ],
)
def test_padding_masks_are_inputs(kind, settings):
    check_training(language_model(kind, **settings), sentences(True))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_bf16_gradients_are_as_close_to_float64_as_autocasts(kind):
    model, data = language_model(kind), sentences(True)
    for x in model.parameters():
        x.data += 0.1 * torch.randn_like(x)
    exact = copy.deepcopy(model).double()
    exact(**data).loss.backward()
    program, weights = pipesplit.from_torch(model, data, optimizer="sgd", lr=1024)
    after = pipesplit.run(pipesplit.split(program, 2, precision="bf16"), data, weights).state_dict()
    with torch.autocast("cpu", torch.bfloat16):
        model(**data).loss.backward()
    pairs = list(zip(model.named_parameters(), exact.parameters(), strict=True))
    ours = sum(((x - after[name]) / 1024 - y.grad).square().sum() for (name, x), y in pairs).sqrt()
    assert ours < 1.5 * sum((x.grad - y.grad).square().sum() for (_, x), y in pairs).sqrt()


def test_dropout_does_not_depend_on_the_split():
    data = sentences(False)
    example = {name: x[:2] for name, x in data.items()}
    program, weights = pipesplit.from_torch(
        language_model("gpt2").train(), example, optimizer="adamw", lr=0.01
    )
    losses = [
        pipesplit.run(pipesplit.split(program, pp, 2), data, weights, seed=seed).losses
        for pp, seed in ((1, 0), (3, 0), (1, 1))
    ]
    assert (program.text.count("= dropout("), program.text.count("dropout = 0.1")) == (5, 2)
    assert losses[0] == losses[1] != losses[2]


def test_an_mlp_trains_with_groups_frozen_parts_and_marks():
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(6, 8), nn.ReLU(True), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 3)
    )
    model[3].bias.requires_grad_(False)

    def adamw(model):
        groups = [{"params": model[1].parameters(), "weight_decay": 0.3}, {"params": model[3].parameters()}]
        return torch.optim.AdamW(groups, lr=0.01, betas=(0.8, 0.9))

    data = {"input": torch.randn(8, 2, 3), "target": torch.randint(0, 3, (8,))}
    text = check_training(model, data, F.cross_entropy, adamw, split_at=["3"])
    assert re.search(r"%3\.linear = .*stage = 1", text)


@pytest.mark.parametrize("masked", [False, True])
def test_a_transformer_encoder_trains(masked):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu" if masked else "relu", batch_first=True)
    data = {"src": torch.randn(8, 5, 8), "target": torch.randn(8, 5, 8)}
    if masked:
        data["src_key_padding_mask"] = torch.arange(5) > torch.randint(0, 5, (8, 1))
    check_training(nn.TransformerEncoder(layer, 2), data, F.mse_loss)


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, nn.Parameter(torch.randn(4, 6))

    def forward(self, x):
        return self.function(x * self.w)


def without_gradient(h):
    with torch.no_grad():
        factor = h.tanh()
    return h * factor + h.detach() * h


def in_place(h):
    y = h + 1
    y *= h
    return y.masked_fill_(h > 0, 2).add_(h, alpha=3)


def through_views(h):
    shifted = h.new_zeros(h.shape)
    earlier = shifted[:, 1]
    shifted[:, 1:, :-2] = h[:, :-1, 2:]
    shifted[..., -1] = 3
    shifted.transpose(1, 2)[:, 0].add_(h[..., 1])
    return shifted + earlier[:, None]


def ranks(h):
    return h.argsort(dim=-1, stable=True)


def indexed(h):
    rows, places = torch.arange(len(h))[:, None], ranks(h)[:, 0, :4]
    return (
        h[rows, :, places - 6] + h[rows, places % 4, places][..., None] + ranks(h)[rows, 1, places][:, None]
    )


def written_at_indices(h):
    rows, places = torch.arange(len(h))[:, None], ranks(h)[..., :2]
    y = h.scatter(-1, places, 2.0) + torch.zeros_like(h).scatter(-1, places, h[..., :2] ** 2)
    y[rows, :, places[:, 0]] = h[:, :2, :4]
    y[h > 1] = 0.5
    return y.index_add(1, torch.tensor([0, 0]), h[:, 2:]).index_copy(2, torch.tensor([4]), h[..., :1])


FORMULAS = {
    "shapes": lambda h: (
        h.permute(0, 2, 1).flatten(1).unflatten(1, (2, 12)).mT.unsqueeze(-1).repeat(1, 1, 2, 3)
    ),
    "slices": lambda h: torch.cat([h[:, 1:, 1::2], h[:, :-1, -3:], h[:, 0:0, :3], h[:, None, -1, ::2]], 1),
    "pieces": lambda h: (
        torch.stack(h.chunk(2, -1), -1).sum(-1) * h.split([1, 5], 2)[0] + h.unbind(1)[2][:, None, :3]
    ),
    "pad": lambda h: F.pad(h, (2, -1, 0, 1), value=0.5),
    "arithmetic": lambda h: (
        (2 - h) / (h.square() + 1).sqrt() - h.abs().add(1).log() + (-h).exp().reciprocal() / 3
    ),
    "choices": lambda h: torch.where((h > 0.2) & ~(h >= 1) | (h < -1), h.sigmoid(), F.leaky_relu(h)).where(
        h != 0, 1
    ),
    "counts": lambda h: (
        h * (h > 0).sum(1, keepdim=True) * (h > 1).any(-1, True)
        + (h > -1).all(1, True) * h.mean((1, 2), True)
    ),
    "products": lambda h: torch.baddbmm(h[..., :4], h, h.transpose(1, 2), beta=2, alpha=0.5).softmax(1) @ h,
    "norms": lambda h: (
        F.layer_norm(h, (4, 6)) + F.rms_norm(h, (6,)) + h / (h * h).mean(-1, True).add(0.1).sqrt()
    ),
    "gelu": lambda h: h * 0.5 * (1 + torch.erf(h / 2**0.5)) + h * h.sigmoid(),
    "nearly gelu": lambda h: h * 0.5 * (1 + torch.erf(h / 1.41)) + h * (1.702 * h).sigmoid(),
    "attention": lambda h: F.scaled_dot_product_attention(
        h.view(-1, 4, 3, 2),
        h[:, :2].reshape(-1, 2, 3, 2),
        h[:, 2:].reshape(-1, 2, 3, 2),
        is_causal=True,
        scale=0.3,
        enable_gqa=True,
    ),
    "no gradient": without_gradient,
    "in place": in_place,
    "writes through views": through_views,
    "indices": indexed,
    "writes at indices": written_at_indices,
    "writes to one place": lambda h: h.scatter(-1, ranks(h)[..., :4] // 3, h[..., :4] ** 2),
    "spelled by torch": lambda h: (
        torch.einsum("bij,bkj->bik", h, h).sum(-1, True)
        + F.mish(h).roll(2, -1)
        + F.smooth_l1_loss(h, -h, reduction="none")
    ),
    "sorting": lambda h: (
        h.sort(descending=True)[0] * (ranks(h) % 4 + (ranks(h) - 3) * 10**15 // 7 % 5)
        + F.one_hot(h.argmax(-1), 6)
    ),
    "convolutions": lambda h: (
        F.conv1d(h, torch.linspace(-1, 1, 24).view(4, 2, 3), torch.arange(4.0), 2, 2, 2, 2).sum(-1, True)
        + F.conv2d(h[:, None], torch.linspace(-1, 1, 6).view(1, 1, 3, 2), padding=(1, 0))[:, 0]
    ),
    "soft functions": lambda h: (
        F.softplus(30 * h, 2) + F.logsigmoid(h) + (h * h).log1p() + F.normalize(h, dim=1)
    ),
    "losses of each row": lambda h: (
        F.cross_entropy(
            h, h.argmin(1), torch.arange(1.0, 5), ignore_index=2, reduction="none", label_smoothing=0.2
        )
        + F.cross_entropy(h, (2 * h).softmax(1), reduction="none", label_smoothing=0.1)
        + F.nll_loss(h, h.argmax(1), reduction="none")
        + F.binary_cross_entropy_with_logits(h, h.sigmoid() / 2, reduction="none").sum(1)
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_ops_have_torchs_values_and_gradients(name):
    model, x = Formula(FORMULAS[name]), torch.randn(8, 4, 6)
    text = check_training(model, {"x": x, "target": torch.randn_like(model(x))}, F.mse_loss, steps=1)
    assert ({"gelu", "silu"} <= ops_in(text)) == (name == "gelu")


def test_without_an_optimizer_it_runs_forward():
    model, x = Formula(lambda h: {"a": h, "b": (h > 0, h)}), torch.randn(6, 4, 6)
    program, weights = pipesplit.from_torch(model, x[:2].numpy())
    outputs = pipesplit.run(pipesplit.split(program, 1, 3), {"x": x}, weights).outputs
    h = model(x)["a"].detach()
    torch.testing.assert_close(
        {key: torch.from_numpy(y) for key, y in outputs.items()}, {"a": h, "b.0": h > 0, "b.1": h}
    )


def written_through_a_view(h):
    h[:, ::2].mul_(2)
    return h


def test_all_unsupported_ops_are_listed_with_their_modules():
    parts = [
        nn.ConvTranspose1d(4, 4, 1),
        Formula(torch.lgamma),
        nn.ConvTranspose1d(4, 4, 1),
        nn.BatchNorm1d(4),
        Formula(written_through_a_view),
    ]
    model = nn.Sequential(*parts, Formula(lambda h: h + torch.randn(6)))
    with pytest.raises(pipesplit.UnsupportedOps, match="aten.conv_transpose1d.default, in 0, 2") as raised:
        pipesplit.from_torch(model, torch.randn(2, 4, 6))
    assert {op.split(".")[1] for op in raised.value.ops} == {
        "conv_transpose1d",
        "lgamma",
        "add_",
        "batch_norm",
        "mul_",
        "randn",
    }
    assert model[3].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda m: {"optimizer": "sgd"}, "no loss"),
        (lambda m: {"lr": 1}, "needs `optimizer`"),
        (lambda m: {"split_at": ["nowhere"]}, "nowhere"),
        (lambda m: {"optimizer": torch.optim.RMSprop(m.parameters())}, "RMSprop"),
        (lambda m: {"optimizer": torch.optim.Adam(m.parameters(), weight_decay=1)}, "without weight decay"),
        (lambda m: {"optimizer": sgd(nn.Linear(1, 1))}, "not this model's"),
        (lambda m: m.half() and {}, "float"),
    ],
)
def test_what_cannot_be_matched_is_refused(options, cause):
    model = nn.Linear(2, 2)
    with pytest.raises((ValueError, TypeError, pipesplit.Error), match=cause):
        pipesplit.from_torch(model, torch.randn(2, 2), **options(model))


def assert_close_losses(ours, theirs):
    print(
        "largest relative difference:", max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)), ours
    )
    assert len(ours) == 5 and ours == pytest.approx(theirs, rel=1e-4)


@thorough
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "llama"])
def test_the_example_fine_tunes_as_torch_does(name, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    except OSError as cause:
        pytest.skip(f"cannot download distilgpt2: {cause}")
    if name == "llama":
        name = tmp_path
        sizes = {
            "hidden_size": 64,
            "intermediate_size": 176,
            "num_hidden_layers": 4,
            "vocab_size": len(tokenizer),
        }
        config = transformers.LlamaConfig(num_attention_heads=8, num_key_value_heads=2, **sizes)
        transformers.LlamaForCausalLM(config).save_pretrained(name)
        tokenizer.save_pretrained(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    script = ROOT / "examples" / "finetune_distilgpt2.py"
    printed = output_of(
        sys.executable, script, ROOT / "LICENSE", "--model", name, "--steps", 5, "--no-dropout"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    rows = torch.tensor(tokenizer((ROOT / "LICENSE").read_text())["input_ids"]).unfold(0, 64, 64)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    theirs = train_in_torch(model, optimizer, {"input_ids": rows, "labels": rows}, 4, 5)
    assert_close_losses([float(loss) for loss in re.findall(r"loss (\S+)", printed)], theirs)


def test_the_examples_of_the_manual():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "pytorch.md").read_text(), re.S)
    assert len(blocks) == 3
    for block in blocks:
        exec(block, {})
