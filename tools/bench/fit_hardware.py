"""Fits each GPU's constants to published runs, and writes them to passes/costs/fitted.inc.

usage: fit_hardware.py [RUNS.json]

The runs cannot tell all the constants apart, so each is drawn towards the value that a test of that one thing
usually gives; or, for a card with another's chip, towards that one's. Rebuild afterwards.
"""

import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cluster_runs import Run, mean_error, predict, read_runs
from measuring import ROOT

Vector = NDArray[np.float64]
Constants = dict[str, float]


class Prior(NamedTuple):
    usual: float
    spread: float  # how far its logarithm is expected to stray
    most: float = math.inf


PRIORS = {
    "product_efficiency": Prior(0.75, 0.2, 0.97),
    "product_depth": Prior(128, 0.3),
    "attention_efficiency": Prior(0.6, 0.15, 0.8),
    "memory_efficiency": Prior(0.8, 0.15, 0.95),
    "kernel_microseconds": Prior(4, 0.4),
    "launch_microseconds": Prior(50, 0.15),
    "link_efficiency": Prior(0.7, 0.15, 0.9),
    "link_microseconds": Prior(20, 0.5),
    "network_efficiency": Prior(0.8, 0.15, 0.95),
    "network_microseconds": Prior(20, 0.5),
    "congestion": Prior(0.12, 0.15),
    "overlap": Prior(0.5, 0.7, 0.95),
    "reserve_gib": Prior(1.5, 0.3),
    "fragmentation": Prior(0.1, 0.5, 1),
}
CARDS = {
    "a100": None,
    "a100-40gb": "a100",
    "h100": None,
    "h200": "h100",
    "b200": None,
}  # and whose chip it has
NOISE = 0.04  # an error past this counts by its size and not its square, so that an odd run pulls little
RUNS_PER_SOURCE = 12  # a source's runs share its software and cluster, so together they weigh at most so many
ROUNDS = 6


def named(logarithms: Vector) -> Constants:
    return {key: math.exp(value) for key, value in zip(PRIORS, logarithms, strict=True)}


def errors(runs: list[Run], logarithms: Vector) -> Vector:
    """Of each run's time, and then of each run's memory; 0 where that was not measured."""
    layouts = [predict(run, named(logarithms)) for run in runs]
    return np.array(
        [
            math.log(layout[key] / run[key]) if run.get(key) else 0.0
            for key in ("step_seconds", "peak_bytes")
            for run, layout in zip(runs, layouts, strict=True)
        ]
    )


def fit(runs: list[Run], start: Constants | None) -> Constants:
    """Gauss-Newton steps on Huber's loss."""
    usual, spread, most = (np.array(column) for column in zip(*PRIORS.values(), strict=True))
    usual = np.array(list(start.values())) if start else usual
    sources = [run["source"] for run in runs]
    shares = np.array([min(1, RUNS_PER_SOURCE / sources.count(source)) for source in sources] * 2)
    x, nudge = np.log(usual), 0.01
    for _ in range(ROUNDS if runs else 0):
        now = errors(runs, x)
        slopes = np.stack([(now - errors(runs, x - step)) / nudge for step in nudge * np.eye(len(x))], axis=1)
        weights = shares / NOISE / np.maximum(NOISE, abs(now))
        curvature = slopes.T @ (weights[:, None] * slopes) + np.diag(spread**-2)
        gradient = slopes.T @ (weights * now) + (x - np.log(usual)) / spread**2
        free = (x < np.log(most)) | (gradient > 0)
        x[free] -= np.linalg.solve(curvature[np.ix_(free, free)], gradient[free]).clip(-0.7, 0.7)
        x = np.minimum(x, np.log(most))
    return {key: float(f"{value:.3g}") for key, value in named(x).items()}


def fit_card(runs: list[Run], card: str) -> Constants:
    sibling = CARDS[card]
    own = [run for run in runs if run["hardware"] == card and run["fits"]]
    return fit(own, fit_card(runs, sibling) if sibling else None)


def error_when_left_out(runs: list[Run], source: str) -> float:
    """The mean error of a source's step times, with constants that were fitted without it."""
    left_out = [run for run in runs if run["source"] == source and run["fits"]]
    others = [run for run in runs if run["source"] != source]
    constants = {card: fit_card(others, card) for card in {run["hardware"] for run in left_out}}
    return mean_error(
        [(predict(run, constants[run["hardware"]])["step_seconds"], run["step_seconds"]) for run in left_out]
    )


def main() -> None:
    runs = read_runs(Path(sys.argv[1]) if sys.argv[1:] else None)
    text = "/* Written by tools/bench/fit_hardware.py. */\n"
    for card in CARDS:
        fields = [f"  .{key} = {value:g}" for key, value in fit_card(runs, card).items()]
        text += f"#define FITTED_{card.upper().replace('-', '_')} \\\n" + ", \\\n".join(fields) + "\n"
    temporary = ROOT / "passes" / "costs" / "fitted.tmp"
    temporary.write_text(text, "utf-8")
    temporary.replace(temporary.with_suffix(".inc"))
    print(text, end="")


if __name__ == "__main__":
    main()
