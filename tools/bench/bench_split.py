"""How `split` grows, from 10,000 to 1,000,000 ops; and the smallest of those beside torch's pipeline()."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measuring import HERE, PROGRAM, Finished, need_package, print_header, print_row, run, spread

SIZES, STAGES, ROUNDS = (10_000, 100_000, 1_000_000), 8, 9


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


def split(folder: Path, ops: int) -> Finished:
    source, plan = folder / f"{ops}.pir", folder / "plan.json"
    if not source.exists():
        with source.open("w") as file:
            file.writelines(residual_network(ops))
    plan.unlink(missing_ok=True)
    return run(PROGRAM, "split", source, "--pp", STAGES, "--micro-batches", 32, "-o", plan)


def print_growth(folder: Path) -> None:
    print_header("ops", "seconds", "ops a second", "time against the row above", "peak bytes an op")
    rounds = [[split(folder, ops) for ops in SIZES] for _ in range(ROUNDS)]
    previous = None
    for ops, runs in zip(SIZES, zip(*rounds, strict=True), strict=True):
        times = [done.seconds for done in runs]
        median, peak = statistics.median(times), max(done.peak_bytes for done in runs)
        growth = f"{median / previous:.1f}" if previous else ""
        print_row(f"{ops:,}", spread(times, 3), f"{ops / median:,.0f}", growth, f"{peak // ops:,}")
        previous = median


def print_beside_torch(folder: Path) -> None:
    ours, whole, after_export = [], [], []
    for _ in range(3):
        ours.append(split(folder, SIZES[0]).seconds)
        seconds, export = map(
            float, run(sys.executable, HERE / "split_torch.py", SIZES[0], STAGES).output.split()
        )
        whole.append(seconds)
        after_export.append(seconds - export)
    print_header(f"{SIZES[0]:,} ops into {STAGES} stages", "seconds", "times as long as pipesplit")
    rows = {
        "`pipesplit split`": ours,
        "torch's `pipeline()`": whole,
        "the same, less `torch.export`": after_export,
    }
    for name, times in rows.items():
        print_row(name, spread(times, 3), f"{statistics.median(times) / statistics.median(ours):,.0f}")


def main() -> None:
    need_package("torch")
    with tempfile.TemporaryDirectory() as folder:
        print_growth(Path(folder))
        print_beside_torch(Path(folder))


if __name__ == "__main__":
    main()
