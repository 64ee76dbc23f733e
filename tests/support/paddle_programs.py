"""Training programs built in the real Paddle, one rank's at a time, as its pipeline passes receive them."""

import random
from dataclasses import dataclass, field

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import _C_ops as ops

paddle.enable_static()
FORWARD, BACKWARD, OPTIMIZE = 0, 1, 2
ROWS, WIDTH, CLASSES, TIME, HEADS = 4, 8, 11, 6, 2


@dataclass
class Rank:
    main: paddle.static.Program = field(default_factory=paddle.static.Program)
    startup: paddle.static.Program = field(default_factory=paddle.static.Program)
    weights: dict = field(default_factory=dict)
    seen: set = field(default_factory=set)

    def parameter(self, name, *shape):
        """Its starting value depends on its name alone, so that every layout has the same model."""
        values = np.random.default_rng(list(name.encode())).normal(0, 0.4, shape).astype("float32")
        self.weights[name] = values
        start = paddle.nn.initializer.Assign(values)
        return paddle.static.create_parameter(list(shape), "float32", name, default_initializer=start)

    def linear(self, name, x, width):
        return F.linear(
            x, self.parameter(f"{name}.w", x.shape[-1], width), self.parameter(f"{name}.b", width)
        )

    def norm(self, name, x):
        return F.layer_norm(x, WIDTH, self.parameter(f"{name}.w", WIDTH), self.parameter(f"{name}.b", WIDTH))

    def mark(self, role, chunk=None):
        """Gives the ops made since the last call their role. Paddle puts parameters at the front."""
        for op in self.main.global_block().ops:
            if op.id() not in self.seen:
                self.seen.add(op.id())
                source = op.name() in ("builtin.parameter", "pd_op.data", "cf.stack_create")
                op.op_role = FORWARD if source else role
                if chunk is not None and op.op_role != OPTIMIZE:
                    op.set_int_attr("chunk_id", chunk)
                elif chunk is not None and source:
                    op.set_int_attr("chunk_id", 0)


def mlp(rank, piece, x, last):
    if x is None:
        x = paddle.static.data("x", [ROWS, WIDTH])
    x = (F.relu, paddle.tanh, F.silu)[piece % 3](rank.linear(f"fc{piece}", x, WIDTH))
    if not last:
        return x
    return F.mse_loss(rank.linear("head", x, 3), paddle.static.data("y", [ROWS, 3]))


def gpt(rank, piece, x, last):
    if x is None:
        tokens = paddle.static.data("tokens", [ROWS, TIME], "int64")
        x = F.embedding(tokens, rank.parameter("words", CLASSES, WIDTH))
        x = x + F.embedding(paddle.arange(TIME), rank.parameter("positions", TIME, WIDTH))
    parts = paddle.split(rank.linear(f"qkv{piece}", rank.norm(f"ln{piece}", x), 3 * WIDTH), 3, axis=-1)
    q, k, v = (part.reshape([0, 0, HEADS, -1]).transpose([0, 2, 1, 3]) for part in parts)
    scores = paddle.matmul(q, k, transpose_y=True) * (WIDTH // HEADS) ** -0.5
    scores = scores + paddle.triu(paddle.full([TIME, TIME], -1e4), 1)
    mixed = paddle.matmul(F.softmax(scores), v).transpose([0, 2, 1, 3]).reshape([ROWS, TIME, WIDTH])
    x = x + rank.linear(f"out{piece}", mixed, WIDTH)
    hidden = F.gelu(rank.linear(f"up{piece}", rank.norm(f"mlp_ln{piece}", x), 2 * WIDTH), piece % 2 == 1)
    x = x + rank.linear(f"down{piece}", hidden, WIDTH)
    if not last:
        return x
    logits = paddle.matmul(rank.norm("ln", x), rank.parameter("head", CLASSES, WIDTH), transpose_y=True)
    return F.cross_entropy(logits, paddle.static.data("labels", [ROWS, TIME], "int64"))


def branching(rank, piece, x, last):
    h = mlp(rank, piece, x, False)
    h = paddle.static.nn.cond(h.mean() > 0, lambda: h * h, lambda: h + h)
    return h.mean() if last else h


def looping(rank, piece, x, last):
    h = branching(rank, piece, x, False)
    start = paddle.full([1], 0, "int64")
    _, h = paddle.static.nn.while_loop(lambda i, a: i < 2, lambda i, a: [i + 1, paddle.tanh(a)], [start, h])
    return h.mean() if last else h


def many_ops(rank, piece, x, last):
    """The ops that pipesplit can run and the other models leave out."""
    tokens = paddle.static.data("tokens", [ROWS, TIME], "int64")
    x = F.embedding(tokens, rank.parameter("words", CLASSES, WIDTH), padding_idx=3)
    x = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1) + paddle.tril(x, -1) - paddle.triu(x)
    x = paddle.where((x > 0.3) & ~(x >= 2), F.sigmoid(x), x.pow(3) / (2 + x * x).sqrt())
    x = paddle.stack([x[:, 1:, :-2], x[:, :-1, 2:]], axis=1).sum(1).unsqueeze(0).squeeze(0)
    x = F.dropout(x, 0.25, training=False, mode="downscale_in_infer").detach() + F.dropout(x, 0.0)
    x = paddle.matmul(x, rank.parameter("mix", TIME - 1, 3), transpose_x=True).flatten(1)
    x = x + rank.parameter("shift", 1, 1).expand([ROWS, 18]) + paddle.log(1 + x * x)
    logits = F.log_softmax(rank.linear("head", F.layer_norm(x, 18), CLASSES)) * 0.9
    soft = F.softmax(paddle.static.data("y", [ROWS, CLASSES]))
    hard = F.cross_entropy(logits, tokens[:, 0], ignore_index=5)
    return hard + F.cross_entropy(logits, soft, soft_label=True, reduction="sum")


