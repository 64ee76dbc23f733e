"""One process of a side of the LLaMA benchmark. Prints a line of JSON: its steps' seconds and its peak KiB.

usage: llama_step.py SIDE PRECISION RANK MEETING_FILE
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import pipesplit
from llama_sizes import LENGTH, MICRO_BATCHES, STEPS, WORDS


def llama(layers: int = 8) -> Any:
    torch.manual_seed(0)
    shape = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    config = transformers.LlamaConfig(vocab_size=WORDS, num_hidden_layers=layers, use_cache=False, **shape)
    return transformers.LlamaForCausalLM(config).train()


class HandCut(torch.nn.Module):  # type: ignore[misc]
    """Five layers and three, since the head weighs about as much as two."""

    def __init__(self, model: Any, is_last: bool, bf16: bool) -> None:
        super().__init__()
        body = model.model
        self.is_last, self.bf16, self.rotary = is_last, bf16, body.rotary_emb
        self.blocks = body.layers[5:] if is_last else body.layers[:5]
        self.end = torch.nn.Sequential(body.norm, model.lm_head) if is_last else body.embed_tokens

    def forward(self, x: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16, self.bf16):
            x = x if self.is_last else self.end(x)
            tables = self.rotary(x, torch.arange(LENGTH)[None])
            for block in self.blocks:
                x = block(x, position_embeddings=tables)
            return self.end(x) if self.is_last else x


def cross_entropy(logits: Any, labels: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def in_torch(ids: Any, rank: int, precision: str, compiles: bool) -> Callable[[], object]:
    part = HandCut(llama(), rank == 1, precision == "bf16")
    for block in part.blocks if compiles else ():
        block.compile()
    optimizer = torch.optim.AdamW(part.parameters(), 1e-4, fused=True)
    loss = torch.compile(cross_entropy) if compiles else cross_entropy
    schedule = Schedule1F1B(PipelineStage(part, rank, 2, torch.device("cpu")), MICRO_BATCHES, loss_fn=loss)

    def step() -> None:
        schedule.step(*([] if rank else [ids]), target=ids if rank else None, return_outputs=False)
        optimizer.step()
        optimizer.zero_grad()
        dist.barrier()

    return step


def in_trainer(ids: Any, engine: str, precision: str) -> Callable[[], object]:
    model = llama()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    trainer = pipesplit.Trainer(model, optimizer, 2, MICRO_BATCHES, engine, precision=precision)
    return lambda: trainer.step({"input_ids": ids, "labels": ids})


def main() -> None:
    side, precision, rank, meeting = sys.argv[1:]
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(meeting, 2), rank=int(rank), world_size=2)
    ids = torch.randint(WORDS, (MICRO_BATCHES, LENGTH), generator=torch.Generator().manual_seed(0))
    if side.endswith("engine"):
        step = in_trainer(ids, side.split()[0], precision)
    else:
        step = in_torch(ids, int(rank), precision, side == "torch.compile")
    seconds = []
    for _ in range(STEPS + 1):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": seconds[1:], "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
