"""Running ranks as threads, or as processes that talk only within this host."""

import os
import shutil
import signal
import subprocess
import tempfile
import time

import pytest
from harness import BUILD

CHECKS = BUILD / "tests" / "comm"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
# Beside other tests, an Open MPI that yields loses a time slice to them at each poll.
MPIRUN += ["--mca", "mpi_yield_when_idle", "0"]
ON_THIS_HOST = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
ENVIRONMENT = {**os.environ, "PIPESPLIT_MODULE_PATH": str(BUILD)}
# Open MPI leaks, in plugins that it has unloaded by the time that leaks are listed.
MPI_ENVIRONMENT = {**ENVIRONMENT, "LSAN_OPTIONS": "detect_leaks=0"}


def need_mpi():
    if not shutil.which("mpirun") or not (BUILD / "pipesplit-mpi.so").exists():
        pytest.skip("MPI is not installed, or the build has no module for it")


def mpirun(ranks):
    need_mpi()
    return [*MPIRUN, *ON_THIS_HOST, "-n", ranks]


def heed_ctrl_c():
    """A shell's background jobs inherit an ignored SIGINT, which pipesplit respects."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(command, folder=None, env=MPI_ENVIRONMENT, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [*map(str, command)], cwd=folder, env=env, preexec_fn=heed_ctrl_c, **pipes, **options
    )


def finish(process, succeeds=True):
    """Its output and its errors. One that hangs fails the test."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.terminate()
    assert "Sanitizer" not in errors and "runtime error:" not in errors, errors
    assert (process.returncode == 0) == succeeds, f"{process.args} ended with {process.returncode}:\n{errors}"
    return output, errors


def run_over_sockets(ranks, command, succeeds, folder):
    with tempfile.TemporaryDirectory() as store:
        shared = ENVIRONMENT | {"PIPESPLIT_STORE": store, "WORLD_SIZE": str(ranks)}
        processes = [start(command, folder, shared | {"RANK": str(r)}) for r in range(ranks)]
        return ["".join(parts) for parts in zip(*(finish(p, succeeds) for p in processes), strict=True)]


def run_ranks(transport, ranks, *command, succeeds=True, folder=None):
    if transport == "sockets":
        return run_over_sockets(ranks, command, succeeds, folder)
    if transport == "threads":
        return finish(start(command, folder, ENVIRONMENT), succeeds)
    return finish(start([*mpirun(ranks), *command], folder), succeeds)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
