"""What a Trainer costs before its steps: tracing and planning a deep model, and loading a sharded one.

With arguments, ENGINE RANK FOLDER, it is one of the two processes that load.
"""

import ctypes
import gc
import json
import re
import sys
import tempfile
import time
from pathlib import Path

from bench_llama import WITH_PACKAGE
from bench_step import watch
from measuring import ROOT, need_package, print_header, print_row

need_package("transformers")
sys.path.insert(0, str(ROOT / "python"))

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

import pipesplit  # noqa: E402
from llama_step import llama  # noqa: E402

BATCH = dict.fromkeys(("input_ids", "labels"), torch.arange(64).view(8, 8))
DEEP = 32


def trainer_of(model: torch.nn.Module, engine: str, pp: int) -> pipesplit.Trainer:
    return pipesplit.Trainer(model, torch.optim.SGD(model.parameters(), 0), pp, 8, engine)


def seconds_to_compile(engine: str) -> float:
    trainer, ends = trainer_of(llama(DEEP), engine, 4), [time.perf_counter()]
    for _ in range(2):
        trainer.step(BATCH)
        ends.append(time.perf_counter())
    return (ends[1] - ends[0]) - (ends[2] - ends[1])


def resident_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load(engine: str, rank: int, folder: Path) -> None:
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / engine), 2), rank=rank, world_size=2)
    trainer_of(llama(1), engine, 2).evaluate(BATCH)  # so that torch has loaded its own code
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    with torch.device("meta"):
        model = llama(DEEP)
    trainer = trainer_of(model, engine, 2)
    trainer.load(folder)
    trainer.evaluate(BATCH)
    own = sum(
        x.nbytes for name, x in model.named_parameters() if f"model.{name}" not in trainer._holdings.unread
    )
    print(json.dumps([resident_bytes("VmHWM") - before, own]))
    dist.destroy_process_group()


def main() -> None:
    print_header("engine", "seconds to trace and plan", "each process's own part, MiB", "its peak over that")
    with tempfile.TemporaryDirectory() as folder:
        llama(DEEP).save_pretrained(folder, max_shard_size="100MB")
        for engine in ("torch", "native"):
            ranks, _, _ = watch(
                [[sys.executable, __file__, engine, rank, folder] for rank in (0, 1)], WITH_PACKAGE
            )
            parts = " and ".join(str(own >> 20) for ((_, own),) in ranks)
            peaks = " and ".join(f"{peak / own:.2f}" for ((peak, own),) in ranks)
            print_row(engine, f"{seconds_to_compile(engine):.1f}", parts, peaks)


if __name__ == "__main__":
    if sys.argv[1:]:
        load(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
