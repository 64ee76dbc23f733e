"""What `run` reads and writes: weights, data, tokens, outputs and traces."""

import io
import json
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file, save, save_file

LINEAR = """
%x = input : f32[2, 3]
%y = input : f32[2, 2]
%w2 = param : f32[2, 4]
%w1 = param : f32[4, 3]
%unused = param {init = "ones"} : f32[5]
%h = linear(%x, %w1)
%out = linear(%h, %w2) {stage = 1}
%error = sub(%out, %y)
%square = mul(%error, %error)
%loss = mean(%square)
minimize(%loss) {optimizer = "sgd", lr = 0.1}
"""
WEIGHTS = {
    "w1": np.arange(12, dtype=np.float32).reshape(4, 3) / 16,
    "w2": np.arange(8, dtype=np.float32).reshape(2, 4) / -8,
    "unused": np.zeros(5, np.float32),
}
DATA = {"x": np.arange(15, dtype=np.float32).reshape(5, 3) / 8, "y": np.ones((5, 2), np.float32)}
ECHO_TOKENS = """
%tokens = input : i64[2, 4]
%labels = input : i32[8]
%table = param : f32[VOCABULARY, 2]
%e = embedding(%table, %tokens)
output(%tokens, %labels, %e)
"""


def echo(**types):
    lines = [f"%{name} = input : {spelling}\n" for name, spelling in types.items()]
    return "".join(lines) + f"output({', '.join('%' + name for name in types)})\n"


def outputs(cli, program, *flags):
    cli("run", cli.write("p.pir", program), "--output", "out.safetensors", *flags)
    return load_file(cli.folder / "out.safetensors")


def saved(cli, program, *flags):
    cli("run", cli.write("p.pir", program), "--save", "out.safetensors", *flags)
    return load_file(cli.folder / "out.safetensors")


def tensor_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_a_step_is_numpys(cli):
    files = ["--weights", cli.write("w", save(WEIGHTS)), "--data", cli.write("d", save(DATA))]
    after = saved(cli, LINEAR, *files, "--pp", 2)
    x, y, w1, w2 = DATA["x"][:2], DATA["y"][:2], WEIGHTS["w1"], WEIGHTS["w2"]
    gradient = (x @ w1.T @ w2.T - y) / 2
    np.testing.assert_allclose(after["w2"], w2 - 0.1 * gradient.T @ (x @ w1.T), atol=1e-6)
    np.testing.assert_allclose(after["w1"], w1 - 0.1 * (gradient @ w2).T @ x, atol=1e-6)
    assert after.keys() == WEIGHTS.keys() and not after["unused"].any()


def test_every_half_precision_weight_converts_exactly(cli):
    bits = np.arange(65536, dtype=np.uint16)
    size = bits.nbytes
    header = {
        "__metadata__": {"format": "pt"},
        "odd": entry("U8", [1], 0, 1),  # so the others are unaligned
        "h": entry("F16", [65536], 1, 1 + size),
        "b": entry("BF16", [65536], 1 + size, 1 + 2 * size),
        "d": entry("F64", [], 1 + 2 * size, 9 + 2 * size),
        "empty": entry("F32", [0, 3], 1, 1),
    }
    weights = cli.write("w", tensor_file(header, b"\0" + 2 * bits.tobytes() + struct.pack("<d", 0.1)))
    program = "%h = param : f32[65536]\n%b = param : f32[65536]\n%d = param : f32[]\n"
    after = saved(cli, program + "%empty = param : f32[0, 3]\noutput(%d)\n", "--weights", weights)
    np.testing.assert_array_equal(after["h"], bits.view(np.float16).astype(np.float32))
    assert after["h"][0x8000].tobytes() == np.float32(-0.0).tobytes()
    np.testing.assert_array_equal(after["b"], (bits.astype(np.uint32) << 16).view(np.float32))
    assert after["d"] == np.float32(0.1) and after["d"].shape == () and after["empty"].shape == (0, 3)


def test_weights_larger_than_a_chunk_pass_between_ranks(cli):
    program = LINEAR.replace("f32[2, 4]", "f32[2, 600000]").replace("f32[4, 3]", "f32[600000, 3]")
    weights = {
        **WEIGHTS,
        "w1": np.arange(18e5, dtype="f4").reshape(-1, 3),
        "w2": np.arange(12e5, dtype="f4").reshape(2, -1),
    }
    after = saved(cli, program, "--weights", cli.write("w", save(weights)), "--pp", 2, "--steps", 0)
    np.testing.assert_equal(after, weights)


