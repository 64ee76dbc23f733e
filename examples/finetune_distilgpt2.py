"""Fine-tunes distilgpt2 on a text file, in two pipeline stages.

python examples/finetune_distilgpt2.py TEXT [--steps 20] [--save FOLDER]
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pipesplit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--length", type=int, default=64, help="tokens in a micro-batch")
parser.add_argument("--no-dropout", action="store_true")
parser.add_argument("--save", type=Path, help="a folder for the trained model")
arguments = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
model.train(not arguments.no_dropout)
tokens = torch.tensor(tokenizer(arguments.text.read_text(encoding="utf-8"), verbose=False)["input_ids"])
if len(tokens) < arguments.length:
    parser.error(f"{arguments.text} has {len(tokens)} tokens, but one micro-batch takes {arguments.length}")
rows = tokens.unfold(0, arguments.length, arguments.length)

optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
program, weights = pipesplit.from_torch(
    model, {"input_ids": rows[:1], "labels": rows[:1]}, optimizer=optimizer
)
plan = pipesplit.split(program, pp=2, micro_batches=4)
result = pipesplit.run(
    plan,
    {"input_ids": rows, "labels": rows},
    weights,
    steps=arguments.steps,
    on_step=lambda step, loss: print(f"step {step}: loss {loss:.6f}", flush=True),
)

model.load_state_dict(result.state_dict())
if arguments.save:
    model.save_pretrained(arguments.save)
    tokenizer.save_pretrained(arguments.save)
