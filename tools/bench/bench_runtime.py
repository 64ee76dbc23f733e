"""The interpreter's cost for each op, how a rank's threads scale, and memory over a long run."""

import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from measuring import MPIRUN, PROGRAM, ROOT, print_header, print_row, reference_data, run, spread
from step_program import read_program

ROUNDS = 3
LONG_RUN = [100, 1_000, 5_000, 10_000]


def step_seconds(path: Path, steps: int, *flags: object) -> list[float]:
    output = run(PROGRAM, "run", path, "--data", "random", "--json", "--steps", steps + 1, *flags).output
    return [json.loads(line)["seconds"] for line in output.splitlines()[1:]]


def print_overhead(folder: Path) -> None:
    """Each tanh becomes two ops, and its result is kept for backward, so its address moves."""
    print_header("ops a micro-batch, on one element each", "microseconds an op")
    for count in (500, 50_000):
        lines = ["%w = param : f32[1]", "%h0 = tanh(%w)"]
        lines += [f"%h{i} = tanh(%h{i - 1})" for i in range(1, count)]
        lines += [f"%loss = sum(%h{count - 1})", 'minimize(%loss) {optimizer = "sgd", lr = 0.01}']
        (folder / "chain.pir").write_text("\n".join(lines))
        times = step_seconds(folder / "chain.pir", 30, "--micro-batches", 16, "--threads", 1)
        print_row(f"{2 * count:,}", spread([1e6 * seconds / (16 * 2 * count) for seconds in times], 3))


def print_scaling(paths: list[Path]) -> None:
    cores = len(os.sched_getaffinity(0))
    print_header("one rank", "step with 1 thread, ms", f"with {cores}", "speed-up")
    for path in paths:
        flags = ["--micro-batches", read_program(path).micro_batches, "--threads"]
        steps = max(2, int(1 / step_seconds(path, 1, *flags, 1)[0]))
        one: list[float] = []
        many: list[float] = []
        for _ in range(ROUNDS):
            for times, threads in (one, 1), (many, cores):
                times += [1e3 * seconds for seconds in step_seconds(path, steps, *flags, threads)]
        speed_up = statistics.median(one) / statistics.median(many)
        print_row(path.stem, spread(one, 1), spread(many, 1), f"{speed_up:.2f}")


def resident_kib(process: int) -> int:
    """Of the process, or of its children if it is a launcher."""
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    if children:
        return sum(resident_kib(int(child)) for child in children)
    return int(
        re.findall(r"^Rss:\s*(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.MULTILINE)[0]
    )


def print_long_runs(folder: Path) -> None:
    """Each run goes on for a while after the last reading, so that its processes are still there for it."""
    train = [PROGRAM, "run", ROOT / "examples/gpt.pir", "--pp", 2, "--micro-batches", 2, "--json"]
    train += ["--tokens", ROOT / "README.md", "--threads", 1, "--steps", LONG_RUN[-1] + 100]
    launches = {
        "threads": train,
        "threads, with a checkpoint every 50 steps": [
            *train,
            "--checkpoint",
            folder / "saved",
            "--every",
            50,
            "--keep",
            2,
        ],
        "MPI": [*MPIRUN, "-n", 2, *train, "--transport", "mpi"],
    }
    print_header("resident KiB of all ranks", *(f"after step {step:,}" for step in LONG_RUN))
    for name, command in launches.items():
        with subprocess.Popen(
            [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            steps = (json.loads(line)["step"] for line in process.stdout or [])
            readings = [f"{resident_kib(process.pid):,}" for step in steps if step in LONG_RUN]
        if process.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed")
        print_row(name, *readings)


def main() -> None:
    paths = sorted(reference_data("bench").glob("*.pir"))
    with tempfile.TemporaryDirectory() as folder:
        print_overhead(Path(folder))
        print_scaling(paths)
        print_long_runs(Path(folder))


if __name__ == "__main__":
    main()
