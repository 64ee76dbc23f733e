"""A Hugging Face LLaMA's step on two ranks of one thread each: by side, by op, and with a padding mask."""

import collections
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench_step import ENVIRONMENT, best_rate, watch
from llama_sizes import LENGTH, MICRO_BATCHES, STEPS
from measuring import HERE, PROGRAM, ROOT, need_package, print_header, print_row, run, spread

WITH_PACKAGE = ENVIRONMENT | {"PYTHONPATH": str(ROOT / "python")}
AVX2 = {"PIPESPLIT_CPU": "avx2", "ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
AVX2 |= {"MKL_ENABLE_INSTRUCTIONS": "AVX2"}
# Each group's first is what the others are compared with.
GROUPS = [
    [
        ("torch", "bf16"),
        ("torch.compile", "bf16"),
        ("run", "bf16"),
        ("native engine", "bf16"),
        ("torch engine", "bf16"),
    ],
    [("torch", "f32"), ("run", "f32"), ("torch engine", "f32")],
    [("torch", "f32, AVX2"), ("run", "f32, AVX2"), ("run", "bf16, AVX2")],
]
KINDS = {
    "products": "linear|matmul|head_terms",
    "attention": "attention",
    "loss": "cross_entropy|class_terms",
}
KINDS |= {"norms": "norm", "SwiGLU": "swiglu", "rotary": "rotary"}
GENTLE = "lr=0.001,warmup_steps=20,decay_steps=300"
Timing = tuple[list[float], int]  # the steps' seconds, and the peak in KiB


def write_model(folder: Path, length: int, rows: int, padded: bool) -> list[Any]:
    """Returns the command that trains it. A child's peak of memory starts at ours, so torch stays out."""
    watch([[sys.executable, HERE / "llama_program.py", folder, length, rows, int(padded)]], WITH_PACKAGE)
    files = ["--weights", folder / "weights", "--data", folder / "data", "--threads", 1, "--json"]
    return [
        PROGRAM,
        "run",
        folder / "p.pir",
        "--pp",
        2,
        "--micro-batches",
        rows,
        "--steps",
        STEPS + 1,
        *files,
    ]


def time_side(command: list[Any], side: str, setting: str) -> Timing:
    precision = setting.split(",")[0]
    environment = WITH_PACKAGE | (AVX2 if "AVX2" in setting else {})
    if side == "run":
        schedule = ["--schedule", "auto", "--precision", precision]
        (lines,), _, peak = watch([[*command, *schedule]], environment)
        return [line["seconds"] for line in lines[1:]], peak
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, HERE / "llama_step.py", side, precision]
        ranks, _, _ = watch([[*script, rank, Path(folder) / "meeting"] for rank in (0, 1)], environment)
    return ranks[0][0]["seconds"], sum(lines[0]["peak"] for lines in ranks)


def matrix_flops(folder: Path) -> float:
    return MICRO_BATCHES * float((folder / "flops").read_text())


def print_sides(command: list[Any], folder: Path) -> None:
    print_header("side", "precision", "step, s", "speed-up", "peak MiB", "of torch's", "of the cores' peak")
    peaks = {name: 2 * best_rate(folder, "--precision", name) for name in ("f32", "bf16")}
    flops = matrix_flops(folder / "plain")
    for group in GROUPS:
        timings = [time_side(command, *each) for each in group]
        for (side, setting), (seconds, peak) in zip(group, timings, strict=True):
            speed_up = statistics.median(timings[0][0]) / statistics.median(seconds)
            share = f"{flops / statistics.median(seconds) / peaks[setting]:.0%}" if setting in peaks else ""
            memory = [peak // 1024, f"{peak / timings[0][1]:.0%}"]
            print_row(side, setting, spread(seconds, 2), f"{speed_up:.2f}", *memory, share)
    print(
        "\nThe two cores' peak is",
        " and ".join(f"{x / 1e9:.0f} GFLOP/s in {name}" for name, x in peaks.items()) + ".",
    )


def print_kinds(folder: Path) -> None:
    print_header("share of the kernels' time", *KINDS, "optimizer", "others")
    for precision in ("f32", "bf16"):
        run(
            PROGRAM,
            "profile",
            folder / "p.pir",
            "--precision",
            precision,
            "--threads",
            1,
            "-o",
            folder / "costs",
        )
        times: dict[str, float] = collections.defaultdict(float)
        for op in json.loads((folder / "costs").read_text())["ops"]:
            kind = next((kind for kind, names in KINDS.items() if re.search(names, op["op"])), "others")
            times[kind] += MICRO_BATCHES * (op["forward"] + op["backward_b"] + op["backward_w"])
            times["optimizer"] += op["opt"]
        print_row(
            precision,
            *(f"{times[kind] / sum(times.values()):.1%}" for kind in (*KINDS, "optimizer", "others")),
        )


def print_masks(folder: Path, plain: list[Any]) -> None:
    print_header("tokens, in bf16", "step, s", "with a padding mask", "its time", "its memory")
    for length, rows in ((LENGTH, MICRO_BATCHES), (4096, 2)):
        bare = plain if length == LENGTH else write_model(folder / "long", length, rows, False)
        padded = write_model(folder / f"padded{length}", length, rows, True)
        without: list[float] = []
        masked: list[float] = []
        for _ in range(3 if length == LENGTH else 1):
            turns = [time_side(command, "run", "bf16") for command in (bare, padded, padded, bare)]
            without += turns[0][0] + turns[3][0]
            masked += turns[1][0] + turns[2][0]
        costs = statistics.median(masked) / statistics.median(without) - 1, turns[1][1] / turns[0][1] - 1
        print_row(length, spread(without, 2), spread(masked, 2), *(f"{cost:+.1%}" for cost in costs))


def print_training(folder: Path) -> None:
    text = folder / "text"
    text.write_bytes(b"".join(path.read_bytes() for path in sorted((ROOT / "docs").glob("*.md"))))
    print_header(
        "`examples/gpt.pir` on this manual's text", "mean loss of steps 1 to 10", "of steps 291 to 300"
    )
    for precision in ("f32", "bf16"):
        flags = ["--tokens", text, "--micro-batches", 4, "--steps", 300, "--precision", precision, "--json"]
        (steps,), _, _ = watch(
            [[PROGRAM, "run", ROOT / "examples" / "gpt.pir", *flags, "--optimizer", GENTLE]], ENVIRONMENT
        )
        print_row(
            precision,
            *(f"{statistics.mean(x['loss'] for x in part):.4f}" for part in (steps[:10], steps[-10:])),
        )


def main() -> None:
    need_package("transformers")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = write_model(folder / "plain", LENGTH, MICRO_BATCHES, False)
        print_sides(command, folder)
        print_kinds(folder / "plain")
        print_masks(folder, command)
        print_training(folder)


if __name__ == "__main__":
    main()
