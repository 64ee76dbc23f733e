"""Just past each limit of docs/limits.md, the refusal names the limit, and needs less than 1 GB.

The limits of meshes, stores and messages, which only the C interface can reach, are in the C tests."""

import json
import resource
import shutil
import struct
import subprocess

import pytest
from checkpoint_support import FIXTURES, MODEL
from harness import ROOT, SANITIZED, cap_memory

GPT = ROOT / "examples" / "gpt.pir"
X = "%x = input : f32[2]\n"
needs_cap = pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot run under a memory cap")


@pytest.fixture
def refuses(cli):
    yield lambda *arguments, **options: cli.refuses(*arguments, preexec_fn=cap_memory, **options)
    shutil.rmtree(cli.folder)  # some of the files are large


def sparse(cli, name, start, size):
    with open(cli.write(name, start), "r+b") as file:
        file.truncate(size)
    return name


def listed(pattern, count):
    return ", ".join(pattern.format(i) for i in range(count))


def paddle_op(results="%0", attributes="", types="builtin.tensor<2xf32>"):
    return f'({results}) = "my.op" () {{{attributes}}} : () -> {types}\n'


TEXT_READERS = [
    ["split"],
    ["run"],
    ["verify"],
    ["schedule", "--costs"],
    ["schedule", "--schedule"],
    ["split", GPT, "--costs"],
]


@pytest.mark.parametrize("command", TEXT_READERS, ids=lambda command: f"{command[0]} {command[-1]}")
def test_the_size_of_a_text(cli, refuses, command):
    assert "big.csv is past the limit of 2 GiB" in refuses(*command, sparse(cli, "big.csv", X, 2**31))


@needs_cap
def test_a_text_within_the_limit_that_does_not_fit_in_memory(cli, refuses):
    message = refuses("split", sparse(cli, "big.pir", X, 2**31 - 100))
    assert "out of memory: big.pir holds 2.0 GiB of text" in message


def endless(refuses, line, *arguments):
    with subprocess.Popen(["yes", line], stdout=subprocess.PIPE) as source:
        return refuses(*arguments, "/dev/stdin", stdin=source.stdout)


@needs_cap
@pytest.mark.parametrize("command", ["split", "run"])
def test_an_endless_pipe_of_text(refuses, command):
    message = endless(refuses, "# more", command)
    assert "out of memory: /dev/stdin holds at least 512.0 MiB of text" in message and "2 GiB" in message


@pytest.mark.parametrize("flag", ["--tokens", "--data", "--weights"])
def test_an_endless_pipe_of_tensors(refuses, flag):
    more = ["--data", "random"] if flag == "--weights" else []
    assert "past the limit of 256 MiB" in endless(refuses, "more", "run", GPT, *more, flag)


def test_ops(cli, refuses):
    message = refuses("run", cli.write("p", "# no op\n\n" + " a.b\n" * (2**24 + 1)))
    assert f"p:{2**24 + 3}:" in message and "past the limit of 16777216 ops" in message


def test_ops_are_counted_before_the_file_is_held(cli, refuses):
    program = sparse(cli, "p", "a.b\n" * (2**24 + 2**16), 2**31 - 100)
    for command in ("split", "run"):
        assert "past the limit of 16777216 ops" in refuses(command, program)


def test_a_log_around_a_paddle_dump_holds_no_ops(cli):
    log = cli.write("log", "I 1\n" * (2**24 + 2**16) + paddle_op())
    assert "my.op" in cli("opt", log).stdout
    (cli.folder / "log").unlink()


def test_ops_from_a_pipe(refuses):
    assert "past the limit of 16777216 ops" in refuses("opt", "/dev/stdin", input="() =\n" * (2**24 + 1))


@needs_cap
@pytest.mark.parametrize("start", ["%", "a."])
def test_a_name_too_long_to_hold_twice(cli, refuses, start):
    with subprocess.Popen(
        ["sh", "-c", f"printf {start}; yes | tr -d '\\n' | head -c 400M"], stdout=subprocess.PIPE
    ) as source:
        message = refuses("split", "/dev/stdin", stdin=source.stdout)
    assert "stdin:1:1: error: this name is past the limit of 1024 characters" in message


