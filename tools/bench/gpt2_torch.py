"""Trains transformers' GPT-2 in bf16 and prints JSON: the step's seconds, then its kernels'.

usage: gpt2_torch.py CONFIG DEVICE ROWS LENGTH MICRO_BATCHES eager|compiled
"""

import json
import statistics
import sys
import time

import torch
from torch.autograd import DeviceType
from transformers import GPT2Config, GPT2LMHeadModel


def main() -> None:
    path, device, *sizes, mode = sys.argv[1:]
    rows, length, micro_batches = map(int, sizes)
    config = GPT2Config.from_json_file(path)
    with torch.device(device):
        model = GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    batches = torch.randint(config.vocab_size, (micro_batches, 2, rows, length), device=device)

    def loss_of(tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16):
            logits = model(tokens, use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    forward = torch.compile(loss_of) if mode == "compiled" else loss_of

    def step() -> float:
        start = time.perf_counter()
        for tokens, labels in batches:
            (forward(tokens, labels) / micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    print(json.dumps({"seconds": statistics.median([step() for _ in range(8)][3:])}), flush=True)
    with torch.profiler.profile() as profile:
        step()
    kernels = [event for event in profile.key_averages() if event.device_type == DeviceType.CUDA]
    print(json.dumps({event.key: event.self_device_time_total / 1e6 for event in kernels}))


if __name__ == "__main__":
    main()
