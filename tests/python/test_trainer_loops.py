"""What a loop may do round a Trainer: odd losses, changes between steps, and saving after them."""

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn.functional import mse_loss  # noqa: E402

import pipesplit  # noqa: E402

ENGINES = pytest.mark.parametrize("engine", ["torch", "native"])


def mlp(*more):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), *more, nn.Linear(8, 4))


def batch(step=0):
    return torch.randn(8, 10, generator=torch.Generator().manual_seed(step)).split([6, 4], 1)


def assert_trains_as_torch(engine, setup):
    """`setup(model)` gives the loss, what the loop does after its first step, and any further parameters."""
    ends = []
    for is_plain in (True, False):
        model = mlp()
        loss, change, *others = setup(model)
        trained = [*model.parameters(), *others]
        optimizer = torch.optim.SGD(trained, 0.05)
        trainer = pipesplit.Trainer(model, optimizer, 2, 2, engine, loss=loss, schedule="1f1b")
        for step in range(2):
            x, y = batch(step)
            if is_plain:
                optimizer.zero_grad()
                loss(model(x), y).backward()
                optimizer.step()
            else:
                trainer.step((x, y))
            if change and not step:
                change()
        ends.append(trained)
    torch.testing.assert_close(*ends)


LOSSES = {
    "sum over the rows only": lambda z, y: ((z - y) ** 2).sum(0).mean(),
    "mean times the rows": lambda z, y: mse_loss(z, y) * len(z),
    "count of outputs": lambda z, y: (z - y).relu().sum() / ((z > y).sum() + 1e-8),
    "count kept from 0": lambda z, y: (
        (z * z * (y > 1.5)).sum() / torch.maximum((y > 1.5).sum(), torch.tensor(1))
    ),
}


@ENGINES
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_the_whole_batchs(engine, name):
    assert_trains_as_torch(engine, lambda _: (LOSSES[name], None))


@pytest.mark.parametrize(
    "mean", [lambda x, y: x[y > 0].mean(), lambda x, y: x.where(y > 0, torch.nan).nanmean()]
)
def test_a_mean_over_what_the_data_selects(mean):
    assert_trains_as_torch("torch", lambda _: (lambda z, y: mean((z - y) ** 2, y), None))


def test_a_sum_that_the_trace_cannot_weigh_is_refused():
    with pytest.raises(pipesplit.Error, match="grows with the batch's rows"):
        assert_trains_as_torch("torch", lambda _: (lambda z, y: z.square().nansum() + mse_loss(z, y), None))


def annealed_weight(_):
    weights = {"penalty": 0.0}
    return lambda z, y: mse_loss(z, y) + weights["penalty"] * z.abs().mean(), lambda: weights.update(
        penalty=1.0
    )


def penalty_on_kept_parameters(model):
    kept = list(model.parameters())
    return lambda z, y: mse_loss(z, y) + 0.1 * sum(x.square().sum() for x in kept), None


def late_hook(model):
    return mse_loss, lambda: model[0].register_forward_hook(lambda _, x, y: 3 * y)


def swapped_module(model):
    return mse_loss, lambda: model.__setitem__(1, nn.Sigmoid())


@ENGINES
@pytest.mark.parametrize("setup", [annealed_weight, penalty_on_kept_parameters, late_hook, swapped_module])
def test_what_the_loop_holds_or_changes_is_followed(engine, setup):
    assert_trains_as_torch(engine, setup)


def test_a_parameter_outside_the_model_is_trained_and_saved(tmp_path):
    def tempered(_):
        temperature = nn.Parameter(torch.tensor(2.0))
        return lambda z, y: mse_loss(z * temperature, y), None, temperature

    assert_trains_as_torch("torch", tempered)
    with pytest.raises(pipesplit.Error, match="not the model's"):
        assert_trains_as_torch("native", tempered)
    (loss, _, first), (_, _, second) = tempered(None), tempered(None)
    trainer = pipesplit.Trainer(mlp(), torch.optim.SGD([first], 0.1), loss=loss)
    trainer.step(batch())
    trainer.save(tmp_path)
    pipesplit.Trainer(mlp(), torch.optim.SGD([second], 0.1), loss=loss).load(tmp_path)
    assert second == first != 2


def trainer_of(model, optimizer=torch.optim.SGD):
    return pipesplit.Trainer(model, optimizer(model.parameters(), 0.1), 2, 2, loss=mse_loss, schedule="1f1b")


def test_saving_misses_no_change(tmp_path):
    trainer = trainer_of(mlp())
    frozen = trainer.model[0].requires_grad_(False).weight
    for _ in range(2):
        frozen.data.mul_(0.5)
        trainer.step(batch())
        trainer.save(tmp_path)
    trainer.save(tmp_path)
    other = trainer_of(mlp())
    other.load(tmp_path)
    torch.testing.assert_close(other.state_dict(), trainer.state_dict(), rtol=0, atol=0)
    frozen.data.zero_()
    with pytest.raises(pipesplit.Error, match="before the model was changed"):
        trainer.save(tmp_path)
    with pytest.raises(pipesplit.Error, match="trained with SGD"):
        trainer_of(mlp(), torch.optim.AdamW).load(tmp_path)


def test_a_step_that_is_not_finite_leaves_the_buffers():
    trainer, (x, y) = trainer_of(mlp(nn.BatchNorm1d(8))), batch()
    with pytest.raises(pipesplit.Error, match="nothing was updated"):
        trainer.step((x * torch.nan, y))
    torch.testing.assert_close(trainer.state_dict(), dict(mlp(nn.BatchNorm1d(8)).state_dict()))
