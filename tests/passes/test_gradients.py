"""Every gradient rule against central differences of a float64 NumPy model of its op."""

import math
import re

import numpy as np
import pytest
from harness import ROOT
from safetensors.numpy import load_file, save_file

IDS = np.array([[0, 2, 2], [3, 0, 1]])
LABELS = np.array([[0, -100, 2], [3, 3, 1]])


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def rms(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def attention(q, k, v, heads, causal):
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (q, k, v))
    scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[-1])
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    out = (softmax(scores) @ v).swapaxes(1, 2)
    return out.reshape(*out.shape[:2], -1)


def cross_entropy(logits):
    picked = np.take_along_axis(softmax(logits), np.maximum(LABELS, 0)[..., None], -1)[..., 0]
    return -np.log(picked)[LABELS >= 0].sum()


def rotary(x):
    angles = np.arange(3)[:, None, None] * 100.0 ** -(np.arange(4) % 2 / 2)
    x = x.reshape(2, 3, 2, 4)
    return (x * np.cos(angles) + np.roll(x, 2, -1) * [-1, -1, 1, 1] * np.sin(angles)).reshape(2, 3, 8)


def class_terms(logits):
    """Of the classes from 1 on."""
    own = (logits * (LABELS[..., None] == np.arange(1, 4))).sum(-1)
    return np.stack([np.log(np.exp(logits).sum(-1)), own], -1) * (LABELS >= 0)[..., None]


ROTATIONS = "".join(
    f'%{part} = rotation {{part = "{part}", theta = 100}} : f32[3, 4]\n' for part in ("cos", "sin")
)
FIRST = "%first = constant {value = 1} : i64[1]\n"


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def cut(name, start, end):
    return f"%{name} = slice(%a) {{axis = 1, start = {start}, end = {end}}}\n"


