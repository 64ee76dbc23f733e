"""Costs, cuts, recomputation and memory limits, for whole programs."""

import itertools
import json
import random
import re
import subprocess
import sys

import pytest
from harness import ROOT

GPT = ROOT / "examples" / "gpt.pir"


def peak(plan):
    return max(rank["peak_bytes"] for rank in plan["ranks"])


def chain_with_costs(cli, times, widths):
    """Op i takes times[i], and a cut after it sends for widths[i]."""
    lines, ops = ["%v0 = input : u8[1]"], [{"name": "v0", "op": "input", "type": "u8[1]", "forward": 0}]
    for i, (time, width) in enumerate(zip(times, widths, strict=True), 1):
        lines.append(f"%v{i} = my.op(%v{i - 1}) : u8[{width}]")
        ops.append({"name": f"v{i}", "op": "my.op", "type": f"u8[{width}]", "forward": time})
    costs = {"format": "pipesplit-profile", "version": 1, "link": {"latency": 0, "bytes_per_microsecond": 1}}
    costs["ops"] = [op | {"backward_b": 0, "backward_w": 0, "opt": 0} for op in ops]
    return cli.write("chain.pir", "\n".join(lines)), "--costs", cli.write("costs.json", costs)


@pytest.mark.parametrize("seed", range(25))
def test_cuts_equal_the_best_of_all_cuts(cli, seed):
    draw = random.Random(seed)
    count, stages = draw.randint(5, 12), draw.randint(2, 5)
    times = [draw.choice([1, 3, 10, 40]) + draw.randrange(9) for _ in range(count)]
    widths = [draw.choice([1, 2, 8, 30]) for _ in range(count)]
    sent = [0, *widths[:-1], 0]
    best = min(
        max(sum(times[i:j]) + sent[i] + sent[j] for i, j in itertools.pairwise([0, *cuts, count]))
        for cuts in itertools.combinations(range(1, count), stages - 1)
    )
    costs = cli.json("split", *chain_with_costs(cli, times, widths), "--pp", stages)["costs"]
    transfers = [0, *costs["transfer"]]
    assert max(time + transfers[s] + transfers[s + 1] for s, time in enumerate(costs["forward"])) == best


def test_marks_are_followed_only_when_they_give_the_stages(cli):
    assert "chose" not in cli("split", GPT, "--pp", 2).stderr
    assert "the stage marks give 2 stages, but the layout has 3" in cli("split", GPT, "--pp", 3).stderr


def test_more_stages_than_ops(cli):
    done = cli("split", cli.write("p.pir", "%x = input : f32[2]\n%y = relu(%x)\noutput(%y)\n"), "--pp", 4)
    assert "2 stages are empty" in done.stderr and len(json.loads(done.stdout)["ranks"]) == 4


def test_split_prints_a_line_for_each_rank(cli):
    table = cli("split", GPT, "--pp", 2, "-o", "plan.json").stderr.splitlines()
    assert table[0].split() == ["rank", "stages", "ops", "parameters", "time", "peak", "memory"]
    block, table_and_positions = 12 * 96 * 96 + 4 * 96, (256 + 64) * 96
    assert int(table[1].split()[3]) == block + table_and_positions


def test_recompute_trades_time_for_memory(cli):
    layout = ["--pp", 2, "--micro-batches", 8, "--schedule", "fthenb"]
    kept, remade = cli.json("split", GPT, *layout), cli.json("split", GPT, *layout, "--recompute")
    assert peak(remade) < peak(kept) / 2
    assert remade["predicted"]["makespan"] > kept["predicted"]["makespan"]


@pytest.mark.parametrize("layout", [["--pp", 2], ["--pp", 3], ["--pp", 3, "--schedule", "auto"]])
def test_the_least_limit_that_is_named_is_met(cli, layout):
    layout = [*layout, "--micro-batches", 4]
    message = cli.refuses("split", GPT, *layout, "--memory-limit", "100KiB")
    least = int(re.search(r"the least is .* \((\d+) bytes\)", message)[1])
    assert peak(cli.json("split", GPT, *layout, "--memory-limit", least)) <= least


def test_a_limit_moves_the_cuts(cli):
    layout = ["--pp", 4, "--micro-batches", 8]
    limit = int(0.9 * peak(cli.json("split", GPT, *layout)))
    assert peak(cli.json("split", GPT, *layout, "--memory-limit", limit)) <= limit


@pytest.mark.parametrize("named", [["1f1b"], ["zbh1"], ["zbv"], ["1f1b", "--recompute"]], ids=" ".join)
def test_auto_is_no_slower_than_a_named_schedule_in_its_memory(cli, named):
    layout = ["--pp", 3, "--micro-batches", 6, "--schedule"]
    rival = cli.json("split", GPT, *layout, *named)
    found = cli.json("split", GPT, *layout, "auto", "--memory-limit", peak(rival))
    assert peak(found) <= peak(rival) and found["predicted"]["makespan"] <= rival["predicted"]["makespan"]


