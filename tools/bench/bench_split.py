"""How `split` grows: from program text to a verified plan file, for 10,000 to 1,000,000 ops."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[2] / "build" / "pipesplit"
LAYOUT = ["--pp", "8", "--micro-batches", "32"]


def residual_network(ops: int) -> Iterator[str]:
    """Blocks of 10 ops, 4 of them parameters, trained with AdamW."""
    blocks = ops // 10
    yield "%x0 = input : f32[8, 64]\n"
    for i in range(blocks):
        yield f"""%g{i} = param {{init = "ones"}} : f32[64]
%n{i} = rms_norm(%x{i}, %g{i})
%u{i} = param : f32[256, 64]
%b{i} = param {{init = "zeros"}} : f32[256]
%h{i} = linear(%n{i}, %u{i}, %b{i})
%a{i} = gelu(%h{i})
%d{i} = param : f32[64, 256]
%o{i} = linear(%a{i}, %d{i})
%s{i} = scale(%o{i}) {{by = 0.5}}
%x{i + 1} = add(%x{i}, %s{i})
"""
    yield f'%loss = mean(%x{blocks})\nminimize(%loss) {{optimizer = "adamw", lr = 1e-3}}\n'


def split_once(source: Path) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    start = time.perf_counter()
    command = [str(PROGRAM), "split", str(source), *LAYOUT, "-o", str(source.with_suffix(".json"))]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    print("| ops | seconds, median (range) | ops a second | time against the row above | peak bytes an op |")
    print("| --- | --- | --- | --- | --- |")
    previous = None
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "program.pir"
        for ops in (10_000, 100_000, 1_000_000):
            with source.open("w") as file:
                file.writelines(residual_network(ops))
            times, peaks = zip(*(split_once(source) for _ in range(5)), strict=True)
            median = statistics.median(times)
            growth = f"{median / previous:.1f}" if previous else ""
            spread = f"{median:.3f} ({min(times):.3f} to {max(times):.3f})"
            print(f"| {ops:,} | {spread} | {ops / median:,.0f} | {growth} | {max(peaks) // ops:,} |")
            previous = median


if __name__ == "__main__":
    main()
