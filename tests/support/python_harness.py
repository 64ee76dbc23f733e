"""What the tests of the Python package and of packaging share."""

import os
import subprocess

import pytest
from harness import SANITIZED, THOROUGH

unsanitized = pytest.mark.skipif(SANITIZED, reason="only a sanitized program can load a sanitized library")
thorough = pytest.mark.skipif(
    not (THOROUGH or os.environ.get("CI")), reason="slow: runs in CI, and with PIPESPLIT_THOROUGH=1"
)


def output_of(*command, timeout=3000, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout
