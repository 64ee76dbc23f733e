"""The step that `pipesplit plan --hardware this` predicts for small models, beside that of `run`."""

import json
import statistics
import tempfile
from pathlib import Path

from measuring import PROGRAM, print_header, print_row, run, spread

ROUNDS, STEPS = 5, 12
MODELS = {
    "llama": {"hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 4, "num_attention_heads": 4},
    "gpt2": {"n_embd": 128, "n_layer": 4, "n_head": 4},
}
LAYOUTS = [(1, "pp=1"), (2, "pp=2,schedule=1f1b"), (2, "dp=2"), (2, "tp=2")]


def predicted_and_run(folder: Path, gpus: int, fix: str) -> tuple[float, float]:
    flags = f"--hardware this --gpus {gpus} --sequence 128 --global-batch 16 --fix {fix} --json -o plan.json"
    layout = json.loads(run(PROGRAM, "plan", "config.json", *flags.split(), folder=folder).output)["layouts"][
        0
    ]
    steps = run(PROGRAM, "run", "plan.json", "--data", "random", "--steps", STEPS, "--json", folder=folder)
    lines = [json.loads(line) for line in steps.output.splitlines()]
    return layout["step_seconds"], statistics.median(
        [line["seconds"] for line in lines if "step" in line][2:]
    )


def main() -> None:
    print_header("model", "ranks", "layout", "run, ms", f"predicted over run, in {ROUNDS} rounds")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, sizes in MODELS.items():
            (folder / "config.json").write_text(json.dumps({"model_type": kind, "vocab_size": 2048} | sizes))
            for gpus, fix in LAYOUTS:
                pairs = [predicted_and_run(folder, gpus, fix) for _ in range(ROUNDS)]
                milliseconds = 1e3 * statistics.median(ran for _, ran in pairs)
                ratios = spread([predicted / ran for predicted, ran in pairs], 2)
                print_row(kind, gpus, f"`{fix}`", f"{milliseconds:.0f}", ratios)


if __name__ == "__main__":
    main()
