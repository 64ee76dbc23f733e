"""One training in any layout: ENGINE PP DP OUT [FOLDER [DYING_RANK]]. Each process writes OUT.RANK.

Where there is a folder `weights`, the model is built on the meta device and loaded from it.
"""

import os
import sys

import torch
from torch import nn

import pipesplit


class Model(nn.Module):
    """Tied weights, dropout, a buffer that counts, and a loss over uneven labels."""

    def __init__(self, engine, dropout=0.2):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(13, 8)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True) for _ in range(3)
        )
        self.counts = engine == "torch"  # the native engine refuses to
        self.register_buffer("passes", torch.tensor(0))

    def forward(self, tokens, labels):
        h = self.embedding(tokens)
        for block in self.blocks:
            h = block(h)
        if self.training and self.counts:
            self.passes += 1
        return nn.functional.cross_entropy((h @ self.embedding.weight.T).flatten(0, 1), labels.flatten())


def batch_of(step, rows=8, time=5):
    tokens, labels = torch.randint(13, (2, rows, time), generator=torch.Generator().manual_seed(step))
    return {"tokens": tokens, "labels": labels.masked_fill(tokens < 4, -100)}


def train(engine, pp, dp=1, folder=None, dying=None, schedule="auto"):
    torch.set_num_threads(1)
    with torch.device("meta" if os.path.isdir("weights") else "cpu"):
        model = Model(engine)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    options = {"dp": dp, "clip_norm": 0.5, "schedule": schedule, "timeout": 60}
    trainer = pipesplit.Trainer(model, optimizer, pp, 4 // dp, engine, **options)
    if os.path.isdir("weights"):
        trainer.load("weights")
    results = []
    for step, sizes in enumerate([(8, 5), (7, 3), (1, 5), (8, 5)]):
        if step == 1 and dying == os.environ.get("RANK", "none"):
            os._exit(0)
        result = trainer.step(batch_of(step, *sizes))
        results += [result.loss, result.grad_norm, trainer.evaluate(batch_of(9)).loss]
        if folder and step == 1:
            trainer.save(folder)
        if step == 2:  # a second Trainer goes on from the first
            trainer, earlier = pipesplit.Trainer(model, optimizer, pp, 4 // dp, engine, **options), trainer
            trainer.steps = earlier.steps
    return results, trainer.state_dict()


if __name__ == "__main__":
    found = train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), *sys.argv[5:])
    torch.save(found, f"{sys.argv[4]}.{os.environ['RANK']}")
