"""Prints a program in the shape of LLaMA 3 8B, to plan with.

The sizes are the model's. Rotary positions are left out, and the 8 key and value heads are repeated to 32.
"""

import argparse

WIDTH, HIDDEN, HEADS, SHARED_WIDTH, WORDS, LAYERS = 4096, 14336, 32, 1024, 128256, 32


def linear(name: str, source: str, inputs: int, outputs: int) -> str:
    return f"{name}.w = param : bf16[{outputs}, {inputs}]\n{name} = linear({source}, {name}.w)\n"


def norm(name: str, source: str, mark: str = "") -> str:
    return (
        f'{name}.w = param {{init = "ones"}} : bf16[{WIDTH}]\n{name} = rms_norm({source}, {name}.w){mark}\n'
    )


def layer(i: int, mark: str) -> str:
    at = f"%l{i}"
    text = norm(f"{at}.n1", f"%x{i}", mark) + linear(f"{at}.q", f"{at}.n1", WIDTH, WIDTH)
    for name in (f"{at}.k", f"{at}.v"):
        copies = ", ".join([name] * (WIDTH // SHARED_WIDTH))
        text += (
            linear(name, f"{at}.n1", WIDTH, SHARED_WIDTH) + f"{name}.all = concat({copies}) {{axis = 2}}\n"
        )
    text += f"{at}.a = attention({at}.q, {at}.k.all, {at}.v.all) {{heads = {HEADS}, causal = true}}\n"
    text += linear(f"{at}.o", f"{at}.a", WIDTH, WIDTH) + f"{at}.mid = add(%x{i}, {at}.o)\n"
    text += norm(f"{at}.n2", f"{at}.mid")
    text += linear(f"{at}.gate", f"{at}.n2", WIDTH, HIDDEN) + linear(f"{at}.up", f"{at}.n2", WIDTH, HIDDEN)
    text += f"{at}.s = silu({at}.gate)\n{at}.h = mul({at}.s, {at}.up)\n"
    return text + linear(f"{at}.down", f"{at}.h", HIDDEN, WIDTH) + f"%x{i + 1} = add({at}.mid, {at}.down)\n"


def program(tokens: int, equal_stages: int) -> str:
    text = f"%tokens = input : i64[1, {tokens}]\n%labels = input : i64[1, {tokens}]\n"
    text += f"%table = param : bf16[{WORDS}, {WIDTH}]\n%x0 = embedding(%table, %tokens)\n"
    for i in range(LAYERS):
        text += layer(i, f" {{stage = {i * equal_stages // LAYERS}}}" if equal_stages > 1 else "")
    text += norm("%n", f"%x{LAYERS}") + linear("%logits", "%n", WIDTH, WORDS)
    text += "%total, %count = cross_entropy(%logits, %labels)\n"
    return text + 'minimize(%total, %count) {optimizer = "adamw", lr = 3e-4, clip_norm = 1.0}\n'


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096, help="per micro-batch")
    parser.add_argument("--equal-stages", type=int, default=1, help="mark this many stages of equal layers")
    arguments = parser.parse_args()
    print(program(arguments.tokens, arguments.equal_stages), end="")
