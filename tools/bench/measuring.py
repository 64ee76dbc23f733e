"""What the benchmarks share: where things are, timing a command, and printing Markdown tables."""

import importlib.util
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("PIPESPLIT_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "pipesplit"
SHARED = Path(os.environ.get("PIPESPLIT_SHARED", ROOT.parent / "shared"))
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


class Lacking(SystemExit):
    """Ends a benchmark that cannot be whole here, so that its recorded figures are left as they are."""

    STATUS = 77

    def __init__(self, what: str) -> None:
        print(f"Skipped: this needs {what}.")
        super().__init__(self.STATUS)


def need_package(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise Lacking(f"the Python package {name}")


def reference_data(name: str) -> Path:
    if not (SHARED / name).exists():
        raise Lacking(f"the reference data in {SHARED / name} (set PIPESPLIT_SHARED)")
    return SHARED / name


@dataclass
class Finished:
    output: str
    seconds: float
    processor_seconds: float
    peak_bytes: int  # never below this interpreter's own, which the child has until it starts its program


def run(*command: object, folder: Path | None = None) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen([*map(str, command)], cwd=folder, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return Finished(output.read(), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def spread(samples: Sequence[float], digits: int) -> str:
    """The median, and the range in brackets."""
    return f"{statistics.median(samples):.{digits}f} ({min(samples):.{digits}f} to {max(samples):.{digits}f})"


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))