# The lines that make %y from %a, %b and %c; their shapes; the same in NumPy.
RULES = [
    ("%y = linear(%a, %b, %c)", [(2, 3, 4), (5, 4), (5,)], lambda a, b, c: a @ b.T + c),
    ("%y = linear(%a, %b)", [(4,), (5, 4)], lambda a, b: b @ a),
    ("%y = linear(%a, %a)", [(4, 4)], lambda a: a @ a.T),
    ("%y = matmul(%a, %b)", [(2, 3, 4), (4, 5)], np.matmul),
    ("%y = matmul(%a, %b)", [(2, 1, 3, 4), (3, 4, 2)], np.matmul),
    ("%y = matmul(%a, %b)", [(4,), (2, 4, 3)], np.matmul),
    ("%y = matmul(%a, %b)", [(2, 3, 4), (4,)], np.matmul),
    ("%y = matmul(%a, %b)", [(4,), (4,)], np.matmul),
    ("%y = matmul(%a, %b)", [(4,), (4, 3)], np.matmul),
    ("%y = matmul(%a, %b) {transpose_a = true}", [(2, 4, 3), (4, 5)], lambda a, b: a.mT @ b),
    ("%y = matmul(%a, %b) {transpose_b = true}", [(2, 3, 4), (5, 4)], lambda a, b: a @ b.mT),
    (
        "%y = matmul(%a, %b) {transpose_a = true, transpose_b = true}",
        [(4, 3), (2, 5, 4)],
        lambda a, b: a.mT @ b.mT,
    ),
    ("%y = add(%a, %b)", [(2, 1, 4), (3, 1)], np.add),
    ("%y = add(%a, %a)", [(3,)], lambda a: 2 * a),
    ("%y = sub(%a, %b)", [(4,), (2, 3, 4)], np.subtract),
    ("%y = mul(%a, %b)", [(2, 3), ()], np.multiply),
    ("%y = mul(%a, %ids)", [(3,)], lambda a: a * IDS),
    ("%y = div(%a, %b)", [(2, 3), (2, 1)], np.divide),
    ("%y = scale(%a) {by = -1.5}", [(5,)], lambda a: -1.5 * a),
    ("%y = relu(%a)", [(3, 7)], lambda a: np.maximum(a, 0)),
    ("%y = silu(%a)", [(3, 7)], lambda a: a / (1 + np.exp(-a))),
    ("%y = tanh(%a)", [(3, 7)], np.tanh),
    ("%y = sigmoid(%a)", [(3, 7)], lambda a: 1 / (1 + np.exp(-a))),
    ("%s = sin(%a)\n%y = cos(%s)", [(3, 7)], lambda a: np.cos(np.sin(a))),
    ('%m = compare(%a, %b) {relation = "lt"}\n%y = where(%m, %a, %b)', [(3, 7), (7,)], np.minimum),
    ("%y = maximum(%a, %b)", [(3, 7), (3, 1)], np.maximum),
    ("%y = minimum(%a, %b)", [(3, 7), (3, 7)], np.minimum),
    ("%y = clamp(%a) {min = -0.5, max = 0.7}", [(3, 7)], lambda a: a.clip(-0.5, 0.7)),
    ("%y = max(%a) {axis = 0}", [(3, 7)], lambda a: a.max(0)),
    ("%y = logsumexp(%a) {keep = true}", [(3, 7)], lambda a: np.log(np.exp(a).sum(1, keepdims=True))),
    ("%y, %i = topk(%a) {k = 2}", [(3, 7)], lambda a: -np.sort(-a)[:, :2]),
    ("%i = argmax(%a) {keep = true}\n%y = gather(%a, %i)", [(3, 7)], lambda a: a.max(1, keepdims=True)),
    (
        "%i = iota {axis = 0} : i64[3, 2]\n%y = scatter_add(%a, %i, %b)",
        [(3, 3), (3, 2)],
        lambda a, b: a + np.diag(b.sum(1)),
    ),
    ("%y = cumsum(%a) {axis = 0}", [(3, 7)], lambda a: a.cumsum(0)),
    ("%y = exp(%a)", [(3, 7)], np.exp),
    ("%y = erf(%a)", [(3, 7)], np.vectorize(math.erf)),
    ("%s = pow(%a) {exponent = 2}\n%y = log(%s)", [(3, 7)], lambda a: np.log(a * a)),
    ("%s = exp(%a)\n%y = pow(%s) {exponent = -0.5}", [(3, 7)], lambda a: np.exp(a) ** -0.5),
    ("%y = pow(%a) {exponent = 0}", [(3,)], np.ones_like),
    (
        '%m = compare(%ids, %labels) {relation = "gt"}\n%y = masked_fill(%a, %m) {value = 2}',
        [(3,)],
        lambda a: np.where(IDS > LABELS, 2, a),
    ),
    ("%y = gelu(%a)", [(3, 7)], lambda a: a * (1 + np.vectorize(math.erf)(a / math.sqrt(2))) / 2),
    ('%y = gelu(%a) {approximate = "tanh"}', [(3, 7)], gelu_tanh),
    ("%y = softmax(%a)", [(3, 7)], softmax),
    ("%y = softmax(%a) {axis = 1}", [(2, 3, 4)], lambda a: softmax(a, 1)),
    (
        "%y = layer_norm(%a, %b, %c) {eps = 0.01}",
        [(2, 3, 5), (5,), (5,)],
        lambda a, b, c: rms(a - a.mean(-1, keepdims=True), 0.01) * b + c,
    ),
    ("%y = rms_norm(%a, %b)", [(3, 5), (5,)], lambda a, b: rms(a, 1e-5) * b),
    ("%y = embedding(%a, %ids)", [(5, 4)], lambda a: a[IDS]),
    (
        "%y = attention(%a, %b, %c) {heads = 2}",
        [(2, 3, 4), (2, 5, 4), (2, 5, 4)],
        lambda *x: attention(*x, 2, False),
    ),
    (
        "%y = attention(%a, %a, %a) {heads = 3, causal = true}",
        [(2, 4, 6)],
        lambda a: attention(a, a, a, 3, True),
    ),
    ("%y = reshape(%a) {shape = [3, -1]}", [(2, 6)], lambda a: a.reshape(3, -1)),
    ("%y = transpose(%a) {perm = [2, 0, -2]}", [(2, 3, 4)], lambda a: a.transpose(2, 0, 1)),
    (cut("y", 1, -1), [(2, 5)], lambda a: a[:, 1:-1]),
    (cut("p", 2, 4) + cut("q", 0, 2) + "%y = mul(%p, %q)", [(3, 4)], lambda a: a[:, 2:] * a[:, :2]),
    (cut("p", 1, 4) + cut("q", 0, 3) + "%y = mul(%p, %q)", [(3, 4)], lambda a: a[:, 1:] * a[:, :3]),
    ("%y = concat(%a, %b, %a) {axis = -1}", [(2, 3), (2, 1)], lambda a, b: np.concatenate([a, b, a], -1)),
    ("%y = sum(%a) {axes = [0, 2]}", [(2, 3, 4)], lambda a: a.sum((0, 2))),
    ("%y = sum(%a) {axes = [1], keep = true}", [(2, 3, 4)], lambda a: a.sum(1, keepdims=True)),
    ("%y = mean(%a) {axes = [-1]}", [(2, 3, 4)], lambda a: a.mean(-1)),
    ("%y = mean(%a)", [(2, 3)], np.mean),
    ('%y = cast(%a) {to = "f32"}', [(3,)], lambda a: a),
    ("%y, %n = cross_entropy(%a, %labels)", [(2, 3, 4)], cross_entropy),
    (FIRST + "%y = class_terms(%a, %labels, %first) {size = 4}", [(2, 3, 3)], class_terms),
    (
        FIRST + "%y = head_terms(%a, %b, %labels, %first, %c) {size = 4}",
        [(2, 3, 5), (3, 5), (3,)],
        lambda a, b, c: class_terms(a @ b.T + c),
    ),
    (ROTATIONS + "%y = rotary(%a, %cos, %sin) {heads = 2}", [(2, 3, 8)], rotary),
    ("%y = swiglu(%a, %b)", [(3, 7), (3, 7)], lambda a, b: a / (1 + np.exp(-a)) * b),
    ("%y = broadcast(%a) : f32[2, 3, 4]", [(3, 1)], lambda a: np.broadcast_to(a, (2, 3, 4))),
    ("%y = pad(%a) {axis = 0, start = 1} : f32[5]", [(2,)], lambda a: np.pad(a, (1, 2))),
]


