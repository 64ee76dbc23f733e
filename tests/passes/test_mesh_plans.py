"""Plans for meshes: which collectives they hold, where, and what the verifier makes of faulty ones."""

import json
import math
import re
import runpy

import pytest
from harness import CHUNKS, ROOT

GPT, MOE = ROOT / "examples" / "gpt.pir", ROOT / "examples" / "moe.pir"
MESH = ["--pp", 2, "--dp", 2, "--tp", 2, "--micro-batches", 4]
COLLECTIVE = re.compile(r"\b(all_reduce|all_gather|reduce_scatter|all_to_all)\(")


def program_of(plan, stage, kind):
    return next(p for p in plan["programs"] if (p["stage"], p["type"]) == (stage, kind))


def collectives(plan, stage, kind):
    return COLLECTIVE.findall(program_of(plan, stage, kind)["text"])


def trained(body, shape="4, 6, 8", mark=""):
    return f"""%w = param {{{mark}}} : f32[{shape}]\n{body}
%y = tanh(%x)\n%loss = sum(%y)\nminimize(%loss) {{optimizer = "sgd", lr = 0.1}}\n"""


def test_one_process_a_rank_changes_nothing(cli):
    plain = cli("split", GPT, "--pp", 2).stdout
    assert cli("split", GPT, "--pp", 2, "--dp", 1, "--tp", 1).stdout == plain
    assert '"mesh"' not in plain and "over = " not in plain


def test_a_block_has_two_all_reduces_each_way(cli):
    plan = cli.json("split", GPT, "--tp", 4)
    assert collectives(plan, 0, "forward") == collectives(plan, 0, "backward") == ["all_reduce"] * 4
    assert collectives(plan, 0, "opt") == ["all_reduce"]  # the clipping norm


def test_a_replicated_value_crosses_a_cut_in_parts(cli):
    plan = cli.json("split", GPT, "--pp", 2, "--tp", 4)
    assert re.search(rf"= recv .* : f32\[{4 * 64 * 96 // 4}\]", program_of(plan, 1, "recv_forward")["text"])
    assert (
        collectives(plan, 1, "forward")
        == collectives(plan, 0, "backward")
        == ["all_gather", *["all_reduce"] * 2]
    )


@pytest.mark.parametrize(
    ("mark", "body", "forward", "backward"),
    [
        ("shard = 0", "%x = reshard(%w) {shard = 0}", [], []),
        ("shard = 0", "%x = reshard(%w) {shard = 2}", ["all_to_all"], ["all_to_all"]),
        ("", "%x = reshard(%w) {shard = -1}", [], ["all_gather"]),
        (
            "shard = 1",
            "%p = sum(%w) {axes = [1]}\n%x = reshard(%p) {shard = 1}",
            ["reduce_scatter"],
            ["all_gather"],
        ),
        ("shard = 1", "%x = dist_reshape(%w) {shape = [4, -1], shard = 1}", [], []),
    ],
)
def test_reshard_takes_the_cheapest_collective(cli, mark, body, forward, backward):
    plan = cli.json("split", cli.write("p.pir", trained(body, mark=mark)), "--tp", 2)
    assert collectives(plan, 0, "forward") == [*forward, "all_reduce"]  # the last is of the loss
    assert collectives(plan, 0, "backward") == backward


def test_experts_are_reached_by_all_to_all_and_are_not_reduced(cli):
    plan = cli.json("split", MOE, "--pp", 2, "--dp", 4)
    assert collectives(plan, 1, "forward") == collectives(plan, 1, "backward") == ["all_to_all"] * 2
    reduced = program_of(plan, 1, "reduce_grad")["text"]
    assert "router.w" in reduced and "up.w" not in reduced


@pytest.mark.parametrize("schedule", [*CHUNKS, "auto"])
def test_reduce_grad_follows_a_stages_last_gradient_at_once(cli, schedule):
    for rank in cli.json("schedule", "--pp", 3, "--dp", 2, "--micro-batches", 7, "--schedule", schedule)[
        "ranks"
    ]:
        jobs = [(job["type"], job["stage"]) for job in rank["jobs"] if not job["type"].startswith("recv")]
        for stage in rank["stages"]:
            at = jobs.index(("reduce_grad", stage))
            assert all(other != stage or kind == "opt" for kind, other in jobs[at + 1 :])
            assert jobs[at - 1] in [(kind, stage) for kind in ("backward", "backward_w", "send_backward")]


def test_sharding_the_optimizer_saves_memory(cli):
    whole, parts = (cli.json("split", GPT, "--dp", 2, *flag) for flag in ([], ["--shard-optimizer"]))
    assert re.search(r"%wte@mean = state .* : f32\[128, 96\]", program_of(parts, 0, "opt")["text"])
    parameters = sum(
        math.prod(json.loads(shape)) for shape in re.findall(r"= param .*f32(.*)", GPT.read_text())
    )
    saved = whole["ranks"][0]["peak_bytes"] - parts["ranks"][0]["peak_bytes"]
    assert saved == pytest.approx(4 * parameters, rel=0.01)  # half of each of AdamW's two moments


def test_the_timeline_and_the_costs_show_collectives(cli):
    plan = cli.json("split", GPT, *MESH)
    assert min(plan["costs"]["reduce_grad"]) > 0
    assert plan["predicted"]["makespan"] > cli.json("split", GPT, *MESH, "--dp", 1)["predicted"]["makespan"]
    text = cli("show", cli.write("plan.json", plan)).stdout
    assert "stage 1 forward: 2 all_reduce over tp (192.0 KiB), 1 all_gather over tp" in text
    assert re.search(r"^ +\.+R", text, re.MULTILINE)
    cli("show", "plan.json", "-o", "page.html")
    assert '"1/reduce_grad": "' in (cli.folder / "page.html").read_text()


