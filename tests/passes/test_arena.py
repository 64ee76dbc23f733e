"""How tightly a rank's arena is packed."""

import pytest
from harness import page_figures

LAYOUTS = ["1f1b", "interleaved", "interleaved --chunks 3", "zbh1", "zbv", "dualpipev"]


def llama(cli, layers, width, heads, words):
    config = {"model_type": "llama", "num_hidden_layers": layers, "hidden_size": width, "vocab_size": words}
    config |= {"intermediate_size": width * 7 // 2, "num_attention_heads": heads}
    return cli.write("config.json", config | {"num_key_value_heads": heads // 8})


@pytest.mark.parametrize("recompute", ["", "--recompute"])
@pytest.mark.parametrize("schedule", LAYOUTS)
def test_the_arena_is_within_3_percent_of_the_live_peak(cli, schedule, recompute):
    program = llama(cli, 80, 8192, 64, 128256)  # LLaMA 3 70B
    layout = (
        f"--pp 8 --tp 8 --dp 4 --micro-batches 32 --precision bf16 --shard-optimizer --schedule {schedule}"
    )
    cli(
        "split",
        program,
        *layout.split(),
        *recompute.split(),
        "--sequence",
        8192,
        "--micro-batch-size",
        1,
        "-o",
        "plan.json",
    )
    cli("show", "plan.json", "-o", "page.html")
    figures = page_figures(cli.folder / "page.html")
    live = [max(job[-1] for job in row) for row in figures["predicted"]]
    arenas = [peak for _, peak in figures["ranks"]]
    assert all(held <= arena for held, arena in zip(live, arenas, strict=True))
    assert max(arenas) <= 1.03 * max(live)


def test_packing_keeps_the_bits(cli):
    """Activations outweigh the weights here, so frames are divided, and some lie in idle scratch."""
    program = llama(cli, 7, 16, 8, 32)
    saved = set()
    for layout in "", "interleaved", "zbv", "dualpipev --recompute":
        flags = ["--pp", 2, "--schedule", *layout.split()] if layout else []
        flags += ["--sequence", 64, "--micro-batch-size", 1]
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
