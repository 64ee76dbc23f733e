"""Which stream each thing goes on and when, and the order of sums, by the stand-in's list of calls."""

import re

import pytest
from gpu_harness import execute, execute_ranks, stand_in
from harness import PROGRAM

LAYERS = "".join(
    f"""%up{i} = param {{shard = 0, std = 0.3}} : f32[12, 6]
%down{i} = param {{shard = 1, std = 0.3}} : f32[6, 12]
%wide{i} = linear(%x{i}, %up{i})
%bent{i} = tanh(%wide{i})
%x{i + 1} = linear(%bent{i}, %down{i})
"""
    for i in range(8)
)
NETWORK = f"""%x0 = input : f32[4, 6]
{LAYERS}%square = mul(%x8, %x8)
%loss = mean(%square)
minimize(%loss) {{optimizer = "adamw", lr = 0.01, clip_norm = 0.5}}
"""


def command_for(folder, *flags):
    (folder / "network.pir").write_text(NETWORK)
    usual = ["--data", "random", "--micro-batches", 2, "--steps", 2, "--device", "cuda"]
    return [PROGRAM, "run", folder / "network.pir", *usual, *flags]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Those of the first step on a rank of the first stage: from its first kernel to its first host wait."""
    mesh = ["--pp", 2, "--dp", 2, "--tp", 2, "--transport", "nccl"]
    ranks = execute_ranks(
        8, command_for(tmp_path_factory.mktemp("mesh"), *mesh), stand_in("nccl", STAND_IN_LOG=1)
    )
    assert all(done.returncode == 0 for done in ranks), ranks[0].stderr[-2000:]
    lines = re.findall(r"^called (.*)", ranks[0].stderr, re.MULTILINE)
    first = next(i for i, line in enumerate(lines) if "_kernel" in line)
    return lines[first : lines.index("cudaStreamSynchronize", first)]


def stream_of(line):
    return re.search(r"on stream (\d+)", line)[1]


def streams(calls, start):
    return {stream_of(line) for line in calls if line.startswith(start)}


def test_a_step_neither_allocates_connects_nor_waits_before_its_end(calls):
    assert [line for line in calls if "on stream" not in line] == []
    assert calls[-1].startswith("adamw_kernel")


def test_messages_collectives_and_gradient_sums_each_have_their_stream(calls):
    compute, messages = stream_of(calls[0]), streams(calls, "a message")
    collectives = streams(calls, "a collective")
    assert len(messages) == 1 and compute not in messages
    assert len(collectives) == 2 and compute in collectives and not messages & collectives


def test_a_waiting_receive_holds_few_multiprocessors(calls):
    assert {line.split()[-2] for line in calls if line.startswith("a message")} == {"4"}


def test_gradient_sums_go_in_buckets_beside_the_last_backward(calls):
    (own,) = streams(calls, "a collective") - {stream_of(calls[0])}
    buckets = [i for i, line in enumerate(calls) if line == f"ncclGroupEnd on stream {own}"]
    sums = [line for line in calls if line.startswith(f"a collective on stream {own}")]
    assert 2 <= len(buckets) <= 5 < len(sums)
    assert any("_kernel" in line for line in calls[buckets[0] : buckets[-1]])


@pytest.mark.parametrize("flags", [[], ["--shard-optimizer", "--precision", "bf16"]], ids=str)
def test_three_replicas_sum_in_rank_order_whatever_the_stages(flags, tmp_path):
    command = command_for(tmp_path, "--dp", 3, *flags, "--save")
    assert execute([*command, tmp_path / "threads"], stand_in()).returncode == 0
    for stages in (1, 2):
        more = [tmp_path / f"nccl{stages}", "--pp", stages, "--transport", "nccl"]
        ranks = execute_ranks(3 * stages, [*command, *more], stand_in("nccl"))
        assert all(done.returncode == 0 for done in ranks), ranks[0].stderr
        assert (tmp_path / f"nccl{stages}").read_bytes() == (tmp_path / "threads").read_bytes()
