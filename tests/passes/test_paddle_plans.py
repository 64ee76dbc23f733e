"""Splitting, proving and running Paddle's programs, with no Paddle at hand."""

import json
import re

import numpy as np
import pytest
from harness import shared_files
from paddle_support import FIXTURES, assert_same_answer, layout_flags, our_answer
from safetensors.numpy import load_file, save_file

SCHEDULES = ["1f1b", "fthenb", "eager1f1b", "zbh1", "vpp", "zbvpp"]


class Program:
    """Writes Paddle's text, on tensors of one type."""

    def __init__(self, tensor="tensor<4x8xf32>"):
        self.tensor, self.lines, self.values, self.role, self.chunk = tensor, [], 0, 0, None

    def add(self, name, /, *operands, results=1, **attrs):
        made = [f"%{self.values + i}" for i in range(results)]
        self.values += results
        attrs = {"op_role": self.role, "chunk_id": self.chunk} | attrs
        listed = ",".join(f"{key}:{json.dumps(value)}" for key, value in attrs.items() if value is not None)
        types = [", ".join([self.tensor] * count) for count in (len(operands), results)]
        head = f'({", ".join(made)}) = "{name if "." in name else "pd_op." + name}" ({", ".join(operands)})'
        self.lines.append(f"    {head} {{{listed}}} : ({types[0]}) -> {types[1]}\n")
        return made[0] if results == 1 else made

    def data(self):
        return self.add("data", name="x")

    def send(self, value, ring, peer=1):
        self.add("send_v2", value, results=0, ring_id=ring, peer=peer)

    def receive(self, ring, peer=0):
        return self.add("recv_v2", ring_id=ring, peer=peer)

    def __str__(self):
        return "{\n" + "".join(self.lines) + "}\n"


def pipeline_rank(rank, pp, chunks=1, v_shape=False, **options):
    place = [pp - 1 - s % pp if v_shape and s // pp % 2 else s % pp for s in range(pp * chunks)]
    p, value = Program(**options), None
    for p.role, stages in enumerate([range(len(place)), range(len(place))[::-1]]):
        for at, stage in enumerate(stages):
            if place[stage] != rank:
                continue
            p.chunk = stage // pp
            if at and place[stages[at - 1]] != rank:
                value = p.receive(100 + 10 * place[stages[at - 1]] + rank)
            value = p.add("tanh", value or p.data())
            if at + 1 < len(place) and place[stages[at + 1]] != rank:
                p.send(value, 100 + 10 * rank + place[stages[at + 1]])
    return str(p)


def split_all(cli, texts, *flags, micro_batches=4):
    for stage, text in enumerate(texts):
        layout = ["--stage", stage, "--pp", len(texts), "--micro-batches", micro_batches, *flags]
        cli("split", cli.write(f"rank{stage}", str(text)), *layout, "-o", f"{stage}.json")
    return [f"{stage}.json" for stage in range(len(texts))]


def split(cli, program, *flags):
    plan = cli.json("split", cli.write("rank", str(program)), *flags)
    return {each["type"]: each for each in plan["programs"]} | {"jobs": plan["ranks"][0]["jobs"]}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("split_*.json")), ids=lambda path: path.stem)
def test_same_answer_as_paddle_recorded(cli, path):
    case = json.loads(path.read_text())
    program = cli.write("rank", "\n".join(case["program"]))
    cli("split", program, *layout_flags(case["schedule"], case["attrs"]), "-o", "plan.json")
    assert_same_answer(our_answer(json.loads((cli.folder / "plan.json").read_text())), case["answer"])
    assert "locally" in cli("verify", "plan.json").stdout


@pytest.mark.parametrize("path", shared_files("paddle/json/*"))
def test_json_sub_programs_stay_json(cli, path):
    cli("split", path, "--stage", 0, "--cut-forward", 3, "-o", "plan.json")
    programs = json.loads((cli.folder / "plan.json").read_text())["programs"]
    count = len(json.loads(path.read_text())["program"]["regions"][0]["blocks"][0]["ops"])
    assert sorted(i for each in programs for i in each["source_ops"]) == list(range(count))
    for each in programs:
        block = json.loads(each["text"])["program"]["regions"][0]["blocks"][0]
        assert [argument["key"] for argument in block.get("kwargs", [])] == each["inputs"]
    assert "proved" in cli("verify", "plan.json").stdout


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("pp, micro_batches", [(2, 2), (2, 6), (3, 6), (4, 4), (4, 5)])
def test_every_schedule_is_proved_across_ranks(cli, schedule, pp, micro_batches):
    chunks = (3 if micro_batches == 5 else 2) if "vpp" in schedule else 1
    texts = [pipeline_rank(rank, pp, chunks, schedule == "zbvpp") for rank in range(pp)]
    plans = split_all(cli, texts, "--schedule", schedule, micro_batches=micro_batches)
    verdict = cli("verify", *plans).stdout
    assert "one in-order queue per stream and ring" in verdict
    assert f" {''.join(texts).count('send_v2') * micro_batches} messages matched" in verdict