def test_hugging_faces_sharded_weights(cli):
    (cli.folder / "model").mkdir()
    places = {"w1": "a.safetensors", "w2": "b.safetensors", "unused": "a.safetensors"}
    for file in set(places.values()):
        held = {name: WEIGHTS[name].astype(np.float16) for name in places if places[name] == file}
        save_file(held, cli.folder / "model" / file)
    index = cli.write("model/model.safetensors.index.json", {"metadata": {}, "weight_map": places})
    for path in (index, "model"):
        np.testing.assert_equal(saved(cli, LINEAR, "--weights", path, "--steps", 0), WEIGHTS)
    for place, cause in (
        ("b.safetensors", "w1 is not in b.s"),
        ("../a", "beside its index"),
        ("c", "model/c"),
    ):
        cli.write(index, {"weight_map": {**places, "w1": place}})
        assert cause in cli.refuses("run", "p.pir", "--weights", "model", "--steps", 0)


def test_starting_weights_depend_on_seed_and_name_alone(cli):
    program = "%a = param {std = 3.0} : f32[100, 101]\n%b = param {std = 3.0} : f32[100, 101]\noutput(%a)\n"
    first = saved(cli, program, "--seed", 5)
    assert abs(first["a"].mean()) < 0.1 and abs(first["a"].std() - 3) < 0.1
    assert abs((abs(first["a"]) < 3).mean() - 0.6827) < 0.02
    assert abs(np.corrcoef(first["a"].ravel(), first["b"].ravel())[0, 1]) < 0.05
    others = '%ones = param {init = "ones"} : f32[2]\n%zeros = param {init = "zeros"} : f32[2]\n'
    second = saved(cli, others + program, "--seed", 5)
    np.testing.assert_equal(second, {**first, "ones": np.ones(2), "zeros": np.zeros(2)})
    assert (saved(cli, program, "--seed", 6)["a"] != first["a"]).mean() > 0.99


def test_rows_wrap_round_inside_a_micro_batch(cli):
    data = {"x": DATA["x"], "scalar": np.array([1, 2, 3, 4, 5], np.int16), "mask": np.eye(3, dtype=bool)}
    program = echo(x="f32[7, 3]", mask="bool[3, 3]")
    seen = outputs(cli, program, "--data", cli.write("d", save(data)), "--micro-batches", 2, "--steps", 3)
    np.testing.assert_array_equal(seen["x"], DATA["x"][np.arange(42) % 5])
    np.testing.assert_array_equal(seen["mask"], np.tile(data["mask"], (6, 1)))
    seen = outputs(cli, echo(scalar="i64[]"), "--data", "d", "--micro-batches", 7, "--steps", 1)
    assert seen["scalar"].tolist() == [1, 2, 3, 4, 5, 1, 2] and seen["scalar"].dtype == np.int64


def test_outputs_of_several_ranks(cli):
    program = LINEAR.split("%error")[0].replace("%out =", "output(%h)\n%out =") + "output(%out, %out)\n"
    files = ["--weights", cli.write("w", save(WEIGHTS)), "--data", cli.write("d", save(DATA))]
    seen = outputs(cli, program, *files, "--pp", 2, "--micro-batches", 3, "--steps", 2)
    hidden = DATA["x"][np.arange(12) % 5] @ WEIGHTS["w1"].T
    np.testing.assert_equal(seen, {"h": hidden, "out": hidden @ WEIGHTS["w2"].T})
    assert cli.losses("p.pir", *files, "--steps", 1) == [None]


@pytest.mark.parametrize("kind", ["text", "pipe", "u1", "u2", "i4", "i8", "matrix", "version 2"])
def test_tokens_and_their_labels(cli, kind):
    text = b"\xef\xbb\xbfa line\r\n\1\xff and more."
    ids = np.frombuffer(text, np.uint8)
    cli.write("p.pir", ECHO_TOKENS.replace("VOCABULARY", "256"))
    with open(cli.folder / "t", "wb") as file:
        if kind in ("text", "pipe"):
            file.write(text)
        else:
            array = ids.astype(kind) if len(kind) == 2 else ids.reshape(1, -1)
            np.lib.format.write_array(file, array, (2, 0) if kind == "version 2" else None)
    source = {"input": text.decode("latin-1"), "encoding": "latin-1"} if kind == "pipe" else {}
    cli("run", "p.pir", "--tokens", "/dev/stdin" if source else "t", "--steps", 4, "--output", "o", **source)
    seen = load_file(cli.folder / "o")
    places = (np.arange(8) % 5 * 4)[:, None] + np.arange(4)
    np.testing.assert_array_equal(seen["tokens"], ids[places])
    np.testing.assert_array_equal(seen["labels"], ids[places + 1].ravel())


