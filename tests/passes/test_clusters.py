"""`plan`: the search, its memory and times, what it hands to each trainer, and hardware files."""

import itertools
import json
import re
import shlex

import pytest
import tomllib
from harness import ROOT, shared

TINY = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 6}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 96, "max_position_embeddings": 32}
LLAMA_70B = {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA_70B |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
GPT_175B = {"model_type": "gpt2", "n_embd": 12288, "n_layer": 96, "n_head": 96, "n_positions": 2048}
ON_256 = "--hardware h100 --gpus 256 --sequence 8192 --global-batch 512"
ON_4 = "--hardware a100 --gpus 4 --global-batch 8"
KEYS = ["pp", "tp", "dp", "ep", "micro_batch_size", "chunks", "schedule", "recompute", "attention"]
KEYS += ["sequence_parallel", "zero", "cuts"]


def layouts(cli, config, flags):
    """The exit status must say whether the first fits."""
    cli.write("config.json", config)
    done = cli("plan", "config.json", *flags.split(), "--json", status=None)
    found = json.loads(done.stdout)["layouts"]
    assert done.returncode == (0 if found[0]["fits"] else 1), done.stderr
    return found


def spelled(keys):
    return ",".join(f"{key}={value}" for key, value in keys.items())


@pytest.mark.parametrize("trainer", ["megatron", "torchtitan"])
def test_the_list_is_in_order_and_adds_up(cli, trainer):
    found = layouts(cli, LLAMA_70B, f"{ON_256} --for {trainer}")
    order = [(not layout["fits"], layout["step_seconds"]) for layout in found]
    assert order == sorted(order) and found[0]["fits"] and not found[-1]["fits"]
    for layout in found:
        assert layout["pp"] * layout["tp"] * layout["dp"] == 256
        assert layout["dp"] * layout["micro_batch_size"] * layout["micro_batches"] == 512
        assert sum(layout["layers"]) == 80 and len(layout["layers"]) == layout["pp"] * layout["chunks"]
        assert sum(layout["memory"].values()) == layout["peak_bytes"]
        assert sum(layout["seconds"].values()) == pytest.approx(layout["step_seconds"])
        assert layout["fits"] == (layout["peak_bytes"] <= 79.1 * 2**30)
        flops = (6 * 69.5e9 + 6 * 80 * 8192 * 8192) * 8192 * 512
        assert layout["mfu"] == pytest.approx(flops / 989e12 / 256 / layout["step_seconds"], rel=1e-3)
        assert bool(layout["why"]) == (layout is not found[0])


@pytest.mark.parametrize("trainer", ["pipesplit", "megatron", "torchtitan"])
def test_pruning_loses_nothing(cli, trainer):
    flags = f"--hardware a100 --gpus 4 --global-batch 4 --for {trainer} --fix recompute=none --top"
    config = TINY | {"hidden_size": 2048, "intermediate_size": 8192, "max_position_embeddings": 2048}
    everything = layouts(cli, config, f"{flags} 1000")
    assert len(everything) > 10
    assert layouts(cli, config, f"{flags} 1")[0]["step_seconds"] == everything[0]["step_seconds"]


def test_a_listed_layout_can_be_fixed(cli):
    first = layouts(cli, LLAMA_70B, f"{ON_256} --for megatron")[0]
    fix = spelled({key: first[key] for key in KEYS})
    assert layouts(cli, LLAMA_70B, f"{ON_256} --for megatron --fix {fix}") == [first]


@pytest.mark.parametrize(
    ("keys", "per_layer"),
    [
        ("recompute=none,sequence_parallel=false", 10 + 24 / 8 + 5 * 96 * 2048 / 12288 / 8),
        ("recompute=none,sequence_parallel=true", 34 / 8 + 5 * 96 * 2048 / 12288 / 8),
        ("recompute=selective,sequence_parallel=false", 10 + 24 / 8),
        ("recompute=selective,sequence_parallel=true", 34 / 8),
        ("recompute=full,sequence_parallel=false", 2),
    ],
)
def test_activations_are_those_of_korthikanti_table_2(cli, keys, per_layer):
    flags = "--hardware a100 --gpus 8 --global-batch 1 --for megatron --fix tp=8,chunks=1,attention=plain,"
    deep, shallow = (layouts(cli, GPT_175B | {"n_layer": n}, flags + keys)[0]["memory"] for n in (96, 95))
    assert deep["activations"] - shallow["activations"] == pytest.approx(per_layer * 2048 * 12288)
    assert deep["weights"] - shallow["weights"] == 2 * 12 * 12288**2 / 8


def test_zero_divides_the_state(cli):
    flags = f"{ON_256} --for megatron --fix pp=4,tp=8,chunks=1,recompute=full,micro_batch_size=1,"
    whole, divided = (layouts(cli, LLAMA_70B, f"{flags}sequence_parallel=true,zero={z}")[0] for z in (0, 1))
    assert (
        whole["memory"]["optimizer"] == 6 * whole["memory"]["weights"] == 8 * divided["memory"]["optimizer"]
    )


def test_a_slow_network_moves_traffic_into_the_pipeline(cli):
    fast, slow = (layouts(cli, LLAMA_70B, f"{ON_256} --for torchtitan --network {n}")[0] for n in (800, 10))
    assert slow["step_seconds"] > fast["step_seconds"] and slow["pp"] > fast["pp"]


def test_a_large_head_gets_fewer_layers(cli):
    config = {"model_type": "gpt2", "n_embd": 3072, "n_layer": 32, "n_head": 24, "vocab_size": 128000}
    flags = "--hardware a100 --gpus 8 --global-batch 64 --for megatron "
    flags += "--fix pp=8,chunks=1,micro_batch_size=1,recompute=none"
    even, balanced = (layouts(cli, config, flags + more)[0] for more in ("", ",cuts=balanced"))
    assert even["layers"] == [4] * 8 and "layout" not in even["flags"]
    assert balanced["layers"][-1] < 4 and balanced["step_seconds"] < 0.9 * even["step_seconds"]
    words = shlex.split(balanced["flags"])
    stages = words[words.index("--pipeline-model-parallel-layout") + 1]
    stages = re.sub(r"t\*(\d+)", lambda found: "t" * int(found[1]), stages)
    assert stages[0] + stages[-1] == "EL" and [s.count("t") for s in stages.split("|")] == balanced["layers"]


def test_torchtitan_gets_toml_with_every_layer(cli):
    first = layouts(cli, LLAMA_70B, f"{ON_256} --for torchtitan --fix pp=8")[0]
    parts = tomllib.loads(first["flags"])["parallelism"]["module_fqns_per_model_part"]
    names = ["tok_embeddings", *(f"layers.{i}" for i in range(80)), "norm", "lm_head"]
    assert list(itertools.chain(*parts)) == names and len(parts) == 8 * first["chunks"]


def test_experts_are_spread(cli):
    flags = "--hardware h100 --gpus 64 --sequence 4096 --global-batch 256 --for megatron --fix "
    flags += "pp=4,tp=1,chunks=1,micro_batch_size=1,recompute=none,zero=1,ep="
    home, spread = (layouts(cli, {"model_type": "mixtral"}, f"{flags}{ep}")[0] for ep in (1, 8))
    assert spread["memory"]["weights"] < home["memory"]["weights"] / 5
    assert spread["seconds"]["collectives"] > home["seconds"]["collectives"] == 0


def test_when_nothing_fits_there_is_a_table_but_no_plan(cli):
    cli.write("config.json", LLAMA_70B)
    done = cli("plan", ".", "--hardware", "a100", "--gpus", 2, "--global-batch", 4, "-o", "p.json", status=1)
    assert "too much on rank" in done.stdout and "no layout fits in 79.2 GiB" in done.stderr
    assert not (cli.folder / "p.json").exists()


@pytest.mark.parametrize(
    ("more", "fix"),
    [
        ({}, "pp=2,tp=2,sequence_parallel=true,recompute=selective"),
        ({}, "pp=2,dp=2,zero=1,chunks=4"),
        ({}, "pp=4,schedule=zbv"),
        ({"tie_word_embeddings": True}, "pp=2,dp=2,recompute=full"),
        ({"model_type": "mixtral", "num_local_experts": 4}, "pp=2,ep=2"),
    ],
)
def test_the_plan_is_the_first_layout_and_trains(cli, more, fix):
    first = layouts(cli, TINY | more, f"{ON_4} --top 1 --fix {fix} -o plan.json")[0]
    plan = json.loads((cli.folder / "plan.json").read_text())
    cli("verify", "plan.json")
    assert plan["hardware"] == "a100" and plan["layout"]["pp"] == first["pp"]
    assert plan.get("mesh", {"shape": [4, 1, 1]})["shape"] == [first[key] for key in ("pp", "dp", "tp")]
    assert max(r["peak_bytes"] for r in plan["ranks"]) == first["peak_bytes"] - first["memory"]["reserve"]
    assert plan["predicted"]["step_microseconds"] == pytest.approx(1e6 * first["step_seconds"], rel=0.1)
    forwards = sorted((p["stage"], p["text"]) for p in plan["programs"] if p["type"] == "forward")
    assert first["layers"] in (None, [text.count("= attention(") for _, text in forwards])
    again = cli.json("split", "config.json", *shlex.split(first["flags"]))
    assert (again["programs"], again["ranks"]) == (plan["programs"], plan["ranks"])
    steps = ("--data", "random", "--steps", 2)
    assert cli.losses("plan.json", *steps) == cli.losses("config.json", *shlex.split(first["flags"]), *steps)


def test_a_cut_falls_inside_a_layer_only_where_that_gains(cli):
    flags = "--hardware h100 --gpus 2 --sequence 4096 --global-batch 64 --fix pp=2,chunks=1,recompute=none"
    odd, even = (
        layouts(cli, LLAMA_70B | {"num_hidden_layers": n, "vocab_size": 256}, flags)[0] for n in (3, 2)
    )
    assert (
        odd["layers"] is None
        and "--layers" not in odd["flags"]
        and odd["step_seconds"] < 1.7 * even["step_seconds"]
    )
    assert even["layers"] == [1, 1] and "--layers 1,1" in even["flags"]


def test_split_takes_layers_and_warns_of_a_plan_that_the_gpu_cannot_hold(cli):
    flags = ("split", cli.write("config.json", LLAMA_70B), "--pp", 3, "--hardware", "h100", "--layers")
    done = cli(*flags, "0,79,1")
    forwards = [p["text"] for p in json.loads(done.stdout)["programs"] if p["type"] == "forward"]
    assert [text.count("= attention(") for text in forwards] == [
        0,
        79,
        1,
    ] and "h100 has room for" in done.stderr
    for layers in ("40,40", "40,0,40", "1,2,x", "1,1,1,77"):
        assert "each of the 3 stages" in cli(*flags, layers, status=2).stderr
    assert "adds up to 3" in cli(*flags, "1,1,1", status=2).stderr


def test_sums_cross_the_network_once_for_each_peer(cli):
    """On two nodes, half of each GPU's 4-byte gradients go out, and half come back."""
    flags = "--hardware h100 --gpus 16 --global-batch 16 --network 1 --fix dp=16,zero=0,chunks=1"
    (first, *_) = layouts(cli, TINY, flags)
    assert first["step_seconds"] > 0.4 * first["memory"]["gradients"] / (1e9 / 8)


def test_megatron_is_offered_no_tp_that_leaves_a_rest_of_the_mlp(cli):
    config = TINY | {"num_key_value_heads": 4, "intermediate_size": 130}
    assert {x["tp"] for x in layouts(cli, config, f"{ON_4} --for megatron --top 50")} == {1, 2}


def test_split_takes_hardware_and_cuts_between_layers(cli):
    cli.write("config.json", LLAMA_70B | {"num_hidden_layers": 8, "vocab_size": 256})
    flags = ("split", "config.json", "--pp", 2, "--tp", 8, "--precision", "bf16", "--hardware")
    a100, h100, slow = (cli.json(*flags, *more) for more in (["a100"], ["H100"], ["h100", "--network", 40]))
    assert h100["hardware"] == "h100" and h100["predicted"]["makespan"] < a100["predicted"]["makespan"]
    assert slow["costs"]["transfer"][0] > 5 * h100["costs"]["transfer"][0]
    assert '"Et*4|t*4L"' in cli("export", cli.write("plan.json", h100), "--to", "megatron").stdout


def test_this_machine_is_measured_for_a_model_with_layers_in_chunks(cli):
    flags = "--pp 2 --chunks 2 --micro-batches 2 --schedule interleaved --layers 1,2,2,1 --hardware this"
    plan = cli.json("split", cli.write("config.json", TINY), *flags.split())
    assert plan["hardware"] == "this machine" and plan["layout"]["stages"] == 4


def test_this_machine_is_measured(cli):
    cli("hardware", "this", "-o", "this.json")
    measured = json.loads((cli.folder / "this.json").read_text())
    assert measured["name"] == "this machine" and 1e-6 < measured["peak_tflops"] < 100
    assert (
        cli.json("split", ROOT / "examples" / "gpt.pir", "--hardware", "this.json")["predicted"]["span"] > 0
    )
    layouts(cli, TINY, "--hardware this --gpus 2 --global-batch 4 --top 1 -o plan.json")
    assert json.loads((cli.folder / "plan.json").read_text())["hardware"] == "this machine"


def test_a_hardware_file_is_a_gpu_or_changes_one(cli):
    cli("hardware", "h200", "-o", "h200.json")
    cli.write("h200.json", "\ufeff" + (cli.folder / "h200.json").read_text().replace("\n", "\r\n"))
    cli.write("like.json", {"base": "H100", "memory_gib": 139.7, "memory_gb_per_second": 4800})
    flags = "--gpus 64 --global-batch 128 --for megatron --hardware"
    named, *files = (
        layouts(cli, LLAMA_70B, f"{flags} {name}") for name in ("h200", "h200.json", "like.json")
    )
    assert files == [named, named]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "an object"),
        ('{"base": "v100"}', '"base" must be a100'),
        ('{"base": "h100", "tflops": 3}', 'no constant "tflops"'),
        ('{"base": "h100", "overlap": 2}', '"overlap" must be from 0 to 1'),
        ('{"base": "h100", "name": "a\\nb"}', "one line"),
        ('{"base": "h100", "version": 2}', "upgrade"),
        ('{"peak_tflops": 100}', '"multiprocessors" is missing'),
    ],
)
def test_a_faulty_hardware_file_is_explained(cli, text, cause):
    message = cli.refuses("hardware", cli.write("gpu.json", text))
    assert "gpu.json:1:" in message and cause in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--hardware v100", "no hardware 'v100'"),
        ("--for nemo", "pipesplit, megatron or torchtitan"),
        ("--fix stages=2", "no key 'stages'"),
        ("--fix pp", "KEY=VALUE"),
        ("--fix pp=0", "from 1 to"),
        ("--fix pp=2,pp=4", "pp twice"),
        ("--fix recompute=some", "none, selective or full"),
        ("--fix pp=3", "must divide the GPUs"),
        ("--fix pp=2,tp=2,dp=2", "must be the number of GPUs"),
        ("--fix micro_batch_size=3", "must divide the global batch"),
        ("--fix ep=2", "no experts"),
        ("--fix zero=3", "only the optimizer's state"),
        ("--fix pp=4,chunks=3", "more stages than layers"),
        ("--fix schedule=zbv --for megatron", "runs 1f1b"),
        ("--fix attention=plain --for megatron -o plan.json", "attention is fused"),
    ],
)
def test_wrong_usage_is_explained(cli, flags, cause):
    assert cause in cli.refuses("plan", cli.write("config.json", TINY), *f"{ON_4} {flags}".split(), status=2)


