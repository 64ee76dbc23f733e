"""Starting commands and ranks on this host's GPUs, within a deadline."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import PROGRAM


class Failure(Exception):
    pass


def require(condition, problem):
    if not condition:
        raise Failure(problem)


class Process:
    """Its output goes to files, so that it never waits for a reader."""

    def __init__(self, command, folder, settings):
        self.output, self.errors = folder / "output", folder / "errors"
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.child = subprocess.Popen(
                [*map(str, command)],
                stdout=output,
                stderr=errors,
                env={**os.environ, **settings},
                start_new_session=True,
            )

    def kill(self):
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()

    def wait(self, deadline):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(max(0, deadline - time.monotonic()))
        return self.child.returncode

    def last_words(self):
        return "\n".join(
            (self.output.read_text(errors="replace") + self.errors.read_text(errors="replace")).splitlines()[
                -20:
            ]
        )


class Host:
    def __init__(self, scratch, program, timeout):
        self.scratch, self.program, self.timeout = scratch, program, timeout
        self.deadline = time.monotonic() + 60
        listed = (
            shutil.which("nvidia-smi")
            and subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        )
        self.gpus = [line for line in (listed or "").splitlines() if line.startswith("GPU")]

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def place(self, rank, count, store):
        """NCCL refuses two ranks on one GPU of one host, so with too few GPUs each poses as a host."""
        place = {
            "RANK": rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": count,
            "PIPESPLIT_STORE": store,
            "NCCL_SOCKET_IFNAME": "lo",
        }
        if len(self.gpus) < count:
            place |= {"LOCAL_RANK": 0, "NCCL_HOSTID": f"pipesplit-{rank}", "NCCL_NET": "Socket"}
        return {name: str(value) for name, value in place.items()}

    @contextlib.contextmanager
    def start(self, command, ranks=0, **settings):
        store, processes = self.folder(), []
        try:
            for rank in range(ranks or 1):
                processes.append(
                    Process(
                        command, self.folder(), settings | (self.place(rank, ranks, store) if ranks else {})
                    )
                )
            yield processes
        finally:
            for process in processes:
                process.kill()

    def execute(self, command, ranks=0, **settings):
        """The first rank's output."""
        with self.start(command, ranks, **settings) as processes:
            for process in processes:
                status = process.wait(self.deadline)
                require(
                    status == 0,
                    f"{'out of time' if status is None else f'status {status}'}\n{process.last_words()}",
                )
        return processes[0].output.read_text()

    def command(self, *flags, ranks=0):
        usual = ["--data", "random", "--micro-batches", 4, "--steps", 3, "--device", "cuda", "--json"]
        return [PROGRAM, "run", self.program, *usual, *(["--transport", "nccl"] if ranks else []), *flags]

    def train(self, *flags, ranks=0):
        """The losses, and the saved weights' bytes. With `ranks`, they are processes that talk over NCCL."""
        saved = self.folder() / "weights.safetensors"
        lines = self.execute(self.command(*flags, "--save", saved, ranks=ranks), ranks).splitlines()
        return [json.loads(line)["loss"] for line in lines if line.startswith("{")], saved.read_bytes()
