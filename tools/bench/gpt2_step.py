"""The GPT-2 124M step that llm.c measures, and the table of its kernels."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROWS, LENGTH, MICRO_BATCHES = 32, 1024, 4
TOKENS = ROWS * LENGTH * MICRO_BATCHES
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": 50257,
    "n_positions": LENGTH,
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "attn_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
}
# NVIDIA's data sheet for the H100 SXM: dense bf16, and memory. The cost of a launch is a guess.
PEAK_FLOPS, PEAK_BYTES, LAUNCH_SECONDS = 989e12, 3.35e12, 2e-6


def run_arguments(folder: Path, steps: int) -> list[object]:
    (folder / "config.json").write_text(json.dumps(CONFIG))
    sizes = ["--micro-batch-size", ROWS, "--sequence", LENGTH, "--micro-batches", MICRO_BATCHES]
    training = ["--precision", "bf16", "--optimizer", "clip_norm=1", "--data", "random", "--steps", steps]
    return ["run", folder / "config.json", *sizes, *training, "--device", "cuda", "--json"]


@dataclass
class Work:
    """In one step."""

    launches: float = 0
    bytes: float = 0
    flops: float = 0
    bound: float = 0  # seconds on an H100, at the least
    measured: float = 0


def read_kernels(times: Path, steps: int) -> dict[str, Work]:
    """What $PIPESPLIT_KERNEL_TIMES has gathered: "all", then by op and kernel, the longest first."""
    kernels: dict[str, Work] = defaultdict(Work)
    for line in times.read_text().splitlines():
        op, kernel, *figures = line.split("\t")
        launches, size, flops, nanoseconds = (float(figure) / steps for figure in figures)
        for work in (kernels["all"], kernels[f"{op}: {kernel.removesuffix('_kernel')}"]):
            work.launches += launches
            work.bytes += size
            work.flops += flops
            work.bound += max(size / PEAK_BYTES, flops / PEAK_FLOPS) + launches * LAUNCH_SECONDS
            work.measured += nanoseconds / 1e9
    return dict(sorted(kernels.items(), key=lambda item: -item[1].bound))


COLUMNS = ("kernel", "launches", "GB", "TFLOP", "H100 bound, ms (estimate)")


def cells_of(name: str, work: Work) -> list[str]:
    return [
        name,
        f"{work.launches:.0f}",
        f"{work.bytes / 1e9:.1f}",
        f"{work.flops / 1e12:.2f}",
        f"{work.bound * 1e3:.1f}",
    ]
