"""What the planner gains on a LLaMA-shaped program, and how near its prediction is to a run."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BENCH = Path(os.environ.get("PIPESPLIT_SHARED", ROOT.parent / "shared")) / "bench"


def pipesplit(*arguments: object) -> str:
    command = [str(ROOT / "build" / "pipesplit"), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def peak(plan: Any) -> int:
    return max(int(rank["peak_bytes"]) for rank in plan["ranks"])


def compare_on_llama(folder: Path) -> None:
    def plan(equal_stages: int, *flags: object) -> Any:
        source = folder / "llama.pir"
        source.write_bytes(
            subprocess.check_output(
                [sys.executable, ROOT / "examples/llama.py", f"--equal-stages={equal_stages}"]
            )
        )
        start = time.perf_counter()
        return json.loads(pipesplit("split", source, "--pp", 8, "--micro-batches", 24, *flags)) | {
            "seconds": time.perf_counter() - start
        }

    equal = plan(8)
    plans = {"equal layers, `1f1b`": equal}
    for schedule in ("1f1b", "auto"):
        plans[f"chosen cuts, `{schedule}`"] = plan(1, "--schedule", schedule, "--memory-limit", peak(equal))
    print("| plan | predicted step, against the first | peak memory | seconds to plan |")
    print("| --- | --- | --- | --- |")
    for name, found in plans.items():
        share = found["predicted"]["step_microseconds"] / equal["predicted"]["step_microseconds"]
        print(f"| {name} | {share:.3f} | {peak(found) / 2**30:.1f} GiB | {found['seconds']:.2f} |")


def predict_and_run(folder: Path, program: Path, schedule: str) -> tuple[float, float]:
    stated = re.search(r"--micro-batches (\d+)", program.read_text())
    layout = ["--pp", 2, "--micro-batches", stated[1] if stated else 8]
    costs, plan = folder / "costs.json", folder / "plan.json"
    pipesplit("profile", program, *layout, "-o", costs)
    pipesplit("split", program, *layout, "--schedule", schedule, "--costs", costs, "-o", plan)
    predicted = json.loads(plan.read_text())["predicted"]["step_microseconds"] / 1e6
    lines = pipesplit(
        "run", plan, "--data", "random", "--steps", 3 + int(1 / predicted), "--json"
    ).splitlines()
    return predicted, statistics.median(json.loads(line)["seconds"] for line in lines[1:])


def compare_with_runs(folder: Path) -> None:
    programs = sorted(BENCH.glob("*.pir"), key=lambda path: path.stat().st_size)
    if not programs:
        print(f"\nNo reference programs in {BENCH}: using the example instead.")
    print("\n| program | schedule | predicted ms | ran ms | ran over predicted, median of 3 (range) |")
    print("| --- | --- | --- | --- | --- |")
    for program in programs or [ROOT / "examples" / "gpt.pir"]:
        for schedule in ("1f1b", "auto"):
            rounds = sorted(
                (predict_and_run(folder, program, schedule) for _ in range(3)), key=lambda r: r[1] / r[0]
            )
            low, middle, high = (ran / predicted for predicted, ran in rounds)
            times = f"{1e3 * rounds[1][0]:.1f} | {1e3 * rounds[1][1]:.1f}"
            print(
                f"| {program.stem} | `{schedule}` | {times} | {middle:.2f} ({low:.2f} to {high:.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_on_llama(Path(scratch))
        compare_with_runs(Path(scratch))
