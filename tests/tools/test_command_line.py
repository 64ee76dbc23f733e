"""Usage, exit statuses, and outputs that cannot be written."""

import re
import resource
import subprocess

import pytest
from harness import PROGRAM, ROOT

GPT = ROOT / "examples" / "gpt.pir"


def test_version_and_help(cli):
    assert re.fullmatch(r"pipesplit \d+\.\d+\.\d+\n", cli("--version").stdout)
    commands = re.findall(r"^  (\w+) ", cli("--help").stdout, re.MULTILINE)
    assert {"split", "verify", "opt"} <= set(commands)
    for command in commands:
        assert cli(command, "--help").stdout.startswith(f"usage: pipesplit {command} ")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["splat"], "no command 'splat'"),
        (["split"], "an argument is missing"),
        (["split", GPT, GPT], "unexpected argument"),
        (["split", GPT, "--ppp", 2], "no flag --ppp"),
        (["split", GPT, "--pp"], "needs a value"),
        (["split", GPT, "--pp", 0], "1 or more"),
        (["split", GPT, "--pp", "2x"], "whole number"),
        (["split", GPT, "--pp", 10**30], "too large"),
        (["split", GPT, "--pp", 5000], "from 1 to 4096"),
        (["split", GPT, "--micro-batches", -1], "1 or more"),
        (["split", GPT, "--schedule", "fastest"], "1f1b"),
        (["split", GPT, "--memory-limit", "lots"], "512MiB"),
        (["split", GPT, "--pp", 2, "--stage", 2], "no stage 2"),
        (["opt", GPT, "--passes", "inline"], "differentiate"),
    ],
)
def test_wrong_usage_ends_with_2(cli, arguments, cause):
    assert cause in cli.refuses(*arguments, status=2)


@pytest.mark.parametrize(
    ("path", "cause"), [("no.pir", "No such file"), (".", "directory"), ("/dev/zero", "NUL")]
)
def test_an_unreadable_program_is_named(cli, path, cause):
    message = cli.refuses("split", path)
    assert path in message and cause in message


def test_a_full_disk_leaves_the_old_plan(cli):
    plan = cli.write("plan.json", "the old plan")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # noqa: E731
    assert "cannot write plan.json" in cli.refuses("split", GPT, "-o", "plan.json", preexec_fn=limit)
    assert plan.read_text() == "the old plan" and list(cli.folder.iterdir()) == [plan]


def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, "split", GPT], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr


def test_a_link_to_the_output_stays_a_link(cli):
    target = cli.write("target.json", "")
    (cli.folder / "link.json").symlink_to(target)
    cli("split", GPT, "-o", "link.json")
    assert (cli.folder / "link.json").is_symlink() and "pipesplit-plan" in target.read_text()


@pytest.mark.parametrize("command", ["split", "opt", "profile", "show"])
def test_an_output_never_overwrites_the_input(cli, command):
    program = cli.write("p.pir", GPT.read_text())
    assert "would overwrite" in cli.refuses(command, "p.pir", "-o", "./p.pir", status=2)
    assert program.read_text() == GPT.read_text()


@pytest.mark.parametrize("text", ["", "# only a comment\n"])
def test_an_empty_program_is_pointed_out(cli, text):
    cli.write("p.pir", text)
    assert cli("opt", "p.pir").stderr == "p.pir: warning: the program is empty\n"
    assert cli("opt", cli.write("q.pir", text + "my.op\n")).stderr == ""