def test_auto_recomputes_where_the_limit_needs_it(cli):
    layers = "".join(
        f"%w{i} = param : f32[8]\n%m{i} = mul(%x{i}, %w{i})\n%x{i + 1} = tanh(%m{i})\n" for i in range(64)
    )
    ending = '%loss = mean(%x64)\nminimize(%loss) {optimizer = "sgd", lr = 0.1}\n'
    program = cli.write("deep.pir", "%x0 = input : f32[512, 8]\n" + layers + ending)
    layout = ["--pp", 4, "--micro-batches", 8, "--schedule"]
    limit = peak(cli.json("split", program, *layout, "1f1b", "--recompute"))
    tight = cli("split", program, *layout, "auto", "--memory-limit", limit)
    assert "these stages recompute" in tight.stderr and "@again" in tight.stdout
    assert "@again" not in cli("split", program, *layout, "auto", "--memory-limit", 20 * limit).stdout


def test_chosen_cuts_and_auto_beat_equal_layers_on_llama(cli):
    def llama(*flags):
        return cli.write(
            "llama.pir", subprocess.check_output([sys.executable, ROOT / "examples/llama.py", *flags])
        )

    layout = ["--pp", 8, "--micro-batches", 24]
    equal = cli.json("split", llama("--equal-stages", "8"), *layout)
    chosen = cli.json("split", llama(), *layout, "--schedule", "auto", "--memory-limit", peak(equal))
    assert peak(chosen) <= peak(equal)
    assert chosen["predicted"]["step_microseconds"] <= 0.8 * equal["predicted"]["step_microseconds"]


def test_a_profile_covers_each_op_and_steers_the_plan(cli):
    profile = cli.json("profile", GPT, "--seconds", 0.01)
    ops = {op["name"]: op for op in profile["ops"]}
    assert min(ops["h0.up"][part] for part in ("forward", "backward_b", "backward_w")) > 0
    assert ops["h0.up.w"]["opt"] > 0 == ops["h0.act"]["backward_w"]
    ops["h1.down"]["forward"] = 1e9
    plan = cli.json("split", GPT, "--pp", 3, "--costs", cli.write("costs.json", profile))
    assert [time > 1e9 for time in plan["costs"]["backward_b"]] == [False] * 3
    assert max(plan["costs"]["forward"]) == pytest.approx(1e9, rel=0.01)


def test_costs_of_another_program_or_kind_are_refused(cli):
    cli("profile", GPT, "--seconds", 0.01, "-o", "costs.json")
    changed = cli.write("wider.pir", GPT.read_text().replace("384", "512"))
    assert "no costs for %h0.up.w" in cli.refuses("split", changed, "--costs", "costs.json")
    assert "pipesplit profile" in cli.refuses(
        "split", GPT, "--costs", cli.write("stage.json", {"forward": 1})
    )


def test_a_size_hint_moves_the_cut(cli):
    def ops_on_first_rank(hint):
        lines = ["%v0 = input : f32[4]"]
        for i in range(1, 7):
            lines.append(f"%w{i} = param : f32[4]")
            lines.append(f"%v{i} = my.layer(%v{i - 1}, %w{i}) {{ps.forward = 100{hint * (i <= 3)}}} : f32[4]")
        lines += ["%loss = sum(%v6)", 'minimize(%loss) {optimizer = "sgd", lr = 0.1}']
        program = cli.write("p.pir", "\n".join(lines))
        plan = cli.json("split", program, "--pp", 2, "--micro-batches", 4, "--memory-limit", "5MB")
        forward = next(p for p in plan["programs"] if (p["stage"], p["type"]) == (0, "forward"))
        return forward["text"].count("my.layer(")

    # Rank 0 holds two micro-batches, so three such layers would take 6 MB.
    assert (ops_on_first_rank(""), ops_on_first_rank(", ps.bytes = 1000000")) == (3, 2)


def test_without_a_limit_auto_spends_no_memory_on_a_tiny_gain(cli):
    layers = "".join(f"%w{i} = param : f32[64, 64]\n%h{i + 1} = linear(%h{i}, %w{i})\n" for i in range(6))
    cli.write(
        "p.pir",
        f'%h0 = input : f32[512, 64]\n{layers}%l = mean(%h6)\nminimize(%l) {{optimizer = "sgd", lr = 1}}\n',
    )
    line = ["split", "p.pir", "--pp", 3, "--micro-batches", 400, "--schedule"]
    plans = [cli.json(*line, *rest) for rest in (["auto"], ["auto", "--memory-limit", "1TB"], ["1f1b"])]
    times = [plan["predicted"]["makespan"] for plan in plans]
    peaks = [max(rank["peak_bytes"] for rank in plan["ranks"]) for plan in plans]
    assert times[0] <= 1.005 * min(times)
    assert peaks[0] <= 3 * peaks[2]
