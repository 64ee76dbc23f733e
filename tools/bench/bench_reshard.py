"""Resharding a checkpoint of 2 GB offline, against `cp`; and the four ways to reshard while loading."""

import shutil
import statistics
import tempfile
from pathlib import Path

from measuring import BUILD, MPIRUN, PROGRAM, Finished, print_header, print_row, run, spread

METHODS = ["broadcast", "multi_group_broadcast", "send_recv", "grouped_send_recv"]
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


def save(folder: Path, name: str, layer_count: int, layout: str) -> None:
    (folder / f"{name}.pir").write_text(layers(layer_count))
    run(PROGRAM, "run", f"{name}.pir", *layout.split(), "--steps", 0, "--checkpoint", name, folder=folder)


def offline(folder: Path) -> None:
    save(folder, "large", 32, "--pp 4")
    copy = "cp -r --reflink=never large out/copy"
    reshard = [str(PROGRAM), "reshard", "large"]
    commands = {
        "`cp`, left in the page cache": copy.split(),
        "`cp`, then synced as a checkpoint is": ["sh", "-c", f"{copy} && sync out/copy/*/*"],
        "`reshard` from `--pp 4` to `--pp 2 --tp 2`": [*reshard, "out/mesh", "--pp", "2", "--tp", "2"],
        "`reshard` to one file": [*reshard, "out/one.safetensors"],
    }
    results: dict[str, list[Finished]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            (folder / "out").mkdir()
            results[name].append(run(*command, folder=folder))
            shutil.rmtree(folder / "out")
    medians = {name: statistics.median(done.seconds for done in runs) for name, runs in results.items()}
    print_header("2.05 GB", "seconds", "against `cp`", "against synced `cp`", "CPU seconds", "peak MB")
    for name, runs in results.items():
        print_row(
            name,
            spread([done.seconds for done in runs], 2),
            *(f"{medians[name] / copying:.2f}" for copying in list(medians.values())[:2]),
            f"{statistics.median(done.processor_seconds for done in runs):.2f}",
            f"{max(done.peak_bytes for done in runs) / 1e6:.0f}",
        )


def online(folder: Path) -> None:
    save(folder, "small", 2, "--pp 4")
    layout = "--pp 2 --dp 2 --tp 2"
    load = [PROGRAM, "run", "small.pir", *layout.split(), "--steps", 0, "--resume", "small"]
    launches = {"threads": load, "MPI": [*MPIRUN, "-n", 8, *load, "--transport", "mpi"]}
    print_header(f"128 MB from `--pp 4` to `{layout}`, seconds", *launches)
    for method in METHODS:
        times = [
            [run(*launch, "--reshard-method", method, folder=folder).seconds for _ in range(ROUNDS)]
            for launch in launches.values()
        ]
        print_row(f"`{method}`", *(spread(samples, 2) for samples in times))


def main() -> None:
    # Not the system's temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        offline(Path(folder))
        online(Path(folder))


if __name__ == "__main__":
    main()
