"""pipesplit against the real Paddle: its passes, its executor and its loader."""

import importlib
import json
import re

import pytest
from harness import ROOT, THOROUGH
from paddle_support import assert_same_answer, layout_flags, our_answer

paddle = pytest.importorskip("paddle.static") and pytest.importorskip("paddle")

import numpy as np  # noqa: E402
import paddle_programs as programs  # noqa: E402
from paddle_answers import answer_of, attributes, feed_for, plan_of, train  # noqa: E402
from safetensors.numpy import load_file, save_file  # noqa: E402

SEEDS = range(40 if THOROUGH else 3)
MODELS = {"mlp": programs.mlp, "gpt": programs.gpt, "branching": programs.branching, "loop": programs.looping}
MODELS |= {f"random{seed}": programs.random_model(seed) for seed in SEEDS}


@pytest.fixture(scope="module")
def adapter():
    return importlib.import_module("pipesplit.paddle")


@pytest.mark.filterwarnings("ignore:.*nothing accumulates")
@pytest.mark.parametrize("schedule", ["1F1B", "FThenB", "VPP"])
@pytest.mark.parametrize("name", MODELS)
def test_same_sub_programs_inputs_and_jobs_as_paddles_pass(cli, adapter, name, schedule):
    for stage in range(3):
        attrs = attributes(3, stage, 6, 2 if schedule == "VPP" else None)
        rank = programs.build(MODELS[name], 3, stage, attrs.get("vpp_degree", 1), merged=6 * (stage % 2))
        if schedule != "VPP":
            programs.unset_some_roles(rank.main, f"{name}{stage}")
        ours = our_answer(
            cli.json("split", cli.write("rank", str(rank.main)), *layout_flags(schedule, attrs))
        )
        rebuilt = answer_of(plan_of(rank, f"pipesplit_{schedule}", attrs))
        paddles = answer_of(plan_of(rank, f"pipeline_scheduler_{schedule}", attrs))
        assert_same_answer(ours, paddles)
        assert_same_answer(rebuilt, paddles)


