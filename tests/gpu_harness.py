"""Running the GPU modules on the stand-in of tests/stand_in."""

import os
import subprocess

import pytest
from harness import BUILD

STAND_IN = BUILD / "stand-in"


def stand_in(module="cuda", **settings):
    """An environment in which the modules are the stand-in's; the test is skipped where they are not built."""
    if not (STAND_IN / f"pipesplit-{module}.so").exists():
        pytest.skip(f"the {module} module is not built: it needs its toolkit and tools/dev build --all")
    settings = {name: str(value) for name, value in settings.items()}
    return {**os.environ, "PIPESPLIT_MODULE_PATH": str(STAND_IN), **settings}


def check_program(name, *arguments, env):
    command = [BUILD / "tests" / "gpu" / name, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