def test_vpp_with_split_backward(cli):
    plans = split_all(
        cli,
        [pipeline_rank(rank, 2, 2) for rank in range(2)],
        "--schedule=vpp",
        "--split-backward",
        micro_batches=2,
    )
    programs = json.loads((cli.folder / plans[0]).read_text())["programs"]
    assert {each["type"] for each in programs} == {"forward", "backward_b", "backward_w", "opt"}
    assert "12 messages matched" in cli("verify", *plans).stdout


def test_a_list_of_paddles_that_crosses_messages_on_two_ranks_is_caught(cli):
    plans = split_all(
        cli, [pipeline_rank(rank, 2, 3) for rank in range(2)], "--schedule", "vpp", micro_batches=5
    )
    assert "differ in micro-batch" in cli.refuses("verify", *plans)


@pytest.mark.parametrize(
    "old, new, fault",
    [
        ("4x8xf32", "8x4xf32", "differ in shape"),
        ("4x8xf32", "4x8xf16", "differ in type"),
        ("ring_id:101", "ring_id:101,out_shape:[4,9]", "differ in size"),
        ("ring_id:101", "ring_id:7", "no other rank uses that ring"),
        ("peer:0", "peer:1", "position in the ring"),
    ],
)
def test_ranks_that_disagree(cli, old, new, fault):
    plans = split_all(cli, [pipeline_rank(0, 2), pipeline_rank(1, 2).replace(old, new)])
    assert fault in cli.refuses("verify", *plans)


def test_a_size_may_be_open_on_the_sending_side(cli):
    plans = split_all(cli, [pipeline_rank(0, 2, tensor="tensor<-1x8xf32>"), pipeline_rank(1, 2)])
    assert "proved" in cli("verify", *plans).stdout


def two_messages(sent_on, received_on):
    first, second = Program(), Program()
    x = first.data()
    for ring in sent_on:
        first.send(x, ring)
    for ring in received_on:
        second.add("tanh", second.receive(ring))
    return first, second


def test_a_wrong_order_across_rings_hangs_on_one_stream_only(cli):
    plans = [cli.folder / name for name in split_all(cli, two_messages([1, 2], [2, 1]))]
    assert "proved" in cli("verify", *plans).stdout  # a second ring in one direction gets a stream of its own
    for path in plans:
        path.write_text(re.sub(r"send_stream_\d+|\brecv_stream", "send_recv_stream", path.read_text()))
    message = cli.refuses("verify", *plans)
    assert (
        "deadlock" in message
        and "ring 1" in message
        and "ring 2" in message
        and "send_recv_stream" in message
    )
    assert (
        "proved"
        in cli("verify", *split_all(cli, two_messages([1, 2], [2, 1]), "--schedule", "fthenb")).stdout
    )


def test_a_dropped_message(cli):
    assert "no receive left" in cli.refuses(
        "verify", *split_all(cli, two_messages([1, 1], [1]), micro_batches=1)
    )


def test_computing_that_waits_holds_up_later_sends(cli):
    plans = split_all(cli, [pipeline_rank(rank, 2) for rank in range(2)], "--schedule", "fthenb")
    eager = json.loads((cli.folder / plans[0]).read_text())
    eager["ranks"][0]["jobs"].sort(key=lambda job: (job["type"] == "opt", job["micro_batch_id"]))
    cli.write(plans[0], eager)
    assert "for the computing that needs it" in cli.refuses("verify", *plans)


def test_one_ring_for_all_ranks_goes_by_position(cli):
    ranks = [Program() for _ in range(3)]
    ranks[0].send(ranks[0].data(), 0, peer=1)
    ranks[1].send(ranks[1].receive(0, peer=0), 0, peer=2)
    ranks[2].receive(0, peer=1)
    assert "8 messages matched" in cli("verify", *split_all(cli, ranks)).stdout
    assert "locally" in cli("verify", "0.json", "2.json").stdout


def test_a_message_in_a_branch_cannot_be_proved(cli):
    first, second = two_messages([1], [1])
    first.lines[1] = f'    () = "pd_op.if" (%0) {{}} -> {{\n{first.lines[1]}    }} else {{\n    }}\n'
    second.lines = [f'    () = "pd_op.if" () {{}} -> {{\n{second.lines[0]}    }}\n']
    assert "depends on the data" in cli.refuses("verify", *split_all(cli, [first, second]))


