"""Running the GPU modules on the stand-in of tests/stand_in."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD

STAND_IN = BUILD / "stand-in"
CHECKS = BUILD / "tests" / "gpu"


def stand_in(module="cuda", **settings):
    """An environment that leads to the stand-in; the test is skipped where that is not built."""
    if not (STAND_IN / ("libhccl.so" if module == "hccl" else f"pipesplit-{module}.so")).exists():
        pytest.skip(f"no stand-in for {module}: it needs `tools/dev build --all`, and for CUDA the toolkit")
    modules = BUILD if module == "hccl" else STAND_IN
    paths = {"PIPESPLIT_MODULE_PATH": modules, "LD_LIBRARY_PATH": STAND_IN}
    return {**os.environ, **{name: str(value) for name, value in {**paths, **settings}.items()}}


def execute(command, env):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=300)
    assert "Sanitizer" not in done.stderr and "runtime error:" not in done.stderr, done.stderr
    return done


def execute_ranks(count, command, env, variables=("RANK", "LOCAL_RANK", "WORLD_SIZE")):
    """One process a rank, as a launcher would start them. Settings in `env` win."""
    with tempfile.TemporaryDirectory() as store, ThreadPoolExecutor(count) as pool:

        def start(rank):
            place = dict(zip(variables, map(str, (rank, rank, count)), strict=True))
            return execute(command, {**place, "PIPESPLIT_STORE": store, **env})

        return list(pool.map(start, range(count)))
