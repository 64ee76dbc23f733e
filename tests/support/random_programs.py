"""Seeded random training programs, full of what makes pipelines go wrong."""

import random

WIDTH = 8
CLASSES = 11


class Builder:
    """Every activation is f32[2, 3, WIDTH], so that any can feed any op, however far back it was made."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = [
            "%tokens = input : i64[2, 3]",
            "%labels = input : i64[2, 3]",
            f"%x = input : f32[2, 3, {WIDTH}]",
        ]
        self.parameters = {}
        self.integers = self.emit("add(%tokens, %labels)")
        self.table = self.parameter(CLASSES, WIDTH)
        self.values = ["%x", self.emit(f"embedding({self.table}, %tokens)")]

    def emit(self, op):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {op}")
        return name

    def parameter(self, *shape):
        """Often one that is in use already, which ties it; sometimes frozen."""
        known = self.parameters.setdefault(shape, [])
        if known and self.random.random() < 0.35:
            return self.random.choice(known)
        trainable = "false" if self.random.random() < 0.2 else "true"
        known.append(self.emit(f"param {{std = 0.4, trainable = {trainable}}} : f32{list(shape)}"))
        return known[-1]

    def any(self):
        return self.random.choice(self.values)

    def halves_swapped(self, x):
        cut = self.random.randrange(1, WIDTH)
        low = self.emit(f"slice({x}) {{axis = 2, start = 0, end = {cut}}}")
        high = self.emit(f"slice({x}) {{axis = 2, start = {cut}, end = {WIDTH}}}")
        return f"concat({high}, {low}) {{axis = 2}}"

    def masked(self, x):
        mask = self.emit(f"reshape({self.integers}) {{shape = [2, 3, 1]}}")
        return f"mul({self.emit(f'tanh({x})')}, {self.emit(f'scale({mask}) {{by = 0.1}}')})"

    def add_layer(self):
        x = self.values[-1]
        layers = [
            lambda: f"linear({x}, {self.parameter(WIDTH, WIDTH)}, {self.parameter(WIDTH)})",
            lambda: f"matmul({x}, {self.parameter(WIDTH, WIDTH)})",
            lambda: f"{self.random.choice(['add', 'sub'])}({x}, {self.any()})",
            lambda: f"mul({x}, {self.emit(f'tanh({self.any()})')})",
            lambda: f"{self.random.choice(['relu', 'silu', 'tanh', 'gelu', 'softmax'])}({x})",
            lambda: f"layer_norm({x}, {self.parameter(WIDTH)}, {self.parameter(WIDTH)})",
            lambda: f"rms_norm({x}, {self.parameter(WIDTH)})",
            lambda: f"attention({x}, {self.any()}, {self.any()}) {{heads = 2, causal = true}}",
            lambda: f"dropout({x}) {{p = 0.2}}",
            lambda: f"add({x}, {self.emit(f'stop_gradient({self.any()})')})",
            lambda: f"add({x}, {self.emit(f'mean({self.any()}) {{axes = [1], keep = true}}')})",
            lambda: self.halves_swapped(x),
            lambda: self.masked(x),
        ]
        self.values.append(self.emit(self.random.choice(layers)()))

    def finish(self, trains):
        self.parameter(3)  # never used
        last = self.emit(f"add({self.values[-1]}, {self.parameter(3, 1)})")
        logits = self.emit(f"linear({last}, {self.parameter(CLASSES, WIDTH)})")
        self.lines.append(f"output({self.any()}, {logits})")
        self.lines.append(f"%total, %count = cross_entropy({logits}, %labels) {{ignore_index = 3}}")
        optimizer = self.random.choice(['"sgd"', '"sgd", momentum = 0.9', '"adamw", weight_decay = 0.1'])
        clip = self.random.choice(["", ", clip_norm = 0.3"])
        if trains:
            self.lines.append(f"minimize(%total, %count) {{optimizer = {optimizer}, lr = 0.02{clip}}}")


def random_program(seed, stages=1, trains=True):
    """With stage marks at random places, if `stages` is above 1. The marks change nothing else."""
    builder = Builder(seed)
    for _ in range(builder.random.randint(4, 18)):
        builder.add_layer()
    builder.finish(trains)
    lines = builder.lines
    for stage, i in enumerate(sorted(builder.random.sample(range(len(lines)), stages - 1)), 1):
        op, colon, types = lines[i].partition(" : ")
        lines[i] = (f"{op[:-1]}, " if op.endswith("}") else f"{op} {{") + f"stage = {stage}}}{colon}{types}"
    return "\n".join(lines) + "\n"
