"""A Trainer that recomputes holds less, and gives the same bits."""

import contextlib
import copy
import json

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402

import pipesplit  # noqa: E402


class Model(nn.Module):
    def __init__(self, reentrant, *more):
        super().__init__()
        torch.manual_seed(0)
        self.reentrant, self.first = reentrant, nn.Linear(8, 8)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(8, 64), *(make(64) for make in more), nn.GELU(), nn.Dropout(), nn.Linear(64, 8)
            )
            for _ in range(6)
        )

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            x = x + (
                layer(x) if self.reentrant is None else checkpoint(layer, x, use_reentrant=self.reentrant)
            )
        return x.square().mean()


def train(model, **options):
    """The state after two steps, and the first rank's planned peak."""
    trainer = pipesplit.Trainer(
        model, torch.optim.SGD(model.parameters(), 0.1), **{"pp": 2, "micro_batches": 4} | options
    )
    for step in range(2):
        trainer.step({"x": torch.randn(1024, 8, generator=torch.Generator().manual_seed(step))})
    return trainer.state_dict(), json.loads(trainer.plan.to_json())["ranks"][0]["peak_bytes"]


@pytest.mark.parametrize("engine", ["torch", "native"])
@pytest.mark.parametrize(("reentrant", "recompute"), [(None, True), (False, False), (True, False)])
def test_it_holds_less(engine, reentrant, recompute):
    expected, plain = train(Model(None), engine=engine, schedule="1f1b")
    found, peak = train(Model(reentrant), engine=engine, recompute=recompute)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert peak < (0.45 if engine == "torch" and not recompute else 0.75) * plain


@pytest.mark.parametrize(("pp", "schedule"), [(1, "1f1b"), (3, "zbh1"), (2, "zbv"), (2, "interleaved")])
@pytest.mark.parametrize("reentrant", [None, False])
def test_statistics_move_once_in_any_schedule(pp, schedule, reentrant):
    expected, _ = train(Model(None, nn.BatchNorm1d), schedule="1f1b")
    found, _ = train(Model(reentrant, nn.BatchNorm1d), pp=pp, schedule=schedule, recompute=True)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_checkpoint_of_its_own_is_refused_where_it_would_draw_anew():
    class Again(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.state = torch.get_rng_state()
            return torch.dropout(x, 0.5, True)

        @staticmethod
        def backward(context, gradient):
            with torch.random.fork_rng([]):
                torch.set_rng_state(context.state)
                return torch.dropout(gradient, 0.5, True)

    model = Model(None)
    model.first.register_forward_hook(lambda _module, _given, x: Again.apply(x))
    with pytest.raises(pipesplit.Error, match="sets torch's random generator"):
        train(model)


class Odd(nn.Module):
    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.middle, self.a, self.b, self.c = middle, nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)
        self.register_buffer("moments", torch.ones(2, 8))

    def forward(self, x, y):
        h = self.a(x)
        return nn.functional.cross_entropy(self.c(self.middle(self, h) + h), y)


def with_contexts(make):
    return lambda m, h: checkpoint(m.b, h, use_reentrant=False, context_fn=make)


MIDDLES = {
    "statistics of any name": lambda m, h: nn.functional.batch_norm(
        m.b(h), m.moments[0], m.moments[1], training=True
    ),
    "a context": with_contexts(lambda: (torch.no_grad(), contextlib.nullcontext())),
    "a selective checkpoint": with_contexts(lambda: create_selective_checkpoint_contexts([])),
    "a result in a list": lambda m, h: sum(checkpoint(lambda x: (x * x, [m.b(x)]), h, use_reentrant=True)[1]),
    "results in a tuple": lambda m, h: sum(checkpoint(lambda x: (x * x, m.b(x)), h, use_reentrant=True)),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_odd_parts_train_as_in_torch(name):
    model, given = (
        Odd(MIDDLES[name]),
        {"x": torch.randn(16, 8), "y": torch.randint(8, (16,), dtype=torch.uint8)},
    )
    oracle = copy.deepcopy(model)
    oracle(**given).backward()
    torch.optim.SGD(oracle.parameters(), 0.1).step()
    trainer = pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 0.1), 2, recompute=True)
    trainer.step(given)
    torch.testing.assert_close(trainer.state_dict(), dict(oracle.state_dict()))


@pytest.mark.parametrize(
    ("engine", "middle"),
    [
        ("native", lambda _, h: torch.manual_seed(1) and nn.functional.dropout(h)),
        ("torch", lambda _, h, own=torch.default_generator: own.manual_seed(1) and nn.functional.dropout(h)),
        ("torch", lambda _, h: h * torch.rand(8, generator=torch.Generator())),
    ],
)
def test_a_generator_that_the_model_steers_is_refused(engine, middle):
    model = Odd(middle)
    trainer = pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 0.1), engine=engine)
    with pytest.raises(pipesplit.Error, match="(?i)generator"):
        trainer.step({"x": torch.randn(16, 8), "y": torch.randint(8, (16,))})
