"""Resharding a checkpoint of 2 GB offline, against `cp`; and the four ways to reshard while loading."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
PROGRAM = str(BUILD / "pipesplit")
METHODS = ["broadcast", "multi_group_broadcast", "send_recv", "grouped_send_recv"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
ROUNDS = 3


def layers(count: int) -> str:
    """Pairs of 32 MB weights, one divided by rows and one by columns."""
    lines = ["%x0 = input : f32[1, 2000]"]
    for i in range(count):
        lines += [
            f'%up{i} = param {{init = "ones", shard = 0}} : f32[4000, 2000]',
            f'%down{i} = param {{init = "ones", shard = 1}} : f32[2000, 4000]',
            f"%h{i} = linear(%x{i}, %up{i})",
            f"%x{i + 1} = linear(%h{i}, %down{i})",
        ]
    return "\n".join([*lines, f"output(%x{count})\n"])


def measure(folder: Path, command: list[str]) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and peak resident megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def save(folder: Path, name: str, layer_count: int, layout: str) -> None:
    (folder / f"{name}.pir").write_text(layers(layer_count))
    measure(folder, [PROGRAM, "run", f"{name}.pir", *layout.split(), "--steps", "0", "--checkpoint", name])


def offline(folder: Path) -> None:
    save(folder, "large", 32, "--pp 4")
    copy = "cp -r --reflink=never large out/copy"
    reshard = [PROGRAM, "reshard", "large"]
    commands = {
        "`cp`, left in the page cache": copy.split(),
        "`cp`, then synced as a checkpoint is": ["sh", "-c", f"{copy} && sync out/copy/*/*"],
        "`reshard` from `--pp 4` to `--pp 2 --tp 2`": [*reshard, "out/mesh", "--pp", "2", "--tp", "2"],
        "`reshard` to one file": [*reshard, "out/one.safetensors"],
    }
    results: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            (folder / "out").mkdir()
            results[name].append(measure(folder, command))
            shutil.rmtree(folder / "out")
    cached, synced = (statistics.median(run[0] for run in runs) for runs in list(results.values())[:2])
    print(
        "| 2.05 GB | seconds, median (range) | against `cp` | against synced `cp` | CPU seconds | peak MB |"
    )
    print("| --- | --- | --- | --- | --- | --- |")
    for name, runs in results.items():
        times, cpu, peaks = zip(*runs, strict=True)
        median = statistics.median(times)
        spread = f"{median:.2f} ({min(times):.2f} to {max(times):.2f})"
        ratios = f"{median / cached:.2f} | {median / synced:.2f}"
        print(f"| {name} | {spread} | {ratios} | {statistics.median(cpu):.2f} | {max(peaks):.0f} |")


def online(folder: Path) -> None:
    save(folder, "small", 2, "--pp 4")
    load = [
        PROGRAM,
        "run",
        "small.pir",
        "--pp",
        "2",
        "--dp",
        "2",
        "--tp",
        "2",
        "--steps",
        "0",
        "--resume",
        "small",
    ]
    launches = {"threads": load}
    if shutil.which("mpirun"):
        launches["mpi"] = [*MPIRUN, "-n", "8", *load, "--transport", "mpi"]
    print(f"\n| 128 MB from `--pp 4` to `--pp 2 --dp 2 --tp 2`: median seconds | {' | '.join(launches)} |")
    print("| --- " * (1 + len(launches)) + "|")
    for method in METHODS:
        medians = [
            statistics.median(
                measure(folder, [*launch, "--reshard-method", method])[0] for _ in range(ROUNDS)
            )
            for launch in launches.values()
        ]
        print(f"| `{method}` | {' | '.join(f'{median:.2f}' for median in medians)} |")


def main() -> None:
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        offline(Path(folder))
        online(Path(folder))


if __name__ == "__main__":
    main()
