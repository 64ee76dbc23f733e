"""How near `pipesplit plan` comes to published runs, beside its peers; and how long it searches."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from cluster_runs import Run, mean_error, predict, read_runs
from fit_hardware import error_when_left_out
from measuring import PROGRAM, print_header, print_row, run

Outcome = tuple[Run, dict[str, Any]]

LLAMA_3 = {"model_type": "llama", "num_key_value_heads": 8, "vocab_size": 128256}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SEARCHES = [("70B", (8192, 28672, 80, 64), 256, 512), ("405B", (16384, 53248, 126, 128), 16384, 2048)]


def error_of(outcomes: list[Outcome], key: str) -> str:
    pairs = [(layout[key], measured[key]) for measured, layout in outcomes if measured.get(key)]
    return f"{mean_error(pairs):.1f}%" if pairs else ""


def peer_errors(outcomes: list[Outcome]) -> str:
    pairs = defaultdict(list)
    for measured, _ in outcomes:
        for peer, seconds in measured.get("peer_seconds", {}).items():
            pairs[peer].append((seconds, measured["step_seconds"]))
    return ", ".join(f"{peer} {mean_error(own):.1f}%" for peer, own in pairs.items())


def print_errors(runs: list[Run], fitted: list[Outcome]) -> None:
    print_header("source", "GPU", "runs", "step error", "if left out of the fit", "a peer's", "memory error")
    for source in dict.fromkeys(measured["source"] for measured in runs):
        own = [outcome for outcome in fitted if outcome[0]["source"] == source]
        errors = error_of(own, "step_seconds"), f"{error_when_left_out(runs, source):.1f}%", peer_errors(own)
        print_row(source, own[0][0]["hardware"], len(own), *errors, error_of(own, "peak_bytes"))
    print_row(
        "all", "", len(fitted), error_of(fitted, "step_seconds"), "", "", error_of(fitted, "peak_bytes")
    )


def print_ranking(outcomes: list[Outcome]) -> None:
    sweeps = defaultdict(list)
    for measured, layout in outcomes:
        if measured["sweep"]:
            seconds = measured["step_seconds"] or float("inf")
            sweeps[measured["sweep"]].append((not layout["fits"], layout["step_seconds"], seconds))
    losses = [100 * (min(own)[2] / min(each[2] for each in own) - 1) for own in sweeps.values()]
    ran = [layout["fits"] for measured, layout in outcomes if measured["fits"]]
    failed = [layout["fits"] for measured, layout in outcomes if not measured["fits"]]
    print(
        f"\nOver {len(losses)} sweeps, the layout ranked first was measured {sum(losses) / len(losses):.1f}% "
        f"slower than the best on average, and {max(losses):.1f}% at worst.\n{ran.count(False)} of the "
        f"{len(ran)} runs that fitted are ruled out, as are {failed.count(False)} of the {len(failed)} that "
        "ran out of memory."
    )


def print_searches(folder: Path) -> None:
    print_header("LLaMA 3", "H100s", "for", "layouts", "CPU seconds", "MiB", "first: pp, tp, dp", "MFU")
    for name, sizes, gpus, batch in SEARCHES:
        (folder / "config.json").write_text(json.dumps(LLAMA_3 | dict(zip(SIZES, sizes, strict=True))))
        for trainer in ("pipesplit", "megatron", "torchtitan"):
            flags = f"--hardware h100 --gpus {gpus} --sequence 8192 --global-batch {batch} --for {trainer}"
            done = run(PROGRAM, "plan", folder, *flags.split(), "--json")
            found = json.loads(done.output)
            first = found["layouts"][0]
            used = f"{done.processor_seconds:.1f}", done.peak_bytes >> 20
            mesh = ", ".join(str(first[key]) for key in ("pp", "tp", "dp"))
            print_row(name, gpus, trainer, found["considered"], *used, mesh, f"{first['mfu']:.1%}")


def main() -> None:
    runs = read_runs()
    outcomes = [(measured, predict(measured)) for measured in runs]
    print_errors(runs, [outcome for outcome in outcomes if outcome[0]["fits"]])
    print_ranking(outcomes)
    with tempfile.TemporaryDirectory() as folder:
        print_searches(Path(folder))


if __name__ == "__main__":
    main()
