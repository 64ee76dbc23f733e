"""Trainer in two stages, against a plain loop on the same device. usage: check_trainer.py DEVICE"""

import copy
import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import pipesplit

torch.manual_seed(0)
config = GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
plain = GPT2LMHeadModel(config).to(sys.argv[1]).train()
split = copy.deepcopy(plain)
optimizer = torch.optim.SGD(plain.parameters(), lr=0.1)
trainer = pipesplit.Trainer(split, torch.optim.SGD(split.parameters(), lr=0.1), pp=2, micro_batches=2)
for tokens in torch.randint(99, (3, 4, 16), device=sys.argv[1]):
    loss = plain(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    found = trainer.step({"input_ids": tokens, "labels": tokens}).loss
    assert abs(found - loss.item()) < 1e-4, (found, loss.item())
