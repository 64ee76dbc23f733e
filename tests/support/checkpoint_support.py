"""Reading and writing checkpoints from their description alone, and starting runs on each transport."""

import itertools
import json
import os
import subprocess

import numpy as np
import xxhash
from gpu_harness import stand_in
from harness import PROGRAM, ROOT
from mpi_harness import mpirun
from safetensors.numpy import load_file, save_file

FIXTURES = ROOT / "tests" / "checkpoint"
MODEL = FIXTURES / "model.pir"


def run_on(cli, transport, ranks, *arguments, status=0):
    """`pipesplit run`, with one process for each rank unless the transport is threads."""
    if transport == "threads":
        return cli("run", *arguments, status=status)
    env = stand_in("nccl") if transport == "nccl" else dict(os.environ)
    env["ASAN_OPTIONS"] = "detect_leaks=0"  # Open MPI leaks
    flags = ["--transport", transport, "--device", "cuda" if transport == "nccl" else "cpu"]
    command = list(map(str, [*mpirun(ranks), PROGRAM, "run", *arguments, *flags]))
    done = subprocess.run(
        command, cwd=cli.folder, env=env, capture_output=True, errors="replace", timeout=300
    )
    assert done.returncode == status and "Sanitizer" not in done.stderr, done.stderr
    return done


def newest(shelf):
    return max(shelf.glob("step-????????"))


def index_of(folder):
    return json.loads((folder / "index.json").read_text())


def checksum_of(index):
    lines = [f"step {index['step']} {index['seed']}"]
    lines += [f"input {name} {rows}" for name, rows in index["data_position"].items()]
    lines += [
        " ".join([entry["kind"], name, shard["file"], shard["checksum"], *map(str, shard["offset"])])
        for name, entry in index["tensors"].items()
        for shard in entry["shards"]
    ]
    return f"{sum(xxhash.xxh3_64_intdigest(line.encode()) for line in lines) % 2**64:016x}"


def tensors_of(folder):
    """The bytes of each whole tensor. Each element must be stored exactly once, and each checksum hold."""
    index = index_of(folder)
    assert index["checksum"] == checksum_of(index)
    files = {name: load_file(folder / name) for name in index["files"]}
    tensors = {}
    for name, entry in index["tensors"].items():
        whole, times = np.zeros(entry["shape"], np.float32), np.zeros(entry["shape"], int)
        for shard in entry["shards"]:
            part = files[shard["file"]].pop(name)
            assert xxhash.xxh3_64_hexdigest(part.tobytes()) == shard["checksum"]
            place = tuple(
                slice(at, at + size) for at, size in zip(shard["offset"], shard["shape"], strict=True)
            )
            whole[place] = part
            times[place] += 1
        assert (times == 1).all()
        tensors[name] = whole.tobytes()
    assert not any(files.values())
    return tensors


def random_boxes(random, shape):
    """A grid with uneven cuts along any axes, as (offset, shape) pairs."""
    edges = [
        [0, *sorted(random.sample(range(1, size), min(size - 1, random.randrange(3)))), size]
        for size in shape
    ]
    cells = itertools.product(*(itertools.pairwise(along) for along in edges))
    return [([start for start, _ in cell], [end - start for start, end in cell]) for cell in cells]


def write_scrambled(random, like, folder):
    """Writes the tensors that `like` lists, with random bits, cut at random. Returns their bytes."""
    index, files = index_of(like), {}
    for name, entry in index["tensors"].items():
        entry["shards"] = []
        boxes = random_boxes(random, entry["shape"])
        for number, (offset, shape) in zip(random.sample(range(9), len(boxes)), boxes, strict=True):
            part = np.frombuffer(random.randbytes(4 * int(np.prod(shape))), np.float32).reshape(shape)
            file, checksum = f"{number}.safetensors", xxhash.xxh3_64_hexdigest(part.tobytes())
            files.setdefault(file, {})[name] = part
            entry["shards"].append({"file": file, "offset": offset, "shape": shape, "checksum": checksum})
    folder.mkdir()
    for file, tensors in files.items():
        save_file(tensors, folder / file)
    index["files"] = {file: {"bytes": (folder / file).stat().st_size} for file in files}
    index["checksum"] = checksum_of(index)
    (folder / "index.json").write_text(json.dumps(index))
    return tensors_of(folder)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
