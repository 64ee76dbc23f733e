"""Compiling and verifying a 70-billion-parameter transformer for large meshes. No weights are made."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from measuring import PROGRAM, print_header, print_row, run, spread

MESH = "--pp 16 --tp 8 --dp 8 --micro-batches 64"
LAYOUTS = [
    MESH,
    f"{MESH} --schedule zbv --shard-optimizer",
    f"{MESH} --schedule interleaved --chunks 5 --recompute",
    "--pp 16 --tp 8 --dp 128 --micro-batches 64",
]


def transformer(
    blocks: int = 80, width: int = 8192, hidden: int = 24576, heads: int = 64, words: int = 32000
) -> Iterator[str]:
    """A decoder with gated feed-forward layers, marked as Megatron divides it."""
    yield f"""%tokens = input : i64[1, 4096]
%labels = input : i64[1, 4096]
%table = param {{shard = 0}} : f32[{words}, {width}]
%x0 = embedding(%table, %tokens)
"""

    def linear(name: str, x: str, rows: int, columns: int, shard: int) -> str:
        weight = f"%{name}.w = param {{shard = {shard}}} : f32[{rows}, {columns}]\n"
        return f"{weight}%{name} = linear(%{x}, %{name}.w)\n"

    def norm(name: str, x: str) -> str:
        return f'%{name}.w = param {{init = "ones"}} : f32[{width}]\n%{name} = rms_norm(%{x}, %{name}.w)\n'

    for i in range(blocks):
        yield norm(f"n{i}", f"x{i}")
        yield from (linear(f"{part}{i}", f"n{i}", width, width, 0) for part in "qkv")
        yield f"%a{i} = attention(%q{i}, %k{i}, %v{i}) {{heads = {heads}, causal = true}}\n"
        yield linear(f"o{i}", f"a{i}", width, width, 1)
        yield f"%mid{i} = add(%x{i}, %o{i})\n"
        yield norm(f"m{i}", f"mid{i}")
        yield from (linear(f"{part}{i}", f"m{i}", hidden, width, 0) for part in ("gate", "up"))
        yield f"%s{i} = silu(%gate{i})\n%h{i} = mul(%s{i}, %up{i})\n"
        yield linear(f"down{i}", f"h{i}", width, hidden, 1)
        yield f"%x{i + 1} = add(%mid{i}, %down{i})\n"
    yield norm("last", f"x{blocks}")
    yield linear("logits", "last", words, width, 0)
    yield "%total, %count = cross_entropy(%logits, %labels)\n"
    yield 'minimize(%total, %count) {optimizer = "adamw", lr = 1e-4, clip_norm = 1.0}\n'


def main() -> None:
    print_header("layout", "split, seconds", "verify, seconds", "peak MB", "plan MB")
    with tempfile.TemporaryDirectory() as folder:
        source, plan = Path(folder) / "70b.pir", Path(folder) / "70b.json"
        source.write_text("".join(transformer()))
        for layout in LAYOUTS:
            splits = [run(PROGRAM, "split", source, *layout.split(), "-o", plan) for _ in range(5)]
            proofs = [run(PROGRAM, "verify", plan) for _ in range(5)]
            times = [spread([done.seconds for done in runs], 3) for runs in (splits, proofs)]
            peak = max(done.peak_bytes for done in splits + proofs)
            print_row(f"`{layout}`", *times, f"{peak / 1e6:.0f}", f"{plan.stat().st_size / 1e6:.1f}")


if __name__ == "__main__":
    main()
