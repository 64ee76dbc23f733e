"""seeds.py PIPESPLIT FOLDER: writes the seeds to FOLDER/TARGET, and the words to FOLDER/TARGET.dict.

Plans and profiles are made by the program, so they follow the compiler. The digits that start a seed are its
target's choices."""

import json
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TESTS, ROOT = HERE.parent, HERE.parent.parent
MODEL = TESTS / "checkpoint" / "model.pir"
CHECKPOINT = TESTS / "checkpoint" / "version-1" / "step-00000003"
# In the order of choose_layout.
SCHEDULES = ["1f1b", "fthenb", "eager1f1b", "interleaved", "looped-bfs", "zbh1", "zbh2", "zbvpp", "zbv"]
SCHEDULES += ["dualpipev", "auto"]

# A program; pp, micro-batches and schedule; then dp, tp, shard-optimizer and recompute.
LAYOUTS = [
    (MODEL, 2, 2, "1f1b", 1, 1, 0, 0),
    (MODEL, 2, 2, "zbv", 1, 1, 0, 1),
    (MODEL, 1, 1, "1f1b", 2, 2, 1, 0),
    (TESTS / "gpu" / "model.pir", 2, 1, "zbh1", 1, 1, 0, 0),
    (HERE / "seeds" / "tiny.pir", 1, 1, "1f1b", 1, 1, 0, 0),
    (HERE / "seeds" / "tiny.pir", 2, 3, "1f1b", 1, 1, 0, 0),
    (HERE / "seeds" / "tiny.pir", 2, 2, "auto", 2, 1, 0, 0),
    (HERE / "seeds" / "tiny.pir", 2, 2, "fthenb", 2, 2, 1, 0),
    (HERE / "seeds" / "forward.pir", 1, 1, "1f1b", 1, 1, 0, 0),
    (HERE / "seeds" / "forward.pir", 3, 2, "1f1b", 2, 1, 0, 0),
    (HERE / "seeds" / "experts.pir", 1, 1, "1f1b", 1, 1, 0, 0),
    (HERE / "seeds" / "experts.pir", 1, 2, "1f1b", 2, 2, 0, 0),
    (HERE / "seeds" / "sharded.pir", 1, 1, "1f1b", 1, 2, 0, 0),
    (HERE / "seeds" / "sharded.pir", 2, 1, "1f1b", 1, 3, 0, 0),
]

# The sources whose strings are a target's words.
PLAN_WORDS = [
    "grammar/plan_reader.c",
    "ir/plan/plan.c",
    "ir/plan/stage_costs.c",
    "ir/ops/op_table.c",
    "ir/type.c",
]
PADDLE_WORDS = ["grammar/paddle/*", "ir/paddle/*", "passes/paddle/*"]
WORDS = {
    "program_text": ["ir/ops/op_table.c", "ir/type.c", "ir/module.c", "grammar/text/*"],
    "paddle_text": PADDLE_WORDS,
    "paddle_json": PADDLE_WORDS,
    "model_config": ["grammar/models/model_config.c", "grammar/models/model_support.c"],
    "plan": PLAN_WORDS,
    "plan_run": PLAN_WORDS,
    "costs": ["passes/timing/costs_file.c"],
    "profile": ["passes/costs/profile_file.c"],
    "schedule_csv": ["passes/order/torch_csv.c"],
    "safetensors": [
        "runtime/tensors/safetensors.c",
        "runtime/tensors/encoding.c",
        "runtime/tensors/weight_files.c",
    ],
    "npy": ["runtime/data/token_file.c"],
    "checkpoint_index": ["runtime/checkpoint/index_read.c", "ir/type.c"],
}


