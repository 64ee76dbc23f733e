"""Trainer gives what the plain torch loop gives, in one process and in several."""

import copy
import os
import socket
import subprocess
import sys

import pytest
from harness import ROOT

torch = pytest.importorskip("torch")

import trainer_script as script  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from test_torch_fidelity import LOSSES, Model, batch, function_with, sgd  # noqa: E402

import pipesplit  # noqa: E402


def assert_trains_as_torch(model, batches, **options):
    oracle = copy.deepcopy(model)
    optimizer = sgd(oracle)
    trainer = pipesplit.Trainer(model, sgd(model), **({"pp": 2, "micro_batches": 3} | options))
    for each in batches:
        optimizer.zero_grad()
        loss = oracle(**each)
        loss.backward()
        optimizer.step()
        assert trainer.step(each).loss == pytest.approx(loss.item(), rel=2e-5)
    torch.testing.assert_close(trainer.state_dict(), dict(oracle.state_dict()))
    with torch.no_grad():
        assert trainer.evaluate(batches[0]).loss == pytest.approx(
            oracle.eval()(**batches[0]).item(), rel=2e-5
        )


MORE_LOSSES = {
    "count plus one": lambda _, z, y: (z[:, 0] * (y >= 0)).sum() / ((y >= 0).sum() + 1),
    "class weights": lambda _, z, y: torch.nn.functional.cross_entropy(
        z, y, torch.tensor([1.0, 2, 5]), label_smoothing=0.1
    ),
    "summed squares": lambda _, z, y: torch.nn.MSELoss(reduction="sum")(z, torch.ones_like(z)) / 2,
}


@pytest.mark.parametrize("micro_batches", [3, 4])
@pytest.mark.parametrize("name", [*LOSSES, *MORE_LOSSES])
def test_a_step_is_one_pass_over_the_batch(name, micro_batches):
    assert_trains_as_torch(
        Model(loss=(LOSSES | MORE_LOSSES)[name]), [batch()] * 2, micro_batches=micro_batches
    )


@pytest.mark.parametrize("name", ["class weights", "summed squares"])
def test_the_native_engine_too_where_the_rows_do_not_divide(name):
    assert_trains_as_torch(Model(loss=MORE_LOSSES[name]), [batch()] * 2, micro_batches=4, engine="native")


class ManyClasses(torch.nn.Module):
    def __init__(self, more):
        super().__init__()
        self.more, self.layers = more, torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 9000))

    def forward(self, x, y):
        z = self.layers(x).float()
        return torch.nn.functional.cross_entropy(z.view(-1, 9000), y.view(-1), ignore_index=7) + self.more(z)


@pytest.mark.parametrize("more", [lambda _: 0, lambda z: z.logsumexp(-1).square().mean()])
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_many_classes_go_in_chunks_to_torchs_gradients(more, precision):
    torch.manual_seed(0)
    model, given = ManyClasses(more), {"x": torch.randn(2, 70, 4), "y": torch.randint(12, (2, 70))}
    with torch.autocast("cpu", torch.bfloat16, precision == "bf16"):
        loss = model(**given)
    expected = torch.autograd.grad(loss, list(model.parameters()))
    before = [x.detach().clone() for x in model.parameters()]
    trainer = pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 1), 2, 2, precision=precision)
    assert trainer.evaluate(given).loss == pytest.approx(loss.item(), rel=1e-5)
    assert trainer.step(given).loss == pytest.approx(loss.item(), rel=1e-5)
    assert "torch.cross_entropy_backward" in trainer.plan.to_json()
    for start, end, gradient in zip(before, model.parameters(), expected, strict=True):
        assert (start - end - gradient).norm() < (1e-2 if precision == "bf16" else 1e-4) * gradient.norm()


def test_an_op_with_a_graph_inside_is_refused_by_name():
    model = ManyClasses(lambda z: torch.cond(z.sum() > 0, torch.sin, torch.cos, (z,)).mean())
    with pytest.raises(pipesplit.Error, match="cond"):
        pipesplit.Trainer(model, sgd(model)).step({"x": torch.randn(2, 4), "y": torch.tensor([1, 2])})


def test_a_contrastive_loss_is_a_mean_over_the_micro_batches():
    model = Model(loss=lambda _, z, y: torch.nn.functional.cross_entropy(z @ z.T, torch.arange(len(z))) / 2)
    parts = [model(**{key: x.chunk(2)[i] for key, x in batch().items()}).item() for i in range(2)]
    loss = pipesplit.Trainer(model, sgd(model), 2, 2, "native").step(batch()).loss
    assert loss == pytest.approx(sum(parts) / 2, rel=1e-5)


def test_the_native_engine_names_what_it_lacks_and_follows_a_changed_buffer():
    model = Model(lambda _, h: h.lgamma())
    with pytest.raises(pipesplit.Error, match='(?s)lgamma.*engine="torch" can'):
        pipesplit.Trainer(model, sgd(model), 2, 3, "native").step(batch())
    model = Model(lambda model, h: model.inner(h) * model.gain)
    model.register_buffer("gain", torch.ones(1))
    model.names = model.inner.names = {"a": "which export parts into two dicts"}
    trainer = pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 0), 2, 3, "native")
    first, plan = trainer.step(batch()).loss, trainer.plan
    assert trainer.step(batch()).loss == first and trainer.plan is plan
    model.gain.data.fill_(2)
    assert trainer.step(batch()).loss == pytest.approx(model(**batch()).item()) != first


