"""Writes the LLaMA benchmark's program, weights and data, and a micro-batch's matrix FLOPs.

usage: llama_program.py FOLDER LENGTH ROWS PADDED
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

import pipesplit
from llama_sizes import WORDS
from llama_step import llama


def main() -> None:
    folder, (length, rows, padded) = Path(sys.argv[1]), map(int, sys.argv[2:])
    model = llama()
    ids = torch.randint(WORDS, (rows, length))
    data = {"input_ids": ids, "labels": ids.clone()}
    if padded:  # of one token in every other row, so that no block is skipped
        data["attention_mask"] = torch.ones_like(ids)
        data["attention_mask"][::2, -1] = 0
    program, weights = pipesplit.from_torch(
        model, {name: x[:1] for name, x in data.items()}, optimizer="adamw", lr=1e-4
    )
    folder.mkdir()
    program.save(folder / "p.pir")
    save_file({name: torch.from_numpy(x) for name, x in weights.items()}, folder / "weights")
    save_file(data, folder / "data")
    factors = sum(x.weight.numel() for x in model.modules() if isinstance(x, torch.nn.Linear))
    causal_attention = model.config.num_hidden_layers * length * model.config.hidden_size
    (folder / "flops").write_text(str(6 * length * (factors + causal_attention)))
    print("{}")


if __name__ == "__main__":
    main()
