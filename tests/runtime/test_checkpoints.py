"""Saving and resuming, through crashes and damage."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from checkpoint_support import FIXTURES, MODEL, index_of, newest, run_on, snapshot, tensors_of
from harness import PROGRAM, THOROUGH
from mpi_harness import run_ranks
from safetensors.numpy import load_file, save_file

TRAIN = [MODEL, "--data", "random", "--micro-batches", 4]


def steps_on(shelf):
    return sorted(path.name.removeprefix("step-").lstrip("0") for path in shelf.iterdir())


def start(cli, *arguments):
    command = [PROGRAM, "run", *map(str, arguments), "--steps", "100000000", "--json"]
    return subprocess.Popen(
        command, cwd=cli.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(
    ("before", "transport", "after"),
    [
        (["--pp", 4], "threads", ["--pp", 1]),
        (["--pp", 1], "threads", ["--pp", 2, "--schedule", "zbv", "--chunks", 2]),
        (["--pp", 2, "--schedule", "interleaved", "--chunks", 2], "mpi", ["--pp", 3, "--schedule", "zbh1"]),
    ],
)
def test_resuming_gives_the_bytes_of_a_straight_run(cli, before, transport, after):
    np.save(cli.folder / "ids.npy", np.random.default_rng(0).integers(0, 11, 77))
    common = [MODEL, "--tokens", "ids.npy", "--micro-batches", 4]
    straight = cli.losses(*common, "--seed", 9, "--steps", 6, "--save", "straight")
    cli("run", *common, *before, "--seed", 9, "--steps", 3, "--checkpoint", "c")
    done = run_on(
        cli,
        transport,
        after[1],
        *common,
        *after,
        "--steps",
        6,
        "--resume",
        "c",
        "--save",
        "resumed",
        "--json",
        "--checkpoint",
        "c",
    )
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["step"], line["loss"]) for line in lines] == list(enumerate(straight, 1))[3:]
    assert (cli.folder / "resumed").read_bytes() == (cli.folder / "straight").read_bytes()
    assert (
        tensors_of(newest(cli.folder / "c"))["table"] == load_file(cli.folder / "straight")["table"].tobytes()
    )


def test_momentum_is_resumed(cli):
    program = cli.write("p.pir", MODEL.read_text().replace('"adamw"', '"sgd", momentum = 0.9'))
    straight = cli.losses(program, *TRAIN[1:], "--steps", 4, "--checkpoint", "c", "--every", 2)
    assert (
        cli.losses(program, *TRAIN[1:], "--steps", 4, "--pp", 4, "--resume", "c/step-00000002")
        == straight[2:]
    )


def test_training_goes_on_across_a_change_of_mesh(cli):
    straight = cli.losses(*TRAIN, "--steps", 6)
    cli("run", *TRAIN, "--tp", 3, "--pp", 2, "--steps", 3, "--checkpoint", "c")
    mesh = ["--micro-batches", 2, "--dp", 2, "--tp", 2, "--shard-optimizer"]
    np.testing.assert_allclose(
        cli.losses(*TRAIN, *mesh, "--steps", 6, "--resume", "c"), straight[3:], atol=1e-5
    )


def test_data_goes_on_where_it_stopped_when_the_batch_changes(cli):
    program = "%tokens = input : u8[ROWS, 1]\noutput(%tokens)\n"
    text = ["--tokens", cli.write("t", "abcdefghijklmnopqrstuvwxyz")]
    cli(
        "run",
        cli.write("p", program.replace("ROWS", "2")),
        *text,
        "--steps",
        2,
        "--micro-batches",
        3,
        "--checkpoint",
        "c",
    )
    cli(
        "run",
        cli.write("p", program.replace("ROWS", "1")),
        *text,
        "--steps",
        4,
        "--dp",
        2,
        "--resume",
        "c",
        "--output",
        "o",
    )
    assert load_file(cli.folder / "o")["tokens"].tobytes() == b"mnop"


def test_the_index_names_the_programs_tensors_once(cli):
    cli("run", *TRAIN, "--pp", 4, "--dp", 2, "--steps", 2, "--seed", 2**63 - 1, "--checkpoint", "a/b/c")
    folder = newest(cli.folder / "a/b/c")
    trained = ["table", "up.w", "up.b", "down.w", "gain"]
    names = {
        "frozen",
        "unused",
        *(name + ending for name in trained for ending in ("", "@mean", "@variance")),
    }
    assert tensors_of(folder).keys() == names
    index = index_of(folder)
    assert (index["version"], index["step"], index["seed"]) == (1, 2, str(2**63 - 1))
    assert index["data_position"] == {"labels": 32, "tokens": 32} and "stage" not in json.dumps(index)


def test_every_and_keep(cli):
    cli("run", *TRAIN, "--steps", 7, "--checkpoint", "c", "--every", 3)
    assert steps_on(cli.folder / "c") == ["3", "6", "7"]
    cli.write("c/step-00000003/notes.txt", "mine")
    cli("run", *TRAIN, "--steps", 10, "--checkpoint", "c", "--every", 3, "--keep", 2, "--resume", "c")
    assert steps_on(cli.folder / "c") == ["10", "3.removing", "9"]
    assert os.listdir(cli.folder / "c/step-00000003.removing") == ["notes.txt"]


def test_replicas_with_nothing_to_write_keep_up(cli):
    cli("run", *TRAIN, "--dp", 12, "--steps", 30, "--checkpoint", "c", "--every", 1, "--keep", 1)
    assert list(index_of(cli.folder / "c/step-00000030")["files"]) == ["rank-00000.safetensors"]


def test_weights_from_a_checkpoint_start_a_new_run(cli):
    cli("run", *TRAIN, "--pp", 2, "--steps", 2, "--checkpoint", "c", "--save", "w")
    expected = cli.losses(*TRAIN, "--steps", 2, "--weights", "w")
    for path in ("c", "c/step-00000002", "c/step-00000002/index.json"):
        assert cli.losses(*TRAIN, "--pp", 3, "--steps", 2, "--weights", path) == expected


def test_sigterm_saves_and_exits(cli):
    with start(cli, *TRAIN, "--pp", 2, "--checkpoint", "c", "--save", "w") as process:
        lines = [process.stdout.readline()]
        assert "another run is writing" in cli.refuses("run", *TRAIN, "--checkpoint", "c")
        process.send_signal(signal.SIGTERM)
        step = json.loads((lines + process.stdout.readlines())[-1])["step"]
        assert f"stopped after step {step} " in process.stderr.read()
    assert (
        process.returncode == 1  # --save was not written
        and steps_on(cli.folder / "c") == [str(step)]
        and os.listdir(cli.folder) == ["c"]
    )
    cli("run", *TRAIN, "--steps", step, "--checkpoint", "straight")
    assert tensors_of(newest(cli.folder / "c")) == tensors_of(newest(cli.folder / "straight"))


def test_kills_while_saving_leave_a_whole_checkpoint(cli):
    """Saving is nearly all that these runs do, and each starts from what the last one left."""
    chance = random.Random(0)
    flags = ["--checkpoint", "c", "--resume", "c", "--every", 1, "--keep", 1]
    cli("run", *TRAIN, "--checkpoint", "c")
    step = drafts = 0
    for _ in range(200 if THOROUGH else 20):
        with start(cli, *TRAIN, "--pp", chance.randint(1, 4), *flags) as process:
            line = process.stdout.readline()
            time.sleep(chance.uniform(0, 0.02))
            process.kill()
            assert line and json.loads(line)["step"] > step, process.stderr.read()
        for folder in (cli.folder / "c").glob("step-????????"):
            tensors_of(folder)
        step = index_of(newest(cli.folder / "c"))["step"]
        drafts += any((cli.folder / "c").glob("*.*"))
    print(f"{drafts} kills left a checkpoint half written or half removed")
    cli("run", *TRAIN, *flags, "--steps", step + 1)
    cli("run", *TRAIN, "--steps", step + 1, "--checkpoint", "straight")
    assert steps_on(cli.folder / "c") == [str(step + 1)]
    assert tensors_of(newest(cli.folder / "c")) == tensors_of(newest(cli.folder / "straight"))


@pytest.mark.parametrize("limit", [100, 1500, 3000], ids=["in a header", "in a shard", "in the index"])
def test_a_full_disk_leaves_the_earlier_checkpoint(cli, limit):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    cli("run", *TRAIN, "--checkpoint", "c")
    (cli.folder / "d").mkdir()
    before = snapshot(cli.folder)
    layout = ["--pp", 4, "--tp", 3]
    flags = ["--resume", "c", "--checkpoint", "c", "--keep", 1, "--steps", 2]
    assert "cannot write c/step-00000002" in cli.refuses(
        "run", *TRAIN, *layout, *flags, preexec_fn=limit_files
    )
    assert "cannot write d/" in cli.refuses("reshard", "c", "d", *layout, preexec_fn=limit_files)
    assert snapshot(cli.folder) == before


def edit_index(change):
    def edit(folder):
        index = index_of(folder)
        change(index)
        (folder / "index.json").write_text(json.dumps(index))

    return edit


def edit_shard(change):
    return lambda folder: (folder / SHARD).write_bytes(change((folder / SHARD).read_bytes()))


def gain(index):
    return index["tensors"]["gain"]


SHARD = "rank-00001.safetensors"
DAMAGE = {
    f"{SHARD}: No such file": lambda folder: (folder / SHARD).unlink(),
    f"{SHARD} is cut short": edit_shard(lambda old: old[:-1]),
    f"{SHARD} has been altered: it has": edit_shard(lambda old: old + b"\0"),
    f"{SHARD} has been altered: the checksum of up.w@variance": edit_shard(lambda old: old[:-1] + b"\x55"),
    f"{SHARD} has been altered: it does not hold up.b": edit_shard(
        lambda old: old.replace(b'"up.b"', b'"up.c"')
    ),
    "index.json: No such file": lambda folder: (folder / "index.json").unlink(),
    "not valid JSON": lambda folder: os.truncate(folder / "index.json", 300),
    "format version 2": edit_index(lambda index: index.update(version=2, tensors=None)),
    "not the index of a pipesplit checkpoint": edit_index(lambda index: index.pop("format")),
    '"seed" must be a 64-bit number': edit_index(lambda index: index.update(seed="-1")),
    "beside its index": edit_index(lambda index: index["files"].update({"../x": {"bytes": 1}})),
    "leave out 6 of its elements": edit_index(lambda index: gain(index)["shards"].clear()),
    "gain overlaps another": edit_index(lambda index: gain(index)["shards"].append(gain(index)["shards"][0])),
    "does not lie within gain": edit_index(lambda index: gain(index)["shards"][0].update(offset=[1])),
    "this index has been altered": edit_index(lambda index: index.update(step=2)),
    "unknown type": edit_index(lambda index: gain(index).update(type="f33")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_and_changes_nothing(cli, cause):
    shutil.copytree(FIXTURES / "version-1", cli.folder / "c")
    DAMAGE[cause](newest(cli.folder / "c"))
    before = snapshot(cli.folder)
    flags = [
        "--pp",
        2,
        "--steps",
        5,
        "--resume",
        "c",
        "--checkpoint",
        "c",
        "--keep",
        1,
        "--save",
        "w",
        "--json",
    ]
    done = cli("run", *TRAIN, *flags, status=1)
    assert cause in done.stderr and not done.stdout
    assert cause in cli.refuses("reshard", "c", "all.safetensors", "--optimizer-state")
    assert snapshot(cli.folder) == before


@pytest.mark.parametrize("cause", list(DAMAGE)[1:4:2])
def test_every_process_names_the_damage(cli, cause):
    shutil.copytree(FIXTURES / "version-1", cli.folder / "c")
    DAMAGE[cause](newest(cli.folder / "c"))
    done = run_on(cli, "mpi", 3, *TRAIN, "--pp", 3, "--steps", 5, "--resume", "c", status=1)
    assert done.stderr.count(cause) == 3, done.stderr


def test_every_process_names_a_shard_that_one_lacks(cli):
    for copy in ("whole", "lacking"):
        shutil.copytree(FIXTURES / "version-1", cli.folder / copy)
    (newest(cli.folder / "lacking") / SHARD).unlink()
    command = [PROGRAM, "run", *TRAIN, "--pp", 3, "--steps", 5, "--transport", "mpi", "--resume"]
    apart = [*command, "whole", ":", "-n", 1, *command, "lacking"]
    _, errors = run_ranks("mpi", 2, *apart, succeeds=False, folder=cli.folder)
    assert errors.count(f"{SHARD}: No such file") == 3 and errors.count("rank 2 failed") == 2, errors


def test_a_stale_draft_with_a_hidden_file_is_taken_over(cli):
    for shelf in ("c", "d"):
        for step in ("00000001", 2**63 - 1):
            (cli.folder / shelf / f"step-{step}.partial").mkdir(parents=True)
            cli.write(f"{shelf}/step-{step}.partial/.DS_Store", "theirs")
            cli.write(f"{shelf}/step-{step}.partial/rank-00000.safetensors", "half")
    cli("run", *TRAIN, "--checkpoint", "c")
    cli("reshard", "c", "d", "--pp", 2)
    assert tensors_of(newest(cli.folder / "c")) == tensors_of(newest(cli.folder / "d"))
    assert (newest(cli.folder / "c") / ".DS_Store").read_text() == "theirs"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("%gain", "%scale", "has no parameter scale"),
        ("f32[3]", "f32[4]", "holds unused as f32[3], but in the program it is f32[4]"),
        ("%unused", "# ", "holds the parameter unused, which the program does not have"),
        ('"adamw"', '"sgd"', "holds the optimizer state down.w@mean"),
        ("trainable = false", "trainable = true", "has no optimizer state frozen@mean"),
    ],
)
def test_another_program_is_refused(cli, old, new, cause):
    program = cli.write("p.pir", MODEL.read_text().replace(old, new))
    assert cause in cli.refuses("run", program, *TRAIN[1:], "--steps", 5, "--resume", FIXTURES / "version-1")


def test_flags_that_would_lose_work_are_refused(cli):
    cli("run", *TRAIN, "--steps", 2, "--every", 1, "--seed", 4, "--checkpoint", "c")
    (cli.folder / "empty").mkdir()
    for flags, cause in [
        (["--checkpoint", "c"], "already holds a checkpoint of step 2"),
        (["--checkpoint", "c", "--resume", "c/step-00000001"], "already holds a checkpoint of step 2"),
        (["--checkpoint", "c/step-00000001"], "is itself one checkpoint"),
        (["--resume", "c", "--steps", 1], "past --steps 1"),
        (["--resume", "c", "--seed", 5], "the seed 4, not 5"),
        (["--resume", "empty"], "is no checkpoint"),
        (["--resume", "absent"], "No such file"),
    ]:
        assert cause in cli.refuses("run", *TRAIN, *flags)


def test_swapped_offsets_are_refused(cli):
    def swap(index):
        first, second = index["tensors"]["up.w"]["shards"]
        first["offset"], second["offset"] = second["offset"], first["offset"]

    cli("run", *TRAIN, "--tp", 2, "--checkpoint", "c")
    edit_index(swap)(newest(cli.folder / "c"))
    assert "this index has been altered" in cli.refuses("run", *TRAIN, "--resume", "c")


def test_a_ruined_update_leaves_the_last_good_checkpoint(cli):
    """The loss stays finite: %w is 0.5, then 0, where its gradient is NaN. The mask is saved as it is."""
    program = cli.write(
        "p.pir",
        """%x = input : f32[4]
        %w = param : f32[4]
        %mask = param {trainable = false} : f32[1]
        %h = div(%x, %w)
        %t = tanh(%h)
        %z = scale(%t) {by = 0.0}
        %both = add(%w, %z)
        %loss = sum(%both)
        minimize(%loss) {optimizer = "sgd", lr = 0.5}
        """,
    )
    save_file({"w": np.ones(4, np.float32), "mask": np.float32([-np.inf])}, cli.folder / "w")
    flags = ["--weights", "w", "--steps", 6, "--checkpoint", "c", "--every", 1, "--keep", 1]
    assert "w is not finite after step 3" in cli.refuses("run", program, "--data", "random", *flags)
    assert steps_on(cli.folder / "c") == ["2"]


def test_another_runs_checkpoints_are_left_alone(cli):
    cli("run", *TRAIN, "--steps", 3, "--checkpoint", "c")
    cli("run", *TRAIN, "--steps", 3, "--checkpoint", "o", "--seed", 7)
    before = snapshot(cli.folder)
    for steps in (3, 4):
        flags = ["--resume", "c", "--checkpoint", "o", "--keep", 1, "--steps", steps]
        assert "o already holds a checkpoint of step 3" in cli.refuses("run", *TRAIN, *flags)
    assert snapshot(cli.folder) == before


def test_no_file_is_written_inside_a_checkpoint(cli):
    cli("run", *TRAIN, "--checkpoint", "c")
    step = "c/step-00000001"
    (cli.folder / "link").symlink_to(f"{step}/index.json")
    for flags in [
        ["--resume", "c", "--save", f"{step}/rank-00000.safetensors"],
        ["--resume", f"{step}/index.json", "--save", f"c/../{step}/program.pir"],
        ["--weights", step, "--trace", "link"],
        ["--checkpoint", "new/", "--save", "./new/step-00000001/index.json"],
    ]:
        assert "inside a checkpoint" in cli.refuses("run", *TRAIN, *flags, status=2)
    cli("run", *TRAIN, "--resume", "c", "--checkpoint", "c", "--save", "c/step-1.safetensors")


def test_a_version_1_checkpoint_and_plan_still_train(cli):
    """Both were written by the first release. Never write them again."""
    flags = ["--data", "random", "--steps", 6]
    straight = cli.losses(*TRAIN, *flags, "--seed", 7)
    resumed = cli.losses(FIXTURES / "plan-version-1.json", *flags, "--resume", FIXTURES / "version-1")
    np.testing.assert_allclose(resumed, straight[3:], atol=1e-5)