def unsplit(model, pieces, optimizer, feed, micro_batches, steps=3):
    """All micro-batches at once, through no pipeline pass."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "ROWS", programs.ROWS * micro_batches)
        return train(programs.build_whole(model, pieces, optimizer), feed, steps)


def assert_same_training(got, expected):
    np.testing.assert_allclose(got[0], expected[0], rtol=2e-5)
    assert got[0][-1] != got[0][0]
    for name, values in expected[1].items():
        np.testing.assert_allclose(got[1][name], values, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    "schedule, extra",
    [
        ("1F1B", {}),
        ("1F1B", {"cut_forward": [9, -4], "cut_backward": [5], "enable_send_recv_overlap": True}),
        ("FThenB", {}),
        ("Eager1F1B", {}),
        ("ZBH1", {}),
        ("VPP", {"vpp_degree": 2}),
        ("ZBVPP", {"vpp_degree": 2}),
    ],
)
@pytest.mark.parametrize("name", ["mlp", "gpt"])
def test_paddles_executor_runs_our_plan(adapter, name, schedule, extra):
    rank = programs.build(MODELS[name], chunks=2, merged=3)
    feed = feed_for(rank, 3)
    plan = plan_of(rank, f"pipesplit_{schedule}", attributes(1, 0, 3) | extra)
    assert_same_training(train(rank, feed, 3, plan), unsplit(MODELS[name], 2, programs.sgd, feed, 3))


def test_paddles_executor_runs_control_flow_that_we_split(adapter):
    rank = programs.build(programs.branching)
    feed = feed_for(rank, 1)
    plan = adapter.apply_pass(rank.main, rank.startup, "1F1B", attributes(1, 0, 1))
    assert_same_training(train(rank, feed, 3, plan), train(rank, feed, 3))


def test_the_adapter_passes_on_refusals_and_warnings(adapter):
    rank = programs.build(programs.mlp)
    with pytest.warns(UserWarning, match="nothing accumulates"):
        adapter.apply_pass(rank.main, rank.startup, "1F1B", attributes(1, 0, 2))
    with pytest.raises(adapter.PipesplitError, match="no op has a chunk_id"):
        adapter.apply_pass(rank.main, rank.startup, "VPP", attributes(1, 0, 2, 2))


def test_the_adapter_can_take_over_paddles_names(adapter, monkeypatch):
    registry = paddle.distributed.passes.pass_base.PassBase
    monkeypatch.setattr(registry, "_REGISTERED_PASSES", dict(registry._REGISTERED_PASSES))
    adapter.replace_paddle_passes()
    plan = plan_of(programs.build(programs.mlp, 4, 0), "pipeline_scheduler_1F1B", attributes(4, 0, 1))
    assert plan.micro_batch_num() == 1  # which Paddle's own refuses


def load(path):
    program = paddle.static.Program()
    paddle.base.core.deserialize_pir_program(str(path), program)
    return program


@pytest.mark.parametrize("schedule", ["1F1B", "ZBVPP"])
@pytest.mark.parametrize("name", ["mlp", "gpt", "branching"])
def test_paddle_loads_and_runs_our_json_sub_programs(cli, name, schedule):
    rank = programs.build(MODELS[name])
    paddle.base.core.serialize_pir_program(rank.main, str(cli.folder / "model.json"))
    plan = cli.json("split", "model.json", "--stage", 0, "--schedule", schedule, "--chunks", 1)
    loaded = {each["type"]: load(cli.write(each["type"], each["text"])) for each in plan["programs"]}
    for each in plan["programs"]:
        assert sorted(loaded[each["type"]].global_block().kwargs()) == sorted(each["inputs"])
        for value in loaded[each["type"]].global_block().kwargs().values():
            place = paddle.base.libpaddle.Place()
            place.set_place(paddle.CPUPlace())
            value.place_attr = place
    jobs = [paddle.base.core.Job(job["type"]) for job in plan["ranks"][0]["jobs"]]
    for job in jobs:
        job.set_skip_gc_vars({name for each in plan["programs"] for name in each["inputs"]})
    feed = feed_for(rank, 1)
    assert_same_training(train(rank, feed, 3, paddle.base.core.Plan(jobs, loaded)), train(rank, feed, 3))


def test_paddle_loads_json_with_messages_and_events(cli):
    paddle.base.core.serialize_pir_program(programs.build(programs.mlp, 3, 1).main, str(cli.folder / "model"))
    plan = cli.json("split", "model", "--stage", 1, "--pp", 3)
    texts = {each["type"]: str(load(cli.write("part", each["text"]))) for each in plan["programs"]}
    assert re.search(
        r'send_v2.*events_to_wait:\["var_.*execution_stream:"send_recv_stream"', texts["send_backward"]
    )


def run_ours(cli, ranks, schedule, optimizer, feed, micro_batches, chunks=1):
    weights = {name: values for rank in ranks for name, values in rank.weights.items()}
    save_file(weights | {"learning_rate_0": np.array(optimizer().get_lr(), "f")}, cli.folder / "weights")
    save_file(feed, cli.folder / "data")
    for stage, rank in enumerate(ranks):
        flags = layout_flags(schedule, attributes(len(ranks), stage, micro_batches, chunks))
        cli("split", cli.write("rank", str(rank.main)), *flags, "-o", f"{stage}.json")
    plans = [f"{stage}.json" for stage in range(len(ranks))]
    losses = cli.losses(*plans, "--weights", "weights", "--data", "data", "--steps", 3, "--save", "saved")
    return losses, load_file(cli.folder / "saved")


@pytest.mark.parametrize("schedule", ["1F1B", "FThenB", "Eager1F1B", "ZBH1", "VPP", "ZBVPP"])
@pytest.mark.parametrize("name, pp", [("mlp", 2), ("gpt", 3)])
def test_we_train_as_paddle_does(cli, name, pp, schedule):
    chunks = 2 if "VPP" in schedule else 1
    shape = {"chunks": chunks, "merged": 6, "v_shape": schedule == "ZBVPP"}
    ranks = [programs.build(MODELS[name], pp, stage, **shape) for stage in range(pp)]
    feed = feed_for(ranks[0], 6) | feed_for(ranks[-1], 6)
    expected = unsplit(MODELS[name], pp * chunks, programs.sgd, feed, 6)
    assert_same_training(run_ours(cli, ranks, schedule, programs.sgd, feed, 6, chunks), expected)


def clipped_adamw():
    return paddle.optimizer.AdamW(0.01, epsilon=1e-3, grad_clip=paddle.nn.ClipGradByGlobalNorm(0.5))


def adam():
    return paddle.optimizer.Adam(0.01, beta1=0.8, epsilon=1e-3)


def momentum():
    return paddle.optimizer.Momentum(0.05, 0.8, weight_decay=0.01)


@pytest.mark.parametrize(
    "model, optimizer",
    [
        (programs.gpt, clipped_adamw),
        (programs.mlp, adam),
        (programs.many_ops, momentum),
        *((programs.random_model(seed), programs.sgd) for seed in SEEDS),
    ],
)
def test_lowered_ops_and_optimizers_match_paddles(cli, model, optimizer):
    rank = programs.build(model, optimizer=optimizer)
    feed = feed_for(rank, 1)
    assert_same_training(run_ours(cli, [rank], "1F1B", optimizer, feed, 1), train(rank, feed, 3))


def test_the_recorded_answers_are_still_paddles():
    case = json.loads((ROOT / "tests" / "paddle" / "split_chunks.json").read_text())
    rank = programs.build(programs.mlp, 2, 0, 2)
    assert_same_answer(answer_of(plan_of(rank, "pipeline_scheduler_VPP", case["attrs"])), case["answer"])


def test_a_rank_with_whole_and_halved_backward_jobs_is_rebuilt(adapter):
    rank = programs.build(programs.mlp, 2, 1, merged=4)
    plan = adapter.apply_pass(rank.main, rank.startup, "ZBH1", attributes(2, 1, 4))
    whole, *halves = (
        str(plan.ir_program(f"backward{half}")).count("matmul_grad") for half in ("", "_b", "_w")
    )
    assert whole == sum(halves) > 0