PROGRAMS = {
    "results": (f"{listed('%r{}', 2**16)} = my.op : {listed('f32[1]', 2**16)}", "65535 results"),
    "results, before the line ends": ("%r, " * 2**16 + "?", "65535 results"),
    "attributes": (f"my.op {{{listed('k{} = 1', 2**16)}}}", "65535 attributes"),
    "a value's name": (f"%{'n' * 1025} = input : f32[1]", "1024 characters"),
    "an op's name": (f"a.{'n' * 1023}", "1024 characters"),
    "lists": (f"my.op {{k = {'[' * 65}{']' * 65}}}", "at most 64 deep"),
    "axes": (f"%x = input : f32[{listed('1', 13)}]", "at most 12 axes"),
    "a tensor": (f"%x = input : u8[{2**48 + 1}]", "2^48 bytes"),
    "a result": (f"%x = input : u8[{2**48}]\n%y = concat(%x, %x)", "2^48 bytes"),
    "an arena": (
        "".join(f"%p{i} = param : f32[{2**46}]\n" for i in range(32)) + f"output({listed('%p{}', 32)})",
        "2^53 bytes",
    ),
    "a stage mark": (X + "%y = relu(%x) {stage = 4096}", "0 to 4095"),
    "experts": ("%x = input : f32[2, 99]\n%g, %s = route(%x) {top_k = 65, capacity = 2}", "1 to 64"),
    "Paddle's results": (
        paddle_op(listed("%{}", 2**16), types=listed("builtin.tensor<2xf32>", 2**16)),
        "65535 results",
    ),
    "Paddle's attributes": (paddle_op(attributes=listed("k{}:true", 2**16)), "65535 attributes"),
    "Paddle's regions": ('() = "my.if" () {} : () -> {\n' * 65 + "}\n" * 65, "at most 64 deep"),
}


@pytest.mark.parametrize("what", PROGRAMS)
def test_programs(cli, refuses, what):
    program, limit = PROGRAMS[what]
    assert limit in refuses("split", cli.write("p", program))


@pytest.mark.parametrize(
    ("flags", "status", "limit"),
    [
        (["--pp", 4097], 2, "1 to 4096"),
        (
            ["--pp", 2049, "--chunks", 2, "--schedule", "interleaved"],
            2,
            "chunks is 2, but must be from 1 to 1",
        ),
        (["--pp", 2049, "--schedule", "zbv"], 1, "at most 4096 stages"),
        (["--dp", 2**20 + 1], 2, "1048576"),
        (["--pp", 2, "--tp", 2, "--dp", 2**18 + 1], 2, "1 to 262144"),
        (["--micro-batches", 2**16 + 1], 2, "1 to 65536"),
        (["--micro-batches", 2**31], 2, "1 to 65536"),
        (["--pp", 10**30], 2, "1 to 4096"),
        (["--pp", 33, "--micro-batches", 2**16], 1, "2097152"),
        (["--pp", 4096, "--micro-batches", 513, "--schedule", "auto"], 1, "2097152"),
        (["--chunks", 65, "--schedule", "auto"], 1, "limit of 64"),
        (["--chunks", 65, "--schedule", "zbvpp", "--pp", 32, "--micro-batches", 1000], 1, "limit of 64"),
    ],
)
@pytest.mark.parametrize("command", [["schedule"], ["split", GPT]], ids=["schedule", "split"])
def test_layouts(refuses, command, flags, status, limit):
    assert limit in refuses(*command, *flags, status=status)


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        (["--threads", 1025], "1 to 1024 threads"),
        (["--threads", 2**40], "1 to 1024"),
        (["--steps", 10**30], "to 1000000000000"),
        (["--steps", 10**12 + 1], "1000000000000 steps"),
        (["--reshard-batch", 1025], "1 to 1024 chunks"),
        (["--dp", 4097], "takes 4096"),
        (["--dp", 2**20], "takes 4096"),
    ],
)
def test_runs(refuses, flags, limit):
    assert limit in refuses("run", GPT, "--data", "random", *flags, status=2)