def test_published_runs(cli):
    data = json.loads(shared("clusters/runs.json").read_text())
    errors, memory_errors, ruled_out, sweeps = [], [], 0, {}
    for run in data["runs"]:
        flags = " ".join(f"--{key} {run[key]}" for key in ("hardware", "network", "gpus", "sequence"))
        flags += f" --global-batch {run['global_batch']} --for megatron --fix {spelled(run['fix'])}"
        (layout,) = layouts(cli, data["configs"][run["config"]], flags)
        if not run["fits"]:
            assert not layout["fits"]
            continue
        errors.append(abs(layout["step_seconds"] / run["step_seconds"] - 1))
        memory_errors += [abs(layout["peak_bytes"] / run["peak_bytes"] - 1)] if run["peak_bytes"] else []
        ruled_out += not layout["fits"]
        sweep = sweeps.setdefault(run["sweep"], [])
        sweep.append((not layout["fits"], layout["step_seconds"], run["step_seconds"]))
    losses = [min(own)[2] / min(each[2] for each in own) - 1 for name, own in sweeps.items() if name]
    assert sum(errors) / len(errors) <= 0.06 and sum(memory_errors) / len(memory_errors) <= 0.1
    assert ruled_out <= len(errors) / 20 and sum(losses) / len(losses) <= 0.02


def test_a_plan_has_the_gpus_memory_as_its_limit_and_recomputing_keeps_no_large_constant(cli):
    fix = "pp=2,tp=2,sequence_parallel=true,recompute=full"
    config = {"model_type": "gpt2", "n_layer": 2}
    layouts(cli, config, f"--hardware h100 --gpus 4 --global-batch 4 --fix {fix} -o plan.json")
    plan = json.loads((cli.folder / "plan.json").read_text())
    assert 70 << 30 < plan["layout"]["memory_limit"] < 80 << 30
    taken = [
        line for program in plan["programs"] for line in program["text"].splitlines() if "= take" in line
    ]
    assert taken and all(line.endswith("[]") for line in taken if "_constant_" in line)