def layer_with_gradients():
    p = Program()
    w, x = p.add("builtin.parameter", parameter_name="w"), p.receive(1)
    y = p.add("all_reduce", p.add("matmul", x, w), reduce_type=0)
    y = p.add("all_reduce", p.add("all_reduce", y, reduce_type=1), reduce_type=0, execution_stream="mp")
    p.send(p.add("tanh", y), 2)
    p.role = 1
    dx, dw = p.add("matmul_grad", x, w, p.receive(3), results=2)
    dw = p.add("cast", dw)
    p.send(dx, 4)
    p.role = 2
    p.add("sgd_", w, dw)
    return p


def test_backward_halves(cli):
    parts = split(
        cli, layer_with_gradients(), "--stage", 1, "--pp", 3, "--micro-batches", 4, "--schedule", "zbh1"
    )
    assert parts["backward"]["source_ops"] == [8, 9, 10, 11]
    assert (parts["backward_b"]["source_ops"], parts["backward_w"]["source_ops"]) == ([8, 9, 11], [9, 10])
    assert "-> tensor<4x8xf32>, <<NULL TYPE>>" in parts["backward_b"]["text"]
    assert "-> <<NULL TYPE>>, tensor<4x8xf32>" in parts["backward_w"]["text"]


def test_cuts_for_overlap(cli):
    layout = ["--stage", 1, "--pp", 3, "--enable-send-recv-overlap"]
    assert split(cli, layer_with_gradients(), *layout)["forward"]["cut_points"] == [3]
    parts = split(cli, layer_with_gradients(), *layout, "--cut-forward", "auto")
    assert [parts[f"forward(chunk{i})"]["source_ops"] for i in range(2)] == [[0, 2, 3], [4, 5, 6, 7]]
    assert parts["forward(chunk1)"]["inputs"] == ["var_3_pd_op.all_reduce_0"]
    assert "events_to_wait" not in parts["forward(chunk1)"]["text"]
    parts = split(cli, layer_with_gradients(), *layout, "--cut-forward", "3,-2", "--cut-backward", 1)
    assert [job["type"] for job in parts["jobs"]][1:6] == [
        *(f"forward(chunk{i})" for i in range(3)),
        *(f"backward(chunk{i})" for i in range(2)),
    ]
    assert 'event_to_record:"var_5_pd_op.all_reduce_0"' in parts["forward(chunk1)"]["text"]
    assert 'events_to_wait:["var_5_pd_op.all_reduce_0"]' in parts["forward(chunk2)"]["text"]


@pytest.mark.parametrize(
    "cuts, cause, status", [("99", "has 7 ops", 1), ("3,2", "must rise", 1), ("a", "such as", 2)]
)
def test_bad_cuts(cli, cuts, cause, status):
    path = cli.write("rank", str(layer_with_gradients()))
    assert cause in cli.refuses("split", path, "--stage", 1, "--pp", 3, "--cut-forward", cuts, status=status)


def test_pieces_must_all_run_in_order(cli):
    plan = cli.json("split", cli.write("rank", pipeline_rank(0, 1)), "--stage", 0, "--cut-forward", 1)
    jobs = plan["ranks"][0]["jobs"]
    for changed, fault in [
        ([2, 1], "before the piece"),
        ([1], "(chunk1) (stage 0, micro-batch 0) is missing"),
    ]:
        plan["ranks"][0]["jobs"] = [jobs[0], *(jobs[i] for i in changed), *jobs[3:]]
        assert fault in cli.refuses("verify", cli.write("plan.json", plan))


def test_an_op_waits_for_the_event_of_every_receive(cli):
    p = Program()
    p.add("add", p.receive(1), p.receive(1))
    text = split(cli, p, "--stage", 1, "--pp", 2)["forward"]["text"]
    assert 'events_to_wait:["var_0_pd_op.recv_v2_0","var_1_pd_op.recv_v2_0"]' in text


def test_other_roles_join_the_next_op(cli):
    p = Program()
    x = p.data()
    for p.role in (256, 0, 16, 1, 257):
        x = p.add("tanh", x)
    parts = split(cli, p, "--stage", 0)
    assert [parts[name]["source_ops"] for name in ("forward", "backward", "opt")] == [[0, 1, 2], [3, 4], [5]]
    assert "op_role:16" in parts["backward"]["text"]


@pytest.mark.parametrize(
    "old, new, flags, cause",
    [
        (
            "chunk_id:1",
            "chunk_id:5",
            ["--schedule", "vpp", "--chunks", 2],
            "rank:5:12: error: pd_op.recv_v2 has chunk_id 5",
        ),
        ("chunk_id", "other", ["--schedule", "vpp"], "no op has a chunk_id"),
        ("op_role:0", "op_role:2", [], "correct the role"),
    ],
)
def test_contradictions_are_located(cli, old, new, flags, cause):
    text = pipeline_rank(0, 2, 2).replace(old, new, 1 if "role" in old else -1)
    assert cause in cli.refuses("split", cli.write("rank", text).name, "--stage", 0, "--pp", 2, *flags)


