"""torch loads the CSV that we write, and trains with it on two processes."""

import importlib.util
import os
import subprocess
import sys

import pytest
from harness import ROOT
from schedule_support import NAMES, layout


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="could not import torch")
def test_torch_gets_the_unsplit_models_gradients(cli):
    for name in NAMES:
        cli(
            "schedule",
            *layout(name, 2, 5, 2 if name == "auto" else None),
            "--format",
            "torch-csv",
            "-o",
            f"{name}.csv",
        )
    command = [sys.executable, ROOT / "tests/support/torch_schedule_rank.py"]
    options = {
        "cwd": cli.folder,
        "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        "text": True,
        "stdout": subprocess.PIPE,
    }
    ranks = [subprocess.Popen([*command, str(rank), *NAMES], **options) for rank in range(2)]
    try:
        for rank in ranks:
            output = rank.communicate(timeout=280)[0]
            assert [line.split()[1] for line in output.splitlines() if line.startswith("matched")] == NAMES
    finally:
        for rank in ranks:
            rank.kill()