def test_one_label_for_each_sequence(cli):
    seen = outputs(cli, echo(tokens="u8[2, 3]", labels="u8[2]"), "--tokens", cli.write("t", "abcdefg"))
    assert seen["tokens"].tobytes() == b"abcdef" and seen["labels"].tobytes() == b"dg"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


BAD_TOKENS = {
    "token 3 has the id 100, outside the program's vocabulary of 100": npy(np.arange(97, 105)),
    "token 0 has the id -1": npy(np.arange(-1, 9)),
    "bytes, which need a vocabulary of 256": b"some text to read",
    "has 4 tokens, but one sequence with its labels takes 5": b"ABCD",
    "has 0 tokens": b"",
    "token ids are integers": npy(np.ones(9)),
    "big-endian": npy(np.ones(9, ">i4")),
    "Fortran order": npy(np.ones((3, 3), int, order="F")),
    "is cut short: its shape takes 72 bytes": npy(np.ones(9, int))[:-1],
    "cut short inside its header": npy(np.ones(9, int))[:40],
    "has bytes after its array": npy(np.ones(9, int)) + b"x",
    "shape that is too large": npy(np.ones(9, int)).replace(
        b"(9,), }" + b" " * 22, b"(" + b"9" * 23 + b",), }"
    ),
    "has no 'descr'": npy(np.ones(9, int)).replace(b"descr", b"other"),
}


@pytest.mark.parametrize("cause", BAD_TOKENS)
def test_bad_tokens(cli, cause):
    program = cli.write("p.pir", ECHO_TOKENS.replace("VOCABULARY", "100"))
    assert cause in cli.refuses("run", program, "--tokens", cli.write("t", BAD_TOKENS[cause]))


def test_a_bad_token_late_in_a_long_file(cli):
    ids = np.zeros((1 << 22) + 9000, np.uint8)
    ids[(1 << 22) + 7] = 9
    program = ECHO_TOKENS.replace("VOCABULARY", "9").replace("[2, 4]", "[1, 8192]").replace("[8]", "[1]")
    message = cli.refuses(
        "run", cli.write("p.pir", program), "--tokens", cli.write("t", npy(ids)), "--steps", 513
    )
    assert f"token {(1 << 22) + 7} has the id 9" in message


RANDOM_IDS = """
%ids = input : i64[4, 50]
%shifted = input : i32[200]
%labels = input : i64[200]
%x = input : f32[200, 2]
%table = param : f32[11, 7]
%flat = reshape(%ids) {shape = [200]}
%six = constant {value = 6} : i32[1]
%moved = add(%shifted, %six)
%a = embedding(%table, %moved)
%b = embedding(%table, %flat) {stage = 1}
%logits = add(%a, %b)
%total, %count = cross_entropy(%logits, %labels)
output(%ids, %shifted, %labels, %x, %total)
"""


def test_random_data_is_in_range_and_the_same_for_any_layout(cli):
    seen = outputs(cli, RANDOM_IDS, "--data", "random", "--steps", 4)
    for name, count in {"ids": 11, "shifted": 5, "labels": 7}.items():
        assert set(seen[name].ravel()) == set(range(count))
    assert len(set(seen["x"].ravel())) > 1500 and abs(seen["x"]).max() <= 1
    cli("split", "p.pir", "--pp", 2, "--micro-batches", 4, "-o", "plan.json")
    cli("run", "plan.json", "--data", "random", "--output", "split")
    np.testing.assert_equal(load_file(cli.folder / "split"), seen)
    assert (outputs(cli, RANDOM_IDS, "--data", "random", "--seed", 1)["x"] != seen["x"][:200]).all()


def test_random_ids_that_another_ranks_program_uses(cli):
    cli.write("0.pir", "%ids = input : i64[300]\n%flat = stop_gradient(%ids)\nsend(%flat) {to = 1}\n")
    second = "%ids = recv {from = 0} : i64[300]\n%t = param : f32[9, 2]\n"
    cli.write("1.pir", second + "%e = embedding(%t, %ids)\noutput(%e)\n")
    for stage in (0, 1):
        cli("split", f"{stage}.pir", "--stage", stage, "--pp", 2, "-o", f"{stage}.json")
    cli("run", "0.json", "1.json", "--data", "random", "--output", "o")
    assert len(np.unique(load_file(cli.folder / "o")["e"], axis=0)) == 9