def write_case(cli, lines, values, probe, computed):
    """The loss is sum(%y * probe). An argument is a parameter, or (`computed`) a function of one."""
    text = "%ids = input : i64[2, 3]\n%labels = input : i64[2, 3]\n"
    text += f"%probe = param {{trainable = false}} : f32{list(probe.shape)}\n"
    weights = {"probe": probe}
    for name, value in zip("abc", values, strict=False):
        stored = f"{name}0" if computed else name
        weights[stored] = value
        text += f"%{stored} = param : f32{list(value.shape)}\n"
        text += f"%{name} = scale(%{stored}) {{by = 1}}\n" if computed else ""
    text += f"{lines}\n%z = mul(%y, %probe)\n%loss = sum(%z)\noutput(%y)\n"
    text += 'minimize(%loss) {optimizer = "sgd", lr = 1}\n'
    cli.write("p.pir", text)
    save_file(
        {name: np.asarray(value, np.float32) for name, value in weights.items()}, cli.folder / "weights"
    )
    save_file({"ids": IDS, "labels": LABELS}, cli.folder / "data")
    return list(weights)[1:]


def train_one_step(cli, names, values):
    (loss,) = cli.losses("p.pir", "--weights", "weights", "--data", "data", "--save", "out", "--output", "y")
    after = load_file(cli.folder / "out")
    return loss, [value - after[name] for name, value in zip(names, values, strict=True)]


def central_differences(loss, values, which, step=1e-6):
    gradient = np.zeros(values[which].shape)
    for index in np.ndindex(gradient.shape):
        for sign in (1, -1):
            moved = [np.array(value) for value in values]
            moved[which][index] += sign * step
            gradient[index] += sign * loss(*moved) / (2 * step)
    return gradient


def draw(random, shape):
    """Away from 0, where relu and div are not smooth."""
    return np.array(np.float32(random.uniform(0.3, 1.3, shape) * random.choice([-1, 1], shape)), np.float64)


@pytest.mark.parametrize("computed", [False, True], ids=["parameter", "computed"])
@pytest.mark.parametrize(("lines", "shapes", "model"), RULES, ids=[rule[0][-40:] for rule in RULES])
def test_gradient_matches_finite_differences(cli, lines, shapes, model, computed):
    random = np.random.default_rng(7)
    values = [draw(random, shape) for shape in shapes]
    probe = draw(random, np.shape(model(*values)))
    loss, gradients = train_one_step(cli, write_case(cli, lines, values, probe, computed), values)
    assert loss == pytest.approx((model(*values) * probe).sum(), abs=2e-5)
    for which, gradient in enumerate(gradients):
        expected = central_differences(lambda *x: (model(*x) * probe).sum(), values, which)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)


def test_dropout_uses_its_forward_mask(cli):
    random = np.random.default_rng(7)
    value, probe = draw(random, (8, 9)), draw(random, (8, 9))
    names = write_case(cli, "%y = dropout(%a) {p = 0.25}", [value], probe, False)
    _, (gradient,) = train_one_step(cli, names, [value])
    mask = (load_file(cli.folder / "y")["y"] != 0) / 0.75
    assert 0.5 < np.count_nonzero(mask) / mask.size < 0.95
    np.testing.assert_allclose(
        gradient, central_differences(lambda a: (a * mask * probe).sum(), [value], 0), atol=1e-5
    )


def test_stop_gradient_stops_it(cli):
    value, probe = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    names = write_case(cli, "%s = stop_gradient(%a)\n%y = mul(%a, %s)", [value], probe, False)
    assert train_one_step(cli, names, [value])[1][0].tolist() == [3, 8]


def test_an_opaque_op_gets_an_opaque_gradient(cli):
    text = '%w = param : f32[2]\n%y = my.op(%w) {k = 1} : f32[]\nminimize(%y) {optimizer = "sgd", lr = 1}\n'
    printed = cli("opt", cli.write("p.pir", text), "--passes", "differentiate").stdout
    assert '%w@grad = my.op_grad(%w, %y, %y@grad) {k = 1, role = "backward"} : f32[2]' in printed


def test_every_rule_is_checked_somewhere():
    sources = "".join(path.read_text() for path in (ROOT / "ir" / "ops").glob("*.c"))
    files = [*(ROOT / "tests").glob("**/*gradients*.py"), ROOT / "tests" / "runtime" / "test_mesh_runs.py"]
    tests = "".join(path.read_text() for path in files)
    # Only sharding makes these, and the tests of meshes compare what it trains with one rank's result.
    generated = {"own_rows", "redistribute", "pack_shard", "unpack_shard"}
    ops = (
        {name.lower() for name in re.findall(r"DEFINE_OP\(\s*(\w+),[^;]*\.(?:gradient|decompose) =", sources)}
        - generated
        - {"opaque"}
    )
    assert ops and not {op for op in ops if f"= {op}(" not in tests}