def random_model(seed, size=12):
    def model(rank, piece, x, last):
        choose = random.Random(seed * 100 + piece).choice
        values = [mlp(rank, piece, x, False)]
        steps = [
            lambda i, a, b: rank.linear(f"r{piece}_{i}", a, WIDTH),
            lambda i, a, b: a + b,
            lambda i, a, b: a * paddle.tanh(b),
            lambda i, a, b: F.softmax(a - b),
            lambda i, a, b: paddle.concat(paddle.split(a, 2, axis=1)[::-1], axis=1),
            lambda i, a, b: rank.norm(f"n{piece}_{i}", a) * 0.5,
        ]
        for i in range(size):
            values.append(choose(steps)(i, values[-1], choose(values)))
        return (values[-1] * values[-1]).mean() if last else values[-1]

    return model


def sgd():
    return paddle.optimizer.SGD(0.1)


def adamw():
    return paddle.optimizer.AdamW(0.01, weight_decay=0.05)


def ring(sender, receiver):
    """Each ordered pair of ranks has a ring of its own, in which the sender is 0 and the receiver 1."""
    return 10 * (sender + 1) + receiver


def merge(rank, parameter, gradient):
    """Accumulates as Paddle's gradient merge pass does, which needs a distributed program."""
    name = f"{parameter.name}@GRAD@MERGE"
    with paddle.static.program_guard(rank.startup):
        zeros = paddle.full(gradient.shape, 0.0)
        zeros.persistable = True
        ops.set_persistable_value(zeros, name)
    total = rank.main.global_block().add_kwarg(name, gradient.type())
    total.persistable = True
    ops.add_(total, gradient).get_defining_op().set_bool_attr("grad_merge_add", True)
    return total


def build(model, pp=1, stage=0, chunks=1, optimizer=sgd, merged=0, v_shape=False):
    """One rank's program. With `merged`, it averages the gradients of that many micro-batches."""
    pieces = pp * chunks
    place = [pp - 1 - p % pp if v_shape and p // pp % 2 else p % pp for p in range(pieces)]
    return _build(model, place, stage, pp if chunks > 1 else 0, optimizer, merged)


def build_whole(model, pieces, optimizer=sgd, merged=0):
    return _build(model, [0] * pieces, 0, 0, optimizer, merged)


def _build(model, place, stage, chunk_size, optimizer, merged):
    rank, ends, pairs = Rank(), {}, []
    own = [piece for piece, where in enumerate(place) if where == stage]
    shape = [ROWS, TIME, WIDTH] if model is gpt else [ROWS, WIDTH]

    def receive(sender):
        return ops.recv_v2(shape, paddle.float32, 0, ring(sender, stage), True, False)

    def send(value, receiver):
        ops.send_v2(value, ring(stage, receiver), 1, True, False)

    with paddle.utils.unique_name.guard(), paddle.static.program_guard(rank.main, rank.startup):
        for piece in own:
            x = None if piece == 0 else ends[piece - 1][1] if piece - 1 in own else receive(place[piece - 1])
            if x is not None:
                x.stop_gradient = False
            before, last = set(rank.weights), piece == len(place) - 1
            y = model(rank, piece, x, last)
            ends[piece] = x, y, sorted(set(rank.weights) - before)
            if last:
                rank.loss = y
                ops.set_persistable_value(y, "loss")
            elif piece + 1 not in own:
                send(y, place[piece + 1])
            rank.mark(FORWARD, piece // chunk_size if chunk_size else None)
        named = {parameter.name: parameter for parameter in rank.main.global_block().all_parameters()}
        gradient = None
        for piece in reversed(own):
            x, y, names = ends[piece]
            if piece + 1 < len(place) and piece + 1 not in own:
                gradient = receive(place[piece + 1])
            wanted = [named[name] for name in names]
            found = paddle.autograd.ir_backward.grad(y, wanted + ([] if x is None else [x]), gradient)
            pairs += [(p, merge(rank, p, g) if merged else g) for p, g in zip(wanted, found, strict=False)]
            gradient = found[-1]
            if piece and piece - 1 not in own:
                send(gradient, place[piece - 1])
            rank.mark(BACKWARD, piece // chunk_size if chunk_size else None)
        steps = [(p, ops.scale_(g, 1 / merged, 0.0, False) if merged else g) for p, g in pairs]
        optimizer()._apply_optimize(y, rank.startup, steps)
        for _, total in pairs if merged else []:
            ops.set_value_with_tensor_(total, paddle.full([1], 0.0), [], [], [], [], [], [])
        rank.mark(OPTIMIZE, 0 if chunk_size else None)
    return rank


def unset_some_roles(program, seed):
    """Only inside runs of one role, since Paddle refuses the rest."""
    listed, chance = program.global_block().ops, random.Random(seed)
    roles = [op.op_role for op in listed]
    for i in range(1, len(listed) - 1):
        if roles[i - 1] == roles[i] == roles[i + 1] and chance.random() < 0.3:
            listed[i].op_role = -1
