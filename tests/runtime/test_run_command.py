"""The `run` command's flags and messages, and what it leaves behind when it fails."""

import json
import os
import pty
import re
import resource
import signal
import subprocess

import numpy as np
import pytest
from harness import PROGRAM
from safetensors.numpy import save
from test_run_files import DATA, LINEAR

WRITES = ["--save", "w", "--output", "o", "--trace", "t"]


@pytest.fixture
def run(cli):
    program = LINEAR.replace("minimize", "output(%out)\nminimize")
    return ["run", cli.write("p.pir", program), "--pp", 2, "--data", "random"]


def test_json_lines_and_progress(cli, run):
    done = cli(*run, "--steps", 3, "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["step"] for line in lines] == [1, 2, 3] and all(line["seconds"] > 0 for line in lines)
    assert max(len(f"{line['loss']!r}".lstrip("0.")) for line in lines) == 9
    peak = max(rank["peak_bytes"] for rank in cli.json("split", *run[1:4])["ranks"])
    first, *progress = done.stderr.splitlines()
    assert f"25 parameters; peak_bytes {peak} " in first and "workspace" in first
    assert re.match(rf"step 3/3  loss {lines[2]['loss']:.4f} .* samples/s", progress[-1])
    assert "\033" not in done.stderr
    assert len(cli.losses(*run[1:])) == 1 and cli(*run).stdout == ""


def test_progress_is_rewritten_on_a_terminal(cli, run):
    ours, theirs = pty.openpty()
    subprocess.run([PROGRAM, *map(str, run), "--steps", "2"], stderr=theirs, check=True, timeout=60)
    os.close(theirs)
    shown = b""
    while not re.search(rb"step 2/2.*\n", shown):
        shown += os.read(ours, 4096)
    os.close(ours)
    assert re.search(rb"\rstep 1/2[^\n]*\033\[K\rstep 2/2[^\n]*\r\n$", shown)


def test_a_plan_runs_as_its_program_does_also_from_a_pipe(cli, run):
    expected = cli.losses(*run[1:])
    plan = cli("split", *run[1:4]).stdout
    assert cli.losses(cli.write("plan", plan), "--data", "random") == expected
    for text in (plan, LINEAR):
        piped = cli("run", "/dev/stdin", "--data", "random", "--json", input=text).stdout
        assert [json.loads(piped)["loss"]] == expected
    assert "has its layout" in cli.refuses("run", "plan", "--pp", 2, status=2)


def test_a_plan_is_proved_before_it_runs(cli, run):
    plan = cli.json("split", *run[1:4])
    jobs = plan["ranks"][0]["jobs"]
    plan["ranks"][0]["jobs"] = [job for job in jobs if job["type"] != "forward"]
    assert "step 1" not in cli.refuses("run", cli.write("plan", plan), "--data", "random")
    cli.write("jobs", cli("schedule", "--pp", 2).stdout)
    assert "program" in cli.refuses("run", "jobs")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--steps", -1], "--steps takes"),
        (["--steps", 10**15], "steps"),
        (["--threads", 10**6], "threads"),
        (["--timeout", 0], "--timeout takes"),
        (["--transport", "pigeon"], "pigeon"),
        (["--device", "abacus"], "no device"),
        (
            ["--device", "cuda", "--transport", "hccl"],
            "carries Ascend memory only; with --device cuda, use nccl",
        ),
        (["--device", "CUDA", "--transport", "mpi"], "carries host memory only"),
        (["--transport", "nccl"], "with --device cpu, use mpi"),
        (["--every", 2], "need --checkpoint"),
        (["--save", "x", "--output", "x"], "the same file"),
        (["--save", "./p.pir"], "would overwrite"),
        (["p.pir"], "unexpected argument"),
    ],
)
def test_wrong_usage(cli, run, flags, cause):
    assert cause in cli.refuses(*run, *flags, status=2)


def test_missing_sources(cli, run):
    assert "give --data FILE, --tokens FILE or --data random" in cli.refuses(*run[:2], status=2)
    assert "uses no %tokens" in cli.refuses(*run[:2], "--tokens", "p.pir")
    for flag in ("--data", "--weights", "--tokens"):
        assert "cannot read absent" in cli.refuses(*run, flag, "absent")
    assert "add output(...)" in cli.refuses(
        "run", cli.write("q.pir", LINEAR), "--data", "random", "--output", "o"
    )


