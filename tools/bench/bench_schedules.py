"""What `--schedule auto` gains: over the named schedules, and over published results."""

import json
import resource
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from operator import eq, gt, lt
from pathlib import Path
from typing import Any

from measuring import PROGRAM, print_header, print_row, reference_data

NAMED = {1: ["1f1b", "eager1f1b", "zbh1", "zbh2"], 2: ["interleaved", "zbv", "zbvpp", "dualpipev"]}
Json = dict[str, Any]


@dataclass
class Result:
    predicted: dict[str, float]
    seconds: float

    @property
    def stream_cost(self) -> float:
        return self.predicted["makespan_on_one_stream"] / self.predicted["makespan"] - 1


def children_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def schedule(name: str, size: Json, chunks: int, costs: Json, objective: str = "makespan") -> Result | None:
    """None where it does not fit. The seconds are CPU time, and include the proof and the plan file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "costs.json").write_text(json.dumps(costs))
        flags = (
            f"--schedule {name} --pp {size['pp']} --micro-batches {size['micro_batches']} --chunks {chunks}"
        )
        command = [str(PROGRAM), "schedule", *flags.split(), "--objective", objective]
        start = children_seconds()
        done = subprocess.run(
            [*command, "--costs", "costs.json", "-o", "plan.json"], cwd=folder, capture_output=True, text=True
        )
        seconds = children_seconds() - start
        if done.returncode and "memory limit" in done.stderr:
            return None
        done.check_returncode()
        return Result(json.loads(Path(folder, "plan.json").read_text())["predicted"], seconds)


def auto(size: Json, chunks: int, costs: Json, objective: str = "makespan") -> Result:
    result = schedule("auto", size, chunks, costs, objective)
    assert result
    return result


def unequal_stages() -> None:
    print_header(
        "ranks x micro-batches x chunks",
        "best named that fits",
        "auto against it",
        "above the bound",
        "on one stream",
        "seconds",
    )
    for pp, micro_batches, chunks in (8, 24, 1), (8, 24, 2), (64, 512, 2):
        size, times = (
            {"pp": pp, "micro_batches": micro_batches},
            [90 + 7 * stage % 20 for stage in range(pp * chunks)],
        )
        costs = {"forward": times, "backward_b": times, "backward_w": 70, "transfer": 6}
        costs |= {
            "memory": {"forward": 2, "backward_b": -1, "backward_w": -1},
            "memory_limit": 2 * pp * chunks,
        }
        named = {name: schedule(name, size, chunks, costs) for name in NAMED[chunks]}
        best, name = min((result.predicted["makespan"], name) for name, result in named.items() if result)
        found = auto(size, chunks, costs)
        makespan, bound = found.predicted["makespan"], found.predicted["lower_bound"]
        gaps = f"{makespan / best - 1:+.2%}", f"{makespan / bound - 1:.2%}", f"{found.stream_cost:+.2%}"
        print_row(f"{pp} x {micro_batches} x {chunks}", name, *gaps, f"{found.seconds:.2f}")


def zero_bubble() -> None:
    settings = json.loads(reference_data("schedules/zero_bubble.json").read_text())["settings"]
    print_header(
        "Zero Bubble scheduler",
        "objective",
        "ahead, level, behind",
        "their worst gap to the bound",
        "ours",
        "on one stream, worst",
        "seconds, worst",
    )
    for method in "ZB-1p", "ZB-2p", "ZB-V":
        theirs = [next(result for result in s["results"] if result["method"] == method) for s in settings]
        for objective in "makespan", "span":
            ours = [
                auto(s, t["chunks"], t["job"] | {"memory_limit": t["memory_limit"]}, objective)
                for s, t in zip(settings, theirs, strict=True)
            ]
            rows = [
                (o.predicted[objective], t[objective], t[f"{objective}_lower_bound"])
                for o, t in zip(ours, theirs, strict=True)
            ]
            print_row(
                method,
                objective,
                ", ".join(str(sum(holds(o, t) for o, t, _ in rows)) for holds in (lt, eq, gt)),
                f"{max(t / bound - 1 for _, t, bound in rows):.2%}",
                f"{max(o / bound - 1 for o, _, bound in rows):.2%}",
                f"{max(o.stream_cost for o in ours):+.2%}",
                f"{max(o.seconds for o in ours):.2f}",
            )


def controllable_memory() -> None:
    settings = json.loads(reference_data("schedules/controllable_memory.json").read_text())["settings"]
    print_header(
        "in the memory of",
        "ahead, level, behind",
        "auto against it",
        "above the bound, worst",
        "on one stream, worst",
        "seconds, worst",
    )
    for method in "V-Half", "V-Min":
        pairs = [(auto(s, s["chunks"], s["costs"]), s) for s in settings if s["method"] == method]
        gaps = [o.predicted["makespan"] / s["makespan"] - 1 for o, s in pairs]
        print_row(
            method,
            ", ".join(str(sum(holds(gap, 0) for gap in gaps)) for holds in (lt, eq, gt)),
            f"{min(gaps):+.2%} to {max(gaps):+.2%}",
            f"{max(o.predicted['makespan'] / o.predicted['lower_bound'] - 1 for o, _ in pairs):.2%}",
            f"{max(o.stream_cost for o, _ in pairs):+.2%}",
            f"{max(o.seconds for o, _ in pairs):.2f}",
        )


def proved_optima() -> None:
    problems = json.loads(reference_data("schedules/optimal.json").read_text())["settings"]
    print_header("small unequal problems", "optimal", "mean gap to the optimum")
    for name, makespans in {
        "Zero Bubble heuristic": [p["heuristic_makespan"] for p in problems],
        "auto": [auto(p, 1, p).predicted["makespan"] for p in problems],
    }.items():
        gaps = [makespan / p["makespan"] - 1 for makespan, p in zip(makespans, problems, strict=True)]
        print_row(name, f"{gaps.count(0)} of {len(gaps)}", f"{statistics.mean(gaps):.1%}")


def main() -> None:
    unequal_stages()
    zero_bubble()
    controllable_memory()
    proved_optima()


if __name__ == "__main__":
    main()