def test_a_hugging_face_model_loads_on_the_meta_device(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=20, tie_word_embeddings=True, **sizes)
    saved, ids = transformers.LlamaForCausalLM(config).bfloat16(), torch.randint(20, (4, 5))
    saved.save_pretrained(tmp_path, max_shard_size="2KB")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    trainer, data = pipesplit.Trainer(model, sgd(model), 2, 2), {"input_ids": ids, "labels": ids}
    with pytest.raises(pipesplit.Error, match="meta device; first call load"):
        trainer.step(data)
    trainer.load(tmp_path)
    expected = transformers.LlamaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)(**data).loss
    assert trainer.step(data).loss == pytest.approx(expected.item(), rel=1e-5)
    min(tmp_path.glob("*.safetensors")).write_bytes(b"cut")
    with pytest.raises(pipesplit.Error, match="cannot read the weights in .*00001-of"):
        trainer.load(tmp_path)


def test_a_function_keeps_its_own_backward():
    assert_trains_as_torch(Model(function_with(lambda gradient: -gradient)), [batch()] * 2)


def test_a_branch_on_data_and_python_state_are_refused():
    def counting(model, h):
        model.calls += 1
        return h

    for middle, cause in [
        (lambda _, h: h if h.sum() > 0 else -h, "branches"),
        (counting, "changes model.calls"),
    ]:
        model = Model(middle)
        with pytest.raises(pipesplit.Error, match=cause):
            pipesplit.Trainer(model, sgd(model), 2, 2).step(batch())


def test_sizes_that_were_seen_compile_nothing_and_a_changed_number_is_followed():
    model = Model(lambda model, h: model.inner(h) * model.calls)
    trainer = pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 0), 2, 3)
    first, plan = trainer.step(batch()).loss, trainer.plan
    assert trainer.step(batch()).loss == first and trainer.plan is plan
    model.calls = 2
    assert trainer.step(batch()).loss == pytest.approx(model(**batch()).item()) != first


@pytest.fixture(scope="module", params=["torch", "native"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def alone(engine):
    return script.train(engine, 1)


def assert_same(found, expected, tolerance=0):
    assert found[0] == pytest.approx(expected[0], rel=tolerance, abs=0)
    torch.testing.assert_close(found[1], expected[1], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("pp", "schedule"), [(2, "zbv"), (3, "auto")])
def test_the_same_bits_in_any_layout_with_dropout(engine, alone, pp, schedule):
    assert_same(script.train(engine, pp, schedule=schedule), alone)


def in_processes(folder, engine, pp, dp, *more):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = {
        "WORLD_SIZE": str(pp * dp),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    environment = os.environ | meeting | {"PYTHONPATH": str(ROOT / "python")}
    line = [sys.executable, script.__file__, engine, str(pp), str(dp), "out", *more]
    started = [
        subprocess.Popen(
            line, cwd=folder, env=environment | {"RANK": str(rank)}, stderr=subprocess.PIPE, text=True
        )
        for rank in range(pp * dp)
    ]
    return [process.communicate(timeout=300)[1] for process in started]


def test_processes_give_the_same_bits_and_their_checkpoint_resumes_alone(engine, alone, tmp_path):
    """They start on the meta device."""
    (tmp_path / "weights").mkdir()
    state = list(script.Model(engine).state_dict().items())
    for shard in range(2):
        save_file(dict(state[shard::2]), tmp_path / "weights" / f"{shard}.safetensors")
    errors = in_processes(tmp_path, engine, 2, 1, "kept")
    for rank in range(2):
        assert (tmp_path / f"out.{rank}").exists(), errors
        assert_same(torch.load(tmp_path / f"out.{rank}"), alone)
    model = script.Model(engine)
    trainer = pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 1), 3, 4, engine, clip_norm=0.5)
    trainer.load(tmp_path / "kept")
    assert [trainer.step(script.batch_of(2, 1)).loss, trainer.step(script.batch_of(3)).loss] == alone[0][6::3]


def test_replicas_are_close(engine, alone, tmp_path):
    errors = in_processes(tmp_path, engine, 2, 2)
    for rank in range(4):
        assert (tmp_path / f"out.{rank}").exists(), errors
        results, state = torch.load(tmp_path / f"out.{rank}")
        assert_same(
            (results, state | {"passes": alone[1]["passes"]}), alone, 1e-5
        )  # a buffer is the first replica's


def test_a_dead_rank_ends_the_other_which_names_its_job(tmp_path):
    assert "rank 0 failed in " in in_processes(tmp_path, "torch", 2, 1, "kept", "1")[0]


def test_frozen_parameters_are_written_once_and_another_runs_folder_is_refused(tmp_path):
    def trainer_of(model):
        model.up.requires_grad_(False)
        return pipesplit.Trainer(model, sgd(model), 2, 3)

    trainer = trainer_of(Model())
    for _ in range(2):
        trainer.step(batch())
        trainer.save(tmp_path)
    assert len(list((tmp_path / "frozen").glob("step-*"))) == 1
    assert "up.weight" not in (tmp_path / "step-00000002" / "index.json").read_text()
    other = trainer_of(Model())
    other.model.up.weight.zero_()
    with pytest.raises(pipesplit.Error, match="another run's"):
        other.save(tmp_path)
    other.load(tmp_path)
    assert other.steps == 2 and other.step(batch()) == trainer.step(batch())
