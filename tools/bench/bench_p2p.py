"""Point-to-point speed against raw MPI, and each rank's memory while it loads, trains and saves."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import BUILD, MPIRUN, PROGRAM, Lacking, print_header, print_row, run

PING_PONG = BUILD / "tests" / "comm" / "ping_pong"
ON_THIS_HOST = {"oob_tcp_if_include": "lo", "btl_tcp_if_include": "lo", "pml": "ob1"}
MIB = 1 << 20
SIZES = {"8 B": 8, "64 KiB": 64 << 10, "1 MiB": MIB, "4 MiB": 4 * MIB, "32 MiB": 32 * MIB}
PATHS = {"shared memory": "self,vader", "TCP on loopback": "self,tcp"}
ROUNDS = 5
RANKS, WIDTH = 4, 4096


def mpirun(ranks: int, path: str = "self,vader") -> list[object]:
    settings = [word for pair in (ON_THIS_HOST | {"btl": path}).items() for word in ("--mca", *pair)]
    return [*MPIRUN, *settings, "-n", ranks]


def seconds_one_way(*commands: list[object]) -> list[list[float]]:
    """For each command and size, the median over rounds in which the commands take turns."""
    rounds = [[run(*command, *SIZES.values()).output.split() for command in commands] for _ in range(ROUNDS)]
    return [
        [statistics.median(map(float, times)) for times in zip(*runs, strict=True)]
        for runs in zip(*rounds, strict=True)
    ]


def speed(size: int, seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us, {size / seconds / 1e9:.2f} GB/s"


def print_speeds() -> None:
    print_header("path", "message", "raw MPI", "pipesplit", "share of raw MPI's bandwidth")
    for name, path in PATHS.items():
        raw, ours = seconds_one_way(*([*mpirun(2, path), PING_PONG, mode] for mode in ("raw", "mpi")))
        for (label, size), theirs, own in zip(SIZES.items(), raw, ours, strict=True):
            print_row(name, label, speed(size, theirs), speed(size, own), f"{theirs / own:.0%}")
    for (label, size), own in zip(SIZES.items(), seconds_one_way([PING_PONG, "threads"])[0], strict=True):
        print_row("threads", label, "", speed(size, own), "")


def one_layer_a_rank(width: int) -> str:
    layers = (
        f"%w{i} = param : f32[{width}, {width}]\n%x{i + 1} = linear(%x{i}, %w{i}) {{stage = {i}}}\n"
        for i in range(RANKS)
    )
    end = f'%loss = mean(%x{RANKS})\nminimize(%loss) {{optimizer = "sgd", lr = 0.1}}\n'
    return f"%x0 = input : f32[2, {width}]\n{''.join(layers)}{end}"


def peak_bytes(folder: Path, width: int) -> list[int]:
    """Of each rank, in a run that loads the weights, takes a step and saves them."""
    (folder / "model.pir").write_text(one_layer_a_rank(width))
    train = [PROGRAM, "run", folder / "model.pir", "--pp", RANKS, "--data", "random", "--steps", 1]
    run(*train, "--save", folder / "start")
    files = ["--weights", folder / "start", "--save", folder / "end", "--transport", "mpi"]
    lines = run(*mpirun(RANKS), sys.executable, __file__, *train, *files).output.splitlines()
    return [int(line.split()[1]) for line in sorted(lines)]


def print_memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        empty, full = peak_bytes(Path(folder), 8), peak_bytes(Path(folder), WIDTH)
    own = 2 * 4 * WIDTH * WIDTH // MIB
    print_header(
        "rank", "peak resident", "above a tiny model's", "own weights and gradients", "the whole model's"
    )
    for rank, (base, peak) in enumerate(zip(empty, full, strict=True)):
        print_row(rank, *(f"{size} MiB" for size in (peak // MIB, (peak - base) // MIB, own, RANKS * own)))


def run_as_rank(command: list[str]) -> None:
    subprocess.run(command, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    sys.stdout.write(f"{os.environ['OMPI_COMM_WORLD_RANK']} {peak}\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        run_as_rank(sys.argv[1:])
    elif PING_PONG.exists():
        os.environ["PIPESPLIT_MODULE_PATH"] = str(BUILD)
        print_speeds()
        print_memory()
    else:
        raise Lacking("a build with MPI")
