"""Whole Paddle programs that we cut, in Paddle's own executor and in ours."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from harness import shared
from safetensors.numpy import load_file, save_file

paddle = pytest.importorskip("paddle.static") and pytest.importorskip("paddle")

from paddle import nn  # noqa: E402

from pipesplit import paddle_whole  # noqa: E402

paddle.set_flags({"FLAGS_enable_pir_in_executor_trace_run": True})  # see docs/paddle.md


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48, bias_attr=False)
        self.out, self.second = nn.Linear(16, 16, bias_attr=False), nn.LayerNorm(16)
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16, bias_attr=False)

    def forward(self, x):
        heads = [part.reshape([0, 0, 2, 8]) for part in self.qkv(self.first(x)).split(3, 2)]
        q, k, v = (part.transpose([0, 2, 1, 3]) for part in heads)
        scores = paddle.matmul(q * 8**-0.5, k, transpose_y=True) + paddle.triu(paddle.full([6, 6], -1e4), 1)
        x = x + self.out((nn.functional.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape([0, 0, 16]))
        return x + self.down(nn.functional.gelu(self.up(self.second(x))))


def gpt(rows, optimizer, tied=False, blocks=4):
    paddle.enable_static()
    paddle.seed(1)
    model = SimpleNamespace(main=paddle.static.Program(), startup=paddle.static.Program())
    with paddle.static.program_guard(model.main, model.startup), paddle.utils.unique_name.guard():
        ids, labels = (paddle.static.data(name, [rows, 6], "int64") for name in ("input0", "label0"))
        embedding, body = nn.Embedding(32, 16), nn.Sequential(*(Block() for _ in range(blocks)))
        h = nn.LayerNorm(16)(body(embedding(ids)))
        logits = (
            paddle.matmul(h, embedding.weight, transpose_y=True)
            if tied
            else nn.Linear(16, 32, bias_attr=False)(h)
        )
        loss = paddle._C_ops.cross_entropy_with_softmax(
            logits, labels.unsqueeze(-1), False, True, True, -100, -1
        )[1].mean()
        paddle._C_ops.set_persistable_value(loss, "loss")
        optimizer().minimize(loss)
    model.weights = [p.name for p in model.main.global_block().all_parameters()]
    return model


def in_paddle(model, feeds, plan=None):
    executor, losses = paddle.static.Executor(paddle.CPUPlace()), []
    with paddle.static.scope_guard(paddle.static.Scope()):
        executor.run(model.startup)
        for name, x in model.start.items():
            paddle.static.global_scope().find_var(name).get_tensor().set(x, paddle.CPUPlace())
        holders = [plan.ir_program(name) for name in plan.job_types()] if plan else [model.main]
        found = [holder.get_output_value_by_name("loss") for holder in holders]
        loss = next(value for value in found if not paddle.pir.is_fake_value(value))
        executor._set_plan(plan)
        for feed in feeds:
            losses.append(float(np.mean(executor.run(model.main, dict(feed), [loss])[0])))
    return losses


def steps_of(data, rows):
    return [
        {name: x.take(np.arange(step * rows, (step + 1) * rows), 0, mode="wrap") for name, x in data.items()}
        for step in range(3)
    ]


@pytest.mark.parametrize("schedule", ["1F1B", "ZBH1"])
def test_paddle_runs_what_we_cut_from_its_engines_program(schedule):
    case = shared("paddle/engine/whole")
    text, weights = (case / "program.txt").read_text(), load_file(case / "weights.safetensors")
    model = gpt(
        2, lambda: paddle.optimizer.AdamW(float(weights["learning_rate_0"]), epsilon=0.01, weight_decay=0.1)
    )

    def ops_of(program):
        return sorted(name for name in re.findall(r'= "([\w.]+)"', program) if "shadow" not in name)

    assert ops_of(str(model.main)) == ops_of(text)  # Paddle loads no text, so the program is made again
    model.start = {name: weights[name] for name in model.weights}
    plan = paddle_whole.rebuild(model.main, model.startup, paddle_whole.cut(model.main, 2, 4, schedule))
    losses = in_paddle(model, steps_of(load_file(case / "data.safetensors"), 8), plan)
    assert losses == pytest.approx(json.loads((case / "expected.json").read_text())["losses"], rel=1e-4)


@pytest.mark.parametrize(
    ("pp", "schedule", "chunks"), [(3, "1F1B", 1), (2, "ZBH1", 1), (2, "VPP", 2), (2, "ZBVPP", 2)]
)
def test_tied_weights_and_clipping_train_as_the_whole_batch(cli, pp, schedule, chunks):
    def build(rows):
        model = gpt(rows, lambda: paddle.optimizer.SGD(0.5, grad_clip=nn.ClipGradByGlobalNorm(0.2)), True, 2)
        parameters, random = model.main.global_block().all_parameters(), np.random.default_rng(0)
        model.start = {p.name: random.normal(0, 0.3, p.shape).astype("f4") for p in parameters}
        return model

    data = dict(zip(("input0", "label0"), np.random.default_rng(1).integers(0, 32, (2, 24, 6)), strict=True))
    expected = pytest.approx(in_paddle(build(8), steps_of(data, 8)), rel=1e-5)
    model = build(2)
    plan = paddle_whole.cut(model.main, pp, 4, schedule, chunks=chunks)
    assert (
        in_paddle(model, steps_of(data, 8), paddle_whole.rebuild(model.main, model.startup, plan)) == expected
    )

    save_file(model.start | {"learning_rate_0": np.array(0.5, "f4")}, cli.folder / "w")
    save_file(data, cli.folder / "d")
    assert cli.losses(cli.write("plan.json", plan), "--weights", "w", "--data", "d", "--steps", 3) == expected


def test_one_ranks_plan_has_paddles_own_messages():
    model = gpt(2, lambda: paddle.optimizer.SGD(0.5), blocks=2)
    plan = paddle_whole.cut(model.main, 2, 4)
    for rank, kind in [(0, "send_v2"), (1, "recv_v2")]:
        built = paddle_whole.rebuild(model.main, model.startup, plan, rank)
        assert kind in str(built.ir_program("recv_forward" if rank else "forward"))


def test_an_update_of_another_ranks_state_is_refused():
    with pytest.raises(Exception, match="asgd_.* overwrites state that is made on another rank"):
        paddle_whole.cut(gpt(2, lambda: paddle.optimizer.ASGD(0.5), blocks=2).main, 2, 4)


def guarded_loss(x):
    h = nn.Linear(4, 4)(nn.Linear(4, 4)(x).tanh())
    h = (h[:, ::2] ** 2).clip(0, 0.5) + paddle.maximum(h[:, 1::2], h[:, 1::2])
    count = paddle.ones_like(x).sum() + 0 * x.sum()
    return h.sum() / paddle.maximum(count, paddle.ones_like(count))


@pytest.mark.parametrize("optimizer", ["SGD", "Adamax"])
def test_a_guarded_count_is_not_the_loss_and_an_optimizer_steps_once(cli, optimizer):
    def build(rows):
        paddle.enable_static()
        model = SimpleNamespace(main=paddle.static.Program(), startup=paddle.static.Program())
        with paddle.static.program_guard(model.main, model.startup), paddle.utils.unique_name.guard():
            loss = guarded_loss(paddle.static.data("x", [rows, 4]))
            paddle._C_ops.set_persistable_value(loss, "loss")
            getattr(paddle.optimizer, optimizer)(0.25).minimize(loss)
        parameters, random = model.main.global_block().all_parameters(), np.random.default_rng(0)
        model.start = {p.name: random.normal(0, 0.5, p.shape).astype("f4") for p in parameters}
        return model

    data = {"x": np.random.default_rng(1).standard_normal((24, 4), "f4")}
    expected = pytest.approx(in_paddle(build(8), steps_of(data, 8)), rel=1e-5)
    model = build(2)
    plan = paddle_whole.cut(model.main, 2, 4)
    assert (
        in_paddle(model, steps_of(data, 8), paddle_whole.rebuild(model.main, model.startup, plan)) == expected
    )
    if optimizer == "SGD":
        save_file(model.start | {"learning_rate_0": np.array(0.25, "f4")}, cli.folder / "w")
        save_file(data, cli.folder / "d")
        assert (
            cli.losses(cli.write("plan.json", plan), "--weights", "w", "--data", "d", "--steps", 3)
            == expected
        )
