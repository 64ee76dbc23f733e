"""Step time, start-up time and peak memory on two ranks of one thread each, beside torch.

The torch side runs in $PIPESPLIT_PEER_PYTHON, or else in this interpreter, if torch can be imported there.
PIPESPLIT_THOROUGH=1 takes three rounds, turn about, and adds torch with an allocator that keeps its memory.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from step_program import read_program

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PROGRAM = Path(os.environ.get("PIPESPLIT_BUILD", ROOT / "build")) / "pipesplit"
MODELS = Path(os.environ.get("PIPESPLIT_SHARED", ROOT.parent / "shared")) / "bench"
PEER = os.environ.get("PIPESPLIT_PEER_PYTHON", sys.executable)
THOROUGH = bool(os.environ.get("PIPESPLIT_THOROUGH"))

STEPS = {"gpt-tiny": 10, "mlp": 8, "gpt-small": 3 if THOROUGH else 2}  # the first is not timed
SCHEDULES = ["1f1b", "zbh1", "zbv"]
ENVIRONMENT = {
    **{key: text for key, text in os.environ.items() if key != "OPENBLAS_CORETYPE"},
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


@dataclass
class Figures:
    steps: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)  # from launch to the end of step 1
    peak_kib: int = 0


Results = dict[tuple[str, str], Figures]  # by side and schedule


def watch(commands: list[list[Any]], environment: dict[str, str]) -> tuple[list[list[Any]], float, int]:
    """Runs them together. Returns each one's JSON lines, when all had printed one, and their peak KiB."""
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": errors, "env": environment}
        processes = [subprocess.Popen(list(map(str, command)), **options) for command in commands]
        outputs = [process.stdout for process in processes if process.stdout]
        firsts = [output.readline() for output in outputs]
        started = time.perf_counter() - start
        lines = [[first, *output] for first, output in zip(firsts, outputs, strict=True)]
        ends = [os.wait4(process.pid, 0) for process in processes]
        if any(status for _, status, _ in ends):
            errors.seek(0)
            raise SystemExit(f"{commands[0]} failed:\n{errors.read()}")
    return [list(map(json.loads, part)) for part in lines], started, sum(end[2].ru_maxrss for end in ends)


def run_command(path: Path, *flags: object) -> list[Any]:
    return [PROGRAM, "run", path, "--data", "random", "--threads", 1, "--json", *flags]


def time_ours(path: Path, schedule: str, figures: Figures) -> None:
    layout = ["--pp", 2, "--micro-batches", read_program(path).micro_batches, "--schedule", schedule]
    (lines,), started, peak = watch([run_command(path, *layout, "--steps", STEPS[path.stem])], ENVIRONMENT)
    figures.steps += [line["seconds"] for line in lines[1:]]
    figures.starts.append(started)
    figures.peak_kib = max(figures.peak_kib, peak)


def time_torch(path: Path, side: str, environment: dict[str, str], results: Results) -> None:
    """Both schedules share a launch, so start-up and memory are known only for the first."""
    with tempfile.TemporaryDirectory() as folder:
        rest = [Path(folder) / "meeting", STEPS[path.stem], "1f1b", "gpipe"]
        ranks, started, _ = watch(
            [[PEER, HERE / "step_torch.py", path, rank, *rest] for rank in (0, 1)], environment
        )
    results[side, "1f1b"].starts.append(started)
    for first, last in zip(*ranks, strict=True):
        figures = results[side, first["schedule"]]
        if first["step"] > 1:
            figures.steps.append(first["seconds"])
        if first["schedule"] == "1f1b":
            figures.peak_kib = max(figures.peak_kib, first["peak"] + last["peak"])


def measure(path: Path, with_torch: bool) -> Results:
    results: Results = defaultdict(Figures)
    for _ in range(3 if THOROUGH else 1):
        for schedule in SCHEDULES:
            time_ours(path, schedule, results["pipesplit", schedule])
        if with_torch:
            time_torch(path, "torch", ENVIRONMENT, results)
        if with_torch and THOROUGH:
            time_torch(path, "torch, keeping memory", ENVIRONMENT | KEEP_MEMORY, results)
    return results


def best_rate() -> float:
    """FLOP/s of one core, in the fastest of many steps that are only matrix products in cache."""
    lines = ["%x = input : f32[96, 256]", "%w = param {std = 0.0625} : f32[256, 256]", "%h0 = linear(%x, %w)"]
    lines += [f"%h{i + 1} = linear(%h{i}, %w)" for i in range(49)] + ["%y = sum(%h49)", "output(%y)"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "products.pir"
        path.write_text("\n".join(lines))
        (steps,), _, _ = watch([run_command(path, "--steps", 100)], ENVIRONMENT)
    return 50 * 2 * 96 * 256 * 256 / min(float(step["seconds"]) for step in steps)


def print_rows(path: Path, results: Results, rate: float) -> None:
    program = read_program(path)
    limit = program.micro_batches * sum(map(program.matrix_flops, program.ops)) / (2 * rate)
    medians = {key: statistics.median(figures.steps) for key, figures in results.items()}
    peer = min((median for (side, _), median in medians.items() if side == "torch"), default=None)
    for (side, schedule), figures in results.items():
        median = medians[side, schedule]
        cells = [
            f"{path.stem} | {side} | {schedule}",
            f"{1e3 * median:.1f} ({1e3 * min(figures.steps):.1f} to {1e3 * max(figures.steps):.1f})",
            f"{peer / median:.2f}" if peer else "",
            f"{limit / median:.0%}",
            f"{statistics.median(figures.starts):.3f}" if figures.starts else "",
            f"{figures.peak_kib / 1024:.0f}" if figures.peak_kib else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    paths = [MODELS / f"{name}.pir" for name in sys.argv[1:] or STEPS]
    if not all(path.exists() for path in paths):
        print(f"step: skipped; no benchmark programs in {MODELS} (set PIPESPLIT_SHARED)")
        return
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    with_torch = subprocess.run([PEER, "-c", probe], check=False).returncode == 0
    if not with_torch:
        print(f"step: torch is skipped; {PEER} cannot import it (set PIPESPLIT_PEER_PYTHON)\n")
    rate = best_rate()
    print(f"The limit is matrix FLOPs alone, on two cores at {rate / 1e9:.0f} GFLOP/s each.\n")
    print("| program | side | schedule | step, ms | speed-up on torch | of limit | to step 1, s | peak MiB |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for path in paths:
        print_rows(path, measure(path, with_torch), rate)


if __name__ == "__main__":
    main()
