"""The reference cases: PyTorch's answers, and the same bytes in every layout."""

import json

import numpy as np
import pytest
from harness import BUILD, CHUNKS, THOROUGH, shared_files
from mpi_harness import run_ranks
from safetensors.numpy import load_file

TOLERANCE = 1e-5


def arguments_of(case):
    expected = json.loads((case / "expected.json").read_text())
    files = ["--weights", case / "weights.safetensors", "--data", case / "data.safetensors", "--save", "out"]
    size = ["--micro-batches", expected["micro_batches"], "--steps", expected["steps"]]
    return [case / "program.pir", *size, *files]


def train(cli, case, *layout):
    losses = cli.losses(*arguments_of(case), *layout)
    return losses, (cli.folder / "out").read_bytes()


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_losses_and_weights_match_pytorch(cli, case):
    losses, _ = train(cli, case, "--pp", 4)
    assert losses == pytest.approx(json.loads((case / "expected.json").read_text())["losses"], abs=TOLERANCE)
    saved, expected = load_file(cli.folder / "out"), load_file(case / "expected.safetensors")
    assert saved.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(saved[name], expected[name], rtol=0, atol=TOLERANCE, err_msg=name)


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_every_stage_count_saves_the_same_bytes(cli, case):
    whole = train(cli, case)
    for pp in (1, 2, 3, 4):
        for schedule in ("1f1b", "fthenb"):
            assert train(cli, case, "--pp", pp, "--schedule", schedule) == whole, (pp, schedule)


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_every_schedule_saves_the_same_bytes_with_and_without_recompute(cli, case):
    whole = train(cli, case)
    for schedule, chunks in [*CHUNKS.items(), ("auto", 1), ("auto", 2)]:
        for recompute in ([], ["--recompute"]):
            layout = ["--pp", 4 // chunks, "--schedule", schedule, "--chunks", chunks, *recompute]
            assert train(cli, case, *layout) == whole, layout


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_bf16_saves_the_same_bytes_in_every_layout_and_transport(cli, case):
    bf16 = ["--precision", "bf16"]
    whole = train(cli, case, *bf16)
    assert whole[0] == pytest.approx(train(cli, case)[0], rel=0.02)
    layouts = [["--pp", 2, "--recompute"], ["--pp", 3]]
    layouts += [
        ["--pp", 4 // n, "--schedule", name, "--chunks", n] for name, n in [*CHUNKS.items(), ("auto", 2)]
    ]
    for layout in layouts:
        assert train(cli, case, *bf16, *layout) == whole, layout
    for transport in ("sockets", "mpi") if THOROUGH else ("sockets",):
        command = [
            BUILD / "pipesplit",
            "run",
            *arguments_of(case),
            *bf16,
            "--pp",
            2,
            "--transport",
            transport,
        ]
        (cli.folder / "out").unlink()
        run_ranks(transport, 2, *command, folder=cli.folder)
        assert (cli.folder / "out").read_bytes() == whole[1], transport