@pytest.mark.parametrize("flag", ["--save", "--output", "--trace", "--checkpoint"])
def test_unwritable_files_are_refused_before_training(cli, run, flag):
    for path in ("p.pir/below", *([] if flag == "--checkpoint" else ["absent/file", "."])):
        done = cli(*run, flag, path, "--json", status=1)
        assert done.stdout == "" and re.search("error: .*cannot (write|make)", done.stderr)


def test_outputs_too_large_for_the_disk_are_refused_before_training(cli, run):
    assert "of space left" in cli.refuses(*run, "--steps", 10**12, "--micro-batches", 16, "--output", "o")


@pytest.mark.parametrize("flag", ["--save", "--output", "--trace"])
def test_a_full_disk_leaves_the_old_file(cli, run, flag):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    cli.write("old", "as it was")
    assert "cannot write old" in cli.refuses(*run, "--steps", 20, flag, "old", preexec_fn=limit)
    assert (
        sorted(os.listdir(cli.folder)) == ["old", "p.pir"] and (cli.folder / "old").read_text() == "as it was"
    )
    assert "No space left" in cli.refuses(*run, flag, "/dev/full")


def test_a_loss_that_is_not_finite_stops_the_run(cli, run):
    x = DATA["x"].copy()
    x[4, 0] = np.nan
    message = cli.refuses(*run[:4], "--data", cli.write("d", save({**DATA, "x": x})), "--steps", 9, *WRITES)
    assert re.search("error: .*step 3", message) and sorted(os.listdir(cli.folder)) == ["d", "p.pir"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_stopping_leaves_no_file(cli, run, stop):
    command = [PROGRAM, *map(str, run), "--steps", "1000000", "--json", *WRITES]
    with subprocess.Popen(
        command,
        cwd=cli.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        if stop == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(stop)
            process.stdout.read()
        assert b"error: " in process.stderr.read()
    assert process.returncode == 1 and os.listdir(cli.folder) == ["p.pir"]


def test_a_killed_run_leaves_no_file(cli, run):
    try:
        os.close(os.open(cli.folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no files without a name")
    command = [PROGRAM, *map(str, run), "--steps", "1000000", "--json", *WRITES]
    with subprocess.Popen(command, cwd=cli.folder, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
    assert os.listdir(cli.folder) == ["p.pir"]


@pytest.mark.parametrize("output", ["--json", "--trace=/dev/stdout", "--trace=fifo", "--save=fifo"])
def test_an_output_that_nobody_reads_ends_with_the_timeout(cli, run, output):
    os.mkfifo(cli.folder / "fifo")
    command = [PROGRAM, *map(str, run), "--steps", "1000000", "--timeout", "0.5", output]
    with subprocess.Popen(command, cwd=cli.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(timeout=120) == 1
        finally:
            process.kill()
        assert b"error: timed out after 0.5 s" in process.stderr.read()


def test_a_slow_reader_gets_all_of_a_pipe(cli, run):
    trace = json.loads(cli(*run, "--steps", 500, "--trace", "/dev/stdout").stdout)
    assert trace["traceEvents"][-1]["args"]["step"] == 500


@pytest.mark.parametrize(
    ("module", "symbol", "flags"),
    [
        ("cuda", "pipesplit_cuda_device", ["--device", "cuda"]),
        ("mpi", "pipesplit_mpi", ["--transport", "mpi"]),
    ],
)
@pytest.mark.parametrize(
    ("version", "origin"),
    [("", "an earlier build"), ('char pipesplit_module_version[] = "0.0.1";', "pipesplit 0.0.1")],
)
def test_a_stale_module_is_refused(cli, run, module, symbol, flags, version, origin):
    source = cli.write("stale.c", f"void *{symbol}[64]; {version}")
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", cli.folder / f"pipesplit-{module}.so"], check=True
    )
    message = cli.refuses(*run, *flags, env=os.environ | {"PIPESPLIT_MODULE_PATH": str(cli.folder)})
    assert f"pipesplit-{module}.so is from {origin}, but this is pipesplit" in message
