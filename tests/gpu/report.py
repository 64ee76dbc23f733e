"""Measures and checks pipesplit on this host's GPU, and writes one report. `tools/dev gpu-test` starts it."""

import argparse
import importlib.util
import json
import math
import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from gpu_runs import Failure, Host, require

import gpt2_step
from measuring import BUILD, PROGRAM, ROOT


class Skipped(Exception):
    pass


def need_torch():
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("transformers")):
        raise Skipped("it needs torch and transformers")


def table(columns, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


def describe_speed(seconds):
    return f"{seconds * 1e3:.1f} ms a step, {gpt2_step.TOKENS / seconds:,.0f} tokens a second"


def our_speed(host):
    lines = host.execute([PROGRAM, *gpt2_step.run_arguments(host.folder(), 8)]).splitlines()
    return describe_speed(statistics.median(json.loads(line)["seconds"] for line in lines[3:]))


def our_kernels(host):
    times = host.folder() / "times"
    host.execute([PROGRAM, *gpt2_step.run_arguments(times.parent, 2)], PIPESPLIT_KERNEL_TIMES=str(times))
    kernels = sorted(gpt2_step.read_kernels(times, 2).items(), key=lambda item: -item[1].measured)
    rows = [[*gpt2_step.cells_of(name, work), f"{work.measured * 1e3:.1f}"] for name, work in kernels[:25]]
    return table([*gpt2_step.COLUMNS, "measured, ms"], rows)


def torch_speed(mode, host):
    need_torch()
    config = gpt2_step.run_arguments(host.folder(), 1)[1]
    sizes = gpt2_step.ROWS, gpt2_step.LENGTH, gpt2_step.MICRO_BATCHES
    lines = host.execute([sys.executable, ROOT / "tools/bench/gpt2_torch.py", config, "cuda", *sizes, mode])
    step, kernels = map(json.loads, lines.splitlines()[-2:])
    longest = sorted(kernels.items(), key=lambda item: -item[1])[:15]
    rows = [[f"`{name[:90]}`", f"{seconds * 1e3:.1f}"] for name, seconds in longest]
    return f"{describe_speed(step['seconds'])}\n\n{table(['kernel', 'ms'], rows)}"


def check_program(host, *command, ranks=0):
    host.execute([BUILD / "tests" / command[0], *command[1:]], ranks)


def require_close(found, expected, tolerance):
    are_close = all(math.isclose(x, y, rel_tol=tolerance) for x, y in zip(found, expected, strict=True))
    require(found and are_close, f"the losses are {found}, not {expected}")


def agrees_with_the_cpu(precision, tolerance, host):
    flags = "--precision", precision
    require_close(host.train(*flags)[0], host.train(*flags, "--device", "cpu")[0], tolerance)


def same_bits(common, split, ranks, host):
    """All ranks of the unsplit run are threads, so its sums are in rank order."""
    require(host.train(*common, *split, ranks=ranks) == host.train(*common), "the bits differ")


def mesh_is_close(host):
    require_close(host.train("--dp", 2, "--tp", 2, "--micro-batches", 2, ranks=4)[0], host.train()[0], 1e-4)


def resumes(host):
    saved = host.folder() / "checkpoints"
    host.train("--steps", 2, "--pp", 2, "--checkpoint", saved, ranks=2)
    require(host.train("--resume", saved)[1] == host.train()[1], "the bits differ")


def survivor_names_the_killed_rank(host):
    with host.start(host.command("--pp", 2, "--steps", 10**9, "--timeout", host.timeout, ranks=2), 2) as (
        first,
        second,
    ):
        while "loss" not in first.output.read_text() and time.monotonic() < host.deadline:
            require(first.wait(time.monotonic() + 0.1) is None, first.last_words())
        second.kill()
        require(first.wait(host.deadline) == 1 and "rank 1" in first.errors.read_text(), first.last_words())


def trainer(host):
    need_torch()
    host.execute([sys.executable, ROOT / "tests/gpu/check_trainer.py", "cuda"])


def sanitize(tool, host):
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        raise Skipped("it needs compute-sanitizer")
    host.execute([program, "--tool", tool, "--error-exitcode", 1, *host.command("--steps", 1, *BF16)])


BF16 = "--precision", "bf16"
# Each part's checks: a title, the seconds that it may take, and a function of the host, which may give text.
PARTS = {
    "speed": [
        ("GPT-2 124M in bf16: pipesplit", 45, our_speed),
        ("GPT-2 124M in bf16: pipesplit, by kernel", 30, our_kernels),
        ("GPT-2 124M in bf16: PyTorch, eager", 60, partial(torch_speed, "eager")),
        ("GPT-2 124M in bf16: PyTorch, compiled", 130, partial(torch_speed, "compiled")),
    ],
    "kernels": [
        ("each kernel against the CPU's reference", 90, lambda host: check_program(host, "gpu/check_device")),
        ("training in f32 agrees with the CPU", 30, partial(agrees_with_the_cpu, "f32", 1e-4)),
        ("training in bf16 agrees with the CPU", 30, partial(agrees_with_the_cpu, "bf16", 5e-3)),
    ],
    "stages": [
        ("2 stages as threads: the same bits", 30, partial(same_bits, BF16, ("--pp", 2), 0)),
        ("2 stages on NCCL: the same bits", 45, partial(same_bits, (), ("--pp", 2), 2)),
        ("4 stages on NCCL in bf16: the same bits", 45, partial(same_bits, BF16, ("--pp", 4), 4)),
        (
            "process groups on NCCL",
            60,
            lambda host: check_program(host, "comm/check_group", "nccl", 3, "cuda", 50, "group", ranks=3),
        ),
    ],
    "mesh": [
        ("dp 2 and tp 2 on NCCL: close to one rank", 45, mesh_is_close),
        ("dp 3 in 2 stages on NCCL: the same bits", 60, partial(same_bits, ("--dp", 3), ("--pp", 2), 6)),
    ],
    "resume": [("a checkpoint of 2 stages resumes on 1 with the same bits", 45, resumes)],
    "killed": [("a killed rank is named, and ends the run", 60, survivor_names_the_killed_rank)],
    "trainer": [("Trainer on CUDA agrees with a plain loop", 60, trainer)],
    "sanitizer": [
        (f"compute-sanitizer's {tool}", 60, partial(sanitize, tool))
        for tool in ("memcheck", "synccheck", "racecheck")
    ],
}


def attempt(title, check, host):
    """The outcome, and the lines of the report."""
    start = time.monotonic()
    try:
        require(start < host.deadline, "no time was left to start it")
        outcome, text = "ok", check(host)
    except Skipped as reason:
        outcome, text = "skipped", str(reason)
    except (Failure, OSError, ValueError, LookupError) as problem:
        outcome, text = "FAILED", f"```\n{problem}\n```"
    return outcome, f"- **{outcome}** {title} ({time.monotonic() - start:.0f} s)" + (
        f"\n\n{text}\n" if text else ""
    )


def report_on(host, parts, end, write):
    write(f"# pipesplit on {'; '.join(host.gpus) or 'a host where nvidia-smi lists no GPU'}\n")
    outcome, text = attempt("the GPU can run a step", lambda host: host.train("--steps", 1) and None, host)
    write(text)
    outcomes = [outcome]
    # Any other fault may be that of one kernel, and leave much to learn.
    if any(cause in text for cause in ("NVIDIA driver", "no GPU was found")):
        return outcomes
    for title, seconds, check in (check for part in parts for check in PARTS[part]):
        host.deadline = min(end, time.monotonic() + seconds)
        outcome, text = attempt(title, check, host)
        outcomes.append(outcome)
        write(text)
    return outcomes


def main():
    parser = argparse.ArgumentParser("tools/dev gpu-test", description="Measures and checks this host's GPU.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--report", type=Path, default=BUILD / "report.md")
    parser.add_argument("--seconds", type=float, default=570, help="the time that all of it may take")
    parser.add_argument(
        "--program", type=Path, default=ROOT / "examples/gpt.pir", help="what the checks train"
    )
    parser.add_argument(
        "--timeout", type=float, default=20, help="the seconds after which a killed rank is missed"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose among {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch, arguments.report.open("w") as report:

        def write(text):
            for file in (report, sys.stdout):
                print(text, file=file, flush=True)

        host = Host(Path(scratch), arguments.program, arguments.timeout)
        outcomes = report_on(host, arguments.parts or PARTS, time.monotonic() + arguments.seconds, write)
        write(
            "\n" + ", ".join(f"{outcomes.count(kind)} {kind.lower()}" for kind in ("ok", "FAILED", "skipped"))
        )
    return "FAILED" in outcomes


if __name__ == "__main__":
    sys.exit(main())
