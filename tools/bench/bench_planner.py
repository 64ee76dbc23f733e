"""What the planner gains on a LLaMA-shaped program, and how near its prediction is to a run."""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import PROGRAM, ROOT, print_header, print_row, reference_data, run, spread
from step_program import read_program

ROUNDS = 5


def peak(plan: Any) -> int:
    return max(int(rank["peak_bytes"]) for rank in plan["ranks"])


def compare_on_llama(folder: Path) -> None:
    def plan(equal_stages: int, *flags: object) -> Any:
        source = folder / "llama.pir"
        source.write_text(
            run(sys.executable, ROOT / "examples/llama.py", f"--equal-stages={equal_stages}").output
        )
        done = run(PROGRAM, "split", source, "--pp", 8, "--micro-batches", 24, *flags)
        return json.loads(done.output) | {"seconds": done.seconds}

    equal = plan(8)
    plans = {"equal layers, `1f1b`": equal}
    for schedule in ("1f1b", "auto"):
        plans[f"chosen cuts, `{schedule}`"] = plan(1, "--schedule", schedule, "--memory-limit", peak(equal))
    print_header("plan", "predicted step, against the first", "peak memory", "seconds to plan")
    for name, found in plans.items():
        share = found["predicted"]["step_microseconds"] / equal["predicted"]["step_microseconds"]
        print_row(name, f"{share:.3f}", f"{peak(found) / 2**30:.1f} GiB", f"{found['seconds']:.2f}")


def predict_and_run(folder: Path, program: Path, schedule: str) -> tuple[float, float]:
    layout = ["--pp", 2, "--micro-batches", read_program(program).micro_batches]
    costs, plan = folder / "costs.json", folder / "plan.json"
    run(PROGRAM, "profile", program, *layout, "-o", costs)
    run(PROGRAM, "split", program, *layout, "--schedule", schedule, "--costs", costs, "-o", plan)
    predicted = json.loads(plan.read_text())["predicted"]["step_microseconds"] / 1e6
    lines = run(PROGRAM, "run", plan, "--data", "random", "--steps", 3 + int(1 / predicted), "--json").output
    return predicted, statistics.median(json.loads(line)["seconds"] for line in lines.splitlines()[1:])


def compare_with_runs(folder: Path, programs: list[Path]) -> None:
    print_header("program", "schedule", "predicted ms", "ran ms", "ran over predicted")
    for program in programs:
        for schedule in ("1f1b", "auto"):
            rounds = [predict_and_run(folder, program, schedule) for _ in range(ROUNDS)]
            times = (f"{1e3 * statistics.median(column):.1f}" for column in zip(*rounds, strict=True))
            print_row(
                program.stem,
                f"`{schedule}`",
                *times,
                spread([ran / predicted for predicted, ran in rounds], 2),
            )


def main() -> None:
    programs = sorted(reference_data("bench").glob("*.pir"))
    with tempfile.TemporaryDirectory() as folder:
        compare_on_llama(Path(folder))
        compare_with_runs(Path(folder), programs)


if __name__ == "__main__":
    main()