@pytest.mark.parametrize("command", [["run", "--data", "random"], ["profile"]], ids=["run", "profile"])
def test_a_plan_too_large_for_any_machine(cli, refuses, command):
    program = cli.write("p", f"%x = input : f32[{2**44}]\n%y = relu(%x)\noutput(%y)")
    assert "TiB of memory, but" in refuses(*command, program)


@needs_cap
def test_ranks_as_threads_must_fit_together(cli, refuses):
    program = cli.write("p", f"%x = input : f32[{2**26}]\n%y = relu(%x)\noutput(%y)")
    message = refuses("run", program, "--dp", 4, "--data", "random", "--output", "/dev/null")
    assert "GiB of memory, but `ulimit -v` allows 953.7 MiB" in message


def test_the_side_of_a_product(cli, refuses):
    program = cli.write("p", f"%x = input : f32[1, {2**31}]\n%y = linear(%x, %x)\noutput(%y)")
    message = refuses("run", program, "--data", "random")
    assert "at most 2147483647 rows" in message or "GiB of memory, but" in message


@pytest.mark.parametrize(
    ("text", "limit"),
    [('{"a": ' + "[" * 1000 + "]" * 1000 + "}", "1000 deep"), ('{"forward": 1.1e30}', "limit of 1e+30")],
    ids=["nesting", "a figure"],
)
def test_costs(cli, refuses, text, limit):
    assert limit in refuses("schedule", "--costs", cli.write("costs", text))


@needs_cap
def test_json_that_does_not_fit_in_memory(cli):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**8, 10**8))

    cli.write("costs", "[" + "1," * 2 * 10**6 + "1]")
    assert "out of memory: the JSON of costs" in cli.refuses("schedule", "--costs", "costs", preexec_fn=cap)


@pytest.mark.parametrize("cell", ["4096F0", "0F65536", "32F65535"])
def test_written_schedules(cli, refuses, cell):
    message = refuses("schedule", "--schedule", cli.write("s.csv", cell))
    assert "at most 4096 stages, 65536 micro-batches, and 2097152" in message


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        (lambda plan: plan.update(micro_batches=2**16 + 1), "1 to 65536"),
        (lambda plan: plan.update(ranks=plan["ranks"] * 4097), "1 to 4096 ranks"),
        (lambda plan: plan.update(micro_batches=2**16, layout={"pp": 1, "stages": 33}), "2097152"),
        (lambda plan: plan["ranks"][0].update(peak_bytes=2**53), f"to {2**53 - 1}"),
    ],
)
def test_plans(cli, refuses, change, limit):
    plan = cli.json("schedule")
    change(plan)
    assert limit in refuses("verify", cli.write("plan", plan))


def test_the_header_of_token_ids(cli, refuses):
    ids = sparse(cli, "ids.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 2**16 + 1), 2**17)
    assert "limit of 64 KiB" in refuses("run", GPT, "--tokens", ids)


def test_the_shards_of_a_tensor(cli, refuses):
    folder = shutil.copytree(FIXTURES / "version-1" / "step-00000003", cli.folder / "c")
    index = json.loads((folder / "index.json").read_text())
    tensor = next(iter(index["tensors"].values()))
    tensor["shards"] = tensor["shards"][:1] * (2**14 + 1)
    cli.write("c/index.json", index)
    assert "at most 16384 shards" in refuses("run", MODEL, "--resume", "c")


def test_messages_of_per_rank_plans(cli, refuses):
    program = cli.write("p", X + "send(%x) {to = 1}\n" * (2**12 + 1))
    message = refuses("split", program, "--stage", 0, "--pp", 2, "--micro-batches", 2**13)
    assert "limit of 33554432 messages" in message


def test_the_header_of_safetensors(cli, refuses):
    weights = sparse(cli, "w", struct.pack("<Q", 10**8 + 1) + b"{", 2 * 10**8)
    assert "limit of 100 MB" in refuses("run", GPT, "--data", "random", "--weights", weights)
