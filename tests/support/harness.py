"""Running the built program, and finding the reference data."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PIPESPLIT_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "pipesplit"
SHARED = Path(os.environ.get("PIPESPLIT_SHARED", ROOT.parent / "shared"))
#: The stages that a rank has under each named schedule.
CHUNKS = {"1f1b": 1, "fthenb": 1, "eager1f1b": 1, "zbh1": 1, "zbh2": 1}
CHUNKS |= {"interleaved": 2, "looped-bfs": 2, "zbvpp": 2, "zbv": 2, "dualpipev": 2}
THOROUGH = bool(os.environ.get("PIPESPLIT_THOROUGH"))
SANITIZED = "PIPESPLIT_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()


def cap_memory():
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))


def shared(name):
    """A path in the reference data; the test is skipped where that is absent."""
    if not (SHARED / name).exists():
        pytest.skip(f"no reference data at {SHARED / name}")
    return SHARED / name


def shared_files(pattern):
    """Parameters for each reference file that matches, or one skipped parameter."""
    found = [pytest.param(path, id=path.name) for path in sorted(SHARED.glob(pattern))]
    return found or [pytest.param(None, marks=pytest.mark.skip(f"no reference data for {pattern}"))]


class Cli:
    """Runs pipesplit in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        path = self.folder / name
        if isinstance(content, dict):
            content = json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def __call__(self, *arguments, status=0, **options):
        command = [PROGRAM, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, errors="replace", timeout=300, **options
        )
        assert "Sanitizer" not in done.stderr and "runtime error:" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"{command} ended with {done.returncode}:\n{done.stderr}"
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments).stdout)

    def refuses(self, *arguments, status=1, **options):
        """The message of a command that must fail."""
        message = self(*arguments, status=status, **options).stderr
        assert "error: " in message
        return message

    def losses(self, *arguments):
        return [json.loads(line)["loss"] for line in self("run", *arguments, "--json").stdout.splitlines()]


def page_figures(page):
    """What a timeline page draws from."""
    return json.loads(page.read_text().split('type="application/json">')[1].split("</script>")[0])
