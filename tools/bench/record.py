"""Runs benchmarks, and puts each one's tables in its place in docs/benchmarks.md, with the machine.

usage: record.py [NAME...]
"""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from measuring import HERE, ROOT, Lacking

PAGE = ROOT / "docs" / "benchmarks.md"


def describe_machine() -> str:
    fields = dict(re.findall(r"^(\w[\w ]*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = fields.get("flags", "").split()
    details = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    details += [name for flag, name in (("avx512f", "AVX-512"), ("hypervisor", "virtual")) if flag in flags]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = f"{fields.get('model name', platform.machine())} ({', '.join(details)})"
    return f"Measured on {len(os.sched_getaffinity(0))} cores of {processor}, with {memory:.0f} GiB."


def with_results(page: str, name: str, results: str) -> str:
    """The page with `results` in place of what stood between the benchmark's two marks."""
    opening, closing = f"<!-- {name} -->", f"<!-- end of {name} -->"
    before, _, rest = page.partition(opening)
    _, closed, after = rest.partition(closing)
    if not closed:
        raise SystemExit(f"{PAGE} has no place for these results; add the lines {opening} and {closing}")
    return f"{before}{opening}\n\n{results.strip()}\n\n{closing}{after}"


def results_of(name: str) -> str | None:
    """What the benchmark prints, which is shown meanwhile; None if it was skipped."""
    lines = []
    with subprocess.Popen([sys.executable, HERE / f"bench_{name}.py"], stdout=subprocess.PIPE) as process:
        for line in process.stdout or []:
            lines.append(line.decode())
            print(lines[-1], end="", flush=True)
    if process.returncode not in (0, Lacking.STATUS):
        raise SystemExit(f"the benchmark {name} failed")
    return None if process.returncode else "".join(lines)


def main() -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    for name in sys.argv[1:]:
        if name not in known:
            raise SystemExit(f"there is no benchmark {name}; choose among {', '.join(known)}")
    for name in sys.argv[1:] or known:
        print(f"\n## {name}", flush=True)
        results = results_of(name)
        if results is None:
            continue
        page = with_results(PAGE.read_text("utf-8"), name, f"{results}\n{describe_machine()}")
        temporary = PAGE.with_suffix(".tmp")
        temporary.write_text(page, "utf-8")
        temporary.replace(PAGE)


if __name__ == "__main__":
    main()