def pipesplit(*arguments):
    done = subprocess.run([sys.argv[1], *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def seed(target, choices, *files):
    folder = Path(sys.argv[2]) / target
    line = "".join(chr(ord("0") + choice) for choice in choices) + "\n"
    content = b"\f".join(each if isinstance(each, bytes) else each.encode() for each in files)
    (folder / f"{len(list(folder.iterdir())):03}").write_bytes(line.encode() + content)


def plan_seed(*plans):
    seed("plan", [], *plans)
    seed("plan_run", [], *plans)


def our_single_ops(plan):
    """Each op of a plan, as a sub-program of its own."""
    for program in plan["programs"]:
        declared = {}
        for line in program["text"].splitlines():
            results, name, operands, types = re.match(
                r"(?:(%.*?) = )?(\w+)(?:\((.*?)\))?.*?(?: : (.*))?$", line
            ).groups("")
            for result, its_type in zip(results.split(", "), re.findall(r"\w+\[.*?\]", types), strict=False):
                lasts = name in ("param", "state", "own_part") or "persistable" in line or "f64" in its_type
                declared[result] = f"{result} = {'state' if lasts else 'input'} : {its_type}\n"
            if operands and name not in ("keep", "send", "sum_replicas") and "ranks = 3" not in line:
                before = "".join(declared[operand] for operand in dict.fromkeys(operands.split(", ")))
                yield (name, bool(results)), before + line.replace('"dp"', '"tp"') + "\n"


def single_op_plans(texts):
    plans = [json.loads(pipesplit("split", HERE / "seeds" / "tiny.pir", "--tp", tp)) for tp in (1, 2)]
    for text in texts:
        plan = plans["ranks = " in text]
        programs = [
            each | {"inputs": [], "text": text * (each["type"] == "forward")} for each in plan["programs"]
        ]
        programs = [{key: p[key] for key in ("stage", "type", "inputs", "text")} for p in programs]
        ranks = [plan["ranks"][0] | {"peak_bytes": None}]
        kept = {key: plan[key] for key in plan if key not in ("source", "costs", "predicted")}
        seed("plan_run", [], json.dumps(kept | {"ranks": ranks, "programs": programs}))


def whole_programs():
    ops = {}
    for path, pp, micro_batches, schedule, dp, tp, shards, recomputes in LAYOUTS:
        choices = [0, pp, micro_batches, SCHEDULES.index(schedule), 0, dp, tp, shards, recomputes, 0]
        seed("program_text", choices, path.read_text())
        flags = ["--pp", pp, "--micro-batches", micro_batches, "--schedule", schedule, "--dp", dp, "--tp", tp]
        plan = pipesplit(
            "split", path, *flags, *["--shard-optimizer"] * shards, *["--recompute"] * recomputes
        )
        seed("plan", [], plan)
        seed("plan_run", [], json.dumps({k: v for k, v in json.loads(plan).items() if k != "source"}))
        ops.update(our_single_ops(json.loads(plan)))
    single_op_plans(ops.values())
    seed("plan", [], (TESTS / "checkpoint" / "plan-version-1.json").read_text())


def models():
    shape = {"vocab_size": 7, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    llama = shape | {"intermediate_size": 6, "num_key_value_heads": 2, "head_dim": 2}
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    for name, keys in {
        "gpt2": shape | {"n_positions": 8, "n_inner": 6},
        "llama": llama | {"rope_scaling": scaling, "pad_token_id": 1, "tie_word_embeddings": True},
        "mistral": llama | {"sliding_window": 2, "attention_dropout": 0.5},
        "qwen2": llama | {"use_sliding_window": True, "layer_types": ["sliding_attention"]},
        "qwen3": llama | {"rope_parameters": {"rope_theta": 10}, "hidden_act": "gelu"},
        "mixtral": llama | {"num_local_experts": 2, "output_router_logits": True},
    }.items():
        for choices in [1, 1, 0, 0, 1, 1, 0, 1, 2, 0, 0, 0, 0], [2, 2, 0, 0, 2, 2, 0, 2, 3, 1, 1, 1, 1]:
            seed("model_config", choices, json.dumps({"model_type": name} | keys))


def rank_plans(programs, *flags):
    with tempfile.NamedTemporaryFile("w") as file:
        for stage, text in enumerate(programs):
            Path(file.name).write_text(text)
            yield pipesplit("split", file.name, "--stage", stage, "--pp", len(programs), *flags)


def rank_programs():
    ranks = [(HERE / "seeds" / f"rank{rank}.pir").read_text() for rank in range(2)]
    for schedule, cut in ("1f1b", 0), ("fthenb", 2), ("zbh1", 0):
        seed("program_text", [1, 2, 2, SCHEDULES.index(schedule), 0, 0, cut, 0], *ranks)
        flags = ["--micro-batches", 2, "--schedule", schedule, *["--cut-forward", 1] * bool(cut)]
        plan_seed(*rank_plans(ranks, *flags))


def single_ops(program):
    """Each op of a Paddle program, as a program of its own: with its constants, and data for the rest."""
    makers = {}
    for line in program.splitlines():
        found = re.match(r' *\((.*?)\) = "(\S+)" \((.*?)\) .* : \(.*\) -> (.*)', line)
        if not found:
            continue
        results, name, operands = found[1].split(", "), found[2], found[3].split(", ")
        lines = [each for operand in operands for each in makers.get(operand, [])] + [line]
        if "%kwarg" not in line and "ring_id" not in line:
            yield name, "{\n" + "\n".join(dict.fromkeys(lines)).replace("op_role:", "was:") + "\n}\n"
        for result, its_type in zip(results, re.split(r", (?=tensor|<<)", found[4]), strict=False):
            data = f'    ({result}) = "pd_op.data" () {{name:"x{result[1:]}"}} : () -> {its_type}'
            is_kept = re.search(r"\.(full|parameter|data|shape)", name) or not its_type.startswith("tensor")
            makers[result] = lines if is_kept else [data]


def paddle_programs():
    folder = TESTS / "paddle"
    mlp, gpt = (
        json.loads((folder / f"train_{name}.json").read_text())["programs"] for name in ("mlp", "gpt")
    )
    ops = dict(each for text in [*gpt, *mlp] for each in single_ops(text))
    for text in [*ops.values(), *(HERE / "seeds" / "paddle_ops.txt").read_text().split("\n\n")]:
        # With no operand types, a value's type is in one place, where a mutation can change it.
        seed("paddle_text", [1, 1, 0, 0, 0, 0, 0, 0], re.sub(r" : \(.*\) ->", " ->", text))
    for schedule in "1f1b", "zbh1":
        seed("paddle_text", [2, 2, SCHEDULES.index(schedule), 0, 0, 0, 0, 0], *mlp)
    plan_seed(*rank_plans(mlp, "--micro-batches", 2))
    chunks = json.loads((folder / "split_chunks.json").read_text())["program"]
    seed("paddle_text", [2, 2, SCHEDULES.index("interleaved"), 2, 1, 0, 0, 0], "\n".join(chunks))
    for path in sorted(folder.glob("*.txt")):
        seed("paddle_text", [1, 1, 0, 0, 0, 2, 0, 0], path.read_text())
    for path in (
        folder / "distributed.json",
        folder / "lost_keywords.json",
        HERE / "seeds" / "control_flow.json",
    ):
        seed("paddle_json", [1, 2, 0, 0, 0, 0, 0, 0], path.read_text())
    training = (HERE / "seeds" / "training.json").read_text()
    plan_seed(*rank_plans([training]))
    for schedule in "1f1b", "fthenb", "eager1f1b", "zbh1":
        seed("paddle_json", [1, 1, SCHEDULES.index(schedule), 0, 0, 0, 0, 0], training)


def schedules():
    memory = {"forward": 2, "backward_b": [-1, -1.5], "backward_w": -0.5}
    costs = {"forward": [18.5, 9], "backward_b": 18.1, "backward_w": 9.3, "transfer": [0.6], "memory": memory}
    plain = {"forward": 1, "backward_b": 2, "backward_w": 0.5, "transfer": 0}
    for schedule in "1f1b", "zbh2", "auto":
        seed("costs", [2, 3, SCHEDULES.index(schedule), 0, 0], json.dumps(costs | {"memory_limit": 16}))
    for schedule in "zbvpp", "dualpipev", "auto":
        seed("costs", [2, 4, SCHEDULES.index(schedule), 2, 1], json.dumps(plain))
    profile = pipesplit("profile", MODEL)
    for schedule, limit in ("1f1b", 0), ("zbv", 9), ("auto", 0):
        seed("profile", [3, 2, SCHEDULES.index(schedule), 0, limit], profile)
    for schedule in "1f1b", "zbh1", "zbv", "interleaved":
        layout = ["--pp", 2, "--micro-batches", 2, "--schedule", schedule]
        seed("plan", [], pipesplit("schedule", *layout))
        for runs in 0, 1:
            seed("schedule_csv", [runs], pipesplit("schedule", *layout, "--format", "torch-csv"))
    seed(
        "schedule_csv",
        [0],
        '\ufeffsep=;\r\n"0F0";0SEND_F0;(0F1;0B0)OVERLAP_F_B;;0i1;0w1\r\n1F0;1B0;1F1;1B1\r\n',
    )
    seed("schedule_csv", [0], b"\xff\xfe" + "0F0\t0B0\r".encode("utf-16-le"))


def tensor_files():
    def header(element, size, **shapes):
        entries, end = {"__metadata__": {"format": "pt"}}, 0
        for name, (rows, columns) in shapes.items():
            offsets = [end, end := end + rows * columns * size]
            entries[name] = {"dtype": element, "shape": [rows, columns], "data_offsets": offsets}
        return json.dumps(entries)

    for element, size in ("F32", 4), ("F16", 2), ("BF16", 2), ("F64", 8):
        seed("safetensors", [0, 0, 0], header(element, size, table=(128, 2)), b"\1\2\3\4")
    for element, size in ("I64", 8), ("U16", 2), ("I8", 1), ("BOOL", 1):
        seed("safetensors", [0, 0, 1], header(element, size, tokens=(3, 2), labels=(3, 2)), b"\1" + bytes(7))
    index = json.dumps({"weight_map": {"table": "a.safetensors"}})
    seed("safetensors", [0, 1, 0], header("F32", 4, table=(128, 2)), b"", index)
    seed("safetensors", [1, 0], (CHECKPOINT / "rank-00002.safetensors").read_bytes())

    for version, descr, code in (1, "<u2", "H"), (2, "<i8", "q"), (3, "|u1", "B"), (1, "<i4", "i"):
        fields = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (2, 3), }} \n"
        ids = struct.pack(f"<6{code}", *range(6))
        seed("npy", [version, 0], fields, ids)
    seed("npy", [0, 0], b"\x93NUMPY\1\0" + struct.pack("<H", len(fields)) + fields.encode() + ids)
    seed("npy", [0, 1], "Some text.")

    index = re.sub(r'"checksum": "\w+"', '"checksum": "0"', (CHECKPOINT / "index.json").read_text(), count=1)
    for choices in [0, 1, 1], [0, 2, 2], [1, 2, 1], [2, 1]:
        seed("checkpoint_index", choices, index)


def dictionary(patterns):
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    words = {word for quoted in re.findall(r'"([\w.|<>#^@-]+)"', text) for word in quoted.split("|")}
    return "".join(f'"{word}"\n' for word in sorted(words) if word and not word.endswith(".h"))


if __name__ == "__main__":
    for name, patterns in WORDS.items():
        shutil.rmtree(Path(sys.argv[2]) / name, ignore_errors=True)
        (Path(sys.argv[2]) / name).mkdir(parents=True)
        (Path(sys.argv[2]) / f"{name}.dict").write_text(dictionary(patterns))
    for make in whole_programs, models, rank_programs, paddle_programs, schedules, tensor_files:
        make()
