"""Counts what a GPT-2 124M step in bf16 launches, on the stand-in, and bounds its time on an H100."""

import os
import tempfile
from pathlib import Path

from gpt2_step import COLUMNS, TOKENS, cells_of, read_kernels, run_arguments
from measuring import BUILD, PROGRAM, Lacking, print_header, print_row, run

STAND_IN = BUILD / "stand-in"


def main() -> None:
    if not (STAND_IN / "pipesplit-cuda.so").exists():
        raise Lacking("the CUDA toolkit, and `tools/dev build --all`")
    with tempfile.TemporaryDirectory() as folder:
        times = Path(folder) / "times"
        os.environ.update(
            PIPESPLIT_MODULE_PATH=str(STAND_IN),
            PIPESPLIT_KERNEL_TIMES=str(times),
            STAND_IN_DRY="1",
            STAND_IN_MIB="81000",
        )
        run(PROGRAM, *run_arguments(Path(folder), 1))
        kernels = read_kernels(times, 1)
    whole = kernels["all"]
    print_header(*COLUMNS)
    for name, work in kernels.items():
        if work.bound >= whole.bound / 100:
            print_row(*cells_of(name, work))
    print(
        f"\nAn estimate, not a measurement: at most {round(TOKENS / whole.bound, -3):,.0f} tokens a second."
    )


if __name__ == "__main__":
    main()
