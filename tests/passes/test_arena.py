"""How tightly a rank's arena is packed."""

import pytest
from harness import page_figures

LAYOUTS = ["1f1b", "interleaved", "interleaved --chunks 3", "zbh1", "zbv", "dualpipev"]


def transformer(layers, width, tokens):
    """In LLaMA's proportions. No count of stages divides its layers, so a rank's chunks differ."""
    hidden, words, lines = width * 7 // 2, 2 * width, []

    def linear(name, source, outputs, inputs, shard):
        lines.append(f"{name}.w = param {{shard = {shard}}} : f32[{outputs}, {inputs}]")
        lines.append(f"{name} = linear({source}, {name}.w)")

    def norm(name, source):
        lines.append(f'{name}.w = param {{init = "ones"}} : f32[{width}]')
        lines.append(f"{name} = rms_norm({source}, {name}.w)")

    lines += [f"%{name} = input : i64[1, {tokens}]" for name in ("tokens", "labels")]
    lines += [f"%table = param : f32[{words}, {width}]", "%x0 = embedding(%table, %tokens)"]
    for i in range(layers):
        norm(f"%n{i}", f"%x{i}")
        for name in "qkv":
            linear(f"%{name}{i}", f"%n{i}", width, width, 0)
        lines.append(f"%a{i} = attention(%q{i}, %k{i}, %v{i}) {{heads = 8, causal = true}}")
        linear(f"%o{i}", f"%a{i}", width, width, 1)
        lines.append(f"%mid{i} = add(%x{i}, %o{i})")
        norm(f"%m{i}", f"%mid{i}")
        for name in "gate", "up":
            linear(f"%{name}{i}", f"%m{i}", hidden, width, 0)
        lines += [f"%s{i} = silu(%gate{i})", f"%h{i} = mul(%s{i}, %up{i})"]
        linear(f"%down{i}", f"%h{i}", width, hidden, 1)
        lines.append(f"%x{i + 1} = add(%mid{i}, %down{i})")
    linear("%logits", f"%x{layers}", words, width, 0)
    lines += [
        "%total, %count = cross_entropy(%logits, %labels)",
        'minimize(%total, %count) {optimizer = "adamw", lr = 0.01}',
    ]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("recompute", ["", "--recompute"])
@pytest.mark.parametrize("schedule", LAYOUTS)
def test_the_arena_is_within_3_percent_of_the_live_peak(cli, schedule, recompute):
    program = cli.write("model.pir", transformer(79, 8192, 8192))
    layout = (
        f"--pp 8 --tp 8 --dp 4 --micro-batches 32 --precision bf16 --shard-optimizer --schedule {schedule}"
    )
    cli("split", program, *layout.split(), *recompute.split(), "-o", "plan.json")
    cli("show", "plan.json", "-o", "page.html")
    figures = page_figures(cli.folder / "page.html")
    live = [max(job[-1] for job in row) for row in figures["predicted"]]
    arenas = [peak for _, peak in figures["ranks"]]
    assert all(held <= arena for held, arena in zip(live, arenas, strict=True))
    assert max(arenas) <= 1.03 * max(live)


def test_packing_keeps_the_bits(cli):
    """Activations outweigh the weights here, so frames are divided, and some lie in idle scratch."""
    program = cli.write("model.pir", transformer(7, 16, 64))
    saved = set()
    for layout in "", "interleaved", "zbv", "dualpipev --recompute":
        flags = ["--pp", 2, "--schedule", *layout.split()] if layout else []
        cli(
            "run",
            program,
            *flags,
            "--micro-batches",
            8,
            "--data",
            "random",
            "--steps",
            2,
            "--save",
            "w.safetensors",
        )
        saved.add((cli.folder / "w.safetensors").read_bytes())
    assert len(saved) == 1
