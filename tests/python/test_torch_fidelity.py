"""from_torch trains as torch does on the whole batch, or refuses and names the cause."""

import copy
import random

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import pipesplit  # noqa: E402

ROWS, PARTS = 6, 3


class Model(nn.Module):
    def __init__(self, middle=None, loss=None, table=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.inner, self.down = nn.Linear(4, 5), nn.Linear(5, 5), nn.Linear(5, 3)
        self.weighting = nn.Parameter(torch.tensor(0.3))
        self.register_buffer("table", table * torch.arange(5.0) / 5, persistent=False)
        self.middle = middle or (lambda model, h: model.inner(h))
        self.loss = loss or (lambda _, z, y: functional.cross_entropy(z, y))
        self.calls = 0

    def forward(self, x, y):
        h = self.up(x).tanh() + self.table
        return self.loss(self, self.down(h + self.middle(self, h)), y)


def batch():
    """The second micro-batch has no label, and the third has one."""
    x = torch.randn(ROWS, 4, generator=torch.Generator().manual_seed(1))
    return {"x": x, "y": torch.tensor([0, 2, -100, -100, 1, -100])}


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5, weight_decay=0.01)


def imported(model, optimizer=None, **options):
    example = {name: x[: ROWS // PARTS] for name, x in batch().items()}
    return pipesplit.from_torch(model, example, optimizer=optimizer or sgd(model), **options)


def assert_trains_as_torch(model, **layout):
    program, weights = imported(model)
    plan = pipesplit.split(program, **(layout or {"pp": 2, "micro_batches": PARTS}))
    result = pipesplit.run(plan, batch(), weights, steps=2)
    optimizer, losses = sgd(model), []
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(**batch())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert result.losses == pytest.approx(losses, rel=1e-5)
    torch.testing.assert_close(result.state_dict(), dict(model.state_dict()))
    evaluated = pipesplit.run(plan, batch(), result.weights, evaluate=True)
    assert evaluated.losses == pytest.approx([model(**batch()).item()], rel=1e-5)


def masked(z, y):
    return (z.square().sum(1) * (y >= 0)).sum(), (y >= 0).sum()


LOSSES = {
    "auxiliary": lambda _, z, y: functional.cross_entropy(z, y) - z.square().mean() / 8,
    "scaled": lambda _, z, y: 3 * functional.cross_entropy(z, y),
    "masked": lambda _, z, y: masked(z, y)[0] / masked(z, y)[1],
    "masked with epsilon": lambda _, z, y: masked(z, y)[0] / (masked(z, y)[1] + 1e-8),
    "reciprocal": lambda _, z, y: 1 / masked(z, y)[1] * masked(z, y)[0] + functional.cross_entropy(z, y),
    "learnt weight": lambda m, z, y: m.weighting.exp() * functional.cross_entropy(z, y) - m.weighting,
    "sum": lambda _, z, y: functional.cross_entropy(z, y, reduction="sum"),
    "sum over its rows": lambda _, z, y: z.square().sum() / len(z),
    "sum of means": lambda _, z, y: z.square().mean(0).sum() + 0.5 * z.sum(),
    "stacked": lambda _, z, y: torch.stack([functional.cross_entropy(z, y), z.sum(), z.mean()]).mean(),
    "divided first": lambda _, z, y: (z[:, 0] * ((y >= 0) / (y >= 0).sum())).sum(),
    "by the mask's mean": lambda _, z, y: (z[:, 0] * (y >= 0) / (y >= 0).float().mean()).mean(),
    "clamped": lambda _, z, y: masked(z, y)[0] / masked(z, y)[1].clamp(min=1) + z.mean(),
    "guarded": lambda _, z, y: torch.where(masked(z, y)[1] > 0, masked(z, y)[0] / masked(z, y)[1], 0.0),
    "the rest": lambda _, z, y: masked(z, y)[0] / (len(y) - (y < 0).sum()),
    "zero on the example": lambda _, z, y: functional.cross_entropy(z, y) + (z[:, 0] * (y < 0)).sum(),
    "sum and penalty": lambda m, z, y: 0.1 * z.square().sum() + m.up.weight.square().sum(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_step_is_one_pass_over_the_batch(name):
    assert_trains_as_torch(Model(loss=LOSSES[name]))


@pytest.mark.parametrize("name", ["auxiliary", "sum of means"])
def test_terms_are_counted_over_replicas(name):
    assert_trains_as_torch(Model(loss=LOSSES[name]), pp=2, dp=PARTS, micro_batches=1)


@pytest.mark.parametrize(
    "loss",
    [
        lambda _, z, y: masked(z, y)[0] / (masked(z, y)[1] + 1),
        lambda _, z, y: masked(z, y)[0] / (y >= 0).float().mean(),
    ],
)
def test_a_count_that_does_not_add_up_is_refused(loss):
    with pytest.raises(pipesplit.Error, match="sum"):
        imported(Model(loss=loss))


ALONG_AXES = {
    "topk": lambda h: h.topk(3, 1).values.sum(1, keepdim=True) * h.topk(1, 1, largest=False).indices,
    "max": lambda h: h.max(1, keepdim=True).values + h.min(1, keepdim=True).values * h.argmax(1, True),
    "amax with ties": lambda h: torch.cat([h, h], 1).amax(1, keepdim=True) + h.relu().amin(1, keepdim=True),
    "maximum": lambda h: torch.maximum(h, h.sin()) + torch.min(h.cos(), h) + torch.max(h, h),
    "clamp": lambda h: h.clamp(-0.2, 0.6) + h.clamp(min=h.tanh()),
    "logsumexp": lambda h: h.logsumexp(1, keepdim=True) + h.log_softmax(-1),
    "cumsum": lambda h: h.cumsum(1) * (h > 0).cumsum(-1),
    "gather": lambda h: h.gather(1, (h > 0.3).long() * 4),
    "scatter_add": lambda h: h.scatter_add(1, (h > 0.3).long()[:, :3], h[:, 2:] ** 2),
}


@pytest.mark.parametrize("name", ALONG_AXES)
def test_ops_along_axes(name):
    assert_trains_as_torch(Model(lambda model, h: ALONG_AXES[name](model.inner(h))))


def function_with(backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return 2 * x

        @staticmethod
        def backward(_, gradient):
            return backward(gradient)

    return lambda model, h: Custom.apply(model.inner(h))


def under(mode):
    def middle(model, h):
        with mode():
            return model.inner(h)

    return middle


def hooked(model, h):
    h = model.inner(h)
    h.register_hook(lambda gradient: gradient.clamp(-100, 100))
    return h


def assigning(model, h):
    model.table = model.table + 1
    return model.inner(h)


def counting(model, h):
    model.calls += 1
    return model.inner(h) * (model.calls > 1000)


def knowing(model, h):
    return model.inner(h) * (2 if torch.compiler.is_compiling() else 1)


@pytest.mark.parametrize(
    "middle",
    [
        function_with(lambda gradient: 2 * gradient),
        under(torch.no_grad),
        lambda model, h: checkpoint(model.inner, h, use_reentrant=False),
    ],
    ids=["a true backward", "no_grad", "checkpoint"],
)
def test_what_export_keeps_is_imported(middle):
    assert_trains_as_torch(Model(middle))


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (function_with(lambda gradient: gradient), "autograd.Function Custom"),
        (function_with(lambda gradient: 2 * gradient.clamp(-10, 10)), "autograd.Function Custom"),
        (hooked, "hook"),
        (function_with(lambda gradient: 2.01 * gradient), "autograd.Function Custom"),
        (lambda model, h: model.inner(h) if random.random() < 1 else h, "random generator"),
        (under(torch.inference_mode), "inference_mode"),
        (lambda model, h: checkpoint(model.inner, h, use_reentrant=True), "reentrant"),
        (assigning, "buffer table"),
        (counting, "changes calls"),
        (knowing, "its loss is"),
    ],
)
def test_what_export_changes_is_refused(middle, cause):
    with pytest.raises(pipesplit.Error, match=cause):
        imported(Model(middle))


@pytest.mark.parametrize(
    "attach",
    [
        lambda model, _: model.up.bias.register_hook(lambda gradient: -gradient),
        lambda model, _: model.up.bias.register_post_accumulate_grad_hook(lambda p: None),
        lambda model, _: model.inner.register_full_backward_pre_hook(lambda *_: None),
        lambda _, optimizer: optimizer.register_step_post_hook(lambda *_: None),
    ],
)
def test_hooks_are_refused(attach):
    model = Model()
    optimizer = sgd(model)
    attach(model, optimizer)
    with pytest.raises(pipesplit.Error, match="hook"):
        imported(model, optimizer)


@pytest.mark.parametrize("kind", ["LinearLR", "ReduceLROnPlateau"])
def test_a_scheduler_is_refused_unless_the_rate_is_given(kind):
    model = Model()
    scheduler = getattr(torch.optim.lr_scheduler, kind)(sgd(model))
    with pytest.raises(pipesplit.Error, match="scheduler"):
        imported(model, scheduler.optimizer)
    assert "lr = 0.25" in imported(model, scheduler.optimizer, lr=0.25)[0].text


def test_importing_leaves_the_model_and_torchs_generator_alone():
    model = Model(lambda model, h: functional.dropout(model.inner(h), 0.5))
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert "dropout" in imported(model)[0].text
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(p.grad is None for p in model.parameters())


def test_a_checkpoint_with_other_constants_is_refused(tmp_path):
    def train(table, **options):
        program, weights = imported(Model(table=table))
        return pipesplit.run(pipesplit.split(program, 2, PARTS), batch(), weights, **options).losses

    train(1, steps=1, checkpoint=tmp_path / "kept")
    assert train(1, steps=2, resume=tmp_path / "kept") == train(1, steps=2)[1:]
    with pytest.raises(pipesplit.Error, match="constant %folded"):
        train(2, steps=2, resume=tmp_path / "kept")


def train_after_frozen_stage(rank, store):
    from torch.distributed.pipelining import PipelineStage

    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4))
    whole, x = copy.deepcopy(layers), torch.randn(ROWS, 4)
    functional.mse_loss(whole(x), x).backward()
    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    stage = PipelineStage(layers[rank], rank, 2, torch.device("cpu"))
    schedule = pipesplit.torch_schedule(stage, PARTS, functional.mse_loss, schedule="zbh1")
    schedule.step(x) if rank == 0 else schedule.step(target=x)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    torch.testing.assert_close(layers[rank].weight.grad, whole[rank].weight.grad)


def test_torch_schedule_trains_after_a_frozen_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_after_frozen_stage, (tmp_path / "store",), nprocs=2)