def test_names_that_text_cannot_hold_and_names_used_twice(cli):
    p = Program()
    x, y = p.data(), p.data()
    p.role = 1
    p.add("add", x, y)
    assert "both be handed on as x" in cli.refuses("split", cli.write("rank", str(p)), "--stage", 0)
    plans = split_all(cli, [str(p).replace('"x"', '"a, (b)"', 1)])
    assert "proved" in cli("verify", *plans).stdout


def training_case(cli, name):
    case = json.loads((FIXTURES / f"train_{name}.json").read_text())
    for kind in ("weights", "data"):
        tensors = {key: np.array(values) for key, values in case[kind].items()}
        save_file(
            {key: t if t.dtype == np.int64 else t.astype("f") for key, t in tensors.items()},
            cli.folder / kind,
        )
    return case


@pytest.mark.parametrize("name", ["mlp", "gpt"])
def test_two_stages_train_to_paddles_recorded_losses(cli, name):
    case, saved = training_case(cli, name), set()
    for flags in [
        *(["--schedule", each] for each in SCHEDULES[:4]),
        ["--cut-forward", -3, "--cut-backward", 4],
    ]:
        plans = split_all(cli, case["programs"], *flags, micro_batches=case["micro_batches"])
        losses = cli.losses(*plans, "--weights", "weights", "--data", "data", "--steps", 4, "--save", "saved")
        assert losses == pytest.approx(case["losses"], rel=2e-5)
        saved.add((cli.folder / "saved").read_bytes())
    assert len(saved) == 1


def test_gradients_that_nothing_accumulates(cli):
    case = json.loads((FIXTURES / "split_transformer.json").read_text())
    path = cli.write("rank", "\n".join(case["program"]))
    assert "nothing accumulates" in cli("split", path, "--stage", 1, "--pp", 2, "--micro-batches", 2).stderr
    assert "warning" not in cli("split", path, "--stage", 1, "--pp", 2).stderr
    merged = training_case(cli, "gpt")["programs"]
    assert (
        "warning"
        not in cli(
            "split", cli.write("merged", merged[1]), "--stage", 1, "--pp", 2, "--micro-batches", 2
        ).stderr
    )
    plans = split_all(cli, [merged[0], path.read_text()], micro_batches=2)
    assert "rank 1: opt takes the gradient" in cli.refuses("run", *plans, "--data", "random")


def test_every_op_that_cannot_run_is_named(cli):
    p = Program()
    x = p.add("conv2d", p.add("tan", p.add("tan", p.data())))
    p.add("tanh", p.add("logical_not", x))
    message = cli.refuses("run", *split_all(cli, [p]), "--data", "random")
    assert all(
        part in message for part in ["pd_op.tan (2", "pd_op.conv2d (1", "pd_op.logical_not, where it works"]
    )
    assert "tanh" not in message


def test_run_needs_every_rank_and_static_shapes(cli):
    plans = split_all(cli, [pipeline_rank(rank, 2, tensor="tensor<-1x8xf32>") for rank in range(2)])
    assert "missing" in cli.refuses("run", plans[0], "--data", "random")
    assert "static shapes" in cli.refuses("run", *plans, "--data", "random")


def test_dropout_keeps_its_share_and_fetch_is_an_output(cli):
    p = Program("tensor<100x100xf32>")
    y = p.add("dropout", p.add("full", value=1), results=2, p=0.25, mode="upscale_in_train")[0]
    p.add("fetch", y, name="y")
    cli("run", *split_all(cli, [p], micro_batches=1), "--output", "out")
    values = load_file(cli.folder / "out")["y"]
    assert set(np.unique(values)) == {0, np.float32(1 / 0.75)} and 0.72 < (values > 0).mean() < 0.78


def test_ranks_in_our_own_text_are_reordered_and_run(cli):
    first = (
        "%x = constant {value = 3} : f32[2]\nsend(%x) {to = 1}\n%y = recv {from = 1, stage = 2} : f32[2]\n"
    )
    first += "%z = add(%y, %x)\nsend(%z) {to = 3}\n"
    second = "%x = recv {from = 0} : f32[2]\n%y = mul(%x, %x)\nsend(%y) {to = 2}\n"
    second += "%z = recv {from = 2, stage = 3} : f32[2]\n%out = sub(%z, %x)\noutput(%out)\n"
    cli("run", *split_all(cli, [first, second], "--schedule", "vpp"), "--output", "out")
    assert load_file(cli.folder / "out")["out"].tolist() == [9] * 8