def test_the_trace_has_each_job_of_each_step(cli):
    layout = [cli.write("p.pir", LINEAR), "--pp", 2, "--micro-batches", 3]
    cli("run", *layout, "--data", "random", "--steps", 2, "--trace", "t.json")
    events = [e for e in json.loads((cli.folder / "t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    for rank in cli.json("split", *layout)["ranks"]:
        mine = [e for e in events if e["tid"] == rank["rank"]]
        listed = [(step, j["type"], j["stage"], j["micro_batch_id"]) for step in (1, 2) for j in rank["jobs"]]
        assert [
            (e["args"]["step"], e["name"], e["args"]["stage"], e["args"]["micro_batch"]) for e in mine
        ] == listed
        assert all(
            0 <= a["ts"] <= a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in zip(mine, mine[1:], strict=False)
        )


GOOD = save(WEIGHTS)
FOUR = b"\0" * 4
BAD_WEIGHTS = {
    "it has 0 bytes": b"",
    "its header alone takes": GOOD[:20],
    "is cut short: it has": GOOD[:-1],
    "has bytes after its last tensor": GOOD + b"\0",
    "does not start with the length": b"\xff" * 64,
    ".pt, .bin or .npz": b"PK\3\4" + b"x" * 60,
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "not valid JSON": tensor_file(b'{"w1": '),
    "NUL": tensor_file(b"{}\0 "),
    "must be a JSON object": tensor_file([1]),
    "appears twice": tensor_file(b'{"a": 1, "a": 2}'),
    'with the key "dtype"': tensor_file({"a": 1}),
    "must be a string": tensor_file({"__metadata__": {"a": 1}}),
    'unknown type "F33"': tensor_file({"a": entry("F33", [1], 0, 4)}, FOUR),
    "a whole number": tensor_file({"a": entry("F32", [-1], 0, 4)}, FOUR),
    "the shape of a is too large": tensor_file({"a": entry("F32", [2**32, 2**32], 0, 0)}),
    "more than 12 axes": tensor_file({"a": entry("F32", [1] * 13, 0, 4)}, FOUR),
    "takes 8 bytes, but its offsets span 4": tensor_file({"a": entry("F32", [2], 0, 4)}, FOUR),
    "a gap before a": tensor_file({"a": entry("F32", [1], 4, 8)}, 2 * FOUR),
    "b overlaps a": tensor_file({"a": entry("F32", [2], 0, 8), "b": entry("F32", [1], 4, 8)}, 2 * FOUR),
    "%unused (f32[5]), nor for 1 more; these of its names match no parameter: W1": save(
        {"w2": WEIGHTS["w2"], "W1": WEIGHTS["w1"]}
    ),
    "w1 is F32[3, 4], but the program's parameter is f32[4, 3]; transpose": save(
        {**WEIGHTS, "w1": np.zeros((3, 4), "f4")}
    ),
    "w1 is I8[4, 3]": save({**WEIGHTS, "w1": np.zeros((4, 3), "i1")}),
    "element 0 of w1 does not fit in f32": save({**WEIGHTS, "w1": np.full((4, 3), 1e300)}),
}


@pytest.mark.parametrize("cause", BAD_WEIGHTS)
def test_bad_weights(cli, cause):
    weights = cli.write("bad.safetensors", BAD_WEIGHTS[cause])
    message = cli.refuses("run", cli.write("p.pir", LINEAR), "--weights", weights, "--data", "random")
    assert cause in message and "bad.safetensors" in message


BAD_DATA = {
    "no tensor for the input %ids (i32[2]); it holds x": {},
    "ids is I64[5, 1], but the program's input is i32[2]": {"ids": np.ones((5, 1), int)},
    "ids is F32[5]": {"ids": np.ones(5, "f4")},
    "at least one row": {"ids": np.ones(0, int)},
    "ids has 4 rows and x has 5": {"ids": np.ones(4, int)},
    "element 1 of ids does not fit in i32": {"ids": np.array([0, 2**31, 0, 0, 0])},
}


@pytest.mark.parametrize("cause", BAD_DATA)
def test_bad_data(cli, cause):
    data = cli.write("d", save({"x": DATA["x"], **BAD_DATA[cause]}))
    assert cause in cli.refuses("run", cli.write("p.pir", echo(x="f32[2, 3]", ids="i32[2]")), "--data", data)


def test_extra_tensors_get_a_warning(cli):
    weights, data = save({**WEIGHTS, "bias": np.ones(1)}), save({**DATA, "z": np.ones(1)})
    program = cli.write("p.pir", "%idle = input : f32[1]\n" + LINEAR)
    message = cli("run", program, "--weights", cli.write("w", weights), "--data", cli.write("d", data)).stderr
    assert "ignoring bias, for which" in message and "ignoring z, for which" in message
