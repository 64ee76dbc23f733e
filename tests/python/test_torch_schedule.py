"""torch.distributed.pipelining on two gloo ranks: our schedules give the gradients of its own 1F1B."""

import copy
import datetime

import pytest
from python_harness import unsanitized

import pipesplit

torch = pytest.importorskip("torch")
pytestmark = unsanitized

RANKS, MICRO_BATCHES = 2, 6
COSTS = {"forward": 2, "backward_b": 3, "backward_w": 2, "transfer": 0.5}


def gradients(layers, held, stage_count, make_schedule):
    """Of all layers, after two steps."""
    from torch.distributed.pipelining import PipelineStage

    layers, each = copy.deepcopy(layers), len(layers) // stage_count
    stages = [
        PipelineStage(layers[s * each : (s + 1) * each], s, stage_count, torch.device("cpu")) for s in held
    ]
    schedule = make_schedule(stages)
    x, y = torch.randn(2, 2 * MICRO_BATCHES, 5, generator=torch.Generator().manual_seed(1))
    for _ in range(2):
        schedule.step(*([x] if 0 in held else []), target=y if stage_count - 1 in held else None)
    mine = {name: p.grad for name, p in layers.named_parameters() if p.grad is not None}
    parts = [None] * RANKS
    torch.distributed.all_gather_object(parts, mine)
    return parts[0] | parts[1]


def compare_schedules(rank, store):
    from torch.distributed.pipelining import Schedule1F1B

    timeout = datetime.timedelta(seconds=120)
    torch.distributed.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        *(torch.nn.Sequential(torch.nn.Linear(5, 5), torch.nn.Tanh()) for _ in range(4))
    )
    loss = torch.nn.functional.mse_loss
    expected = gradients(layers, [rank], 2, lambda stages: Schedule1F1B(stages[0], MICRO_BATCHES, loss))
    assert len(expected) == 8 and all(g.abs().sum() > 0 for g in expected.values())

    def ours(**options):
        return lambda stages: pipesplit.torch_schedule(stages, MICRO_BATCHES, loss, **options)

    torch.testing.assert_close(gradients(layers, [rank], 2, ours(costs=COSTS)), expected, rtol=0, atol=0)
    for name in ("auto", "zbv", "dualpipev", "interleaved"):
        plan = pipesplit.schedule(RANKS, MICRO_BATCHES, name, chunks=2, costs=COSTS)
        found = gradients(layers, plan.stages[rank], 4, ours(schedule=plan))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    with pytest.raises(ValueError, match="plan.stages"):
        gradients(layers, [rank, rank + 2], 4, ours(schedule="zbv"))
    torch.distributed.destroy_process_group()


def test_our_schedules_give_the_gradients_of_torchs_1f1b(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(compare_schedules, (tmp_path / "store",), RANKS)
