"""Published training runs, and what `pipesplit plan --for megatron` predicts for them."""

import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from measuring import ROOT, reference_data

sys.path.insert(0, str(ROOT / "python"))
import pipesplit

Run = dict[str, Any]

_FOLDER = tempfile.TemporaryDirectory()


def read_runs(path: Path | None = None) -> list[Run]:
    """Each run's `config` becomes the path of a file."""
    document = json.loads((path or reference_data("clusters/runs.json")).read_text("utf-8"))
    files = {name: Path(_FOLDER.name) / f"{i}.json" for i, name in enumerate(document["configs"])}
    for name, file in files.items():
        file.write_text(json.dumps(document["configs"][name]), "utf-8")
    return [run | {"config": files[run["config"]]} for run in document["runs"]]


def predict(run: Run, constants: Mapping[str, float] | None = None) -> dict[str, Any]:
    """With `constants` in place of the GPU's own."""
    arguments = {key: run[key] for key in ("gpus", "network", "sequence", "global_batch", "fix")}
    hardware = {"base": run["hardware"], **(constants or {})}
    return pipesplit.plan(run["config"], hardware, trainer="megatron", **arguments)[0]


def mean_error(pairs: list[tuple[float, float]]) -> float:
    """Of predicted and measured figures, in percent."""
    return 100 * sum(abs(predicted / measured - 1) for predicted, measured in pairs) / len(pairs)
