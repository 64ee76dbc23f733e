"""Step time, start-up time and peak memory on two ranks of one thread each, beside torch."""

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

from measuring import HERE, PROGRAM, need_package, print_header, print_row, reference_data, run, spread
from step_program import read_program

ROUNDS = 3
STEPS = {"gpt-tiny": 11, "mlp": 11, "gpt-small": 3}  # in each round; the first is not timed
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


@dataclass
class Figures:
    steps: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)  # from launch to the end of step 1
    peak_kib: int = 0


Results = dict[tuple[str, str], Figures]  # by side and schedule


def torch_sides() -> dict[str, dict[str, str]]:
    """Torch's own MKL leaves AVX-512 unused on AMD processors, so OpenBLAS stands in for it on one side. Its
    core is named, since it falls back to a slower one on a processor that it does not know."""
    flags = Path("/proc/cpuinfo").read_text().split()
    sides = {"torch": {}, "torch, keeping memory": KEEP_MEMORY}
    if "avx2" in flags:
        core = "SkylakeX" if "avx512f" in flags else "Haswell"
        library = {"LD_PRELOAD": "libopenblas.so.0", "OPENBLAS_CORETYPE": core}
        sides[f"torch, keeping memory, OpenBLAS {core}"] = KEEP_MEMORY | library
    return sides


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
        errors.seek(0)
        complaints = errors.read()
        if any(status for _, status, _ in ends) or "cannot be preloaded" in complaints:
            raise SystemExit(f"{commands[0]} failed:\n{complaints}")
    return [list(map(json.loads, part)) for part in lines], started, sum(end[2].ru_maxrss for end in ends)


def run_command(path: Path, *flags: object) -> list[Any]:
    return [PROGRAM, "run", path, "--data", "random", "--threads", 1, "--json", *flags]


def time_ours(path: Path, folder: Path, results: Results) -> None:
    layout = ["--pp", 2, "--micro-batches", read_program(path).micro_batches]
    run(PROGRAM, "profile", path, *layout, "-o", folder / "costs.json")
    profiled = ["--costs", folder / "costs.json"]
    for schedule, costs in ("1f1b", []), ("zbv", profiled), ("auto", profiled):
        flags = [*layout, "--schedule", schedule, *costs, "--steps", STEPS[path.stem]]
        (lines,), started, peak = watch([run_command(path, *flags)], ENVIRONMENT)
        figures = results["pipesplit, profiled" if costs else "pipesplit", schedule]
        figures.steps += [line["seconds"] for line in lines[1:]]
        figures.starts.append(started)
        figures.peak_kib = max(figures.peak_kib, peak)


def time_torch(path: Path, side: str, settings: dict[str, str], results: Results) -> None:
    """Both schedules share a launch, so start-up and memory are known only for the first."""
    with tempfile.TemporaryDirectory() as folder:
        rest = [Path(folder) / "meeting", STEPS[path.stem], "1f1b", "gpipe"]
        commands = [[sys.executable, HERE / "step_torch.py", path, rank, *rest] for rank in (0, 1)]
        ranks, started, _ = watch(commands, ENVIRONMENT | settings)
    results[side, "1f1b"].starts.append(started)
    for first, last in zip(*ranks, strict=True):
        figures = results[side, first["schedule"]]
        if first["step"] > 1:
            figures.steps.append(first["seconds"])
        if first["schedule"] == "1f1b":
            figures.peak_kib = max(figures.peak_kib, first["peak"] + last["peak"])


def best_rate(folder: Path, *flags: str) -> float:
    """FLOP/s of one core, in the fastest of many steps that are only matrix products in cache."""
    lines = ["%x = constant {value = 1} : f32[384, 256]", "%w = param {std = 0.0625} : f32[256, 256]"]
    lines += ["%h0 = linear(%x, %w)", *(f"%h{i + 1} = linear(%h{i}, %w)" for i in range(19))]
    path = folder / "products.pir"
    path.write_text("\n".join([*lines, "%y = sum(%h19)", "output(%y)"]))
    (steps,), _, _ = watch([run_command(path, "--steps", 200, *flags)], ENVIRONMENT)
    return 20 * 2 * 384 * 256 * 256 / min(float(step["seconds"]) for step in steps)


def print_rows(path: Path, results: Results, rate: float) -> None:
    program = read_program(path)
    limit = program.micro_batches * sum(map(program.matrix_flops, program.ops)) / (2 * rate)
    medians = {key: statistics.median(figures.steps) for key, figures in results.items()}
    installed = min(median for (side, _), median in medians.items() if side == "torch")
    fastest = min(median for (side, _), median in medians.items() if side.startswith("torch"))
    for (side, schedule), figures in results.items():
        median = medians[side, schedule]
        print_row(
            path.stem,
            side,
            schedule,
            spread([1e3 * seconds for seconds in figures.steps], 1),
            f"{installed / median:.2f}",
            f"{fastest / median:.2f}",
            f"{limit / median:.0%}",
            spread(figures.starts, 2) if figures.starts else "",
            f"{figures.peak_kib / 1024:.0f}" if figures.peak_kib else "",
        )


def main() -> None:
    need_package("torch")
    measured: dict[Path, Results] = {}
    rate = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for path in [reference_data(f"bench/{name}.pir") for name in sys.argv[1:] or STEPS]:
            results = measured.setdefault(path, defaultdict(Figures))
            for _ in range(ROUNDS):
                rate = max(rate, best_rate(Path(folder)))
                time_ours(path, Path(folder), results)
                for side, settings in torch_sides().items():
                    time_torch(path, side, settings, results)
    speed_ups = ["speed-up on torch as installed", "on the fastest torch"]
    print_header(
        "program", "side", "schedule", "step, ms", *speed_ups, "of limit", "to step 1, s", "peak MiB"
    )
    for path, results in measured.items():
        print_rows(path, results, rate)
    print(f"\nThe limit is at {rate / 1e9:.0f} GFLOP/s a core.")


if __name__ == "__main__":
    main()
