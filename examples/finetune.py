"""Fine-tunes a pretrained language model on a text file, in a pipeline. Run it again to resume.

python examples/finetune.py TEXT [--steps 40]
torchrun --nproc-per-node 2 examples/finetune.py TEXT
"""

import argparse
import itertools
import os
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import pipesplit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--pp", type=int, default=2, help="pipeline stages")
parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
arguments = parser.parse_args()
LENGTH, ROWS, WARM_UP, EVERY = 64, 8, 5, 10

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).train()
tokens = torch.tensor(tokenizer(arguments.text.read_text(encoding="utf-8"), verbose=False)["input_ids"])
if len(tokens) < 2 * ROWS * LENGTH:
    parser.error(f"{arguments.text} has {len(tokens)} tokens, but needs {2 * ROWS * LENGTH}")
rows = tokens.unfold(0, LENGTH, LENGTH)
held_out = {"input_ids": rows[:ROWS], "labels": rows[:ROWS]}
examples = [{"input_ids": row, "labels": row} for row in rows[ROWS:]]
loader = DataLoader(examples, ROWS, shuffle=True, generator=torch.Generator().manual_seed(0))
batches = itertools.chain.from_iterable(itertools.repeat(loader))

optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
trainer = pipesplit.Trainer(model, optimizer, pp=arguments.pp, micro_batches=4, clip_norm=1.0)
if arguments.checkpoints.exists():
    trainer.load(arguments.checkpoints)
first = trainer.steps
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min(1, (first + i + 1) / WARM_UP))

for batch in itertools.islice(batches, first, arguments.steps):
    result = trainer.step(batch)
    scheduler.step()
    line = f"step {trainer.steps}: loss {result.loss:.4f}, norm {result.grad_norm:.2f}"
    if trainer.steps % EVERY == 0 or trainer.steps == arguments.steps:
        line += f", held out {trainer.evaluate(held_out).loss:.4f}"
        trainer.save(arguments.checkpoints)
    if os.environ.get("RANK", "0") == "0":
        print(line, flush=True)