def test_a_profile_of_the_undivided_program_serves_a_mesh(cli):
    cli("profile", MOE, "-o", "costs.json")
    whole, divided = (
        cli.json("split", MOE, *mesh, "--costs", "costs.json")["costs"] for mesh in (MESH[:2], MESH)
    )
    assert divided["forward"] != whole["forward"] and min(divided["forward"]) > 0


def test_1024_ranks_share_16_job_lists(cli):
    source = "".join(runpy.run_path(str(ROOT / "tools/bench/bench_mesh.py"))["transformer"]())
    shapes = re.findall(r"= param .* : f32\[(.*)\]", source)
    assert 70e9 < sum(math.prod(map(int, shape.split(","))) for shape in shapes) < 71e9
    plan = cli.json(
        "split", cli.write("p.pir", source), "--pp", 16, "--tp", 8, "--dp", 8, "--micro-batches", 32
    )
    assert len(plan["ranks"]) == 16 and len(plan["programs"]) == 16 * 6
    assert plan["mesh"]["processes"] == [list(range(64 * rank, 64 * rank + 64)) for rank in range(16)]
    done = cli("verify", cli.write("plan.json", plan))
    assert "on a mesh of 1024 processes" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("program", "flags", "cause"),
    [
        (GPT, ["--tp", 3], r"gpt.pir:\d+:\d+: error: attention: its 4 heads do not divide among the 3 ranks"),
        (MOE, ["--dp", 3], r"the 4 experts of %h0.up.w do not divide among the 3 replicas"),
        (trained("%x = relu(%w)", mark="experts = true"), ["--dp", 2], r"sum: %y is divided by experts"),
        (
            trained("%x = dist_reshape(%w) {shape = [-1], shard = 0}", "5, 4", "shard = 0"),
            ["--tp", 2],
            r"rank 0 of --tp 2 holds 12 elements of %w \(f32\[5, 4\]\), but would hold 10",
        ),
        (trained("%x = dist_reshape(%w) {shape = [-1, -1]}"), [], "one -1"),
        (trained("%x = reshard(%w) {shard = 3}"), [], "no axis 3"),
        (trained("%x = all_reduce(%w) {ranks = 2}"), ["--tp", 2], "one shard's program"),
        (
            MOE.read_text().replace("experts = 4, capacity = 80", "experts = 4, capacity = 9"),
            [],
            "of capacity 80",
        ),
    ],
    ids=range(8),
)
def test_a_layout_that_cannot_work_is_refused(cli, program, flags, cause):
    source = cli.write("p.pir", program) if isinstance(program, str) else program
    assert re.search(cause, cli.refuses("split", source, *flags))


def test_a_mesh_has_a_limit_and_needs_a_whole_program(cli):
    assert "dp is 2000" in cli.refuses("split", GPT, "--tp", 1000, "--dp", 2000, status=2)
    assert "whole program" in cli.refuses("split", GPT, "--stage", 0, "--pp", 2, "--dp", 2, status=2)


def edit(plan, kind, pattern, replacement):
    program = program_of(plan, 1, kind)
    program["text"], count = re.subn(pattern, replacement, program["text"], count=1)
    assert count


def reduce_early(plan):
    jobs = plan["ranks"][0]["jobs"]
    jobs.insert(3, jobs.pop([job["type"] for job in jobs].index("reduce_grad")))


def never_reduce(plan):
    plan["ranks"][0]["jobs"] = [job for job in plan["ranks"][0]["jobs"] if job["type"] != "reduce_grad"]
    plan["programs"].remove(program_of(plan, 0, "reduce_grad"))


def widen(plan):
    plan["mesh"] |= {"shape": [2, 2, 4], "processes": [list(range(8)), list(range(8, 16))]}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (reduce_early, "reduce_grad, comes before job"),
        (never_reduce, "reduce_grad of stage 0 is missing"),
        (widen, "on this mesh a shard of it is f32[24, 96]"),
        (lambda p: p.pop("mesh"), "needs a mesh"),
        (lambda p: p["mesh"]["processes"][1].pop(), "so that every group is whole"),
        (lambda p: p["mesh"]["processes"][1].reverse(), "this one must be 4"),
        (
            lambda p: edit(p, "forward", r"(all_reduce.*ranks = )2", r"\g<1>3"),
            "group of 3, but the mesh has tp = 2",
        ),
        (lambda p: edit(p, "forward", r"(all_gather.*f32\[)4", r"\g<1>5"), "is not 2 times"),
        (
            lambda p: edit(p, "reduce_grad", r"sum_replicas\(%ln.w.*\n", ""),
            "ln.w@sum0, which no reduce_grad sums",
        ),
        (lambda p: edit(p, "reduce_grad", r"sum_replicas.*\n", r"\g<0>\g<0>"), "that nothing else sums"),
        (lambda p: edit(p, "reduce_grad", '"dp"', '"tp"'), "belongs in reduce_grad, over dp"),
    ],
)
def test_the_verifier_finds_faults_of_a_mesh(cli, damage, cause):
    plan = cli.json("split", GPT, *MESH)
    damage(plan)
    assert cause in cli.refuses("verify", cli.write("plan.json", plan))
