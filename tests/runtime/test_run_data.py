"""Token files, the place in the data after a checkpoint, and single passes."""

import gzip
import json
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

IDS = np.arange(300, 400)
SHOW = ["--output", "seen.safetensors"]


def echo(cli, length=4):
    cli.write(
        "echo.pir", f"%tokens = input : i64[1, {length}]\n%seen = stop_gradient(%tokens)\noutput(%seen)\n"
    )
    return ["run", "echo.pir", *SHOW]


def seen(cli):
    return load_file(cli.folder / "seen.safetensors")["seen"].ravel().tolist()


def llm_c(ids, magic=20240520, version=1, element="<u2"):
    return struct.pack("<256i", magic, version, len(ids), *[0] * 253) + ids.astype(element).tobytes()


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (llm_c(IDS), []),
        (llm_c(IDS, 20240801, 7, "<u4"), []),
        (IDS.astype("<u2").tobytes(), ["--token-type", "u16"]),
        (IDS.astype("<u4").tobytes(), ["--token-type", "u32"]),
    ],
    ids=["llm.c", "llm.c for LLaMA 3", "u16", "u32"],
)
def test_binary_token_files(cli, content, flags):
    cli.write("t.bin", content)
    cli(*echo(cli), "--tokens", "t.bin", *flags, "--steps", 2)
    assert seen(cli) == list(range(300, 308))


def test_megatrons_index_says_the_type(cli):
    cli.write("t.bin", IDS.astype("<i4").tobytes())
    cli.write("t.idx", b"MMIDIDX\0\0" + struct.pack("<QBQQiqqq", 1, 4, 1, 2, len(IDS), 0, 0, 1))
    cli(*echo(cli), "--tokens", "t.bin", "--steps", 1)
    assert seen(cli) == [300, 301, 302, 303]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.bin", b"plain words " * 9, "--token-type"),
        ("t.dat", IDS.astype("<u2").tobytes() + bytes(2), "--token-type"),
        ("t.txt", gzip.compress(b"plain words " * 9), "compressed"),
        ("t.bin", llm_c(IDS)[:-10], "t.bin"),
    ],
    ids=["named .bin", "binary", "gzip", "cut short"],
)
def test_a_file_that_is_not_text_is_not_taken_as_bytes(cli, name, content, cause):
    cli.write(name, content)
    assert cause in cli.refuses(*echo(cli), "--tokens", name)


def test_resuming_keeps_its_token_and_knows_its_corpus(cli):
    kept = ["--checkpoint", "kept", "--resume", "kept"]
    cli.write("a.bin", llm_c(IDS))
    cli(*echo(cli), "--tokens", "a.bin", *kept, "--steps", 3)
    cli.write("grown.bin", llm_c(np.arange(300, 500)))
    cli(*echo(cli, 5), "--tokens", "grown.bin", *kept, "--steps", 4)
    assert seen(cli) == list(range(312, 317))
    cli.write("other.bin", llm_c(IDS + 1000))
    other = [*echo(cli, 5), "--tokens", "other.bin", "--resume", "kept", "--steps", 5]
    assert "--data-position" in cli.refuses(*other)
    for choice, first in [("keep", 1317), ("restart", 1300)]:
        cli(*other, "--data-position", choice)
        assert seen(cli)[0] == first


@pytest.mark.parametrize("rows", [1, 4, 5, 7, 23])
@pytest.mark.parametrize("layout", ["", "--pp 2 --micro-batches 3", "--dp 2 --micro-batches 2"])
def test_one_pass_takes_each_row_once(cli, rows, layout):
    random = np.random.default_rng(rows)
    x, w = random.standard_normal((rows, 3), "f4"), random.standard_normal((2, 3), "f4")
    save_file({"x": x}, cli.folder / "x.safetensors")
    save_file({"w": w}, cli.folder / "w.safetensors")
    body = "%x = input : f32[4, 3]\n%w = param : f32[2, 3]\n%z = linear(%x, %w)\n%seen = tanh(%z)\n"
    files = ["--data", "x.safetensors", "--weights", "w.safetensors", *layout.split()]
    cli.write("forward.pir", body + "output(%seen)\n")
    cli("run", "forward.pir", *files, *SHOW)
    assert seen(cli) == pytest.approx(np.tanh(x @ w.T).ravel(), abs=1e-5)

    loss = '%d = dropout(%seen) {p = 0.5}\n%l = mean(%d)\nminimize(%l) {optimizer = "sgd", lr = 1}\n'
    cli.write("train.pir", body + loss)
    last = cli("run", "train.pir", *files, "--evaluate", "--json").stdout.splitlines()[-1]
    assert json.loads(last)["loss"] == pytest.approx(np.tanh(x @ w.T).mean(), abs=1e-5)


TWO_TERMS = """%x = input : f32[2]
%m = input : f32[2]
%w = param {init = "ones"} : f32[2]
%z = mul(%x, %w)
%kept = mul(%z, %m)
%a = sum(%kept)
%n = sum(COUNTED)
%b = mean(%z)
%one = constant {value = 1} : f32[]
minimize(%a, %n, %b, %one) {optimizer = "sgd", lr = 1}
"""


@pytest.mark.parametrize("mask", [[1, 1, 0, 0, 0, 1], [0] * 6])
def test_each_term_has_its_own_count_and_the_same_bits_in_any_layout(cli, mask):
    x, m = np.arange(1, 7, dtype="f4"), np.array(mask, "f4")
    save_file({"x": x, "m": m}, cli.folder / "d.safetensors")
    cli.write("p.pir", TWO_TERMS.replace("COUNTED", "%m"))
    parts = x * m / max(m.sum(), 1) + x / 6
    for pp in (1, 2):
        line = f"p.pir --data d.safetensors --pp {pp} --micro-batches 3 --save {pp}.safetensors"
        assert cli.losses(*line.split()) == pytest.approx([parts.sum()])
    assert load_file(cli.folder / "2.safetensors")["w"] == pytest.approx(1 - parts.reshape(3, 2).sum(0))
    assert (cli.folder / "1.safetensors").read_bytes() == (cli.folder / "2.safetensors").read_bytes()


def test_a_count_of_several_may_not_need_parameters(cli):
    cli.write("p.pir", TWO_TERMS.replace("COUNTED", "%z"))
    assert "only on inputs" in cli.refuses("split", "p.pir")
