"""One of the two ranks of test_schedule_in_torch.py. Arguments: the rank, and the names of CSV files."""

import copy
import datetime
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from schedule_support import rows_of_csv
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime


def train_step(rank, path):
    rows = rows_of_csv(path.read_text())
    count = 1 + max(stage for row in rows for stage, _, _ in row)
    batches = 1 + max(batch for _, _, batch in rows[0])
    mine = sorted({stage for stage, _, _ in rows[rank]})
    torch.manual_seed(0)
    layers = [torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()) for _ in range(count)]
    whole = copy.deepcopy(torch.nn.Sequential(*layers))
    inputs, targets = torch.randn(2, 2 * batches, 4)
    torch.nn.functional.mse_loss(whole(inputs), targets).backward()
    stages = [PipelineStage(layers[stage], stage, count, torch.device("cpu")) for stage in mine]
    schedule = _PipelineScheduleRuntime(stages, batches, loss_fn=torch.nn.functional.mse_loss)
    schedule._load_csv(str(path), format="compute_only")
    schedule.step(*([inputs] if 0 in mine else []), target=targets if count - 1 in mine else None)
    for stage in mine:
        for ours, theirs in zip(layers[stage].parameters(), whole[stage].parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)


if __name__ == "__main__":
    own_rank = int(sys.argv[1])
    store = dist.FileStore("rendezvous", 2)
    dist.init_process_group(
        "gloo", store=store, rank=own_rank, world_size=2, timeout=datetime.timedelta(seconds=120)
    )
    for name in sys.argv[2:]:
        train_step(own_rank, Path(f"{name}.csv"))
        print("matched", name, flush=True)
    dist.destroy_process_group()
